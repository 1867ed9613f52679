//! The stream's dealings with packets that are far from its count.

use super::Stream;
use crate::format::Role;
use crate::place::account::{Refusal, Warning};
use crate::place::backlog::USUAL_HELD;
use crate::place::context::Context;
use crate::place::jump::{After, Decision, Pace, StreamShape, Suspect, decide};
use crate::place::key::Jump;
use crate::place::order::{Order, Sequence};
use crate::place::packet::{Envelope, Flow, Packet, PacketId};

const MAX_HELD_BYTES: usize = 512 << 20;
/// What a packet is reckoned at, where the source allows more.
const JUMBO: usize = 9216;

/// How many packets the memory allows to be held.
pub(super) fn most_held(context: &Context) -> usize {
    (MAX_HELD_BYTES / context.queue.max_datagram.clamp(1, JUMBO)).max(USUAL_HELD)
}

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
        // One leg repeats all that the other has brought.
        let duplicate = match context.legs.count() {
            1 => Refusal::Uncompared,
            _ => Refusal::Duplicate,
        };
        let refusal = match jump {
            _ if packet.role == Role::Heartbeat => Refusal::Control,
            Jump::Behind(by) => match sequence.outcome_behind(id, by, ledger) {
                Refusal::Duplicate => duplicate,
                other => other,
            },
            Jump::OtherSession => other_session,
            _ => Refusal::Stray,
        };
        let straggler = (self.source_counts).straggler(&own_id, leg, sequence.counter());
        if let Some(straggler) = straggler.filter(|_| jump != Jump::Near)
            && (straggler.left_at.is_some() || matches!(jump, Jump::Behind(_)))
        {
            let keys = self.reader.keys_in(packet);
            (self.source_counts).carry_on(&own_id, leg, straggler.key, keys);
            let key = self.reader.grid.packet_key(straggler.key, id.part);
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
        self.note_timestamp();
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
        };
        while let Some(first) = self.pending.first() {
            let (sequence, id) = (self.order.sequence(), first.packet.id);
            let (jump, carried_on) = (sequence.jump(&id), sequence.advances() - first.advances);
            let is_known_other = self.other_sessions.contains(&Some(id.session));
            shape.is_second_sender = is_known_other && jump == Jump::OtherSession;
            match decide(first, &self.pending, sequence, shape, flow) {
                Decision::Wait => return,
                Decision::Dismiss => self.dismiss_first(carried_on > 0 && !is_known_other, context),
                Decision::Follow => {
                    if matches!(first.jump, Jump::Ahead(_)) {
                        context.ledger.overtake(carried_on);
                    }
                    return self.follow_first(&first.packet.clone(), jump, context);
                }
            }
        }
        (self.pending).dismiss_markers(&mut context.backlog, &mut context.ledger);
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
        }
        context.refuse_held(suspect.refusal, held);
    }

    /// Shows the pace the sender's clock at the highest key, where the format has one.
    #[inline]
    pub(super) fn note_timestamp(&mut self) {
        if let Some(sessions) = &self.reader.layout.protocol().sessions
            && let Order::Slots(window) = &self.order
            && let Some(timestamp) =
                (window.top_header()).and_then(|top| sessions.timestamp.read(top))
        {
            self.pace.note_timestamp(window.lead().1, timestamp as u32);
        }
    }

    /// Takes up the count at the first suspect, and has all held packets looked at again.
    fn follow_first(&mut self, packet: &Packet, jump: Jump, context: &mut Context) {
        if let Some(held) = self.pending.first_held().filter(|_| jump != Jump::Near) {
            let (keyer, sequence) = (&self.reader.keyer, self.order.sequence());
            let sessions = self.reader.layout.protocol().sessions.as_ref();
            let after = After {
                envelope: held.envelope,
                timestamp: sessions.and_then(|all| Some(all.timestamp.read(&held.bytes)? as u32)),
                is_at_start: sessions.is_none()
                    && keyer.is_back_at_start(&packet.counters, sequence.lead().1),
            };
            let highest = sequence.lead().1;
            let jump = match self.order {
                Order::Slots(_) => (self.pace).judge(jump, (sequence.counter(), highest), &after),
                Order::Messages(_) => jump,
            };
            if let (Jump::Ahead(by), None) = (jump, context.settings.max_fill)
                && self.pace.is_short_outage(highest, by, &after.envelope)
            {
                let rows = by.saturating_add(keyer.window);
                let packets = rows.saturating_mul(self.reader.grid.width());
                self.order.store_mut().output.fill_gaps_of(packets);
            }
            self.follow(packet, jump, after.envelope.time, context);
        }
        self.pending.reconsider(&mut context.backlog);
    }

    /// Takes up the count at a packet that came at this `time`, and is to be admitted next.
    pub(super) fn follow(&mut self, packet: &Packet, jump: Jump, time: u64, context: &mut Context) {
        self.give_up_heaps(None, context);
        self.predictions.forget_all();
        let mut id = packet.id;
        if !matches!(jump, Jump::Ahead(_)) {
            self.reader.keyer.start_at(&packet.counters);
            self.source_counts.restart();
            id.key = self.reader.keyer.key(&packet.counters, id.source);
            self.first = None;
        }
        if jump == Jump::OtherSession {
            let taken_over =
                (self.other_sessions.iter_mut()).filter(|one| **one == Some(id.session));
            taken_over.for_each(|one| *one = None);
        }
        (self.order.sequence_mut()).follow(&id, jump, &mut context.ledger);
        self.pace = Pace::new(self.order.sequence().lead().1, time);
        self.order.store_mut().output.jump_time = time;
    }
}
