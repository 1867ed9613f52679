mod compression;
mod damage;
mod files;
mod legs;
mod limits;
mod offload_model;
mod offloads;
mod tunnels;

use std::io::{Cursor, Write};
use std::time::SystemTime;

use self::files::*;
use super::*;
use crate::error::ErrorKind;

fn from_pipe(bytes: &[u8]) -> Capture {
    Capture::from_reader(Cursor::new(bytes.to_vec())).unwrap()
}

fn from_file(bytes: &[u8]) -> Capture {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    Capture::open(file.path()).unwrap()
}

/// All payloads, and the warnings as one text.
fn read(mut capture: Capture) -> (Vec<Vec<u8>>, String) {
    let mut payloads = Vec::new();
    while let Some(payload) = capture.next_payload().unwrap() {
        payloads.push(payload.to_vec());
    }
    (payloads, capture.warnings().join("\n"))
}

#[track_caller]
fn assert_reads(bytes: &[u8], expected: &[&[u8]], warning: &str) {
    for capture in [from_pipe(bytes), from_file(bytes)] {
        let (payloads, warnings) = read(capture);
        assert_eq!(payloads, expected);
        assert!(warnings.contains(warning), "{warnings}");
        assert_eq!(warnings.is_empty(), warning.is_empty(), "{warnings}");
    }
}

#[test]
fn pcap_in_either_byte_order_and_resolution_gzipped_or_not() {
    for order in [Order::Little, Order::Big] {
        for magic in [0xa1b2_c3d4, 0xa1b2_3c4d] {
            let file = order.pcap(magic, 101, 999, &[ipv4(5000, b"one"), ipv4(5000, b"")]);
            let two_members = [gzip(&file[..30]), gzip(&file[30..])].concat();
            for bytes in [gzip(&file), two_members, file] {
                assert!(Capture::recognizes(&bytes));
                assert_reads(&bytes, &[b"one", b""], "");
            }
        }
    }
}

#[test]
fn pcapng_with_several_sections_and_interfaces() {
    assert!(Capture::recognizes(&pcapng()[..12]));
    assert_reads(&pcapng(), &[b"a", b"b", b"c", b"d"], "link type 105");
}

#[test]
fn every_link_type_with_either_ip_version() {
    for (packet, ether_type, family) in [
        (ipv4(5000, b"hi"), [8, 0], 2),
        (ipv6(b"hi"), [0x86, 0xdd], 30),
    ] {
        let tagged = |before: &[u8], tags: &[u8]| [before, tags, &ether_type].concat();
        for (link_type, header) in [
            (1, tagged(&[2; 12], &[])),
            (0x2400_0001, tagged(&[2; 12], &[])), // with an FCS
            (1, tagged(&[2; 12], &[0x81, 0, 0, 7])),
            (1, tagged(&[2; 12], &[0x88, 0xa8, 0, 7, 0x81, 0, 0, 8])),
            (113, tagged(&[0; 14], &[])),
            (113, tagged(&[0; 14], &[0x81, 0, 0, 7])),
            (276, [&ether_type[..], &[0; 18]].concat()),
            (101, vec![]),
            (if family == 2 { 228 } else { 229 }, vec![]),
            (0, vec![family, 0, 0, 0]),
            (108, vec![0, 0, 0, family]),
        ] {
            let padded = [&header[..], &packet, &[0xee; 20]].concat();
            assert_reads(
                &Order::Little.pcap(0xa1b2_c3d4, link_type, 999, &[padded]),
                &[b"hi"],
                "",
            );
        }
    }
}

#[test]
fn a_capture_larger_than_the_buffer_is_read_whole() {
    let payloads: Vec<_> = (0..200).map(|n| vec![n as u8; n * 300]).collect();
    let frames: Vec<_> = payloads.iter().map(|payload| ipv4(5000, payload)).collect();
    assert_eq!(read(from_file(&pcap(&frames))).0, payloads);

    let long_comment = Order::Big.block(0xbad, &[], &vec![0; 1 << 20]);
    let packet = Order::Big.enhanced_packet(0, &ipv4(5000, b"a"));
    assert_reads(
        &[Order::Big.section(&[RAW_IP]), long_comment, packet].concat(),
        &[b"a"],
        "",
    );
}

