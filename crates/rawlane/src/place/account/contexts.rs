//! What each source has said of its samples, and the changes that the stream has yet to come to.

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::format::{Clock, Part, Said, Signal, Time};
use crate::place::packet::Envelope;
use crate::wire::Address;

/// Context of further stream ids is not kept.
const MAX_SOURCES: usize = 4096;
/// A further change waits until its sender states it again.
const MAX_CHANGES: usize = 4096;
/// A statement that is up to so many nanoseconds older than the last has only been overtaken.
const OVERTAKEN: u64 = 1_000_000_000;
/// A change's time is believed if it is up to so many nanoseconds before the packets that are
/// waiting, or after them. Some senders state any time, or that of their last change.
const BELIEVED: (u64, u64) = (1_000_000_000, 10_000_000_000);
/// The step that was learned follows a sample rate that changes by less than this share.
const RATE_DRIFT: f64 = 1.0 / 256.0;

/// What a DIFI or VITA 49 stream says of its samples. Frequencies are in hertz, and what it has not
/// stated is `None`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Context {
    /// Of the packets that it describes.
    pub stream_id: u32,
    /// Their sender, where the layout goes by it.
    pub sender: Option<Address>,
    /// Their destination, likewise.
    pub destination: Option<Address>,
    /// Samples a second.
    pub sample_rate: Option<f64>,
    /// The radio frequency that the receiver is tuned to, with any offset that is stated for it.
    pub frequency: Option<f64>,
    /// Where that frequency lies in the samples.
    pub if_frequency: Option<f64>,
    /// From there to the middle of the band.
    pub band_offset: Option<f64>,
    /// The usable width of the band.
    pub bandwidth: Option<f64>,
    /// In SigMF's words, such as `ci16_be`, or `ci12_be` for packed samples. Any other arrangement
    /// is VITA 49's own 64 bits, in hexadecimal.
    pub sample_format: Option<String>,
}

/// Its numbers come from integers, so none is NaN.
impl Eq for Context {}

pub(crate) type SharedContext = Option<Arc<[Context]>>;

/// A stream id, a sender and a destination.
type Id = (u32, Option<Address>, Option<Address>);

#[derive(Debug, Default)]
struct Source {
    /// For the rows that are sealed next.
    present: Signal,
    /// With all its changes, and the time of the last statement.
    latest: (Signal, Option<u64>),
    is_placed: bool,
    /// Its packets that wait for the stream to start.
    waiting: u64,
}

/// The first row that came after a statement.
#[derive(Debug, Clone, Copy)]
pub(in crate::place) enum Next {
    Key(u64),
    /// So many after the first of the next count.
    Row(u64),
}

#[derive(Debug)]
pub(in crate::place) struct Change {
    id: Id,
    signal: Signal,
    time: Option<u64>,
    pub next: Next,
}

impl Change {
    /// Its time, if that is to be believed while packets of these times are waiting.
    pub(in crate::place) fn believed_time(&self, oldest: u64, newest: u64) -> Option<u64> {
        believed(self.time, oldest, newest)
    }
}

fn believed(time: Option<u64>, oldest: u64, newest: u64) -> Option<u64> {
    let near = oldest.saturating_sub(BELIEVED.0)..newest.saturating_add(BELIEVED.1);
    time.filter(|time| near.contains(time))
}

#[derive(Debug, Default)]
pub(in crate::place) struct Contexts {
    sources: BTreeMap<Id, Source>,
    pub changes: VecDeque<Change>,
    /// From which segment on each holds, as far back as blocks have yet to leave.
    history: VecDeque<(u64, SharedContext)>,
    /// Whether the last of those lacks something that is known now.
    is_stale: bool,
    new_rate: Option<NewRate>,
}

/// A sample rate that the packets have yet to come to.
#[derive(Debug, Clone, Copy)]
struct NewRate {
    /// As it is stated.
    time: Option<u64>,
    /// How many times as long a packet then takes.
    slowdown: f64,
}

impl Contexts {
    fn source(&mut self, stream: u32, envelope: &Envelope) -> Option<(Id, &mut Source)> {
        let (sender, destination) =
            (envelope.ends.map(|ends| (ends.sender, ends.destination))).unwrap_or_default();
        let id = (stream, sender, destination);
        let has_room = self.sources.len() < MAX_SOURCES || self.sources.contains_key(&id);
        has_room.then(|| (id, self.sources.entry(id).or_default()))
    }

    /// Takes what a datagram says as it comes. `next_key` is after the highest, if the stream runs.
    pub(in crate::place) fn hear(
        &mut self,
        said: Said,
        envelope: &Envelope,
        next_key: Option<u64>,
    ) {
        let (Said::Data { stream } | Said::Context { stream, .. }) = said;
        let has_room = self.changes.len() < MAX_CHANGES;
        let Some((id, source)) = self.source(stream, envelope) else {
            return;
        };
        let Said::Context { time, signal, .. } = said else {
            source.waiting = next_key.map_or(source.waiting + 1, |_| 0);
            return;
        };
        let (latest, latest_time) = source.latest;
        let time = time.and_then(exact);
        let age = latest_time
            .zip(time)
            .and_then(|(latest, own)| latest.checked_sub(own));
        if matches!(age, Some(1..=OVERTAKEN)) || !has_room {
            return;
        }
        let signal = signal.or(latest);
        source.latest = (signal, time);
        if signal == latest {
        } else if source.present == latest && !signal.contradicts(latest) {
            // What is stated for the first time has been so all along.
            (source.present, self.is_stale) = (signal, true);
        } else {
            let next = next_key.map_or(Next::Row(source.waiting), Next::Key);
            self.queue(Change {
                id,
                signal,
                time,
                next,
            });
            if let Some(slowdown) = slowdown(latest, signal)
                && self.all_state(signal.sample_rate)
            {
                self.new_rate = Some(NewRate { time, slowdown });
            }
        }
    }

