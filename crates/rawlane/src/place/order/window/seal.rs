//! When positions leave the window.

use super::Window;
use crate::place::account::Ledger;

impl Window {
    /// Positions below this can no longer be placed.
    #[inline]
    fn horizon(&self) -> u64 {
        self.span.top_row.saturating_sub(self.counter.window) * self.span.width
    }

    /// The first hole before `end` that may still be filled, or else `end`.
    #[inline]
    fn first_open_hole(&self, end: u64) -> u64 {
        let from = self.span.first.max(self.horizon()).max(self.span.settled);
        self.store.first_absent(from, end)
    }

    /// Seals every block that is full or past the window.
    #[inline]
    pub(in crate::place) fn seal_blocks(&mut self, ledger: &mut Ledger) {
        loop {
            let block_end = self.store.block_end(self.span.first);
            let may_start = self.span.is_anchored || self.span.first <= self.horizon();
            if block_end > self.span.top() || !may_start || block_end > self.end() {
                return;
            }
            self.span.settled = self.first_open_hole(block_end);
            if self.span.settled < block_end {
                return;
            }
            self.seal(block_end, ledger);
        }
    }

    /// Seals as far as the first row with a hole that may still be filled.
    pub(in crate::place) fn seal_settled(&mut self, ledger: &mut Ledger) {
        let hole = self.first_open_hole(self.span.top());
        self.seal(self.span.row(hole) * self.span.width, ledger);
    }

    /// Seals up to the highest key, and gives up the holes.
    pub(in crate::place) fn seal_all(&mut self, ledger: &mut Ledger) {
        self.seal(u64::MAX, ledger);
    }

    /// Whether every wanted position has its packet, or can no longer get one.
    #[inline]
    pub(in crate::place) fn has_all_wanted(&self) -> bool {
        let end = self.end();
        end <= self.span.top() && self.first_open_hole(end) == end
    }

    /// Seals everything and closes the blocks. What follows is another span, or nothing.
    pub(super) fn close_span(&mut self, ledger: &mut Ledger) {
        self.seal_all(ledger);
        // Placed while the stream seemed to start later, and so to end later.
        for position in self.span.first..=self.span.highest {
            let source = position / self.grid.parts as u64 % self.grid.sources as u64;
            if let Some(len) = self.store.len(position) {
                ledger.forget(source as usize, len as u64);
            }
        }
        self.store.close_all();
    }

    /// Ends the stream.
    pub(in crate::place) fn finish(&mut self, ledger: &mut Ledger) {
        if self.span.top_row < self.revealed_row {
            self.span.top_row = self.revealed_row;
            self.span.highest = self.span.top() - 1;
        }
        self.close_span(ledger);
        self.store.output.finish(ledger);
    }

    /// Makes the rows before this key part of the stream, whether or not any of them came.
    pub(in crate::place) fn reach(&mut self, key: u64) {
        let between = self.counter.distance(self.span.top_key(), key) - 1;
        self.revealed_row = self.span.top_row.saturating_add_signed(between);
    }

    /// Seals the positions before `until` that have been reached and are wanted.
    fn seal(&mut self, until: u64, ledger: &mut Ledger) {
        let until = until.min(self.span.top()).min(self.end());
        let outage_len = self.span.outage_len().min(self.wanted.unwrap_or(u64::MAX));
        if let Some(first_key) = self.span.outage_from.take().filter(|_| outage_len > 0) {
            self.lose(first_key, 0..outage_len, false, ledger);
            self.store.output.leave_unfilled(first_key, outage_len);
        }
        let sealed = outage_len.saturating_add(until.saturating_sub(self.span.first));
        self.sealed_rows = self.sealed_rows.saturating_add(self.span.row(sealed));
        self.wanted = self.wanted.map(|wanted| wanted - sealed);

        self.span.is_anchored = true;
        while self.span.first < until {
            let end = until.min(self.store.block_end(self.span.first));
            self.seal_within_block(end, ledger);
            self.store.close_before(end);
        }
        let first = self.span.first;
        self.span.highest = self.span.highest.max(first.saturating_sub(1));
        while self.frame_ends.first().is_some_and(|&from| from < first) {
            self.frame_ends.pop_first();
        }
    }

    fn seal_within_block(&mut self, end: u64, ledger: &mut Ledger) {
        let mut position = self.span.first;
        while position < end {
            let hole = self.store.first_absent(position, end);
            if hole > position {
                self.store.output.end_gap(ledger);
                self.end_gaps(position..hole, ledger);
            }
            position = match hole < end {
                true => self.seal_holes(hole, end, ledger),
                false => end,
            };
        }
        self.deliver_until(end, ledger);
    }

    pub(super) fn deliver_until(&mut self, end: u64, ledger: &mut Ledger) {
        let first = std::mem::replace(&mut self.span.first, end);
        self.store.deliver(self.span.key(first), first..end, ledger);
    }
}
