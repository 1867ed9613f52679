//! A descriptor that is readable for as long as it is told to be.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{EventfdFlags, eventfd};

pub struct Bell {
    descriptor: OwnedFd,
    is_ringing: bool,
}

impl Bell {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            descriptor: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            is_ringing: false,
        })
    }

    /// Only a change costs a system call. Neither call can fail while the count is 0 or 1.
    pub fn set(&mut self, rings: bool) {
        let _ = match (std::mem::replace(&mut self.is_ringing, rings), rings) {
            (false, true) => rustix::io::write(&self.descriptor, &1_u64.to_ne_bytes()),
            (true, false) => rustix::io::read(&self.descriptor, &mut [0; 8]),
            _ => return,
        };
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
