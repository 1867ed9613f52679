//! A datagram that a source lends, and what is known of its journey.

use std::net::SocketAddr;

use crate::wire;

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
