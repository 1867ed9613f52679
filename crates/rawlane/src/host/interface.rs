//! This host's network interfaces and their addresses.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use netlink_packet_core::{
    DecodeError, NetlinkDeserializable, NetlinkHeader, NlasIterator, parse_u32,
};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{LinkFlags, LinkHeader, LinkLayerType, LinkMessage};

use super::{Vlan, netlink, vlan};
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};

/// The size of `struct ifinfomsg`, which a link's attributes follow.
const LINK_HEADER_LEN: usize = 16;
/// Two VLAN tags, which the MTU does not count.
const TAGS_LEN: usize = 8;
const IFLA_XDP_ATTACHED: u16 = 2;

/// A network interface.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Interface {
    pub name: String,
    pub index: u32,
    /// All zeros where the link is not Ethernet.
    pub mac: [u8; 6],
    pub mtu: usize,
    /// Each family's primary address comes before its others.
    pub addresses: Vec<IpAddr>,
    /// Only for 802.1Q, and only where the parent is in this network namespace.
    pub vlan: Option<Vlan>,
    pub is_ethernet: bool,
    pub is_loopback: bool,
    /// Whether a neighbour has to answer before it can be sent to.
    pub has_neighbours: bool,
    pub has_xdp_program: bool,
    /// The most that it could use.
    pub(super) receive_queues: usize,
    pub is_up: bool,
    pub has_carrier: bool,
    /// 0 where the driver names none.
    pub max_mtu: usize,
}

/// An interface as one message describes it, which knows a VLAN's parent only by index.
pub(super) struct Link {
    interface: Interface,
    vlan_id: Option<u16>,
    parent_index: Option<u32>,
}

/// Reads only the attributes that matter here. Decoding a whole link message fails whenever a
/// newer kernel has grown one of its many other attributes.
impl NetlinkDeserializable for Link {
    type Error = DecodeError;

    fn deserialize(_: &NetlinkHeader, payload: &[u8]) -> std::result::Result<Self, DecodeError> {
        let header = LinkHeader::parse(payload)?;
        let mut interface = Interface {
            index: header.index,
            is_up: header.flags.contains(LinkFlags::Up),
            has_carrier: header.flags.contains(LinkFlags::LowerUp),
            is_loopback: header.flags.contains(LinkFlags::Loopback),
            has_neighbours: header.link_layer_type == LinkLayerType::Ether
                && !header.flags.contains(LinkFlags::Noarp),
            is_ethernet: header.link_layer_type == LinkLayerType::Ether,
            ..Interface::default()
        };
        let (mut vlan_id, mut parent_index, mut parent_is_elsewhere) = (None, None, false);
        for attribute in NlasIterator::new(payload.get(LINK_HEADER_LEN..).unwrap_or_default()) {
            let attribute = attribute?;
            let value = attribute.value();
            match attribute.kind() {
                libc::IFLA_IFNAME => {
                    interface.name = String::from_utf8_lossy(value).trim_end_matches('\0').into();
                }
                libc::IFLA_ADDRESS => interface.mac = value.try_into().unwrap_or_default(),
                libc::IFLA_MTU => interface.mtu = parse_u32(value)? as usize,
                libc::IFLA_NUM_RX_QUEUES => interface.receive_queues = parse_u32(value)? as usize,
                libc::IFLA_XDP => {
                    interface.has_xdp_program = (NlasIterator::new(value).flatten())
                        .any(|part| part.kind() == IFLA_XDP_ATTACHED && part.value() != [0]);
                }
                libc::IFLA_MAX_MTU => interface.max_mtu = parse_u32(value)? as usize,
                libc::IFLA_LINKINFO => vlan_id = vlan::id(value)?,
                libc::IFLA_LINK => parent_index = Some(parse_u32(value)?),
                libc::IFLA_LINK_NETNSID => parent_is_elsewhere = true,
                _ => {}
            }
        }
        Ok(Self {
            interface,
            vlan_id,
            // Another namespace's index may be that of an unrelated interface here.
            parent_index: parent_index.filter(|_| !parent_is_elsewhere),
        })
    }
}

/// The interface called `name`, which must be up.
pub(crate) fn interface(name: &str) -> Result<Interface> {
    Interfaces::list()?.named(name).cloned()
}

/// The interface that an `eth://` address names. Loopback's frames have Ethernet's header too.
pub(crate) fn ethernet_interface(endpoint: &Endpoint) -> Result<Interface> {
    let all = Interfaces::list()?;
    let usable = || (all.0.iter()).filter(|one| one.is_ethernet || one.is_loopback);
    let name = endpoint.interface();
    if let Some(found) = usable().find(|one| Some(&*one.name) == name) {
        return require_up(found).cloned();
    }
    let names = Vec::from_iter(usable().map(|one| one.name.as_str())).join(", ");
    let fix = format!("write one of these after eth://: {names}");
    Err(match name {
        None => Error::invalid(format!("{endpoint} names no interface; {fix}")),
        Some(name) if all.0.iter().any(|one| one.name == name) => {
            Error::unavailable(format!("{name} is not an Ethernet interface; {fix}"))
        }
        Some(name) => Error::unavailable(format!("this host has no interface {name:?}; {fix}")),
    })
}

pub(crate) fn loopback() -> Result<Interface> {
    // It has this index in every network namespace.
    Interfaces::list()?.with_index(1).cloned()
}

/// A snapshot of all interfaces. Its look-ups refuse an interface that is down.
pub(crate) struct Interfaces(Vec<Interface>);

