//! One UDP stream, which the kernel copies straight into the placer's slots.
//!
//! As on a card, every datagram uses up the oldest place that was posted, wherever it went.

#![allow(unsafe_code)]

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use super::{Inbox, Listener, Sharing, check_vlan};
use crate::endpoint::Endpoint;
use crate::error::Result;
use crate::host;
use crate::memory::{Lease, Table};
use crate::queue::{
    Arrival, Backend, Content, Defect, KernelMonitor, Link, Monitor, Origin, Posted, QueueGeometry,
    Received, SlotQueue, SocketOptions, Source,
};
use crate::wire::MAX_DATAGRAM;

/// A socket has no headers to put in front of a slot, but the placer reads keys in whole words.
const PREFIX_LEN: usize = 8;
/// A merged run's worth is always left when the placer posts more. A loss displaces as many.
const DEPTH: usize = 128;
/// With more, a merged run would need more vectors than a call takes.
const MAX_PIECES: usize = 15;
/// Shorter datagrams are copied here for less than the kernel spends on their vectors.
const LEAST_LANDED: usize = 512;

pub(crate) struct ScatterSource {
    listener: Listener,
    inbox: Inbox,
    table: Option<Arc<Table>>,
    posted: Posted,
    /// How many of the oldest slots have been filled. They come before what the inbox has.
    landed: usize,
    /// The inbox's batch, and how much of it has been given out.
    len: usize,
    given: usize,
    destination: SocketAddr,
    is_stopping: bool,
    /// It is stopping, and the socket is empty.
    is_drained: bool,
    monitor: KernelMonitor,
}

impl ScatterSource {
    pub(crate) const SUPPLY: QueueGeometry = QueueGeometry {
        depth: DEPTH,
        prefix_len: PREFIX_LEN,
        max_datagram: MAX_DATAGRAM,
    };

    /// The socket's buffer takes packets from now on.
    pub(crate) fn open(
        link: &Link,
        endpoint: Endpoint,
        vlan: Option<u16>,
        options: SocketOptions,
    ) -> Result<Self> {
        check_vlan(link, vlan)?;
        Ok(Self {
            inbox: Inbox::new()?,
            monitor: KernelMonitor::new(link)?,
            listener: Listener::open(link, endpoint, (options, false), Sharing::Usual)?,
            table: None,
            posted: Posted::new(DEPTH),
            landed: 0,
            len: 0,
            given: 0,
            destination: endpoint.address(),
            is_stopping: false,
            is_drained: false,
        })
    }

    /// Reads from the socket, or takes the next batch of what has been read.
    #[inline(never)]
    fn refill(&mut self) -> Result<()> {
        (self.len, self.given) = (0, 0);
        if !self.inbox.has_more() && !self.is_drained {
            // Asking again at once would be in vain, and a wait finds whatever has come.
            if std::mem::take(&mut self.inbox.has_emptied) && !self.is_stopping {
                return Ok(());
            }
            match (&self.table, self.posted.front()) {
                (Some(table), Some(_)) => {
                    // SAFETY: the slots are leased to us, and have not been filled.
                    self.landed = unsafe {
                        (self.inbox).land(
                            &self.listener,
                            (table, PREFIX_LEN),
                            self.posted.slots(),
                        )?
                    };
                }
                _ => _ = self.inbox.read(&self.listener)?,
            }
            self.is_drained = self.is_stopping && self.landed == 0 && !self.inbox.has_more();
        }
        if self.inbox.has_more() {
            self.inbox.next_batch();
            self.len = self.inbox.senders().len();
        }
        Ok(())
    }

    #[inline]
    fn has_read_some(&self) -> bool {
        self.landed > 0 || self.given < self.len
    }
}

impl Source for ScatterSource {
    const IS_LIVE: bool = true;
    const IS_IN_KERNEL: bool = true;

