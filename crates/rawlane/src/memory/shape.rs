//! How receive memory is divided: buffers of slots, each slot a header and a payload.

use std::ops::Range;

use super::{CACHE_LINE, Columns, Extra, Pattern, Table};

/// A buffer is a stretch of each array: the payloads, back to back, and the headers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Shape {
    pub buffers: usize,
    pub slots_per_buffer: usize,
    /// What can be lent apart. A buffer has whole rows of them.
    pub columns: Columns,
    /// The network headers that a device writes in front of each stream header.
    pub framing_len: usize,
    pub header_len: usize,
    pub payload_len: usize,
    /// Of `payload_len` bytes.
    pub pattern: Pattern,
    /// Whether each slot notes when its packet came.
    pub has_times: bool,
    /// Whether payloads are expected to fill their slots.
    pub is_uniform: bool,
    /// Whether the payloads lie in device memory, with a buffer of fill and without the headers.
    pub is_on_device: bool,
}

impl Shape {
    /// This many bytes of a header that a device writes can be read, even of a shorter one.
    pub(crate) const HEADER_ROOM: usize = 8;

    pub(crate) fn slots(&self) -> usize {
        self.buffers * self.slots_per_buffer
    }

    pub(crate) fn header_stride(&self) -> usize {
        match self.framing_len {
            0 => self.header_len,
            // A header that shares no cache line costs the device one write.
            framing_len => {
                (framing_len + self.header_len.max(Self::HEADER_ROOM)).next_multiple_of(CACHE_LINE)
            }
        }
    }

    pub(super) fn headers(&self) -> Extra {
        Extra::Header {
            framing_len: self.framing_len,
            len: self.framing_len + self.header_len,
            stride: self.header_stride(),
        }
    }

    /// The bytes that the payloads' region needs: some once, and some for each buffer.
    fn needs(&self) -> (usize, usize) {
        let (once, per_slot) = Table::size(&self.pattern, self.headers());
        let payloads = self.slots_per_buffer * self.pattern.len();
        match self.is_on_device {
            true => (once + payloads, payloads),
            false => (once, self.slots_per_buffer * per_slot),
        }
    }

    pub(crate) fn size(&self) -> usize {
        let (once, per_buffer) = self.needs();
        self.buffers.saturating_mul(per_buffer).saturating_add(once)
    }

    /// How many buffers fit in `size` bytes.
    pub(crate) fn buffers_in(&self, size: usize) -> usize {
        let (once, per_buffer) = self.needs();
        size.saturating_sub(once) / per_buffer
    }

    pub(super) fn headers_size(&self) -> usize {
        self.slots() * self.header_stride()
    }

    /// Where in device memory the fill is. It follows the arrays.
    pub(super) fn fill(&self) -> Range<usize> {
        let len = self.slots_per_buffer * self.pattern.len();
        let start = (self.size() - len) / CACHE_LINE * CACHE_LINE;
        start..start + len
    }
}
