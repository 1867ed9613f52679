use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use etherparse::{PacketBuilder, SlicedPacket, TransportSlice, VlanId};

use super::*;

#[rustfmt::skip]
const FRAME: [u8; 45] = [
    0x01, 0x00, 0x5e, 0x01, 0x02, 0x03, 0x02, 0x00, 0x00, 0x00, 0x00, 0x01, 0x08, 0x00,
    0x45, 0x00, 0x00, 0x1f, 0x00, 0x00, 0x40, 0x00, 0x10, 0x11, 0x00, 0x00,
    192, 0, 2, 1, 239, 129, 2, 3,
    0x04, 0xd2, 0x13, 0x88, 0x00, 0x0b, 0x00, 0x00,
    b'a', b'b', b'c',
];

/// The same datagram in each wrapping, with checksums by an independent library.
fn built_frames(payload: &[u8]) -> [Vec<u8>; 4] {
    let link = || PacketBuilder::ethernet2([2; 6], [4; 6]);
    let vlan = |id| VlanId::try_new(id).unwrap();
    let (from, to) = ([192, 0, 2, 1], [239, 1, 2, 3]);
    let v6 = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1).octets();
    [
        link().ipv4(from, to, 9),
        link().single_vlan(vlan(7)).ipv4(from, to, 9),
        link().double_vlan(vlan(7), vlan(8)).ipv4(from, to, 9),
        link().ipv6(v6, v6, 9),
    ]
    .map(|builder| {
        let mut frame = Vec::new();
        builder.udp(1234, 5000).write(&mut frame, payload).unwrap();
        frame
    })
}

fn changed(offset: usize, byte: u8) -> [u8; 45] {
    let mut frame = FRAME;
    frame[offset] = byte;
    frame
}

#[test]
fn built_headers_equal_the_literal_bytes() {
    let header = UdpHeader {
        vlan: None,
        source_mac: [2, 0, 0, 0, 0, 1],
        destination_mac: multicast_mac([239, 129, 2, 3].into()),
        source: "192.0.2.1:1234".parse().unwrap(),
        destination: "239.129.2.3:5000".parse().unwrap(),
        ttl: 16,
        dscp: 0,
    };
    let mut bytes = [0xee; 42];
    header.write(&mut bytes, 3);
    assert_eq!(bytes, FRAME[..42]);
    let Some(TransportSlice::Udp(udp)) = SlicedPacket::from_ethernet(&FRAME).unwrap().transport
    else {
        panic!("not UDP");
    };
    assert_eq!((udp.destination_port(), udp.payload()), (5000, &b"abc"[..]));
}

#[test]
fn padding_and_ip_options_are_not_payload() {
    let mut frame = FRAME.to_vec();
    frame.splice(34..34, [1, 1, 1, 0]);
    frame[14] = 0x46;
    frame[17] += 4;
    frame.resize(64, 0xee);
    let udp = parse_ethernet(&frame).unwrap();
    assert_eq!(udp.source.to_string(), "192.0.2.1:1234");
    assert_eq!(udp.destination.to_string(), "239.129.2.3:5000");
    assert_eq!(udp.payload, b"abc");
    assert_eq!(parse_ethernet(&changed(39, 10)).unwrap().payload, b"ab");
}

#[test]
fn flaws_are_told_apart() {
    for (offset, byte, flaw) in [
        (13, 0x06, Flaw::NotUdp),    // ARP
        (23, 6, Flaw::NotUdp),       // TCP
        (20, 0x20, Flaw::Fragment),  // the first
        (21, 1, Flaw::Fragment),     // the last
        (14, 0x44, Flaw::Malformed), // IP header too short
        (14, 0x65, Flaw::Malformed), // wrong version
        (17, 19, Flaw::Malformed),   // IP length below the header's
        (17, 32, Flaw::Malformed),   // IP length past the frame
        (39, 7, Flaw::Malformed),    // UDP length below the header's
        (39, 12, Flaw::Malformed),   // UDP length past the IP packet
    ] {
        assert_eq!(parse_ethernet(&changed(offset, byte)), Err(flaw));
    }
    for len in 0..FRAME.len() {
        assert_eq!(parse_ethernet(&FRAME[..len]), Err(Flaw::Malformed));
    }
}

