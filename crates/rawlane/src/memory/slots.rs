//! Receive memory, with a record of who holds each slot.
//!
//! Every access checks that record, so the placement logic above it is safe code: a mistake there
//! trips an assertion instead of racing with the device or the user.
//!
//! Slots are numbered through the whole table, and grouped into buffers. A buffer is lent to the
//! device, and shared with the user, from its start to its end, so a range records each.

pub(super) mod foreign;
#[cfg(test)]
mod tests;
mod write;

use std::any::Any;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

pub(crate) use self::write::{Hints, Split};
use super::backing::Exclusive;
use super::region::Region;
use super::shape::Shape;
use super::table::Table;
use crate::error::Result;

/// Some slots' part of each array. Counting the references to a buffer's tells whether the user
/// still has a view of it.
#[derive(Debug)]
struct Arrays {
    table: Arc<Table>,
    first_slot: usize,
    slots: usize,
    buffer_len: usize,
    framing_len: usize,
    header_len: usize,
    times: Option<*mut u64>,
    lens: *mut u32,
    present: *mut bool,
    notes: Arc<Region>,
    /// Where the slots are another process's, this gives them back.
    _loan: Option<Box<dyn Any + Send + Sync>>,
}

// SAFETY: the pointers stay valid through `notes`, and `Slots` decides who may use which part.
unsafe impl Send for Arrays {}
// SAFETY: as above.
unsafe impl Sync for Arrays {}

impl Arrays {
    #[inline(always)]
    fn checked(&self, slots: Range<usize>) -> Range<usize> {
        assert!(slots.start <= slots.end && slots.end <= self.slots);
        slots
    }

    #[inline(always)]
    fn in_table(&self, slots: Range<usize>) -> Range<usize> {
        let slots = self.checked(slots);
        self.first_slot + slots.start..self.first_slot + slots.end
    }

    #[inline]
    fn rows(&self, array: usize, slots: Range<usize>) -> Option<*mut [u8]> {
        Some(
            self.table
                .rows(self.table.arrays().get(array)?, self.in_table(slots)),
        )
    }

    #[inline]
    fn headers(&self, slots: Range<usize>) -> *mut [u8] {
        self.table.rows(&self.table.extra(), self.in_table(slots))
    }

    /// One slot's header, without the network headers before it.
    #[inline]
    fn stream_header(&self, index: usize) -> *mut [u8] {
        let record = self.headers(index..index + 1).cast::<u8>();
        ptr::slice_from_raw_parts_mut(record.wrapping_add(self.framing_len), self.header_len)
    }

    /// One slot's payload, in the order of the packet.
    #[inline]
    fn pieces(&self, index: usize) -> impl Iterator<Item = *mut [u8]> {
        let slot = self.in_table(index..index + 1).start;
        self.table.pieces(slot, self.framing_len + self.header_len)
    }

    #[inline(always)]
    fn lens(&self, slots: Range<usize>) -> *mut [u32] {
        let slots = self.checked(slots);
        ptr::slice_from_raw_parts_mut(self.lens.wrapping_add(slots.start), slots.len())
    }

    #[inline(always)]
    fn times(&self, slots: Range<usize>) -> Option<*mut [u64]> {
        let (slots, times) = (self.checked(slots), self.times?);
        Some(ptr::slice_from_raw_parts_mut(
            times.wrapping_add(slots.start),
            slots.len(),
        ))
    }

    #[inline(always)]
    fn present(&self, slots: Range<usize>) -> *mut [bool] {
        let slots = self.checked(slots);
        ptr::slice_from_raw_parts_mut(self.present.wrapping_add(slots.start), slots.len())
    }
}

#[derive(Debug)]
struct Buffer {
    /// They reach on through the next buffer, as a view may.
    arrays: Arc<Arrays>,
    /// The user may be reading the slots before this one.
    shared_end: usize,
    /// The slots that the device holds.
    lent: Range<usize>,
    /// Whether the notes have to be set to full payloads before it is used again.
    needs_reset: bool,
}

impl Buffer {
    #[inline(always)]
    fn is_lending(&self, slots: &Range<usize>) -> bool {
        slots.start.max(self.lent.start) < slots.end.min(self.lent.end)
    }
}

/// A slot's notes say that it has a full payload, until something else is written to it. So a usual
/// packet costs no note.
#[derive(Debug)]
pub(crate) struct Slots {
    all: Arrays,
    buffers: Box<[Buffer]>,
    buffer_len: usize,
    is_uniform: bool,
    fill_byte: u8,
}

