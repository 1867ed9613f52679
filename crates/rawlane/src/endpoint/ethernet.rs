//! The frames that an `eth://` address names.

use std::fmt;

use arrayvec::ArrayString;

use super::Mistake;
use crate::wire::ethernet::{ARP, IPV4, IPV6, LEAST_TYPE, VLAN_TAGS};
use crate::wire::{Address, parse_ether_type, parse_mac};

pub(super) const SCHEME: &str = "eth://";
pub(super) const FORMS: &str = "write eth://INTERFACE for every frame, eth://INTERFACE/0xAEFE for \
                                one EtherType, or eth://INTERFACE/0xAEFE/02:00:00:00:00:01 for one \
                                destination too";

/// As long as Linux allows.
pub(super) type InterfaceName = ArrayString<15>;

/// What is `None` takes anything.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Frames {
    pub interface: Option<InterfaceName>,
    pub ether_type: Option<u16>,
    /// Only with an EtherType.
    pub mac: Option<[u8; 6]>,
}

impl Frames {
    /// `text` follows the scheme.
    pub(super) fn parse(text: &str) -> Result<Self, Mistake> {
        let mut parts = text.trim_end_matches('/').split('/').peekable();
        let interface = match parts.next_if(|first| parse_ether_type(first).is_none()) {
            None | Some("") => None,
            Some(name) => Some(interface_name(name)?),
        };
        let ether_type = parts.next().map(ether_type).transpose()?;
        let mac = |text| parse_mac(text).ok_or(format!("has {text:?} where a MAC address belongs"));
        let mac = parts.next().map(mac).transpose()?;
        match parts.next() {
            Some(more) => Err(format!("has {more:?} after its MAC address")),
            None if interface.is_none() && ether_type.is_none() => Err("has no interface".into()),
            None => Ok(Self {
                interface,
                ether_type,
                mac,
            }),
        }
    }
}

pub(super) fn interface_name(name: &str) -> Result<InterfaceName, Mistake> {
    InterfaceName::from(name)
        .map_err(|_| format!("has {name:?} as its interface, and no name is so long"))
}

fn ether_type(text: &str) -> Result<u16, Mistake> {
    match parse_ether_type(text) {
        None => Err(format!(
            "has {text:?} where an EtherType belongs, which is 0x and up to four hexadecimal digits"
        )),
        Some(..LEAST_TYPE) => Err(format!(
            "has {text}, which is a length, as EtherTypes start at {LEAST_TYPE:#06X}"
        )),
        Some(IPV4 | IPV6 | ARP) => Err(format!(
            "has the EtherType {text}, whose frames the host's own network needs (a UDP stream is \
             udp://ADDR:PORT)"
        )),
        Some(tag) if VLAN_TAGS.contains(&tag) => Err(format!(
            "has {text}, which is a VLAN tag (name the EtherType behind it, and give --vlan)"
        )),
        Some(ether_type) => Ok(ether_type),
    }
}

impl fmt::Display for Frames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.interface.map(|name| name.to_string()),
            self.ether_type.map(|number| format!("{number:#06X}")),
            self.mac.map(|mac| Address::of_mac(mac).to_string()),
        ];
        let parts = Vec::from_iter(parts.into_iter().flatten());
        write!(f, "{SCHEME}{}", parts.join("/"))
    }
}
