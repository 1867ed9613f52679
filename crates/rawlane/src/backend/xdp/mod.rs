//! AF_XDP: whole frames on any Ethernet interface, past the kernel's stack.
//!
//! The kernel lets one area of memory serve each queue of an interface. So a process has one
//! [`Port`] for an interface, which all its receivers and senders there share.

mod filter;
mod outlet;
mod port;
mod program;
mod reader;
mod ring;
mod socket;
mod support;
mod tap;

pub(super) use outlet::Outlet;
pub(super) use port::{Port, SINGLE_BUFFER_LEN};
pub(super) use reader::Reader;
pub(crate) use support::XdpSupport;
pub(crate) use support::check_sending;
pub(super) use tap::Tap;
