//! The usual 42 bytes in front of a UDP payload: writing them, and recognising them quickly.

use std::net::{Ipv4Addr, SocketAddrV4};

use super::{ethernet, field, ip, udp};

const IPV4_HEADER_LEN: usize = 20;
const VERSION_AND_WORDS: u8 = 0x45;
const DONT_FRAGMENT: u16 = 0x4000;

/// Ethernet, IPv4 and UDP headers together, with no VLAN tag and no options.
pub(crate) const UDP4_HEADER_LEN: usize = 42;

/// What the headers of all of a stream's packets have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Udp4Header {
    pub source_mac: [u8; 6],
    pub destination_mac: [u8; 6],
    pub source: SocketAddrV4,
    pub destination: SocketAddrV4,
    pub ttl: u8,
}

impl Udp4Header {
    /// The headers for a payload of at most 65,507 bytes. The card fills in both checksums.
    ///
    /// The IP id stays 0, as RFC 6864 allows for a packet that may not be fragmented.
    pub fn bytes(&self, udp_payload_len: u16) -> [u8; UDP4_HEADER_LEN] {
        let udp_len = udp_payload_len.saturating_add(udp::HEADER_LEN as u16);
        let ip_len = udp_len.saturating_add(IPV4_HEADER_LEN as u16);

        let mut bytes = [0; UDP4_HEADER_LEN];
        let (link, rest) = bytes.split_at_mut(14);
        let (ip, udp) = rest.split_at_mut(IPV4_HEADER_LEN);

        link[0..6].copy_from_slice(&self.destination_mac);
        link[6..12].copy_from_slice(&self.source_mac);
        link[12..14].copy_from_slice(&ethernet::IPV4.to_be_bytes());

        ip[0] = VERSION_AND_WORDS;
        ip[2..4].copy_from_slice(&ip_len.to_be_bytes());
        ip[6..8].copy_from_slice(&DONT_FRAGMENT.to_be_bytes());
        ip[8] = self.ttl;
        ip[9] = ip::UDP;
        ip[12..16].copy_from_slice(&self.source.ip().octets());
        ip[16..20].copy_from_slice(&self.destination.ip().octets());

        udp[0..2].copy_from_slice(&self.source.port().to_be_bytes());
        udp[2..4].copy_from_slice(&self.destination.port().to_be_bytes());
        udp[4..6].copy_from_slice(&udp_len.to_be_bytes());
        bytes
    }
}

/// Recognises untagged UDP in IPv4 without options, of one payload length, in two comparisons.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PlainUdp4 {
    /// From the EtherType to the IP id.
    start: u64,
    udp_len: [u8; 2],
}

impl PlainUdp4 {
    /// Leaves out the type of service and the id.
    const START_MASK: u64 = u64::from_le_bytes([0xff, 0xff, 0xff, 0, 0xff, 0xff, 0, 0]);

    #[inline]
    pub fn new(udp_payload_len: usize) -> Self {
        let udp_len = (udp_payload_len + udp::HEADER_LEN) as u16;
        let [high, low] = udp_len.wrapping_add(IPV4_HEADER_LEN as u16).to_be_bytes();
        let [type_high, type_low] = ethernet::IPV4.to_be_bytes();
        Self {
            start: u64::from_le_bytes([type_high, type_low, VERSION_AND_WORDS, 0, high, low, 0, 0]),
            udp_len: udp_len.to_be_bytes(),
        }
    }

    #[inline(always)]
    pub fn matches(&self, headers: &[u8; UDP4_HEADER_LEN]) -> bool {
        u64::from_le_bytes(field(headers, 12)) & Self::START_MASK == self.start
            && field(headers, 38) == self.udp_len
    }
}

/// The Ethernet address of an IPv4 group: its low 23 bits behind 01:00:5e (RFC 1112).
pub(crate) fn multicast_mac(group: Ipv4Addr) -> [u8; 6] {
    let [_, b, c, d] = group.octets();
    [0x01, 0x00, 0x5e, b & 0x7f, c, d]
}
