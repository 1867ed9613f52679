//! Reading several sockets in the order in which their datagrams came, by the kernel's stamps.
//!
//! Taking turns would not do: behind a backlog, a socket that is slower than the others, or began
//! later, would run ahead of them by more than any window.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Inbox, Listeners};
use crate::error::Result;
use crate::host::Poller;

/// How many messages are read ahead, between all sockets.
const AHEAD: usize = 256;
/// After so many batches the kernel is asked whatever the times say, as its clock may be set back.
const MOST_UNASKED: u32 = 256;

struct Queue {
    inbox: Inbox,
    /// Whether it has no place among the heads, and is not lending.
    is_idle: bool,
    /// Whether its socket may have more than was read.
    has_more: bool,
}

/// A queue's next message. Those of one time take turns.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    time: u64,
    turn: u64,
    queue: usize,
}

pub(crate) struct InStep {
    queues: Vec<Queue>,
    heads: BinaryHeap<Reverse<Head>>,
    turns: u64,
    lending: Option<usize>,
    poller: Poller,
    /// All that came up to this time has been read, or waits behind a head.
    known_until: u64,
    /// The latest time that was read since the kernel was last asked, and the batches since.
    latest: u64,
    unasked: u32,
    pub too_long: u64,
}

impl InStep {
    pub(crate) fn new(listeners: &Listeners) -> Result<Self> {
        let (all, poller) = (listeners.all(), Poller::new()?);
        let mut queues = Vec::with_capacity(all.len());
        for (index, listener) in all.iter().enumerate() {
            poller.watch_reading(listener.socket(), index)?;
            queues.push(Queue {
                inbox: Inbox::unshared(AHEAD.div_ceil(all.len()))?,
                is_idle: true,
                has_more: false,
            });
        }
        Ok(Self {
            queues,
            heads: BinaryHeap::with_capacity(all.len()),
            turns: 0,
            lending: None,
            poller,
            known_until: 0,
            latest: 0,
            unasked: 0,
            too_long: 0,
        })
    }

    /// Whether datagrams have been read that have yet to be in a batch.
    pub(crate) fn has_more(&self) -> bool {
        !self.heads.is_empty() || self.inbox().is_some_and(Inbox::has_more)
    }

    /// The one that has the batch.
    #[inline]
    pub(crate) fn inbox(&self) -> Option<&Inbox> {
        Some(&self.queues[self.lending?].inbox)
    }

    /// Makes the oldest datagrams the batch, and tells whether there are any.
    pub(crate) fn next_batch(&mut self, listeners: &Listeners) -> Result<bool> {
        if let Some(last) = self.lending.take() {
            self.line_up(last, listeners)?;
        }
        while self.unasked >= MOST_UNASKED || self.oldest().is_none_or(|at| at > self.known_until) {
            self.ask(listeners)?;
            if self.heads.is_empty() {
                return Ok(false);
            }
        }
        self.unasked += 1;
        self.lending = self.heads.pop().map(|Reverse(head)| head.queue);
        let end = (self.oldest().unwrap_or(u64::MAX)).min(self.known_until.saturating_add(1));
        if let Some(queue) = self.lending {
            self.queues[queue].inbox.next_batch_before(end);
        }
        Ok(true)
    }

    fn oldest(&self) -> Option<u64> {
        self.heads.peek().map(|Reverse(head)| head.time)
    }

    /// Finds the sockets that have datagrams. The others have none older than any read so far.
    fn ask(&mut self, listeners: &Listeners) -> Result<()> {
        self.known_until = std::mem::take(&mut self.latest).max(self.oldest().unwrap_or(0));
        self.unasked = 0;
        // Each answer is limited, and begins where the last one ended.
        for _ in 0..self.queues.len().div_ceil(Poller::EVENTS) {
            let (mut may_ask, mut ready) = (true, 0);
            while let Some(index) = self.poller.next_ready(&mut may_ask) {
                ready += 1;
                self.queues[index].has_more = true;
                if self.queues[index].is_idle {
                    self.line_up(index, listeners)?;
                }
            }
            if ready < Poller::EVENTS {
                break;
            }
        }
        Ok(())
    }

    /// Gives a queue its place among the heads, if it has a message.
    fn line_up(&mut self, index: usize, listeners: &Listeners) -> Result<()> {
        let queue = &mut self.queues[index];
        let inbox = &mut queue.inbox;
        if !inbox.has_more() && queue.has_more {
            queue.has_more = inbox.read(&listeners.all()[index])? && !inbox.has_emptied;
            self.latest = self.latest.max(inbox.times().max().unwrap_or(0));
            self.too_long += std::mem::take(&mut inbox.too_long);
        }
        queue.is_idle = !inbox.has_more();
        if let Some(time) = inbox.times().next() {
            self.turns += 1;
            self.heads.push(Reverse(Head {
                time,
                turn: self.turns,
                queue: index,
            }));
        }
        Ok(())
    }
}
