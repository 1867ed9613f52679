//! Receive memory, with a record of who holds each slot.
//!
//! Every access checks that record, so the placement logic above it is safe code: a mistake there
//! trips an assertion instead of racing with the device or the user.

use std::any::Any;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

pub(crate) use self::runs::{Filler, count_leading};
use super::{Region, Run, Shape, Slot, Table};
use crate::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Holder {
    Us,
    /// Back from the device, with a packet that has yet to be dealt with. We may read it.
    Landed,
    Device,
    User,
}

/// One buffer's part of the arrays. Counting its references tells whether the user still has a view.
#[derive(Debug)]
struct Arrays {
    table: Arc<Table>,
    first_slot: usize,
    slots: usize,
    prefix_len: usize,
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
        ptr::slice_from_raw_parts_mut(record.wrapping_add(self.prefix_len), self.header_len)
    }

    /// One slot's payload, in the order of the packet.
    #[inline]
    fn pieces(&self, index: usize) -> impl Iterator<Item = *mut [u8]> {
        let slot = self.in_table(index..index + 1).start;
        self.table.pieces(slot, self.prefix_len + self.header_len)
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
    arrays: Arc<Arrays>,
    holders: Box<[Holder]>,
    /// How many slots are with the device or landed.
    lent: usize,
}

impl Buffer {
    #[inline(always)]
    fn assert_all(&self, slots: Range<usize>, allowed: impl Fn(Holder) -> bool) {
        // No early exit within a chunk, so that the compiler checks it at once.
        let (chunks, rest) = self.holders[slots].as_chunks::<16>();
        let whole = |chunk: &[Holder; 16]| chunk.iter().fold(true, |all, &one| all & allowed(one));
        assert!(chunks.iter().all(whole) && rest.iter().all(|&one| allowed(one)));
    }

    #[inline(always)]
    fn pass(&mut self, slots: Range<usize>, from: Holder, to: Holder) {
        self.assert_all(slots.clone(), |holder| holder == from);
        self.holders[slots].fill(to);
    }
}

#[derive(Debug)]
pub(crate) struct Slots {
    table: Arc<Table>,
    buffers: Box<[Buffer]>,
    lending_buffers: usize,
}

impl Slots {
    /// Divides `region`, which nothing else may use.
    pub(crate) fn new(region: Arc<Region>, shape: &Shape) -> Result<Self> {
        let slots = shape.slots_per_buffer;
        let table = Arc::new(Table::new(
            region,
            shape.buffers * slots,
            &shape.pattern,
            shape.headers(),
        ));
        let times_size = usize::from(shape.has_times) * slots * size_of::<u64>();
        let lens_size = slots * size_of::<u32>();
        // Apart from the packets, so that no device can write it.
        let notes = table
            .region()
            .another(shape.buffers * (times_size + lens_size + slots))?;
        let notes = Arc::new(notes);
        // The widest come first, which keeps each array aligned.
        let part = |before: usize, size: usize, buffer: usize| {
            notes.at(shape.buffers * before + buffer * size, size)
        };
        let buffers = (0..shape.buffers).map(|buffer| Buffer {
            arrays: Arc::new(Arrays {
                table: Arc::clone(&table),
                first_slot: buffer * slots,
                slots,
                prefix_len: shape.prefix_len,
                header_len: shape.header_len,
                times: shape.has_times.then(|| part(0, times_size, buffer).cast()),
                lens: part(times_size, lens_size, buffer).cast(),
                present: part(times_size + lens_size, slots, buffer).cast(),
                notes: Arc::clone(&notes),
                _loan: None,
            }),
            holders: vec![Holder::Us; slots].into(),
            lent: 0,
        });
        Ok(Self {
            buffers: buffers.collect(),
            table,
            lending_buffers: 0,
        })
    }

    /// What a device needs to know to fill leases.
    pub(crate) fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// Whether we may write the slot.
    #[inline]
    pub(crate) fn is_ours(&self, slot: Slot) -> bool {
        self.buffers[slot.buffer].holders[slot.index] == Holder::Us
    }

    /// Whether any slot of the buffer is lent and not yet released.
    pub(crate) fn is_lending(&self, buffer: usize) -> bool {
        self.buffers[buffer].lent > 0
    }

    pub(crate) fn lending_buffers(&self) -> usize {
        self.lending_buffers
    }

