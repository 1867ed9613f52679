//! Distances on a counter that wraps.

/// Below this many values, a counter comes round again before the packets after a jump can speak.
const FEWEST_VALUES_FOR_JUMPS: u64 = 256;
/// How near two keys are that count together, however narrow the window.
const MIN_REACH: u64 = 64;

#[derive(Debug, Clone, Copy)]
pub(in crate::place) struct Counter {
    /// The highest value: a power of two, less one.
    pub max: u64,
    /// How far behind the highest key a packet may be placed.
    pub window: u64,
    pub can_jump: bool,
}

/// Where a key lies from the highest so far.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::place) enum Step {
    Ahead(u64),
    Behind(u64),
    FarAhead(u64),
    FarBehind(u64),
}

/// How a packet relates to the count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::place) enum Jump {
    Ahead(u64),
    Behind(u64),
    OtherSession,
    /// It is within the window, perhaps only since it was held.
    Near,
}

impl Counter {
    /// `range` is less than `max` where keys are worked out from a counter that wraps sooner.
    pub(in crate::place) fn new(max: u64, range: u64, window: u64) -> Self {
        Self {
            max,
            window,
            can_jump: range >= FEWEST_VALUES_FOR_JUMPS - 1,
        }
    }

    #[inline]
    pub(in crate::place) fn step(&self, highest: u64, key: u64) -> Step {
        let ahead = key.wrapping_sub(highest) & self.max;
        let behind = highest.wrapping_sub(key) & self.max;
        if behind <= self.window {
            Step::Behind(behind)
        } else if ahead <= self.window + 1 || (!self.can_jump && ahead < FEWEST_VALUES_FOR_JUMPS) {
            Step::Ahead(ahead)
        } else if ahead <= behind {
            Step::FarAhead(ahead)
        } else {
            Step::FarBehind(behind)
        }
    }

    /// How far `key` is ahead of `from` (or behind, if negative), the shorter way round.
    pub(in crate::place) fn distance(&self, from: u64, key: u64) -> i64 {
        let unused_bits = self.max.leading_zeros();
        (key.wrapping_sub(from) << unused_bits) as i64 >> unused_bits
    }

    /// Whether two keys could be of one count.
    pub(in crate::place) fn is_near(&self, from: u64, key: u64) -> bool {
        self.distance(from, key).unsigned_abs() <= self.window.max(MIN_REACH)
    }

    pub(in crate::place) fn is_near_or_ahead(&self, from: u64, key: u64) -> bool {
        self.distance(from, key) > 0 || self.is_near(from, key)
    }

    pub(in crate::place) fn jump(&self, highest: u64, key: u64) -> Jump {
        match self.step(highest, key) {
            Step::FarAhead(by) => Jump::Ahead(by),
            Step::FarBehind(by) => Jump::Behind(by),
            Step::Ahead(_) | Step::Behind(_) => Jump::Near,
        }
    }

    /// `key` with the wraps of `highest`, which is near it.
    pub(in crate::place) fn unwrapped(&self, highest: u64, key: u64) -> u64 {
        match self.step(highest, key) {
            Step::Ahead(by) | Step::FarAhead(by) => highest.wrapping_add(by),
            Step::Behind(by) | Step::FarBehind(by) => highest.wrapping_sub(by),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_go_the_shorter_way_round() {
        let counter = Counter::new(0xffff, 0xffff, 10);
        assert_eq!(counter.step(0x3_ffff, 0), Step::Ahead(1));
        assert_eq!(counter.step(5, 5), Step::Behind(0));
        assert_eq!(counter.step(5, 0xfffb), Step::Behind(10));
        assert_eq!(counter.step(5, 0xfffa), Step::FarBehind(11));
        assert_eq!(counter.step(5, 16), Step::Ahead(11));
        assert_eq!(counter.step(5, 17), Step::FarAhead(12));
        assert_eq!(counter.distance(2, 0xffff), -3);
    }

    #[test]
    fn a_short_counter_takes_all_outside_the_window_as_ahead() {
        let counter = Counter::new(15, 15, 4);
        assert_eq!(counter.step(0, 11), Step::Ahead(11));
        assert_eq!(counter.step(0, 12), Step::Behind(4));
    }
}