#[test]
fn ipv6_extension_headers_are_skipped() {
    let [.., mut frame] = built_frames(b"abc");
    // Hop-by-hop options, then a fragment header that says there is only one fragment.
    frame.splice(54..54, [44, 0, 1, 4, 0, 0, 0, 0, 17, 0, 0, 0, 0, 0, 0, 9]);
    frame[19] += 16;
    frame[20] = 0;
    assert_eq!(parse_ethernet(&frame).unwrap().payload, b"abc");
    frame[65] = 1;
    assert_eq!(parse_ethernet(&frame), Err(Flaw::Fragment));
}

#[test]
fn checksums_agree_with_an_independent_library() {
    let mut rng = fastrand::Rng::with_seed(1);
    for len in (1..40).chain([1471, 8972]) {
        let payload: Vec<u8> = (0..len).map(|_| rng.u8(..)).collect();
        for mut frame in built_frames(&payload) {
            let udp = parse_ethernet(&frame).unwrap();
            assert_eq!(udp.payload, payload);
            assert!(udp.checksums_are_valid());
            *frame.last_mut().unwrap() ^= 1;
            assert!(!parse_ethernet(&frame).unwrap().checksums_are_valid());
        }
    }
}

#[test]
fn only_ipv4_may_leave_the_udp_checksum_out() {
    let [mut v4, _, _, mut v6] = built_frames(b"abc");
    v4[40..42].fill(0);
    v6[60..62].fill(0);
    assert!(parse_ethernet(&v4).unwrap().checksums_are_valid());
    assert!(!parse_ethernet(&v6).unwrap().checksums_are_valid());
    v4[22] += 1; // the TTL, which only the IP header's checksum covers
    assert!(!parse_ethernet(&v4).unwrap().checksums_are_valid());
}

#[test]
fn damaged_frames_never_panic_and_agree_with_an_independent_parser() {
    let mut rng = fastrand::Rng::with_seed(2);
    let frames = built_frames(&[7; 24]);
    let mut compared = 0;
    for _ in 0..200_000 {
        let mut frame = frames[rng.usize(..frames.len())].clone();
        for _ in 0..rng.usize(1..5) {
            let at = rng.usize(12..frame.len());
            frame[at] = [0, 17, 44, 60, 0xff, rng.u8(..)][rng.usize(..6)];
        }
        frame.truncate(rng.usize(..2 * frame.len()));
        let Ok(ours) = parse_ethernet(&frame) else {
            continue;
        };
        std::hint::black_box(ours.checksums_are_valid());
        let theirs = SlicedPacket::from_ethernet(&frame).map(|packet| packet.transport);
        if let Ok(Some(TransportSlice::Udp(theirs))) = theirs {
            assert_eq!(ours.payload, theirs.payload());
            assert_eq!(ours.destination.port(), theirs.destination_port());
            compared += 1;
        }
    }
    assert!(compared > 10_000);
}

/// A stream of each framing.
fn streams() -> [UdpHeader; 4] {
    let v4 = ["192.0.2.1:1234", "239.1.2.3:5000"];
    let v6 = ["[2001:db8::1]:1234", "[ff3e::8102:304]:5000"];
    [(v4, None), (v4, Some(0x123)), (v6, None), (v6, Some(0x123))].map(|(ends, vlan)| {
        let [source, destination] = ends.map(|end| end.parse::<SocketAddr>().unwrap());
        UdpHeader {
            source_mac: [2, 0, 0, 0, 0, 1],
            destination_mac: multicast_mac(destination.ip()),
            vlan,
            source,
            destination,
            ttl: 16,
            dscp: 0,
        }
    })
}

fn written(header: &UdpHeader, payload: &[u8]) -> Vec<u8> {
    let mut frame = [&vec![0xee; header.framing().len()], payload].concat();
    header.write(&mut frame, payload.len() as u16);
    frame
}

#[test]
fn tagged_ipv6_headers_equal_the_literal_bytes() {
    #[rustfmt::skip]
    let expected = [
        0x33, 0x33, 0x81, 2, 3, 4, 2, 0, 0, 0, 0, 1, 0x81, 0x00, 0x01, 0x23, 0x86, 0xdd,
        0x60, 0, 0, 0, 0, 11, 17, 16,
        0x20, 0x01, 0x0d, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1,
        0xff, 0x3e, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x81, 2, 3, 4,
        0x04, 0xd2, 0x13, 0x88, 0, 11, 0, 0,
        b'a', b'b', b'c',
    ];
    assert_eq!(written(&streams()[3], b"abc"), expected);
}

