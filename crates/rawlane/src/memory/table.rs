//! A region as arrays with one row for each packet slot.

use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{CACHE_LINE, Pattern, Region};

/// The array beside a pattern's.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Extra {
    /// Takes a frame's first `len` bytes, in rows of `stride`.
    Header { len: usize, stride: usize },
    /// Takes up to `len` bytes that the pattern leaves.
    Rest { len: usize },
}

impl Extra {
    fn row_len(self) -> usize {
        match self {
            Self::Header { stride, .. } => stride,
            Self::Rest { len } => len,
        }
    }
}

/// One piece of every slot: that of slot `n` is at `start + n * stride`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stripe {
    pub start: *mut u8,
    pub len: u32,
    pub stride: u32,
}

impl Stripe {
    #[inline(always)]
    pub(crate) fn at(&self, slot: usize) -> *mut u8 {
        self.start.wrapping_add(slot * self.stride as usize)
    }
}

/// It hands out only pointers, to memory that it keeps mapped; its users divide the slots.
#[derive(Debug)]
pub(crate) struct Table {
    /// The pattern's, then the extra one. Each is a stripe of whole rows.
    arrays: Box<[Stripe]>,
    /// In the order of a frame. None is empty.
    stripes: Box<[Stripe]>,
    /// The last of the arrays, at hand.
    extra: Stripe,
    pattern_len: u32,
    slots: usize,
    number: u64,
    region: Arc<Region>,
}

// SAFETY: the pointers are into the region, and `Table` itself never follows them.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

impl Table {
    /// The bytes that any number of slots takes: some once, and some for each.
    pub(crate) fn size(pattern: &Pattern, extra: Extra) -> (usize, usize) {
        let alignment = (pattern.row_lens().len() + 1) * CACHE_LINE;
        (alignment, pattern.len() + extra.row_len())
    }

    pub(crate) fn new(region: Arc<Region>, slots: usize, pattern: &Pattern, extra: Extra) -> Self {
        static TABLES: AtomicU64 = AtomicU64::new(0);
        let mut offset = 0;
        let row_lens = pattern.row_lens().iter().copied().chain([extra.row_len()]);
        let array = |row_len: usize| {
            let start = region.at(offset, slots * row_len);
            offset += (slots * row_len).next_multiple_of(CACHE_LINE);
            let (len, stride) = (row_len as u32, row_len as u32);
            Stripe { start, len, stride }
        };
        let arrays: Box<[_]> = row_lens.map(array).collect();
        let part = |array: Stripe, offset: usize, len: usize| Stripe {
            start: array.start.wrapping_add(offset),
            len: len as u32,
            ..array
        };
        let pieces = pattern.pieces().iter();
        let mut stripes: Vec<_> = pieces
            .map(|piece| part(arrays[piece.array], piece.offset, piece.len))
            .collect();
        let last = arrays[arrays.len() - 1];
        match extra {
            Extra::Header { len, .. } => stripes.insert(0, part(last, 0, len)),
            Extra::Rest { .. } => stripes.push(last),
        }
        stripes.retain(|stripe| stripe.len > 0);
        Self {
            arrays,
            stripes: stripes.into(),
            extra: last,
            pattern_len: pattern.len() as u32,
            slots,
            number: TABLES.fetch_add(1, Ordering::Relaxed),
            region,
        }
    }

    /// A slot for each byte, for packets that may start anywhere.
    pub(crate) fn of_bytes(region: Arc<Region>) -> Arc<Self> {
        let (slots, rest) = (region.len(), Extra::Rest { len: 1 });
        Arc::new(Self::new(region, slots, &Pattern::default(), rest))
    }

    pub(crate) fn region(&self) -> &Arc<Region> {
        &self.region
    }

    /// No other table of this process has had it.
    #[inline]
    pub(super) fn number(&self) -> u64 {
        self.number
    }

    pub(crate) fn slots(&self) -> usize {
        self.slots
    }

    pub(crate) fn stripes(&self) -> &[Stripe] {
        &self.stripes
    }

    /// The bytes of a frame that one slot takes.
    pub(crate) fn slot_len(&self) -> u32 {
        self.stripes.iter().map(|stripe| stripe.len).sum()
    }

    /// The pattern's arrays.
    #[inline]
    pub(super) fn arrays(&self) -> &[Stripe] {
        &self.arrays[..self.arrays.len() - 1]
    }

    #[inline]
    pub(crate) fn extra(&self) -> Stripe {
        self.extra
    }

    #[inline]
    pub(super) fn pattern_len(&self) -> u32 {
        self.pattern_len
    }

    #[inline]
    pub(super) fn rows(&self, array: &Stripe, slots: Range<usize>) -> *mut [u8] {
        assert!(slots.start <= slots.end && slots.end <= self.slots);
        ptr::slice_from_raw_parts_mut(array.at(slots.start), slots.len() * array.stride as usize)
    }

    /// A slot's pieces in the order of a frame, less its first `skip` bytes.
    #[inline]
    pub(crate) fn pieces(&self, slot: usize, mut skip: usize) -> impl Iterator<Item = *mut [u8]> {
        assert!(slot < self.slots);
        self.stripes.iter().filter_map(move |stripe| {
            let skipped = skip.min(stripe.len as usize);
            skip -= skipped;
            let (start, len) = (
                stripe.at(slot).wrapping_add(skipped),
                stripe.len as usize - skipped,
            );
            (len > 0).then(|| ptr::slice_from_raw_parts_mut(start, len))
        })
    }
}
