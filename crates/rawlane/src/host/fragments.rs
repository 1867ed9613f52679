//! Noticing that a stream comes as IP fragments, which match no flow rule and go to the kernel.

use std::net::SocketAddr;

use libc::{BPF_B, BPF_H, BPF_IND, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_LD, BPF_LDX, BPF_RET};
use socket2::{Domain, Protocol, SockFilter, Socket, Type};

use super::{Interface, has_datagram};

/// A raw socket, which gets a copy of what the kernel has reassembled and is in nobody's way.
pub(crate) struct FragmentWatch(Socket);

impl FragmentWatch {
    /// For datagrams to `address` of more than `max_datagram` bytes. It takes `CAP_NET_RAW`.
    pub(crate) fn new(address: SocketAddr, max_datagram: usize, on: &Interface) -> Option<Self> {
        let domain = Domain::for_address(address);
        let socket = Socket::new(domain, Type::RAW, Some(Protocol::UDP)).ok()?;
        let step = |code: u32, if_not, number| SockFilter::new(code as u16, 0, if_not, number);
        // Only IPv4 shows its own header.
        let find_udp = BPF_LDX
            | if address.is_ipv4() {
                BPF_B | libc::BPF_MSH
            } else {
                0
            };
        let filter = [
            step(find_udp, 0, 0),
            step(BPF_LD | BPF_H | BPF_IND, 0, 2),
            step(BPF_JMP | BPF_JEQ, 3, address.port().into()),
            step(BPF_LD | BPF_H | BPF_IND, 0, 4),
            step(BPF_JMP | BPF_JGT, 1, max_datagram as u32 + 8),
            step(BPF_RET, 0, u32::MAX),
            step(BPF_RET, 0, 0),
        ];
        socket.attach_filter(&filter).ok()?;
        super::confine(&socket, on).ok()?;
        socket.bind(&on.scoped(address.ip(), 0).into()).ok()?;
        // What came before the filter.
        while socket.recv_with_flags(&mut [], libc::MSG_DONTWAIT).is_ok() {}
        Some(Self(socket))
    }

    pub(crate) fn has_seen_any(&self) -> bool {
        has_datagram(&self.0)
    }
}
