//! When positions leave the window, and in which pieces.

use super::{Span, Window};
use crate::memory::Slot;
use crate::place::ledger::Ledger;
use crate::place::store::Found;

/// Which memory a sealed position is delivered in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Carrier {
    Buffer(usize),
    Blank,
}

/// Consecutive positions with one carrier.
#[derive(Debug, Clone, Copy)]
pub(super) struct Stretch {
    carrier: Carrier,
    start: u64,
    end: u64,
}

impl Window {
    /// Positions below this can no longer be placed.
    fn horizon(&self, span: &Span) -> u64 {
        span.top_row.saturating_sub(self.counter.window) * span.width
    }

    /// Seals every block that is full or past the window.
    ///
    /// A block that the device still holds part of could only go out in several pieces. It waits
    /// for a ring's worth of positions, unless buffers are short.
    #[inline]
    pub(in crate::place) fn seal_blocks(&mut self, ledger: &mut Ledger) {
        self.store.repair();
        while let Some(span) = self.span {
            let block_end = self.store.block_end(span.first);
            let horizon = self.horizon(&span);
            let may_start = span.is_anchored || span.first <= horizon;
            if block_end > span.top() || !may_start || block_end > self.end(&span) {
                return;
            }
            let home = self.store.home(span.first);
            let is_lending = home.is_some_and(|home| self.store.slots().is_lending(home.buffer));
            if (is_lending && horizon < block_end + self.depth && self.store.has_room())
                || self.store.first_absent(span.first.max(horizon), block_end) < block_end
            {
                return;
            }
            self.seal(block_end, ledger);
        }
    }

    /// Seals as far as the first row with a hole that may still be filled.
    pub(in crate::place) fn seal_settled(&mut self, ledger: &mut Ledger) {
        self.store.repair();
        if let Some(span) = self.span {
            let from = span.first.max(self.horizon(&span));
            let hole = self.store.first_absent(from, span.top());
            self.seal(span.row(hole) * span.width, ledger);
        }
    }

    /// Seals up to the highest key, and gives up the holes.
    pub(in crate::place) fn seal_all(&mut self, ledger: &mut Ledger) {
        self.store.repair();
        self.seal(u64::MAX, ledger);
    }

    /// Whether every wanted position has its packet, or can no longer get one.
    #[inline]
    pub(in crate::place) fn has_all_wanted(&self) -> bool {
        self.span.is_some_and(|span| {
            let end = self.end(&span);
            let from = span.first.max(self.horizon(&span));
            end <= span.top() && self.store.first_absent(from, end) == end
        })
    }

    /// Seals everything and closes the blocks. What follows is another span, or nothing.
    pub(in crate::place) fn close_span(&mut self, ledger: &mut Ledger) {
        self.seal_all(ledger);
        // Placed while the stream seemed to start later, and so to end later.
        let unwanted = self.span.iter().flat_map(|span| span.first..=span.highest);
        for position in unwanted {
            let source = position / self.grid.parts as u64 % self.grid.sources as u64;
            if let Some(len) = self.store.len(position) {
                ledger.forget(source as usize, len.get() as u64);
            }
        }
        self.store.close_all();
    }

    /// Ends the stream.
    pub(in crate::place) fn finish(&mut self, ledger: &mut Ledger) {
        if let Some(span) = self
            .span
            .as_mut()
            .filter(|span| span.top_row < self.revealed_row)
        {
            span.top_row = self.revealed_row;
            span.highest = span.top() - 1;
        }
        self.close_span(ledger);
        self.output.end_stream(ledger);
        self.span = None;
    }

    /// Seals the positions before `until` that have been reached and are wanted.
    fn seal(&mut self, until: u64, ledger: &mut Ledger) {
        let Some(mut span) = self.span else { return };
        let until = until.min(span.top()).min(self.end(&span));
        let outage_len = span.outage_len().min(self.wanted.unwrap_or(u64::MAX));
        if let Some(first_key) = span.outage_from.take().filter(|_| outage_len > 0) {
            self.lose(first_key, 0..outage_len, false, ledger);
            self.output.leave_unfilled(first_key, outage_len);
        }
        let sealed = outage_len.saturating_add(until.saturating_sub(span.first));
        self.sealed_rows = self.sealed_rows.saturating_add(span.row(sealed));
        self.wanted = self.wanted.map(|wanted| wanted - sealed);

        span.is_anchored = true;
        while span.first < until {
            let end = until.min(self.store.block_end(span.first));
            self.store.begin_sealing(span.first..end);
            self.seal_within_block(&span, end, ledger);
            self.store.end_sealing();
            span.first = end;
            self.store.close_before(end);
        }
        span.highest = span.highest.max(span.first.saturating_sub(1));
        while self.excuses.first().is_some_and(|&from| from < span.first) {
            self.excuses.pop_first();
        }
        self.span = Some(span);
    }

    fn seal_within_block(&mut self, span: &Span, end: u64, ledger: &mut Ledger) {
        let mut stretch = None;
        let mut position = span.first;
        while position < end {
            let (Found::Home(slot) | Found::Parked(slot)) = self.store.find(position) else {
                position = self.seal_holes(&mut stretch, span, position, end, ledger);
                continue;
            };
            self.output.end_gap(ledger);
            let len = self.store.count_at_home(position, end).max(1);
            self.end_gaps(position..position + len, ledger);
            self.extend(
                &mut stretch,
                span,
                Carrier::Buffer(slot.buffer),
                position,
                len,
            );
            position += len;
        }
        self.deliver(stretch, span);
    }

    pub(super) fn fill(&mut self, stretch: &mut Option<Stretch>, span: &Span, hole: u64) {
        let carrier = match self.store.find(hole) {
            Found::Hole(slot) => {
                self.store.fill(hole, slot);
                Carrier::Buffer(slot.buffer)
            }
            _ => Carrier::Blank,
        };
        self.extend(stretch, span, carrier, hole, 1);
    }

    fn extend(
        &mut self,
        stretch: &mut Option<Stretch>,
        span: &Span,
        carrier: Carrier,
        start: u64,
        len: u64,
    ) {
        let end = start + len;
        match stretch {
            Some(stretch) if stretch.carrier == carrier => stretch.end = end,
            _ => {
                let next = Stretch {
                    carrier,
                    start,
                    end,
                };
                self.deliver(stretch.replace(next), span);
            }
        }
    }

    pub(super) fn deliver(&mut self, stretch: Option<Stretch>, span: &Span) {
        let Some(stretch) = stretch else { return };
        let (first_key, len) = (span.key(stretch.start), stretch.end - stretch.start);
        match stretch.carrier {
            Carrier::Blank => self.output.push_blank(first_key, len),
            Carrier::Buffer(buffer) => {
                let index = (stretch.start % self.shape.slots_per_buffer as u64) as usize;
                let run = Slot { buffer, index }.run(len as usize);
                let (view, overlong) = self.store.share(stretch.start, run);
                self.output.push_view(first_key, view, overlong);
            }
        }
    }
}
