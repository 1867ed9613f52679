//! The calls that socket2 lacks.

#![allow(unsafe_code)]

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use socket2::{Domain, Protocol, SockAddr, SockAddrStorage, Socket, Type};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `struct group_source_req` (RFC 3678), from types that safe code can fill.
#[repr(C)]
struct GroupSourceRequest {
    interface_index: u32,
    group: SockAddrStorage,
    source: SockAddrStorage,
}

const _: () = assert!(size_of::<GroupSourceRequest>() == size_of::<libc::group_source_req>());

/// Joins `group` for the packets of `source` alone. Both are of the socket's family.
pub(super) fn join_source_group(
    socket: &Socket,
    group: IpAddr,
    source: IpAddr,
    interface_index: u32,
) -> io::Result<()> {
    let storage = |ip| SockAddr::from(SocketAddr::new(ip, 0)).as_storage();
    let request = GroupSourceRequest {
        interface_index,
        group: storage(group),
        source: storage(source),
    };
    let level = match group {
        IpAddr::V4(_) => libc::IPPROTO_IP,
        IpAddr::V6(_) => libc::IPPROTO_IPV6,
    };
    // SAFETY: the socket is open, and the kernel only reads `request`, whose size it is told.
    let status = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            level,
            libc::MCAST_JOIN_SOURCE_GROUP,
            (&raw const request).cast(),
            size_of_val(&request) as libc::socklen_t,
        )
    };
    match status {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Sleeps until one of the descriptors can be read, a signal comes, or the time is up.
pub(crate) fn wait_until_readable<const N: usize>(
    descriptors: [Option<BorrowedFd<'_>>; N],
    timeout: Duration,
) {
    let mut watched = descriptors.map(|descriptor| libc::pollfd {
        // The kernel passes over a negative one.
        fd: descriptor.map_or(-1, |descriptor| descriptor.as_raw_fd()),
        events: libc::POLLIN,
        revents: 0,
    });
    let timeout = libc::timespec {
        tv_sec: timeout.as_secs().min(3600) as _,
        tv_nsec: timeout.subsec_nanos().into(),
    };
    // SAFETY: the arguments are `N` valid `pollfd`s, a valid time and no signal mask.
    unsafe { libc::ppoll(watched.as_mut_ptr(), N as _, &timeout, std::ptr::null()) };
}

/// Asks a driver for one of ethtool's values: up to eight numbers.
pub(super) fn ethtool(interface: &str, command: u32) -> io::Result<[u32; 8]> {
    let mut words = [command, 0, 0, 0, 0, 0, 0, 0, 0];
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_data: words.as_mut_ptr().cast(),
        },
    };
    let name = request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut();
    name.zip(interface.bytes())
        .for_each(|(place, byte)| *place = byte as _);
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    // SAFETY: the name ends in a zero, and our commands' answers fit `words`.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request) } {
        0 => Ok(std::array::from_fn(|index| words[index + 1])),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Sets an option, given by its level and name, whose value holds no address.
pub(crate) fn set_option<T: IntoBytes + Immutable>(
    socket: impl AsFd,
    (level, name): (i32, i32),
    value: T,
) -> io::Result<()> {
    let (fd, len) = (
        socket.as_fd().as_raw_fd(),
        size_of::<T>() as libc::socklen_t,
    );
    // SAFETY: the kernel only reads the value, whose size it is told.
    match unsafe { libc::setsockopt(fd, level, name, (&raw const value).cast(), len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// What an older kernel leaves out stays zero.
pub(crate) fn option<T: FromBytes>(socket: impl AsFd, (level, name): (i32, i32)) -> io::Result<T> {
    let (mut value, mut len) = (T::new_zeroed(), size_of::<T>() as libc::socklen_t);
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the kernel writes at most `len` bytes, and any bytes make a `T`.
    match unsafe { libc::getsockopt(fd, level, name, (&raw mut value).cast(), &mut len) } {
        0 => Ok(value),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A socket that does not block, and gets a message for every change of an interface.
pub(super) fn subscribe_to_links() -> io::Result<Socket> {
    let (domain, protocol) = (
        Domain::from(libc::AF_NETLINK),
        Protocol::from(libc::NETLINK_ROUTE),
    );
    let socket = Socket::new(domain, Type::DGRAM.nonblocking(), Some(protocol))?;
    // SAFETY: it is numbers, for which zero is a value.
    let mut address: libc::sockaddr_nl = unsafe { std::mem::zeroed() };
    (address.nl_family, address.nl_groups) = (libc::AF_NETLINK as _, libc::RTMGRP_LINK as _);
    let len = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the kernel only reads the address, whose size it is told.
    match unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), len) } {
        0 => Ok(socket),
        _ => Err(io::Error::last_os_error()),
    }
}
