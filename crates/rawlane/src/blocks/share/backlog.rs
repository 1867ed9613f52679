//! The blocks that wait for consumers, and how much of the receiver's memory those may take.
//!
//! A block that has been lent cannot be taken back, so a live stream's are lent only just before a
//! consumer needs them. Until then they wait here, where the oldest can be given up.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::memory::View;
use crate::place::BlockData;

/// What a consumer needs to make progress: the block that it reads, and the next.
const LEAST_BLOCKS: usize = 2;
/// The part of the lendable memory that a consumer is lent before it asks.
const AHEAD: usize = 16;

/// A block for the consumers. If none finishes with it, its packets are counted.
pub(super) struct Offer {
    pub piece: BlockData,
    pub is_consumed: AtomicBool,
    unconsumed: Arc<AtomicU64>,
}

impl Offer {
    pub(super) fn new(piece: BlockData, unconsumed: &Arc<AtomicU64>) -> Self {
        Self {
            piece,
            is_consumed: AtomicBool::new(false),
            unconsumed: Arc::clone(unconsumed),
        }
    }

    pub(super) fn packets(&self) -> u64 {
        let present = self.piece.view.as_ref().map_or(&[][..], View::present);
        present.iter().filter(|&&present| present).count() as u64
    }

    fn footprint(&self) -> impl Iterator<Item = Range<usize>> {
        self.piece.view.iter().flat_map(View::footprint)
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        if !self.is_consumed.load(Relaxed) {
            self.unconsumed.fetch_add(self.packets(), Relaxed);
        }
    }
}

/// The slots that some blocks keep from reuse. Those that several keep count once.
#[derive(Default)]
pub(super) struct Held {
    buffers: HashMap<Range<usize>, usize>,
    slots: usize,
}

impl Held {
    fn add(&mut self, offer: &Offer) {
        self.slots = self.slots_with(offer);
        for buffer in offer.footprint() {
            *self.buffers.entry(buffer).or_default() += 1;
        }
    }

    fn remove(&mut self, offer: &Offer) {
        for buffer in offer.footprint() {
            match self.buffers.remove(&buffer).unwrap_or(1) - 1 {
                0 => self.slots -= buffer.len(),
                others => _ = self.buffers.insert(buffer, others),
            }
        }
    }

    fn slots_with(&self, offer: &Offer) -> usize {
        let new = (offer.footprint()).filter(|buffer| !self.buffers.contains_key(buffer));
        self.slots + new.map(|buffer| buffer.len()).sum::<usize>()
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    /// The slots that the stream itself does not need. `None` where it can wait for consumers.
    pub spare: Option<usize>,
    waiting: VecDeque<Arc<Offer>>,
    /// The number of the oldest. A stream's blocks are numbered from 0.
    first: u64,
    lent: Held,
    lent_or_waiting: Held,
}

impl Backlog {
    pub(super) fn numbers(&self) -> Range<u64> {
        self.first..self.first + self.waiting.len() as u64
    }

    pub(super) fn get(&self, number: u64) -> Option<Arc<Offer>> {
        let index = number.checked_sub(self.first)?;
        self.waiting.get(index as usize).cloned()
    }

    pub(super) fn push(&mut self, offer: Offer) {
        self.lent_or_waiting.add(&offer);
        self.waiting.push_back(Arc::new(offer));
    }

    pub(super) fn pop(&mut self) -> Option<Arc<Offer>> {
        let oldest = self.waiting.pop_front()?;
        self.first += 1;
        self.lent_or_waiting.remove(&oldest);
        Some(oldest)
    }

    /// The last quarter is for what comes before this thread runs again. The receiver's own user
    /// loses nothing by the waiting blocks, as those that it still needs are the newest too.
    pub(super) fn is_too_long(&self) -> bool {
        (self.spare).is_some_and(|spare| self.lent_or_waiting.slots > spare - spare / 4)
    }

    /// Whether to lend to a consumer that has its `own` blocks, of which it has yet to take some.
    ///
    /// All consumers together get half of the spare memory. Each gets no more than half of what
    /// remains of that, so that those which keep their blocks leave room for the others.
    pub(super) fn may_lend(&self, offer: &Offer, own: &Held, untaken: usize) -> bool {
        let Some(lendable) = self.spare.map(|spare| spare / 2) else {
            return true;
        };
        let footprint: usize = offer.footprint().map(|buffer| buffer.len()).sum();
        let block_slots = footprint.max(offer.piece.len as usize);
        let ahead = (lendable / AHEAD / block_slots).max(LEAST_BLOCKS);
        let share = lendable.saturating_sub(self.lent.slots) / 2;
        untaken < ahead
            && self.lent.slots_with(offer) <= lendable
            && own.slots_with(offer) <= share.max(LEAST_BLOCKS * block_slots)
    }

    pub(super) fn lend(&mut self, offer: &Offer, own: &mut Held) {
        for held in [own, &mut self.lent, &mut self.lent_or_waiting] {
            held.add(offer);
        }
    }

    pub(super) fn take_back(&mut self, offer: &Offer, own: &mut Held) {
        for held in [own, &mut self.lent, &mut self.lent_or_waiting] {
            held.remove(offer);
        }
    }
}
