//! From the numbers in a packet to the key of its row.
//!
//! A plain counter is its own key. Otherwise a packet that follows its source's last one by one step
//! has the next key. Any other packet's key comes from its distance to the *anchor*, the packet with
//! the highest key so far. Errors from wraps and inexact steps therefore do not accumulate.

use super::clock::{self, Clock};
use super::counter::Counter;
use super::frame_step::MAX_STEPS;
use super::rate::Rate;
use super::ticks::Ticks;
use crate::format::{Advance, Counters, Keying, Layout};
use crate::place::account::Warning;

const HALF: i128 = 1 << 16;
/// How far out of order a packet with only a count of four bits is taken to be, at most.
const COUNTS_BEHIND: u64 = clock::COUNTS / 4 - 1;

#[derive(Debug, Clone)]
enum Rule {
    Plain,
    /// A packet count of four bits, where the timestamps are of no use.
    Count,
    /// The same for several sources. Four bits cannot span their lag, so each goes by its own.
    Counts,
    /// A counter, and timestamps that may skip more packets than it does.
    Ticked(Ticks),
    Stepped,
    Halves {
        has_high_half: bool,
    },
    Nested {
        rate: Rate,
        /// Whether the first key could be counted from second 0.
        is_absolute: bool,
        /// The span with which the first second was left.
        first_used: Option<u64>,
    },
    Timed(Clock),
}

/// What the first packets showed.
#[derive(Debug, Default)]
pub(in crate::place) struct Learned {
    pub step: Option<u64>,
    /// Whether the frames may come to have another step.
    pub learns_step: bool,
    pub highest_frame: Option<u64>,
    pub rate: Option<Rate>,
    pub has_rolled_over: bool,
    pub clock: Option<Clock>,
    pub ticks: Option<Ticks>,
}

#[derive(Debug, Clone)]
pub(in crate::place) struct Keyer {
    rule: Rule,
    /// The highest value of the major counter.
    max: u64,
    step: u64,
    learns_step: bool,
    /// In rows.
    pub window: u64,
    anchor: Option<(Counters, u64)>,
    /// Of sources that have reached the highest key, the first is the anchor, whichever came first.
    anchor_source: usize,
    /// Each source's highest packet and its key.
    latest: Vec<Option<(Counters, u64)>>,
    warning: Option<Warning>,
}

impl Keyer {
    pub(in crate::place) fn unlearned(layout: &Layout) -> Self {
        Self::new(layout, Learned::default())
    }

    pub(in crate::place) fn new(layout: &Layout, learned: Learned) -> Self {
        let (rule, max) = match (layout.keying(), learned.clock) {
            (Keying::Plain { max }, _) => (learned.ticks.map_or(Rule::Plain, Rule::Ticked), max),
            (Keying::Arrival, _) => (Rule::Plain, u64::MAX),
            (Keying::Stepped { max }, _) => (Rule::Stepped, max),
            (Keying::Framed { max }, _) => (Rule::Stepped, learned.highest_frame.unwrap_or(max)),
            (Keying::Halves, _) => {
                let has_high_half = false;
                (Rule::Halves { has_high_half }, u32::MAX.into())
            }
            (Keying::Nested { max }, _) => {
                let rate = learned.rate.unwrap_or_else(|| Rate::new(layout.span, None));
                let rule = Rule::Nested {
                    is_absolute: rate.is_stated() || learned.has_rolled_over,
                    rate,
                    first_used: None,
                };
                (rule, max)
            }
            (Keying::Timed, Some(clock)) => (Rule::Timed(clock), u64::MAX),
            (Keying::Timed, None) => (Rule::Count, clock::COUNTS - 1),
        };
        Self {
            rule,
            max,
            step: layout.step.or(learned.step).unwrap_or(1),
            learns_step: learned.learns_step,
            window: 0,
            anchor: None,
            anchor_source: 0,
            latest: vec![None],
            warning: learned.step.map(|step| Warning::StepLearned { step }),
        }
    }

    pub(in crate::place) fn set_sources(&mut self, sources: usize) {
        self.latest = vec![None; sources];
        if let Rule::Ticked(ticks) = &mut self.rule {
            ticks.set_sources(sources);
        }
        if let (Rule::Count, 2..) = (&self.rule, sources) {
            (self.rule, self.max) = (Rule::Counts, u64::MAX);
        }
    }

