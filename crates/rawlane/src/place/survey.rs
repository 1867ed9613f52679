//! What only a stream's first packets can show: its sources, its frames' size, and its steps.
//!
//! They are kept until that is known, and then placed like any others.

mod frames;
mod strays;

use std::collections::{BTreeMap, VecDeque};

use self::strays::highest_credible;
use super::Flow;
use super::forge::Forge;
use super::keyer::{Clock, Keyer, Lessons, Rate};
use super::ledger::Refusal;
use super::packet::{Envelope, Held};
use super::plan::{Payloads, Settings};
use super::reader::{Reader, Roster};
use crate::layout::formats::{vdif, vita49};
use crate::layout::{Format, Keying, Layout, Reading, Role, SourceId};
use crate::{Error, Result};

const MAX_BYTES: usize = 512 << 20;
const BYTES_PER_PACKET: usize = size_of::<Sighting>() + size_of::<Held>() + 16;
/// Two whole frames lie between the first and the last of four.
const FRAMES: usize = 4;
/// Heap counters need more to show their step.
const HEAPS: usize = 9;
const LEAST_PACKETS: u64 = 64;
/// A slow stream is not kept from its user for more than this many times `flush_after`.
const MAX_FLUSHES: u32 = 10;
/// A capture loses nothing by waiting, so it is read on until two seconds can agree on the rate.
const SECONDS: usize = 4;
const MAX_BYTES_FOR_SECONDS: usize = 64 << 20;

#[derive(Debug)]
struct Sighting {
    reading: Reading,
    source: SourceId,
    is_stray: bool,
}

impl Sighting {
    fn is_control(&self) -> bool {
        matches!(self.reading.role, Role::Trailer | Role::Leader)
    }
}

#[derive(Debug)]
pub(super) struct Survey {
    held: VecDeque<Held>,
    /// One for each held packet.
    seen: Vec<Sighting>,
    bytes: usize,
    /// Each source's data packets, by leg.
    counts: BTreeMap<SourceId, [u64; 2]>,
    /// The most of any, and how many it takes.
    most: u64,
    wanted: u64,
    /// The first few frames' numbers, and how many it takes.
    frames: Vec<u64>,
    wanted_frames: usize,
    /// Whether those are seconds, which are only worth so much memory.
    wants_seconds: bool,
    flushes: u32,
}

/// What a survey leads to.
pub(super) struct Findings {
    pub reader: Reader,
    /// Known here for frames, and otherwise learned at the start of the count.
    pub payloads: Option<Payloads>,
    pub forge: Option<Forge>,
    pub held: VecDeque<Held>,
}

impl Survey {
    /// `None` if the layout leaves nothing to learn.
    pub(super) fn new(settings: &Settings, reader: &Reader) -> Option<Self> {
        let layout = &settings.layout;
        let learns_sources = layout.has_sources() && reader.roster.is_none();
        let (wanted, wanted_frames) = match layout.keying() {
            Keying::Framed { .. } if layout.format == Some(Format::Spead) => (None, HEAPS),
            Keying::Framed { .. } => (None, FRAMES),
            Keying::Nested { .. } if layout.span.is_none() && settings.can_wait => (None, SECONDS),
            Keying::Nested { .. } if layout.span.is_none() => (None, 0),
            _ if learns_sources || Forge::suits(layout) => (None, 0),
            Keying::Timed => (Some(LEAST_PACKETS), 0),
            _ => return None,
        };
        Some(Self {
            held: VecDeque::new(),
            seen: Vec::new(),
            bytes: 0,
            counts: BTreeMap::new(),
            most: 0,
            wanted: wanted.unwrap_or(settings.asked_window().max(LEAST_PACKETS)),
            frames: Vec::new(),
            wanted_frames,
            wants_seconds: matches!(layout.keying(), Keying::Nested { .. }),
            flushes: 0,
        })
    }

