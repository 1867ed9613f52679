//! A sender's time of day, in nanoseconds since 1970, and waiting for it.

use std::time::{Duration, Instant, SystemTime};
use std::{hint, thread};

use crate::error::{Error, Result};

/// The last part of a wait for a stated time is spun, as a sleep may overshoot by this much.
const EXACT_SPIN: Duration = Duration::from_millis(2);

/// How long before their time packets are given to a card that keeps it. That is far within the four
/// seconds that its comparison reaches, and is how long it goes on after a cancellation.
pub(crate) const CARD_LEAD: u64 = 100_000_000;

/// Follows the system's clock, but not its steps since it was made.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Clock {
    instant: Instant,
    time: u64,
}

impl Clock {
    pub(crate) fn new() -> Self {
        // A stall between the two readings would shift every time, so the closest pair is taken.
        let read = |_| {
            let instant = Instant::now();
            let time = since_1970(SystemTime::now()).unwrap_or(0);
            (instant.elapsed(), Self { instant, time })
        };
        let pairs = [(); 3].map(read).into_iter();
        pairs.min_by_key(|pair| pair.0).expect("three readings").1
    }

    #[inline]
    pub(crate) fn now(&self) -> u64 {
        self.time + self.instant.elapsed().as_nanos() as u64
    }

    pub(crate) fn until(&self, time: u64) -> Duration {
        Duration::from_nanos(time.saturating_sub(self.now()))
    }

    /// Spins until `time` if that is near. Otherwise it sleeps towards it, for at most `longest`.
    pub(crate) fn approach(&self, time: u64, longest: Duration) {
        match self.until(time).checked_sub(EXACT_SPIN) {
            Some(sleep) => thread::sleep(sleep.min(longest)),
            None => {
                while self.now() < time {
                    hint::spin_loop();
                }
            }
        }
    }
}

pub(crate) fn since_1970(time: SystemTime) -> Result<u64> {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).ok();
    let nanoseconds = since.and_then(|since| i64::try_from(since.as_nanos()).ok());
    nanoseconds.map(i64::cast_unsigned).ok_or_else(|| {
        Error::invalid("cannot send at that time; give one in the years from 1970 to 2261")
    })
}
