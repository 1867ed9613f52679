//! The stream's dealings with packets that are far from its count.

use super::Stream;
use crate::format::Role;
use crate::place::account::{Refusal, Warning};
use crate::place::backlog::USUAL_HELD;
use crate::place::context::Context;
use crate::place::jump::{Decision, StreamShape, Suspect, decide};
use crate::place::key::Jump;
use crate::place::order::Order;
use crate::place::packet::{Envelope, Flow, Packet, PacketId};

const MAX_HELD_BYTES: usize = 512 << 20;
/// What a packet is reckoned at, where the source allows more.
const JUMBO: usize = 9216;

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
        let refusal = match jump {
            _ if packet.role == Role::Heartbeat => Refusal::Control,
            Jump::Behind(by) => sequence.outcome_behind(id, by, ledger),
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
                (_, Refusal::Control) | (None, Refusal::Duplicate) => refusal,
                (Some(highest), _)
                    if highest.wrapping_sub(straggler.key) as i64 >= 0
                        && !ledger.gaps.was_lost_before_restart(id.source, key) =>
                {
                    Refusal::Duplicate
                }
                _ => Refusal::Late,
            });
        }
        let is_far_behind = matches!(jump, Jump::Behind(_)) && refusal.is_of_the_count();
        if is_far_behind && self.source_counts.is_new(&own_id, leg) {
            self.note_source(&own_id, packet, leg);
            return Err(refusal);
        }
        if self.other_sessions.contains(&Some(id.session)) && jump == Jump::OtherSession {
            return Err(other_session);
        }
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
        let reckoned = context.queue.max_datagram.clamp(1, JUMBO);
        let shape = StreamShape {
            sources: grid.sources,
            legs: context.legs.count(),
            parts: grid.parts,
            window: (self.reader.keyer.window as usize).saturating_mul(grid.parts),
            most_held: (MAX_HELD_BYTES / reckoned).max(USUAL_HELD),
        };
        while let Some(first) = self.pending.first() {
            let (sequence, id) = (self.order.sequence(), first.packet.id);
            let (jump, carried_on) = (sequence.jump(&id), sequence.advances() - first.advances);
            let is_known_other = self.other_sessions.contains(&Some(id.session));
            let decision = match jump {
                Jump::OtherSession if is_known_other => Decision::Dismiss,
                _ => decide(first, &self.pending, sequence, shape, flow),
            };
            match decision {
                Decision::Wait => return,
                Decision::Dismiss => self.dismiss_first(carried_on > 0 && !is_known_other, context),
                Decision::Follow => {
                    if matches!(first.jump, Jump::Ahead(_)) {
                        context.ledger.overtake(carried_on);
                    }
                    return self.follow(&first.packet.clone(), jump, context);
                }
            }
        }
        (self.pending).dismiss_markers(&mut context.backlog, &mut context.ledger);
    }

    fn dismiss_first(&mut self, has_carried_on: bool, context: &mut Context) {
        let Some((suspect, leg)) = self.pending.dismiss_first(&mut context.backlog) else {
            return;
        };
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
        context.ledger.refuse(suspect.refusal);
    }

    /// Takes up the count at a held packet, and has all held ones looked at again.
    fn follow(&mut self, packet: &Packet, jump: Jump, context: &mut Context) {
        if jump != Jump::Near {
            self.give_up_heaps(None, context);
            self.predictions.forget_all();
            let mut id = packet.id;
            if !matches!(jump, Jump::Ahead(_)) {
                self.reader.keyer.start_at(&packet.counters);
                self.source_counts.restart();
                id.key = self.reader.keyer.key(&packet.counters, id.source);
            }
            (self.order.sequence_mut()).follow(&id, jump, &mut context.ledger);
        }
        self.pending.reconsider(&mut context.backlog);
    }
}
