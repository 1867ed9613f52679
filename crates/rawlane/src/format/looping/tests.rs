//! Each stream is made by a function of the packet's number, so a loop must go on as that does.

use std::ops::Range;

use super::*;
use crate::format::Format;

#[track_caller]
fn goes_on(layout: Layout, numbers: Range<u64>, packet: impl Fn(u64) -> Vec<u8>) {
    let (mut looper, len) = (Looper::new(layout).unwrap(), numbers.end - numbers.start);
    for round in [0, 1, 2, 1001] {
        for number in numbers.clone() {
            let mut played = packet(number);
            assert!(!looper.play(&mut played, round));
            assert_eq!(
                played,
                packet(number + round * len),
                "{number} in round {round}"
            );
        }
    }
}

/// Numbers of so many bytes each, and some payload. A negative width is little-endian.
fn bytes(numbers: &[(i8, u64)]) -> Vec<u8> {
    let field = |&(width, number): &(i8, u64)| match width {
        0.. => number.to_be_bytes()[8 - width as usize..].to_vec(),
        _ => number.to_le_bytes()[..-width as usize].to_vec(),
    };
    numbers.iter().flat_map(field).chain([9; 16]).collect()
}

fn plain(key: &str) -> Layout {
    Layout::new(4, key.parse().unwrap()).unwrap()
}

#[test]
fn a_plain_counter_wraps_steps_nests_and_counts_messages() {
    goes_on(plain("0:u8"), 200..800, |n| bytes(&[(1, n)]));
    goes_on(plain("0:u32le").step(64), 5..6, |n| bytes(&[(-4, 64 * n)]));
    let nested = plain("2:u16be").outer("0:u16be".parse().unwrap(), 10);
    goes_on(nested, 3..6, |n| bytes(&[(2, n / 10), (2, n % 10)]));
    let stepped = plain("2:u16be")
        .step(16)
        .outer("0:u16be".parse().unwrap(), 32);
    for numbers in [0..34, 3..6] {
        goes_on(stepped.clone(), numbers, |n| {
            bytes(&[(2, n / 32), (2, n % 32 * 16)])
        });
    }
    let feed = plain("0:u16be").count("2:u16be".parse().unwrap());
    goes_on(feed, 0..6, |n| {
        bytes(&[(2, n / 2 * 5 + n % 2 * 2), (2, 2 + n % 2)])
    });
}

#[test]
fn loss_and_disorder_stay_as_they_were() {
    let mut looper = Looper::new(plain("0:u8")).unwrap();
    let mut round = |round| {
        [255, 254, 3, 1].map(|key| {
            let mut packet = bytes(&[(1, key)]);
            looper.play(&mut packet, round);
            packet[0]
        })
    };
    assert_eq!([round(0), round(1)], [[255, 254, 3, 1], [5, 4, 9, 7]]);
}

#[test]
fn each_rtp_source_has_its_own_count_and_clock() {
    goes_on(Layout::rtp(), 0..20, |n| {
        let (ssrc, nth) = (n % 2, n / 2);
        let time = 0xffff_ff00 + (48 + 112 * ssrc) * nth;
        bytes(&[
            (2, 0x8060),
            (2, 65_530 - 30_000 * ssrc + nth),
            (4, time),
            (4, ssrc),
        ])
    });
}

#[test]
fn video_carries_into_the_high_half_only_if_its_sender_does() {
    for (numbers, high_bits) in [(65_520..65_544, 16), (0..24, 16), (65_520..65_544, 63)] {
        goes_on(Layout::preset(Format::St2110_20), numbers, |n| {
            let time = n / 8 * 3600;
            bytes(&[
                (2, 0x8060),
                (2, n),
                (4, time),
                (4, 7),
                (2, n >> high_bits),
                (2, 16),
                (4, 0),
            ])
        });
    }
}

#[test]
fn radio_timestamps_carry_into_their_seconds() {
    // Its first word says which kind of fraction it has.
    let vita = |kinds: u64, second: u64, step: u64| {
        move |n: u64| {
            let (id, nth) = (n % 2, n / 2);
            let time = nth * step;
            let first = 0x1000_0009 | (kinds | (nth % 16)) << 16;
            bytes(&[
                (4, first),
                (4, id),
                (4, 9 + time / second),
                (8, time % second),
            ])
        }
    };
    let layout = Layout::preset(Format::Vita49);
    goes_on(
        layout.clone(),
        0..10,
        vita(0x60, 1_000_000_000_000, 70_000_000_000),
    );
    goes_on(layout, 0..100, vita(0x50, 1000, 40));
    goes_on(Layout::preset(Format::Chdr), 65_530..65_540, |n| {
        bytes(&[(-2, 1), (-2, 32), (-2, n), (-2, 0xe0), (-8, 4 * n)])
    });
}

