//! The path that takes any datagram: it is copied to its place, held, or refused.

use super::counter::Step;
use super::course::{Course, Jump};
use super::ledger::{Placed, Refusal};
use super::order::Order;
use super::packet::{Envelope, Packet, Spot};
use super::warning::Warning;
use super::window::Verdict;
use super::{Flow, Placer};
use crate::layout::{Format, Role};
use crate::queue::Received;

/// RIST resends packets under the stream's SSRC with this bit set.
const IS_RESENT: u64 = 1;

impl Placer {
    /// Copies a full payload of a simple layout to its place. `None` leaves all as it was.
    #[inline(always)]
    pub(super) fn put_simple(&mut self, received: &Received<'_>) -> Option<()> {
        let (keys, window) = (self.simple_key.as_ref()?, self.order.window()?);
        let (header, payload) = received.payload.split_at_checked(window.shape.header_len)?;
        let is_whole = payload.len() == window.shape.payload_len && received.missing == 0;
        if !is_whole || self.hold.has_suspects() || self.hold.has_backlog() {
            return None;
        }
        let (session, _) = window.lead()?;
        let spot = Spot {
            session,
            key: keys.read(received.payload, session)?,
            ..Spot::default()
        };
        let (position, is_reordered) = match window.admit(&spot, false, &self.ledger) {
            Verdict::Hold | Verdict::Refuse(_) => return None,
            Verdict::Ignore => return Some(()),
            Verdict::Place {
                position,
                is_reordered,
            } => (position, is_reordered),
        };
        if window.store.put(position, header, payload, false).is_some() {
            window
                .store
                .stamp(position, received.time.unwrap_or(self.now));
            self.ledger.place(Placed {
                is_reordered,
                ..Placed::copy(0, payload.len())
            });
        } else {
            self.ledger.refuse(Refusal::Overrun);
        }
        Some(())
    }

    #[cold]
    pub(super) fn route_backlog(&mut self) -> crate::error::Result<()> {
        let Some(held) = self.hold.pop_backlog() else {
            return Ok(());
        };
        let routed = self.route(&held.bytes, &held.envelope);
        self.hold.recycle(held.bytes);
        routed
    }

    pub(super) fn route(
        &mut self,
        datagram: &[u8],
        envelope: &Envelope,
    ) -> crate::error::Result<()> {
        if self.survey.is_some() {
            return self.add_to_survey(datagram, envelope);
        }
        let packet = self.reader.packet(envelope.head(datagram), envelope);
        if let Err(refusal) =
            packet.and_then(|mut packet| self.offer(&mut packet, datagram, envelope))
        {
            self.ledger.refuse(refusal);
        }
        self.judge(Flow::Running)
    }

    #[inline]
    fn offer(
        &mut self,
        packet: &mut Packet,
        datagram: &[u8],
        envelope: &Envelope,
    ) -> Result<(), Refusal> {
        // Frames that it has overtaken still have to show how long that second was.
        if self.reader.keyer.leaves_first_second(&packet.mark)
            && !envelope.was_deferred
            && self.order.course().is_some()
        {
            self.hold.defer(datagram, envelope);
            return Ok(());
        }
        let is_usual = packet.role.is_data() && self.heaps.is_empty() && !self.tracks.are_several();
        let hold_behind = self.hold.suspects_restart();
        if is_usual && self.put(packet, datagram, envelope, 1, hold_behind)? {
            return Ok(());
        }
        self.offer_any(packet, datagram, envelope)
    }

    #[inline(never)]
    fn offer_any(
        &mut self,
        packet: &mut Packet,
        datagram: &[u8],
        envelope: &Envelope,
    ) -> Result<(), Refusal> {
        if matches!(packet.role, Role::Leader | Role::Trailer) {
            let is_held = !self.take_marker(packet) && self.hold.push_marker(datagram, envelope);
            return is_held.then_some(()).ok_or(Refusal::Control);
        }
        let own_spot = packet.spot;
        if !self.legs.is_empty() {
            self.note_leg(envelope.leg, own_spot.key);
        }
        self.match_session(&mut packet.spot, envelope.leg);
        let (spot, leg) = (packet.spot, envelope.leg);
        let hold_behind = self.hold.suspects_restart()
            && !self
                .order
                .course()
                .is_some_and(|course| self.tracks.is_advanced_by(&own_spot, leg, course.counter()));
        let is_near = |course: &mut dyn Course| course.jump(&spot) == Jump::Near;
        let outcome = if packet.role != Role::Mixed && self.heaps.is_empty() {
            self.put(packet, datagram, envelope, 1, hold_behind)
        } else if !self.order.course().is_some_and(is_near) {
            Ok(false)
        } else {
            self.give_up_heaps(Some(spot.key));
            match packet.role {
                Role::Mixed if hold_behind && !self.heaps.has(&spot) => Ok(false),
                Role::Mixed => self.collect(packet, datagram, envelope).map(|()| true),
                _ => self.put(packet, datagram, envelope, 1, hold_behind),
            }
        };
        match outcome {
            Ok(false) => return self.set_aside(packet, own_spot, datagram, envelope),
            Ok(true) => self.track(&own_spot, packet, leg),
            Err(refusal) if refusal.is_of_the_count() || packet.role == Role::Heartbeat => {
                self.track(&own_spot, packet, leg);
            }
            Err(_) => {}
        }
        outcome.map(drop)
    }

