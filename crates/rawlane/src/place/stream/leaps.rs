//! A live stream gives up a gap by the clock, even if only one packet lies past it. If that was a
//! stray, the stream goes on inside the gap, and all of it would be late.

use super::Stream;
use super::question::Read;
use crate::place::account::{Refusal, Warning};
use crate::place::context::Context;
use crate::place::key::{Jump, Step};
use crate::place::packet::{Envelope, Flow, Packet, RESENT, SILENCE};

/// Shorter gaps are often only reordering.
const LEAST_LEAP: u64 = 8;
/// So many rising packets show a count, or else two when the wait is over.
const QUORUM: usize = 4;

/// The last time that one packet has raised the highest key by much.
#[derive(Debug, Clone, Copy)]
pub(super) struct Leap {
    from: u64,
    /// The highest key and the count's advances just afterwards.
    progress: (u64, u64),
    leg: u8,
}

/// Packets that go on within the gap of such a leap.
#[derive(Debug)]
pub(super) struct Resumption {
    leap: Leap,
    first: (Packet, Envelope),
    /// Of those on the leap's own leg, as another may only lag: the highest, how many have risen to
    /// it, and when the first came.
    highest: Option<i64>,
    rises: usize,
    since: Option<u64>,
    /// Whether they last longer than a burst of retransmissions.
    is_count: bool,
    /// Whether the count has come to the leap again, or gone on past it.
    is_disproved: bool,
}

impl Stream {
    /// After a packet that was read in full. The highest key was `from` before it.
    #[inline]
    pub(super) fn note_leap(&mut self, from: u64, leg: u8) {
        let progress = self.order.progress();
        let keys = (progress.0.wrapping_sub(from)).saturating_mul(self.reader.grid.parts as u64);
        if progress.0.wrapping_sub(from) > 2 && keys > LEAST_LEAP {
            self.leap = Some(Leap {
                from,
                progress,
                leg,
            });
        }
    }

    /// A heartbeat at the highest key bears the leap out.
    #[inline]
    pub(super) fn note_heartbeat(&mut self, key: u64) {
        self.leap.take_if(|leap| leap.progress.0 == key);
    }

    #[inline]
    pub(super) fn suspect_resumption(
        &self,
        (own, envelope): (&Packet, &Envelope),
        context: &Context,
    ) -> Option<Resumption> {
        let leap = (self.leap).filter(|leap| leap.progress == self.order.progress())?;
        let (id, sequence) = (&own.id, self.order.sequence());
        let Step::Behind(by) = sequence.counter().step(leap.progress.0, id.key) else {
            return None;
        };
        let is_late = by <= leap.progress.0.wrapping_sub(leap.from)
            && own.stands_for_key()
            && envelope.leg != RESENT
            && sequence.jump(id) == Jump::Near
            && self.order.has_left(id)
            && sequence.outcome_behind(id, by, &context.ledger) == Refusal::Late;
        is_late.then(|| Resumption {
            leap,
            first: (own.clone(), *envelope),
            highest: None,
            rises: 0,
            since: None,
            is_count: false,
            is_disproved: false,
        })
    }

    /// Every packet is held, as the stream stands still.
    pub(super) fn note_for_resumption(
        &self,
        resumed: &mut Resumption,
        read: &Read,
        envelope: &Envelope,
    ) -> bool {
        let Ok(own) = read else { return false };
        let (first, sequence) = (&resumed.first, self.order.sequence());
        let place = self.distance(&first.0.id, &own.id);
        // A feed's highest key is the one after its last message, and its heartbeats have that.
        let left = (sequence.counter()).distance(own.id.key, resumed.leap.progress.0);
        if sequence.jump(&own.id) != Jump::Near || left <= 0 {
            resumed.is_disproved = true;
        } else if envelope.leg == resumed.leap.leg && Some(place) > resumed.highest {
            let since = *resumed.since.get_or_insert(envelope.time);
            (resumed.highest, resumed.rises) = (Some(place), resumed.rises + 1);
            resumed.is_count |= envelope.time >= since + SILENCE;
        }
        true
    }

    pub(super) fn follow_resumption(&mut self, resumed: &Resumption, context: &mut Context) {
        let (first, envelope) = &resumed.first;
        context.ledger.warn(Warning::GivenUpForStray);
        self.follow(first, Jump::Behind(0), envelope, context);
    }
}

impl Resumption {
    pub(super) fn answer(&self, flush: Option<Flow>) -> Option<bool> {
        match flush {
            _ if self.is_disproved => Some(false),
            _ if self.is_count => (self.rises >= QUORUM || flush.is_some()).then_some(true),
            // A burst that has ended is late. One packet may be the first of a slow count.
            Some(Flow::Idle) if self.rises != 1 => Some(false),
            _ => None,
        }
    }
}
