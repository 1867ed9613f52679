//! IPv4 (RFC 791) and IPv6 (RFC 8200) packets.

use std::net::IpAddr;

use super::{Flaw, be16, ethernet, field, split_header};

/// Version 4, and five words of header: no options.
pub(super) const V4_FIRST_BYTE: u8 = 0x45;
/// Version 6, in the high half.
pub(super) const V6_FIRST_BYTE: u8 = 0x60;

pub(crate) const UDP: u8 = 17;
const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const FRAGMENT: u8 = 44;
const DESTINATION_OPTIONS: u8 = 60;

/// An IP packet, which may be a fragment.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Packet<'a> {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: u8,
    pub fragment: Option<Fragment>,
    /// The bytes that the header checksum covers. IPv6 has none.
    pub checked_header: &'a [u8],
    /// What follows the IP headers, without the link's padding or checksum.
    pub payload: &'a [u8],
    /// The length that the header gives the payload. A capture may hold less.
    pub payload_len: usize,
    /// The header gives 0, so the payload is taken to fill its frame.
    pub lacks_len: bool,
}

/// Where a packet's payload belongs in a datagram that was fragmented.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Fragment {
    pub id: u32,
    pub offset: usize,
    pub is_last: bool,
}

impl Fragment {
    /// `None` for the only fragment of a datagram, which needs no reassembly.
    fn new(id: u32, offset: u16, is_last: bool) -> Option<Self> {
        (offset != 0 || !is_last).then_some(Self {
            id,
            offset: offset.into(),
            is_last,
        })
    }
}

impl<'a> Packet<'a> {
    /// A packet of UDP. The headers must be whole; the payload may be cut short.
    pub fn parse(ether_type: u16, bytes: &'a [u8]) -> Result<Self, Flaw> {
        Self::parse_either(ether_type, bytes, None)
    }

    /// A packet of any protocol, of which a capture lacks the last `cut` bytes. Its length may be
    /// 0, as a host leaves it for a card that segments.
    #[inline]
    pub fn parse_captured(ether_type: u16, bytes: &'a [u8], cut: usize) -> Result<Self, Flaw> {
        Self::parse_either(ether_type, bytes, Some(cut))
    }

    #[inline]
    fn parse_either(ether_type: u16, bytes: &'a [u8], cut: Option<usize>) -> Result<Self, Flaw> {
        match ether_type {
            ethernet::IPV4 => Self::parse_v4(bytes, cut),
            ethernet::IPV6 => Self::parse_v6(bytes, cut),
            _ => Err(Flaw::NotUdp),
        }
    }

    pub fn is_cut(&self) -> bool {
        self.payload.len() < self.payload_len
    }

    #[inline]
    fn parse_v4(bytes: &'a [u8], cut: Option<usize>) -> Result<Self, Flaw> {
        let (fixed, _) = split_header::<20>(bytes)?;
        let header_len = usize::from(fixed[0] & 0x0f) * 4;
        if fixed[0] >> 4 != 4 || header_len < fixed.len() {
            return Err(Flaw::Malformed);
        }
        if fixed[9] != UDP && cut.is_none() {
            return Err(Flaw::NotUdp);
        }
        let (header, rest) = bytes.split_at_checked(header_len).ok_or(Flaw::Malformed)?;
        let (payload_len, lacks_len) = match (usize::from(be16(fixed, 2)), cut) {
            (0, Some(cut)) => (rest.len() + cut, true),
            (len, _) => (len.checked_sub(header_len).ok_or(Flaw::Malformed)?, false),
        };
        let flags_and_offset = be16(fixed, 6);
        Ok(Self {
            source: field::<4, 20>(fixed, 12).into(),
            destination: field::<4, 20>(fixed, 16).into(),
            protocol: fixed[9],
            lacks_len,
            fragment: Fragment::new(
                be16(fixed, 4).into(),
                (flags_and_offset & 0x1fff) * 8,
                flags_and_offset & 0x2000 == 0,
            ),
            checked_header: header,
            payload: &rest[..payload_len.min(rest.len())],
            payload_len,
        })
    }

    fn parse_v6(bytes: &'a [u8], cut: Option<usize>) -> Result<Self, Flaw> {
        let (fixed, rest) = split_header::<40>(bytes)?;
        if fixed[0] >> 4 != 6 {
            return Err(Flaw::Malformed);
        }
        let (mut payload_len, lacks_len) = match (usize::from(be16(fixed, 4)), cut) {
            (0, Some(cut)) => (rest.len() + cut, true),
            (len, _) => (len, false),
        };
        let mut payload = &rest[..payload_len.min(rest.len())];
        let mut fragment = None;
        let mut next_header = fixed[6];
        while next_header != UDP {
            let is_extension = matches!(
                next_header,
                HOP_BY_HOP | ROUTING | FRAGMENT | DESTINATION_OPTIONS
            );
            // Behind a fragment header lies a slice of the datagram, not another header.
            if !is_extension || fragment.is_some() {
                cut.ok_or(Flaw::NotUdp)?;
                break;
            }
            let (extension, _) = split_header::<8>(payload)?;
            let mut extension_len = extension.len();
            if next_header == FRAGMENT {
                let id = u32::from_be_bytes(field(extension, 4));
                let offset_and_flags = be16(extension, 2);
                fragment = Fragment::new(id, offset_and_flags & !7, offset_and_flags & 1 == 0);
            } else {
                extension_len += usize::from(extension[1]) * 8;
            }
            payload = payload.get(extension_len..).ok_or(Flaw::Malformed)?;
            payload_len -= extension_len;
            next_header = extension[0];
        }
        Ok(Self {
            source: field::<16, 40>(fixed, 8).into(),
            destination: field::<16, 40>(fixed, 24).into(),
            protocol: next_header,
            lacks_len,
            fragment,
            checked_header: &[],
            payload,
            payload_len,
        })
    }
}
