//! Heaps that do not fit the stream's slots as they come, such as one with descriptors among
//! its data. Each is collected, and its data is cut up again as the usual heaps are.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Range, RangeInclusive};

use super::Stream;
use super::single::Body;
use crate::format::{Counters, Prefix, Role};
use crate::place::account::{Refusal, Warning};
use crate::place::context::Context;
use crate::place::key::HeapShape;
use crate::place::packet::{Envelope, Held, Packet, PacketId};
use crate::place::settings::Fill;

const MAX_BYTES: usize = 256 << 20;
const MAX_OPEN: usize = 4096;

#[derive(Debug)]
struct Heap {
    id: PacketId,
    counters: Counters,
    envelope: Envelope,
    /// The first packet's header, and where it says that the data is.
    first: Option<(Vec<u8>, Vec<Range<u64>>)>,
    /// By offset: each datagram, and where its part of the heap is.
    stretches: BTreeMap<u64, (Held, Range<usize>)>,
    len: u64,
}

impl Heap {
    /// How much of its data lies before this offset.
    fn data_before(&self, offset: u64) -> u64 {
        let ranges = self.first.iter().flat_map(|(_, data)| data);
        (ranges.map(|range| offset.min(range.end).saturating_sub(range.start))).sum()
    }

    /// Appends a range of the heap's data. `None` if part of it is missing.
    fn read(&self, data: &[Range<u64>], wanted: Range<u64>, out: &mut Vec<u8>) -> Option<()> {
        let mut passed = 0;
        for range in data {
            let within =
                |at: u64| range.start + at.saturating_sub(passed).min(range.end - range.start);
            let (mut at, end) = (within(wanted.start), within(wanted.end));
            while at < end {
                let (&start, (held, own)) = self.stretches.range(..=at).next_back()?;
                let bytes = held.bytes[own.clone()]
                    .get((at - start) as usize..)
                    .filter(|rest| !rest.is_empty())?;
                let len = bytes.len().min((end - at) as usize);
                out.extend_from_slice(&bytes[..len]);
                at += len as u64;
            }
            passed += range.end - range.start;
        }
        Some(())
    }
}

/// The heaps being collected, the oldest first.
#[derive(Debug, Default)]
pub(super) struct Heaps {
    open: VecDeque<Heap>,
    bytes: usize,
    /// The sizes of heaps that have held only data.
    plain_sizes: BTreeSet<u64>,
}

impl Heaps {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    fn remove(&mut self, index: usize) -> Option<Heap> {
        let heap = self.open.remove(index)?;
        self.bytes -= heap.len as usize + heap.stretches.len() * size_of::<Heap>();
        Some(heap)
    }

    pub(super) fn has(&self, id: &PacketId) -> bool {
        self.open.iter().any(|heap| heap.id == *id)
    }
}

impl Stream {
    #[cold]
    pub(super) fn collect(
        &mut self,
        packet: &Packet,
        datagram: &[u8],
        envelope: &Envelope,
        context: &mut Context,
    ) -> Result<(), Refusal> {
        let (header, payload) = datagram.split_at(packet.payload.start + packet.kept_header_len);
        let payload = payload.get(..packet.payload.len() - packet.kept_header_len);
        let (payload, counters) = (payload.ok_or(Refusal::Cut)?, packet.counters);
        let open = &mut self.heaps.open;
        let index = open.iter().rposition(|heap| heap.id == packet.id);
        let index = index.unwrap_or_else(|| {
            open.push_back(Heap {
                id: packet.id,
                counters,
                envelope: *envelope,
                first: None,
                stretches: BTreeMap::new(),
                len: 0,
            });
            open.len() - 1
        });
        let heap = &mut open[index];
        if let Some((held, own)) = heap.stretches.get(&counters.minor) {
            return Err(match held.bytes[own.clone()] == *payload {
                true => Refusal::Duplicate,
                false => Refusal::Conflict,
            });
        }
        if counters.minor == 0 {
            let size = Some(counters.count)
                .filter(|&size| size > 0)
                .unwrap_or(u64::MAX);
            let heap_data = self.reader.layout.protocol().frames.heap_data;
            heap.first = heap_data.map(|data| (header.into(), data(Prefix::whole(header), size)));
        }
        if counters.minor == 0 && heap.data_before(counters.count) == counters.count {
            let sizes = &mut self.heaps.plain_sizes;
            sizes.extend((sizes.len() < MAX_OPEN).then_some(counters.count));
        }
        let held = Held {
            bytes: datagram.into(),
            envelope: *envelope,
        };
        let own = header.len()..header.len() + payload.len();
        heap.stretches.insert(counters.minor, (held, own));
        heap.len += payload.len() as u64;
        self.heaps.bytes += payload.len() + size_of::<Heap>();
        if heap.len >= heap.counters.count && heap.counters.count > 0 {
            self.recut(index, context);
        }
        while self.heaps.bytes > MAX_BYTES || self.heaps.open.len() > MAX_OPEN {
            self.recut(0, context);
        }
        Ok(())
    }

