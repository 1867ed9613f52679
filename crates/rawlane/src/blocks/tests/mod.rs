//! Streams of every layout, from end to end. Each is received twice, by copying and on a model
//! queue that lands packets in place, and both ways must give the same.

mod described;
mod feeds;
mod frames;
mod hostile;
mod in_place;
mod keys;
mod legs;
mod lives;
mod majority;
mod media;
mod prediction;
mod radio;
mod segments;
mod sources;
mod spead;
mod supplied;
mod timed;
mod vlbi;
mod wraps;

use std::collections::VecDeque;
use std::net::SocketAddr;

use super::block::Block;
use super::pump::Pumping;
use crate::io::test_queue::{FRAMING_LEN, ModelQueue};
use crate::memory::SliceList;
use crate::place::Placer;
use crate::queue::{Arrival, Lent, Origin, Origins, QueueGeometry, Source};
use crate::{Field, Fill, Format, Layout, Receiver, ReceiverBuilder, Report, Result};

const MAX_DATAGRAM: usize = 2000;

#[derive(Debug, Clone)]
struct Sent {
    bytes: Vec<u8>,
    sender: SocketAddr,
    leg: u8,
    missing: usize,
    /// Nanoseconds of silence before it.
    wait: u64,
}

impl From<Vec<u8>> for Sent {
    fn from(bytes: Vec<u8>) -> Self {
        Self {
            bytes,
            sender: "192.0.2.7:4000".parse().unwrap(),
            leg: 0,
            missing: 0,
            wait: 0,
        }
    }
}

/// Lends its packets, a microsecond apart.
struct Script {
    packets: VecDeque<Sent>,
    lent: Option<Sent>,
    time: u64,
    legs: usize,
}

impl Origins for Script {
    fn origin(&self, _index: usize) -> Origin<'_> {
        Origin::Addresses {
            sender: self.lent.as_ref().unwrap().sender.into(),
            destination: "239.1.2.3:5000".parse().unwrap(),
        }
    }
}

impl Source for Script {
    const IS_LIVE: bool = false;

    fn name(&self) -> &'static str {
        "script"
    }

    fn next<'a>(
        &'a mut self,
        _most: usize,
        datagrams: &mut SliceList<'a>,
    ) -> Result<Option<Arrival<'a>>> {
        self.lent = self.packets.pop_front();
        self.time += 1000 + self.lent.as_ref().map_or(0, |sent| sent.wait);
        let this = &*self;
        Ok(this.lent.as_ref().map(|sent| {
            datagrams.push(&sent.bytes);
            Arrival::Lent(Lent {
                missing: sent.missing,
                times: std::slice::from_ref(&this.time),
                leg: sent.leg,
                ..Lent::from(this)
            })
        }))
    }

    fn stop(&mut self) -> Result<()> {
        self.packets.clear();
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.packets.is_empty()
    }

    fn legs(&self) -> Vec<String> {
        let names = ["A", "B", "C", "D"]
            .into_iter()
            .take(self.legs)
            .filter(|_| self.legs > 1);
        names.map(Into::into).collect()
    }
}

#[derive(Debug, Default)]
struct Outcome {
    file: Vec<u8>,
    report: Report,
    /// Each block's first key and length.
    blocks: Vec<(u64, usize)>,
    /// Where each segment starts in the file.
    offsets: Vec<usize>,
    present: Vec<bool>,
    times: Vec<u64>,
    /// Payloads that landed in place on the model queue.
    hits: u64,
}

