//! An anonymous mapping.

use std::ptr::NonNull;
use std::{io, ptr};

use crate::{Error, Result};

/// Zeroed, page-aligned memory. It hands out only pointers; its users divide it between them.
#[derive(Debug)]
pub(crate) struct Region {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the mapping belongs to no thread, and `Region` itself never touches its bytes.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    pub(crate) fn new(len: usize) -> Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping at an address of the kernel's choice replaces nothing.
        let mapped = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, -1, 0) };
        let Some(start) = NonNull::new(mapped.cast()).filter(|_| mapped != libc::MAP_FAILED) else {
            return Err(Error::unavailable(format!(
                "cannot allocate {} MiB of packet memory: {}; ask for less with --memory, --window \
                 or --ring",
                len.div_ceil(1 << 20),
                io::Error::last_os_error()
            )));
        };
        // Huge pages spare TLB misses. They are optional, so a refusal is of no interest.
        // SAFETY: the advice covers just our mapping and does not change its contents.
        unsafe { libc::madvise(mapped, len, libc::MADV_HUGEPAGE) };
        Ok(Self { start, len })
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The address of `len` bytes at `offset`, which must lie inside the region.
    #[inline]
    pub(crate) fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset);
        self.start.as_ptr().wrapping_add(offset)
    }

    pub(crate) fn contains(&self, address: *const u8) -> bool {
        address.addr().wrapping_sub(self.start.as_ptr().addr()) < self.len
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: every holder of a part keeps the region alive, so none is left.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// How many bytes this process may lock, or `None` for any number.
pub(crate) fn locked_memory_limit() -> Option<u64> {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: libc::RLIM_INFINITY,
    };
    // SAFETY: `limit` is a valid place for the answer.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}
