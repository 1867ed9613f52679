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

    pub fn checksum(&self) -> u16 {
        be16(self.header, 6)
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

/// What a captured datagram's checksum shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Checksum {
    Right,
    Wrong,
    /// It covers only the pseudo-header. A host leaves it so for its card, and after GRO.
    Unfinished,
    /// It is 0, or some of the payload is missing.
    Unknown,
}

impl Checksum {
    /// The field that is right for a whole datagram between two `ends`.
    pub fn field_for([source, destination]: [SocketAddr; 2], payload: &[u8]) -> u16 {
        let addresses = address_sum(source.ip()) + address_sum(destination.ip());
        let ports = u64::from(source.port()) + u64::from(destination.port());
        let lens = 2 * (HEADER_LEN + payload.len()) as u64;
        let sum = addresses + u64::from(ip::UDP) + ports + lens + checksum::sum(payload);
        match checksum::complement(sum) {
            0 => u16::MAX,
            field => field,
        }
    }

    /// For the `field` of a datagram between two `ends`, whose payload had `len` bytes.
    #[inline]
    pub fn of(field: u16, ends: [SocketAddr; 2], payload: &[u8], len: usize) -> Self {
        if field == 0 {
            return Self::Unknown;
        }
        let [source, destination] = ends;
        let addresses =
            address_sum(source.ip()) + address_sum(destination.ip()) + u64::from(ip::UDP);
        let udp_len = (HEADER_LEN + len) as u64;
        let header =
            u64::from(source.port()) + u64::from(destination.port()) + udp_len + u64::from(field);
        let is_whole = payload.len() == len;
        // Windows leaves the length out for a card that segments.
        let is_pseudo_header = |len| !checksum::complement(addresses + len) == field;
        if is_whole && checksum::is_valid(addresses + udp_len + header + checksum::sum(payload)) {
            Self::Right
        } else if is_pseudo_header(udp_len) || is_pseudo_header(0) {
            Self::Unfinished
        } else if is_whole {
            Self::Wrong
        } else {
            Self::Unknown
        }
    }
}

#[inline]
fn address_sum(address: IpAddr) -> u64 {
    match address {
        IpAddr::V4(address) => checksum::sum(&address.octets()),
        IpAddr::V6(address) => checksum::sum(&address.octets()),
    }
}
