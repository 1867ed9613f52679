//! The stream's dealings with packets that are far from its count.

use super::Stream;
use super::question::{Question, most_held};
use crate::format::Role;
use crate::place::account::{Refusal, Warning};
use crate::place::backlog::USUAL_HELD;
use crate::place::context::Context;
use crate::place::jump::{After, Decision, Pace, StreamShape, Suspect, decide};
use crate::place::key::Jump;
use crate::place::order::Order;
use crate::place::packet::{Envelope, Flow, Packet, PacketId, RESENT};

/// A counter with more values does not come round while a host drops packets.
const LONGEST_DROPPED: u64 = 1 << 24;
/// A silence that is worth more keys is a pause.
const LONGEST_STEP: f64 = 4.0;

impl Stream {
    /// Holds a packet that cannot be placed now, unless its outcome is clear already. `own_id` has
    /// the session of its leg.
    #[cold]
    pub(super) fn hold(
        &mut self,
        packet: &Packet,
        own_id: PacketId,
        (datagram, envelope): (&[u8], &Envelope),
        context: &mut Context,
    ) -> Result<(), Refusal> {
        let (id, leg, sequence) = (&packet.id, envelope.leg, self.order.sequence());
        let (jump, ledger) = (sequence.jump(id), &context.ledger);
        let other_session = Refusal::Foreign(match self.reader.layout.counts_messages() {
            true => Warning::OtherSession,
            false => Warning::OtherSource { id: id.session },
        });
        let duplicate = context.unseen_duplicate();
        let refusal = match jump {
            _ if packet.role == Role::Heartbeat => Refusal::Control,
            Jump::Behind(by) => match sequence.outcome_behind(id, by, ledger) {
                Refusal::Duplicate => duplicate,
                other => other,
            },
            Jump::OtherSession => other_session,
            _ => Refusal::Stray,
        };
        if leg == RESENT {
            return Err(if refusal == duplicate {
                Refusal::Duplicate
            } else {
                refusal
            });
        }
        let straggler = (self.source_counts).straggler(&own_id, leg, sequence.counter());
        if let Some(straggler) = straggler.filter(|_| jump != Jump::Near)
            && (straggler.left_at.is_some() || matches!(jump, Jump::Behind(_)))
            && !self.pending.has_jumped(id.source, leg)
            && !self.source_counts.outnumbers_with(&own_id, leg)
        {
            let keys = self.reader.keys_in(packet);
            (self.source_counts).carry_on(&own_id, leg, straggler.key, keys);
            let key = self.reader.grid.packet_key(straggler.key, id.part);
            if !context.legs.are_several() {
                context.ledger.note_source_behind(id.source);
            }
            let ledger = &context.ledger;
            return Err(match (straggler.left_at, refusal) {
                (_, Refusal::Control) | (None, Refusal::Duplicate | Refusal::Uncompared) => refusal,
                (Some(highest), _)
                    if highest.wrapping_sub(straggler.key) as i64 >= 0
                        && !ledger.gaps.was_lost_before_restart(id.source, key) =>
                {
                    duplicate
                }
                _ => Refusal::Late,
            });
        }
        let is_far_behind = matches!(jump, Jump::Behind(_)) && refusal.is_of_the_count();
        if is_far_behind && self.source_counts.is_new(&own_id, leg) {
            self.note_source(&own_id, packet, leg);
            return Err(refusal);
        }
        self.note_timestamp(context);
        let (sequence, ledger) = (self.order.sequence(), &context.ledger);
        let suspect = Suspect {
            fills_gap: match (jump, refusal) {
                (Jump::Behind(by), Refusal::Late) => sequence.is_in_gap(id, by, ledger),
                _ => false,
            },
            packet: packet.clone(),
            own_session: own_id.session,
            jump,
            refusal,
            advances: sequence.advances(),
            is_overdue: envelope.follows_silence(),
        };
        (self.pending).push(suspect, context.backlog.copy(datagram, envelope));
        Ok(())
    }

    #[inline]
    pub(super) fn judge(&mut self, flow: Flow, context: &mut Context) {
        if self.pending.has_suspects() {
            self.judge_suspects(flow, context);
        }
    }

