//! A completion queue, through either data path.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::card::Card;
use super::clock::Clock;
use super::mlx5::CompletionRing;
use super::objects::{CompletionQueue, CompletionSpec, Events};
use super::plain::Poller;
use crate::error::Result;
use crate::host::tuned;
use crate::memory::Summary;
use crate::queue::{Completion, MAX_BATCH, Peeked};

/// The cause of a reset after [`Completions::has_overrun`].
pub(crate) const OVERRUN: &str = "its completion queue overran";

enum Path {
    Mlx5(CompletionRing),
    Verbs(Poller),
}

pub(crate) struct Completions {
    path: Path,
    /// How many the last skim or scan consumed, unless they have been released.
    last_count: usize,
    /// Room for theirs, if the queue has timestamps.
    times: Box<[u64]>,
    queue: Arc<CompletionQueue>,
}

impl Card {
    /// Whether its completions can say when each packet came, by the wall clock.
    pub(crate) fn has_clock(&self) -> bool {
        let spec = CompletionSpec {
            timestamps: true,
            ..CompletionSpec::plain(1)
        };
        let queue =
            Events::new(&self.context).and_then(|events| CompletionQueue::new(&events, spec));
        queue.is_ok() && Clock::now(&self.context).is_ok()
    }
}

impl Completions {
    pub(crate) fn new(events: &Arc<Events>, spec: CompletionSpec) -> Result<Self> {
        let record = Arc::clone(&events.compression);
        let compression = spec.compression.filter(|_| !record.has_failed());
        let queue = CompletionQueue::new(
            events,
            CompletionSpec {
                compression,
                ..spec
            },
        )?;
        let compression = compression.filter(|_| queue.is_compressed);
        let path = match events.context.mlx5 {
            Some(_) => {
                let (memory, avx2) = (queue.memory()?, events.context.abilities.tunings.avx2);
                // SAFETY: the queue is new, and is kept for as long as the ring.
                Path::Mlx5(unsafe { CompletionRing::new(memory, compression, record, avx2) })
            }
            None => Path::Verbs(Poller::new(&queue, spec.timestamps)),
        };
        Ok(Self {
            path,
            last_count: 0,
            times: vec![0; if spec.timestamps { MAX_BATCH } else { 0 }].into(),
            queue,
        })
    }

    pub(crate) fn queue(&self) -> &Arc<CompletionQueue> {
        &self.queue
    }

    /// The next completion, which stays.
    #[inline(always)]
    pub(crate) fn peek(&mut self) -> Option<Completion> {
        match &mut self.path {
            Path::Mlx5(ring) => ring.peek(),
            Path::Verbs(poller) => poller.peek(),
        }
    }

    /// As much of that as is quick to tell, if it is of sound UDP.
    #[inline(always)]
    pub(crate) fn peek_sound(&self) -> Peeked<Summary> {
        match &self.path {
            Path::Mlx5(ring) => ring.peek_sound(),
            Path::Verbs(_) => Peeked::Unknown,
        }
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Completion> {
        let mut popped = None;
        self.scan(1, |completion| popped.replace(*completion).is_none());
        popped
    }

    /// Consumes up to `most` completions, for as long as `accept` does, and tells how many. It may
    /// stop early, but not before the first.
    #[inline(always)]
    pub(crate) fn scan(&mut self, most: usize, accept: impl FnMut(&Completion) -> bool) -> usize {
        self.last_count = match &mut self.path {
            Path::Mlx5(ring) => ring.scan(most, accept),
            Path::Verbs(poller) => poller.scan(most, accept),
        };
        self.last_count
    }

    /// Shows `take` the successes at the front, up to `most` and a batch, and consumes as many as
    /// it says. Like `scan` it may stop early, and it is faster.
    #[inline(always)]
    pub(crate) fn skim(&mut self, most: usize, take: impl FnOnce(&[Summary]) -> usize) -> usize {
        self.last_count = match &mut self.path {
            Path::Mlx5(ring) => ring.skim(most, take),
            Path::Verbs(poller) => poller.skim(most, take),
        };
        self.last_count
    }

    /// When the card received the packets of the last skim, scan or pop, in nanoseconds since 1970.
    /// There are none without timestamps, for more than a batch, or after a release.
    #[inline(never)]
    pub(crate) fn last_times(&mut self) -> Result<&[u64]> {
        let Some(times @ [_, ..]) = self.times.get_mut(..self.last_count) else {
            return Ok(&[]);
        };
        let context = self.queue.context();
        match (&self.path, Clock::now(context)?) {
            (Path::Mlx5(ring), clock) => tuned(
                context.abilities.tunings.avx2,
                // SAFETY: a release clears `last_count`.
                #[inline(always)]
                || unsafe { ring.last_times(times, move |time| clock.nanoseconds(time)) },
            ),
            (Path::Verbs(poller), _) => times.copy_from_slice(poller.last_times()),
        }
        Ok(times)
    }

    /// Gives the card the consumed entries back. Call it before posting what will need them.
    #[inline]
    pub(crate) fn release(&mut self) {
        self.last_count = 0;
        if let Path::Mlx5(ring) = &mut self.path {
            ring.release();
        }
    }

    /// Removes the waiting completions that `doomed` picks, of a queue that has been reset or
    /// destroyed. The others keep their order.
    pub(crate) fn purge(&mut self, doomed: impl FnMut(&Completion) -> bool) {
        self.last_count = 0;
        match &mut self.path {
            Path::Mlx5(ring) => ring.purge(doomed),
            Path::Verbs(poller) => poller.purge(doomed),
        }
    }

    /// Whether the card found the queue full. It and its queues are then dead for good. This is as
    /// of the last events read.
    #[inline]
    pub(crate) fn has_overrun(&self) -> bool {
        self.queue.state.has_overrun.load(Relaxed)
    }

    /// Asks for an event at the next completion. `false` if one is waiting already.
    pub(crate) fn arm(&mut self) -> Result<bool> {
        let state = &self.queue.state;
        if !state.is_armed.swap(true, Relaxed) {
            match &mut self.path {
                Path::Mlx5(ring) => ring.arm(state.events.load(Relaxed)),
                Path::Verbs(poller) => poller.arm()?,
            }
        }
        // One that came just before the arming need not raise an event.
        Ok(self.peek().is_none() && !self.has_overrun())
    }
}