#[test]
fn a_file_cut_short_keeps_its_whole_packets() {
    let file = pcap(&[ipv4(5000, b"one"), ipv4(5000, b"two")]);
    for missing in 1..16 + 31 {
        assert_reads(&file[..file.len() - missing], &[b"one"], "cut short");
    }
    let gzipped = gzip(&file);
    assert_reads(
        &gzipped[..gzipped.len() - 3],
        &[b"one", b"two"],
        "cut short",
    );
    assert_reads(
        &pcapng()[..pcapng().len() - 1],
        &[b"a", b"b", b"c"],
        "cut short",
    );
    assert_reads(&pcap(&[]), &[], "no UDP packets");
}

#[test]
fn packets_cut_by_the_snap_length_are_never_whole() {
    let file = snapped_pcap(32, &[ipv4(5000, b"too long"), ipv4(5000, b"fits")]);
    assert_reads(&file, &[b"fits"], "snap length cut 1 of");
    let packets = |file: &[u8]| {
        let mut capture = from_pipe(file);
        let next = || (capture.next_packet().unwrap()).map(|p| (p.payload().to_vec(), p.missing()));
        std::iter::from_fn(next).collect::<Vec<_>>()
    };
    assert_eq!(
        packets(&file),
        [(b"too ".to_vec(), 4), (b"fits".to_vec(), 0)]
    );

    let file = snapped_pcap(32, &fragments(&ipv4(5000, &[7; 100]), 1, 48));
    assert_eq!(packets(&file), [(vec![7; 4], 96)]);
    assert_reads(
        &snapped_pcap(22, &[ipv4(5000, b"a")]),
        &[],
        "headers are damaged or cut",
    );
}

#[test]
fn fragments_join_in_any_order() {
    let mut rng = fastrand::Rng::with_seed(3);
    for round in 0..100 {
        let mut payloads: Vec<Vec<u8>> = (0..5)
            .map(|_| (0..rng.usize(300..3000)).map(|_| rng.u8(..)).collect())
            .collect();
        let mut frames = Vec::new();
        for (id, payload) in (0..).zip(&payloads) {
            let packet = if round % 2 == 0 {
                ipv4(5000, payload)
            } else {
                ipv6(payload)
            };
            frames.extend(fragments(&packet, id, 8 * rng.usize(1..30)));
        }
        rng.shuffle(&mut frames);
        let (mut joined, warnings) = read(from_pipe(&pcap(&frames)));
        joined.sort();
        payloads.sort();
        assert_eq!((joined, &*warnings), (payloads, ""));
    }
}

#[test]
fn repeated_fragments_are_harmless_and_missing_ones_are_named() {
    let [first, second] = [1, 2].map(|byte| fragments(&ipv4(5000, &[byte; 100]), 7, 48));
    let repeated = [0, 0, 1, 0, 2].map(|index| first[index].clone());
    assert_reads(&pcap(&repeated), &[&[1; 100]], "");
    let each_twice = [0, 0, 1, 1, 2, 2].map(|index| first[index].clone());
    assert_reads(&pcap(&each_twice), &[&[1; 100]], "");
    assert_reads(
        &pcap(&[&first[..], &first].concat()),
        &[&[1; 100], &[1; 100]],
        "",
    );
    assert_reads(&pcap(&first[..2]), &[], "missing from 1 of");
    // The id is used again while the first datagram still lacks its end.
    assert_reads(
        &pcap(&[&first[..2], &second].concat()),
        &[&[2; 100]],
        "missing from 1 of",
    );
}

