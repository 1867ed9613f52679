//! `recv` as a recorder: its files, and what becomes of them when things go wrong.

#[path = "../common/mod.rs"]
mod common;

mod failures;
mod files;
mod frames;
mod interfaces;
mod legs;
mod limits;
mod patterns;
mod plots;
mod replacing;
mod scans;
mod sdp;
mod segments;
mod service;
mod sigmf;
mod soak;
mod tools;

use common::*;

/// What a shell command prints.
fn printed(scratch: &Scratch, script: &str) -> String {
    String::from_utf8(scratch.shell(script).exits(0).stdout).unwrap()
}

/// The payloads in a capture, and its warnings.
fn read_back(scratch: &Scratch, name: &str) -> (Vec<Vec<u8>>, Vec<String>) {
    let mut capture = rawlane::Capture::open(scratch.path(name)).unwrap();
    let payloads = std::iter::from_fn(|| capture.next_payload().unwrap().map(<[u8]>::to_vec));
    (payloads.collect(), capture.warnings())
}
