//! What a running stream knows of its legs: which packets have to wait for another leg, which only
//! repeat it, and whether a backup has the same data as the main leg.

use super::Stream;
use super::prediction::{Highest, Predictions};
use crate::place::account::{Ledger, Refusal};
use crate::place::backlog::USUAL_HELD;
use crate::place::context::Context;
use crate::place::key::Jump;
use crate::place::order::{Cursor, Order};
use crate::place::packet::{Envelope, LentBatch, Packet, PacketId};
use crate::place::settings::Settings;

/// After so many packets in a row that differ from the main leg's, a backup is foreign.
const CONFLICTS: usize = 16;
/// So many of a backup's packets can be taken out again.
const MOST_UNPROVEN: u64 = 1 << 16;
/// Packets between two samples of a backup that agrees.
const SAMPLE_EVERY: u64 = 256;

/// What a packet has to wait for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::place) enum Wait {
    None,
    /// For the main leg to pass its key.
    ForMain,
    /// For the other legs' backlog, as it jumps by so many keys.
    ForBacklog(i64),
}

/// A payload that is kept until another leg brings it too, as its block may be gone by then.
#[derive(Debug, Default)]
struct Sample {
    /// The leg that has yet to, the source, and the place after the packet.
    awaits: Option<(u8, usize, Cursor)>,
    payload: Vec<u8>,
}

#[derive(Debug)]
struct Leg {
    /// Of its packets that another leg has brought first.
    repeats: Predictions,
    /// Of a backup: whether its last comparison with the main leg agreed, and how many in a row did not.
    has_agreed: bool,
    conflicts: usize,
    sample: Sample,
    /// Its packets that have been placed since it last agreed, up to a window of them.
    unproven: Vec<PacketId>,
    /// How many it has brought far from the count while that rose, and how many since it last did.
    apart: usize,
    alone: usize,
    advances: u64,
}

#[derive(Debug)]
pub(super) struct Legs {
    /// Empty without a backup.
    each: Box<[Leg]>,
    /// The one whose packets the stream's predictions are taking.
    pub current: u8,
    /// The backup that last had a packet placed.
    last_used: u8,
    /// The highest key and the count's advances when the present arrival began.
    floor: u64,
    advances: u64,
    next_sample: u64,
}

impl Legs {
    pub(super) fn new(legs: usize, (sources, window): (usize, u64), first_key: u64) -> Self {
        let leg = |leg| Leg {
            repeats: Predictions::new(sources, true),
            has_agreed: false,
            conflicts: 0,
            sample: Sample::default(),
            unproven: Vec::with_capacity(window.min(MOST_UNPROVEN) as usize * usize::from(leg > 0)),
            apart: 0,
            alone: 0,
            advances: 0,
        };
        Self {
            each: (0..legs).filter(|_| legs > 1).map(leg).collect(),
            current: 0,
            last_used: 1,
            floor: first_key,
            advances: 0,
            next_sample: 0,
        }
    }

    /// The count goes on elsewhere, from this key.
    pub(super) fn forget_places(&mut self, key: u64) {
        (self.floor, self.next_sample) = (key, 0);
        for leg in &mut self.each {
            leg.repeats.forget_all();
            leg.sample.awaits = None;
            leg.unproven.clear();
        }
    }

    /// Whether a backup has had a count of its own beside the stream's, and has yet to outlast that.
    pub(super) fn runs_apart(&self, leg: u8) -> bool {
        (self.each.get(usize::from(leg)))
            .is_some_and(|leg| !leg.has_agreed && leg.apart >= CONFLICTS && leg.alone < USUAL_HELD)
    }

    /// The backup that this leg's packet was compared with, or is of.
    pub(super) fn backup_beside(&self, leg: u8) -> u8 {
        if leg == 0 { self.last_used } else { leg }
    }

    #[inline]
    pub(super) fn note_agreement(&mut self, leg: u8) {
        let backup = self.each.get_mut(usize::from(self.backup_beside(leg)));
        if let Some(backup) = backup.filter(|backup| backup.conflicts < CONFLICTS) {
            (backup.has_agreed, backup.conflicts) = (true, 0);
            backup.unproven.clear();
        }
    }

