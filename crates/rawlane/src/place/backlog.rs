//! Packets that are to be looked at before any new one, and the buffers of all packets that wait.

use std::collections::VecDeque;

use super::packet::{Envelope, Held};
use crate::error::Result;
use crate::memory::reserved;
use crate::queue::MOST_LENT;

/// Few questions take more packets than this to settle.
pub(super) const USUAL_HELD: usize = 256;
/// Suspects; markers or those of a question; the rest of a batch; and two that are being looked at.
const BUFFERS: usize = 2 * USUAL_HELD + MOST_LENT + 2;

/// For the network headers of a landed packet that is put together again.
const MAX_FRAMING: usize = 128;

#[derive(Debug)]
pub(super) struct Backlog {
    queue: VecDeque<Held>,
    spare: Vec<Vec<u8>>,
    pub max_datagram: usize,
    is_after_wait: bool,
}

impl Backlog {
    pub(super) fn new(max_datagram: usize) -> Result<Self> {
        let spare = (0..BUFFERS).map(|_| reserved(MAX_FRAMING + max_datagram));
        Ok(Self {
            queue: VecDeque::with_capacity(BUFFERS),
            spare: spare.collect::<Result<_>>()?,
            max_datagram,
            is_after_wait: false,
        })
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.queue.len()
    }

    /// Whether much is left of what a long wait has brought.
    pub(super) fn is_long(&self) -> bool {
        self.is_after_wait && self.queue.len() > 2 * USUAL_HELD
    }

    /// An empty vector with room for any datagram, to be given back with [`Self::recycle`].
    pub(super) fn buffer(&mut self) -> Vec<u8> {
        self.spare.pop().unwrap_or_default()
    }

    pub(super) fn recycle(&mut self, mut buffer: Vec<u8>) {
        if buffer.capacity() >= self.max_datagram && self.spare.len() < BUFFERS {
            buffer.clear();
            self.spare.push(buffer);
        }
    }

    pub(super) fn copy(&mut self, datagram: &[u8], envelope: &Envelope) -> Held {
        let mut bytes = self.buffer();
        bytes.extend_from_slice(datagram);
        let envelope = *envelope;
        Held { bytes, envelope }
    }

    pub(super) fn push_back(&mut self, datagram: &[u8], envelope: &Envelope) {
        let held = self.copy(datagram, envelope);
        self.queue.push_back(held);
    }

    /// They keep their order, and go before all that are there.
    pub(super) fn push_front(&mut self, packets: impl DoubleEndedIterator<Item = Held>) {
        packets.rev().for_each(|held| self.queue.push_front(held));
    }

    /// So many packets are about to be pushed, after a long wait.
    pub(super) fn expect_many(&mut self, packets: usize) {
        self.is_after_wait |= packets > 0;
    }

    pub(super) fn push_survey(&mut self, packets: VecDeque<Held>) {
        self.expect_many(packets.len());
        self.push_front(packets.into_iter());
    }

    /// Whether the next one is done with waiting for other legs, and so is older than those that wait.
    pub(super) fn next_has_waited(&self) -> bool {
        (self.queue.front()).is_some_and(|held| held.envelope.has_waited)
    }

    pub(super) fn pop(&mut self) -> Option<Held> {
        self.is_after_wait &= self.queue.len() > 1;
        self.queue.pop_front()
    }
}
