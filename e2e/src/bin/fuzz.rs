//! The fuzz target of the decoder's layer that `FUZZ_LAYER` names. `e2e/fuzz` runs it.

#![no_main]

use std::sync::LazyLock;

use tailrace_e2e::backups::exercise::{LAYERS, samples};

/// Its samples are put into the folder of that name, which the fuzzer then starts from.
static LAYER: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let wanted = std::env::var("FUZZ_LAYER").unwrap_or_default();
    let (name, layer) =
        LAYERS.into_iter().find(|(name, _)| *name == wanted).expect("FUZZ_LAYER names a layer");
    for (index, sample) in samples(name).into_iter().enumerate() {
        std::fs::write(format!("{name}/sample-{index}"), sample).expect("the layer's folder takes files");
    }
    layer
});

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&LAYER); }, |bytes: &[u8]| LAYER(bytes));
