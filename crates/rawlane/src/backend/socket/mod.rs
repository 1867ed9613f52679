//! Ordinary UDP sockets, which need no privilege and work on any interface.

mod filters;
mod inbox;
mod listener;
mod outlet;
mod scatter_source;

pub(super) use inbox::Inbox;
pub(crate) use listener::SocketOptions;
pub(super) use listener::{Listener, Sharing};
pub(super) use outlet::Outlet;
pub(crate) use scatter_source::ScatterSource;

use crate::{Device, Error, Result};

/// The receive buffer that is asked for: about 30 ms of a 10 Gb/s stream.
pub(crate) const DEFAULT_BUFFER: usize = 32 << 20;

// From linux/udp.h.
const UDP_SEGMENT: (i32, i32) = (libc::SOL_UDP, 103);
const UDP_GRO: (i32, i32) = (libc::SOL_UDP, 104);

/// A socket neither sees nor sets a tag: that is its interface's business.
pub(crate) fn check_vlan(device: &Device, chosen: Option<u16>) -> Result<()> {
    let (port, own) = (device.interface.port_name(), device.vlan(None)?);
    match device.vlan(chosen)? {
        Some(id) if Some(id) != own => Err(Error::unavailable(format!(
            "a socket cannot choose VLAN {id}; use --backend xdp, or make an interface for it with \
             `sudo ip link add link {port} name {port}.{id} type vlan id {id}` and name that"
        ))),
        _ => Ok(()),
    }
}
