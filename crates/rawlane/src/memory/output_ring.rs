//! The buffers of a ring from which another program reads the stream.
//!
//! An *offset* counts bytes since the ring was made, through all its laps. A store *claims* a
//! block's worth as that block's home. What no store has claimed is written by copying. Only the
//! receiving thread takes the lock, about once a block.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::system_v::{SharedSegment, page_len};
use super::{Exclusive, Region};
use crate::error::Result;

/// Where the stream is expected to go on. It is only a guess: a block that lies elsewhere than its
/// bytes are due is copied.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Aim {
    /// The segment and the key of the next row. `None` before the first block.
    pub row: Option<(u64, u64)>,
    /// All before it has its bytes assigned.
    pub offset: u64,
}

#[derive(Debug, Default)]
struct State {
    aim: Aim,
    /// Before this offset, the readers are done with the lap before.
    open_end: u64,
    /// Within one lap.
    claims: Vec<Range<usize>>,
    warning: Option<String>,
}

#[derive(Debug)]
pub(crate) struct OutputRing {
    segments: Vec<SharedSegment>,
    pub buffer_len: usize,
    /// For copying. Each buffer starts on a page.
    mapping: Region,
    state: Mutex<State>,
}

/// The sole right to part of the ring.
#[derive(Debug)]
pub(crate) struct Claim {
    ring: Arc<OutputRing>,
    offset: u64,
    bytes: Range<usize>,
}

impl OutputRing {
    /// Each segment has `buffer_len` bytes.
    pub(crate) fn attach(segments: Vec<SharedSegment>, buffer_len: usize) -> Result<Self> {
        let stride = buffer_len.next_multiple_of(page_len());
        let len = stride.saturating_mul(segments.len());
        Ok(Self {
            mapping: SharedSegment::side_by_side(&segments, stride, len)?,
            segments,
            buffer_len,
            state: Mutex::default(),
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.segments.len() * self.buffer_len
    }

    /// Whether its buffers can lie back to back, as the payloads of slots do.
    pub(crate) fn is_whole_pages(&self) -> bool {
        self.buffer_len.is_multiple_of(page_len())
    }

    /// The nearest size above the buffers' that is whole pages and whole rows.
    pub(crate) fn fitting_buffer_len(&self, row_len: usize) -> usize {
        let (page, row_len) = (page_len(), row_len.max(1));
        let shared = 1 << row_len.trailing_zeros().min(page.trailing_zeros());
        self.buffer_len.next_multiple_of(row_len / shared * page)
    }

    /// Memory for slots that starts with the ring, and has `more` bytes of its own after it.
    pub(crate) fn memory(self: &Arc<Self>, more: usize) -> Result<Exclusive> {
        let len = self.len().saturating_add(more);
        let region = SharedSegment::side_by_side(&self.segments, self.buffer_len, len)?;
        Ok(Exclusive::new(region).starting_with(Arc::clone(self)))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn aim(&self) -> Aim {
        self.state().aim
    }

    pub(crate) fn set_aim(&self, aim: Aim) {
        self.state().aim = aim;
    }

    pub(crate) fn open_until(&self, offset: u64) {
        self.state().open_end = offset;
    }

    /// Why payloads are copied, and the fix.
    pub(crate) fn warn(&self, warning: String) {
        self.state().warning = Some(warning);
    }

    pub(crate) fn warning(&self) -> Option<String> {
        self.state().warning.clone()
    }

    /// `None` unless the bytes are free, and start at a multiple of their length.
    pub(crate) fn claim(self: &Arc<Self>, offset: u64, len: usize) -> Option<Claim> {
        let (mut state, start) = (self.state(), (offset % self.len() as u64) as usize);
        let is_free = start.is_multiple_of(len)
            && offset >= state.aim.offset
            && state.free_len(offset, start) >= len;
        is_free.then_some(())?;
        state.claims.push(start..start + len);
        Some(Claim {
            ring: Arc::clone(self),
            offset,
            bytes: start..start + len,
        })
    }

    /// Copies the first of these bytes, as far as they are free within one buffer. Tells how many.
    pub(crate) fn write(&self, offset: u64, bytes: &[u8]) -> usize {
        let (state, start) = (self.state(), (offset % self.len() as u64) as usize);
        let (buffer, within) = (start / self.buffer_len, start % self.buffer_len);
        let len = (state.free_len(offset, start).min(self.buffer_len - within)).min(bytes.len());
        let stride = self.mapping.len() / self.segments.len();
        let to = self.mapping.at(buffer * stride + within, len);
        // SAFETY: slots and views reach only bytes that are claimed, so `bytes` is none of these, and
        // no claim can be made while the lock is held.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), len) };
        len
    }
}

impl State {
    /// `start` is the offset within its lap.
    fn free_len(&self, offset: u64, start: usize) -> usize {
        let ahead = self.claims.iter().filter(|claim| claim.end > start);
        let open = usize::try_from(self.open_end.saturating_sub(offset)).unwrap_or(usize::MAX);
        ahead.fold(open, |len, claim| {
            len.min(claim.start.saturating_sub(start))
        })
    }
}

impl Claim {
    pub(super) fn offset(&self) -> u64 {
        self.offset
    }

    /// Within the lap, if it is of this ring.
    pub(super) fn bytes_of(&self, ring: &Arc<OutputRing>) -> Option<Range<usize>> {
        Arc::ptr_eq(&self.ring, ring).then(|| self.bytes.clone())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        (self.ring.state().claims).retain(|claim| *claim != self.bytes);
    }
}