impl Slots {
    pub(crate) fn new(memory: Exclusive, shape: &Shape, fill_byte: u8) -> Result<Self> {
        let (buffer_len, slots) = (shape.slots_per_buffer, shape.slots());
        let table = Table::new(memory.into_region(), slots, &shape.pattern, shape.headers());
        let times_size = usize::from(shape.has_times) * slots * size_of::<u64>();
        let lens_size = slots * size_of::<u32>();
        // Apart from the packets, so that no device can write it.
        let notes = Arc::new(table.region().another(times_size + lens_size + slots)?);
        let table = Arc::new(table);
        // The widest come first, which keeps each array aligned.
        let times = notes.at(0, times_size).cast::<u64>();
        let lens = notes.at(times_size, lens_size).cast::<u32>();
        let present = notes.at(times_size + lens_size, slots).cast::<bool>();
        let arrays = |first_slot: usize, most: usize| Arrays {
            table: Arc::clone(&table),
            first_slot,
            slots: most.min(slots - first_slot),
            buffer_len,
            framing_len: shape.framing_len,
            header_len: shape.header_len,
            times: shape.has_times.then(|| times.wrapping_add(first_slot)),
            lens: lens.wrapping_add(first_slot),
            present: present.wrapping_add(first_slot),
            notes: Arc::clone(&notes),
            _loan: None,
        };
        let buffers = (0..slots).step_by(buffer_len).map(|first| Buffer {
            arrays: Arc::new(arrays(first, 2 * buffer_len)),
            shared_end: first,
            lent: first..first,
            needs_reset: true,
        });
        Ok(Self {
            buffers: buffers.collect(),
            all: arrays(0, slots),
            buffer_len,
            is_uniform: shape.is_uniform,
            fill_byte,
        })
    }

    /// What a device needs to know to fill leases.
    pub(crate) fn table(&self) -> &Arc<Table> {
        &self.all.table
    }

    #[inline(always)]
    pub(crate) fn buffer_of(&self, slot: usize) -> usize {
        slot / self.buffer_len
    }

    /// Checks that the slots are of one buffer, and not the device's. Gives that buffer.
    #[inline(always)]
    fn readable(&self, slots: &Range<usize>) -> usize {
        let buffer = self.buffer_of(slots.start);
        assert!(slots.end <= (buffer + 1) * self.buffer_len);
        assert!(!self.buffers[buffer].is_lending(slots));
        buffer
    }

    /// Likewise, and that they are not the user's.
    #[inline(always)]
    fn writable(&self, slots: &Range<usize>) -> usize {
        let buffer = self.readable(slots);
        assert!(slots.start >= self.buffers[buffer].shared_end);
        buffer
    }

    pub(crate) fn is_lending(&self, buffer: usize) -> bool {
        !self.buffers[buffer].lent.is_empty()
    }

    /// The slots follow those of their buffer that the device still holds.
    #[inline]
    pub(crate) fn lend(&mut self, slots: Range<usize>) -> Lease {
        let buffer = self.writable(&slots);
        let lent = &mut self.buffers[buffer].lent;
        if Range::is_empty(lent) {
            *lent = slots.start..slots.start;
        }
        assert!(self.is_uniform && lent.end == slots.start && slots.start <= slots.end);
        lent.end = slots.end;
        Lease {
            slots,
            buffer,
            table: self.all.table.number(),
        }
    }

    /// A buffer's leases come back in the order in which they were given.
    #[inline]
    pub(crate) fn take_back(&mut self, lease: Lease) -> Range<usize> {
        assert!(lease.is_of(&self.all.table), "a foreign lease");
        let lent = &mut self.buffers[lease.buffer].lent;
        assert!(lent.start == lease.slots.start && lease.slots.end <= lent.end);
        lent.start = lease.slots.end;
        lease.slots
    }

    /// The rows of headers, with the network headers in front, or else of the first array.
    #[inline]
    pub(crate) fn rows(&self, slots: Range<usize>, of_payloads: bool) -> &[u8] {
        self.readable(&slots);
        let rows = of_payloads.then(|| self.all.rows(0, slots.clone()));
        // SAFETY: no device holds these slots, and our own writes need `&mut self`.
        unsafe { &*rows.flatten().unwrap_or_else(|| self.all.headers(slots)) }
    }

    #[inline]
    pub(crate) fn header(&self, slot: usize) -> &[u8] {
        self.readable(&(slot..slot + 1));
        // SAFETY: as in `rows`.
        unsafe { &*self.all.stream_header(slot) }
    }

    /// The slot's payload, in the order of the packet.
    pub(crate) fn pieces(&self, slot: usize) -> impl Iterator<Item = &[u8]> {
        self.readable(&(slot..slot + 1));
        // SAFETY: as in `rows`.
        self.all.pieces(slot).map(|piece| unsafe { &*piece })
    }

    /// The note of the payload's length.
    #[inline]
    pub(crate) fn len(&self, slot: usize) -> u32 {
        // SAFETY: devices cannot reach the notes, and our own writes need `&mut self`.
        unsafe { (*self.all.lens(slot..slot + 1))[0] }
    }

    /// When the slot's packet came, or 0 if that is not noted.
    #[inline]
    pub(crate) fn time(&self, slot: usize) -> u64 {
        // SAFETY: as in `len`.
        (self.all.times(slot..slot + 1)).map_or(0, |times| unsafe { (*times)[0] })
    }

