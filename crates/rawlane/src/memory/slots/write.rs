//! Copying packets into slots.

use std::ops::Range;
use std::slice;

use super::Slots;
use crate::host::Avx2;
use crate::memory::CACHE_LINE;
use crate::memory::copy::{
    copy, copy_long, end_streaming, look_ahead, prefetch, stream, stream_words,
};
use crate::memory::mover::{Cpu, Mover, address};
use crate::memory::table::Stripe;

const WORD: usize = 8;
/// Below this, partial cache lines at a payload's ends cost more than streaming saves.
const LEAST_STREAMED: usize = 256;
/// Below this many bytes in all, so does the fence.
const LEAST_FENCED: usize = 4096;

/// Where a datagram's payload is: from `start`, and up to the last `trailer_len` bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Split {
    pub start: usize,
    pub trailer_len: usize,
}

impl Split {
    #[inline(always)]
    pub(crate) fn apply(self, datagram: &[u8]) -> (&[u8], &[u8]) {
        datagram[..datagram.len() - self.trailer_len].split_at(self.start)
    }
}

/// What makes a copy faster.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Hints {
    /// Whether the slots are in no cache, and should not be brought into one.
    pub is_cold: bool,
    /// Whether the datagrams lie back to back, so that the next can be fetched early.
    pub are_packed: bool,
}

impl Slots {
    /// Copies each datagram to its slot. Their payloads fit, and fill a uniform shape's slots.
    #[inline]
    pub(crate) fn copy_in(
        &mut self,
        slots: impl Iterator<Item = usize>,
        datagrams: &[&[u8]],
        split: Split,
        hints: Hints,
    ) {
        let (table, header_len) = (&self.all.table, self.all.header_len);
        let (Some(payloads), true, None) =
            (table.payloads(), split.start >= header_len, &self.moves)
        else {
            for (slot, datagram) in slots.zip(datagrams) {
                let (header, payload) = split.apply(datagram);
                self.write(slot, header, payload, Some(payload.len() as u32));
            }
            return;
        };
        let (len, mut headers) = (payloads.len as usize, table.extra());
        headers.start = headers.start.wrapping_add(self.all.framing_len);
        let may_stream = (len >= LEAST_STREAMED || len.is_multiple_of(CACHE_LINE))
            && len * datagrams.len() >= LEAST_FENCED;
        // Behind a longer payload, a header's line would be written out before it is full.
        let streams_headers = len == CACHE_LINE
            && header_len == headers.stride as usize
            && (headers.start.addr() | header_len).is_multiple_of(WORD);
        let looks_ahead = hints.are_packed;
        let batch = Batch {
            slots: self,
            arrays: (headers, payloads),
            datagrams,
            split,
        };
        if !self.is_uniform {
            return batch.each::<false>(slots, false, |slot, header, (row, payload)| {
                copy(header.0, header.1);
                // SAFETY: the slot's notes are ours as it is, and `each` has checked its number.
                let (present, len) = unsafe {
                    (
                        &mut *self.all.present.add(slot),
                        &mut *self.all.lens.add(slot),
                    )
                };
                // SAFETY: the row is in host memory, and borrowed.
                unsafe { write_padded(&mut Cpu, row, payload, *len as usize, self.fill_byte) };
                (*present, *len) = (true, payload.len() as u32);
            });
        } else if len >= LEAST_STREAMED && !(hints.is_cold && may_stream) {
            let avx2 = Avx2::detect();
            return batch.each::<true>(slots, false, |_, header, payload| {
                copy(header.0, header.1);
                copy_long(avx2, payload.0, payload.1);
            });
        } else if !(hints.is_cold && may_stream) {
            return batch.each::<true>(slots, looks_ahead, |_, header, payload| {
                copy(header.0, header.1);
                copy(payload.0, payload.1);
            });
        }
        let _fence = Fence;
        match streams_headers {
            // SAFETY: the borrow keeps all else from the slots until after the fence. These headers
            // are whole and aligned words.
            true => batch.each::<true>(slots, looks_ahead, |_, header, payload| unsafe {
                stream_words(header.0, header.1);
                stream(payload.0, payload.1, hints.are_packed);
            }),
            false => batch.each::<true>(slots, looks_ahead, |_, header, payload| {
                copy(header.0, header.1);
                // A header that had to wait for its line would hold up the stores behind it.
                look_ahead(header.0);
                // SAFETY: the borrow keeps all else from the slots until after the fence.
                unsafe { stream(payload.0, payload.1, hints.are_packed) };
            }),
        }
    }

    /// The slots that we may write in this one's buffer, this one among them.
    #[inline(never)]
    fn writable_from(&self, slot: usize) -> Range<usize> {
        let index = self.writable(&(slot..slot + 1));
        let (buffer, end) = (&self.buffers[index], (index + 1) * self.buffer_len);
        match buffer.lent == 0 {
            true => buffer.shared_end..end,
            false => slot..slot + 1,
        }
    }

    /// Writes as much as fits of a header and a payload, and pads both. Without a `len` to note,
    /// the slot has no packet.
    #[inline]
    pub(crate) fn write(&mut self, slot: usize, header: &[u8], payload: &[u8], len: Option<u32>) {
        let slots = slot..slot + 1;
        let buffer = self.writable(&slots);
        // SAFETY: the slot and its notes are ours alone.
        let (place, present, noted_len) = unsafe {
            (
                &mut *self.all.stream_header(slot),
                &mut (*self.all.present(slots.clone()))[0],
                &mut (*self.all.lens(slots.clone()))[0],
            )
        };
        let (used, rest) = place.split_at_mut(header.len().min(place.len()));
        copy(used, &header[..used.len()]);
        if !rest.is_empty() {
            rest.fill(0);
        }
        // SAFETY: as above, and each mover is for its kind of memory.
        unsafe {
            match &self.moves {
                None => self.write_payload(&mut Cpu, slot, payload, *noted_len),
                Some(moves) => self.write_payload(&mut *moves.lock(), slot, payload, *noted_len),
            }
        }
        (*present, *noted_len) = (len.is_some(), len.unwrap_or(0));
        let is_usual = len == Some(self.all.table.pattern_len());
        self.buffers[buffer].needs_reset |= self.is_uniform && !is_usual;
    }

