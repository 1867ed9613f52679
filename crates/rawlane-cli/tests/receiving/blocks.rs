//! Conformance of the block level: the same traffic gives the same blocks and the same report on
//! every card and kind of queue, as a naive model and a capture of it do.

use std::collections::BTreeMap;
use std::io::Cursor;

use rawlane::{Block, Capture, ErrorKind, Layout, Pattern, Queue, Receiver, Report};

use crate::common::{Scratch, datagram, in_sim, nic, payload, payloads};
use crate::kinds::*;
use crate::traffic::{Path, Pieces, Quirk, deal, patterns, pcap};

const LEN: usize = 192;
/// Neither end is at the edge of a block.
const KEYS: std::ops::Range<u64> = 1005..1400;

#[derive(Debug, Clone, Copy)]
struct Packet {
    key: u64,
    len: usize,
    quirk: Quirk,
}

/// A stream in which `change` says what is sent in the place of some packets.
fn stream(change: impl Fn(Packet) -> Vec<Packet>) -> Vec<Packet> {
    let packet = |key| Packet {
        key,
        len: LEN,
        quirk: Quirk::None,
    };
    let is_changed = |key| [7, 8, 31].contains(&(key % 53)) || (1200..1240).contains(&key);
    let sent = |key| match is_changed(key) && key > 1080 {
        true => change(packet(key)),
        false => vec![packet(key)],
    };
    KEYS.flat_map(sent).collect()
}

fn with_quirks(quirks: &[Quirk]) -> Vec<Packet> {
    stream(|packet| {
        let quirk = quirks[packet.key as usize % quirks.len()];
        vec![Packet { quirk, ..packet }]
    })
}

fn with_lens(lens: &[usize]) -> Vec<Packet> {
    stream(|packet| {
        let len = lens[packet.key as usize % lens.len()];
        vec![Packet { len, ..packet }]
    })
}

/// All that a user sees of one slot.
#[derive(Debug, PartialEq)]
struct Slot {
    key: u64,
    header: Option<Vec<u8>>,
    packet: Option<Vec<u8>>,
    rows: Vec<Vec<u8>>,
}

#[derive(Default)]
struct Output {
    slots: Vec<Slot>,
    block_lens: Vec<usize>,
    file: Vec<u8>,
}

impl Output {
    fn add(&mut self, block: Block) {
        block.write_to(&mut self.file).unwrap();
        self.block_lens.push(block.len());
        for slot in 0..block.len() {
            assert_eq!(block.present()[slot], block.header(slot).is_some());
            let arrays = (0..).map_while(|array| block.array(array));
            let row = |array: &[u8]| {
                array
                    .chunks(array.len() / block.len())
                    .nth(slot)
                    .unwrap()
                    .to_vec()
            };
            self.slots.push(Slot {
                key: block.first_key() + slot as u64,
                header: block.header(slot).map(Vec::from),
                packet: block.packet(slot).map(Vec::from),
                rows: arrays.map(row).collect(),
            });
        }
    }

    #[track_caller]
    fn assert_is(&self, expected: &Self) {
        for (slot, expected) in self.slots.iter().zip(&expected.slots) {
            assert_eq!(slot, expected);
        }
        assert_eq!(self.block_lens, expected.block_lens);
        assert!(self.file == expected.file, "the files differ");
    }
}

