//! Receive memory for lending frames: chunks of slots that a device fills one after the other.
//!
//! A user who keeps a frame keeps its chunk, and a spare takes the chunk's place in the ring. When
//! no spare is left the frame is copied instead, so the ring never waits for the user.

use std::slice;
use std::sync::Arc;

use super::Table;

/// Consecutive slots. Counting its clones tells whether the user still has a frame in it.
#[derive(Debug, Clone)]
pub(crate) struct Chunk(Arc<(Arc<Table>, usize)>);

impl Chunk {
    /// For memory whose frames are never shared.
    pub(crate) fn whole(table: &Arc<Table>) -> Self {
        Self(Arc::new((Arc::clone(table), 0)))
    }

    #[inline]
    pub(crate) fn first_slot(&self) -> usize {
        self.0.1
    }

    #[inline]
    fn table(&self) -> &Table {
        &self.0.0
    }

    /// This also orders the last holder's reads before the device's next writes.
    #[inline]
    fn is_free(&mut self) -> bool {
        Arc::get_mut(&mut self.0).is_some()
    }
}

/// The chunks that no device has.
#[derive(Debug)]
pub(crate) struct Spares {
    free: Vec<Chunk>,
    held: Vec<Chunk>,
}

impl Spares {
    pub(crate) fn new(table: &Arc<Table>, chunk_slots: usize) -> Self {
        let firsts = (0..table.slots() / chunk_slots)
            .rev()
            .map(|chunk| chunk * chunk_slots);
        let free: Vec<_> = firsts
            .map(|first| Chunk(Arc::new((Arc::clone(table), first))))
            .collect();
        Self {
            held: Vec::with_capacity(free.len()),
            free,
        }
    }

    pub(crate) fn take(&mut self) -> Option<Chunk> {
        self.free.pop()
    }

    /// Whether the chunk being filled could be replaced. It stays so until that has happened.
    #[inline]
    pub(crate) fn has_one(&mut self) -> bool {
        if self.free.is_empty() {
            self.free.extend(self.held.extract_if(.., Chunk::is_free));
        }
        !self.free.is_empty()
    }

    /// Swaps a used-up chunk for a spare if the user holds it, and tells whether it did.
    #[inline]
    pub(crate) fn replace_if_held(&mut self, chunk: &mut Chunk) -> bool {
        if chunk.is_free() {
            return false;
        }
        let spare = self
            .free
            .pop()
            .expect("a frame is held only while there is a spare");
        self.held.push(std::mem::replace(chunk, spare));
        true
    }
}

/// What is known of a received frame.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Record {
    /// In the table. Without a pattern, a frame may run on through the following slots.
    pub slot: u32,
    pub len: u32,
    pub is_sound_udp: bool,
    /// Nanoseconds since 1970, or 0 if timestamps were not asked for.
    pub time: u64,
}

/// Frames of one chunk that the device has finished.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Filled<'a> {
    chunk: &'a Chunk,
    records: &'a [Record],
    rest: *const u8,
    rest_stride: usize,
    pattern_len: u32,
    may_share: bool,
}

// SAFETY: it is a shared borrow of bytes that nothing writes.
unsafe impl Send for Filled<'_> {}
// SAFETY: as above.
unsafe impl Sync for Filled<'_> {}

impl<'a> Filled<'a> {
    /// # Safety
    /// The frames lie within the chunk, and with a pattern each has one slot, after the one before.
    /// Nothing writes them until the chunk has been through [`Spares::replace_if_held`].
    #[inline]
    pub(crate) unsafe fn new(chunk: &'a Chunk, records: &'a [Record], may_share: bool) -> Self {
        let rest = chunk.table().extra();
        Self {
            chunk,
            records,
            rest: rest.start,
            rest_stride: rest.stride as usize,
            pattern_len: chunk.table().arrays().iter().map(|array| array.len).sum(),
            may_share,
        }
    }

    #[inline]
    pub(crate) fn records(&self) -> &'a [Record] {
        self.records
    }

    /// Just one of the frames.
    #[inline]
    pub(crate) fn one(self, index: usize) -> Self {
        let records = slice::from_ref(&self.records[index]);
        Self { records, ..self }
    }

    /// What the pattern left of the first frame.
    #[inline]
    pub(crate) fn rest(&self) -> &'a [u8] {
        let Record { slot, len, .. } = self.records[0];
        let start = self.rest.wrapping_add(slot as usize * self.rest_stride);
        // SAFETY: `new`'s caller vouched for the frame.
        unsafe { slice::from_raw_parts(start, len.saturating_sub(self.pattern_len) as usize) }
    }

    /// The frames' rows in one of the pattern's arrays.
    pub(crate) fn rows(&self, array: usize) -> Option<&'a [u8]> {
        let (table, first) = (self.chunk.table(), self.records.first()?.slot as usize);
        let rows = table.rows(
            table.arrays().get(array)?,
            first..first + self.records.len(),
        );
        // SAFETY: `new`'s caller vouched for the frames, which are in these slots.
        Some(unsafe { &*rows })
    }

    /// Keeps the first frame beyond the borrow.
    pub(crate) fn keep(&self) -> Kept {
        let bytes = if self.may_share {
            Bytes::Shared(self.chunk.clone())
        } else {
            let rows = (0..).map_while(|array| self.one(0).rows(array));
            Bytes::Copied(self.rest().into(), rows.map(Box::from).collect())
        };
        Kept {
            record: self.records[0],
            bytes,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Kept {
    record: Record,
    bytes: Bytes,
}

#[derive(Debug, Clone)]
enum Bytes {
    Shared(Chunk),
    /// The rest, and the rows.
    Copied(Box<[u8]>, Box<[Box<[u8]>]>),
}

impl Kept {
    pub(crate) fn is_copy(&self) -> bool {
        matches!(self.bytes, Bytes::Copied(..))
    }

    fn in_place<'a>(&'a self, chunk: &'a Chunk) -> Filled<'a> {
        // SAFETY: the record comes from a `Filled`, and our clone keeps its chunk out of the ring.
        unsafe { Filled::new(chunk, slice::from_ref(&self.record), false) }
    }

    pub(crate) fn rest(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Shared(chunk) => self.in_place(chunk).rest(),
            Bytes::Copied(rest, _) => rest,
        }
    }

    pub(crate) fn row(&self, array: usize) -> Option<&[u8]> {
        match &self.bytes {
            Bytes::Shared(chunk) => self.in_place(chunk).rows(array),
            Bytes::Copied(_, rows) => rows.get(array).map(|row| &**row),
        }
    }
}
