//! Small eBPF programs, assembled and loaded at run time.
//!
//! Every object here is a descriptor, so the kernel removes it when the process ends.

mod assembler;
mod ffi;

pub(super) use assembler::Assembler;
pub(super) use ffi::{Kind, Program};
