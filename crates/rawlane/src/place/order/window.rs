//! The reorder window: which position a packet has, and whether it may still be placed.
//!
//! A key has a row of positions: one, or one for each source and each packet of a frame. Rows are
//! counted from shortly before the last jump, without the counter's wraps. The store decides where
//! blocks begin.

mod holes;
mod last_lens;
mod majority;
mod marks;
mod places;
mod seal;

use std::collections::BTreeSet;

use self::last_lens::LastLens;
use self::majority::Majority;
use super::sequence::Sequence;
use crate::memory::Lease;
use crate::place::account::{Ledger, Refusal, SegmentCause, Warning};
use crate::place::backlog::USUAL_HELD;
use crate::place::grid::Grid;
use crate::place::key::{Counter, Jump, Step};
use crate::place::packet::{Packet, PacketId};
use crate::place::store::{Homes, Store};

/// The count since the last jump.
#[derive(Debug, Clone, Copy)]
struct Span {
    session: u64,
    /// Row 0's key.
    origin: u64,
    /// The positions in a row.
    width: u64,
    /// The first position not yet sealed. Until `is_anchored`, that of the lowest row seen.
    first: u64,
    highest: u64,
    /// The row of `highest`.
    top_row: u64,
    /// Whether anything has been sealed, after which no lower key can come in.
    is_anchored: bool,
    /// Whether lower keys have had their time, so that a full block need not wait for the window.
    has_settled: bool,
    /// No position from `first` up to this one is a hole that may still be filled.
    settled: u64,
    /// After an outage, the first key of its gap.
    outage_from: Option<u64>,
}

impl Span {
    /// After an outage, the count `goes_on` from the last span.
    fn new(id: &PacketId, goes_on: bool, (store, grid): (&mut Store, Grid), window: u64) -> Self {
        let (row, width) = (store.start_count(id.key, goes_on, window), grid.width());
        Self {
            session: id.session,
            origin: id.key.wrapping_sub(row),
            width,
            first: row * width,
            highest: row * width - 1,
            top_row: row - 1,
            is_anchored: false,
            has_settled: false,
            settled: 0,
            outage_from: None,
        }
    }

    #[inline]
    fn row(&self, position: u64) -> u64 {
        match self.width {
            1 => position,
            width => position / width,
        }
    }

    #[inline]
    fn key(&self, position: u64) -> u64 {
        self.origin.wrapping_add(self.row(position))
    }

    #[inline]
    fn top_key(&self) -> u64 {
        self.origin.wrapping_add(self.top_row)
    }

    /// The end of the highest row.
    #[inline]
    fn top(&self) -> u64 {
        (self.top_row + 1) * self.width
    }

    /// The rows of an outage that are yet to be given up.
    #[inline]
    fn outage_rows(&self) -> u64 {
        self.outage_from
            .map_or(0, |from| self.key(self.first).wrapping_sub(from))
    }

    #[inline]
    fn outage_len(&self) -> u64 {
        self.outage_rows().saturating_mul(self.width)
    }
}

/// One source's place: a row, and a packet of its frame.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::place) struct Cursor {
    pub row: u64,
    pub part: usize,
}

impl Cursor {
    /// How many of the source's keys lie from an earlier place up to this one.
    #[inline]
    pub(in crate::place) fn keys_since(self, from: Self, parts: usize) -> u64 {
        (self.row - from.row) * parts as u64 + self.part as u64 - from.part as u64
    }
}

/// How a packet relates to an earlier one with its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::place) enum Repeat {
    Same,
    Differs,
    /// The payload is the same, under another header.
    OtherHeader,
    /// That one's bytes are out of reach.
    Delivered,
    /// There was none, as the stream began after it.
    BeforeFirst,
}

/// What to do with a packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::place) enum Verdict {
    Place {
        position: u64,
        at: Cursor,
        is_reordered: bool,
    },
    Refuse(Refusal),
    /// It lies past the last position wanted, and is not part of the run.
    Ignore,
    /// It is far from the count.
    Hold,
}

