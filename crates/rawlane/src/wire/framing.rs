//! The usual shapes of the headers in front of a UDP payload, and recognising them quickly.

use std::net::{IpAddr, SocketAddr};

use super::{checksum, ethernet, ip, udp};

/// Ethernet, at most one 802.1Q tag, IP without options or extension headers, and UDP.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Framing {
    pub ipv6: bool,
    pub tagged: bool,
}

/// An address and a port, in a form that is cheap to compare.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Destination(u128, u16);

impl Framing {
    pub const fn untagged(ipv6: bool) -> Self {
        Self {
            ipv6,
            tagged: false,
        }
    }

    /// The length of all the headers: 42, 46, 62 or 66.
    #[inline(always)]
    pub const fn len(self) -> usize {
        self.udp_offset() + udp::HEADER_LEN
    }

    /// The longest UDP payload that needs no fragments. An MTU does not count the tag.
    pub fn max_datagram(self, mtu: usize) -> usize {
        let longest = usize::from(u16::MAX) - self.counted_ip_header_len();
        let udp_len = mtu.saturating_sub(self.ip_header_len()).min(longest);
        udp_len.saturating_sub(udp::HEADER_LEN)
    }

    /// The UDP payload, without the link's padding. `None` leaves the frame to
    /// [`parse_ethernet`](super::parse_ethernet). Checksums are not looked at.
    #[inline]
    pub fn plain_payload(self, frame: &[u8]) -> Option<&[u8]> {
        let (headers, rest) = frame.split_at_checked(self.len())?;
        let udp_len = u16::from_be_bytes(read(headers, self.udp_offset() + 4)?);
        let payload = rest.get(..usize::from(udp_len).checked_sub(udp::HEADER_LEN)?)?;
        let is_plain = PlainUdp::new(self, payload.len()).matches(headers);
        is_plain.then_some(payload)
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
        Some((headers.get(self.ip_offset()..self.len())?).split_at(self.ip_header_len()))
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

/// Recognises unfragmented UDP of one framing and one payload length, in three comparisons.
///
/// IPv4's version and protocol are ten bytes apart, so no one word of the IP header holds both.
/// The version is read with the EtherType instead, in a word that also covers the tag.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PlainUdp {
    /// From the first EtherType on: the tag's type, IP's EtherType, and IP's first byte.
    link: Pattern,
    /// From the IP header's third byte on: length, fragment fields and protocol.
    ip: Pattern,
    udp_len: [u8; 2],
    // Bytes, so that the compiler sees that adding to them cannot overflow.
    ip_word_offset: u8,
    headers_len: u8,
}

/// Some of the bits of eight bytes, the first byte lowest.
#[derive(Debug, Clone, Copy)]
struct Pattern {
    mask: u64,
    value: u64,
}

impl Pattern {
    const NEVER: Self = Self { mask: 0, value: 1 };

    #[inline(always)]
    fn new(mask: [u8; 8], value: [u8; 8]) -> Self {
        Self {
            mask: u64::from_le_bytes(mask),
            value: u64::from_le_bytes(value),
        }
    }

    #[inline(always)]
    fn matches(self, bytes: [u8; 8]) -> bool {
        u64::from_le_bytes(bytes) & self.mask == self.value
    }
}

impl PlainUdp {
    /// Nothing matches a payload length that IP cannot state.
    #[inline]
    pub fn new(framing: Framing, udp_payload_len: usize) -> Self {
        let udp_len = udp_payload_len.saturating_add(udp::HEADER_LEN);
        let ip_len = udp_len.saturating_add(framing.counted_ip_header_len());
        let ip = match u16::try_from(ip_len).map(u16::to_be_bytes) {
            Ok([high, low]) if framing.ipv6 => Pattern::new(
                [0, 0, 0xff, 0xff, 0xff, 0, 0, 0],
                [0, 0, high, low, ip::UDP, 0, 0, 0],
            ),
            // 0x3fff is "more fragments" and the fragment offset.
            Ok([high, low]) => Pattern::new(
                [0xff, 0xff, 0, 0, 0x3f, 0xff, 0, 0xff],
                [high, low, 0, 0, 0, 0, 0, ip::UDP],
            ),
            Err(_) => Pattern::NEVER,
        };

        let ([high, low], first_mask, first) = if framing.ipv6 {
            (ethernet::IPV6.to_be_bytes(), 0xf0, ip::V6_FIRST_BYTE)
        } else {
            (ethernet::IPV4.to_be_bytes(), 0xff, ip::V4_FIRST_BYTE)
        };
        let [tag_high, tag_low] = ethernet::VLAN.to_be_bytes();
        let link = if framing.tagged {
            Pattern::new(
                [0xff, 0xff, 0, 0, 0xff, 0xff, first_mask, 0],
                [tag_high, tag_low, 0, 0, high, low, first, 0],
            )
        } else {
            Pattern::new(
                [0xff, 0xff, first_mask, 0, 0, 0, 0, 0],
                [high, low, first, 0, 0, 0, 0, 0],
            )
        };
        Self {
            link,
            ip,
            udp_len: (udp_len as u16).to_be_bytes(),
            ip_word_offset: framing.ip_offset() as u8 + 2,
            headers_len: framing.len() as u8,
        }
    }

    /// Whether `headers` starts with such headers. The tag may name any VLAN.
    #[inline(always)]
    pub fn matches(&self, headers: &[u8]) -> bool {
        // The bounds come before any content, so that a loop over equal lengths checks them once.
        let (Some(link), Some(ip), Some(&[high, low, _, _])) = (
            read(headers, 12),
            read(headers, self.ip_word_offset.into()),
            (headers.get(..self.headers_len.into())).and_then(<[u8]>::last_chunk),
        ) else {
            return false;
        };
        self.link.matches(link) && self.ip.matches(ip) && [high, low] == self.udp_len
    }
}

#[inline(always)]
fn read<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..offset + N)?.try_into().ok()
}
