//! The first buffers of a table may be an output ring's. Each is ours only while it is claimed.

use std::sync::Arc;

use super::{Slots, View};
use crate::memory::output_ring::Claim;

impl Slots {
    /// The bytes of a buffer's payloads.
    pub(crate) fn buffer_size(&self) -> usize {
        self.buffer_len * self.all.table.pattern_len() as usize
    }

    /// How many of the buffers are the ring's.
    #[inline]
    pub(crate) fn ring_buffers(&self) -> usize {
        self.ring.as_ref().map_or(0, |(_, buffers)| *buffers)
    }

    /// Makes the claim's buffer ours until it is reclaimed, and readies it for new packets.
    pub(crate) fn occupy(&mut self, claim: Claim) -> usize {
        let bytes = self
            .ring
            .as_ref()
            .and_then(|(ring, _)| claim.bytes_of(ring));
        let bytes = bytes.expect("a claim of our ring");
        assert_eq!(bytes.len(), self.buffer_size());
        let index = bytes.start / bytes.len();
        let buffer = &mut self.buffers[index];
        let arrays = Arc::get_mut(&mut buffer.arrays).expect("a view would hold the last claim");
        (arrays.claim, buffer.shared_end) = (Some(claim), index * self.buffer_len);
        self.reset(index);
        index
    }
}

impl View {
    /// Where its payloads lie in the output ring, if they do.
    pub(crate) fn ring_offset(&self) -> Option<u64> {
        let before = self.slots.start * self.arrays.table.pattern_len() as usize;
        Some(self.arrays.claim.as_ref()?.offset() + before as u64)
    }
}
