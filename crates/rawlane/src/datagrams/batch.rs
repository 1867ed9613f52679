//! Received datagrams, where the card put them.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::time::SystemTime;

use crate::frames::{Frame, HeldFrame};
use crate::memory::Filled;
use crate::queue::Lane;
use crate::wire;

/// Where a datagram is: in which frame of the batch, and where in that.
#[derive(Debug, Clone)]
pub(super) struct Place {
    pub frame: usize,
    pub payload: Range<u32>,
}

/// Datagrams of one lane, in the order of the wire. They are lent until the receiver's next call.
#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    pub(super) lane: Lane,
    pub(super) frames: Filled<'a>,
    pub(super) places: &'a [Place],
    /// By frame, where those are bare payloads from a socket.
    pub(super) senders: &'a [SocketAddr],
}

impl<'a> Batch<'a> {
    /// The lane that they came on.
    #[inline]
    pub fn lane(&self) -> Lane {
        self.lane
    }

    /// The number of datagrams, which is at least one.
    #[inline]
    #[allow(clippy::len_without_is_empty, reason = "a batch is never empty")]
    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// The datagrams.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Datagram<'a>> + use<'a> {
        let (frames, senders) = (self.frames, self.senders);
        self.places.iter().map(move |place| {
            let (frame, Range { start, end }) = (Frame(frames.one(place.frame)), &place.payload);
            Datagram {
                frame,
                payload: &frame.bytes()[*start as usize..*end as usize],
                sender: senders.get(place.frame),
            }
        })
    }
}

/// A received datagram, whose checksums are good.
#[derive(Debug, Clone, Copy)]
pub struct Datagram<'a> {
    frame: Frame<'a>,
    payload: &'a [u8],
    sender: Option<&'a SocketAddr>,
}

impl<'a> Datagram<'a> {
    /// The UDP payload.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }

    /// Who sent it.
    pub fn source(&self) -> SocketAddr {
        if let Some(&sender) = self.sender {
            return sender;
        }
        // It parsed when it was received.
        let udp = wire::parse_ethernet(self.frame.bytes());
        udp.map_or((Ipv4Addr::UNSPECIFIED, 0).into(), |udp| udp.source)
    }

    /// When the card or the kernel received it, or on XDP when it was read, if
    /// the receiver was built with timestamps.
    pub fn timestamp(&self) -> Option<SystemTime> {
        self.frame.timestamp()
    }

    /// Keeps the payload for as long as you like, as [`Frame::hold`] keeps a frame.
    pub fn hold(&self) -> HeldDatagram {
        let start = self.payload.as_ptr().addr() - self.frame.bytes().as_ptr().addr();
        HeldDatagram {
            frame: self.frame.hold(),
            payload: start..start + self.payload.len(),
        }
    }
}

/// A payload that has been kept with [`Datagram::hold`].
#[derive(Debug, Clone)]
pub struct HeldDatagram {
    frame: HeldFrame,
    payload: Range<usize>,
}

impl HeldDatagram {
    /// The UDP payload.
    pub fn payload(&self) -> &[u8] {
        &self.frame.bytes()[self.payload.clone()]
    }
}