impl Outcome {
    fn of(mut pump: Box<dyn Pumping>, is_limited: bool) -> Result<Self> {
        let mut outcome = Self::default();
        while let Some(block) = pump.recv(None)?.map(Block) {
            let row = block.sources() * block.packets_per_frame();
            assert!(block.len().is_multiple_of(row) || is_limited, "{block:?}");
            let before = outcome.file.len();
            if block.segment() == outcome.offsets.len() as u64 {
                outcome.offsets.push(before);
            }
            block.write_to(&mut outcome.file).unwrap();
            let mut in_two = Vec::new();
            for slots in [0..block.len() / 2, block.len() / 2..usize::MAX] {
                block.write_slots(slots, &mut in_two).unwrap();
            }
            assert!(in_two == outcome.file[before..]);
            outcome.blocks.push((block.first_key(), block.len()));
            outcome.present.extend(block.present());
            outcome.times.extend(block.timestamps().unwrap_or_default());
        }
        outcome.report = pump.report().clone();
        // Some are the host's.
        (outcome.report.segments.iter_mut()).for_each(|segment| segment.start_time = None);
        let (report, of) = (&outcome.report, outcome.report.outcomes);
        let refused = of.duplicate + of.late + of.stray + of.malformed + of.foreign + of.control;
        assert_eq!(report.received, of.placed + refused + of.overrun);
        assert_eq!(report.segments.len(), outcome.offsets.len());
        let in_gaps = report.gaps.iter().map(|&(_, len)| len);
        assert_eq!(report.lost, in_gaps.fold(0, u64::saturating_add));
        Ok(outcome)
    }

    #[track_caller]
    fn has_file(&self, expected: &[u8]) -> &Self {
        let difference = self.file.iter().zip(expected).position(|(a, b)| a != b);
        assert_eq!(
            (self.file.len(), difference),
            (expected.len(), None),
            "{:?}",
            self.report
        );
        self
    }

    #[track_caller]
    fn has_gaps(&self, gaps: &[(u64, u64)]) -> &Self {
        assert_eq!(self.report.gaps, gaps, "{:?}", self.report);
        self
    }

    #[track_caller]
    fn warns(&self, text: &str) -> &Self {
        let warnings = &self.report.warnings;
        assert!(
            (warnings.iter()).any(|one| one.contains(text) || crate::spelled(one).contains(text)),
            "{warnings:?}"
        );
        self
    }

    #[track_caller]
    fn is_quiet(&self) -> &Self {
        assert_eq!(self.report.warnings, [""; 0]);
        self
    }
}

fn by_copying(builder: ReceiverBuilder, packets: &[Sent]) -> Result<Outcome> {
    builder.settings.check()?;
    let is_limited = builder.settings.limit.is_some() || builder.settings.scan.is_pending();
    let placer = Placer::new(
        builder.settings.clone(),
        QueueGeometry::lent(MAX_DATAGRAM),
        None,
    )?;
    let script = Script {
        packets: packets.iter().cloned().collect(),
        lent: None,
        time: 0,
        legs: packets
            .iter()
            .map(|sent| sent.leg as usize + 1)
            .max()
            .unwrap_or(1),
    };
    let outcome = Outcome::of(builder.pump(script, placer), is_limited)?;
    assert!(is_limited || outcome.report.received == packets.len() as u64);
    Ok(outcome)
}

fn by_landing(builder: ReceiverBuilder, packets: &[Sent]) -> Result<Outcome> {
    on_a_ring(8, builder, packets)
}

fn on_a_ring(depth: usize, builder: ReceiverBuilder, packets: &[Sent]) -> Result<Outcome> {
    let is_limited = builder.settings.limit.is_some() || builder.settings.scan.is_pending();
    Outcome::of(ring_pump(depth, builder, packets)?, is_limited)
}

fn ring_pump(depth: usize, builder: ReceiverBuilder, packets: &[Sent]) -> Result<Box<dyn Pumping>> {
    ring_pump_with(depth, builder, packets, |_| ())
}

fn ring_pump_with(
    depth: usize,
    builder: ReceiverBuilder,
    packets: &[Sent],
    prepare: impl FnOnce(&mut ModelQueue),
) -> Result<Box<dyn Pumping>> {
    let (mut queue, placer) = ring(depth, &builder, packets)?;
    prepare(&mut queue);
    let builder = builder.flush_after(std::time::Duration::MAX);
    Ok(builder.pump(queue, placer))
}

