//! Heaps that do not fit the stream's slots as they come, such as one with descriptors among
//! its data. Each is collected, and its data is cut up again as the usual heaps are.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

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
}

impl Heaps {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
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
        if heap.stretches.contains_key(&counters.minor) {
            return Err(Refusal::Duplicate);
        }
        if counters.minor == 0 {
            let size = Some(counters.count)
                .filter(|&size| size > 0)
                .unwrap_or(u64::MAX);
            let heap_data = self.reader.layout.protocol().frames.heap_data;
            heap.first = heap_data.map(|data| (header.into(), data(Prefix::whole(header), size)));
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
        let (Some(heap), Some(shape)) = (self.heaps.open.remove(index), self.reader.heaps) else {
            return;
        };
        let mut packets = heap.stretches.len();
        self.heaps.bytes -= heap.len as usize + packets * size_of::<Heap>();
        let rest = self.place_heap(&heap, shape, &mut packets, context);
        for (held, _) in heap.stretches.values().rev().take(packets) {
            context.refuse(rest, &held.bytes, &held.envelope);
        }
    }

    /// Counts one of the heap's `packets` for each slot that it fills, and gives the others' outcome.
    fn place_heap(
        &mut self,
        heap: &Heap,
        shape: HeapShape,
        packets: &mut usize,
        context: &mut Context,
    ) -> Refusal {
        let Some((header, data)) = &heap.first else {
            // The end of a heap that came twice, and was complete without it.
            let sequence = self.order.sequence();
            let by = sequence.lead().1.wrapping_sub(heap.id.key);
            let is_placed =
                sequence.outcome_behind(&heap.id, by, &context.ledger) == Refusal::Duplicate;
            return match is_placed {
                true => Refusal::Duplicate,
                false => Refusal::Malformed(Warning::HeadlessHeap),
            };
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
        let mut rest = Refusal::Control;
        let mut datagram = Vec::new();
        for part in 0..needed {
            datagram.clone_from(header);
            // The last slot takes all the rest of a heap that is larger than the first ones were.
            let mut range = shape.range(part as u64, size);
            if part + 1 == needed {
                range.end = size;
            }
            if heap.read(data, range, &mut datagram).is_none() {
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
                role: Role::Data,
                payload: start..datagram.len(),
                kept_header_len: header.len() - start,
            };
            let weight = usize::from(*packets > 0);
            match self.put(
                &packet,
                Body::Recut(&datagram, weight as u64),
                &heap.envelope,
                false,
                context,
            ) {
                Ok(true) => *packets -= weight,
                Ok(false) => rest = Refusal::Late,
                Err(refusal) => rest = refusal,
            }
        }
        rest
    }
}
