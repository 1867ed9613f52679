//! The striding ring, and frames that are held while any ring goes round.

use std::collections::VecDeque;
use std::time::Duration;

use crate::common::{in_sim, nic};
use crate::kinds::*;
use crate::traffic::Path;

#[test]
fn frames_span_strides_and_fillers_are_passed_over() {
    in_sim("", || {
        let (path, mut random) = (Path::unicast(5000), fastrand::Rng::with_seed(1));
        // Strides of 64, 128 and 1,024 bytes. Nine strides do not divide a descriptor's 512.
        for longest in [576, 1500, 9014] {
            let mut receiver = joined(STRIDING.frames().max_frame_len(longest), path);
            let mut too_long = 0;
            for burst in 0..120 {
                let mut len = || match burst % 4 {
                    0 | 1 => longest,
                    2 => random.usize(60..=longest),
                    _ => random.usize(60..=9014),
                };
                let mut frames: Vec<_> = (0..30)
                    .map(|key| path.keyed(key + burst, len() - 50))
                    .collect();
                let mut received = Vec::new();
                for few in frames.chunks(5) {
                    few.iter().for_each(|frame| nic::inject(frame));
                    received.extend(take_frames(&mut receiver));
                }
                frames.retain(|frame| frame.len() <= longest);
                too_long += 30 - frames.len() as u64;
                assert!(received == frames, "burst {burst} of up to {longest}");
            }
            let counts = receiver.counts();
            assert_eq!((counts.too_long, counts.resets), (too_long, 0));
        }
    });
}

#[test]
fn a_ring_holds_as_many_of_the_longest_frames_as_it_says_and_far_more_short_ones() {
    in_sim("", || {
        let path = Path::unicast(5000);
        for (len, count) in [(8964, 512), (10, 4096)] {
            let mut receiver = joined(STRIDING.frames().ring(512), path);
            path.inject(0..count, len);
            assert_eq!(take_frames(&mut receiver).len() as u64, count);
        }
    });
}

#[test]
fn held_frames_never_stall_the_ring_and_never_change() {
    in_sim("", || {
        let path = Path::unicast(5000);
        for kind in KINDS {
            let mut receiver = joined(kind.frames().max_frame_len(1000), path);
            let lane = receiver.lanes().next().unwrap();
            let (mut held, mut in_place) = (VecDeque::new(), [0; 3]);
            for key in 0..9000 {
                path.inject([key], 700);
                let batch = receiver.recv_timeout(Duration::ZERO).unwrap().unwrap();
                let frame = batch.iter().next().unwrap();
                assert_eq!(frame.bytes(), path.keyed(key, 700));
                if key % 7 == 0 {
                    held.push_back((key, frame.hold()));
                    in_place[key as usize / 3000] += usize::from(!held.back().unwrap().1.is_copy());
                }
                if key % 1000 == 0 {
                    receiver.reset(lane).unwrap();
                }
                if key == 5999 || key == 8999 {
                    for (key, frame) in held.drain(..) {
                        assert_eq!(frame.bytes(), path.keyed(key, 700));
                    }
                }
            }
            // In place until the spares are gone, and again once they are back.
            assert!(matches!(in_place, [(1..), 0, (1..)]), "{in_place:?}");
        }
    });
}
