//! The usual shapes of the headers in front of a UDP payload, and recognising them quickly.

use std::net::{IpAddr, SocketAddr};

use super::{checksum, ethernet, ip, udp};

/// Ethernet and at most one 802.1Q tag. IP without options or extension headers follows, and UDP.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Framing {
    pub ipv6: bool,
    pub tagged: bool,
    /// Whether the payload follows the EtherType, with no IP or UDP.
    pub is_raw: bool,
}

/// An address and a port, in a form that is cheap to compare.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Destination(u128, u16);

impl Framing {
    pub const fn untagged(ipv6: bool) -> Self {
        Self {
            ipv6,
            tagged: false,
            is_raw: false,
        }
    }

    pub const fn raw(tagged: bool) -> Self {
        Self {
            ipv6: false,
            tagged,
            is_raw: true,
        }
    }

    /// The length of all the headers: 14 or 18 if it is raw, and otherwise 42, 46, 62 or 66.
    #[inline(always)]
    pub const fn len(self) -> usize {
        match self.is_raw {
            true => self.ip_offset(),
            false => self.udp_headers_len(),
        }
    }

    /// Likewise, where it is known not to be raw.
    #[inline(always)]
    pub(super) const fn udp_headers_len(self) -> usize {
        self.udp_offset() + udp::HEADER_LEN
    }

    /// The longest payload that needs no fragments. An MTU does not count the tag.
    pub fn max_datagram(self, mtu: usize) -> usize {
        if self.is_raw {
            return mtu.min(super::MAX_DATAGRAM);
        }
        let longest = usize::from(u16::MAX) - self.counted_ip_header_len();
        let udp_len = mtu.saturating_sub(self.ip_header_len()).min(longest);
        udp_len.saturating_sub(udp::HEADER_LEN)
    }

    /// The UDP payload, without the link's padding. `None` leaves the frame to
    /// [`parse_ethernet`](super::parse_ethernet). Checksums are not looked at.
    #[inline(always)]
    pub fn plain_payload(self, frame: &[u8]) -> Option<&[u8]> {
        // Making a `PlainUdp` for one frame would cost ten times as much.
        let untagged = match self.tagged {
            true if read(frame, WINDOW)? != ethernet::VLAN.to_be_bytes() => return None,
            true => &frame[4..],
            false => frame,
        };
        let number = |headers: &[u8], at: usize| u16::from_be_bytes([headers[at], headers[at + 1]]);
        let (udp_len, rest) = if self.ipv6 {
            let (headers, rest) = untagged.split_first_chunk::<{ Self::untagged(true).len() }>()?;
            let is_plain = number(headers, 12) == ethernet::IPV6
                && headers[14] & 0xf0 == ip::V6_FIRST_BYTE
                && headers[20] == ip::UDP
                && number(headers, 18) == number(headers, 58);
            is_plain.then_some((number(headers, 58), rest))?
        } else {
            let (headers, rest) =
                untagged.split_first_chunk::<{ Self::untagged(false).len() }>()?;
            let is_plain = number(headers, 12) == ethernet::IPV4
                && headers[14] == ip::V4_FIRST_BYTE
                && number(headers, 20) & FRAGMENT_BITS == 0
                && headers[23] == ip::UDP
                && u32::from(number(headers, 16)) == 20 + u32::from(number(headers, 38));
            is_plain.then_some((number(headers, 38), rest))?
        };
        let (payload, _) =
            rest.split_at_checked(usize::from(udp_len).wrapping_sub(udp::HEADER_LEN))?;
        Some(payload)
    }

    /// Whether the sender left UDP's checksum for a card to finish, as it may on a virtual link.
    /// The field then holds the sum of the addresses, protocol and length.
    #[inline]
    pub fn has_unfinished_checksum(self, frame: &[u8]) -> bool {
        let Some((ip, udp)) = self.ip_and_udp(frame) else {
            return false;
        };
        let field = u16::from_be_bytes([udp[6], udp[7]]);
        checksum::is_valid(self.pseudo_header(ip, udp) + u64::from(!field))
            && (self.ipv6 || checksum::is_valid(checksum::sum(ip)))
    }

    /// The framing of untagged headers that we wrote, and the bytes of their destination.
    #[inline]
    pub fn addressing(headers: &[u8]) -> (Self, Destination) {
        let ipv6 = read(headers, 12) == Some(ethernet::IPV6.to_be_bytes());
        let framing = Self::untagged(ipv6);
        let address = match ipv6 {
            true => read(headers, 38).map(u128::from_be_bytes),
            false => read(headers, 30).map(u32::from_be_bytes).map(u128::from),
        };
        let port = read(headers, framing.udp_offset() + 2).map(u16::from_be_bytes);
        (
            framing,
            Destination(address.unwrap_or(0), port.unwrap_or(0)),
        )
    }

    pub fn destination(self, Destination(address, port): Destination) -> SocketAddr {
        let address = match self.ipv6 {
            true => IpAddr::V6(address.into()),
            false => IpAddr::V4((address as u32).into()),
        };
        SocketAddr::new(address, port)
    }

    #[inline]
    fn ip_and_udp(self, headers: &[u8]) -> Option<(&[u8], &[u8])> {
        Some(
            (headers.get(self.ip_offset()..self.udp_headers_len())?).split_at(self.ip_header_len()),
        )
    }

