//! Sources that have a queue each, which is aimed at the source's column of the blocks' homes.
//!
//! In a clean stream every packet then lands at home. After a loss, that source's next ring's worth
//! lands in the wrong rows, while the card still holds the right ones. So a block whose home is
//! lent has an *annex*, a second buffer in which such packets wait. If the card holds part of the
//! home even when the block is due, as a silent source's queue does, the annex is delivered instead.

use super::buffers::RESERVE;
use super::plan::Division;
use super::{Homes, OpenBlock, Store};
use crate::memory::{Lease, Strided};
use crate::place::packet::Times;

#[derive(Debug, Default)]
pub(super) struct Aiming {
    /// Whether leases are of homes. A single source's are only if those lie in an output ring.
    pub lends_homes: bool,
    /// How many packets a source's queue is to hold. 0 if none is aimed.
    pub depth: usize,
    /// How many buffers may be annexes or pinned.
    budget: usize,
    annexes: usize,
    /// The homes of closed blocks, of which a queue still holds a part.
    pinned: Vec<usize>,
}

impl Aiming {
    pub(super) fn new(division: &Division) -> Self {
        Self {
            lends_homes: division.column_depth > 0,
            depth: division.column_depth,
            budget: division.annex_buffers,
            annexes: 0,
            pinned: Vec::with_capacity(division.annex_buffers),
        }
    }

    #[inline(always)]
    pub(super) fn has_pinned(&self) -> bool {
        !self.pinned.is_empty()
    }
}

impl Store {
    /// How many packets a source's queue is to hold, if such queues can be aimed.
    #[inline]
    pub(in crate::place) fn column_depth(&self) -> Option<usize> {
        Some(self.aiming.depth).filter(|&depth| depth > 0 && self.shape.columns.are_several())
    }

    /// Whether a block can be opened before any of its packets has come.
    #[inline]
    pub(in crate::place) fn may_aim(&mut self) -> bool {
        self.aiming.depth > 0 && self.buffers.has_free(RESERVE + 2, &mut self.slots)
    }

    /// Lends the source's column of `homes`, up to `most` slots. None of those has its packet yet.
    #[inline]
    pub(in crate::place) fn lend_column(
        &mut self,
        source: usize,
        homes: Homes,
        most: usize,
    ) -> Option<Lease> {
        if self.open[homes.number]?.annex.is_none() {
            self.add_annex(homes)?;
        }
        self.slots.lend(source, homes.slot, homes.len.min(most))
    }

    #[inline]
    pub(in crate::place) fn is_lending_column(&self, source: usize, homes: Homes) -> bool {
        self.slots.is_lending_column(source, homes.slot)
    }

    #[inline(never)]
    fn add_annex(&mut self, homes: Homes) -> Option<()> {
        for block in self.open.iter_mut().flatten() {
            let is_needed = |block: &OpenBlock| {
                block.uses_annex || self.slots.is_lending(self.slots.buffer_of(block.home))
            };
            if let Some(annex) = block.annex.filter(|_| !is_needed(block)) {
                (block.annex, self.aiming.annexes) = (None, self.aiming.annexes - 1);
                self.buffers.retire(annex as usize);
            }
        }
        (self.aiming.annexes + self.aiming.pinned.len() < self.aiming.budget).then_some(())?;
        let annex = self.buffers.take(None, &mut self.slots)?;
        self.aiming.annexes += 1;
        self.open[homes.number].as_mut()?.annex = Some(annex as u32);
        Some(())
    }

    /// Of the source's `homes`, those before the first that is lent.
    #[inline(always)]
    pub(in crate::place) fn unlent(&self, source: usize, mut homes: Homes) -> Option<Homes> {
        if self.aiming.annexes > 0 {
            homes.len = homes.len.min(self.slots.unlent_from(source, homes.slot));
        }
        (homes.len > 0).then_some(homes)
    }

    /// Where the packets of the first `len` of `homes` can be written.
    #[inline(always)]
    pub(super) fn home_or_annex(&mut self, homes: Homes, len: usize) -> usize {
        let is_lent = |store: &Self| {
            let buffer = store.slots.buffer_of(homes.slot);
            (store.slots).is_lending_any(buffer, &(homes.slot..homes.slot + len))
        };
        if self.aiming.annexes == 0 || !is_lent(self) {
            return homes.slot;
        }
        let slot = self.in_annex(homes);
        self.was_rewritten[slot..slot + len].fill(true);
        slot
    }