    pub(super) fn note_conflicts(&mut self, backup: u8, count: usize) {
        if let Some(backup) = self.each.get_mut(usize::from(backup)).filter(|_| count > 0) {
            (backup.has_agreed, backup.conflicts) = (false, backup.conflicts + count);
            self.next_sample = 0;
        }
    }

    /// The nearest place after `from` at which a sample waits for this leg and source.
    #[inline]
    fn next_sample(&self, (leg, source): (u8, usize), from: Cursor) -> Option<Cursor> {
        let awaited = self.each.iter().filter_map(|one| one.sample.awaits);
        let own = awaited.filter(|&(by, of, at)| (by, of) == (leg, source) && at > from);
        own.map(|(.., at)| at).min()
    }

    /// Compares the payload of the packet before `next` with the sample of it, if there is one.
    #[inline]
    fn compare(
        &mut self,
        (leg, source, next): (u8, usize, Cursor),
        agrees: impl Fn(&[u8]) -> bool,
    ) {
        for backup in 1..self.each.len() as u8 {
            let sample = &mut self.each[usize::from(backup)].sample;
            let is_reached = |&mut (by, of, at): &mut _| (by, of) == (leg, source) && at <= next;
            match sample.awaits.take_if(is_reached) {
                Some((.., at)) if at < next => self.next_sample = 0,
                Some(_) if agrees(&sample.payload) => self.note_agreement(backup),
                // Samples are far apart, so two in a row are enough.
                Some(_) => self.note_conflicts(backup, CONFLICTS / 2),
                None => {}
            }
        }
    }
}

/// Whether two payloads of one key are the same past their kept headers, as far as both go. Those
/// of a feed end with the same message, and may begin with different ones.
fn agree((one, other): (&[u8], &[u8]), kept_header_len: usize, is_feed: bool) -> bool {
    let [one, other] = [one, other].map(|all| all.get(kept_header_len..).unwrap_or_default());
    match is_feed {
        true => one.ends_with(other) || other.ends_with(one),
        false => one.starts_with(other) || other.starts_with(one),
    }
}

impl Stream {
    #[inline]
    pub(in crate::place) fn distrusts(&self, leg: u8) -> bool {
        (self.legs.each.get(usize::from(leg))).is_some_and(|leg| leg.conflicts >= CONFLICTS)
    }

    #[inline]
    pub(in crate::place) fn has_agreed(&self, leg: u8) -> bool {
        (self.legs.each.get(usize::from(leg))).is_some_and(|leg| leg.has_agreed)
    }

    /// The next runs are this leg's.
    #[inline]
    pub(in crate::place) fn enter_leg(&mut self, leg: u8) {
        if leg != self.legs.current {
            self.note_runs();
            self.legs.current = leg;
        }
    }

    /// Whether the stream's predictions may take a packet that has waited.
    #[inline]
    pub(in crate::place) fn may_lead(&mut self, envelope: &Envelope) -> bool {
        self.enter_leg(envelope.leg);
        envelope.leg == 0 || (envelope.has_waited && !self.distrusts(envelope.leg))
    }

    #[inline]
    pub(in crate::place) fn begin_arrival(&mut self, leg: u8) {
        self.enter_leg(leg);
        (self.legs.floor, self.legs.advances) = self.order.progress();
    }

    /// Tells whether the arrival has brought a new key.
    #[inline]
    pub(in crate::place) fn end_arrival(&mut self, leg: u8, settings: &Settings) -> bool {
        let (_, advances) = self.order.progress();
        let has_led = advances != self.legs.advances;
        if has_led && leg > 0 {
            self.legs.last_used = leg;
        }
        if has_led && advances >= self.legs.next_sample {
            self.take_samples(leg, advances, settings);
        }
        has_led
    }

    /// Keeps the payload with which this leg has just led. Where blocks wait to be filled, they
    /// serve instead once a backup has agreed.
    #[inline(never)]
    fn take_samples(&mut self, leg: u8, advances: u64, settings: &Settings) {
        self.legs.next_sample = advances + SAMPLE_EVERY;
        let has_blocks = !settings.is_prompt && matches!(self.order, Order::Slots(_));
        for (backup, own) in (0..).zip(&mut self.legs.each).skip(1) {
            if has_blocks && own.has_agreed {
                continue;
            }
            if own.sample.awaits.is_none() && (leg == 0 || leg == backup) {
                let last = self.order.read_last(&mut own.sample.payload);
                own.sample.awaits = last.map(|(source, next)| (backup - leg, source, next));
            }
            if own.sample.awaits.is_none() && !own.has_agreed {
                self.legs.next_sample = 0;
            }
        }
    }

