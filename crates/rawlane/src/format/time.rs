//! A stream's own clock.

use serde::{Deserialize, Serialize};

const NANOSECONDS: i128 = 1_000_000_000;
/// Months of the fastest stream.
const MOST_ROWS: i64 = 1 << 48;

/// When a packet's first sample was taken, as its header says.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Time {
    pub second: u64,
    pub part: Part,
    /// Whether the seconds count from 1970, in UTC. If not, nobody knows from when.
    pub is_dated: bool,
}

/// How far past the second.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Part {
    Picoseconds(u64),
    /// Of the frames in so many seconds.
    Frame {
        number: u64,
        period: u64,
    },
    Unknown,
}

/// One row's time, from which that of the others follows.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Clock {
    pub key: u64,
    pub time: Time,
    /// The picoseconds of a row, or the frames in a period, if that is known.
    pub pace: Option<f64>,
}

impl Clock {
    /// A header's time in nanoseconds. Without the pace, a frame has that of its second.
    pub(crate) fn read(&self, time: Time) -> u64 {
        self.rows_after(time, 0)
    }

    /// The time that the row with this key has or would have had.
    pub(crate) fn at(&self, key: u64) -> Option<u64> {
        self.row_seconds()?;
        Some(self.rows_after(self.time, key.wrapping_sub(self.key) as i64))
    }

    /// How many rows after this one the first is that has this time or a later one.
    pub(crate) fn rows_until(&self, time: u64) -> Option<i64> {
        self.row_seconds()?;
        let mut unsure = -MOST_ROWS..MOST_ROWS;
        while !unsure.is_empty() {
            let middle = unsure.start + (unsure.end - unsure.start) / 2;
            match self.rows_after(self.time, middle) >= time {
                true => unsure.end = middle,
                false => unsure.start = middle + 1,
            }
        }
        Some(unsure.end)
    }

    pub(crate) fn row_seconds(&self) -> Option<f64> {
        match self.time.part {
            Part::Picoseconds(_) => Some(self.pace? / 1e12),
            Part::Frame { period, .. } => Some(period as f64 / self.pace?),
            Part::Unknown => None,
        }
    }

    fn rows_after(&self, time: Time, rows: i64) -> u64 {
        let past = match (time.part, self.pace) {
            (Part::Picoseconds(own), pace) => {
                let more = (rows as f64 * pace.unwrap_or(0.0)).round() as i128;
                more.saturating_add(own.into()).div_euclid(1000)
            }
            (Part::Frame { number, period }, Some(frames)) => {
                let number = i128::from(number) + i128::from(rows);
                (number * i128::from(period) * NANOSECONDS).div_euclid((frames as i128).max(1))
            }
            _ => 0,
        };
        (i128::from(time.second) * NANOSECONDS + past).clamp(0, u64::MAX.into()) as u64
    }
}
