//! Keys that come again within the window. With other bytes they are no duplicates: the sender has
//! begun again, a second one shares the counter, or the backup leg is of another stream.

use std::hash::{DefaultHasher, Hasher};

use arrayvec::ArrayVec;

use super::Stream;
use super::jumps::most_held;
use crate::place::account::{Refusal, Warning};
use crate::place::backlog::USUAL_HELD;
use crate::place::context::Context;
use crate::place::key::Jump;
use crate::place::order::{Order, Repeat};
use crate::place::packet::{Envelope, Flow, Held, Packet, PacketId};

/// How many repeated keys confirm a restart, and how many do when nothing more comes.
const QUORUM: usize = 16;
const QUORUM_AT_END: usize = 4;
/// Packets that are no further apart than this may be of one count.
const REACH: i64 = 64;

/// A segment's first packet. It shows a restart even when all other bytes have been delivered.
#[derive(Debug, Clone, Copy)]
pub(super) struct FirstPacket {
    id: PacketId,
    digest: u64,
}

impl FirstPacket {
    #[cold]
    pub(super) fn new(id: PacketId, payload: &[u8]) -> Self {
        let digest = digest(payload);
        Self { id, digest }
    }
}

fn digest(payload: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(payload);
    hasher.finish()
}

/// A count that may have started again.
#[derive(Debug)]
struct Rerun {
    first: Packet,
    leg: u8,
    /// Whether it starts where the segment did, or before.
    is_from_start: bool,
    follows_silence: bool,
    /// The first packet's source: its first places and its last one, measured from that packet.
    places: ArrayVec<i64, QUORUM>,
    last_place: i64,
    /// How many of its packets repeat a key, and how many of those are known to differ or to be the same.
    repeats: usize,
    differing: usize,
    same: usize,
    /// Whether it has run on past the old count's end.
    has_caught_up: bool,
    /// The sources that take part, and the packets of the others since it began.
    sources: usize,
    passed: usize,
}

impl Rerun {
    /// Whether it is a restart, if nothing more is to come of it.
    fn is_restart_so_far(&self) -> bool {
        let is_new_data = self.differing > 0 || (self.follows_silence && self.same == 0);
        is_new_data && (self.repeats >= QUORUM_AT_END || (self.is_from_start && self.differing > 0))
    }
}

#[derive(Debug)]
pub(super) struct Repeats {
    rerun: Option<Rerun>,
    held: Vec<Held>,
    /// By source.
    takes_part: Box<[bool]>,
    /// How often in a row the legs have differed.
    leg_conflicts: usize,
}

impl Repeats {
    pub(super) fn new(sources: usize) -> Self {
        Self {
            rerun: None,
            held: Vec::with_capacity(USUAL_HELD),
            takes_part: vec![false; sources].into(),
            leg_conflicts: 0,
        }
    }

    #[inline]
    pub(super) fn suspects_restart(&self) -> bool {
        self.rerun.is_some()
    }

    #[inline]
    pub(super) fn distrusts(&self, leg: u8) -> bool {
        leg == 1 && self.leg_conflicts >= QUORUM
    }
}

impl Stream {
    #[inline]
    fn repeat(&self, packet: &Packet, datagram: &[u8], context: &Context) -> Option<Repeat> {
        let (id, payload) = (&packet.id, packet.split(datagram).1);
        let repeat = match &self.order {
            _ if !packet.role.is_data() => return None,
            Order::Slots(window) => window.repeat(id, payload, &context.ledger)?,
            Order::Messages(feed) => feed.is_repeat(id).then_some(Repeat::Delivered)?,
        };
        (id.session == self.order.sequence().lead().0).then_some(())?;
        Some(
            match self
                .first
                .filter(|first| repeat == Repeat::Delivered && first.id == self.without_wraps(id))
            {
                Some(first) if first.digest == digest(payload) => Repeat::Same,
                Some(_) => Repeat::Differs,
                None => repeat,
            },
        )
    }

    pub(super) fn without_wraps(&self, id: &PacketId) -> PacketId {
        let key = self.order.sequence().unwrapped(id.key);
        PacketId { key, ..*id }
    }

    /// In packets of one source, or a feed's messages.
    fn distance(&self, from: &PacketId, to: &PacketId) -> i64 {
        let rows = self.order.sequence().counter().distance(from.key, to.key);
        let parts = to.part as i64 - from.part as i64;
        (rows.saturating_mul(self.reader.grid.parts as i64)).saturating_add(parts)
    }

    /// Whether a key is further behind than a network's duplicates are. A feed resends any.
    fn is_long_past(&self, id: &PacketId) -> bool {
        let highest = PacketId {
            key: self.order.sequence().lead().1,
            part: 0,
            ..*id
        };
        matches!(self.order, Order::Slots(_)) && self.distance(id, &highest) >= QUORUM as i64
    }

