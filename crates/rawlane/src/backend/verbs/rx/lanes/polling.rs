//! Taking batches from the lanes in turn, and arming them when they have none.

use super::CardLanes;
use super::lane::CqUse;
use super::resetting::is_packet;
use super::ring::Polled;
use crate::error::Result;

impl CardLanes {
    #[inline(never)]
    pub(super) fn poll_shared(&mut self) -> Result<bool> {
        while let Some(shared) = &mut self.shared
            && let Some(done) = shared.completions.peek()
        {
            let Some(place) = shared.routes.find(done.queue) else {
                // Of a lane that could not be stopped when it was left.
                self.counts.purged += u64::from(is_packet(&done));
                shared.completions.pop();
                continue;
            };
            if self.poll_lane(place)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline(always)]
    pub(super) fn poll_in_turn(&mut self) -> Result<bool> {
        for _ in 0..self.table.places() {
            let place = self.table.next_in_turn();
            if self.poll_lane(place)? {
                return Ok(true);
            }
            // Lanes that are never idle must not hide that another is dead.
            self.silent_polls = self.silent_polls.wrapping_add(1);
            if self.silent_polls == 0 {
                self.events.poll_now_and_then();
            }
            let entry = self.table.get_mut(place);
            if entry.is_some_and(|entry| entry.cq_use.has_own_overrun()) {
                self.look_for_trouble()?;
            }
        }
        Ok(false)
    }

    #[inline(always)]
    fn poll_lane(&mut self, place: usize) -> Result<bool> {
        while let Some(entry) = self.table.get_mut(place) {
            let (completions, name) = entry.cq_use.open(&mut self.shared);
            match entry.ring.poll(completions, name)? {
                Polled::Nothing => break,
                Polled::Frames(count) => {
                    self.lending = Some(place);
                    self.counts.delivered += count as u64;
                    return Ok(true);
                }
                Polled::Filler => {}
                Polled::TooLong => self.counts.too_long += 1,
                Polled::Stopped(cause) => return Err(self.recover(place, &cause)),
            }
        }
        Ok(false)
    }

    /// Asks for an event at the next frame. `false` if there is something to poll for already.
    pub(super) fn arm_all(&mut self) -> Result<bool> {
        if self.card.context.check_present().is_err() {
            return Ok(false);
        }
        let mut is_idle = true;
        for entry in self.table.iter_mut() {
            if let CqUse::Own(completions) = &mut entry.cq_use {
                is_idle &= completions.arm()?;
            }
        }
        if let Some(shared) = &mut self.shared {
            is_idle &= shared.completions.arm()?;
        }
        Ok(is_idle)
    }
}
