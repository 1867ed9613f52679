//! UDP datagrams (RFC 768).

use std::net::{IpAddr, SocketAddr};

use super::{Flaw, be16, checksum, ip, split_header};

pub(super) const HEADER_LEN: usize = 8;

/// A UDP datagram inside a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Udp<'a> {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub payload: &'a [u8],
    ip_header: &'a [u8],
    header: &'a [u8; HEADER_LEN],
}

impl<'a> Udp<'a> {
    /// Reads the datagram of an unfragmented packet. If the packet is cut, so may the payload be.
    pub fn parse(packet: &ip::Packet<'a>) -> Result<Self, Flaw> {
        let (header, rest) = split_header::<HEADER_LEN>(packet.payload)?;
        let len = usize::from(be16(header, 4));
        if len < HEADER_LEN || len > packet.payload_len {
            return Err(Flaw::Malformed);
        }
        Ok(Self {
            source: SocketAddr::new(packet.source, be16(header, 0)),
            destination: SocketAddr::new(packet.destination, be16(header, 2)),
            payload: &rest[..rest.len().min(len - HEADER_LEN)],
            ip_header: packet.checked_header,
            header,
        })
    }

    /// By how many bytes the payload is shorter than the one that was sent.
    pub fn missing(&self) -> usize {
        usize::from(be16(self.header, 4)) - HEADER_LEN - self.payload.len()
    }

    /// Checks the IP header and the datagram. Only over IPv4 may a sender leave the latter's out.
    pub fn checksums_are_valid(&self) -> bool {
        let is_ipv4 = self.source.is_ipv4();
        if is_ipv4 && !checksum::is_valid(checksum::sum(self.ip_header)) {
            return false;
        }
        if be16(self.header, 6) == 0 {
            return is_ipv4;
        }
        let pseudo_header = address_sum(self.source.ip())
            + address_sum(self.destination.ip())
            + u64::from(ip::UDP)
            + u64::from(be16(self.header, 4));
        checksum::is_valid(pseudo_header + checksum::sum(self.header) + checksum::sum(self.payload))
    }
}

fn address_sum(address: IpAddr) -> u64 {
    match address {
        IpAddr::V4(address) => checksum::sum(&address.octets()),
        IpAddr::V6(address) => checksum::sum(&address.octets()),
    }
}