#[test]
fn where_all_ids_are_alike_a_lost_start_spoils_no_later_datagram() {
    for copies in [1, 2] {
        let datagrams = (1..=6).map(|byte| fragments(&ipv4(5000, &[byte; 100]), 0, 48));
        let mut frames: Vec<_> = datagrams.flatten().collect();
        frames.remove(6);
        let frames: Vec<_> = frames
            .into_iter()
            .flat_map(|frame| vec![frame; copies])
            .collect();
        let (payloads, _) = read(from_pipe(&pcap(&frames)));
        assert_eq!(payloads, [1, 2, 4, 5, 6].map(|byte| [byte; 100]));
    }
}

#[test]
fn a_leftover_fragment_is_not_joined_to_a_later_datagram() {
    let parts = |byte, id| fragments(&ipv4(5000, &[byte; 60]), id, 48);
    let mut frames = vec![parts(1, 0).remove(1)];
    frames.extend((1..=5000).flat_map(|id| parts(2, id)));
    frames.extend(parts(3, 0));
    let (payloads, warnings) = read(from_pipe(&pcap(&frames)));
    assert_eq!(payloads.last().unwrap(), &[3; 60]);
    assert!(warnings.contains("missing from 1 of"), "{warnings}");
}

#[test]
fn another_address_s_missing_fragments_are_not_the_stream_s_trouble() {
    let file = pcap(&[
        fragments(&ipv6(&[1; 60]), 1, 48).remove(0),
        ipv4(5000, b"a"),
    ]);
    assert_reads(&file, &[b"a"], "");
}

#[test]
fn times_in_every_resolution() {
    let time = |file: &[u8]| {
        let time = from_pipe(file)
            .next_packet()
            .unwrap()
            .unwrap()
            .timestamp()?;
        Some(
            time.duration_since(SystemTime::UNIX_EPOCH)
                .unwrap()
                .as_nanos(),
        )
    };
    let frame = ipv4(5000, b"a");
    for order in [Order::Little, Order::Big] {
        for (magic, expected) in [(0xa1b2_c3d4, 1_000_002_000), (0xa1b2_3c4d, 1_000_000_002)] {
            let file = order.pcap(magic, 101, 999, std::slice::from_ref(&frame));
            assert_eq!(time(&file), Some(expected));
        }
        for (resolution, offset, ticks, expected) in [
            (None, 0_i64, 5 << 32, Some(5000 << 32)),
            (Some(9), 0, u64::MAX, Some(u64::MAX.into())),
            (Some(3), 100, 1500, Some(101_500_000_000)),
            (Some(12), -1, 3_000_000_007_000, Some(2_000_000_007)),
            (Some(0x80 | 32), 0, 7 << 31, Some(3_500_000_000)),
            (Some(127), 0, u64::MAX, Some(0)),
            (Some(0), 0, u64::MAX, None),
            (Some(9), -1, 0, None),
        ] {
            let options = [
                order.option(2, b"eth0."),
                resolution.map_or(Vec::new(), |power| order.option(9, &[power])),
                order.wide_option(14, offset as u64),
            ];
            let file = [
                order.section(&[]),
                order.block(1, &[order.pair(RAW_IP, 0), 0], &options.concat()),
                order.block(6, &[0, (ticks >> 32) as u32, ticks as u32, 29, 29], &frame),
            ];
            assert_eq!(time(&file.concat()), expected, "{resolution:?}");
        }
    }
}

#[test]
fn drops_that_the_capturing_tool_admits_are_named() {
    let order = Order::Big;
    let statistics = |by_card, by_system| {
        let options = [
            order.wide_option(5, by_card),
            order.wide_option(7, by_system),
        ];
        order.block(5, &[0, 0, 0], &options.concat())
    };
    let start = [
        order.section(&[RAW_IP]),
        order.enhanced_packet(0, &ipv4(5000, b"a")),
    ]
    .concat();
    assert_reads(&[start.clone(), statistics(0, 0)].concat(), &[b"a"], "");
    let file = [
        start.clone(),
        statistics(1, 0),
        statistics(3, 4),
        start,
        statistics(10, 0),
    ];
    assert_reads(&file.concat(), &[b"a", b"a"], "dropped 17 packets");
}