    pub(super) fn add(
        &mut self,
        reader: &mut Reader,
        datagram: &[u8],
        envelope: &Envelope,
    ) -> std::result::Result<(), Refusal> {
        let head = envelope.head(datagram);
        let reading = reader.reading(head, envelope)?;
        let mut source = reader.source_id(head, &reading, envelope)?;
        let is_control = matches!(reading.role, Role::Trailer | Role::Leader);
        if is_control && self.bytes >= MAX_BYTES / 2 {
            return Err(Refusal::Control);
        }
        if let Some(roster) = &mut reader.roster {
            source = source.masked(&roster.mask);
            if !is_control && roster.find(source).is_none() {
                return Err(Refusal::Stranger);
            }
        }
        let is_past_window = self.wants_seconds && self.most >= self.wanted;
        let is_stray = is_past_window && !self.counts.contains_key(&source);
        if !is_control && !is_stray {
            let count = &mut self.counts.entry(source).or_default()[usize::from(envelope.leg)];
            *count += 1;
            self.most = self.most.max(*count);
            let frame = reading.mark.major;
            if self.frames.len() < self.wanted_frames && !self.frames.contains(&frame) {
                self.frames.push(frame);
            }
        }
        self.bytes += datagram.len() + BYTES_PER_PACKET;
        self.seen.push(Sighting {
            reading,
            source,
            is_stray,
        });
        self.held.push_back(Held {
            bytes: datagram.into(),
            envelope: *envelope,
        });
        Ok(())
    }

    /// Forgets the packets, and gives their number.
    pub(super) fn give_up(&mut self) -> usize {
        self.seen.clear();
        self.counts.clear();
        self.held.drain(..).count()
    }

    pub(super) fn check(&self, layout: &Layout) -> Result<()> {
        match self.counts.len() > layout.max_sources {
            true => Err(Error::invalid(format!(
                "the stream has more than {} sources; check --source, list those to keep with \
                 --sources, or raise --max-sources",
                layout.max_sources
            ))),
            false => Ok(()),
        }
    }

    pub(super) fn has_enough(&self) -> bool {
        let has_frames = self.frames.len() >= self.wanted_frames
            || (self.wants_seconds && self.bytes >= MAX_BYTES_FOR_SECONDS);
        (self.most >= self.wanted && has_frames) || self.bytes >= MAX_BYTES
    }

    /// Whether a flush has to make do with the packets so far.
    pub(super) fn is_cut_short(&mut self, flow: Flow, limit: Option<u64>) -> bool {
        self.flushes += u32::from(self.most > 0);
        let has_a_frame = self.frames.len() >= self.wanted_frames.min(3);
        match flow {
            Flow::Ended => true,
            _ if self.most == 0 => false,
            // One packet before a silence may be a stray.
            Flow::Idle if self.held.len() > 1 => true,
            Flow::Paused if limit.is_some_and(|limit| self.held.len() as u64 >= limit) => true,
            _ => self.flushes >= MAX_FLUSHES && has_a_frame && self.most > 1,
        }
    }

    pub(super) fn conclude(mut self, settings: &Settings, listed: Option<Roster>) -> Findings {
        let layout = &settings.layout;
        let keyer_of = |survey: &Self| {
            let mut keyer = Keyer::new(layout, survey.lessons(layout));
            keyer.window = settings.window(keyer.range(), 1);
            keyer
        };
        let ids = self.find_strays(keyer_of(&self));
        let learned = || Roster::new(ids, SourceId::WHOLE, false);
        let roster = listed.or(layout.has_sources().then(learned));
        let mut reader = Reader::new(layout.clone(), keyer_of(&self), roster);
        reader.keyer.set_sources(reader.grid.sources);
        let is_framed = matches!(layout.keying(), Keying::Framed { .. });
        let payloads = is_framed.then(|| self.measure_frames(settings, &mut reader));
        reader.keyer.window = settings.window(reader.keyer.range(), reader.grid.parts);
        Findings {
            forge: Forge::suits(layout)
                .then(|| self.forge(&mut reader))
                .flatten(),
            payloads: payloads.flatten(),
            reader,
            held: self.held,
        }
    }

    /// The packets that hold data, or may.
    fn data(&self) -> impl Iterator<Item = (&Sighting, &Held)> + Clone {
        let all = self.seen.iter().zip(&self.held);
        all.filter(|(seen, _)| !seen.is_control() && !seen.is_stray)
    }

