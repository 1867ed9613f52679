//! Playing a captured stream again and again, with its counters and timestamps going on.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::time::Duration;

use super::counter::{Counter, Counts};
use super::layout::Layout;
use super::presets::Seam;
use super::reading::Prefix;
use super::spacing::Places;
use crate::error::Result;

/// Counts that are followed at once. Packets of any others repeat as they are.
const MOST_TRACKS: usize = 1 << 16;

/// Makes each round of a captured stream go on where the one before it ended.
///
/// ```
/// use rawlane::{Layout, Looper};
///
/// let mut looper = Looper::new(Layout::new(1, "0:u8".parse()?)?)?;
/// let mut played = Vec::new();
/// for round in 0..2 {
///     for mut payload in [[7, 0], [8, 0]] {
///         looper.play(&mut payload, round);
///         played.push(payload[0]);
///     }
/// }
/// assert_eq!(played, [7, 8, 9, 10]);
/// # Ok::<(), rawlane::Error>(())
/// ```
#[derive(Debug)]
pub struct Looper {
    layout: Layout,
    /// By the counter's place among a packet's, and its group.
    tracks: HashMap<(usize, u64), Track>,
    /// Each source's last value, likewise.
    latest: HashMap<(usize, u64), Value>,
    /// Of video, by group, until round 0 is over.
    seams: HashMap<u64, Seam>,
    video_round: Option<Duration>,
    /// Whether frames are numbered within seconds, and nothing has stated how many a second has.
    lacks_rate: bool,
}

/// The slower counter, and the faster.
type Value = (u64, u64);

impl Looper {
    /// For a stream that a receiver would read with this layout.
    pub fn new(layout: Layout) -> Result<Self> {
        layout.check()?;
        Ok(Self {
            layout,
            tracks: HashMap::new(),
            latest: HashMap::new(),
            seams: HashMap::new(),
            video_round: None,
            lacks_rate: false,
        })
    }

    /// Takes each UDP payload of each round in turn. Round 0 stays as it is, and shows how far a
    /// round reaches. In later ones, the payload's counters are moved on by so many rounds.
    ///
    /// Tells whether the packet ends the stream for its receivers, and so belongs only in the last round.
    pub fn play(&mut self, payload: &mut [u8], round: u64) -> bool {
        if round > 0 && !self.seams.is_empty() {
            self.close_seams();
        }
        let Counts { counters, is_end } = self.layout.counts(Prefix::whole(payload));
        // All are read before any is written, as the layout's key may be one of the format's too.
        let found = counters.map(|counter| Some((counter?, counter?.read(payload)?)));
        for (place, found) in found.into_iter().enumerate() {
            let Some((counter, value)) = found else {
                continue;
            };
            if round == 0 && counter.len > 0 && !is_end {
                self.observe(place, &counter, value, payload);
            } else if let Some(track) = self
                .tracks
                .get(&(place, counter.group))
                .filter(|_| round > 0)
            {
                track.advance(&counter, value, round, payload);
            }
        }
        is_end
    }

    /// Whether round 0 has shown any counter.
    #[doc(hidden)]
    pub fn has_counters(&self) -> bool {
        !self.tracks.is_empty()
    }

    /// After round 0: how long a round of video takes by its own clock.
    #[doc(hidden)]
    pub fn video_round(&mut self) -> Option<Duration> {
        self.close_seams();
        self.video_round
    }

    /// After round 0: what a person should know of the later ones.
    #[doc(hidden)]
    pub fn warning(&self) -> Option<&'static str> {
        let frames = self.tracks.get(&(0, 0)).filter(|_| self.lacks_rate)?;
        (frames.first.0 == frames.last.0).then_some(
            "the input lies within one second and states no rate, so its frame numbers go on and \
             never reach the next second; give --frame-rate",
        )
    }

    /// Has the counts of video pass over what the first and the last picture lack.
    fn close_seams(&mut self) {
        for (group, seam) in std::mem::take(&mut self.seams) {
            let Some(missing) = seam.missing() else {
                continue;
            };
            for (place, steps) in missing.into_iter().enumerate() {
                (self.tracks.entry((place, group))).and_modify(|track| track.skipped = steps);
            }
            let clock = self.tracks.get(&(1, group));
            let ticks = clock.and_then(|clock| u32::try_from(clock.span(clock.rise?.into())).ok());
            self.video_round = self.video_round.max(ticks.map(Seam::duration_of));
        }
    }

    fn observe(&mut self, place: usize, counter: &Counter, value: Value, payload: &[u8]) {
        let source = (place, counter.source);
        if self.latest.len() >= MOST_TRACKS && !self.latest.contains_key(&source) {
            return;
        }
        let track =
            (self.tracks.entry((place, counter.group))).or_insert_with(|| Track::new(value));
        let unwrapped = track.observe(counter, value, self.latest.insert(source, value));
        let protocol = self.layout.protocol();
        if place == 0 && protocol.stamper.is_some() {
            self.lacks_rate = counter.period.is_none();
        } else if place == 0 && matches!(protocol.places, Some(Places::Spots(_))) {
            // A late packet may lie below 0.
            let number = (unwrapped + (1 << 32)) as u64;
            (self.seams.entry(counter.group).or_default()).note(number, Prefix::whole(payload));
        }
    }
}

