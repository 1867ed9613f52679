//! Small eBPF programs, assembled and loaded at run time.
//!
//! Every object here is a descriptor, so the kernel removes it when the process ends.

mod assembler;
mod ffi;

pub(super) use assembler::{Assembler, Label, Op, Register, Test, Width};
pub(super) use ffi::{Counter, Kind, Link, Program, SocketMap};
