//! How many packets a frame or a heap has, and how long they are.

use std::collections::{BTreeMap, BTreeSet};

use super::{Observed, Survey, highest_credible, usual};
use crate::format::{Counters, HeapData, Layout, Role};
use crate::place::key::{
    FrameSizes, HeapShape, LEAST_RISES, Reader, greatest_common_divisor, rises_for_a_step,
};
use crate::place::learn::start::ODD_ONE_IN;
use crate::place::settings::{Fill, Payloads, Settings};

/// A frame's packets. Their lengths are without headers.
struct Frame {
    parts: u64,
    len: u64,
    first_len: u64,
    last_len: u64,
    /// Whether all frames so far are of this size.
    is_constant: bool,
    /// The usual size that leaders state, unless the packets belie them.
    stated: Option<u64>,
    /// Whether a frame's last packet is padded past that.
    is_padded: bool,
}

/// What has come of one frame.
#[derive(Default)]
struct Image {
    /// What its leader states, or 0.
    size: u64,
    /// Its packets, by its trailer.
    end: Option<u64>,
    /// The number and the length of each, in order.
    packets: Vec<(u64, u64)>,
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
            self.measure_images(layout)
        };
        reader.grid.parts = frame.parts.clamp(1, u32::MAX.into()) as usize;
        if frame.parts <= 1 {
            return None;
        }
        let sources = reader.grid.sources;
        reader.frame_sizes = (frame.stated).map(|size| {
            let usual = size * u64::from(frame.is_constant);
            FrameSizes::new((frame.len, frame.is_padded), usual, sources)
        });
        reader.frames_vary = !frame.is_constant && layout.joins_frames();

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
            None => layout.slot_len_for(first_len.max(kept + frame.len as usize).max(1)),
        };
        reader.grid.first_short_by = slot_len.saturating_sub(first_len);
        reader.grid.last_short_by = slot_len.saturating_sub(kept + frame.last_len as usize);
        let is_filled = frame.is_constant || reader.frames_vary || layout.pattern.is_some();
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

    fn images(&self) -> Vec<Image> {
        let image = |indices: &[usize]| {
            let mut image = Image::default();
            for reading in indices.iter().map(|&index| &self.seen[index].reading) {
                let (counters, len) = (reading.counters, reading.payload.len() as u64);
                match reading.role {
                    Role::Leader => image.size = counters.count,
                    Role::Trailer => image.end = Some(counters.minor),
                    _ => image.packets.push((counters.minor, len)),
                }
            }
            image.packets.sort_unstable();
            image
        };
        let extents = self.extents().into_iter().flatten();
        extents.map(|extent| image(&extent.indices)).collect()
    }

    fn measure_images(&self, layout: &Layout) -> Frame {
        let (given_parts, given_len) = (layout.span, layout.payload_len);
        let images = self.images();
        let packets = images.iter().flat_map(|image| &image.packets).copied();
        let top = highest_credible(packets.clone().map(|(part, _)| part));
        // An image may have lost its end, but a trailer may be damaged too.
        let furthest = top.map_or(u64::MAX, |top| top.saturating_mul(4).saturating_add(64));
        let ends = (images.iter().filter_map(|image| image.end)).filter(|&end| end <= furthest);
        let end_alike = is_mostly(ends.clone(), ends.clone().max());
        let last = ends.clone().max().map(|end| end.saturating_sub(1));
        let top = match end_alike && ends.clone().count() >= 3 {
            true => last,
            false => top.max(last),
        };
        let before_last = images
            .iter()
            .flat_map(|image| image.packets.iter().rev().skip(1));
        let before_top = packets.clone().filter(|&(part, _)| Some(part) < top);
        let len = given_len
            .map(|len| len as u64)
            .or(usual(before_last.map(|&(_, len)| len)))
            .or(usual(before_top.map(|(_, len)| len)))
            .or(usual(packets.clone().map(|(_, len)| len)));
        let len = len.unwrap_or(1).max(1);

        let led = images.iter().filter(|image| image.size > 0);
        let sizes = led.clone().map(|image| image.size);
        let size = usual(sizes.clone());
        // An image may be followed by other data.
        let is_longer = |image: &&Image| image.end > Some(image.size.div_ceil(len));
        let are_true = 2 * led.clone().filter(is_longer).count() < led.clone().count();
        let stated_parts = sizes.clone().map(|size| size.div_ceil(len));
        let by_size = match ends.clone().count() {
            0 => size.map(|size| size.div_ceil(len)),
            _ if end_alike => None,
            _ => stated_parts.filter(|&parts| parts <= furthest).max(),
        };
        let seen_parts = top.map_or(1, |top| top.saturating_add(1));
        let parts = given_parts.unwrap_or(seen_parts.max(by_size.unwrap_or(0)));
        let seen_last = packets.filter(|&(part, _)| part == parts - 1);
        let seen_last = usual(seen_last.map(|(_, len)| len));
        let fullest = usual(sizes.clone().filter(|size| size.div_ceil(len) == parts));
        let stated_last = fullest.map(|size| (size - 1) % len + 1);
        let lasts = led
            .filter(|image| image.size % len > 0)
            .filter_map(|image| {
                (image.packets.last()).filter(|&&(part, _)| part == image.size / len)
            });
        let is_padded = usual(lasts.map(|&(_, own)| own == len)) == Some(true);
        let last_len = seen_last.filter(|_| !is_padded).or(stated_last);
        Frame {
            parts,
            len,
            first_len: len,
            last_len: last_len.unwrap_or(len),
            is_constant: end_alike
                && (!are_true || !layout.joins_frames() || is_mostly(sizes, size)),
            stated: size.filter(|_| are_true),
            is_padded,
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
            is_constant: is_mostly(sizes.iter().copied(), most),
            stated: None,
            is_padded: false,
        };
        if parts == 1 {
            shape = HeapShape::whole();
        }
        (frame, shape)
    }

    /// What the first rises of each source's frame number are multiples of, if that is more than 1.
    /// A later step is a segment of its own.
    pub(super) fn frame_step(&self) -> Option<u64> {
        let counters = self.data().map(|(seen, _)| seen.reading.counters);
        let is_framed = counters.clone().any(|counters| counters.minor > 0);
        let numbers = counters.map(|counters| counters.major);
        let range = numbers.clone().min()?..=numbers.max()?;
        let most_rises = if is_framed {
            LEAST_RISES
        } else {
            rises_for_a_step(false)
        };
        let mut firsts = BTreeMap::<_, BTreeSet<u64>>::new();
        for seen in &self.seen {
            let (own, number) = (
                firsts.entry(seen.source).or_default(),
                seen.reading.counters.major,
            );
            if own.len() <= most_rises && range.contains(&number) {
                own.insert(number);
            }
        }
        let pairs = firsts
            .values()
            .flat_map(|own| own.iter().zip(own.iter().skip(1)));
        let rises = pairs.map(|(from, to)| to - from);
        let step = match rises.clone().count() >= LEAST_RISES {
            true => rises.fold(0, greatest_common_divisor),
            false => rises.fold(self.known_step?, greatest_common_divisor),
        };
        (step > 1).then_some(step)
    }
}

/// Whether few enough sizes are below the largest for loss to be filled with that.
fn is_mostly(sizes: impl Iterator<Item = u64> + Clone, largest: Option<u64>) -> bool {
    let others = sizes.clone().filter(|&size| Some(size) != largest);
    others.count() * ODD_ONE_IN <= sizes.count()
}
