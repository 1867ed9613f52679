//! From blocks to a ring's transfers, one for each segment. What has to wait for the readers is kept
//! as a list of steps.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::SystemTime;

use super::Dada;
use super::header::{Facts, Header};
use super::ring::Ring;
use crate::blocks::Block;
use crate::error::{Error, Result};
use crate::memory::{Aim, OutputRing, View};
use crate::place::{Fill, Len, Report, SegmentCause};

enum Step {
    Start(Vec<u8>),
    Bytes(Box<Bytes>),
    /// So many lie where they are due.
    InPlace(u64, Tally),
    End,
}

/// Bytes to copy, and how many of them have been.
struct Bytes {
    from: Origin,
    len: u64,
    done: u64,
    tally: Tally,
}

#[allow(clippy::large_enum_variant, reason = "it is in a box")]
enum Origin {
    /// It holds its memory, so a slow reader leaves the receiver with none.
    Block(Block),
    /// Those of a block that lay elsewhere in the ring, where others are due.
    Moved(Vec<u8>),
}

/// A block's packets, and their payloads' bytes.
#[derive(Clone, Copy, Default)]
struct Tally(u64, u64);

/// A stretch of the stream with one rising count, which gaps may cut into several transfers.
#[derive(Clone, Copy)]
struct Count {
    start_time: u64,
    first_key: u64,
    is_first: bool,
}

pub(in crate::blocks) struct Transfers {
    pub(super) key: u32,
    header: Header,
    headers: Ring,
    data: Ring,
    steps: VecDeque<Step>,
    /// The offsets up to which the steps reach, and have been taken.
    assigned: u64,
    written: u64,
    /// That of the transfer which the last steps are of.
    segment: Option<u64>,
    count: Option<Count>,
    bytes: u64,
    /// Packets that lay in the ring and had to be copied all the same.
    moved: u64,
    given_up: Tally,
}

impl Transfers {
    pub(super) fn open(Dada { key, header }: Dada) -> Result<Self> {
        let data = Ring::lock(key, key)?;
        let headers = Ring::lock(key.wrapping_add(1), key)?;
        header.check(headers.memory.buffer_len)?;
        if data.memory.len() == data.memory.buffer_len {
            return Err(Error::invalid(format!(
                "the PSRDADA ring {key:x} is too small, as its one buffer cannot be written while it \
                 is read; make it with `dada_db -n 8`"
            )));
        }
        let mut transfers = Self {
            key,
            header,
            headers,
            steps: VecDeque::new(),
            assigned: data.filled_end(),
            written: data.filled_end(),
            data,
            segment: None,
            count: None,
            bytes: 0,
            moved: 0,
            given_up: Tally::default(),
        };
        // A writer that was killed has left its transfer open, and its readers waiting.
        if transfers.data.is_in_transfer() {
            transfers.push_end();
        }
        transfers.aim_at(None);
        transfers.advance()?;
        Ok(transfers)
    }

    pub(super) fn memory(&self) -> Arc<OutputRing> {
        Arc::clone(&self.data.memory)
    }

    pub(super) fn has_steps(&self) -> bool {
        !self.steps.is_empty()
    }

    pub(super) fn has_bytes_waiting(&self) -> bool {
        self.steps.iter().any(|step| !matches!(step, Step::End))
    }

    /// Whether a reader may yet make room.
    pub(super) fn awaits_readers(&self) -> bool {
        self.has_steps() || !self.data.is_all_read()
    }

    pub(super) fn has_readers(&self) -> bool {
        self.data.has_readers()
    }

    fn buffer_len(&self) -> u64 {
        self.data.memory.buffer_len as u64
    }

    fn aim_at(&self, row: Option<(u64, u64)>) {
        let offset = self.assigned;
        self.data.memory.set_aim(Aim { row, offset });
    }

