//! Noticing those of a stream's datagrams that no flow rule can match, and that go to the kernel.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LDX};
use libc::{BPF_MSH, BPF_RET, BPF_W};
use socket2::{Domain, Protocol, SockFilter, Socket, Type};

use super::{Interface, ffi, has_datagram};

const PACKET_IGNORE_OUTGOING: i32 = 23;
const UDP: u32 = libc::IPPROTO_UDP as u32;

/// A classic socket filter that takes the packets which meet every condition.
#[derive(Default)]
struct Filter(Vec<(u32, u32)>);

impl Filter {
    fn step(&mut self, code: u32, number: u32) -> &mut Self {
        self.0.push((code, number));
        self
    }

    fn is(&mut self, value: u32) -> &mut Self {
        self.step(BPF_JMP | BPF_JEQ, value)
    }

    fn at(&mut self, size: u32, offset: u32) -> &mut Self {
        self.step(BPF_LD | BPF_ABS | size, offset)
    }

    /// Something that the kernel knows of the packet.
    fn fact(&mut self, which: i32) -> &mut Self {
        self.at(BPF_W, (libc::SKF_AD_OFF + which) as u32)
    }

    /// `None`, and an unspecified address, stand for any.
    fn address_at(&mut self, offset: u32, address: Option<IpAddr>) -> &mut Self {
        let octets = match address.filter(|address| !address.is_unspecified()) {
            Some(IpAddr::V4(address)) => address.octets().to_vec(),
            Some(IpAddr::V6(address)) => address.octets().to_vec(),
            None => Vec::new(),
        };
        for (at, &word) in (offset..).step_by(4).zip(octets.as_chunks().0) {
            self.at(BPF_W, at).is(u32::from_be_bytes(word));
        }
        self
    }

    /// Of a UDP header that follows an IPv4 header.
    fn ipv4_port(&mut self) -> &mut Self {
        self.step(BPF_LDX | BPF_B | BPF_MSH, 0)
            .step(BPF_LD | BPF_H | BPF_IND, 2)
    }

    fn attach(&mut self, socket: &Socket) -> Option<()> {
        let refusal = self.step(BPF_RET, 1).step(BPF_RET, 0).0.len() - 1;
        let compile = |(index, &(code, number)): (usize, &(u32, u32))| {
            let if_not = if code == BPF_JMP | BPF_JEQ {
                refusal - index - 1
            } else {
                0
            };
            SockFilter::new(code as u16, 0, if_not as u8, number)
        };
        let program: Vec<_> = self.0.iter().enumerate().map(compile).collect();
        socket.attach_filter(&program).ok()
    }
}

/// Counts the datagrams that come as IP fragments, by their first. It takes `CAP_NET_RAW`.
pub(crate) struct FragmentCounter {
    /// A packet socket that is never read, and is in nobody's way.
    socket: Socket,
    total: AtomicU64,
}

impl FragmentCounter {
    pub(crate) fn new(address: SocketAddr, sender: Option<IpAddr>, on: &Interface) -> Option<Self> {
        let mut filter = Filter::default();
        filter.fact(libc::SKF_AD_PROTOCOL);
        if address.is_ipv4() {
            const MORE_AND_OFFSET: u32 = 0x3fff;
            const MORE: u32 = 0x2000;
            filter.is(libc::ETH_P_IP as u32);
            filter
                .at(BPF_H, 6)
                .step(BPF_ALU | BPF_AND, MORE_AND_OFFSET)
                .is(MORE);
            filter.at(BPF_B, 9).is(UDP);
            filter
                .address_at(12, sender)
                .address_at(16, Some(address.ip()));
            filter.ipv4_port();
        } else {
            const OFFSET: u32 = 0xfff8;
            filter.is(libc::ETH_P_IPV6 as u32);
            filter.at(BPF_B, 6).is(libc::IPPROTO_FRAGMENT as u32);
            filter.at(BPF_B, 40).is(UDP);
            filter.at(BPF_H, 42).step(BPF_ALU | BPF_AND, OFFSET).is(0);
            filter
                .address_at(8, sender)
                .address_at(24, Some(address.ip()));
            filter.at(BPF_H, 50);
        }
        let socket = Socket::new(Domain::PACKET, Type::DGRAM, None).ok()?;
        socket.set_recv_buffer_size(0).ok()?;
        filter.is(address.port().into()).attach(&socket)?;
        // What this host sends is for this receiver only if it goes to a group.
        if !address.ip().is_multicast() {
            ffi::set_option(&socket, (libc::SOL_PACKET, PACKET_IGNORE_OUTGOING), 1_i32).ok()?;
        }
        ffi::bind_to_all_frames(&socket, on.index).ok()?;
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
    pub(crate) fn new(address: SocketAddr, on: &Interface) -> Option<Self> {
        let mut filter = Filter::default();
        filter
            .fact(libc::SKF_AD_HATYPE)
            .is(libc::ARPHRD_LOOPBACK.into());
        // Only IPv4 shows a raw socket its own header.
        match address {
            SocketAddr::V4(_) => filter.ipv4_port(),
            SocketAddr::V6(_) => filter.at(BPF_H, 2),
        };
        let domain = Domain::for_address(address);
        let socket = Socket::new(domain, Type::RAW, Some(Protocol::UDP)).ok()?;
        socket.set_recv_buffer_size(0).ok()?;
        filter.is(address.port().into()).attach(&socket)?;
        socket.bind(&on.scoped(address.ip(), 0).into()).ok()?;
        // What came before the filter.
        while socket.recv_with_flags(&mut [], libc::MSG_DONTWAIT).is_ok() {}
        Some(Self(socket))
    }

    pub(crate) fn has_seen_any(&self) -> bool {
        has_datagram(&self.0)
    }
}
