//! Tunnels: IP in IP, GRE (RFC 2784, 2890), ERSPAN (draft-foschiano-erspan), VXLAN (RFC 7348),
//! Geneve (RFC 8926) and MPLS (RFC 3032). Each function gives an EtherType and what it names.

use super::{Flaw, Udp, be16, checksum, ethernet, ip, split_header};

/// The EtherType of a whole Ethernet frame.
pub(crate) const BRIDGED: u16 = 0x6558;
pub(crate) const MPLS: [u16; 2] = [0x8847, 0x8848];
const ERSPAN_1_OR_2: u16 = 0x88be;
const ERSPAN_3: u16 = 0x22eb;
const ARP: u16 = 0x0806;

const IPV4_IN_IP: u8 = 4;
const IPV6_IN_IP: u8 = 41;
const GRE: u8 = 47;

/// The assigned one, and Linux's default.
const VXLAN_PORTS: [u16; 2] = [4789, 8472];
const GENEVE_PORT: u16 = 6081;

pub(crate) type Contents<'a> = (u16, &'a [u8]);

pub(crate) fn is_tunnel(protocol: u8) -> bool {
    matches!(protocol, IPV4_IN_IP | IPV6_IN_IP | GRE)
}

/// What an IP packet of such a protocol carries.
pub(crate) fn in_ip(protocol: u8, payload: &[u8]) -> Result<Contents<'_>, Flaw> {
    match protocol {
        IPV4_IN_IP => Ok((ethernet::IPV4, payload)),
        IPV6_IN_IP => Ok((ethernet::IPV6, payload)),
        GRE => gre(payload),
        _ => Err(Flaw::NotUdp),
    }
}

fn after(len: usize, bytes: &[u8]) -> Result<&[u8], Flaw> {
    bytes.get(len..).ok_or(Flaw::Malformed)
}

fn gre(packet: &[u8]) -> Result<Contents<'_>, Flaw> {
    const HAS_SEQUENCE: u16 = 0x1000;
    /// A checksum, a key and a sequence number, of four bytes each.
    const OPTIONS: u16 = 0x8000 | 0x2000 | HAS_SEQUENCE;
    const ROUTING_OR_VERSION: u16 = 0x4007;
    let (header, rest) = split_header::<4>(packet)?;
    let flags = be16(header, 0);
    if flags & ROUTING_OR_VERSION != 0 {
        return Err(Flaw::NotUdp);
    }
    let rest = after(4 * (flags & OPTIONS).count_ones() as usize, rest)?;
    match be16(header, 2) {
        // Type I has neither a sequence number nor a header.
        ERSPAN_1_OR_2 if flags & HAS_SEQUENCE == 0 => Ok((BRIDGED, rest)),
        ERSPAN_1_OR_2 => Ok((BRIDGED, after(8, rest)?)),
        ERSPAN_3 => {
            let (header, rest) = split_header::<12>(rest)?;
            let has_platform_header = header[11] & 1 != 0;
            let rest = after(8 * usize::from(has_platform_header), rest)?;
            match header[10] >> 2 & 0x1f {
                0 => Ok((BRIDGED, rest)),
                2 => by_ip_version(rest),
                _ => Err(Flaw::NotUdp),
            }
        }
        ether_type => Ok((ether_type, rest)),
    }
}

/// What lies under a stack of labels. Nothing says what that is, so only IP is found.
pub(crate) fn under_labels(mut bytes: &[u8]) -> Result<Contents<'_>, Flaw> {
    loop {
        let (label, rest) = split_header::<4>(bytes)?;
        if label[2] & 1 != 0 {
            return by_ip_version(rest);
        }
        bytes = rest;
    }
}

pub(crate) fn by_ip_version(packet: &[u8]) -> Result<Contents<'_>, Flaw> {
    match packet.first().ok_or(Flaw::Malformed)? >> 4 {
        4 => Ok((ethernet::IPV4, packet)),
        6 => Ok((ethernet::IPV6, packet)),
        _ => Err(Flaw::NotUdp),
    }
}

/// What a datagram carries, if it has a tunnel's port and header. Any stream may have those by
/// chance; see [`is_convincing`].
#[inline]
pub(crate) fn in_udp<'a>(udp: &Udp<'a>) -> Option<Contents<'a>> {
    const HAS_NETWORK_ID: u8 = 0x08;
    const HAS_GROUP_POLICY: u8 = 0x80;
    let port = udp.destination.port();
    if !VXLAN_PORTS.contains(&port) && port != GENEVE_PORT {
        return None;
    }
    let (header, rest) = split_header::<8>(udp.payload).ok()?;
    match header[0] {
        _ if header[7] != 0 => None,
        option_words @ ..0x40 if port == GENEVE_PORT => {
            Some((be16(header, 2), rest.get(4 * usize::from(option_words)..)?))
        }
        flags if flags & !HAS_GROUP_POLICY == HAS_NETWORK_ID => Some((BRIDGED, rest)),
        _ => None,
    }
}

/// Whether these are ARP or IP with sound headers, which a stream's payload is not by chance.
/// `cut` more bytes were sent.
pub(crate) fn is_convincing((ether_type, bytes): Contents<'_>, cut: usize) -> bool {
    /// Padding to Ethernet's least size, or its checksum.
    const MAX_TRAILER: usize = 26;
    let Ok((ether_type, bytes)) = (match ether_type {
        BRIDGED => ethernet::parse(bytes),
        _ => Ok((ether_type, bytes)),
    }) else {
        return false;
    };
    if ether_type == ARP {
        return bytes.starts_with(&[0, 1, 8, 0, 6, 4]);
    }
    ip::Packet::parse_captured(ether_type, bytes, cut).is_ok_and(|packet| {
        let start = packet.payload.as_ptr().addr() - bytes.as_ptr().addr();
        let trailer = (bytes.len() + cut).checked_sub(start + packet.payload_len);
        checksum::is_valid(checksum::sum(packet.checked_header))
            || trailer.is_some_and(|len| len <= MAX_TRAILER)
    })
}
