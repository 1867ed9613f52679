//! Which of an interface's queues to read next.
//!
//! Frames have no times, so backlogs are worked off in proportion. That keeps steady senders in
//! step, however unevenly the card has spread them.

/// The frames in one round of all queues, and so the most that one queue runs ahead.
const ROUND: usize = 256;

/// In descriptors.
#[derive(Clone, Copy, Default)]
struct Backlog {
    whole: usize,
    left: usize,
}

pub(super) struct Turns {
    backlogs: Vec<Backlog>,
    total: usize,
}

impl Turns {
    pub(super) fn new(queues: usize) -> Self {
        Self {
            backlogs: vec![Backlog::default(); queues],
            total: 0,
        }
    }

    /// The queue that is furthest behind, and how many frames to take from it at most.
    #[inline]
    pub(super) fn next(&mut self, waiting: impl Fn(usize) -> usize) -> Option<(usize, usize)> {
        if self.backlogs.iter().all(|backlog| backlog.left == 0) {
            self.total = 0;
            for (queue, backlog) in self.backlogs.iter_mut().enumerate() {
                let whole = waiting(queue);
                (*backlog, self.total) = (Backlog { whole, left: whole }, self.total + whole);
            }
        }
        let unread = self.backlogs.iter().enumerate();
        let (queue, backlog) = (unread.filter(|(_, backlog)| backlog.left > 0))
            .max_by(|(_, a), (_, b)| (a.left * b.whole).cmp(&(b.left * a.whole)))?;
        Some((queue, (backlog.whole * ROUND).div_ceil(self.total)))
    }

    /// A queue that gave nothing has been emptied by other means.
    #[inline]
    pub(super) fn note_taken(&mut self, queue: usize, descriptors: usize) {
        let left = &mut self.backlogs[queue].left;
        *left = left.saturating_sub(descriptors) * usize::from(descriptors > 0);
    }
}