    /// The notes of when the slots' packets came, if the shape has them.
    #[inline]
    pub(crate) fn times_mut(&mut self, slots: Range<usize>) -> Option<&mut [u64]> {
        let times = self.all.times(slots.clone())?;
        self.writable(&slots);
        // SAFETY: no view covers these slots, and devices cannot reach the notes.
        Some(unsafe { &mut *times })
    }

    /// Hands over up to a buffer's worth of slots, which may run on into the next buffer.
    pub(crate) fn share(&mut self, slots: Range<usize>) -> View {
        assert!((1..=self.buffer_len).contains(&slots.len()));
        let (first, last) = (self.buffer_of(slots.start), self.buffer_of(slots.end - 1));
        for buffer in &mut self.buffers[first..=last] {
            assert!(!buffer.is_lending(&slots));
            buffer.shared_end = buffer.shared_end.max(slots.end);
        }
        let arrays = |buffer: usize| Arc::clone(&self.buffers[buffer].arrays);
        let start = slots.start - first * self.buffer_len;
        View {
            arrays: arrays(first),
            slots: start..start + slots.len(),
            _next_buffer: (last > first).then(|| arrays(last)),
        }
    }

    /// Makes the whole buffer ours again, unless the device or the user still has part of it.
    pub(crate) fn reclaim(&mut self, index: usize) -> bool {
        let buffer = &mut self.buffers[index];
        // `get_mut` also orders the last view's reads before our next writes.
        let is_free = buffer.lent.is_empty() && Arc::get_mut(&mut buffer.arrays).is_some();
        if is_free {
            buffer.shared_end = index * self.buffer_len;
        }
        is_free
    }

    /// Readies a buffer that is all ours for new packets.
    pub(crate) fn reset(&mut self, index: usize) {
        let slots = index * self.buffer_len..(index + 1) * self.buffer_len;
        self.writable(&slots);
        if std::mem::take(&mut self.buffers[index].needs_reset) {
            // SAFETY: no view covers these slots, and devices cannot reach the notes.
            unsafe {
                (*self.all.present(slots.clone())).fill(true);
                (*self.all.lens(slots)).fill(self.all.table.pattern_len());
            }
        }
    }
}

/// The right to let a device write some slots of a table. Its holder keeps the table, and gives the
/// lease back only when the device has finished with them.
#[derive(Debug)]
pub(crate) struct Lease {
    slots: Range<usize>,
    buffer: usize,
    /// The table's number, which no other has.
    table: u64,
}

impl Lease {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.slots.end - self.slots.start
    }

    #[inline]
    pub(crate) fn first_slot(&self) -> usize {
        self.slots.start
    }

    #[inline]
    pub(crate) fn is_of(&self, table: &Table) -> bool {
        self.table == table.number()
    }

    #[inline]
    pub(crate) fn take_front(&mut self, len: usize) -> Lease {
        assert!(len <= self.len());
        self.slots.start += len;
        Lease {
            slots: self.slots.start - len..self.slots.start,
            ..*self
        }
    }

    /// Takes in `next` if its slots follow directly, and otherwise hands it back.
    #[inline]
    pub(crate) fn join(&mut self, next: Lease) -> Option<Lease> {
        if (next.table, next.buffer, next.slots.start) != (self.table, self.buffer, self.slots.end)
        {
            return Some(next);
        }
        self.slots.end = next.slots.end;
        None
    }
}

/// Slots that the user holds. Nothing writes them until every view of their buffers is gone.
#[derive(Debug, Clone)]
pub(crate) struct View {
    arrays: Arc<Arrays>,
    slots: Range<usize>,
    _next_buffer: Option<Arc<Arrays>>,
}

impl View {
    pub(crate) fn array(&self, array: usize) -> Option<&[u8]> {
        // SAFETY: the slots are marked as the user's, which bars every write, while `self` lives.
        Some(unsafe { &*self.arrays.rows(array, self.slots.clone())? })
    }

    /// One slot's payload, in the order of the packet.
    pub(crate) fn pieces(&self, index: usize) -> impl Iterator<Item = &[u8]> {
        assert!(index < self.slots.len());
        // SAFETY: as in `array`.
        self.arrays
            .pieces(self.slots.start + index)
            .map(|piece| unsafe { &*piece })
    }

    pub(crate) fn present(&self) -> &[bool] {
        // SAFETY: as in `array`.
        unsafe { &*self.arrays.present(self.slots.clone()) }
    }

    /// The true length of each payload that is present.
    pub(crate) fn lens(&self) -> &[u32] {
        // SAFETY: as in `array`.
        unsafe { &*self.arrays.lens(self.slots.clone()) }
    }

    pub(crate) fn times(&self) -> Option<&[u64]> {
        // SAFETY: as in `array`.
        Some(unsafe { &*self.arrays.times(self.slots.clone())? })
    }

    pub(crate) fn header(&self, index: usize) -> &[u8] {
        assert!(index < self.slots.len());
        // SAFETY: as in `array`.
        unsafe { &*self.arrays.stream_header(self.slots.start + index) }
    }
}
