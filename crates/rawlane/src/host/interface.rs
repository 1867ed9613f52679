//! This host's network interfaces and their addresses.

use std::net::{IpAddr, Ipv4Addr};

use netlink_packet_core::{DecodeError, NetlinkDeserializable, NetlinkHeader, NlasIterator};
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{LinkFlags, LinkHeader, LinkMessage};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};

use super::netlink;
use crate::{Error, Result};

/// The size of `struct ifinfomsg`, which a link's attributes follow.
const LINK_HEADER_LEN: usize = 16;

/// A network interface.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Interface {
    pub name: String,
    pub index: u32,
    /// All zeros where the link is not Ethernet.
    pub mac: [u8; 6],
    pub mtu: usize,
    /// The primary address comes first.
    pub addresses: Vec<Ipv4Addr>,
    is_up: bool,
}

/// Reads only the attributes that matter here. Decoding a whole link message fails whenever a
/// newer kernel has grown one of its many other attributes.
impl NetlinkDeserializable for Interface {
    type Error = DecodeError;

    fn deserialize(_: &NetlinkHeader, payload: &[u8]) -> std::result::Result<Self, DecodeError> {
        let header = LinkHeader::parse(payload)?;
        let mut interface = Self {
            index: header.index,
            is_up: header.flags.contains(LinkFlags::Up),
            ..Self::default()
        };
        for attribute in NlasIterator::new(payload.get(LINK_HEADER_LEN..).unwrap_or_default()) {
            let attribute = attribute?;
            let value = attribute.value();
            match attribute.kind() {
                libc::IFLA_IFNAME => {
                    interface.name = String::from_utf8_lossy(value).trim_end_matches('\0').into();
                }
                libc::IFLA_ADDRESS => interface.mac = value.try_into().unwrap_or_default(),
                libc::IFLA_MTU => interface.mtu = netlink_packet_core::parse_u32(value)? as usize,
                _ => {}
            }
        }
        Ok(interface)
    }
}

/// A snapshot of all interfaces. Its look-ups refuse an interface that is down.
pub(super) struct Interfaces(Vec<Interface>);

impl Interfaces {
    pub fn list() -> Result<Self> {
        let failed = |cause| Error::io("list the network interfaces", cause);
        let links = RouteNetlinkMessage::GetLink(LinkMessage::default());
        let mut interfaces: Vec<Interface> = netlink::dump(links).map_err(failed)?;

        let mut question = AddressMessage::default();
        question.header.family = AddressFamily::Inet;
        for answer in netlink::dump(RouteNetlinkMessage::GetAddress(question)).map_err(failed)? {
            if let RouteNetlinkMessage::NewAddress(message) = answer
                && let Some(holder) = interfaces
                    .iter_mut()
                    .find(|i| i.index == message.header.index)
            {
                holder
                    .addresses
                    .extend(message.attributes.iter().filter_map(|a| match a {
                        AddressAttribute::Local(IpAddr::V4(address)) => Some(address),
                        _ => None,
                    }));
            }
        }
        Ok(Self(interfaces))
    }

    pub fn named(&self, name: &str) -> Result<&Interface> {
        let found = self.0.iter().find(|interface| interface.name == name);
        require_up(found.ok_or_else(|| {
            let names: Vec<_> = self.0.iter().map(|i| i.name.as_str()).collect();
            Error::unavailable(format!(
                "this host has no interface {name:?}; give --interface one of: {}",
                names.join(", ")
            ))
        })?)
    }

    pub fn with_index(&self, index: u32) -> Result<&Interface> {
        let found = self.0.iter().find(|interface| interface.index == index);
        require_up(found.ok_or_else(|| {
            Error::unavailable("the network interfaces changed while they were read; try again")
        })?)
    }

    /// The interface that has `address`, if any has.
    pub fn holding(&self, address: Ipv4Addr) -> Result<Option<&Interface>> {
        let holders = self.0.iter().filter(|i| i.addresses.contains(&address));
        holders.min_by_key(|i| !i.is_up).map(require_up).transpose()
    }

    /// Every address with its interface, for a message.
    pub fn describe_addresses(&self) -> String {
        let all: Vec<_> = (self.0.iter())
            .flat_map(|i| {
                i.addresses
                    .iter()
                    .map(|address| format!("{address} ({})", i.name))
            })
            .collect();
        if all.is_empty() {
            "none".into()
        } else {
            all.join(", ")
        }
    }
}

impl Interface {
    /// The address that stands for this interface.
    pub(super) fn primary_address(&self) -> Result<Ipv4Addr> {
        self.addresses.first().copied().ok_or_else(|| {
            Error::unavailable(format!(
                "{0} has no IPv4 address; give it one with `sudo ip address add ADDR/LEN dev {0}`",
                self.name
            ))
        })
    }
}

fn require_up(interface: &Interface) -> Result<&Interface> {
    if interface.is_up {
        return Ok(interface);
    }
    Err(Error::unavailable(format!(
        "the interface {0} is down; bring it up with `sudo ip link set {0} up`",
        interface.name
    )))
}
