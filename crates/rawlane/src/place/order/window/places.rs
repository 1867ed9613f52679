//! What the window has at a source's place, for a leg that comes there after another.

use super::{Cursor, Window};
use crate::place::account::Ledger;
use crate::place::key::Step;
use crate::place::packet::PacketId;
use crate::queue::MOST_LENT;

impl Window {
    /// The highest key, and how many packets have raised it.
    #[inline]
    pub(in crate::place) fn progress(&self) -> (u64, u64) {
        (self.span.top_key(), self.advances)
    }

    /// `None` if the packet is far from the count.
    pub(in crate::place) fn place_of(&self, id: &PacketId) -> Option<Cursor> {
        let row = match self.counter.step(self.span.top_key(), id.key) {
            Step::Behind(by) => self.span.top_row - by,
            Step::Ahead(by) => self.span.top_row + by,
            Step::FarAhead(_) | Step::FarBehind(_) => return None,
        };
        Some(Cursor { row, part: id.part })
    }

    #[inline]
    pub(in crate::place) fn is_new(&self, source: usize, at: Cursor) -> bool {
        self.position_at(source, at) > self.span.highest
    }

    /// So many of the source's packets from this place on are sure to have been placed.
    #[inline]
    pub(in crate::place) fn placed_from(&self, source: usize, at: Cursor, ledger: &Ledger) -> u64 {
        let (span, position) = (&self.span, self.position_at(source, at));
        if position > span.highest || self.lag_left(at).is_none() {
            return 0;
        }
        let most = if self.grid.sources == 1 {
            MOST_LENT as u64
        } else {
            1
        };
        if position >= span.first {
            let end = (span.highest + 1).min(position + most);
            return self.store.first_absent(position, end) - position;
        }
        let age = span.row(span.first - 1) - at.row;
        let key = self
            .grid
            .packet_key(span.origin.wrapping_add(at.row), at.part);
        match age < self.sealed_rows && span.outage_from.is_none() {
            true if ledger.gaps.is_whole_from(source, key) => most.min(span.first - position),
            true => u64::from(!ledger.gaps.was_lost(source, key)),
            false => 0,
        }
    }

    /// Whether the frame is known to have no packets from this one on.
    pub(in crate::place) fn ends_frame_at(&self, id: &PacketId) -> bool {
        (self.position(id, 0)).is_some_and(|at| self.frame_ends.contains(&at))
    }

    /// Whether the packet at this place has other bytes, if it has yet to be delivered.
    #[inline]
    pub(in crate::place) fn differs_at(
        &self,
        source: usize,
        at: Cursor,
        payload: &[u8],
    ) -> Option<bool> {
        let position = Some(self.position_at(source, at)).filter(|&at| at >= self.span.first)?;
        self.store.differs(position, payload)?
    }

    /// Copies the highest packet's payload, and gives its source and the place after it.
    pub(in crate::place) fn read_last(&self, payload: &mut Vec<u8>) -> Option<(usize, Cursor)> {
        let (span, parts) = (&self.span, self.grid.parts);
        (span.highest >= span.first).then_some(())?;
        self.store.read(span.highest, payload)?;
        let (row, cell) = (span.row(span.highest), (span.highest % span.width) as usize);
        let part = cell % parts;
        Some((cell / parts, self.after(Cursor { row, part }, 1)))
    }
}
