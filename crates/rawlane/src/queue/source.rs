//! What a block receiver takes its datagrams from.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use crate::error::Result;
use crate::memory::{Lease, Table};
use crate::wire;

/// What the back end dictates.
#[derive(Debug, Clone, Copy)]
pub(crate) struct QueueGeometry {
    /// How many slots its device holds at a time; 0 if it only lends packets.
    pub depth: usize,
    pub prefix_len: usize,
    pub max_datagram: usize,
}

impl QueueGeometry {
    pub(crate) fn lent(max_datagram: usize) -> Self {
        Self {
            depth: 0,
            prefix_len: 0,
            max_datagram,
        }
    }
}

/// A datagram that a source lends, and what is known of its journey.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Received<'a> {
    pub payload: &'a [u8],
    /// Bytes at the payload's end that a capture's snap length cut off.
    pub missing: usize,
    pub origin: Origin<'a>,
    /// Nanoseconds since 1970, where the source knows better than the host's clock does now.
    pub time: Option<u64>,
    /// 1 on the backup leg, else 0.
    pub leg: u8,
}

/// Where a datagram's addresses are. Few layouts need them, so frames are parsed only on demand.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Origin<'a> {
    /// The whole Ethernet frame, which holds the whole datagram.
    Frame(&'a [u8]),
    Addresses {
        sender: SocketAddr,
        destination: SocketAddr,
    },
}

impl<'a> Received<'a> {
    /// A whole datagram on the first leg.
    #[inline]
    pub(crate) fn new(payload: &'a [u8], origin: Origin<'a>) -> Self {
        Self {
            payload,
            missing: 0,
            origin,
            time: None,
            leg: 0,
        }
    }
}

impl Origin<'_> {
    pub(crate) fn sender(&self) -> Option<SocketAddr> {
        match *self {
            Self::Frame(frame) => wire::parse_ethernet(frame).ok().map(|udp| udp.source),
            Self::Addresses { sender, .. } => Some(sender),
        }
    }
}

/// What a source has for the placer, in the order of the wire.
#[derive(Debug)]
pub(crate) enum Arrival<'a> {
    /// Sound datagrams of full size, one in each slot.
    Landed(Lease),
    /// Any other completion, and the slot that it used up.
    Other(Content<'a>, Option<Lease>),
}

#[derive(Debug)]
pub(crate) enum Content<'a> {
    Datagram(Received<'a>),
    Defect(Defect),
    /// The queue was stopped, and no packet came.
    Nothing,
}

/// Why a frame has no datagram for the stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Defect {
    LongerThanMtu,
    BadChecksum,
    BadHeaders,
    Fragment,
    CutByCapture,
    OtherDestination,
}

impl Arrival<'_> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Landed(lease) => lease.len(),
            Self::Other(..) => 1,
        }
    }
}

/// One stream's datagrams.
pub(crate) trait Source: Send {
    /// Whether packets come at their own pace, and are lost if they are not taken.
    const IS_LIVE: bool;
    /// Whether the kernel brings the packets. It may need this core for that, so polling in vain
    /// does harm; and it counts this source's own drops, finally so only once it is empty.
    const IS_IN_KERNEL: bool = false;
    /// Whether what it lends is likely to lie back to back, in memory that no cache has.
    const IS_PACKED: bool = false;
    /// Packets between two refills of its ring.
    const BATCH: usize = 64;

    fn name(&self) -> &'static str;

    /// Up to `most` packets, if any are waiting.
    fn next(&mut self, most: usize) -> Result<Option<Arrival<'_>>>;

    /// Time has passed, so what it has found empty may be so no longer.
    #[inline]
    fn begin_turn(&mut self) {}

    /// Whether [`Self::lend_while`] may have something.
    #[inline]
    fn can_lend(&self) -> bool {
        false
    }

    /// A short cut past `next`: shows `take` up to `most` waiting datagrams, each sound and of `len`
    /// bytes, and tells how many it took before refusing one. It may stop at any, and `next` gives
    /// what it leaves.
    #[inline]
    fn lend_while(&mut self, _len: usize, _most: usize, _take: impl FnMut(&[u8]) -> bool) -> usize {
        0
    }

    /// Takes no more packets. Those already taken still come from `next`.
    fn stop(&mut self) -> Result<()>;

    fn has_ended(&self) -> bool;

    /// Sleeps until `next` may have something.
    fn wait(&mut self, _timeout: Duration) -> Result<()> {
        Ok(())
    }

    /// For sleeping on several sources: a descriptor that becomes readable when `next` may have
    /// something, or `None` if that is so already. A source that can be a leg has one.
    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        Ok(None)
    }

    /// Which of its legs is further behind in the stream, if that is known.
    #[inline]
    fn prefer_leg(&mut self, _leg: Option<u8>) {}

    /// The names of its legs, if it merges two.
    fn legs(&self) -> Vec<String> {
        Vec::new()
    }

    fn slot_queue(&mut self) -> Option<&mut dyn SlotQueue> {
        None
    }

    fn host_drops(&self) -> Option<u64> {
        None
    }

    /// As `host_drops` a moment ago. That may wait for a card's firmware, and this never does.
    fn recent_host_drops(&self) -> Option<u64> {
        self.host_drops()
    }

    /// Names the counter behind `host_drops`, if other sources may share it.
    fn drop_counter(&self) -> Option<&str> {
        None
    }

    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
}

/// A FIFO of places that a device fills, one packet each.
pub(crate) trait SlotQueue {
    /// Shows it the table that leases will be of. `false` if its device cannot fill such slots.
    fn prepare(&mut self, table: &Arc<Table>) -> Result<bool>;

    /// Whether its device is the best way to fill slots that no cache has.
    #[inline]
    fn suits_cold_slots(&self) -> bool {
        true
    }

    /// How many more places it takes.
    fn room(&self) -> usize;

    fn post(&mut self, lease: Lease);

    /// Posts places of the queue's own, whose packets are then lent.
    fn post_scratch(&mut self, count: usize);

    /// Fills up with scratch, and tells the device of what was posted.
    fn commit(&mut self) -> Result<()>;
}
