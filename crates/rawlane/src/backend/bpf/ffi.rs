//! The `bpf` system call, as `linux/bpf.h` declares it.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use super::Assembler;

const PROG_LOAD: c_int = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Xdp,
}

pub(crate) struct Program(#[allow(dead_code)] OwnedFd);

impl Program {
    pub(crate) fn load(_: Kind, code: Assembler) -> io::Result<Self> {
        let code = code.assemble();
        let attributes = [
            6 | (code.len() as u64) << 32,
            code.as_ptr().expose_provenance() as u64,
            c"MIT OR Apache-2.0".as_ptr().expose_provenance() as u64,
        ];
        // SAFETY: the kernel only reads the attributes, and what they point to.
        match unsafe { libc::syscall(libc::SYS_bpf, PROG_LOAD, &attributes, 24) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new.
            fd => Ok(Self(unsafe { OwnedFd::from_raw_fd(fd as c_int) })),
        }
    }
}
