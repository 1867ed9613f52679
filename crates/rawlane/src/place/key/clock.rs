//! Timestamps, in seconds and a fraction, as steps from one packet to the next.

use std::ops::RangeInclusive;

use crate::format::{Advance, Counters, Fraction};

pub(super) const COUNTS: u64 = 16;
const PICOSECONDS: f64 = 1e12;
/// Longer rises are outages, which say little about the step.
const MAX_TELLING_STEPS: f64 = 64.0;
/// A step that is off by this share is another rate.
const RATE_TOLERANCE: f64 = 1.0 / 16.0;
/// So many samples show another rate, or another run.
const RUN: usize = 16;

#[derive(Debug, Clone)]
pub(in crate::place) struct Clock {
    fraction: Fraction,
    /// Ticks in a second. It stays 0 where they never start again.
    ticks_per_second: f64,
    /// What it was taken to be when the first second was left, and whether that is sure.
    first_second: Option<(f64, bool)>,
    /// The time and the steps that the step is the mean of.
    elapsed: f64,
    steps: f64,
    /// Whether the packet count overrules short rises, which packets of another size would bend.
    follows_count: bool,
    /// Whether the packet count agreed with the first timestamps.
    has_count: bool,
}

fn count_ahead(from: &Counters, to: &Counters) -> u64 {
    to.count.wrapping_sub(from.count) % COUNTS
}

fn difference(from: u64, to: u64) -> f64 {
    to.wrapping_sub(from) as i64 as f64
}

/// How many of these samples come before the time goes back for good, as a later run's may.
fn of_first_run(samples: &[Counters]) -> usize {
    let time = |counters: &Counters| (counters.major, counters.minor);
    let goes_back = |around: &[Counters]| {
        let (before, after) = around.split_at(RUN / 2);
        // Either side may have a stray, or a packet that is out of order.
        let mut before: [_; RUN / 2] = std::array::from_fn(|at| time(&before[at]));
        before.sort_unstable();
        after.iter().all(|one| time(one) < before[1])
    };
    let end = samples.windows(RUN).position(goes_back);
    end.map_or(samples.len(), |at| at + RUN / 2 - 1)
}

/// How many of these steps come before another rate, which is a segment of its own.
fn at_first_rate(steps: &[f64]) -> Option<usize> {
    let is_like = |one: f64, other: f64| (one / other - 1.0).abs() < RATE_TOLERANCE;
    let (first, later) = steps.split_at_checked(RUN / 2)?;
    (first.iter().all(|&step| is_like(step, steps[0]))).then_some(())?;
    let is_other = |next: &[f64]| {
        (next.iter()).all(|&step| is_like(step, next[0]) && !is_like(step, steps[0]))
    };
    let other = RUN / 2 + later.windows(RUN - 1).position(is_other)?;
    let last = (steps[..other].iter()).rposition(|&step| is_like(step, steps[0]))?;
    Some(last + 1)
}

impl Clock {
    /// From one source's samples, as they came. `None` if their timestamps cannot number them.
    pub(in crate::place) fn learn(
        fraction: Fraction,
        mut samples: Vec<Counters>,
        given_step: Option<u64>,
        overrules_count: bool,
    ) -> Option<Self> {
        let mut clock = Self {
            fraction,
            ticks_per_second: 0.0,
            first_second: None,
            // A weight that no stream can shift.
            elapsed: given_step.unwrap_or(1) as f64 * 1e18,
            steps: 1e18,
            follows_count: !overrules_count,
            has_count: false,
        };
        samples.truncate(of_first_run(&samples));
        samples.sort_unstable_by_key(|counters| (counters.major, counters.minor, counters.count));
        samples.dedup();
        if given_step.is_some() {
            return Some(clock.with_seconds_of(&samples));
        }
        let pairs = samples.iter().zip(samples.iter().skip(1));
        let mut rises: Vec<_> = pairs
            .filter(|(from, to)| fraction == Fraction::Picoseconds || from.major == to.major)
            .map(|(from, to)| (clock.between(from, to), count_ahead(from, to)))
            .collect();
        let counts = rises.iter().any(|&(_, count)| count > 0);
        let per_packet = |&(time, count): &(f64, u64)| match count {
            0 if counts => time / COUNTS as f64,
            _ => time / count.max(1) as f64,
        };
        let mut steps: Vec<_> = rises.iter().map(per_packet).collect();
        steps.truncate(at_first_rate(&steps).unwrap_or(usize::MAX));
        rises.truncate(steps.len());
        steps.sort_unstable_by(f64::total_cmp);
        // Loss only lengthens rises, so the step is among the short ones.
        let step = *steps.get(steps.len() / 4).filter(|&&step| step > 0.0)?;

        (clock.elapsed, clock.steps) = (0.0, 0.0);
        let mut agreeing = 0;
        for &(time, count) in &rises {
            let steps = (time / step).round();
            agreeing += usize::from(steps as u64 % COUNTS == count);
            if (1.0..=MAX_TELLING_STEPS).contains(&steps) {
                clock.elapsed += time;
                clock.steps += steps;
            }
        }
        clock.has_count = 10 * agreeing >= 9 * rises.len();
        (clock.steps > 0.0 && (overrules_count || clock.has_count))
            .then(|| clock.with_seconds_of(&samples))
    }

    fn with_seconds_of(mut self, samples: &[Counters]) -> Self {
        for pair in samples
            .windows(2)
            .filter(|pair| pair[0].major + 1 == pair[1].major)
        {
            self.ticks_per_second = self.per_second(&pair[0], &pair[1]);
        }
        self
    }

