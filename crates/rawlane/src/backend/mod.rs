//! The sources and sinks of packets. They know nothing of keys.

mod bpf;
pub(crate) mod capture;
pub(crate) mod card;
pub(crate) mod choice;
pub(crate) mod drops;
pub(crate) mod kernel;
pub(crate) mod lanes;
mod legs;
pub(crate) mod mlx5;
#[cfg(test)]
pub(crate) mod model;
mod plain_verbs;
mod posted;
mod received;
pub(crate) mod send;
mod sieve;
pub(crate) mod socket;
mod supplied;
pub(crate) mod verbs;
pub(crate) mod xdp;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::legs::Legs;
use self::posted::Posted;
pub(crate) use self::received::{Origin, Received};
pub(crate) use self::sieve::Sieve;
pub(crate) use self::supplied::Supplied;
use crate::Result;
use crate::memory::{Lease, Table};

/// Mixes a sender's address and port where a filter spreads senders: 2^32 over the golden ratio.
const SPREADING_FACTOR: u32 = 0x9e37_79b1;

/// How live packets are received and sent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// The fastest that works here. The report names it.
    #[default]
    Auto,
    /// rawlane's own data path on a ConnectX card.
    Mlx5,
    /// libibverbs's calls, on any card that has Raw Packet queue pairs.
    Verbs,
    /// AF_XDP, on any Ethernet interface. It needs privileges, and one process at a time can use it.
    Xdp,
    /// UDP sockets, on any interface and for any user. They give no frames.
    Socket,
}

impl Backend {
    /// As the command and the reports write it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Mlx5 => "mlx5",
            Self::Verbs => "verbs",
            Self::Xdp => "xdp",
            Self::Socket => "socket",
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
