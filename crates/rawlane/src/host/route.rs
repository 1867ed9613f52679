//! Which interface a stream uses, and which Ethernet address its packets go to.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use netlink_packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteMessage, RouteType, RouteVia,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use socket2::{Domain, Socket, Type};

use super::interface::{Interface, Interfaces, is_link_local};
use super::netlink;
use crate::error::{Error, Result};
use crate::wire;

/// The kernel's own patience: three ARP requests or neighbour solicitations, a second apart.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(3);
const RESOLVE_POLL: Duration = Duration::from_millis(5);
const DISCARD_PORT: u16 = 9;

/// The way to one destination.
#[derive(Debug, Clone)]
pub(crate) struct Route {
    pub interface: Interface,
    /// The address that packets come from.
    pub source: IpAddr,
    /// Whether the destination is this host.
    pub is_local: bool,
    /// Once it is set, nobody waits for a neighbour's answer.
    pub cancel: Arc<AtomicBool>,
    next_hop: NextHop,
}

#[derive(Debug, Clone, Copy)]
enum NextHop {
    Known([u8; 6]),
    Neighbour(IpAddr),
}

/// The interface on which packets for `address` arrive.
pub(crate) fn receiving_interface(address: IpAddr, named: Option<&str>) -> Result<Interface> {
    arriving_on(&Interfaces::list()?, address, named)
}

/// Likewise for several: each interface once, with the first address that arrives there.
pub(crate) fn receiving_interfaces(
    addresses: impl IntoIterator<Item = IpAddr>,
    named: Option<&str>,
) -> Result<Vec<(IpAddr, Interface)>> {
    let (interfaces, mut found) = (Interfaces::list()?, Vec::<(_, Interface)>::new());
    let mut seen = HashSet::new();
    for address in addresses.into_iter().filter(|&one| seen.insert(one)) {
        let interface = arriving_on(&interfaces, address, named)?;
        if found.iter().all(|(_, one)| one.index != interface.index) {
            found.push((address, interface));
        }
    }
    Ok(found)
}

fn arriving_on(interfaces: &Interfaces, address: IpAddr, named: Option<&str>) -> Result<Interface> {
    let named = named.map(|name| interfaces.named(name)).transpose()?;
    let interface = if address.is_multicast() || address.is_unspecified() {
        match named {
            Some(interface) => interface,
            None if address.is_multicast() => {
                interfaces.with_index(look_up(address, None)?.interface_index)?
            }
            None => interfaces.with_index(default_interface_index(address)?)?,
        }
    } else {
        let holder = interfaces.holding(address, named)?.ok_or_else(|| {
            let scope = named.filter(|_| is_link_local(address));
            let owner = scope.map_or("this host", |interface| &interface.name);
            Error::unavailable(format!(
                "{address} is not an address of {owner}; listen on a multicast group or on \
                 one of this host's addresses: {}",
                interfaces.describe_addresses()
            ))
        })?;
        // Linux accepts any of its addresses on any interface, so a named one has the last word.
        named.unwrap_or(holder)
    };
    Ok(interface.clone())
}

fn check_destination(destination: IpAddr) -> Result<()> {
    if destination.is_unspecified() {
        return Err(Error::invalid(format!(
            "cannot send to {destination}; name the receiver's address or a multicast group"
        )));
    }
    let canonical = destination.to_canonical();
    if canonical != destination {
        return Err(Error::invalid(format!(
            "{destination} is an IPv4 address in IPv6 form; write it as {canonical}"
        )));
    }
    Ok(())
}

