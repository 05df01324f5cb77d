//! Named places where tests stop the process. They exist only with the `failpoints` feature of `fail`.

/// Every fail point. The conformance suite kills a worker at each.
pub const FAIL_POINTS: [&str; 12] = [
    "claimed",
    "prepared",
    "snapshot-taken",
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

/// The action `return` ends the process at once, as a kill would.
pub(crate) fn reach(name: &str) {
    debug_assert!(FAIL_POINTS.contains(&name));
    fail::fail_point!(name, |_| std::process::exit(137));
}