    /// Holds the packet, if it is or follows one with which the count may have started again.
    #[inline]
    pub(super) fn holds_for_restart(
        &mut self,
        packet: &Packet,
        (datagram, envelope): (&[u8], &Envelope),
        context: &mut Context,
    ) -> bool {
        let repeat = self.repeat(packet, datagram, context);
        if !self.repeats.suspects_restart() {
            let Some(repeat) = repeat else {
                return false;
            };
            self.repeats.rerun = self.suspect_restart(packet, repeat, envelope);
        }
        self.repeats.suspects_restart()
            && self.add_to_rerun(packet, repeat, (datagram, envelope), context)
    }

    #[cold]
    fn suspect_restart(
        &self,
        packet: &Packet,
        repeat: Repeat,
        envelope: &Envelope,
    ) -> Option<Rerun> {
        let (id, sequence) = (&packet.id, self.order.sequence());
        let follows_silence = envelope.follows_silence();
        let is_suspect = match repeat {
            Repeat::Differs => true,
            // A feed sends messages again on request, whenever that comes.
            _ if matches!(self.order, Order::Messages(_)) => false,
            Repeat::Delivered => follows_silence || self.is_long_past(id),
            Repeat::Same | Repeat::BeforeFirst => follows_silence,
        };
        // A source or a leg that lags carries on its own count.
        let lags = self.source_counts.is_new(id, envelope.leg)
            || (self.source_counts).is_advanced_by(id, envelope.leg, sequence.counter());
        (is_suspect && !lags && !envelope.was_judged && !self.pending.has_suspects()).then(|| {
            Rerun {
                first: packet.clone(),
                leg: envelope.leg,
                is_from_start: self.first.is_some_and(|first| {
                    let rows = self.without_wraps(id).key.wrapping_sub(first.id.key) as i64;
                    (rows, id.part) <= (0, first.id.part)
                }),
                follows_silence,
                places: ArrayVec::new(),
                last_place: 0,
                repeats: 0,
                differing: 0,
                same: 0,
                has_caught_up: false,
                sources: 0,
                passed: 0,
            }
        })
    }

    #[cold]
    fn add_to_rerun(
        &mut self,
        packet: &Packet,
        repeat: Option<Repeat>,
        (datagram, envelope): (&[u8], &Envelope),
        context: &mut Context,
    ) -> bool {
        let Some(mut rerun) = self.repeats.rerun.take() else {
            return false;
        };
        let (id, grid, sequence) = (&packet.id, self.reader.grid, self.order.sequence());
        let (place, counter) = (self.distance(&rerun.first.id, id), sequence.counter());
        let is_of_old_count = self.source_counts.is_advanced_by(id, envelope.leg, counter);
        let takes_part = &mut self.repeats.takes_part[id.source];
        if repeat.is_some() && !is_of_old_count && !std::mem::replace(takes_part, true) {
            rerun.sources += 1;
        }
        let is_held = *takes_part && (envelope.leg == rerun.leg || !is_of_old_count);
        let mut is_restart = None;
        if !is_held {
            rerun.passed += 1;
        } else if (id.source, envelope.leg) == (rerun.first.id.source, rerun.leg)
            && packet.role.is_data()
        {
            let is_new = repeat.is_none() && counter.distance(sequence.lead().1, id.key) >= 0;
            let reach = REACH.saturating_mul(self.reader.keys_in(packet).max(1) as i64);
            let has_jumped = place.saturating_sub(rerun.last_place) > reach;
            is_restart = if place == 0 && !rerun.places.is_empty() {
                // Yet another run, or only the same packet again.
                Some(rerun.is_restart_so_far() && repeat == Some(Repeat::Differs))
            } else if is_new && !rerun.has_caught_up && has_jumped {
                // The old count goes on where it stopped.
                Some(false)
            } else if rerun.has_caught_up && rerun.places.contains(&place) {
                // Two senders take turns.
                Some(false)
            } else {
                None
            };
            rerun.has_caught_up |= is_new;
            rerun.repeats += usize::from(repeat.is_some());
            rerun.differing += usize::from(repeat == Some(Repeat::Differs));
            rerun.same += usize::from(repeat == Some(Repeat::Same));
            rerun.last_place = place;
            _ = rerun.places.try_push(place);
            let is_borne_out = rerun.differing >= QUORUM
                || (rerun.differing > 0 && rerun.is_from_start)
                || (rerun.follows_silence && (rerun.same == 0 || rerun.is_from_start))
                || (rerun.has_caught_up && rerun.same == 0);
            if is_restart.is_none() && rerun.repeats >= QUORUM && is_borne_out {
                is_restart = Some(true);
            } else if rerun.has_caught_up && (rerun.places.is_full() || !rerun.is_restart_so_far())
            {
                is_restart = is_restart.or(Some(rerun.is_restart_so_far()));
            }
        }
        if is_held {
            self.repeats
                .held
                .push(context.backlog.copy(datagram, envelope));
        }
        let patience = USUAL_HELD + 4 * QUORUM * grid.width() as usize;
        let longest = patience + (counter.window * grid.width()) as usize * context.legs.count();
        let is_over =
            rerun.passed > patience || self.repeats.held.len() > longest.min(most_held(context));
        let has_most_sources = 2 * rerun.sources > grid.sources;
        self.repeats.rerun = Some(rerun);
        match is_restart {
            Some(true) if has_most_sources => self.end_rerun(true, context),
            Some(false) => self.end_rerun(false, context),
            _ if is_over && is_held => self.end_rerun(false, context),
            // This packet must not overtake those that were held.
            _ if is_over => {
                self.repeats
                    .held
                    .push(context.backlog.copy(datagram, envelope));
                self.end_rerun(false, context);
                return true;
            }
            _ => {}
        }
        is_held
    }

