//! A packet that is read in full: it is placed as a run of one, held, or refused.

use super::described::note_placed;
use super::prediction::Highest;

use super::{Stream, Wait};
use crate::format::{Role, immediate_items};
use crate::place::account::{Ledger, Placed, Refusal, Warning};
use crate::place::context::Context;
use crate::place::key::{Jump, SHARED_WITHIN, Step};
use crate::place::order::{Cursor, Order, Repeat, Sequence, Verdict};
use crate::place::packet::{Envelope, Flow, Packet, PacketId, Times};
use crate::place::settings::Fill;

/// Where a packet's bytes are.
#[derive(Debug, Clone, Copy)]
pub(super) enum Body<'a> {
    /// With the device's slot that it has used up.
    Lent(&'a [u8], Option<usize>),
    /// In this slot, split in the right place.
    Landed(usize),
    /// Cut from a heap that was collected, and standing for so many of its packets.
    Recut(&'a [u8], u64),
}

impl Stream {
    /// Keeps a landed packet where it is. `false` if it has to be joined and [routed](Self::route).
    #[inline(never)]
    pub(in crate::place) fn take_landed(
        &mut self,
        slot: usize,
        envelope: &Envelope,
        context: &mut Context,
    ) -> bool {
        self.note_runs();
        self.legs.current = 0;
        let store = self.order.store();
        let (prefix, in_slot) = (store.prefix(slot), store.shape.header_len);
        let is_usual =
            |packet: &Packet| packet.payload == (in_slot..prefix.len) && packet.role.is_data();
        let Some(packet) = self.reader.packet(prefix, envelope).ok().filter(is_usual) else {
            return false;
        };
        // The first packet is kept to know a restart by, which takes a key.
        let has_begun = self.first.is_some() || context.settings.is_unkeyed();
        let is_plain = self.is_calm() && has_begun && context.trial.is_none();
        let is_plain = is_plain && !self.repeats.wants_sample();
        let is_plain = is_plain && self.wait_of(&packet, 0, context) == Wait::None;
        let is_plain = is_plain && !self.has_returned(&packet.id, context);
        let is_plain =
            is_plain && !self.has_context(prefix) && !context.ledger.contexts.awaits_rate();
        if !is_plain || !self.is_beyond_question(&packet, (prefix.bytes, envelope)) {
            return false;
        }
        match self.put(&packet, Body::Landed(slot), envelope, false, context) {
            Err(Refusal::Overrun) => context.ledger.refuse(Refusal::Overrun),
            Ok(true) => self.note_source(&packet.id, &packet, 0),
            _ => return false,
        }
        true
    }

    /// Takes any datagram. It may have `spent` a slot of the device's.
    #[inline(never)]
    pub(in crate::place) fn route(
        &mut self,
        (datagram, spent): (&[u8], Option<usize>),
        envelope: &Envelope,
        context: &mut Context,
    ) {
        self.note_runs();
        if context.settings.is_unkeyed() {
            // Even a packet that is refused uses up a number.
            self.predictions.forget(0);
        }
        let packet = match self.distrusts(envelope.leg) {
            true => Err(Refusal::Foreign(Warning::OtherLeg)),
            false => self.reader.packet(envelope.prefix(datagram), envelope),
        };
        let mut passed;
        let mut envelope = envelope;
        if context.legs.are_several() && !envelope.has_waited {
            if self.holds_for_legs(packet.as_ref().ok(), (datagram, envelope), context) {
                return;
            }
            passed = *envelope;
            passed.has_waited = true;
            envelope = &passed;
        }
        if let Ok(own) = &packet
            && self.holds_returned(own, (datagram, envelope), context)
        {
            return;
        }
        let repeat = (packet.as_ref().ok()).and_then(|own| self.repeat(own, datagram, context));
        if self.holds((&packet, repeat), (datagram, envelope), context) {
            return;
        }
        let offer = |mut own| self.offer((&mut own, repeat), (datagram, spent), envelope, context);
        if let Err(refusal) = packet.and_then(offer)
            && !(refusal == Refusal::Stranger && self.keep_stranger((datagram, envelope), context))
        {
            context.refuse_read(refusal, &mut self.reader, datagram, envelope);
            if context.ledger.contexts.awaits_rate() {
                self.predictions.forget_all();
            }
        }
        if self.question.is_none() {
            self.judge(Flow::Running, context);
        }
    }

    #[inline]
    fn offer(
        &mut self,
        (packet, repeat): (&mut Packet, Option<Repeat>),
        (datagram, spent): (&[u8], Option<usize>),
        envelope: &Envelope,
        context: &mut Context,
    ) -> Result<(), Refusal> {
        self.note_silence(packet, envelope);
        if matches!(packet.role, Role::Leader | Role::Trailer) {
            return match self.take_marker(packet, (datagram, envelope), context) {
                true => Err(Refusal::Control),
                false => (self.pending).push_marker((datagram, envelope), &mut context.backlog),
            };
        }
        let (own_id, leg, counter) = (packet.id, envelope.leg, self.order.sequence().counter());
        self.match_session(&mut packet.id, leg, &context.ledger);
        let hold_behind = self.pending.has_suspects()
            && !self.source_counts.is_advanced_by(&own_id, leg, counter)
            && (self.pending).may_be_of_restart(&own_id, self.order.sequence());
        let (id, body) = (packet.id, Body::Lent(datagram, spent));
        let mut outcome = if packet.role != Role::Mixed && self.heaps.is_empty() {
            self.put(packet, body, envelope, hold_behind, context)
        } else if self.order.sequence().jump(&id) != Jump::Near {
            Ok(false)
        } else {
            self.give_up_heaps(Some(id.key), context);
            match packet.role {
                Role::Mixed if hold_behind && !self.heaps.has(&id) => Ok(false),
                Role::Mixed => (self.collect(packet, datagram, envelope, context)).map(|()| true),
                _ => self.put(packet, body, envelope, hold_behind, context),
            }
        };
        if outcome == Err(Refusal::Duplicate) {
            // Under another session than the stream's, it has not been compared yet.
            let repeat = repeat.or_else(|| self.repeat(packet, datagram, context));
            outcome = match self.refuse_repeat(packet, repeat, envelope, context) {
                Some(refusal) => Err(refusal),
                None => self.put(packet, body, envelope, false, context),
            };
        }
        if outcome == Ok(true) && packet.role.is_data() {
            self.keep_digest(packet, datagram, context);
        }
        match outcome {
            Ok(false) => return self.hold(packet, own_id, (datagram, envelope), context),
            Ok(true) => self.note_source(&own_id, packet, leg),
            Err(refusal) if refusal.is_of_the_count() || packet.role == Role::Heartbeat => {
                self.note_source(&own_id, packet, leg);
            }
            Err(_) => {}
        }
        if context.legs.are_several() {
            self.learn_of_leg(packet, (datagram, envelope), outcome);
        }
        outcome.map(drop)
    }

    /// Gives the stream's session to a packet that has another and belongs all the same.
    #[inline]
    fn match_session(&mut self, id: &mut PacketId, leg: u8, ledger: &Ledger) {
        let Some(sessions) = &self.reader.layout.protocol().sessions else {
            return;
        };
        let sequence = self.order.sequence();
        let (session, highest) = sequence.lead();
        let step = sequence.counter().step(highest, id.key);
        let is_near = matches!(step, Step::Ahead(_) | Step::Behind(_));
        if (id.session ^ session) & sessions.kind_bits != 0 {
            let is_free = match step {
                _ if self.other_sessions.contains(&Some(id.session)) => false,
                Step::Ahead(..=SHARED_WITHIN) => true,
                Step::Behind(by @ ..=SHARED_WITHIN) => {
                    sequence.outcome_behind(id, by, ledger) == Refusal::Late
                }
                _ => false,
            };
            id.session =
                (self.reader.kinds).session_of((id.session, session), sessions.kind_bits, is_free);
        }
        let is_resent = id.session == (sessions.resent_as)(session)
            && matches!(step, Step::Behind(1..))
            && !self.other_sessions.contains(&Some(id.session));
        if self.source_counts.adopts_session(id.session, leg, is_near) || is_resent {
            id.session = session;
        }
    }

    /// `id` is the packet's own, with the session of its leg.
    #[inline]
    pub(super) fn note_source(&mut self, id: &PacketId, packet: &Packet, leg: u8) {
        if self.source_counts.are_several() && packet.role != Role::Mixed {
            let key = self.order.sequence().unwrapped(id.key);
            self.pending.note_other_packet(id.source);
            (self.source_counts).note(id, leg, key, self.reader.keys_in(packet));
        }
    }

    /// Gives a packet its place. `false` if it has to be held. With `hold_behind`, only one that
    /// raises the highest key is decided on.
    pub(super) fn put(
        &mut self,
        packet: &Packet,
        body: Body<'_>,
        envelope: &Envelope,
        hold_behind: bool,
        context: &mut Context,
    ) -> Result<bool, Refusal> {
        let (bytes, spent, packets) = match body {
            Body::Lent(datagram, spent) => (datagram, spent, 1),
            Body::Landed(_) => (&[][..], None, 1),
            Body::Recut(datagram, packets) => (datagram, None, packets),
        };
        let (id, len, ledger) = (&packet.id, packet.payload.len(), &mut context.ledger);
        let Order::Slots(window) = &mut self.order else {
            return self.put_messages(packet, bytes, envelope, hold_behind, context);
        };
        if let Err(refusal) = window.store.payloads.check(packet, &context.settings)
            && id.session == window.lead().0
        {
            return Err(refusal);
        }
        let (header, payload) = packet.split(bytes);
        let highest = window.progress().0;
        let was_next = (ledger.gaps.open_gaps.is_some()).then(|| window.next_of(id.source));
        let (position, at, is_reordered) = match window.admit(id, hold_behind, ledger) {
            Verdict::Hold => return Ok(false),
            Verdict::Ignore => {
                self.predictions.forget(id.source);
                return Ok(true);
            }
            Verdict::Refuse(refusal) => {
                if refusal == Refusal::Stray {
                    ledger.note_odd_source(id.source);
                } else if refusal == Refusal::Late {
                    self.lowest_reordered = 0;
                }
                return Err(refusal);
            }
            Verdict::Place {
                position,
                at,
                is_reordered,
            } => (position, at, is_reordered),
        };
        if is_reordered {
            self.lowest_reordered = self.lowest_reordered.min(at.row);
        }
        if let (Some(next), Some(gaps)) = (was_next, &mut ledger.gaps.open_gaps) {
            window.announce(id.source, (next, at), gaps);
        }
        let (next, store) = (window.after(at, 1), &mut window.store);
        let Some(homes) = store.homes(position) else {
            self.predictions.forget(id.source);
            return Err(Refusal::Overrun);
        };
        let (is_short, times) = (len < store.payloads.slot_len, Times::all(envelope.time));
        let ends_frame = is_short && packet.role == Role::EndOfFrame;
        let mut placed = Placed {
            packets,
            is_reordered,
            is_cut: envelope.missing > 0,
            ..Placed::copy(id.source, payload.len())
        };
        let kept = header
            .get(..store.shape.header_len)
            .filter(|_| id.part == 0 && self.reader.heaps.is_some());
        let has_more_items = kept.is_some_and(|kept| {
            kept.len() < header.len()
                && immediate_items(kept).count() < immediate_items(header).count()
        });
        if has_more_items {
            store.keep_long_header(position, header);
        }
        let is_whole = match body {
            Body::Lent(..) => {
                (header.len(), packet.payload.end, envelope.missing)
                    == (store.shape.header_len, bytes.len(), 0)
            }
            Body::Landed(_) => true,
            Body::Recut(..) => false,
        };
        self.origins.note_placed(id.source, is_whole, envelope);
        let prefix = if let Body::Landed(slot) = body {
            placed.is_copied = store.keep_landed((id.source, homes), (slot, 1), times);
            placed.bytes = len as u64;
            store.note_kept_header((id.source, homes), 0, id.key, packet.kept_header_len);
            store.prefix(slot)
        } else {
            // What a snap length cut off is filled like a loss.
            let written = if store.payloads.fill == Fill::Skip {
                payload.len()
            } else {
                len
            };
            store.put(
                homes,
                (header, payload),
                (written, ends_frame),
                spent,
                times,
            );
            if let Some(header) = payload.get(..packet.kept_header_len) {
                store.output.note_header(id.key, id.source, header);
            }
            envelope.prefix(bytes)
        };
        ledger.place(placed);
        let preset = self.reader.layout.protocol();
        let time = preset.time.and_then(|time| time(prefix));
        note_placed(preset, prefix, envelope, ledger);
        let awaits_rate = ledger.contexts.awaits_rate() && ledger.contexts.is_before_rate(time);
        if has_more_items || awaits_rate || matches!(body, Body::Recut(..)) {
            self.predictions.forget(id.source);
        } else if !is_reordered {
            let highest = Highest {
                packet,
                prefix,
                ends: envelope.ends.as_ref(),
                at,
                next,
            };
            if !self.predictions.renew(highest, &self.reader, store) {
                store.stop_landing();
            }
        }
        let due = (window.grid).usual_len(id.part, window.store.payloads.slot_len);
        if len != due || envelope.missing > 0 {
            let slot_len = window.store.payloads.slot_len;
            if len > slot_len && !context.settings.takes_long_payloads {
                ledger.warn(Warning::LongerThanSlot { len, slot_len });
            }
            window.store.output.has_odd_sizes = window.store.payloads.uniform;
            let first_odd = (len != due && !ends_frame).then(|| (len, due, window.advances()));
            // With a pattern, a long payload must not hide the first that is padded.
            let has_pattern = self.reader.layout.pattern.is_some();
            let earlier = (self.first_odd).filter(|&(len, due, _)| len < due || !has_pattern);
            self.first_odd = earlier.or(first_odd).or(self.first_odd);
            if window.store.shape.pattern.whole_turns(len) != len {
                self.part_of_turn.get_or_insert(len);
            }
        }
        let key = window.grid.packet_key(window.lead().1, id.part);
        (ledger.gaps.lost_time).note_arrival(key, envelope.time);
        self.note_leap(highest, envelope.leg);
        self.learn_from(packet);
        self.note_time(packet.id.key, time, ledger);
        Ok(true)
    }

    fn put_messages(
        &mut self,
        packet: &Packet,
        datagram: &[u8],
        envelope: &Envelope,
        hold_behind: bool,
        context: &mut Context,
    ) -> Result<bool, Refusal> {
        let Order::Messages(feed) = &mut self.order else {
            return Ok(false);
        };
        let place = |row| Cursor { row, part: 0 };
        let (end, prefix) = (feed.end(), envelope.prefix(datagram));
        let from = feed.lead().1;
        let is_taken = feed.take(packet, datagram, envelope, hold_behind, &mut context.ledger);
        if is_taken.is_ok() && feed.end() > end {
            self.predictions.forget(0);
            let highest = Highest {
                packet,
                prefix,
                ends: envelope.ends.as_ref(),
                at: place(end),
                next: place(feed.end()),
            };
            self.predictions.renew(highest, &self.reader, &feed.store);
        }
        if packet.role == Role::Heartbeat {
            self.note_heartbeat(packet.id.key);
        }
        self.note_leap(from, envelope.leg);
        is_taken
    }

    /// What a packet that has been placed says of those to come.
    #[inline]
    fn learn_from(&mut self, packet: &Packet) {
        if self.reader.keyer.is_plain() {
            return;
        }
        let (id, counters) = (packet.id, &packet.counters);
        self.reader.note(*counters, &id, false);
        if self.reader.heaps.is_some() {
            self.note_size(id, counters.count, packet.kept_header_len);
        }
    }
}
