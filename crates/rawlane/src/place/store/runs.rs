//! Bringing many packets of one block to their homes at once.

use super::Store;
use crate::memory::{Filler, Run, Slot, count_leading};
use crate::place::plan::BUFFERS_PER_PACKET;

impl Store {
    /// Lets `work` fill the homes of up to `most` positions that have no packet, if their block is
    /// open. It tells how many it has filled.
    #[inline(always)]
    pub(in crate::place) fn fill_run(
        &mut self,
        position: u64,
        most: usize,
        work: impl FnOnce(Filler<'_>) -> usize,
    ) -> Option<usize> {
        let home = self.home(position)?;
        let run = home.run(most.min(self.block_len as usize - home.index));
        let count = self
            .slots
            .fill(run, self.warmth.is_cold(home.buffer), work)?;
        self.mark_full(home.run(count), 0);
        Some(count)
    }

    /// The stream header of a full payload that lies at home.
    #[inline]
    pub(in crate::place) fn header_of_full(&self, position: u64) -> Option<&[u8]> {
        let is_there = |&home: &Slot| self.moves.is_empty() && self.slots.is_ours(home);
        let home = self.home(position).filter(is_there)?;
        (self.slots.len(home)? == self.payload_len as u32).then(|| self.slots.header(home))
    }

    /// Takes landed packets as those for positions of one block that have none, and tells whether
    /// they needed copying. `None` leaves all as it was, if the next packet might then lack room.
    pub(in crate::place) fn adopt_run(
        &mut self,
        position: u64,
        landed: Run,
        time: u64,
    ) -> Option<bool> {
        if !self.has_free(2 * BUFFERS_PER_PACKET) {
            return None;
        }
        let mut homes = self.open_home(position)?.run(landed.len);
        if homes == landed {
            self.keep(landed, time);
            return Some(false);
        }
        self.release(landed);
        let ready = homes.take_front(self.slots.count_ours(homes));
        let mut waiting = landed;
        let direct = waiting.take_front(ready.len);
        // These first, as the others may be about to take their slots.
        if waiting.len > 0 {
            let parking = self.enter_annex(homes.first).expect("a free buffer");
            self.extras[homes.first.buffer].annex_users += waiting.len - 1;
            self.slots.copy_run(waiting, parking.run(waiting.len));
            self.mark_full(parking.run(waiting.len), time);
        }
        if direct.len > 0 {
            self.slots.copy_run(direct, ready);
            self.mark_full(ready, time);
        }
        self.bring_home(homes);
        self.bring_home(landed);
        Some(true)
    }

    /// Brings in the packets that are parked for those of these slots that are ours.
    fn bring_home(&mut self, mut homes: Run) {
        while let Some(buffer) = self.extras[homes.first.buffer].annex {
            let in_annex = |homes: Run| {
                Slot {
                    buffer,
                    ..homes.first
                }
                .run(homes.len)
            };
            homes.take_front(count_leading(self.slots.present(in_annex(homes)), false));
            if homes.len == 0 {
                return;
            }
            let Slot { index, .. } = homes.take_front(1).first;
            let home = Slot {
                index,
                ..homes.first
            };
            if let Some(parked) = self.parked(home).filter(|_| self.slots.is_ours(home)) {
                self.relocate(parked, home, parked);
                self.leave_annex(home.buffer, 1);
            }
        }
    }
}
