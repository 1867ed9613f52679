//! Holding a sender to a rate. Time is an argument.

use std::time::Duration;

use crate::error::{Error, Result};

/// After a longer pause, in seconds, the lost time is not made up. That keeps any five seconds
/// within 0.5% of the rate.
const MAX_ARREARS: f64 = 0.02;
/// Lost time is made up at this many times the rate.
const CATCH_UP: f64 = 1.25;
/// The seconds' worth that may go at once, which covers a sleep that overshoots.
const BURST: f64 = 0.001;
/// Or this share of the arrears, so that a sender that shares its core still keeps up.
const BURST_SHARE: f64 = 0.25;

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
    last_asked: Option<Duration>,
    /// In seconds' worth: how far it is behind the rate, and how much of that may go now. A packet
    /// goes when neither is negative.
    arrears: f64,
    allowance: f64,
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
        Ok(Self {
            rate,
            last_asked: None,
            arrears: 0.0,
            allowance: 0.0,
        })
    }

    /// Books as many of `most` packets as are due at `now`. If none is, tells how long to wait.
    #[inline]
    pub(super) fn take(
        &mut self,
        now: Duration,
        most: usize,
        payload_len: usize,
    ) -> std::result::Result<usize, Duration> {
        let last = self.last_asked.replace(now).unwrap_or(now);
        let elapsed = now.saturating_sub(last).as_secs_f64();
        self.arrears = MAX_ARREARS.min(self.arrears + elapsed);
        let burst = BURST.max(BURST_SHARE * self.arrears);
        self.allowance = burst.min(self.allowance + CATCH_UP * elapsed);
        let credit = self.arrears.min(self.allowance);
        if credit < 0.0 {
            let wait = -self.arrears.min(self.allowance / CATCH_UP);
            return Err(Duration::from_secs_f64(wait));
        }
        let interval = self.rate.packets_per_second(payload_len).recip();
        // Where packets take no time the quotient is infinite or NaN, and `min` still gives `most`.
        let count = (1.0 + credit / interval).min(most as f64).floor();
        self.arrears -= count * interval;
        self.allowance -= count * interval;
        Ok(count as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAYLOAD_LEN: usize = 1000;
    const MILLISECOND: Duration = Duration::from_millis(1);

    /// The packets in each millisecond of six seconds, a year into the run. `lag` says by how much
    /// a wait that ends at that time overshoots.
    fn sent_by_millisecond(rate: Rate, mut lag: impl FnMut(Duration) -> Duration) -> Vec<usize> {
        let year = Duration::from_secs(365 * 86_400);
        let (mut pacer, mut sent) = (Pacer::new(rate).unwrap(), vec![0; 6000]);
        let mut now = Duration::ZERO;
        while let Some(so_far) = sent.get_mut(now.as_millis() as usize) {
            match pacer.take(year + now, 512, PAYLOAD_LEN) {
                Ok(count) => *so_far += count,
                Err(wait) => now += wait + lag(now + wait),
            }
        }
        sent
    }

    /// The least and the most in so many milliseconds, as shares of what is due.
    fn extremes(sent: &[usize], milliseconds: usize, rate: Rate) -> (f64, f64) {
        let due = rate.packets_per_second(PAYLOAD_LEN) * milliseconds as f64 / 1000.0;
        let sums = (sent.windows(milliseconds)).map(|window| window.iter().sum::<usize>());
        let (least, most) = sums.fold((usize::MAX, 0), |(a, b), sum| (a.min(sum), b.max(sum)));
        (least as f64 / due, most as f64 / due)
    }

    #[test]
    fn any_five_seconds_are_within_half_a_percent() {
        let by_bits = [3.3e6, 1e9, 9.87e9, 4e11].map(Rate::BitsPerSecond);
        let by_packets = [200.0, 77_777.0].map(Rate::PacketsPerSecond);
        for rate in by_bits.into_iter().chain(by_packets) {
            for most_microseconds in [100, 1000, 6000] {
                let mut random = fastrand::Rng::with_seed(most_microseconds);
                let lag = |_| Duration::from_micros(random.u64(1..most_microseconds));
                let (least, most) = extremes(&sent_by_millisecond(rate, lag), 5000, rate);
                assert!(least > 0.995 && most < 1.005, "{rate:?}: {least} to {most}");
            }
        }
    }

    #[test]
    fn a_stall_is_made_up_without_a_long_burst() {
        let rate = Rate::BitsPerSecond(1e10);
        // The stall, the most milliseconds' worth that go in one, and the time that is given up.
        for (stall, burst, given_up) in [
            (0, 1.1, 0.0),
            (4, 2.3, 0.0),
            (19, 6.1, 0.0),
            (500, 6.3, 480.0),
        ] {
            let mut stall = Some(stall * MILLISECOND);
            let lag = |now| match now > 100 * MILLISECOND {
                true => stall.take().unwrap_or(MILLISECOND / 20),
                false => MILLISECOND / 20,
            };
            let sent = sent_by_millisecond(rate, lag);
            assert!(
                extremes(&sent, 1, rate).1 <= burst,
                "{:?}",
                extremes(&sent, 1, rate)
            );
            assert!(extremes(&sent, 20, rate).1 <= 1.51);
            let short_by = 6000.0 * (1.0 - extremes(&sent, 6000, rate).0);
            assert!((short_by - given_up).abs() < 0.2, "{short_by}");
        }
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