#[derive(Debug)]
pub(in crate::place) struct Window {
    pub store: Store,
    pub grid: Grid,
    counter: Counter,
    span: Span,
    /// With several sources: how many packets each has counted to, and last the highest of those.
    source_highest: Vec<u64>,
    majority: Majority,
    /// Positions from which a frame is known to have no packets.
    frame_ends: BTreeSet<u64>,
    /// Once frames have differed in size.
    last_lens: Option<LastLens>,
    /// The highest row that is known to have been sent, whether or not any of it came.
    revealed_row: u64,
    /// After a change of shape: by source, the first row that the last segment did not have of it.
    floors: Vec<u64>,
    /// Positions still to be sealed before the run ends.
    pub wanted: Option<u64>,
    /// Rows sealed since the last restart.
    sealed_rows: u64,
    /// How many packets have raised the highest key.
    advances: u64,
}

impl Window {
    /// The count starts at `first`, which is to be admitted next.
    pub(in crate::place) fn new(
        mut store: Store,
        (grid, counter): (Grid, Counter),
        first: &PacketId,
        wanted: Option<u64>,
    ) -> Self {
        Self {
            span: Span::new(first, false, (&mut store, grid), counter.window),
            source_highest: vec![
                0;
                if grid.sources > 1 {
                    grid.sources + 1
                } else {
                    0
                }
            ],
            majority: Majority::new(grid.sources),
            store,
            grid,
            counter,
            frame_ends: BTreeSet::new(),
            last_lens: None,
            revealed_row: 0,
            floors: Vec::new(),
            wanted,
            sealed_rows: 0,
            advances: 0,
        }
    }

    /// The first position that is not wanted.
    #[inline]
    fn end(&self) -> u64 {
        self.wanted.map_or(u64::MAX, |wanted| {
            let after_outage = wanted.saturating_sub(self.span.outage_len());
            self.span.first.saturating_add(after_outage)
        })
    }

    /// The position that the next packet has if nothing goes wrong.
    #[inline]
    pub(in crate::place) fn next_position(&self) -> u64 {
        self.span.highest + 1
    }

    #[inline(always)]
    fn position_at(&self, source: usize, at: Cursor) -> u64 {
        at.row * self.span.width + (source * self.grid.parts + at.part) as u64
    }

    #[inline(always)]
    pub(in crate::place) fn after(&self, at: Cursor, packets: usize) -> Cursor {
        let (parts, part) = (self.grid.parts, at.part + packets);
        Cursor {
            row: at.row + (part / parts) as u64,
            part: part % parts,
        }
    }

    /// The packet before a source's place.
    pub(in crate::place) fn id_before(&self, source: usize, at: Cursor) -> PacketId {
        let row = at.row - u64::from(at.part == 0);
        PacketId {
            session: self.span.session,
            key: self.span.origin.wrapping_add(row),
            source,
            part: at.part.checked_sub(1).unwrap_or(self.grid.parts - 1),
        }
    }

    /// How far apart the positions of a source's run are.
    #[inline]
    pub(in crate::place) fn stride(&self) -> usize {
        match self.grid.parts {
            1 => self.grid.sources,
            _ => 1,
        }
    }

    /// By how many more rows the highest key may rise before this place is out of the window.
    #[inline(always)]
    pub(in crate::place) fn lag_left(&self, at: Cursor) -> Option<u64> {
        (at.row + self.counter.window).checked_sub(self.span.top_row)
    }

    /// The homes that are wanted, from a source's place after its highest to the block's end. `None`
    /// if the packet of that place is not simply to be placed.
    #[inline(always)]
    fn wanted_homes(&mut self, source: usize, at: Cursor) -> Option<Homes> {
        let position = self.position_at(source, at);
        self.lag_left(at).filter(|_| position >= self.span.first)?;
        let wanted = self
            .end()
            .checked_sub(position)
            .filter(|&wanted| wanted > 0)?;
        let mut homes = self.store.homes(position)?;
        homes.len = wanted.min(homes.len as u64) as usize;
        Some(homes)
    }

