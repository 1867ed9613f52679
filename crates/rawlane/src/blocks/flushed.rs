//! Blocks in device memory, which are handed over only once their payloads are there.

use std::sync::Arc;
use std::time::Duration;

use super::Block;
use super::pump::Pumping;
use crate::error::{Error, ErrorKind, Result};
use crate::host::Descriptors;
use crate::memory::Moves;
use crate::place::{BlockData, Report};

pub(super) struct Flushed {
    pump: Box<dyn Pumping>,
    moves: Arc<Moves>,
    /// Why the stream has ended with blocks that were not delivered.
    failure: Option<String>,
}

impl Flushed {
    pub(super) fn around(pump: Box<dyn Pumping>, moves: Option<Arc<Moves>>) -> Box<dyn Pumping> {
        let Some(moves) = moves else {
            return pump;
        };
        let failure = None;
        Box::new(Self {
            pump,
            moves,
            failure,
        })
    }
}

impl Pumping for Flushed {
    fn recv(&mut self, timeout: Option<Duration>) -> Result<Option<BlockData>> {
        if self.failure.is_some() {
            return Ok(None);
        }
        let Some(block) = self.pump.recv(timeout)? else {
            return Ok(None);
        };
        let Err(cause) = self.moves.flush() else {
            return Ok(Some(block));
        };
        self.pump.stop();
        let failure = self.failure.insert(format!(
            "no block from key {} on is delivered, though the report counts their packets as placed, \
             as they could not be finished in device memory: {cause}",
            Block(block).first_key()
        ));
        Err(Error::caused(ErrorKind::Device, failure.clone(), cause))
    }

    fn arm<'a>(&'a mut self, descriptors: &mut Descriptors<'a>) -> Result<Duration> {
        match self.failure {
            Some(_) => Ok(Duration::ZERO),
            None => self.pump.arm(descriptors),
        }
    }

    fn stop(&mut self) {
        self.pump.stop();
    }

    fn is_finished(&self) -> bool {
        self.failure.is_some() || self.pump.is_finished()
    }

    fn report(&mut self) -> &mut Report {
        let report = self.pump.report();
        report.complete &= self.failure.is_none();
        report.warnings.extend(self.failure.clone());
        report
    }

    fn spare_slots(&self) -> usize {
        self.pump.spare_slots()
    }
}
