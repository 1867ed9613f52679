//! The ring of receive descriptors: a scatter list for each.

#![allow(unsafe_code)]

use super::avx2;
use super::segment::Segment;
use crate::backend::verbs::objects::QueueMemory;
use crate::memory::{Avx2, barrier};
use crate::queue::Sge;

/// Ends a list that does not fill its descriptor.
const TERMINATOR: Sge = Sge {
    address: 0,
    len: 0,
    lkey: 0x100,
};

pub(crate) struct ReceiveRing {
    /// The first descriptor's first scatter entry.
    segments: *mut Segment,
    segments_per_descriptor: usize,
    entries: usize,
    depth: usize,
    record: *mut u32,
    avx2: Option<Avx2>,
}

impl ReceiveRing {
    /// `None` unless there are `depth` descriptors with room for `entries` entries.
    ///
    /// # Safety
    /// The memory stays valid and is this ring's alone.
    pub(crate) unsafe fn new(
        memory: &QueueMemory,
        depth: u32,
        entries: u32,
        is_striding: bool,
    ) -> Option<Self> {
        let segments_per_descriptor = memory.entry_size as usize / size_of::<Segment>();
        // A striding descriptor starts with a segment that the card ignores.
        let skipped = usize::from(is_striding);
        let room = segments_per_descriptor.checked_sub(skipped)?;
        (memory.count == depth && room >= entries as usize).then_some(Self {
            segments: memory.entries.cast::<Segment>().wrapping_add(skipped),
            segments_per_descriptor,
            entries: room,
            depth: depth as usize,
            record: memory.record,
            avx2: None,
        })
    }

    pub(crate) fn with(self, avx2: Option<Avx2>) -> Self {
        Self { avx2, ..self }
    }

    /// Sets one entry of `count` descriptors, each `step` bytes after the one before.
    ///
    /// # Safety
    /// The card is done with these descriptors.
    #[inline(always)]
    pub(crate) unsafe fn set(
        &mut self,
        first: usize,
        count: usize,
        entry: usize,
        mut pointer: Sge,
        step: u64,
    ) {
        assert!(first + count <= self.depth && entry < self.entries);
        let stride = self.segments_per_descriptor;
        let mut segment = self.segments.wrapping_add(first * stride + entry);
        for _ in 0..count {
            // SAFETY: the entry is in the ring, and the caller vouches for the rest.
            unsafe { segment.write(Segment::pointer(pointer)) };
            segment = segment.wrapping_add(stride);
            pointer.address += step;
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
            let stride = self.segments_per_descriptor;
            let at = self.segments.wrapping_add(first * stride + entry);
            // SAFETY: the entries are in the ring, and the caller vouches for the rest.
            return unsafe { avx2::write_pairs(avx2, at, (count, stride), columns) };
        }
        for (entry, (pointer, step)) in (entry..).zip(columns) {
            // SAFETY: the caller vouches for it.
            unsafe { self.set(first, count, entry, pointer, step) };
        }
    }

    /// Ends the lists of `count` descriptors after `entries` entries.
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

    /// Tells the card how many descriptors there have been in all.
    ///
    /// # Safety
    /// The queue is ready, and the card may write the memory that they name until each completes.
    #[inline]
    pub(crate) unsafe fn ring_doorbell(&mut self, posted: u32) {
        // The card may fetch the descriptors as soon as it sees the new count.
        barrier::to_device();
        // SAFETY: the record is valid, and its first word is the receive count.
        unsafe { self.record.write_volatile((posted & 0xffff).to_be()) };
    }
}
