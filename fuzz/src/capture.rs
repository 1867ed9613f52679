//! Containers, compression, link, IP and UDP headers, tunnels, fragments and joined records.

use std::io::Cursor;

use rawlane::{Capture, Layout, Receiver, SourceField};

pub fn run(input: &[u8]) -> bool {
    let open = || {
        Capture::from_reader(Cursor::new(input.to_vec()))
            .map(|capture| capture.fragment_memory(70_000))
    };
    let (Ok(mut capture), Ok(again)) = (open(), open()) else {
        return false;
    };
    let (mut first, mut packets) = (None, 0);
    while let Ok(Some(packet)) = capture.next_packet() {
        assert!(packet.payload().len() + packet.missing() <= 65_527);
        packet.timestamp();
        packets += u64::from(*first.get_or_insert(packet.destination()) == packet.destination());
    }
    let mut warnings = capture.warnings();
    let Some(destination) = first else {
        return false;
    };
    // The sender's address and the tap have the frame's headers parsed again, or made up.
    let layout = Layout::new(0, "0:u8".parse().unwrap())
        .unwrap()
        .source(SourceField::Sender);
    let builder = Receiver::builder(layout)
        .window(4)
        .memory(4 << 20)
        .max_fill(1 << 16);
    let builder = builder.tap(|packet| packet.frame.len() <= packet.len);
    let mut receiver = builder.read(again.destination(destination)).unwrap();
    if crate::stream::drain(&mut receiver) {
        let report = receiver.report();
        assert_eq!(report.outcomes.overrun, 0);
        // A layout may split records otherwise, and its receiver counts those that are corrupt.
        warnings.extend_from_slice(&report.warnings);
        let differs = |warning: &String| warning.contains("GSO") || warning.contains("checksum");
        assert!(report.received == packets || warnings.iter().any(differs));
    }
    true
}

fn udp(payload: &[u8]) -> Vec<u8> {
    [
        [1234, 5000, 8 + payload.len() as u16, 0]
            .map(u16::to_be_bytes)
            .as_flattened(),
        payload,
    ]
    .concat()
}

fn ipv4(sender: u8, fragment: u16, body: &[u8]) -> Vec<u8> {
    let fixed = [0x4600, 24 + body.len() as u16, 7, fragment, 0x0911, 0].map(u16::to_be_bytes);
    [
        fixed.as_flattened(),
        &[192, 0, 2, sender, 239, 1, 2, 3],
        &[1, 1, 1, 0],
        body,
    ]
    .concat()
}

fn ipv6(fragment: u16, body: &[u8]) -> Vec<u8> {
    let fixed = [0x6000, 0, 16 + body.len() as u16, 0x0009].map(u16::to_be_bytes);
    let extensions = [44 << 8, 0, 0, 0, 17 << 8, fragment, 0, 7].map(u16::to_be_bytes);
    [
        fixed.as_flattened(),
        &[1; 32],
        extensions.as_flattened(),
        body,
    ]
    .concat()
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Each frame comes with the bytes that the snap length took.
fn pcap(link_type: u32, frames: impl Iterator<Item = (Vec<u8>, usize)>) -> Vec<u8> {
    let mut file = words(&[0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, link_type]);
    for ((frame, cut), time) in frames.zip(1..) {
        let kept = frame.len() - cut;
        file.extend(words(&[1, time, kept as u32, frame.len() as u32]));
        file.extend(&frame[..kept]);
    }
    file
}

/// A capture of payloads, each with the last byte of its sender's address and the bytes to cut.
pub fn of_payloads<'a>(payloads: impl Iterator<Item = (u8, &'a [u8], usize)>) -> Vec<u8> {
    pcap(
        101,
        payloads.map(|(sender, payload, cut)| (ipv4(sender, 0, &udp(payload)), cut)),
    )
}

