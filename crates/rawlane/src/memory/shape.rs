//! How receive memory is divided: buffers of slots, each slot a header and a payload.

use std::ops::Range;

const CACHE_LINE: usize = 64;
const PAGE: usize = 4096;

/// A buffer is an array of payloads, back to back, and then an array of headers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shape {
    pub buffers: usize,
    pub slots_per_buffer: usize,
    /// The network headers that a device writes in front of each stream header.
    pub prefix_len: usize,
    pub header_len: usize,
    pub payload_len: usize,
}

impl Shape {
    #[inline]
    pub(crate) fn header_stride(&self) -> usize {
        match self.prefix_len {
            0 => self.header_len,
            // A header that shares no cache line costs the device one write.
            prefix_len => (prefix_len + self.header_len).next_multiple_of(CACHE_LINE),
        }
    }

    /// Where a buffer's headers start.
    pub(super) fn headers_offset(&self) -> usize {
        (self.slots_per_buffer * self.payload_len).next_multiple_of(CACHE_LINE)
    }

    pub(crate) fn buffer_stride(&self) -> usize {
        let len = self.headers_offset() + self.slots_per_buffer * self.header_stride();
        len.next_multiple_of(if len < 16 * PAGE { CACHE_LINE } else { PAGE })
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