    /// Whether this leg's new keys wait for the main one's. A prompt stream takes the first copy
    /// to come, once it knows that the legs agree.
    #[inline]
    pub(in crate::place) fn waits_for_main(&self, leg: u8, context: &Context) -> bool {
        let waiting = &context.waiting;
        leg > 0
            && !(context.settings.is_prompt && self.has_agreed(leg))
            && !(waiting.is_main_absent || waiting.has(0) || self.distrusts(leg))
    }

    /// Whether this leg's next packet is likely to have to wait for the main one.
    #[inline]
    pub(in crate::place) fn is_expected_early(&self, leg: u8, context: &Context) -> bool {
        self.waits_for_main(leg, context)
            && (self.expected_repeat(leg)).is_some_and(|(source, at)| self.order.is_new(source, at))
    }

    #[inline]
    fn expected_repeat(&self, leg: u8) -> Option<(usize, Cursor)> {
        let repeats = &self.legs.each.get(usize::from(leg))?.repeats;
        let (source, _) = repeats.guesses()?;
        Some((source, repeats.sources[source].prediction.as_ref()?.next))
    }

    /// How many of the leg's next packets are worth showing to [`Self::take_repeats`].
    pub(in crate::place) fn most_repeats(&self, leg: u8, ledger: &Ledger) -> usize {
        let repeats = self.expected_repeat(leg);
        let keys = repeats.map_or(0, |(source, at)| self.order.placed_from(source, at, ledger));
        match self.reader.grid.sources {
            1 => keys.min(u32::MAX.into()) as usize,
            sources => sources * usize::from(keys > 0),
        }
    }

    /// How the packet relates to the count, whatever its leg calls the session.
    fn jump_on_leg(&self, id: &PacketId, leg: u8) -> Jump {
        let sequence = self.order.sequence();
        let is_own = (self.source_counts.session_of(leg)).is_none_or(|own| own == id.session);
        let session = if is_own {
            sequence.lead().0
        } else {
            id.session
        };
        sequence.jump(&PacketId { session, ..*id })
    }

    pub(in crate::place) fn is_near(&self, id: &PacketId, leg: u8) -> bool {
        self.jump_on_leg(id, leg) == Jump::Near
    }

    #[inline]
    pub(in crate::place) fn wait_of(&self, packet: &Packet, leg: u8, context: &Context) -> Wait {
        match context.legs.are_several() {
            true => self.wait_among_legs(packet, leg, context),
            false => Wait::None,
        }
    }

    fn wait_among_legs(&self, packet: &Packet, leg: u8, context: &Context) -> Wait {
        let (id, counter) = (&packet.id, self.order.sequence().counter());
        let (jump, by) = (
            self.jump_on_leg(id, leg),
            counter.distance(self.legs.floor, id.key),
        );
        let is_ahead = match (jump, self.source_counts.straggler(id, leg, counter)) {
            (Jump::Near, _) => self.places(packet).is_some_and(|(_, next)| {
                let (source, last) = (id.source, self.order.before(next));
                self.order.is_new(source, last)
            }),
            (Jump::Behind(_), Some(_)) => false,
            (_, own) => own.is_none_or(|own| own.left_at.is_none()),
        };
        match jump {
            _ if !is_ahead || self.distrusts(leg) => Wait::None,
            _ if self.waits_for_main(leg, context) => Wait::ForMain,
            Jump::Near if by <= (counter.window / 8).max(1) as i64 => Wait::None,
            _ => Wait::ForBacklog(by),
        }
    }

    /// The place of a packet that is near the count, and the one after it.
    fn places(&self, packet: &Packet) -> Option<(Cursor, Cursor)> {
        self.order.places(&packet.id, self.reader.keys_in(packet))
    }

