//! What only a stream's first packets can show: its sources, its frames' size, and its steps.
//!
//! They are kept until that is known, and then placed like any others.

mod frames;
mod other_rates;
mod phases;
mod strays;

use std::collections::{BTreeMap, VecDeque};

use self::strays::highest_credible;
use crate::error::{Error, Result};
use crate::format::{Keying, Layout, Reading, Role, SourceId};
use crate::place::account::Refusal;
use crate::place::key::{Clock, Keyer, Learned, Rate, Reader, Sources, Ticks};
use crate::place::packet::{Envelope, Flow, Held};
use crate::place::settings::{Payloads, Settings};
use crate::place::store::MissingHeaders;

const MAX_BYTES: usize = 512 << 20;
const BYTES_PER_PACKET: usize = size_of::<Observed>() + size_of::<Held>() + 16;
/// Two whole frames lie between the first and the last of four.
const FRAMES: usize = 4;
/// Heap counters need more to show their step.
const HEAPS: usize = 9;
/// So many ends and the packets after them show a picture's lines, or those of both its fields.
const ENDS: usize = 2;
const LEAST_PACKETS: u64 = 64;
/// A slow stream is not kept from its user for more than this many times `flush_after`.
const MAX_FLUSHES: u32 = 10;
/// A capture loses nothing by waiting, so it is read on until two seconds can agree on the rate.
const SECONDS: usize = 4;
const MAX_BYTES_FOR_SECONDS: usize = 64 << 20;
/// A frame of 8K video fits.
const MAX_BYTES_FOR_ENDS: usize = 128 << 20;

#[derive(Debug)]
struct Observed {
    reading: Reading,
    source: SourceId,
    is_stray: bool,
    /// Whether it has no reading, now that the format's dialect is known.
    is_refused: bool,
}

impl Observed {
    fn is_control(&self) -> bool {
        self.is_refused || matches!(self.reading.role, Role::Trailer | Role::Leader)
    }
}

#[derive(Debug)]
pub(in crate::place) struct Survey {
    held: VecDeque<Held>,
    /// One for each held packet.
    seen: Vec<Observed>,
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
    /// The first few packets that have ended a frame, and how many it takes.
    ends: Vec<u64>,
    wanted_ends: usize,
    flushes: u32,
}

/// What a survey leads to.
pub(in crate::place) struct Findings {
    pub reader: Reader,
    /// Known here for frames, and otherwise learned at the start of the count.
    pub payloads: Option<Payloads>,
    pub missing_headers: Option<MissingHeaders>,
    pub held: VecDeque<Held>,
}

