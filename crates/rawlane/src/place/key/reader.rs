//! From a datagram to its id: the layout, and all that the first packets showed about it.

use super::frame_sizes::FrameSizes;
use super::heap_items::HeapItems;
use super::heap_shape::HeapShape;
use super::keyer::Keyer;
use super::kinds::Kinds;
use crate::format::{
    Advance, Counters, FrameSteps, Keying, Layout, Prefix, Reading, Reject, Role, SourceId,
};
use crate::place::account::{Refusal, Warning};
use crate::place::grid::Grid;
use crate::place::packet::{Envelope, Packet, PacketId};

/// A stream's sources, in ascending order.
#[derive(Debug)]
pub(in crate::place) struct Sources {
    pub ids: Vec<SourceId>,
    /// What counts of an id.
    pub mask: SourceId,
    pub is_listed: bool,
    /// Sources tend to take turns or send bursts, so the last and the next are tried first.
    last: usize,
}

impl Sources {
    pub(in crate::place) fn new(ids: Vec<SourceId>, mask: SourceId, is_listed: bool) -> Self {
        Self {
            ids,
            mask,
            is_listed,
            last: 0,
        }
    }

    #[inline]
    pub(in crate::place) fn find(&mut self, id: SourceId) -> Option<usize> {
        let id = id.masked(&self.mask);
        let found = match self.ids.get(self.last + 1) {
            Some(next) if *next == id => Ok(self.last + 1),
            _ if self.ids.get(self.last) == Some(&id) => Ok(self.last),
            _ => self.ids.binary_search(&id),
        };
        self.last = found.unwrap_or(self.last);
        found.ok()
    }
}

#[derive(Debug)]
pub(in crate::place) struct Reader {
    pub layout: Layout,
    pub keyer: Keyer,
    pub grid: Grid,
    /// `None` where the layout has no sources.
    pub sources: Option<Sources>,
    pub heaps: Option<HeapShape>,
    pub kinds: Kinds,
    /// By source, as [`Keyer::align`] takes them. Empty where all are in phase.
    pub phases: Vec<(u64, u64)>,
    /// By source, the number of a frame's first packet. Empty where that is 0.
    pub first_parts: Vec<u64>,
    /// Where leaders state them truly.
    pub frame_sizes: Option<FrameSizes>,
    /// Whether the first frames had several sizes.
    pub frames_vary: bool,
    items: Option<Box<HeapItems>>,
    keying: Keying,
}

impl Reader {
    pub(in crate::place) fn new(
        layout: Layout,
        mut keyer: Keyer,
        sources: Option<Sources>,
    ) -> Self {
        let grid = Grid {
            sources: sources.as_ref().map_or(1, |all| all.ids.len().max(1)),
            ..Grid::LINE
        };
        keyer.set_sources(grid.sources);
        Self {
            grid,
            keying: layout.keying(),
            items: HeapItems::new(&layout),
            kinds: Kinds::default(),
            phases: Vec::new(),
            first_parts: Vec::new(),
            frame_sizes: None,
            frames_vary: false,
            layout,
            keyer,
            sources,
            heaps: None,
        }
    }

    /// The reading of a datagram that the user has asked for.
    #[inline]
    pub(in crate::place) fn reading(
        &mut self,
        prefix: Prefix<'_>,
        envelope: &Envelope,
    ) -> Result<Reading, Refusal> {
        let reading = match &mut self.items {
            _ if !self.layout.takes_sender(envelope.ends.as_ref()) => Err(Reject::Unmatched),
            Some(items) => (items.find(&self.layout, prefix, envelope.ends.as_ref()))
                .and_then(|()| self.layout.read(prefix, &items.found)),
            None => self.layout.read(prefix, &[]),
        };
        reading.map_err(|reject| Refusal::of(reject, prefix.len))
    }