    /// Decides on suspects until one has to wait or is followed.
    #[cold]
    fn judge_suspects(&mut self, flow: Flow, context: &mut Context) {
        let grid = self.reader.grid;
        let mut shape = StreamShape {
            sources: grid.sources,
            legs: context.legs.count(),
            parts: grid.parts,
            window: (self.reader.keyer.window as usize).saturating_mul(grid.parts),
            most_held: most_held(context),
            is_second_sender: false,
            quorum_when_due: 0,
        };
        while let Some(first) = self.pending.first() {
            let (sequence, id) = (self.order.sequence(), first.packet.id);
            let (jump, carried_on) = (sequence.jump(&id), sequence.advances() - first.advances);
            let is_known_other = self.other_sessions.contains(&Some(id.session));
            shape.is_second_sender = is_known_other && jump == Jump::OtherSession;
            let leg = self
                .pending
                .first_held()
                .map_or(0, |held| held.envelope.leg);
            if jump != Jump::Near && self.legs.runs_apart(leg) {
                self.dismiss_first(!is_known_other, context);
                continue;
            }
            let is_doubtful = match self.judge_in_quiet_feed(leg, flow) {
                Some(Decision::Dismiss) => {
                    self.dismiss_first(false, context);
                    continue;
                }
                Some(_) if flow != Flow::Ended => return,
                decision => decision.is_some(),
            };
            if flow == Flow::Due {
                let Some(quorum) = self.quorum_when_due(jump, context.settings.is_prompt) else {
                    return;
                };
                shape.quorum_when_due = quorum;
            }
            match decide(first, &self.pending, sequence, shape, flow) {
                Decision::Wait => return,
                Decision::Dismiss => self.dismiss_first(carried_on > 0 && !is_known_other, context),
                Decision::Follow => {
                    // A count of one packet is no surer than the jump.
                    if is_doubtful && sequence.advances() > 1 {
                        context.ledger.warn(Warning::MayBeStray);
                    }
                    if matches!(first.jump, Jump::Ahead(_)) {
                        context.ledger.overtake(carried_on);
                    } else if carried_on > 0 && jump != Jump::Near {
                        let leaving = self.pending.votes().map(|vote| vote == Some(true));
                        self.refuse_rows_past(&Vec::from_iter(leaving), context);
                    }
                    let is_short = self.period.is_some_and(|period| period <= LONGEST_DROPPED);
                    let needs_drops = is_short && matches!(jump, Jump::Ahead(_) | Jump::Behind(_));
                    let can_wait = flow == Flow::Running && self.question.is_none();
                    if needs_drops && can_wait && context.host_drops.ask() {
                        return self.question = Some(Question::Drops);
                    }
                    return self.follow_first(context);
                }
            }
        }
        (self.pending).dismiss_markers(&mut context.backlog, &mut context.ledger);
    }

    /// A feed may be quiet for long, so time alone vouches for no packet that is far ahead. That
    /// waits for another to second it, or for the count to go on without it. `None` leaves it to
    /// the usual rules.
    fn judge_in_quiet_feed(&self, leg: u8, flow: Flow) -> Option<Decision> {
        let (Order::Messages(feed), Flow::Due | Flow::Idle | Flow::Ended) = (&self.order, flow)
        else {
            return None;
        };
        let first = (self.pending.first()).filter(|first| feed.is_far_ahead(&first.packet.id))?;
        let counter = self.order.sequence().counter();
        // A copy from another leg says nothing, but heartbeats that keep coming do.
        let is_seconded = |nth: usize, one: &Packet| {
            let mut later = self.pending.suspects().skip(nth + 1);
            later.any(|Suspect { packet: other, .. }| {
                (other.id.session == one.id.session
                    && counter.is_near_or_ahead(one.id.key, other.id.key))
                    && ((other.id, other.role) != (one.id, one.role)
                        || self.pending.have_kept_coming())
            })
        };
        // The feed may also go on after an outage, or in its next session.
        let goes_on = |(nth, one): (usize, &Suspect)| match one.jump {
            Jump::OtherSession if !feed.is_far_ahead(&one.packet.id) => {
                one.packet.role != Role::Heartbeat
            }
            _ => is_seconded(nth, &one.packet),
        };
        let mut others = self.pending.suspects().enumerate().take(USUAL_HELD).skip(1);
        let is_seconded = is_seconded(0, &first.packet);
        match first.jump {
            // A session's last heartbeats may overlap the next session.
            Jump::OtherSession if is_seconded => None,
            _ if feed.has_gone_on(leg) => Some(Decision::Dismiss),
            Jump::Ahead(by) if self.fits_silence(by) => None,
            _ if is_seconded => None,
            _ if others.any(goes_on) => Some(Decision::Dismiss),
            _ => Some(Decision::Wait),
        }
    }

