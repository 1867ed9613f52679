//! The receiving sockets of a stream's addresses.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::Ordering::Relaxed;

use socket2::Socket;

use super::account::{Account, Overflow, Refusing};
use super::{UDP_GRO, filters};
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::host::{self, Filter, Memberships, PacketSocket};
use crate::queue::{Link, MAX_BUFFER, Metered, Rule, SocketOptions};
use crate::wire::Address;

/// Linux's default limit. With more, the kernel's search of them for each packet would grow dear.
const MOST_OWN_JOINS: usize = 20;
/// Of each of a stream's sockets, which is about the kernel's default.
const LEAST_BUFFER: usize = 256 << 10;

/// Who else may have the address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharing {
    /// A group's other members.
    Usual,
    /// The other sockets over which its senders are spread.
    Spread { share: usize, of: usize },
    /// Nobody who would listen in vain, as an XDP filter takes the packets.
    BehindFilter,
}

#[derive(Clone, Copy)]
struct Setup {
    options: SocketOptions,
    /// The option that has the kernel say when each datagram came, and its value.
    stamping: Option<(i32, u32)>,
    sharing: Sharing,
    /// Whether the socket joins its groups itself, so that the kernel shows it no others.
    joins: bool,
}

/// The groups of one port share a socket. Any other address has its own.
pub(crate) struct Listeners {
    all: Vec<Listener>,
    _groups: Memberships,
}

impl Listeners {
    /// The endpoints of each socket.
    fn parts(endpoints: &[Endpoint]) -> Vec<Vec<Endpoint>> {
        let mut ports = BTreeMap::<_, Vec<_>>::new();
        for &endpoint in endpoints {
            let port = ports.entry(endpoint.address().port());
            port.or_default().push(endpoint);
        }
        let split = |port: Vec<Endpoint>| match port.iter().filter(|one| is_group(one)).count() {
            0 | 1 => port.chunks(1).map(Vec::from).collect(),
            _ => vec![port],
        };
        ports.into_values().flat_map(split).collect()
    }

    /// How many sockets are read for these.
    pub(crate) fn count(endpoints: &[Endpoint]) -> usize {
        Self::parts(endpoints).len()
    }

    /// The sockets divide the buffer of `options` between them.
    pub(crate) fn open(
        link: &Link,
        endpoints: &[Endpoint],
        (options, timestamps): (SocketOptions, bool),
        sharing: Sharing,
    ) -> Result<Self> {
        let parts = Self::parts(endpoints);
        let buffer = (options.buffer / parts.len()).max(options.buffer.min(LEAST_BUFFER));
        let stamping = match parts.len() {
            1 => timestamps.then_some((libc::SO_TIMESTAMPNS, 1)),
            // The other option gives the time of reading to what came before stamping began.
            _ => Some((
                libc::SO_TIMESTAMPING,
                libc::SOF_TIMESTAMPING_RX_SOFTWARE | libc::SOF_TIMESTAMPING_SOFTWARE,
            )),
        };
        let setup = |joins| Setup {
            options: SocketOptions { buffer, ..options },
            stamping,
            sharing,
            joins,
        };
        let (mut all, mut unjoined) = (Vec::new(), Vec::new());
        for part in parts {
            let open = |joins| Listener::open(link, &part, setup(joins));
            all.push(match (part.len() <= MOST_OWN_JOINS).then(|| open(true)) {
                Some(Ok(listener)) => listener,
                Some(Err(error)) if part.len() == 1 || !host::is_out_of_joins(&error) => {
                    return Err(error);
                }
                _ => {
                    unjoined.extend(&part);
                    open(false)?
                }
            });
        }
        let _groups = Memberships::new(&unjoined, &link.interface)?;
        Ok(Self { all, _groups })
    }

