//! A fixed set of buffers between whoever makes the output's bytes and the thread that writes them.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};

use anyhow::{Context, Result};
use rawlane::Block;

use super::file::{LEAST_DIRECT, Output, PAGE};

const MAX_CHUNK_LEN: usize = 4 << 20;
/// It holds the longest frame.
const MIN_CHUNK_LEN: usize = 256 << 10;
const MIN_CHUNKS: usize = 4;
/// Enough to keep a disk busy, where something else absorbs its stalls.
pub const USUAL_MEMORY: usize = MIN_CHUNKS * MAX_CHUNK_LEN;

/// Consecutive bytes of one file, at the offsets within pages that they will have there.
struct Chunk {
    /// It never grows past its capacity, so it never moves.
    bytes: Vec<u8>,
    start: usize,
    begins_file: bool,
    /// Zeros that come before it, and need not be written.
    hole: u64,
    /// Whole pages that follow it, and are written from where they lie in an array of a block.
    in_place: Option<(Arc<Block>, usize, Range<usize>)>,
    file_time: Option<u64>,
}

/// The end that is filled.
pub struct Spool {
    current: Option<Chunk>,
    spare: Vec<Chunk>,
    chunks: usize,
    chunk_len: usize,
    to_disk: SyncSender<Chunk>,
    from_disk: Receiver<Chunk>,
    file_len: u64,
    begins_file: bool,
    hole: u64,
    /// Of the present file's first packet, in nanoseconds since 1970.
    file_time: Option<u64>,
    submitted: u64,
}

/// The end that is written out.
pub struct Drain {
    full: Receiver<Chunk>,
    emptied: SyncSender<Chunk>,
}

pub fn spool(memory: usize) -> Result<(Spool, Drain)> {
    let chunk_len = (memory / MIN_CHUNKS / PAGE * PAGE).clamp(MIN_CHUNK_LEN, MAX_CHUNK_LEN);
    let chunks = (memory / chunk_len).max(MIN_CHUNKS);
    let mut spare = Vec::new();
    for _ in 0..chunks {
        let mut bytes = Vec::new();
        let reserved =
            rawlane::check_room().and_then(|()| Ok(bytes.try_reserve_exact(chunk_len + PAGE)?));
        reserved.with_context(|| {
            format!(
                "cannot allocate {} MiB for the output; ask for less with --memory",
                memory >> 20
            )
        })?;
        spare.push(Chunk {
            bytes,
            start: 0,
            begins_file: false,
            hole: 0,
            in_place: None,
            file_time: None,
        });
    }
    let ((to_disk, full), (emptied, from_disk)) =
        (mpsc::sync_channel(chunks), mpsc::sync_channel(chunks));
    let spool = Spool {
        current: None,
        spare,
        chunks,
        chunk_len,
        to_disk,
        from_disk,
        file_len: 0,
        begins_file: false,
        hole: 0,
        file_time: None,
        submitted: 0,
    };
    Ok((spool, Drain { full, emptied }))
}

impl Spool {
    /// Makes its memory resident, so that a long recording does not grow with each stall of the disk.
    pub fn populate(&mut self) {
        for chunk in &mut self.spare {
            chunk.bytes.resize(chunk.bytes.capacity(), 0);
        }
    }

    /// The length that the present file will have.
    pub fn file_len(&self) -> u64 {
        self.file_len
    }

    /// Bytes that have not been handed to the disk's thread.
    pub fn held(&self) -> usize {
        self.current
            .as_ref()
            .map_or(0, |chunk| chunk.bytes.len() - chunk.start)
    }

    /// How many more bytes the present chunk takes. It ends where a page of the file does.
    pub fn room(&self) -> usize {
        self.current.as_ref().map_or(0, |chunk| {
            chunk.first_page() + self.chunk_len - chunk.bytes.len()
        })
    }

    /// Takes a chunk to fill, unless it has one. False if none is free, or writing has failed.
    pub fn acquire(&mut self, waits: bool) -> bool {
        if self.current.is_some() {
            return true;
        }
        self.spare.extend(self.from_disk.try_iter());
        let free = self.spare.pop();
        let Some(mut chunk) = free.or_else(|| waits.then(|| self.from_disk.recv().ok())?) else {
            return false;
        };
        chunk.start = chunk.first_page() + self.file_len as usize % PAGE;
        chunk.bytes.resize(chunk.start, 0);
        chunk.begins_file = std::mem::take(&mut self.begins_file);
        chunk.hole = std::mem::take(&mut self.hole);
        self.current = Some(chunk);
        true
    }