/// The blocks, and the packets that are placed, duplicate, malformed, lost and reordered.
fn model(packets: &[Packet], pattern: Option<&Pieces>) -> (Output, [u64; 5]) {
    let (mut placed, mut duplicate, mut malformed, mut reordered) = (BTreeMap::new(), 0, 0, 0);
    for packet in packets.iter().filter(|one| one.quirk != Quirk::Fragment) {
        if packet.quirk.is_damage() || packet.len > LEN {
            malformed += 1;
        } else if placed
            .insert(packet.key, payload(packet.key, packet.len))
            .is_some()
        {
            duplicate += 1;
        } else if placed.keys().last() > Some(&packet.key) {
            reordered += 1;
        }
    }
    let mut output = Output::default();
    for key in KEYS {
        let bytes = placed.get(&key);
        let whole = deal(&[(0, LEN)], bytes.map_or(&[], |bytes| bytes));
        output.file.extend(&whole[0]);
        let rows = pattern.map_or(whole.clone(), |pieces| deal(pieces, &whole[0]));
        output.slots.push(Slot {
            key,
            header: bytes.map(|_| key.to_be_bytes().to_vec()),
            packet: bytes.map(|bytes| pattern.map_or(bytes, |_| &rows[0]).clone()),
            rows,
        });
    }
    let blocks = output.slots.chunk_by(|a, b| a.key / 32 == b.key / 32);
    output.block_lens = blocks.map(<[_]>::len).collect();
    let (placed, keys) = (placed.len() as u64, KEYS.end - KEYS.start);
    (
        output,
        [placed, duplicate, malformed, keys - placed, reordered],
    )
}

/// What may differ between back ends is blanked.
fn comparable(report: &Report) -> Report {
    let mut report = report.clone();
    (report.copied, report.hit_rate, report.backend) = (0, 0.0, String::new());
    (report.predicted, report.lost_time) = (0, None);
    (report.segments.iter_mut()).for_each(|segment| segment.start_time = None);
    report.host_drops = report.host_drops.or(Some(0));
    report
}

fn layouts() -> Vec<(Layout, Option<Pieces>)> {
    let dealt = |pieces: Pieces| {
        let pattern = Pattern::new(pieces.clone()).unwrap();
        (layout().payload_len(LEN).pattern(pattern), Some(pieces))
    };
    let whole = [(layout(), None), (layout().payload_len(LEN), None)];
    whole.into_iter().chain(patterns().map(dealt)).collect()
}

fn receive(kind: Kind, layout: &Layout, path: Path, frames: &[Vec<u8>]) -> (Output, Report) {
    let builder = path
        .vlan
        .into_iter()
        .fold(kind.blocks(layout.clone()), |builder, id| builder.vlan(id));
    let mut receiver = builder.listen(path.endpoint()).unwrap();
    let mut output = Output::default();
    if path.vlan.is_some() {
        for vlan in [None, Some(8)] {
            Path { vlan, ..path }.inject([KEYS.start - 1], LEN);
        }
    }
    for burst in frames.chunks(21) {
        burst.iter().for_each(|frame| nic::inject(frame));
        take_blocks(&mut receiver, |block| output.add(block));
    }
    finish(&mut receiver, |block| output.add(block));
    (output, receiver.report().clone())
}

fn read(layout: &Layout, file: Vec<u8>) -> (Output, Report) {
    let capture = Capture::from_reader(Cursor::new(file)).unwrap();
    let builder = Receiver::builder(layout.clone())
        .window(64)
        .block_packets(32);
    let mut receiver = builder.memory(6 << 20).read(capture).unwrap();
    let mut output = Output::default();
    while let Some(block) = receiver.recv().unwrap() {
        output.add(block);
    }
    (output, receiver.report().clone())
}

/// `check` sees each live report.
fn conforms(packets: &[Packet], check: impl Fn(Kind, Option<&Pieces>, &Report)) {
    // A capture is trusted with its checksums, and joins fragments.
    let is_damaged = packets.iter().any(|packet| packet.quirk.is_damage());
    // The model enforces the length, which the first layout only learns.
    let learned = usize::from(packets.iter().any(|packet| packet.len != LEN));
    for card in ["cx4", "cx5", "cx7"] {
        in_sim(&format!("--nic {card}"), || {
            for (path, (layout, pieces)) in Path::all().into_iter().flat_map(|path| {
                layouts()
                    .into_iter()
                    .skip(learned)
                    .map(move |layout| (path, layout))
            }) {
                println!("{path:?} {layout:?}");
                let frame =
                    |packet: &Packet| path.frame(&datagram(packet.key, packet.len), packet.quirk);
                let frames: Vec<_> = packets.iter().map(frame).collect();
                let (expected, counts) = model(packets, pieces.as_ref());
                let sound = frames
                    .iter()
                    .zip(packets)
                    .filter(|(_, packet)| !packet.quirk.is_damage());
                let (captured, report) = read(&layout, pcap(sound.map(|(frame, _)| frame)));
                captured.assert_is(&expected);
                let mut reference = (!is_damaged).then(|| comparable(&report));
                for kind in KINDS
                    .into_iter()
                    .filter(|kind| kind.refusal(card).is_none())
                {
                    let (output, report) = receive(kind, &layout, path, &frames);
                    output.assert_is(&expected);
                    let of = report.outcomes;
                    let live = [
                        of.placed,
                        of.duplicate,
                        of.malformed,
                        report.lost,
                        report.reordered,
                    ];
                    assert_eq!(
                        (live, report.received),
                        (counts, counts[..3].iter().sum()),
                        "{report:?}"
                    );
                    assert_eq!(
                        comparable(&report),
                        *reference.get_or_insert(comparable(&report))
                    );
                    check(kind, pieces.as_ref(), &report);
                }
            }
        });
    }
}

