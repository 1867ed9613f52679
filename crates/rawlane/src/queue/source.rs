//! What a block receiver takes its datagrams from.

use std::sync::Arc;

use super::{Addresses, Framed, Peeked, Planner};
use crate::error::Result;
use crate::host::Descriptors;
use crate::memory::{Kept, Lease, Shape, SliceList, Table};
use crate::wire::{self, Address, Flaw, ethernet};

/// The most packets in one arrival.
pub(crate) const MOST_LENT: usize = 64;
/// The most legs of one stream, the main one among them.
pub(crate) const MOST_LEGS: usize = u64::BITS as usize;
/// What a ring holds by default, in bytes of payload: about 1.3 ms at 100 Gb/s.
const RING_BYTES: usize = 16 << 20;

/// What the back end dictates.
#[derive(Debug, Clone, Copy)]
pub(crate) struct QueueGeometry {
    /// How many slots its device holds at least, and at most; 0 if it only lends packets.
    pub depth: usize,
    pub max_depth: usize,
    pub framing_len: usize,
    pub max_datagram: usize,
}

impl QueueGeometry {
    pub(crate) fn lent(max_datagram: usize) -> Self {
        Self {
            depth: 0,
            max_depth: 0,
            framing_len: 0,
            max_datagram,
        }
    }

    /// Threads fill the slots. One with no network headers would have no room to compare a short
    /// header in.
    pub(crate) fn copied_by_threads(max_datagram: usize) -> Self {
        Self {
            framing_len: Shape::HEADER_ROOM,
            ..Self::lent(max_datagram)
        }
    }

    pub(crate) fn depth_for(&self, payload_len: usize) -> usize {
        default_depth(payload_len).clamp(self.depth, self.max_depth)
    }
}

/// How many payloads of this length a ring should hold to ride out a pause of its receiver.
pub(crate) fn default_depth(payload_len: usize) -> usize {
    RING_BYTES.div_ceil(payload_len.max(1)).next_power_of_two()
}

/// Where a datagram's addresses are. Few layouts need them, so frames are parsed only on demand.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Origin<'a> {
    /// The whole Ethernet frame, which holds the whole datagram: UDP's payload if it has one, and
    /// otherwise all that follows the EtherType.
    Frame(&'a [u8]),
    /// Likewise, where the datagram is all that follows the EtherType even in a frame of UDP.
    RawFrame(&'a [u8]),
    Addresses {
        sender: Address,
        destination: Address,
    },
}

impl Origin<'_> {
    /// The sender and the destination.
    pub(crate) fn addresses(&self) -> Option<Addresses> {
        match *self {
            Self::Frame(frame) => match wire::parse_ethernet(frame) {
                Ok(udp) => Some((udp.source.into(), udp.destination.into())),
                Err(Flaw::NotUdp) => ethernet::addresses(frame),
                Err(_) => None,
            },
            Self::RawFrame(frame) => ethernet::addresses(frame),
            Self::Addresses {
                sender,
                destination,
            } => Some((sender, destination)),
        }
    }
}

/// Knows where the datagrams that it has just lent came from.
pub(crate) trait Origins {
    fn origin(&self, index: usize) -> Origin<'_>;

    /// The datagram's whole frame, if that can stay where it is after the loan has ended.
    fn keep(&self, _index: usize) -> Option<Kept> {
        None
    }
}

/// What a source has for the placer, in the order of the wire.
pub(crate) enum Arrival<'a> {
    /// Sound datagrams of full size, one in each slot, and their times as in [`Lent`].
    Landed(Lease, &'a [u64]),
    /// Sound datagrams in the source's own memory.
    Lent(Lent<'a>),
    /// A frame with no datagram for the stream, or else a queue's unused place. With its slot.
    Nothing(Option<Defect>, Option<Lease>),
}

impl Arrival<'_> {
    /// The places that it has used up, if so many datagrams were lent.
    #[inline(always)]
    pub(crate) fn len(&self, datagrams: usize) -> usize {
        match self {
            Self::Landed(lease, _) => lease.len(),
            Self::Lent(_) | Self::Nothing(..) => datagrams.max(1),
        }
    }
}

