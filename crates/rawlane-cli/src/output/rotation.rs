//! When a recording goes on in a new file.

use std::time::Duration;

/// Packets that are put in order step back in time a little. A clock that is set steps further.
const CLOCK_STEP: u64 = 1_000_000_000;

/// Decides where each file ends. Its times are in nanoseconds.
#[derive(Clone, Copy)]
pub struct Rotation {
    size: Option<u64>,
    period: Option<u64>,
    period_start: Option<u64>,
    silence: Option<u64>,
    last_arrival: Option<u64>,
}

/// The times of a row of packets, in nanoseconds since 1970.
#[derive(Clone, Copy, Default)]
pub struct Times {
    /// When the first and the last of them came.
    pub arrival: Option<(u64, u64)>,
    /// By the stream's own clock.
    pub own: Option<u64>,
}

impl Times {
    pub fn best(&self) -> Option<u64> {
        self.own.or(self.arrival.map(|(first, _)| first))
    }
}

impl Rotation {
    pub fn new(size: Option<u64>, period: Option<Duration>) -> Self {
        Self {
            size,
            period: period.map(|period| period.as_nanos() as u64),
            period_start: None,
            silence: None,
            last_arrival: None,
        }
    }

    pub fn after_silence(mut self, silence: Option<Duration>) -> Self {
        self.silence = silence.map(|silence| silence.as_nanos() as u64);
        self
    }

    /// For a file that gets `own` bytes whenever one of the full size gets `widest`.
    pub fn scaled(mut self, own: usize, widest: usize) -> Self {
        self.size =
            (self.size).map(|size| (u128::from(size) * own as u128 / widest as u128) as u64);
        self
    }

    pub fn is_on(&self) -> bool {
        self.is_sized() || self.is_timed()
    }

    pub fn is_sized(&self) -> bool {
        self.size.is_some()
    }

    pub fn is_timed(&self) -> bool {
        self.period.is_some() || self.silence.is_some()
    }

    pub fn is_too_long(&self, len: u64) -> bool {
        self.size.is_some_and(|size| len > size)
    }

    /// Whether a row that would bring the file to `len` bytes belongs in the next.
    pub fn is_due(&mut self, len: u64, times: Times) -> bool {
        self.begins_period(times) | self.ends_silence(times) | self.is_too_long(len)
    }

    /// The stream's own clock has its periods from 1970 on, and arrivals from the first one.
    fn begins_period(&mut self, times: Times) -> bool {
        let Some((period, time)) = self.period.zip(times.best()) else {
            return false;
        };
        let afresh = times.own.map_or(time, |_| time - time % period);
        let start = self.period_start.get_or_insert(afresh);
        let next_start = match time.checked_sub(*start) {
            Some(elapsed) => time - elapsed % period,
            None if *start - time > period.max(CLOCK_STEP) => afresh,
            None => *start,
        };
        std::mem::replace(start, next_start) != next_start
    }

    fn ends_silence(&mut self, times: Times) -> bool {
        let Some((silence, (first, last))) = self.silence.zip(times.arrival) else {
            return false;
        };
        (self.last_arrival.replace(last))
            .is_some_and(|before| first.saturating_sub(before) >= silence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due_at(times: fn(u64) -> Times) -> Vec<u64> {
        let mut rotation = Rotation::new(None, Some(Duration::from_secs(10)));
        let seconds = [103, 112, 113, 112, 122, 145, 152, 153, 55, 59, 60, 65];
        let due = |second: &u64| rotation.is_due(1, times(second * 1_000_000_000));
        seconds.into_iter().filter(due).collect()
    }

    #[test]
    fn periods_keep_their_phase_and_follow_a_clock_that_is_set_back() {
        let arrival = |time| Times {
            arrival: Some((time, time)),
            own: None,
        };
        assert_eq!(due_at(arrival), [113, 145, 153, 55, 65]);
        let own = |time| Times {
            arrival: Some((7, 7)),
            own: Some(time),
        };
        assert_eq!(due_at(own), [112, 122, 145, 152, 55, 60]);
    }
}
