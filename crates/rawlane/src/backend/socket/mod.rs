//! Ordinary UDP sockets, which need no privilege and work on any interface, and packet sockets for
//! raw Ethernet.

mod account;
mod filters;
mod in_step;
mod listener;
mod raw_send;
mod recv;
mod scatter_source;
mod send;

pub(crate) use in_step::InStep;
pub(crate) use listener::{Listener, Listeners, Sharing};
pub(crate) use raw_send::RawOutlet;
pub(crate) use recv::Inbox;
pub(crate) use scatter_source::ScatterSource;
pub(crate) use send::Outlet;

use crate::error::{Error, Result};
use crate::queue::Link;

// From linux/udp.h.
const UDP_SEGMENT: (i32, i32) = (libc::SOL_UDP, 103);
const UDP_GRO: (i32, i32) = (libc::SOL_UDP, 104);

/// A socket neither sees nor sets a tag: that is its interface's business.
pub(crate) fn check_vlan(link: &Link, chosen: Option<u16>) -> Result<()> {
    let (port, own) = (link.interface.port_name(), link.vlan(None)?);
    match link.vlan(chosen)? {
        Some(id) if Some(id) != own => Err(Error::unavailable(format!(
            "a socket cannot choose VLAN {id}; use --backend xdp, or make an interface for it with \
             `sudo ip link add link {port} name {port}.{id} type vlan id {id}` and name that"
        ))),
        _ => Ok(()),
    }
}