/// The way that packets for `destination` leave.
pub(crate) fn route(destination: IpAddr, named: Option<&str>) -> Result<Route> {
    check_destination(destination)?;
    let interfaces = Interfaces::list()?;
    let named = named.map(|name| interfaces.named(name)).transpose()?;
    if let Some(holder) = interfaces.holding(destination, named)? {
        let interface = named.unwrap_or(holder);
        return Ok(Route {
            interface: interface.clone(),
            source: interface
                .address_towards(destination)
                .unwrap_or(destination),
            is_local: true,
            cancel: Arc::default(),
            next_hop: NextHop::Known(holder.mac),
        });
    }

    let through = match named {
        None if is_link_local(destination) => Some(interfaces.only_link(destination)?),
        named => named,
    };
    let found = look_up(destination, through)?;
    let interface = interfaces.with_index(found.interface_index)?;
    let next_hop = match found.kind {
        _ if destination.is_multicast() => NextHop::Known(wire::multicast_mac(destination)),
        RouteType::Broadcast => NextHop::Known([0xff; 6]),
        RouteType::Local => NextHop::Known(interface.mac),
        _ => NextHop::Neighbour(found.gateway.unwrap_or(destination)),
    };
    Ok(Route {
        source: found
            .source
            .map_or_else(|| interface.address_towards(destination), Ok)?,
        interface: interface.clone(),
        is_local: found.kind == RouteType::Local,
        cancel: Arc::default(),
        next_hop,
    })
}

impl Interface {
    /// For a capture that is written in place of sending.
    pub(crate) fn made_up() -> Self {
        Self {
            name: "capture".into(),
            mac: [2, 0, 0, 0, 0, 1],
            mtu: u16::MAX.into(),
            has_neighbours: true,
            ..Self::default()
        }
    }
}

impl Route {
    /// Through [`Interface::made_up`], from an address that no network has (RFC 5737, RFC 3849).
    pub fn made_up(destination: IpAddr) -> Result<Self> {
        check_destination(destination)?;
        Ok(Self {
            interface: Interface::made_up(),
            source: match destination {
                IpAddr::V4(_) => Ipv4Addr::new(192, 0, 2, 1).into(),
                IpAddr::V6(_) => Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1).into(),
            },
            is_local: false,
            cancel: Arc::default(),
            next_hop: NextHop::Known(match destination.is_multicast() {
                true => wire::multicast_mac(destination),
                false => [2, 0, 0, 0, 0, 2],
            }),
        })
    }

    /// The interface that a socket's packets take: to this host, that is loopback.
    pub fn socket_interface(&self) -> Result<Interface> {
        match self.is_local && !is_link_local(self.source) {
            true => super::loopback(),
            false => Ok(self.interface.clone()),
        }
    }

    /// The Ethernet address to send to. Resolving a neighbour may take a few seconds.
    pub fn destination_mac(&self) -> Result<[u8; 6]> {
        let neighbour = match self.next_hop {
            NextHop::Known(mac) => return Ok(mac),
            NextHop::Neighbour(address) => address,
        };
        if let Some(mac) = self.neighbour_mac(neighbour)? {
            return Ok(mac);
        }
        let _probe = self
            .probe(neighbour)
            .map_err(|cause| Error::io(format_args!("reach {neighbour}"), cause))?;
        let deadline = Instant::now() + RESOLVE_TIMEOUT;
        while Instant::now() < deadline && !self.cancel.load(Ordering::Relaxed) {
            thread::sleep(RESOLVE_POLL);
            if let Some(mac) = self.neighbour_mac(neighbour)? {
                return Ok(mac);
            }
        }
        let protocol = if neighbour.is_ipv6() {
            "neighbour discovery"
        } else {
            "ARP"
        };
        Err(Error::unavailable(format!(
            "{neighbour} does not answer {protocol} on {0}; check the address and the link, or \
             give its Ethernet address with `sudo ip neighbour replace {neighbour} lladdr MAC \
             dev {0}`",
            self.interface.name
        )))
    }

    /// Makes the kernel resolve `neighbour`. Asking it to needs CAP_NET_ADMIN, but anyone may
    /// give it a packet to deliver. The packet is TCP so that no UDP stream can mistake it.
    fn probe(&self, neighbour: IpAddr) -> io::Result<Socket> {
        let target = self.interface.scoped(neighbour, DISCARD_PORT);
        let socket = Socket::new(Domain::for_address(target), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        super::confine(&socket, &self.interface)?;
        match socket.connect(&target.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(socket),
        }
    }

    fn neighbour_mac(&self, neighbour: IpAddr) -> Result<Option<[u8; 6]>> {
        let mut question = NeighbourMessage::default();
        question.header.family = family(neighbour);
        let entries = netlink::dump(RouteNetlinkMessage::GetNeighbour(question))
            .map_err(|cause| Error::io("read the neighbour table", cause))?;
        let wanted = NeighbourAttribute::Destination(match neighbour {
            IpAddr::V4(ip) => NeighbourAddress::Inet(ip),
            IpAddr::V6(ip) => NeighbourAddress::Inet6(ip),
        });
        // The kernel leaves the address out of an entry that is incomplete or has failed.
        Ok(entries.into_iter().find_map(|entry| match entry {
            RouteNetlinkMessage::NewNeighbour(entry)
                if entry.header.ifindex == self.interface.index
                    && entry.attributes.contains(&wanted) =>
            {
                entry
                    .attributes
                    .into_iter()
                    .find_map(|attribute| match attribute {
                        NeighbourAttribute::LinkLayerAddress(mac) => mac.try_into().ok(),
                        _ => None,
                    })
            }
            _ => None,
        }))
    }
}

