//! The libFuzzer entry point. `tests/fuzz/run` builds it, and names the parser in `NODEREG_FUZZ`.
#![no_main]

use std::sync::LazyLock;

use nodereg::fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let chosen = std::env::var("NODEREG_FUZZ").expect("NODEREG_FUZZ is set");
    TARGETS.into_iter().find(|(name, _)| *name == chosen).expect("NODEREG_FUZZ names a target").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(&String::from_utf8_lossy(bytes)));
