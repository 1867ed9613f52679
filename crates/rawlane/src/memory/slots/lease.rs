//! Slots that a device or another thread is to fill.

use std::marker::PhantomData;
use std::ops::Range;
use std::{hint, slice};

use super::Slots;
use crate::memory::columns::{Columns, Strided};
use crate::memory::table::Table;

/// The right to fill consecutive slots of one column, in one buffer of a table. Its holder keeps the
/// table, and reads or gives back only slots that its device has finished with.
#[derive(Debug)]
pub(crate) struct Lease {
    indices: Range<usize>,
    column: u32,
    buffer: u32,
    columns: Columns,
    /// The table's number, which no other has.
    table: u64,
}

impl Lease {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.indices.end - self.indices.start
    }

    #[inline]
    pub(crate) fn column(&self) -> usize {
        self.column as usize
    }

    #[inline]
    pub(crate) fn first_slot(&self) -> usize {
        self.columns.slot(self.column(), self.indices.start)
    }

    /// Its first slots, up to `most`.
    #[inline(always)]
    pub(crate) fn pieces(&self, most: usize) -> impl Iterator<Item = Strided> + use<> {
        let first = self.indices.start;
        (self.columns).pieces(self.column(), first..first + most.min(self.len()))
    }

    #[inline]
    pub(crate) fn is_of(&self, table: &Table) -> bool {
        self.table == table.number()
    }

    #[inline]
    pub(crate) fn take_front(&mut self, len: usize) -> Lease {
        assert!(len <= self.len());
        self.indices.start += len;
        Lease {
            indices: self.indices.start - len..self.indices.start,
            ..*self
        }
    }

    /// Takes in `next` if its slots follow directly, and otherwise hands it back.
    #[inline]
    pub(crate) fn join(&mut self, next: Lease) -> Option<Lease> {
        let own = (self.table, self.buffer, self.column, self.indices.end);
        if (next.table, next.buffer, next.column, next.indices.start) != own {
            return Some(next);
        }
        self.indices.end = next.indices.end;
        None
    }

    /// Fills its first slot with a datagram that fits exactly, and leaves the network headers.
    #[inline]
    pub(crate) fn write_first(&mut self, table: &Table, mut datagram: &[u8]) {
        assert!(self.is_of(table) && self.len() > 0, "a foreign lease");
        let framing_len = table.slot_len() as usize - datagram.len();
        for piece in table.pieces(self.first_slot(), framing_len) {
            let (own, rest) = datagram.split_at(piece.len());
            // SAFETY: the slot is this lease's alone, which is borrowed, and no device has it.
            unsafe { &mut *piece }.copy_from_slice(own);
            datagram = rest;
        }
    }

    /// Shows `take` the rows of each of the [pieces](Self::pieces), for as long as it takes them all,
    /// and tells how many it took. They are of headers, with the network headers in front, or else of
    /// the first array.
    #[inline(always)]
    pub(crate) fn take_while(
        &self,
        table: &Table,
        (most, of_payloads): (usize, bool),
        mut take: impl FnMut(Rows<'_>) -> usize,
    ) -> usize {
        assert!(self.is_of(table), "a foreign lease");
        assert!(!of_payloads || !table.is_on_device());
        let array = match of_payloads {
            true => table.arrays()[0],
            false => table.extra(),
        };
        let rows = |piece: Strided| Rows {
            next: array.at(piece.first),
            left: piece.len,
            step: piece.stride * array.stride as usize,
            row_len: array.stride as usize,
            _lease: PhantomData,
        };
        if let Some(stride) = self.columns.stride() {
            let (first, len) = (self.first_slot(), most.min(self.len()));
            return take(rows(Strided { first, len, stride }));
        }
        let mut taken = 0;
        for piece in self.pieces(most) {
            let len = take(rows(piece));
            taken += len;
            if len < piece.len {
                break;
            }
        }
        taken
    }
}

/// Some of a lease's rows of one array. Those between them may be a device's, so no slice spans them.
#[derive(Debug, Clone)]
pub(crate) struct Rows<'a> {
    next: *const u8,
    left: usize,
    step: usize,
    row_len: usize,
    _lease: PhantomData<&'a [u8]>,
}