#[test]
fn framings_know_their_lengths() {
    let framings = streams().map(|header| header.framing());
    assert_eq!(framings.map(Framing::len), [42, 46, 62, 66]);
    let longest = |mtu| framings.map(|framing| framing.max_datagram(mtu));
    assert_eq!(longest(1500), [1472, 1472, 1452, 1452]);
    assert_eq!(longest(1 << 20), [65_507, 65_507, 65_527, 65_527]);
    assert_eq!(longest(27), [0; 4]);
}

#[test]
fn finished_frames_equal_those_of_an_independent_library() {
    let mut rng = fastrand::Rng::with_seed(3);
    for header in streams() {
        for len in (0..40).chain([1451, 8952]) {
            let payload: Vec<u8> = (0..len).map(|_| rng.u8(..)).collect();
            let mut frame = written(&header, &payload);
            let (front, back) = payload.split_at(rng.usize(..=len));
            let (middle, back) = back.split_at(rng.usize(..=back.len()));
            header.finish_checksums(&mut frame, [&b"an earlier packet"[..]]);
            header.finish_checksums(&mut frame, [front, &[], middle, back]);

            let link = || PacketBuilder::ethernet2(header.source_mac, header.destination_mac);
            let tagged = |id| link().single_vlan(VlanId::try_new(id).unwrap());
            let ip = match (header.source.ip(), header.destination.ip()) {
                (IpAddr::V4(from), IpAddr::V4(to)) => match header.vlan {
                    Some(id) => tagged(id).ipv4(from.octets(), to.octets(), 16),
                    None => link().ipv4(from.octets(), to.octets(), 16),
                },
                (IpAddr::V6(from), IpAddr::V6(to)) => match header.vlan {
                    Some(id) => tagged(id).ipv6(from.octets(), to.octets(), 16),
                    None => link().ipv6(from.octets(), to.octets(), 16),
                },
                _ => unreachable!(),
            };
            let mut expected = Vec::new();
            ip.udp(1234, 5000).write(&mut expected, &payload).unwrap();
            assert_eq!(frame, expected);
        }
    }
}

#[test]
fn a_udp_checksum_is_never_zero() {
    for header in streams() {
        let mut frame = written(&header, &[0, 0]);
        let at = header.framing().len() - 2;
        header.finish_checksums(&mut frame, []);
        // A payload equal to the checksum without it makes the checksum zero.
        let payload = [frame[at], frame[at + 1]];
        header.finish_checksums(&mut frame, [&payload[..]]);
        assert_eq!(frame[at..at + 2], [0xff, 0xff]);
    }
}

#[test]
fn the_quick_way_takes_only_its_own_framing_and_length() {
    for header in streams() {
        let (framing, mut frame) = (header.framing(), written(&header, b"abc"));
        for len in 0..frame.len() {
            assert_eq!(framing.plain_payload(&frame[..len]), None);
            let matches = PlainUdp::new(framing, 3).matches(&frame[..len]);
            assert_eq!(matches, len >= framing.len());
        }
        frame.resize(80, 0xee);
        for other in streams().map(|other| other.framing()) {
            let expected = (other == framing).then_some(&b"abc"[..]);
            assert_eq!(other.plain_payload(&frame), expected);
        }
        for len in [0, 2, 4, 3 + (1 << 16), usize::MAX] {
            assert!(!PlainUdp::new(framing, len).matches(&frame));
        }
    }
}

#[test]
fn the_quick_way_agrees_with_the_parser_on_every_changed_bit() {
    for header in streams() {
        let framing = header.framing();
        for bit in 0..framing.len() * 8 {
            let mut frame = written(&header, b"abc");
            frame[bit / 8] ^= 1 << (bit % 8);
            let other_tag = framing.tagged && frame[12..14] != [0x81, 0];
            let expected = (parse_ethernet(&frame).ok())
                .map(|udp| udp.payload)
                .filter(|payload| payload == b"abc" && !other_tag);
            assert_eq!(framing.plain_payload(&frame), expected, "bit {bit}");
            let matches = PlainUdp::new(framing, 3).matches(&frame);
            assert_eq!(matches, expected.is_some(), "bit {bit}");
        }
    }
}