#[test]
fn vlbi_frames_carry_into_their_seconds() {
    let vdif = |n: u64| {
        let (thread, nth) = (n % 2, n / 2);
        let words = [(1 << 30) | (5 + nth / 10), nth % 10, 4, thread << 16];
        bytes(&words.map(|word| (-4, word)))
    };
    goes_on(Layout::preset(Format::Vdif), 6..32, vdif);
    goes_on(Layout::preset(Format::Vdif).frame_rate(10), 2..8, vdif);
    goes_on(Layout::preset(Format::Vtp), 6..32, |n| {
        [&n.to_le_bytes()[..], &vdif(n)].concat()
    });
    goes_on(Layout::preset(Format::Codif), 4..27, |n| {
        let time = [(-4, n % 10), (-4, 27 * (n / 10)), (6, 0), (-2, 27)];
        bytes(
            &[
                &time[..],
                &[
                    (8, 0),
                    (4, 0),
                    (-4, 2),
                    (8, 0),
                    (-8, 0xfeed_cafe),
                    (8, 0),
                    (8, 0),
                ],
            ]
            .concat(),
        )
    });
}

#[test]
fn frames_go_on_and_their_packets_keep_their_numbers() {
    goes_on(Layout::preset(Format::Sls), 0..12, |n| {
        bytes(&[
            (-8, 3 * (n / 4)),
            (4, 0),
            (-4, n % 4),
            (8, 0),
            (8, 0),
            (8, 0),
            (8, 0),
        ])
    });
    // A leader, two packets and a trailer. No image has the number 0.
    goes_on(Layout::preset(Format::Gvsp), 0..12, |n| {
        let kind = [1, 3, 3, 2][n as usize % 4];
        bytes(&[
            (2, 0),
            (2, (65_533 + n / 4) % 65_535 + 1),
            (1, kind),
            (3, n % 4),
            (4, 1),
            (8, u64::from(kind == 1) * (n / 4) * 900),
        ])
    });
}

fn spead(items: &[(u64, u64)]) -> Vec<u8> {
    let items = items
        .iter()
        .map(|&(id, value)| (8, 1 << 63 | id << 48 | value));
    let start = [(4, 0x5304_0206), (4, items.len() as u64)];
    bytes(&start.into_iter().chain(items).collect::<Vec<_>>())
}

#[test]
fn heaps_go_on_with_the_item_that_is_their_key() {
    let layout = Layout::preset(Format::Spead).key("item:0x1600".parse().unwrap());
    goes_on(layout, 0..6, |n| {
        let heap = [
            (1, 7 + n / 2),
            (2, 32),
            (3, n % 2 * 16),
            (4, 16),
            (0x1600, n / 2 * 4096),
        ];
        spead(&heap[..5 - n as usize % 2])
    });
}

#[test]
fn a_packet_that_ends_the_stream_is_told_and_takes_no_place_in_the_count() {
    let mold = |number, count| {
        let packet = bytes(&[(8, 0), (2, 0), (8, number), (2, count), (2, 16)]);
        packet[..if count == 1 { 38 } else { 20 }].to_vec()
    };
    let heap = |number, control| spead(&[(1, number), (4, 16), (6, control)]);
    for (format, first, second) in [
        (
            Format::MoldUdp64,
            [mold(5, 1), mold(6, 0), mold(6, 0xffff)],
            [mold(6, 1), mold(7, 0), mold(7, 0xffff)],
        ),
        (
            Format::Spead,
            [heap(1, 0), heap(2, 0), heap(3, 2)],
            [heap(3, 0), heap(4, 0), heap(5, 2)],
        ),
    ] {
        let mut looper = Looper::new(Layout::preset(format)).unwrap();
        for (round, expected) in [(0, &first), (1, &second)] {
            let mut played = first.clone();
            let ends = played.each_mut().map(|packet| looper.play(packet, round));
            assert_eq!((&played, ends), (expected, [false, false, true]));
        }
    }
}

#[test]
fn any_bytes_pass_the_first_round_unchanged_and_the_others_without_a_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for &format in Format::ALL {
        let mut looper = Looper::new(Layout::preset(format)).unwrap();
        for round in [0, 1, u64::MAX] {
            for _ in 0..2000 {
                let byte = |_| [0, 0, 0x80, 0xff, random.u8(..)][random.usize(..5)];
                let mut packet: Vec<_> = (0..72).map(byte).collect();
                // The length that VITA 49 or VDIF would state.
                match format {
                    Format::Vita49 | Format::Difi => packet[2..4].copy_from_slice(&[0, 18]),
                    Format::Vdif => packet[8..11].copy_from_slice(&[9, 0, 0]),
                    _ => {}
                }
                let before = packet.clone();
                looper.play(&mut packet, round);
                assert!(round > 0 || packet == before);
            }
        }
    }
}
