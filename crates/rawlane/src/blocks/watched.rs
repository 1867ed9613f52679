//! Ends a live stream whose interfaces have all been removed, as it would otherwise stay deaf.

use std::time::{Duration, Instant};

use super::pump::Pumping;
use crate::error::{Error, Result};
use crate::host::LinkWatch;
use crate::place::{BlockData, Report};

/// While no block comes.
const LOOK_EVERY: Duration = Duration::from_millis(250);

pub(super) struct Watched {
    pump: Box<dyn Pumping>,
    /// One for each leg. `None` is a socket that hears its address on any interface.
    legs: Vec<Option<LinkWatch>>,
    last_look: Instant,
    has_failed: bool,
    /// Given to the caller after the last block.
    failure: Option<Error>,
}

impl Watched {
    pub(super) fn around(pump: Box<dyn Pumping>, legs: Vec<Option<LinkWatch>>) -> Box<dyn Pumping> {
        if legs.iter().all(Option::is_none) {
            return pump;
        }
        Box::new(Self {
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

    #[cold]
    fn look(&mut self) {
        self.last_look = Instant::now();
        let mut removals = self.removals();
        if !self.has_failed && removals.len() == self.legs.len() {
            (self.has_failed, self.failure) = (true, removals.pop());
            self.pump.stop();
        }
    }
}

impl Pumping for Watched {
    fn recv(&mut self, timeout: Option<Duration>) -> Result<Option<BlockData>> {
        let (was_finished, mut left) = (self.pump.is_finished(), timeout.unwrap_or(Duration::MAX));
        loop {
            let slice = left.min(LOOK_EVERY);
            let received = self.pump.recv(Some(slice));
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
        let (removals, legs) = (self.removals(), self.legs.len());
        let report = self.pump.report();
        report.complete &= !self.has_failed;
        if removals.len() < legs {
            let warning = |removal| format!("only the other leg goes on, as {removal}");
            report.warnings.extend(removals.iter().map(warning));
        }
        report
    }
}