/// What is known of lent datagrams besides their bytes.
pub(crate) struct Lent<'a> {
    pub origins: &'a dyn Origins,
    /// In nanoseconds since 1970. Empty unless the source knows better than the host's clock now.
    pub times: &'a [u64],
    /// Of a single datagram: the slot that it used up, and the bytes that a snap length cut off.
    pub spent: Option<Lease>,
    pub missing: usize,
    /// 0 on the main leg, and from 1 on the backups.
    pub leg: u8,
    /// Whether they are likely to lie back to back, in memory that no cache has.
    pub are_packed: bool,
}

impl<'a> Lent<'a> {
    #[inline]
    pub(crate) fn from(origins: &'a dyn Origins) -> Self {
        Self {
            origins,
            times: &[],
            spent: None,
            missing: 0,
            leg: 0,
            are_packed: false,
        }
    }
}

/// Where a stream's legs are in its count.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct LegOrder {
    /// The leg that last brought a new key.
    pub leading: u8,
    /// A bit for each leg whose packets wait for the others. It is read only when those are empty.
    pub ahead: u64,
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

/// One stream's datagrams.
pub(crate) trait Source: Send {
    /// Whether packets come at their own pace, and are lost if they are not taken.
    const IS_LIVE: bool;
    /// Whether the kernel brings the packets. It may need this core for that, so polling in vain
    /// does harm; and it counts this source's own drops, finally so only once it is empty.
    const IS_IN_KERNEL: bool = false;

    fn name(&self) -> &'static str;

    /// Packets between two refills of its ring.
    #[inline]
    fn batch_len(&self) -> usize {
        MOST_LENT
    }

    /// Up to `most` packets, which is from 1 to [`MOST_LENT`], if any are waiting. Those that it
    /// lends go in `datagrams`, which is empty.
    fn next<'a>(
        &'a mut self,
        most: usize,
        datagrams: &mut SliceList<'a>,
    ) -> Result<Option<Arrival<'a>>>;

    /// The datagram that `next` will give first. It is unknown unless its leg has a bit in `legs`.
    #[inline]
    fn peek(&mut self, _legs: u64) -> Peeked<Framed<'_>> {
        Peeked::Unknown
    }

    /// Time has passed, so what it has found empty may be so no longer.
    #[inline]
    fn begin_turn(&mut self) {}

    /// Takes no more packets. Those already taken still come from `next`.
    fn stop(&mut self) -> Result<()>;

    fn has_ended(&self) -> bool;

    /// After `next` has had nothing: whether that is a silence, and not just packets that other
    /// threads have yet to read. If it cannot tell, `arm` wakes the caller when it can.
    #[inline]
    fn confirms_silence(&mut self) -> bool {
        true
    }

    /// After `next` has had nothing: the latest `ticket` since which each of its queues has been found
    /// empty. Other threads' queues take a while to tell.
    fn emptied_at(&mut self, ticket: u64) -> Option<u64> {
        Some(ticket)
    }

    /// Whether it ended before its input was meant to.
    fn is_cut_short(&self) -> bool {
        false
    }

    /// Adds the descriptors that become readable when `next` may have something. `false` if that is
    /// so already.
    fn arm<'a>(&'a mut self, _descriptors: &mut Descriptors<'a>) -> Result<bool> {
        Ok(false)
    }

    /// Which of its legs to read first.
    #[inline]
    fn order_legs(&mut self, _order: LegOrder) {}

    /// The names of its legs, if it merges several.
    fn legs(&self) -> Vec<String> {
        Vec::new()
    }

    fn slot_queue(&mut self) -> Option<&mut dyn SlotQueue> {
        None
    }

    /// Asks for slots for the queues that sources have to themselves, and which those should be.
    #[inline]
    fn plan(&mut self, _planner: &mut impl Planner) {}

    /// Posts them, straight after each `plan`.
    #[inline]
    fn refill(&mut self) -> Result<()> {
        Ok(())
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
    /// Shows it the table that leases will be of, and tells whether its device can fill such slots.
    /// `None` until it is done with another table's, or has been given this one's memory.
    fn prepare(&mut self, table: &Arc<Table>) -> Result<Option<bool>>;

    /// Whether its device is the best way to fill slots that no cache has.
    #[inline]
    fn suits_cold_slots(&self) -> bool {
        true
    }

    /// How many places to keep posted from now on, if it has as many.
    fn set_depth(&mut self, depth: usize);

    /// How many more places it takes.
    fn room(&self) -> usize;

    fn post(&mut self, lease: Lease);

    /// Fills up with places of its own, whose packets are then lent, and tells the device of what was posted.
    fn commit(&mut self) -> Result<()>;
}