    /// Where the packets that follow on from a source's highest can go, at the [`Self::stride`].
    #[inline(always)]
    pub(in crate::place) fn room(&mut self, source: usize, at: Cursor) -> Option<Homes> {
        let mut homes = self.wanted_homes(source, at)?;
        match (self.grid.sources, self.grid.parts) {
            (1, _) => {}
            _ if !self.may_run(at.row) => return None,
            (sources, 1) => homes.len = homes.len.div_ceil(sources),
            (_, parts) => homes.len = homes.len.min(parts - at.part),
        }
        Some(homes)
    }

    /// As [`Self::room`], for a lease, which goes on from frame to frame.
    #[inline(always)]
    pub(in crate::place) fn column_room(&mut self, source: usize, at: Cursor) -> Option<Homes> {
        self.may_run(at.row).then_some(())?;
        self.column_homes(source, at)
    }

    #[inline(always)]
    fn column_homes(&mut self, source: usize, at: Cursor) -> Option<Homes> {
        let (mut homes, columns) = (self.wanted_homes(source, at)?, self.store.shape.columns);
        if columns.are_several() {
            let in_row = source * self.grid.parts + at.part;
            homes.len = columns.index(source, in_row + homes.len) - at.part;
        }
        Some(homes)
    }

    /// Of several sources: how many packets this one has counted to, if any since the last jump.
    #[inline]
    pub(in crate::place) fn counted(&self, source: usize) -> Option<u64> {
        (self.source_highest.get(source).copied()).filter(|&count| count > 0)
    }

    #[inline]
    pub(in crate::place) fn count_at(&self, at: Cursor) -> u64 {
        at.row * self.grid.parts as u64 + at.part as u64
    }

    /// Lends up to `most` of the source's homes, from that of the packet with this count on. It is
    /// past the source's highest.
    #[inline]
    pub(in crate::place) fn lend(
        &mut self,
        source: usize,
        count: u64,
        most: usize,
    ) -> Option<Lease> {
        self.store.may_aim().then_some(())?;
        let homes = self.column_homes(source, self.after(Cursor::default(), count as usize))?;
        self.store.lend_column(source, homes, most)
    }

    /// Whether any of the source's homes is lent, in the block of the packet with this count.
    #[inline]
    pub(in crate::place) fn is_lending(&mut self, source: usize, count: u64) -> bool {
        let homes = self.column_homes(source, self.after(Cursor::default(), count as usize));
        homes.is_some_and(|homes| self.store.is_lending_column(source, homes))
    }

    /// Counts as seen so many packets for which there was [`Self::room`], and moves `next` past
    /// them. Gives the first one's key.
    #[inline(always)]
    pub(in crate::place) fn admit_run(
        &mut self,
        source: usize,
        next: &mut Cursor,
        packets: usize,
    ) -> u64 {
        let at = std::mem::replace(next, self.after(*next, packets));
        let last = match next.part {
            0 => self.position_at(source + 1, *next) - self.span.width - 1,
            _ => self.position_at(source, *next) - 1,
        };
        if let [own @ .., highest] = &mut self.source_highest[..] {
            own[source] = at.row * self.grid.parts as u64 + (at.part + packets) as u64;
            self.advances += own[source].saturating_sub(*highest).min(packets as u64);
            *highest = own[source].max(*highest);
        } else {
            self.advances += packets as u64;
        }
        if last > self.span.highest {
            (self.span.highest, self.span.top_row) = (last, self.span.row(last));
        }
        self.span.origin.wrapping_add(at.row)
    }

