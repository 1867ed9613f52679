//! A send queue's rate limit.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

/// In kbit/s.
pub const RATES: RangeInclusive<u32> = 1..=100_000_000;

pub struct Pacer {
    rate: u32,
    burst_len: u32,
    /// When the next frame may go.
    due: Instant,
}

impl Pacer {
    pub fn new(rate: u32, burst_len: u32) -> Self {
        Self {
            rate,
            burst_len,
            due: Instant::now(),
        }
    }

    fn time_for(&self, bytes: u64) -> Duration {
        const NS_PER_BYTE_AT_1_KBPS: u64 = 8_000_000;
        Duration::from_nanos((bytes * NS_PER_BYTE_AT_1_KBPS).div_ceil(self.rate.into()))
    }

    /// Ends an idle time, which earns one burst at most. A queue with work never forfeits time, so
    /// a device that is stepped late catches up.
    pub fn resume(&mut self) {
        let now = Instant::now();
        let credit = self.time_for(self.burst_len.into());
        self.due = self.due.max(now.checked_sub(credit).unwrap_or(now));
    }

    pub fn is_due(&self) -> bool {
        self.due <= Instant::now()
    }

    pub fn charge(&mut self, frame_len: usize) {
        self.due += self.time_for(frame_len as u64);
    }
}
