//! Receive memory, with a record of who holds each slot.
//!
//! Every access checks that record, so the placement logic above it is safe code: a mistake there
//! trips an assertion instead of racing with the device or the user.

use std::ops::Range;
use std::sync::Arc;
use std::{ptr, slice};

use super::{Region, Run, Shape, Slot};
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

/// One buffer's four arrays. Counting its references tells whether the user still has a view.
#[derive(Debug)]
struct Arrays {
    payloads: *mut u8,
    headers: *mut u8,
    lens: *mut u32,
    present: *mut bool,
    shape: Shape,
    header_stride: usize,
    _mapped: [Arc<Region>; 2],
}

// SAFETY: the pointers stay valid through `_mapped`, and `Slots` decides who may use which part.
unsafe impl Send for Arrays {}
// SAFETY: as above.
unsafe impl Sync for Arrays {}

impl Arrays {
    #[inline]
    fn part<T>(&self, array: *mut T, width: usize, slots: Range<usize>) -> *mut [T] {
        assert!(slots.start <= slots.end && slots.end <= self.shape.slots_per_buffer);
        let start = array.wrapping_add(slots.start * width);
        ptr::slice_from_raw_parts_mut(start, slots.len() * width)
    }

    #[inline]
    fn payloads(&self, slots: Range<usize>) -> *mut [u8] {
        self.part(self.payloads, self.shape.payload_len, slots)
    }

    #[inline]
    fn headers(&self, slots: Range<usize>) -> *mut [u8] {
        self.part(self.headers, self.header_stride, slots)
    }

    /// One slot's header, without the network headers before it.
    #[inline]
    fn stream_header(&self, index: usize) -> *mut [u8] {
        let record = self.headers(index..index + 1).cast::<u8>();
        let start = record.wrapping_add(self.shape.prefix_len);
        ptr::slice_from_raw_parts_mut(start, self.shape.header_len)
    }

    #[inline]
    fn lens(&self, slots: Range<usize>) -> *mut [u32] {
        self.part(self.lens, 1, slots)
    }