    /// A source that announces its change early must not hold up another's.
    fn queue(&mut self, change: Change) {
        let is_later = |other: &&Change| {
            let both = change
                .time
                .and_then(|own| Some((own, believed(other.time, own, own)?)));
            other.id != change.id && both.is_some_and(|(own, other)| other > own)
        };
        let later = self.changes.iter().rev().take_while(is_later).count();
        self.changes.insert(self.changes.len() - later, change);
    }

    fn all_state(&self, rate: Option<f64>) -> bool {
        let mut placed = self.sources.values().filter(|source| source.is_placed);
        placed.all(|source| source.latest.0.sample_rate == rate)
    }

    /// Whether each packet has to be read, as it may be the first at a new rate.
    #[inline]
    pub(in crate::place) fn awaits_rate(&self) -> bool {
        self.new_rate.is_some()
    }

    /// How the start of the new rate relates to a packet of this time.
    pub(in crate::place) fn rate_start(&self, time: Option<Time>) -> Option<Ordering> {
        let (stated, own) = (self.new_rate?.time, time.and_then(exact));
        let order = own.and_then(|own| Some(believed(stated, own, own)?.cmp(&own)));
        Some(order.unwrap_or(Ordering::Equal))
    }

    /// The picoseconds from the start of the new rate to a packet of this time, and its slowdown.
    pub(in crate::place) fn since_rate(&self, time: Option<Time>) -> Option<(f64, f64)> {
        let rate = self.new_rate?;
        let since = exact(time?)?.checked_sub(rate.time?)?;
        Some((since as f64 * 1e3, rate.slowdown))
    }

    /// A packet of this time has been placed. Tells whether the new rate is still to come.
    #[cold]
    pub(in crate::place) fn is_before_rate(&mut self, time: Option<Time>) -> bool {
        let is_before = self.rate_start(time) == Some(Ordering::Greater);
        self.new_rate.take_if(|_| !is_before);
        is_before
    }

    /// Only a source that has placed packets is part of the stream.
    pub(in crate::place) fn note_placed(&mut self, stream: u32, envelope: &Envelope) {
        if let Some((_, source)) = self
            .source(stream, envelope)
            .filter(|(_, one)| !one.is_placed)
        {
            source.is_placed = true;
            self.is_stale = true;
        }
    }

    /// The keys that the changes were waiting for will not come.
    pub(super) fn end_count(&mut self) {
        for change in &mut self.changes {
            if let Next::Key(_) = change.next {
                change.next = Next::Row(0);
            }
        }
    }

    /// Whether the first change has to begin a segment.
    pub(in crate::place) fn divides(&self) -> bool {
        self.changes.front().is_some_and(|change| {
            let source = &self.sources[&change.id];
            source.is_placed && change.signal.contradicts(source.present)
        })
    }

    /// Applies the first change, from a new `segment` on or else to the present one. What was
    /// known before it has been [published](Self::publish).
    pub(in crate::place) fn apply(&mut self, segment: Option<u64>) {
        if let Some(change) = self.changes.pop_front() {
            self.sources.entry(change.id).or_default().present = change.signal;
            self.history.extend(segment.map(|segment| (segment, None)));
            self.is_stale = true;
        }
    }

    /// If more is known than was published: from which segment on it holds, and all that is known.
    #[inline]
    pub(super) fn publish(&mut self) -> Option<(u64, SharedContext)> {
        std::mem::take(&mut self.is_stale).then(|| self.renew())
    }

    #[cold]
    fn renew(&mut self) -> (u64, SharedContext) {
        let is_told =
            |(_, source): &(&Id, &Source)| source.is_placed && source.present != Signal::default();
        let all: Vec<_> = self.sources.iter().filter(is_told).map(context).collect();
        let (from, _) = self.history.pop_back().unwrap_or_default();
        let latest = (from, (!all.is_empty()).then(|| all.into()));
        self.history.push_back(latest.clone());
        latest
    }

    /// For a block that leaves. Those of earlier segments have all left.
    #[inline]
    pub(super) fn of(&mut self, segment: u64) -> SharedContext {
        while self
            .history
            .get(1)
            .is_some_and(|&(from, _)| from <= segment)
        {
            self.history.pop_front();
        }
        self.history
            .front()
            .filter(|&&(from, _)| from <= segment)?
            .1
            .clone()
    }
}

/// How many times as long packets of one size now take, if that is another time.
fn slowdown(old: Signal, new: Signal) -> Option<f64> {
    let is_comparable = old.sample_format == new.sample_format;
    let (old, new) = old.sample_rate.zip(new.sample_rate)?;
    (is_comparable && (new - old).abs() > old * RATE_DRIFT).then(|| old / new)
}

/// In nanoseconds, if it can tell one packet from the next.
fn exact(time: Time) -> Option<u64> {
    let clock = Clock {
        key: 0,
        time,
        pace: None,
    };
    matches!(time.part, Part::Picoseconds(_)).then(|| clock.read(time))
}

fn context((&(stream_id, sender, destination), source): (&Id, &Source)) -> Context {
    let signal = source.present;
    Context {
        stream_id,
        sender,
        destination,
        sample_rate: signal.sample_rate,
        frequency: (signal.frequency).map(|tuned| tuned + signal.frequency_offset.unwrap_or(0.0)),
        if_frequency: signal.if_frequency,
        band_offset: signal.band_offset,
        bandwidth: signal.bandwidth,
        sample_format: signal.sample_format.map(|name| name.to_string()),
    }
}
