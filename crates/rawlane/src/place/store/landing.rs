//! The buffers that a device fills, one packet after the other.
//!
//! A posted descriptor cannot be changed, so a packet lands in the next slot whatever its key. In a
//! clean stream that is its place in a block. After a loss the packets are still back to back and
//! in order, so they can stay where they are too, in a block that starts elsewhere.

use std::ops::Range;

use super::buffers::{Buffers, RESERVE};
use super::plan::Division;
use crate::error::Result;
use crate::memory::Slots;
use crate::queue::SlotQueue;

#[derive(Debug)]
pub(super) struct Landing {
    depth: usize,
    block_len: usize,
    /// Whether every block has to start at the start of a buffer.
    pub keeps_blocks_whole: bool,
    /// Whether the queue is given slots, once it has been asked.
    is_on: Option<bool>,
    /// The slots of the newest buffer that have yet to be posted.
    unposted: Range<usize>,
    /// Those that the device has, or in which packets wait. The newest comes last.
    buffers: Vec<usize>,
    max_buffers: usize,
    /// By buffer: the position after the highest that lies in it.
    needed_until: Box<[u64]>,
    /// Descriptors so far, and the next one's position less that number. A clean stream keeps it.
    posted: u64,
    drift: Option<u64>,
    /// From this descriptor on, a ring's worth has gone by without a change in the drift.
    steady_from: u64,
}

impl Landing {
    pub(super) fn new(division: &Division, keeps_blocks_whole: bool) -> Self {
        Self {
            depth: division.depth,
            block_len: division.shape.slots_per_buffer,
            keeps_blocks_whole,
            is_on: None,
            unposted: 0..0,
            buffers: Vec::with_capacity(division.landing_buffers),
            max_buffers: division.landing_buffers,
            needed_until: vec![0; division.shape.buffers].into(),
            posted: 0,
            drift: None,
            steady_from: 0,
        }
    }

    /// From now on, all packets are lent and copied.
    pub(super) fn turn_off(&mut self) {
        (self.depth, self.is_on) = (0, None);
    }

    pub(super) fn depth(&self) -> usize {
        self.depth
    }

    /// How many slots the queue takes, once it is ready for them.
    #[inline(always)]
    pub(super) fn room(&mut self, queue: &mut dyn SlotQueue, slots: &Slots) -> Result<usize> {
        if self.is_on.is_none() {
            let is_on = match self.depth {
                0 => Some(false),
                _ => queue.prepare(slots.table())?,
            };
            let Some(is_on) = is_on else {
                return Ok(0);
            };
            // Its own slots cost us no memory, so it may as well post them all.
            queue.set_depth(if is_on { self.depth } else { usize::MAX });
            self.is_on = Some(is_on);
        }
        Ok(if self.is_on == Some(true) {
            queue.room()
        } else {
            0
        })
    }

    /// Posts slots, unless buffers are short. `next` is the position that the next packet to come
    /// should have, once there is a count.
    #[inline]
    pub(super) fn post(
        &mut self,
        queue: &mut dyn SlotQueue,
        next: Option<u64>,
        (slots, buffers): (&mut Slots, &mut Buffers),
    ) -> Result<()> {
        let mut room = self.room(queue, slots)?;
        if room == 0 {
            return Ok(());
        }
        let mut position = next.map(|next| next + (self.depth - room) as u64);
        let may_align = self.is_steady(position, room) || self.keeps_blocks_whole;
        if buffers.cache.is_latest_cold() && !queue.suits_cold_slots() {
            return Ok(());
        }
        while room > 0 {
            let in_block = position.map(|position| (position % self.block_len as u64) as usize);
            let is_misaligned = in_block == Some(0) && self.unposted.len() != self.block_len;
            if (self.unposted.is_empty() || (is_misaligned && may_align))
                && self.take_buffer(in_block, slots, buffers).is_none()
            {
                break;
            }
            let mut len = room.min(self.unposted.len());
            if may_align {
                len = len.min(self.block_len - in_block.unwrap_or(0));
            }
            let lease = slots.lend(0, self.unposted.start, len);
            queue.post(lease.expect("a buffer is posted in order"));
            self.unposted.start += len;
            (room, position) = (room - len, position.map(|position| position + len as u64));
        }
        Ok(())
    }

    /// Whether a position can be foreseen a ring ahead. Only then is it worth lining blocks up with
    /// buffers, as that cuts a block in two where the guess is wrong.
    #[inline]
    fn is_steady(&mut self, position: Option<u64>, posts: usize) -> bool {
        let drift = position.map(|position| position.wrapping_sub(self.posted));
        if std::mem::replace(&mut self.drift, drift).is_some_and(|old| Some(old) != drift) {
            self.steady_from = self.posted + self.depth as u64;
        }
        self.posted += posts as u64;
        self.posted > self.steady_from
    }

    /// `in_block` is the next packet's expected place in its block.
    fn take_buffer(
        &mut self,
        in_block: Option<usize>,
        slots: &mut Slots,
        buffers: &mut Buffers,
    ) -> Option<()> {
        (self.buffers.len() < self.max_buffers && buffers.has_free(RESERVE + 1, slots))
            .then_some(())?;
        // A block that is under way can go on in the buffer that follows in memory.
        let goes_on = in_block != Some(0) && !self.keeps_blocks_whole;
        let following = self.buffers.last().filter(|_| goes_on).map(|last| last + 1);
        let buffer = buffers.take(following, slots)?;
        buffers.cache.note_opened(buffer);
        let skipped = in_block.filter(|_| Some(buffer) != following).unwrap_or(0);
        self.unposted = buffer * self.block_len + skipped..(buffer + 1) * self.block_len;
        self.buffers.push(buffer);
        Some(())
    }

    /// The buffer has packets of positions before `until`.
    #[inline]
    pub(super) fn note_kept(&mut self, buffer: usize, until: u64) {
        self.needed_until[buffer] = self.needed_until[buffer].max(until);
    }

    /// Positions are about to be counted anew.
    pub(super) fn forget_positions(&mut self) {
        (self.buffers.iter()).for_each(|&buffer| self.needed_until[buffer] = 0);
    }

    /// Retires the buffers that the device is done with, and whose packets are all before `sealed`.
    #[inline]
    pub(super) fn retire(&mut self, sealed: u64, slots: &Slots, buffers: &mut Buffers) {
        let mut index = 0;
        // The device gives them back in order.
        while index + 1 < self.buffers.len() && !slots.is_lending(self.buffers[index]) {
            let until = &mut self.needed_until[self.buffers[index]];
            if *until <= sealed {
                *until = 0;
                buffers.retire(self.buffers.remove(index));
            } else {
                index += 1;
            }
        }
    }
}