#[test]
fn files_joined_with_cat_are_read_through() {
    let looped = [&[2, 0, 0, 0][..], &ipv4(5000, b"b")].concat();
    let second = Order::Big.pcap(0xa1b2_3c4d, 0, 999, &[looped]);
    let file = [pcap(&[ipv4(5000, b"a")]), pcap(&[]), second].concat();
    assert_reads(&file, &[b"a", b"b"], "");
}

#[test]
fn several_streams_need_a_choice() {
    let file = pcap(&[ipv4(5000, b"a"), ipv4(6000, b"b"), ipv4(6000, b"c")]);
    let to = |port| SocketAddr::from(([239, 1, 2, 3], port));
    assert_eq!(read(from_file(&file).destination(to(6000))).0, [b"b", b"c"]);

    for mut capture in [from_file(&file), from_pipe(&file).destination(to(7000))] {
        let error = capture.next_payload().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        let words = error
            .to_string()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        let list = r#"Capture::destination("239.1.2.3:6000") 2 packets Capture::destination("239.1.2.3:5000") 1 packet"#;
        assert!(words.ends_with(list), "{words}");
        assert!(capture.next_payload().is_err());
    }

    let mut pipe = from_pipe(&file);
    assert_eq!(pipe.next_payload().unwrap(), Some(&b"a"[..]));
    assert!(
        pipe.next_payload()
            .unwrap_err()
            .to_string()
            .contains("239.1.2.3:6000")
    );
}

#[test]
fn other_files_are_refused() {
    for bytes in [
        &b""[..],
        b"\n\r\r\n and then plain text",
        &gzip(b"text"),
        &[0x1f, 0x8b],
    ] {
        assert!(!Capture::recognizes(bytes));
        let error = Capture::from_reader(Cursor::new(bytes.to_vec())).unwrap_err();
        assert!(error.to_string().contains("pcap or pcapng"), "{error}");
    }
    for (bytes, fix) in [(&b"BZh91AY&"[..], "bzip2 -dc"), (b"snoop\0\0\0", "editcap")] {
        let error = Capture::from_reader(bytes).unwrap_err();
        assert!(error.to_string().contains(fix), "{error}");
    }
    let radio = Order::Little.pcap(0xa1b2_c3d4, 105, 999, &[vec![0; 50]]);
    assert!(
        from_file(&radio)
            .next_payload()
            .unwrap_err()
            .to_string()
            .contains("link type 105")
    );
}

#[test]
fn damage_is_reported_after_the_packets_before_it() {
    for tail in [[0xff; 64], [0; 64]] {
        let mut capture = from_file(&[&pcap(&[ipv4(5000, b"one")]), &tail[..]].concat());
        assert_eq!(capture.next_payload().unwrap(), Some(&b"one"[..]));
        let error = capture.next_payload().unwrap_err().to_string();
        assert!(error.contains("damaged at byte 71"), "{error}");
    }
}

#[test]
fn no_damage_causes_a_panic() {
    let mut rng = fastrand::Rng::with_seed(4);
    let parts = [
        fragments(&ipv4(5000, &[1; 40]), 1, 16),
        fragments(&ipv6(&[2; 40]), 1, 16),
    ]
    .concat();
    let files = [
        pcapng(),
        pcap(&parts),
        snapped_pcap(30, &parts),
        gzip(&pcapng()),
    ];
    let mut payloads = 0;
    for _ in 0..20_000 {
        let mut file = files[rng.usize(..files.len())].clone();
        for _ in 0..rng.usize(1..6) {
            let at = rng.usize(..file.len());
            file[at] = [0, 1, 0xff, rng.u8(..)][rng.usize(..4)];
        }
        if let Ok(capture) = Capture::from_reader(Cursor::new(file)) {
            let mut capture = capture.destination(([239, 1, 2, 3], 5000).into());
            while let Ok(Some(_)) = capture.advance() {
                payloads += 1;
            }
        }
    }
    assert!(payloads > 10_000);
}
