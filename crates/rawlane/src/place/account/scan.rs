//! Where the user wants the stream to start and to stop.

/// Once the clock would have passed the stop, its last packets get this many nanoseconds more.
const GRACE: u64 = 2_000_000_000;

/// A place in the stream. It is before the first row that has this key or time, or a later one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd)]
pub(crate) enum Mark {
    Key(u64),
    /// In nanoseconds since 1970, by the stream's own clock if it has one, and else by arrival.
    Time(u64),
}

/// A mark is cleared when the stream has come to it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Scan {
    pub start: Option<Mark>,
    pub stop: Option<Mark>,
    /// The time of the highest packet, when a stop was last looked for.
    pub(in crate::place) reached: Option<u64>,
    /// A value of that, and the host's time when it was first seen.
    seen: Option<(Option<u64>, u64)>,
}

impl Scan {
    #[inline]
    pub(crate) fn is_pending(&self) -> bool {
        self.start.is_some() || self.stop.is_some()
    }

    pub(crate) fn has_time(&self) -> bool {
        [self.start, self.stop]
            .iter()
            .any(|mark| matches!(mark, Some(Mark::Time(_))))
    }

    /// A live stream may fall silent just before its stop. Gives the nanoseconds from `now` until
    /// no more of it is to be expected.
    pub(in crate::place) fn until_stop(&mut self, now: u64) -> Option<u64> {
        let Some(Mark::Time(stop)) = self.stop else {
            return None;
        };
        self.seen.take_if(|(reached, _)| *reached != self.reached);
        let (reached, since) = *self.seen.get_or_insert((self.reached, now));
        // A stop that was past from the beginning is meant by a clock that has yet to show itself.
        let left = reached.map_or(stop.checked_sub(since), |time| {
            Some(stop.saturating_sub(time))
        })?;
        Some(
            since
                .saturating_add(left)
                .saturating_add(GRACE)
                .saturating_sub(now),
        )
    }
}
