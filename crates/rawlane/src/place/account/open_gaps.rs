//! The gaps that may yet be filled, for a user who wants to hear of them at once.

use std::collections::VecDeque;

/// What has become of some missing keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GapState {
    /// A later key has come, or a heartbeat. Each of them is either filled or given up later.
    Opened,
    /// They have come after all, or have turned out never to have been sent.
    Filled,
    /// They are waited for no longer, and are lost.
    GivenUp,
}

/// News of a run of one source's keys. A gap may be filled and given up in parts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct GapEvent {
    /// What has become of them.
    pub state: GapState,
    /// The first key.
    pub key: u64,
    /// How many keys.
    pub len: u64,
    /// An index into [`Report::sources`](crate::Report::sources), or 0.
    pub source: usize,
}

pub(crate) type GapEventHook = Box<dyn FnMut(GapEvent) + Send>;

/// So many are open in all before their lists grow.
const USUAL: usize = 4096;

pub(in crate::place) struct OpenGaps {
    hook: GapEventHook,
    /// For each source of a row: its index in the report, and each gap's key and length in key order.
    columns: Vec<(usize, VecDeque<(u64, u64)>)>,
}

/// Keys may wrap.
fn distance(from: u64, to: u64) -> i64 {
    to.wrapping_sub(from) as i64
}

impl OpenGaps {
    pub(in crate::place) fn new(
        hook: GapEventHook,
        sources: impl ExactSizeIterator<Item = usize>,
    ) -> Self {
        let mut gaps = Self {
            hook,
            columns: Vec::new(),
        };
        gaps.set_sources(sources);
        gaps
    }

    pub(super) fn set_sources(&mut self, row: impl ExactSizeIterator<Item = usize>) {
        let room = USUAL / row.len().max(1);
        self.columns = (row.map(|listed_as| (listed_as, VecDeque::with_capacity(room)))).collect();
    }

    fn tell(&mut self, state: GapState, source: usize, (key, len): (u64, u64)) {
        let source = self.columns[source].0;
        (self.hook)(GapEvent {
            state,
            key,
            len,
            source,
        });
    }

    /// The index of the first gap that ends after this key.
    fn first_past(&self, source: usize, key: u64) -> usize {
        let is_before = |&(start, len): &(u64, u64)| distance(start.wrapping_add(len), key) >= 0;
        self.columns[source].1.partition_point(is_before)
    }

    /// Opens those of the keys that are not open yet.
    pub(in crate::place) fn open(&mut self, source: usize, mut key: u64, mut len: u64) {
        let mut index = self.first_past(source, key);
        while len > 0 {
            let next = self.columns[source].1.get(index).copied();
            let step = match next.map(|(start, own)| (distance(key, start), own)) {
                Some((before @ ..=0, own)) => own.saturating_add_signed(before).clamp(1, len),
                later => {
                    let new = later.map_or(len, |(before, _)| len.min(before as u64));
                    self.columns[source].1.insert(index, (key, new));
                    self.tell(GapState::Opened, source, (key, new));
                    new
                }
            };
            (key, len, index) = (key.wrapping_add(step), len - step, index + 1);
        }
    }

    pub(in crate::place) fn fill(&mut self, source: usize, key: u64, len: u64) {
        self.close(GapState::Filled, source, (key, len));
    }

    /// What is still open before them has been passed with no loss, as past a frame's end.
    pub(super) fn give_up(&mut self, source: usize, key: u64, len: u64) {
        self.open(source, key, len);
        if let Some(&(first, _)) = self.columns[source].1.front() {
            self.fill(source, first, distance(first, key).max(0) as u64);
        }
        self.close(GapState::GivenUp, source, (key, len));
    }

    /// The count has ended, and all its loss has been given up.
    pub(super) fn close_all(&mut self) {
        for source in 0..self.columns.len() {
            while let Some(gap) = self.columns[source].1.pop_front() {
                self.tell(GapState::Filled, source, gap);
            }
        }
    }

    fn close(&mut self, state: GapState, source: usize, (key, len): (u64, u64)) {
        let mut index = self.first_past(source, key);
        while let Some(&(start, own)) = self.columns[source].1.get(index) {
            let offset = distance(key, start);
            let (before, into) = (offset.min(0).unsigned_abs(), offset.max(0) as u64);
            if into >= len || before >= own {
                return;
            }
            let (from, closed) = (start.wrapping_add(before), (own - before).min(len - into));
            let gaps = &mut self.columns[source].1;
            gaps.remove(index);
            let after = (from.wrapping_add(closed), own - before - closed);
            for rest in [(start, before), after]
                .into_iter()
                .filter(|rest| rest.1 > 0)
            {
                gaps.insert(index, rest);
                index += 1;
            }
            self.tell(state, source, (from, closed));
        }
    }
}