    /// Of the datagram that was read last.
    #[inline]
    pub(in crate::place) fn source_id(
        &self,
        prefix: Prefix<'_>,
        reading: &Reading,
        envelope: &Envelope,
    ) -> Result<SourceId, Refusal> {
        let items = self.items.as_ref().map_or(&[][..], |items| &items.found);
        let id = self
            .layout
            .source_id(prefix, (reading, items), envelope.ends.as_ref());
        id.map_err(|reject| match reading.role {
            Role::Trailer | Role::Leader => Refusal::Control,
            _ => Refusal::of(reject, prefix.len),
        })
    }

    #[inline]
    pub(in crate::place) fn packet(
        &mut self,
        prefix: Prefix<'_>,
        envelope: &Envelope,
    ) -> Result<Packet, Refusal> {
        let mut reading = self.reading(prefix, envelope)?;
        let mut id = PacketId {
            session: reading.session,
            ..PacketId::default()
        };
        if self.sources.is_some() {
            // Sources have sessions of their own, and lining them up is what was asked for.
            (id.session, id.source) = (0, self.source(prefix, &reading, envelope)?);
            if let Some(&phase) = self.phases.get(id.source) {
                self.keyer.align(&mut reading.counters, phase);
            }
        }
        match self.keying {
            Keying::Plain { .. } if self.keyer.is_plain() => {}
            Keying::Arrival => reading.counters.major = envelope.number,
            Keying::Framed { .. } => id.part = self.part(&mut reading, id.source)?,
            _ => {
                if let Some(rate) = self.keyer.exceeded_rate(&reading.counters) {
                    let frame = reading.counters.minor;
                    return Err(Refusal::Malformed(Warning::PastSecond { frame, rate }));
                }
                self.keyer.anchor_once(&reading.counters);
            }
        }
        id.key = self.keyer.key(&reading.counters, id.source);
        let payload = match self.layout.keeps_headers {
            true => reading.with_header,
            false => reading.payload.clone(),
        };
        Ok(Packet {
            id,
            counters: reading.counters,
            role: reading.role,
            kept_header_len: reading.payload.start.saturating_sub(payload.start),
            payload,
        })
    }

    fn source(
        &mut self,
        prefix: Prefix<'_>,
        reading: &Reading,
        envelope: &Envelope,
    ) -> Result<usize, Refusal> {
        let id = self.source_id(prefix, reading, envelope)?;
        let Some(sources) = &mut self.sources else {
            return Ok(0);
        };
        match reading.role {
            Role::Trailer | Role::Leader => {
                let found = sources.ids.binary_search(&id.masked(&sources.mask));
                found.map_err(|_| Refusal::Control)
            }
            _ => sources.find(id).ok_or(Refusal::Stranger),
        }
    }

    fn part(&mut self, reading: &mut Reading, source: usize) -> Result<usize, Refusal> {
        let (parts, counters) = (self.grid.parts, reading.counters);
        match reading.role {
            Role::Leader => {
                if let Some(sizes) = &mut self.frame_sizes {
                    sizes.note_leader(source, &counters);
                }
                return Ok(0);
            }
            Role::Trailer => return Ok(counters.minor.min(parts as u64) as usize),
            _ => self.keyer.anchor_once(&counters),
        }
        let Some(heaps) = &self.heaps else {
            if let Some(sizes) = &self.frame_sizes
                && let Some(padding) =
                    sizes.past_end(source, &counters, reading.payload.len() as u64)
            {
                reading.payload.end -= padding as usize;
                reading.with_header.end = reading.payload.end;
                if (reading.payload.len() as u64) < sizes.len && self.layout.joins_frames() {
                    reading.role = Role::EndOfFrame;
                }
            }
            let first = self.first_parts.get(source).copied().unwrap_or(0);
            // One before the first also shows that frames have more packets than they had.
            let part = (counters.minor.checked_sub(first))
                .unwrap_or_else(|| parts as u64 + (first - counters.minor - 1));
            return match part < parts as u64 {
                true => Ok(part as usize),
                false => Err(Refusal::Malformed(Warning::PastFrame { part, parts })),
            };
        };
        let part = heaps.usual_part(&counters, reading.payload.len() as u64);
        let part = part.filter(|&part| reading.role == Role::Data && part < parts as u64);
        if part.is_none() {
            reading.role = Role::Mixed;
        }
        Ok(part.unwrap_or(0) as usize)
    }