    /// # Safety
    /// The slot is ours alone, and the mover reaches it.
    #[inline(always)]
    unsafe fn write_payload(
        &self,
        mover: &mut impl Mover,
        slot: usize,
        mut rest: &[u8],
        stale: u32,
    ) {
        let mut stale = stale as usize;
        for piece in self.all.pieces(slot) {
            let used = rest.len().min(piece.len());
            // SAFETY: the caller's.
            unsafe { write_padded(mover, piece, &rest[..used], stale, self.fill_byte) };
            (rest, stale) = (&rest[used..], stale.saturating_sub(piece.len()));
        }
    }

    /// Copies the packets of `len` slots, with their notes, to slots of another buffer.
    pub(crate) fn copy_between(&mut self, from: usize, to: usize, len: usize) {
        let (from, to) = (from..from + len, to..to + len);
        let (source, target) = (self.readable(&from), self.writable(&to));
        assert!(source != target);
        self.buffers[target].needs_reset |= self.buffers[source].needs_reset;
        let (all, table) = (&self.all, &self.all.table);
        // SAFETY: no device holds the one range, and the other is ours alone. They are of different
        // buffers.
        unsafe {
            (*all.headers(to.clone())).copy_from_slice(&*all.headers(from.clone()));
            for array in table.arrays() {
                let (to, from) = (
                    table.rows(array, to.clone()),
                    table.rows(array, from.clone()),
                );
                // A failure in device memory is told by the next flush.
                _ = match &self.moves {
                    None => Cpu.copy(address(to), address(from), to.len()),
                    Some(moves) => moves.lock().copy(address(to), address(from), to.len()),
                };
            }
            if self.buffers[source].needs_reset {
                (*all.present(to.clone())).copy_from_slice(&*all.present(from.clone()));
                (*all.lens(to.clone())).copy_from_slice(&*all.lens(from.clone()));
            }
            if let (Some(to), Some(from)) = (all.times(to), all.times(from)) {
                (*to).copy_from_slice(&*from);
            }
        }
    }
}

/// What lies past the `stale` bytes of the last payload is still padded, and a slot may be far longer.
///
/// # Safety
/// The row is ours alone, and the mover reaches it.
#[inline(always)]
unsafe fn write_padded(
    mover: &mut impl Mover,
    row: *mut [u8],
    payload: &[u8],
    stale: usize,
    fill_byte: u8,
) {
    let (len, end) = (payload.len(), stale.min(row.len()));
    assert!(len <= row.len());
    // SAFETY: both are within the row. A failure in device memory is told by the next flush.
    unsafe {
        _ = mover.write(address(row), payload);
        if len < end {
            _ = mover.fill(address(row) + len as u64, end - len, fill_byte);
        }
    }
}

/// Datagrams to be copied, by the holder of the only borrow of `slots`.
struct Batch<'a> {
    slots: &'a Slots,
    /// The stream headers, and the one array of payloads.
    arrays: (Stripe, Stripe),
    datagrams: &'a [&'a [u8]],
    split: Split,
}

impl Batch<'_> {
    /// Shows `write` each slot, and the header and the payload, each with its place.
    #[inline(always)]
    fn each<const ARE_FULL: bool>(
        self,
        slots: impl Iterator<Item = usize>,
        looks_ahead: bool,
        write: impl Fn(usize, (&mut [u8], &[u8]), (&mut [u8], &[u8])),
    ) {
        let ((headers, payloads), split) = (self.arrays, self.split);
        let (header_len, len) = (self.slots.all.header_len, payloads.len as usize);
        let (around, mut ours) = (split.start + split.trailer_len, 0..0);
        assert!(
            header_len <= split.start
                && split.start.max(split.trailer_len) <= usize::from(u16::MAX)
        );
        // The next batch's headers are compared before any of it is copied, so they are needed early.
        let ends = self
            .datagrams
            .first()
            .zip(self.datagrams.last())
            .filter(|_| looks_ahead);
        let next_batch = ends.map_or(0, |(first, last)| {
            let span = last.as_ptr().addr().wrapping_sub(first.as_ptr().addr()) % (1 << 24);
            span + span / (self.datagrams.len() - 1).max(1)
        });
        for (slot, datagram) in slots.zip(self.datagrams) {
            if !ours.contains(&slot) {
                ours = self.slots.writable_from(slot);
            }
            let payload_len = datagram.len().wrapping_sub(around);
            assert!(if ARE_FULL {
                payload_len == len
            } else {
                payload_len <= len
            });
            // SAFETY: the slot is ours alone, and the datagram has both parts.
            unsafe {
                let header = datagram.get_unchecked(..header_len);
                let payload = datagram.get_unchecked(split.start..split.start + payload_len);
                if looks_ahead {
                    prefetch(header.as_ptr().wrapping_add(next_batch));
                    prefetch(payload.as_ptr().wrapping_add(next_batch + CACHE_LINE / 2));
                }
                write(
                    slot,
                    (
                        slice::from_raw_parts_mut(headers.at(slot), header_len),
                        header,
                    ),
                    (slice::from_raw_parts_mut(payloads.at(slot), len), payload),
                );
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
