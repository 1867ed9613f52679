//! Datagrams that the user has fetched, as one more leg of a stream.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::error::{Error, Result};
use crate::host::Bell;
use crate::wire::MAX_DATAGRAM;

const MOST_WAITING: usize = 1 << 16;

/// Feeds a receiver packets that you have asked their sender for again. It works from any thread, and
/// from inside [`on_gap_event`](crate::ReceiverBuilder::on_gap_event). Clones are the same handle.
#[derive(Debug, Clone)]
pub struct Retransmissions(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    waiting: Mutex<Vec<Box<[u8]>>>,
    has_any: AtomicBool,
    /// Made when the user first takes a handle.
    bell: OnceLock<Bell>,
}

impl Retransmissions {
    pub(super) fn new() -> Self {
        Self(Arc::default())
    }

    pub(super) fn for_user(&self) -> Result<Self> {
        if self.0.bell.get().is_none() {
            _ = self.0.bell.set(Bell::new()?);
        }
        Ok(self.clone())
    }

    /// Takes a UDP payload in the stream's format, and wakes the receiver. It is placed if its keys
    /// are still waited for, and is otherwise a duplicate or late. It never starts a new count.
    pub fn push(&self, datagram: &[u8]) -> Result<()> {
        let mut waiting = self.waiting();
        if datagram.len() > MAX_DATAGRAM {
            return Err(Error::invalid(format!(
                "{} bytes are more than a datagram has; push one packet at a time",
                datagram.len()
            )));
        } else if waiting.len() >= MOST_WAITING {
            return Err(Error::invalid(format!(
                "{MOST_WAITING} retransmissions are waiting; call the receiver so that it takes them"
            )));
        }
        waiting.push(datagram.into());
        self.0.has_any.store(true, Relaxed);
        self.0.bell.get().inspect(|bell| bell.ring());
        Ok(())
    }

    #[inline]
    pub(super) fn has_any(&self) -> bool {
        self.0.has_any.load(Relaxed)
    }

    pub(super) fn take(&self) -> Vec<Box<[u8]>> {
        let mut waiting = self.waiting();
        self.0.has_any.store(false, Relaxed);
        self.0.bell.get().inspect(|bell| bell.silence());
        std::mem::take(&mut waiting)
    }

    /// It is readable while some are waiting.
    pub(super) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.0.bell.get().map(Bell::as_fd)
    }

    fn waiting(&self) -> MutexGuard<'_, Vec<Box<[u8]>>> {
        self.0
            .waiting
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
