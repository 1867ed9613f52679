//! The reorder window: which position a packet has, and whether it may still be placed.
//!
//! A key has a row of positions: one, or one for each source and each packet of a frame. Rows are
//! counted from shortly before the last jump, without the counter's wraps. Blocks begin at keys that
//! are multiples of their rows.

mod aim;
mod holes;
mod runs;
mod seal;

use std::collections::BTreeSet;
use std::ops::Range;

use super::counter::{Counter, Step};
use super::course::{Course, Jump};
use super::grid::Grid;
use super::hold::CAPACITY;
use super::ledger::{Ledger, Placed, Refusal};
use super::output::Output;
use super::packet::{Packet, Spot};
use super::plan::{Fill, Payloads, Plan, Settings};
use super::store::Store;
use super::warning::Warning;
use crate::layout::{Head, KeyReader, Role};
use crate::memory::{Run, Shape, Slot};
use crate::queue::QueueGeometry;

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
    /// After an outage, the first key of its gap.
    outage_from: Option<u64>,
}

impl Span {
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

/// What to do with a packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Place {
        position: u64,
        is_reordered: bool,
    },
    Refuse(Refusal),
    /// It lies past the last position wanted, and is not part of the run.
    Ignore,
    /// It is far from the count, or there is none yet.
    Hold,
}

#[derive(Debug)]
pub(super) struct Window {
    pub store: Store,
    pub output: Output,
    pub payloads: Payloads,
    pub grid: Grid,
    pub shape: Shape,
    counter: Counter,
    depth: u64,
    /// `Some` where one load gives a landed packet's key.
    keys: Option<KeyReader>,
    /// Whether packets can usefully land in place, once that is known.
    lands: Option<bool>,
    span: Option<Span>,
    /// With several sources: how many packets each has counted to, and last the highest of those.
    tips: Vec<u64>,
    /// Positions from which a frame is known to have no packets.
    excuses: BTreeSet<u64>,
    /// The highest row that is known to have been sent, whether or not any of it came.
    revealed_row: u64,
    /// Positions still to be sealed before the run ends.
    wanted: Option<u64>,
    /// Rows sealed since the last restart.
    sealed_rows: u64,
    /// How many packets have raised the highest key.
    advances: u64,
    aim: aim::Aim,
}

impl Window {
    pub(super) fn new(
        settings: &Settings,
        supply: QueueGeometry,
        plan: &Plan,
        (store, output, shape): (Store, Output, Shape),
        counter: Counter,
    ) -> Self {
        let may_land = plan.payloads.uniform && supply.depth > 0;
        let keys = KeyReader::new(&settings.layout, &shape).filter(|_| may_land);
        let sources = plan.grid.sources;
        Self {
            store,
            output,
            payloads: plan.payloads,
            grid: plan.grid,
            counter,
            depth: supply.depth as u64,
            keys,
            lands: (keys.is_some() || !may_land).then_some(may_land),
            span: None,
            tips: vec![0; if sources > 1 { sources + 1 } else { 0 }],
            excuses: BTreeSet::new(),
            revealed_row: 0,
            wanted: settings.limit,
            sealed_rows: 0,
            advances: 0,
            aim: aim::Aim::default(),
            shape,
        }
    }

    pub(super) fn allow_landing(&mut self, is_readable: bool) {
        let has_head = self.shape.header_len > 0 || self.shape.pattern.piece_count() == 1;
        self.lands.get_or_insert(is_readable && has_head);
    }

    #[inline]
    pub(super) fn is_oversize(&self, packet: &Packet) -> bool {
        packet.payload.len() > self.payloads.slot_len
            && self.payloads.fill != Fill::Skip
            && packet.role != Role::Mixed
    }

    /// The first position that is not wanted.
    #[inline]
    fn end(&self, span: &Span) -> u64 {
        self.wanted.map_or(u64::MAX, |wanted| {
            let after_outage = wanted.saturating_sub(span.outage_len());
            span.first.saturating_add(after_outage)
        })
    }

