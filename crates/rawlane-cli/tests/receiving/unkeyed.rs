//! Streams with no key land as any other does.

use rawlane::{Block, Fill, Layout, ReceiverBuilder, Report};

use crate::common::{in_sim, nic, payload, payloads};
use crate::kinds::*;
use crate::traffic::{Path, Quirk};

fn frame(key: u64, len: usize) -> Vec<u8> {
    Path::unicast(5000).frame(&payload(key, len), Quirk::None)
}

fn receive(builder: ReceiverBuilder, frames: &[Vec<u8>], mut each: impl FnMut(Block)) -> Report {
    let mut receiver = builder.listen(Path::unicast(5000).endpoint()).unwrap();
    for burst in frames.chunks(7) {
        burst.iter().for_each(|frame| nic::inject(frame));
        take_blocks(&mut receiver, &mut each);
    }
    finish(&mut receiver, each);
    receiver.report().clone()
}

#[test]
fn thirty_packets_are_consecutive_memory_from_the_first() {
    in_sim("", || {
        let frames = Vec::from_iter((0..30).map(|key| frame(key, 4096)));
        for kind in [PLAIN, UMR, VERBS] {
            let mut blocks = Vec::new();
            let builder = kind.blocks(Layout::unkeyed().payload_len(4096));
            let report = receive(builder, &frames, |block| blocks.push(block));
            assert!(blocks.len() == 1 && blocks[0].payload() == payloads(0..30, 4096));
            assert_eq!(
                (blocks[0].first_key(), report.copied, report.predicted),
                (0, 0, 29)
            );
        }
    });
}

#[test]
fn odd_packets_keep_their_turn_and_those_left_out_are_no_loss() {
    in_sim("", || {
        let ours = |key, len| [&[1][..], &payload(key, len)].concat();
        let path = Path::unicast(5000);
        for (first_len, is_given) in [(1000, true), (10, true), (1000, false)] {
            let (mut frames, mut expected) = (Vec::new(), Vec::new());
            for key in 0..600 {
                let len = match key {
                    0 => first_len,
                    200 => 3,
                    300 => 1200,
                    _ => 1000,
                };
                match key {
                    0 | 250 => frames.push(path.frame(&[2; 1001], Quirk::None)),
                    350 => frames.push(path.frame(&ours(key, len), Quirk::BadUdpChecksum)),
                    _ => {}
                }
                let quirk = if key == 400 {
                    Quirk::Tagged
                } else {
                    Quirk::None
                };
                frames.push(path.frame(&ours(key, len), quirk));
                expected.extend(payload(key, len));
            }
            let layout = (Layout::unkeyed().header_len(1)).matching("0:u8".parse().unwrap(), 1);
            let layout = if is_given {
                layout.payload_len(1000)
            } else {
                layout
            };
            for kind in [PLAIN, STRIDING] {
                let (builder, mut file) = (kind.blocks(layout.clone()), Vec::new());
                let report = receive(builder.fill(Fill::Skip), &frames, |block| {
                    block.write_to(&mut file).unwrap()
                });
                assert!(file == expected, "{report:?}");
                assert_eq!((report.outcomes.placed, report.lost), (600, 0));
                assert!(report.predicted > 560, "{report:?}");
                assert_eq!(report.copied < 500, kind == PLAIN, "{report:?}");
            }
        }
    });
}
