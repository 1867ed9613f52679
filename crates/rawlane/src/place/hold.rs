//! Packets that wait for the next ones to speak: the first of a stream, and those far from its
//! count.

use std::collections::VecDeque;

use super::course::Jump;
use super::ledger::Refusal;
use super::packet::{Envelope, Held, Packet};

/// Few questions take more packets than this to settle, so this many buffers are kept ready.
pub(super) const CAPACITY: usize = 256;
/// Suspects, markers or deferred packets, the packet being looked at, and one for joining a split packet.
const BUFFERS: usize = 2 * CAPACITY + 2;

#[derive(Debug)]
pub(super) struct Suspect {
    pub packet: Packet,
    /// The session that it came with, which its leg may have under another name.
    pub own_session: u64,
    /// How it related to the count when it came.
    pub jump: Jump,
    /// Its outcome if the stream does not follow it.
    pub refusal: Refusal,
    /// Whether it would fill a gap that it may well be late for.
    pub fills_gap: bool,
    /// The count's advances when it came.
    pub advances: u64,
}

#[derive(Debug)]
pub(super) struct Hold {
    suspects: VecDeque<(Suspect, Held)>,
    /// Control packets that say where frames end. They have no say in where the count is.
    markers: Vec<Held>,
    /// Packets that let others go first.
    deferred: Vec<Held>,
    /// Packets to be looked at again before any new one.
    backlog: VecDeque<Held>,
    spare: Vec<Vec<u8>>,
    max_datagram: usize,
    /// Suspects since another source or leg last carried on the old count.
    in_a_row: usize,
    is_after_survey: bool,
}

impl Hold {
    pub(super) fn new(max_datagram: usize) -> Self {
        let spare = (0..BUFFERS).map(|_| Vec::with_capacity(max_datagram));
        Self {
            suspects: VecDeque::with_capacity(CAPACITY),
            markers: Vec::with_capacity(CAPACITY),
            deferred: Vec::with_capacity(CAPACITY),
            backlog: VecDeque::with_capacity(2 * CAPACITY),
            spare: spare.collect(),
            max_datagram,
            in_a_row: 0,
            is_after_survey: false,
        }
    }

    pub(super) fn suspects(&self) -> impl ExactSizeIterator<Item = &Suspect> + Clone {
        self.suspects.iter().map(|(suspect, _)| suspect)
    }

    pub(super) fn first(&self) -> Option<&Suspect> {
        self.suspects.front().map(|(suspect, _)| suspect)
    }

    pub(super) fn all_fill_gaps(&self) -> bool {
        self.suspects.iter().rev().all(|(one, _)| one.fills_gap)
    }

    pub(super) fn datagram_of(&self, packet: &Packet) -> Option<&Held> {
        let found = self.suspects.iter().find(|(one, _)| one.packet == *packet);
        found.map(|(_, held)| held)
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

    /// Whether much of a survey's is left. No slot is lent until that has been worked off.
    pub(super) fn has_long_backlog(&self) -> bool {
        self.is_after_survey && self.backlog.len() > 2 * CAPACITY
    }

    /// An empty vector with room for any datagram, to be given back with [`Self::recycle`].
    pub(super) fn borrow_buffer(&mut self) -> Vec<u8> {
        self.spare.pop().unwrap_or_default()
    }

    pub(super) fn recycle(&mut self, mut buffer: Vec<u8>) {
        if buffer.capacity() >= self.max_datagram && self.spare.len() < BUFFERS {
            buffer.clear();
            self.spare.push(buffer);
        }
    }

    fn keep(&mut self, datagram: &[u8], envelope: &Envelope) -> Held {
        let mut bytes = self.borrow_buffer();
        bytes.extend_from_slice(datagram);
        Held {
            bytes,
            envelope: *envelope,
        }
    }

    pub(super) fn push(&mut self, suspect: Suspect, datagram: &[u8], envelope: &Envelope) {
        let held = self.keep(datagram, envelope);
        self.suspects.push_back((suspect, held));
        self.in_a_row += 1;
    }

    #[inline]
    pub(super) fn note_other_packet(&mut self) {
        self.in_a_row = 0;
    }

    pub(super) fn in_a_row(&self) -> usize {
        self.in_a_row
    }

    /// `false` if there is no room for it.
    pub(super) fn push_marker(&mut self, datagram: &[u8], envelope: &Envelope) -> bool {
        let held = (self.markers.len() < CAPACITY).then(|| self.keep(datagram, envelope));
        held.map(|held| self.markers.push(held)).is_some()
    }

    pub(super) fn defer(&mut self, datagram: &[u8], envelope: &Envelope) {
        let mut held = self.keep(datagram, envelope);
        held.envelope.was_deferred = true;
        self.deferred.push(held);
        if self.deferred.len() == CAPACITY {
            self.release_deferred();
        }
    }

    pub(super) fn release_deferred(&mut self) {
        while let Some(held) = self.deferred.pop() {
            self.backlog.push_front(held);
        }
    }

    pub(super) fn push_backlog(&mut self, datagram: &[u8], envelope: Envelope) {
        let bytes = datagram.into();
        self.backlog.push_back(Held { bytes, envelope });
    }

    pub(super) fn set_backlog(&mut self, mut held: VecDeque<Held>) {
        held.reserve((2 * CAPACITY).saturating_sub(held.len()));
        self.is_after_survey = !held.is_empty();
        self.backlog = held;
    }

    /// The oldest suspect and its leg.
    pub(super) fn dismiss_first(&mut self) -> Option<(Suspect, u8)> {
        let (suspect, held) = self.suspects.pop_front()?;
        self.recycle(held.bytes);
        Some((suspect, held.envelope.leg))
    }

    pub(super) fn dismiss_markers(&mut self) -> usize {
        let count = self.markers.len();
        while let Some(held) = self.markers.pop() {
            self.recycle(held.bytes);
        }
        count
    }

    /// Turns suspects and markers into backlog, as what they were judged against has changed.
    pub(super) fn reconsider(&mut self) {
        while let Some((_, held)) = self.suspects.pop_back() {
            self.backlog.push_front(held);
        }
        while let Some(held) = self.markers.pop() {
            self.backlog.push_front(held);
        }
    }

    pub(super) fn pop_backlog(&mut self) -> Option<Held> {
        self.is_after_survey &= self.backlog.len() > 1;
        self.backlog.pop_front()
    }

    /// Gives up every packet.
    pub(super) fn clear(&mut self) -> impl Iterator<Item = Held> {
        self.reconsider();
        self.backlog.drain(..)
    }
}
