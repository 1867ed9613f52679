//! Registered room for the headers of the packets in flight.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use crate::error::Result;
use crate::io::Adapter;
use crate::io::send::registry::Readable;
use crate::memory::{CACHE_LINE, Region};
use crate::queue::{Sge, TxAccount};

/// Packets take the slots in turn, by their numbers.
pub(super) struct HeaderSlots {
    memory: Readable,
    pub stride: usize,
    /// A power of two.
    count: usize,
}

impl HeaderSlots {
    pub(super) fn new(device: &Adapter, depth: usize, header_len: usize) -> Result<Self> {
        let (count, stride) = (
            depth.next_power_of_two(),
            header_len.next_multiple_of(CACHE_LINE),
        );
        Ok(Self {
            memory: Readable::new(device, &Arc::new(Region::new(count * stride)?))?,
            stride,
            count,
        })
    }

    /// How many slots are left before the wrap, after those of the next `skipped` packets.
    #[inline]
    pub(super) fn until_end(&self, account: &TxAccount, skipped: usize) -> usize {
        self.count - ((account.posted() as usize + skipped) & (self.count - 1))
    }

    /// The slots of some of the next packets to be posted, which do not wrap. With them comes the
    /// SGE of the first `len` bytes.
    #[inline]
    pub(super) fn next(
        &mut self,
        account: &TxAccount,
        packets: Range<usize>,
        len: usize,
    ) -> (&mut [u8], Sge) {
        assert!(account.in_flight() + packets.end <= self.count && len <= self.stride);
        let index = self.count - self.until_end(account, packets.start);
        let bytes = packets.len() * self.stride;
        let start = self.memory.region.at(index * self.stride, bytes);
        // SAFETY: the region is ours, and the packets that last had these slots are completed.
        let slots = unsafe { slice::from_raw_parts_mut(start, bytes) };
        (slots, Sge::new(start, len as u32, self.memory.lkey))
    }
}
