//! Where new descriptors point.
//!
//! A posted descriptor cannot be changed, so each is aimed at the position that its packet will
//! have if nothing goes wrong until then. One lost or extra packet displaces a whole ring's worth.

use super::Window;
use crate::Result;
use crate::queue::SlotQueue;

/// Turns of the ring with a slip, net of clean ones, from which aiming does more harm than good.
const GIVE_UP_AT: u8 = 3;
const MAX_SLIPS: u8 = 4;

#[derive(Debug, Default)]
pub(super) struct Aim {
    /// Positions below this have been aimed at, or passed over.
    next: u64,
    posted: u64,
    next_review: u64,
    /// The target less the descriptors posted, at the last review. A clean stream keeps it.
    drift: u64,
    slips: u8,
    /// Whether the queue can fill our slots, once it has been asked.
    is_possible: Option<bool>,
}

impl Aim {
    pub(super) fn start_again(&mut self) {
        self.next = 0;
    }

    /// Whether packets have lately been landing where they were expected.
    #[inline]
    fn is_worthwhile(&mut self, target: u64, depth: u64) -> bool {
        if self.posted >= self.next_review {
            self.next_review = self.posted + depth;
            let drift = target.wrapping_sub(self.posted);
            self.slips = if std::mem::replace(&mut self.drift, drift) == drift {
                self.slips.saturating_sub(1)
            } else {
                MAX_SLIPS.min(self.slips + 1)
            };
        }
        self.slips < GIVE_UP_AT
    }
}

impl Window {
    /// Shows the queue our slots, once.
    #[inline]
    pub(in crate::place) fn prepare(&mut self, queue: &mut dyn SlotQueue) -> Result<()> {
        if let (None, Some(lands)) = (self.aim.is_possible, self.lands) {
            self.aim.is_possible = Some(lands && queue.prepare(self.store.slots().table())?);
        }
        Ok(())
    }

    /// Posts descriptors at their expected positions, for as long as that is possible.
    #[inline]
    pub(in crate::place) fn aim(&mut self, queue: &mut dyn SlotQueue) {
        let (Some(span), Some(true)) = (self.span, self.aim.is_possible) else {
            return;
        };
        let room = queue.room() as u64;
        let mut target = span.highest + 1 + (self.depth - room);
        let end = (target + room).min(self.end(&span));
        let is_worthwhile = self.aim.is_worthwhile(target, self.depth)
            && (!self.store.is_cold() || queue.suits_cold_slots());
        // The queue fills up with scratch slots by itself.
        self.aim.posted += room;
        while is_worthwhile && target < end {
            if target < self.aim.next {
                let taken = self.aim.next.min(end) - target;
                queue.post_scratch(taken as usize);
                target += taken;
            } else if let Some(lease) = self.store.lend(target, end - target) {
                target += lease.len() as u64;
                self.aim.next = target;
                queue.post(lease);
            } else {
                break;
            }
        }
    }
}
