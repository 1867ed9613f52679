//! A packet that is read in full: it is placed as a run of one, held, or refused.

use super::Stream;
use super::prediction::Highest;
use super::repeats::FirstPacket;
use crate::format::{Role, immediate_items};
use crate::place::account::{Ledger, Placed, Refusal, Warning};
use crate::place::context::Context;
use crate::place::key::{Jump, SHARED_WITHIN, Step};
use crate::place::order::{Cursor, Order, Sequence, Verdict};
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
        (time, since_last): (u64, u64),
        context: &mut Context,
    ) -> bool {
        self.note_runs();
        let store = self.order.store();
        let (prefix, in_slot) = (store.prefix(slot), store.shape.header_len);
        let envelope = Envelope {
            time,
            since_last,
            ..Envelope::default()
        };
        let is_usual =
            |packet: &Packet| packet.payload == (in_slot..prefix.len) && packet.role.is_data();
        let Some(packet) = self.reader.packet(prefix, &envelope).ok().filter(is_usual) else {
            return false;
        };
        let may_wait = self.reader.keyer.leaves_first_second(&packet.counters)
            || !self.fits_at_a_glance(&packet);
        if may_wait || !self.is_calm() || self.first.is_none() || envelope.follows_silence() {
            return false;
        }
        match self.put(&packet, Body::Landed(slot), &envelope, false, context) {
            Err(Refusal::Overrun) => context.ledger.refuse(Refusal::Overrun),
            outcome => return outcome == Ok(true),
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
        let packet = match self.repeats.distrusts(envelope.leg) {
            true => Err(Refusal::Foreign(Warning::OtherLeg)),
            false => self.reader.packet(envelope.prefix(datagram), envelope),
        };
        let is_held = match &packet {
            Ok(packet) if !self.reshape.is_suspected() => {
                self.holds_for_restart(packet, (datagram, envelope), context)
            }
            _ => false,
        };
        if is_held
            || (!self.repeats.suspects_restart()
                && self.holds_for_reshape(&packet, (datagram, envelope), context))
        {
            return;
        }
        let offer = |mut packet| self.offer(&mut packet, (datagram, spent), envelope, context);
        if let Err(refusal) = packet.and_then(offer) {
            context.refuse_read(refusal, &mut self.reader, datagram, envelope);
        }
        if !self.reshape.is_suspected() && !self.repeats.suspects_restart() {
            self.judge(Flow::Running, context);
        }
    }

    #[inline]
    fn offer(
        &mut self,
        packet: &mut Packet,
        (datagram, spent): (&[u8], Option<usize>),
        envelope: &Envelope,
        context: &mut Context,
    ) -> Result<(), Refusal> {
        // Frames that it has overtaken still have to show how long that second was.
        if self.reader.keyer.leaves_first_second(&packet.counters) && !envelope.was_deferred {
            self.pending
                .defer((datagram, envelope), &mut context.backlog);
            return Ok(());
        }
        if matches!(packet.role, Role::Leader | Role::Trailer) {
            return match self.take_marker(packet) {
                true => Err(Refusal::Control),
                false => (self.pending).push_marker((datagram, envelope), &mut context.backlog),
            };
        }
        let (own_id, leg, counter) = (packet.id, envelope.leg, self.order.sequence().counter());
        (context.legs).note_key(leg, own_id.key, |a, b| counter.distance(a, b));
        self.match_session(&mut packet.id, leg, &context.ledger);
        let hold_behind = self.pending.suspects_restart()
            && !self.source_counts.is_advanced_by(&own_id, leg, counter);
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
            outcome = match self.refuse_repeat(packet, (datagram, envelope), context) {
                Some(refusal) => Err(refusal),
                None => self.put(packet, body, envelope, false, context),
            };
        }
        if self.first.is_none() && outcome == Ok(true) && packet.role.is_data() {
            self.first = Some(FirstPacket::new(
                self.without_wraps(&id),
                packet.split(datagram).1,
            ));
            self.note_timestamp();
        }
        match outcome {
            Ok(false) => return self.hold(packet, own_id, (datagram, envelope), context),
            Ok(true) => self.note_source(&own_id, packet, leg),
            Err(refusal) if refusal.is_of_the_count() || packet.role == Role::Heartbeat => {
                self.note_source(&own_id, packet, leg);
            }
            Err(_) => {}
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
            self.pending.note_other_packet();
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
        let (position, at, is_reordered) = match window.admit(id, hold_behind, ledger) {
            Verdict::Hold => return Ok(false),
            Verdict::Ignore => {
                self.predictions.forget(id.source);
                return Ok(true);
            }
            Verdict::Refuse(refusal) => return Err(refusal),
            Verdict::Place {
                position,
                at,
                is_reordered,
            } => (position, at, is_reordered),
        };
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
        let prefix = if let Body::Landed(slot) = body {
            store.keep(homes, slot..slot + 1, times);
            store.note_landed_header(slot, id.key, packet.kept_header_len);
            (placed.bytes, placed.is_copied) = (len as u64, false);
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
        if has_more_items || matches!(body, Body::Recut(..)) {
            self.predictions.forget(id.source);
        } else if !is_reordered {
            let highest = Highest {
                packet,
                prefix,
                sender: envelope.sender,
                at,
                next,
            };
            if !self.predictions.renew(highest, &self.reader, store) {
                store.stop_landing();
            }
        }
        let due = (window.grid).usual_len(id.part, window.store.payloads.slot_len);
        if len != due || envelope.missing > 0 {
            window.store.output.has_odd_sizes = window.store.payloads.uniform;
            let first_odd = (len != due && !ends_frame).then(|| (len, due, window.advances()));
            self.first_odd = self.first_odd.or(first_odd);
        }
        self.learn_from(packet);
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
        let is_taken = feed.take(packet, datagram, envelope, hold_behind, &mut context.ledger)?;
        if feed.end() > end {
            self.predictions.forget(0);
            let highest = Highest {
                packet,
                prefix,
                sender: envelope.sender,
                at: place(end),
                next: place(feed.end()),
            };
            self.predictions.renew(highest, &self.reader, &feed.store);
        }
        Ok(is_taken)
    }

    /// What a packet that has been placed says of those to come.
    #[inline]
    fn learn_from(&mut self, packet: &Packet) {
        if self.reader.keyer.is_plain() {
            return;
        }
        let (id, counters) = (packet.id, &packet.counters);
        self.reader.keyer.note(counters, id.key, id.source, false);
        if let (Some(heaps), size @ 1..) = (self.reader.heaps, counters.count) {
            let part = heaps.parts(size).min(u32::MAX.into()) as usize;
            self.end_frame(PacketId { part, ..id });
        }
    }

    /// Learns from a frame's leader or trailer. `false` if it is far from the count.
    fn take_marker(&mut self, packet: &Packet) -> bool {
        let frame = PacketId {
            part: 0,
            ..packet.id
        };
        let Some(window) = self.order.window().filter(|all| all.is_in_reach(&frame)) else {
            return false;
        };
        if packet.role == Role::Leader {
            self.last_leader = Some(frame);
            return true;
        }
        // With both, all of the frame's data was sent while we listened.
        // A heap without data, such as the stream's last, shows that those before it were sent.
        let is_ahead = window.counter().distance(window.lead().1, frame.key) > 0;
        if self.last_leader == Some(frame) || (self.reader.heaps.is_some() && is_ahead) {
            window.reveal(&frame);
        }
        self.end_frame(packet.id)
    }

    /// Notes that a frame has no packets from this one on. `false` if it is far from the count.
    pub(super) fn end_frame(&mut self, id: PacketId) -> bool {
        id.part >= self.reader.grid.parts
            || self.order.window().is_some_and(|all| all.end_frame(&id))
    }
}
