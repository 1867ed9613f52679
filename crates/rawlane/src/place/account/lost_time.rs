//! Loss as time: each lost key at the pace that the stream had.

use std::time::Duration;

#[derive(Debug, Default)]
pub(in crate::place) struct LostTime {
    /// By source: its lost keys until the present count began, and the seconds that they took.
    settled: Vec<(u64, f64)>,
    /// Of this count's first and latest packets that were read in full: the key, and when it came.
    arrivals: Option<[(u64, u64); 2]>,
    /// A row's seconds by the stream's own clock.
    pub by_clock: Option<f64>,
    /// Whether the packets' times are only when they were read.
    pub is_untimed: bool,
}

impl LostTime {
    #[inline]
    pub(in crate::place) fn note_arrival(&mut self, key: u64, time: u64) {
        self.arrivals.get_or_insert([(key, time); 2])[1] = (key, time);
    }

    fn key_seconds(&self, parts: u64) -> Option<f64> {
        (self.by_clock.map(|row| row / parts as f64)).or_else(|| {
            let [first, last] = self
                .arrivals
                .filter(|[first, last]| !self.is_untimed && 0 < first.1 && first.1 < last.1)?;
            let keys = Some(last.0.wrapping_sub(first.0) as i64).filter(|&keys| keys > 0)?;
            Some((last.1 - first.1) as f64 / 1e9 / keys as f64)
        })
    }

    /// Of a source that has `lost` so many keys in all, with so many `parts` to a row now.
    fn seconds(&self, source: usize, lost: u64, parts: u64) -> Option<f64> {
        let (keys, seconds) = self.settled.get(source).copied().unwrap_or_default();
        match lost - keys {
            0 => Some(seconds),
            more => Some(seconds + more as f64 * self.key_seconds(parts)?),
        }
    }

    pub(super) fn of(&self, source: usize, lost: u64, parts: u64) -> Option<Duration> {
        let seconds = self.seconds(source, lost, parts)?;
        Duration::try_from_secs_f64(seconds).ok()
    }

    /// The count ends. Loss whose pace is not known waits for the next one's.
    pub(super) fn settle(&mut self, lost_by_source: &[u64], parts: u64) {
        self.settled.resize(lost_by_source.len(), (0, 0.0));
        for (source, &lost) in lost_by_source.iter().enumerate() {
            if let Some(seconds) = self.seconds(source, lost, parts) {
                self.settled[source] = (lost, seconds);
            }
        }
        (self.arrivals, self.by_clock) = (None, None);
    }
}

/// In JSON, a time is a number of seconds.
pub(super) mod in_seconds {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Duration;

    pub fn serialize<S: Serializer>(time: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        time.map(|time| time.as_secs_f64()).serialize(to)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Option<Duration>, D::Error> {
        let seconds = Option::<f64>::deserialize(from)?;
        Ok(seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()))
    }
}