    /// Decides on a packet, and counts its key as seen. With `hold_behind`, only one that raises
    /// the highest position is decided on.
    #[inline(always)]
    pub(in crate::place) fn admit(
        &mut self,
        id: &PacketId,
        hold_behind: bool,
        ledger: &Ledger,
    ) -> Verdict {
        let span = &self.span;
        let row = match self.counter.step(span.top_key(), id.key) {
            _ if span.session != id.session => return Verdict::Hold,
            Step::FarAhead(_) | Step::FarBehind(_) => return Verdict::Hold,
            Step::Ahead(by) => span.top_row + by,
            Step::Behind(by) => span.top_row - by,
        };
        if row >= self.majority.look_at && row > span.top_row && self.runs_away(row) {
            return Verdict::Refuse(Refusal::Stray);
        }
        let span = &mut self.span;
        let position = row * span.width + self.grid.cell(id);
        let (mut is_advance, mut is_reordered) = (position > span.highest, position < span.highest);
        if is_advance {
            (span.highest, span.top_row) = (position, row);
        } else if hold_behind {
            return Verdict::Hold;
        } else if self.floors.get(id.source).is_some_and(|&floor| row < floor) {
            return Verdict::Refuse(Refusal::Late);
        } else if position < span.first && !span.is_anchored {
            // A count that begins just after a wrap must not go below 0.
            if span.key(span.first) < span.row(span.first) - row {
                span.origin = span.origin.wrapping_add(self.counter.max).wrapping_add(1);
                let shift = self.store.output.key_shift();
                *shift = shift.wrapping_add(self.counter.max).wrapping_add(1);
            }
            (span.first, span.settled) = (row * span.width, 0);
        } else if position < span.first || self.store.has(position) {
            let by = span.top_row - row;
            return Verdict::Refuse(self.outcome_behind(id, by, ledger));
        }
        if let [own @ .., highest] = &mut self.source_highest[..] {
            let count = row * self.grid.parts as u64 + id.part as u64 + 1;
            (is_advance, is_reordered) = (count > *highest, count < own[id.source]);
            (*highest, own[id.source]) = (count.max(*highest), count.max(own[id.source]));
        }
        self.advances += u64::from(is_advance);
        match position < self.end() {
            true => Verdict::Place {
                position,
                at: Cursor { row, part: id.part },
                is_reordered,
            },
            false => Verdict::Ignore,
        }
    }

    /// The position of a packet that is within the window, or up to `reach` rows ahead of it.
    fn position(&self, id: &PacketId, reach: usize) -> Option<u64> {
        let span = &self.span;
        let row = match self.counter.step(span.top_key(), id.key) {
            Step::Behind(by) => span.top_row - by,
            Step::Ahead(by) => span.top_row + by,
            Step::FarAhead(by) if by <= self.counter.window + reach as u64 => span.top_row + by,
            Step::FarAhead(_) | Step::FarBehind(_) => return None,
        };
        Some(row * span.width + self.grid.cell(id))
    }

    pub(in crate::place) fn is_in_reach(&self, id: &PacketId) -> bool {
        self.position(id, USUAL_HELD).is_some()
    }

    /// Keeps the sources that the last segment had from the rows before this one.
    pub(in crate::place) fn set_floor(&mut self, id: &PacketId, is_old: impl Fn(usize) -> bool) {
        if let Some(row) = self.position(id, 0).map(|position| self.span.row(position)) {
            let before = |source| self.floors.get(source).copied().unwrap_or(0);
            let floor = |source| before(source).max(row * u64::from(is_old(source)));
            self.floors = (0..self.grid.sources).map(floor).collect();
        }
    }

    /// Whether an earlier segment has had rows that this one has yet to deliver.
    pub(in crate::place) fn is_below_a_floor(&self) -> bool {
        let first = self.span.row(self.span.first);
        self.floors.iter().any(|&floor| floor > first)
    }

    /// Makes the packet's row the first, unless an earlier one is.
    pub(in crate::place) fn start_no_later_than(&mut self, id: &PacketId) {
        let revealed_row = self.revealed_row;
        self.reveal(id);
        self.revealed_row = revealed_row;
    }

