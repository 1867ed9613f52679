//! Blocks to bytes, on a thread of its own.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rawlane::Block;

use super::series::Rotation;
use super::spool::Spool;

/// How long bytes wait for more, so that a fast stream makes large writes.
const GATHER: Duration = Duration::from_millis(50);

pub struct Payloads {
    pub spool: Spool,
    pub rotation: Rotation,
    /// Whether a reader is waiting for each block.
    pub is_urgent: bool,
}

impl Payloads {
    /// Runs until the blocks end or the disk fails. `watch` sees each block.
    pub fn run(
        mut self,
        blocks: &Receiver<Block>,
        mut watch: impl FnMut(&Block),
    ) -> io::Result<()> {
        let gather = if self.is_urgent {
            Duration::ZERO
        } else {
            GATHER
        };
        let mut held_since = Instant::now();
        loop {
            let held = self.spool.held();
            let block = match held {
                0 => blocks.recv().map_err(RecvTimeoutError::from),
                _ => blocks.recv_timeout(gather.saturating_sub(held_since.elapsed())),
            };
            match block {
                Ok(block) => {
                    watch(&block);
                    self.write(&block)?;
                    if held == 0 || self.spool.held() < held {
                        held_since = Instant::now();
                    }
                }
                Err(RecvTimeoutError::Timeout) => self.spool.flush()?,
                Err(RecvTimeoutError::Disconnected) => return self.spool.flush(),
            }
        }
    }

    /// Files end between rows: one packet, or one frame, of each source.
    fn write(&mut self, block: &Block) -> io::Result<()> {
        if !self.rotation.is_on() {
            return block.write_to(&mut self.spool);
        }
        let row_len = block.sources() * block.packets_per_frame();
        for first in (0..block.len()).step_by(row_len) {
            let row = first..block.len().min(first + row_len);
            let mut len = Length(self.spool.file_len());
            block.write_slots(row.clone(), &mut len)?;
            if self.rotation.is_due(len.0, time_of(block, row.clone())) && self.spool.file_len() > 0
            {
                self.spool.end_file();
            }
            block.write_slots(row, &mut self.spool)?;
        }
        Ok(())
    }
}

/// When the first of these slots' packets came.
fn time_of(block: &Block, slots: Range<usize>) -> Option<u64> {
    let times = block.timestamps()?;
    let present = slots.filter(|&slot| block.present()[slot]);
    present.map(|slot| times[slot]).min()
}

/// Counts what is written to it.
struct Length(u64);

impl Write for Length {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
