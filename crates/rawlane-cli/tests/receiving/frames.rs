//! Conformance of the frame and datagram levels.

use std::time::Duration;

use rawlane::frames::{Filter, Receiver};
use rawlane::{ErrorKind, Pattern};

use crate::common::{in_sim, nic, payload, wait_until};
use crate::kinds::*;
use crate::traffic::{Path, Quirk, deal, patterns};

const QUIRKS: [Quirk; 7] = [
    Quirk::None,
    Quirk::Tagged,
    Quirk::BadUdpChecksum,
    Quirk::Options,
    Quirk::BadIpChecksum,
    Quirk::None,
    Quirk::BadUdpChecksum,
];

/// Of every quirk, and of lengths on both sides of padding, patterns, strides and the MTU.
fn mixture(longest: usize) -> Vec<(Vec<u8>, Quirk)> {
    let lens = [2, 17, 18, 19, 149, 150, 151, 982, 983, 1400, longest];
    let one = |n: usize| (payload(n as u64, lens[n % 11].min(longest)), QUIRKS[n % 7]);
    (0..231).map(one).collect()
}

#[test]
fn frames_come_whole_and_in_order() {
    on_every_card(|kind| {
        for (path, ring) in Path::all().into_iter().zip([2, 16, 64, 100]) {
            let mut receiver = kind.frames().ring(ring).build().unwrap();
            let filter = path
                .vlan
                .into_iter()
                .fold(Filter::udp(path.endpoint()), Filter::vlan);
            receiver.join(filter).unwrap();
            for burst in mixture(8944).chunks(ring / 2) {
                let frames = burst.iter().map(|(bytes, quirk)| path.frame(bytes, *quirk));
                let frames: Vec<_> = frames.inspect(|frame| nic::inject(frame)).collect();
                assert!(take_frames(&mut receiver) == frames);
            }
            assert_eq!(receiver.counts().delivered, 231);
        }
    });
}

#[test]
fn a_pattern_deals_frames_out_and_short_ones_end_in_zeros() {
    on_every_card(|kind| {
        // A striding queue deals frames out through an interleaved key, which a ConnectX-4 lacks.
        let pci_id = std::fs::read_to_string("/sys/class/infiniband/mlx5_0/device/device");
        if kind.queue == rawlane::Queue::Striding && pci_id.unwrap().trim() == "0x1013" {
            return;
        }
        let path = Path::unicast(5000);
        for (pieces, longest) in patterns()
            .into_iter()
            .flat_map(|one| [(one.clone(), 1000), (one, 192)])
        {
            let pattern = Pattern::new(pieces.clone()).unwrap();
            let builder = kind.frames().pattern(pattern).max_frame_len(longest);
            let mut receiver = joined(builder, path);
            let mut too_long = 0;
            // Several laps, so that short frames follow long ones in every slot.
            for burst in [mixture(900), mixture(100), mixture(900)]
                .concat()
                .chunks(13)
            {
                let frames = burst.iter().map(|(bytes, quirk)| path.frame(bytes, *quirk));
                let frames: Vec<_> = frames.inspect(|frame| nic::inject(frame)).collect();
                too_long += frames.iter().filter(|sent| sent.len() > longest).count() as u64;
                let mut sent = frames.iter().filter(|sent| sent.len() <= longest);
                while let Some(batch) = receiver.recv_timeout(Duration::ZERO).unwrap() {
                    let mut arrays = [const { Vec::new() }; 3];
                    for (frame, sent) in batch.iter().zip(&mut sent) {
                        assert_eq!(frame.wire_len(), sent.len());
                        assert_eq!(frame.bytes(), sent.get(192..).unwrap_or_default());
                        for (array, row) in deal(&pieces, sent).into_iter().enumerate() {
                            assert_eq!(frame.row(array), Some(&row[..]));
                            arrays[array].extend(row);
                        }
                    }
                    assert!((0..4).map_while(|array| batch.array(array)).eq(&arrays));
                }
                assert_eq!(sent.next(), None);
            }
            assert_eq!(receiver.counts().too_long, too_long);
        }
    });
}

#[test]
fn datagrams_are_the_sound_payloads() {
    on_every_card(|kind| {
        for path in Path::all() {
            let builder = path
                .vlan
                .into_iter()
                .fold(kind.datagrams(), |all, id| all.vlan(id));
            let mut receiver = builder.build().unwrap();
            let lane = receiver.join(path.endpoint()).unwrap();
            let mut sent = mixture(8944);
            sent.push((Vec::new(), Quirk::None));
            let mut held = Vec::new();
            for burst in sent.chunks(20) {
                for (bytes, quirk) in burst {
                    nic::inject(&path.frame(bytes, *quirk));
                }
                while let Some(batch) = receiver.recv_timeout(Duration::ZERO).unwrap() {
                    assert_eq!(batch.lane(), lane);
                    for datagram in batch.iter() {
                        assert_eq!(
                            (datagram.source(), datagram.timestamp()),
                            (path.source, None)
                        );
                        held.push(datagram.hold());
                    }
                }
            }
            let sound = sent.iter().filter(|(_, quirk)| !quirk.is_damage());
            assert!(
                held.iter()
                    .map(|one| one.payload())
                    .eq(sound.map(|(bytes, _)| bytes))
            );
            let counts = receiver.counts();
            assert_eq!((counts.delivered, counts.malformed), (133, 99));
        }
    });
}

