//! The kernel socket that stands in for a receiver which bypasses the kernel.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};

use socket2::{Domain, InterfaceIndexOrAddress, Socket, Type};

use super::Interface;
use crate::{Error, Result};

/// Opens a socket that keeps the stream coming for as long as it lives. It is never read.
///
/// For a group it holds the membership, because verbs tells no switch of a flow rule. For a
/// unicast address it reserves the port, so that no other program listens there in vain.
pub(crate) fn hold_port(
    address: SocketAddrV4,
    sender: Option<Ipv4Addr>,
    interface: &Interface,
) -> Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)
        // The kernel rounds this up to its minimum.
        .and_then(|socket| socket.set_recv_buffer_size(0).map(|()| socket))
        .map_err(|cause| Error::io("open a UDP socket", cause))?;
    if address.ip().is_multicast() {
        join(&socket, address.ip(), sender, interface)?;
    } else {
        reserve(&socket, address)?;
    }
    Ok(socket)
}

/// The socket stays unbound: the kernel then queues nothing for it, and it is in no other
/// receiver's way.
fn join(
    socket: &Socket,
    group: &Ipv4Addr,
    sender: Option<Ipv4Addr>,
    interface: &Interface,
) -> Result<()> {
    match sender {
        Some(sender) => socket.join_ssm_v4(&sender, group, &interface.primary_address()?),
        None => socket.join_multicast_v4_n(group, &InterfaceIndexOrAddress::Index(interface.index)),
    }
    .map_err(|cause| Error::io(format_args!("join {group} on {}", interface.name), cause))
}

fn reserve(socket: &Socket, address: SocketAddrV4) -> Result<()> {
    let port = address.port();
    socket
        .bind(&address.into())
        .map_err(|cause| match cause.kind() {
            io::ErrorKind::AddrInUse => Error::unavailable(format!(
                "UDP port {port} is in use on {}; choose another port, or stop the program that \
             `ss -ulpn sport = {port}` shows",
                address.ip()
            )),
            io::ErrorKind::PermissionDenied => Error::unavailable(format!(
                "UDP port {port} needs CAP_NET_BIND_SERVICE; choose a port from 1024 up"
            )),
            _ => Error::io(format_args!("reserve {address}"), cause),
        })
}
