//! The control path: libibverbs and libmlx5, loaded at run time.
//!
//! Each object holds an `Arc` of what it needs, so teardown runs from the queue pair to the memory
//! and the device. What cannot be destroyed is leaked, with all that the card might still use.

#![allow(unsafe_code)]

mod completion;
mod device;
mod flow;
mod library;
mod queue_pair;
mod sys;
#[cfg(test)]
mod tests;

pub(super) use completion::{CompletionQueue, CompletionRingMemory};
pub(super) use device::{Device, Devices, Registration};
pub(super) use flow::UdpFlow;
pub(super) use queue_pair::{Direction, QueueMemory, QueuePair};

use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;

use crate::Error;
use crate::memory::locked_memory_limit;

/// The result of a call that returns null and sets `errno`.
fn created<T>(object: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(io::Error::last_os_error)
}

/// The result of a call that returns an error number.
fn succeeded(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        1.. => Err(io::Error::from_raw_os_error(status)),
        _ => Err(io::Error::last_os_error()),
    }
}

fn device_error(action: &str, cause: &io::Error) -> Error {
    Error::device(format!(
        "the card refused to {action}: {cause}; `dmesg` may say why"
    ))
}

/// The error of a call that pins memory. The kernel says ENOMEM past the limit, or EPERM if it is 0.
fn pinning_error(action: &str, cause: &io::Error) -> Error {
    let past_limit = matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::EPERM));
    match locked_memory_limit() {
        Some(limit) if past_limit => Error::unavailable(format!(
            "too little locked memory to {action}: the limit is {} KiB; raise it with `ulimit -l \
             unlimited` (for good: memlock in /etc/security/limits.conf, or LimitMEMLOCK=infinity \
             in a systemd unit), or let a receiver take less with --memory and --ring",
            limit >> 10
        )),
        _ => device_error(action, cause),
    }
}

/// The error of a call that needs CAP_NET_RAW and may pin memory.
fn privilege_error(action: &str, cause: &io::Error) -> Error {
    if cause.raw_os_error() != Some(libc::EPERM) {
        return pinning_error(action, cause);
    }
    let program = std::env::current_exe().unwrap_or_else(|_| "PROGRAM".into());
    Error::unavailable(format!(
        "CAP_NET_RAW is needed to {action}; grant it with `sudo setcap cap_net_raw+ep {}`, or run \
         as root",
        program.display()
    ))
}
