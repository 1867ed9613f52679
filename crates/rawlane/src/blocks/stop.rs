//! Stopping a receiver from another thread.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Arc, OnceLock};

use crate::error::Result;
use crate::host::{Bell, Process};

/// Stops receivers from any thread, and wakes them if they sleep. Clones are the same handle.
///
/// Take a receiver's own from [`Receiver::stop_handle`](crate::Receiver::stop_handle), or give one
/// to many with [`ReceiverBuilder::stop_on`](crate::ReceiverBuilder::stop_on).
#[derive(Debug, Clone, Default)]
pub struct StopHandle(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    is_stopped: AtomicBool,
    /// Made for the first receiver that sleeps, with that receiver's process.
    bell: OnceLock<(Bell, Process)>,
}

impl StopHandle {
    /// As [`Receiver::stop`](crate::Receiver::stop), for good. A signal handler may call it.
    pub fn stop(&self) {
        self.0.is_stopped.store(true, Relaxed);
        // Either we see a sleeper's bell, or it sees the flag.
        fence(SeqCst);
        // A forked child has a flag of its own, so its parent would never sleep again.
        let is_ours = |(_, process): &&(Bell, Process)| process.is_here();
        (self.0.bell.get().filter(is_ours)).inspect(|(bell, _)| bell.ring());
    }

    /// Whether [`stop`](Self::stop) has been called.
    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.0.is_stopped.load(Relaxed)
    }

    /// A descriptor that the stop makes readable, or `None` if it has come already.
    pub(super) fn arm(&self) -> Result<Option<BorrowedFd<'_>>> {
        if self.0.bell.get().is_none() {
            _ = self.0.bell.set((Bell::new()?, Process::here()));
        }
        fence(SeqCst);
        let bell = self.0.bell.get().filter(|_| !self.is_stopped());
        Ok(bell.map(|(bell, _)| bell.as_fd()))
    }
}
