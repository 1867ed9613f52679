//! Packets that are held until later ones show what to do with them.

use std::collections::VecDeque;

use crate::place::account::{Ledger, Refusal};
use crate::place::backlog::{Backlog, USUAL_HELD};
use crate::place::key::Jump;
use crate::place::packet::{Envelope, Held, Packet};

/// A packet that is far from the count.
#[derive(Debug)]
pub(in crate::place) struct Suspect {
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
    /// Whether it has waited through a flush, or has come after a silence.
    pub is_overdue: bool,
}

#[derive(Debug)]
pub(in crate::place) struct Pending {
    suspects: VecDeque<(Suspect, Held)>,
    /// Control packets that say where frames end. They have no say in where the count is.
    markers: Vec<Held>,
    /// Packets that let others go first.
    deferred: Vec<Held>,
    /// Suspects since another source or leg last carried on the old count.
    in_a_row: usize,
}

impl Pending {
    pub(in crate::place) fn new() -> Self {
        Self {
            suspects: VecDeque::with_capacity(USUAL_HELD),
            markers: Vec::with_capacity(USUAL_HELD),
            deferred: Vec::with_capacity(USUAL_HELD),
            in_a_row: 0,
        }
    }

    pub(in crate::place) fn suspects(&self) -> impl ExactSizeIterator<Item = &Suspect> + Clone {
        self.suspects.iter().map(|(suspect, _)| suspect)
    }

    pub(in crate::place) fn first(&self) -> Option<&Suspect> {
        self.suspects.front().map(|(suspect, _)| suspect)
    }

    pub(in crate::place) fn note_flush(&mut self) {
        if let Some((first, _)) = self.suspects.front_mut() {
            first.is_overdue = true;
        }
    }

    pub(in crate::place) fn all_fill_gaps(&self) -> bool {
        self.suspects.iter().rev().all(|(one, _)| one.fills_gap)
    }

    #[inline]
    pub(in crate::place) fn has_suspects(&self) -> bool {
        !self.suspects.is_empty()
    }

    /// Whether packets inside the window could be those of a count that has started again.
    #[inline]
    pub(in crate::place) fn suspects_restart(&self) -> bool {
        let first = self.suspects.front();
        first.is_some_and(|(first, _)| {
            matches!(first.jump, Jump::Behind(_)) && first.refusal != Refusal::Late
        })
    }

    pub(in crate::place) fn push(&mut self, suspect: Suspect, held: Held) {
        self.suspects.push_back((suspect, held));
        self.in_a_row += 1;
    }

    #[inline]
    pub(in crate::place) fn note_other_packet(&mut self) {
        self.in_a_row = 0;
    }

    pub(in crate::place) fn in_a_row(&self) -> usize {
        self.in_a_row
    }

    pub(in crate::place) fn push_marker(
        &mut self,
        (datagram, envelope): (&[u8], &Envelope),
        backlog: &mut Backlog,
    ) -> Result<(), Refusal> {
        if self.markers.len() == USUAL_HELD {
            return Err(Refusal::Control);
        }
        self.markers.push(backlog.copy(datagram, envelope));
        Ok(())
    }

    pub(in crate::place) fn defer(
        &mut self,
        (datagram, envelope): (&[u8], &Envelope),
        backlog: &mut Backlog,
    ) {
        let mut held = backlog.copy(datagram, envelope);
        held.envelope.was_deferred = true;
        self.deferred.push(held);
        if self.deferred.len() == USUAL_HELD {
            self.release_deferred(backlog);
        }
    }

    pub(in crate::place) fn release_deferred(&mut self, backlog: &mut Backlog) {
        backlog.push_front(self.deferred.drain(..));
    }

    pub(in crate::place) fn pop_first(&mut self) -> Option<(Suspect, Held)> {
        self.suspects.pop_front()
    }

    pub(in crate::place) fn first_held(&self) -> Option<&Held> {
        self.suspects.front().map(|(_, held)| held)
    }

    pub(in crate::place) fn dismiss_markers(&mut self, backlog: &mut Backlog, ledger: &mut Ledger) {
        for held in self.markers.drain(..) {
            backlog.recycle(held.bytes);
            ledger.refuse(Refusal::Control);
        }
    }

    /// Has suspects and markers looked at again, as what they were judged against has changed.
    pub(in crate::place) fn reconsider(&mut self, backlog: &mut Backlog) {
        backlog.push_front(self.suspects.drain(..).map(|(_, held)| held));
        backlog.push_front(self.markers.drain(..));
    }
}
