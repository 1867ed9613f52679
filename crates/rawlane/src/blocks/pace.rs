//! Holding a sender to a rate. Time is an argument.

use std::time::Duration;

use crate::{Error, Result};

/// After a longer pause, the lost time is not made up, as that would take a long burst.
const MAX_ARREARS: f64 = 0.02;

/// How fast to send.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Rate {
    /// Bits of payload. No header counts.
    BitsPerSecond(f64),
    /// Packets of any size.
    PacketsPerSecond(f64),
}

impl Rate {
    pub(super) fn packets_per_second(self, payload_len: usize) -> f64 {
        match self {
            Self::BitsPerSecond(bits) => bits / (8.0 * payload_len as f64),
            Self::PacketsPerSecond(packets) => packets,
        }
    }
}

#[derive(Debug)]
pub(super) struct Pacer {
    rate: Rate,
    /// When the next packet may go, in seconds on the caller's clock.
    due: Option<f64>,
}

impl Pacer {
    pub(super) fn new(rate: Rate) -> Result<Self> {
        let (Rate::BitsPerSecond(value) | Rate::PacketsPerSecond(value)) = rate;
        if !(value.is_finite() && value >= 0.001) {
            return Err(Error::invalid(format!(
                "cannot send at a rate of {value}; give a positive one, such as 10G or 250kpps, or \
                 none for full speed"
            )));
        }
        Ok(Self { rate, due: None })
    }

    /// Books as many of `most` packets as are due at `now`. If none is, tells how long to wait.
    #[inline]
    pub(super) fn take(
        &mut self,
        now: Duration,
        most: usize,
        payload_len: usize,
    ) -> std::result::Result<usize, Duration> {
        let now = now.as_secs_f64();
        let due = self.due.map_or(now, |due| due.max(now - MAX_ARREARS));
        if due > now {
            return Err(Duration::from_secs_f64(due - now));
        }
        let interval = self.rate.packets_per_second(payload_len).recip();
        // Where packets take no time the quotient is infinite or NaN, and `min` still gives `most`.
        let count = (1.0 + (now - due) / interval).min(most as f64).floor();
        self.due = Some(due + count * interval);
        Ok(count as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The packets sent in a second by a sender that oversleeps by `lag`.
    fn sent_in_a_second(rate: Rate, lag: Duration) -> usize {
        let mut pacer = Pacer::new(rate).unwrap();
        let (mut now, mut sent) = (Duration::ZERO, 0);
        while now < Duration::from_secs(1) {
            match pacer.take(now, 32, 1000) {
                Ok(count) => sent += count,
                Err(wait) => now += wait + lag,
            }
        }
        sent
    }

    #[test]
    fn oversleeping_does_not_lower_the_rate() {
        for lag in [Duration::from_micros(1), Duration::from_millis(1)] {
            let by_bits = sent_in_a_second(Rate::BitsPerSecond(1e9), lag);
            assert!((124_800..=125_001).contains(&by_bits), "{by_bits}");
            let by_packets = sent_in_a_second(Rate::PacketsPerSecond(500.0), lag);
            assert!((500..=501).contains(&by_packets), "{by_packets}");
        }
    }

    #[test]
    fn a_long_pause_causes_only_a_short_burst() {
        let mut pacer = Pacer::new(Rate::PacketsPerSecond(1000.0)).unwrap();
        assert_eq!(pacer.take(Duration::ZERO, 32, 0), Ok(1));
        let burst = pacer.take(Duration::from_secs(5), 1000, 0).unwrap();
        assert!((20..=21).contains(&burst), "{burst}");
    }

    #[test]
    fn empty_payloads_take_no_time_at_a_bit_rate() {
        let mut pacer = Pacer::new(Rate::BitsPerSecond(1.0)).unwrap();
        assert_eq!(pacer.take(Duration::ZERO, 32, 0), Ok(32));
    }

    #[test]
    fn a_rate_must_be_a_positive_number() {
        for value in [0.0, -1.0, 1e-300, f64::NAN, f64::INFINITY] {
            assert!(Pacer::new(Rate::BitsPerSecond(value)).is_err(), "{value}");
        }
    }
}