/// What round 0 has shown of one count.
#[derive(Debug)]
struct Track {
    /// The faster counter by itself, with its wraps undone.
    lowest: i128,
    highest: i128,
    /// Both together.
    first: Value,
    last: Value,
    /// The faster counter's highest value, and its lowest after the slower one had moved.
    top: u64,
    bottom: u64,
    /// The least by which a source's faster counter has risen.
    rise: Option<u64>,
    /// The steps that are left out between two rounds.
    skipped: u64,
}

impl Track {
    fn new(value: Value) -> Self {
        Self {
            lowest: value.1.into(),
            highest: value.1.into(),
            first: value,
            last: value,
            top: 0,
            bottom: u64::MAX,
            rise: None,
            skipped: 0,
        }
    }

    /// Gives the faster counter with its wraps undone.
    fn observe(&mut self, counter: &Counter, value: Value, before: Option<Value>) -> i128 {
        let distance = |from: i128| {
            let range = counter.range();
            (i128::from(value.1) - from + range / 2).rem_euclid(range) - range / 2
        };
        let unwrapped = self.highest + distance(self.highest);
        self.lowest = self.lowest.min(unwrapped);
        self.highest = self.highest.max(unwrapped + i128::from(counter.len - 1));
        (self.first, self.last) = (self.first.min(value), self.last.max(value));
        self.top = self.top.max(value.1);
        if value.0 > self.first.0 {
            self.bottom = self.bottom.min(value.1);
        }
        if let Some(before) = before.filter(|before| before.0 == value.0)
            && let Ok(rise @ 1..) = u64::try_from(distance(before.1.into()))
        {
            self.rise = Some(self.rise.map_or(rise, |least| least.min(rise)));
        }
        unwrapped
    }

    /// From a round's last value to the next round's first.
    fn seam(&self, step: i128) -> i128 {
        step * i128::from(1 + self.skipped)
    }

    /// By how much the faster counter by itself goes on in a round.
    fn span(&self, step: i128) -> i128 {
        self.highest - self.lowest + self.seam(step)
    }

    /// The faster counter's values to one of the slower, if it is known to start again at each.
    fn period(&self, counter: &Counter, step: i128) -> Option<i128> {
        let (top, stated) = (i128::from(self.top), counter.period.map(i128::from));
        let period = match self.first.0 == self.last.0 {
            // A sender that lets the faster one wrap and leaves the slower alone has no use for it.
            true => stated.filter(|_| self.lowest >= 0 && self.highest == top)?,
            false if step == 1 => stated.unwrap_or(top + 1),
            false => stated.unwrap_or(top + step - i128::from(self.bottom)),
        };
        (period > top).then_some(period)
    }

    fn advance(&self, counter: &Counter, (slow, fast): Value, round: u64, payload: &mut [u8]) {
        let step = i128::from(counter.step.or(self.rise).unwrap_or(1));
        let (fast, round) = (u128::from(fast), u128::from(round));
        let Some(((outer, unit), period)) = counter.outer.zip(self.period(counter, step)) else {
            let (range, span) = (counter.range(), self.span(step));
            let value = (fast + round * span.rem_euclid(range) as u128) % range as u128;
            return counter
                .field
                .write(payload, (value as u64).wrapping_add(counter.first));
        };
        let carries = i128::from((self.last.0 - self.first.0) / unit);
        let span = (carries.wrapping_mul(period))
            .wrapping_add(i128::from(self.last.1) - i128::from(self.first.1) + self.seam(step));
        let value = fast.wrapping_add(round.wrapping_mul(span as u128));
        counter
            .field
            .write(payload, (value % period as u128) as u64);
        let carried = ((value / period as u128) as u64).wrapping_mul(unit);
        outer.write(payload, slow.wrapping_add(carried));
    }
}
