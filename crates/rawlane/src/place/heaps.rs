//! SPEAD heaps that do not fit the stream's slots as they come, such as one with descriptors among
//! its data. Each is collected, and its data is cut up again as the usual heaps are.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::ledger::Refusal;
use super::packet::{Envelope, Packet, Spot};
use super::warning::Warning;
use super::{Fill, Placer};
use crate::layout::formats::spead;
use crate::layout::{Head, Mark, Role};

const MAX_BYTES: usize = 256 << 20;
const MAX_OPEN: usize = 4096;

/// Where the usual heap is cut into packets.
#[derive(Debug, Clone, Copy)]
pub(super) struct HeapShape {
    first_len: u64,
    len: u64,
    size: u64,
}

impl HeapShape {
    pub(super) fn new(first_len: u64, len: u64, size: u64) -> Self {
        Self {
            first_len,
            len,
            size,
        }
    }

    /// Each heap takes one slot.
    pub(super) fn whole() -> Self {
        Self::new(MAX_BYTES as u64, MAX_BYTES as u64, 0)
    }

    #[inline]
    pub(super) fn offset(&self, part: u64) -> u64 {
        part.checked_sub(1)
            .map_or(0, |later| self.first_len + later * self.len)
    }

    #[inline]
    pub(super) fn parts(&self, size: u64) -> u64 {
        1 + size.saturating_sub(self.first_len).div_ceil(self.len)
    }

    #[inline]
    pub(super) fn range(&self, part: u64, size: u64) -> Range<u64> {
        self.offset(part).min(size)..self.offset(part + 1).min(size)
    }

    /// The slot of a packet that can go there as it is.
    #[inline]
    pub(super) fn usual_part(&self, mark: &Mark, len: u64) -> Option<u64> {
        let (offset, end) = (mark.minor, mark.minor + len);
        let part = self.parts(offset + 1) - 1;
        // A heap need not state its size.
        let size = Some(mark.count).filter(|&size| size > 0).unwrap_or(end);
        let is_data = mark.count == 0 || size == self.size || size == len;
        (is_data && self.range(part, size) == (offset..end)).then_some(part)
    }

    /// How many packets of `len` bytes, up to `most`, can follow such a packet into the next slots.
    #[inline]
    pub(super) fn full_parts_after(&self, mark: &Mark, len: u64, most: u64) -> u64 {
        match mark.count {
            _ if len != self.len => 0,
            0 => most,
            size => most.min(size.saturating_sub(mark.minor + len) / len),
        }
    }
}

#[derive(Debug)]
struct Heap {
    spot: Spot,
    mark: Mark,
    envelope: Envelope,
    /// The first packet's header, and where it says that the data is.
    first: Option<(Vec<u8>, Vec<Range<u64>>)>,
    /// By offset.
    stretches: BTreeMap<u64, Vec<u8>>,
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
                let (&start, bytes) = self.stretches.range(..=at).next_back()?;
                let bytes = bytes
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

    pub(super) fn has(&self, spot: &Spot) -> bool {
        self.open.iter().any(|heap| heap.spot == *spot)
    }
}

impl Placer {
    #[cold]
    pub(super) fn collect(
        &mut self,
        packet: &Packet,
        datagram: &[u8],
        envelope: &Envelope,
    ) -> Result<(), Refusal> {
        let (header, payload) = datagram.split_at(packet.payload.start + packet.kept_header_len);
        let payload = payload.get(..packet.payload.len() - packet.kept_header_len);
        let (payload, mark) = (payload.ok_or(Refusal::Cut)?, packet.mark);
        let open = &mut self.heaps.open;
        let index = open.iter().rposition(|heap| heap.spot == packet.spot);
        let index = index.unwrap_or_else(|| {
            open.push_back(Heap {
                spot: packet.spot,
                mark,
                envelope: *envelope,
                first: None,
                stretches: BTreeMap::new(),
                len: 0,
            });
            open.len() - 1
        });
        let heap = &mut open[index];
        if heap.stretches.contains_key(&mark.minor) {
            return Err(Refusal::Duplicate);
        }
        if mark.minor == 0 {
            let size = Some(mark.count)
                .filter(|&size| size > 0)
                .unwrap_or(u64::MAX);
            let data = spead::data_ranges(Head::whole(header), size);
            heap.first = Some((header.into(), data));
        }
        heap.stretches.insert(mark.minor, payload.into());
        heap.len += payload.len() as u64;
        self.heaps.bytes += payload.len() + size_of::<Heap>();
        if heap.len >= heap.mark.count && heap.mark.count > 0 {
            self.recut(index);
        }
        while self.heaps.bytes > MAX_BYTES || self.heaps.open.len() > MAX_OPEN {
            self.recut(0);
        }
        Ok(())
    }

