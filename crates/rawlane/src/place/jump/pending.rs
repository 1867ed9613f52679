//! Packets that are held until later ones show what to do with them.

use std::collections::VecDeque;

use crate::format::SourceId;
use crate::place::account::{Ledger, Refusal};
use crate::place::backlog::{Backlog, USUAL_HELD};
use crate::place::key::Jump;
use crate::place::order::Sequence;
use crate::place::packet::{Envelope, Held, Packet, PacketId};
use crate::place::roster::FEWEST_PACKETS;

/// By how many keys loss and reordering may move a count from one packet to the next.
const LONGEST_SKIP: u64 = 32;
/// How many packets confirm a forward jump, or show that a source has come to one.
pub(super) const QUORUM: usize = 16;
/// In nanoseconds.
const LONGEST_BURST: u64 = 400_000_000;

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
    /// Whether it has waited through a silence, or has come after one.
    pub is_overdue: bool,
}

/// A packet of a source that the stream does not have.
#[derive(Debug)]
pub(in crate::place) struct Stranger {
    pub id: SourceId,
    pub key: u64,
    /// The count's advances when it came, and how many suspects had ever come.
    pub advances: u64,
    pub after: usize,
    pub held: Held,
}

/// Which count a source is on.
#[derive(Debug, Clone, Copy, Default)]
struct Vote {
    /// How many suspects had ever come, by its last packet of the old count and by its last suspect.
    stayed_at: usize,
    left_at: usize,
    /// Its suspects since that packet.
    in_a_row: usize,
}

#[derive(Debug)]
pub(in crate::place) struct Pending {
    suspects: VecDeque<(Suspect, Held)>,
    /// Control packets that say where frames end. They have no say in where the count is.
    markers: Vec<Held>,
    /// Suspects since another source or leg last carried on the old count.
    in_a_row: usize,
    pub pushed: usize,
    /// The suspects of each source on each leg, and how many of those have fewer than a quorum.
    by_track: Box<[usize]>,
    laggards: usize,
    legs: usize,
    /// By source.
    votes: Box<[Vote]>,
    /// They hold up no other packet.
    pub strangers: VecDeque<Stranger>,
    /// How many have come since their sources were last counted.
    pub uncounted_strangers: usize,
}

impl Pending {
    pub(in crate::place) fn new(sources: usize, legs: usize) -> Self {
        Self {
            suspects: VecDeque::with_capacity(USUAL_HELD),
            markers: Vec::with_capacity(USUAL_HELD),
            in_a_row: 0,
            pushed: 0,
            by_track: vec![0; sources * legs].into(),
            laggards: sources * legs,
            legs,
            votes: vec![Vote::default(); sources].into(),
            strangers: VecDeque::new(),
            uncounted_strangers: 0,
        }
    }

    pub(in crate::place) fn suspects(
        &self,
    ) -> impl ExactSizeIterator<Item = &Suspect> + DoubleEndedIterator + Clone {
        self.suspects.iter().map(|(suspect, _)| suspect)
    }

    pub(in crate::place) fn first(&self) -> Option<&Suspect> {
        self.suspects.front().map(|(suspect, _)| suspect)
    }

    pub(in crate::place) fn note_silence(&mut self) {
        if let Some((first, _)) = self.suspects.front_mut() {
            first.is_overdue = true;
        }
    }

    /// The nanoseconds from the first suspect to the last.
    pub(in crate::place) fn span(&self) -> u64 {
        let ends = self.suspects.front().zip(self.suspects.back());
        ends.map_or(0, |((_, first), (_, last))| {
            last.envelope.time.saturating_sub(first.envelope.time)
        })
    }

    /// Whether the suspects are more than a burst.
    pub(in crate::place) fn have_kept_coming(&self) -> bool {
        self.span() >= LONGEST_BURST
    }

    pub(in crate::place) fn all_fill_gaps(&self) -> bool {
        self.suspects.iter().rev().all(|(one, _)| one.fills_gap)
    }

    #[inline]
    pub(in crate::place) fn has_suspects(&self) -> bool {
        !self.suspects.is_empty()
    }

    /// Whether a packet inside the window could be of a count that has started again. If its source has
    /// yet to go back, one that is much nearer to the highest key than to that start is only reordered.
    pub(in crate::place) fn may_be_of_restart(
        &self,
        id: &PacketId,
        sequence: &dyn Sequence,
    ) -> bool {
        self.first().is_some_and(|first| {
            let from = |other| sequence.counter().distance(other, id.key).unsigned_abs();
            let is_own = |one: &Suspect| one.packet.id.source == id.source;
            matches!(first.jump, Jump::Behind(_))
                && !(first.fills_gap
                    && self
                        .suspects()
                        .next_back()
                        .is_some_and(|last| last.fills_gap))
                && (from(first.packet.id.key) <= from(sequence.lead().1) + LONGEST_SKIP
                    || self.suspects().rev().any(is_own))
        })
    }

