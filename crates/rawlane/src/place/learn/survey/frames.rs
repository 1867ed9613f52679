//! How many packets a frame or a heap has, and how long they are.

use std::collections::BTreeMap;

use super::{Observed, Survey, highest_credible, usual};
use crate::format::{Counters, HeapData, Role};
use crate::place::key::{FrameSizes, HeapShape, Reader};
use crate::place::settings::{Fill, Payloads, Settings};

/// Fewer rises than this could share a factor by loss alone.
const RISES_FOR_A_STEP: usize = 3;

/// A frame's packets. Their lengths are without headers.
struct Frame {
    parts: u64,
    len: u64,
    first_len: u64,
    last_len: u64,
    /// Whether all frames so far are of this size.
    is_constant: bool,
    /// The size that its leader states, if its last packet is padded past that.
    padded_size: Option<u64>,
}

impl Survey {
    /// Sets the reader's grid, and gives the payloads where a frame has several.
    pub(super) fn measure_frames(
        &mut self,
        settings: &Settings,
        reader: &mut Reader,
    ) -> Option<Payloads> {
        let layout = &settings.layout;
        let frame = if let Some(heap_data) = layout.protocol().frames.heap_data {
            let (frame, shape) = self.measure_heaps(layout.span, heap_data);
            reader.heaps = Some(shape);
            frame
        } else {
            if layout.protocol().frames.may_start_late {
                reader.first_parts = self.first_parts(reader);
            }
            self.measure_images(layout.span, layout.payload_len)
        };
        reader.grid.parts = frame.parts.clamp(1, u32::MAX.into()) as usize;
        if frame.parts <= 1 {
            return None;
        }
        let sources = reader.grid.sources;
        reader.frame_sizes = frame.padded_size.map(|size| FrameSizes::new(size, sources));

        let header_len_where = |is_first: bool| {
            let data = self.data().map(|(seen, _)| &seen.reading);
            let data = data.filter(|reading| (reading.counters.minor == 0) == is_first);
            usual(data.map(|reading| reading.payload.start))
        };
        let header_len = header_len_where(false).or(header_len_where(true));
        let header_len = header_len.unwrap_or(layout.least_header_len());
        let (kept, first_kept) = match layout.keeps_headers {
            true => (header_len, header_len_where(true).unwrap_or(header_len)),
            false => (0, 0),
        };
        let first_len = first_kept + frame.first_len as usize;
        let slot_len = match layout.payload_len {
            Some(len) => kept + len,
            None => first_len.max(kept + frame.len as usize).max(1),
        };
        reader.grid.first_short_by = slot_len.saturating_sub(first_len);
        reader.grid.last_short_by = slot_len.saturating_sub(kept + frame.last_len as usize);
        let is_filled = frame.is_constant || layout.pattern.is_some();
        Some(Payloads {
            header_len: header_len - kept,
            slot_len,
            fill: settings.fill.unwrap_or(match is_filled {
                true => Fill::Byte(0),
                false => Fill::Skip,
            }),
            uniform: true,
        })
    }

    /// The number at which each source's frames start. Packets are numbered from there afterwards.
    fn first_parts(&mut self, reader: &Reader) -> Vec<u64> {
        let index = |seen: &Observed| {
            let sources = reader.sources.as_ref();
            sources.map_or(Some(0), |all| all.ids.binary_search(&seen.source).ok())
        };
        let parts = || self.data().map(|(seen, _)| seen.reading.counters.minor);
        // Packets that fit the frame that the user gave are numbered as they are.
        if (reader.layout.span).is_some_and(|given| highest_credible(parts()) < Some(given)) {
            return Vec::new();
        }
        let mut starts = vec![BTreeMap::<u64, u64>::new(); reader.grid.sources];
        for (seen, _) in self.data() {
            let Counters { major, minor, .. } = seen.reading.counters;
            if let Some(source) = index(seen) {
                let start = starts[source].entry(major).or_insert(minor);
                *start = minor.min(*start);
            }
        }
        let first_part = |starts: &BTreeMap<u64, u64>| {
            let lowest = starts.values().copied().min().unwrap_or(0);
            let agreeing = starts.values().filter(|&&start| start == lowest).count();
            // One frame may have been joined in its middle.
            if agreeing >= 2 { lowest } else { 0 }
        };
        let firsts: Vec<_> = starts.iter().map(first_part).collect();
        for seen in &mut self.seen {
            let first = index(seen).map_or(0, |source| firsts[source]);
            seen.reading.counters.minor = seen.reading.counters.minor.saturating_sub(first);
        }
        firsts
    }

