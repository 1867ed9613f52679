//! Placement from end to end, on a model queue whose ring and blocks are small enough to wrap all
//! the time.

mod cases;
mod hand_over;
mod intruders;
mod properties;
mod socket;
mod workers;

use std::collections::VecDeque;

use super::*;
use crate::blocks::block::Block;
use crate::io::test_queue::{FRAMING_LEN, ModelQueue};
use crate::place::Settings;
use crate::queue::{Arrival, QueueGeometry};
use crate::{Fill, Layout, Outcomes};

const HEADER_LEN: usize = 8;
const PAYLOAD_LEN: usize = 8;
const FILL: u8 = 0xf1;

impl<S: Source> Pump<S> {
    pub(in crate::blocks) fn source(&mut self) -> &mut S {
        &mut self.source
    }

    /// Does all that is due at a made-up time, and tells when more is.
    pub(in crate::blocks) fn work_at(
        &mut self,
        now: Instant,
        mut take: impl FnMut(Block),
    ) -> Duration {
        for datagram in self.resent.take() {
            self.placer.take_resent(&datagram);
        }
        for _ in 0..10_000 {
            let turn = self.turn().unwrap();
            let until_due = self.keep_time(turn, now).unwrap();
            while let Some(block) = self.placer.pop() {
                self.timer.note_block();
                take(Block(block));
            }
            if (turn == Turn::Empty && !until_due.is_zero()) || self.is_finished() {
                return until_due;
            }
        }
        panic!("it never comes to rest");
    }
}

#[derive(Debug, Clone)]
struct Setup {
    key_bits: u32,
    depth: usize,
    /// Without it, blocks are as small as the memory makes them, and are cut at faults.
    block_packets: Option<usize>,
    window: usize,
    fill: Option<Fill>,
    max_fill: u64,
    limit: Option<u64>,
    payload_len: Option<usize>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            key_bits: 16,
            depth: 8,
            block_packets: Some(4),
            window: 10,
            fill: Some(Fill::Byte(FILL)),
            max_fill: 1 << 20,
            limit: None,
            payload_len: Some(PAYLOAD_LEN),
        }
    }
}

fn untimed() -> Timing {
    Timing {
        flush_after: Some(Duration::MAX),
        ..Timing::default()
    }
}

/// A packet whose payload is `tag`.
fn packet(key: u64, tag: u64) -> Vec<u8> {
    [key.to_be_bytes(), tag.to_le_bytes()].concat()
}

/// A key, and its payload unless that was lost.
type Slot = (u64, Option<Vec<u8>>);

/// The receiver under test, and all that it has delivered.
struct Rig {
    pump: Pump<ModelQueue>,
    slots: Vec<Slot>,
    block_lens: Vec<usize>,
    written: Vec<u8>,
    /// Blocks that the consumer still has, each with a copy of its bytes.
    held: VecDeque<(Block, Vec<u8>)>,
    /// How many blocks the consumer keeps.
    hoard: usize,
    fill_byte: u8,
}

impl Rig {
    fn new(setup: &Setup) -> Self {
        let key = format!("0:u64be&{}", u64::MAX >> (64 - setup.key_bits));
        Self::with_layout(
            setup,
            Layout::new(HEADER_LEN, key.parse().unwrap()).unwrap(),
        )
    }

    /// The receiver gets the least memory that it accepts.
    fn with_layout(setup: &Setup, mut layout: Layout) -> Self {
        layout.payload_len = setup.payload_len;
        let mut settings = Settings {
            fill: setup.fill,
            window: Some(setup.window),
            max_fill: Some(setup.max_fill),
            limit: setup.limit,
            block_packets: setup.block_packets,
            ..Settings::new(layout)
        };
        settings.check().unwrap();
        let supply = QueueGeometry {
            depth: setup.depth,
            max_depth: setup.depth,
            framing_len: FRAMING_LEN,
            max_datagram: 40,
        };
        let fits = |&bytes: &usize| {
            settings.memory = Some(bytes);
            settings.memory_for_any(supply).is_ok()
        };
        let least = (64..).step_by(64).find(fits).unwrap();
        let memory = least * if setup.block_packets.is_some() { 1 } else { 4 };
        settings.memory = Some(memory);
        let region = settings.backing.take(memory).unwrap();
        let mut placer = Placer::new(settings, supply, Some(region)).unwrap();
        let mut queue = ModelQueue::new(setup.depth);
        placer.post(&mut queue).unwrap();
        Self {
            pump: Pump::new(queue, placer, untimed()),
            slots: Vec::new(),
            block_lens: Vec::new(),
            written: Vec::new(),
            held: VecDeque::new(),
            hoard: 0,
            fill_byte: match setup.fill {
                Some(Fill::Byte(byte)) => byte,
                _ => 0,
            },
        }
    }

