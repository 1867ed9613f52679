//! Received datagrams, where the card put them.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::time::SystemTime;

use crate::frames::{Frame, HeldFrame};
use crate::memory::Filled;
use crate::queue::Lane;
use crate::wire;

/// Datagrams of one lane, in the order of the wire. They are lent until the receiver's next call.
#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    pub(super) lane: Lane,
    pub(super) frames: Filled<'a>,
    /// Of those frames that are not malformed.
    pub(super) payloads: &'a [&'a [u8]],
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
        self.payloads.len()
    }

    /// The datagrams.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Datagram<'a>> + use<'a> {
        let (frames, senders) = (self.frames, self.senders);
        self.payloads
            .iter()
            .enumerate()
            .map(move |(index, &payload)| Datagram {
                payload,
                index,
                frames,
                senders,
            })
    }
}

/// A received datagram, whose checksums are good.
#[derive(Debug, Clone, Copy)]
pub struct Datagram<'a> {
    payload: &'a [u8],
    /// In the batch. Its frame comes later by as many as were malformed.
    index: usize,
    frames: Filled<'a>,
    senders: &'a [SocketAddr],
}

impl<'a> Datagram<'a> {
    fn frame(&self) -> Frame<'a> {
        let has_payload = |frame: &Frame<'_>| {
            let (outer, inner) = (frame.bytes().as_ptr_range(), self.payload.as_ptr_range());
            outer.start <= inner.start && inner.end <= outer.end
        };
        let mut frames =
            (self.index..self.frames.records().len()).map(|at| Frame(self.frames.one(at)));
        frames.find(has_payload).expect("the payload's frame")
    }

    /// The UDP payload.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }

    /// Who sent it.
    pub fn source(&self) -> SocketAddr {
        if let Some(&sender) = self.senders.get(self.index) {
            return sender;
        }
        // It parsed when it was received.
        let udp = wire::parse_ethernet(self.frame().bytes());
        udp.map_or((Ipv4Addr::UNSPECIFIED, 0).into(), |udp| udp.source)
    }

    /// When the card or the kernel received it, or on XDP when it was read, if
    /// the receiver was built with timestamps.
    pub fn timestamp(&self) -> Option<SystemTime> {
        self.frame().timestamp()
    }

    /// Keeps the payload for as long as you like, as [`Frame::hold`] keeps a frame.
    pub fn hold(&self) -> HeldDatagram {
        let start = self.payload.as_ptr().addr() - self.frame().bytes().as_ptr().addr();
        HeldDatagram {
            frame: self.frame().hold(),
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