impl Interfaces {
    pub fn list() -> Result<Self> {
        let failed = |cause| Error::io("list the network interfaces", cause);
        let links = RouteNetlinkMessage::GetLink(LinkMessage::default());
        let mut interfaces = Self::from_links(&netlink::dump(links).map_err(failed)?);

        // A question of no family gets the addresses of every family.
        let question = RouteNetlinkMessage::GetAddress(AddressMessage::default());
        for answer in netlink::dump(question).map_err(failed)? {
            if let RouteNetlinkMessage::NewAddress(message) = answer
                && let Some(holder) =
                    (interfaces.0.iter_mut()).find(|i| i.index == message.header.index)
            {
                holder.addresses.extend(own_address(&message));
            }
        }
        Ok(interfaces)
    }

    pub fn all(&self) -> &[Interface] {
        &self.0
    }

    pub(super) fn from_links(links: &[Link]) -> Self {
        let vlan_of = |link: &Link| {
            let (id, index) = link.vlan_id.zip(link.parent_index)?;
            let parent = links.iter().find(|other| other.interface.index == index)?;
            let parent = parent.interface.name.clone();
            Some(Vlan { id, parent })
        };
        let complete = |link: &Link| Interface {
            vlan: vlan_of(link),
            ..link.interface.clone()
        };
        Self(links.iter().map(complete).collect())
    }

    pub fn named(&self, name: &str) -> Result<&Interface> {
        let found = self.0.iter().find(|interface| interface.name == name);
        require_up(found.ok_or_else(|| {
            let names: Vec<_> = self.0.iter().map(|i| i.name.as_str()).collect();
            Error::unavailable(format!(
                "this host has no interface {name:?}; choose one of: {}",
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

    /// The interface that has `address`, if any has. A link-local address means something only on
    /// one link, so it is looked for only on the `named` one.
    pub fn holding(
        &self,
        address: IpAddr,
        named: Option<&Interface>,
    ) -> Result<Option<&Interface>> {
        let scope = named.filter(|_| is_link_local(address));
        // Loopback has all of 127.0.0.0/8.
        let holders = (self.0.iter())
            .filter(|i| i.addresses.contains(&address) || i.is_loopback && address.is_loopback())
            .filter(|i| scope.is_none_or(|scope| scope.index == i.index));
        if is_link_local(address) && holders.clone().filter(|i| i.is_up).count() > 1 {
            return Err(needs_scope(address));
        }
        holders.min_by_key(|i| !i.is_up).map(require_up).transpose()
    }

    /// The link that a link-local neighbour must be on, if there is only one to choose from.
    pub fn only_link(&self, neighbour: IpAddr) -> Result<&Interface> {
        let mut links =
            (self.0.iter()).filter(|i| i.is_up && i.addresses.iter().copied().any(is_link_local));
        match (links.next(), links.next()) {
            (Some(only), None) => Ok(only),
            _ => Err(needs_scope(neighbour)),
        }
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
    /// Stands for all of them, as index 0 does for a socket.
    pub fn any() -> Self {
        Self {
            name: "any".into(),
            mtu: u16::MAX.into(),
            ..Self::default()
        }
    }

    pub fn is_any(&self) -> bool {
        self.index == 0
    }

    /// The longest frame that the link carries.
    pub fn max_frame_len(&self) -> usize {
        self.mtu.min(u16::MAX.into()) + crate::wire::ethernet::HEADER_LEN + TAGS_LEN
    }

    /// As of now.
    pub fn is_link_up(&self) -> bool {
        let is_up = |all: Interfaces| all.with_index(self.index).is_ok_and(|now| now.has_carrier);
        self.is_any() || Interfaces::list().is_ok_and(is_up)
    }

    /// The interface that the card knows: a VLAN's parent, or else this one.
    pub fn port_name(&self) -> &str {
        self.vlan.as_ref().map_or(&self.name, |vlan| &vlan.parent)
    }

    /// The address that stands for this interface towards `peer`: of its family, and if possible
    /// of its scope.
    pub(super) fn address_towards(&self, peer: IpAddr) -> Result<IpAddr> {
        let candidates = (self.addresses.iter().copied()).filter(|a| a.is_ipv6() == peer.is_ipv6());
        let best = candidates.min_by_key(|&a| is_link_local(a) != is_link_local(peer));
        best.ok_or_else(|| {
            Error::unavailable(format!(
                "{0} has no {1} address; give it one with `sudo ip address add ADDR/LEN dev {0}`",
                self.name,
                if peer.is_ipv6() { "IPv6" } else { "IPv4" }
            ))
        })
    }

    /// A socket address, with this interface as its scope if it needs one.
    pub fn scoped(&self, address: IpAddr, port: u16) -> SocketAddr {
        match address {
            IpAddr::V6(ip) if is_link_local(address) => {
                SocketAddrV6::new(ip, port, 0, self.index).into()
            }
            _ => SocketAddr::new(address, port),
        }
    }
}

/// Whether `address` is in fe80::/10. Linux gives IPv4's link-local addresses no scope.
pub(crate) fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

/// `Address` is the peer's where there is a `Local` too. IPv6 sends `Local` only then.
fn own_address(message: &AddressMessage) -> Option<IpAddr> {
    let mut own = None;
    for attribute in &message.attributes {
        match attribute {
            AddressAttribute::Local(address) => return Some(*address),
            AddressAttribute::Address(address) => own = Some(*address),
            _ => {}
        }
    }
    own
}

fn needs_scope(address: IpAddr) -> Error {
    Error::invalid(format!(
        "{address} is link-local and does not say which link it is on; name one with --interface"
    ))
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
