//! Descriptors that wake a sleeper: at another thread's word, or at a time.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};

use super::ffi;
use crate::error::{Error, Result};

/// Readable from when it is rung until it is silenced.
#[derive(Debug)]
pub(crate) struct Bell(OwnedFd);

impl Bell {
    pub(crate) fn new() -> Result<Self> {
        let made = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        made.map(Self)
            .map_err(|cause| Error::io("make a descriptor to wake on", cause.into()))
    }

    pub(crate) fn ring(&self) {
        // It fails only if it is ringing already.
        let _ = rustix::io::write(&self.0, &1_u64.to_ne_bytes());
    }

    pub(crate) fn silence(&self) {
        // It fails only if it is silent already.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Readable from the time that was set until it is set again.
#[derive(Debug)]
pub(crate) struct Alarm(OwnedFd);

impl Alarm {
    pub(crate) fn new() -> Result<Self> {
        (ffi::timer().map(Self)).map_err(|cause| Error::io("make a timer", cause))
    }

    /// `None` turns it off.
    pub(crate) fn set(&self, after: Option<Duration>) -> Result<()> {
        let bounded =
            |after: Duration| after.clamp(Duration::from_nanos(1), Duration::from_secs(3600));
        ffi::set_timer(&self.0, after.map_or(Duration::ZERO, bounded))
            .map_err(|cause| Error::io("set a timer", cause))
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
