//! What the card's parser makes of a frame, and the checksums that it verifies and fills in.

use std::ops::Range;

use crate::config::MTU;

pub const ETHERNET_LEN: usize = 14;
pub const MACS_LEN: usize = 12;
pub const VLAN_LEN: usize = 4;
/// The shortest frame on the wire, without its FCS.
pub const MIN_FRAME: usize = 60;
/// The longest frame that the port passes.
pub const MAX_FRAME: usize = MTU + ETHERNET_LEN + VLAN_LEN;

pub const ETHERTYPE_VLAN: u16 = 0x8100;
/// An 802.1ad tag.
const ETHERTYPE_SERVICE_VLAN: u16 = 0x88a8;
/// The card's rules have fields for a first and a second tag of either kind, and one `ethertype`
/// (Linux, `mlx5/core/en_tc.c`). Unconfirmed on silicon.
const MAX_TAGS: usize = 2;
pub const ETHERTYPE_IPV4: u16 = 0x0800;
pub const ETHERTYPE_IPV6: u16 = 0x86dd;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

/// Offsets in an IPv4 header (RFC 791).
pub mod ipv4 {
    pub const LEN: usize = 20;
    pub const TOS: usize = 1;
    pub const TOTAL_LEN: usize = 2;
    pub const FRAGMENT: usize = 6;
    pub const TTL: usize = 8;
    pub const PROTOCOL: usize = 9;
    pub const CHECKSUM: usize = 10;
    pub const ADDRESSES: std::ops::Range<usize> = 12..20;
    /// The "more fragments" flag and the offset.
    pub const IS_FRAGMENT: u16 = 0x3fff;
}

/// Offsets in an IPv6 header (RFC 8200).
pub mod ipv6 {
    pub const LEN: usize = 40;
    pub const PAYLOAD_LEN: usize = 4;
    pub const NEXT_HEADER: usize = 6;
    pub const HOP_LIMIT: usize = 7;
    pub const ADDRESSES: std::ops::Range<usize> = 8..40;
    pub const FRAGMENT_HEADER: u8 = 44;
}

const UDP_LEN: usize = 8;
const UDP_LENGTH: usize = 4;
const UDP_CHECKSUM: usize = 6;
const TCP_LEN: usize = 20;
const TCP_CHECKSUM: usize = 16;

/// Where a frame's headers lie. Each that is named here is wholly inside the frame.
#[derive(Debug, Default)]
pub struct Headers {
    /// The first tag, if it is 802.1Q's. Verbs can neither match nor strip another.
    pub vlan: Option<u16>,
    pub ethertype: u16,
    pub ip: Option<Ip>,
}

#[derive(Debug)]
pub struct Ip {
    pub v6: bool,
    pub header: Range<usize>,
    /// Where the header says that the packet ends, which may be beyond the frame.
    pub end: usize,
    pub protocol: u8,
    pub fragment: bool,
    /// Whether a UDP or TCP header follows.
    pub has_ports: bool,
}