#[test]
fn a_clean_stream_is_hardly_copied() {
    conforms(&stream(|packet| vec![packet]), |kind, pieces, report| {
        let is_too_fine = kind.queue == Queue::Plain && pieces.is_some_and(|all| all.len() == 48);
        if kind.queue == Queue::Striding || is_too_fine {
            assert_eq!(report.copied, report.received);
        } else {
            // Those that tell the length, and then a ring's worth.
            assert!(report.copied <= 64 + RING as u64 + 32, "{report:?}");
        }
        assert_eq!(report.backend, if kind == VERBS { "verbs" } else { "mlx5" });
    });
}

#[test]
fn loss() {
    conforms(&stream(|_| Vec::new()), |_, _, report| {
        assert!(report.gaps.contains(&(1200, 40)))
    });
}

#[test]
fn swaps_and_duplicates() {
    let mut packets = stream(|packet| vec![packet; 1 + packet.key as usize % 3]);
    for at in (90..packets.len() - 20).step_by(17) {
        packets.swap(at, at + 1 + at % 11);
    }
    conforms(&packets, |_, _, report| {
        assert!(report.reordered > 0 && report.outcomes.duplicate > 0)
    });
}

#[test]
fn short_and_long_payloads() {
    let packets = with_lens(&[1, LEN + 1, 50, LEN - 1, 8000]);
    conforms(&packets, |_, _, report| {
        assert!(report.warnings[0].contains("payload_len("))
    });
}

#[test]
fn tags_and_ip_options() {
    let packets = with_quirks(&[Quirk::Tagged, Quirk::Options]);
    conforms(&packets, |_, _, report| assert_eq!(report.lost, 0));
}

#[test]
fn a_tag_before_a_short_payload_gives_a_frame_of_the_usual_length() {
    let (len, quirk) = (LEN - 4, Quirk::Tagged);
    let packets = stream(|packet| {
        vec![Packet {
            len,
            quirk,
            ..packet
        }]
    });
    conforms(&packets, |_, _, report| assert_eq!(report.lost, 0));
}

#[test]
fn bad_checksums_and_fragments() {
    let packets = with_quirks(&[Quirk::BadUdpChecksum, Quirk::BadIpChecksum, Quirk::Fragment]);
    conforms(&packets, |_, _, report| {
        assert_eq!(report.warnings.len(), 1, "{report:?}")
    });
}

#[test]
fn a_queue_that_a_card_lacks_is_refused_at_every_level() {
    in_sim("--nic cx4 --without striding", || {
        let endpoint = Path::unicast(5000).endpoint();
        for kind in [STRIDING, UMR, DEVX, VERBS_STRIDING] {
            let fix = kind.refusal("cx4").unwrap_or("use queue(Queue::Plain)");
            let filter = rawlane::frames::Filter::udp(endpoint);
            let frames = kind.frames().build().and_then(|mut all| all.join(filter));
            let datagrams = kind
                .datagrams()
                .build()
                .and_then(|mut all| all.join(endpoint));
            assert_fails(frames, ErrorKind::Unavailable, fix);
            assert_fails(datagrams, ErrorKind::Unavailable, fix);
            assert_fails(
                kind.blocks(layout()).listen(endpoint),
                ErrorKind::Unavailable,
                fix,
            );
        }
    });
}

