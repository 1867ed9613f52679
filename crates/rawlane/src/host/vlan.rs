//! 802.1Q interfaces, as a link message describes them.

use netlink_packet_core::{DecodeError, NlasIterator, parse_u16};

// From linux/if_link.h.
const IFLA_VLAN_ID: u16 = 1;
const IFLA_VLAN_PROTOCOL: u16 = 5;

/// What makes an interface a VLAN of another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Vlan {
    pub id: u16,
    /// The interface that carries the tagged frames.
    pub parent: String,
}

/// The VLAN id in an `IFLA_LINKINFO` attribute. Other kinds of link have none, 802.1ad included.
pub(super) fn id(link_info: &[u8]) -> Result<Option<u16>, DecodeError> {
    let kind = find(link_info, libc::IFLA_INFO_KIND)?;
    if kind.as_deref() != Some(b"vlan\0") {
        return Ok(None);
    }
    let data = find(link_info, libc::IFLA_INFO_DATA)?.unwrap_or_default();
    let protocol = find(&data, IFLA_VLAN_PROTOCOL)?;
    if protocol.is_some_and(|protocol| protocol != crate::wire::ethernet::VLAN.to_be_bytes()) {
        return Ok(None);
    }
    find(&data, IFLA_VLAN_ID)?
        .map(|id| parse_u16(&id))
        .transpose()
}

fn find(attributes: &[u8], kind: u16) -> Result<Option<Vec<u8>>, DecodeError> {
    for attribute in NlasIterator::new(attributes) {
        let attribute = attribute?;
        if attribute.kind() == kind {
            return Ok(Some(attribute.value().to_vec()));
        }
    }
    Ok(None)
}