impl<'a> Rows<'a> {
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.left
    }

    #[inline(always)]
    pub(crate) fn skip(&mut self, rows: usize) {
        assert!(rows <= self.left);
        (self.next, self.left) = (self.next.wrapping_add(rows * self.step), self.left - rows);
    }

    /// This `part` of each of the first rows, up to `most`.
    #[inline(always)]
    pub(crate) fn parts(&self, most: usize, part: Range<usize>) -> impl Iterator<Item = &'a [u8]> {
        assert!(part.start <= part.end && part.end <= self.row_len);
        let (mut next, step) = (self.next.wrapping_add(part.start), self.step);
        (0..most.min(self.left)).map(move |_| {
            // SAFETY: the row is in a lease that is borrowed, and whose device is done with it.
            let row = unsafe {
                hint::assert_unchecked(!next.is_null());
                slice::from_raw_parts(next, part.end - part.start)
            };
            next = next.wrapping_add(step);
            row
        })
    }
}

impl Slots {
    #[inline(always)]
    fn lent(&self, buffer: usize, column: usize) -> &Range<usize> {
        &self.lent[buffer * self.columns.count() + column]
    }

    #[inline(always)]
    pub(crate) fn is_lending(&self, buffer: usize) -> bool {
        self.buffers[buffer].lent > 0
    }

    /// Whether a lease has any of these slots that is in the buffer.
    #[inline(always)]
    pub(crate) fn is_lending_any(&self, buffer: usize, slots: &Range<usize>) -> bool {
        self.is_lending(buffer)
            && match self.columns.are_several() {
                true => self.is_lending_in_columns(buffer, slots),
                false => overlap(&self.lent[buffer], slots),
            }
    }

    #[inline(never)]
    fn is_lending_in_columns(&self, buffer: usize, slots: &Range<usize>) -> bool {
        self.columns.touched_by(slots).any(|column| {
            let [start, end] = [slots.start, slots.end].map(|at| self.columns.index(column, at));
            overlap(self.lent(buffer, column), &(start..end))
        })
    }

    /// Whether a lease has any of the column's slots in this one's buffer.
    #[inline]
    pub(crate) fn is_lending_column(&self, column: usize, slot: usize) -> bool {
        !self.lent(self.buffer_of(slot), column).is_empty()
    }

    /// How many of the column's slots in the buffer come before a lent one, from this slot on.
    #[inline]
    pub(crate) fn unlent_from(&self, column: usize, slot: usize) -> usize {
        let lent = self.lent(self.buffer_of(slot), column);
        match self.columns.index(column, slot) {
            index if lent.is_empty() || index >= lent.end => usize::MAX,
            index => lent.start.saturating_sub(index),
        }
    }

    /// Lends `len` of the column's slots, from this one on and within its buffer. `None` unless they
    /// follow those of that column and buffer that are lent already.
    #[inline(always)]
    pub(crate) fn lend(&mut self, column: usize, slot: usize, len: usize) -> Option<Lease> {
        let (buffer, columns) = (self.buffer_of(slot), self.columns);
        let first = match columns.are_several() {
            true => columns.index(column, slot),
            false => slot,
        };
        let own = &mut self.buffers[buffer];
        assert!(self.is_uniform && slot >= own.shared_end && column < columns.count());
        assert!(first + len <= (buffer + 1) * self.column_len);
        let lent = &mut self.lent[buffer * columns.count() + column];
        if Range::is_empty(lent) {
            *lent = first..first;
        }
        (lent.end == first).then_some(())?;
        if let Some(moves) = &self.moves {
            moves.finish();
        }
        (lent.end, own.lent) = (first + len, own.lent + len);
        Some(Lease {
            indices: first..first + len,
            column: column as u32,
            buffer: buffer as u32,
            columns,
            table: self.all.table.number(),
        })
    }

    /// The leases of a column and a buffer come back in the order in which they were given.
    #[inline(always)]
    pub(crate) fn take_back(&mut self, lease: Lease) {
        assert!(lease.is_of(&self.all.table), "a foreign lease");
        let buffer = lease.buffer as usize;
        let lent = &mut self.lent[buffer * self.columns.count() + lease.column()];
        assert!(lent.start == lease.indices.start && lease.indices.end <= lent.end);
        lent.start = lease.indices.end;
        self.buffers[buffer].lent -= lease.len();
    }
}

#[inline(always)]
fn overlap(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}
