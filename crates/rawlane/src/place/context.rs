//! What the placer has in all its states.

use super::account::{Ledger, Legs, Refusal, SegmentStart, Warning};
use super::astray::Astray;
use super::backlog::Backlog;
use super::early::Early;
use super::floor::Floor;
use super::host_drops::HostDrops;
use super::key::Reader;
use super::packet::{Envelope, Held};
use super::queues::Queues;
use super::roster::Roster;
use super::settings::Settings;
use super::steering::Steering;
use super::store::Store;
use super::trial::Trial;
use super::waiting::Waiting;
use crate::format::SourceId;
use crate::memory::Exclusive;
use crate::queue::QueueGeometry;

/// A shape that had so many packets has lasted.
pub(super) const LASTING: u64 = 4096;
const MOST_SHORT_SHAPES: u32 = 64;

#[derive(Debug)]
pub(super) struct Context {
    pub settings: Settings,
    pub queue: QueueGeometry,
    /// The memory that a card can write, until the store is made.
    pub registered: Option<Exclusive>,
    pub ledger: Ledger,
    pub legs: Legs,
    pub backlog: Backlog,
    /// Where sources can be given queues of their own.
    pub steering: Option<Box<Steering>>,
    pub queues: Queues,
    pub waiting: Waiting,
    /// Whether every packet is read in full, as a tap needs.
    pub reads_each: bool,
    pub lists_sources: bool,
    /// Names the first source whose packets were refused.
    pub stranger_warning: Option<String>,
    pub roster: Roster,
    pub astray: Astray,
    pub early: Early,
    /// That of the next store's first block.
    pub next_segment: SegmentStart,
    /// Where the last shape has ended, until the next one's stream begins.
    pub floor: Option<Floor>,
    /// The step in the frames' numbers that has ended the last shape.
    pub frame_step: Option<u64>,
    pub host_drops: HostDrops,
    /// The stores of earlier shapes, until the user and the device are done with them.
    pub retired: Vec<Store>,
    /// How many shapes in a row have not lasted.
    pub short_shapes: u32,
    /// How often positions have been numbered anew, after a jump or for another shape.
    pub counts_begun: u64,
    /// While the stream's shape rests on fewer packets than it should.
    pub trial: Option<Trial>,
}

impl Context {
    /// Counts a packet that is not placed, and keeps it aside if it may have data.
    #[cold]
    pub(super) fn refuse(&mut self, refusal: Refusal, datagram: &[u8], envelope: &Envelope) {
        let refusal = match refusal {
            Refusal::Stranger if self.lists_sources => Refusal::Unlisted,
            other => other,
        };
        let (layout, kept) = (&self.settings.layout, (&mut self.ledger, &mut self.backlog));
        if (self.early).holds(refusal, (datagram, envelope), layout, kept) {
            return;
        }
        (self.astray).note(refusal, &self.settings.layout, (datagram, envelope));
        self.ledger.refuse_whole(refusal, datagram, envelope);
    }

    /// As [`Self::refuse`], for what this reader has made of the packet.
    #[cold]
    pub(super) fn refuse_read(
        &mut self,
        refusal: Refusal,
        reader: &mut Reader,
        datagram: &[u8],
        envelope: &Envelope,
    ) {
        if refusal == Refusal::Stranger && self.stranger_warning.is_none() {
            let is_fixed = !self.settings.backing.is_replaceable();
            let is_too_late = |id: &SourceId| is_fixed && !self.roster.odd.contains(id);
            let prefix = envelope.prefix(datagram);
            self.stranger_warning = reader.stranger_warning(prefix, envelope, is_too_late);
        }
        self.refuse(refusal, datagram, envelope);
    }

    /// The outcome of a packet whose key was placed, and whose bytes cannot be compared. One leg
    /// repeats all that the other has brought.
    pub(super) fn unseen_duplicate(&self) -> Refusal {
        match self.legs.count() {
            1 => Refusal::Uncompared,
            _ => Refusal::Duplicate,
        }
    }

    /// How many packets a shape must have had before it can change. Learning costs a survey and new
    /// memory, so after many shapes that have not lasted, each has to last longer.
    pub(super) fn least_life(&self) -> u64 {
        let excess = self.short_shapes.saturating_sub(MOST_SHORT_SHAPES);
        LASTING.min(1 << (2 * excess).min(32))
    }

    /// Puts in the ledger what is known only to a stream that is about to end.
    pub(super) fn keep_warnings(&mut self, reader: &Reader, of_fill: Option<Warning>) {
        let warnings = of_fill.into_iter().chain(reader.keyer.warning());
        warnings.for_each(|warning| self.ledger.warn(warning));
    }

    pub(super) fn refuse_held(&mut self, refusal: Refusal, held: Held) {
        self.refuse(refusal, &held.bytes, &held.envelope);
        self.backlog.recycle(held.bytes);
    }
}