    /// Sends datagrams in one burst, and receives until the wire is empty.
    fn send(&mut self, datagrams: impl IntoIterator<Item = Vec<u8>>) {
        self.pump.source.wire.extend(datagrams);
        loop {
            let turn = self.pump.turn().unwrap();
            let delivered = self.consume();
            assert!(turn != Turn::Blocked || delivered, "blocked for nothing");
            let is_over = self.pump.source.wire.is_empty() || self.pump.phase != Phase::Running;
            if turn == Turn::Empty && is_over {
                return;
            }
        }
    }

    /// Sends packets whose payloads are their keys, one at a time.
    fn send_keys(&mut self, keys: impl IntoIterator<Item = u64>) {
        for key in keys {
            self.send([packet(key, key)]);
        }
    }

    fn flush(&mut self, flush: Flow) {
        while !self.pump.placer.flush(flush, self.pump.when_full).unwrap() {
            assert!(self.consume(), "blocked for nothing");
        }
        self.consume();
    }

    fn consume(&mut self) -> bool {
        let any = self.pump.placer.has_ready();
        while let Some(piece) = self.pump.placer.pop() {
            self.record(Block(piece));
        }
        any
    }

    fn record(&mut self, block: Block) {
        let slots = block.payload().chunks(block.payload_len());
        assert_eq!(slots.len(), block.len());
        for (index, slot) in slots.enumerate() {
            let payload = block.packet(index);
            assert_eq!(block.present()[index], payload.is_some());
            assert_eq!(block.header(index).is_some(), payload.is_some());
            let mut padded = payload.unwrap_or_default().to_vec();
            padded.resize(slot.len(), self.fill_byte);
            assert_eq!(slot, padded);
            let key = block.first_key().wrapping_add(index as u64);
            if let Some(Ok(header)) = block.header(index).map(<[u8; HEADER_LEN]>::try_from) {
                assert_eq!((u64::from_be_bytes(header) ^ key) & 0xf, 0);
            }
            self.slots.push((key, payload.map(<[u8]>::to_vec)));
        }
        self.block_lens.push(block.len());
        block.write_to(&mut self.written).unwrap();
        let copy = block.payload().to_vec();
        self.held.push_back((block, copy));
        self.release();
    }

    fn release(&mut self) {
        while self.held.len() > self.hoard {
            let (block, copy) = self.held.pop_front().unwrap();
            assert_eq!(block.payload(), copy, "a held block changed");
        }
    }

    /// Ends the stream, and checks that the report adds up.
    fn finish(&mut self) -> Report {
        self.pump.stop();
        while let Some(piece) = self.pump.recv(None).unwrap() {
            self.record(Block(piece));
        }
        assert!(self.pump.is_finished());
        self.hoard = 0;
        self.release();

        let report = self.pump.report().clone();
        let Outcomes {
            placed,
            duplicate,
            late,
            stray,
            malformed,
            foreign,
            control,
            overrun,
        } = report.outcomes;
        let refused = duplicate + late + stray + malformed + foreign + control + overrun;
        assert_eq!(report.received, placed + refused);
        let payloads = || {
            self.slots
                .iter()
                .filter_map(|(_, payload)| payload.as_ref())
        };
        assert_eq!(placed, payloads().count() as u64);
        assert_eq!(
            report.payload_bytes,
            payloads().map(|payload| payload.len() as u64).sum::<u64>()
        );
        let in_gaps = report.gaps.iter().map(|&(_, len)| len);
        assert_eq!(report.lost, in_gaps.fold(0, u64::saturating_add));
        report
    }

    fn present_keys(&self) -> Vec<u64> {
        let present = self.slots.iter().filter(|(_, payload)| payload.is_some());
        present.map(|&(key, _)| key).collect()
    }
}
