use super::*;
use crate::format::{Boundaries, Format, Layout};

/// As Linux leaves it for a card, and after GRO: the checksum is of the pseudo-header alone.
pub(super) fn unfinish(packet: &mut [u8]) {
    let words = packet[12..20].chunks(2).chain([&packet[24..26], &[0, 17]]);
    let sum: u32 = words.map(|w| u32::from(w[0]) << 8 | u32::from(w[1])).sum();
    packet[26..28].copy_from_slice(&((sum % 0xffff) as u16).to_be_bytes());
}

fn unfinished(payload: &[u8]) -> Vec<u8> {
    let mut packet = finished(payload);
    unfinish(&mut packet);
    packet
}

fn finished(payload: &[u8]) -> Vec<u8> {
    ipv4(5000, payload)
}

pub(super) fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| rng.u8(..)).collect()
}

fn spelled(header_len: usize, key: &str) -> Layout {
    Layout::new(header_len, key.parse().unwrap()).unwrap()
}

pub(super) fn read_as(layout: Option<&Layout>, frames: &[Vec<u8>]) -> (Vec<Vec<u8>>, String) {
    let capture = from_pipe(&pcap(frames));
    read(match layout {
        Some(layout) => capture.split_by(|| Box::new(Boundaries::by(layout))),
        None => capture,
    })
}

/// Makes the header of a packet by its number and its payload's length.
pub(super) type Header = fn(u64, usize) -> Vec<u8>;

/// Each layout, its headers, and whether they can be found without it.
pub(super) fn streams() -> Vec<(Layout, Header, bool)> {
    let preset = Layout::preset;
    let by_source = spelled(9, "0:u64be").source("8:u8".parse::<crate::Field>().unwrap());
    vec![
        (spelled(8, "0:u64be"), |k, _| k.to_be_bytes().into(), true),
        (
            spelled(8, "4:u32le"),
            |k, _| (k << 32 | 77).to_le_bytes().into(),
            true,
        ),
        (
            spelled(2, "0:u16be"),
            |k, _| (k as u16).to_be_bytes().into(),
            true,
        ),
        (
            spelled(8, "0:u64le").step(480),
            |k, _| (480 * k).to_le_bytes().into(),
            false,
        ),
        (
            spelled(10, "0:u64be").count("8:u16be".parse().unwrap()),
            |k, _| [&(3 * k).to_be_bytes()[..], &[0, 3]].concat(),
            false,
        ),
        (
            by_source,
            |k, _| [&(k / 4).to_be_bytes()[..], &[k as u8 % 4]].concat(),
            false,
        ),
        (
            preset(Format::Rtp),
            |k, _| {
                [0x8060_0000 | k as u16 as u32, 48 * k as u32, 0xabcdef]
                    .map(u32::to_be_bytes)
                    .concat()
            },
            true,
        ),
        (
            preset(Format::Vita49),
            |k, len| {
                let first = 0x1040_0000 | (k as u32 % 16) << 16 | (3 + len as u32 / 4);
                [first, 9, 1000].map(u32::to_be_bytes).concat()
            },
            true,
        ),
        (
            preset(Format::Vdif),
            |k, len| {
                let words = [
                    9,
                    k as u32 / 2,
                    4 + len as u32 / 8,
                    (k as u32 % 2) << 16,
                    0,
                    0,
                    0,
                    0,
                ];
                words.map(u32::to_le_bytes).concat()
            },
            true,
        ),
        (
            preset(Format::Spead),
            |k, len| {
                let len = len as u64;
                let items = [(1, 7 * (k / 4)), (2, 4 * len), (3, k % 4 * len), (4, len)];
                let items = items.map(|(id, value)| (1 << 63 | id << 48 | value).to_be_bytes());
                [&[0x53, 4, 2, 6, 0, 0, 0, 4], items.as_flattened()].concat()
            },
            true,
        ),
        (
            preset(Format::Sls),
            |k, _| {
                [k / 16, (k % 16) << 32, 0, 0, 0, 0x0203 << 48]
                    .map(u64::to_le_bytes)
                    .concat()
            },
            true,
        ),
        (
            preset(Format::MoldUdp64),
            |k, len| {
                let counts = [1, len as u16 - 2].map(u16::to_be_bytes);
                [&b"SESSION001"[..], &k.to_be_bytes(), counts.as_flattened()].concat()[..22].into()
            },
            true,
        ),
    ]
}