    /// Makes do with what has come of all heaps, or of those that the window is about to pass.
    #[cold]
    pub(super) fn give_up_heaps(&mut self, next_key: Option<u64>) {
        let window = self.reader.keyer.window as i64;
        let is_due = |heap: &Heap| {
            next_key.is_none_or(|key| key.wrapping_sub(heap.spot.key) as i64 > window)
        };
        while let Some(index) = self.heaps.open.iter().position(is_due) {
            self.recut(index);
        }
    }

    fn recut(&mut self, index: usize) {
        let (Some(heap), Some(shape)) = (self.heaps.open.remove(index), self.reader.heaps) else {
            return;
        };
        let mut packets = heap.stretches.len();
        self.heaps.bytes -= heap.len as usize + packets * size_of::<Heap>();
        let rest = self.place_heap(&heap, shape, &mut packets);
        (0..packets).for_each(|_| self.ledger.refuse(rest));
    }

    /// Counts one of the heap's `packets` for each slot that it fills, and gives the others' outcome.
    fn place_heap(&mut self, heap: &Heap, shape: HeapShape, packets: &mut usize) -> Refusal {
        let Some((header, data)) = &heap.first else {
            // The end of a heap that came twice, and was complete without it.
            let is_placed = self.order.course().is_some_and(|course| {
                let highest = course.lead().map_or(0, |(_, highest)| highest);
                let by = highest.wrapping_sub(heap.spot.key);
                course.outcome_behind(&heap.spot, by, &self.ledger) == Refusal::Duplicate
            });
            return match is_placed {
                true => Refusal::Duplicate,
                false => Refusal::Malformed(Warning::HeadlessHeap),
            };
        };
        let last = heap.stretches.last_key_value();
        let reach = last.map_or(0, |(start, bytes)| start + bytes.len() as u64);
        let end = Some(heap.mark.count)
            .filter(|&size| size > 0)
            .unwrap_or(reach);
        let size = data
            .iter()
            .map(|range| range.end.min(end).saturating_sub(range.start));
        let size = size.sum();
        let (needed, parts) = (shape.parts(size), self.reader.grid.parts);
        let is_joined = self
            .order
            .window()
            .is_some_and(|window| window.payloads.fill == Fill::Skip);
        if needed > parts as u64 && !is_joined {
            let part = needed - 1;
            return Refusal::Malformed(Warning::PastFrame { part, parts });
        }
        let needed = if size == 0 {
            0
        } else {
            needed.min(parts as u64) as usize
        };
        self.excuse(Spot {
            part: needed,
            ..heap.spot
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
                spot: Spot { part, ..heap.spot },
                mark: Mark {
                    count: size,
                    ..heap.mark
                },
                role: Role::Data,
                payload: start..datagram.len(),
                kept_header_len: header.len() - start,
            };
            let weight = usize::from(*packets > 0);
            match self.put(&packet, &datagram, &heap.envelope, weight as u64, false) {
                Ok(true) => *packets -= weight,
                Ok(false) => rest = Refusal::Late,
                Err(refusal) => rest = refusal,
            }
        }
        rest
    }
}
