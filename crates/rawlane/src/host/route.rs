//! Which interface a stream uses, and which Ethernet address its packets go to.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::{Duration, Instant};
use std::{io, thread};

use netlink_packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage};
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteType};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use socket2::{Domain, Socket, Type};

use super::interface::{Interface, Interfaces};
use super::netlink;
use crate::{Error, Result, wire};

/// The kernel's own patience: three ARP requests, a second apart.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(3);
const RESOLVE_POLL: Duration = Duration::from_millis(5);
const DISCARD_PORT: u16 = 9;

/// The way to one destination.
#[derive(Debug, Clone)]
pub(crate) struct Route {
    pub interface: Interface,
    /// The address that packets come from.
    pub source: Ipv4Addr,
    next_hop: NextHop,
}

#[derive(Debug, Clone, Copy)]
enum NextHop {
    Known([u8; 6]),
    Neighbour(Ipv4Addr),
}

/// The interface on which packets for `address` arrive.
pub(crate) fn receiving_interface(address: Ipv4Addr, named: Option<&str>) -> Result<Interface> {
    let interfaces = Interfaces::list()?;
    let named = named.map(|name| interfaces.named(name)).transpose()?;
    let interface = if address.is_multicast() || address.is_unspecified() {
        match named {
            Some(interface) => interface,
            None if address.is_multicast() => {
                interfaces.with_index(look_up(address, None)?.interface_index)?
            }
            None => interfaces.with_index(default_interface_index()?)?,
        }
    } else {
        let holder = interfaces.holding(address)?.ok_or_else(|| {
            Error::unavailable(format!(
                "{address} is not an address of this host; listen on a multicast group or on \
                 one of its own addresses: {}",
                interfaces.describe_addresses()
            ))
        })?;
        // Linux accepts any of its addresses on any interface, so a named one has the last word.
        named.unwrap_or(holder)
    };
    Ok(interface.clone())
}

/// The way that packets for `destination` leave.
pub(crate) fn route(destination: Ipv4Addr, named: Option<&str>) -> Result<Route> {
    if destination.is_unspecified() {
        return Err(Error::invalid(
            "cannot send to 0.0.0.0; name the receiver's address or a multicast group",
        ));
    }
    let interfaces = Interfaces::list()?;
    let named = named.map(|name| interfaces.named(name)).transpose()?;
    if let Some(holder) = interfaces.holding(destination)? {
        let interface = named.unwrap_or(holder);
        return Ok(Route {
            interface: interface.clone(),
            source: *interface.addresses.first().unwrap_or(&destination),
            next_hop: NextHop::Known(holder.mac),
        });
    }

    let found = look_up(destination, named)?;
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
            .map_or_else(|| interface.primary_address(), Ok)?,
        interface: interface.clone(),
        next_hop,
    })
}

impl Route {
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
        while Instant::now() < deadline {
            thread::sleep(RESOLVE_POLL);
            if let Some(mac) = self.neighbour_mac(neighbour)? {
                return Ok(mac);
            }
        }
        Err(Error::unavailable(format!(
            "{neighbour} does not answer ARP on {0}; check the address and the link, or give its \
             Ethernet address with `sudo ip neighbour replace {neighbour} lladdr MAC dev {0}`",
            self.interface.name
        )))
    }

    /// Makes the kernel resolve `neighbour`. Asking it to needs CAP_NET_ADMIN, but anyone may
    /// give it a packet to deliver. The packet is TCP so that no UDP stream can mistake it.
    fn probe(&self, neighbour: Ipv4Addr) -> io::Result<Socket> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        match socket.bind_device(Some(self.interface.name.as_bytes())) {
            // Before Linux 5.7 this needs a privilege; the routing table then decides alone.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            result => result?,
        }
        match socket.connect(&SocketAddrV4::new(neighbour, DISCARD_PORT).into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(socket),
        }
    }

    fn neighbour_mac(&self, neighbour: Ipv4Addr) -> Result<Option<[u8; 6]>> {
        let mut question = NeighbourMessage::default();
        question.header.family = AddressFamily::Inet;
        let entries = netlink::dump(RouteNetlinkMessage::GetNeighbour(question))
            .map_err(|cause| Error::io("read the neighbour table", cause))?;
        let wanted = NeighbourAttribute::Destination(NeighbourAddress::Inet(neighbour));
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
    source: Option<Ipv4Addr>,
    gateway: Option<Ipv4Addr>,
}

fn look_up(destination: Ipv4Addr, through: Option<&Interface>) -> Result<Found> {
    ask_route(destination, through).map_err(|cause| {
        Error::unavailable(format!(
            "there is no route to {destination}: {cause}; name an interface with --interface, \
             or add a route with `sudo ip route add {destination} dev NAME`"
        ))
    })
}

fn default_interface_index() -> Result<u32> {
    // No network has this address (RFC 5737), so only the default route matches it.
    let found = ask_route(Ipv4Addr::new(203, 0, 113, 255), None).map_err(|_| {
        Error::unavailable(
            "0.0.0.0 names no interface and there is no default route; name one with --interface",
        )
    })?;
    Ok(found.interface_index)
}

fn ask_route(destination: Ipv4Addr, through: Option<&Interface>) -> io::Result<Found> {
    let mut question = RouteMessage::default();
    question.header.address_family = AddressFamily::Inet;
    question.header.destination_prefix_length = 32;
    question.attributes = vec![RouteAttribute::Destination(RouteAddress::Inet(destination))];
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
            RouteAttribute::PrefSource(RouteAddress::Inet(ip)) => found.source = Some(ip),
            RouteAttribute::Gateway(RouteAddress::Inet(ip)) => found.gateway = Some(ip),
            _ => {}
        }
    }
    Ok(found)
}
