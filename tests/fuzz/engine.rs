//! The program that `cargo xtask fuzz` builds and runs.

#![no_main]

mod targets;

use std::sync::LazyLock;

static TARGET: LazyLock<targets::FuzzTarget> = LazyLock::new(|| {
    let name = std::env::var("DORMOUSE_FUZZ").unwrap_or_default();
    targets::TARGETS
        .into_iter()
        .find(|(target_name, _)| *target_name == name)
        .expect("DORMOUSE_FUZZ names a target")
        .1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(bytes::Bytes::copy_from_slice(input)));
