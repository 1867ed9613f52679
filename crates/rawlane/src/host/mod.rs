//! What the kernel knows of the network: interfaces, routes, neighbours and group membership.
//!
//! They are asked for over netlink, which answers for the caller's network namespace. `/sys`, which
//! describes the hardware, answers for the namespace that mounted it.

mod cores;
mod driver;
mod ffi;
mod hardware;
mod interface;
mod netlink;
mod port;
mod route;
mod shell;
#[cfg(test)]
mod tests;
mod vlan;

pub use cores::Cores;
pub(crate) use driver::{receive_queues, xdp_features};
pub(crate) use ffi::wait_until_readable;
pub(crate) use hardware::{Hardware, entries, name_of, read};
pub(crate) use interface::{Interface, Interfaces, interface, is_link_local};
pub(crate) use port::{hold_port, reserve_source_port};
pub(crate) use route::{Route, receiving_interface, route};
pub(crate) use shell::{quoted, this_program};
pub(crate) use vlan::Vlan;
