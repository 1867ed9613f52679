//! When positions leave the window.

use std::ops::Range;

use super::Window;
use crate::place::account::Ledger;
use crate::place::packet::PacketId;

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
            let may_start = self.span.is_anchored || self.may_start();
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
        let (top, parts) = (self.span.top(), self.grid.parts as u64);
        let mut hole = self.first_open_hole(top);
        let is_below_floor = |at: u64| {
            let source = (at % self.span.width / parts) as usize;
            self.floors
                .get(source)
                .is_some_and(|&floor| self.span.row(at) < floor)
        };
        let is_past_end = |at: u64| self.frame_ends.range(at - at % parts..=at).next().is_some();
        // Nothing will come past a frame's end, or for what the last segment has had.
        while hole < top && (is_past_end(hole) || is_below_floor(hole)) {
            hole = self.store.first_absent(hole - hole % parts + parts, top);
        }
        self.span.settled = hole;
        self.seal(self.span.row(hole) * self.span.width, ledger);
    }

    #[inline]
    pub(in crate::place) fn seal_in_order(&mut self, ledger: &mut Ledger) {
        if self.span.is_anchored && self.span.highest >= self.span.first {
            self.seal_settled(ledger);
        }
    }

    fn may_start(&self) -> bool {
        let (span, block_len) = (&self.span, self.store.shape.slots_per_buffer as u64);
        span.first <= self.horizon() || (span.has_settled && span.top() >= span.first + block_len)
    }

    #[inline]
    pub(in crate::place) fn is_settling(&self) -> bool {
        !(self.span.is_anchored || self.span.has_settled) && self.unsealed_end().is_some()
    }

    pub(in crate::place) fn settle(&mut self) {
        self.span.has_settled = true;
    }

    /// The position after the highest, unless all have been sealed.
    #[inline]
    pub(in crate::place) fn unsealed_end(&self) -> Option<u64> {
        Some(self.span.highest + 1).filter(|&end| end > self.span.first)
    }

    pub(in crate::place) fn first_unsealed(&self) -> u64 {
        self.span.first
    }

    /// The end of the row that is so many before the highest, unless that has been sealed.
    pub(in crate::place) fn end_behind(&self, rows: u64) -> Option<u64> {
        let end = (self.span.top_row.checked_sub(rows)? + 1) * self.span.width;
        (end > self.span.first).then_some(end)
    }

    /// The key of the row that has the position before `end`.
    pub(in crate::place) fn key_before(&self, end: u64) -> u64 {
        self.span.key(end - 1)
    }

    /// Gives up the holes in the rows that had begun before `end`. A frame that is still coming has none.
    pub(in crate::place) fn give_up(&mut self, end: u64, ledger: &mut Ledger) {
        let (span, is_framed) = (self.span, self.grid.parts > 1);
        let is_coming = is_framed && span.row(end - 1) == span.top_row && span.highest >= end;
        self.seal(
            (span.row(end - 1) + u64::from(!is_coming)) * span.width,
            ledger,
        );
        self.seal_settled(ledger);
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
        self.forget(self.span.first..self.span.highest + 1, ledger);
        self.store.close_all();
    }

    /// Takes the packets of these positions out of the account.
    pub(super) fn forget(&self, positions: Range<u64>, ledger: &mut Ledger) {
        for position in positions {
            let source = position / self.grid.parts as u64 % self.grid.sources as u64;
            if let Some(len) = self.store.len(position) {
                ledger.forget(source as usize, len as u64);
            }
        }
    }

    /// At a count's end, takes in the rows that are known to have been sent.
    pub(super) fn reach_revealed(&mut self) {
        if self.span.top_row < self.revealed_row {
            self.span.top_row = self.revealed_row;
            self.span.highest = self.span.top() - 1;
        }
    }

    /// So many rows turn out to be lost before a packet that has yet to be delivered.
    pub(in crate::place) fn insert_outage(
        &mut self,
        id: &PacketId,
        rows: u64,
        ledger: &mut Ledger,
    ) {
        self.seal(self.position(id, 0).unwrap_or(0), ledger);
        self.span.outage_from = Some(self.span.key(self.span.first));
        self.span.origin = self.span.origin.wrapping_add(rows);
    }

    /// How many rows have been sealed after the packet's, if that has been.
    pub(in crate::place) fn rows_since_sealed(&self, id: &PacketId) -> Option<u64> {
        let row = self.place_of(id).filter(|_| self.span.is_anchored)?.row;
        self.span.row(self.span.first).checked_sub(row + 1)
    }

    /// The first row from which packets are all that the window knows, and can be placed again
    /// elsewhere. The count's own first row stays.
    pub(in crate::place) fn first_returnable_key(&self) -> Option<u64> {
        let span = &self.span;
        let open = span.first + u64::from(self.sealed_rows == 0);
        let first = open.max(self.frame_ends.last().map_or(0, |end| end + 1));
        let row = first
            .div_ceil(span.width)
            .max(self.floors.iter().copied().max().unwrap_or(0));
        let row = row.max(span.top_row.saturating_sub(self.counter.window));
        self.wanted
            .is_none()
            .then_some(span.origin.wrapping_add(row))
    }

    pub(in crate::place) fn unsealed_packets(&self) -> usize {
        (self.span.first..=self.span.highest)
            .filter(|&at| self.store.has(at))
            .count()
    }

    /// Makes the stream end with what has been sealed. The other packets are no longer counted.
    pub(in crate::place) fn abandon(&mut self, ledger: &mut Ledger) {
        let before = self.span.first - 1;
        let first = PacketId {
            key: self.span.key(self.span.first),
            ..PacketId::default()
        };
        self.remove(&first, true, |source, _, len| {
            ledger.forget(source, len as u64)
        });
        (self.span.highest, self.span.top_row) = (before, self.span.row(before));
        self.revealed_row = 0;
    }

    /// Ends the stream.
    pub(in crate::place) fn finish(&mut self, ledger: &mut Ledger) {
        self.reach_revealed();
        self.close_span(ledger);
        self.store.output.finish(ledger);
    }

    /// Makes the rows before this key part of the stream, whether or not any of them came.
    pub(in crate::place) fn reach(&mut self, key: u64) {
        let between = self.counter.distance(self.span.top_key(), key) - 1;
        self.revealed_row = self.span.top_row.saturating_add_signed(between);
    }

    /// Seals the positions before `until` that have been reached and are wanted.
    #[inline]
    fn seal(&mut self, until: u64, ledger: &mut Ledger) {
        if ledger.has_marks() {
            self.pass_marks(until, ledger);
        }
        self.seal_to(until, ledger);
    }

    pub(super) fn seal_to(&mut self, until: u64, ledger: &mut Ledger) {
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
        if let Some(lens) = &mut self.last_lens {
            lens.forget_before(first);
        }
    }

    fn seal_within_block(&mut self, end: u64, ledger: &mut Ledger) {
        if !self.frame_ends.is_empty() {
            self.empty_past_ends(end);
        }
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
