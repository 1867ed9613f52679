//! The block sender's clock: it asks the pacer whose turn it is, and waits for it.

use std::thread;
use std::time::{Duration, SystemTime};

use serde::Serializer;

use super::pace::{Cadence, Keeper, Pacer, Rate, Turn};
use super::sender::{CANCEL_POLL, SPIN, Sender};
use crate::error::{Error, Result};
use crate::format::Writer;
use crate::io::send::{Clock, since_1970};

/// The builder's options that are about time.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct TimingOptions {
    pub start: Option<SystemTime>,
    pub by_card: bool,
    pub own_pace: OwnPace,
}

/// Whether a stream without a rate goes by its format's clock.
#[derive(Debug, Clone, Copy, Default)]
pub(super) enum OwnPace {
    #[default]
    IfPlayed,
    Times(f64),
    Never,
}

impl TimingOptions {
    pub(super) fn cadence(&self, writer: &Writer, has_rate: bool) -> Result<Option<Cadence>> {
        let is_played = || ["audio", "video"].contains(&writer.media().kind);
        let speed = match (self.own_pace, writer.packet_rate()) {
            (OwnPace::Times(_), _) if has_rate => {
                return Err(Error::invalid(
                    "a stream has one pace; give --rate, or else --pace and --speed",
                ));
            }
            (OwnPace::Times(_), None) => {
                return Err(Error::invalid(
                    "this stream's headers state no rate for it to keep; give --rate in place of \
                     --pace and --speed, or else --frame-rate for a file of VDIF or CODIF frames, or \
                     --sample-rate for payloads of CHDR",
                ));
            }
            (OwnPace::Times(speed), _) => speed,
            (OwnPace::IfPlayed, _) if !has_rate && is_played() => 1.0,
            _ => return Ok(None),
        };
        let picture = writer.picture().map(|(packets, _)| packets);
        (writer.packet_rate())
            .map(|rate| Cadence::new(rate * speed, picture))
            .transpose()
    }

    /// `rate` is the one that the CPU is to keep.
    pub(super) fn timing(
        &self,
        rate: Option<Rate>,
        cadence: Option<Cadence>,
        is_file: bool,
    ) -> Result<Timing> {
        let keeper = match (is_file, self.by_card) {
            (true, _) => Keeper::File,
            (false, true) => Keeper::Card,
            (false, false) => Keeper::Cpu,
        };
        let (clock, mut pacer) = (Clock::new(), Pacer::new(rate, keeper)?.with(cadence));
        if let Some(start) = self.start.map(since_1970).transpose()? {
            if let Some(ago) = clock.now().checked_sub(start).filter(|_| !is_file) {
                return Err(Error::invalid(format!(
                    "the time to start at was {:.3} s ago; give --start-at a later one, such as +5s",
                    Duration::from_nanos(ago).as_secs_f64()
                )));
            }
            pacer.schedule(start);
        }
        Ok(Timing {
            is_active: pacer.is_active(),
            clock,
            pacer,
        })
    }
}

pub(super) struct Timing {
    /// Whether the pacer has to be asked. It is all that an untimed send looks at.
    pub is_active: bool,
    clock: Clock,
    pacer: Pacer,
}

impl Timing {
    /// Gives the next buffer's packets their own times, or with none takes those away.
    pub(super) fn list(&mut self, times: &[Duration]) {
        self.pacer.list(times);
        self.is_active = self.pacer.is_active();
    }

    /// A buffer's packets begin, with number `packet`.
    #[inline]
    pub(super) fn open(&mut self, packet: u64) {
        if self.is_active {
            self.pacer.open(self.clock.now(), packet);
        }
    }
}

impl Sender {
    /// Has the next packet leave at `time`, and those after it follow at the sender's pace. The
    /// next send waits for that. If the time has passed they leave at once, and
    /// [`max_lag`](crate::SendReport::max_lag) shows by how much.
    ///
    /// ```no_run
    /// # fn f(sender: &mut rawlane::Sender, time: std::time::SystemTime) -> rawlane::Result<()> {
    /// let buffer = sender.buffer()?;
    /// sender.schedule(time)?;
    /// sender.send(buffer, 8 * 1024)
    /// # }
    /// ```
    pub fn schedule(&mut self, time: SystemTime) -> Result<()> {
        let timing = &mut self.plan.timing;
        timing.pacer.schedule(since_1970(time)?);
        (timing.clock, timing.is_active) = (Clock::new(), true);
        Ok(())
    }

    /// How many of `most` packets from number `packet` on are due. If none, it has waited a little.
    pub(super) fn pace(&mut self, packet: u64, most: usize, payload_len: usize) -> usize {
        let timing = &mut self.plan.timing;
        let (clock, pacer) = (timing.clock, &mut timing.pacer);
        let now = clock.now();
        let turn = pacer.take(now, packet, most, payload_len);
        timing.is_active = pacer.is_active();
        self.report.max_lag = Duration::from_nanos(pacer.max_lag);
        self.report.lost_time = Duration::from_nanos(pacer.lost_time);
        let (until, is_exact) = match turn {
            Turn::Go(count, time) => {
                (self.legs.iter_mut()).for_each(|leg| leg.hold = time.or(leg.hold));
                return count;
            }
            Turn::Wait { until, is_exact } => (until, is_exact),
        };
        // A slow stream would otherwise learn of a failure only when its window is full.
        (self.legs.iter_mut()).for_each(|leg| leg.pause(&mut self.report));
        match clock.until(until).checked_sub(SPIN) {
            _ if is_exact => clock.approach(until, CANCEL_POLL),
            Some(sleep) => thread::sleep(sleep.min(CANCEL_POLL)),
            None => thread::yield_now(),
        }
        if self.is_cancelled() {
            self.plan.timing.pacer.cancel();
        }
        0
    }
}

pub(super) fn in_seconds<S: Serializer>(
    time: &Duration,
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_secs_f64())
}
