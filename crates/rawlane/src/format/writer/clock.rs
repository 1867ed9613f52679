//! Timestamps that rise by a fraction, and stay exact however long the stream is.

/// So many ticks in so many steps.
#[derive(Debug, Clone, Copy)]
pub(in crate::format) struct Clock {
    whole: u64,
    rest: u64,
    steps: u64,
}

/// A clock's reading. It wraps.
#[derive(Debug, Clone, Copy)]
pub(in crate::format) struct Time {
    pub ticks: u64,
    rest: u64,
}

impl Clock {
    /// `steps` is from 1 to 2^63.
    pub(in crate::format) fn new(ticks: u128, steps: u64) -> Self {
        let (whole, rest) = (ticks / u128::from(steps), ticks % u128::from(steps));
        Self {
            whole: whole as u64,
            rest: rest as u64,
            steps,
        }
    }

    /// The same clock, read only at every so many steps.
    pub(in crate::format) fn every(self, steps: u64) -> Self {
        let Time { ticks, rest } = self.at(steps);
        Self {
            whole: ticks,
            rest,
            ..self
        }
    }

    #[inline]
    pub(in crate::format) fn at(&self, steps: u64) -> Time {
        let (ticks, rest) = self.exactly(steps);
        Time {
            ticks: ticks as u64,
            rest,
        }
    }

    /// For a clock that reads `start` at step 0 and begins again at `period`: the periods that have
    /// passed, and the time within this one.
    #[inline]
    pub(in crate::format) fn in_period(&self, steps: u64, start: u64, period: u64) -> (u64, Time) {
        let (ticks, rest) = self.exactly(steps);
        let ticks = ticks + u128::from(start);
        let periods = (ticks / u128::from(period)) as u64;
        let ticks = (ticks as u64).wrapping_sub(periods.wrapping_mul(period));
        (periods, Time { ticks, rest })
    }

    #[inline]
    fn exactly(&self, steps: u64) -> (u128, u64) {
        let whole = u128::from(self.whole) * u128::from(steps);
        if self.rest == 0 {
            return (whole, 0);
        }
        let (rest, all) = (
            u128::from(self.rest) * u128::from(steps),
            u128::from(self.steps),
        );
        (whole + rest / all, (rest % all) as u64)
    }

    #[inline(always)]
    pub(in crate::format) fn step(&self, time: &mut Time) {
        time.ticks = time.ticks.wrapping_add(self.whole);
        time.rest += self.rest;
        if time.rest >= self.steps {
            time.rest -= self.steps;
            time.ticks = time.ticks.wrapping_add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stepping_agrees_with_reading_the_clock_far_into_a_stream() {
        // 256 samples at 30.72 MHz, in picoseconds.
        let clock = Clock::new(256_000_000_000_000, 30_720_000);
        let year = 120_000 * 365 * 86_400;
        let (seconds, mut time) = clock.in_period(year, 5, 1_000_000_000_000);
        assert_eq!((seconds, time.ticks), (365 * 86_400, 5));
        for packet in 1..100 {
            clock.step(&mut time);
            assert_eq!(time.ticks, 5 + packet * 25_000_000 / 3);
        }
        assert_eq!(clock.every(3).at(2).ticks, 50_000_000);
    }
}