    /// The annex's slot for the first of `homes`, or that itself if the block needs no annex.
    fn in_annex(&mut self, homes: Homes) -> usize {
        let block = self.open[homes.number].as_mut().expect("an open block");
        block.uses_annex = block.annex.is_some();
        let start = (block.annex).map_or(block.home, |at| at as usize * self.block_len as usize);
        start + (homes.slot - block.home)
    }

    /// Takes `len` packets that have landed in a column, from the `first` slot on, as the source's
    /// first of `homes`. Tells whether they had to be copied.
    #[inline(always)]
    pub(super) fn keep_in_column(
        &mut self,
        (source, homes): (usize, Homes),
        (first, len): (usize, usize),
        times: Times<'_>,
    ) -> bool {
        let columns = self.shape.columns;
        let landed = || columns.pieces_from(first, len);
        if first != homes.slot {
            self.move_displaced((source, homes), landed().flat_map(Strided::slots), times);
            return true;
        }
        match columns.stride() {
            Some(stride) => enter_strided(&mut self.index, Strided { first, len, stride }),
            None => landed().for_each(|frame| enter_frame(&mut self.index, frame)),
        }
        if self.shape.has_times {
            self.note_times(landed().flat_map(Strided::slots), times);
        }
        if let Some(block) = &mut self.open[homes.number] {
            block.uncopied += len as u32;
        }
        false
    }

    #[inline(never)]
    fn note_times(&mut self, slots: impl Iterator<Item = usize>, times: Times<'_>) {
        (slots.enumerate()).for_each(|(index, slot)| self.note_time(slot, times.at(index)));
    }

    #[inline(never)]
    fn move_displaced(
        &mut self,
        (source, homes): (usize, Homes),
        landed: impl Iterator<Item = usize>,
        times: Times<'_>,
    ) {
        let columns = self.shape.columns;
        let (first, shift) = (
            columns.index(source, homes.slot),
            self.in_annex(homes).wrapping_sub(homes.slot),
        );
        for (index, from) in landed.enumerate() {
            let home = columns.slot(source, first + index);
            let to = home.wrapping_add(shift);
            self.slots.copy_between(from, to, 1);
            self.note_time(to, times.at(index));
            (self.index[home], self.was_rewritten[to]) = (to as u32 + 1, true);
        }
    }

    #[inline]
    fn note_time(&mut self, slot: usize, time: u64) {
        (self.slots.times_mut(slot..slot + 1).unwrap_or_default()).fill(time);
    }

    /// Retires a block's buffers, or keeps its home until no queue holds any of it.
    #[inline]
    pub(super) fn retire_block(&mut self, block: OpenBlock) {
        let home = self.slots.buffer_of(block.home);
        let Some(annex) = block.annex else {
            return self.buffers.retire(home);
        };
        self.aiming.annexes -= 1;
        self.buffers.retire(annex as usize);
        self.aiming.pinned.push(home);
    }

    #[inline(never)]
    pub(super) fn retire_pinned(&mut self) {
        let is_back = |home: &mut usize| !self.slots.is_lending(*home);
        (self.aiming.pinned.extract_if(.., is_back)).for_each(|home| self.buffers.retire(home));
    }
}

#[inline(always)]
fn enter_frame(index: &mut [u32], Strided { first, len, .. }: Strided) {
    let entries = index[first..][..len].iter_mut().enumerate();
    entries.for_each(|(at, entry)| *entry = (first + 1 + at) as u32);
}

#[inline(always)]
fn enter_strided(index: &mut [u32], Strided { first, len, stride }: Strided) {
    // Four at a time, with one check of the bounds.
    let (mut slot, last) = (first, first + (len - 1) * stride);
    let index = &mut index[..=last];
    while slot + 3 * stride <= last {
        let four = &mut index[slot..=slot + 3 * stride];
        (0..4).for_each(|nth| four[nth * stride] = (slot + nth * stride + 1) as u32);
        slot += 4 * stride;
    }
    while slot <= last {
        (index[slot], slot) = (slot as u32 + 1, slot + stride);
    }
}