pub(super) fn datagrams(
    header: Header,
    keys: impl Iterator<Item = u64>,
    len: usize,
    zeros: bool,
) -> Vec<Vec<u8>> {
    let datagram = |key| {
        let payload = if zeros { vec![0; len] } else { noise(key, len) };
        let mut bytes = [header(key, len), payload].concat();
        // A message's length is part of its payload.
        bytes.truncate(bytes.len() - 2 * usize::from(bytes.starts_with(b"SESSION")));
        bytes
    };
    keys.map(datagram).collect()
}

#[test]
fn joined_records_are_split_by_a_layout_or_without_one() {
    for (layout, header, is_found) in streams() {
        for zeros in [false, true] {
            // Some are lost, the count wraps 16 bits, the size halves, and the last is short.
            let keys = (65_500..65_600).filter(|key| key % 23 != 0);
            let large = datagrams(header, keys, 800, zeros);
            let mut small = datagrams(header, 65_600..65_623, 400, zeros);
            small.extend(datagrams(header, 65_623..65_624, 40, zeros));
            let sent = [&large[..], &small].concat();
            for per_record in [6, 64] {
                let records = large.chunks(per_record).chain(small.chunks(per_record));
                let frames: Vec<_> = records.map(|some| unfinished(&some.concat())).collect();
                for given in [Some(&layout)].into_iter().chain(is_found.then_some(None)) {
                    let (found, warnings) = read_as(given, &frames);
                    let case = format!("{layout:?} {zeros} {per_record} {}", given.is_some());
                    assert!(found == sent, "{} of {}: {case}", found.len(), sent.len());
                    assert!(warnings.contains(&format!("into {}", sent.len())), "{case}");
                }
            }
        }
    }
}

#[test]
fn gro_joins_only_some_and_leaves_either_checksum() {
    let layout = spelled(8, "0:u64be");
    let sent = datagrams(
        streams()[0].1,
        (1..200).filter(|key| key % 5 != 0),
        900,
        false,
    );
    for keeps_first_checksum in [false, true] {
        let (mut frames, mut rest) = (Vec::new(), &sent[..]);
        for count in [[1; 10].as_slice(), &[2, 1, 3, 2, 2, 9]]
            .concat()
            .into_iter()
            .cycle()
        {
            let Some(some) = rest.split_off(..count.min(rest.len()).max(1)) else {
                break;
            };
            let mut frame = unfinished(&some.concat());
            if some.len() == 1 || keeps_first_checksum {
                frame[26..28].copy_from_slice(&finished(&some[0])[26..28]);
            }
            frames.push(frame);
        }
        for given in [Some(&layout), None] {
            assert!(read_as(given, &frames).0 == sent);
        }
    }
}

#[test]
fn a_joined_record_that_the_snap_length_cut_gives_all_its_datagrams() {
    let sent = datagrams(streams()[0].1, 0..40, 492, false);
    let frames: Vec<_> = sent
        .chunks(8)
        .map(|some| unfinished(&some.concat()))
        .collect();
    let mut capture = from_pipe(&snapped_pcap(28 + 1600, &frames));
    for (index, sent) in sent.iter().enumerate() {
        let packet = capture.next_packet().unwrap().unwrap();
        let saved = [500, 500, 500, 100, 0, 0, 0, 0][index % 8];
        assert_eq!(
            (packet.payload(), packet.missing()),
            (&sent[..saved], 500 - saved)
        );
    }
    assert!(capture.next_packet().unwrap().is_none());
}

