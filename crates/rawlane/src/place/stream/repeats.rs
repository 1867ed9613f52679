//! Keys that come again within the window. With other bytes they are no duplicates: the sender has
//! begun again, a second one shares the counter, or a backup leg is of another stream.

use std::hash::{DefaultHasher, Hasher};

use super::Stream;
use crate::format::Role;
use crate::place::account::{Refusal, Warning};
use crate::place::context::Context;
use crate::place::order::{Order, Repeat};
use crate::place::packet::{Envelope, Packet, PacketId};

/// After so many repeats that could not be compared, a sample is kept for the next.
const SAMPLE_AFTER: usize = 16;

/// What is kept of a packet, to compare it when its bytes have been delivered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Digest {
    pub id: PacketId,
    /// Of its header and of its payload.
    digests: [u64; 2],
}

impl Digest {
    #[cold]
    fn new(id: PacketId, (header, payload): (&[u8], &[u8])) -> Self {
        let digests = [header, payload].map(digest);
        Self { id, digests }
    }
}

pub(super) fn digest(payload: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(payload);
    hasher.finish()
}

/// Whether two headers differ, as far as both go, in more than the `mark` of a packet that is sent again.
fn differ(one: &[u8], other: &[u8], mark: Option<(usize, u8)>) -> bool {
    let ignored = |at| mark.filter(|mark| mark.0 == at).map_or(0, |mark| mark.1);
    let mut pairs = one.iter().zip(other).enumerate();
    pairs.any(|(at, (one, other))| (one ^ other) & !ignored(at) != 0)
}

#[derive(Debug)]
pub(super) struct Repeats {
    /// By source.
    pub takes_part: Box<[bool]>,
    /// A packet that those which keep repeating delivered keys have yet to come to, and how many have
    /// come with none ahead of them.
    sample: Option<Digest>,
    uncompared: usize,
}

impl Repeats {
    pub(super) fn new(sources: usize) -> Self {
        Self {
            takes_part: vec![false; sources].into(),
            sample: None,
            uncompared: 0,
        }
    }

    /// Whether the next packet to be placed is to be the sample.
    #[inline]
    pub(super) fn wants_sample(&self) -> bool {
        self.uncompared >= SAMPLE_AFTER
    }
}

impl Stream {
    /// What is known of an earlier packet with this one's key.
    #[inline]
    pub(super) fn repeat(
        &mut self,
        packet: &Packet,
        datagram: &[u8],
        context: &mut Context,
    ) -> Option<Repeat> {
        let (id, (header, payload)) = (&packet.id, packet.split(datagram));
        // Legs may differ in their headers, and a heap that is cut up again has only its first.
        let has_one_header = context.legs.count() == 1
            && packet.role != Role::Mixed
            && (id.part == 0 || self.reader.heaps.is_none());
        let mark = self.reader.layout.protocol().resent_mark;
        let repeat = match &mut self.order {
            _ if !packet.stands_for_key() => return None,
            Order::Slots(window) => {
                // Which bytes are still there must not depend on where a batch has ended.
                if context.legs.count() == 1 && window.holds(id) {
                    window.seal_blocks(&mut context.ledger);
                }
                match window.repeat(id, payload, &context.ledger)? {
                    // The slot may hold the same heap, cut in another place.
                    Repeat::Differs if packet.role == Role::Mixed => Repeat::Delivered,
                    Repeat::Same
                        if has_one_header
                            && window
                                .header(id)
                                .is_some_and(|kept| differ(kept, header, mark)) =>
                    {
                        Repeat::OtherHeader
                    }
                    repeat => repeat,
                }
            }
            Order::Messages(feed) => {
                feed.is_repeat(id).then_some(())?;
                match self.is_before_first(id) {
                    true => Repeat::BeforeFirst,
                    false => Repeat::Delivered,
                }
            }
        };
        (id.session == self.order.sequence().lead().0).then_some(())?;
        Some(
            match [self.first, self.repeats.sample]
                .into_iter()
                .flatten()
                .find(|kept| repeat == Repeat::Delivered && kept.id == self.without_wraps(id))
            {
                Some(first) if first.digests[1] != digest(payload) => Repeat::Differs,
                Some(first)
                    if has_one_header && mark.is_none() && first.digests[0] != digest(header) =>
                {
                    Repeat::OtherHeader
                }
                Some(_) => Repeat::Same,
                None => repeat,
            },
        )
    }

