use std::io::{Cursor, Write};

use etherparse::PacketBuilder;
use flate2::write::GzEncoder;

use super::*;
use crate::ErrorKind;

const RAW_IP: u16 = 101;

fn ipv4(port: u16, payload: &[u8]) -> Vec<u8> {
    let mut packet = Vec::new();
    let builder = PacketBuilder::ipv4([192, 0, 2, 1], [239, 1, 2, 3], 9).udp(1234, port);
    builder.write(&mut packet, payload).unwrap();
    packet
}

fn ipv6(payload: &[u8]) -> Vec<u8> {
    let mut packet = Vec::new();
    let builder = PacketBuilder::ipv6([1; 16], [2; 16], 9).udp(1234, 5000);
    builder.write(&mut packet, payload).unwrap();
    packet
}

/// Cuts an IPv4 or IPv6 packet into fragments of `size` bytes.
fn fragments(packet: &[u8], id: u16, size: usize) -> Vec<Vec<u8>> {
    let is_v4 = packet[0] >> 4 == 4;
    let (header, body) = packet.split_at(if is_v4 { 20 } else { 40 });
    let fragment = |(index, part): (usize, &[u8])| {
        let (offset, len) = ((index * size) as u16, part.len() as u16);
        let more = u16::from(index * size + part.len() < body.len());
        let mut header = header.to_vec();
        if is_v4 {
            let fields = [20 + len, id, (offset / 8) | (more << 13)];
            header.splice(2..8, fields.into_iter().flat_map(u16::to_be_bytes));
        } else {
            header[4..6].copy_from_slice(&(8 + len).to_be_bytes());
            header[6] = 44;
            header.extend(
                [17 << 8, offset | more, 0, id]
                    .into_iter()
                    .flat_map(u16::to_be_bytes),
            );
        }
        [&header, part].concat()
    };
    body.chunks(size).enumerate().map(fragment).collect()
}

/// Writes containers in either byte order.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    Little,
    Big,
}

impl Order {
    fn words(self, words: &[u32]) -> Vec<u8> {
        let bytes = |word: &u32| {
            if self == Self::Big {
                word.to_be_bytes()
            } else {
                word.to_le_bytes()
            }
        };
        words.iter().flat_map(bytes).collect()
    }

    /// Two 16-bit fields as one word.
    fn pair(self, first: u16, second: u16) -> u32 {
        let (high, low) = if self == Self::Big {
            (first, second)
        } else {
            (second, first)
        };
        (u32::from(high) << 16) | u32::from(low)
    }

    fn pcap(self, magic: u32, link_type: u32, snap_len: usize, frames: &[Vec<u8>]) -> Vec<u8> {
        let mut file = self.words(&[magic, self.pair(2, 4), 0, 0, snap_len as u32, link_type]);
        for frame in frames {
            let kept = frame.len().min(snap_len);
            file.extend(self.words(&[1, 2, kept as u32, frame.len() as u32]));
            file.extend(&frame[..kept]);
        }
        file
    }

    fn block(self, block_type: u32, fields: &[u32], data: &[u8]) -> Vec<u8> {
        let mut body = [&self.words(fields), data].concat();
        body.resize(body.len().next_multiple_of(4), 0);
        let len = body.len() as u32 + 12;
        [self.words(&[block_type, len]), body, self.words(&[len])].concat()
    }

    fn section(self, link_types: &[u16]) -> Vec<u8> {
        let mut file = self.block(0x0a0d_0d0a, &[0x1a2b_3c4d, self.pair(1, 0), !0, !0], &[]);
        for &link_type in link_types {
            file.extend(self.block(1, &[self.pair(link_type, 0), 0], &[]));
        }
        file
    }

    fn enhanced_packet(self, interface: u32, frame: &[u8]) -> Vec<u8> {
        let mut data = frame.to_vec();
        data.resize(data.len().next_multiple_of(4), 0);
        data.extend(self.words(&[self.pair(2, 4), 1, 0])); // a flags option, and the end
        self.block(
            6,
            &[interface, 0, 0, frame.len() as u32, frame.len() as u32],
            &data,
        )
    }
}

fn pcap(frames: &[Vec<u8>]) -> Vec<u8> {
    snapped_pcap(1 << 18, frames)
}

fn snapped_pcap(snap_len: usize, frames: &[Vec<u8>]) -> Vec<u8> {
    Order::Little.pcap(0xa1b2_c3d4, RAW_IP.into(), snap_len, frames)
}

/// Two sections of opposite byte order with every kind of packet block: payloads a, b, c, d.
fn pcapng() -> Vec<u8> {
    let (little, big) = (Order::Little, Order::Big);
    let looped = [&[2, 0, 0, 0][..], &ipv4(5000, b"b")].concat();
    [
        little.section(&[RAW_IP, 0]),
        little.enhanced_packet(0, &ipv4(5000, b"a")),
        little.block(0xbad, &[1, 2, 3], &[]),
        little.enhanced_packet(1, &looped),
        big.section(&[RAW_IP, 105, RAW_IP]),
        big.block(3, &[29], &ipv4(5000, b"c")),
        big.enhanced_packet(1, b"a radio frame"),
        big.block(2, &[big.pair(2, 0), 0, 0, 29, 29], &ipv4(5000, b"d")),
    ]
    .concat()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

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
    let mut capture = from_pipe(&file);
    assert_eq!(
        capture.next_datagram().unwrap(),
        Some(Captured::Cut(b"too "))
    );
    assert_eq!(
        capture.next_datagram().unwrap(),
        Some(Captured::Whole(b"fits"))
    );

    let file = snapped_pcap(32, &fragments(&ipv4(5000, &[7; 100]), 1, 48));
    assert_eq!(
        from_pipe(&file).next_datagram().unwrap(),
        Some(Captured::Cut(&[7; 4]))
    );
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
    assert_reads(&pcap(&first[..2]), &[], "missing from 1 of");
    // The id is used again while the first datagram still lacks its end.
    assert_reads(
        &pcap(&[&first[..2], &second].concat()),
        &[&[2; 100]],
        "missing from 1 of",
    );
}

#[test]
fn a_leftover_fragment_is_not_joined_to_a_later_datagram() {
    let parts = |byte, id| fragments(&ipv4(5000, &[byte; 60]), id, 48);
    for (between, others_complete) in [(5000, true), (300, false)] {
        let mut frames = vec![parts(1, 0).remove(1)];
        for id in 1..=between {
            frames.extend(
                parts(2, id)
                    .into_iter()
                    .take(1 + usize::from(others_complete)),
            );
        }
        frames.extend(parts(3, 0));
        let (payloads, warnings) = read(from_pipe(&pcap(&frames)));
        assert_eq!(payloads.last().unwrap(), &[3; 60]);
        let missing = if others_complete { 1 } else { between + 1 };
        assert!(
            warnings.contains(&format!("missing from {missing} of")),
            "{warnings}"
        );
    }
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
        let list = "--dst 239.1.2.3:6000 2 packets --dst 239.1.2.3:5000 1 packet";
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
    let mut file = pcap(&[ipv4(5000, b"one")]);
    file.extend(Order::Little.words(&[0, 0, u32::MAX, u32::MAX]));
    let mut capture = from_file(&file);
    assert_eq!(capture.next_payload().unwrap(), Some(&b"one"[..]));
    let error = capture.next_payload().unwrap_err().to_string();
    assert!(error.contains("damaged at byte 71"), "{error}");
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
            while let Ok(Some(_)) = capture.next_datagram() {
                payloads += 1;
            }
        }
    }
    assert!(payloads > 10_000);
}
