//! Following one interface's link, from the kernel's announcements.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use netlink_packet_route::link::{LinkFlags, LinkHeader};
use rustix::net::netlink::SocketAddrNetlink;
use socket2::{Domain, Protocol, Socket, Type};

use super::{Interface, Interfaces};
use crate::error::{Error, Result};

const POLL_EVERY: Duration = Duration::from_millis(1);
const NETLINK_HEADER_LEN: usize = 16;

pub(crate) struct LinkWatch {
    socket: Socket,
    interface: Interface,
    is_up: bool,
    is_removed: bool,
    falls: u64,
    last_read: Instant,
}

impl LinkWatch {
    pub(crate) fn new(interface: &Interface) -> Result<Self> {
        let socket = subscribe();
        Ok(Self {
            socket: socket.map_err(|cause| Error::io("watch the network interfaces", cause))?,
            interface: interface.clone(),
            is_up: interface.is_link_up(),
            is_removed: false,
            falls: 0,
            last_read: Instant::now(),
        })
    }

    #[inline]
    pub(crate) fn is_up(&self) -> bool {
        self.is_up
    }

    /// How often it has gone down.
    #[inline]
    pub(crate) fn falls(&self) -> u64 {
        self.falls
    }

    /// As of the news that has been read. One that is made again under its name is another: it has
    /// none of our memberships, sockets or filters.
    pub(crate) fn check_present(&self) -> Result<()> {
        match self.is_removed {
            false => Ok(()),
            true => Err(Error::device(format!(
                "the interface {} has been removed; start again when it is back",
                self.interface.name
            ))),
        }
    }

    /// Reads the news, at most once a millisecond.
    #[inline]
    pub(crate) fn poll_events(&mut self) {
        if self.last_read.elapsed() >= POLL_EVERY {
            self.read_news();
        }
    }

    pub(crate) fn read_news(&mut self) {
        self.last_read = Instant::now();
        // The rest of each message is cut off.
        let mut message = [0; 2 * NETLINK_HEADER_LEN];
        loop {
            let is_up = match self.socket.read(&mut message) {
                Ok(_) => match LinkHeader::parse(&message[NETLINK_HEADER_LEN..]) {
                    Ok(link) if link.index == self.interface.index => {
                        // A bridge says the same of a port that leaves it, but under its own family.
                        self.is_removed |= message[4..6] == libc::RTM_DELLINK.to_ne_bytes()
                            && i32::from(message[NETLINK_HEADER_LEN]) == libc::AF_UNSPEC;
                        link.flags.contains(LinkFlags::Up | LinkFlags::LowerUp)
                    }
                    _ => continue,
                },
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {
                    // Some news was lost, so what is left of it is older than the truth.
                    while self.socket.read(&mut message).is_ok() {}
                    let is_it = |one: &Interface| one.index == self.interface.index;
                    self.is_removed |= !self.interface.is_any()
                        && Interfaces::list().is_ok_and(|now| !now.all().iter().any(is_it));
                    self.interface.is_link_up()
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(_) => return,
            };
            self.falls += u64::from(self.is_up && !is_up);
            self.is_up = is_up;
        }
    }
}

/// A socket that does not block, and gets a message for every change of an interface.
fn subscribe() -> io::Result<Socket> {
    let (domain, protocol) = (
        Domain::from(libc::AF_NETLINK),
        Protocol::from(libc::NETLINK_ROUTE),
    );
    let socket = Socket::new(domain, Type::DGRAM.nonblocking(), Some(protocol))?;
    rustix::net::bind(
        &socket,
        &SocketAddrNetlink::new(0, libc::RTMGRP_LINK as u32),
    )?;
    Ok(socket)
}

impl AsFd for LinkWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