    pub(super) fn without_wraps(&self, id: &PacketId) -> PacketId {
        let key = self.order.sequence().unwrapped(id.key);
        PacketId { key, ..*id }
    }

    /// In packets of one source, or a feed's messages.
    pub(super) fn distance(&self, from: &PacketId, to: &PacketId) -> i64 {
        let rows = self.order.sequence().counter().distance(from.key, to.key);
        let parts = to.part as i64 - from.part as i64;
        (rows.saturating_mul(self.reader.grid.parts as i64)).saturating_add(parts)
    }

    #[inline]
    pub(super) fn is_before_first(&self, id: &PacketId) -> bool {
        let key = self.without_wraps(id).key;
        (self.first).is_some_and(|first| (key.wrapping_sub(first.id.key) as i64) < 0)
    }

    /// A second sender that stays more than a block from the first would never be compared.
    fn note_uncompared(&mut self, id: &PacketId) {
        let sample = self
            .repeats
            .sample
            .filter(|kept| self.distance(id, &kept.id) > 0);
        self.repeats.uncompared += usize::from(sample.is_none());
        if self.repeats.wants_sample() {
            self.predictions.forget_all();
        }
    }

    /// Keeps what a packet that has just been placed is known by, if that is wanted. A run's first one
    /// shows a restart even when all other bytes have been delivered.
    #[inline]
    pub(super) fn keep_digest(&mut self, packet: &Packet, datagram: &[u8], context: &mut Context) {
        let digest = || {
            Some(Digest::new(
                self.without_wraps(&packet.id),
                packet.split(datagram),
            ))
        };
        if self.first.is_none() {
            self.first = digest();
            (self.repeats.sample, self.repeats.uncompared) = (None, 0);
            self.note_timestamp(context);
            self.reach_back_to_start();
        } else if self.repeats.wants_sample() {
            (self.repeats.sample, self.repeats.uncompared) = (digest(), 0);
        }
    }

    /// The outcome of a packet whose key has been placed. `None` if it is to be placed after all,
    /// as the main leg's data goes before the backup's.
    #[cold]
    pub(super) fn refuse_repeat(
        &mut self,
        packet: &Packet,
        repeat: Option<Repeat>,
        envelope: &Envelope,
        context: &mut Context,
    ) -> Option<Refusal> {
        let (id, has_legs) = (&packet.id, context.legs.count() > 1);
        match repeat {
            Some(Repeat::Differs) if !has_legs => context.ledger.note_source_behind(id.source),
            Some(Repeat::Differs) => {}
            Some(Repeat::OtherHeader) => return Some(Refusal::Conflict),
            // Its like have proved to differ.
            Some(Repeat::Delivered)
                if !has_legs && context.ledger.has_warned(&Warning::Differs) =>
            {
                context.ledger.note_source_behind(id.source);
                return Some(Refusal::Conflict);
            }
            Some(Repeat::Delivered | Repeat::BeforeFirst) if !has_legs => {
                self.note_uncompared(id);
                return Some(Refusal::Uncompared);
            }
            repeat => {
                if repeat == Some(Repeat::Same) {
                    self.legs.note_agreement(envelope.leg);
                }
                return Some(Refusal::Duplicate);
            }
        }
        let counter = self.order.sequence().counter();
        let is_first_on_its_leg = has_legs
            && (self.source_counts.is_new(id, envelope.leg)
                || self.source_counts.is_advanced_by(id, envelope.leg, counter));
        let other = self.legs.backup_beside(envelope.leg);
        self.legs.note_conflicts(other, is_first_on_its_leg.into());
        if self.distrusts(other) {
            self.refuse_unproven(other, Refusal::Foreign(Warning::OtherLeg), context);
        }
        // Each leg is due to bring every key, so one that differs now and then is not missing.
        let refusal = match is_first_on_its_leg {
            true => Refusal::Uncompared,
            false => Refusal::Conflict,
        };
        // All that lies further on is the backup's too.
        let is_last = self.distrusts(other) && self.reader.grid.sources == 1;
        let is_main_s = is_first_on_its_leg && envelope.leg == 0;
        if !(is_main_s && self.order.window().is_some_and(|window| window.holds(id))) {
            return Some(refusal);
        }
        self.refuse_placed((id, is_last), (refusal, other), context);
        None
    }
}