    /// The window that suits the counter, where the user has given none.
    pub(in crate::place) fn narrow_window(&mut self) {
        if let Rule::Count = self.rule {
            self.window = self.window.min(COUNTS_BEHIND);
        }
    }

    /// How far apart two packets are, and how far one step is, in the units of a key that counts
    /// time. `None` for any other key.
    pub(in crate::place) fn time_between(
        &self,
        from: &Counters,
        to: &Counters,
    ) -> Option<(f64, f64)> {
        let rise = i128::from(to.major) - i128::from(from.major);
        match &self.rule {
            Rule::Timed(clock) => Some((clock.between(from, to), clock.step())),
            Rule::Stepped if self.step > 1 => {
                let rise = self.unwrapped(rise, i128::from(self.max) + 1, self.step);
                Some((rise as f64, self.step as f64))
            }
            _ => None,
        }
    }

    /// Lines up a packet whose source is `phase` after the earliest, and `lead` before the latest.
    #[inline]
    pub(in crate::place) fn align(&self, counters: &mut Counters, (phase, lead): (u64, u64)) {
        match &self.rule {
            // No fraction may go below 0.
            Rule::Timed(_) => counters.minor = counters.minor.wrapping_add(lead),
            _ if counters.major >= phase => counters.major -= phase,
            _ => counters.major = self.max.wrapping_sub(phase - counters.major - 1),
        }
    }

    /// Where the key is a time: the units of the fraction in a row, or the frames in a period.
    pub(in crate::place) fn pace(&self) -> Option<f64> {
        match &self.rule {
            Rule::Timed(clock) => Some(clock.step()),
            Rule::Nested {
                rate,
                is_absolute,
                first_used,
            } if *is_absolute || first_used.is_some() => {
                (self.step == 1).then(|| rate.span() as f64)
            }
            _ => None,
        }
    }

    /// The highest key before the stream's counters come round again.
    pub(in crate::place) fn range(&self) -> u64 {
        match &self.rule {
            Rule::Stepped => self.max / self.step,
            Rule::Nested { rate, .. } if rate.is_given() => {
                (self.max.saturating_add(1).saturating_mul(rate.span())) - 1
            }
            _ => self.max,
        }
    }

    /// The keys in one turn of a counter that is short enough to come round in an outage.
    pub(in crate::place) fn period(&self) -> Option<u64> {
        let values = self
            .max
            .checked_add(1)
            .filter(|&values| values <= 1 << 32)?;
        let period = match &self.rule {
            Rule::Plain => values,
            Rule::Stepped if values.is_multiple_of(self.step) => values / self.step,
            Rule::Halves {
                has_high_half: false,
            } => HALF as u64,
            Rule::Nested { rate, .. } if rate.is_given() => values.checked_mul(rate.span())?,
            _ => return None,
        };
        self.counter().can_jump.then_some(period)
    }

    /// The keys in one turn of a counter that is too short for any loss to be certain.
    pub(in crate::place) fn too_short_period(&self) -> Option<u64> {
        match self.rule {
            Rule::Counts => Some(clock::COUNTS),
            _ => (!self.counter().can_jump).then(|| self.range() + 1),
        }
    }

    /// Raises all keys from now on, as the counter has come round unseen.
    pub(in crate::place) fn skip(&mut self, keys: u64) {
        for (_, key) in self.latest.iter_mut().chain([&mut self.anchor]).flatten() {
            *key = key.wrapping_add(keys);
        }
    }

    /// The frames to a second, unless the user has given those.
    #[inline]
    pub(in crate::place) fn learned_rate(&self) -> Option<&Rate> {
        match &self.rule {
            Rule::Nested { rate, .. } if !rate.is_given() => Some(rate),
            _ => None,
        }
    }

    /// Learns from a frame that has yet to be placed.
    pub(in crate::place) fn raise_rate(&mut self, second: u64, frame: u64) -> Option<&Rate> {
        if let Rule::Nested { rate, .. } = &mut self.rule {
            rate.note(second, frame);
        }
        self.learned_rate()
    }

    pub(in crate::place) fn counts_from_second_0(&self) -> bool {
        matches!(
            self.rule,
            Rule::Nested {
                is_absolute: true,
                ..
            }
        )
    }

    pub(in crate::place) fn counter(&self) -> Counter {
        let max = match self.rule {
            Rule::Plain | Rule::Count => self.max,
            _ => u64::MAX,
        };
        Counter::new(max, self.range(), self.window)
    }