/// What the routing table says of one destination.
#[derive(Default)]
struct Found {
    kind: RouteType,
    interface_index: u32,
    source: Option<IpAddr>,
    gateway: Option<IpAddr>,
}

fn look_up(destination: IpAddr, through: Option<&Interface>) -> Result<Found> {
    ask_route(destination, through).map_err(|cause| {
        Error::unavailable(format!(
            "there is no route to {destination}: {cause}; name an interface with --interface, \
             or add a route with `sudo ip route add {destination} dev NAME`"
        ))
        .with_errno_of(&cause)
    })
}

fn default_interface_index(unspecified: IpAddr) -> Result<u32> {
    // No network has these addresses (RFC 5737, RFC 3849), so only a default route matches them.
    let nowhere = match unspecified {
        IpAddr::V4(_) => Ipv4Addr::new(203, 0, 113, 255).into(),
        IpAddr::V6(_) => Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0xffff, 0, 0, 0, 0xffff).into(),
    };
    let found = ask_route(nowhere, None).map_err(|cause| {
        Error::unavailable(format!(
            "{unspecified} names no interface and there is no default route; name one with \
             --interface"
        ))
        .with_errno_of(&cause)
    })?;
    Ok(found.interface_index)
}

fn ask_route(destination: IpAddr, through: Option<&Interface>) -> io::Result<Found> {
    let mut question = RouteMessage::default();
    question.header.address_family = family(destination);
    question.header.destination_prefix_length = if destination.is_ipv6() { 128 } else { 32 };
    question.attributes = vec![RouteAttribute::Destination(destination.into())];
    question
        .attributes
        .extend(through.map(|interface| RouteAttribute::Oif(interface.index)));

    let answer = netlink::get(RouteNetlinkMessage::GetRoute(question))?;
    let RouteNetlinkMessage::NewRoute(answer) = answer else {
        return Err(io::Error::other("the kernel's answer is not a route"));
    };
    let mut found = Found {
        kind: answer.header.kind,
        ..Found::default()
    };
    for attribute in answer.attributes {
        match attribute {
            RouteAttribute::Oif(index) => found.interface_index = index,
            RouteAttribute::PrefSource(address) => found.source = ip_of(address),
            RouteAttribute::Gateway(address) => found.gateway = ip_of(address),
            // An IPv4 route may have an IPv6 gateway (RFC 8950).
            RouteAttribute::Via(RouteVia::Inet6(ip)) => found.gateway = Some(ip.into()),
            _ => {}
        }
    }
    Ok(found)
}

fn family(address: IpAddr) -> AddressFamily {
    match address {
        IpAddr::V4(_) => AddressFamily::Inet,
        IpAddr::V6(_) => AddressFamily::Inet6,
    }
}

fn ip_of(address: RouteAddress) -> Option<IpAddr> {
    match address {
        RouteAddress::Inet(ip) => Some(ip.into()),
        RouteAddress::Inet6(ip) => Some(ip.into()),
        _ => None,
    }
}
