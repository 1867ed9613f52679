//! One UDP stream, which the kernel copies straight into the placer's slots.
//!
//! As on a card, every datagram uses up the oldest place that was posted, wherever it went.

#![allow(unsafe_code)]

use std::os::fd::AsFd;
use std::sync::Arc;

use super::{Inbox, Listeners, Sharing, check_vlan};
use crate::endpoint::Endpoint;
use crate::error::Result;
use crate::host::Descriptors;
use crate::memory::SliceList;
use crate::memory::{Lease, Table};
use crate::queue::{
    Arrival, Backend, Defect, KernelMonitor, Lent, Link, Monitor, Origin, Origins, Posted,
    QueueGeometry, SlotQueue, SocketOptions, Source,
};
use crate::wire::MAX_DATAGRAM;

/// A socket has no headers to put in front of a slot, but a slot with none would have no room
/// to compare a short header in.
const FRAMING_LEN: usize = 8;
/// A merged run's worth is always left when the placer posts more. A loss displaces as many.
const DEPTH: usize = 128;
/// With more, a merged run would need more vectors than a call takes.
const MAX_PIECES: usize = 15;
/// Shorter datagrams are copied here for less than the kernel spends on their vectors.
const LEAST_LANDED: usize = 512;

pub(crate) struct ScatterSource {
    listeners: Listeners,
    inbox: Inbox,
    table: Option<Arc<Table>>,
    posted: Posted,
    /// How many of the oldest slots have been filled. They come before what the inbox has.
    landed: usize,
    /// The inbox's batch, and how much of it has been given out.
    len: usize,
    given: usize,
    /// The first of those that were given last.
    first: usize,
    is_stopping: bool,
    /// It is stopping, and the socket is empty.
    is_drained: bool,
    monitor: KernelMonitor,
}

impl ScatterSource {
    pub(crate) const SUPPLY: QueueGeometry = QueueGeometry {
        depth: DEPTH,
        max_depth: DEPTH,
        framing_len: FRAMING_LEN,
        max_datagram: MAX_DATAGRAM,
    };

    /// For endpoints that [share one socket](Listeners::count). Its buffer takes packets from now on.
    pub(crate) fn open(
        link: &Link,
        endpoints: &[Endpoint],
        vlan: Option<u16>,
        options: SocketOptions,
    ) -> Result<Self> {
        check_vlan(link, vlan)?;
        Ok(Self {
            inbox: Inbox::new()?,
            monitor: KernelMonitor::new(link)?,
            listeners: Listeners::open(link, endpoints, (options, false), Sharing::Usual)?,
            table: None,
            posted: Posted::new(DEPTH),
            landed: 0,
            len: 0,
            given: 0,
            first: 0,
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
                            &self.listeners.all()[0],
                            (table, FRAMING_LEN),
                            self.posted.slots(),
                        )?
                    };
                }
                _ => _ = self.inbox.read(&self.listeners.all()[0])?,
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

impl Origins for ScatterSource {
    fn origin(&self, index: usize) -> Origin<'_> {
        Origin::Addresses {
            sender: self.inbox.senders()[self.first + index].into(),
            destination: self.inbox.destinations()[self.first + index].into(),
        }
    }
}

impl Source for ScatterSource {
    const IS_LIVE: bool = true;
    const IS_IN_KERNEL: bool = true;

    fn name(&self) -> &'static str {
        Backend::Socket.name()
    }

    #[inline]
    fn next<'a>(
        &'a mut self,
        most: usize,
        datagrams: &mut SliceList<'a>,
    ) -> Result<Option<Arrival<'a>>> {
        if !self.has_read_some() {
            self.refill()?;
        }
        if let (1.., Some(lease)) = (self.landed, self.posted.front()) {
            let count = self.landed.min(lease.len()).min(most);
            self.landed -= count;
            let landed = self.posted.complete(count);
            return Ok(landed.map(|lease| Arrival::Landed(lease, &[])));
        }
        if self.inbox.too_long > 0 {
            self.inbox.too_long -= 1;
            return Ok(Some(Arrival::Nothing(Some(Defect::LongerThanMtu), None)));
        }
        if self.given == self.len {
            let gives_back = self.is_drained && self.posted.len() > 0;
            return Ok(gives_back.then(|| Arrival::Nothing(None, self.posted.complete(1))));
        }
        let count = match self.posted.len() {
            0 => most,
            _ => self.posted.scratch_at_front().clamp(1, most),
        };
        let count = count.min(self.len - self.given);
        let spent = self.posted.complete(count);
        (self.first, self.given) = (self.given, self.given + count);
        let packets = self.inbox.batch();
        datagrams.extend(count, |index| Some(packets.one(self.first + index).rest()));
        Ok(Some(Arrival::Lent(Lent {
            spent,
            ..Lent::from(&*self)
        })))
    }

    #[inline]
    fn begin_turn(&mut self) {
        self.inbox.has_emptied = false;
    }

    fn stop(&mut self) -> Result<()> {
        self.is_stopping = true;
        self.listeners.close()
    }

    fn has_ended(&self) -> bool {
        self.is_drained && self.posted.len() == 0
    }

    fn arm<'a>(&'a mut self, descriptors: &mut Descriptors<'a>) -> Result<bool> {
        descriptors.push(self.listeners.all()[0].socket().as_fd());
        Ok(!(self.has_read_some() || self.inbox.has_more() || self.is_stopping))
    }

    #[inline]
    fn slot_queue(&mut self) -> Option<&mut dyn SlotQueue> {
        (!self.is_stopping).then_some(self)
    }

    fn host_drops(&self) -> Option<u64> {
        self.monitor.host_drops()
    }

    fn warnings(&self) -> Vec<String> {
        [self.listeners.warnings(), self.monitor.warnings()].concat()
    }
}

impl SlotQueue for ScatterSource {
    fn prepare(&mut self, table: &Arc<Table>) -> Result<Option<bool>> {
        if self.posted.has_slots() {
            return Ok(None);
        }
        let len = table.slot_len() as usize - FRAMING_LEN;
        let fits =
            table.stripes().len() <= MAX_PIECES && (LEAST_LANDED..=MAX_DATAGRAM).contains(&len);
        self.table = fits.then(|| Arc::clone(table));
        Ok(Some(fits))
    }

    /// The kernel would read each line before it writes it.
    #[inline]
    fn suits_cold_slots(&self) -> bool {
        false
    }

    /// The socket's buffer is what rides out a pause.
    fn set_depth(&mut self, _depth: usize) {}

    #[inline]
    fn room(&self) -> usize {
        DEPTH - self.posted.len()
    }

    fn post(&mut self, lease: Lease) {
        let is_ours = self.table.as_ref().is_some_and(|table| lease.is_of(table));
        assert!(is_ours && lease.len() <= self.room());
        self.posted.push(lease);
    }

    fn commit(&mut self) -> Result<()> {
        self.posted.push_scratch(self.room());
        Ok(())
    }
}
