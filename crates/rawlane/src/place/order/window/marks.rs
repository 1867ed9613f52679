//! Places at which something is due: the start and the stop that the user gave, and changes of
//! context. They are looked for just before rows are sealed, when the packets are in order.
//!
//! Here rows are counted from the first that is not sealed, an outage's included.

use super::Window;
use crate::format::Part;
use crate::place::account::{Change, Ledger, Mark, Next, SegmentCause, Warning};

impl Window {
    /// Acts on the marks before the position `until`, to which the caller then seals.
    #[cold]
    pub(super) fn pass_marks(&mut self, until: u64, ledger: &mut Ledger) {
        let until = until.min(self.span.top());
        if let Some(start) = ledger.scan.start {
            self.pass_start(start, until, ledger);
        }
        if let Some(stop) = ledger.scan.stop {
            let reached = self.time(self.span.highest, self.is_dated());
            ledger.scan.reached = reached.or(ledger.scan.reached);
            if let Some(rows) = self
                .rows_before(stop, true)
                .filter(|_| ledger.scan.start.is_none())
            {
                let wanted = rows.saturating_mul(self.span.width);
                self.wanted = Some(self.wanted.map_or(wanted, |limit| limit.min(wanted)));
                ledger.scan.stop = None;
            }
        }
        for change in &mut ledger.contexts.changes {
            if let Next::Row(rows) = change.next {
                change.next = Next::Key(self.first_unsealed_key().wrapping_add(rows));
            }
        }
        while let Some(rows) =
            (ledger.contexts.changes.front()).and_then(|one| self.rows_before_change(one))
            && let position = self.position_after(rows)
            && position < until.min(self.end())
        {
            self.change_context(position, ledger);
        }
    }

    fn pass_start(&mut self, start: Mark, until: u64, ledger: &mut Ledger) {
        let rows = self.rows_before(start, false);
        if let Some(rows) = rows.filter(|&rows| self.position_after(rows) <= until) {
            self.pass_over(rows, ledger);
            if let Some(key) = self.key_at(start, false).filter(|_| self.sealed_rows == 0) {
                self.reach_back_to(key, ledger);
            }
            (ledger.scan.start, self.wanted) = (None, ledger.limit);
        } else {
            let rows = self.span.row(until.saturating_sub(self.span.first));
            self.pass_over(self.span.outage_rows().saturating_add(rows), ledger);
        }
    }

    /// If the count has begun just after the start, the rows between were lost.
    fn reach_back_to(&mut self, key: u64, ledger: &mut Ledger) {
        let first = self.first_unsealed_key();
        match first.saturating_sub(key) {
            0 => {}
            rows if rows <= self.counter.window => self.span.outage_from = Some(key),
            rows => {
                let first_key = self.grid.packet_key(first, 0);
                let keys = rows.saturating_mul(self.span.width);
                ledger.leave_uncovered(keys, Warning::PastStart { first_key });
            }
        }
    }

    /// Once all has been sealed: how many positions the stream has left before a stop.
    pub(in crate::place) fn keys_until(&self, stop: Mark) -> u64 {
        let rows =
            (self.key_at(stop, true)).map(|key| key.saturating_sub(self.first_unsealed_key()));
        rows.unwrap_or(0).saturating_mul(self.span.width)
    }

    /// A key within a frame leaves that frame whole. Arrivals do not tell when a key was due.
    fn key_at(&self, mark: Mark, is_stop: bool) -> Option<u64> {
        let parts = self.grid.parts as u64;
        match mark {
            Mark::Key(key) if is_stop => Some(key.div_ceil(parts)),
            Mark::Key(key) => Some(key / parts),
            Mark::Time(time) => {
                let clock = self.store.output.clock.filter(|_| self.is_dated())?;
                let rows = clock.rows_until(time)?;
                Some(clock.key.saturating_add_signed(rows))
            }
        }
    }

    /// Leaves rows out of the stream and of its account.
    fn pass_over(&mut self, rows: u64, ledger: &mut Ledger) {
        let (end, of_outage) = (self.position_after(rows), rows.min(self.span.outage_rows()));
        self.forget(self.span.first..end, ledger);
        self.span.outage_from = (self.span.outage_from)
            .filter(|_| rows < self.span.outage_rows())
            .map(|from| from.wrapping_add(of_outage));
        (self.span.first, self.span.is_anchored) = (end, true);
        self.sealed_rows = self.sealed_rows.saturating_add(rows);
        self.store.discard_before(end);
        if rows > 0 {
            self.store.output.jump_time = self.store.time(end);
        }
    }