    #[inline]
    pub(in crate::place) fn is_plain(&self) -> bool {
        matches!(self.rule, Rule::Plain)
    }

    #[inline]
    pub(in crate::place) fn key(&self, counters: &Counters, source: usize) -> u64 {
        match (&self.rule, &self.anchor) {
            (Rule::Plain, _) => counters.major,
            (Rule::Count, _) | (_, None) => self.first_key(counters),
            (Rule::Counts, Some((anchor, key))) => {
                let own = self.latest[source];
                let own = own.map(|(own, key)| ((own.count, key), COUNTS_BEHIND));
                let ((count, key), behind) =
                    own.unwrap_or(((anchor.count, *key), clock::COUNTS / 2));
                let ahead = counters.count.wrapping_sub(count).wrapping_add(behind) % clock::COUNTS;
                key.wrapping_add(ahead).wrapping_sub(behind)
            }
            (Rule::Ticked(ticks), Some((anchor, key))) => match &self.latest[source] {
                Some((own, key)) => {
                    let (counted, values) =
                        (self.distance(own, counters), i128::from(self.max) + 1);
                    key.wrapping_add(ticks.steps((own, counters), source, counted, values) as u64)
                }
                // Sources may have clocks of their own.
                None => key.wrapping_add(self.distance(anchor, counters) as u64),
            },
            (_, Some((anchor, key))) => (self.key_after_latest(counters, source))
                .unwrap_or_else(|| key.wrapping_add(self.distance(anchor, counters) as u64)),
        }
    }

    /// The key of a packet that is in the row of its source's highest, or is the very next.
    #[inline]
    fn key_after_latest(&self, to: &Counters, source: usize) -> Option<u64> {
        let (from, key) = self.latest[source].as_ref()?;
        let rise = match &self.rule {
            Rule::Timed(clock) => return clock.is_next(from, to).then(|| key.wrapping_add(1)),
            Rule::Nested { .. } if to.major == from.major => to.minor.checked_sub(from.minor)?,
            Rule::Stepped | Rule::Halves { .. } => to.major.checked_sub(from.major)?,
            _ => return None,
        };
        (rise == 0 || rise == self.step()).then(|| key.wrapping_add((rise > 0).into()))
    }

    #[inline]
    pub(in crate::place) fn step(&self) -> u64 {
        self.step
    }

    /// How far one frame's number is past another's, if it is.
    #[inline]
    pub(in crate::place) fn rise(&self, from: &Counters, to: &Counters) -> Option<u64> {
        let rise = i128::from(to.major) - i128::from(from.major);
        let rise = self.unwrapped(rise, i128::from(self.max) + 1, self.step);
        u64::try_from(rise).ok().filter(|&rise| rise > 0)
    }

    /// The rise from the source's last frame, if that speaks against a step that was only learned.
    #[inline]
    pub(in crate::place) fn odd_rise(&self, to: &Counters, source: usize) -> Option<u64> {
        self.learns_step.then_some(())?;
        let rise = self.rise(self.latest(source)?, to)?;
        (rise != self.step && rise / MAX_STEPS < self.step).then_some(rise)
    }

    /// How the counters go on from one key to the next, for as long as nothing is to be learned.
    pub(in crate::place) fn advance(&self) -> Option<Advance> {
        Some(match &self.rule {
            Rule::Plain => Advance::Wrapping,
            Rule::Count | Rule::Counts => Advance::Count,
            Rule::Stepped | Rule::Halves { .. } => Advance::Major(self.step),
            Rule::Nested { rate, .. } if rate.is_given() => {
                Advance::Minor(self.step, rate.span().saturating_mul(self.step))
            }
            Rule::Nested { rate, .. } if rate.is_confirmed() => {
                Advance::Minor(self.step, (rate.span() - 1).saturating_mul(self.step))
            }
            Rule::Nested { .. } => Advance::Minor(self.step, u64::MAX),
            Rule::Timed(clock) => clock.advance()?,
            Rule::Ticked(ticks) => ticks.advance()?,
        })
    }

    fn first_key(&self, counters: &Counters) -> u64 {
        match &self.rule {
            Rule::Plain | Rule::Ticked(_) | Rule::Halves { .. } => counters.major,
            Rule::Count | Rule::Counts | Rule::Timed(_) => counters.count,
            Rule::Stepped => counters.major / self.step,
            Rule::Nested {
                rate, is_absolute, ..
            } => {
                let span = if *is_absolute { rate.span() } else { 0 };
                (counters.major.wrapping_mul(span)).wrapping_add(counters.minor / self.step)
            }
        }
    }

