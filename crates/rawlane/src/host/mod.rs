//! What the kernel knows of the network: interfaces, routes, neighbours and group membership.
//!
//! Everything is asked over netlink, which answers for the caller's network namespace. `/sys`
//! answers for the namespace that mounted it.

mod interface;
mod netlink;
mod port;
mod route;
#[cfg(test)]
mod tests;

pub(crate) use interface::Interface;
pub(crate) use port::hold_port;
pub(crate) use route::{receiving_interface, route};
