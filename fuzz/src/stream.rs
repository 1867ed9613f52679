//! Every preset and kind of key, through a receiver.
//!
//! An input is a byte that picks the layout and two of options. Then each packet is a byte for its
//! length, one for its sender and how much is cut, and its payload.

use std::io::{self, Cursor};

use rawlane::{Capture, Field, Fill, Format, Layout, Receiver, ReceiverBuilder, SourceField};

use crate::{capture, formats};

const SPELLED_OUT: usize = 4;
/// With these limits, a receiver that makes more of a few packets has filled what it should not.
const MOST_OUTPUT: u64 = 1 << 30;

fn field(text: &str) -> Field {
    text.parse().unwrap()
}

fn builder(kind: u8, options: u16) -> ReceiverBuilder {
    let has = |bit: u32| options >> bit & 1 == 1;
    let plain = |key| Layout::new(8, field(key)).unwrap();
    let kind = usize::from(kind) % (Format::ALL.len() + SPELLED_OUT);
    let mut layout = match kind.checked_sub(Format::ALL.len()) {
        None => Layout::preset(Format::ALL[kind]),
        Some(0) => plain("0:u64be"),
        Some(1) => plain("4:u32be").step(160),
        Some(2) => plain("7:u8&0x03").outer(field("6:u16be&0xfffc"), 4),
        Some(_) => plain("0:u64be").count(field("8:u8")),
    };
    let changes: [fn(Layout) -> Layout; 6] = [
        |layout| layout.keep_headers(true),
        |layout| layout.source(SourceField::Sender),
        |layout| layout.packets_per_frame(4),
        |layout| layout.trailer_len(4),
        |layout| layout.payload_len(16),
        |layout| layout.source(field("3:u8&0x03")),
    ];
    for (bit, change) in (0..).zip(changes) {
        layout = if has(bit) { change(layout) } else { layout };
    }
    let builder = Receiver::builder(layout)
        .memory(8 << 20)
        .max_fill(1 << 14)
        .timestamps(has(8));
    let builder = builder.window(if has(9) { 3 } else { 64 });
    let builder = if has(10) { builder.packets(9) } else { builder };
    if has(11) {
        builder.fill(Fill::Skip)
    } else {
        builder
    }
}

pub fn run(input: &[u8]) -> bool {
    let Some((&[kind, low, high], mut rest)) = input.split_first_chunk() else {
        return false;
    };
    let mut packets = Vec::new();
    while let Some((&[len, how], after)) = rest.split_first_chunk() {
        let (payload, after) = after.split_at(after.len().min(len.into()));
        packets.push((
            how % 4,
            payload,
            payload.len().min(usize::from(how / 4).saturating_sub(32)),
        ));
        rest = after;
    }
    let capture =
        Capture::from_reader(Cursor::new(capture::of_payloads(packets.iter().copied()))).unwrap();
    let options = u16::from_le_bytes([low, high]);
    // Some options do not go together.
    let Ok(mut receiver) = builder(kind, options).read(capture) else {
        return false;
    };
    if drain(&mut receiver) && options >> 10 & 1 == 0 {
        // Packets that a mutation has run together are split again.
        let report = receiver.report();
        let is_split = report.warnings.concat().contains("GSO");
        let count = report.received.cmp(&(packets.len() as u64));
        assert_eq!(count, is_split.cmp(&false));
    }
    receiver.report().outcomes.placed > 0
}

/// Reads and writes every block, and checks that the ledger adds up. False after an error.
pub fn drain(receiver: &mut Receiver) -> bool {
    let mut output = 0;
    let is_whole = loop {
        match receiver.recv() {
            Ok(Some(block)) => {
                block.write_to(&mut io::sink()).unwrap();
                output += block.payload().len() as u64;
                assert!(output < MOST_OUTPUT);
                for slot in [0, block.len() - 1] {
                    assert_eq!(block.packet(slot).is_some(), block.present()[slot]);
                    block.header(slot);
                }
            }
            end => break end.is_ok(),
        }
    };
    let report = receiver.report();
    let counts = report.outcomes;
    let refused = counts.duplicate + counts.late + counts.stray + counts.malformed;
    let sum = counts.placed + refused + counts.foreign + counts.control + counts.overrun;
    assert_eq!(report.received, sum);
    let in_gaps = report
        .gaps
        .iter()
        .fold(0, |sum: u64, &(_, len)| sum.saturating_add(len));
    assert!(
        in_gaps == report.lost || report.gaps.len() >= 1 << 18,
        "{report:?}"
    );
    is_whole
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |kind: usize, options: u16, count: u64| {
        let mut seed = [&[kind as u8][..], &options.to_le_bytes()].concat();
        for n in (0..count).filter(|&n| n != 6) {
            let packet = match (Format::ALL.get(kind), kind.checked_sub(Format::ALL.len())) {
                (Some(&format), _) => formats::packet(format, n, &[n as u8; 16]),
                (_, Some(1)) => [&(n * 160).to_be_bytes()[..], &[1; 16]].concat(),
                _ => [&n.to_be_bytes()[..], &[1; 16]].concat(),
            };
            seed.extend([packet.len() as u8, 0].into_iter().chain(packet));
        }
        seed
    };
    let kinds = 0..Format::ALL.len() + SPELLED_OUT;
    kinds
        .flat_map(|kind| {
            [
                seed(kind, 0, 12),
                seed(kind, 0x301, 80),
                seed(kind, 0x800, 30),
            ]
        })
        .collect()
}
