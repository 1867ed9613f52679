//! The writer's side of PSRDADA's protocol, for one ring: that of the data, or that of the headers.
//!
//! It never waits. A buffer is written once its count of unread fillings is 0, and the control
//! block's *next to open* moves only with *next to fill*. So whatever writer comes after ours finds
//! no buffer half open, even if ours was killed.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::error::{Error, Result};
use crate::host::Process;
use crate::memory::{OutputRing, Semaphores, SharedNumbers, SharedSegment};

/// Offsets in the control block, on 64-bit Linux.
mod at {
    pub(super) const LOCKS_KEY: usize = 0;
    pub(super) const READER_KEYS: usize = 4;
    pub(super) const BUFFERS: usize = 40;
    pub(super) const BUFFER_LEN: usize = 48;
    pub(super) const NEXT_TO_OPEN: usize = 56;
    pub(super) const NEXT_TO_FILL: usize = 64;
    pub(super) const STATE: usize = 72;
    pub(super) const TRANSFER: usize = 80;
    pub(super) const READERS: usize = 248;
    /// These five have an entry for each of the last transfers.
    pub(super) const FIRST_BUFFER: usize = 256;
    pub(super) const FIRST_BYTE: usize = 320;
    pub(super) const HAS_ENDED: usize = 384;
    pub(super) const LAST_BUFFER: usize = 392;
    pub(super) const LAST_LEN: usize = 456;
    pub(super) const GPU: usize = 520;
    /// A byte for each buffer, and then each one's key.
    pub(super) const UNREAD: usize = 528;
}

const TRANSFERS: u64 = 8;
const MOST_READERS: u32 = 8;
const IN_TRANSFER: u32 = 3;

const WRITER_LOCK: u16 = 0;
/// Each reader's semaphores.
const MAY_START: u16 = 0;
const MAY_END: u16 = 1;
const FULL: u16 = 2;
const CLEAR: u16 = 3;
const IS_VACANT: u16 = 4;

pub(super) struct Ring {
    pub memory: Arc<OutputRing>,
    control: SharedNumbers,
    locks: Semaphores,
    readers: Vec<Semaphores>,
    buffers: u64,
    /// Buffers so far that have gone to the readers, and that may be written.
    filled: u64,
    opened: u64,
    /// A forked child has a copy, but the lock is not its to give back.
    process: Process,
}