    #[inline]
    fn pseudo_header(self, ip: &[u8], udp: &[u8]) -> u64 {
        let addresses = match self.ipv6 {
            true => checksum::sum(&ip[8..40]),
            false => checksum::sum(&ip[12..20]),
        };
        addresses + u64::from(ip::UDP) + checksum::sum(&udp[4..6])
    }

    /// For a frame that lies in pieces, and whose `headers` a [`PlainUdp`] has matched.
    pub fn checksums_are_valid<'a>(
        self,
        headers: &[u8],
        payload: impl IntoIterator<Item = &'a [u8]>,
    ) -> bool {
        let Some((ip, udp)) = self.ip_and_udp(headers) else {
            return false;
        };
        if !self.ipv6 && !checksum::is_valid(checksum::sum(ip)) {
            return false;
        }
        // "No checksum", which only IPv4 allows.
        if udp[6..] == [0, 0] {
            return !self.ipv6;
        }
        let pseudo_header = self.pseudo_header(ip, udp);
        checksum::is_valid(pseudo_header + checksum::sum(udp) + checksum::sum_pieces(payload))
    }

    #[inline(always)]
    pub(super) const fn ip_offset(self) -> usize {
        if self.tagged { 18 } else { 14 }
    }

    #[inline(always)]
    pub(super) const fn udp_offset(self) -> usize {
        self.ip_offset() + self.ip_header_len()
    }

    #[inline(always)]
    const fn ip_header_len(self) -> usize {
        if self.ipv6 { 40 } else { 20 }
    }

    /// IPv4's length field counts its own header, and IPv6's does not.
    #[inline(always)]
    const fn counted_ip_header_len(self) -> usize {
        if self.ipv6 { 0 } else { self.ip_header_len() }
    }
}

/// Where the first EtherType is. The 16 bytes from there hold any tag, and all that matters of the
/// IP header: its version, length, fragment fields and protocol.
const WINDOW: usize = 12;
/// IPv4's "more fragments" and the fragment's offset.
const FRAGMENT_BITS: u16 = 0x3fff;

/// Recognises unfragmented UDP of one framing and one payload length, in two comparisons.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PlainUdp {
    /// The bits that matter from [`WINDOW`] on, and what they must be.
    mask: [u8; 16],
    value: [u8; 16],
    udp_len: [u8; 2],
    // A byte, so that the compiler sees that adding to it cannot overflow.
    headers_len: u8,
}

impl PlainUdp {
    /// Nothing matches a payload length that IP cannot state, or a raw framing.
    #[inline]
    pub fn new(framing: Framing, udp_payload_len: usize) -> Self {
        let udp_len = udp_payload_len.saturating_add(udp::HEADER_LEN);
        let ip_len = udp_len.saturating_add(framing.counted_ip_header_len());
        // As big-endian numbers: the EtherType, and the first ten bytes of the IP header.
        let word = |ether_type: u16, first: u8, rest: u128| {
            u128::from(ether_type) << 112 | u128::from(first) << 104 | rest << 32
        };
        let (len, protocol) = (ip_len as u16 as u128, u128::from(ip::UDP));
        let (mut mask, mut value) = match framing.ipv6 {
            true => (
                word(0xffff, 0xf0, 0xffff << 32 | 0xff << 24),
                word(
                    ethernet::IPV6,
                    ip::V6_FIRST_BYTE,
                    len << 32 | protocol << 24,
                ),
            ),
            false => (
                word(
                    0xffff,
                    0xff,
                    0xffff << 48 | u128::from(FRAGMENT_BITS) << 16 | 0xff,
                ),
                word(ethernet::IPV4, ip::V4_FIRST_BYTE, len << 48 | protocol),
            ),
        };
        if framing.tagged {
            mask = word(0xffff, 0, 0) | mask >> 32;
            value = word(ethernet::VLAN, 0, 0) | value >> 32;
        }
        if ip_len > u16::MAX.into() || framing.is_raw {
            mask = 0;
        }
        Self {
            mask: mask.to_be_bytes(),
            value: value.to_be_bytes(),
            udp_len: (udp_len as u16).to_be_bytes(),
            headers_len: framing.udp_headers_len() as u8,
        }
    }

    /// Of all the headers.
    #[inline(always)]
    pub fn len(&self) -> usize {
        // It is never less. Saying so spares a check of bounds.
        usize::from(self.headers_len).max(Framing::untagged(false).len())
    }

    /// Whether `headers` starts with such headers. The tag may name any VLAN.
    #[inline(always)]
    pub fn matches(&self, headers: &[u8]) -> bool {
        // The bounds come before any content, so that a loop over equal lengths checks them once.
        let (Some(window), Some(&[high, low, _, _])) = (
            read::<16>(headers, WINDOW),
            (headers.get(..self.len())).and_then(<[u8]>::last_chunk),
        ) else {
            return false;
        };
        // In this form the compiler makes it one comparison of vectors.
        let difference = |at: usize| window[at] & self.mask[at] ^ self.value[at];
        [high, low] == self.udp_len && (0..16).fold(0, |any, at| any | difference(at)) == 0
    }
}

#[inline(always)]
fn read<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..offset + N)?.try_into().ok()
}
