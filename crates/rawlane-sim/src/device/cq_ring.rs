//! The ring of a completion queue: ownership, overrun, and blocks of compressed completions.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::compress::{self, MiniFormat};
use super::cqe::{self, Cqe};
use crate::memory::Window;

/// In the doorbell record.
const CONSUMER_INDEX: usize = 0;
pub const INDEX_MASK: u32 = 0xff_ffff;

pub struct CqRing {
    slots: Window,
    record: Window,
    pub entries: u32,
    entry_len: usize,
    pub produced: u32,
    /// The compressed blocks that the program has yet to release.
    blocks: VecDeque<Range<u32>>,
}

impl CqRing {
    pub fn new(slots: Window, record: Window, entries: u32) -> Self {
        Self {
            entry_len: slots.len() / entries as usize,
            slots,
            record,
            entries,
            produced: 0,
            blocks: VecDeque::new(),
        }
    }

    pub fn record(&self) -> &Window {
        &self.record
    }

    pub fn consumed(&self) -> u32 {
        u32::from_be(self.record.u32(CONSUMER_INDEX).load(Acquire))
    }

    /// How many entries the program has not released. More than the ring if its index is wrong.
    pub fn unread(&self) -> u32 {
        // DPDK publishes only 16 bits of the index, which is enough for rings that small.
        let mask = match self.entries {
            ..=0x8000 => 0xffff,
            _ => INDEX_MASK,
        };
        self.produced.wrapping_sub(self.consumed()) & mask
    }

    pub fn slots_to_end(&self) -> u32 {
        self.entries - (self.produced & (self.entries - 1))
    }

    /// An entry of 128 bytes has its fields in the second half.
    fn offset_of(&self, index: u32) -> usize {
        ((index & (self.entries - 1)) as usize + 1) * self.entry_len - cqe::LEN
    }

    fn owner_bit(&self, index: u32) -> u8 {
        u8::from(index & self.entries != 0)
    }

    pub fn read(&self, index: u32) -> Cqe {
        let mut cqe = Cqe([0; cqe::LEN]);
        self.slots.read(self.offset_of(index), &mut cqe.0);
        cqe
    }

    pub fn write(&mut self, cqe: &Cqe) {
        let at = self.offset_of(self.produced);
        self.slots.write(at, &cqe.0[..cqe::OP_OWN]);
        // The owner bit hands over the entry, and the packet's bytes with it.
        let op_own = cqe.0[cqe::OP_OWN] | self.owner_bit(self.produced);
        self.slots.u8(at + cqe::OP_OWN).store(op_own, Release);
        self.produced = self.produced.wrapping_add(1);
    }

    /// Writes the arrays and then the title, which vouches for them. The other slots stay as they are.
    pub fn write_block(&mut self, block: &[Cqe], format: MiniFormat) {
        let (start, len) = (self.produced, block.len() as u32);
        for (distance, array) in compress::arrays(block, format) {
            self.slots
                .write(self.offset_of(start.wrapping_add(distance)), &array);
        }
        self.write(&block[0].as_title(len));
        self.produced = start.wrapping_add(len);
        self.blocks.push_back(start..self.produced);
    }

    /// Looks through the blocks that were released when `unread` was read, for a slot that would pass
    /// for a completion on the next lap. Gives its block's title and its own index. Call this before
    /// such slots are written again.
    pub fn find_live_hole(&mut self, unread: u32) -> Option<(u32, u32)> {
        let mut found = None;
        while let Some(Range { start, end }) = self.blocks.front().cloned()
            && self.produced.wrapping_sub(end) >= unread
        {
            self.blocks.pop_front();
            let looks_valid = |&index: &u32| {
                let op_own = self
                    .slots
                    .u8(self.offset_of(index) + cqe::OP_OWN)
                    .load(Relaxed);
                op_own >> 4 != cqe::INVALID && op_own & 1 != self.owner_bit(index)
            };
            let mut rest = (1..end.wrapping_sub(start)).map(|slot| start.wrapping_add(slot));
            found = found.or(rest.find(looks_valid).map(|index| (start, index)));
        }
        found
    }

    /// Stops watching the blocks that have been written.
    pub fn forget_blocks(&mut self) {
        self.blocks.clear();
    }
}