    #[inline]
    pub(crate) fn lend(&mut self, run: Run) -> Lease {
        let buffer = &mut self.buffers[run.first.buffer];
        buffer.pass(run.indices(), Holder::Us, Holder::Device);
        self.lending_buffers += usize::from(buffer.lent == 0 && run.len > 0);
        buffer.lent += run.len;
        Lease {
            run,
            first_slot: buffer.arrays.first_slot + run.first.index,
            table: Arc::as_ptr(&self.table).addr(),
        }
    }

    /// Makes the slots readable. They become writable with [`Self::release`].
    #[inline]
    pub(crate) fn take_back(&mut self, lease: Lease) -> Run {
        assert!(lease.is_of(&self.table), "a foreign lease");
        let buffer = &mut self.buffers[lease.run.first.buffer];
        buffer.pass(lease.run.indices(), Holder::Device, Holder::Landed);
        lease.run
    }

    #[inline(always)]
    pub(crate) fn release(&mut self, run: Run) {
        let buffer = &mut self.buffers[run.first.buffer];
        buffer.pass(run.indices(), Holder::Landed, Holder::Us);
        buffer.lent -= run.len;
        self.lending_buffers -= usize::from(buffer.lent == 0 && run.len > 0);
    }

    #[inline(always)]
    fn readable(&self, run: Run) -> &Arrays {
        let buffer = &self.buffers[run.first.buffer];
        buffer.assert_all(run.indices(), |holder| holder != Holder::Device);
        &buffer.arrays
    }

    /// The header records, network headers included, or else the first array of payloads.
    #[inline]
    pub(crate) fn read(&self, run: Run, payloads: bool) -> &[u8] {
        let arrays = self.readable(run);
        let rows = payloads.then(|| arrays.rows(0, run.indices())).flatten();
        // SAFETY: no device holds these slots, and our own writes need `&mut self`.
        unsafe { &*rows.unwrap_or_else(|| arrays.headers(run.indices())) }
    }

    #[inline]
    pub(crate) fn header(&self, slot: Slot) -> &[u8] {
        // SAFETY: as in `read`.
        unsafe { &*self.readable(slot.run(1)).stream_header(slot.index) }
    }

    /// Appends the slot's stream header and payload.
    pub(crate) fn gather(&self, slot: Slot, datagram: &mut Vec<u8>) {
        let arrays = self.readable(slot.run(1));
        for piece in [arrays.stream_header(slot.index)]
            .into_iter()
            .chain(arrays.pieces(slot.index))
        {
            // SAFETY: as in `read`.
            datagram.extend_from_slice(unsafe { &*piece });
        }
    }

    /// The slot's payload, in the order of the packet.
    pub(crate) fn pieces(&self, slot: Slot) -> impl Iterator<Item = &[u8]> {
        let pieces = self.readable(slot.run(1)).pieces(slot.index);
        // SAFETY: as in `read`.
        pieces.map(|piece| unsafe { &*piece })
    }

    /// Writes as much as fits of a stream header, if there is one, and of `payload`, padded with
    /// `fill`.
    #[inline]
    pub(crate) fn write(
        &mut self,
        slot: Slot,
        header: Option<&[u8]>,
        mut payload: &[u8],
        fill: u8,
    ) {
        assert!(self.is_ours(slot));
        let arrays = &self.buffers[slot.buffer].arrays;
        if let Some(header) = header {
            // SAFETY: the slot is ours alone.
            let place = unsafe { &mut *arrays.stream_header(slot.index) };
            let (used, rest) = place.split_at_mut(header.len().min(place.len()));
            used.copy_from_slice(&header[..used.len()]);
            if !rest.is_empty() {
                rest.fill(0);
            }
        }
        for piece in arrays.pieces(slot.index) {
            // SAFETY: as above.
            let piece = unsafe { &mut *piece };
            let (used, padding) = piece.split_at_mut(piece.len().min(payload.len()));
            used.copy_from_slice(&payload[..used.len()]);
            payload = &payload[used.len()..];
            if !padding.is_empty() {
                padding.fill(fill);
            }
        }
    }

    /// Copies the stream header and the payload.
    #[inline]
    pub(crate) fn copy(&mut self, from: Slot, to: Slot) {
        assert!(from != to && self.is_ours(to));
        let (source, target) = (self.readable(from.run(1)), &self.buffers[to.buffer].arrays);
        // SAFETY: no device holds `from`, and `to` is another slot and ours alone.
        let copy = |from: *mut [u8], to: *mut [u8]| unsafe { (*to).copy_from_slice(&*from) };
        copy(
            source.stream_header(from.index),
            target.stream_header(to.index),
        );
        let (from, to) = (
            source.in_table(from.run(1).indices()),
            target.in_table(to.run(1).indices()),
        );
        for array in self.table.arrays() {
            copy(
                self.table.rows(array, from.clone()),
                self.table.rows(array, to.clone()),
            );
        }
    }

