//! Ethernet II frames and their VLAN tags.

use std::num::NonZeroU16;

use super::{Address, Flaw, be16, split_header};

/// Without a tag.
pub(crate) const HEADER_LEN: usize = 14;
pub(crate) const TAG_LEN: usize = 4;
/// A card pads what follows the EtherType to at most this.
const LEAST_PAYLOAD_LEN: usize = 46;
/// Lower numbers in its place are lengths.
pub(crate) const LEAST_TYPE: u16 = 0x0600;
pub(crate) const BROADCAST: [u8; 6] = [0xff; 6];
pub(crate) const ARP: u16 = 0x0806;
pub(crate) const IPV4: u16 = 0x0800;
pub(crate) const IPV6: u16 = 0x86dd;
/// An 802.1Q tag.
pub(crate) const VLAN: u16 = 0x8100;
/// 802.1Q, 802.1ad, and the outer tag that switches used before 802.1ad.
pub(crate) const VLAN_TAGS: [u16; 3] = [VLAN, 0x88a8, 0x9100];

/// The EtherType behind any VLAN tags, and the bytes after it.
pub(crate) fn parse(frame: &[u8]) -> Result<(u16, &[u8]), Flaw> {
    let (header, rest) = split_header::<14>(frame)?;
    skip_tags(be16(header, 12), rest)
}

/// As [`parse`], for a link header of another shape that ends in `ether_type`.
pub(crate) fn skip_tags(mut ether_type: u16, mut bytes: &[u8]) -> Result<(u16, &[u8]), Flaw> {
    while VLAN_TAGS.contains(&ether_type) {
        let (tag, rest) = split_header::<4>(bytes)?;
        (ether_type, bytes) = (be16(tag, 2), rest);
    }
    Ok((ether_type, bytes))
}

/// The length of a frame's header, with any tags.
#[inline]
pub(crate) fn header_len(frame: &[u8]) -> Option<usize> {
    Some(frame.len() - parse(frame).ok()?.1.len())
}

/// The priority and the id of a frame's VLAN, if it has one 802.1Q tag and no other.
pub(crate) fn tag(frame: &[u8]) -> Option<NonZeroU16> {
    let header = frame.first_chunk::<{ HEADER_LEN + TAG_LEN }>()?;
    let is_one = be16(header, 12) == VLAN && !VLAN_TAGS.contains(&be16(header, 16));
    NonZeroU16::new(be16(header, 14)).filter(|_| is_one)
}

/// A frame's sender and destination.
pub(crate) fn addresses(frame: &[u8]) -> Option<(Address, Address)> {
    let (ether_type, _) = parse(frame).ok()?;
    let (&mac, rest) = frame.split_first_chunk()?;
    let sender = Address::of_mac(*rest.first_chunk()?);
    Some((sender, Address::Ethernet { ether_type, mac }))
}

/// Whether so many bytes after an EtherType may end in padding, of which a frame says nothing.
#[inline]
pub(crate) fn may_be_padded(payload_len: usize) -> bool {
    payload_len <= LEAST_PAYLOAD_LEN
}

/// Whether the frame is of the least size, and its `datagram` goes on to a zero at its very end.
pub(crate) fn looks_padded(frame: &[u8], datagram: &[u8]) -> bool {
    may_be_padded(datagram.len())
        && frame.len() >= HEADER_LEN + LEAST_PAYLOAD_LEN
        && datagram.ends_with(&[0])
        && parse(frame).is_ok_and(|(_, all)| all.len() == datagram.len())
}

/// Without what must be padding, in a stream whose payloads have at most `stated_len` bytes.
#[inline]
pub(crate) fn unpadded(payload: &[u8], stated_len: Option<usize>) -> &[u8] {
    let stated_len = stated_len.filter(|_| may_be_padded(payload.len()));
    match stated_len.and_then(|len| payload.split_at_checked(len)) {
        // Anything but zeros may be data.
        Some((data, padding)) if padding.iter().all(|&byte| byte == 0) => data,
        _ => payload,
    }
}

/// Fills the start of `out`. `tag` has the priority and the VLAN's id.
pub(crate) fn write(out: &mut [u8], macs: [[u8; 6]; 2], tag: Option<u16>, ether_type: u16) {
    let (addresses, rest) = out.split_at_mut(HEADER_LEN - 2);
    addresses.copy_from_slice(macs.as_flattened());
    let words = tag
        .into_iter()
        .flat_map(|tag| [VLAN, tag])
        .chain([ether_type]);
    (rest.iter_mut().zip(words.flat_map(u16::to_be_bytes))).for_each(|(place, byte)| *place = byte);
}
