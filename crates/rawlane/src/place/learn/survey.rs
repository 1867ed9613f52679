//! What only a stream's first packets can show: its sources, its frames' size, and its steps.
//!
//! They are kept until that is known, and then placed like any others.

mod first_size;
mod frames;
mod other_rates;
mod own_counts;
mod phases;
mod roster;
mod strays;

use std::collections::{BTreeMap, VecDeque};

use self::own_counts::OwnCounts;
use self::strays::highest_credible;
use crate::error::{Error, Result};
use crate::format::{Keying, Layout, Reading, Role, SourceId};
use crate::place::account::Refusal;
use crate::place::context::Context;
use crate::place::key::{Clock, Keyer, Learned, Rate, Reader, Sources, Ticks};
use crate::place::packet::{Envelope, Flow, Held};
use crate::place::roster::Roster;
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
/// So many of each source's packets show their timestamps' step.
const FIRST_TICKS: usize = 8;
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
    /// Whether most sources have begun again before it.
    is_of_later_run: bool,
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
    counts: BTreeMap<SourceId, Vec<u64>>,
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
    /// The step in the frames' numbers that the last segment has ended on.
    known_step: Option<u64>,
    /// Whether the first second may have had a lower rate than the next.
    has_risen: bool,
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
            _ if layout.counts_apart() && reader.grid.sources > 1 => (Some(LEAST_PACKETS), 0),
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
            known_step: None,
            has_risen: false,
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
            let (counts, leg) = (
                self.counts.entry(source).or_default(),
                usize::from(envelope.leg),
            );
            counts.resize(counts.len().max(leg + 1), 0);
            let count = &mut counts[leg];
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
            is_of_later_run: false,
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

    pub(in crate::place) fn packets(&self) -> usize {
        self.held.len()
    }

    /// Whether so many packets of data have come, without the legs' copies.
    pub(in crate::place) fn has_at_least(&self, packets: u64) -> bool {
        let each = (self.counts.values()).filter_map(|by_leg| by_leg.iter().max());
        self.held.len() as u64 >= packets && each.sum::<u64>() >= packets
    }

    pub(in crate::place) fn has_data(&self) -> bool {
        self.most > 0
    }

    /// Frames are delivered whole, so no segment could put right a size that is taken from part of one.
    fn has_a_whole_frame(&self, layout: &Layout) -> bool {
        let ends_frame = |seen: &Observed| {
            let (reading, counters) = (&seen.reading, seen.reading.counters);
            match has_heaps(layout) {
                true => {
                    !seen.is_control()
                        && counters.minor + reading.payload.len() as u64 >= counters.count
                }
                false => reading.role == Role::Trailer,
            }
        };
        let is_framed = matches!(layout.keying(), Keying::Framed { .. });
        let last = self.seen.last().map(|seen| &seen.reading.counters.major);
        let has_pictures = self.ends.len() >= self.wanted_ends && self.ends.last() != last;
        (has_pictures || self.wanted_ends == 0)
            && (!is_framed
                || layout.span.is_some()
                || self.frames.len() > 1
                || self.seen.iter().any(ends_frame))
    }

    /// A second that has lost its end passes for a whole one, and no segment could bring that loss back.
    fn awaits_rate(&self, layout: &Layout) -> bool {
        let first = self.data().next();
        (self.wants_seconds || MissingHeaders::suits(layout))
            && layout.span.is_none()
            && first.and_then(|one| stated_rate(layout, one)).is_none()
            && !(self.wants_seconds && self.has_like_seconds(layout))
    }

    /// Whether two seconds that are over have ended at the same frame.
    fn has_like_seconds(&self, layout: &Layout) -> bool {
        let step = layout.step.unwrap_or(1);
        let counters = self.data().map(|(seen, _)| seen.reading.counters);
        let times = counters.map(|counters| (counters.major, counters.minor / step));
        let present = self.seen.last().map(|seen| seen.reading.counters.major);
        let earlier = times.filter(|&(second, _)| Some(second) < present);
        self.rate(layout, earlier.collect()).0.is_confirmed()
    }

    /// Whether too few frames have come to tell a step in their numbers from loss.
    pub(in crate::place) fn may_yet_step(&self, layout: &Layout) -> bool {
        let may_step = layout.protocol().frames.may_step && layout.step.is_none();
        may_step && self.wanted_frames > 0 && self.frames.len() < FRAMES
    }

    /// Asks for no more packets than its frames need.
    pub(super) fn hurry(&mut self) {
        self.wanted = self.wanted.min(self.most.max(LEAST_PACKETS));
    }

    /// Whether a flush has to make do with the packets so far.
    pub(in crate::place) fn is_cut_short(&mut self, flow: Flow, settings: &Settings) -> bool {
        if flow == Flow::Due {
            return self.has_data()
                && settings.backing.is_replaceable()
                && !self.awaits_rate(&settings.layout)
                && self.has_a_whole_frame(&settings.layout);
        }
        let limit = settings.limit;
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

    /// Also notes what it has found of the sources. On a trial, a source that comes late is taken
    /// at once, as the trial begins a segment for it.
    pub(in crate::place) fn conclude_in(
        mut self,
        (reader, is_trial): (Reader, bool),
        context: &mut Context,
    ) -> Findings {
        self.known_step = context.frame_step.take();
        let (settings, listed) = (&context.settings, reader.sources);
        let layout = &self.learn_dialect(&settings.layout, listed.as_ref());
        let keyer_of = |survey: &Self| {
            let mut keyer = Keyer::new(layout, survey.learned(layout));
            keyer.window = settings.window(keyer.range(), 1);
            keyer
        };
        let learns_sources = layout.has_sources() && listed.is_none();
        let (keyer, mut roster) = (keyer_of(&self), Roster::default());
        let is_framed = matches!(layout.keying(), Keying::Framed { .. });
        let may_follow =
            settings.backing.is_replaceable() && context.least_life() == 1 && !is_trial;
        let own_counts = match layout.counts_apart() {
            true => self.line_up(&keyer, learns_sources),
            false => OwnCounts::default(),
        };
        if learns_sources && may_follow {
            self.keep_to_first_run(&keyer);
        }
        let (mut ids, odd) = self.find_strays(keyer);
        let keyer = keyer_of(&self);
        roster.at_other_rates = self.leave_out_other_rates(&mut ids, &keyer);
        roster.at_other_rates.extend(&own_counts.at_other_rates);
        roster.at_other_rates.sort_unstable();
        roster.odd = [odd, roster.at_other_rates.clone()].concat();
        roster.odd.sort_unstable();
        if learns_sources {
            let old = context
                .floor
                .as_ref()
                .map_or(&[][..], |floor| &floor.sources);
            let found = (&mut ids, &mut roster);
            self.leave_out_latecomers(found, (&keyer, is_framed), (may_follow, old));
        }
        context.roster = roster;
        if settings.backing.is_replaceable() {
            self.keep_to_first_frames(layout);
            self.has_risen = self.keep_to_first_second(layout).is_some();
        }
        self.keep_to_first_size(layout);
        let learned = || Sources::new(ids, SourceId::WHOLE, false);
        let sources = listed.or(layout.has_sources().then(learned));
        let mut reader = Reader::new(layout.clone(), keyer_of(&self), sources);
        let own_phases = (reader.sources.as_ref()).and_then(|all| own_counts.phases(&all.ids));
        reader.phases = (own_phases.or_else(|| self.phases(&reader))).unwrap_or_default();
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
                let source =
                    layout.source_id(prefix, (&reading, &[]), held.envelope.ends.as_ref())?;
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
                let track = |(seen, held): (&Observed, &Held)| (seen.source, held.envelope.leg);
                let busiest = usual(self.data().map(track));
                let own = self.data().filter(|&one| Some(track(one)) == busiest);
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
                // A later rate is a segment of its own.
                let first = self.ticks(FIRST_TICKS * self.counts.len());
                learned.ticks = first.or_else(|| self.ticks(usize::MAX));
            }
            (Keying::Framed { .. }, _) if layout.has_own_key() || layout.is_keyed_by_item() => {
                learned.highest_frame = prefixes.filter_map(protocol.frames.highest).min();
                learned.learns_step = protocol.frames.may_step && layout.step.is_none();
                learned.step = learned.learns_step.then(|| self.frame_step()).flatten();
            }
            _ => {}
        }
        learned
    }

    /// `None` unless the first so many `packets` have timestamps, and most of them rise alike.
    fn ticks(&self, packets: usize) -> Option<Ticks> {
        let mut all: Vec<_> = (self.data().take(packets))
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
        let stated = self.data().find_map(|one| stated_rate(layout, one));
        let mut rate = Rate::new(layout.span, stated);
        rate.is_outgrown = self.has_risen;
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
        let (format, stamper) = (layout.format?, layout.protocol().stamper.as_ref()?);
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
        let mut missing_headers =
            MissingHeaders::new((format, stamper), rate, reader.grid.sources, turns);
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

fn stated_rate(layout: &Layout, (seen, held): (&Observed, &Held)) -> Option<u64> {
    (layout.protocol().stated_rate)(held.bytes.get(seen.reading.with_header.start..)?)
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