    /// Decides on a packet, and counts its key as seen. With `hold_behind`, only one that raises
    /// the highest position is decided on.
    #[inline(always)]
    pub(super) fn admit(&mut self, spot: &Spot, hold_behind: bool, ledger: &Ledger) -> Verdict {
        let Some(span) = self
            .span
            .as_mut()
            .filter(|span| span.session == spot.session)
        else {
            return Verdict::Hold;
        };
        let row = match self.counter.step(span.top_key(), spot.key) {
            Step::FarAhead(_) | Step::FarBehind(_) => return Verdict::Hold,
            Step::Ahead(by) => span.top_row + by,
            Step::Behind(by) => span.top_row - by,
        };
        let position = row * span.width + self.grid.cell(spot);
        let (mut is_advance, mut is_reordered) = (position > span.highest, position < span.highest);
        if is_advance {
            (span.highest, span.top_row) = (position, row);
        } else if hold_behind {
            return Verdict::Hold;
        } else if position < span.first && !span.is_anchored {
            // A count that begins just after a wrap must not go below 0.
            if span.key(span.first) < span.row(span.first) - row {
                span.origin = span.origin.wrapping_add(self.counter.max).wrapping_add(1);
            }
            span.first = row * span.width;
        } else if position < span.first || self.store.len(position).is_some() {
            let by = span.top_row - row;
            return Verdict::Refuse(self.outcome_behind(spot, by, ledger));
        }
        if let [own @ .., highest] = &mut self.tips[..] {
            let tip = row * self.grid.parts as u64 + spot.part as u64 + 1;
            (is_advance, is_reordered) = (tip > *highest, tip < own[spot.source]);
            (*highest, own[spot.source]) = (tip.max(*highest), tip.max(own[spot.source]));
        }
        self.advances += u64::from(is_advance);
        if self.wanted.is_some() && self.span.is_some_and(|span| position >= self.end(&span)) {
            return Verdict::Ignore;
        }
        Verdict::Place {
            position,
            is_reordered,
        }
    }

    /// The position of a spot that is within the window, or up to `reach` rows ahead of it.
    fn position(&self, spot: &Spot, reach: u64) -> Option<u64> {
        let span = self.span?;
        let row = match self.counter.step(span.top_key(), spot.key) {
            Step::Behind(by) => span.top_row - by,
            Step::Ahead(by) => span.top_row + by,
            Step::FarAhead(by) if by <= self.counter.window + reach => span.top_row + by,
            Step::FarAhead(_) | Step::FarBehind(_) => return None,
        };
        Some(row * span.width + self.grid.cell(spot))
    }

    pub(super) fn is_in_reach(&self, spot: &Spot) -> bool {
        self.position(spot, CAPACITY as u64).is_some()
    }

    /// Makes a frame part of the stream, though it may lie before the first packet or past the last.
    pub(super) fn reveal(&mut self, spot: &Spot) {
        if let (Some(position), Some(span)) = (self.position(spot, CAPACITY as u64), &mut self.span)
        {
            self.revealed_row = self.revealed_row.max(span.row(position));
            if !span.is_anchored {
                span.first = span.first.min(span.row(position) * span.width);
            }
        }
    }

    /// Notes that a frame has no packets from this spot on. `false` if it is far from the count.
    pub(super) fn excuse(&mut self, spot: &Spot) -> bool {
        let position = self.position(spot, CAPACITY as u64);
        position
            .map(|position| self.excuses.insert(position))
            .is_some()
    }

    /// Whether the spot is known to hold another payload.
    #[cold]
    pub(super) fn differs(&mut self, spot: &Spot, payload: &[u8]) -> bool {
        let is_open = |&position: &u64| self.span.is_some_and(|span| position >= span.first);
        let position = self.position(spot, 0).filter(is_open);
        position.is_some_and(|position| self.store.differs(position, payload))
    }

    /// Places the leading packets of `landed` that raise the highest key.
    #[inline]
    pub(super) fn keep_in_sequence(&mut self, landed: &mut Run, time: u64, ledger: &mut Ledger) {
        self.keep_at_home(landed, time, ledger);
        if landed.len > 0 {
            self.move_in_sequence(landed, time, ledger);
        }
    }

    /// Keeps those that continue the count in their own slots, which is all in a clean stream.
    #[inline]
    fn keep_at_home(&mut self, landed: &mut Run, time: u64, ledger: &mut Ledger) {
        let (Some(span), Some(keys)) = (self.span, &self.keys) else {
            return;
        };
        let next = span.highest + 1;
        if self.store.home(next) != Some(landed.first) {
            return;
        }
        let wanted = self.end(&span).saturating_sub(next);
        let candidates = landed.first.run(wanted.min(landed.len as u64) as usize);
        let records = self.store.slots().read(candidates, keys.in_payload);
        let count = keys.in_sequence(records, span.session, span.top_key().wrapping_add(1));
        self.store.keep(landed.take_front(count), time);
        ledger.place(Placed {
            packets: count as u64,
            is_copied: false,
            ..Placed::copy(0, count * self.shape.payload_len)
        });
        self.advances += count as u64;
        if let Some(span) = &mut self.span {
            span.highest += count as u64;
            span.top_row = span.highest;
        }
    }

    #[inline]
    pub(super) fn has_simple_keys(&self) -> bool {
        self.keys.is_some()
    }

    /// A landed packet's spot, if its keys are simple and the device split it in the right place.
    #[inline]
    pub(super) fn landed_spot(&self, slot: Slot) -> Option<Spot> {
        let (session, keys) = (self.span?.session, self.keys?);
        let record = self.store.slots().read(slot.run(1), keys.in_payload);
        Some(Spot {
            session,
            key: keys.first(record, session)?,
            ..Spot::default()
        })
    }

