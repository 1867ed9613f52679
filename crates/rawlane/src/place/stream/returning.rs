//! A source that comes back from a silence, where each source has a queue of its own.
//!
//! Its queue has no backlog, so it is read ahead of the others. Its packets wait for theirs, as
//! they would otherwise be strays, or move the window past what is still in those queues.

use super::Stream;
use super::question::most_held;
use crate::place::account::Refusal;
use crate::place::backlog::USUAL_HELD;
use crate::place::context::Context;
use crate::place::packet::{Envelope, Packet, PacketId};

impl Stream {
    /// Whether the packet is ahead by more than so many packets, and no more than a backlog explains.
    fn is_read_ahead(&self, id: &PacketId, least: usize) -> Option<bool> {
        let (ring, sequence) = (self.source_ring()?, self.order.sequence());
        let rows = sequence.counter().distance(sequence.lead().1, id.key);
        let packets = (usize::try_from(rows).ok()?).saturating_mul(self.reader.grid.parts);
        Some((least + 1..=ring.depth + 2 * ring.lead).contains(&packets))
    }

    #[inline]
    pub(super) fn has_returned(&self, id: &PacketId, context: &Context) -> bool {
        if context.steering.is_none() || context.settings.is_prompt {
            return false;
        }
        self.pending.returned.sources.contains(&id.source)
            || (self.is_read_ahead(id, self.most_lead()) == Some(true)
                && self.standing(id.source).is_some()
                // One with a count of its own has more likely begun that again.
                && (!self.reader.layout.counts_apart() || self.is_near_count(id.key))
                // While packets are held, the count stands still.
                && !self.pending.has_suspects() && self.question.is_none())
    }

    /// Holds the packet if its source [has returned](Self::has_returned).
    #[inline]
    pub(super) fn holds_returned(
        &mut self,
        own: &Packet,
        (datagram, envelope): (&[u8], &Envelope),
        context: &mut Context,
    ) -> bool {
        if envelope.has_waited || !self.has_returned(&own.id, context) {
            return false;
        }
        let (returned, mut held) = (
            &mut self.pending.returned,
            context.backlog.copy(datagram, envelope),
        );
        held.envelope.has_waited = true;
        returned.packets.push_back((own.id, held));
        returned.count += 1;
        returned.patience = returned.patience.saturating_sub(1);
        if !returned.sources.contains(&own.id.source) {
            returned.sources.push(own.id.source);
            self.predictions.forget(own.id.source);
        }
        true
    }

    /// Has those looked at again that the others have come near, or `all`.
    #[cold]
    pub(super) fn release_returned(&mut self, all: bool, context: &mut Context) {
        let (top_lead, do_others_go_on) = self.look_at_others();
        let (returned, lead) = (&self.pending.returned, self.most_lead());
        // After an outage of them all, none is left to wait for.
        let is_awaited = |source| {
            (self.standing(source)).is_some_and(|own| own.highest - own.count <= 2 * lead as u64)
                && !returned.sources.contains(&source)
        };
        // Past this count any backlog has been read, so the source is truly ahead.
        let depth = self.source_ring().map_or(0, |ring| ring.depth);
        let is_over = returned.count > 2 * depth * returned.sources.len()
            || returned.packets.len() >= most_held(context)
            || !(0..self.reader.grid.sources).any(is_awaited);
        // They are measured from the others, or each release would bring the next ones near.
        let (sequence, parts) = (self.order.sequence(), self.reader.grid.parts as i64);
        let ahead = |id: &PacketId| {
            let rows = sequence.counter().distance(sequence.lead().1, id.key);
            rows.saturating_mul(parts).saturating_add(top_lead)
        };
        let is_early = |(id, _): &(PacketId, _)| {
            ahead(id) > lead as i64 / 2 && self.is_read_ahead(id, 0) == Some(true)
        };
        let window = self.reader.keyer.window as i64 * parts;
        let is_far = (returned.packets.back()).is_some_and(|(id, _)| ahead(id) > window);
        let first_early = returned.packets.iter().position(is_early);
        let mut due = first_early.unwrap_or(returned.packets.len());
        if (all || is_over) && is_far && do_others_go_on {
            // All at once they would take the window with them, as if the others were silent.
            let is_near = |(id, _): &&(PacketId, _)| ahead(id) <= lead as i64 / 2;
            due = returned.packets.iter().take_while(is_near).count();
            for (id, held) in self.pending.returned.packets.drain(due..) {
                context.ledger.note_odd_source(id.source);
                context.refuse_held(Refusal::Stray, held);
            }
        } else if all || is_over {
            due = returned.packets.len();
        }
        self.pending.returned.release(due, &mut context.backlog);
    }

    /// By how many packets the highest key leads the sources that do not wait, and whether those are
    /// at least half of all and have gone on lately.
    fn look_at_others(&mut self) -> (i64, bool) {
        let (sources, lead) = (self.reader.grid.sources, self.most_lead() as u64);
        let others = (0..sources).filter(|source| !self.pending.returned.sources.contains(source));
        let standings = others.filter_map(|source| self.standing(source));
        let Some(first) = standings.max_by_key(|own| own.count) else {
            return (0, false);
        };
        let returned = &mut self.pending.returned;
        let last = std::mem::replace(&mut returned.others, first.count);
        match first.count.wrapping_sub(last) {
            0 => {}
            // After more, the last look was of an earlier wait.
            rise => returned.patience = USUAL_HELD * usize::from(rise <= lead),
        }
        let are_most = 2 * returned.sources.len() <= sources;
        let top_lead = (first.highest - first.count) as i64;
        (top_lead, are_most && returned.patience > 0)
    }
}
