//! A region as arrays with one row for each packet slot.

use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::mover::{Cpu, Mover, address};
use super::{CACHE_LINE, MAX_PIECES, Moves, Pattern, Region, Repetition};

/// The array beside a pattern's.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Extra {
    /// Takes a frame's first `len` bytes, in rows of `stride`. The network's headers are the first
    /// `framing_len` of those.
    Header {
        framing_len: usize,
        len: usize,
        stride: usize,
    },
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
    /// The only array, if each row is a payload as it came.
    payloads: Option<Stripe>,
    /// Among the stripes, where there are too many for an interleaved key to list.
    repetition: Option<Repetition>,
    pattern_len: u32,
    framing_len: usize,
    slots: usize,
    number: u64,
    /// Of the pattern's arrays, and of the extra one. They may be the same.
    regions: [Arc<Region>; 2],
    /// Which of the stripes is the extra array's, if it has one.
    extra_stripe: Option<usize>,
}

// SAFETY: the pointers are into the regions, and `Table` itself never follows them.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

impl Table {
    /// The bytes that any number of slots takes: some once, and some for each.
    pub(crate) fn size(pattern: &Pattern, extra: Extra) -> (usize, usize) {
        let alignment = (pattern.row_lens().len() + 1) * CACHE_LINE;
        (alignment, pattern.len() + extra.row_len())
    }

    /// Of the network's headers, with which a slot starts.
    pub(crate) fn framing_len(&self) -> usize {
        self.framing_len
    }

    pub(crate) fn new(region: Arc<Region>, slots: usize, pattern: &Pattern, extra: Extra) -> Self {
        Self::in_regions([Arc::clone(&region), region], slots, pattern, extra)
    }

    /// The pattern's arrays start the first region. The extra one starts the second, or follows them
    /// if that is the same.
    pub(crate) fn in_regions(
        regions: [Arc<Region>; 2],
        slots: usize,
        pattern: &Pattern,
        extra: Extra,
    ) -> Self {
        static TABLES: AtomicU64 = AtomicU64::new(0);
        let mut offsets = [0; 2];
        let second = usize::from(!Arc::ptr_eq(&regions[0], &regions[1]));
        let row_lens = pattern.row_lens().iter().map(|&row_len| (0, row_len));
        let row_lens = row_lens.chain([(second, extra.row_len())]);
        let array = |(index, row_len): (usize, usize)| {
            let start = regions[index].at(offsets[index], slots * row_len);
            offsets[index] += (slots * row_len).next_multiple_of(CACHE_LINE);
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
        stripes.retain(|stripe| stripe.len > 0);
        let (index, stripe) = match extra {
            Extra::Header { len, .. } => (0, part(last, 0, len)),
            Extra::Rest { .. } => (stripes.len(), last),
        };
        let extra_stripe = (stripe.len > 0).then_some(index);
        stripes.splice(index..index, extra_stripe.map(|_| stripe));
        let before = usize::from(extra_stripe == Some(0));
        let repetition = (pattern.piece_count() > MAX_PIECES).then(|| pattern.repetition());
        Self {
            payloads: (pattern.piece_count() == 1).then(|| arrays[0]),
            repetition: repetition
                .flatten()
                .map(|Repetition { pieces, times }| Repetition {
                    pieces: before + pieces.start..before + pieces.end,
                    times,
                }),
            arrays,
            stripes: stripes.into(),
            extra: last,
            pattern_len: pattern.len() as u32,
            framing_len: match extra {
                Extra::Header { framing_len, .. } => framing_len,
                Extra::Rest { .. } => 0,
            },
            slots,
            number: TABLES.fetch_add(1, Ordering::Relaxed),
            regions,
            extra_stripe,
        }
    }

    /// A slot for each byte, for packets that may start anywhere.
    pub(crate) fn of_bytes(region: Arc<Region>) -> Arc<Self> {
        let (slots, rest) = (region.len(), Extra::Rest { len: 1 });
        Arc::new(Self::new(region, slots, &Pattern::default(), rest))
    }

    /// That of the pattern's arrays.
    pub(crate) fn region(&self) -> &Arc<Region> {
        &self.regions[0]
    }

    /// Whether the pattern's arrays are out of the CPU's reach.
    #[inline]
    pub(crate) fn is_on_device(&self) -> bool {
        self.region().on_device().is_some()
    }

    pub(super) fn extra_region(&self) -> &Arc<Region> {
        &self.regions[1]
    }

    /// One, or two if the extra array has its own.
    pub(crate) fn regions(&self) -> &[Arc<Region>] {
        &self.regions[..1 + usize::from(!Arc::ptr_eq(&self.regions[0], &self.regions[1]))]
    }

    /// Each stripe, with the region that it lies in.
    pub(crate) fn stripes_in_regions(&self) -> impl Iterator<Item = (&Stripe, &Arc<Region>)> {
        let region = |index| &self.regions[usize::from(Some(index) == self.extra_stripe)];
        (self.stripes.iter().enumerate()).map(move |(index, stripe)| (stripe, region(index)))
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

    pub(crate) fn repetition(&self) -> Option<&Repetition> {
        self.repetition.as_ref()
    }

    #[inline]
    pub(super) fn payloads(&self) -> Option<Stripe> {
        self.payloads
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

    /// Copies as much of a slot as `into` takes, from its byte `skip` on, wherever it lies. If a device
    /// cannot be read, no later block is delivered.
    ///
    /// # Safety
    /// Nothing writes the slot meanwhile.
    pub(crate) unsafe fn read(&self, slot: usize, mut skip: usize, mut into: &mut [u8]) {
        assert!(slot < self.slots);
        for (stripe, region) in self.stripes_in_regions() {
            let skipped = skip.min(stripe.len as usize);
            let (part, rest) = into.split_at_mut(into.len().min(stripe.len as usize - skipped));
            (skip, into) = (skip - skipped, rest);
            let from = address(stripe.at(slot)) + skipped as u64;
            // SAFETY: the bytes are in the slot, for which the caller vouches.
            _ = unsafe {
                match region.on_device() {
                    _ if part.is_empty() => continue,
                    None => Cpu.read(from, part),
                    Some(_) => {
                        Moves::of(region).map_or(Ok(()), |moves| moves.lock().read(from, part))
                    }
                }
            };
        }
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
