//! Timestamps beside a packet counter. They show samples that the sender never put in a packet.

use crate::format::{Advance, Counters};

/// A count that goes on by no more than this is the same one, even if its clock has been set back.
const REACH: i128 = 64;

#[derive(Debug, Clone)]
pub(in crate::place) struct Ticks {
    /// From one packet to the next: usually, and for each source the last time.
    step: u64,
    last: Vec<u64>,
    /// The most ticks that a source has gone on by at once, since the count began.
    longest_rise: u64,
}

impl Ticks {
    pub(in crate::place) fn new(step: u64) -> Self {
        Self {
            step,
            last: vec![step],
            longest_rise: 0,
        }
    }

    /// Whether the time between two packets is that of their counts,  which go up to `max`.
    pub(super) fn bears_out_count(&self, from: &Counters, to: &Counters, max: u64) -> bool {
        let steps = to
            .minor
            .wrapping_sub(from.minor)
            .saturating_add(self.step / 2)
            / self.step;
        (from.major.wrapping_add(steps) ^ to.major) & max == 0
    }

    pub(super) fn begin_again(&mut self) {
        self.longest_rise = 0;
    }

    pub(super) fn set_sources(&mut self, sources: usize) {
        self.last = vec![self.step; sources];
    }

    /// The rise in time from a packet to the very next, if both have a timestamp.
    pub(in crate::place) fn rise(from: &Counters, to: &Counters) -> Option<u64> {
        let is_next = to.major == from.major.wrapping_add(1) && from.count & to.count == 1;
        (to.minor.checked_sub(from.minor)).filter(|&rise| is_next && rise > 0)
    }

    /// Whether the time from a packet to the very next is the usual one.
    #[inline]
    pub(super) fn keeps_rate(&self, from: &Counters, to: &Counters) -> Option<bool> {
        Self::rise(from, to).map(|rise| rise == self.step)
    }

    /// Whether samples are skipped between two packets that are not whole packets' worth.
    #[inline]
    pub(super) fn skips_part(&self, from: &Counters, to: &Counters) -> bool {
        let time = (to.minor.checked_sub(from.minor)).filter(|_| from.count & to.count == 1);
        time.is_some_and(|time| {
            time > self.step && (2..self.step - 1).contains(&(time % self.step))
        })
    }

    /// How many keys apart two packets are that a counter of so many `values` has `counted` apart.
    #[inline]
    pub(super) fn steps(
        &self,
        (from, to): (&Counters, &Counters),
        source: usize,
        counted: i128,
        values: i128,
    ) -> i128 {
        let time = i128::from(to.minor.wrapping_sub(from.minor) as i64);
        // The same rise twice is another rate, and no second gap.
        if from.count & to.count != 1 || time == counted * i128::from(self.last[source]) {
            return counted;
        }
        let step = i128::from(self.step);
        // Part of a packet takes a key too, which stands for its fill. One tick may be rounding.
        let timed = time.signum() * ((time.abs() + (step - 2).max(0)) / step);
        let is_further = match counted.signum() {
            // No outage takes the time back, so the count has gone the other way round.
            1 if time < 0 && counted > REACH => return counted - values,
            1 => timed > counted,
            // It may have been overtaken across an overflow. A new run's rate may be any.
            -1 => timed < counted && -time <= i128::from(self.longest_rise) - counted * step,
            _ => false,
        };
        match is_further || (timed - counted) % values == 0 {
            true => timed,
            false => counted,
        }
    }

    /// Learns from one source's last two packets, or from a predicted run that ends with `to`.
    pub(super) fn note(
        &mut self,
        (from, to): (&Counters, &Counters),
        source: usize,
        ends_run: bool,
    ) {
        let rise = if ends_run {
            Some(self.step)
        } else {
            self.longest_rise = self.longest_rise.max(to.minor.saturating_sub(from.minor));
            Self::rise(from, to)
        };
        if let Some(rise) = rise
            && std::mem::replace(&mut self.last[source], rise) == rise
        {
            self.step = rise;
        }
    }

    pub(super) fn advance(&self) -> Option<Advance> {
        (self.last[0] == self.step).then_some(Advance::Ticked(self.step))
    }
}
