//! Receive memory for lending frames: chunks of slots that a device fills one after the other.
//!
//! A user who keeps a frame keeps its chunk, and a spare takes the chunk's place in the ring. When
//! no spare is left the frame is copied instead, so the ring never waits for the user.

use std::ops::Range;
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;

use zerocopy::FromBytes;

use super::{SliceList, Table};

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
        // There are no weak handles, so the exchange in `Arc::get_mut` is not needed.
        let is_free = Arc::strong_count(&self.0) == 1;
        fence(Acquire);
        is_free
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
            self.take_back();
        }
        !self.free.is_empty()
    }

    #[inline(never)]
    fn take_back(&mut self) {
        self.free.extend(self.held.extract_if(.., Chunk::is_free));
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

/// What most receivers need of a frame: its length, or a card's byte count, with a flag in a bit
/// that neither uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, FromBytes)]
#[repr(transparent)]
pub(crate) struct Summary(u32);

impl Summary {
    pub(crate) const UNSOUND: u32 = 1 << 30;

    #[inline(always)]
    pub(crate) fn new(byte_count: u32, is_sound_udp: bool) -> Self {
        Self(byte_count & !Self::UNSOUND | (u32::from(!is_sound_udp) * Self::UNSOUND))
    }

    #[inline(always)]
    pub(crate) fn byte_count(self) -> u32 {
        self.0 & !Self::UNSOUND
    }

    /// One that claims more bytes is cut to so many, and is not vouched for.
    #[inline(always)]
    pub(crate) fn at_most(self, len: u32) -> Self {
        match self.byte_count() > len {
            true => Self::new(len, false),
            false => self,
        }
    }

    #[inline(always)]
    pub(crate) fn is_sound_udp(self) -> bool {
        self.0 & Self::UNSOUND == 0
    }
}

/// What is known of a received frame.
#[derive(Debug, Clone, Copy, FromBytes)]
#[repr(C)]
pub(crate) struct Record {
    /// In the table. Without a pattern, a frame may run on through the following slots.
    pub slot: u32,
    pub summary: Summary,
    /// Nanoseconds since 1970, or 0 if timestamps were not asked for.
    pub time: u64,
}

impl Record {
    /// It is made of two words, so that the compiler writes a run of them with vectors.
    #[inline(always)]
    pub(crate) fn untimed(slot: u32, summary: Summary) -> Self {
        const { assert!(cfg!(target_endian = "little")) };
        zerocopy::transmute!([u64::from(slot) | u64::from(summary.0) << 32, 0])
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.summary.byte_count() as usize
    }
}

/// Frames of one chunk that the device has finished.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Filled<'a> {
    chunk: &'a Chunk,
    records: &'a [Record],
    rest: NonNull<u8>,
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
            // SAFETY: it is in a region.
            rest: unsafe { NonNull::new_unchecked(rest.start) },
            rest_stride: rest.stride as usize,
            pattern_len: chunk.table().pattern_len(),
            may_share,
        }
    }

    #[inline]
    pub(crate) fn records(&self) -> &'a [Record] {
        self.records
    }

    /// Up to so many of the first frames.
    #[inline]
    pub(crate) fn first(self, most: usize) -> Self {
        let records = &self.records[..most.min(self.records.len())];
        Self { records, ..self }
    }

    /// Just one of the frames.
    #[inline]
    pub(crate) fn one(self, index: usize) -> Self {
        let records = slice::from_ref(&self.records[index]);
        Self { records, ..self }
    }

    /// The [rest](Self::rest) and the summary of each frame from `first` on.
    #[inline(always)]
    pub(crate) fn iter_from(self, first: usize) -> impl Iterator<Item = (&'a [u8], Summary)> {
        self.records[first..].iter().map(move |record| {
            let records = slice::from_ref(record);
            (Self { records, ..self }.rest(), record.summary)
        })
    }

    /// What the pattern left of the first frame.
    #[inline]
    pub(crate) fn rest(&self) -> &'a [u8] {
        let record = &self.records[0];
        // SAFETY: it is one of ours, and has that length.
        unsafe { self.rest_of(record, self.rest_len(record.summary)) }
    }

    #[inline(always)]
    fn rest_len(&self, summary: Summary) -> usize {
        summary.byte_count().saturating_sub(self.pattern_len) as usize
    }

    /// # Safety
    /// The record is one of ours, and its rest has `len` bytes or more.
    #[inline(always)]
    unsafe fn rest_of(&self, record: &Record, len: usize) -> &'a [u8] {
        // SAFETY: `new`'s caller vouched for the frame.
        unsafe {
            let start = self.rest.add(record.slot as usize * self.rest_stride);
            slice::from_raw_parts(start.as_ptr(), len)
        }
    }

    /// Lists one `part` of the rest of each frame from `first` on, for as long as they have that
    /// summary and `is_wanted` says so of what is in front of the part. Tells how many.
    #[inline(always)]
    pub(crate) fn list_alike(
        self,
        (first, summary): (usize, Summary),
        part: Range<usize>,
        list: &mut SliceList<'a>,
        is_wanted: impl Fn(&[u8]) -> bool,
    ) -> usize {
        if part.start > part.end || part.end > self.rest_len(summary) {
            return 0;
        }
        let records = &self.records[first..];
        list.extend(records.len(), |nth| {
            let record = Some(&records[nth]).filter(|record| record.summary == summary)?;
            // SAFETY: it is one of ours, and its summary says that it is long enough.
            let (front, part) = unsafe { self.rest_of(record, part.end) }.split_at(part.start);
            is_wanted(front).then_some(part)
        })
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

    /// As [`Self::keep`], unless that takes a copy.
    #[inline]
    pub(crate) fn share(&self) -> Option<Kept> {
        self.may_share.then(|| self.keep())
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
