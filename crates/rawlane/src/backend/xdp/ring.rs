//! A ring that an AF_XDP socket shares with the kernel. We are its producer or its consumer.

#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{io, ptr};

use socket2::Socket;
use zerocopy::FromBytes;

use crate::host::{self, Process};

/// `struct xdp_desc`: some bytes of the port's memory.
#[repr(C)]
#[derive(Debug, Clone, Copy, FromBytes)]
pub(super) struct Descriptor {
    pub address: u64,
    pub len: u32,
    pub options: u32,
}

impl Descriptor {
    /// Whether the frame goes on in the next descriptor.
    #[inline]
    pub(super) fn is_continued(&self) -> bool {
        self.options & libc::XDP_PKT_CONTD != 0
    }
}

/// In the order of `struct xdp_mmap_offsets`.
#[derive(Debug, Clone, Copy)]
pub(super) enum Role {
    Receive,
    Send,
    Fill,
    Completion,
}

pub(super) struct Ring<T> {
    mapping: *mut [u8],
    producer: *const AtomicU32,
    consumer: *const AtomicU32,
    flags: *const AtomicU32,
    entries: *mut T,
    mask: u32,
    /// Our side's count, modulo 2^32. The kernel learns it when it is published.
    cursor: u32,
    /// The process that has the mapping. A forked child may have another at that address.
    owner: Process,
}

// SAFETY: the pointers are into a mapping that the ring owns.
unsafe impl<T: Send> Send for Ring<T> {}

impl<T: FromBytes + Copy> Ring<T> {
    /// Gives a socket that is not bound yet a ring of `len` entries, which is a power of two.
    pub(super) fn new(socket: &Socket, role: Role, len: usize) -> io::Result<Self> {
        let (option, page, entry_len) = match role {
            Role::Receive => (libc::XDP_RX_RING, libc::XDP_PGOFF_RX_RING as u64, 16),
            Role::Send => (libc::XDP_TX_RING, libc::XDP_PGOFF_TX_RING as u64, 16),
            Role::Fill => (libc::XDP_UMEM_FILL_RING, libc::XDP_UMEM_PGOFF_FILL_RING, 8),
            Role::Completion => (
                libc::XDP_UMEM_COMPLETION_RING,
                libc::XDP_UMEM_PGOFF_COMPLETION_RING,
                8,
            ),
        };
        assert!(len.is_power_of_two() && entry_len == size_of::<T>());
        host::set_option(socket, (libc::SOL_XDP, option), len as u32)?;
        let offsets: [[u64; 4]; 4] = host::option(socket, (libc::SOL_XDP, libc::XDP_MMAP_OFFSETS))?;
        let [producer, consumer, entries, flags] = offsets[role as usize].map(|at| at as usize);
        // Kernels before Linux 5.4 answer with another layout.
        let is_a_count = |at: usize| at.is_multiple_of(4) && at < entries;
        if !([producer, consumer, flags].into_iter().all(is_a_count) && entries.is_multiple_of(8)) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let size = entries + len * entry_len;
        let (access, sharing) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_SHARED | libc::MAP_POPULATE,
        );
        let fd = socket.as_raw_fd();
        // SAFETY: a new mapping at an address of the kernel's choice replaces nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), size, access, sharing, fd, page as _) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // In a forked child, the mapping would keep the socket and its queue.
        // SAFETY: the advice covers just our mapping and does not change its contents.
        unsafe { libc::madvise(start, size, libc::MADV_DONTFORK) };
        let at = |offset| start.wrapping_byte_add(offset);
        Ok(Self {
            mapping: ptr::slice_from_raw_parts_mut(start.cast(), size),
            producer: at(producer).cast(),
            consumer: at(consumer).cast(),
            flags: at(flags).cast(),
            entries: at(entries).cast(),
            mask: len as u32 - 1,
            cursor: 0,
            owner: Process::here(),
        })
    }

    #[inline]
    fn entry(&self, ahead: usize) -> *mut T {
        let index = self.cursor.wrapping_add(ahead as u32) & self.mask;
        self.entries.wrapping_add(index as usize)
    }

    /// As the consumer: how many entries the kernel has written.
    #[inline]
    pub(super) fn available(&self) -> usize {
        // SAFETY: it is within our mapping. Acquiring makes the entries and their frames visible.
        let produced = unsafe { (*self.producer).load(Acquire) };
        produced.wrapping_sub(self.cursor) as usize
    }

    /// As the consumer: one of the available entries.
    #[inline]
    pub(super) fn peek(&self, ahead: usize) -> T {
        // SAFETY: it is within our mapping, and any bytes make a `T`.
        unsafe { self.entry(ahead).read() }
    }

    /// As the consumer: gives entries back.
    #[inline]
    pub(super) fn consume(&mut self, count: usize) {
        self.cursor = self.cursor.wrapping_add(count as u32);
        // SAFETY: it is within our mapping. Releasing puts our reads before the kernel's writes.
        unsafe { (*self.consumer).store(self.cursor, Release) };
    }

    /// As the producer. There is always room, as no ring is shorter than its supply of frames.
    #[inline]
    pub(super) fn push(&mut self, entry: T) {
        // SAFETY: it is within our mapping.
        unsafe { self.entry(0).write(entry) };
        self.cursor = self.cursor.wrapping_add(1);
    }

    /// As the producer: hands over what was pushed.
    #[inline]
    pub(super) fn publish(&mut self) {
        // SAFETY: it is within our mapping. Releasing makes the entries and their frames visible.
        unsafe { (*self.producer).store(self.cursor, Release) };
    }

    /// As the producer: whether the driver sleeps until a system call tells it of new entries.
    #[inline]
    pub(super) fn needs_wakeup(&self) -> bool {
        // SAFETY: it is within our mapping.
        unsafe { (*self.flags).load(Relaxed) & libc::XDP_RING_NEED_WAKEUP != 0 }
    }
}

impl<T> Drop for Ring<T> {
    fn drop(&mut self) {
        if self.owner.is_here() {
            // SAFETY: the mapping is ours, and nothing borrows it.
            unsafe { libc::munmap(self.mapping.cast(), self.mapping.len()) };
        }
    }
}
