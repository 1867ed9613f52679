//! The placer's dealings with the packets that are far from the count.

use super::course::Jump;
use super::hold::{CAPACITY, Suspect};
use super::ledger::Refusal;
use super::order::Order;
use super::packet::{Envelope, Packet, Spot};
use super::ruling::{self, Makeup, Ruling};
use super::warning::Warning;
use super::{Flow, Placer};
use crate::layout::Role;

const MAX_HELD_BYTES: usize = 512 << 20;
/// What a packet is reckoned at, where the source allows more.
const JUMBO: usize = 9216;

impl Placer {
    /// Holds a packet that cannot be placed now, unless its outcome is clear already. `own_spot`
    /// has the session of its leg.
    #[cold]
    pub(super) fn set_aside(
        &mut self,
        packet: &Packet,
        own_spot: Spot,
        datagram: &[u8],
        envelope: &Envelope,
    ) -> Result<(), Refusal> {
        let (spot, leg, course) = (&packet.spot, envelope.leg, self.order.course());
        let jump = course
            .as_ref()
            .map_or(Jump::Start, |course| course.jump(spot));
        let other_session = Refusal::Foreign(match self.reader.layout.counts_messages() {
            true => Warning::OtherSession,
            false => Warning::OtherSource { id: spot.session },
        });
        let refusal = match (&course, jump) {
            _ if packet.role == Role::Heartbeat => Refusal::Control,
            (Some(course), Jump::Behind(by)) => course.outcome_behind(spot, by, &self.ledger),
            (_, Jump::OtherSession) => other_session,
            _ => Refusal::Stray,
        };
        let straggler = (course.as_ref())
            .and_then(|course| self.tracks.straggler(&own_spot, leg, course.counter()));
        if let Some(straggler) = straggler.filter(|_| jump != Jump::Near)
            && (straggler.left_at.is_some() || matches!(jump, Jump::Behind(_)))
        {
            let keys = self.reader.keys_in(packet);
            self.tracks.carry_on(&own_spot, leg, straggler.key, keys);
            let key = self.reader.grid.packet_key(straggler.key, spot.part);
            return Err(match (straggler.left_at, refusal) {
                (_, Refusal::Control) | (None, Refusal::Duplicate) => refusal,
                (Some(highest), _)
                    if highest.wrapping_sub(straggler.key) as i64 >= 0
                        && !self.ledger.gaps.was_lost_before_restart(spot.source, key) =>
                {
                    Refusal::Duplicate
                }
                _ => Refusal::Late,
            });
        }
        let is_far_behind = matches!(jump, Jump::Behind(_)) && refusal.is_of_the_count();
        if is_far_behind && self.tracks.is_new(&own_spot, leg) {
            self.track(&own_spot, packet, leg);
            return Err(refusal);
        }
        if self.rivals.contains(&Some(spot.session)) && jump == Jump::OtherSession {
            return Err(other_session);
        }
        let fills_gap = match (&course, jump, refusal) {
            (Some(course), Jump::Behind(by), Refusal::Late) => {
                course.is_in_gap(spot, by, &self.ledger)
            }
            _ => false,
        };
        let suspect = Suspect {
            fills_gap,
            packet: packet.clone(),
            own_session: own_spot.session,
            jump,
            refusal,
            advances: course.map_or(0, |course| course.advances()),
        };
        self.hold.push(suspect, datagram, envelope);
        Ok(())
    }

    #[inline]
    pub(super) fn judge(&mut self, flow: Flow) -> crate::error::Result<()> {
        if !self.hold.has_suspects() {
            Ok(())
        } else if self.order.course().is_some() {
            self.judge_jumps(flow);
            Ok(())
        } else {
            self.start(flow)
        }
    }

    /// Rules on suspects until one has to wait or is followed.
    #[cold]
    fn judge_jumps(&mut self, flow: Flow) {
        let grid = self.reader.grid;
        let makeup = Makeup {
            sources: grid.sources,
            legs: self.legs.len().max(1),
            parts: grid.parts,
            window: (self.reader.keyer.window as usize).saturating_mul(grid.parts),
            most_held: (MAX_HELD_BYTES / self.supply.max_datagram.clamp(1, JUMBO)).max(CAPACITY),
        };
        while let (Some(course), Some(first)) = (self.order.course(), self.hold.first()) {
            let (jump, carried_on) = (
                course.jump(&first.packet.spot),
                course.advances() - first.advances,
            );
            let is_rival = self.rivals.contains(&Some(first.packet.spot.session));
            let ruling = match jump {
                Jump::OtherSession if is_rival => Ruling::Dismiss,
                _ => ruling::rule(first, &self.hold, course, makeup, flow),
            };
            match ruling {
                Ruling::Wait => return,
                Ruling::Dismiss => self.dismiss_first(carried_on > 0 && !is_rival),
                Ruling::Follow => {
                    if matches!(first.jump, Jump::Ahead(_)) {
                        self.ledger.overtake(carried_on);
                    }
                    return self.follow(&first.packet.clone(), jump);
                }
            }
        }
        self.dismiss_markers();
    }

    fn dismiss_first(&mut self, has_carried_on: bool) {
        let Some((suspect, leg)) = self.hold.dismiss_first() else {
            return;
        };
        let own_spot = Spot {
            session: suspect.own_session,
            ..suspect.packet.spot
        };
        match suspect.jump {
            // A sender that goes on beside the stream is not that stream starting again. A feed's
            // next session may overlap its last.
            Jump::OtherSession if has_carried_on && matches!(self.order, Order::Slots(_)) => {
                self.rivals.rotate_right(1);
                self.rivals[0] = Some(suspect.packet.spot.session);
            }
            // A source or a leg that begins far before the stream's first key.
            Jump::Behind(_) if self.tracks.is_new(&own_spot, leg) && has_carried_on => {
                self.track(&own_spot, &suspect.packet, leg);
            }
            _ => {}
        }
        self.ledger.refuse(suspect.refusal);
    }

    pub(super) fn dismiss_markers(&mut self) {
        (0..self.hold.dismiss_markers()).for_each(|_| self.ledger.refuse(Refusal::Control));
    }

    /// Takes up the count at a held packet, and looks at all held ones again.
    pub(super) fn follow(&mut self, packet: &Packet, jump: Jump) {
        let mut spot = packet.spot;
        if jump != Jump::Near {
            self.give_up_heaps(None);
        }
        if matches!(jump, Jump::Behind(_) | Jump::OtherSession) {
            self.reader.keyer.start_at(&packet.mark);
            self.tracks.restart();
        }
        if !matches!(jump, Jump::Ahead(_)) {
            spot.key = self.reader.keyer.key(&packet.mark, spot.source);
        }
        if let Some(course) = self.order.opened().filter(|_| jump != Jump::Near) {
            course.follow(&spot, jump, &mut self.ledger);
        }
        self.hold.reconsider();
    }
}
