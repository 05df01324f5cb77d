//! Named places where tests stop the process. They exist only with the `failpoints` feature of `fail`.

/// Every fail point. The conformance suite kills a worker at each.
pub const FAIL_POINTS: [&str; 13] = [
    "claimed",
    "prepared",
    "snapshot-taken",
    "change-cached",
    "part-before-commit",
    "part-after-commit",
    "mend-before-commit",
    "load-before-finish",
    "load-finished",
    "cache-applied",
    "piece-applied",
    "batch-before-commit",
    "batch-after-commit",
];

/// The action `return` ends the process at once, as a kill would. `return(FILE)` creates that file,
/// and holds this stage until the test removes it.
pub(crate) fn reach(name: &str) {
    debug_assert!(FAIL_POINTS.contains(&name));
    fail::fail_point!(name, |gate: Option<String>| {
        let Some(gate) = gate.filter(|gate| std::fs::write(gate, "").is_ok()) else {
            std::process::exit(137)
        };
        while std::path::Path::new(&gate).exists() {
            tokio::task::block_in_place(|| std::thread::sleep(std::time::Duration::from_millis(5)));
        }
    });
}
