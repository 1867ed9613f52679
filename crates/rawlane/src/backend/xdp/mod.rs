//! AF_XDP: whole frames on any Ethernet interface, past the kernel's stack.

mod support;

pub use support::XdpSupport;
