//! Packets that wait for the next ones to speak: the first of a stream, and those far from its
//! count.

use std::collections::VecDeque;

use super::ledger::Refusal;
use super::window::Jump;
use crate::layout::Packet;

/// No question takes more packets than this to settle.
pub(super) const CAPACITY: usize = 256;

#[derive(Debug)]
pub(super) struct Suspect {
    pub packet: Packet,
    /// How it related to the count when it came.
    pub jump: Jump,
    /// Its outcome if the stream does not follow it.
    pub refusal: Refusal,
    /// The window's count of advances when it came.
    pub advances: u64,
}

#[derive(Debug)]
pub(super) struct Hold {
    suspects: VecDeque<(Suspect, Vec<u8>)>,
    /// Former suspects, to be looked at again before any new packet.
    backlog: VecDeque<Vec<u8>>,
    spare: Vec<Vec<u8>>,
}

impl Hold {
    pub(super) fn new(max_datagram: usize) -> Self {
        // One more for the packet being looked at, and one for joining a split packet.
        let spare = (0..CAPACITY + 2).map(|_| Vec::with_capacity(max_datagram));
        Self {
            suspects: VecDeque::with_capacity(CAPACITY),
            backlog: VecDeque::with_capacity(CAPACITY),
            spare: spare.collect(),
        }
    }

    pub(super) fn suspects(&self) -> impl ExactSizeIterator<Item = &Suspect> + Clone {
        self.suspects.iter().map(|(suspect, _)| suspect)
    }

    #[inline]
    pub(super) fn has_suspects(&self) -> bool {
        !self.suspects.is_empty()
    }

    /// Whether packets inside the window could be those of a count that has started again.
    #[inline]
    pub(super) fn suspects_restart(&self) -> bool {
        let first = self.suspects.front();
        first.is_some_and(|(first, _)| {
            matches!(first.jump, Jump::Behind(_)) && first.refusal != Refusal::Late
        })
    }

    #[inline]
    pub(super) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// An empty vector with room for any datagram, to be given back with [`Self::recycle`].
    pub(super) fn borrow_buffer(&mut self) -> Vec<u8> {
        self.spare.pop().unwrap_or_default()
    }

    pub(super) fn recycle(&mut self, mut buffer: Vec<u8>) {
        buffer.clear();
        self.spare.push(buffer);
    }

    pub(super) fn push(&mut self, suspect: Suspect, datagram: &[u8]) {
        let mut buffer = self.borrow_buffer();
        buffer.extend_from_slice(datagram);
        self.suspects.push_back((suspect, buffer));
    }

    pub(super) fn dismiss_first(&mut self) -> Option<Refusal> {
        let (suspect, buffer) = self.suspects.pop_front()?;
        self.recycle(buffer);
        Some(suspect.refusal)
    }

    /// Turns the suspects into backlog, as what they were judged against has changed.
    pub(super) fn reconsider(&mut self) {
        while let Some((_, buffer)) = self.suspects.pop_back() {
            self.backlog.push_front(buffer);
        }
    }

    pub(super) fn pop_backlog(&mut self) -> Option<Vec<u8>> {
        self.backlog.pop_front()
    }
}
