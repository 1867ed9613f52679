//! Compressed completions, multi-packet sends and vector code give what the plain ways give.
//!
//! A card compresses only what comes together, so these frames are sent, not injected one by one.

use std::time::Duration;

use rawlane::{Backend, Device, Memory, frames};

use crate::common::{RAWLANE, as_role, nic, payload};
use crate::kinds::*;
use crate::traffic::{Path, Quirk};

const RING: usize = 256;

/// Runs `test` with each shape of block, and with each tuning turned off. It is told what is off.
fn with_every_tuning(test: impl Fn(&str)) {
    for (options, without) in [
        ("--seed 1", ""),
        ("--seed 2 --wrap-cqe-blocks", ""),
        ("--cqe-block 2", ""),
        ("--cqe-block 64 --wrap-cqe-blocks", ""),
        ("--seed 3 --wrap-cqe-blocks", "avx2"),
        ("", "compression"),
        ("", "empw"),
        ("--without compression,empw", ""),
    ] {
        let launcher = format!(
            "{RAWLANE} sim --summary {options} -- env RAWLANE_SIM_MANUAL=1 RAWLANE_WITHOUT={without}"
        );
        let off = format!("{options} {without}");
        as_role(&launcher, launcher.split_whitespace(), || test(&off));
    }
}

struct Wire(Device, frames::Sender<Memory>);

impl Wire {
    fn new() -> Self {
        let device = Device::open("sim0", Backend::Mlx5).unwrap();
        let sender = frames::Sender::builder(&device).depth(RING).build();
        Self(device, sender.unwrap())
    }

    fn send(&mut self, frames: &[Vec<u8>]) {
        let (memory, mut end) = (self.0.register(frames.concat()).unwrap(), 0);
        let part = |frame: &Vec<u8>| {
            end += frame.len();
            memory.slice(end - frame.len()..end).unwrap()
        };
        let mut burst: Vec<_> = frames.iter().map(part).collect();
        self.1.send(&mut burst).unwrap();
        nic::step();
        assert_eq!(self.1.reap_into(&mut burst).unwrap(), frames.len());
        assert!(burst.iter().map(|frame| &frame[..]).eq(frames));
    }
}

/// Runs `work`, which must use just those tunings that are not `off`.
fn assert_uses_tunings(off: &str, work: impl FnOnce()) {
    let counts = || ["compressed", "empw"].map(nic::count);
    let before = counts();
    work();
    let used = [0, 1].map(|index| counts()[index] > before[index]);
    assert_eq!(
        used,
        ["compression", "empw"].map(|name| !off.contains(name))
    );
}

#[test]
fn frames_keep_their_lengths_bytes_and_states() {
    with_every_tuning(|off| {
        let (mut wire, mut rng) = (Wire::new(), fastrand::Rng::with_seed(1));
        let path = Path::unicast(5000);
        for kind in [PLAIN, STRIDING] {
            let mut receiver = joined(kind.frames().ring(RING).max_frame_len(1500), path);
            let mut too_long = 0;
            // Enough for the striding queue's completions to wrap.
            let mut burst = || {
                let frame = |number| {
                    let is_good = rng.usize(..40) > 0;
                    let quirk = [Quirk::BadUdpChecksum, Quirk::None][usize::from(is_good)];
                    let len = 18 + number * 397 % 1460;
                    (path.frame(&payload(number as u64, len), quirk), is_good)
                };
                let first = fastrand::usize(..1 << 20);
                let (frames, mut states): (Vec<_>, Vec<_>) =
                    (first..first + 1 + first % 180).map(frame).unzip();
                wire.send(&frames);
                let mut sent: Vec<_> = frames.into_iter().zip(states.drain(..)).collect();
                too_long += sent.extract_if(.., |sent| sent.0.len() > 1500).count() as u64;
                let mut got = Vec::new();
                while let Some(batch) = receiver.recv_timeout(Duration::ZERO).unwrap() {
                    got.extend(
                        (batch.iter()).map(|one| (one.bytes().to_vec(), one.has_good_checksums())),
                    );
                }
                assert!(got == sent);
            };
            fastrand::seed(2);
            assert_uses_tunings(off, || (0..120).for_each(|_| burst()));
            assert!(too_long > 0 && receiver.counts().too_long == too_long);
        }
    });
}

#[test]
fn a_reset_purges_whole_blocks_and_the_ring_goes_on() {
    with_every_tuning(|_| {
        let (mut wire, path) = (Wire::new(), Path::unicast(5000));
        let frames: Vec<_> = (0..101).map(|key| path.keyed(key, 100)).collect();
        for kind in [PLAIN, STRIDING] {
            let mut receiver = joined(kind.frames().ring(RING), path);
            let lane = receiver.lanes().next().unwrap();
            for round in 1..=6 {
                wire.send(&frames);
                receiver.reset(lane).unwrap();
                assert_eq!(receiver.counts().purged, 101 * round);
                wire.send(&frames);
                assert!(take_frames(&mut receiver) == frames);
            }
        }
    });
}

#[test]
fn payloads_land_in_place_and_damage_is_found() {
    with_every_tuning(|off| {
        let (mut wire, path) = (Wire::new(), Path::unicast(5000));
        let is_damaged = |key: u64| key % 1777 == 1000;
        for kind in [PLAIN, DEVX] {
            let builder = kind
                .blocks(layout().payload_len(100))
                .ring(RING)
                .window(512);
            let mut receiver = builder.listen(path.endpoint()).unwrap();
            let mut keys = Vec::new();
            let mut check = |block: rawlane::Block| {
                for (slot, key) in (0..block.len()).zip(block.first_key()..) {
                    if let Some(bytes) = block.packet(slot) {
                        assert!(path.keyed(key, 100).ends_with(bytes) && bytes.len() == 100);
                        keys.push(key);
                    }
                }
            };
            assert_uses_tunings(off, || {
                for first in (0..6000).step_by(75) {
                    let frame = |key| {
                        let mut frame = path.keyed(key, 100);
                        frame[100] ^= u8::from(is_damaged(key));
                        frame
                    };
                    wire.send(&(first..first + 75).map(frame).collect::<Vec<_>>());
                    take_blocks(&mut receiver, &mut check);
                }
            });
            receiver.stop();
            nic::step();
            finish(&mut receiver, &mut check);
            assert!(
                keys.into_iter()
                    .eq((0..6000).filter(|&key| !is_damaged(key)))
            );
            let report = receiver.report();
            assert!(report.lost == 3 && report.copied < 2000, "{report:?}");
        }
    });
}