#[test]
fn a_frame_past_the_first_mtu_is_malformed_and_the_stream_goes_on() {
    in_sim("", || {
        let set_mtu = |mtu| Scratch::new().shell(&format!("ip link set sim0 mtu {mtu}"));
        let path = Path::unicast(5000);
        let len = |key| [LEN, 1465, LEN, 1490, LEN, 8000, LEN][key as usize % 7];
        for kind in KINDS {
            set_mtu(1500).exits(0);
            let builder = kind.blocks(layout().payload_len(LEN));
            let mut receiver = builder.listen(path.endpoint()).unwrap();
            set_mtu(9000).exits(0);
            // The software NIC looks at the MTU whenever it is opened.
            kind.open();
            for key in 0..140 {
                path.inject([key], len(key));
                take_blocks(&mut receiver, drop);
            }
            finish(&mut receiver, drop);
            let report = receiver.report();
            assert_eq!(
                (report.outcomes.placed, report.outcomes.malformed),
                (80, 60)
            );
            assert!(
                matches!(&report.warnings[..], [only] if only.contains("MTU")),
                "{report:?}"
            );
        }
    });
}

#[test]
fn the_shortest_and_longest_payloads_land_through_the_smallest_ring() {
    in_sim("", || {
        for (path, kind) in Path::all()
            .into_iter()
            .flat_map(|path| KINDS.map(|kind| (path, kind)))
        {
            // Padding starts below 10 bytes without a tag, and below 6 with one.
            for len in [
                1,
                6,
                9,
                10,
                11,
                if path.source.is_ipv6() { 8944 } else { 8964 },
            ] {
                let builder = kind.blocks(layout().payload_len(len)).ring(2);
                let builder = path.vlan.into_iter().fold(builder, |all, id| all.vlan(id));
                let mut receiver = builder.listen(path.endpoint()).unwrap();
                let mut output = Output::default();
                for key in 0..150 {
                    path.inject([key], len);
                    take_blocks(&mut receiver, |block| output.add(block));
                }
                finish(&mut receiver, |block| output.add(block));
                assert!(output.file == payloads(0..150, len), "{len} on {path:?}");
                assert!(
                    kind == STRIDING || receiver.report().copied < 100,
                    "{len} on {path:?}"
                );
            }
        }
    });
}

#[test]
fn a_payload_longer_than_the_learned_ones_is_written_whole() {
    let len = |key| if key % 50 == 49 { LEN + 500 } else { LEN };
    let expected: Vec<_> = (0..400).flat_map(|key| payload(key, len(key))).collect();
    on_every_card(|kind| {
        let path = Path::unicast(5000);
        let frame = |key| path.frame(&datagram(key, len(key)), Quirk::None);
        let frames: Vec<_> = (0..400).map(frame).collect();
        let (output, report) = receive(kind, &layout(), path, &frames);
        assert!(output.file == expected, "{report:?}");
    });
}

/// While the consumer holds all blocks, descriptors point at scratch memory alone.
#[test]
fn long_payloads_are_whole_after_the_consumer_has_held_all_blocks() {
    let len = |key| if key % 10 == 9 { LEN + 500 } else { LEN };
    let expected: Vec<_> = (2100..2400)
        .flat_map(|key| payload(key, len(key)))
        .collect();
    on_every_card(|kind| {
        let path = Path::unicast(5000);
        let builder = kind.blocks(layout().payload_len(LEN)).memory(256 << 10);
        let builder = builder.fill(rawlane::Fill::Skip);
        let mut receiver = builder.listen(path.endpoint()).unwrap();
        let (mut held, mut output) = (Vec::new(), Output::default());
        for key in 0..2000 {
            path.inject([key], LEN);
            take_blocks(&mut receiver, |block| held.push(block));
        }
        drop(held);
        for key in 2000..2400 {
            path.inject([key], len(key));
            take_blocks(&mut receiver, |block| output.add(block));
        }
        finish(&mut receiver, |block| output.add(block));
        assert!(output.file.ends_with(&expected), "{:?}", receiver.report());
    });
}