    /// The number of the first held message, if it lies past an outage of a feed.
    pub(in crate::place) fn outage_end(&self) -> Option<u64> {
        let jump = self.order.sequence().jump(&self.pending.first()?.packet.id);
        match (&self.order, jump) {
            (Order::Messages(feed), Jump::Ahead(by)) => feed.end().checked_add(by),
            _ => None,
        }
    }

    /// Whether the first suspect has come after a silence in which about so many keys were due.
    fn fits_silence(&self, keys: u64) -> bool {
        let highest = self.order.sequence().lead().1;
        (self.pending.first_held()).is_some_and(|held| {
            held.envelope.follows_silence() && self.pace.fits_silence(highest, keys, &held.envelope)
        })
    }

    /// How many packets vouch for a jump that has waited long enough, or `None` if it has to wait on.
    ///
    /// A pause is no proof, as a burst of strays or old packets may have come before it. A silence
    /// that fits the jump is, and so is a count that keeps going. A prompt stream makes do with a
    /// silence that is long enough, or with packets that take over its pace.
    fn quorum_when_due(&self, jump: Jump, is_prompt: bool) -> Option<usize> {
        let envelope = &self.pending.first_held()?.envelope;
        let (highest, is_silent) = (self.order.sequence().lead().1, envelope.follows_silence());
        let keys_in = |time| self.pace.keys_in(time, highest, envelope);
        let has_kept_coming = self.pending.have_kept_coming();
        let is_paced = keys_in(self.pending.span()).is_none_or(|keys| keys >= 0.5);
        let is_likely = |by: u64| {
            keys_in(envelope.since_last)
                .is_some_and(|due| by as f64 <= 2.0 * due || (is_paced && due <= LONGEST_STEP))
        };
        let first = self.pending.first()?.packet.id;
        let is_idle = |one: &Suspect| one.packet.role == Role::Heartbeat && one.packet.id == first;
        match jump {
            // Nothing waits for a session that has had no message, and the stream's own may go on.
            Jump::OtherSession if self.pending.suspects().all(is_idle) => None,
            Jump::Ahead(by) if self.fits_silence(by) => Some(1),
            Jump::Ahead(_) if self.reader.layout.protocol().first_message.is_some() => Some(2),
            _ if !is_prompt && !has_kept_coming => None,
            Jump::Ahead(by) if is_prompt && is_likely(by) => Some(2),
            Jump::Ahead(_) if has_kept_coming => Some(4),
            Jump::Ahead(_) => Some(usize::MAX),
            _ if is_silent && (has_kept_coming || is_paced) => Some(4),
            _ => Some(usize::MAX),
        }
    }

    fn dismiss_first(&mut self, has_carried_on: bool, context: &mut Context) {
        let Some((suspect, held)) = self.pending.pop_first() else {
            return;
        };
        let leg = held.envelope.leg;
        let own_id = PacketId {
            session: suspect.own_session,
            ..suspect.packet.id
        };
        match suspect.jump {
            // A sender that goes on beside the stream is not that stream starting again. A feed's
            // next session may overlap its last.
            Jump::OtherSession if has_carried_on && matches!(self.order, Order::Slots(_)) => {
                self.other_sessions.rotate_right(1);
                self.other_sessions[0] = Some(suspect.packet.id.session);
            }
            // A source or a leg that begins far before the stream's first key.
            Jump::Behind(_) if self.source_counts.is_new(&own_id, leg) && has_carried_on => {
                self.note_source(&own_id, &suspect.packet, leg);
            }
            _ => {}
        }
        if suspect.refusal == Refusal::Stray {
            context.ledger.note_odd_source(own_id.source);
        } else if suspect.refusal == Refusal::Uncompared {
            context.ledger.note_source_behind(own_id.source);
        }
        context.refuse_held(suspect.refusal, held);
    }