    fn lessons(&self, layout: &Layout) -> Lessons {
        let mut lessons = Lessons::default();
        let heads = self.data().map(|(_, held)| held.envelope.head(&held.bytes));
        match (layout.keying(), layout.format) {
            (Keying::Timed, format) => {
                let busiest = self
                    .counts
                    .iter()
                    .max_by_key(|(_, counts)| counts[0] + counts[1]);
                let own = self
                    .data()
                    .filter(|(seen, _)| Some(&seen.source) == busiest.unzip().0);
                let marks = own.map(|(seen, _)| seen.reading.mark).collect();
                let is_difi = format == Some(Format::Difi);
                let fraction = heads.clone().find_map(vita49::fraction);
                lessons.clock = fraction
                    .and_then(|fraction| Clock::learn(fraction, marks, layout.step, is_difi));
            }
            (Keying::Nested { .. }, _) => {
                let step = layout.step.unwrap_or(1);
                let marks = self.data().map(|(seen, _)| seen.reading.mark);
                let times = marks.map(|mark| (mark.major, mark.minor / step));
                let (rate, has_rolled_over) = self.rate(layout, times.collect());
                (lessons.rate, lessons.has_rolled_over) = (Some(rate), has_rolled_over);
            }
            (Keying::Framed { .. }, Some(format)) if layout.has_own_key() => {
                lessons.highest_frame = heads.filter_map(|head| format.highest_frame(head)).min();
                let learns_step = format == Format::Spead && layout.step.is_none();
                lessons.step = learns_step.then(|| self.heap_step()).flatten();
            }
            _ => {}
        }
        lessons
    }

    /// From seconds and frame numbers. Also tells whether they span more than one second.
    fn rate(&self, layout: &Layout, times: Vec<(u64, u64)>) -> (Rate, bool) {
        let is_vdif = matches!(layout.format, Some(Format::Vdif | Format::Vtp));
        let stated = self.data().filter(|_| is_vdif).find_map(|(seen, held)| {
            vdif::frame_rate(held.bytes.get(seen.reading.with_header.start..)?)
        });
        let mut rate = Rate::new(layout.span, stated);
        let top = highest_credible(times.iter().map(|&(_, frame)| frame));
        let credible = times.iter().filter(|&&(_, frame)| Some(frame) <= top);
        let mut seconds: Vec<_> = credible.clone().map(|&(second, _)| second).collect();
        credible.for_each(|&(second, frame)| rate.note(second, frame));
        seconds.sort_unstable();
        let has_rolled_over = seconds.windows(2).any(|pair| pair[0] + 1 == pair[1]);
        (rate, has_rolled_over)
    }

    fn forge(&self, reader: &mut Reader) -> Option<Forge> {
        let layout = &reader.layout;
        let stamper = layout.format?.invalid_frames()?;
        let headers = self.data().filter_map(|(seen, held)| {
            let header = seen.reading.with_header.start..seen.reading.payload.start;
            Some((seen, held.bytes.get(header)?))
        });
        let times = headers.clone().map(|(_, header)| (stamper.time)(header));
        let (rate, _) = self.rate(layout, times.collect());
        // VTP's counter runs across the threads, which take turns.
        let mut threads: Vec<_> = headers
            .clone()
            .map(|(seen, _)| seen.reading.stream)
            .collect();
        threads.sort_unstable();
        threads.dedup();
        let turns = (layout.format == Some(Format::Vtp)).then_some(threads.len());
        let mut forge = Forge::new(stamper, rate, reader.grid.sources, turns);
        for (seen, header) in headers.clone() {
            let roster = reader.roster.as_ref();
            if let Ok(source) = roster.map_or(Ok(0), |all| all.ids.binary_search(&seen.source)) {
                forge.learn(seen.reading.mark.major, source, header);
            }
        }
        let (_, model) = headers.clone().next()?;
        forge.complete(model, |source, header| {
            if let Some(roster) = reader.roster.as_ref().filter(|all| source < all.ids.len()) {
                layout.set_source(header, &roster.ids[source], &roster.mask);
            }
        });
        Some(forge)
    }
}

/// The commonest value, and of several the highest.
pub(super) fn usual<T: Ord + Copy>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut counts = BTreeMap::<T, usize>::new();
    for value in values {
        *counts.entry(value).or_default() += 1;
    }
    let commonest = counts.into_iter().max_by_key(|&(_, count)| count);
    commonest.map(|(value, _)| value)
}