fn ring(depth: usize, builder: &ReceiverBuilder, packets: &[Sent]) -> Result<(ModelQueue, Placer)> {
    let supply = QueueGeometry {
        depth,
        max_depth: depth,
        framing_len: FRAMING_LEN,
        max_datagram: MAX_DATAGRAM,
    };
    let region = (builder.settings.backing).take(builder.settings.memory_for_any(supply)?)?;
    let mut placer = Placer::new(builder.settings.clone(), supply, Some(region))?;
    let mut queue = ModelQueue::new(supply.depth);
    placer.post(&mut queue)?;
    queue
        .wire
        .extend(packets.iter().map(|sent| sent.bytes.clone()));
    queue.ends_when_empty = true;
    Ok((queue, placer))
}

#[track_caller]
fn receive_with(
    layout: Layout,
    options: impl Fn(ReceiverBuilder) -> ReceiverBuilder,
    packets: impl IntoIterator<Item = impl Into<Sent>>,
) -> Outcome {
    let packets: Vec<Sent> = packets.into_iter().map(Into::into).collect();
    let builder = || options(Receiver::builder(layout.clone()).memory(16 << 20));
    let mut copied = by_copying(builder(), &packets).unwrap();
    let is_plain = |sent: &Sent| sent.leg == 0 && sent.missing == 0;
    if packets.iter().all(is_plain) && !layout.needs_addresses() {
        let landed = by_landing(builder(), &packets).unwrap();
        landed.has_file(&copied.file).has_gaps(&copied.report.gaps);
        assert_eq!(landed.report.outcomes, copied.report.outcomes);
        assert_eq!(landed.report.reordered, copied.report.reordered);
        copied.hits = landed.report.outcomes.placed - landed.report.copied;
    }
    copied
}

#[track_caller]
fn receive(layout: Layout, packets: impl IntoIterator<Item = impl Into<Sent>>) -> Outcome {
    receive_with(layout, |builder| builder, packets)
}

fn refusal(layout: Layout, packets: impl IntoIterator<Item = Vec<u8>>) -> String {
    let packets: Vec<Sent> = packets.into_iter().map(Into::into).collect();
    let outcome = by_copying(Receiver::builder(layout), &packets);
    outcome.unwrap_err().to_string()
}

fn field(text: &str) -> Field {
    text.parse().unwrap()
}

fn spelled(header_len: usize, key: &str) -> Layout {
    Layout::new(header_len, field(key)).unwrap()
}

/// Bytes that no other tag gives, and none of which is 0.
fn payload(tag: u64, len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(tag);
    (0..len).map(|_| random.u8(1..)).collect()
}

/// The payloads of these tags, with zeros for those that are lost.
fn file(tags: impl IntoIterator<Item = u64>, len: usize, is_lost: impl Fn(u64) -> bool) -> Vec<u8> {
    let one = |tag| match is_lost(tag) {
        true => vec![0; len],
        false => payload(tag, len),
    };
    tags.into_iter().flat_map(one).collect()
}

fn rtp(sequence: u64, ssrc: u32, has_marker: bool, rest: &[u8]) -> Vec<u8> {
    let start = [0x80, 96 | u8::from(has_marker) << 7];
    let sequence = (sequence as u16).to_be_bytes();
    [&start[..], &sequence, &[0; 4], &ssrc.to_be_bytes(), rest].concat()
}

/// Moves each packet by fewer than `reach` places.
fn jumbled<T>(mut packets: Vec<T>, reach: usize, seed: u64) -> Vec<T> {
    let mut random = fastrand::Rng::with_seed(seed);
    packets
        .chunks_mut(reach)
        .for_each(|chunk| random.shuffle(chunk));
    packets
}

/// Without the times that are estimated from whichever packets were read in full.
pub(super) fn untimed(mut report: Report) -> Report {
    report.lost_time = None;
    (report.sources.iter_mut()).for_each(|source| source.lost_time = None);
    (report.segments.iter_mut()).for_each(|segment| segment.stream_time = None);
    report
}
