//! A datagram on its way through the placer.

use std::net::SocketAddr;
use std::ops::Range;

use crate::layout::{Head, Mark, Role};

/// What is known of a datagram besides its bytes.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Envelope {
    /// Bytes at the end that a capture's snap length cut off.
    pub missing: usize,
    /// Only where the layout needs it.
    pub sender: Option<SocketAddr>,
    pub time: u64,
    /// How many came before it.
    pub number: u64,
    pub leg: u8,
    pub was_deferred: bool,
}

impl Envelope {
    #[inline]
    pub(super) fn head<'a>(&self, bytes: &'a [u8]) -> Head<'a> {
        let len = bytes.len() + self.missing;
        Head { bytes, len }
    }
}

/// A datagram that waits.
#[derive(Debug)]
pub(super) struct Held {
    pub bytes: Vec<u8>,
    pub envelope: Envelope,
}

/// Where a packet belongs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Spot {
    pub session: u64,
    /// Of its row.
    pub key: u64,
    /// The index of its source.
    pub source: usize,
    /// Its number within a frame.
    pub part: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Packet {
    pub spot: Spot,
    pub mark: Mark,
    pub role: Role,
    /// What is delivered of the whole datagram.
    pub payload: Range<usize>,
    /// How much of that is a header that is kept.
    pub kept_header_len: usize,
}

impl Packet {
    /// The bytes before the payload, and as much of the payload as there is.
    #[inline]
    pub(super) fn split<'a>(&self, datagram: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        let kept = &datagram[..self.payload.end.min(datagram.len())];
        kept.split_at(self.payload.start.min(kept.len()))
    }
}
