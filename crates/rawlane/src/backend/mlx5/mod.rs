//! Our own data path on a ConnectX card: libmlx5 makes the queues, and we write their descriptors
//! and read their completions.
//!
//! Layouts follow rdma-core's `mlx5dv.h` and are compared with bytes that libmlx5 wrote. All of it
//! has run on the software NIC, and none of it on a card.

mod completion_ring;
mod receive;
mod receive_ring;
mod segment;
mod send;
mod send_ring;
#[cfg(test)]
mod tests;

pub(crate) use receive::ReceiveQueue;
pub(crate) use send::SendQueue;

use std::net::{SocketAddr, SocketAddrV4};

use crate::wire::UDP4_HEADER_LEN;
use crate::{Endpoint, Error, Result};

pub(crate) const NAME: &str = "mlx5";

const ETHERNET_HEADER_LEN: usize = 14;

fn ipv4_address(endpoint: Endpoint) -> Result<SocketAddrV4> {
    match endpoint.address() {
        SocketAddr::V4(address) => Ok(address),
        SocketAddr::V6(_) => Err(Error::invalid(format!(
            "{endpoint} is IPv6, and the mlx5 back end takes only IPv4; give an IPv4 address"
        ))),
    }
}

/// The longest UDP payload that needs no fragments.
fn max_datagram(mtu: usize) -> usize {
    (mtu.min(u16::MAX.into()) + ETHERNET_HEADER_LEN).saturating_sub(UDP4_HEADER_LEN)
}

/// Refuses datagrams that the link cannot carry whole.
fn check_fits(datagram_len: usize, interface: &crate::host::Interface) -> Result<()> {
    let (name, mtu) = (&interface.name, interface.mtu);
    if datagram_len <= max_datagram(mtu) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{datagram_len} bytes of header and payload do not fit {name}'s MTU of {mtu}, which \
         allows {}; use a smaller --payload-len, or raise the MTU with `sudo ip link set {name} \
         mtu {}`",
        max_datagram(mtu),
        datagram_len + UDP4_HEADER_LEN - ETHERNET_HEADER_LEN
    )))
}