    fn change_context(&mut self, position: u64, ledger: &mut Ledger) {
        let segment = ledger.contexts.divides().then(|| {
            self.seal_to(position, ledger);
            ledger.gaps.close_all();
            ledger.publish_context();
            let segment = (self.store.output).begin_segment(SegmentCause::Context, ledger);
            let output_time = self.store.output.jump_time;
            self.store.output.jump_time = self.store.time(position).max(output_time);
            segment.number
        });
        ledger.contexts.apply(segment);
    }

    fn first_unsealed_key(&self) -> u64 {
        (self.span.outage_from).unwrap_or_else(|| self.span.key(self.span.first))
    }

    /// A row of an outage has the position of the first one after it.
    fn position_after(&self, rows: u64) -> u64 {
        self.span.first + rows.saturating_sub(self.span.outage_rows()) * self.span.width
    }

    fn rows_to(&self, position: u64) -> u64 {
        self.span
            .key(position)
            .wrapping_sub(self.first_unsealed_key())
    }

    /// `None` if the stream has not come so far.
    fn rows_before(&self, mark: Mark, is_stop: bool) -> Option<u64> {
        if let Mark::Time(time) = mark {
            return self.rows_before_time(time, self.is_dated());
        }
        let key = self.key_at(mark, is_stop)?;
        let rows = key.saturating_sub(self.first_unsealed_key());
        (rows <= self.rows_to(self.span.top())).then_some(rows)
    }

    fn rows_before_change(&self, change: &Change) -> Option<u64> {
        let clock = self.store.output.clock;
        let is_exact = clock.is_some_and(|clock| matches!(clock.time.part, Part::Picoseconds(_)));
        let believed = || {
            let oldest = self.store.first_present(self.span.first, self.span.top())?;
            let oldest = self.time(oldest, true)?;
            // A count may end with lost packets.
            change.believed_time(oldest, self.time(self.span.highest, true).unwrap_or(oldest))
        };
        if let Some(time) = is_exact.then(believed).flatten() {
            return self.rows_before_time(time, true);
        }
        let Next::Key(key) = change.next else {
            return None;
        };
        let rows = (key.wrapping_sub(self.first_unsealed_key()) as i64).max(0) as u64;
        (rows <= self.rows_to(self.span.top())).then_some(rows)
    }

    fn rows_before_time(&self, time: u64, is_own: bool) -> Option<u64> {
        if self
            .time(self.span.highest, is_own)
            .is_some_and(|newest| newest < time)
        {
            return None;
        }
        let (mut position, mut lost_from) = (self.span.first, 0);
        let found = loop {
            position = self.store.first_present(position, self.span.top())?;
            if self.time(position, is_own).is_some_and(|own| own >= time) {
                break self.rows_to(position);
            }
            lost_from = self.rows_to(position) + 1;
            position = (self.span.row(position) + 1) * self.span.width;
        };
        // The clock tells which of the lost rows before it were due by then.
        let clock = self.store.output.clock.filter(|_| is_own);
        let due = clock.and_then(|clock| {
            let own = clock.key.wrapping_sub(self.first_unsealed_key()) as i64;
            Some(own.saturating_add(clock.rows_until(time)?).max(0) as u64)
        });
        Some(due.map_or(found, |due| due.max(lost_from).min(found)))
    }

    fn is_dated(&self) -> bool {
        self.store
            .output
            .clock
            .is_some_and(|clock| clock.time.is_dated)
    }

    /// Of a packet that is not sealed yet: by the stream's own clock, or when it came.
    fn time(&self, position: u64, is_own: bool) -> Option<u64> {
        (position >= self.span.first).then_some(())?;
        match is_own {
            true => Some(
                self.store
                    .output
                    .clock?
                    .read(self.store.head(position)?.time()?),
            ),
            false => Some(self.store.time(position)).filter(|&time| time > 0),
        }
    }
}
