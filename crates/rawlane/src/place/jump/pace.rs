//! What the time says of a jump: whether a short counter has also wrapped, or the sender has begun again.

use crate::place::key::{Counter, Jump};
use crate::place::packet::Envelope;

/// Fewer keys show no pace.
const LEAST_KEYS: u64 = 16;
/// A sender's clock that moves by less has run on. One in 256 random starts would seem to.
const CLOCK_RUNS_ON: u32 = 1 << 24;
/// Video's timestamps may step back by a few frames.
const CLOCK_STEPS_BACK: u32 = 1 << 17;
/// An outage of up to this many nanoseconds is filled by default, whatever its size.
const FILLED_OUTAGE: u64 = 10_000_000_000;

/// How fast the keys have risen since the last jump.
#[derive(Debug, Clone, Copy, Default)]
pub(in crate::place) struct Pace {
    /// The first packet's key, and when it came.
    first: (u64, u64),
    clock: Option<Clock>,
}

/// The sender's own.
#[derive(Debug, Clone, Copy)]
struct Clock {
    first_key: u64,
    key: u64,
    timestamp: u32,
    /// Since `first_key`.
    ticks: i64,
}

/// The first packet after a jump.
#[derive(Debug, Clone, Copy)]
pub(in crate::place) struct After {
    pub envelope: Envelope,
    pub timestamp: Option<u32>,
    /// Whether its counter stands about where a sender's starts.
    pub is_at_start: bool,
}

impl Pace {
    pub(in crate::place) fn new(key: u64, time: u64) -> Self {
        let (first, clock) = ((key, time), None);
        Self { first, clock }
    }

    #[inline]
    pub(in crate::place) fn note_timestamp(&mut self, key: u64, timestamp: u32) {
        let clock = self.clock.get_or_insert(Clock {
            first_key: key,
            key,
            timestamp,
            ticks: 0,
        });
        let ticks = timestamp.wrapping_sub(clock.timestamp) as i32;
        clock.ticks = clock.ticks.saturating_add(ticks.into());
        (clock.key, clock.timestamp) = (key, timestamp);
    }

    /// How many keys would have been sent in the silence before this packet.
    fn keys_by_arrival(&self, highest: u64, envelope: &Envelope) -> Option<f64> {
        let (keys, last) = (
            highest.wrapping_sub(self.first.0),
            envelope.time - envelope.since_last,
        );
        let elapsed = last
            .checked_sub(self.first.1)
            .filter(|&elapsed| elapsed > 0)?;
        (keys as i64 >= LEAST_KEYS as i64)
            .then(|| keys as f64 * envelope.since_last as f64 / elapsed as f64)
    }

    /// How far the sender's clock has moved, and how many keys past `highest` that stands for.
    fn keys_by_clock(&self, highest: u64, timestamp: Option<u32>) -> Option<(u32, f64)> {
        let clock = self.clock.filter(|clock| clock.ticks > 0)?;
        let (keys, ticks) = (
            clock.key.wrapping_sub(clock.first_key),
            timestamp?.wrapping_sub(clock.timestamp),
        );
        let since_noted = keys as f64 * f64::from(ticks) / clock.ticks as f64;
        let is_telling = keys >= LEAST_KEYS && ticks.wrapping_neg() > CLOCK_STEPS_BACK;
        is_telling.then_some((ticks, since_noted - highest.wrapping_sub(clock.key) as f64))
    }

    /// What a jump from `highest` is, by all the evidence. A restart is one `Behind`.
    pub(in crate::place) fn judge(
        &self,
        jump: Jump,
        (counter, highest): (Counter, u64),
        after: &After,
    ) -> Jump {
        let values = counter.max as f64 + 1.0;
        let ahead = match jump {
            Jump::Ahead(by) => by,
            Jump::Behind(by) => by.wrapping_neg() & counter.max,
            Jump::OtherSession | Jump::Near => return jump,
        };
        // The jump with as many wraps as bring it within `tolerance` of `keys`.
        let outage = |keys: f64, tolerance: f64| {
            let wraps = ((keys - ahead as f64) / values).round().max(0.0);
            let by = ahead as f64 + wraps * values;
            let is_short = counter.max <= u32::MAX.into() && by < 2_f64.powi(48);
            (is_short && (by - keys).abs() <= tolerance).then_some(Jump::Ahead(by as u64))
        };
        let by_arrival = self.keys_by_arrival(highest, &after.envelope);
        // A sender that starts again after a pause may match by chance, so this has to be close.
        let by_arrival = by_arrival.and_then(|keys| outage(keys, (keys / 50.0).min(values / 64.0)));
        let restart = Jump::Behind(0);
        match self.keys_by_clock(highest, after.timestamp) {
            // A sender may also have paused, while its clock ran on.
            Some((..CLOCK_RUNS_ON, keys)) => {
                (outage(keys, (keys / 20.0).min(values / 4.0)).or(by_arrival)).unwrap_or(jump)
            }
            Some((_, keys)) if keys > 8.0 * ahead as f64 => match by_arrival {
                Some(Jump::Ahead(by)) if keys <= 2.0 * by as f64 => Jump::Ahead(by),
                _ => restart,
            },
            _ if after.is_at_start => by_arrival
                .filter(|&outage| outage == jump)
                .unwrap_or(restart),
            _ => by_arrival.unwrap_or(jump),
        }
    }

    /// Whether so many keys were due in a short silence before this packet.
    pub(in crate::place) fn is_short_outage(
        &self,
        highest: u64,
        keys: u64,
        envelope: &Envelope,
    ) -> bool {
        let due = self.keys_by_arrival(highest, envelope);
        envelope.since_last <= FILLED_OUTAGE && due.is_some_and(|due| keys as f64 <= 4.0 * due)
    }
}
