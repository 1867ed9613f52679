//! Memory with a fixed address: a mapping, bytes that the user has handed over, or a device's.

use std::ffi::{c_int, c_ulong};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::{io, ptr};

use rustix::fs::{self, MemfdFlags, SealFlags};

use super::device::OnDevice;
use super::limit;
use crate::error::{Error, Result};

const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;
const HUGE_PAGE: usize = 2 << 20;

/// It hands out only pointers; its users divide it between them.
#[derive(Debug)]
pub(crate) struct Region {
    start: *mut u8,
    len: usize,
    /// The bytes that are mapped before and after it, to align it. They are never touched.
    padding: [usize; 2],
    /// Where the bytes are not our mapping. It has lent them, so it is not touched until dropped.
    owner: Option<*mut dyn Send>,
    file: Option<OwnedFd>,
    is_writable: bool,
    /// With this, its pointers are only addresses, and must not be followed.
    on_device: Option<Box<OnDevice>>,
}

// SAFETY: a mapping belongs to no thread, an owner is `Send` and never shared, and `Region` itself
// never touches the bytes.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// Zeroed, and aligned to a page, or to a huge page if it is as large.
    pub(crate) fn new(len: usize) -> Result<Self> {
        Self::map(len, READ_WRITE, None).map_err(|cause| shortage(len, cause))
    }

    /// Likewise, in a [file](Self::file) that other processes can map, but neither write nor resize.
    pub(crate) fn shareable(len: usize) -> Result<Self> {
        // A file may have any size, so this has the kernel refuse what it could never supply.
        drop(Self::new(len)?);
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let make = || {
            let file = fs::memfd_create("rawlane", flags)?;
            fs::ftruncate(&file, len as u64)?;
            Self::map(len, READ_WRITE, Some(file))
        };
        let region = make().map_err(|cause| shortage(len, cause))?;
        let seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::FUTURE_WRITE | SealFlags::SEAL;
        match region.file().map(|file| fs::fcntl_add_seals(file, seals)) {
            Some(Err(cause)) => Err(Error::unavailable(format!(
                "cannot seal memory to share it: {cause}; that needs Linux 5.1 or later"
            ))
            .with_errno_of(&cause.into())),
            _ => Ok(region),
        }
    }

    /// Another, which is shareable if this one is.
    pub(crate) fn another(&self, len: usize) -> Result<Self> {
        match self.file {
            Some(_) => Self::shareable(len),
            None => Self::new(len),
        }
    }

    /// Another process's shareable region. It must only be read.
    pub(crate) fn of_file(file: OwnedFd) -> Result<Self> {
        let map = || {
            // Reading past the end of a file that has shrunk would raise SIGBUS.
            if !fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK) {
                return Err(io::Error::other("it is not sealed"));
            }
            let len = fs::fstat(&file)?.st_size as usize;
            Self::map(len, libc::PROT_READ, Some(file))
        };
        map().map_err(|cause| Error::io("map the shared memory", cause))
    }

    fn map(len: usize, access: c_int, file: Option<OwnedFd>) -> io::Result<Self> {
        let (flags, fd) = match &file {
            Some(file) => (libc::MAP_SHARED, file.as_raw_fd()),
            None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1),
        };
        // Where a file can have huge pages, the kernel aligns its mapping unasked.
        let slack = if file.is_none() && len >= HUGE_PAGE {
            HUGE_PAGE
        } else {
            0
        };
        let mapped_len = len.saturating_add(slack);
        // SAFETY: a new mapping at an address of the kernel's choice replaces nothing.
        let mapped = unsafe { libc::mmap(ptr::null_mut(), mapped_len, access, flags, fd, 0) };
        if mapped == libc::MAP_FAILED {
            return Err(limit::blame_limit(io::Error::last_os_error()));
        }
        let before = mapped.addr().next_multiple_of(slack.max(1)) - mapped.addr();
        let start = mapped.wrapping_byte_add(before);
        // Huge pages spare TLB misses. They are optional, so a refusal is of no interest.
        // SAFETY: the advice covers just our mapping and does not change its contents.
        unsafe { libc::madvise(start, len, libc::MADV_HUGEPAGE) };
        let region = Self {
            start: start.cast(),
            len,
            padding: [before, slack - before],
            owner: None,
            file,
            is_writable: access == READ_WRITE,
            on_device: None,
        };
        limit::check_room().map(|()| region)
    }

    pub(crate) fn file(&self) -> Option<BorrowedFd<'_>> {
        self.file.as_ref().map(OwnedFd::as_fd)
    }

    /// Bytes that must only be read.
    pub(crate) fn of_shared<T: AsRef<[u8]> + Send + 'static>(owner: T) -> Self {
        Self::lent_by(owner, false, |owner| T::as_ref(owner).into())
    }

    pub(crate) fn of_exclusive<T: AsMut<[u8]> + Send + 'static>(owner: T) -> Self {
        Self::lent_by(owner, true, |owner| T::as_mut(owner).into())
    }

    pub(super) fn of_device(
        address: u64,
        len: usize,
        part: OnDevice,
        owner: Box<dyn Send>,
    ) -> Self {
        Self {
            start: ptr::without_provenance_mut(address as usize),
            len,
            padding: [0; 2],
            owner: Some(Box::into_raw(owner)),
            file: None,
            is_writable: true,
            on_device: Some(Box::new(part)),
        }
    }

    #[inline]
    pub(crate) fn on_device(&self) -> Option<&OnDevice> {
        self.on_device.as_deref()
    }

    /// The owner is asked once, at its final address, so the loan holds whatever else it would say.
    fn lent_by<T: Send + 'static>(
        owner: T,
        is_writable: bool,
        lend: fn(&mut T) -> NonNull<[u8]>,
    ) -> Self {
        let owner = Box::into_raw(Box::new(owner));
        // Made first, so that the owner is dropped if it panics.
        let mut region = Self {
            start: ptr::dangling_mut(),
            len: 0,
            padding: [0; 2],
            owner: Some(owner),
            file: None,
            is_writable,
            on_device: None,
        };
        // SAFETY: the box is new, and nothing else reaches it until the region is dropped.
        let bytes = lend(unsafe { &mut *owner });
        (region.start, region.len) = (bytes.as_ptr().cast(), bytes.len());
        region
    }

    /// Has the kernel take its pages from a card's NUMA node while that has any. The user's own
    /// memory is left alone, and so is all under a policy of the user's, as from `numactl`.
    pub(crate) fn prefer_node(&self, node: Option<u16>) {
        /// From linux/mempolicy.h: also move the pages that have been touched.
        const MOVE: c_ulong = 1 << 1;
        let Some(node) = node.filter(|_| self.owner.is_none() && !has_memory_policy()) else {
            return;
        };
        let (word, bit) = (
            u32::from(node) / c_ulong::BITS,
            u32::from(node) % c_ulong::BITS,
        );
        let mut nodes: Vec<c_ulong> = vec![0; word as usize];
        nodes.push(1 << bit);
        // The kernel reads one bit fewer than it is told.
        let bits = nodes.len() * c_ulong::BITS as usize + 1;
        let (start, mode) = (self.start, libc::MPOL_PREFERRED as c_ulong);
        // Any memory works, so a refusal, as in a container, is of no interest.
        // SAFETY: the policy covers just our mapping and does not change its contents.
        unsafe {
            libc::syscall(
                libc::SYS_mbind,
                start,
                self.len,
                mode,
                nodes.as_ptr(),
                bits,
                MOVE,
            )
        };
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.is_writable
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The address of `len` bytes at `offset`, which must lie inside the region.
    #[inline]
    pub(crate) fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset);
        self.start.wrapping_add(offset)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let [before, after] = self.padding;
        // SAFETY: every holder of a part keeps the region alive, so none is left.
        unsafe {
            match self.owner {
                Some(owner) => drop(Box::from_raw(owner)),
                None => _ = libc::munmap(self.start.sub(before).cast(), before + self.len + after),
            }
        }
    }
}

fn shortage(len: usize, cause: io::Error) -> Error {
    Error::unavailable(format!(
        "cannot allocate {} MiB of packet memory: {cause}; ask for less with --memory, --window or \
         --ring",
        len.div_ceil(1 << 20)
    ))
    .with_errno_of(&cause)
}

fn has_memory_policy() -> bool {
    let (mut mode, none) = (libc::MPOL_DEFAULT, 0_usize);
    // SAFETY: `mode` is a valid place for the answer, and nothing else is asked for.
    unsafe {
        libc::syscall(
            libc::SYS_get_mempolicy,
            &raw mut mode,
            none,
            none,
            none,
            none,
        )
    };
    mode != libc::MPOL_DEFAULT
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_region_starts_on_a_huge_page_and_is_whole() {
        for len in [HUGE_PAGE, HUGE_PAGE + 1, 3 * HUGE_PAGE - 4096] {
            let region = Region::new(len).unwrap();
            assert_eq!((region.at(0, 0).addr() % HUGE_PAGE, region.len()), (0, len));
            // SAFETY: the byte is in the region, which nothing else uses.
            assert_eq!(unsafe { region.at(len - 1, 1).replace(1) }, 0);
        }
    }
}
