//! Small streams of every kind of trouble, each with its right result under default settings.

#[path = "../common/mod.rs"]
mod common;

use common::*;

fn check(way: &str) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/check.py");
    let command = format!("python3 -B '{script}' '{RAWLANE}' {way}");
    Scratch::new().shell(&command).exits(0);
}

#[test]
fn from_a_file() {
    check("file");
}

#[test]
fn live_on_a_card() {
    in_sim("--lossless", || check("live"));
}
