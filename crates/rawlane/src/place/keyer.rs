//! From the numbers in a packet to the key of its row.
//!
//! A plain counter is its own key. Any other key is measured from the *anchor*, the packet with the
//! highest key so far, so that neither wraps nor inexact steps add up.

mod clock;
mod rate;

pub(super) use clock::Clock;
pub(super) use rate::Rate;

use super::counter::Counter;
use super::warning::Warning;
use crate::layout::{Keying, Layout, Mark};

const HALF: i128 = 1 << 16;

#[derive(Debug, Clone)]
enum Rule {
    Plain,
    /// VITA 49's packet count, where its timestamps are of no use.
    Count,
    /// The same for several sources, with each one's highest key. Four bits cannot span their lag.
    Counts(Vec<Option<(u64, u64)>>),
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
pub(super) struct Lessons {
    pub step: Option<u64>,
    pub highest_frame: Option<u64>,
    pub rate: Option<Rate>,
    pub has_rolled_over: bool,
    pub clock: Option<Clock>,
}

#[derive(Debug, Clone)]
pub(super) struct Keyer {
    rule: Rule,
    /// The highest value of the major counter.
    max: u64,
    step: u64,
    /// In rows.
    pub window: u64,
    anchor: Option<(Mark, u64)>,
    warning: Option<Warning>,
}

impl Keyer {
    pub(super) fn new(layout: &Layout, lessons: Lessons) -> Self {
        let (rule, max) = match (layout.keying(), lessons.clock) {
            (Keying::Plain { max }, _) => (Rule::Plain, max),
            (Keying::Arrival, _) => (Rule::Plain, u64::MAX),
            (Keying::Stepped { max }, _) => (Rule::Stepped, max),
            (Keying::Framed { max }, _) => (Rule::Stepped, lessons.highest_frame.unwrap_or(max)),
            (Keying::Halves, _) => {
                let has_high_half = false;
                (Rule::Halves { has_high_half }, u32::MAX.into())
            }
            (Keying::Nested { max }, _) => {
                let rate = lessons.rate.unwrap_or_else(|| Rate::new(layout.span, None));
                let rule = Rule::Nested {
                    is_absolute: rate.is_stated() || lessons.has_rolled_over,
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
            step: layout.step.or(lessons.step).unwrap_or(1),
            window: 0,
            anchor: None,
            warning: lessons.step.map(|step| Warning::StepLearned { step }),
        }
    }

    pub(super) fn set_sources(&mut self, sources: usize) {
        if let (Rule::Count, 2..) = (&self.rule, sources) {
            (self.rule, self.max) = (Rule::Counts(vec![None; sources]), u64::MAX);
        }
    }

    /// The highest key before the stream's counters come round again.
    pub(super) fn range(&self) -> u64 {
        match &self.rule {
            Rule::Stepped => self.max / self.step,
            Rule::Nested { rate, .. } if rate.is_given() => {
                (self.max.saturating_add(1).saturating_mul(rate.span())) - 1
            }
            _ => self.max,
        }
    }

    pub(super) fn counter(&self) -> Counter {
        let max = match self.rule {
            Rule::Plain | Rule::Count => self.max,
            _ => u64::MAX,
        };
        Counter::new(max, self.range(), self.window)
    }

    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        matches!(self.rule, Rule::Plain)
    }

    #[inline]
    pub(super) fn key(&self, mark: &Mark, source: usize) -> u64 {
        match (&self.rule, &self.anchor) {
            (Rule::Plain, _) => mark.major,
            (Rule::Count, _) | (_, None) => self.first_key(mark),
            (Rule::Counts(highest), Some((anchor, key))) => {
                let own = highest[source].map(|own| (own, clock::COUNTS / 4));
                let ((count, key), behind) =
                    own.unwrap_or(((anchor.count, *key), clock::COUNTS / 2));
                let ahead = mark.count.wrapping_sub(count).wrapping_add(behind) % clock::COUNTS;
                key.wrapping_add(ahead).wrapping_sub(behind)
            }
            (_, Some((anchor, key))) => key.wrapping_add(self.distance(anchor, mark) as u64),
        }
    }

    fn first_key(&self, mark: &Mark) -> u64 {
        match &self.rule {
            Rule::Plain | Rule::Halves { .. } => mark.major,
            Rule::Count | Rule::Counts(_) | Rule::Timed(_) => mark.count,
            Rule::Stepped => mark.major / self.step,
            Rule::Nested {
                rate, is_absolute, ..
            } => {
                let span = if *is_absolute { rate.span() } else { 0 };
                (mark.major.wrapping_mul(span)).wrapping_add(mark.minor / self.step)
            }
        }
    }

    #[inline]
    fn distance(&self, from: &Mark, to: &Mark) -> i128 {
        let rise = i128::from(to.major) - i128::from(from.major);
        let values = i128::from(self.max) + 1;
        match &self.rule {
            Rule::Plain | Rule::Count | Rule::Counts(_) => rise,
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
            Rule::Halves { .. } => self.unwrapped(rise, values, 1),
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
    pub(super) fn exceeded_rate(&self, mark: &Mark) -> Option<u64> {
        match &self.rule {
            Rule::Nested { rate, .. } if rate.rules_out(mark.minor / self.step) => {
                Some(rate.span())
            }
            _ => None,
        }
    }

    /// Whether this packet leaves the first second, whose last frames are all that shows the rate.
    #[inline]
    pub(super) fn leaves_first_second(&self, mark: &Mark) -> bool {
        let is_first = matches!(
            self.rule,
            Rule::Nested {
                is_absolute: false,
                first_used: None,
                ..
            }
        );
        is_first
            && self
                .anchor
                .is_some_and(|(anchor, _)| anchor.major != mark.major)
    }

    /// Gives the first packet to be asked about a key, so that others can be compared with it.
    #[inline]
    pub(super) fn anchor_once(&mut self, mark: &Mark) {
        if self.anchor.is_none() {
            self.start_at(mark);
        }
    }

    pub(super) fn start_at(&mut self, mark: &Mark) {
        if let Rule::Halves { has_high_half } = &mut self.rule {
            *has_high_half = mark.major >= HALF as u64;
        }
        self.anchor = Some((*mark, self.first_key(mark)));
    }

    /// Learns from a packet that has been placed.
    #[inline]
    pub(super) fn note(&mut self, mark: &Mark, key: u64, source: usize) {
        let Some((anchor, highest)) = &mut self.anchor else {
            return;
        };
        let steps = key.wrapping_sub(*highest) as i64;
        match &mut self.rule {
            Rule::Halves { has_high_half } => *has_high_half |= mark.major >= HALF as u64,
            Rule::Nested {
                rate, first_used, ..
            } => {
                let inner = mark.minor / self.step;
                if mark.major != anchor.major && first_used.is_none() {
                    *first_used = Some(rate.span());
                }
                // An inner counter may start at 1.
                if rate.is_given() && inner > rate.span() {
                    let span = rate.span();
                    self.warning = Some(Warning::SpanTooShort { inner, span });
                }
                rate.note(mark.major, inner);
            }
            Rule::Counts(highest) => {
                let higher = highest[source].filter(|&(_, own)| key.wrapping_sub(own) as i64 <= 0);
                highest[source] = higher.or(Some((mark.count, key)));
            }
            Rule::Timed(clock) if steps > 0 => {
                let is_borne_out = clock.advance(anchor, mark, steps as u64);
                self.warning = (self.warning).or((!is_borne_out).then_some(Warning::TimeJumps));
            }
            _ => {}
        }
        if steps > 0 {
            (*anchor, *highest) = (*mark, key);
        }
    }

    pub(super) fn warning(&self) -> Option<Warning> {
        match self.rule {
            Rule::Nested {
                ref rate,
                first_used: Some(used),
                ..
            } if used != rate.span() || rate.is_rounded() => Some(Warning::RateGuessed { used }),
            Rule::Timed(ref clock) if clock.has_guessed_a_second() => Some(Warning::SecondGuessed),
            _ => self.warning,
        }
    }
}