    /// Makes the stream start with its first packet again, after some have been taken out.
    pub(in crate::place) fn skip_empty_start(&mut self) {
        let span = &mut self.span;
        if !span.is_anchored
            && let Some(first) = self.store.first_present(span.first, span.highest + 1)
        {
            span.first = span.row(first) * span.width;
        }
    }

    /// Makes a frame part of the stream, though it may lie before the first packet or past the last.
    pub(in crate::place) fn reveal(&mut self, id: &PacketId) {
        let floor = self.floors.get(id.source).copied().unwrap_or(0);
        let position = self.position(id, USUAL_HELD);
        if let Some(position) = position.filter(|&at| self.span.row(at) >= floor) {
            let span = &mut self.span;
            self.revealed_row = self.revealed_row.max(span.row(position));
            if !span.is_anchored {
                span.first = span.first.min(span.row(position) * span.width);
                span.settled = 0;
            }
        }
    }

    /// Notes that a frame has no packets from this one on. `false` if it is far from the count.
    pub(in crate::place) fn end_frame(&mut self, id: &PacketId) -> bool {
        let position = self.position(id, USUAL_HELD);
        position.map(|at| self.frame_ends.insert(at)).is_some()
    }

    /// What is known of an earlier packet with this one's key, if that is within the window.
    #[inline]
    pub(in crate::place) fn repeat(
        &self,
        id: &PacketId,
        payload: &[u8],
        ledger: &Ledger,
    ) -> Option<Repeat> {
        let span = &self.span;
        let Step::Behind(by) = self.counter.step(span.top_key(), id.key) else {
            return None;
        };
        let position = (span.top_row - by) * span.width + self.grid.cell(id);
        if (self.floors.get(id.source)).is_some_and(|&floor| span.top_row - by < floor) {
            return Some(Repeat::Delivered);
        } else if position >= span.first {
            return Some(match self.store.differs(position, payload)? {
                Some(true) => Repeat::Differs,
                Some(false) => Repeat::Same,
                None => Repeat::Delivered,
            });
        }
        let age = span.row(span.first) - span.row(position);
        match self.outcome_behind(id, by, ledger) {
            _ if age > self.sealed_rows.saturating_add(span.outage_rows()) => {
                Some(Repeat::BeforeFirst)
            }
            Refusal::Duplicate => Some(Repeat::Delivered),
            _ => None,
        }
    }

    /// The header of the packet with the highest key, until that is delivered.
    #[inline]
    pub(in crate::place) fn top_header(&self) -> Option<&[u8]> {
        self.store
            .header(self.span.highest)
            .filter(|_| self.span.highest >= self.span.first)
    }

    /// The header of a packet in this one's place, until that is delivered.
    pub(in crate::place) fn header(&self, id: &PacketId) -> Option<&[u8]> {
        let position = self.position(id, 0).filter(|&at| at >= self.span.first);
        self.store.header(position?)
    }

    /// Whether a packet in this one's place has yet to be delivered.
    #[inline]
    pub(in crate::place) fn holds(&self, id: &PacketId) -> bool {
        let is_open = |at| (self.span.first..=self.span.highest).contains(&at);
        (self.position(id, 0)).is_some_and(|at| is_open(at) && self.store.has(at))
    }

    /// Takes out the packet in this one's place, or else all from there on. `each` sees their sources,
    /// datagrams and payloads' lengths.
    pub(in crate::place) fn remove(
        &mut self,
        id: &PacketId,
        is_last: bool,
        mut each: impl FnMut(usize, &[u8], usize),
    ) {
        let Some(first) = self.position(id, 0).filter(|&at| at >= self.span.first) else {
            return;
        };
        let mut datagram = Vec::new();
        for position in first..=if is_last { self.span.highest } else { first } {
            datagram.clear();
            if let Some(len) = self.store.remove(position, &mut datagram) {
                let source = position / self.grid.parts as u64 % self.grid.sources as u64;
                each(source as usize, &datagram, len);
            }
        }
        self.span.settled = 0;
        if is_last && first > 0 {
            (self.span.highest, self.span.top_row) = (first - 1, self.span.row(first - 1));
        }
    }
}

