//! How receive memory is divided: buffers of slots, each slot a header and a payload.

use super::{CACHE_LINE, Extra, Pattern, Table};

/// A buffer is a stretch of each array: the payloads, back to back, and the headers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Shape {
    pub buffers: usize,
    pub slots_per_buffer: usize,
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
            len: self.framing_len + self.header_len,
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