    pub(in crate::place) fn push(&mut self, suspect: Suspect, held: Held) {
        let own = &mut self.by_track
            [suspect.packet.id.source * self.legs + usize::from(held.envelope.leg)];
        *own += 1;
        self.laggards -= usize::from(*own == QUORUM);
        self.in_a_row += 1;
        self.pushed += 1;
        let vote = &mut self.votes[suspect.packet.id.source];
        (vote.left_at, vote.in_a_row) = (self.pushed, vote.in_a_row + 1);
        self.suspects.push_back((suspect, held));
    }

    /// By source, since the first suspect: `Some(true)` if it has left the count, and `Some(false)`
    /// if it has gone on with it.
    pub(in crate::place) fn votes(&self) -> impl Iterator<Item = Option<bool>> + Clone {
        let before = self.pushed - self.suspects.len();
        self.votes.iter().map(move |vote| {
            let stays = vote.stayed_at > before && vote.in_a_row < FEWEST_PACKETS;
            (stays || vote.left_at > before).then_some(!stays)
        })
    }

    pub(in crate::place) fn push_stranger(
        &mut self,
        (id, key): (SourceId, u64),
        advances: u64,
        mut held: Held,
    ) {
        held.envelope.judged = 0;
        self.uncounted_strangers += 1;
        self.strangers.push_back(Stranger {
            id,
            key,
            advances,
            after: self.pushed,
            held,
        });
    }

    /// Those of the suspects that came just before and just after a stranger.
    pub(in crate::place) fn keys_around(&self, stranger: &Stranger) -> impl Iterator<Item = u64> {
        let before = (stranger.after + self.suspects.len()).saturating_sub(self.pushed);
        let around = self.suspects().skip(before.saturating_sub(1)).take(2);
        around.map(|one| one.packet.id.key)
    }

    pub(in crate::place) fn last_key(&self) -> Option<u64> {
        self.suspects.back().map(|(last, _)| last.packet.id.key)
    }

    #[inline]
    pub(in crate::place) fn note_other_packet(&mut self, source: usize) {
        self.in_a_row = 0;
        if let Some(vote) = self.votes.get_mut(source) {
            (vote.stayed_at, vote.in_a_row) = (self.pushed, 0);
        }
    }

    /// Whether this source has come to the jump on this leg.
    pub(in crate::place) fn has_jumped(&self, source: usize, leg: u8) -> bool {
        self.by_track[source * self.legs + usize::from(leg)] >= QUORUM
    }

    /// Whether a source or a leg has yet to come to the jump.
    pub(in crate::place) fn has_laggards(&self) -> bool {
        self.laggards > 0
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

    pub(in crate::place) fn pop_first(&mut self) -> Option<(Suspect, Held)> {
        let (suspect, held) = self.suspects.pop_front()?;
        let own = &mut self.by_track
            [suspect.packet.id.source * self.legs + usize::from(held.envelope.leg)];
        self.laggards += usize::from(*own == QUORUM);
        *own -= 1;
        Some((suspect, held))
    }

    pub(in crate::place) fn first_held(&self) -> Option<&Held> {
        self.suspects.front().map(|(_, held)| held)
    }

    pub(in crate::place) fn dismiss_markers(&mut self, backlog: &mut Backlog, ledger: &mut Ledger) {
        for held in self.markers.drain(..) {
            ledger.refuse_whole(Refusal::Control, &held.bytes, &held.envelope);
            backlog.recycle(held.bytes);
        }
    }

    /// Has all looked at again, as what they were judged against has changed.
    pub(in crate::place) fn reconsider(&mut self, backlog: &mut Backlog) {
        for (nth, (_, held)) in self.suspects.drain(..).rev().enumerate() {
            let later = (self.strangers).partition_point(|one| one.after < self.pushed - nth);
            let strangers = self.strangers.drain(later..).map(|one| one.held);
            backlog.push_front([held].into_iter().chain(strangers));
        }
        backlog.push_front(self.strangers.drain(..).map(|one| one.held));
        backlog.push_front(self.markers.drain(..));
        self.by_track.fill(0);
        self.laggards = self.by_track.len();
    }
}