    #[inline]
    fn distance(&self, from: &Counters, to: &Counters) -> i128 {
        let rise = i128::from(to.major) - i128::from(from.major);
        let values = i128::from(self.max) + 1;
        match &self.rule {
            Rule::Plain | Rule::Count | Rule::Counts => rise,
            Rule::Timed(clock) => clock.steps(from, to).into(),
            Rule::Stepped => self.in_steps(self.unwrapped(rise, values, self.step)),
            Rule::Halves { has_high_half } if !has_high_half && to.major < HALF as u64 => {
                // Either the low half has wrapped, or the high half has yet to leave 0.
                match rise {
                    _ if rise < -HALF / 2 => rise + HALF,
                    _ if HALF - rise <= self.window.min(1 << 14).into() => rise - HALF,
                    _ => rise,
                }
            }
            Rule::Halves { .. } | Rule::Ticked(_) => self.unwrapped(rise, values, 1),
            Rule::Nested { rate, .. } => {
                let inner = self.in_steps(i128::from(to.minor) - i128::from(from.minor));
                if rise == 0 {
                    return inner;
                }
                let span = match rate.is_given() {
                    true => rate.span(),
                    false => rate.span().max((to.minor / self.step).saturating_add(1)),
                };
                let span = i128::from(span.min(1 << 32));
                self.unwrapped(rise * span + inner, values * span, 1)
            }
        }
    }

    /// A rise on a counter of so many `values`, the way round that [`Counter::step`] would take it.
    #[inline]
    fn unwrapped(&self, rise: i128, values: i128, step: u64) -> i128 {
        if 0 <= rise && rise <= values / 4 {
            return rise;
        }
        let ahead = rise.rem_euclid(values);
        let furthest_behind = match self.counter().can_jump {
            true => (values - 1) / 2,
            false => i128::from(step) * i128::from(self.window) + i128::from(step / 2),
        };
        match values - ahead <= furthest_behind {
            true => ahead - values,
            false => ahead,
        }
    }

    #[inline]
    fn in_steps(&self, rise: i128) -> i128 {
        match i128::from(self.step) {
            1 => rise,
            step => (rise + step / 2).div_euclid(step),
        }
    }

    /// The frames in a second, if this packet's number is too far past them to be believed.
    #[inline]
    pub(in crate::place) fn exceeded_rate(&self, counters: &Counters) -> Option<u64> {
        match &self.rule {
            Rule::Nested { rate, .. } if rate.rules_out(counters.minor / self.step) => {
                Some(rate.span())
            }
            _ => None,
        }
    }

    /// Whether the time between two packets is the usual step. `None` unless their packet count
    /// shows that one follows the other.
    #[inline]
    pub(in crate::place) fn keeps_rate(&self, from: &Counters, to: &Counters) -> Option<bool> {
        match &self.rule {
            Rule::Timed(clock) => clock.keeps_rate(from, to),
            Rule::Ticked(ticks) => ticks.keeps_rate(from, to),
            _ => None,
        }
    }

    /// Whether the time since the source's highest packet skips part of a packet.
    #[inline]
    pub(in crate::place) fn skips_part(&self, to: &Counters, source: usize) -> bool {
        matches!(&self.rule, Rule::Ticked(ticks)
            if self.latest(source).is_some_and(|from| ticks.skips_part(from, to)))
    }

    /// Whether the counter has gone from the `highest` key to about where a sender's starts, which
    /// an outage seldom does by chance.
    pub(in crate::place) fn is_back_at_start(&self, counters: &Counters, highest: u64) -> bool {
        let before = match (&self.rule, self.anchor) {
            (Rule::Plain, _) => highest & self.max,
            (Rule::Stepped, Some((anchor, _))) => anchor.major,
            (Rule::Ticked(ticks), Some((anchor, _)))
                if !ticks.bears_out_count(&anchor, counters, self.max) =>
            {
                anchor.major
            }
            _ => return false,
        };
        let (range, now) = (self.range(), counters.major);
        // A short outage near the counter's end leads there too.
        let is_far = now < before && before < self.max - self.max / 16;
        range >= 4095 && is_far && now / self.step <= (range / 16_384).clamp(1, 64)
    }