    /// The evidence that the first packet after a jump brings.
    pub(super) fn after(
        &self,
        own: &Packet,
        (datagram, envelope): (&[u8], &Envelope),
        context: &mut Context,
    ) -> After {
        let (timestamp, highest) = (self.timestamp(datagram), self.order.sequence().lead().1);
        let is_at_start = self.reader.keyer.is_back_at_start(&own.counters, highest);
        let dropped = context.host_drops.take(context.ledger.gaps.lost);
        After {
            envelope: *envelope,
            timestamp,
            is_at_start: is_at_start || self.last_mark().is_some(),
            dropped: dropped.map(|all| all.map(|packets| packets / self.reader.grid.width())),
        }
    }

    /// Takes up the count at the first suspect, and has all held packets looked at again.
    pub(super) fn follow_first(&mut self, context: &mut Context) {
        self.dismiss_far_strangers(context);
        if let Some((first, held)) = self.pending.first().zip(self.pending.first_held())
            && let mut jump = self.order.sequence().jump(&first.packet.id)
            && jump != Jump::Near
        {
            let packet = &first.packet.clone();
            let after = self.after(packet, (&held.bytes, &held.envelope), context);
            if let Order::Slots(_) = self.order {
                let count = (self.reader.keyer.period(), self.order.sequence().lead().1);
                let judgement = self.pace.judge(jump, count, &after);
                (judgement.doubt).inspect(|&doubt| context.ledger.warn(doubt));
                jump = judgement.jump;
                if self.resumes_old_count(&packet.id) || self.is_standby(jump, &after.envelope) {
                    jump = Jump::Behind(0);
                }
                // A stream that had to start on one packet may have started on a stray.
                if context.trial.is_some() && self.order.sequence().advances() == 1 {
                    jump = if let Jump::Ahead(_) = jump {
                        Jump::Behind(0)
                    } else {
                        jump
                    };
                }
            }
            self.follow(packet, jump, &after.envelope, context);
        }
        self.pending.reconsider(&mut context.backlog);
    }

    /// Whether another host has taken over, with a count that is further on than the time explains.
    fn is_standby(&mut self, jump: Jump, envelope: &Envelope) -> bool {
        let due = (self.pace).keys_by_arrival(self.order.sequence().lead().1, envelope);
        self.origins.changes_sender(envelope)
            && self.reader.grid.sources == 1
            && matches!((jump, due), (Jump::Ahead(by), Some(due)) if by as f64 > 8.0 * due)
    }

    /// Takes up the count at a packet that is to be admitted next.
    pub(super) fn follow(
        &mut self,
        packet: &Packet,
        jump: Jump,
        envelope: &Envelope,
        context: &mut Context,
    ) {
        self.give_up_heaps(None, context);
        self.predictions.forget_all();
        context.counts_begun += 1;
        self.leap = None;
        self.legs.forget_places(packet.id.key);
        let mut id = packet.id;
        if let Jump::Ahead(by) = jump {
            let (keyer, highest) = (&mut self.reader.keyer, self.order.sequence().lead().1);
            keyer.skip(highest.wrapping_add(by).wrapping_sub(id.key));
            if context.settings.max_fill.is_none()
                && self.pace.is_short_outage(highest, by, envelope)
            {
                let packets =
                    (by.saturating_add(keyer.window)).saturating_mul(self.reader.grid.width());
                self.order.store_mut().output.fill_gaps_of(packets);
            }
        } else {
            let next = self.order.sequence().lead().1.wrapping_add(1);
            self.left_at = self.first.map(|first| (first, next));
            self.begin_run();
            self.reader.keyer.start_at(&packet.counters);
            self.source_counts.restart();
            id.key = self.reader.keyer.key(&packet.counters, id.source);
            (self.first, self.reshape.is_new_run) = (None, true);
        }
        if jump == Jump::OtherSession {
            let taken_over =
                (self.other_sessions.iter_mut()).filter(|one| **one == Some(id.session));
            taken_over.for_each(|one| *one = None);
        }
        (self.order.sequence_mut()).follow(&id, jump, &mut context.ledger);
        (self.period, self.next_look) = (self.reader.keyer.period(), 0);
        self.pace = Pace::new(self.order.sequence().lead().1, envelope.time);
        self.order.store_mut().output.jump_time = envelope.time;
    }
}