    /// Gives up the packets of the heaps that are so many `rows` from a key. They begin the next
    /// segment, and have overtaken the packet that showed it.
    pub(super) fn take_heaps(&mut self, key: u64, rows: RangeInclusive<i64>) -> Vec<Held> {
        let (counter, mut packets) = (self.order.sequence().counter(), Vec::new());
        let is_next = |heap: &Heap| rows.contains(&counter.distance(key, heap.id.key));
        while let Some(index) = self.heaps.open.iter().position(is_next)
            && let Some(heap) = self.heaps.remove(index)
        {
            packets.extend(heap.stretches.into_values().map(|(held, _)| held));
        }
        packets
    }

    /// Makes do with what has come of all heaps, or of those that the window is about to pass.
    #[cold]
    pub(super) fn give_up_heaps(&mut self, next_key: Option<u64>, context: &mut Context) {
        let window = self.reader.keyer.window as i64;
        let is_due =
            |heap: &Heap| next_key.is_none_or(|key| key.wrapping_sub(heap.id.key) as i64 > window);
        while let Some(index) = self.heaps.open.iter().position(is_due) {
            self.recut(index, context);
        }
    }

    fn recut(&mut self, index: usize, context: &mut Context) {
        let (Some(mut heap), Some(shape)) = (self.heaps.remove(index), self.reader.heaps) else {
            return;
        };
        let mut packets = heap.stretches.len();

        let mut unwritten = Vec::new();
        let rest = match self.find_start(&mut heap, shape, context) {
            Ok(()) => self.place_heap(&heap, shape, (&mut packets, &mut unwritten), context),
            Err(refusal) => refusal,
        };
        let mut others = Vec::new();
        for (&start, (held, own)) in &heap.stretches {
            let data = heap.data_before(start)..heap.data_before(start + own.len() as u64);
            let next = unwritten.partition_point(|(range, _)| range.end <= data.start);
            match unwritten.get(next) {
                Some((range, refusal)) if range.start < data.end && !data.is_empty() => {
                    // It may have been counted for a slot that others filled.
                    match packets.checked_sub(1) {
                        Some(left) => packets = left,
                        None => context.ledger.forget(heap.id.source, 0),
                    }
                    context.refuse(*refusal, &held.bytes, &held.envelope);
                }
                _ => others.push(held),
            }
        }
        for held in others.iter().rev().take(packets) {
            context.refuse(rest, &held.bytes, &held.envelope);
        }
    }