    fn name(&self) -> &'static str {
        Backend::Socket.name()
    }

    #[inline]
    fn next(&mut self, most: usize) -> Result<Option<Arrival<'_>>> {
        if !self.has_read_some() {
            self.refill()?;
        }
        if let (1.., Some(lease)) = (self.landed, self.posted.front()) {
            let count = self.landed.min(lease.len()).min(most);
            self.landed -= count;
            return Ok(self.posted.complete(count).map(Arrival::Landed));
        }
        if self.inbox.too_long > 0 {
            self.inbox.too_long -= 1;
            return Ok(Some(Arrival::Other(
                Content::Defect(Defect::LongerThanMtu),
                None,
            )));
        }
        if self.given == self.len {
            let gives_back = self.is_drained && self.posted.len() > 0;
            return Ok(
                gives_back.then(|| Arrival::Other(Content::Nothing, self.posted.complete(1)))
            );
        }
        let (spent, index) = (self.posted.complete(1), self.given);
        self.given += 1;
        let origin = Origin::Addresses {
            sender: self.inbox.senders()[index],
            destination: self.destination,
        };
        let received = Received::new(self.inbox.batch().one(index).rest(), origin);
        Ok(Some(Arrival::Other(Content::Datagram(received), spent)))
    }

    #[inline]
    fn begin_turn(&mut self) {
        self.inbox.has_emptied = false;
    }

    #[inline]
    fn can_lend(&self) -> bool {
        self.landed == 0 && self.given < self.len && self.posted.front().is_none()
    }

    #[inline(always)]
    fn lend_while(
        &mut self,
        len: usize,
        most: usize,
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> usize {
        let (packets, first) = (self.inbox.batch(), self.given);
        while self.given < self.len.min(first + most) && self.posted.front().is_none() {
            let payload = packets.one(self.given).rest();
            if payload.len() != len || !take(payload) {
                break;
            }
            self.posted.complete(1);
            self.given += 1;
        }
        self.given - first
    }

    fn stop(&mut self) -> Result<()> {
        self.is_stopping = true;
        self.listener.close()
    }

    fn has_ended(&self) -> bool {
        self.is_drained && self.posted.len() == 0
    }

    fn wait(&mut self, timeout: Duration) -> Result<()> {
        if !(self.has_read_some() || self.inbox.has_more() || self.is_stopping) {
            host::wait_until_readable([Some(self.listener.socket().as_fd())], timeout);
        }
        Ok(())
    }

    #[inline]
    fn slot_queue(&mut self) -> Option<&mut dyn SlotQueue> {
        (!self.is_stopping).then_some(self)
    }

    fn host_drops(&self) -> Option<u64> {
        self.monitor.host_drops()
    }

    fn warnings(&self) -> Vec<String> {
        self.listener
            .warnings()
            .chain(self.monitor.warnings())
            .collect()
    }
}

impl SlotQueue for ScatterSource {
    fn prepare(&mut self, table: &Arc<Table>) -> Result<bool> {
        let len = table.slot_len() as usize - PREFIX_LEN;
        let fits =
            table.stripes().len() <= MAX_PIECES && (LEAST_LANDED..=MAX_DATAGRAM).contains(&len);
        self.table = fits.then(|| Arc::clone(table));
        Ok(fits)
    }

    /// The kernel would read each line before it writes it.
    #[inline]
    fn suits_cold_slots(&self) -> bool {
        false
    }

    #[inline]
    fn room(&self) -> usize {
        DEPTH - self.posted.len()
    }

    fn post(&mut self, lease: Lease) {
        let is_ours = self.table.as_ref().is_some_and(|table| lease.is_of(table));
        assert!(is_ours && lease.len() <= self.room());
        self.posted.push(lease);
    }

    fn post_scratch(&mut self, count: usize) {
        self.posted.push_scratch(count);
    }

    fn commit(&mut self) -> Result<()> {
        self.post_scratch(self.room());
        Ok(())
    }
}