    /// The key of the source's first packet since its rate has changed. `change` has the picoseconds
    /// since then, and how many times as long a packet now takes.
    pub(in crate::place) fn key_across(
        &self,
        (counters, source): (&Counters, usize),
        change: (f64, f64),
    ) -> Option<u64> {
        let (Rule::Timed(clock), Some((from, key))) = (&self.rule, &self.latest[source]) else {
            return None;
        };
        Some(key.wrapping_add(clock.steps_across((from, counters), change)?))
    }

    /// Those of the source's highest packet. In a frame, the minor one is its number there.
    #[inline]
    pub(in crate::place) fn latest(&self, source: usize) -> Option<&Counters> {
        self.latest[source].as_ref().map(|(counters, _)| counters)
    }

    /// Whether this packet leaves the first second, whose last frames are all that shows the rate.
    #[inline]
    pub(in crate::place) fn leaves_first_second(&self, counters: &Counters) -> bool {
        let is_first = matches!(
            &self.rule,
            Rule::Nested { rate, first_used: None, .. } if !rate.is_stated() && !rate.is_confirmed()
        );
        is_first
            && self
                .anchor
                .is_some_and(|(anchor, _)| anchor.major != counters.major)
    }

    /// Gives the first packet to be asked about a key, so that others can be compared with it.
    #[inline]
    pub(in crate::place) fn anchor_once(&mut self, counters: &Counters) {
        if self.anchor.is_none() {
            self.start_at(counters);
        }
    }

    pub(in crate::place) fn start_at(&mut self, counters: &Counters) {
        match &mut self.rule {
            Rule::Halves { has_high_half } => *has_high_half = counters.major >= HALF as u64,
            Rule::Ticked(ticks) => ticks.begin_again(),
            _ => {}
        }
        self.anchor = Some((*counters, self.first_key(counters)));
        self.anchor_source = 0;
        self.latest.fill(None);
    }

    /// Learns from a packet that has been placed, by itself or as the last that `ends_run`.
    #[inline]
    pub(in crate::place) fn note(
        &mut self,
        counters: &Counters,
        key: u64,
        source: usize,
        ends_run: bool,
    ) {
        let Some((anchor, highest)) = &mut self.anchor else {
            return;
        };
        let steps = key.wrapping_sub(*highest) as i64;
        let latest = &mut self.latest[source];
        let own_steps = latest.map_or(1, |(_, own)| key.wrapping_sub(own) as i64);
        match &mut self.rule {
            Rule::Halves { has_high_half } => *has_high_half |= counters.major >= HALF as u64,
            Rule::Nested {
                rate, first_used, ..
            } => {
                let inner = counters.minor / self.step;
                if counters.major != anchor.major && first_used.is_none() {
                    *first_used = Some(rate.span());
                }
                // An inner counter may start at 1.
                if rate.is_given() && inner > rate.span() {
                    let span = rate.span();
                    self.warning = Some(Warning::SpanTooShort { inner, span });
                }
                rate.note(counters.major, inner);
            }
            Rule::Timed(clock) => {
                if steps > 0 {
                    clock.note_second(anchor, counters, steps as u64);
                }
                if let (Some((from, _)), 1..) = (&latest, own_steps)
                    && !clock.note_rise(from, counters, own_steps as u64, ends_run)
                {
                    self.warning.get_or_insert(Warning::TimeJumps);
                }
            }
            Rule::Ticked(ticks) => {
                if let (Some((from, _)), 1..) = (&latest, own_steps) {
                    if (from.major.wrapping_add(own_steps as u64) ^ counters.major) & self.max != 0
                    {
                        self.warning.get_or_insert(Warning::TicksJump);
                    }
                    ticks.note((from, counters), source, ends_run);
                }
            }
            _ => {}
        }
        let is_later_part = own_steps == 0
            && matches!(self.rule, Rule::Stepped)
            && latest.is_some_and(|(own, _)| counters.minor > own.minor);
        if own_steps > 0 || is_later_part {
            *latest = Some((*counters, key));
        }
        if steps > 0 || (steps == 0 && source < self.anchor_source) {
            (*anchor, *highest, self.anchor_source) = (*counters, key, source);
        }
    }

    pub(in crate::place) fn warning(&self) -> Option<Warning> {
        match self.rule {
            Rule::Nested {
                ref rate,
                first_used: Some(used),
                ..
            } if !rate.bears_out(used) => Some(Warning::RateGuessed { used }),
            Rule::Timed(ref clock) if clock.has_guessed_a_second() => Some(Warning::SecondGuessed),
            _ => self.warning,
        }
    }
}