    /// A packet socket, for rules without UDP. The kernel and other programs get the frames too.
    pub(crate) fn of_frames(
        link: &Link,
        rules: &[Rule],
        (options, timestamps): (SocketOptions, bool),
    ) -> Result<Self> {
        let packets = PacketSocket::new(&link.interface)?.promiscuous()?;
        let (socket, failed) = (&packets.socket, |cause| packets.failure(cause));
        let asked = options.buffer.min(MAX_BUFFER - 1);
        let granted = set_buffer(socket, asked).map_err(failed)?;
        let stamping = (libc::SOL_SOCKET, libc::SO_TIMESTAMPNS);
        host::set_option(socket, stamping, i32::from(timestamps)).map_err(failed)?;
        let mut filter = Filter::default();
        for rule in rules {
            filter.frames(rule.ether_type, rule.destination_mac, rule.vlan);
        }
        (filter.attach_for_frames(socket)).map_err(|cause| refused_filter(rules.len(), &cause))?;
        // Unlike a UDP socket, it does not count what its filter refuses as dropped.
        let account = Account::new(
            packets.receiving(rules[0].takes_sent)?,
            Refusing::Nothing,
            false,
        );
        let listener = Listener {
            account: link.drops.meter(account),
            address: Address::NO_UDP,
            has_frames: true,
            short_buffer: (granted < asked).then_some((options.buffer, granted)),
        };
        Ok(Self {
            all: vec![listener],
            _groups: Memberships::new(&[], &link.interface)?,
        })
    }

    /// Whether they could be opened.
    pub(crate) fn check_free(link: &Link, endpoints: &[Endpoint], sharing: Sharing) -> Result<()> {
        Self::parts(endpoints).iter().try_for_each(|part| {
            let address = bound_for(part);
            let socket = host::udp_socket(address)?;
            share(&socket, link, part, sharing).map_err(|cause| failure(address, cause))?;
            host::bind(&socket, address, &link.interface)
        })
    }

    #[inline]
    pub(crate) fn all(&self) -> &[Listener] {
        &self.all
    }

    /// Takes no more datagrams. Those in the buffers can still be read.
    pub(crate) fn close(&self) -> Result<()> {
        self.all.iter().try_for_each(|one| one.account.close())
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut warnings: Vec<_> = self.all.iter().flat_map(Listener::warnings).collect();
        warnings.sort();
        warnings.dedup();
        warnings
    }
}

pub(crate) struct Listener {
    account: Metered<Account>,
    /// What it is bound to.
    pub(super) address: SocketAddr,
    /// Whether it is a packet socket.
    pub(super) has_frames: bool,
    /// What was asked for and what was granted, if that is less.
    short_buffer: Option<(usize, usize)>,
}

impl Listener {
    /// The endpoints have one port.
    fn open(link: &Link, endpoints: &[Endpoint], setup: Setup) -> Result<Self> {
        let (address, interface) = (bound_for(endpoints), &link.interface);
        let Setup {
            options, sharing, ..
        } = setup;
        let failed = |cause| failure(address, cause);
        let socket = host::udp_socket(address)?;
        let asked = options.buffer.min(MAX_BUFFER - 1);
        let granted = set_buffer(&socket, asked).map_err(failed)?;
        share(&socket, link, endpoints, sharing).map_err(failed)?;
        // By default it gets whatever any socket of the host has joined. IPv6 needs Linux 4.20.
        let _ = match address.is_ipv6() {
            true => socket.set_multicast_all_v6(!setup.joins),
            false => socket.set_multicast_all_v4(!setup.joins),
        };
        if let Some((option, value)) = setup.stamping {
            host::set_option(&socket, (libc::SOL_SOCKET, option), value).map_err(failed)?;
        }
        if address.ip().is_unspecified() {
            let tells_destination = match address.is_ipv6() {
                true => (libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO),
                false => (libc::IPPROTO_IP, libc::IP_PKTINFO),
            };
            host::set_option(&socket, tells_destination, 1).map_err(failed)?;
        }
        let refusing = match (endpoints, sharing) {
            ([one], Sharing::Spread { of: 2.., .. }) if is_group(one) => Refusing::Shares,
            ([_], _) => Refusing::Nothing,
            _ => take_only(&socket, endpoints)?,
        };
        // Kernels before Linux 5.0 merge nothing.
        let merges = options.gro && host::set_option(&socket, UDP_GRO, 1).is_ok();
        let account = Account::new(socket, refusing, merges);
        host::bind(&account.socket, address, interface)?;
        for group in endpoints.iter().filter(|one| setup.joins && is_group(one)) {
            host::join(
                &account.socket,
                group.address().ip(),
                group.sender(),
                interface,
            )?;
        }
        Ok(Self {
            account: link.drops.meter(account),
            address,
            has_frames: false,
            short_buffer: (granted < asked && sharing != Sharing::BehindFilter)
                .then_some((options.buffer, granted)),
        })
    }

