//! A completion queue, through either data path.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::Result;
use crate::backend::mlx5::CompletionRing;
use crate::backend::plain_verbs::Poller;
use crate::backend::verbs::{CompletionQueue, CompletionSpec, Events};
use crate::memory::Summary;

/// The cause of a reset after [`Completions::has_overrun`].
pub(crate) const OVERRUN: &str = "its completion queue overran";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Done,
    /// The frame did not fit. A ConnectX's receive queue carries on with the next descriptor.
    TooLong,
    /// A key or an address was wrong. This stops the queue, like the next.
    Forbidden,
    Failed,
    /// The queue had been stopped.
    Flushed,
}

/// What the card says of one descriptor. Fields that a caller leaves alone cost nothing.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Completion {
    pub status: Status,
    /// A received frame's length. A striding queue packs more into it.
    pub byte_count: u32,
    /// Whether the card found the frame's IP and UDP checksums good.
    pub is_sound_udp: bool,
    /// Which of the queues that share the completion queue it is of.
    pub queue: u32,
    /// The descriptor's number. Of an mlx5 send, that of its first block.
    pub index: u16,
    /// For a [`super::Clock`] to read.
    pub time: u64,
    /// Of an error: the card's code and the vendor's.
    pub codes: [u32; 2],
}

/// The most completions in a [`Completions::skim`].
const SKIM: usize = 64;

impl Completion {
    #[inline(always)]
    pub(crate) fn summary(&self) -> Summary {
        Summary::new(self.byte_count, self.is_sound_udp)
    }

    /// Why the card stopped, for a message.
    #[cold]
    pub(crate) fn cause(&self) -> String {
        let cause = match self.status {
            Status::Done => "it completed a descriptor that was not due",
            Status::TooLong => "a frame had a wrong length",
            Status::Forbidden => "it was refused access to memory",
            Status::Failed => "it met an error",
            Status::Flushed => "the queue had been put in the error state",
        };
        let [code, vendor_code] = self.codes;
        format!(
            "{cause} (descriptor {}, code {code:#04x}, vendor code {vendor_code:#04x})",
            self.index
        )
    }
}

enum Path {
    Mlx5(CompletionRing),
    Verbs(Poller),
}

pub(crate) struct Completions {
    path: Path,
    summaries: Box<[Summary; SKIM]>,
    queue: Arc<CompletionQueue>,
}

impl Completions {
    pub(crate) fn new(events: &Arc<Events>, spec: CompletionSpec) -> Result<Self> {
        let queue = CompletionQueue::new(events, spec)?;
        let path = match events.context.mlx5 {
            Some(_) => {
                let (memory, avx2) = (queue.memory()?, events.context.abilities.tunings.avx2);
                // SAFETY: the queue is new, and is kept for as long as the ring.
                Path::Mlx5(unsafe { CompletionRing::new(memory, avx2) })
            }
            None => Path::Verbs(Poller::new(&queue, spec.timestamps)),
        };
        Ok(Self {
            path,
            summaries: Box::new([Summary::new(0, false); SKIM]),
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
        match &mut self.path {
            Path::Mlx5(ring) => ring.scan(most, accept),
            Path::Verbs(poller) => poller.scan(most, accept),
        }
    }

    /// Shows `take` up to `most` of the successes at the front, and consumes as many as it says.
    /// Like `scan` it may stop early, and it is faster.
    #[inline(always)]
    pub(crate) fn skim(&mut self, most: usize, take: impl FnOnce(&[Summary]) -> usize) -> usize {
        let summaries = &mut self.summaries[..most.min(SKIM)];
        match &mut self.path {
            Path::Mlx5(ring) => ring.skim(summaries, take),
            Path::Verbs(poller) => poller.skim(summaries, take),
        }
    }

    /// Gives the card the consumed entries back. Call it before posting what will need them.
    #[inline]
    pub(crate) fn release(&mut self) {
        if let Path::Mlx5(ring) = &mut self.path {
            ring.release();
        }
    }

    /// Removes the waiting completions that `doomed` picks, of a queue that has been reset or
    /// destroyed. The others keep their order.
    pub(crate) fn purge(&mut self, doomed: impl FnMut(&Completion) -> bool) {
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

    /// Sleeps until a completion may be ready, or the card has news. For an owner of one queue.
    pub(crate) fn wait(&mut self, timeout: Duration) -> Result<()> {
        self.queue.context().check_present()?;
        if self.arm()? {
            self.queue.events.wait(timeout);
        }
        Ok(())
    }
}