    pub(super) fn has_guessed_a_second(&self) -> bool {
        let is_wrong = |ticks: f64| (ticks - self.ticks_per_second).abs() >= self.step() / 2.0;
        (self.first_second).is_some_and(|(ticks, is_sure)| !is_sure || is_wrong(ticks))
    }

    #[inline]
    pub(super) fn step(&self) -> f64 {
        self.elapsed / self.steps
    }

    #[inline]
    pub(super) fn between(&self, from: &Counters, to: &Counters) -> f64 {
        let seconds = difference(from.major, to.major);
        seconds * self.per_second(from, to) + difference(from.minor, to.minor)
    }

    #[inline]
    fn per_second(&self, from: &Counters, to: &Counters) -> f64 {
        let (earlier, later) = match self.fraction {
            Fraction::Picoseconds => return PICOSECONDS,
            Fraction::Ticks if to.major == from.major + 1 => (from, to),
            Fraction::Ticks if from.major == to.major + 1 => (to, from),
            Fraction::Ticks if self.first_second.is_some() || to.major == from.major => {
                return self.ticks_per_second;
            }
            // Ticks that have started again show that a second has at least so many.
            Fraction::Ticks if to.major > from.major && to.minor <= from.minor => {
                return self.ticks_per_second.max(from.minor as f64 + self.step());
            }
            Fraction::Ticks => return self.ticks_per_second,
        };
        // The count shows how long a second is. Loss can only make it seem shorter.
        let steps = (count_ahead(earlier, later) + COUNTS - 1) % COUNTS + 1;
        let seeming = steps as f64 * self.step() - difference(earlier.minor, later.minor);
        self.ticks_per_second.max(seeming)
    }

    #[inline]
    pub(super) fn steps(&self, from: &Counters, to: &Counters) -> i64 {
        let time = self.between(from, to);
        let (steps, count) = ((time / self.step()).round() as i64, count_ahead(from, to));
        let count_decides = match self.follows_count {
            true => steps < COUNTS as i64,
            false => steps == 0 && count == 1,
        };
        match time > 0.0 && count > 0 && self.has_count && count_decides {
            true => count as i64,
            false => steps,
        }
    }

    /// The steps across a change of rate that was so long before `to`, if the count bears them out.
    pub(super) fn steps_across(
        &self,
        (from, to): (&Counters, &Counters),
        (since, slowdown): (f64, f64),
    ) -> Option<u64> {
        let before = self.between(from, to) - since;
        let steps = ((before + since / slowdown) / self.step()).round() as u64;
        let is_counted = self.has_count && steps % COUNTS == count_ahead(from, to);
        (before > self.step() / 2.0 && is_counted && steps <= u32::MAX.into()).then_some(steps)
    }

    /// Rises that are within this share of the step.
    fn rises(&self, share: f64) -> RangeInclusive<u64> {
        let (step, margin) = (self.step(), self.step() * share);
        (step - margin).ceil().max(1.0) as u64..=(step + margin) as u64
    }

    /// Whether `to` is beyond doubt the packet after `from`.
    #[inline]
    pub(super) fn is_next(&self, from: &Counters, to: &Counters) -> bool {
        from.major == to.major
            && (!self.has_count || count_ahead(from, to) == 1)
            && self.rises(0.2).contains(&to.minor.wrapping_sub(from.minor))
    }

    #[inline]
    pub(super) fn keeps_rate(&self, from: &Counters, to: &Counters) -> Option<bool> {
        let is_next = self.has_count && count_ahead(from, to) == 1;
        let is_timed = self.fraction == Fraction::Picoseconds || from.major == to.major;
        (is_next && is_timed).then_some(())?;
        // The count cannot tell one step from seventeen.
        let (time, round) = (self.between(from, to), self.step() * COUNTS as f64);
        let rounds = ((time - self.step()) / round).round();
        let error = (time - self.step() - rounds * round).abs();
        let is_whole = error <= (self.step() * RATE_TOLERANCE).max(1.0);
        (!is_whole || rounds == 0.0).then_some(is_whole)
    }

    /// It allows less than [`Self::is_next`] does, as the step is still being refined.
    pub(super) fn advance(&self) -> Option<Advance> {
        let (rise, counts) = (self.rises(1.0 / 16.0), self.has_count);
        // The count is all that shows how many ticks a second has.
        let needs_count = self.fraction == Fraction::Ticks && !counts;
        (!rise.is_empty() && !needs_count).then_some(Advance::Time { rise, counts })
    }

    /// Learns from a rise of the stream's highest key by so many steps.
    #[inline]
    pub(super) fn note_second(&mut self, from: &Counters, to: &Counters, steps: u64) {
        if self.fraction == Fraction::Ticks && to.major != from.major {
            let ticks = self.per_second(from, to);
            // A rate of whole kilohertz is no accident, nor is one that a later second bears out.
            let is_sure = to.major == from.major + 1 && (ticks.round() as u64).is_multiple_of(1000);
            match &mut self.first_second {
                Some((_, is_sure)) => *is_sure |= steps == 1,
                None => self.first_second = Some((ticks, is_sure)),
            }
            self.ticks_per_second = ticks;
        }
    }

    /// Learns from one source's rise of so many steps, and tells whether the packet count bears it
    /// out. All the packets between have come if it `is_run`.
    #[inline]
    pub(super) fn note_rise(
        &mut self,
        from: &Counters,
        to: &Counters,
        steps: u64,
        is_run: bool,
    ) -> bool {
        let time = self.between(from, to);
        let is_regular = (time / self.step() - steps as f64).abs() < 0.25;
        if is_run || (is_regular && steps as f64 <= MAX_TELLING_STEPS) {
            self.elapsed += time;
            self.steps += steps as f64;
        }
        !self.has_count || steps % COUNTS == count_ahead(from, to)
    }
}
