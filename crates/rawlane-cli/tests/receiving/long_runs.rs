//! Counters that wrap, and a hot path that does not allocate.

use std::io::Cursor;
use std::time::Duration;

use rawlane::frames::Filter;
use rawlane::{Capture, Pattern, Receiver};

use crate::common::nic::{self, allocations_in};
use crate::common::{capture_of_keys, in_manual_sim, in_sim, payload};
use crate::kinds::*;
use crate::traffic::{Path, patterns};
use crate::waiting::assert_is_woken;

/// Past a descriptor count's 16 bits.
const MANY: u64 = 70_000;

/// A frame with no UDP checksum, whose key can be changed in place.
struct Template(Vec<u8>);

impl Template {
    fn new(len: usize) -> Self {
        let mut frame = Path::unicast(5000).keyed(0, len);
        frame[40..42].fill(0);
        // The first injection allocates. No rule takes this one.
        nic::inject(&[0; 60]);
        Self(frame)
    }

    fn inject(&mut self, key: u64) {
        self.0[42..50].copy_from_slice(&key.to_be_bytes());
        nic::inject(&self.0);
    }
}

#[test]
fn blocks_pass_2_to_the_16_descriptors_without_allocating() {
    in_sim("", || {
        let (mut frame, bytes) = (Template::new(192), payload(0, 192));
        let dealt = layout().pattern(Pattern::new(patterns()[0].clone()).unwrap());
        for kind in KINDS {
            for (layout, lose_every) in
                [(layout(), u64::MAX), (layout(), 101), (dealt.clone(), 997)]
            {
                let mut receiver = kind
                    .blocks(layout)
                    .listen(Path::unicast(5000).endpoint())
                    .unwrap();
                let is_sent = |key: &u64| key % lose_every != 100;
                let mut run = |keys: std::ops::Range<u64>| {
                    for key in keys.filter(is_sent) {
                        frame.inject(key);
                        if key % 16 == 0 {
                            take_blocks(&mut receiver, |block| {
                                let mut file = [0; 32 * 192];
                                block.write_to(&mut &mut file[..]).unwrap();
                                for (slot, key) in
                                    (block.first_key()..).take(block.len()).enumerate()
                                {
                                    let header = key.to_be_bytes();
                                    assert_eq!(
                                        block.header(slot),
                                        is_sent(&key).then_some(&header[..])
                                    );
                                    assert_eq!(file[slot * 192..][..192] == bytes, is_sent(&key));
                                }
                            });
                        }
                    }
                };
                run(0..1000);
                assert_eq!(
                    allocations_in(|| run(1000..MANY)),
                    0,
                    "losing one in {lose_every}"
                );
                finish(&mut receiver, drop);
                assert_eq!(
                    receiver.report().outcomes.placed,
                    (0..MANY).filter(is_sent).count() as u64
                );
            }
        }
    });
}

#[test]
fn a_capture_is_read_without_allocating() {
    let file = capture_of_keys((0..20_000).filter(|key| key % 101 != 100), 100);
    let capture = Capture::from_reader(Cursor::new(file)).unwrap();
    let mut receiver = Receiver::builder(layout())
        .block_packets(32)
        .read(capture)
        .unwrap();
    let mut slots = receiver.recv().unwrap().unwrap().len();
    let allocations = allocations_in(|| {
        while let Some(block) = receiver.recv().unwrap() {
            slots += block.len();
        }
    });
    assert_eq!((slots, allocations), (20_000, 0));
}

#[test]
fn frames_and_datagrams_pass_2_to_the_16_descriptors_without_allocating() {
    in_sim("", || {
        let (mut frame, endpoint) = (Template::new(10), Path::unicast(5000).endpoint());
        for kind in KINDS {
            let mut frames = kind.frames().timestamps(true).build().unwrap();
            frames.join(Filter::udp(endpoint).sniff()).unwrap();
            let mut datagrams = kind.datagrams().share_completions(2).build().unwrap();
            datagrams.join(endpoint).unwrap();
            let (mut next_frame, mut next_datagram) = (0u64, 0u64);
            let allocations = allocations_in(|| {
                for first in (0..MANY).step_by(20) {
                    (first..first + 20).for_each(|key| frame.inject(key));
                    while let Some(batch) = frames.recv_timeout(Duration::ZERO).unwrap() {
                        for frame in batch.iter() {
                            assert_eq!(frame.hold().bytes()[42..50], next_frame.to_be_bytes());
                            next_frame += 1;
                        }
                    }
                    while let Some(batch) = datagrams.recv_timeout(Duration::ZERO).unwrap() {
                        for datagram in batch.iter() {
                            assert_eq!(datagram.payload()[..8], next_datagram.to_be_bytes());
                            next_datagram += 1;
                        }
                    }
                }
            });
            assert_eq!((next_frame, next_datagram, allocations), (MANY, MANY, 0));
        }
    });
}

/// Frames of 141 strides go three to a descriptor, so few are needed. They are all too long.
#[test]
fn a_striding_ring_passes_2_to_the_16_descriptors() {
    in_manual_sim("", || {
        let path = Path::unicast(5000);
        let mut receiver = joined(STRIDING.frames().max_frame_len(64), path);
        let (mut long, mut short) = (Template::new(8950), Template::new(10));
        for key in 0..MANY {
            (0..3).for_each(|_| long.inject(key));
            short.inject(key);
            assert!(take_frames(&mut receiver).iter().eq([&short.0]));
        }
        assert_eq!(receiver.counts().too_long, 3 * MANY);
    });
}

#[test]
fn a_receiver_is_still_woken_after_2_to_the_24_completions() {
    in_manual_sim("", || {
        let path = Path::unicast(5000);
        let mut receiver = joined(PLAIN.frames().ring(128).max_frame_len(64), path);
        let (mut frame, mut next) = (Template::new(10), 0u64);
        // The first wakings cross the wrap.
        let total = (1 << 24) - 5;
        while next < total {
            (next..total.min(next + 64)).for_each(|key| frame.inject(key));
            let before = next;
            while let Some(batch) = receiver.recv_timeout(Duration::ZERO).unwrap() {
                for frame in batch.iter() {
                    assert_eq!(frame.bytes()[42..50], next.to_be_bytes());
                    next += 1;
                }
            }
            assert!(next > before);
        }
        for _ in 0..30 {
            assert_is_woken(&mut receiver, &[path]);
        }
    });
}
