//! The targets under libFuzzer. `fuzz/run` builds and starts this.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use rawlane_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("RAWLANE_FUZZ").unwrap_or_default();
    let target = TARGETS.iter().find(|target| target.name == name);
    target.expect("RAWLANE_FUZZ should be capture, stream or values")
});

fn plant_seeds() {
    let Some(corpus) = env::var_os("RAWLANE_FUZZ_CORPUS").map(PathBuf::from) else {
        return;
    };
    for (index, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(corpus.join(format!("seed-{index}")), seed)
            .expect("the corpus should be writable");
    }
}

libfuzzer_sys::fuzz_target!(init: plant_seeds(), |input: &[u8]| {
    (TARGET.run)(input);
});
