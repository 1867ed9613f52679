//! Noticing those of a stream's datagrams that no flow rule can match, and that go to the kernel.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use libc::{BPF_ALU, BPF_AND, BPF_B, BPF_H};
use socket2::{Domain, Protocol, Socket, Type};

use super::packet_socket::PACKET_IGNORE_OUTGOING;
use super::{Filter, Interface, ffi, has_datagram};
use crate::endpoint::Endpoint;

const UDP: u32 = libc::IPPROTO_UDP as u32;

/// Counts the datagrams that come as IP fragments, by their first. It takes `CAP_NET_RAW`.
pub(crate) struct FragmentCounter {
    /// A packet socket that is never read, and is in nobody's way.
    socket: Socket,
    total: AtomicU64,
}

impl FragmentCounter {
    pub(crate) fn new(endpoints: &[Endpoint], on: &Interface) -> Option<Self> {
        let mut filter = Filter::default();
        filter.fact(libc::SKF_AD_PROTOCOL);
        if endpoints.first()?.address().is_ipv4() {
            const MORE_AND_OFFSET: u32 = 0x3fff;
            const MORE: u32 = 0x2000;
            filter.is(libc::ETH_P_IP as u32);
            filter
                .at(BPF_H, 6)
                .step(BPF_ALU | BPF_AND, MORE_AND_OFFSET)
                .is(MORE);
            filter.at(BPF_B, 9).is(UDP);
            filter.ipv4_port();
        } else {
            const OFFSET: u32 = 0xfff8;
            filter.is(libc::ETH_P_IPV6 as u32);
            filter.at(BPF_B, 6).is(libc::IPPROTO_FRAGMENT as u32);
            filter.at(BPF_B, 40).is(UDP);
            filter.at(BPF_H, 42).step(BPF_ALU | BPF_AND, OFFSET).is(0);
            filter.at(BPF_H, 50);
        }
        let socket = Socket::new(Domain::PACKET, Type::DGRAM, None).ok()?;
        socket.set_recv_buffer_size(0).ok()?;
        filter.attach(endpoints, &socket).ok()?;
        // What this host sends is for this receiver only if it goes to a group.
        if !(endpoints.iter()).any(|one| one.address().ip().is_multicast()) {
            ffi::set_option(&socket, (libc::SOL_PACKET, PACKET_IGNORE_OUTGOING), 1_i32).ok()?;
        }
        ffi::bind_to_frames(&socket, on.index, true).ok()?;
        let total = AtomicU64::new(0);
        Some(Self { socket, total })
    }

    pub(crate) fn count(&self) -> u64 {
        // The first number includes those that found the buffer full. Reading clears it.
        let counts = ffi::option(&self.socket, (libc::SOL_PACKET, libc::PACKET_STATISTICS));
        let new = counts.map_or(0, |[matched, _]: [u32; 2]| matched.into());
        self.total.fetch_add(new, Relaxed) + new
    }
}

/// Notices datagrams that a socket of this host sends to one of its own addresses. They take the
/// loopback interface, and never reach the card. It takes `CAP_NET_RAW`.
pub(crate) struct LocalSenderWatch(Socket);

impl LocalSenderWatch {
    pub(crate) fn new(endpoints: &[Endpoint], on: &Interface) -> Option<Self> {
        let address = endpoints.first()?.address();
        let mut filter = Filter::default();
        filter
            .fact(libc::SKF_AD_HATYPE)
            .is(libc::ARPHRD_LOOPBACK.into());
        // Only IPv4 shows a raw socket its own header.
        let any: IpAddr = if address.is_ipv4() {
            filter.ipv4_port();
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            filter.port();
            Ipv6Addr::UNSPECIFIED.into()
        };
        let is_one = (endpoints.iter()).all(|one| one.address().ip() == address.ip());
        let domain = Domain::for_address(address);
        let socket = Socket::new(domain, Type::RAW, Some(Protocol::UDP)).ok()?;
        socket.set_recv_buffer_size(0).ok()?;
        filter.attach(endpoints, &socket).ok()?;
        let bound = on.scoped(if is_one { address.ip() } else { any }, 0);
        socket.bind(&bound.into()).ok()?;
        // What came before the filter.
        while socket.recv_with_flags(&mut [], libc::MSG_DONTWAIT).is_ok() {}
        Some(Self(socket))
    }

    pub(crate) fn has_seen_any(&self) -> bool {
        has_datagram(&self.0)
    }
}
