//! Timestamps beside a packet counter. They show samples that the sender never put in a packet.

use crate::format::{Advance, Counters};

#[derive(Debug, Clone, Copy)]
pub(in crate::place) struct Ticks {
    /// From one packet to the next: usually, and the last time.
    step: u64,
    last: u64,
}

impl Ticks {
    pub(in crate::place) fn new(step: u64) -> Self {
        Self { step, last: step }
    }

    /// The rise in time from a packet to the very next, if both have a timestamp.
    pub(in crate::place) fn rise(from: &Counters, to: &Counters) -> Option<u64> {
        let is_next = to.major == from.major + 1 && from.count & to.count == 1;
        (to.minor.checked_sub(from.minor)).filter(|&rise| is_next && rise > 0)
    }

    /// How many keys apart two packets are that a counter of so many `values` has `counted` apart.
    #[inline]
    pub(super) fn steps(
        &self,
        from: &Counters,
        to: &Counters,
        counted: i128,
        values: i128,
    ) -> i128 {
        let time = i128::from(to.minor.wrapping_sub(from.minor) as i64);
        // The same rise twice is another rate, and no second gap.
        if from.count & to.count != 1 || time == counted * i128::from(self.last) {
            return counted;
        }
        let step = i128::from(self.step);
        let timed = time.signum() * ((time.abs() + step / 2) / step);
        let is_further = timed.signum() == counted.signum() && timed.abs() > counted.abs();
        match is_further || (timed - counted) % values == 0 {
            true => timed,
            false => counted,
        }
    }

    /// Learns from one source's last two packets, or from a predicted run that ends with `to`.
    pub(super) fn note(&mut self, from: &Counters, to: &Counters, ends_run: bool) {
        let rise = if ends_run {
            Some(self.step)
        } else {
            Self::rise(from, to)
        };
        if let Some(rise) = rise
            && std::mem::replace(&mut self.last, rise) == rise
        {
            self.step = rise;
        }
    }

    pub(super) fn advance(&self) -> Option<Advance> {
        (self.last == self.step).then_some(Advance::Ticked(self.step))
    }
}