    pub(super) fn push(&mut self, block: Block) {
        if self.segment != Some(block.segment()) {
            self.end();
            self.push_start(&block);
        }
        let mut extent = Extent {
            len: 0,
            next: Some(block.payload().as_ptr().addr()),
        };
        block.write_to(&mut extent).expect("counting cannot fail");
        let (len, tally) = (extent.len, Tally::of(&block));
        let rows = block.0.len.div_ceil(block.0.format.grid.width());
        let next_row = (block.segment(), block.0.first_key.wrapping_add(rows));
        let bytes = |from| {
            Step::Bytes(Box::new(Bytes {
                from,
                len,
                done: 0,
                tally,
            }))
        };
        let step = match block.0.view.as_ref().and_then(View::ring_offset) {
            Some(offset) if offset == self.assigned && extent.next.is_some() => {
                Step::InPlace(len, tally)
            }
            Some(_) => {
                let mut moved = Vec::with_capacity(len as usize);
                block.write_to(&mut moved).expect("a vector takes all");
                self.moved += tally.0;
                bytes(Origin::Moved(moved))
            }
            None => bytes(Origin::Block(block)),
        };
        self.steps.push_back(step);
        self.assigned += len;
        self.aim_at(Some(next_row));
    }

    fn push_start(&mut self, block: &Block) {
        let (start, first_key) = (block.0.segment, block.0.first_key);
        let frame = (0..block.packets_per_frame()).map(|part| block.usual_len(part) as u64);
        let row_len = block.sources() as u64 * frame.sum::<u64>();
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let count = match self.count {
            Some(count) if start.cause == SegmentCause::Gap => count,
            earlier => Count {
                start_time: match start.time {
                    0 => now().as_nanos() as u64,
                    time => time,
                },
                first_key,
                is_first: earlier.is_none(),
            },
        };
        let facts = Facts {
            start_time: count.start_time,
            is_first_count: count.is_first,
            offset: (first_key.wrapping_sub(count.first_key)).saturating_mul(row_len),
            first_key: block.first_key(),
            row_len: Some(row_len).filter(|_| block.0.format.fill != Fill::Skip),
        };
        let header = self.header.of(&facts, self.headers.memory.buffer_len);
        self.steps.push_back(Step::Start(header));
        (self.segment, self.count) = (Some(start.number), Some(count));
    }

    /// Ends the present transfer, if there is one.
    pub(super) fn end(&mut self) {
        if self.segment.take().is_some() {
            self.push_end();
        }
    }

    /// It takes a short buffer, which is an empty one after a full one.
    fn push_end(&mut self) {
        self.steps.push_back(Step::End);
        self.assigned = (self.assigned + 1).next_multiple_of(self.buffer_len());
    }

    /// Takes a few steps: enough to catch up with the stream, and not so many as to keep it waiting.
    /// Tells whether anything has moved.
    pub(super) fn advance(&mut self) -> Result<bool> {
        const STEPS: usize = 3;
        let before = (self.written, self.steps.len());
        let mut advance = || {
            self.data.open()?;
            for _ in 0..STEPS {
                if !self.take_step()? {
                    break;
                }
            }
            Ok(())
        };
        advance().map_err(|cause: io::Error| {
            let message = format!(
                "the PSRDADA ring {:x} was removed while it was written; stop its writer first",
                self.key
            );
            Error::unavailable(message).with_errno_of(&cause)
        })?;
        Ok(before != (self.written, self.steps.len()))
    }

    /// `false` if the first one has to wait, or there is none.
    fn take_step(&mut self) -> io::Result<bool> {
        let (before, buffer_len) = (self.written, self.buffer_len());
        let is_done = match self.steps.front_mut() {
            None => false,
            Some(Step::Start(header)) => {
                let headers = &mut self.headers;
                // The headers' ring has one endless transfer, with a whole buffer for each header.
                let is_ready = headers.open()? && headers.start()? && self.data.start()?;
                if is_ready {
                    headers.memory.write(headers.filled_end(), header);
                    headers.fill()?;
                }
                is_ready
            }
            Some(Step::InPlace(len, _)) => {
                self.written += *len;
                true
            }
            Some(Step::Bytes(bytes)) => {
                self.written += bytes.copy_to(&self.data.memory, self.written);
                bytes.done == bytes.len
            }
            Some(Step::End) => self.data.end(self.written - self.data.filled_end())?,
        };
        self.bytes += self.written - before;
        self.written = self.written.max(self.data.filled_end());
        while self.written >= self.data.filled_end() + buffer_len {
            self.data.fill()?;
        }
        if is_done {
            self.steps.pop_front();
        }
        Ok(is_done)
    }