impl Sequence for Window {
    fn counter(&self) -> Counter {
        self.counter
    }

    #[inline]
    fn lead(&self) -> (u64, u64) {
        (self.span.session, self.span.top_key())
    }

    fn advances(&self) -> u64 {
        self.advances
    }

    /// So it is for a packet at the end of the positions wanted.
    fn needs_no_quorum(&self, _id: &PacketId, jump: Jump) -> bool {
        let (span, Jump::Ahead(by)) = (&self.span, jump) else {
            return false;
        };
        let reach = span.top().saturating_add(by.saturating_mul(span.width));
        let past_end = reach.checked_sub(self.end());
        self.wanted.is_some() && past_end.is_some_and(|past| span.row(past) <= self.counter.window)
    }

    fn is_unlike(&self, packet: &Packet) -> bool {
        let payloads = self.store.payloads;
        let usual_len = self.grid.usual_len(packet.id.part, payloads.slot_len);
        payloads.uniform && packet.payload.len() != usual_len
    }

    fn outcome_behind(&self, id: &PacketId, by: u64, ledger: &Ledger) -> Refusal {
        let span = &self.span;
        let unsealed_rows = span.top_row + 1 - span.row(span.first);
        let was_lost = match by.checked_sub(unsealed_rows) {
            None => {
                let position = (span.top_row - by) * span.width + self.grid.cell(id);
                position >= span.first && !self.store.has(position)
            }
            Some(age) => match age.checked_sub(span.outage_rows()) {
                None => true,
                Some(age) if age < self.sealed_rows => {
                    let key = (self.grid).packet_key(span.top_key().wrapping_sub(by), id.part);
                    ledger.gaps.was_lost(id.source, key)
                }
                // Before the stream's first key.
                Some(age) if age - self.sealed_rows < self.counter.window => true,
                Some(_) => return Refusal::Stray,
            },
        };
        match was_lost {
            true => Refusal::Late,
            false => Refusal::Duplicate,
        }
    }

    fn is_in_gap(&self, id: &PacketId, by: u64, ledger: &Ledger) -> bool {
        let span = &self.span;
        let key = (self.grid).packet_key(span.top_key().wrapping_sub(by), id.part);
        let is_short = |len| len <= self.counter.window * self.grid.parts as u64;
        by < span.top_row + 1 - span.row(span.first)
            || ledger.gaps.len_at(id.source, key).is_some_and(is_short)
    }

    fn follow(&mut self, id: &PacketId, jump: Jump, ledger: &mut Ledger) {
        if !matches!(jump, Jump::Ahead(_)) {
            self.reach_revealed();
        }
        self.close_span(ledger);
        let (mut id, highest) = (*id, self.span.top_key());
        let mut outage_from = None;
        if let Jump::Ahead(by) = jump {
            (id.key, outage_from) = (highest.wrapping_add(by), Some(highest.wrapping_add(1)));
            let (key, parts) = (
                self.grid.packet_key(highest.wrapping_add(1), 0),
                self.grid.parts as u64,
            );
            let len = by.saturating_sub(1).saturating_mul(parts);
            (0..self.grid.sources).for_each(|source| ledger.gaps.announce(source, key, len));
        } else if self.wanted != Some(0) {
            (self.store.output).begin_segment(SegmentCause::Restart, ledger);
            ledger.restart();
            if jump == Jump::OtherSession {
                ledger.warn(Warning::NewSource { id: id.session });
            }
            self.sealed_rows = 0;
        }
        let goes_on = outage_from.is_some();
        self.span = Span {
            outage_from,
            ..Span::new(
                &id,
                goes_on,
                (&mut self.store, self.grid),
                self.counter.window,
            )
        };
        self.source_highest.fill(0);
        self.majority.forget();
        self.frame_ends.clear();
        self.last_lens.iter_mut().for_each(LastLens::clear);
        self.floors.clear();
        self.revealed_row = 0;
    }
}
