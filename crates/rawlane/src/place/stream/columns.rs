//! The stream's dealings with the queues that sources have to themselves.

use super::Stream;
use crate::format::SourceId;
use crate::place::order::Order;
use crate::place::packet::Envelope;
use crate::place::steering::Drift;
use crate::queue::{MOST_LENT, Refill, SourceRing, Standing};

impl Stream {
    /// What a source's queue should be like, if it can have one.
    #[inline]
    pub(in crate::place) fn source_ring(&self) -> Option<SourceRing> {
        Some(SourceRing {
            depth: self.order.store().column_depth()?,
            turn: self.most_lead().min(MOST_LENT),
            lead: self.most_lead(),
            sources: self.reader.grid.sources,
        })
    }

    /// By how many packets the reading of one source may run ahead of another's. The rest of the
    /// window is for the network.
    #[inline]
    pub(in crate::place) fn most_lead(&self) -> usize {
        (self.reader.keyer.window as usize * self.reader.grid.parts / 4).max(1)
    }

    #[inline]
    pub(in crate::place) fn standing(&self, source: usize) -> Option<Standing> {
        let Order::Slots(window) = &self.order else {
            return None;
        };
        Some(Standing {
            count: window.counted(source)?,
            highest: window.counted(self.reader.grid.sources)?,
        })
    }

    /// The id and the index of a datagram's source.
    pub(in crate::place) fn source_of(
        &mut self,
        datagram: &[u8],
        envelope: &Envelope,
    ) -> Option<(SourceId, usize)> {
        let (reader, prefix) = (&mut self.reader, envelope.prefix(datagram));
        let reading = reader.reading(prefix, envelope).ok()?;
        let id = reader.source_id(prefix, &reading, envelope).ok()?;
        let sources = reader.sources.as_mut()?;
        let index = sources.find(id)?;
        Some((sources.ids[index], index))
    }

    /// Gives a source's queue the homes of the packets that are due after those it has places for.
    #[inline]
    pub(in crate::place) fn aim(
        &mut self,
        (source, drift): (usize, &mut Drift),
        refill: &mut Refill,
    ) -> Option<()> {
        // Held packets are not in the sources' counts.
        self.is_calm().then_some(())?;
        let window = self.order.window()?;
        let (table, count) = (window.store.table(), window.counted(source)?);
        window.store.column_depth()?;
        if !(refill.table.as_ref()).is_some_and(|own| std::sync::Arc::ptr_eq(own, table)) {
            (refill.table, refill.is_prepared) = (Some(table.clone()), None);
        }
        let is_steady = drift.is_steady(count, refill.completed, refill.posted + refill.room);
        (is_steady && refill.is_prepared?).then_some(())?;
        let (mut next, mut room) = (count + refill.posted as u64, refill.room);
        while room > 0 && refill.leases.len() < refill.leases.capacity() {
            let lease = window.lend(source, next, room)?;
            (next, room) = (next + lease.len() as u64, room - lease.len());
            refill.leases.push(lease);
        }
        Some(())
    }
}
