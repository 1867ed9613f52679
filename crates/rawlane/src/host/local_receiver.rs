//! Who on this host receives what is sent to an address.

use std::net::SocketAddr;

use super::{Interface, Route, SocketGauge, udp_socket};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LocalReceiver {
    /// It gets nothing that a card sends: the port may not loop it back, and the kernel discards
    /// IPv4 packets that come from its own address.
    Socket,
    /// It gets nothing that a socket sends to the host's own address.
    Card,
    Unknown,
}

impl LocalReceiver {
    pub(crate) fn of(address: SocketAddr, route: &Route) -> Self {
        match route.is_local || address.ip().is_multicast() {
            true => Self::on(address, &route.interface),
            false => Self::Unknown,
        }
    }

    /// Of what arrives on `interface`. A socket that only holds a group for a card is not bound,
    /// and so is never found.
    pub(crate) fn on(address: SocketAddr, interface: &Interface) -> Self {
        let gauge = SocketGauge::new(address, interface);
        let Some(level) = gauge.and_then(|mut gauge| gauge.read()) else {
            return Self::Unknown;
        };
        // A socket that only holds a port for a card has the smallest buffer there is.
        let smallest = udp_socket(address)
            .ok()
            .and_then(|socket| socket.recv_buffer_size().ok());
        match Some(level.capacity) == smallest {
            true => Self::Card,
            false => Self::Socket,
        }
    }
}
