//! Turning sealed positions into blocks: where their packets lie if that will do, and else at home.

use std::ops::Range;

use super::{ABSENT, OpenBlock, Overlong, Store, count_consecutive};
use crate::place::account::Ledger;

/// A block costs its receiver and its consumer about what copying this much does.
const LEAST_BYTES_IN_PLACE: usize = 32 << 10;

impl Store {
    /// Delivers positions of one block, from the start of the row with `first_key`.
    pub(in crate::place) fn deliver(
        &mut self,
        first_key: u64,
        positions: Range<u64>,
        ledger: &mut Ledger,
    ) {
        if positions.is_empty() {
            return;
        }
        let Some(&block) = self.block(positions.start) else {
            return (self.output).push_fill(first_key, positions.end - positions.start);
        };
        let home = |position: u64| block.home + (position - block.start) as usize;
        let (all, width) = (home(positions.start)..home(positions.end), self.width);
        let key = |home: usize| first_key.wrapping_add(((home - all.start) / width) as u64);
        if self.is_whole_at_home(&block) {
            return self.share(&block, first_key, all.clone(), all.start);
        }
        // A block that is cut may hold two buffers, and a consumer that is behind needs all the room.
        let stays_whole = self.landing.keeps_blocks_whole
            || (block.has_landed && self.buffers.is_consumer_behind(&mut self.slots));
        let mut rest = all.clone();
        while let Some((homes, slot)) =
            self.next_in_place(&block, rest.clone(), all.len(), stays_whole)
        {
            self.deliver_at_home(&block, key(rest.start), rest.start..homes.start, ledger);
            self.share(&block, key(homes.start), homes.clone(), slot);
            rest.start = homes.end;
        }
        self.deliver_at_home(&block, key(rest.start), rest, ledger);
    }

    /// How many packets from this entry of the index on lie back to back, outside their home.
    #[inline]
    fn landed_in_a_row(&self, homes: Range<usize>) -> usize {
        let first = self.index[homes.start];
        match first == ABSENT || first as usize == homes.start + 1 {
            true => 0,
            false => count_consecutive(&self.index[homes]),
        }
    }

    /// The first whole rows among `homes` that can stay where they landed, and their first slot.
    /// `all` positions are being delivered.
    fn next_in_place(
        &self,
        block: &OpenBlock,
        mut homes: Range<usize>,
        all: usize,
        stays_whole: bool,
    ) -> Option<(Range<usize>, usize)> {
        let slot_size = self.shape.payload_len + self.shape.header_stride();
        while block.has_landed && !homes.is_empty() {
            let mut len = self.landed_in_a_row(homes.clone());
            if len < homes.len() {
                len -= len % self.width;
            }
            let slot = (self.index[homes.start] as usize).saturating_sub(1);
            if stays_whole {
                let is_aligned = slot % self.block_len as usize == homes.start - block.home;
                return (len == all && is_aligned).then_some((homes, slot));
            } else if len == all || len * slot_size >= LEAST_BYTES_IN_PLACE {
                return Some((homes.start..homes.start + len, slot));
            }
            homes.start += len.max(self.width);
        }
        None
    }

    /// Copies home what lies elsewhere, and fills the holes. The annex stands in for a lent home.
    fn deliver_at_home(
        &mut self,
        block: &OpenBlock,
        first_key: u64,
        homes: Range<usize>,
        ledger: &mut Ledger,
    ) {
        if homes.is_empty() {
            return;
        } else if self.index[homes.clone()]
            .iter()
            .all(|&entry| entry == ABSENT)
        {
            return self.output.push_fill(first_key, homes.len() as u64);
        }
        let first = match block.annex {
            Some(annex)
                if (self.slots).is_lending_any(self.slots.buffer_of(block.home), &homes) =>
            {
                annex as usize * self.block_len as usize + (homes.start - block.home)
            }
            _ => homes.start,
        };
        let mut home = homes.start;
        while home < homes.end {
            let (entry, to) = (self.index[home] as usize, first + (home - homes.start));
            home += if entry == to + 1 {
                count_consecutive(&self.index[home..homes.end])
            } else if let Some(slot) = entry.checked_sub(1) {
                self.gather(block, (slot, to), home..homes.end, ledger)
            } else {
                self.slots.write(to, &[], &[], None);
                self.slots.times_mut(to..to + 1).unwrap_or_default().fill(0);
                1
            };
        }
        self.share(block, first_key, homes, first);
    }

    /// Copies the first packets of `homes`, as many as lie back to back from `slot` in its buffer.
    fn gather(
        &mut self,
        block: &OpenBlock,
        (slot, to): (usize, usize),
        homes: Range<usize>,
        ledger: &mut Ledger,
    ) -> usize {
        let in_buffer = self.block_len as usize - slot % self.block_len as usize;
        let len = count_consecutive(&self.index[homes.clone()]).min(in_buffer);
        self.slots.copy_between(slot, to, len);
        let number = (block.start / self.block_len - self.first_block) as usize;
        let first_copies = match &mut self.open[number] {
            // Which of those at home have landed there is not noted for each.
            Some(block) if slot == homes.start => {
                let landed = block.uncopied.min(len as u32);
                block.uncopied -= landed;
                landed.into()
            }
            _ => (self.was_rewritten[slot..slot + len].iter())
                .map(|&was| u64::from(!was))
                .sum(),
        };
        ledger.note_copied(first_copies);
        len
    }

    /// The packets of `homes` lie from `slot` on.
    fn share(&mut self, block: &OpenBlock, first_key: u64, homes: Range<usize>, slot: usize) {
        let start = block.start + (homes.start - block.home) as u64;
        let [overlong, long_headers] = [&mut self.overlong, &mut self.long_headers].map(|all| {
            let mut own = Overlong::new();
            while let Some(first) = all.first_entry()
                && *first.key() < start + homes.len() as u64
            {
                own.push(((first.key() - start) as usize, first.remove()));
            }
            own
        });
        let view = self.slots.share(slot..slot + homes.len());
        self.output.push_view(first_key, view, overlong);
        self.output.add_long_headers(long_headers);
    }
}
