//! A slot queue in ordinary memory, for testing placement without a card.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;

use crate::error::Result;
use crate::memory::{Lease, Table};
use crate::queue::{Arrival, Content, Origin, Received, SlotQueue, Source};

pub(crate) const PREFIX_LEN: usize = 42;

/// Its wire loses nothing: a datagram waits there until a descriptor is free.
pub(crate) struct ModelQueue {
    pub wire: VecDeque<Vec<u8>>,
    pub aimed: usize,
    pub drops: u64,
    pub ends_when_empty: bool,
    depth: usize,
    /// `None` is a scratch slot.
    posted: VecDeque<Option<Lease>>,
    committed: usize,
    lent: Vec<u8>,
    is_stopping: bool,
    table: Option<Arc<Table>>,
}

impl ModelQueue {
    pub(crate) fn new(depth: usize) -> Self {
        Self {
            wire: VecDeque::new(),
            aimed: 0,
            drops: 0,
            ends_when_empty: false,
            depth,
            posted: (0..depth).map(|_| None).collect(),
            committed: depth,
            lent: Vec::new(),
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
        for piece in table.pieces(lease.first_slot(), PREFIX_LEN) {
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
            .filter(|datagram| PREFIX_LEN + datagram.len() == slot_len)?;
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

impl Source for ModelQueue {
    const IS_LIVE: bool = true;

    fn name(&self) -> &'static str {
        "model"
    }

    fn next(&mut self, most: usize) -> Result<Option<Arrival<'_>>> {
        // A card may write a slot at any time while it holds it.
        for lease in self.posted.iter().flatten() {
            self.write(lease, std::iter::repeat(0xdd));
        }
        self.is_stopping |= self.ends_when_empty && self.wire.is_empty();
        if self.is_stopping {
            let spent = self.posted.pop_front();
            return Ok(spent.map(|spent| Arrival::Other(Content::Nothing, spent)));
        }
        if self.committed == 0 {
            return Ok(None);
        }
        let mut run = None;
        for _ in 0..most.min(self.committed) {
            if self.land(&mut run).is_none() {
                break;
            }
        }
        if let Some(run) = run {
            return Ok(Some(Arrival::Landed(run)));
        }
        let Some(datagram) = self.wire.pop_front() else {
            return Ok(None);
        };
        self.lent = datagram;
        self.committed -= 1;
        let spent = self.posted.pop_front().flatten();
        let received = Received::new(&self.lent, Origin::Frame(&[]));
        Ok(Some(Arrival::Other(Content::Datagram(received), spent)))
    }

    fn can_lend(&self) -> bool {
        !self.is_stopping
    }

    fn lend_while(
        &mut self,
        len: usize,
        most: usize,
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> usize {
        let mut taken = 0;
        while taken < most.min(self.committed)
            && let (Some(None), Some(datagram)) = (self.posted.front(), self.wire.front())
            && datagram.len() == len
            && take(datagram)
        {
            self.posted.pop_front();
            self.wire.pop_front();
            taken += 1;
        }
        self.committed -= taken;
        taken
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
    fn prepare(&mut self, table: &Arc<Table>) -> Result<bool> {
        self.table = Some(Arc::clone(table));
        Ok(true)
    }

    fn room(&self) -> usize {
        self.depth - self.posted.len()
    }

    fn post(&mut self, mut lease: Lease) {
        assert!((1..=self.room()).contains(&lease.len()));
        self.aimed += lease.len();
        while lease.len() > 0 {
            self.posted.push_back(Some(lease.take_front(1)));
        }
    }

    fn post_scratch(&mut self, count: usize) {
        assert!(count <= self.room());
        self.posted.extend((0..count).map(|_| None));
    }

    fn commit(&mut self) -> Result<()> {
        self.post_scratch(self.room());
        self.committed = self.posted.len();
        Ok(())
    }
}
