//! The `bpf` system call, as `linux/bpf.h` declares it.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use super::Assembler;
use crate::host;

const MAP_CREATE: c_int = 0;
const MAP_LOOKUP: c_int = 1;
const MAP_UPDATE: c_int = 2;
const MAP_DELETE: c_int = 3;
const PROG_LOAD: c_int = 5;
const LINK_CREATE: c_int = 28;
const LINK_UPDATE: c_int = 29;

const MAP_TYPE_ARRAY: u32 = 2;
const MAP_TYPE_XSKMAP: u32 = 17;
const PROG_TYPE_SOCKET_FILTER: u32 = 1;
const PROG_TYPE_XDP: u32 = 6;
const ATTACH_XDP: u32 = 37;
const XDP_HAS_FRAGS: u32 = 1 << 5;
const XDP_IN_KERNEL: u32 = 1 << 1;
const XDP_IN_DRIVER: u32 = 1 << 2;

/// # Safety
/// `attributes` are those of `command`, and their addresses are good for it.
unsafe fn bpf<T>(command: c_int, attributes: &T) -> io::Result<c_int> {
    // SAFETY: the caller vouches for it. None of our commands writes to the attributes.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as c_int),
    }
}

/// # Safety
/// As for [`bpf`], and the command gives a descriptor.
unsafe fn create<T>(command: c_int, attributes: &T) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for it, and the descriptor is new.
    unsafe { bpf(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

fn number(descriptor: impl AsFd) -> u32 {
    descriptor.as_fd().as_raw_fd() as u32
}

fn address<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    SocketFilter,
    Xdp,
    /// For frames in several buffers too, from Linux 5.18 on.
    MultiBufferXdp,
}

#[repr(C)]
#[derive(Default)]
struct Load {
    program_type: u32,
    len: u32,
    code: u64,
    licence: u64,
    log: [u32; 4],
    kernel_version: u32,
    flags: u32,
    name: [u8; 16],
}

pub(crate) struct Program(OwnedFd);

impl Program {
    pub(crate) fn load(kind: Kind, code: Assembler) -> io::Result<Self> {
        let code = code.assemble();
        let (program_type, flags) = match kind {
            Kind::SocketFilter => (PROG_TYPE_SOCKET_FILTER, 0),
            Kind::Xdp => (PROG_TYPE_XDP, 0),
            Kind::MultiBufferXdp => (PROG_TYPE_XDP, XDP_HAS_FRAGS),
        };
        let attributes = Load {
            program_type,
            len: code.len() as u32,
            code: address(code.as_ptr()),
            licence: address(c"MIT OR Apache-2.0".as_ptr()),
            flags,
            name: *b"rawlane\0\0\0\0\0\0\0\0\0",
            ..Load::default()
        };
        loop {
            // SAFETY: the code has the stated length, and the licence is a C string.
            match unsafe { create(PROG_LOAD, &attributes) } {
                // A signal came while the verifier ran.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                loaded => return loaded.map(Self),
            }
        }
    }

    pub(crate) fn filter(&self, socket: impl AsFd) -> io::Result<()> {
        let option = (libc::SOL_SOCKET, libc::SO_ATTACH_BPF);
        host::set_option(socket, option, self.0.as_raw_fd())
    }
}

/// An XDP program on an interface, for as long as this lives.
pub(crate) struct Link(OwnedFd);

impl Drop for Link {
    fn drop(&mut self) {
        crate::host::leave_to_children(&self.0);
    }
}

impl Link {
    pub(crate) fn new(program: &Program, interface: u32, is_native: bool) -> io::Result<Self> {
        let mode = if is_native {
            XDP_IN_DRIVER
        } else {
            XDP_IN_KERNEL
        };
        let attributes = [number(&program.0), interface, ATTACH_XDP, mode];
        // SAFETY: they hold no address.
        let link = unsafe { create(LINK_CREATE, &attributes) }?;
        crate::host::keep_from_children(&link);
        Ok(Self(link))
    }

    /// Every frame meets one of the two programs.
    pub(crate) fn replace(&self, program: &Program) -> io::Result<()> {
        // SAFETY: the attributes hold no address.
        unsafe { bpf(LINK_UPDATE, &[number(&self.0), number(&program.0), 0, 0]) }.map(drop)
    }
}

#[repr(C)]
struct Element {
    map: u32,
    padding: u32,
    key: u64,
    value: u64,
}

/// Its keys are `u32`s.
struct Map(OwnedFd);

impl Map {
    fn new(map_type: u32, value_len: u32, entries: u32) -> io::Result<Self> {
        // SAFETY: the attributes hold no address.
        unsafe { create(MAP_CREATE, &[map_type, 4, value_len, entries]) }.map(Self)
    }

    /// # Safety
    /// `value` is null for a deletion, and otherwise points to one of the map's values.
    unsafe fn access<T>(&self, command: c_int, key: u32, value: *mut T) -> io::Result<()> {
        let attributes = Element {
            map: number(&self.0),
            padding: 0,
            key: address(&key),
            value: address(value),
        };
        // SAFETY: the key has the map's size, and the caller vouches for the value.
        unsafe { bpf(command, &attributes) }.map(drop)
    }
}

/// AF_XDP sockets, for a program to redirect frames to.
pub(crate) struct SocketMap(Map);

impl SocketMap {
    pub(crate) fn new(entries: usize) -> io::Result<Self> {
        Map::new(MAP_TYPE_XSKMAP, 4, entries as u32).map(Self)
    }

    pub(crate) fn insert(&self, index: usize, socket: impl AsFd) -> io::Result<()> {
        // SAFETY: the map's values are descriptors of four bytes.
        unsafe { self.0.access(MAP_UPDATE, index as u32, &mut number(socket)) }
    }

    pub(crate) fn remove(&self, index: usize) -> io::Result<()> {
        // SAFETY: a deletion has no value.
        unsafe { (self.0).access(MAP_DELETE, index as u32, std::ptr::null_mut::<u32>()) }
    }
}

impl AsFd for SocketMap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}

/// A number for a program to add to.
pub(crate) struct Counter(Map);

impl Counter {
    pub(crate) fn new() -> io::Result<Self> {
        Map::new(MAP_TYPE_ARRAY, 8, 1).map(Self)
    }

    pub(crate) fn read(&self) -> io::Result<u64> {
        let mut count = 0_u64;
        // SAFETY: the map's value has eight bytes.
        unsafe { self.0.access(MAP_LOOKUP, 0, &raw mut count) }.map(|()| count)
    }
}

impl AsFd for Counter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}