    /// Appends bytes for which there is [`room`](Self::room).
    pub fn push(&mut self, bytes: &[u8]) {
        assert!(bytes.len() <= self.room());
        if let Some(chunk) = &mut self.current {
            chunk.bytes.extend_from_slice(bytes);
            self.file_len += bytes.len() as u64;
        }
    }

    /// Appends part of a block's payloads, and waits for the disk. They are not copied if there are
    /// many, and if a page of the file will start at a multiple of `alignment` in memory.
    pub fn append_payloads(
        &mut self,
        (block, array): (&Arc<Block>, usize),
        part: Range<usize>,
        alignment: usize,
    ) -> io::Result<()> {
        let bytes = &block.array(array).unwrap_or_default()[part.clone()];
        let head = (self.file_len.wrapping_neg() as usize % PAGE).min(bytes.len());
        let len = (bytes.len() - head) / PAGE * PAGE;
        if len < LEAST_DIRECT || !(bytes.as_ptr().addr() + head).is_multiple_of(alignment) {
            return self.write_all(bytes);
        }
        self.write_all(&bytes[..head])?;
        self.acquire(true);
        let chunk = self.current.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        let start = part.start + head;
        chunk.in_place = Some((Arc::clone(block), array, start..start + len));
        self.file_len += len as u64;
        self.submit();
        self.write_all(&bytes[head + len..])
    }

    /// Gives the present file its time, unless it has one.
    pub fn note_time(&mut self, time: impl FnOnce() -> Option<u64>) {
        self.file_time = self.file_time.or_else(time);
    }

    /// How many chunks have been handed over.
    pub fn submitted(&self) -> u64 {
        self.submitted
    }

    /// Appends zeros as a hole in a regular file.
    pub fn skip(&mut self, len: u64) {
        if self.current.is_some() {
            self.submit();
        }
        (self.hole, self.file_len) = (self.hole + len, self.file_len + len);
    }

    /// Hands over what it holds.
    pub fn submit(&mut self) {
        if self.hole > 0 {
            self.acquire(true);
        }
        if let Some(mut chunk) = self.current.take() {
            (chunk.file_time, self.submitted) = (self.file_time, self.submitted + 1);
            // After a failure the bytes have nowhere to go, and the disk's thread says why.
            let _ = self.to_disk.send(chunk);
        }
    }

    /// Whether the disk has nothing left to write.
    pub fn is_drained(&mut self) -> bool {
        self.spare.extend(self.from_disk.try_iter());
        self.spare.len() + usize::from(self.current.is_some()) == self.chunks
    }

    /// What follows goes to the next file, which is made only if something does.
    pub fn end_file(&mut self) {
        self.submit();
        (self.file_len, self.begins_file, self.file_time) = (0, true, None);
    }
}

/// It waits for the disk.
impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.acquire(true) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let len = bytes.len().min(self.room());
        self.push(&bytes[..len]);
        if self.room() == 0 {
            self.submit();
        }
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.submit();
        Ok(())
    }
}

impl Chunk {
    fn first_page(&self) -> usize {
        self.bytes.as_ptr().addr().wrapping_neg() % PAGE
    }
}

impl Drain {
    /// Shows `write` the bytes, until the spool is dropped.
    pub fn for_each(&self, mut write: impl FnMut(&[u8])) {
        for chunk in &self.full {
            write(&chunk.bytes[chunk.start..]);
            let _ = self.emptied.send(chunk);
        }
    }

    /// Writes until the spool is dropped. `whole` is as for [`Output::append`].
    pub fn run(self, output: &mut Output, whole: fn(&[u8]) -> usize) -> Result<()> {
        for mut chunk in &self.full {
            if chunk.begins_file {
                output.rotate(chunk.file_time)?;
            }
            output.note_time(chunk.file_time)?;
            output.skip(chunk.hole)?;
            let held = chunk.in_place.take();
            let in_place = held.as_ref().map_or(&[][..], |(block, array, part)| {
                &block.array(*array).unwrap_or_default()[part.clone()]
            });
            output.append([&chunk.bytes[chunk.start..], in_place], whole)?;
            drop(held);
            // The spool needs no more chunks once it is dropped.
            let _ = self.emptied.send(chunk);
        }
        output.finish()
    }
}
