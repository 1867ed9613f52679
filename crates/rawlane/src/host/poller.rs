//! One descriptor that is readable when any of many needs attention.

#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use super::wait_until_readable;
use crate::error::{Error, Result};

const EVENTS: usize = 64;

pub(crate) struct Poller {
    epoll: OwnedFd,
    events: Box<[libc::epoll_event; EVENTS]>,
    unread: Range<usize>,
}

impl Poller {
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: it takes no address.
        let fd = unsafe { libc::epoll_create1(libc::EPOLL_CLOEXEC) };
        if fd < 0 {
            return Err(failure());
        }
        Ok(Self {
            // SAFETY: the descriptor is new.
            epoll: unsafe { OwnedFd::from_raw_fd(fd) },
            events: Box::new([libc::epoll_event { events: 0, u64: 0 }; EVENTS]),
            unread: 0..0,
        })
    }

    fn change(&self, change: i32, watched: impl AsFd, events: i32, token: usize) -> Result<()> {
        let mut event = libc::epoll_event {
            events: events as u32,
            u64: token as u64,
        };
        let (epoll, watched) = (self.epoll.as_raw_fd(), watched.as_fd().as_raw_fd());
        // SAFETY: the kernel only reads the event.
        match unsafe { libc::epoll_ctl(epoll, change, watched, &mut event) } {
            0 => Ok(()),
            _ => Err(failure()),
        }
    }

    /// Ready for as long as it has something to read.
    pub(crate) fn watch_reading(&self, watched: impl AsFd, token: usize) -> Result<()> {
        self.change(libc::EPOLL_CTL_ADD, watched, libc::EPOLLIN, token)
    }

    /// Ready when it gets room to write, until that is [cleared](Self::clear).
    pub(crate) fn watch_room(&self, watched: impl AsFd) -> Result<()> {
        self.change(
            libc::EPOLL_CTL_ADD,
            watched,
            libc::EPOLLOUT | libc::EPOLLET,
            0,
        )
    }

    pub(crate) fn forget(&self, watched: impl AsFd) {
        // It fails only for one that is not watched.
        let _ = self.change(libc::EPOLL_CTL_DEL, watched, 0, 0);
    }

    /// The token of one that was ready when the kernel was last asked. It asks again only if
    /// `may_ask` is set, and clears that.
    #[inline]
    pub(crate) fn next_ready(&mut self, may_ask: &mut bool) -> Option<usize> {
        if self.unread.is_empty() && std::mem::take(may_ask) {
            self.clear();
        }
        Some(self.events[self.unread.next()?].u64 as usize)
    }

    /// Takes the kernel's list of those that are ready.
    pub(crate) fn clear(&mut self) {
        let (epoll, events) = (self.epoll.as_raw_fd(), self.events.as_mut_ptr());
        // SAFETY: there is room for so many events.
        let count = unsafe { libc::epoll_wait(epoll, events, EVENTS as i32, 0) };
        self.unread = 0..count.max(0) as usize;
    }

    /// Sleeps until one is ready, a signal comes, or the time is up.
    pub(crate) fn wait(&self, timeout: Duration) {
        wait_until_readable([Some(self.as_fd())], timeout);
    }
}

fn failure() -> Error {
    Error::io("watch sockets", io::Error::last_os_error())
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
