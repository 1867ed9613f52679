//! A capture's datagram, with all that the file says of it.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use super::datagrams::Datagram;
use crate::wire::Address;

/// A UDP datagram from [`Capture::next_packet`](super::Capture::next_packet), or what follows the
/// EtherType in a frame of raw Ethernet.
#[derive(Debug, Clone)]
pub struct CapturedPacket<'a> {
    pub(super) datagram: Datagram,
    pub(super) payload: &'a [u8],
}

impl<'a> CapturedPacket<'a> {
    /// As much of the UDP payload as the capture holds; see [`missing`](Self::missing).
    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }

    /// How many bytes the snap length cut off the payload's end.
    pub fn missing(&self) -> usize {
        self.datagram.missing
    }

    /// Who sent it, and where it was sent.
    pub fn addresses(&self) -> (Address, Address) {
        (self.datagram.sender, self.datagram.destination)
    }

    /// Who sent it over UDP. Raw Ethernet has `0.0.0.0:0`.
    pub fn source(&self) -> SocketAddr {
        self.datagram.sender.udp().unwrap_or(Address::NO_UDP)
    }

    /// Where it was sent, likewise.
    pub fn destination(&self) -> SocketAddr {
        self.datagram.destination.udp().unwrap_or(Address::NO_UDP)
    }

    /// When it was captured (its last fragment, if it had several), where the file says so.
    pub fn timestamp(&self) -> Option<SystemTime> {
        Some(SystemTime::UNIX_EPOCH + Duration::from_nanos(self.datagram.time?))
    }

    /// Whether it came in IP fragments.
    pub fn was_fragmented(&self) -> bool {
        self.datagram.is_reassembled
    }
}
