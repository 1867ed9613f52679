//! What the time says of a jump: whether a short counter has also wrapped, or the sender has begun again.

use crate::place::account::Warning;
use crate::place::key::Jump;
use crate::place::packet::Envelope;

/// Fewer keys show no pace.
const LEAST_KEYS: u64 = 16;
/// A sender's clock that moves by less has run on. One in 256 random starts would seem to.
const CLOCK_RUNS_ON: u32 = 1 << 24;
/// Video's timestamps may step back by a few frames.
const CLOCK_STEPS_BACK: u32 = 1 << 17;
/// A clock that moves by less between two looks has had no time for a counter's turn.
const LEAST_LEAP: u32 = 1 << 12;
/// An outage of up to this many nanoseconds is filled by default, whatever its size.
const FILLED_OUTAGE: u64 = 10_000_000_000;

/// How fast the keys have risen since the last jump.
#[derive(Debug, Clone, Copy, Default)]
pub(in crate::place) struct Pace {
    /// The first packet's key, and when it came.
    first: (u64, u64),
    /// Likewise, of the highest when the time was last noted.
    noted: (u64, u64),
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

impl Clock {
    /// Whether all packets span the same ticks, as audio's do. It then tells an outage to the packet.
    fn is_even(&self) -> bool {
        (self.ticks.unsigned_abs()).is_multiple_of(self.key.wrapping_sub(self.first_key))
    }
}

/// The first packet after a jump.
#[derive(Debug, Clone, Copy)]
pub(in crate::place) struct After {
    pub envelope: Envelope,
    pub timestamp: Option<u32>,
    /// Whether its counter stands about where a sender's starts.
    pub is_at_start: bool,
    /// The rows that this host may have dropped in it.
    pub dropped: Option<[u64; 2]>,
}

/// What a jump was, and why that may be wrong.
#[derive(Debug, Clone, Copy)]
pub(in crate::place) struct Judgement {
    /// A restart is one `Behind`.
    pub jump: Jump,
    pub doubt: Option<Warning>,
}

/// How many turns of the counter a leap of the clock is worth. A sender that pauses makes one too,
/// so a number that is only about right proves nothing.
#[derive(Debug, Clone, Copy)]
pub(in crate::place) enum Turns {
    Exactly(u64),
    About,
    None,
}

impl Pace {
    pub(in crate::place) fn new(key: u64, time: u64) -> Self {
        let (first, clock) = ((key, time), None);
        let noted = first;
        Self {
            first,
            noted,
            clock,
        }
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

    /// Tells whether the time since the last call is worth whole turns more than the keys, and when to
    /// call again.
    pub(in crate::place) fn note_time(&mut self, key: u64, time: u64, period: u64) -> (bool, u64) {
        let (before, then) = std::mem::replace(&mut self.noted, (key, time));
        let (keys, elapsed) = (
            before.wrapping_sub(self.first.0),
            then.saturating_sub(self.first.1),
        );
        if (keys as i64) < LEAST_KEYS as i64 || elapsed == 0 {
            return (false, time.saturating_add(1));
        }
        let (each, period) = (elapsed as f64 / keys as f64, period as f64);
        let unseen = time.saturating_sub(then) as f64 / each - key.wrapping_sub(before) as f64;
        let turns = (unseen / period).round();
        let has_had_turns = turns >= 1.0 && (unseen - turns * period).abs() < period / 256.0;
        (
            has_had_turns,
            time.saturating_add(elapsed.min((each * period / 4.0) as u64)),
        )
    }

    pub(in crate::place) fn forget_clock(&mut self) {
        self.clock = None;
    }

    #[inline]
    pub(in crate::place) fn may_have_leapt(&self, timestamp: u32) -> bool {
        (self.clock).is_some_and(|clock| timestamp.wrapping_sub(clock.timestamp) >= LEAST_LEAP)
    }

    /// The first key since the last look at which the clock is half a turn ahead of the count, if it
    /// is at the `top`. `stamped` gives a key and its timestamp, if that packet is at hand.
    pub(in crate::place) fn find_leap(
        &self,
        top: (u64, u32),
        period: u64,
        stamped: impl Fn(u64) -> Option<(u64, u32)>,
    ) -> Option<(u64, Turns)> {
        let (clock, period) = (self.clock?, period as f64);
        let lead = |(key, timestamp)| Some(self.keys_by_clock(key, Some(timestamp))?.1);
        let has_leapt = |&one: &(u64, u32)| lead(one).is_some_and(|keys| keys > period / 2.0);
        has_leapt(&top).then_some(())?;
        let keys = (1..=top.0.wrapping_sub(clock.key)).map(|on| clock.key.wrapping_add(on));
        let first = keys.filter_map(stamped).find(has_leapt).unwrap_or(top);
        let keys = lead(first)?;
        let turns = (keys / period).round();
        Some(match (keys - turns * period).abs() {
            ..1.0 => (first.0, Turns::Exactly(turns as u64)),
            error if error < (keys / 20.0).min(period / 4.0) => (first.0, Turns::About),
            _ => (first.0, Turns::None),
        })
    }

    /// Whether the silence before a packet, or its timestamp, stands for so many keys past `highest`.
    #[inline]
    pub(in crate::place) fn has_had_time_for(
        &self,
        keys: u64,
        highest: u64,
        envelope: &Envelope,
        timestamp: Option<u32>,
    ) -> bool {
        // No stream has a key in less than a nanosecond.
        (envelope.since_last >= keys && self.keys_by_arrival(highest, envelope) > Some(keys as f64))
            || (timestamp.is_some_and(|timestamp| self.may_have_leapt(timestamp))
                && (self.keys_by_clock(highest, timestamp)).is_some_and(|by| by.1 > keys as f64))
    }

    /// How many keys would have been sent in the silence before this packet.
    pub(in crate::place) fn keys_by_arrival(
        &self,
        highest: u64,
        envelope: &Envelope,
    ) -> Option<f64> {
        self.keys_in(envelope.since_last, highest, envelope)
    }

    /// Likewise in so many nanoseconds, at the pace that the stream had before that silence.
    pub(in crate::place) fn keys_in(
        &self,
        time: u64,
        highest: u64,
        envelope: &Envelope,
    ) -> Option<f64> {
        let (keys, last) = (
            highest.wrapping_sub(self.first.0),
            envelope.time - envelope.since_last,
        );
        let elapsed = last
            .checked_sub(self.first.1)
            .filter(|&elapsed| elapsed > 0)?;
        (keys as i64 >= LEAST_KEYS as i64).then(|| keys as f64 * time as f64 / elapsed as f64)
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

    /// What a jump from `highest` is, by all the evidence. A short counter has a `period`.
    pub(in crate::place) fn judge(
        &self,
        jump: Jump,
        (period, highest): (Option<u64>, u64),
        after: &After,
    ) -> Judgement {
        let values = period.map_or(f64::INFINITY, |period| period as f64);
        let ahead = match jump {
            Jump::Ahead(by) => by as f64,
            Jump::Behind(by) => values - by as f64 % values,
            Jump::OtherSession | Jump::Near => return Judgement { jump, doubt: None },
        };
        // The jump with as many wraps as bring it within `tolerance` of `keys`.
        let outage = |keys: f64, tolerance: f64| {
            let by = ahead + ((keys - ahead) / values).round().max(0.0) * values;
            let fits = period.is_some() && by < 2_f64.powi(48) && (by - keys).abs() <= tolerance;
            fits.then_some(Jump::Ahead(by as u64))
        };
        let in_silence = self.keys_by_arrival(highest, &after.envelope);
        // A sender that starts again after a pause may match by chance, so this has to be close.
        let by_arrival = in_silence.and_then(|keys| outage(keys, (keys / 50.0).min(values / 64.0)));
        let mut dropped = after.dropped.into_iter().flatten().map(|keys| keys as f64);
        let by_drops = dropped.find_map(|keys| outage(keys, (keys / 20.0).min(values / 32.0)));
        let (by_host, restart) = (by_drops.or(by_arrival), Jump::Behind(0));
        let by_clock = self.keys_by_clock(highest, after.timestamp);
        let shown = match by_clock {
            // A sender may also have paused, while its clock ran on.
            Some((..CLOCK_RUNS_ON, keys)) => {
                let is_even = self.clock.is_some_and(|clock| clock.is_even());
                let share = if is_even { 256.0 } else { 4.0 };
                let shown = outage(keys, (keys / 20.0).min(values / share));
                // A new count's first timestamp may come as close by chance.
                let is_belied = |due: f64| after.envelope.follows_silence() && due < keys / 2.0;
                let is_exact = outage(keys, 1.0).is_some();
                let shown = shown.filter(|_| is_exact || !in_silence.is_some_and(is_belied));
                shown.or(by_host)
            }
            Some((_, keys)) if keys > 8.0 * ahead => Some(match by_host {
                Some(Jump::Ahead(by)) if keys <= 2.0 * by as f64 => Jump::Ahead(by),
                _ => restart,
            }),
            _ if after.is_at_start && after.timestamp.is_none() => {
                (by_drops.or(by_arrival.filter(|&outage| outage == jump))).or(Some(restart))
            }
            _ => by_host,
        };
        let longest = by_clock.map(|(_, keys)| keys).or(in_silence).unwrap_or(0.0);
        let doubt = period
            .filter(|_| shown.is_none() && !after.is_at_start)
            .and_then(|period| match jump {
                Jump::Behind(_) if period <= 1 << 24 => Some(Warning::MayBeOutage { period }),
                _ => (longest > ahead + values * 0.9).then_some(Warning::MayHaveWrapped { period }),
            });
        let jump = shown.unwrap_or(jump);
        Judgement { jump, doubt }
    }

    /// Whether about so many keys were due in the silence before this packet.
    pub(in crate::place) fn fits_silence(
        &self,
        highest: u64,
        keys: u64,
        envelope: &Envelope,
    ) -> bool {
        (self.keys_by_arrival(highest, envelope))
            .is_some_and(|due| (keys as f64 - due).abs() <= due / 4.0)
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
