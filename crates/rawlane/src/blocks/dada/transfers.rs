//! From blocks to a ring's transfers, one for each segment. What has to wait for the readers is kept
//! as a list of steps.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use super::Dada;
use super::header::{Facts, Header};
use super::ring::Ring;
use super::unwritten::{Packets, Unwritten};
use crate::blocks::Block;
use crate::error::{Error, Result};
use crate::memory::{Aim, OutputRing, View};
use crate::place::{Fill, Gap, GapHook, Report, SegmentCause};

enum Step {
    Start(Vec<u8>),
    Bytes(Box<Bytes>),
    /// So many lie where they are due.
    InPlace(u64, Packets),
    End,
}

/// Bytes to copy, and how many of them have been.
struct Bytes {
    from: Origin,
    len: u64,
    done: u64,
    packets: Packets,
}

#[allow(clippy::large_enum_variant, reason = "it is in a box")]
enum Origin {
    /// It holds its memory, so a slow reader leaves the receiver with none.
    Block(Block),
    /// Those of a block that lay elsewhere in the ring, where others are due.
    Moved(Vec<u8>),
}

/// A stretch of the stream in which a key tells the time. It may have several transfers.
struct Count {
    start_time: u64,
    first_key: u64,
    is_first: bool,
    row: Row,
}

/// What the last transfer's rows were like.
struct Row {
    sources: usize,
    /// The packets and the bytes of one source.
    frame: (usize, u64),
    sample_rates: Vec<f64>,
}

impl Row {
    fn of(block: &Block) -> Self {
        let parts = block.packets_per_frame();
        let rates = block.context().iter().filter_map(|one| one.sample_rate);
        Self {
            sources: block.sources(),
            frame: (
                parts,
                (0..parts).map(|part| block.usual_len(part) as u64).sum(),
            ),
            sample_rates: rates.collect(),
        }
    }
}

/// That of its first row, with the wraps that its counter has had in earlier shapes.
fn counted_key(block: &Block) -> u64 {
    block.0.first_key.wrapping_sub(block.0.segment.key_shift)
}

impl Count {
    /// Whether a segment's first block is of it, so that each row still takes as long.
    fn goes_on_with(&self, block: &Block, row: &Row) -> bool {
        let start = block.0.segment;
        let keeps_pace = match start.cause {
            SegmentCause::Gap | SegmentCause::Sources => true,
            SegmentCause::Context => row.sample_rates == self.row.sample_rates,
            _ => false,
        };
        let is_later = counted_key(block).wrapping_sub(self.first_key) as i64 >= 0;
        keeps_pace && is_later && !start.begins_count && row.frame == self.row.frame
    }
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
    unwritten: Unwritten,
    /// The user's, until it has heard of those.
    on_gap: Option<Arc<Mutex<GapHook>>>,
    /// The first segments with a start that is not the user's, and with other sources.
    new_start: Option<(u64, SegmentCause)>,
    new_sources: Option<u64>,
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
            unwritten: Unwritten::default(),
            on_gap: None,
            new_start: None,
            new_sources: None,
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

    /// Gives the placer's part of the user's function.
    pub(in crate::blocks) fn share_hook(&mut self, hook: GapHook) -> GapHook {
        let hook = Arc::clone(self.on_gap.insert(Arc::new(Mutex::new(hook))));
        Box::new(move |gap| tell(&hook, gap))
    }

    /// Tells that function of the keys that have found no room. The stream has ended.
    pub(super) fn tell_gaps(&mut self, report: &Report) {
        if let Some(hook) = self.on_gap.take() {
            self.unwritten.gaps(report).for_each(|gap| tell(&hook, gap));
        }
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
        let (len, packets) = (extent.len, Packets::of(&block));
        let rows = block.0.len.div_ceil(block.0.format.grid.width());
        let next_row = (block.segment(), block.0.first_key.wrapping_add(rows));
        let bytes = |from, packets| {
            Step::Bytes(Box::new(Bytes {
                from,
                len,
                done: 0,
                packets,
            }))
        };
        let step = match block.0.view.as_ref().and_then(View::ring_offset) {
            Some(offset) if offset == self.assigned && extent.next.is_some() => {
                Step::InPlace(len, packets)
            }
            Some(_) => {
                let mut moved = Vec::with_capacity(len as usize);
                block.write_to(&mut moved).expect("a vector takes all");
                self.moved += packets.count;
                bytes(Origin::Moved(moved), packets)
            }
            None => bytes(Origin::Block(block), packets),
        };
        self.steps.push_back(step);
        self.assigned += len;
        self.aim_at(Some(next_row));
    }

    fn push_start(&mut self, block: &Block) {
        let (start, first_key) = (block.0.segment, counted_key(block));
        let row = Row::of(block);
        let row_len = row.sources as u64 * row.frame.1;
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let count = match self.count.take() {
            Some(count) if count.goes_on_with(block, &row) => {
                if row.sources != count.row.sources {
                    self.new_sources.get_or_insert(start.number);
                }
                Count { row, ..count }
            }
            earlier => Count {
                start_time: match start.time {
                    0 => now().as_nanos() as u64,
                    time => time,
                },
                first_key,
                is_first: earlier.is_none(),
                row,
            },
        };
        if !count.is_first && self.header.has_start() {
            self.new_start.get_or_insert((start.number, start.cause));
        }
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
                Step::InPlace(len, packets) => self.unwritten.add(&packets, (0, len)),
                Step::Bytes(bytes) => self.unwritten.add(&bytes.packets, (bytes.done, bytes.len)),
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
        self.unwritten.add(&Packets::of(block), (0, 0));
    }

    pub(super) fn add_to(&self, report: &mut Report) {
        self.unwritten.add_to(report);
        let outcomes = report.outcomes;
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
        report.warnings.extend(self.new_sources.map(|segment| {
            format!(
                "the rows have another number of sources from segment {segment} on, and the \
                 header's own lines do not say so; to keep one size of row, list them with --sources"
            )
        }));
        report
            .warnings
            .extend(self.new_start.map(|(segment, cause)| {
            let fix = match cause {
                SegmentCause::Sources => "list the sources with --sources",
                SegmentCause::PayloadLen => "keep one size with --payload-len",
                _ => "start the receiver again with the new UTC_START",
            };
            format!(
                "the keys do not tell when segment {segment} began, whose cause is `{}`, so its \
                 UTC_START is the time of arrival and not the one that was given; {fix}",
                cause.name()
            )
        }));
    }
}

fn tell(hook: &Mutex<GapHook>, gap: Gap) {
    hook.lock().unwrap_or_else(PoisonError::into_inner)(gap);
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