    /// Holds the packet, if it has to wait for another leg or behind one that does.
    pub(super) fn holds_for_legs(
        &mut self,
        packet: Option<&Packet>,
        (datagram, envelope): (&[u8], &Envelope),
        context: &mut Context,
    ) -> bool {
        let (leg, is_behind_others) = (envelope.leg, context.waiting.has(envelope.leg));
        let waits = packet.is_some_and(|packet| self.wait_of(packet, leg, context) != Wait::None);
        if let Some(packet) = packet.filter(|_| leg > 0 && !self.has_agreed(leg)) {
            self.note_unproven(&packet.id, leg);
            if self.begins_unproven(leg) {
                self.refuse_unproven(leg, Refusal::Uncompared, context);
            }
        }
        if waits || is_behind_others {
            let early = context.waiting.copy(datagram, envelope);
            (context.waiting).push(leg, early, context.legs.received_on_main());
        }
        waits || is_behind_others
    }

    #[cold]
    fn note_unproven(&mut self, id: &PacketId, leg: u8) {
        let (is_near, (_, advances)) = (self.is_near(id, leg), self.order.progress());
        if let Some(own) = self.legs.each.get_mut(usize::from(leg)) {
            let has_risen = std::mem::replace(&mut own.advances, advances) != advances;
            own.apart = (own.apart + usize::from(has_risen)) * usize::from(!is_near);
            own.alone = (own.alone + 1) * usize::from(!has_risen);
        }
    }

    /// Takes out what a backup has placed since it last agreed, unless that is delivered.
    #[cold]
    pub(super) fn refuse_unproven(
        &mut self,
        leg: u8,
        refusal: Refusal,
        context: &mut Context,
    ) -> Option<()> {
        let mut unproven = std::mem::take(&mut self.legs.each.get_mut(usize::from(leg))?.unproven);
        // A short counter's keys come again.
        let ((highest, _), reach) = (self.order.progress(), self.reader.keyer.window);
        for id in (unproven.drain(..)).filter(|id| highest.wrapping_sub(id.key) <= reach) {
            self.refuse_placed((&id, false), (refusal, leg), context);
        }
        self.legs.each[usize::from(leg)].unproven = unproven;
        self.order.window()?.skip_empty_start();
        Some(())
    }

    /// Whether the stream is about to begin with packets that only this backup has brought, as it
    /// lags too far to have been compared by then.
    fn begins_unproven(&self, leg: u8) -> bool {
        let own = self.legs.each.get(usize::from(leg));
        let (highest, window) = (self.order.progress().0, self.reader.keyer.window);
        own.and_then(|own| own.unproven.first())
            .is_some_and(|first| {
                self.is_before_first(first)
                    && highest.wrapping_sub(first.key) >= window - window / 8
            })
    }

    /// What a packet that has been read in full says of its leg's next ones.
    pub(super) fn learn_of_leg(
        &mut self,
        packet: &Packet,
        (datagram, envelope): (&[u8], &Envelope),
        outcome: Result<bool, Refusal>,
    ) {
        let (leg, is_placed) = (envelope.leg, outcome.is_ok());
        let is_repeat = matches!(outcome, Err(Refusal::Duplicate | Refusal::Uncompared));
        let is_known = usize::from(leg) < self.legs.each.len() && packet.role.is_data();
        let places = self.places(packet);
        let Some((at, next)) = places.filter(|_| is_known && (is_placed || is_repeat)) else {
            return;
        };
        let id = || self.without_wraps(&packet.id);
        if is_placed && leg > 0 {
            let id = id();
            self.legs.last_used = leg;
            let own = &mut self.legs.each[usize::from(leg)];
            let is_slot = matches!(self.order, Order::Slots(_));
            if is_slot && !own.has_agreed && own.unproven.len() < own.unproven.capacity() {
                own.unproven.push(id);
            }
        } else if is_placed && self.legs.each.iter().any(|own| !own.unproven.is_empty()) {
            let id = id();
            // The main leg's packet may have taken the place of one of those.
            let is_other = |other: &PacketId| *other != id;
            (self.legs.each.iter_mut()).for_each(|own| own.unproven.retain(is_other));
        }
        let (payload, is_feed) = (
            packet.split(datagram).1,
            self.reader.layout.counts_messages(),
        );
        let agrees = |sample: &[u8]| agree((sample, payload), packet.kept_header_len, is_feed);
        self.legs.compare((leg, packet.id.source, next), agrees);
        let highest = Highest {
            packet,
            prefix: envelope.prefix(datagram),
            ends: envelope.ends.as_ref(),
            at,
            next,
        };
        let repeats = &mut self.legs.each[usize::from(leg)].repeats;
        repeats.renew(highest, &self.reader, self.order.store());
    }

