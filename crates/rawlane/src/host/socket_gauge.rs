//! How full the buffer is of the socket on this host that an address's datagrams go to.

use std::io::Read;
use std::net::{IpAddr, SocketAddr};

use netlink_packet_core::NlasIterator;
use socket2::{Domain, Protocol, Socket, Type};

use super::Interface;

// From linux/sock_diag.h and linux/inet_diag.h.
const BY_FAMILY: u16 = 20;
const MEMORY: u16 = 7;
const REQUEST_LEN: u32 = 72;
/// Netlink's header, and `struct inet_diag_msg`.
const ANSWER_HEADERS_LEN: usize = 88;

/// In bytes, with the kernel's records.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Level {
    pub used: usize,
    pub capacity: usize,
}

/// Any user may ask this, as `ss` does.
pub(crate) struct SocketGauge {
    netlink: Socket,
    request: Vec<u8>,
}

impl SocketGauge {
    pub(crate) fn new(address: SocketAddr, interface: &Interface) -> Option<Self> {
        let (family, mut ip) = match address.ip() {
            IpAddr::V4(ip) => (libc::AF_INET, ip.octets().to_vec()),
            IpAddr::V6(ip) => (libc::AF_INET6, ip.octets().to_vec()),
        };
        ip.resize(16, 0);
        let (any_state, any_sender, any_cookie) = ([0xff; 4], [0; 16], [0xff; 8]);
        let request = [
            &REQUEST_LEN.to_ne_bytes()[..],
            &BY_FAMILY.to_ne_bytes(),
            &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
            &[0; 8],
            &[family as u8, libc::IPPROTO_UDP as u8, 1 << (MEMORY - 1), 0],
            &any_state,
            &any_sender[..2],
            &address.port().to_be_bytes(),
            &any_sender,
            &ip,
            &interface.index.to_ne_bytes(),
            &any_cookie,
        ];
        let protocol = Protocol::from(libc::NETLINK_SOCK_DIAG);
        let netlink = Socket::new(
            Domain::from(libc::AF_NETLINK),
            Type::DGRAM.nonblocking(),
            Some(protocol),
        );
        Some(Self {
            netlink: netlink.ok()?,
            request: request.concat(),
        })
    }

    /// `None` if no socket has the address, or the kernel does not tell.
    pub(crate) fn read(&mut self) -> Option<Level> {
        let mut answer = [0; 512];
        self.netlink.send(&self.request).ok()?;
        let len = self.netlink.read(&mut answer).ok()?;
        // An error comes as a message of another type.
        let attributes = (answer.get(ANSWER_HEADERS_LEN..len))
            .filter(|_| answer[4..6] == BY_FAMILY.to_ne_bytes())?;
        let mut attributes = NlasIterator::new(attributes).map_while(Result::ok);
        let memory = attributes.find(|attribute| attribute.kind() == MEMORY)?;
        let numbers = memory.value().as_chunks().0.first_chunk()?;
        let [used, capacity] = numbers.map(|number| u32::from_ne_bytes(number) as usize);
        Some(Level { used, capacity })
    }
}
