//! Views of another process's slots, and what that process must say about them.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Arrays, View};
use crate::error::{Error, Result};
use crate::memory::{Extra, Pattern, Region, Table};

/// With the pattern, this gives the table.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Geometry {
    slots: usize,
    framing_len: u32,
    header_len: u32,
    header_stride: u32,
}

/// A view's slots in the table, and the offsets of its notes.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct BlockOffsets {
    first_slot: usize,
    slots: usize,
    times: Option<usize>,
    lens: usize,
    present: usize,
}

impl View {
    /// Of the packets, and of the notes.
    pub(crate) fn regions(&self) -> [Arc<Region>; 2] {
        [self.arrays.table.region(), &self.arrays.notes].map(Arc::clone)
    }

    /// The table's slots that cannot be used again while this lives, buffer by buffer.
    pub(crate) fn footprint(&self) -> impl Iterator<Item = Range<usize>> {
        let len = self.arrays.buffer_len;
        let starts = (0..self.slots.end).step_by(len);
        starts.map(move |start| self.arrays.in_table(start..start + len))
    }

    /// All the memory that this shows.
    pub(crate) fn spans(&self) -> Vec<*const [u8]> {
        fn bytes<T>(items: &[T]) -> *const [u8] {
            std::ptr::slice_from_raw_parts(items.as_ptr().cast(), size_of_val(items))
        }
        let mut spans: Vec<_> = (0..)
            .map_while(|array| self.array(array))
            .map(bytes)
            .collect();
        spans.push(self.arrays.headers(self.slots.clone()).cast_const());
        spans.extend([bytes(self.lens()), bytes(self.present())]);
        spans.extend(self.times().map(bytes));
        spans
    }

    pub(crate) fn geometry(&self) -> Geometry {
        Geometry {
            slots: self.arrays.table.slots(),
            framing_len: self.arrays.framing_len as u32,
            header_len: self.arrays.header_len as u32,
            header_stride: self.arrays.table.extra().stride,
        }
    }

    pub(crate) fn offsets(&self) -> BlockOffsets {
        let offset = |address: usize| address - self.arrays.notes.at(0, 0).addr();
        BlockOffsets {
            first_slot: self.arrays.first_slot + self.slots.start,
            slots: self.slots.len(),
            times: self.times().map(|times| offset(times.as_ptr().addr())),
            lens: offset(self.lens().as_ptr().addr()),
            present: offset(self.present().as_ptr().addr()),
        }
    }
}

/// Slots that are mapped to be read. Their owner keeps the record of who holds each, and is trusted
/// to write none that it has lent: it is a process of this user, or of root.
#[derive(Debug)]
pub(crate) struct ForeignSlots {
    table: Arc<Table>,
    notes: Arc<Region>,
    geometry: Geometry,
}

impl ForeignSlots {
    /// The files are those of [`View::regions`].
    pub(crate) fn map(files: Vec<OwnedFd>, geometry: Geometry, pattern: &Pattern) -> Result<Self> {
        let Ok([packets, notes]) = <[_; 2]>::try_from(files) else {
            return Err(Error::unavailable(
                "cannot take the shared memory's two descriptors; raise the limit with `ulimit -n`",
            ));
        };
        let (packets, notes) = (Region::of_file(packets)?, Region::of_file(notes)?);
        let len = geometry.framing_len as usize + geometry.header_len as usize;
        let stride = geometry.header_stride as usize;
        let headers = Extra::Header {
            framing_len: geometry.framing_len as usize,
            len,
            stride,
        };
        let (once, per_slot) = Table::size(pattern, headers);
        if len > stride
            || geometry.slots.saturating_mul(per_slot) > packets.len().saturating_sub(once)
        {
            return Err(Error::unavailable(
                "the shared memory is smaller than its receiver says; use the same version of \
                 rawlane for both",
            ));
        }
        Ok(Self {
            table: Arc::new(Table::new(
                Arc::new(packets),
                geometry.slots,
                pattern,
                headers,
            )),
            notes: Arc::new(notes),
            geometry,
        })
    }

    /// `loan` is dropped with the view. `None` if there is no such place.
    pub(crate) fn view(
        &self,
        place: BlockOffsets,
        loan: impl Send + Sync + 'static,
    ) -> Option<View> {
        let slots = place.slots;
        if place.first_slot.checked_add(slots)? > self.table.slots() {
            return None;
        }
        let times = match place.times {
            Some(offset) => Some(self.note_array(offset, slots)?),
            None => None,
        };
        let present = self.note_array::<u8>(place.present, slots)?;
        // SAFETY: the bytes lie in the mapping, and their owner writes none that it has lent.
        let flags = unsafe { std::slice::from_raw_parts(present, slots) };
        // Any other byte would be no `bool`.
        if flags.iter().any(|&flag| flag > 1) {
            return None;
        }
        let arrays = Arrays {
            table: Arc::clone(&self.table),
            first_slot: place.first_slot,
            slots,
            buffer_len: slots.max(1),
            framing_len: self.geometry.framing_len as usize,
            header_len: self.geometry.header_len as usize,
            times,
            lens: self.note_array(place.lens, slots)?,
            present: present.cast(),
            notes: Arc::clone(&self.notes),
            claim: None,
            _loan: Some(Box::new(loan)),
        };
        Some(View {
            arrays: Arc::new(arrays),
            slots: 0..slots,
            _next_buffer: None,
        })
    }

    fn note_array<T>(&self, offset: usize, len: usize) -> Option<*mut T> {
        let size = len.checked_mul(size_of::<T>())?;
        let is_inside = offset.checked_add(size)? <= self.notes.len();
        let start = is_inside.then(|| self.notes.at(offset, size).cast::<T>());
        start.filter(|start| start.is_aligned())
    }
}
