//! The ring of receive WQEs: a scatter list for each.

#![allow(unsafe_code)]

use super::avx2;
use super::segment::Segment;
use crate::backend::verbs::objects::QueueMemory;
use crate::host::Avx2;
use crate::memory::barrier;
use crate::queue::Sge;

/// Ends a list that does not fill its WQE.
const TERMINATOR: Sge = Sge {
    address: 0,
    len: 0,
    lkey: 0x100,
};

pub(crate) struct ReceiveRing {
    /// The first WQE's first data segment.
    segments: *mut Segment,
    segments_per_wqe: usize,
    entries: usize,
    depth: usize,
    dbrec: *mut u32,
    avx2: Option<Avx2>,
}

impl ReceiveRing {
    /// `None` unless there are `depth` WQEs with room for `entries` data segments.
    ///
    /// # Safety
    /// The memory stays valid and is this ring's alone.
    pub(crate) unsafe fn new(
        memory: &QueueMemory,
        depth: u32,
        entries: u32,
        is_striding: bool,
    ) -> Option<Self> {
        let segments_per_wqe = memory.entry_size as usize / size_of::<Segment>();
        // A striding WQE starts with a segment that the card ignores.
        let skipped = usize::from(is_striding);
        let room = segments_per_wqe.checked_sub(skipped)?;
        (memory.count == depth && room >= entries as usize).then_some(Self {
            segments: memory.entries.cast::<Segment>().wrapping_add(skipped),
            segments_per_wqe,
            entries: room,
            depth: depth as usize,
            dbrec: memory.record,
            avx2: None,
        })
    }

    pub(crate) fn with(self, avx2: Option<Avx2>) -> Self {
        Self { avx2, ..self }
    }

    /// Sets one data segment of `count` WQEs, each `step` bytes after the one before.
    ///
    /// # Safety
    /// The card is done with these WQEs.
    #[inline(always)]
    pub(crate) unsafe fn set(
        &mut self,
        first: usize,
        count: usize,
        entry: usize,
        mut sge: Sge,
        step: u64,
    ) {
        assert!(first + count <= self.depth && entry < self.entries);
        let stride = self.segments_per_wqe;
        let mut segment = self.segments.wrapping_add(first * stride + entry);
        for _ in 0..count {
            // SAFETY: the segment is in the ring, and the caller vouches for the rest.
            unsafe { segment.write(Segment::data(sge)) };
            segment = segment.wrapping_add(stride);
            sge.address += step;
        }
    }

    /// As [`Self::set`] for `entry` and the one after it.
    ///
    /// # Safety
    /// As for [`Self::set`].
    #[inline(always)]
    pub(crate) unsafe fn set_two(
        &mut self,
        first: usize,
        count: usize,
        entry: usize,
        columns: [(Sge, u64); 2],
    ) {
        assert!(first + count <= self.depth && entry + 1 < self.entries);
        if let Some(avx2) = self.avx2 {
            let stride = self.segments_per_wqe;
            let at = self.segments.wrapping_add(first * stride + entry);
            // SAFETY: the segments are in the ring, and the caller vouches for the rest.
            return unsafe { avx2::write_pairs(avx2, at, (count, stride), columns) };
        }
        for (entry, (sge, step)) in (entry..).zip(columns) {
            // SAFETY: the caller vouches for it.
            unsafe { self.set(first, count, entry, sge, step) };
        }
    }

    /// Ends the lists of `count` WQEs after `entries` data segments.
    ///
    /// # Safety
    /// As for [`Self::set`].
    #[inline]
    pub(crate) unsafe fn end(&mut self, first: usize, count: usize, entries: usize) {
        if entries < self.entries {
            // SAFETY: the caller vouches for it.
            unsafe { self.set(first, count, entries, TERMINATOR, 0) };
        }
    }

    /// Tells the card how many WQEs there have been in all.
    ///
    /// # Safety
    /// The queue is ready, and the card may write the memory that they name until each completes.
    #[inline]
    pub(crate) unsafe fn ring_doorbell(&mut self, posted: u32) {
        // The card may fetch the WQEs as soon as it sees the new count.
        barrier::to_device();
        // SAFETY: the doorbell record is valid, and its first word is the receive count.
        unsafe { self.dbrec.write_volatile((posted & 0xffff).to_be()) };
    }
}
