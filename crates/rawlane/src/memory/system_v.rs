//! System V shared memory and semaphores that another program has made.

use std::ffi::{c_int, c_short};
use std::io;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use super::Region;
use crate::error::{Error, Result};

fn checked(outcome: c_int) -> io::Result<c_int> {
    match outcome {
        0.. => Ok(outcome),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(crate) fn page_len() -> usize {
    // SAFETY: it only reads a constant of the system.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct SharedSegment {
    id: c_int,
    pub len: usize,
}

impl SharedSegment {
    pub(crate) fn find(key: u32) -> io::Result<Self> {
        // SAFETY: the structure is plain numbers, and a valid place for the answer.
        unsafe {
            let id = checked(libc::shmget(key as libc::key_t, 0, 0o600))?;
            let mut status: libc::shmid_ds = std::mem::zeroed();
            checked(libc::shmctl(id, libc::IPC_STAT, &raw mut status))?;
            let len = status.shm_segsz;
            Ok(Self { id, len })
        }
    }

    /// A region of `len` bytes that starts with these segments, `stride` apart, and is private
    /// after them. Unmapping it detaches them.
    pub(super) fn side_by_side(segments: &[Self], stride: usize, len: usize) -> Result<Region> {
        let region = Region::new(len)?;
        for (index, segment) in segments.iter().enumerate() {
            assert!(segment.len <= stride && stride.is_multiple_of(page_len()));
            let place = region.at(index * stride, stride);
            // SAFETY: it replaces only pages of the region, which is new and which nothing else uses.
            let attached = unsafe { libc::shmat(segment.id, place.cast(), libc::SHM_REMAP) };
            if attached != place.cast() {
                let cause = io::Error::last_os_error();
                return Err(Error::io("attach the ring's shared memory", cause));
            }
        }
        Ok(region)
    }
}

/// A segment of numbers that other processes read and write too.
#[derive(Debug)]
pub(crate) struct SharedNumbers(Region);

impl SharedNumbers {
    pub(crate) fn attach(segment: SharedSegment) -> Result<Self> {
        let len = segment.len.next_multiple_of(page_len());
        SharedSegment::side_by_side(&[segment], len, len).map(Self)
    }

    fn place<T>(&self, offset: usize) -> *mut T {
        assert!(offset.is_multiple_of(size_of::<T>()));
        self.0.at(offset, size_of::<T>()).cast()
    }

    pub(crate) fn u8(&self, offset: usize) -> &AtomicU8 {
        // SAFETY: the place is aligned, stays mapped, and is only ever reached as an atomic.
        unsafe { AtomicU8::from_ptr(self.place(offset)) }
    }

    pub(crate) fn u32(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: as in `u8`.
        unsafe { AtomicU32::from_ptr(self.place(offset)) }
    }

    pub(crate) fn u64(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: as in `u8`.
        unsafe { AtomicU64::from_ptr(self.place(offset)) }
    }
}

/// A set of semaphores. No call waits, and each orders the memory accesses around it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Semaphores(c_int);

impl Semaphores {
    pub(crate) fn find(key: u32, count: u16) -> io::Result<Self> {
        // SAFETY: it takes only numbers.
        checked(unsafe { libc::semget(key as libc::key_t, count.into(), 0o600) }).map(Self)
    }

    pub(crate) fn value(self, index: u16) -> io::Result<c_int> {
        // SAFETY: this command takes no further argument.
        checked(unsafe { libc::semctl(self.0, index.into(), libc::GETVAL) })
    }

    /// The process that changed it last.
    pub(crate) fn last_process(self, index: u16) -> io::Result<c_int> {
        // SAFETY: as in `value`.
        checked(unsafe { libc::semctl(self.0, index.into(), libc::GETPID) })
    }

    /// `false` if it would go below 0.
    pub(crate) fn add(self, index: u16, change: i16) -> io::Result<bool> {
        self.change(index, change, 0)
    }

    /// Likewise, and the kernel takes the change back when this process ends.
    pub(crate) fn add_until_exit(self, index: u16, change: i16) -> io::Result<bool> {
        /// From linux/sem.h.
        const UNDO: c_int = 0x1000;
        self.change(index, change, UNDO)
    }

    fn change(self, index: u16, change: i16, flags: c_int) -> io::Result<bool> {
        let mut operation = libc::sembuf {
            sem_num: index,
            sem_op: change,
            sem_flg: (flags | libc::IPC_NOWAIT) as c_short,
        };
        // SAFETY: it reads one operation, from where it is told.
        match checked(unsafe { libc::semop(self.0, &raw mut operation, 1) }) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }
}
