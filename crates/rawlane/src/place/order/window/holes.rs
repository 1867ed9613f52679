//! Positions that are sealed without a packet: whose loss they are, and what stands for them.

use std::ops::Range;

use super::{Cursor, Window};
use crate::place::account::{Ledger, OpenGaps};
use crate::place::packet::Times;

impl Window {
    /// Seals some of the holes from `position` on, before `end`, and gives the position after them.
    ///
    /// A row is delivered whole or not at all, so only whole rows can be left unfilled.
    pub(super) fn seal_holes(&mut self, position: u64, end: u64, ledger: &mut Ledger) -> u64 {
        let span = self.span;
        let row_start = |position: u64| span.row(position) * span.width;
        let row = row_start(position)..row_start(position) + span.width;
        let next_in_row = self.store.first_present(position + 1, row.end);
        let mut ends_in_row = self.frame_ends.range(row.clone());
        let (holes_end, is_filled) = if position > row.start || next_in_row.is_some() {
            self.store.output.end_gap(ledger);
            (next_in_row.unwrap_or(row.end), true)
        } else if ends_in_row.any(|&from| self.starts_frame(from)) {
            // A frame with no data has used up a number, and is no part of the output.
            self.deliver_until(position, ledger);
            self.store.output.end_gap(ledger);
            self.span.first = row.end.min(end);
            return self.span.first;
        } else {
            let output = &self.store.output;
            let in_sight = position.saturating_add(output.max_filled_gap());
            let in_sight = in_sight.min(span.highest) + 1;
            let gap_end = self.store.first_present(position, end.max(in_sight));
            let is_short = gap_end.is_some_and(|at| at < in_sight);
            let next_frame_end = self.frame_ends.range(row.end..).next().copied();
            let holes_end = gap_end.into_iter().chain(next_frame_end).min();
            let is_filled = is_short && !output.is_in_unfilled_gap();
            (holes_end.map_or(end, row_start), is_filled)
        };
        let holes = position..holes_end.min(end);
        self.lose(span.origin, holes.clone(), true, ledger);
        self.size_lost_ends(holes.clone());
        if !is_filled {
            self.deliver_until(position, ledger);
            (self.store.output).leave_unfilled(span.key(position), holes.end - position);
            self.span.first = holes.end;
        }
        holes.end
    }

    /// Gives empty payloads to the slots past the end of smaller frames, up to `end`, so that no fill
    /// is written there.
    pub(super) fn empty_past_ends(&mut self, end: u64) {
        let (parts, store) = (self.grid.parts as u64, &mut self.store);
        for &from in self.frame_ends.range(self.span.first..end) {
            if from.is_multiple_of(parts) || !store.output.joins_frames() {
                continue;
            }
            for position in from..from.next_multiple_of(parts).min(end) {
                if let Some(homes) = store.homes(position).filter(|_| !store.has(position)) {
                    store.put(homes, (&[], &[]), (0, true), None, Times::all(0));
                    store.output.has_odd_sizes = true;
                }
            }
        }
    }

    /// The first of the source's places that is past its highest packet and has not been given up.
    pub(in crate::place) fn next_of(&self, source: usize) -> Cursor {
        let (span, parts) = (&self.span, self.grid.parts as u64);
        let count = self
            .source_highest
            .get(source)
            .map_or(span.highest + 1, |&count| {
                count.max(span.row(span.first) * parts)
            });
        self.after(Cursor::default(), count as usize)
    }