    /// Decides on a suspected restart, as far as the `flow` calls for that.
    pub(super) fn decide_rerun(&mut self, flow: Flow, context: &mut Context) {
        let Some(rerun) = &self.repeats.rerun else {
            return;
        };
        let is_restart = rerun.is_restart_so_far() && 2 * rerun.sources > self.reader.grid.sources;
        // Any other held packet may be due in a block that is about to be delivered.
        let holds_only_repeats = self.repeats.held.len() <= rerun.repeats;
        if is_restart || flow == Flow::Ended || !holds_only_repeats {
            self.end_rerun(is_restart, context);
        }
    }

    fn end_rerun(&mut self, is_restart: bool, context: &mut Context) {
        let (Some(rerun), held) = (self.repeats.rerun.take(), &mut self.repeats.held) else {
            return;
        };
        self.repeats.takes_part.fill(false);
        let time = held.first().map_or(0, |first| first.envelope.time);
        // A restart may yet begin at a later one of a few. Many are not looked at twice.
        let judged = if is_restart || held.len() <= QUORUM {
            1
        } else {
            held.len()
        };
        (held.iter_mut().take(judged)).for_each(|held| held.envelope.was_judged = !is_restart);
        context.backlog.push_front(held.drain(..));
        if is_restart {
            let (counter, highest) = (
                self.order.sequence().counter(),
                self.order.sequence().lead().1,
            );
            // A counter of a few bits is far likelier to have come round.
            let ahead = (rerun.first.id.key.wrapping_sub(highest).wrapping_sub(1) & counter.max)
                .wrapping_add(1);
            let jump = match counter.max < 255 {
                true => Jump::Ahead(ahead),
                false => Jump::Behind(0),
            };
            self.follow(&rerun.first, jump, time, context);
        }
    }

    /// The outcome of a packet whose key has been placed. `None` if it is to be placed after all,
    /// as the main leg's data goes before the backup's.
    #[cold]
    pub(super) fn refuse_repeat(
        &mut self,
        packet: &Packet,
        (datagram, envelope): (&[u8], &Envelope),
        context: &mut Context,
    ) -> Option<Refusal> {
        let (id, has_legs) = (&packet.id, context.legs.count() > 1);
        match self.repeat(packet, datagram, context) {
            Some(Repeat::Differs) => {}
            // Its like have proved to differ.
            Some(Repeat::Delivered)
                if !has_legs && context.ledger.has_warned(&Warning::Differs) =>
            {
                return Some(Refusal::Conflict);
            }
            Some(Repeat::Delivered) if !has_legs && self.is_long_past(id) => {
                return Some(Refusal::Uncompared);
            }
            repeat => {
                if repeat == Some(Repeat::Same) && !self.repeats.distrusts(1) {
                    self.repeats.leg_conflicts = 0;
                }
                return Some(Refusal::Duplicate);
            }
        }
        let counter = self.order.sequence().counter();
        let is_first_on_its_leg = has_legs
            && (self.source_counts.is_new(id, envelope.leg)
                || self.source_counts.is_advanced_by(id, envelope.leg, counter));
        self.repeats.leg_conflicts += usize::from(is_first_on_its_leg);
        // Each leg is due to bring every key, so one that differs now and then is still a duplicate.
        let refusal = match is_first_on_its_leg {
            true => Refusal::Uncompared,
            false => Refusal::Conflict,
        };
        let window = self
            .order
            .window()
            .filter(|_| is_first_on_its_leg && envelope.leg == 0);
        let Some(window) = window.filter(|window| window.holds(id)) else {
            return Some(refusal);
        };
        // All that lies further on is the backup's too.
        let is_last = self.repeats.distrusts(1) && self.reader.grid.sources == 1;
        let backup = Envelope {
            leg: 1,
            addresses: None,
            missing: 0,
            ..*envelope
        };
        window.remove(id, is_last, |datagram, len| {
            context.ledger.forget(id.source, len as u64);
            context.refuse(refusal, datagram, &backup);
        });
        None
    }
}
