//! Ending a segment whose shape was learned from too few packets. It ends with what has been
//! delivered, and the rest is placed again in the next one.

use std::collections::BTreeSet;

use super::Stream;
use super::prediction::Predictions;
use super::reshape::Change;
use crate::format::{Role, SourceId};
use crate::place::account::{Refusal, SegmentCause};
use crate::place::context::Context;
use crate::place::floor::Floor;
use crate::place::order::Sequence;
use crate::place::packet::{Envelope, Held};

#[derive(Debug)]
pub(in crate::place) struct TakenBack {
    packets: Vec<Held>,
    /// One of the last row that was delivered, and its key as a floor has it.
    last: Option<(Held, u64)>,
}

impl Stream {
    /// Whether the packet can be read, and whether its key is not past the highest.
    pub(in crate::place) fn judge_for_trial(
        &mut self,
        datagram: &[u8],
        envelope: &Envelope,
    ) -> (bool, bool) {
        match self.reader.packet(envelope.prefix(datagram), envelope) {
            Ok(packet) => {
                let is_sealed = self
                    .order
                    .window()
                    .is_some_and(|all| all.rows_since_sealed(&packet.id).is_some());
                (true, is_sealed)
            }
            Err(refusal) => (
                !matches!(refusal, Refusal::Stranger | Refusal::Malformed(_)),
                false,
            ),
        }
    }

    pub(in crate::place) fn begin_predicting(&mut self, context: &Context) {
        self.predictions = Predictions::new(self.reader.grid.sources, !context.reads_each);
    }

    /// Takes out the packets that have yet to be delivered. `None` unless all are among these.
    pub(in crate::place) fn take_back(
        &mut self,
        record: &[Held],
        context: &mut Context,
    ) -> Option<TakenBack> {
        let window = self.order.window().filter(|_| self.heaps.is_empty())?;
        let (mut ids, mut indices, mut last) = (BTreeSet::new(), Vec::new(), None);
        // A short counter's keys come again, and the main leg's copy is the one that counts.
        let newest_first = record.iter().enumerate().rev();
        let of_main = newest_first
            .clone()
            .filter(|(_, held)| held.envelope.leg == 0);
        for (index, held) in of_main.chain(newest_first.filter(|(_, held)| held.envelope.leg > 0)) {
            let read = self
                .reader
                .packet(held.envelope.prefix(&held.bytes), &held.envelope);
            let Some(packet) = read.ok().filter(|packet| packet.role.is_data()) else {
                continue;
            };
            let id = packet.id;
            if window.rows_since_sealed(&id) == Some(0) {
                let key = (window.unwrapped(id.key)).wrapping_sub(*window.store.output.key_shift());
                last = last.or(Some((held, key)));
            } else if packet.role != Role::Mixed
                && window.holds(&id)
                && ids.insert((id.key, id.source, id.part))
            {
                indices.push(index);
            }
        }
        (indices.len() == window.unsealed_packets()).then_some(())?;
        window.abandon(&mut context.ledger);
        indices.sort_unstable();
        let again = |&index: &usize| {
            let mut held = record[index].clone();
            held.envelope.has_waited = true;
            held
        };
        Some(TakenBack {
            packets: indices.iter().map(again).collect(),
            last: last.map(|(held, key)| (held.clone(), key)),
        })
    }

    /// The next segment has the sources `next`.
    pub(in crate::place) fn end_hasty_shape(
        mut self,
        (cause, next): (SegmentCause, &[SourceId]),
        mut taken_back: TakenBack,
        context: &mut Context,
    ) {
        // Those on a count of their own would be dismissed with this one.
        for one in std::mem::take(&mut self.pending.strangers) {
            match !self.is_near_count(one.key) && next.contains(&one.id) {
                true => taken_back.packets.push(one.held),
                false => self.pending.strangers.push_back(one),
            }
        }
        let sources = self
            .reader
            .sources
            .as_ref()
            .map_or(Vec::new(), |all| all.ids.clone());
        self.change = Some(Change::at_once(cause, self.order.sequence().lead().1));
        let (short_shapes, earlier) = (context.short_shapes, self.floor.take());
        let is_below = self.is_below_a_floor();
        let store = self.end_shape(context);
        context.retired.push(store);
        context.short_shapes = short_shapes;
        context.floor = match taken_back.last {
            Some(last) => Some(Floor::after(last, sources, earlier.filter(|_| is_below))),
            None => earlier,
        };
        context.backlog.push_front(taken_back.packets.into_iter());
    }
}
