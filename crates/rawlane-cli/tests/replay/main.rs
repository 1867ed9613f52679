//! `send` on time: captures as its destination and as its input, and packets that wait for a time.

#[path = "../common/mod.rs"]
mod common;

mod captures;
mod destination;
mod ethernet;
mod frames;
mod on_time;
mod own_pace;
mod vlbi;

use std::time::{Duration, SystemTime};

use common::*;

/// 2030-01-31T12:00:00Z.
const START: u64 = 1_896_091_200;

/// Each packet of a capture: its nanoseconds after [`START`], and its UDP payload.
fn written(scratch: &Scratch, name: &str) -> Vec<(u64, Vec<u8>)> {
    let start = SystemTime::UNIX_EPOCH + Duration::from_secs(START);
    let mut capture = rawlane::Capture::open(scratch.path(name)).unwrap();
    let mut packets = Vec::new();
    while let Some(packet) = capture.next_packet().unwrap() {
        let time = packet.timestamp().unwrap().duration_since(start).unwrap();
        packets.push((time.as_nanos() as u64, packet.payload().to_vec()));
    }
    assert_eq!(capture.warnings(), [""; 0]);
    packets
}