    /// The packets of a frame that states this size, and the bytes of data in the last.
    #[inline]
    pub(in crate::place) fn cut(&self, size: u64) -> Option<(u64, u64)> {
        let (parts, before_last) = match (&self.heaps, &self.frame_sizes) {
            _ if size == 0 => return None,
            (Some(heaps), _) => (heaps.parts(size), heaps.offset(heaps.parts(size) - 1)),
            (_, Some(sizes)) => (size.div_ceil(sizes.len), (size - 1) / sizes.len * sizes.len),
            _ => return None,
        };
        Some((parts, size - before_last))
    }

    /// How the counters of the packets after this one go on. `None` where packets just like it
    /// would not simply take the next places.
    pub(in crate::place) fn advance(&self, packet: &Packet) -> Option<Advance> {
        let parts = self.grid.parts;
        if self.layout.counts_messages() {
            return Some(Advance::Messages);
        } else if parts == 1 {
            return self.keyer.advance();
        }
        let len = (packet.payload.len() - packet.kept_header_len) as u64;
        let (part_step, alike) = match &self.heaps {
            Some(heaps) => (len, heaps.parts_of_len(len, packet.counters.count, parts)?),
            None => (1, 0..parts),
        };
        let (frame_step, part) = (self.keyer.step(), packet.id.part);
        let mut steps = FrameSteps {
            frame_step,
            part_step,
            parts,
            alike,
            part,
        };
        if let Some(sizes) = self.frame_sizes.as_ref().filter(|sizes| sizes.is_padded) {
            let full = sizes.full_parts(packet.id.source, packet.counters.major);
            steps.alike.end = full.min(parts as u64) as usize;
            steps.stay_in_frame();
        }
        (steps.alike.contains(&part)).then_some(Advance::Frames(steps))
    }

    /// Shows the keyer a packet that has been placed, by itself or as the last that `ends_run`.
    #[inline]
    pub(in crate::place) fn note(&mut self, mut counters: Counters, id: &PacketId, ends_run: bool) {
        if self.grid.parts > 1 {
            counters.minor = id.part as u64;
        }
        self.keyer.note(&counters, id.key, id.source, ends_run);
    }

    /// How many keys a packet stands for.
    #[inline]
    pub(in crate::place) fn keys_in(&self, packet: &Packet) -> u64 {
        match self.layout.counts_messages() {
            true => packet.counters.count.min(u32::MAX.into()),
            false => 1,
        }
    }

    pub(in crate::place) fn source_names(&self) -> Vec<String> {
        let names = self.sources.iter().flat_map(|sources| {
            (sources.ids.iter()).map(|id| self.layout.source_name(id, &sources.mask))
        });
        names.collect()
    }

    /// `is_too_late` tells whether a source could have joined only at the start.
    pub(in crate::place) fn stranger_warning(
        &mut self,
        prefix: Prefix<'_>,
        envelope: &Envelope,
        is_too_late: impl FnOnce(&SourceId) -> bool,
    ) -> Option<String> {
        let reading = self.reading(prefix, envelope).ok()?;
        let sources = self.sources.as_ref()?;
        let id = self.source_id(prefix, &reading, envelope).ok()?;
        let name = self
            .layout
            .source_name(&id.masked(&sources.mask), &sources.mask);
        Some(match sources.is_listed {
            true => format!("packets of source {name} are foreign, as --sources does not list it"),
            false if is_too_late(&id) => format!(
                "packets of source {name} are foreign, as it came late, and a stream in shared \
                 memory or memory of your own keeps its first sources; list them all with --sources"
            ),
            false => format!(
                "packets of source {name} are foreign, as it does not count along with the others; \
                 check its clock and its rate, or receive it by itself with --sources"
            ),
        })
    }
}
