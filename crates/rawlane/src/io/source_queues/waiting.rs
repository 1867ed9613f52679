//! New queues. Each waits until the shared queue has given what came of its source before.
//!
//! If it were read sooner, those packets could be late. If it waited until the shared queue was
//! empty, which under load it never is, its own would be.

use super::own::Entry;
use crate::queue::{MAX_DEPTH, Planner, SourceQueue, Standing};

struct New<Q> {
    entry: Box<Entry<Q>>,
    /// Once it has a rule: how many packets of the shared queue may still be older than its own.
    older: Option<usize>,
    /// Where its source and the stream were when that last moved, and what `older` was.
    moved: Option<(Standing, usize)>,
}

pub(super) struct Waiting<Q>(Vec<New<Q>>);

impl<Q: SourceQueue> Waiting<Q> {
    pub(super) fn new() -> Self {
        Self(Vec::new())
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// It has no rule yet.
    pub(super) fn push(&mut self, entry: Box<Entry<Q>>) {
        self.0.push(New {
            entry,
            older: None,
            moved: None,
        });
    }

    /// A packet may show a rule long before the thread that makes them says that `all` are there.
    #[inline]
    pub(super) fn note_rules(&mut self, all: bool) {
        for new in &mut self.0 {
            if new.older.is_none() && (all || new.entry.is_ready()) {
                new.older = Some(MAX_DEPTH);
            }
        }
    }

    /// Whether any waits for the shared queue to be read.
    #[inline]
    pub(super) fn has_rules(&self) -> bool {
        self.0.iter().any(|new| new.older.is_some())
    }

    #[inline]
    pub(super) fn note_shared(&mut self, packets: usize) {
        for older in self.0.iter_mut().flat_map(|new| &mut new.older) {
            *older = older.saturating_sub(packets);
        }
    }

    /// A source that stands still, while the stream and the shared queue go on, has no more there.
    #[inline]
    pub(super) fn note_standings(&mut self, planner: &mut impl Planner) {
        for New {
            entry,
            older,
            moved,
        } in &mut self.0
        {
            let (Some(older), Some(now)) = (older, planner.standing(entry.number())) else {
                continue;
            };
            moved.take_if(|(then, _)| then.count != now.count);
            let (then, older_then) = *moved.get_or_insert((now, *older));
            if now.highest > then.highest + entry.ring.lead as u64 / 2
                && older_then - *older > entry.ring.turn + 2 * entry.ring.sources
            {
                *older = 0;
            }
        }
    }

    #[inline]
    pub(super) fn pop_due(&mut self) -> Option<Box<Entry<Q>>> {
        let due = self.0.iter().position(|new| new.older == Some(0))?;
        Some(self.0.remove(due).entry)
    }
}