    #[inline]
    pub(crate) fn socket(&self) -> &Socket {
        &self.account.socket
    }

    #[inline]
    pub(super) fn before_read(&self) {
        self.account.before_read();
    }

    /// So many datagrams have been read that were merged behind another.
    #[inline]
    pub(super) fn note_merged(&self, datagrams: u64) {
        self.account.merged_read.fetch_add(datagrams, Relaxed);
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        let buffer = self.short_buffer.map(|(asked, granted)| {
            format!(
                "the kernel granted a socket buffer of {granted} bytes, not the {asked} asked for, \
                 so a short stall may lose packets; allow more with `sudo sysctl -w \
                 net.core.rmem_max={asked}`"
            )
        });
        buffer.into_iter().chain(self.account.warning())
    }
}

fn is_group(endpoint: &Endpoint) -> bool {
    endpoint.address().ip().is_multicast()
}

fn bound_for(endpoints: &[Endpoint]) -> SocketAddr {
    match (endpoints, endpoints[0].address()) {
        ([_], only) => only,
        (_, SocketAddr::V4(first)) => (Ipv4Addr::UNSPECIFIED, first.port()).into(),
        (_, SocketAddr::V6(first)) => (Ipv6Addr::UNSPECIFIED, first.port()).into(),
    }
}

fn failure(address: SocketAddr, cause: io::Error) -> Error {
    Error::io(format_args!("set up a socket for udp://{address}"), cause)
}

fn take_only(socket: &Socket, endpoints: &[Endpoint]) -> Result<Refusing> {
    match Filter::default().port().attach(endpoints, socket) {
        Ok(()) => Ok(Refusing::Addresses(Overflow::default())),
        Err(cause) => Err(refused_filter(endpoints.len(), &cause)),
    }
}

fn refused_filter(addresses: usize, cause: &io::Error) -> Error {
    Error::unavailable(format!(
        "the kernel refuses a socket's filter for {addresses} scattered addresses ({cause}); give \
         fewer, or ranges of adjacent ones, or raise net.core.optmem_max"
    ))
    .with_errno_of(cause)
}

/// Tells how much of it was granted.
fn set_buffer(socket: &Socket, len: usize) -> io::Result<usize> {
    // With CAP_NET_ADMIN, the host's limit does not apply.
    host::set_option(socket, (libc::SOL_SOCKET, libc::SO_RCVBUFFORCE), len as i32)
        .or_else(|_| socket.set_recv_buffer_size(len))?;
    // The other half is for the kernel's own records.
    Ok(socket.recv_buffer_size()? / 2)
}

/// Settles which interface the socket hears, and who else may have its address.
fn share(socket: &Socket, link: &Link, endpoints: &[Endpoint], sharing: Sharing) -> io::Result<()> {
    let address = bound_for(endpoints);
    if address.ip().is_multicast() || address.ip().is_unspecified() {
        host::confine(socket, &link.interface)?;
    }
    match (sharing, endpoints.iter().all(is_group)) {
        (Sharing::Usual, true) => socket.set_reuse_address(true),
        (Sharing::Spread { share, of }, true) => {
            socket.set_reuse_address(true)?;
            filters::take_share(socket, address.is_ipv6(), share, of)
        }
        // Behind a filter, this lets in our own lanes for the group's other senders.
        (Sharing::Spread { .. }, false) | (Sharing::BehindFilter, true) => {
            socket.set_reuse_port(true)
        }
        (Sharing::Usual | Sharing::BehindFilter, false) => Ok(()),
    }
}
