//! AF_XDP: whole frames on any Ethernet interface, past the kernel's stack.
//!
//! The kernel lets one area of memory serve each queue of an interface. So a process has one
//! [`Port`] for an interface, which all its receivers and senders there share.

mod filter;
mod plan;
mod port;
mod program;
mod reader;
mod registry;
mod ring;
mod rx_sockets;
mod socket;
mod support;
mod turns;
mod tx;

pub(crate) use port::Port;
pub(crate) use reader::Reader;
pub(crate) use registry::mode;
pub(crate) use rx_sockets::RxSockets;
pub(crate) use support::{
    SINGLE_BUFFER_LEN, XdpSupport, carries_vlans, check_sending, check_tags_are_kept,
};
pub(crate) use tx::Outlet;
