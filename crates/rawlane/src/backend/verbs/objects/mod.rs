//! The control path: libibverbs and libmlx5, loaded at run time.
//!
//! Each object holds an `Arc` of what it needs, so teardown runs from the flow rule through the
//! queue to the memory and the context. What cannot be destroyed is leaked, with all that the card
//! might still use.

#![allow(unsafe_code)]

mod card_mover;
mod completion_queue;
mod context;
mod devx;
mod events;
mod flow;
mod interleaved_mkey;
mod library;
mod loopback;
mod queue_pair;
mod registration;
mod tunings;
mod umr_queue;
mod work_queue;

pub(crate) use card_mover::CardMover;
pub(crate) use completion_queue::{CompletionQueue, CompletionSpec, Compression};
pub(crate) use context::{Cards, Context};
pub(crate) use events::Events;
pub(crate) use flow::Flow;
pub(crate) use interleaved_mkey::InterleavedMkey;
pub(crate) use library::{has_libibverbs, load_libraries};
pub(crate) use queue_pair::{QueueMemory, QueuePair};
pub(crate) use registration::{Registration, Registrations};
pub(crate) use tunings::Tunings;
pub(crate) use work_queue::{Strides, WorkQueue};

use std::any::Any;
use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;
use std::sync::{Mutex, PoisonError};

use crate::error::Error;
use crate::memory::locked_memory_limit;

/// What a queue's descriptors point to, kept until the card is known to be done with it.
#[derive(Default)]
struct Kept(Mutex<Vec<Box<dyn Any + Send>>>);

impl Kept {
    fn add(&self, memory: impl Any + Send) {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        kept.push(Box::new(memory));
    }

    fn leak(&mut self) {
        std::mem::forget(std::mem::take(self));
    }
}

/// The result of a call that returns null and sets `errno`.
fn created<T>(object: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(io::Error::last_os_error)
}

/// The result of a call that returns an error number.
pub(crate) fn succeeded(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        1.. => Err(io::Error::from_raw_os_error(status)),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(crate) fn device_error(action: &str, cause: &io::Error) -> Error {
    Error::device(format!(
        "the card refused to {action}: {cause}; `dmesg` may say why"
    ))
    .with_errno_of(cause)
}

/// The error of a call that pins memory. The kernel says ENOMEM past the limit, or EPERM if it is 0.
fn pinning_error(action: &str, cause: &io::Error) -> Error {
    let past_limit = matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::EPERM));
    let error = match locked_memory_limit() {
        Some(limit) if past_limit => Error::unavailable(format!(
            "too little locked memory to {action}: the limit is {} KiB; raise it with `ulimit -l \
             unlimited` (for good: memlock in /etc/security/limits.conf, or LimitMEMLOCK=infinity \
             in a systemd unit), or let a receiver take less with --memory and --ring",
            limit >> 10
        )),
        _ => device_error(action, cause),
    };
    error.of_pinning(cause)
}

/// The error of a call that needs CAP_NET_RAW and may pin memory.
fn privilege_error(action: &str, cause: &io::Error) -> Error {
    if cause.raw_os_error() != Some(libc::EPERM) {
        return pinning_error(action, cause);
    }
    Error::unavailable(format!(
        "CAP_NET_RAW is needed to {action}; grant it with `sudo setcap cap_net_raw+ep {}`, or run \
         as root",
        crate::host::this_program()
    ))
    .with_errno_of(cause)
}

/// The error of making a raw queue. Plain verbs has no query that tells beforehand if there are any.
fn raw_queue_error(action: &str, cause: &io::Error) -> Error {
    match cause.raw_os_error() {
        Some(libc::EINVAL | libc::EOPNOTSUPP) => Error::unavailable(format!(
            "the card refused to {action}: {cause}; check that the port is in Ethernet mode and \
             that the card has raw packet queues, which a ConnectX with only version 0 completions \
             (CQEs) lacks until its firmware is updated"
        ))
        .with_errno_of(cause),
        _ => privilege_error(action, cause),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::Kept;

    #[test]
    fn keeping_more_memory_lets_go_of_none_that_a_request_may_point_to() {
        let (kept, first) = (Kept::default(), Arc::new(()));
        kept.add(Arc::clone(&first));
        kept.add(Arc::new(()));
        assert_eq!(Arc::strong_count(&first), 2);
        drop(kept);
        assert_eq!(Arc::strong_count(&first), 1);
    }
}
