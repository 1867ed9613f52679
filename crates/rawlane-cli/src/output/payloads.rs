//! Blocks to bytes, on a thread of its own.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rawlane::{Block, Context, SegmentCause};

use super::file::{PAGE, Watch};
use super::rotation::{Rotation, Times};
use super::segments::Start;
use super::sigmf::{self, Conversion, Sigmf};
use super::spool::Spool;
use crate::threads::lock;

/// How long bytes wait for more, so that a fast stream makes large writes.
const GATHER: Duration = Duration::from_millis(50);
/// How long the first samples wait for the context packet that tells their type.
const CONTEXT_WAIT: Duration = Duration::from_secs(2);
/// So many zeros are left as a hole in a regular file.
const LEAST_HOLE: usize = 1 << 20;

pub struct Payloads {
    pub spool: Spool,
    pub rotation: Rotation,
    /// Whether it is a pipe or a device, whose reader is waiting for each block.
    pub is_stream: bool,
    /// Payloads are written from where they lie only at a multiple of this address.
    pub alignment: usize,
    /// Whether each segment gets a file.
    pub splits: bool,
    pub is_attached: bool,
    /// Which of several arrays it writes.
    pub array: Option<usize>,
    pub sigmf: Option<Arc<Sigmf>>,
    /// The bytes of blocks that may wait for the stream's first context.
    pub room_to_wait: usize,
    pub conversion: Option<Conversion>,
    pub watch: Arc<Watch>,
    /// The last block's segment and its sources, and the number of the present file.
    pub last: Option<(u64, usize)>,
    pub file: usize,
}

impl Payloads {
    /// Runs until the blocks end or the disk fails. `watch` sees each block.
    pub fn run(
        mut self,
        blocks: &Receiver<Arc<Block>>,
        mut watch: impl FnMut(&Block),
    ) -> io::Result<()> {
        let gather = if self.is_stream {
            Duration::ZERO
        } else {
            GATHER
        };
        let first = self.first_blocks(blocks);
        let told = first
            .last()
            .map_or(Vec::new(), |last| last.context().into());
        let (mut first, mut held_since) = (first.into_iter(), Instant::now());
        loop {
            let (held, submitted) = (self.spool.held(), self.spool.submitted());
            let block = match (first.next(), held) {
                (Some(block), _) => Ok(block),
                (None, 0) => blocks.recv().map_err(RecvTimeoutError::from),
                (None, _) => blocks.recv_timeout(gather.saturating_sub(held_since.elapsed())),
            };
            match block {
                Ok(block) => {
                    watch(&block);
                    let contexts = Some(block.context()).filter(|own| !own.is_empty());
                    let context = (self.sigmf.as_ref())
                        .and_then(|_| sigmf::common(contexts.unwrap_or(&told), block.sources()));
                    self.write(&block, context.as_ref())?;
                    if self.is_attached {
                        let keys = block.len().div_ceil(block.sources()) as u64;
                        lock(&self.watch.places).reach(block.first_key().wrapping_add(keys));
                    }
                    if held == 0 || self.spool.submitted() > submitted {
                        held_since = Instant::now();
                    }
                }
                Err(RecvTimeoutError::Timeout) => self.spool.flush()?,
                Err(RecvTimeoutError::Disconnected) => return self.spool.flush(),
            }
        }
    }

    /// Those up to the first that has context, if that comes soon.
    fn first_blocks(&self, blocks: &Receiver<Arc<Block>>) -> Vec<Arc<Block>> {
        let mut first = Vec::from_iter(blocks.recv());
        let (since, mut bytes) = (Instant::now(), 0);
        while let Some(last) = first.last().filter(|last| last.context().is_empty()) {
            bytes += last.payload().len();
            let left = CONTEXT_WAIT.saturating_sub(since.elapsed());
            let has_room = bytes < self.room_to_wait && !left.is_zero();
            match has_room.then(|| blocks.recv_timeout(left)) {
                Some(Ok(block)) => first.push(block),
                _ => break,
            }
        }
        first
    }

    /// Chooses how the block's samples are stored. Tells whether that is another way than before.
    fn choose_conversion(&mut self, block: &Block, context: Option<&Context>) -> bool {
        let sigmf = self.sigmf.as_ref();
        let sample = sigmf.and_then(|sigmf| sigmf.type_to_convert(context, block.sources()));
        let is_other = sample.as_ref() != self.conversion.as_ref().map(|old| &old.sample);
        if is_other {
            self.conversion = sample.map(Conversion::new);
        }
        (self.conversion.iter_mut()).for_each(|conversion| conversion.prepare(block));
        is_other
    }

    /// Files end between rows: one packet, or one frame, of each source.
    fn write(&mut self, block: &Arc<Block>, context: Option<&Context>) -> io::Result<()> {
        let is_stored_otherwise = self.choose_conversion(block, context);
        let last = self.last.replace((block.segment(), block.sources()));
        let is_new = last.is_none_or(|(segment, _)| segment != block.segment())
            || block.follows_miss()
            || is_stored_otherwise;
        // After these, a reader of one flat file would take bytes for others.
        let misleads = matches!(
            block.segment_cause(),
            SegmentCause::Sources | SegmentCause::Gap
        ) || block.follows_miss()
            || last.is_some_and(|(_, sources)| sources != block.sources());
        let misleads = misleads
            || is_stored_otherwise
            || (is_new
                && self
                    .sigmf
                    .as_ref()
                    .is_some_and(|sigmf| sigmf.needs_next_file(context)));
        if is_new && (misleads || self.splits) && !self.is_stream {
            self.end_file();
        }
        let (mut first, mut is_start) = (0, is_new);
        loop {
            let end = self.end_of_file(block, first);
            if first < end {
                if std::mem::take(&mut is_start) {
                    self.note_start(block, first);
                }
                let time = || rows(block, first..end).find_map(|row| times(block, row).best());
                self.spool.note_time(time);
                if let Some(sigmf) = &self.sigmf {
                    let slots = (first..end, self.conversion.as_ref());
                    sigmf.note((block, context), slots, (self.file, self.spool.file_len()));
                }
                self.write_slots(block, first..end)?;
            }
            if end == block.len() {
                return Ok(());
            }
            (first, is_start) = (end, self.end_file() || is_start);
        }
    }

