//! A slot queue in ordinary memory, for testing placement without a card.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Arrival, Content, SlotQueue, Source};
use crate::Result;
use crate::memory::{Lease, Region};

pub(crate) const PREFIX_LEN: usize = 42;

/// Its wire loses nothing: a datagram waits there until a descriptor is free.
pub(crate) struct ModelQueue {
    pub wire: VecDeque<Vec<u8>>,
    pub aimed: usize,
    pub drops: u64,
    depth: usize,
    /// `None` is a scratch slot.
    posted: VecDeque<Option<Lease>>,
    committed: usize,
    lent: Vec<u8>,
    is_stopping: bool,
    _region: Arc<Region>,
}

impl ModelQueue {
    pub(crate) fn new(depth: usize, region: Arc<Region>) -> Self {
        Self {
            wire: VecDeque::new(),
            aimed: 0,
            drops: 0,
            depth,
            posted: (0..depth).map(|_| None).collect(),
            committed: depth,
            lent: Vec::new(),
            is_stopping: false,
            _region: region,
        }
    }

    /// Completes the next descriptor with the next datagram, if that fills its slot exactly.
    fn land(&mut self) -> Option<Lease> {
        let lease = self.posted.front_mut()?.as_mut()?;
        let (header, payload) = slot_of(lease);
        let header = &mut header[PREFIX_LEN..];
        let fits = |datagram: &&Vec<u8>| datagram.len() == header.len() + payload.len();
        let datagram = self.wire.front().filter(fits)?;
        let (first, second) = datagram.split_at(header.len());
        header.copy_from_slice(first);
        payload.copy_from_slice(second);
        self.wire.pop_front();
        self.committed -= 1;
        self.posted.pop_front()?
    }

    fn next_is_directly_after(&self, run: &Lease) -> bool {
        let end = run
            .addresses()
            .last()
            .map(|(_, payload)| payload.wrapping_add(run.payload_len() as usize));
        let next = self.posted.front().and_then(Option::as_ref);
        next.is_some_and(|next| next.addresses().next().map(|(_, payload)| payload) == end)
    }
}

fn slot_of(lease: &mut Lease) -> (&mut [u8], &mut [u8]) {
    // SAFETY: the queue keeps the region mapped, and is the only device.
    unsafe { lease.first_slot() }
}

impl Source for ModelQueue {
    const NAME: &'static str = "model";
    const IS_LIVE: bool = true;

    fn next(&mut self, most: usize) -> Result<Option<Arrival<'_>>> {
        // A card may write a slot at any time while it holds it.
        for lease in self.posted.iter_mut().flatten() {
            let (header, payload) = slot_of(lease);
            header.fill(0xdd);
            payload.fill(0xdd);
        }
        if self.is_stopping {
            let spent = self.posted.pop_front();
            return Ok(spent.map(|spent| Arrival::Other(Content::Nothing, spent)));
        }
        if self.committed == 0 {
            return Ok(None);
        }
        if let Some(mut run) = self.land() {
            while run.len() < most && self.committed > 0 && self.next_is_directly_after(&run) {
                let Some(next) = self.land() else { break };
                assert!(run.join(next).is_none());
            }
            return Ok(Some(Arrival::Landed(run)));
        }
        let Some(datagram) = self.wire.pop_front() else {
            return Ok(None);
        };
        self.lent = datagram;
        self.committed -= 1;
        let spent = self.posted.pop_front().flatten();
        Ok(Some(Arrival::Other(Content::Datagram(&self.lent), spent)))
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

    fn commit(&mut self) {
        self.committed = self.posted.len();
    }
}
