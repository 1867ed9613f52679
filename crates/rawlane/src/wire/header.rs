//! Writing the headers in front of a UDP payload.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use super::{Framing, checksum, ethernet, ip, udp};

const DONT_FRAGMENT: u16 = 0x4000;

/// What the headers of all of a stream's packets have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct UdpHeader {
    pub source_mac: [u8; 6],
    pub destination_mac: [u8; 6],
    /// The priority and the id for an 802.1Q tag.
    pub vlan: Option<u16>,
    /// Of the same family as `destination`.
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// IPv6 calls it the hop limit.
    pub ttl: u8,
    /// The class of service, in six bits.
    pub dscp: u8,
}

impl UdpHeader {
    pub fn framing(&self) -> Framing {
        Framing {
            ipv6: self.source.is_ipv6() || self.destination.is_ipv6(),
            tagged: self.vlan.is_some(),
            is_raw: false,
        }
    }

    /// Fills the first `framing().len()` bytes of `out`, for a payload that fits
    /// [`Framing::max_datagram`]. The checksums stay zero, for the card to fill in.
    ///
    /// The IPv4 id stays 0, as RFC 6864 allows for a packet that may not be fragmented.
    pub fn write(&self, out: &mut [u8], udp_payload_len: u16) {
        let framing = self.framing();
        let out = &mut out[..framing.len()];
        out.fill(0);
        let (link, ip, udp) = split(framing, out);

        let ether_type = match (self.source.ip(), self.destination.ip()) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                ip[0] = ip::V4_FIRST_BYTE;
                ip[1] = self.dscp << 2;
                ip[6..8].copy_from_slice(&DONT_FRAGMENT.to_be_bytes());
                ip[8] = self.ttl;
                ip[9] = ip::UDP;
                ip[12..16].copy_from_slice(&source.octets());
                ip[16..20].copy_from_slice(&destination.octets());
                ethernet::IPV4
            }
            (source, destination) => {
                ip[0] = ip::V6_FIRST_BYTE | self.dscp >> 2;
                ip[1] = self.dscp << 6;
                ip[6] = ip::UDP;
                ip[7] = self.ttl;
                ip[8..24].copy_from_slice(&as_ipv6(source).octets());
                ip[24..40].copy_from_slice(&as_ipv6(destination).octets());
                ethernet::IPV6
            }
        };

        let macs = [self.destination_mac, self.source_mac];
        ethernet::write(link, macs, self.vlan, ether_type);

        udp[0..2].copy_from_slice(&self.source.port().to_be_bytes());
        udp[2..4].copy_from_slice(&self.destination.port().to_be_bytes());
        framing.set_payload_len(out, udp_payload_len);
    }

    /// Sets the checksums in what [`Self::write`] wrote, whatever they held before.
    ///
    /// `payload` is the whole UDP payload: bytes of `headers` past the UDP header are not read.
    pub fn finish_checksums<'a>(
        &self,
        headers: &mut [u8],
        payload: impl IntoIterator<Item = &'a [u8]>,
    ) {
        let framing = self.framing();
        let (_, ip, udp) = split(framing, headers);
        let addresses = if framing.ipv6 {
            &ip[8..]
        } else {
            let sum = checksum::sum(&ip[..10]) + checksum::sum(&ip[12..]);
            ip[10..12].copy_from_slice(&checksum::complement(sum).to_be_bytes());
            &ip[12..]
        };
        let pseudo_header =
            checksum::sum(addresses) + u64::from(ip::UDP) + checksum::sum(&udp[4..6]);
        let sum = pseudo_header + checksum::sum(&udp[..6]) + checksum::sum_pieces(payload);
        // Zero would say that there is no checksum (RFC 768).
        let field = match checksum::complement(sum) {
            0 => 0xffff,
            field => field,
        };
        udp[6..8].copy_from_slice(&field.to_be_bytes());
    }
}

impl Framing {
    /// Changes the length that headers from [`UdpHeader::write`] state.
    #[inline]
    pub fn set_payload_len(self, headers: &mut [u8], udp_payload_len: u16) {
        for (offset, counted) in self.length_fields() {
            let len = udp_payload_len.saturating_add(counted);
            headers[offset..offset + 2].copy_from_slice(&len.to_be_bytes());
        }
    }

    /// Where IP and UDP state a length, and how many bytes before the payload each counts.
    #[inline(always)]
    pub fn length_fields(self) -> [(usize, u16); 2] {
        let ip = match self.ipv6 {
            true => (self.ip_offset() + 4, udp::HEADER_LEN as u16),
            false => (
                self.ip_offset() + 2,
                (self.udp_headers_len() - self.ip_offset()) as u16,
            ),
        };
        [ip, (self.udp_offset() + 4, udp::HEADER_LEN as u16)]
    }
}

/// The link, IP and UDP headers.
#[inline]
fn split(framing: Framing, headers: &mut [u8]) -> (&mut [u8], &mut [u8], &mut [u8]) {
    let (front, udp) = headers[..framing.udp_headers_len()].split_at_mut(framing.udp_offset());
    let (link, ip) = front.split_at_mut(framing.ip_offset());
    (link, ip, udp)
}

fn as_ipv6(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

/// The Ethernet address of a group: its low 23 bits behind 01:00:5e for IPv4 (RFC 1112), and its
/// low 32 bits behind 33:33 for IPv6 (RFC 2464).
pub(crate) fn multicast_mac(group: IpAddr) -> [u8; 6] {
    let [.., a, b, c, d] = as_ipv6(group).octets();
    match group {
        IpAddr::V4(_) => [0x01, 0x00, 0x5e, b & 0x7f, c, d],
        IpAddr::V6(_) => [0x33, 0x33, a, b, c, d],
    }
}
