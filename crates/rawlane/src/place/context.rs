//! What the placer has in all its states.

use super::account::{Ledger, Legs, Refusal, SegmentStart, Warning};
use super::backlog::Backlog;
use super::key::Reader;
use super::packet::{Envelope, Held};
use super::settings::Settings;
use super::store::Store;
use crate::format::SourceId;
use crate::memory::Exclusive;
use crate::queue::QueueGeometry;

#[derive(Debug)]
pub(super) struct Context {
    pub settings: Settings,
    pub queue: QueueGeometry,
    /// The memory that a card can write, until the store is made.
    pub registered: Option<Exclusive>,
    pub ledger: Ledger,
    pub legs: Legs,
    pub backlog: Backlog,
    /// Whether every packet is read in full, and comes by itself. Legs and a tap need that.
    pub reads_each: bool,
    pub lists_sources: bool,
    /// Names the first source whose packets were refused.
    pub stranger_warning: Option<String>,
    /// Sources that a survey has heard and not taken. They start no segment.
    pub odd_sources: Vec<SourceId>,
    /// That of the next store's first block.
    pub next_segment: SegmentStart,
    /// The stores of earlier shapes, until the user and the device are done with them.
    pub retired: Vec<Store>,
    /// How many shapes in a row have not lasted.
    pub short_shapes: u32,
}

impl Context {
    /// Counts a packet that is not placed, and keeps it aside if it may have data.
    #[cold]
    pub(super) fn refuse(&mut self, refusal: Refusal, datagram: &[u8], envelope: &Envelope) {
        let refusal = match refusal {
            Refusal::Stranger if self.lists_sources => Refusal::Unlisted,
            other => other,
        };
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
            self.stranger_warning = reader.stranger_warning(envelope.prefix(datagram), envelope);
        }
        self.refuse(refusal, datagram, envelope);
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
