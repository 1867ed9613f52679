//! UDP sockets: their ports and groups. Some only stand in for a queue that bypasses the kernel.

use std::io;
use std::net::{IpAddr, SocketAddr};

use socket2::{Domain, InterfaceIndexOrAddress, Socket, Type};

use super::{Interface, Route, ffi};
use crate::error::{Error, Result};

/// Opens a socket that keeps the stream coming for as long as it lives. It is never read.
///
/// For a group it holds the membership, because verbs tells no switch of a flow rule. For a
/// unicast address it reserves the port, so that no other program listens there in vain.
pub(crate) fn hold_port(
    address: SocketAddr,
    sender: Option<IpAddr>,
    interface: &Interface,
) -> Result<Socket> {
    if let Some(sender) = sender.filter(|sender| sender.is_ipv6() != address.is_ipv6()) {
        return Err(Error::invalid(format!(
            "{sender} cannot send to {address}; give two IPv4 or two IPv6 addresses"
        )));
    }
    let socket = udp_socket(address)?;
    if address.ip().is_multicast() {
        // Unbound, it has nothing queued for it, and is in no other receiver's way.
        join(&socket, address.ip(), sender, interface)?;
    } else {
        bind(&socket, address, interface)?;
    }
    Ok(socket)
}

/// A port that no other program will send from, and that answers no reply with an ICMP error.
/// The address is as packets state it, without a scope.
pub(crate) fn reserve_source_port(
    route: &Route,
    port: Option<u16>,
) -> Result<(Socket, SocketAddr)> {
    let mut source = SocketAddr::new(route.source, 0);
    let socket = udp_socket(source)?;
    bind_source(&socket, route.source, port, &route.interface)?;
    let bound = (socket.local_addr())
        .map_err(|cause| Error::io(format_args!("reserve a port on {}", route.source), cause))?;
    source.set_port(bound.as_socket().map_or(0, |bound| bound.port()));
    Ok((socket, source))
}

/// To a free port, or to the one that is named. Both legs of a stream may leave from that one, and a
/// group's receivers on this host may have it too.
pub(crate) fn bind_source(
    socket: &Socket,
    address: IpAddr,
    port: Option<u16>,
    interface: &Interface,
) -> Result<()> {
    (socket.set_reuse_address(port.is_some())).map_err(|cause| Error::io("share a port", cause))?;
    bind(
        socket,
        SocketAddr::new(address, port.unwrap_or(0)),
        interface,
    )
}

/// With the smallest receive buffer.
pub(crate) fn udp_socket(address: SocketAddr) -> Result<Socket> {
    let open = || {
        let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
        super::keep_from_children(&socket);
        // The kernel rounds this up to its minimum.
        socket.set_recv_buffer_size(0)?;
        if address.is_ipv6() {
            // Otherwise `::` would take the port from IPv4 too.
            socket.set_only_v6(true)?;
        }
        Ok(socket)
    };
    open().map_err(|cause: io::Error| match cause.raw_os_error() {
        Some(libc::EMFILE) => Error::unavailable(format!(
            "cannot open a UDP socket for {address}, as this process has too many files open; \
             raise `ulimit -n`, or give fewer ports"
        ))
        .with_errno_of(&cause),
        _ => Error::io(format_args!("open a UDP socket for {address}"), cause),
    })
}

pub(crate) fn duplicate(socket: &Socket) -> io::Result<Socket> {
    socket
        .try_clone()
        .inspect(|copy| super::keep_from_children(copy))
}

/// Ties a socket to an interface.
pub(crate) fn confine(socket: &Socket, interface: &Interface) -> io::Result<()> {
    match socket.bind_device((!interface.is_any()).then_some(interface.name.as_bytes())) {
        // Before Linux 5.7 this needs a privilege; routes and memberships then decide alone.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        result => result,
    }
}

pub(crate) fn has_datagram(socket: &Socket) -> bool {
    (socket.recv_with_flags(&mut [], libc::MSG_PEEK | libc::MSG_DONTWAIT)).is_ok()
}

/// The kernel sends the IGMP or MLD report.
pub(crate) fn join(
    socket: &Socket,
    group: IpAddr,
    sender: Option<IpAddr>,
    interface: &Interface,
) -> Result<()> {
    let index = interface.index;
    match (group, sender) {
        (_, Some(sender)) => ffi::join_source_group(socket, group, sender, index),
        (IpAddr::V4(group), None) => {
            socket.join_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(index))
        }
        (IpAddr::V6(group), None) => socket.join_multicast_v6(&group, index),
    }
    .map_err(|cause| Error::io(format_args!("join {group} on {}", interface.name), cause))
}

pub(crate) fn bind(socket: &Socket, address: SocketAddr, interface: &Interface) -> Result<()> {
    let (ip, port) = (address.ip(), address.port());
    socket
        .bind(&interface.scoped(ip, port).into())
        .map_err(|cause| match cause.kind() {
            io::ErrorKind::AddrInUse if port != 0 => Error::unavailable(format!(
                "UDP port {port} is in use on {ip}; choose another port, or stop the program that \
                 `ss -ulpn sport = {port}` shows"
            ))
            .with_errno_of(&cause),
            io::ErrorKind::PermissionDenied if port != 0 => Error::unavailable(format!(
                "UDP port {port} needs CAP_NET_BIND_SERVICE; choose a port from 1024 up"
            ))
            .with_errno_of(&cause),
            io::ErrorKind::AddrNotAvailable if ip.is_ipv6() => Error::unavailable(format!(
                "{ip} is not ready for use; wait while `ip -6 address show dev {}` calls it \
                 tentative, or choose another address if it says dadfailed",
                interface.name
            ))
            .with_errno_of(&cause),
            _ => Error::io(format_args!("reserve {address}"), cause),
        })
}