    /// The start of a landed datagram, and which part of it is in the slot.
    #[inline]
    pub(super) fn landed_head(&self, slot: Slot) -> (Head<'_>, Range<usize>) {
        let (shape, slots) = (&self.shape, self.store.slots());
        let bytes = match shape.header_len {
            0 => slots.read(slot.run(1), true),
            len => &slots.read(slot.run(1), false)[shape.prefix_len..][..len],
        };
        let len = shape.header_len + shape.payload_len;
        (Head { bytes, len }, shape.header_len..len)
    }

    #[inline]
    pub(super) fn note_landed_header(&mut self, slot: Slot, packet: &Packet) {
        if packet.kept_header_len > 0 {
            let payload = self.store.slots().read(slot.run(1), true);
            self.output.note_header(packet, payload);
        }
    }
}

impl Course for Window {
    fn counter(&self) -> Counter {
        self.counter
    }

    #[inline]
    fn lead(&self) -> Option<(u64, u64)> {
        self.span.map(|span| (span.session, span.top_key()))
    }

    fn advances(&self) -> u64 {
        self.advances
    }

    /// So it is for a packet at the end of the positions wanted.
    fn needs_no_quorum(&self, _spot: &Spot, jump: Jump) -> bool {
        let (Some(span), Jump::Ahead(by)) = (self.span, jump) else {
            return false;
        };
        let reach = span.top().saturating_add(by.saturating_mul(span.width));
        let past_end = reach.checked_sub(self.end(&span));
        self.wanted.is_some() && past_end.is_some_and(|past| span.row(past) <= self.counter.window)
    }

    fn is_unlike(&self, packet: &Packet) -> bool {
        let usual_len = self
            .grid
            .usual_len(packet.spot.part, self.payloads.slot_len);
        self.payloads.uniform && packet.payload.len() != usual_len
    }

    fn outcome_behind(&self, spot: &Spot, by: u64, ledger: &Ledger) -> Refusal {
        let Some(span) = self.span else {
            return Refusal::Stray;
        };
        let unsealed_rows = span.top_row + 1 - span.row(span.first);
        let was_lost = match by.checked_sub(unsealed_rows) {
            None => {
                let position = (span.top_row - by) * span.width + self.grid.cell(spot);
                position >= span.first && self.store.len(position).is_none()
            }
            Some(age) => match age.checked_sub(span.outage_rows()) {
                None => true,
                Some(age) if age < self.sealed_rows => {
                    let key = self
                        .grid
                        .packet_key(span.top_key().wrapping_sub(by), spot.part);
                    ledger.gaps.was_lost(spot.source, key)
                }
                // Before the stream's first key.
                Some(age) if age - self.sealed_rows < self.counter.window => true,
                Some(_) => return Refusal::Stray,
            },
        };
        if was_lost {
            Refusal::Late
        } else {
            Refusal::Duplicate
        }
    }

    fn is_in_gap(&self, spot: &Spot, by: u64, ledger: &Ledger) -> bool {
        self.span.is_some_and(|span| {
            let key = self
                .grid
                .packet_key(span.top_key().wrapping_sub(by), spot.part);
            let is_short = |len| len <= self.counter.window * self.grid.parts as u64;
            by < span.top_row + 1 - span.row(span.first)
                || ledger.gaps.len_at(spot.source, key).is_some_and(is_short)
        })
    }

    fn follow(&mut self, spot: &Spot, jump: Jump, ledger: &mut Ledger) {
        self.close_span(ledger);
        let (key, outage_from) = match (jump, self.span) {
            (Jump::Ahead(by), Some(old)) => {
                let highest = old.top_key();
                (highest.wrapping_add(by), Some(highest.wrapping_add(1)))
            }
            (_, Some(_)) if self.wanted != Some(0) => {
                self.output.end_stream(ledger);
                ledger.restart();
                if jump == Jump::OtherSession {
                    ledger.warn(Warning::NewSource { id: spot.session });
                }
                self.sealed_rows = 0;
                (spot.key, None)
            }
            _ => (spot.key, None),
        };
        // A window's room below the packet, as those before it may come after it.
        let width = self.grid.width();
        let block_rows = self.shape.slots_per_buffer as u64 / width;
        let row = (self.counter.window + 1).next_multiple_of(block_rows) + key % block_rows;
        self.span = Some(Span {
            session: spot.session,
            origin: key.wrapping_sub(row),
            width,
            first: row * width,
            highest: row * width - 1,
            top_row: row - 1,
            is_anchored: false,
            outage_from,
        });
        self.tips.fill(0);
        self.excuses.clear();
        self.revealed_row = 0;
        self.aim.start_again();
    }
}