#[test]
fn damaged_frames_are_not_vouched_for() {
    on_every_card(|kind| {
        let mut receiver = kind.frames().build().unwrap();
        receiver.join(Filter::all()).unwrap();
        let mut is_good = |frame: &[u8]| {
            nic::inject(frame);
            let batch = receiver.recv_timeout(HANG).unwrap().unwrap();
            batch.iter().all(|frame| frame.has_good_checksums())
        };
        let path = Path::unicast(5000);
        assert!(is_good(&path.keyed(1, 100)));
        for quirk in [Quirk::BadUdpChecksum, Quirk::BadIpChecksum, Quirk::Fragment] {
            assert!(!is_good(&path.frame(&[1; 100], quirk)), "{quirk:?}");
        }
    });
}

#[test]
fn filters_pick_by_type_address_and_tag() {
    on_every_card(|kind| {
        let frame =
            |mac: u8, rest: &[u8]| [&[2, 0, 0, 0, 0, mac], &[4; 6][..], rest, &[7; 50]].concat();
        let frames = [
            frame(1, &[0x88, 0xb5]),
            frame(1, &[0x81, 0, 0, 7, 0x88, 0xb5]),
            frame(1, &[0x81, 0, 0, 8, 0x88, 0xb5]),
            frame(5, &[0x88, 0xb6]),
        ];
        for (filter, picked) in [
            (Filter::all(), 0..4),
            (Filter::ether_type(0x88b5), 0..3),
            (Filter::ether_type(0x88b5).vlan(7), 1..2),
            (Filter::destination([2, 0, 0, 0, 0, 5]), 3..4),
        ] {
            let mut receiver = kind.frames().build().unwrap();
            receiver.join(filter).unwrap();
            frames.iter().for_each(|frame| nic::inject(frame));
            assert_eq!(take_frames(&mut receiver), frames[picked]);
        }
    });
}

#[test]
fn wrong_options_are_refused() {
    in_sim("", || {
        let refused = |result: rawlane::Result<Receiver>, text| {
            assert_fails(result, ErrorKind::InvalidInput, text)
        };
        for kind in KINDS {
            for huge in [0, 1 << 20, usize::MAX] {
                refused(kind.frames().ring(huge).build(), "from 2 to 32768");
                refused(
                    kind.frames().max_frame_len(huge).build(),
                    "sim0 carries 9022",
                );
                refused(
                    kind.frames().share_completions(huge).build(),
                    "lanes can share",
                );
                let udp = Filter::udp(Path::unicast(5000).endpoint());
                assert_fails(
                    kind.frames().spread(udp, huge),
                    ErrorKind::InvalidInput,
                    "1 to 64",
                );
            }
            assert_fails(
                kind.frames().spread(Filter::all(), 2),
                ErrorKind::InvalidInput,
                "only UDP",
            );
            let wide = Pattern::new([(0, 9023)]).unwrap();
            refused(
                kind.frames().pattern(wide).build(),
                "the pattern takes 9023",
            );
            let tagged = kind
                .frames()
                .build()
                .unwrap()
                .join(Filter::all().vlan(4095));
            assert_fails(tagged, ErrorKind::InvalidInput, "no VLAN 4095");
        }
        let pattern = Pattern::new([(0, 42)]).unwrap();
        refused(STRIDING.frames().pattern(pattern).build(), "at most 8192");
    });
}

#[test]
fn a_vlan_is_matched_whatever_the_priority() {
    in_sim("", || {
        let path = Path {
            vlan: Some(7),
            ..Path::unicast(5000)
        };
        let mut receiver = PLAIN.frames().build().unwrap();
        receiver.join(Filter::udp(path.endpoint()).vlan(7)).unwrap();
        let with_bits = |priority_and_drop: u8| {
            let mut frame = path.keyed(0, 100);
            frame[14] |= priority_and_drop << 4;
            frame
        };
        let sent: Vec<_> = (0..16).map(with_bits).collect();
        sent.iter().for_each(|frame| nic::inject(frame));
        assert_eq!(take_frames(&mut receiver), sent);
    });
}

#[test]
fn a_full_queue_of_a_lossless_port_holds_up_the_others() {
    in_sim("--lossless --strict", || {
        let mut receiver = PLAIN.frames().ring(16).build().unwrap();
        let [many, last] = [5000, 5001].map(|port| {
            let path = Path::unicast(port);
            receiver.join(Filter::udp(path.endpoint())).unwrap();
            path.frame(&payload(0, 64), Quirk::None)
        });
        (0..1024).for_each(|_| nic::inject(&many));
        nic::inject(&last);
        let mut frames = Vec::new();
        wait_until("all have come", || {
            frames.extend(take_frames(&mut receiver));
            frames.len() == 1025
        });
        let place = frames.iter().position(|frame| *frame == last).unwrap();
        assert!(place >= 512 - 16, "it came as number {place}");
    });
}