impl Survey {
    /// `None` if the layout leaves nothing to learn.
    pub(in crate::place) fn new(settings: &Settings, reader: &Reader) -> Option<Self> {
        let layout = &settings.layout;
        let learns_sources = layout.has_sources() && reader.sources.is_none();
        let (wanted, wanted_frames) = match layout.keying() {
            Keying::Framed { .. } if has_heaps(layout) => (None, HEAPS),
            Keying::Framed { .. } => (None, FRAMES),
            Keying::Nested { .. } if layout.span.is_none() && settings.can_wait => (None, SECONDS),
            Keying::Nested { .. } if layout.span.is_none() => (None, 0),
            _ if learns_sources || MissingHeaders::suits(layout) => (None, 0),
            Keying::Stepped { .. } if layout.has_sources() => (Some(LEAST_PACKETS), 0),
            Keying::Timed => (Some(LEAST_PACKETS), 0),
            _ if layout.protocol().learn.is_some() => (Some(LEAST_PACKETS), 0),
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
            ends: Vec::new(),
            wanted_ends: ENDS * usize::from(layout.learns_raster()),
            flushes: 0,
        })
    }

    pub(in crate::place) fn add(
        &mut self,
        reader: &mut Reader,
        datagram: &[u8],
        envelope: &Envelope,
    ) -> std::result::Result<(), Refusal> {
        let prefix = envelope.prefix(datagram);
        let reading = reader.reading(prefix, envelope)?;
        let mut source = reader.source_id(prefix, &reading, envelope)?;
        let is_control = matches!(reading.role, Role::Trailer | Role::Leader);
        if is_control && self.bytes >= MAX_BYTES / 2 {
            return Err(Refusal::Control);
        }
        if let Some(sources) = &mut reader.sources {
            source = source.masked(&sources.mask);
            if !is_control && sources.find(source).is_none() {
                return Err(Refusal::Stranger);
            }
        }
        let is_past_window = self.wants_seconds && self.most >= self.wanted;
        let is_stray = is_past_window && !self.counts.contains_key(&source);
        if !is_control && !is_stray {
            let count = &mut self.counts.entry(source).or_default()[usize::from(envelope.leg)];
            *count += 1;
            self.most = self.most.max(*count);
            let frame = reading.counters.major;
            if self.frames.len() < self.wanted_frames && !self.frames.contains(&frame) {
                self.frames.push(frame);
            }
            let is_end = reading.role == Role::EndOfFrame;
            if is_end && self.ends.len() < self.wanted_ends && !self.ends.contains(&frame) {
                self.ends.push(frame);
            }
        }
        self.bytes += datagram.len() + BYTES_PER_PACKET;
        self.seen.push(Observed {
            reading,
            source,
            is_stray,
            is_refused: false,
        });
        self.held.push_back(Held {
            bytes: datagram.into(),
            envelope: *envelope,
        });
        Ok(())
    }

    /// Gives up its packets.
    pub(in crate::place) fn give_up(&mut self) -> VecDeque<Held> {
        self.seen.clear();
        self.counts.clear();
        std::mem::take(&mut self.held)
    }

    /// The sources that have sent data.
    pub(in crate::place) fn heard(&self) -> Vec<SourceId> {
        self.counts.keys().copied().collect()
    }

    pub(in crate::place) fn check(&self, layout: &Layout) -> Result<()> {
        match self.counts.len() > layout.max_sources {
            true => Err(Error::invalid(format!(
                "the stream has more than {} sources; check --source, list those to keep with \
                 --sources, or raise --max-sources",
                layout.max_sources
            ))),
            false => Ok(()),
        }
    }

    pub(in crate::place) fn has_enough(&self) -> bool {
        let has_frames = self.frames.len() >= self.wanted_frames
            || (self.wants_seconds && self.bytes >= MAX_BYTES_FOR_SECONDS);
        let last = self.seen.last().map(|seen| &seen.reading.counters.major);
        let is_past_ends = self.ends.len() >= self.wanted_ends && self.ends.last() != last;
        // A sender may mark no ends at all.
        let has_ends = is_past_ends || self.bytes >= MAX_BYTES_FOR_ENDS;
        (self.most >= self.wanted && has_frames && has_ends) || self.bytes >= MAX_BYTES
    }

    /// Whether a flush has to make do with the packets so far.
    pub(in crate::place) fn is_cut_short(&mut self, flow: Flow, limit: Option<u64>) -> bool {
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

    pub(in crate::place) fn conclude(
        mut self,
        settings: &Settings,
        listed: Option<Sources>,
    ) -> Findings {
        let layout = &self.learn_dialect(&settings.layout, listed.as_ref());
        let keyer_of = |survey: &Self| {
            let mut keyer = Keyer::new(layout, survey.learned(layout));
            keyer.window = settings.window(keyer.range(), 1);
            keyer
        };
        let mut ids = self.find_strays(keyer_of(&self));
        self.leave_out_other_rates(&mut ids, &keyer_of(&self));
        let learned = || Sources::new(ids, SourceId::WHOLE, false);
        let sources = listed.or(layout.has_sources().then(learned));
        let mut reader = Reader::new(layout.clone(), keyer_of(&self), sources);
        reader.phases = self.phases(&reader).unwrap_or_default();
        let is_framed = matches!(layout.keying(), Keying::Framed { .. });
        let payloads = is_framed.then(|| self.measure_frames(settings, &mut reader));
        reader.keyer.window = settings.window(reader.keyer.range(), reader.grid.parts);
        if settings.window.is_none() {
            reader.keyer.narrow_window();
        }
        Findings {
            missing_headers: MissingHeaders::suits(layout)
                .then(|| self.missing_headers(&mut reader))
                .flatten(),
            payloads: payloads.flatten(),
            reader,
            held: self.held,
        }
    }

    /// Gives the layout as the packets show it, and reads them again with that.
    fn learn_dialect(&mut self, layout: &Layout, listed: Option<&Sources>) -> Layout {
        let prefixes = (self.held.iter()).map(|held| held.envelope.prefix(&held.bytes));
        let layout = layout.learned_from(&prefixes.clone().collect::<Vec<_>>());
        if layout.protocol().learn.is_none() {
            return layout;
        }
        let mask = listed.map_or(SourceId::WHOLE, |sources| sources.mask);
        for ((seen, held), prefix) in self.seen.iter_mut().zip(&self.held).zip(prefixes) {
            let read = layout.read(prefix, &[]).and_then(|reading| {
                let source = layout.source_id(prefix, (&reading, &[]), held.envelope.sender)?;
                Ok((reading, source.masked(&mask)))
            });
            match read {
                Ok(read) => (seen.reading, seen.source) = read,
                Err(_) => seen.is_refused = true,
            }
        }
        layout
    }

    /// The packets that hold data, or may.
    fn data(&self) -> impl Iterator<Item = (&Observed, &Held)> + Clone {
        let all = self.seen.iter().zip(&self.held);
        all.filter(|(seen, _)| !seen.is_control() && !seen.is_stray)
    }

    fn learned(&self, layout: &Layout) -> Learned {
        let mut learned = Learned::default();
        let prefixes = self
            .data()
            .map(|(_, held)| held.envelope.prefix(&held.bytes));
        let protocol = layout.protocol();
        match (layout.keying(), &protocol.timestamps) {
            (Keying::Timed, Some(timestamps)) => {
                let busiest = usual(self.data().map(|(seen, _)| seen.source));
                let own = self.data().filter(|(seen, _)| Some(seen.source) == busiest);
                let samples = own.map(|(seen, _)| seen.reading.counters).collect();
                let fraction = prefixes.clone().find_map(timestamps.fraction);
                learned.clock = fraction.and_then(|fraction| {
                    Clock::learn(fraction, samples, layout.step, timestamps.overrule_count)
                });
            }
            (Keying::Nested { .. }, _) => {
                let step = layout.step.unwrap_or(1);
                let samples = self.data().map(|(seen, _)| seen.reading.counters);
                let times = samples.map(|counters| (counters.major, counters.minor / step));
                let (rate, has_rolled_over) = self.rate(layout, times.collect());
                (learned.rate, learned.has_rolled_over) = (Some(rate), has_rolled_over);
            }
            (Keying::Plain { .. }, _) if protocol.has_ticks && layout.has_own_key() => {
                learned.ticks = self.ticks();
            }
            (Keying::Framed { .. }, _) if layout.has_own_key() || layout.is_keyed_by_item() => {
                learned.highest_frame = prefixes.filter_map(protocol.frames.highest).min();
                let learns_step = protocol.frames.may_step && layout.step.is_none();
                learned.step = learns_step.then(|| self.frame_step()).flatten();
            }
            _ => {}
        }
        learned
    }

    /// `None` unless all packets have timestamps, and most of them rise alike.
    fn ticks(&self) -> Option<Ticks> {
        let mut all: Vec<_> = (self.data())
            .map(|(seen, _)| (seen.source, seen.reading.counters))
            .collect();
        all.iter()
            .all(|(_, counters)| counters.count == 1)
            .then_some(())?;
        all.sort_unstable_by_key(|&(source, counters)| (source, counters.minor));
        let pairs = all.windows(2).filter(|pair| pair[0].0 == pair[1].0);
        let rises: Vec<_> = pairs
            .filter_map(|pair| Ticks::rise(&pair[0].1, &pair[1].1))
            .collect();
        let step = usual(rises.iter().copied())?;
        let alike = rises.iter().filter(|&&rise| rise == step).count();
        (alike > 2 && 4 * alike > 3 * rises.len()).then(|| Ticks::new(step))
    }

    /// From seconds and frame numbers. Also tells whether they span more than one second.
    fn rate(&self, layout: &Layout, times: Vec<(u64, u64)>) -> (Rate, bool) {
        let stated = self.data().find_map(|(seen, held)| {
            (layout.protocol().stated_rate)(held.bytes.get(seen.reading.with_header.start..)?)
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

    fn missing_headers(&self, reader: &mut Reader) -> Option<MissingHeaders> {
        let layout = &reader.layout;
        let stamper = layout.protocol().stamper.as_ref()?;
        let headers = self.data().filter_map(|(seen, held)| {
            let header = seen.reading.with_header.start..seen.reading.payload.start;
            Some((seen, held.bytes.get(header)?))
        });
        let times = headers.clone().map(|(_, header)| (stamper.time)(header));
        let (rate, _) = self.rate(layout, times.collect());
        let mut threads: Vec<_> = headers
            .clone()
            .map(|(seen, _)| seen.reading.stream)
            .collect();
        threads.sort_unstable();
        threads.dedup();
        let turns = stamper.threads_take_turns.then_some(threads.len());
        let mut missing_headers = MissingHeaders::new(stamper, rate, reader.grid.sources, turns);
        for (seen, header) in headers.clone() {
            let sources = reader.sources.as_ref();
            if let Ok(source) = sources.map_or(Ok(0), |all| all.ids.binary_search(&seen.source)) {
                missing_headers.learn(seen.reading.counters.major, source, header);
            }
        }
        let (_, model) = headers.clone().next()?;
        missing_headers.complete(model, |source, header| {
            if let Some(sources) = reader.sources.as_ref().filter(|all| source < all.ids.len()) {
                layout.set_source(header, &sources.ids[source], &sources.mask);
            }
        });
        Some(missing_headers)
    }
}

fn has_heaps(layout: &Layout) -> bool {
    layout.protocol().frames.heap_data.is_some()
}

/// The commonest value, and of several the highest.
pub(in crate::place) fn usual<T: Ord + Copy>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut counts = BTreeMap::<T, usize>::new();
    for value in values {
        *counts.entry(value).or_default() += 1;
    }
    let commonest = counts.into_iter().max_by_key(|&(_, count)| count);
    commonest.map(|(value, _)| value)
}