    /// The first row from this slot on that belongs in the next file, or else the block's end.
    fn end_of_file(&mut self, block: &Block, first: usize) -> usize {
        let before = self.spool.file_len();
        let len_of = |slots| stored_len((block, self.array), slots, self.conversion.as_ref());
        let may_fill = self.rotation.is_sized()
            && (self.rotation).is_too_long(before + len_of(first..block.len()));
        let mut len = before;
        if may_fill || self.rotation.is_timed() {
            for row in rows(block, first..block.len()) {
                if may_fill {
                    len += len_of(row.clone());
                }
                let is_alone = before == 0 && row.start == first;
                if self.rotation.is_due(len, times(block, row.clone())) && !is_alone {
                    return row.start;
                }
            }
        }
        block.len()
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
            stream_time: block.stream_time(slot),
            file: self.file,
            follows_miss: slot == 0 && block.follows_miss(),
            end_key: None,
            offset: self.spool.file_len(),
            stored_lens: self.stored_lens(block),
        });
    }

    /// The bytes of a payload and of a frame in the file, unless they are those of the block's arrays.
    fn stored_lens(&self, block: &Block) -> Option<(u64, u64)> {
        let is_joined = self.array.is_none() && block.arrays() > 1;
        let conversion = self.conversion.as_ref();
        let stored = |len| conversion.map_or(len, |conversion| conversion.usual_len(len)) as u64;
        let rows = (0..block.arrays()).filter_map(|array| block.row_len(array));
        let frame = (0..block.packets_per_frame()).map(|slot| match is_joined {
            true => stored(block.usual_len_as_sent(slot)),
            false => stored(block.usual_len(slot)),
        });
        (is_joined || conversion.is_some()).then(|| (stored(rows.sum()), frame.sum()))
    }

    fn write_slots(&mut self, block: &Arc<Block>, slots: Range<usize>) -> io::Result<()> {
        if let Some(conversion) = &self.conversion {
            return Sparse(&mut self.spool).write_all(&conversion.convert(block, slots));
        }
        match self.is_stream || block.present()[slots.clone()].contains(&true) {
            true => write_part(block, self.array, slots, &mut InPlace(self, block)),
            false => write_part(block, self.array, slots, &mut Sparse(&mut self.spool)),
        }
    }
}

fn write_part(
    block: &Block,
    array: Option<usize>,
    slots: Range<usize>,
    writer: &mut impl Write,
) -> io::Result<()> {
    match array {
        Some(array) => block.write_array(array, slots, writer),
        None => block.write_slots(slots, writer),
    }
}

pub fn rows(block: &Block, slots: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let (len, end) = (block.sources() * block.packets_per_frame(), slots.end);
    slots
        .step_by(len)
        .map(move |first| first..end.min(first + len))
}

fn times(block: &Block, row: Range<usize>) -> Times {
    let arrival = block.timestamps().and_then(|times| {
        let present = row.clone().filter(|&slot| block.present()[slot]);
        let times = present.map(|slot| times[slot]);
        times.clone().min().zip(times.max())
    });
    let own = { row }.find_map(|slot| block.stream_time(slot));
    Times { arrival, own }
}

/// Knows the bytes that lie in the block's own payloads, which need no copy.
struct InPlace<'a>(&'a mut Payloads, &'a Arc<Block>);

impl Write for InPlace<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Self(
            Payloads {
                spool,
                alignment,
                array,
                ..
            },
            block,
        ) = self;
        let array = array.unwrap_or(0);
        let (payloads, at) = (
            block.array(array).unwrap_or_default().as_ptr_range(),
            bytes.as_ptr(),
        );
        if !payloads.contains(&at) {
            return spool.write(bytes);
        }
        let start = at.addr() - payloads.start.addr();
        spool.append_payloads((block, array), start..start + bytes.len(), *alignment)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.spool.flush()
    }
}

/// Leaves a long run of zeros unwritten.
struct Sparse<'a>(&'a mut Spool);

impl Write for Sparse<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let has_data = |page: &[u8]| page.iter().fold(0, |any, byte| any | byte) != 0;
        if bytes.len() < LEAST_HOLE || bytes.chunks(PAGE).any(has_data) {
            return self.0.write(bytes);
        }
        self.0.skip(bytes.len() as u64);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// The bytes that these slots take in the output.
pub fn stored_len(
    (block, array): (&Block, Option<usize>),
    slots: Range<usize>,
    conversion: Option<&Conversion>,
) -> u64 {
    match conversion {
        Some(conversion) => conversion.len(block, slots),
        None => written_len(block, array, slots),
    }
}

/// Likewise, if they are written as they came.
pub fn written_len(block: &Block, array: Option<usize>, slots: Range<usize>) -> u64 {
    let mut len = Length(0);
    write_part(block, array, slots, &mut len).map_or(0, |()| len.0)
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