#[test]
fn ordinary_datagrams_are_never_split() {
    let mut cases: Vec<(Layout, Vec<Vec<u8>>)> = Vec::new();
    for (layout, header, _) in streams() {
        for zeros in [false, true] {
            cases.push((layout.clone(), datagrams(header, 0..12, 8000, zeros)));
        }
    }
    let mut add = |layout, make: fn(u64) -> Vec<u8>| {
        // With loss right after the first, and with every other one lost.
        for keys in [
            Vec::from_iter(0..30),
            [0].into_iter().chain(3..30).collect(),
            (100..116).step_by(2).collect(),
        ] {
            cases.push((Layout::clone(&layout), keys.into_iter().map(make).collect()));
        }
    };
    // The second half of a camera's first leader reads as a leader of the image before.
    add(Layout::preset(crate::Format::Gvsp), |k| match k as u32 {
        0 => [1, 1 << 24, 1, 0, 1_000_000, 0x0108_0001, 320, 240, 0, 0, 0]
            .map(u32::to_be_bytes)
            .concat(),
        id => [
            [1, 3 << 24 | id].map(u32::to_be_bytes).concat(),
            noise(k, 1464),
        ]
        .concat(),
    });
    // A detector's low counts, with a short datagram just before the last.
    add(spelled(8, "0:u64be"), |k| {
        let mut random = fastrand::Rng::with_seed(k);
        let counts =
            (0..if k == 28 { 128 } else { 256 }).map(|_| random.u32(..7).saturating_sub(3));
        [0, k as u32]
            .into_iter()
            .chain(counts)
            .flat_map(u32::to_be_bytes)
            .collect()
    });
    add(spelled(2, "0:u16be"), |k| {
        let mut random = fastrand::Rng::with_seed(k);
        let counts = (0..1023).map(|_| random.u16(..6).saturating_sub(3));
        [(k as u16).swap_bytes()]
            .into_iter()
            .chain(counts)
            .flat_map(u16::to_le_bytes)
            .collect()
    });
    // Payloads that repeat the key, or count on from it.
    add(spelled(8, "0:u64be"), |k| k.to_be_bytes().repeat(500));
    add(spelled(8, "0:u64be"), |k| {
        (0..500).flat_map(|i| (k + i / 4).to_be_bytes()).collect()
    });
    add(spelled(1, "0:u8"), |k| {
        (0..4000).map(|i| (k + i) as u8).collect()
    });
    add(spelled(1, "0:u8"), |k| {
        [vec![k as u8], noise(k, 500 + 99 * k as usize)].concat()
    });
    add(spelled(8, "0:u64be"), |k| {
        let ramp = [k].into_iter().chain(25 * k..25 * k + 25);
        ramp.flat_map(u64::to_be_bytes).collect()
    });
    add(spelled(8, "0:u64be"), |k| {
        let near = noise(k, 25)
            .into_iter()
            .map(|by| 90 + k + u64::from(by % 20));
        let numbers = [100 + k].into_iter().chain(near);
        numbers.flat_map(u64::to_be_bytes).collect()
    });
    // Small numbers, and packets that carry the last few again.
    add(spelled(4, "0:u32le"), |k| {
        let counts = noise(k, 600).into_iter().map(|count| u32::from(count % 40));
        [k as u32]
            .into_iter()
            .chain(counts)
            .flat_map(u32::to_le_bytes)
            .collect()
    });
    add(spelled(8, "0:u64be"), |k| {
        let part = |n: u64| [n.to_be_bytes().to_vec(), noise(n, 500)].concat();
        (0..4).flat_map(|age| part(k + 10 - age)).collect()
    });
    // A lidar's numbered columns, and MPEG-TS.
    add(spelled(0, "8:u16le").step(16), |k| {
        let column = |n: u64| {
            [
                &(97_656 * n).to_le_bytes()[..],
                &n.to_le_bytes(),
                &noise(n, 196),
            ]
            .concat()
        };
        (16 * k..16 * k + 16).flat_map(column).collect()
    });
    add(Layout::unkeyed(), |k| {
        let packet = |n: u64| [vec![0x47, 1, 0, 0x10 | (n as u8 % 16)], noise(n, 184)].concat();
        (14 * k..14 * k + 14).flat_map(packet).collect()
    });
    for (layout, sent) in cases {
        for wrap in [finished, unfinished] {
            let frames: Vec<_> = sent.iter().map(|bytes| wrap(bytes)).collect();
            for given in [Some(&layout), None] {
                let (found, warnings) = read_as(given, &frames);
                assert!(found == sent, "{given:?} {:?}: {warnings}", &sent[1][..24]);
            }
        }
    }
}

#[test]
fn without_a_layout_a_right_checksum_shows_one_datagram() {
    let parts = datagrams(streams()[0].1, 0..80, 400, false);
    let sent: Vec<_> = parts.chunks(8).map(<[_]>::concat).collect();
    let frames: Vec<_> = sent.iter().map(|bytes| finished(bytes)).collect();
    assert!(read_as(None, &frames).0 == sent);
    assert!(read_as(Some(&streams()[0].0), &frames).0 == parts);
}

