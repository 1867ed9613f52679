//! A slot queue in ordinary memory, for testing placement without a card.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;

use crate::error::Result;
use crate::memory::SliceList;
use crate::memory::{Lease, Table};
use crate::queue::{Arrival, Lent, Origin, Origins, SlotQueue, Source};

pub(crate) const FRAMING_LEN: usize = 42;

/// Its wire loses nothing: a datagram waits there until a descriptor is free.
pub(crate) struct ModelQueue {
    pub wire: VecDeque<Vec<u8>>,
    pub drops: u64,
    pub ends_when_empty: bool,
    depth: usize,
    /// `None` is a scratch slot.
    posted: VecDeque<Option<Lease>>,
    committed: usize,
    lent: Vec<Vec<u8>>,
    /// Each datagram's time is its number, from 1.
    taken: u64,
    times: Vec<u64>,
    is_stopping: bool,
    table: Option<Arc<Table>>,
}

impl ModelQueue {
    pub(crate) fn new(depth: usize) -> Self {
        Self {
            wire: VecDeque::new(),
            drops: 0,
            ends_when_empty: false,
            depth,
            posted: VecDeque::new(),
            committed: 0,
            lent: Vec::new(),
            taken: 0,
            times: Vec::new(),
            is_stopping: false,
            table: None,
        }
    }

    /// Writes `bytes` over a slot, after the network headers.
    fn write(&self, lease: &Lease, mut bytes: impl Iterator<Item = u8>) {
        let table = self
            .table
            .as_ref()
            .filter(|table| lease.is_of(table))
            .unwrap();
        for piece in table.pieces(lease.first_slot(), FRAMING_LEN) {
            // SAFETY: the lease is the only handle to the slot, and we are the only device.
            unsafe { &mut *piece }.fill_with(|| bytes.next().unwrap());
        }
    }

    /// Completes the next descriptor with the next datagram, if that fills its slot exactly and
    /// the slot can join `run`.
    fn land(&mut self, run: &mut Option<Lease>) -> Option<()> {
        let lease = self.posted.front()?.as_ref()?;
        let slot_len = self.table.as_ref()?.slot_len() as usize;
        let datagram = self
            .wire
            .front()
            .filter(|datagram| FRAMING_LEN + datagram.len() == slot_len)?;
        self.write(lease, datagram.iter().copied());
        let lease = self.posted.pop_front()??;
        if let Some(run) = run {
            if let Some(apart) = run.join(lease) {
                self.posted.push_front(Some(apart));
                return None;
            }
        } else {
            *run = Some(lease);
        }
        self.wire.pop_front();
        self.committed -= 1;
        Some(())
    }
}

impl Origins for ModelQueue {
    fn origin(&self, _index: usize) -> Origin<'_> {
        Origin::Frame(&[])
    }
}

impl Source for ModelQueue {
    const IS_LIVE: bool = true;

    fn name(&self) -> &'static str {
        "model"
    }

    fn next<'a>(
        &'a mut self,
        most: usize,
        datagrams: &mut SliceList<'a>,
    ) -> Result<Option<Arrival<'a>>> {
        self.is_stopping |= self.ends_when_empty && self.wire.is_empty();
        if self.is_stopping {
            let spent = self.posted.pop_front();
            return Ok(spent.map(|spent| Arrival::Nothing(None, spent)));
        }
        let (most, mut run) = (most.min(self.committed).min(self.wire.len()), None);
        if most == 0 {
            return Ok(None);
        }
        let landed = (0..most).map_while(|_| self.land(&mut run)).count();
        let in_scratch = self
            .posted
            .iter()
            .take(most)
            .take_while(|one| one.is_none());
        let count = if landed > 0 {
            landed
        } else {
            in_scratch.count().max(1)
        };
        self.times = (self.taken + 1..).take(count).collect();
        self.taken += count as u64;
        if let Some(run) = run {
            return Ok(Some(Arrival::Landed(run, &self.times)));
        }
        self.lent = self.wire.drain(..count).collect();
        self.committed -= count;
        let spent = self.posted.drain(..count).next().flatten();
        self.lent
            .iter()
            .for_each(|datagram| datagrams.push(datagram));
        Ok(Some(Arrival::Lent(Lent {
            times: &self.times,
            spent,
            ..Lent::from(&*self)
        })))
    }

    fn stop(&mut self) -> Result<()> {
        self.is_stopping = true;
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.is_stopping && self.posted.is_empty()
    }

    fn slot_queue(&mut self) -> Option<&mut dyn SlotQueue> {
        (!self.is_stopping).then_some(self)
    }

    fn host_drops(&self) -> Option<u64> {
        Some(self.drops)
    }
}

impl SlotQueue for ModelQueue {
    fn prepare(&mut self, table: &Arc<Table>) -> Result<Option<bool>> {
        if self.posted.iter().any(Option::is_some) {
            return Ok(None);
        }
        self.table = Some(Arc::clone(table));
        Ok(Some(true))
    }

    fn set_depth(&mut self, _depth: usize) {}

    fn room(&self) -> usize {
        self.depth - self.posted.len()
    }

    fn post(&mut self, mut lease: Lease) {
        assert!((1..=self.room()).contains(&lease.len()));
        while lease.len() > 0 {
            let slot = lease.take_front(1);
            // A card may write a slot at any time while it holds it.
            self.write(&slot, std::iter::repeat(0xdd));
            self.posted.push_back(Some(slot));
        }
    }

    fn commit(&mut self) -> Result<()> {
        self.posted.resize_with(self.depth, || None);
        self.committed = self.posted.len();
        Ok(())
    }
}
