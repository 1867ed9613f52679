//! The calls that socket2 and rustix lack.

#![allow(unsafe_code)]

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use socket2::{Domain, SockAddr, SockAddrStorage, Socket, Type};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `struct group_source_req` (RFC 3678), from types that safe code can fill.
#[repr(C)]
struct GroupSourceRequest {
    interface_index: u32,
    group: SockAddrStorage,
    source: SockAddrStorage,
}

const _: () = assert!(size_of::<GroupSourceRequest>() == size_of::<libc::group_source_req>());

pub(super) fn timer() -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer.
    match unsafe { libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new.
        timer => Ok(unsafe { OwnedFd::from_raw_fd(timer) }),
    }
}

/// Zero turns it off.
pub(super) fn set_timer(timer: &OwnedFd, after: Duration) -> io::Result<()> {
    // SAFETY: it holds only numbers.
    let mut setting: libc::itimerspec = unsafe { std::mem::zeroed() };
    setting.it_value.tv_sec = after.as_secs() as _;
    setting.it_value.tv_nsec = after.subsec_nanos().into();
    // SAFETY: the setting lives through the call, and the old one is not asked for.
    match unsafe { libc::timerfd_settime(timer.as_raw_fd(), 0, &setting, std::ptr::null_mut()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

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

/// Asks a driver for one of ethtool's values, and gives its first eight numbers.
pub(super) fn ethtool(interface: &str, command: u32) -> io::Result<[u32; 8]> {
    // `struct ethtool_drvinfo` is the longest answer.
    let mut words = [0; 49];
    words[0] = command;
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

/// Ties a packet socket to one interface, of which it sees all frames or none.
pub(super) fn bind_to_frames(
    socket: &Socket,
    interface_index: u32,
    sees_all: bool,
) -> io::Result<()> {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_ALL as u16 * u16::from(sees_all)).to_be(),
        sll_ifindex: interface_index as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let len = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the kernel only reads the address, whose size it is told.
    match unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), len) } {
        0 => Ok(()),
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

/// Runs `work` with every signal blocked. A thread that it starts stays so, and leaves the signals
/// to the program's own threads.
pub(super) fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: a set of signals is numbers, and each call gets a place for its answer.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}
