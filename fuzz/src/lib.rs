//! Any bytes, given to rawlane's parsers. The seeded test and libFuzzer run the same targets.

mod capture;
mod formats;
mod stream;
mod text;

/// Something to fuzz.
pub struct Target {
    /// What `fuzz/run` calls it.
    pub name: &'static str,
    /// Sound inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Panics if rawlane does, or breaks a promise. True if anything of the input was accepted.
    pub run: fn(&[u8]) -> bool,
}

/// All of them.
pub const TARGETS: [Target; 3] = [
    Target {
        name: "capture",
        seeds: capture::seeds,
        run: capture::run,
    },
    Target {
        name: "stream",
        seeds: stream::seeds,
        run: stream::run,
    },
    Target {
        name: "values",
        seeds: text::seeds,
        run: text::run,
    },
];
