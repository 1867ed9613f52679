//! Blocks to bytes, on a thread of its own.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rawlane::{Block, SegmentCause};

use super::file::Watch;
use super::segments::Start;
use super::series::Rotation;
use super::spool::Spool;
use crate::threads::lock;

/// How long bytes wait for more, so that a fast stream makes large writes.
const GATHER: Duration = Duration::from_millis(50);
/// So many zeros are left as a hole in a regular file.
const LEAST_HOLE: usize = 1 << 20;

pub struct Payloads {
    pub spool: Spool,
    pub rotation: Rotation,
    /// Whether it is a pipe or a device, whose reader is waiting for each block.
    pub is_stream: bool,
    /// Whether each segment gets a file.
    pub splits: bool,
    pub watch: Arc<Watch>,
    /// The last block's segment and its sources, and the number of the present file.
    pub last: Option<(u64, usize)>,
    pub file: usize,
}

impl Payloads {
    /// Runs until the blocks end or the disk fails. `watch` sees each block.
    pub fn run(
        mut self,
        blocks: &Receiver<Block>,
        mut watch: impl FnMut(&Block),
    ) -> io::Result<()> {
        let gather = if self.is_stream {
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
        let last = self.last.replace((block.segment(), block.sources()));
        let is_new = last.is_none_or(|(segment, _)| segment != block.segment());
        // After these, a reader of one flat file would take bytes for others.
        let misleads = matches!(
            block.segment_cause(),
            SegmentCause::Sources | SegmentCause::Gap
        ) || last.is_some_and(|(_, sources)| sources != block.sources());
        if is_new && (misleads || self.splits) && !self.is_stream {
            self.end_file();
        }
        if !self.rotation.is_on() {
            if is_new {
                self.note_start(block, 0);
            }
            return self.write_slots(block, 0..block.len());
        }
        let row_len = block.sources() * block.packets_per_frame();
        for first in (0..block.len()).step_by(row_len) {
            let row = first..block.len().min(first + row_len);
            let mut len = Length(self.spool.file_len());
            block.write_slots(row.clone(), &mut len)?;
            let has_ended =
                self.rotation.is_due(len.0, time_of(block, row.clone())) && self.end_file();
            if has_ended || (is_new && first == 0) {
                self.note_start(block, first);
            }
            self.write_slots(block, row)?;
        }
        Ok(())
    }

    /// `false` if the present file is still empty.
    fn end_file(&mut self) -> bool {
        let has_bytes = self.spool.file_len() > 0;
        if has_bytes {
            self.spool.end_file();
            self.file += 1;
        }
        has_bytes
    }

    fn note_start(&self, block: &Block, slot: usize) {
        lock(&self.watch.places).note(Start {
            segment: block.segment(),
            key: block
                .first_key()
                .wrapping_add((slot / block.sources()) as u64),
            time: block
                .timestamps()
                .map(|times| times[slot])
                .filter(|&time| time > 0),
            file: self.file,
            offset: self.spool.file_len(),
        });
    }

    fn write_slots(&mut self, block: &Block, slots: Range<usize>) -> io::Result<()> {
        match self.is_stream || block.present()[slots.clone()].contains(&true) {
            true => block.write_slots(slots, &mut self.spool),
            false => block.write_slots(slots, &mut Sparse(&mut self.spool)),
        }
    }
}

/// When the first of these slots' packets came.
fn time_of(block: &Block, slots: Range<usize>) -> Option<u64> {
    let times = block.timestamps()?;
    let present = slots.filter(|&slot| block.present()[slot]);
    present.map(|slot| times[slot]).min()
}

/// Leaves a long run of zeros unwritten.
struct Sparse<'a>(&'a mut Spool);

impl Write for Sparse<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() < LEAST_HOLE || bytes.iter().fold(0, |any, byte| any | byte) != 0 {
            return self.0.write(bytes);
        }
        self.0.skip(bytes.len() as u64);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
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
