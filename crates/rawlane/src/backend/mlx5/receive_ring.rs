//! The ring of receive descriptors: a scatter list for each packet.

#![allow(unsafe_code)]

use super::segment::{Pointer, Segment};
use crate::backend::verbs::QueueMemory;
use crate::memory::barrier;

/// The scatter entries of one descriptor.
pub(super) const PIECES: usize = 4;

/// Ends a list that does not fill its descriptor.
const TERMINATOR: Segment = Pointer {
    address: 0,
    len: 0,
    key: 0x100,
}
.segment();

pub(super) struct ReceiveRing {
    descriptors: *mut [Segment; PIECES],
    index_mask: u32,
    record: *mut u32,
    posted: u32,
}

impl ReceiveRing {
    /// `None` if the descriptors are not of the size asked for.
    ///
    /// # Safety
    /// The memory stays valid and is this ring's alone, and its queue is ready to receive.
    pub(super) unsafe fn new(memory: &QueueMemory) -> Option<Self> {
        let fits = memory.entry_size as usize == size_of::<[Segment; PIECES]>();
        (fits && memory.count.is_power_of_two()).then_some(Self {
            descriptors: memory.entries.cast(),
            index_mask: memory.count.wrapping_sub(1),
            record: memory.record,
            posted: 0,
        })
    }

    /// How many descriptors have been written, modulo 2^32.
    #[inline(always)]
    pub(super) fn posted(&self) -> u32 {
        self.posted
    }

    /// Writes a descriptor for each list.
    ///
    /// # Safety
    /// As many descriptors have completed. The card may write the memory that the lists name until
    /// each completes, and no pointer is empty.
    #[inline(always)]
    pub(super) unsafe fn post<const N: usize>(
        &mut self,
        lists: impl Iterator<Item = [Pointer; N]>,
    ) {
        const { assert!(N <= PIECES) };
        let (descriptors, index_mask, mut posted) =
            (self.descriptors, self.index_mask, self.posted);
        for list in lists {
            // SAFETY: the index is masked to the ring, and the card is done with this descriptor.
            unsafe {
                let descriptor = descriptors.add((posted & index_mask) as usize);
                let segments = descriptor.cast::<Segment>();
                segments
                    .cast::<[Segment; N]>()
                    .write(list.map(Pointer::segment));
                if N < PIECES {
                    segments.add(N).write(TERMINATOR);
                }
            }
            posted = posted.wrapping_add(1);
        }
        self.posted = posted;
    }

    /// Posts descriptors that differ from those a lap earlier only in their first two addresses.
    ///
    /// # Safety
    /// As for [`Self::post`], of the lists that result.
    #[inline(always)]
    pub(super) unsafe fn repost(&mut self, addresses: impl Iterator<Item = (*mut u8, *mut u8)>) {
        let (descriptors, index_mask, mut posted) =
            (self.descriptors, self.index_mask, self.posted);
        for (first, second) in addresses {
            // SAFETY: the index is masked to the ring, and the card is done with this descriptor.
            unsafe {
                let descriptor = descriptors.add((posted & index_mask) as usize);
                (*descriptor)[0].set_address(first);
                (*descriptor)[1].set_address(second);
            }
            posted = posted.wrapping_add(1);
        }
        self.posted = posted;
    }

    #[inline]
    pub(super) fn ring_doorbell(&mut self) {
        // The card may fetch the descriptors as soon as it sees the new count.
        barrier::to_device();
        // SAFETY: the record is valid, and its first word is the receive count.
        unsafe { self.record.write_volatile((self.posted & 0xffff).to_be()) };
    }
}
