//! Writing many slots for one check of their holders.

use std::marker::PhantomData;
use std::slice;

use super::{Holder, Slots};
use crate::memory::copy::{copy, end_streaming, look_ahead, stream, stream_words};
use crate::memory::{CACHE_LINE, Run, Slot};

const WORD: usize = 8;
/// Below this, partial cache lines at a payload's ends cost more than streaming saves.
const LEAST_STREAMED: usize = 256;
/// Likewise, where each payload needs a fence of its own.
const LEAST_STREAMED_ALONE: usize = 4096;

impl Slots {
    /// How many of the run's first slots we may write.
    #[inline]
    pub(crate) fn count_ours(&self, run: Run) -> usize {
        let holders = &self.buffers[run.first.buffer].holders[run.indices()];
        count_leading(holders, Holder::Us)
    }

    /// Lets `work` write the run's first slots, as many as are ours. `None` if a pattern deals
    /// payloads out. Slots that are `cold` are in no cache, and are not brought into one.
    #[inline(always)]
    pub(crate) fn fill<T>(
        &mut self,
        run: Run,
        is_cold: bool,
        work: impl FnOnce(Filler<'_>) -> T,
    ) -> Option<T> {
        let mut filler = self.filler(run.first.run(self.count_ours(run)))?;
        let len = filler.payload_len;
        filler.streams = is_cold && (len >= LEAST_STREAMED || len.is_multiple_of(CACHE_LINE));
        // Behind a longer payload, a header's line would be written out before it is full.
        filler.streams_headers = filler.streams
            && len == CACHE_LINE
            && filler.header_len == filler.header_stride
            && (filler.header.addr() | filler.header_len).is_multiple_of(WORD);
        let _fence = filler.streams.then(|| Fence);
        Some(work(filler))
    }

    /// Writes and marks a header and a payload that fill the slot exactly. `false` if they do not.
    #[inline(always)]
    pub(crate) fn put(&mut self, slot: Slot, header: &[u8], payload: &[u8], is_cold: bool) -> bool {
        assert!(self.is_ours(slot));
        let Some(mut filler) = self.filler(slot.run(1)) else {
            return false;
        };
        if (header.len(), payload.len()) != (filler.header_len, filler.payload_len) {
            return false;
        }
        filler.streams = is_cold && payload.len() >= LEAST_STREAMED_ALONE;
        let fence = filler.streams.then(|| Fence);
        // SAFETY: there is room for one, and the lengths are right.
        unsafe { filler.write(header, payload, false) };
        drop(fence);
        self.mark(slot.run(1), Some(payload.len() as u32));
        true
    }

    /// All of the run is ours.
    #[inline(always)]
    fn filler(&mut self, run: Run) -> Option<Filler<'_>> {
        let [payloads] = self.table.arrays() else {
            return None;
        };
        let (arrays, headers) = (&self.buffers[run.first.buffer].arrays, self.table.extra());
        let first = arrays.in_table(run.indices()).start;
        Some(Filler {
            header: headers.at(first).wrapping_add(arrays.prefix_len),
            header_len: arrays.header_len,
            header_stride: headers.stride as usize,
            payload: payloads.at(first),
            payload_len: payloads.len as usize,
            room: run.len,
            streams: false,
            streams_headers: false,
            slots: PhantomData,
        })
    }

    /// Copies the stream headers and the payloads. The runs may overlap.
    pub(crate) fn copy_run(&mut self, from: Run, to: Run) {
        assert!(from.first != to.first && from.len == to.len);
        let (source, target) = (self.readable(from), &self.buffers[to.first.buffer]);
        target.assert_all(to.indices(), |holder| holder == Holder::Us);
        let is_upwards = to.first.index > from.first.index;
        let (from, to) = (
            source.in_table(from.indices()),
            target.arrays.in_table(to.indices()),
        );
        let headers = (self.table.extra(), source.prefix_len, source.header_len);
        let payloads = (self.table.arrays().iter()).map(|array| (*array, 0, array.len as usize));
        for (array, offset, len) in payloads.chain([headers]) {
            let start = |slots| {
                self.table
                    .rows(&array, slots)
                    .cast::<u8>()
                    .wrapping_add(offset)
            };
            let (source, target) = (start(from.clone()), start(to.clone()));
            // SAFETY: no device holds the one row, and the other is ours alone. They are not the
            // same, and the order below reads each before it is written.
            let copy_row = |row: usize| unsafe {
                let at = row * array.stride as usize;
                copy(
                    slice::from_raw_parts_mut(target.add(at), len),
                    slice::from_raw_parts(source.add(at), len),
                );
            };
            match is_upwards {
                true => (0..from.len()).rev().for_each(copy_row),
                false => (0..from.len()).for_each(copy_row),
            }
        }
    }
}

/// How many of the first items equal `item`.
#[inline]
pub(crate) fn count_leading<T: PartialEq + Copy>(items: &[T], item: T) -> usize {
    // Whole chunks first, which the compiler checks at once.
    let whole = |chunk: &&[T; 16]| chunk.iter().fold(true, |all, &one| all & (one == item));
    let skipped = 16 * items.as_chunks().0.iter().take_while(whole).count();
    skipped
        + items[skipped..]
            .iter()
            .take_while(|&&one| one == item)
            .count()
}

/// Splits datagrams of full size into consecutive slots.
pub(crate) struct Filler<'a> {
    header: *mut u8,
    header_len: usize,
    header_stride: usize,
    payload: *mut u8,
    payload_len: usize,
    room: usize,
    streams: bool,
    streams_headers: bool,
    slots: PhantomData<&'a mut Slots>,
}

impl Filler<'_> {
    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.room
    }

    #[inline]
    pub(crate) fn datagram_len(&self) -> usize {
        self.header_len + self.payload_len
    }

    /// `false` if it has another length, or there is no room. The next datagram is fetched early
    /// if it `is_packed` behind this one.
    #[inline(always)]
    pub(crate) fn push(&mut self, datagram: &[u8], is_packed: bool) -> bool {
        if self.room == 0 || datagram.len() != self.datagram_len() {
            return false;
        }
        // SAFETY: that has just been checked.
        unsafe {
            let (header, payload) = datagram.split_at_unchecked(self.header_len);
            self.write(header, payload, is_packed);
        }
        self.header = self.header.wrapping_add(self.header_stride);
        self.payload = self.payload.wrapping_add(self.payload_len);
        self.room -= 1;
        true
    }

    /// # Safety
    /// There is room, and both have the slot's lengths.
    #[inline(always)]
    unsafe fn write(&mut self, header: &[u8], payload: &[u8], is_packed: bool) {
        if is_packed && payload.len() < 2 * CACHE_LINE {
            look_ahead(header);
            look_ahead(payload);
        }
        // SAFETY: the slot is ours, and the borrow keeps all else from it until after the fence.
        unsafe {
            let header_row = slice::from_raw_parts_mut(self.header, header.len());
            let row = slice::from_raw_parts_mut(self.payload, payload.len());
            if self.streams_headers {
                stream_words(header_row, header);
                return stream(row, payload, is_packed);
            }
            copy(header_row, header);
            match self.streams {
                true => {
                    // A header that had to wait for its line would hold up the stores behind it.
                    look_ahead(slice::from_raw_parts(self.header, 0));
                    stream(row, payload, is_packed);
                }
                false => copy(row, payload),
            }
        }
    }
}

/// Ends the streaming when it is dropped, so even after a panic.
struct Fence;

impl Drop for Fence {
    #[inline]
    fn drop(&mut self) {
        end_streaming();
    }
}
