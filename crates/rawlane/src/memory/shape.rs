//! How receive memory is divided: buffers of slots, each slot a header and a payload.

use std::ops::Range;

use super::{CACHE_LINE, Extra, Pattern, Table};

/// A buffer is a stretch of each array: the payloads, back to back, and the headers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Shape {
    pub buffers: usize,
    pub slots_per_buffer: usize,
    /// The network headers that a device writes in front of each stream header.
    pub prefix_len: usize,
    pub header_len: usize,
    pub payload_len: usize,
    /// Of `payload_len` bytes.
    pub pattern: Pattern,
    /// Whether each slot notes when its packet came.
    pub has_times: bool,
}

impl Shape {
    pub(crate) fn header_stride(&self) -> usize {
        match self.prefix_len {
            0 => self.header_len,
            // A header that shares no cache line costs the device one write.
            prefix_len => (prefix_len + self.header_len).next_multiple_of(CACHE_LINE),
        }
    }

    pub(super) fn headers(&self) -> Extra {
        Extra::Header {
            len: self.prefix_len + self.header_len,
            stride: self.header_stride(),
        }
    }

    pub(crate) fn size(&self) -> usize {
        let (once, per_slot) = Table::size(&self.pattern, self.headers());
        self.buffers
            .saturating_mul(self.slots_per_buffer * per_slot)
            .saturating_add(once)
    }

    /// How many buffers fit in `size` bytes.
    pub(crate) fn buffers_in(&self, size: usize) -> usize {
        let (once, per_slot) = Table::size(&self.pattern, self.headers());
        size.saturating_sub(once) / (self.slots_per_buffer * per_slot)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Slot {
    pub buffer: usize,
    pub index: usize,
}

impl Slot {
    #[inline]
    pub(crate) fn run(self, len: usize) -> Run {
        Run { first: self, len }
    }
}

/// Consecutive slots of one buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Run {
    pub first: Slot,
    pub len: usize,
}

impl Run {
    #[inline]
    pub(crate) fn indices(self) -> Range<usize> {
        self.first.index..self.first.index + self.len
    }

    /// Removes the first `len` slots and returns them.
    #[inline]
    pub(crate) fn take_front(&mut self, len: usize) -> Run {
        assert!(len <= self.len);
        let front = self.first.run(len);
        self.first.index += len;
        self.len -= len;
        front
    }
}