    fn measure_images(&self, given_parts: Option<u64>, given_len: Option<usize>) -> Frame {
        let packets = self.data().map(|(seen, _)| &seen.reading);
        let packets = packets.map(|reading| (reading.counters.minor, reading.payload.len() as u64));
        let marks_of = |role| {
            let with_role = self
                .seen
                .iter()
                .filter(move |seen| seen.reading.role == role && !seen.is_stray);
            with_role.map(|seen| seen.reading.counters)
        };
        let top = highest_credible(packets.clone().map(|(part, _)| part));
        let ends = marks_of(Role::Trailer).map(|counters| counters.minor);
        // An image may have lost its end, but a trailer may be damaged too.
        let furthest = top.map_or(u64::MAX, |top| top.saturating_mul(4).saturating_add(64));
        let ends = ends.filter(move |&end| end <= furthest);
        let is_constant = ends.clone().min() == ends.clone().max();
        let last = ends.clone().max().map(|end| end.saturating_sub(1));
        let top = match is_constant && ends.clone().count() >= 3 {
            true => last,
            false => top.max(last),
        };
        let before_top = packets.clone().filter(|&(part, _)| Some(part) < top);
        let len = given_len
            .map(|len| len as u64)
            .or(usual(before_top.map(|(_, len)| len)))
            .or(usual(packets.clone().map(|(_, len)| len)));
        let len = len.unwrap_or(1).max(1);

        let size = usual(marks_of(Role::Leader).map(|counters| counters.count)).unwrap_or(0);
        // Only a trailer is sure, as an image may be followed by other data.
        let by_size = (ends.clone().count() == 0).then(|| size.div_ceil(len));
        let seen_parts = top.map_or(1, |top| top.saturating_add(1));
        let parts = given_parts.unwrap_or(seen_parts.max(by_size.unwrap_or(0)));
        let seen_last = packets.filter(|&(part, _)| part == parts - 1);
        let stated_last = size.checked_sub((parts - 1).saturating_mul(len));
        let stated_last = stated_last.filter(|last| (1..=len).contains(last));
        let seen_last = usual(seen_last.map(|(_, len)| len));
        let is_padded = seen_last == Some(len) && stated_last.is_some_and(|last| last < len);
        let last_len = seen_last.filter(|_| !is_padded).or(stated_last);
        Frame {
            parts,
            len,
            first_len: len,
            last_len: last_len.unwrap_or(len),
            is_constant,
            padded_size: is_padded.then_some(size),
        }
    }

    /// The bytes of data in each heap whose first packet has come, or else in all.
    fn heap_sizes(&self, heap_data: HeapData) -> Vec<u64> {
        #[derive(Default)]
        struct Heap {
            data_len: Option<u64>,
            size: u64,
            received: u64,
        }
        let mut heaps = BTreeMap::<_, Heap>::new();
        for (seen, held) in self.data() {
            let (len, counters) = (seen.reading.payload.len() as u64, seen.reading.counters);
            let heap = heaps.entry((seen.source, counters.major)).or_default();
            heap.size = counters.count.max(counters.minor + len).max(heap.size);
            heap.received += len;
            if counters.minor == 0 && counters.count > 0 {
                let ranges = heap_data(held.envelope.prefix(&held.bytes), counters.count);
                heap.data_len = Some(ranges.iter().map(|range| range.end - range.start).sum());
            }
        }
        // A size that neither its own packets nor the other heaps bear out is damage.
        let usual_size = usual(
            heaps
                .values()
                .filter(|heap| heap.received >= heap.size / 4)
                .map(|heap| heap.size),
        );
        heaps.retain(|_, heap| {
            heap.received >= heap.size / 4 || usual_size.is_none_or(|size| heap.size <= size)
        });
        let known = heaps.values().filter_map(|heap| heap.data_len);
        let known: Vec<_> = known.filter(|&len| len > 0).collect();
        match known.is_empty() {
            true => heaps.values().map(|heap| heap.size).collect(),
            false => known,
        }
    }

    fn measure_heaps(&self, given_parts: Option<u64>, heap_data: HeapData) -> (Frame, HeapShape) {
        let sizes = self.heap_sizes(heap_data);
        let (size, mut most) = (usual(sizes.iter().copied()), sizes.iter().copied().max());
        let size = size.unwrap_or(0);
        let packets = self.data().map(|(seen, _)| &seen.reading);
        let len = packets
            .clone()
            .map(|reading| reading.payload.len() as u64)
            .max();
        let len = len.unwrap_or(1).max(1);

        let plain = packets.filter(|reading| reading.role == Role::Data);
        let plain = plain.map(|reading| (reading.counters, reading.payload.len() as u64));
        let is_one_packet = plain
            .clone()
            .any(|(counters, len)| counters.minor == 0 && Some(len) == most);
        // The item pointers leave less room in a heap's first packet.
        let cuts = plain.filter_map(|(counters, own_len)| match counters.minor {
            0 => Some(own_len).filter(|&own_len| own_len > 0 && own_len != counters.count),
            offset => (counters.count == size).then_some((offset - 1) % len + 1),
        });
        let mut shape = match is_one_packet && given_parts.is_none_or(|parts| parts == 1) {
            true => HeapShape::whole(),
            false => HeapShape::new(usual(cuts).unwrap_or(len), len, size),
        };
        let parts = given_parts.unwrap_or(shape.parts(most.unwrap_or(0)));
        if parts != shape.parts(most.unwrap_or(0)) {
            most = Some(shape.offset(parts));
        }
        let lens = |part| shape.range(part, most.unwrap_or(0));
        let frame = Frame {
            parts,
            len,
            first_len: lens(0).end,
            last_len: lens(parts - 1).end - lens(parts - 1).start,
            is_constant: sizes.iter().all(|&size| Some(size) == most),
            padded_size: None,
        };
        if parts == 1 {
            shape = HeapShape::whole();
        }
        (frame, shape)
    }

    /// What all rises of a source's frame number are multiples of, if that is more than 1.
    pub(super) fn frame_step(&self) -> Option<u64> {
        let counters = self.data().map(|(seen, _)| seen.reading.counters.major);
        let range = counters.clone().min()?..=counters.max()?;
        let heaps = self
            .seen
            .iter()
            .map(|seen| (seen.source, seen.reading.counters.major));
        let mut heaps: Vec<_> = heaps
            .filter(|(_, counter)| range.contains(counter))
            .collect();
        heaps.sort_unstable();
        heaps.dedup();
        let pairs = heaps.windows(2).filter(|pair| pair[0].0 == pair[1].0);
        let rises = pairs.map(|pair| pair[1].1 - pair[0].1);
        let step = rises.clone().fold(0, greatest_common_divisor);
        (step > 1 && rises.count() >= RISES_FOR_A_STEP).then_some(step)
    }
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    match b {
        0 => a,
        _ => greatest_common_divisor(b, a % b),
    }
}