    fn note_leg(&mut self, leg: u8, key: u64) {
        self.leg_keys[usize::from(leg)] = Some(key);
        self.leg_behind = Some(match self.leg_keys {
            [Some(main), Some(backup)] => {
                (self.reader.keyer.counter().distance(main, backup) < 0).into()
            }
            _ => 1 - leg,
        });
    }

    /// Gives the stream's session to an RTP packet that has another SSRC and belongs all the same.
    fn match_session(&mut self, spot: &mut Spot, leg: u8) {
        let is_rtp = matches!(
            self.reader.layout.format,
            Some(Format::Rtp | Format::St2110_20)
        );
        let Some(course) = self.order.course().filter(|_| is_rtp) else {
            return;
        };
        let Some((session, highest)) = course.lead() else {
            return;
        };
        let step = course.counter().step(highest, spot.key);
        let is_near = matches!(step, Step::Ahead(_) | Step::Behind(_));
        let is_resent = spot.session == session | IS_RESENT
            && matches!(step, Step::Behind(1..))
            && !self.rivals.contains(&Some(spot.session));
        if self.tracks.adopts_session(spot.session, leg, is_near) || is_resent {
            spot.session = session;
        }
    }

    /// `spot` is the packet's own, with the session of its leg.
    #[inline]
    pub(super) fn track(&mut self, spot: &Spot, packet: &Packet, leg: u8) {
        if self.tracks.are_several()
            && packet.role != Role::Mixed
            && let Some(course) = self.order.course()
        {
            let key = course.unwrapped(spot.key);
            self.hold.note_other_packet();
            self.tracks
                .note(spot, leg, key, self.reader.keys_in(packet));
        }
    }

    /// Copies a packet to its place, where it counts as `weight` packets. `false` if it has to be
    /// held. With `hold_behind`, only one that raises the highest key is decided on.
    #[inline(always)]
    pub(super) fn put(
        &mut self,
        packet: &Packet,
        datagram: &[u8],
        envelope: &Envelope,
        weight: u64,
        hold_behind: bool,
    ) -> Result<bool, Refusal> {
        let window = match &mut self.order {
            Order::Unknown => return Ok(false),
            Order::Messages(feed) => {
                return feed.take(packet, datagram, envelope, hold_behind, &mut self.ledger);
            }
            Order::Slots(window) => window,
        };
        let (spot, len) = (&packet.spot, packet.payload.len());
        if window.is_oversize(packet) && !self.rivals.contains(&Some(spot.session)) {
            let expected =
                window.payloads.slot_len - packet.kept_header_len.min(window.payloads.slot_len);
            let len = len - packet.kept_header_len;
            return Err(Refusal::Malformed(Warning::Oversize { len, expected }));
        }
        let (header, payload) = packet.split(datagram);
        let (position, is_reordered) = match window.admit(spot, hold_behind, &self.ledger) {
            Verdict::Hold => return Ok(false),
            Verdict::Ignore => return Ok(true),
            Verdict::Refuse(refusal) => {
                let is_telling = refusal == Refusal::Duplicate && self.legs.is_empty();
                if is_telling
                    && !self.ledger.has_warned(&Warning::Differs)
                    && window.differs(spot, payload)
                {
                    self.ledger.warn(Warning::Differs);
                }
                return Err(refusal);
            }
            Verdict::Place {
                position,
                is_reordered,
            } => (position, is_reordered),
        };
        let is_short = len < window.payloads.slot_len;
        let ends_frame = is_short && packet.role == Role::EndOfFrame;
        let put = window.store.put(position, header, payload, ends_frame);
        put.ok_or(Refusal::Overrun)?;
        window.store.stamp(position, envelope.time);
        window.output.note_header(packet, payload);
        self.ledger.place(Placed {
            packets: weight,
            is_reordered,
            is_cut: envelope.missing > 0,
            ..Placed::copy(spot.source, payload.len())
        });
        if is_short && !ends_frame && self.first_short.is_none() {
            let due = window.grid.usual_len(spot.part, window.payloads.slot_len);
            self.first_short = (len < due).then_some((len, due, window.advances()));
        }
        self.learn_from(packet);
        Ok(true)
    }

    /// What a packet that has been placed says of those to come.
    #[inline]
    pub(super) fn learn_from(&mut self, packet: &Packet) {
        if self.reader.keyer.is_plain() {
            return;
        }
        self.reader
            .keyer
            .note(&packet.mark, packet.spot.key, packet.spot.source);
        if let (Some(heaps), size @ 1..) = (self.reader.heaps, packet.mark.count) {
            let part = heaps.parts(size).min(u32::MAX.into()) as usize;
            self.excuse(Spot {
                part,
                ..packet.spot
            });
        }
    }

    /// Learns from a frame's leader or trailer. `false` if it is far from the count.
    fn take_marker(&mut self, packet: &Packet) -> bool {
        let frame = Spot {
            part: 0,
            ..packet.spot
        };
        let Some(window) = self
            .order
            .window()
            .filter(|window| window.is_in_reach(&frame))
        else {
            return false;
        };
        if packet.role == Role::Leader {
            self.last_leader = Some(frame);
            return true;
        }
        // With both, all of the frame's data was sent while we listened.
        if self.last_leader == Some(frame) {
            window.reveal(&frame);
        }
        self.excuse(packet.spot)
    }

    /// Notes that a frame has no packets from this spot on. `false` if it is far from the count.
    pub(super) fn excuse(&mut self, spot: Spot) -> bool {
        spot.part >= self.reader.grid.parts
            || self
                .order
                .window()
                .is_some_and(|window| window.excuse(&spot))
    }
}