    /// Tells of the gaps that a packet has opened or filled. `next` was its source's before it came.
    #[cold]
    pub(in crate::place) fn announce(
        &self,
        source: usize,
        (next, at): (Cursor, Cursor),
        gaps: &mut OpenGaps,
    ) {
        let (span, parts) = (&self.span, self.grid.parts);
        let key = |at: Cursor| {
            self.grid
                .packet_key(span.origin.wrapping_add(at.row), at.part)
        };
        let mut from = next;
        if at > next {
            let frame = self.position_at(source, Cursor { part: 0, ..next });
            for &end in self.frame_ends.range(frame..self.position_at(source, at)) {
                let (row, cell) = (span.row(end), (end % span.width) as usize);
                if cell / parts == source && row < at.row {
                    let end = Cursor {
                        row,
                        part: cell % parts,
                    }
                    .max(from);
                    gaps.open(source, key(from), end.keys_since(from, parts));
                    from = Cursor {
                        row: row + 1,
                        part: 0,
                    };
                }
            }
            gaps.open(source, key(from), at.keys_since(from, parts));
        }
        gaps.fill(source, key(at), 1);
    }

    fn starts_frame(&self, position: u64) -> bool {
        position.is_multiple_of(self.grid.parts as u64)
    }

    /// Counts positions as lost, from the row whose key is `origin`. If frames `may_end_early`,
    /// what lies past such an end is not lost. The caller stops before a later row that has one.
    pub(super) fn lose(
        &self,
        origin: u64,
        holes: Range<u64>,
        may_end_early: bool,
        ledger: &mut Ledger,
    ) {
        let (width, parts) = (self.grid.width(), self.grid.parts as u64);
        let end_in = |range: Range<u64>| {
            self.frame_ends
                .range(range)
                .next()
                .filter(|_| may_end_early)
        };
        let mut at = holes.start;
        while at < holes.end {
            let (key, cell) = (origin.wrapping_add(at / width), at % width);
            let rows = (holes.end - at) / width;
            if cell == 0 && rows > 0 && end_in(at..at + width).is_none() {
                let key = self.grid.packet_key(key, 0);
                (0..self.grid.sources)
                    .for_each(|source| self.lose_keys(source, key, rows * parts, ledger));
                self.doubt_sizes(at..at + rows * width, may_end_early, ledger);
                at += rows * width;
                continue;
            }
            let frame = at - cell % parts..(at - cell % parts).saturating_add(parts);
            let is_empty = || self.store.first_present(frame.start, frame.end).is_none();
            let early_end = end_in(frame.clone()).filter(|&&from| from > frame.start || is_empty());
            let lost_until = holes.end.min(*early_end.unwrap_or(&frame.end));
            if lost_until > at {
                let key = self.grid.packet_key(key, (cell % parts) as usize);
                self.lose_keys((cell / parts) as usize, key, lost_until - at, ledger);
                if lost_until == *early_end.unwrap_or(&frame.end) {
                    self.doubt_sizes(frame.clone(), may_end_early, ledger);
                }
            }
            at = frame.end;
        }
    }

    /// Those below the source's floor belong to the last segment.
    #[inline]
    fn lose_keys(&self, source: usize, key: u64, len: u64, ledger: &mut Ledger) {
        let floor = self.floors.get(source).map_or(key, |&row| {
            self.grid.packet_key(self.span.origin.wrapping_add(row), 0)
        });
        let below = len.min((floor.wrapping_sub(key) as i64).max(0) as u64);
        if below > 0 {
            ledger.note_beginning(self.store.output.segment_number(), source, floor);
        }
        if below < len {
            ledger
                .gaps
                .lose(source, key.wrapping_add(below), len - below);
        }
    }

    /// Tells the gaps that these positions have their packets.
    #[inline]
    pub(super) fn end_gaps(&self, present: Range<u64>, ledger: &mut Ledger) {
        let times = (
            self.store.time(present.start),
            self.store.time(present.end - 1),
        );
        let (sources, parts) = (self.grid.sources as u64, self.grid.parts as u64);
        let frames = present.start / parts..=(present.end - 1) / parts;
        let telling = if ledger.gaps.has_open() { sources } else { 1 };
        for frame in frames.take(telling as usize) {
            ledger
                .gaps
                .pass((frame % sources) as usize, times.0, times.1);
        }
    }
}