fn pcapng(link_type: u32, frames: &[Vec<u8>]) -> Vec<u8> {
    let block = |kind: u32, fields: &[u32], data: &[u8]| {
        let mut body = [&words(fields), data].concat();
        body.resize(body.len().next_multiple_of(4), 0);
        let len = body.len() as u32 + 12;
        [words(&[kind, len]), body, words(&[len])].concat()
    };
    let mut file = block(0x0a0d_0d0a, &[0x1a2b_3c4d, 1, !0, !0], &[]);
    file.extend(block(
        1,
        &[link_type, 0, 9 | 1 << 16, 9, 14 | 8 << 16, 5, 0, 0],
        &[],
    ));
    for (index, frame) in frames.iter().enumerate() {
        let len = frame.len() as u32;
        file.extend(match index % 3 {
            0 => block(6, &[0, 1, 2, len, len], frame),
            1 => block(2, &[0, 1, 2, len, len], frame),
            _ => block(3, &[len], frame),
        });
    }
    [file, block(5, &[0, 0, 0, 5 | 8 << 16, 3, 0, 0], &[])].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let whole = udp(&[1; 24]);
    let (front, back) = whole.split_at(16);
    let v4 = [
        ipv4(1, 0, &udp(b"\0a")),
        ipv4(1, 2, back),
        ipv4(1, 0x2000, front),
    ];
    let v6 = [ipv6(0, &udp(b"\0a")), ipv6(1, front), ipv6(16, back)];
    let mut seeds = Vec::new();
    for (packets, ether_type) in [(v4, [8, 0]), (v6, [0x86, 0xdd])] {
        for (link_type, header) in [
            (
                1,
                [
                    &[2; 12][..],
                    &[0x88, 0xa8, 0, 7, 0x81, 0, 0, 8],
                    &ether_type,
                ]
                .concat(),
            ),
            (113, [&[0; 14][..], &ether_type].concat()),
            (276, [&ether_type[..], &[0; 18]].concat()),
            (0, vec![2, 0, 0, 0]),
        ] {
            let frames = packets
                .clone()
                .map(|packet| [header.clone(), packet].concat());
            seeds.push(pcapng(link_type, &frames));
            seeds.push(pcap(link_type, frames.into_iter().zip([0, 1, 0])));
        }
    }
    let inner = [&[2; 12][..], &[8, 0], &ipv4(2, 0, &udp(b"\0a"))].concat();
    let erspan = [
        0x10, 0, 0x22, 0xeb, 0, 0, 0, 1, 0x20, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0,
    ];
    let mut gre = ipv4(1, 0, &[&erspan[..], &inner].concat());
    gre[9] = 47;
    let mut vxlan = ipv4(
        1,
        0,
        &udp(&[&[8, 0, 0, 0, 0, 0, 1, 0][..], &inner].concat()),
    );
    vxlan[26..28].copy_from_slice(&4789_u16.to_be_bytes());
    seeds.push(pcap(101, [(gre, 0), (vxlan, 0)].into_iter()));

    // Three RTP packets to a record, which an IP length of 0 shows to be offloaded.
    let joined = (0..3).map(|record| {
        let packet = |key| [&[0x80, 96, 0, key][..], &[7; 8], &[key; 8]].concat();
        let packets: Vec<_> = (3 * record..3 * record + 3).flat_map(packet).collect();
        let mut frame = ipv4(1, 0, &udp(&packets));
        frame[2..4].fill(0);
        (frame, 0)
    });
    seeds.push(pcap(101, joined));

    // Stored blocks, as `zstd` and `lz4` write what they cannot shorten.
    let plain = of_payloads([(1, &b"\0a"[..], 0)].into_iter());
    let len = plain.len() as u32;
    let zstd_block = &words(&[len << 3 | 1])[..3];
    seeds.push([&[0x28, 0xb5, 0x2f, 0xfd, 0, 0], zstd_block, &plain].concat());
    let lz4 = [0x04, 0x22, 0x4d, 0x18, 0x60, 0x40, 0x82];
    seeds.push([&lz4[..], &words(&[len | 1 << 31]), &plain, &[0; 4]].concat());
    seeds
}
