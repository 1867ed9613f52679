//! Ends a live stream whose interfaces have all been removed, as it would otherwise stay deaf.

use std::time::{Duration, Instant};

use super::messages::Handler;
use super::pump::Pumping;
use crate::error::{Error, Result};
use crate::host::{Descriptors, LinkWatch};
use crate::place::{BlockData, Report};
use crate::queue::{Peeked, Source};

/// While no block comes.
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// Which calls must not ask the kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Polling {
    /// The packets come through it anyway.
    None,
    /// Those with a time-out of zero.
    Zero,
    All,
}

impl Polling {
    pub(super) fn of<S: Source>(_: &S, is_busy: bool) -> Self {
        match (S::IS_IN_KERNEL, is_busy) {
            (true, _) => Self::None,
            (false, false) => Self::Zero,
            (false, true) => Self::All,
        }
    }
}

pub(super) struct Watched {
    polling: Polling,
    pump: Box<dyn Pumping>,
    /// One for each leg. `None` is a socket that hears its address on any interface.
    legs: Vec<Option<LinkWatch>>,
    last_look: Instant,
    has_failed: bool,
    /// Given to the caller after the last block.
    failure: Option<Error>,
}

impl Watched {
    pub(super) fn around(
        pump: Box<dyn Pumping>,
        legs: Vec<Option<LinkWatch>>,
        polling: Polling,
    ) -> Box<dyn Pumping> {
        if legs.iter().all(Option::is_none) {
            return pump;
        }
        Box::new(Self {
            polling,
            pump,
            legs,
            last_look: Instant::now(),
            has_failed: false,
            failure: None,
        })
    }

    fn removals(&mut self) -> Vec<Error> {
        let removal = |link: &mut LinkWatch| {
            link.read_news();
            link.check_present().err()
        };
        self.legs.iter_mut().flatten().filter_map(removal).collect()
    }

    fn look_if_due(&mut self) {
        if !self.pump.is_finished() && self.last_look.elapsed() >= LOOK_EVERY {
            self.look();
        }
    }

    #[cold]
    fn look(&mut self) {
        self.last_look = Instant::now();
        let mut removals = self.removals();
        if !self.has_failed && removals.len() == self.legs.len() {
            (self.has_failed, self.failure) = (true, removals.pop());
            self.polling = Polling::None;
            self.pump.stop();
        }
    }

    #[inline(always)]
    fn is_polled(&self, timeout: Duration) -> bool {
        self.polling == Polling::All || (timeout.is_zero() && self.polling == Polling::Zero)
    }

    /// Receives in slices of time, and looks at the links between them.
    #[inline(never)]
    fn watch<T>(
        &mut self,
        timeout: Duration,
        mut receive: impl FnMut(&mut dyn Pumping, Duration) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let (was_finished, mut left) = (self.pump.is_finished(), timeout);
        loop {
            let slice = left.min(LOOK_EVERY);
            let received = receive(&mut *self.pump, slice);
            let is_finished = self.pump.is_finished();
            let is_idle = matches!(received, Ok(None));
            if !was_finished && (is_finished || is_idle && self.last_look.elapsed() >= LOOK_EVERY) {
                self.look();
            }
            left -= slice;
            match received {
                // Stopping may fail for the same reason, which says more.
                Ok(None) | Err(_) if is_finished => {
                    return self.failure.take().map_or(received, Err);
                }
                Ok(None) if !left.is_zero() => {}
                _ => return received,
            }
        }
    }
}

impl Pumping for Watched {
    fn recv(&mut self, timeout: Option<Duration>) -> Result<Option<BlockData>> {
        let longest = timeout.unwrap_or(Duration::MAX);
        match self.is_polled(longest) {
            true => self.pump.recv(timeout),
            false => self.watch(longest, |pump, slice| pump.recv(Some(slice))),
        }
    }

    fn show_due(&mut self, handle: Handler<'_>) -> Peeked<()> {
        self.pump.show_due(handle)
    }

    fn recv_messages(&mut self, timeout: Duration, handle: Handler<'_>) -> Result<Option<()>> {
        match self.is_polled(timeout) {
            true => self.pump.recv_messages(timeout, handle),
            false => self.watch(timeout, |pump, slice| pump.recv_messages(slice, handle)),
        }
    }

    fn arm<'a>(&'a mut self, descriptors: &mut Descriptors<'a>) -> Result<Duration> {
        self.look_if_due();
        Ok(self.pump.arm(descriptors)?.min(LOOK_EVERY))
    }

    fn stop(&mut self) {
        self.pump.stop();
    }

    fn is_finished(&self) -> bool {
        self.pump.is_finished() && self.failure.is_none()
    }

    fn spare_slots(&self) -> usize {
        self.pump.spare_slots()
    }

    fn report(&mut self) -> &mut Report {
        self.look_if_due();
        let (removals, legs) = (self.removals(), self.legs.len());
        let report = self.pump.report();
        report.complete &= !self.has_failed;
        if removals.len() < legs {
            let others = if legs - removals.len() == 1 {
                "leg goes"
            } else {
                "legs go"
            };
            let warning = |removal| format!("only the other {others} on, as {removal}");
            report.warnings.extend(removals.iter().map(warning));
        }
        report
    }
}
