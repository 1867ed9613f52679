//! One receiving socket, and the account of what its buffer dropped.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use socket2::Socket;

use super::{UDP_GRO, filters};
use crate::backend::bpf::Counter;
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::host;
use crate::queue::{Gauge, Link, MAX_BUFFER, Metered, SocketOptions};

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

struct Account {
    socket: Socket,
    /// The kernel counts what a filter refuses as dropped.
    is_filtered: bool,
    /// The kernel's count when the socket began to refuse everything.
    final_drops: OnceLock<Option<u32>>,
    /// Counts of the datagrams that were merged behind another.
    merged_arrived: Option<Counter>,
    merged_read: AtomicU64,
    merged_dropped: AtomicU64,
}

impl Account {
    /// It counts buffers, and goes on counting after the last one that was read.
    fn kernel_drops(&self) -> Option<u32> {
        let memory = host::option::<[u32; 9]>(&self.socket, (libc::SOL_SOCKET, libc::SO_MEMINFO));
        (self.final_drops.get().copied())
            .unwrap_or_else(|| Some(memory.ok()?[libc::SK_MEMINFO_DROPS as usize]))
    }
}

impl Gauge for Account {
    fn read(&self) -> Option<u64> {
        let buffers = self.kernel_drops().filter(|_| !self.is_filtered)?;
        // With nothing waiting, what arrived before and was not read has been dropped.
        if buffers > 0
            && let Some(Ok(arrived)) = self.merged_arrived.as_ref().map(Counter::read)
            && !host::has_datagram(&self.socket)
        {
            let dropped = arrived.saturating_sub(self.merged_read.load(Relaxed));
            self.merged_dropped.store(dropped, Relaxed);
        }
        Some(u64::from(buffers) + self.merged_dropped.load(Relaxed))
    }
}

pub(crate) struct Listener {
    account: Metered<Account>,
    /// What was asked for and what was granted, if that is less.
    short_buffer: Option<(usize, usize)>,
}

impl Listener {
    pub(crate) fn open(
        link: &Link,
        endpoint: Endpoint,
        (options, timestamps): (SocketOptions, bool),
        sharing: Sharing,
    ) -> Result<Self> {
        let (address, interface) = (endpoint.address(), &link.interface);
        let failed = |cause| Error::io(format_args!("set up a socket for {endpoint}"), cause);
        let is_group = address.ip().is_multicast();
        let socket = host::udp_socket(address)?;
        let asked = options.buffer.min(MAX_BUFFER - 1);
        let granted = set_buffer(&socket, asked).map_err(failed)?;
        share(&socket, link, endpoint, sharing).map_err(failed)?;
        if timestamps {
            host::set_option(&socket, (libc::SOL_SOCKET, libc::SO_TIMESTAMPNS), 1)
                .map_err(failed)?;
        }
        // Kernels before Linux 5.0 merge nothing.
        let merges = options.gro && host::set_option(&socket, UDP_GRO, 1).is_ok();
        let is_filtered = is_group && matches!(sharing, Sharing::Spread { of: 2.., .. });
        let merged_arrived = (merges && !is_filtered)
            .then(|| filters::count_merged(&socket).ok())
            .flatten();
        host::bind(&socket, address, interface)?;
        if is_group {
            host::join(&socket, address.ip(), endpoint.sender(), interface)?;
        }
        let account = Account {
            socket,
            is_filtered,
            final_drops: OnceLock::new(),
            merged_arrived,
            merged_read: AtomicU64::new(0),
            merged_dropped: AtomicU64::new(0),
        };
        Ok(Self {
            account: link.drops.meter(account),
            short_buffer: (granted < asked && sharing != Sharing::BehindFilter)
                .then_some((options.buffer, granted)),
        })
    }

    /// Whether one could be opened.
    pub(crate) fn check_free(link: &Link, endpoint: Endpoint, sharing: Sharing) -> Result<()> {
        let socket = host::udp_socket(endpoint.address())?;
        share(&socket, link, endpoint, sharing)
            .map_err(|cause| Error::io(format_args!("set up a socket for {endpoint}"), cause))?;
        host::bind(&socket, endpoint.address(), &link.interface)
    }

    #[inline]
    pub(crate) fn socket(&self) -> &Socket {
        &self.account.socket
    }

    /// So many datagrams have been read that were merged behind another.
    #[inline]
    pub(super) fn note_merged(&self, datagrams: u64) {
        self.account.merged_read.fetch_add(datagrams, Relaxed);
    }

    /// Takes no more datagrams. Those in the buffer can still be read.
    pub(crate) fn close(&self) -> Result<()> {
        let account = &*self.account;
        // A later count would include what the filter refuses.
        let before = account.kernel_drops();
        filters::take_nothing(&account.socket)
            .map_err(|cause| Error::io("stop a socket", cause))?;
        account.final_drops.get_or_init(|| before);
        Ok(())
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        let buffer = self.short_buffer.map(|(asked, granted)| {
            format!(
                "the kernel granted a socket buffer of {granted} bytes, not the {asked} asked for, \
                 so a short stall may lose packets; allow more with `sudo sysctl -w \
                 net.core.rmem_max={asked}`"
            )
        });
        let account = &*self.account;
        let is_inexact = account.merged_arrived.is_none()
            && account.merged_read.load(Relaxed) > 0
            && account.read() > Some(0);
        let drops = is_inexact.then(|| {
            "host_drops is a lower bound, as the kernel counts a run of packets that GRO has merged \
             as one; for an exact count, give --no-gro or run with CAP_BPF"
                .into()
        });
        buffer.into_iter().chain(drops)
    }
}

/// Tells how much of it was granted.
fn set_buffer(socket: &Socket, len: usize) -> io::Result<usize> {
    // With CAP_NET_ADMIN, the host's limit does not apply.
    host::set_option(socket, (libc::SOL_SOCKET, libc::SO_RCVBUFFORCE), len as i32)
        .or_else(|_| socket.set_recv_buffer_size(len))?;
    // The other half is for the kernel's own records.
    Ok(socket.recv_buffer_size()? / 2)
}

/// Settles whose datagrams the socket gets, and who else may have its address.
fn share(socket: &Socket, link: &Link, endpoint: Endpoint, sharing: Sharing) -> io::Result<()> {
    let address = endpoint.address();
    if address.ip().is_multicast() || address.ip().is_unspecified() {
        host::confine(socket, &link.interface)?;
    }
    // Otherwise it would get whatever any socket of the host has joined. IPv6 needs Linux 4.20.
    let _ = match address.is_ipv6() {
        true => socket.set_multicast_all_v6(false),
        false => socket.set_multicast_all_v4(false),
    };
    match (sharing, address.ip().is_multicast()) {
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
