//! When each packet of a stream is due, and catching up after a stall.
//!
//! Time is an argument, in nanoseconds since 1970.

#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::error::{Error, Result};
use crate::io::send::CARD_LEAD;

const MILLISECOND: u64 = 1_000_000;
/// A sender that is further behind moves its schedule, and the rest is lost time.
const MAX_LAG: u64 = 1000 * MILLISECOND;
/// At a rate, no more is made up of a pause between two sends, in which there may have been
/// nothing to send. That keeps any five seconds of such a stream within 0.5% of the rate.
const MAX_PAUSE: u64 = 20 * MILLISECOND;
/// Lag is made up at this many times the pace.
const CATCH_UP: f64 = 1.25;
/// The time's worth that may go at once, which covers a sleep that overshoots.
const BURST: u64 = MILLISECOND;
/// Or the lag over this, so that a sender that shares its core still keeps up. The latest stall
/// counts only as [`MAX_PAUSE`], so bursts grow only while stalls recur.
const LAG_PER_BURST: u64 = 4;
/// Packets that are due within this share one of the card's waits.
const WAIT_GRAIN: u64 = 1000;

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

/// The times that a format's own clock gives its packets.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cadence {
    /// Those of a picture, or 1.
    packets: u64,
    /// In nanoseconds: from one picture to the next, and from one of its packets to the next.
    period: f64,
    interval: f64,
}

impl Cadence {
    /// The share of its period over which a picture is spread: that of the visible lines of HD video.
    const VISIBLE: f64 = 1080.0 / 1125.0;

    pub(super) fn new(packets_per_second: f64, picture: Option<u64>) -> Result<Self> {
        if !(packets_per_second.is_finite() && packets_per_second >= 0.001) {
            return Err(Error::invalid(format!(
                "cannot send {packets_per_second} packets a second; give a --speed nearer to 1"
            )));
        }
        let (packets, mean) = (picture.unwrap_or(1), 1e9 / packets_per_second);
        Ok(Self {
            packets,
            period: mean * packets as f64,
            interval: mean * Self::VISIBLE,
        })
    }

    fn time_of(&self, packet: u64) -> u64 {
        let (pictures, nth) = (packet / self.packets, packet % self.packets);
        (pictures as f64 * self.period + nth as f64 * self.interval).round() as u64
    }
}

/// What holds a packet back until its time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Keeper {
    Cpu,
    /// For times that were stated. A rate is still kept by the CPU.
    Card,
    /// Nothing does: the time is written down.
    File,
}

/// What the sender is to do next.
#[derive(Debug, PartialEq)]
pub(super) enum Turn {
    /// Post so many packets, at least one. If there is a time, the queue is to hold them until then.
    Go(usize, Option<u64>),
    /// Ask again at this time. It is exact if the user stated it.
    Wait { until: u64, is_exact: bool },
}

#[derive(Debug)]
pub(super) struct Pacer {
    rate: Option<Rate>,
    cadence: Option<Cadence>,
    keeper: Keeper,
    /// The times of the open buffer's packets, if it came with them, and the first one's number.
    listed: Vec<u64>,
    first_listed: u64,
    /// What is added to a packet's own time to give the time of day, once one has had its turn.
    shift: Option<u64>,
    /// When the next packet is due, and the part of a nanosecond after that.
    due: u64,
    fraction: f64,
    /// Whether the user has stated `due`.
    is_scheduled: bool,
    /// Packets that are due up to this time may go without too long a burst.
    horizon: u64,
    last_asked: Option<u64>,
    pub max_lag: u64,
    pub lost_time: u64,
}

impl Pacer {
    pub(super) fn new(rate: Option<Rate>, keeper: Keeper) -> Result<Self> {
        if let Some(Rate::BitsPerSecond(value) | Rate::PacketsPerSecond(value)) = rate
            && !(value.is_finite() && value >= 0.001)
        {
            return Err(Error::invalid(format!(
                "cannot send at a rate of {value}; give a positive one, such as 10G or 250kpps, or \
                 none for full speed"
            )));
        }
        Ok(Self {
            rate,
            cadence: None,
            keeper,
            listed: Vec::new(),
            first_listed: 0,
            shift: None,
            due: 0,
            fraction: 0.0,
            is_scheduled: false,
            horizon: 0,
            last_asked: None,
            max_lag: 0,
            lost_time: 0,
        })
    }

    pub(super) fn with(self, cadence: Option<Cadence>) -> Self {
        Self { cadence, ..self }
    }

    /// Whether it has a say in the next packets. Only a call of the user's can give it one.
    pub(super) fn is_active(&self) -> bool {
        self.is_scheduled
            || self.rate.is_some()
            || self.cadence.is_some()
            || !self.listed.is_empty()
    }

    /// The next packet is due at `time`, and those after it keep their distances from it.
    pub(super) fn schedule(&mut self, time: u64) {
        (self.due, self.fraction, self.horizon) = (time, 0.0, time);
        (self.is_scheduled, self.shift) = (true, None);
    }

    /// Forgets a time that has not come, as its packets will not be sent.
    pub(super) fn cancel(&mut self) {
        if std::mem::take(&mut self.is_scheduled) {
            (self.due, self.shift, self.last_asked) = (0, None, None);
        }
    }

