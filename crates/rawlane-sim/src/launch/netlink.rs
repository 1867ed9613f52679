//! The few things that `ip` would do, in the network namespace where the socket was made.

use std::fs::File;
use std::io::{self, Read};
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::{
    InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};
use netlink_packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState,
};
use netlink_packet_route::route::{
    RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use socket2::{Domain, Socket, Type};

use super::os;
use crate::config::MTU;

pub struct Netlink(Socket);

fn family(address: IpAddr) -> AddressFamily {
    match address {
        IpAddr::V4(_) => AddressFamily::Inet,
        IpAddr::V6(_) => AddressFamily::Inet6,
    }
}

impl Netlink {
    pub fn new() -> io::Result<Self> {
        let protocol = Some(libc::NETLINK_ROUTE.into());
        Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, protocol).map(Self)
    }

    fn request(&self, body: RouteNetlinkMessage) -> io::Result<()> {
        let mut message = NetlinkMessage::from(body);
        message.header.flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE;
        message.finalize();
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);
        self.0.send(&bytes)?;

        let mut reply = [0; 4096];
        let len = (&self.0).read(&mut reply)?;
        let reply = NetlinkMessage::<RouteNetlinkMessage>::deserialize(&reply[..len]);
        match reply.map_err(io::Error::other)?.payload {
            NetlinkPayload::Error(error) if error.code.is_some() => Err(error.to_io()),
            _ => Ok(()),
        }
    }

    /// Whether the kernel has seen the interface's carrier, which it does some time after a change.
    pub fn is_running(&self, interface: u32) -> io::Result<bool> {
        let flags = os::interface_flags(&self.0, interface)?;
        Ok(flags & libc::IFF_RUNNING != 0)
    }

    pub fn mtu(&self, interface: u32) -> io::Result<usize> {
        os::interface_mtu(&self.0, interface)
    }

    /// Makes a veth pair with one end here, and one of the same name in `far_namespace`.
    pub fn add_cable(&self, name: &str, mac: [u8; 6], far_namespace: &File) -> io::Result<()> {
        let end = |attributes: &[LinkAttribute]| {
            let mut link = LinkMessage::default();
            link.attributes = vec![LinkAttribute::IfName(name.into())];
            link.attributes.extend_from_slice(attributes);
            link
        };
        let far = end(&[
            LinkAttribute::NetNsFd(far_namespace.as_raw_fd()),
            LinkAttribute::Mtu(MTU as u32),
        ]);
        self.request(RouteNetlinkMessage::NewLink(end(&[
            LinkAttribute::Address(mac.into()),
            LinkAttribute::Mtu(MTU as u32),
            // So that the kernel cuts GSO packets into frames before they leave.
            LinkAttribute::GsoMaxSegs(1),
            LinkAttribute::LinkInfo(vec![
                LinkInfo::Kind(InfoKind::Veth),
                LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(far))),
            ]),
        ])))
    }

    pub fn set_up(&self, interface: u32, is_up: bool) -> io::Result<()> {
        let mut link = LinkMessage::default();
        link.header.index = interface;
        link.header.flags.set(LinkFlags::Up, is_up);
        link.header.change_mask = LinkFlags::Up;
        self.request(RouteNetlinkMessage::SetLink(link))
    }

    pub fn add_address(&self, interface: u32, address: IpAddr, prefix: u8) -> io::Result<()> {
        let mut message = AddressMessage::default();
        message.header.family = family(address);
        message.header.prefix_len = prefix;
        message.header.index = interface;
        message
            .header
            .flags
            .set(AddressHeaderFlags::Nodad, address.is_ipv6());
        message.attributes = vec![
            AddressAttribute::Local(address),
            AddressAttribute::Address(address),
        ];
        self.request(RouteNetlinkMessage::NewAddress(message))
    }

    /// For the family of `address`.
    pub fn add_default_route(&self, interface: u32, address: IpAddr) -> io::Result<()> {
        let mut route = RouteMessage::default();
        route.header.address_family = family(address);
        route.header.table = RouteHeader::RT_TABLE_MAIN;
        route.header.protocol = RouteProtocol::Boot;
        route.header.scope = RouteScope::Link;
        route.header.kind = RouteType::Unicast;
        route.attributes = vec![RouteAttribute::Oif(interface)];
        self.request(RouteNetlinkMessage::NewRoute(route))
    }

    pub fn add_neighbour(&self, interface: u32, address: IpAddr, mac: [u8; 6]) -> io::Result<()> {
        let mut neighbour = NeighbourMessage::default();
        neighbour.header.family = family(address);
        neighbour.header.ifindex = interface;
        neighbour.header.state = NeighbourState::Permanent;
        neighbour.attributes = vec![
            NeighbourAttribute::Destination(match address {
                IpAddr::V4(address) => NeighbourAddress::Inet(address),
                IpAddr::V6(address) => NeighbourAddress::Inet6(address),
            }),
            NeighbourAttribute::LinkLayerAddress(mac.into()),
        ];
        self.request(RouteNetlinkMessage::NewNeighbour(neighbour))
    }
}
