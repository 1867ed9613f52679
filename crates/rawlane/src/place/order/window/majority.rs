//! Where most sources are. A few that count faster, or whose clock is ahead, must not take the window
//! away from those.

use super::Window;
use crate::place::packet::PacketId;
use crate::queue::MOST_LENT;

#[derive(Debug)]
pub(super) struct Majority {
    /// The row at which it is looked for again. Runs stop short of the row that is too far ahead.
    pub look_at: u64,
    /// The last look's middle source, its count, and by how many rows a few others led it.
    witness: Option<(usize, u64, u64)>,
    /// When it was last seen to go on behind those, in packets, and by how many rows.
    trailed: Option<(u64, u64)>,
    refused: u64,
    /// Counts and their sources.
    scratch: Vec<(u64, usize)>,
}

impl Majority {
    pub(super) fn new(sources: usize) -> Self {
        Self {
            look_at: if sources > 2 { 0 } else { u64::MAX },
            witness: None,
            trailed: None,
            refused: 0,
            scratch: Vec::with_capacity(sources),
        }
    }

    /// Rows are numbered anew.
    pub(super) fn forget(&mut self) {
        if self.look_at < u64::MAX {
            (self.look_at, self.witness, self.trailed) = (0, None, None);
        }
    }
}

/// Most sources, which have lately been seen to go on behind a few others.
struct Trail {
    lead: u64,
    /// The rows of their next packets.
    lowest: u64,
    highest: u64,
}

impl Window {
    /// Whether a run may begin in this row.
    #[inline(always)]
    pub(super) fn may_run(&mut self, row: u64) -> bool {
        row < self.majority.look_at || {
            self.limit(row);
            row < self.majority.look_at
        }
    }

    /// Whether a packet in this row would leave most sources' next ones out of the window.
    #[cold]
    pub(super) fn runs_away(&mut self, row: u64) -> bool {
        let is_too_far = self.limit(row).is_some_and(|limit| row >= limit);
        self.majority.refused += u64::from(is_too_far);
        is_too_far
    }

    /// The first row that is too far ahead, as seen from this one. A lead that only comes of an
    /// outage sets none, and neither do sources that have stopped.
    #[cold]
    fn limit(&mut self, row: u64) -> Option<u64> {
        let window = self.counter.window;
        let trail = self.find_trail(row.max(self.span.top_row), window / 8);
        let limit =
            (trail.filter(|trail| trail.lead > window / 2)).map(|trail| trail.lowest + window + 1);
        let slack = (window / 8).min(MOST_LENT as u64);
        let before_limit = limit.map_or(u64::MAX, |limit| limit - slack);
        self.majority.look_at = before_limit.min(row + window / 8 + 1);
        limit
    }

    /// Sources that are no more than `spread` rows from the middle one count as with it.
    fn find_trail(&mut self, top: u64, spread: u64) -> Option<Trail> {
        let (parts, window) = (self.grid.parts as u64, self.counter.window);
        let (counts, own) = (&self.source_highest, &mut self.majority);
        let (now, lead_over) = (self.advances + own.refused, |count: u64| {
            top.saturating_sub(count / parts)
        });
        if let Some((source, count, lead)) = own.witness.take()
            && counts[source] > count
        {
            own.trailed = Some((now, lead.min(lead_over(counts[source]))));
        }
        own.scratch.clear();
        let heard = counts[..self.grid.sources].iter().copied().zip(0..);
        own.scratch.extend(heard.filter(|&(count, _)| count > 0));
        let middle = own.scratch.len().checked_sub(1)?.div_ceil(2);
        let (count, source) = *own.scratch.select_nth_unstable(middle).1;
        let (row, lead) = (count / parts, lead_over(count));
        let rows = own.scratch.iter().map(|&(count, _)| count / parts);
        let within = |reach| rows.clone().filter(move |one| one.abs_diff(row) <= reach);
        // Sources that stopped long ago may make a slow one the middle.
        let is_most = || {
            let ahead = rows.clone().filter(|&one| one > row + lead / 2);
            within(lead / 2).count() > ahead.count()
        };
        (lead > least_lead(window) && is_most()).then_some(())?;
        own.witness = Some((source, count, lead));
        let (then, lead) = own.trailed?;
        (now - then < window * parts / 4).then_some(Trail {
            lead,
            lowest: within(spread).min()?,
            highest: within(spread).max()?,
        })
    }

    /// The first row that none of these sources has come to, if they are most, and the others have
    /// gone well past it.
    pub(in crate::place) fn first_row_past(&self, sources: &[bool]) -> Option<PacketId> {
        let counts = (self.source_highest.iter().zip(sources)).filter(|&(_, &is_one)| is_one);
        (2 * counts.clone().count() > self.grid.sources && self.wanted.is_none()).then_some(())?;
        let row = (counts.max()?.0).div_ceil(self.grid.parts as u64);
        let (rows, window) = (self.span.top_row.checked_sub(row)?, self.counter.window);
        (least_lead(window)..=window)
            .contains(&rows)
            .then(|| PacketId {
                key: (self.span.origin).wrapping_add(row.max(self.span.row(self.span.first))),
                ..PacketId::default()
            })
    }

    /// At the stream's end: the first of the rows that only a few sources have come to, because they
    /// were ahead all along. The others have not lost those.
    pub(in crate::place) fn first_row_of_a_few(&mut self) -> Option<PacketId> {
        (self.grid.sources > 2 && self.grid.parts == 1 && self.wanted.is_none()).then_some(())?;
        let (top, least) = (self.span.top_row, least_lead(self.counter.window));
        let trail = self.find_trail(top, least)?;
        let rows = top.checked_sub(trail.highest)?;
        let is_open = trail.highest * self.span.width >= self.span.first;
        (is_open && trail.lead > least && rows <= 2 * trail.lead).then(|| PacketId {
            key: self.span.origin.wrapping_add(trail.highest),
            ..PacketId::default()
        })
    }
}

/// A source that is no more rows ahead is in step with the others.
fn least_lead(window: u64) -> u64 {
    (window / 32).max(window.min(16) / 2)
}