    /// Counts the leading datagrams that are as predicted and have been placed from another leg, and
    /// tells how many. Only the first of a run is compared.
    #[inline]
    pub(in crate::place) fn take_repeats(
        &mut self,
        leg: u8,
        batch: &LentBatch<'_>,
        ledger: &mut Ledger,
    ) -> Option<usize> {
        let is_ready = self.is_calm() && !self.distrusts(leg) && !batch.datagrams.is_empty();
        let repeats = &self.legs.each.get(usize::from(leg))?.repeats;
        let (likelier, other) = repeats.guesses().filter(|_| is_ready)?;
        (self.take_repeats_of((leg, likelier), batch, ledger)).or_else(|| {
            (other != likelier).then(|| self.take_repeats_of((leg, other), batch, ledger))?
        })
    }

    fn take_repeats_of(
        &mut self,
        (leg, source): (u8, usize),
        batch: &LentBatch<'_>,
        ledger: &mut Ledger,
    ) -> Option<usize> {
        let own = &self.legs.each[usize::from(leg)].repeats.sources[source];
        let (from, grid) = (own.prediction.as_ref()?.next, self.reader.grid);
        let sample = self.legs.next_sample((leg, source), from);
        let most = self.order.placed_from(source, from, ledger);
        let most = most.min(sample.map_or(u64::MAX, |at| at.keys_since(from, grid.parts)));
        let repeats = &mut self.legs.each[usize::from(leg)].repeats;
        let prediction = (repeats.sources[source].prediction.as_mut()).filter(|_| most > 0)?;
        let candidates = prediction.of_its_ends(batch.first(most.min(u32::MAX.into()) as usize));
        let (split, kept_header_len) = (prediction.split, prediction.kept_header_len);
        let (mut is_compared, is_feed) = (false, self.reader.layout.counts_messages());
        let len = match &self.order {
            Order::Slots(window) => {
                let first = candidates.first()?;
                let payload =
                    first.get(split.start..first.len().checked_sub(split.trailer_len)?)?;
                let differs = window.differs_at(source, from, payload);
                is_compared = (differs != Some(true)).then_some(differs.is_some())?;
                let len = prediction.template.take_datagrams(candidates);
                prediction.next = window.after(from, len);
                len
            }
            Order::Messages(feed) => {
                let (mut len, messages) = prediction.template.take_messages(candidates, most);
                prediction.next.row += messages;
                // The legs may fill their packets differently, and the last one then has new messages.
                if len > 0 && prediction.next.row > feed.next() {
                    (len, repeats.sources[source].prediction) = (0, None);
                }
                len
            }
        };
        let (last, next) = (
            candidates[len.checked_sub(1)?],
            repeats.sources[source].prediction.as_ref()?.next,
        );
        repeats.note_repeats(source);
        if is_compared {
            self.legs.note_agreement(leg);
        }
        let agrees = |sample: &[u8]| agree((sample, split.apply(last).1), kept_header_len, is_feed);
        self.legs.compare((leg, source, next), agrees);
        self.note_runs();
        self.note_run_of_leg(leg, source, (from, next));
        ledger.note_duplicates(len);
        Some(len)
    }

    /// The leg has brought a source's packets between these places.
    #[inline]
    pub(super) fn note_run_of_leg(
        &mut self,
        leg: u8,
        source: usize,
        (from, next): (Cursor, Cursor),
    ) {
        let mut last = self.order.id_before(source, next);
        last.session = self.source_counts.session_of(leg).unwrap_or(last.session);
        (self.source_counts).note_run(&last, leg, next.keys_since(from, self.reader.grid.parts));
        self.pending.note_other_packet(source);
    }
}