impl Ring {
    /// `name` is the data ring's key, which users know both by.
    pub(super) fn lock(key: u32, name: u32) -> Result<Self> {
        let refusal = |why: &str| Error::unavailable(format!("the PSRDADA ring {name:x} {why}"));
        let remake = format!("`dada_db -k {name:x} -d` and then `dada_db -k {name:x}`");
        let damaged = || {
            refusal(&format!(
                "is damaged, or of another kind; make it with {remake}"
            ))
        };
        let failed = |cause: io::Error| match cause.kind() {
            io::ErrorKind::PermissionDenied => {
                refusal("is another user's; make it as this one").with_errno_of(&cause)
            }
            _ => damaged().with_errno_of(&cause),
        };
        let segment = SharedSegment::find(key).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound if key == name => refusal(&format!(
                "does not exist; make it with `dada_db -k {name:x}`, in this IPC namespace"
            ))
            .with_errno_of(&cause),
            _ => failed(cause),
        })?;
        (segment.len >= at::UNREAD)
            .then_some(())
            .ok_or_else(damaged)?;
        let control = SharedNumbers::attach(segment)?;
        let [buffers, len] = [at::BUFFERS, at::BUFFER_LEN].map(|at| control.u64(at).load(SeqCst));
        let readers = control.u32(at::READERS).load(SeqCst);
        if buffers.checked_mul(5) != Some((segment.len - at::UNREAD) as u64)
            || !(1..=MOST_READERS).contains(&readers)
            || buffers == 0
        {
            return Err(damaged());
        } else if control.u32(at::GPU).load(SeqCst) as i32 >= 0 {
            return Err(refusal(
                "is in GPU memory, which only CUDA programs can reach; make it without -g",
            ));
        }
        let buffer = |index: usize| {
            let start = at::UNREAD + buffers as usize + 4 * index;
            let key = std::array::from_fn(|byte| control.u8(start + byte).load(SeqCst));
            let segment = SharedSegment::find(u32::from_ne_bytes(key)).map_err(failed)?;
            (segment.len as u64 == len)
                .then_some(segment)
                .ok_or_else(damaged)
        };
        let segments = (0..buffers as usize).map(buffer).collect::<Result<_>>()?;
        let find =
            |at, count| Semaphores::find(control.u32(at).load(SeqCst), count).map_err(failed);
        let readers = (0..readers as usize).map(|reader| find(at::READER_KEYS + 4 * reader, 5));
        let (readers, locks) = (readers.collect::<Result<_>>()?, find(at::LOCKS_KEY, 2)?);
        let memory = Arc::new(OutputRing::attach(segments, len as usize)?);

        if !locks.add_until_exit(WRITER_LOCK, -1).map_err(failed)? {
            let holder = locks.last_process(WRITER_LOCK).ok().filter(|&id| id > 0);
            let holder = holder.map_or(String::new(), |id| format!(" (process {id})"));
            return Err(refusal(&format!(
                "already has a writer{holder}; stop that, or make a ring with another key"
            )));
        }
        let filled = control.u64(at::NEXT_TO_FILL).load(SeqCst);
        let ring = Self {
            memory,
            control,
            locks,
            readers,
            buffers,
            filled,
            opened: filled,
            process: Process::here(),
        };
        // Offsets count bytes, and must not wrap.
        (filled.checked_mul(len).filter(|&offset| offset < 1 << 62)).ok_or_else(damaged)?;
        Ok(ring)
    }

    pub(super) fn is_ours(&self) -> bool {
        self.process.is_here()
    }

    /// The offset of the next buffer to fill.
    pub(super) fn filled_end(&self) -> u64 {
        self.filled * self.memory.buffer_len as u64
    }

    pub(super) fn is_in_transfer(&self) -> bool {
        self.control.u32(at::STATE).load(SeqCst) != 0
    }

    /// Whether every reader's place is taken.
    pub(super) fn has_readers(&self) -> bool {
        (self.readers.iter()).all(|reader| reader.value(IS_VACANT).is_ok_and(|free| free == 0))
    }

    pub(super) fn is_all_read(&self) -> bool {
        self.opened == self.filled + self.buffers
    }

    /// Only the writer lowers these, so looking first makes it all or nothing.
    fn take_from_each(&self, semaphore: u16) -> io::Result<bool> {
        for reader in &self.readers {
            if reader.value(semaphore)? == 0 {
                return Ok(false);
            }
        }
        (self.readers.iter()).try_for_each(|reader| reader.add(semaphore, -1).map(drop))?;
        Ok(true)
    }

    /// Opens the buffers that all readers are done with. Tells whether the next to fill is open.
    pub(super) fn open(&mut self) -> io::Result<bool> {
        while !self.is_all_read() {
            let unread = self
                .control
                .u8(at::UNREAD + (self.opened % self.buffers) as usize);
            if unread.load(SeqCst) == 0 {
                self.opened += 1;
                (self.memory).open_until(self.opened * self.memory.buffer_len as u64);
            } else if self.take_from_each(CLEAR)? {
                unread.fetch_sub(1, SeqCst);
            } else {
                break;
            }
        }
        Ok(self.opened > self.filled)
    }

    /// Its index among the last ones.
    fn transfer(&self) -> usize {
        (self.control.u64(at::TRANSFER).load(SeqCst) % TRANSFERS) as usize
    }

    /// Starts a transfer at the next buffer, unless one is under way. `false` while a reader is too
    /// many transfers behind.
    pub(super) fn start(&mut self) -> io::Result<bool> {
        if !self.is_in_transfer() && self.take_from_each(MAY_START)? {
            let (control, transfer) = (&self.control, self.transfer());
            (control.u64(at::FIRST_BUFFER + 8 * transfer)).store(self.filled, SeqCst);
            control.u64(at::FIRST_BYTE + 8 * transfer).store(0, SeqCst);
            // Later, the entry's last buffer is an old one, and a reader may still need the mark.
            if self.filled == 0 {
                control.u8(at::HAS_ENDED + transfer).store(0, SeqCst);
            }
            control.u32(at::STATE).store(IN_TRANSFER, SeqCst);
        }
        Ok(self.is_in_transfer())
    }

    /// Gives the next buffer, which is open, to the readers.
    pub(super) fn fill(&mut self) -> io::Result<()> {
        let index = (self.filled % self.buffers) as usize;
        self.control.u8(at::UNREAD + index).fetch_add(1, SeqCst);
        self.filled += 1;
        self.control
            .u64(at::NEXT_TO_OPEN)
            .store(self.filled, SeqCst);
        self.control
            .u64(at::NEXT_TO_FILL)
            .store(self.filled, SeqCst);
        (self.readers.iter()).try_for_each(|reader| reader.add(FULL, 1).map(drop))
    }

    /// Ends the transfer with so many bytes of the next buffer, which may be none.
    pub(super) fn end(&mut self, len: u64) -> io::Result<bool> {
        let has_ended = self.open()? && self.mark_end(self.filled, len)?;
        if has_ended {
            self.fill()?;
        }
        Ok(has_ended)
    }

    /// Where no buffer is free, ends the transfer with the last one that was filled. Only a reader
    /// that has not come to that one would notice, so it needs all readers to be further behind.
    pub(super) fn end_when_full(&mut self) -> io::Result<bool> {
        let first = self.control.u64(at::FIRST_BUFFER + 8 * self.transfer());
        if !self.is_in_transfer() || first.load(SeqCst) == self.filled {
            return Ok(false);
        }
        for reader in &self.readers {
            if reader.value(FULL)? == 0 {
                return Ok(false);
            }
        }
        self.mark_end(self.filled - 1, self.memory.buffer_len as u64)
    }

    fn mark_end(&mut self, buffer: u64, len: u64) -> io::Result<bool> {
        if !self.take_from_each(MAY_END)? {
            return Ok(false);
        }
        let (control, transfer) = (&self.control, self.transfer());
        (control.u64(at::LAST_LEN + 8 * transfer)).store(len, SeqCst);
        (control.u64(at::LAST_BUFFER + 8 * transfer)).store(buffer, SeqCst);
        control.u8(at::HAS_ENDED + transfer).store(1, SeqCst);
        control.u64(at::TRANSFER).fetch_add(1, SeqCst);
        control.u32(at::STATE).store(0, SeqCst);
        Ok(true)
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        if self.is_ours() {
            // It fails only if the ring has been removed.
            let _ = self.locks.add_until_exit(WRITER_LOCK, 1);
        }
    }
}