#[test]
fn checksums_count_once_a_sender_has_shown_right_ones() {
    let sent: Vec<_> = (0..20).map(|key| noise(key, 99)).collect();
    let spoil = |mut frame: Vec<u8>| {
        frame[40] ^= 4;
        frame
    };
    for at in [0, 1, 10, 19] {
        let mut frames: Vec<_> = sent.iter().map(|bytes| finished(bytes)).collect();
        frames.insert(at, spoil(frames[at].clone()));
        let (found, warnings) = read_as(None, &frames);
        assert!(found == sent && warnings.starts_with("1 of the capture's datagrams are left out"));
    }

    // Beside those: the host's own copies, none at all, and a sender whose are right only by chance.
    let mut frames = Vec::new();
    for (index, bytes) in sent.iter().enumerate() {
        let (mut without, mut other) = (finished(bytes), finished(bytes));
        without[26..28].fill(0);
        other[20..24].rotate_left(2);
        other[22..24].copy_from_slice(&5000_u16.to_be_bytes());
        if index % 7 == 1 {
            let builder = etherparse::PacketBuilder::ipv4([192, 0, 2, 1], [239, 1, 2, 3], 9);
            other.clear();
            builder.udp(5000, 5000).write(&mut other, bytes).unwrap();
        }
        frames.extend([finished(bytes), unfinished(bytes), without, other]);
    }
    let (found, warnings) = read_as(None, &frames);
    assert_eq!((found.len(), &*warnings), (80, ""));
}

#[test]
fn damage_behind_a_record_in_doubt_comes_in_its_turn() {
    let sent = datagrams(streams()[0].1, 0..16, 400, false);
    let frames: Vec<_> = sent
        .chunks(8)
        .map(|some| unfinished(&some.concat()))
        .collect();
    let mut capture = from_pipe(&[pcap(&frames), vec![0xff; 64]].concat());
    for bytes in &sent {
        assert_eq!(capture.next_payload().unwrap(), Some(&bytes[..]));
    }
    assert!(
        capture
            .next_payload()
            .unwrap_err()
            .to_string()
            .contains("damaged")
    );
}

#[test]
fn datagrams_may_be_in_any_order_within_their_records() {
    for (layout, header, is_found) in streams() {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut shuffled = Vec::from_iter(1000..1096);
        shuffled.chunks_mut(12).for_each(|some| rng.shuffle(some));
        let orders: [Vec<u64>; 3] = [
            (1000..1096).map(|key| key ^ 1).collect(),
            (1000..1096).map(|key| key ^ 7).collect(),
            shuffled,
        ];
        for keys in orders {
            let sent = datagrams(header, keys.iter().copied(), 400, false);
            let frames: Vec<_> = sent
                .chunks(8)
                .map(|some| unfinished(&some.concat()))
                .collect();
            for given in [Some(&layout)].into_iter().chain(is_found.then_some(None)) {
                let found = read_as(given, &frames).0;
                assert!(
                    found == sent,
                    "{} {:?}: {layout:?} {}",
                    found.len(),
                    &keys[..8],
                    given.is_some()
                );
            }
        }
    }
}

#[test]
fn a_record_is_split_though_no_other_bears_it_out() {
    for (layout, header, _) in streams() {
        let sent = datagrams(header, 8..16, 400, false);
        assert!(
            read_as(Some(&layout), &[finished(&sent.concat())]).0 == sent,
            "{layout:?}"
        );
    }
    let (layout, header, _) = &streams()[0];
    let sent = datagrams(*header, [5, 6, 900, 901].into_iter(), 400, false);
    let frames = [finished(&sent[..2].concat()), finished(&sent[2..].concat())];
    for records in 1..=2 {
        assert!(read_as(Some(layout), &frames[..records]).0 == sent[..2 * records]);
    }
}

#[test]
fn records_that_were_seen_on_two_interfaces_are_split() {
    for (layout, header, is_found) in streams() {
        let sent = datagrams(header, 1000..1064, 400, false);
        let twice: Vec<_> = sent
            .chunks(8)
            .flat_map(|some| some.iter().chain(some))
            .collect();
        // The second interface has them joined too, or apart.
        for together in [8, 1] {
            let records =
                (sent.chunks(8)).flat_map(|some| some.chunks(8).chain(some.chunks(together)));
            let frames: Vec<_> = records.map(|some| unfinished(&some.concat())).collect();
            for given in [Some(&layout)].into_iter().chain(is_found.then_some(None)) {
                let found = read_as(given, &frames).0;
                assert!(found.iter().eq(twice.clone()), "{together} {given:?}");
            }
        }
    }
}
