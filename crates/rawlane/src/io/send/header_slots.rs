//! Registered room for the headers of a send queue's packets in flight.

#![allow(unsafe_code)]

use std::slice;
use std::sync::Arc;

use super::registry::Readable;
use crate::error::Result;
use crate::io::Adapter;
use crate::memory::{CACHE_LINE, Region};

/// Packets take the slots in turn, by their numbers.
pub(super) struct HeaderSlots {
    memory: Readable,
    stride: usize,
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

    #[inline]
    pub(super) fn stride(&self) -> usize {
        self.stride
    }

    /// The slots of `count` packets from number `first` on, which must not wrap.
    ///
    /// # Safety
    /// The packets that last used them are settled.
    #[inline]
    pub(super) unsafe fn slots(&mut self, first: u64, count: usize) -> &mut [u8] {
        let (index, len) = (first as usize & (self.count - 1), count * self.stride);
        // SAFETY: the region is ours, and the caller vouches that the card is done with this part.
        unsafe { slice::from_raw_parts_mut(self.memory.region.at(index * self.stride, len), len) }
    }

    #[inline]
    pub(super) fn lkey(&self) -> u32 {
        self.memory.lkey
    }
}
