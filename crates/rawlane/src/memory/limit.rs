//! Living under `ulimit -v`.
//!
//! Rust ends the process when a small allocation fails. So each large one, which can be refused,
//! must leave room for all the small ones.

use std::io;

use rustix::process::{Resource, getrlimit};

/// For the lists of a report, the packets that wait for their place, and a capture's fragments.
const ROOM: usize = 64 << 20;

fn address_space() -> Option<u64> {
    getrlimit(Resource::As).current
}

/// Call it after a large allocation, and before starting a thread.
#[doc(hidden)]
pub fn check_room() -> io::Result<()> {
    let Some(limit) = address_space() else {
        return Ok(());
    };
    let mut room = Vec::<u8>::new();
    let reserved = room.try_reserve_exact(ROOM);
    std::hint::black_box(room);
    reserved.map_err(|_| limit_reached(limit))
}

fn limit_reached(limit: u64) -> io::Error {
    let (kind, limit) = (io::ErrorKind::OutOfMemory, limit >> 20);
    io::Error::new(kind, format!("`ulimit -v` allows only {limit} MiB"))
}

/// Names the limit, if there is one that may be why a large allocation has failed.
pub(super) fn blame_limit(cause: io::Error) -> io::Error {
    let limit = address_space().filter(|_| cause.kind() == io::ErrorKind::OutOfMemory);
    limit.map_or(cause, limit_reached)
}

/// For a program's start. Otherwise glibc takes 64 MiB of addresses for each thread's own heap, at
/// a time of its choosing.
#[doc(hidden)]
pub fn share_heap_if_limited() {
    #[cfg(target_env = "gnu")]
    if address_space().is_some() {
        // SAFETY: it takes no address, and only changes where later allocations go.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}