    /// Drops what still waits for room, and ends the transfer where it has got to, if that can be.
    pub(super) fn give_up(&mut self) {
        for step in self.steps.drain(..) {
            match step {
                Step::InPlace(_, tally) => self.given_up.add(tally),
                Step::Bytes(bytes) => self.given_up.add(bytes.rest()),
                Step::Start(_) | Step::End => {}
            }
        }
        self.segment = None;
        let len = self.written - self.data.filled_end();
        // Otherwise the next writer ends it.
        if self.data.is_in_transfer() && self.data.end(len).is_ok_and(|has_ended| !has_ended) {
            drop(self.data.end_when_full());
        }
        self.written = self.written.max(self.data.filled_end());
    }

    /// Counts a block that comes after that.
    pub(super) fn discard(&mut self, block: &Block) {
        self.given_up.add(Tally::of(block));
    }

    pub(super) fn add_to(&self, report: &mut Report) {
        let outcomes = &mut report.outcomes;
        let given_up = self.given_up.0.min(outcomes.placed);
        (outcomes.placed, outcomes.overrun) =
            (outcomes.placed - given_up, outcomes.overrun + given_up);
        report.unplaced += given_up;
        report.payload_bytes = report.payload_bytes.saturating_sub(self.given_up.1);
        report.predicted = report.predicted.min(outcomes.placed);
        report.copied = (report.copied + self.moved).min(outcomes.placed);
        report.hit_rate = (outcomes.placed - report.copied) as f64 / outcomes.placed.max(1) as f64;
        report.dada_bytes = Some(self.bytes);
        report.warnings.extend(self.data.memory.warning());
        if outcomes.overrun > 0 {
            report.warnings.push(format!(
                "the readers of the PSRDADA ring {:x} made no room in time, so packets were overrun; \
                 see that each of them runs, or make the ring larger",
                self.key
            ));
        }
    }
}

impl Drop for Transfers {
    fn drop(&mut self) {
        if self.data.is_ours() {
            self.end();
            while self.advance().unwrap_or(false) {}
            self.give_up();
        }
    }
}

impl Tally {
    fn of(block: &Block) -> Self {
        let Some(view) = &block.0.view else {
            return Self::default();
        };
        let slots = view.present().iter().zip(view.lens());
        let lens = slots.map(|(&has, &len)| (u64::from(has), Len(len).get() as u64));
        lens.fold(Self::default(), |all, (has, len)| {
            Self(all.0 + has, all.1 + has * len)
        })
    }

    fn add(&mut self, other: Self) {
        *self = Self(self.0 + other.0, self.1 + other.1);
    }
}

impl Bytes {
    /// Copies as many more as there is room for, and tells how many.
    fn copy_to(&mut self, ring: &OutputRing, offset: u64) -> u64 {
        let mut copy = Copy {
            ring,
            offset,
            skip: self.done,
        };
        // It fails where the room ends.
        let _ = match &self.from {
            Origin::Block(block) => block.write_to(&mut copy),
            Origin::Moved(bytes) => copy.write_all(bytes),
        };
        self.done += copy.offset - offset;
        copy.offset - offset
    }

    /// What has not been copied, with packets taken to be spread evenly.
    fn rest(&self) -> Tally {
        let rest = |all: u64| all - all * self.done / self.len.max(1);
        Tally(rest(self.tally.0), rest(self.tally.1))
    }
}

/// Counts what is written to it.
struct Extent {
    len: u64,
    /// The address at which the bytes go on, for as long as they have lain back to back.
    next: Option<usize>,
}

impl Write for Extent {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let next = self.next.filter(|&next| next == bytes.as_ptr().addr());
        (self.len, self.next) = (
            self.len + bytes.len() as u64,
            next.map(|at| at + bytes.len()),
        );
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes to the ring what comes after the first `skip` bytes.
struct Copy<'a> {
    ring: &'a OutputRing,
    offset: u64,
    skip: u64,
}

impl Write for Copy<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.skip > 0 {
            let skipped = self.skip.min(bytes.len() as u64);
            self.skip -= skipped;
            return Ok(skipped as usize);
        }
        let len = self.ring.write(self.offset, bytes);
        self.offset += len as u64;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