    /// Gives the next buffer's packets their own times, of which only the differences count.
    pub(super) fn list(&mut self, times: &[Duration]) {
        let nanoseconds = |time: &Duration| time.as_nanos().min(i64::MAX as u128) as u64;
        if !times.is_empty() && self.cadence.take().is_some() {
            self.shift = None;
        }
        self.listed.clear();
        self.listed.extend(times.iter().map(nanoseconds));
    }

    /// A buffer's packets begin, with number `packet`.
    pub(super) fn open(&mut self, now: u64, packet: u64) {
        self.first_listed = packet;
        let own_time = self.own_time(packet);
        if self.is_scheduled {
            self.last_asked = Some(now);
        } else if self.last_asked.is_none() || own_time.is_some() && self.shift.is_none() {
            self.due = self.due.max(now);
            (self.horizon, self.last_asked) = (self.due, Some(now));
        } else if own_time.is_none() && self.keeper != Keeper::File {
            let idle_since = self.last_asked.unwrap_or(now).max(self.due);
            self.max_lag = self.max_lag.max(now.saturating_sub(self.due));
            self.lose(now.saturating_sub(idle_since).saturating_sub(MAX_PAUSE));
        }
        if let Some(own_time) = own_time {
            self.shift.get_or_insert(self.due.wrapping_sub(own_time));
        }
    }

    fn own_time(&self, packet: u64) -> Option<u64> {
        if let Some(cadence) = &self.cadence {
            return Some(cadence.time_of(packet));
        }
        let index = usize::try_from(packet.wrapping_sub(self.first_listed)).ok()?;
        self.listed.get(index).copied()
    }

    /// Packets keep their order, so none is due before the one that went last.
    fn due_of(&self, packet: u64) -> Option<u64> {
        let due = self.own_time(packet)?.wrapping_add(self.shift?);
        let is_later = due.wrapping_sub(self.due).cast_signed() > 0;
        Some(if is_later { due } else { self.due })
    }

    fn lose(&mut self, time: u64) {
        self.lost_time += time;
        self.due += time;
        self.horizon = self.horizon.saturating_add(time);
        self.shift = self.shift.map(|shift| shift.wrapping_add(time));
    }

    /// Books as many of `most` packets from number `packet` on as are due at `now`.
    #[inline]
    pub(super) fn take(&mut self, now: u64, packet: u64, most: usize, payload_len: usize) -> Turn {
        self.due = self.due_of(packet).unwrap_or(self.due);
        let due = self.due;
        if self.keeper == Keeper::File {
            let count = self.book(due, packet, most, payload_len);
            return Turn::Go(count, Some(due));
        }
        let last_asked = self.last_asked.replace(now).unwrap_or(now);
        let is_stated = self.is_scheduled || self.due_of(packet).is_some();
        if self.keeper == Keeper::Card && is_stated && now < due {
            let until = due.saturating_sub(CARD_LEAD);
            if now < until {
                return Turn::Wait {
                    until,
                    is_exact: false,
                };
            }
            self.horizon = due;
            let count = self.book(due.saturating_add(WAIT_GRAIN), packet, most, payload_len);
            return Turn::Go(count, Some(due));
        }
        let (lag, earlier_lag) = (now.saturating_sub(due), last_asked.saturating_sub(due));
        let burst = lag.min(earlier_lag + MAX_PAUSE).min(MAX_LAG) / LAG_PER_BURST;
        let earned = (CATCH_UP * now.saturating_sub(last_asked) as f64) as u64;
        self.horizon =
            (self.horizon.saturating_add(earned)).min(due.saturating_add(BURST.max(burst)));
        self.max_lag = self.max_lag.max(lag);
        self.lose(lag.saturating_sub(MAX_LAG));
        let limit = now.min(self.horizon);
        if limit >= self.due {
            return Turn::Go(self.book(limit, packet, most, payload_len), None);
        }
        let to_earn = (self.due.saturating_sub(self.horizon) as f64 / CATCH_UP).ceil() as u64;
        Turn::Wait {
            until: self.due.max(now.saturating_add(to_earn)),
            is_exact: self.is_scheduled || !self.listed.is_empty(),
        }
    }

    /// Counts the packets that are due by `limit`, as the first one is.
    #[inline]
    fn book(&mut self, limit: u64, packet: u64, most: usize, payload_len: usize) -> usize {
        self.is_scheduled = false;
        if self.due_of(packet).is_some() {
            let is_due = |nth: &u64| {
                self.due_of(packet.wrapping_add(*nth))
                    .is_some_and(|due| due <= limit)
            };
            return 1 + (1..most as u64).take_while(is_due).count();
        }
        let Some(rate) = self.rate else {
            return most;
        };
        let interval = 1e9 / rate.packets_per_second(payload_len);
        // Where packets take no time the quotient is infinite or NaN, and `min` still gives `most`.
        let count = (1.0 + (limit - self.due) as f64 / interval).min(most as f64) as usize;
        let time = count as f64 * interval + self.fraction;
        (self.due, self.fraction) = (self.due.saturating_add(time as u64), time.fract());
        count
    }
}
