//! The slots that share one key: for each source in turn, a packet or the packets of a frame.

use super::packet::PacketId;

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Grid {
    pub sources: usize,
    /// The packets in a frame.
    pub parts: usize,
    /// How much shorter than their slots a frame's first and last payloads are.
    pub first_short_by: usize,
    pub last_short_by: usize,
}

impl Grid {
    /// One slot to a key.
    pub(super) const LINE: Self = Self {
        sources: 1,
        parts: 1,
        first_short_by: 0,
        last_short_by: 0,
    };

    #[inline]
    pub(crate) fn width(&self) -> u64 {
        self.sources as u64 * self.parts as u64
    }

    #[inline]
    pub(super) fn cell(&self, id: &PacketId) -> u64 {
        (id.source * self.parts + id.part) as u64
    }

    /// The key that users see, which counts a source's packets rather than its frames.
    #[inline]
    pub(crate) fn packet_key(&self, row_key: u64, part: usize) -> u64 {
        (row_key.wrapping_mul(self.parts as u64)).wrapping_add(part as u64)
    }

    /// The length that the payload of this packet of a frame should have.
    #[inline]
    pub(crate) fn usual_len(&self, part: usize, slot_len: usize) -> usize {
        slot_len.saturating_sub(match part {
            0 => self.first_short_by,
            _ if part + 1 == self.parts => self.last_short_by,
            _ => 0,
        })
    }
}
