//! One descriptor that is readable when any of many needs attention.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use arrayvec::ArrayVec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::error::{Error, Result};

/// One for each of a stream's legs, and a few of the receiver's own.
const MOST_DESCRIPTORS: usize = 72;

/// What a receiver sleeps on.
pub(crate) type Descriptors<'a> = ArrayVec<BorrowedFd<'a>, MOST_DESCRIPTORS>;

pub(crate) struct Poller {
    epoll: OwnedFd,
    /// The tokens that have not been taken, last first.
    ready: Vec<usize>,
}

impl Poller {
    /// The most that the kernel names at a time.
    pub(crate) const EVENTS: usize = 64;

    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            epoll: epoll::create(CreateFlags::CLOEXEC).map_err(failure)?,
            ready: Vec::with_capacity(Self::EVENTS),
        })
    }

    /// Ready for as long as it has something to read.
    pub(crate) fn watch_reading(&self, watched: impl AsFd, token: usize) -> Result<()> {
        let token = EventData::new_u64(token as u64);
        epoll::add(&self.epoll, watched, token, EventFlags::IN).map_err(failure)
    }

    /// Likewise, where it may be watched already and nobody asks for tokens.
    pub(crate) fn watch_also(&self, watched: impl AsFd) -> Result<()> {
        match epoll::add(&self.epoll, watched, EventData::new_u64(0), EventFlags::IN) {
            Err(Errno::EXIST) => Ok(()),
            outcome => outcome.map_err(failure),
        }
    }

    /// Ready when it gets room to write, until that is [cleared](Self::clear).
    pub(crate) fn watch_room(&self, watched: impl AsFd) -> Result<()> {
        let flags = EventFlags::OUT | EventFlags::ET;
        epoll::add(&self.epoll, watched, EventData::new_u64(0), flags).map_err(failure)
    }

    pub(crate) fn forget(&self, watched: impl AsFd) {
        // It fails only for one that is not watched.
        let _ = epoll::delete(&self.epoll, watched);
    }

    /// The token of one that was ready when the kernel was last asked. It asks again only if
    /// `may_ask` is set, and clears that.
    #[inline]
    pub(crate) fn next_ready(&mut self, may_ask: &mut bool) -> Option<usize> {
        if self.ready.is_empty() && std::mem::take(may_ask) {
            self.clear();
        }
        self.ready.pop()
    }

    /// Takes the kernel's list of those that are ready.
    pub(crate) fn clear(&mut self) {
        self.ready.clear();
        let (mut events, now) = ([MaybeUninit::uninit(); Self::EVENTS], Timespec::default());
        if let Ok((events, _)) = epoll::wait(&self.epoll, &mut events, Some(&now)) {
            let tokens = events.iter().map(|event| { event.data }.u64() as usize);
            self.ready.extend(tokens.rev());
        }
    }

    /// Sleeps until one is ready, a signal comes, or the time is up.
    pub(crate) fn wait(&self, timeout: Duration) {
        wait_until_readable([Some(self.as_fd())], timeout);
    }
}

/// Sleeps until a descriptor can be read, a signal comes, or the time is up. Tells which can be.
pub(crate) fn wait_until_readable<const N: usize>(
    descriptors: [Option<BorrowedFd<'_>>; N],
    timeout: Duration,
) -> [bool; N] {
    let timeout = timespec(timeout);
    let Some(&any) = descriptors.iter().flatten().next() else {
        let _ = poll(&mut [], Some(&timeout));
        return [false; N];
    };
    // Watching one twice does no harm, and needs no list of another length.
    let mut watched =
        descriptors.map(|one| PollFd::from_borrowed_fd(one.unwrap_or(any), PollFlags::IN));
    let _ = poll(&mut watched, Some(&timeout));
    std::array::from_fn(|nth| descriptors[nth].is_some() && !watched[nth].revents().is_empty())
}

/// Likewise for a list, without telling which.
pub(crate) fn wait_for_any(descriptors: &Descriptors<'_>, timeout: Duration) {
    let watched = (descriptors.iter()).map(|&one| PollFd::from_borrowed_fd(one, PollFlags::IN));
    let mut watched: ArrayVec<_, MOST_DESCRIPTORS> = watched.collect();
    let _ = poll(&mut watched, Some(&timespec(timeout)));
}

fn timespec(timeout: Duration) -> Timespec {
    Timespec {
        tv_sec: timeout.as_secs().min(3600) as _,
        tv_nsec: timeout.subsec_nanos().into(),
    }
}

fn failure(cause: Errno) -> Error {
    Error::io("watch descriptors", cause.into())
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
