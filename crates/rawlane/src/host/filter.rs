//! Classic socket filters that take the packets of a stream's addresses. They need no privilege.

use std::io;
use std::net::IpAddr;

use libc::{BPF_ABS, BPF_ALU, BPF_B, BPF_H, BPF_IND, BPF_JA, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_LD};
use libc::{BPF_LDX, BPF_MEM, BPF_MSH, BPF_RET, BPF_ST, BPF_SUB, BPF_W};
use socket2::{SockFilter, Socket};

use crate::endpoint::Endpoint;
use crate::endpoints::Range;
use crate::wire::ethernet::VLAN;

// Where the filter keeps fields, in its scratch words. A load from the packet takes many times
// the room, of which a socket has little.
const DESTINATION: u32 = 0;
const SENDER: u32 = 4;
const PORT: u32 = 8;
const ETHER_TYPE: u32 = 9;

const UNLESS_EQUAL: u32 = BPF_JMP | BPF_JEQ;
const IF_ABOVE: u32 = BPF_JMP | BPF_JGT;

/// A packet must meet every condition that is added.
#[derive(Default)]
pub(crate) struct Filter {
    done: Vec<SockFilter>,
    /// Those whose jumps have no target yet.
    open: Vec<(u32, u32)>,
}

fn words(ip: IpAddr) -> Vec<u32> {
    match ip {
        _ if ip.is_unspecified() => Vec::new(),
        IpAddr::V4(ip) => vec![ip.to_bits()],
        IpAddr::V6(ip) => Vec::from([96, 64, 32, 0].map(|shift| (ip.to_bits() >> shift) as u32)),
    }
}

impl Filter {
    pub(super) fn step(&mut self, code: u32, number: u32) -> &mut Self {
        self.open.push((code, number));
        self
    }

    pub(super) fn is(&mut self, value: u32) -> &mut Self {
        self.step(UNLESS_EQUAL, value)
    }

    fn is_within(&mut self, first: u32, more: usize) -> &mut Self {
        match more {
            0 => self.is(first),
            _ => (self.step(BPF_ALU | BPF_SUB, first)).step(IF_ABOVE, more as u32),
        }
    }

    pub(super) fn at(&mut self, size: u32, offset: u32) -> &mut Self {
        self.step(BPF_LD | BPF_ABS | size, offset)
    }

    /// Something that the kernel knows of the packet.
    pub(super) fn fact(&mut self, which: i32) -> &mut Self {
        self.at(BPF_W, (libc::SKF_AD_OFF + which) as u32)
    }

    /// Loads the destination port, where the packet starts with its UDP header.
    pub(crate) fn port(&mut self) -> &mut Self {
        self.at(BPF_H, 2)
    }

    /// Likewise where it starts with an IPv4 header.
    pub(super) fn ipv4_port(&mut self) -> &mut Self {
        self.step(BPF_LDX | BPF_B | BPF_MSH, 0)
            .step(BPF_LD | BPF_H | BPF_IND, 2)
    }

    /// A packet that has failed a condition so far goes on from here.
    fn otherwise(&mut self) -> &mut Self {
        for (left, (code, number)) in (0..self.open.len() as u8).rev().zip(self.open.drain(..)) {
            let (if_so, if_not) = match code {
                UNLESS_EQUAL => (0, left),
                IF_ABOVE => (left, 0),
                _ => (0, 0),
            };
            (self.done).push(SockFilter::new(code as u16, if_so, if_not, number));
        }
        self
    }

    fn keep_address(&mut self, offset: i32, (place, len): (u32, u32)) {
        for word in 0..len {
            self.at(BPF_W, (libc::SKF_NET_OFF + offset) as u32 + 4 * word)
                .step(BPF_ST, place + word);
        }
    }

    fn has_address(&mut self, place: u32, ip: IpAddr, more: usize) {
        let words = words(ip);
        for (index, &word) in words.iter().enumerate() {
            let more = more * usize::from(index + 1 == words.len());
            (self.step(BPF_LD | BPF_MEM, place + index as u32)).is_within(word, more);
        }
    }

    /// Adds the conditions on a packet socket's frames, whose first tag the kernel has taken off.
    /// The EtherType may be behind a second. Every call names one, or none does.
    pub(crate) fn frames(
        &mut self,
        ether_type: Option<u16>,
        destination: Option<[u8; 6]>,
        vlan: Option<u16>,
    ) -> &mut Self {
        if let Some(ether_type) = ether_type {
            if self.done.is_empty() {
                self.at(BPF_H, 12).step(BPF_ST, ETHER_TYPE);
                (self.is(VLAN.into()).at(BPF_H, 16))
                    .step(BPF_ST, ETHER_TYPE)
                    .otherwise();
            }
            (self.step(BPF_LD | BPF_MEM, ETHER_TYPE)).is(ether_type.into());
        }
        if let Some([a, b, c, d, e, f]) = destination {
            self.at(BPF_W, 0).is(u32::from_be_bytes([a, b, c, d]));
            self.at(BPF_H, 4).is(u16::from_be_bytes([e, f]).into());
        }
        if let Some(id) = vlan {
            self.fact(libc::SKF_AD_VLAN_TAG_PRESENT).is(1);
            (self.fact(libc::SKF_AD_VLAN_TAG))
                .step(BPF_ALU | libc::BPF_AND, 0x0fff)
                .is(id.into());
        }
        self.step(BPF_RET, u32::MAX).otherwise()
    }

    /// Has the socket take what meets all the conditions of any one call of `frames`.
    pub(crate) fn attach_for_frames(&mut self, socket: &Socket) -> io::Result<()> {
        socket.attach_filter(&self.step(BPF_RET, 0).otherwise().done)
    }

    /// Has the socket take what goes to `endpoints`. The destination port was loaded last.
    pub(crate) fn attach(&mut self, endpoints: &[Endpoint], socket: &Socket) -> io::Result<()> {
        let first = endpoints[0].address();
        let is_one_port = (endpoints.iter()).all(|one| one.address().port() == first.port());
        match is_one_port {
            true => self.is(first.port().into()),
            false => self.step(BPF_ST, PORT),
        };
        self.step(BPF_JMP | BPF_JA, 1).otherwise().step(BPF_RET, 0);

        let (source, destination, len) = if first.is_ipv6() {
            (8, 24, 4)
        } else {
            (12, 16, 1)
        };
        self.keep_address(destination, (DESTINATION, len));
        if endpoints.iter().any(|one| one.sender().is_some()) {
            self.keep_address(source, (SENDER, len));
        }
        for range in Range::cover(endpoints.iter().copied()) {
            let address = range.first.address();
            self.has_address(DESTINATION, address.ip(), range.addresses);
            if let Some(sender) = range.first.sender() {
                self.has_address(SENDER, sender, 0);
            }
            if !is_one_port {
                (self.step(BPF_LD | BPF_MEM, PORT)).is_within(address.port().into(), range.ports);
            }
            self.step(BPF_RET, u32::MAX).otherwise();
        }
        socket.attach_filter(&self.step(BPF_RET, 0).otherwise().done)
    }
}
