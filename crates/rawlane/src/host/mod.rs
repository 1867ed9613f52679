//! What the kernel knows of the network: interfaces, routes, neighbours and group membership.
//!
//! Everything is asked over netlink, which answers for the caller's network namespace. `/sys`
//! answers for the namespace that mounted it.

mod driver;
mod ffi;
mod interface;
mod netlink;
mod port;
mod route;
#[cfg(test)]
mod tests;
mod vlan;

pub(crate) use driver::{receive_queues, xdp_features};
pub(crate) use ffi::wait_until_readable;
pub(crate) use interface::{Interface, interface};
pub(crate) use port::{hold_port, reserve_source_port};
pub(crate) use route::{Route, receiving_interface, route};
pub(crate) use vlan::Vlan;