pub fn be16(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

pub fn be32(bytes: &[u8], at: usize) -> u32 {
    u32::from(be16(bytes, at)) << 16 | u32::from(be16(bytes, at + 2))
}

pub fn be64(bytes: &[u8], at: usize) -> u64 {
    u64::from(be32(bytes, at)) << 32 | u64::from(be32(bytes, at + 4))
}

pub fn is_multicast(frame: &[u8]) -> bool {
    frame.first().is_some_and(|byte| byte & 1 != 0)
}

pub fn pad(frame: &mut Vec<u8>) {
    frame.resize(frame.len().max(MIN_FRAME), 0);
}

/// Takes a frame's tag out, if it has one.
pub fn strip_vlan(frame: &mut Vec<u8>) -> Option<u16> {
    let tag = Headers::parse(frame).vlan?;
    frame.drain(MACS_LEN..MACS_LEN + VLAN_LEN);
    Some(tag)
}

pub fn exceeds_mtu(frame: &[u8], mtu: usize) -> bool {
    let longest = mtu + ETHERNET_LEN;
    frame.len() > longest + VLAN_LEN
        || frame.len() > longest && be16(frame, MACS_LEN) != ETHERTYPE_VLAN
}

impl Headers {
    pub fn parse(frame: &[u8]) -> Self {
        if frame.len() < ETHERNET_LEN {
            return Self::default();
        }
        let is_tag = |start: usize| {
            frame.len() >= start + VLAN_LEN
                && [ETHERTYPE_VLAN, ETHERTYPE_SERVICE_VLAN].contains(&be16(frame, start - 2))
        };
        let starts = (0..MAX_TAGS).map(|tags| ETHERNET_LEN + tags * VLAN_LEN);
        let tags = starts.take_while(|&start| is_tag(start)).count();
        let start = ETHERNET_LEN + tags * VLAN_LEN;
        let tagged = tags > 0 && be16(frame, MACS_LEN) == ETHERTYPE_VLAN;
        let ethertype = be16(frame, start - 2);
        Self {
            vlan: tagged.then(|| be16(frame, ETHERNET_LEN)),
            ethertype,
            ip: Ip::parse(frame, start, ethertype),
        }
    }
}

impl Ip {
    fn parse(frame: &[u8], start: usize, ethertype: u16) -> Option<Self> {
        let bytes = &frame[start..];
        let (header_len, len, protocol, fragment) = match (ethertype, bytes.first()? >> 4) {
            (ETHERTYPE_IPV4, 4) if bytes.len() >= ipv4::LEN => (
                usize::from(bytes[0] & 0xf) * 4,
                usize::from(be16(bytes, ipv4::TOTAL_LEN)),
                bytes[ipv4::PROTOCOL],
                be16(bytes, ipv4::FRAGMENT) & ipv4::IS_FRAGMENT != 0,
            ),
            (ETHERTYPE_IPV6, 6) if bytes.len() >= ipv6::LEN => (
                ipv6::LEN,
                ipv6::LEN + usize::from(be16(bytes, ipv6::PAYLOAD_LEN)),
                bytes[ipv6::NEXT_HEADER],
                bytes[ipv6::NEXT_HEADER] == ipv6::FRAGMENT_HEADER,
            ),
            _ => return None,
        };
        if header_len < ipv4::LEN {
            return None;
        }
        let rest = bytes.len().checked_sub(header_len)?;
        let has_ports = match protocol {
            UDP => rest >= UDP_LEN,
            TCP => rest >= TCP_LEN,
            _ => false,
        };
        Some(Self {
            v6: ethertype == ETHERTYPE_IPV6,
            header: start..start + header_len,
            end: start + len,
            protocol,
            fragment,
            has_ports: has_ports && !fragment,
        })
    }

    /// The source address, then the destination.
    pub fn addresses<'a>(&self, frame: &'a [u8]) -> &'a [u8] {
        let header = &frame[self.header.clone()];
        if self.v6 {
            &header[ipv6::ADDRESSES]
        } else {
            &header[ipv4::ADDRESSES]
        }
    }

    pub fn header_ok(&self, frame: &[u8]) -> bool {
        (self.header.end..=frame.len()).contains(&self.end)
            && (self.v6 || sum(&frame[self.header.clone()]) == 0xffff)
    }

    pub fn transport_ok(&self, frame: &[u8]) -> bool {
        let Some((segment, checksum)) = self.transport(frame) else {
            return false;
        };
        if self.protocol == UDP && be16(frame, checksum) == 0 {
            // "No checksum", which only IPv4 allows.
            return !self.v6;
        }
        self.transport_sum(frame, segment) == 0xffff
    }

    pub fn fill_header_checksum(&self, frame: &mut [u8]) {
        if !self.v6 {
            let at = self.header.start + ipv4::CHECKSUM;
            frame[at..at + 2].fill(0);
            let checksum = !sum(&frame[self.header.clone()]);
            frame[at..at + 2].copy_from_slice(&checksum.to_be_bytes());
        }
    }

    /// Whatever the field held is ignored: the card sums the pseudo-header itself.
    pub fn fill_transport_checksum(&self, frame: &mut [u8]) {
        if let Some((segment, at)) = self.transport(frame) {
            frame[at..at + 2].fill(0);
            let checksum = match !self.transport_sum(frame, segment) {
                0 if self.protocol == UDP => 0xffff,
                checksum => checksum,
            };
            frame[at..at + 2].copy_from_slice(&checksum.to_be_bytes());
        }
    }

    /// The bytes that the transport checksum covers, and where it is, if the lengths make sense.
    fn transport(&self, frame: &[u8]) -> Option<(Range<usize>, usize)> {
        if !self.has_ports || self.end > frame.len() {
            return None;
        }
        let start = self.header.end;
        let room = self.end.checked_sub(start)?;
        let (len, least, checksum) = match self.protocol {
            UDP => (
                be16(frame, start + UDP_LENGTH).into(),
                UDP_LEN,
                UDP_CHECKSUM,
            ),
            _ => (room, TCP_LEN, TCP_CHECKSUM),
        };
        (least..=room)
            .contains(&len)
            .then_some((start..start + len, start + checksum))
    }

    fn transport_sum(&self, frame: &[u8], segment: Range<usize>) -> u16 {
        let pseudo_header =
            u64::from(sum(self.addresses(frame))) + u64::from(self.protocol) + segment.len() as u64;
        fold(pseudo_header + u64::from(sum(&frame[segment])))
    }
}

/// The ones' complement sum of RFC 1071, taken in native byte order so that it vectorises.
fn sum(bytes: &[u8]) -> u16 {
    let (words, rest) = bytes.as_chunks::<4>();
    let mut last = [0; 4];
    last[..rest.len()].copy_from_slice(rest);
    let value = |word: &[u8; 4]| u64::from(u32::from_ne_bytes(*word));
    let total = words
        .iter()
        .map(value)
        .fold(value(&last), u64::wrapping_add);
    u16::from_be(fold(total))
}

fn fold(mut total: u64) -> u16 {
    while total > 0xffff {
        total = (total & 0xffff) + (total >> 16);
    }
    total as u16
}