    #[inline]
    pub(crate) fn present(&self, run: Run) -> &[bool] {
        let present = self.buffers[run.first.buffer].arrays.present(run.indices());
        // SAFETY: the array starts zeroed, and is written only as `bool` and through `&mut self`.
        unsafe { &*present }
    }

    /// The true length of the slot's payload, if it has one.
    #[inline]
    pub(crate) fn len(&self, slot: Slot) -> Option<u32> {
        let run = slot.run(1);
        let lens = self.buffers[slot.buffer].arrays.lens(run.indices());
        // SAFETY: as in `present`.
        self.present(run)[0].then(|| unsafe { (*lens)[0] })
    }

    /// Notes payloads of this length in the slots, or none.
    #[inline(always)]
    pub(crate) fn mark(&mut self, run: Run, len: Option<u32>) {
        let buffer = &self.buffers[run.first.buffer];
        buffer.assert_all(run.indices(), |holder| holder != Holder::User);
        // SAFETY: no view covers these slots, and devices cannot reach either array.
        unsafe { &mut *buffer.arrays.present(run.indices()) }.fill(len.is_some());
        if let Some(len) = len {
            // SAFETY: as above.
            unsafe { &mut *buffer.arrays.lens(run.indices()) }.fill(len);
        }
    }

    /// Notes when the slots' packets came, if the shape has room for that.
    pub(crate) fn stamp(&mut self, run: Run, time: u64) {
        let buffer = &self.buffers[run.first.buffer];
        buffer.assert_all(run.indices(), |holder| holder != Holder::User);
        if let Some(times) = buffer.arrays.times(run.indices()) {
            // SAFETY: as in `mark`.
            unsafe { &mut *times }.fill(time);
        }
    }

    pub(crate) fn time(&self, slot: Slot) -> u64 {
        let times = self.buffers[slot.buffer]
            .arrays
            .times(slot.run(1).indices());
        // SAFETY: as in `present`.
        times.map_or(0, |times| unsafe { (*times)[0] })
    }

    pub(crate) fn share(&mut self, run: Run) -> View {
        let buffer = &mut self.buffers[run.first.buffer];
        buffer.pass(run.indices(), Holder::Us, Holder::User);
        View {
            arrays: Arc::clone(&buffer.arrays),
            slots: run.indices(),
        }
    }

    /// Empties the buffer for reuse, unless the device or the user still has part of it.
    pub(crate) fn reclaim(&mut self, index: usize) -> bool {
        let buffer = &mut self.buffers[index];
        // `get_mut` also orders the last view's reads before our next writes.
        if buffer.lent > 0 || Arc::get_mut(&mut buffer.arrays).is_none() {
            return false;
        }
        buffer.holders.fill(Holder::Us);
        let first = Slot {
            buffer: index,
            index: 0,
        };
        let whole = first.run(buffer.holders.len());
        self.mark(whole, None);
        true
    }
}

/// The right to let a device write some slots of a table. Its holder keeps the table, and gives the
/// lease back only when the device has finished with them.
#[derive(Debug)]
pub(crate) struct Lease {
    run: Run,
    first_slot: usize,
    /// The table's address.
    table: usize,
}

impl Lease {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.run.len
    }

    /// In the table.
    #[inline]
    pub(crate) fn first_slot(&self) -> usize {
        self.first_slot
    }

    #[inline]
    pub(crate) fn is_of(&self, table: &Arc<Table>) -> bool {
        self.table == Arc::as_ptr(table).addr()
    }

    #[inline]
    pub(crate) fn take_front(&mut self, len: usize) -> Lease {
        let front = Lease {
            run: self.run.take_front(len),
            ..*self
        };
        self.first_slot += len;
        front
    }

    /// Takes in `next` if its slots follow directly, and otherwise hands it back.
    #[inline]
    pub(crate) fn join(&mut self, next: Lease) -> Option<Lease> {
        let same_buffer = next.run.first.buffer == self.run.first.buffer;
        if !same_buffer || next.run.first.index != self.run.indices().end {
            return Some(next);
        }
        self.run.len += next.run.len;
        None
    }
}

/// Slots that the user holds. Nothing writes them until every view of their buffer is gone.
#[derive(Debug, Clone)]
pub(crate) struct View {
    arrays: Arc<Arrays>,
    slots: Range<usize>,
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

pub(super) mod foreign;
mod runs;
#[cfg(test)]
mod tests;