    #[inline]
    fn present(&self, slots: Range<usize>) -> *mut [bool] {
        self.part(self.present, 1, slots)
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
    buffers: Box<[Buffer]>,
    lending_buffers: usize,
}

impl Slots {
    /// Divides `region`, which nothing else may use.
    pub(crate) fn new(region: Arc<Region>, shape: Shape) -> Result<Self> {
        let (slots, stride) = (shape.slots_per_buffer, shape.buffer_stride());
        let lens_size = slots * size_of::<u32>();
        // Apart from the packets, so that no device can write it.
        let notes = Arc::new(Region::new(shape.buffers * (lens_size + slots))?);
        let buffers = (0..shape.buffers).map(|buffer| {
            let payloads = region.at(buffer * stride, stride);
            let present = notes.at(shape.buffers * lens_size + buffer * slots, slots);
            Buffer {
                arrays: Arc::new(Arrays {
                    payloads,
                    headers: payloads.wrapping_add(shape.headers_offset()),
                    lens: notes.at(buffer * lens_size, lens_size).cast(),
                    present: present.cast(),
                    shape,
                    header_stride: shape.header_stride(),
                    _mapped: [Arc::clone(&region), Arc::clone(&notes)],
                }),
                holders: vec![Holder::Us; slots].into(),
                lent: 0,
            }
        });
        Ok(Self {
            buffers: buffers.collect(),
            lending_buffers: 0,
        })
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

    pub(crate) fn lend(&mut self, run: Run) -> Lease {
        let buffer = &mut self.buffers[run.first.buffer];
        buffer.pass(run.indices(), Holder::Us, Holder::Device);
        self.lending_buffers += usize::from(buffer.lent == 0 && run.len > 0);
        buffer.lent += run.len;
        let arrays = &buffer.arrays;
        Lease {
            run,
            header: arrays.headers(run.indices()).cast(),
            payload: arrays.payloads(run.indices()).cast(),
            header_len: (arrays.shape.prefix_len + arrays.shape.header_len) as u32,
            header_stride: arrays.header_stride as u32,
            payload_len: arrays.shape.payload_len as u32,
        }
    }

    /// Makes the slots readable. They become writable with [`Self::release`].
    pub(crate) fn take_back(&mut self, lease: Lease) -> Run {
        let buffer = &mut self.buffers[lease.run.first.buffer];
        let payloads = buffer.arrays.payloads(lease.run.indices());
        assert!(ptr::addr_eq(payloads, lease.payload), "a foreign lease");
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

    /// The header records, network headers included, and the payloads.
    #[inline]
    pub(crate) fn read(&self, run: Run) -> (&[u8], &[u8]) {
        let buffer = &self.buffers[run.first.buffer];
        buffer.assert_all(run.indices(), |holder| holder != Holder::Device);
        let headers = buffer.arrays.headers(run.indices());
        let payloads = buffer.arrays.payloads(run.indices());
        // SAFETY: no device holds these slots, and our own writes need `&mut self`.
        unsafe { (&*headers, &*payloads) }
    }

    /// The slot's stream header and payload.
    #[inline]
    pub(crate) fn write(&mut self, slot: Slot) -> (&mut [u8], &mut [u8]) {
        assert!(self.is_ours(slot));
        let arrays = &self.buffers[slot.buffer].arrays;
        let header = arrays.stream_header(slot.index);
        let payload = arrays.payloads(slot.run(1).indices());
        // SAFETY: the slot is ours alone, and the two arrays do not overlap.
        unsafe { (&mut *header, &mut *payload) }
    }

    /// Copies the stream header and the payload.
    #[inline]
    pub(crate) fn copy(&mut self, from: Slot, to: Slot) {
        let source = &self.buffers[from.buffer];
        assert!(from != to && source.holders[from.index] != Holder::Device);
        let header = source.arrays.stream_header(from.index);
        let payload = source.arrays.payloads(from.run(1).indices());
        let (new_header, new_payload) = self.write(to);
        // SAFETY: no device holds `from`, and it is another slot than the one being written.
        let (header, payload) = unsafe { (&*header, &*payload) };
        new_header.copy_from_slice(header);
        new_payload.copy_from_slice(payload);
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

/// The right to let a device write some slots. Its holder keeps their region mapped, and gives it
/// back only when the device has finished with them.
#[derive(Debug)]
pub(crate) struct Lease {
    run: Run,
    header: *mut u8,
    payload: *mut u8,
    header_len: u32,
    header_stride: u32,
    payload_len: u32,
}

// SAFETY: a lease is the only handle to its slots, and is tied to no thread.
unsafe impl Send for Lease {}

impl Lease {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.run.len
    }

    /// The bytes of a frame that go to the header array.
    #[inline]
    pub(crate) fn header_len(&self) -> u32 {
        self.header_len
    }

    #[inline]
    pub(crate) fn payload_len(&self) -> u32 {
        self.payload_len
    }

    /// Each slot's header and payload address.
    #[inline]
    pub(crate) fn addresses(&self) -> impl Iterator<Item = (*mut u8, *mut u8)> + use<> {
        let (header, header_stride) = (self.header, self.header_stride as usize);
        let (payload, payload_len) = (self.payload, self.payload_len as usize);
        (0..self.run.len).map(move |slot| {
            (
                header.wrapping_add(slot * header_stride),
                payload.wrapping_add(slot * payload_len),
            )
        })
    }

    #[inline]
    pub(crate) fn take_front(&mut self, len: usize) -> Lease {
        let front = Lease {
            run: self.run.take_front(len),
            ..*self
        };
        self.header = self.header.wrapping_add(len * self.header_stride as usize);
        self.payload = self.payload.wrapping_add(len * self.payload_len as usize);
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

    /// The first slot's header and payload.
    ///
    /// # Safety
    /// The region is still mapped, and no device is writing the slot.
    pub(crate) unsafe fn first_slot(&mut self) -> (&mut [u8], &mut [u8]) {
        assert!(self.run.len > 0);
        // SAFETY: the lease is the only handle to the slot; the caller vouches for the rest.
        unsafe {
            (
                slice::from_raw_parts_mut(self.header, self.header_len as usize),
                slice::from_raw_parts_mut(self.payload, self.payload_len as usize),
            )
        }
    }
}

/// Slots that the user holds. Nothing writes them until every view of their buffer is gone.
#[derive(Debug)]
pub(crate) struct View {
    arrays: Arc<Arrays>,
    slots: Range<usize>,
}

impl View {
    pub(crate) fn payloads(&self) -> &[u8] {
        // SAFETY: the slots are marked as the user's, which bars every write, while `self` lives.
        unsafe { &*self.arrays.payloads(self.slots.clone()) }
    }

    pub(crate) fn present(&self) -> &[bool] {
        // SAFETY: as in `payloads`.
        unsafe { &*self.arrays.present(self.slots.clone()) }
    }

    /// The true length of each payload that is present.
    pub(crate) fn lens(&self) -> &[u32] {
        // SAFETY: as in `payloads`.
        unsafe { &*self.arrays.lens(self.slots.clone()) }
    }

    pub(crate) fn header(&self, index: usize) -> &[u8] {
        assert!(index < self.slots.len());
        // SAFETY: as in `payloads`.
        unsafe { &*self.arrays.stream_header(self.slots.start + index) }
    }
}

#[cfg(test)]
mod tests;