    /// Makes up for a first packet that was not collected, or gives the outcome of the others.
    fn find_start(
        &mut self,
        heap: &mut Heap,
        shape: HeapShape,
        context: &Context,
    ) -> Result<(), Refusal> {
        if heap.first.is_some() {
            return Ok(());
        }
        let (sequence, size) = (self.order.sequence(), heap.counters.count);
        let by = sequence.lead().1.wrapping_sub(heap.id.key);
        let has_start =
            sequence.outcome_behind(&heap.id, by, &context.ledger) == Refusal::Duplicate;
        let is_plain = match has_start {
            // That packet has fitted its slot, and the rest is cut in other places.
            true => size == shape.size(),
            false => size > 0 && self.heaps.plain_sizes.contains(&size),
        };
        let Some((_, (held, own))) = heap.stretches.first_key_value() else {
            return Ok(());
        };
        if is_plain {
            let data = std::iter::once(0..size).collect();
            heap.first = Some((held.bytes[..own.start].into(), data));
            Ok(())
        } else if has_start {
            // The end of a heap that came twice, and was complete without it.
            Err(context.unseen_duplicate())
        } else {
            if self.reader.frames_vary {
                self.note_size(heap.id, size, own.start);
            }
            Err(Refusal::Malformed(Warning::HeadlessHeap))
        }
    }

    /// Counts one of the heap's `packets` for each slot that it fills, lists the ranges of its data
    /// that are `unwritten` and why, and gives the outcome of the packets that have none of those.
    fn place_heap(
        &mut self,
        heap: &Heap,
        shape: HeapShape,
        (packets, unwritten): (&mut usize, &mut Vec<(Range<u64>, Refusal)>),
        context: &mut Context,
    ) -> Refusal {
        let Some((header, data)) = &heap.first else {
            return Refusal::Malformed(Warning::HeadlessHeap);
        };
        let last = heap.stretches.last_key_value();
        let reach = last.map_or(0, |(start, (_, own))| start + own.len() as u64);
        let end = Some(heap.counters.count)
            .filter(|&size| size > 0)
            .unwrap_or(reach);
        let size = data
            .iter()
            .map(|range| range.end.min(end).saturating_sub(range.start));
        let size = size.sum();
        let (needed, parts) = (shape.parts(size), self.reader.grid.parts);
        let is_joined = self.order.store().payloads.fill == Fill::Skip
            || !(context.settings.enforces_len() || self.reader.layout.span.is_some());
        if needed > parts as u64 && !is_joined {
            let part = needed - 1;
            return Refusal::Malformed(Warning::PastFrame { part, parts });
        }
        let needed = if size == 0 {
            0
        } else {
            needed.min(parts as u64) as usize
        };
        self.end_frame(PacketId {
            part: needed,
            ..heap.id
        });
        self.note_size(heap.id, size, header.len());
        let mut rest = Refusal::Control;
        let mut datagram = Vec::new();
        for part in 0..needed {
            datagram.clone_from(header);
            // The last slot takes all the rest of a heap that is larger than the first ones were.
            let mut range = shape.range(part as u64, size);
            if part + 1 == needed {
                range.end = size;
            }
            if heap.read(data, range.clone(), &mut datagram).is_none() {
                unwritten.push((range, Refusal::Malformed(Warning::PartOfHeap)));
                continue;
            }
            let start = match self.reader.layout.keeps_headers {
                true => 0,
                false => header.len(),
            };
            let packet = Packet {
                id: PacketId { part, ..heap.id },
                counters: Counters {
                    count: size,
                    ..heap.counters
                },
                role: match part + 1 == needed && self.reader.layout.joins_frames() {
                    true => Role::EndOfFrame,
                    false => Role::Data,
                },
                payload: start..datagram.len(),
                kept_header_len: header.len() - start,
            };
            let weight = usize::from(*packets > 0);
            let (body, envelope) = (Body::Recut(&datagram, weight as u64), &heap.envelope);
            let mut outcome = self.put(&packet, body, envelope, false, context);
            if outcome == Err(Refusal::Duplicate) {
                let repeat = self.repeat(&packet, &datagram, context);
                outcome = match self.refuse_repeat(&packet, repeat, envelope, context) {
                    Some(refusal) => Err(refusal),
                    None => self.put(&packet, body, envelope, false, context),
                };
            }
            match outcome {
                Ok(true) => *packets -= weight,
                Ok(false) => unwritten.push((range, Refusal::Late)),
                Err(Refusal::Duplicate) => rest = Refusal::Duplicate,
                Err(refusal) => unwritten.push((range, refusal)),
            }
        }
        rest
    }
}
