//! Who on this host receives what is sent to an address.

use std::net::SocketAddr;

use super::{Route, SocketGauge, udp_socket};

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
        let may_be_here = route.is_local || address.ip().is_multicast();
        let gauge = may_be_here.then(|| SocketGauge::new(address, &route.interface));
        let Some(level) = gauge.flatten().and_then(|mut gauge| gauge.read()) else {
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
