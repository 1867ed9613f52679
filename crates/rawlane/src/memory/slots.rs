//! Receive memory, with a record of who holds each slot.
//!
//! Every access checks that record, so the placement logic above it is safe code: a mistake there
//! trips an assertion instead of racing with the device or the user.
//!
//! Slots are numbered through the whole table, and grouped into buffers. A buffer is shared with
//! the user from its start to its end, and so is each of its columns lent, so a range records each.

mod claims;
pub(super) mod foreign;
mod lease;
#[cfg(test)]
mod tests;
mod write;

use std::any::Any;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

pub(crate) use self::lease::{Lease, Rows};
pub(crate) use self::write::{Hints, Split};
use super::backing::Exclusive;
use super::columns::Columns;
use super::mover::{Mover, address};
use super::moves::Moves;
use super::output_ring::{Claim, OutputRing};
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
    /// Where the buffer is part of an output ring, the right to that.
    claim: Option<Claim>,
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
    /// How many of its slots are in leases.
    lent: usize,
    /// Whether the notes have to be set to full payloads before it is used again.
    needs_reset: bool,
}

/// A slot's notes say that it has a full payload, until something else is written to it. So a usual
/// packet costs no note.
#[derive(Debug)]
pub(crate) struct Slots {
    all: Arrays,
    buffers: Box<[Buffer]>,
    buffer_len: usize,
    columns: Columns,
    /// The slots of one column in a buffer.
    column_len: usize,
    /// By buffer, then column: the indices that are in leases.
    lent: Box<[Range<usize>]>,
    is_uniform: bool,
    fill_byte: u8,
    /// What copies and fills, if the payloads are in device memory.
    moves: Option<Arc<Moves>>,
    /// The output ring that the first buffers are, and how many.
    ring: Option<(Arc<OutputRing>, usize)>,
}

impl Slots {
    pub(crate) fn new(memory: Exclusive, shape: &Shape, fill_byte: u8) -> Result<Self> {
        let (buffer_len, slots) = (shape.slots_per_buffer, shape.slots());
        let in_ring = memory
            .ring()
            .map_or(0, |ring| ring.len() / shape.payload_len);
        let ring = (memory.ring().cloned()).map(|ring| (ring, in_ring / buffer_len));
        assert!(ring.as_ref().is_none_or(|(ring, buffers)| {
            buffers * buffer_len * shape.payload_len == ring.len()
                && shape.pattern.piece_count() == 1
        }));
        let table = Table::in_regions(
            memory.into_regions(),
            slots,
            &shape.pattern,
            shape.headers(),
        );
        let times_size = usize::from(shape.has_times) * slots * size_of::<u64>();
        let lens_size = slots * size_of::<u32>();
        // Apart from the packets, so that no device can write it.
        let notes = Arc::new(
            table
                .extra_region()
                .another(times_size + lens_size + slots)?,
        );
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
            claim: None,
            _loan: None,
        };
        let buffers = (0..slots).step_by(buffer_len).map(|first| Buffer {
            arrays: Arc::new(arrays(first, 2 * buffer_len)),
            shared_end: if first < in_ring {
                first + buffer_len
            } else {
                first
            },
            lent: 0,
            needs_reset: true,
        });
        let moves = Moves::of(table.region());
        assert!(moves.is_some() == table.is_on_device() && moves.is_some() == shape.is_on_device);
        if let Some(moves) = &moves {
            let fill = shape.fill();
            let start = address(moves.region.at(fill.start, fill.len()));
            // SAFETY: the bytes are in the region, and in no slot.
            _ = unsafe { moves.lock().fill(start, fill.len(), fill_byte) };
        }
        Ok(Self {
            moves,
            ring,
            buffers: buffers.collect(),
            all: arrays(0, slots),
            buffer_len,
            columns: shape.columns,
            column_len: buffer_len / shape.columns.count(),
            lent: vec![0..0; shape.buffers * shape.columns.count()].into(),
            is_uniform: shape.is_uniform,
            fill_byte,
        })
    }

    /// In device memory, a buffer's worth of fill that is never written again: what keeps it, and
    /// its address.
    pub(crate) fn fill_on_device(&self, shape: &Shape) -> Option<(Arc<Region>, u64)> {
        let region = &self.moves.as_ref()?.region;
        Some((
            Arc::clone(region),
            address(region.at(shape.fill().start, 0)),
        ))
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
        assert!(!self.is_lending_any(buffer, slots));
        buffer
    }

    /// Likewise, and that they are not the user's.
    #[inline(always)]
    fn writable(&self, slots: &Range<usize>) -> usize {
        let buffer = self.readable(slots);
        assert!(slots.start >= self.buffers[buffer].shared_end);
        buffer
    }

    /// The rows of headers, with the network headers in front, or else of the first array.
    #[inline]
    pub(crate) fn rows(&self, slots: Range<usize>, of_payloads: bool) -> &[u8] {
        self.readable(&slots);
        assert!(!of_payloads || self.moves.is_none());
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

    /// The slot's payload, in the order of the packet, unless that is in device memory.
    pub(crate) fn pieces(&self, slot: usize) -> Option<impl Iterator<Item = &[u8]>> {
        self.readable(&(slot..slot + 1));
        // SAFETY: as in `rows`.
        let pieces = || self.all.pieces(slot).map(|piece| unsafe { &*piece });
        self.moves.is_none().then(pieces)
    }

    /// Appends the slot's payload. In device memory that waits for the card.
    pub(crate) fn append_payload(&self, slot: usize, bytes: &mut Vec<u8>) {
        self.readable(&(slot..slot + 1));
        let (all, start) = (&self.all, bytes.len());
        bytes.resize(start + all.table.pattern_len() as usize, 0);
        // SAFETY: as in `rows`.
        unsafe { (all.table).read(slot, all.framing_len + all.header_len, &mut bytes[start..]) };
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
        for buffer in first..=last {
            assert!(!self.is_lending_any(buffer, &slots));
            let buffer = &mut self.buffers[buffer];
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

    /// Makes the whole buffer ours again, unless the device or the user still has part of it. One of
    /// an output ring goes back to that.
    pub(crate) fn reclaim(&mut self, index: usize) -> bool {
        let is_of_ring = index < self.ring_buffers();
        let buffer = &mut self.buffers[index];
        // `get_mut` also orders the last view's reads before our next writes.
        let Some(arrays) = Arc::get_mut(&mut buffer.arrays).filter(|_| buffer.lent == 0) else {
            return false;
        };
        arrays.claim = None;
        buffer.shared_end = (index + usize::from(is_of_ring)) * self.buffer_len;
        true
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

/// Slots that the user holds. Nothing writes them until every view of their buffers is gone.
#[derive(Debug, Clone)]
pub(crate) struct View {
    arrays: Arc<Arrays>,
    slots: Range<usize>,
    _next_buffer: Option<Arc<Arrays>>,
}

impl View {
    pub(crate) fn address(&self, array: usize) -> Option<u64> {
        self.arrays.rows(array, self.slots.clone()).map(address)
    }

    /// `None` also in device memory.
    pub(crate) fn array(&self, array: usize) -> Option<&[u8]> {
        (!self.arrays.table.is_on_device()).then_some(())?;
        // SAFETY: the slots are marked as the user's, which bars every write, while `self` lives.
        Some(unsafe { &*self.arrays.rows(array, self.slots.clone())? })
    }

    /// One slot's payload, in the order of the packet.
    pub(crate) fn pieces(&self, index: usize) -> impl Iterator<Item = &[u8]> {
        assert!(index < self.slots.len() && !self.arrays.table.is_on_device());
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
