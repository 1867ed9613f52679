//! Ethernet II frames and their VLAN tags.

use super::{Flaw, be16, split_header};

/// Without a tag.
pub(crate) const HEADER_LEN: usize = 14;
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
