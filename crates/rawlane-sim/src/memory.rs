//! Checked access to memory that somebody else may be using: the program's, or another process's.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::{io, ptr};

use crate::sys::{self, EFAULT, Errno};

const MAPS: &str = "/proc/self/maps";

/// A range of mapped memory. Offsets come from the device's own arithmetic, so one that is out of
/// range is a bug here and panics; addresses from descriptors are checked before they get this far.
#[derive(Debug)]
pub struct Window {
    base: usize,
    len: usize,
}

impl Window {
    pub fn len(&self) -> usize {
        self.len
    }

    fn at<T>(&self, offset: usize, len: usize) -> *mut T {
        assert!(offset <= self.len && len <= self.len - offset);
        let pointer = ptr::with_exposed_provenance_mut::<T>(self.base + offset);
        assert!(pointer.is_aligned());
        pointer
    }

    pub fn read(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: `at` checked the range, and the window is mapped.
        unsafe { ptr::copy(self.at(offset, into.len()), into.as_mut_ptr(), into.len()) }
    }

    /// Appends `len` bytes to `into`.
    pub fn append_to(&self, offset: usize, len: usize, into: &mut Vec<u8>) {
        into.reserve(len);
        // SAFETY: `at` checked the source; the copy fills the room that was just reserved.
        unsafe {
            ptr::copy(self.at(offset, len), into.as_mut_ptr().add(into.len()), len);
            into.set_len(into.len() + len);
        }
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: `at` checked the range. Only windows that were pinned for writing are written.
        unsafe { ptr::copy(bytes.as_ptr(), self.at(offset, bytes.len()), bytes.len()) }
    }

    pub fn u8(&self, offset: usize) -> &AtomicU8 {
        // SAFETY: in range, and mapped for as long as the window lives.
        unsafe { AtomicU8::from_ptr(self.at(offset, 1)) }
    }

    pub fn u32(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: in range, aligned, and mapped for as long as the window lives.
        unsafe { AtomicU32::from_ptr(self.at(offset, 4)) }
    }

    pub fn u64(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: in range, aligned, and mapped for as long as the window lives.
        unsafe { AtomicU64::from_ptr(self.at(offset, 8)) }
    }
}

/// The right to reach the program's memory by address, as a card does.
#[derive(Clone, Copy)]
pub struct Dma(());

impl Dma {
    /// # Safety
    /// Whatever is pinned through this must be meant for the device, and stay mapped until the verbs
    /// object that uses it is destroyed.
    pub unsafe fn new() -> Self {
        Self(())
    }

    /// Fails, as the kernel does, unless the whole range is mapped and allows the access.
    pub fn pin(self, address: u64, len: u64, writable: bool) -> Result<Window, Errno> {
        let end = address.checked_add(len).ok_or(EFAULT)?;
        if !is_mapped_by_query(address..end, writable)
            .or_else(|_| is_mapped_by_list(address..end, writable))?
        {
            return Err(EFAULT);
        }
        Ok(Window {
            base: address as usize,
            len: len as usize,
        })
    }
}

/// Takes no longer in a process that has thousands of mappings.
fn is_mapped_by_query(mut range: Range<u64>, writable: bool) -> io::Result<bool> {
    let maps = File::open(MAPS)?;
    while !range.is_empty() {
        match sys::query_mapping(&maps, range.start, writable)? {
            Some(end) => range.start = end,
            None => return Ok(false),
        }
    }
    Ok(true)
}

fn is_mapped_by_list(mut range: Range<u64>, writable: bool) -> io::Result<bool> {
    let maps = fs::read(MAPS)?;
    let wanted = if writable { "rw" } else { "r" };
    for (start, stop, rights) in String::from_utf8_lossy(&maps).lines().flat_map(parse_map) {
        if (start..stop).contains(&range.start) && rights.starts_with(wanted) {
            range.start = stop;
        }
    }
    Ok(range.is_empty())
}

fn parse_map(line: &str) -> Option<(u64, u64, &str)> {
    let (range, rights) = line.split_once(' ')?;
    let (start, stop) = range.split_once('-')?;
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    Some((hex(start)?, hex(stop)?, rights))
}

/// A shared mapping of a file.
#[derive(Debug)]
pub struct Mapping(Window);

impl Mapping {
    pub fn new(file: &impl AsRawFd, len: usize) -> io::Result<Self> {
        let (rights, fd) = (sys::PROT_READ_WRITE, file.as_raw_fd());
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let base = unsafe { sys::map(ptr::null_mut(), len, rights, sys::MAP_SHARED, fd, 0) };
        if base as isize == -1 {
            return Err(io::Error::last_os_error());
        }
        let base = base.expose_provenance();
        Ok(Self(Window { base, len }))
    }

    pub fn of_whole(file: &File) -> io::Result<Self> {
        Self::new(file, file.metadata()?.len() as usize)
    }
}

impl std::ops::Deref for Mapping {
    type Target = Window;

    fn deref(&self) -> &Window {
        &self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and every reference into it borrows `self`.
        unsafe { sys::munmap(self.0.at(0, 0), self.0.len) };
    }
}

/// Zeroed memory that stays mapped for good, with its address and the right to pin it.
#[cfg(test)]
pub fn leak_for_test(len: usize) -> (u64, &'static Window, Dma) {
    let mapping = Mapping::of_whole(&sys::memory_file(len).unwrap()).unwrap();
    let window: &Window = Box::leak(Box::new(mapping));
    (window.base as u64, window, Dma(()))
}

/// A new kernel never gets this far by itself.
#[test]
fn the_list_of_mappings_shows_what_may_be_pinned() {
    static CONSTANT: [u8; 64] = [1; 64];
    let (data, constant) = (leak_for_test(8192).0, CONSTANT.as_ptr() as u64);
    for (range, writable, expected) in [
        (data..data + 8192, true, true),
        (data..u64::MAX, false, false),
        (constant..constant + 64, false, true),
        (constant..constant + 64, true, false),
        (4096..8192, false, false),
    ] {
        assert_eq!(is_mapped_by_list(range, writable).unwrap(), expected);
    }
}
