//! A receiver whose blocks go to a ring, and how long it waits for that ring's readers.

use std::thread;
use std::time::{Duration, Instant};

use super::Transfers;
use crate::blocks::Block;
use crate::blocks::pump::Pumping;
use crate::blocks::stop::StopHandle;
use crate::error::{Error, Result};
use crate::host::Descriptors;
use crate::place::{BlockData, Report};

/// A semaphore has no descriptor to sleep on.
const POLL: Duration = Duration::from_millis(2);
/// While nothing is awaited of the readers.
const IDLE: Duration = Duration::from_secs(1);
/// How long a full ring is waited for, where no new packets wait behind it.
const PATIENCE: Duration = Duration::from_secs(5);

pub(in crate::blocks) struct Writing {
    /// It is dropped first, and as soon as it has finished, as it holds parts of the ring.
    pump: Option<Box<dyn Pumping>>,
    transfers: Transfers,
    /// The pump's last one, and ours.
    final_report: Report,
    report: Report,
    is_capture: bool,
    stop: StopHandle,
    is_stopped: bool,
    stalled_since: Option<Instant>,
    has_given_up: bool,
    /// Given to the caller at the end.
    failure: Option<Error>,
    has_failed: bool,
}

impl Writing {
    pub(in crate::blocks) fn new(
        pump: Box<dyn Pumping>,
        transfers: Transfers,
        (is_capture, stop): (bool, StopHandle),
    ) -> Self {
        Self {
            pump: Some(pump),
            transfers,
            final_report: Report::default(),
            report: Report::default(),
            is_capture,
            stop,
            is_stopped: false,
            stalled_since: None,
            has_given_up: false,
            failure: None,
            has_failed: false,
        }
    }

    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.has_failed = true;
    }

    fn give_up(&mut self) {
        self.has_given_up = true;
        self.transfers.give_up();
        self.stop();
    }

    /// Moves what it can into the ring, and tells how long to leave that.
    fn write(&mut self) -> Duration {
        match (!self.has_given_up).then(|| self.transfers.advance()) {
            None => {}
            Some(Err(error)) => {
                self.fail(error);
                self.give_up();
            }
            Some(Ok(false)) if self.transfers.has_steps() => self.review_stall(),
            Some(Ok(_)) => self.stalled_since = None,
        }
        self.pause()
    }

    fn pause(&self) -> Duration {
        match self.transfers.has_steps() && self.stalled_since.is_none() {
            true => Duration::ZERO,
            false if self.transfers.awaits_readers() => POLL,
            false => IDLE,
        }
    }

    /// A live stream goes on meanwhile. A capture waits for a slow reader, but not for none.
    fn review_stall(&mut self) {
        let is_stopped = self.is_stopped || self.stop.is_stopped();
        let may_wait = match self.is_capture {
            true => !is_stopped && self.transfers.has_readers(),
            false => !is_stopped && self.pump.is_some(),
        };
        let since = self.stalled_since.get_or_insert_with(Instant::now);
        if may_wait {
            *since = Instant::now();
        } else if since.elapsed() >= PATIENCE {
            if self.is_capture && !is_stopped && self.transfers.has_bytes_waiting() {
                self.fail(Error::unavailable(format!(
                    "the PSRDADA ring {0:x} is full, and lacks a reader; start each one first, as \
                     with `dada_dbdisk -k {0:x} -D .`",
                    self.transfers.key
                )));
            }
            self.give_up();
        }
    }

    fn receive(&mut self, timeout: Duration) {
        let Some(pump) = &mut self.pump else {
            return thread::sleep(timeout);
        };
        match pump.recv(Some(timeout)) {
            Ok(Some(block)) if self.has_given_up => self.transfers.discard(&Block(block)),
            Ok(Some(block)) => self.transfers.push(Block(block)),
            Ok(None) if pump.is_finished() => {
                self.final_report = pump.report().clone();
                self.pump = None;
                self.transfers.end();
            }
            Ok(None) => {}
            Err(error) => self.fail(error),
        }
    }

    fn has_ended(&self) -> bool {
        self.pump.is_none() && !self.transfers.has_steps()
    }
}

impl Pumping for Writing {
    fn recv(&mut self, timeout: Option<Duration>) -> Result<Option<BlockData>> {
        let start = Instant::now();
        let left = || timeout.map_or(Duration::MAX, |all| all.saturating_sub(start.elapsed()));
        let mut pause = self.pause();
        while !self.has_ended() {
            self.receive(pause.min(left()));
            pause = self.write();
            if !self.has_ended() && left().is_zero() {
                return Ok(None);
            }
        }
        self.transfers.tell_gaps(&self.final_report);
        self.failure.take().map_or(Ok(None), Err)
    }

    fn arm<'a>(&'a mut self, descriptors: &mut Descriptors<'a>) -> Result<Duration> {
        let (pause, has_ended) = (self.pause(), self.has_ended());
        Ok(match &mut self.pump {
            Some(pump) => pump.arm(descriptors)?.min(pause),
            None if has_ended => Duration::ZERO,
            None => pause,
        })
    }

    fn stop(&mut self) {
        self.is_stopped = true;
        self.pump.iter_mut().for_each(|pump| pump.stop());
    }

    fn is_finished(&self) -> bool {
        self.has_ended() && self.failure.is_none()
    }

    fn report(&mut self) -> &mut Report {
        let is_complete = self.has_ended() && !self.has_failed;
        self.report.clone_from(match &mut self.pump {
            Some(pump) => pump.report(),
            None => &self.final_report,
        });
        self.transfers.add_to(&mut self.report);
        self.report.complete &= is_complete;
        &mut self.report
    }
}
