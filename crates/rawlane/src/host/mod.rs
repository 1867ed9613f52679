//! This host: its CPU, the process's privileges, and what the kernel knows of the network.
//!
//! Interfaces, routes, neighbours and groups are asked for over netlink, which answers for the caller's network namespace. `/sys`, which
//! describes the hardware, answers for the namespace that mounted it.

mod cores;
mod cpu;
mod diverted;
mod driver;
mod ffi;
mod fork;
mod hardware;
mod interface;
mod link;
mod local_receiver;
mod netlink;
mod poller;
mod port;
pub(crate) mod port_counters;
mod privileges;
mod route;
mod sampled;
mod shell;
mod socket_gauge;
#[cfg(test)]
mod tests;
mod verbs_port;
mod vlan;

pub use cores::Cores;
pub(crate) use cpu::{Avx2, Ticker, suits_relaxed_ordering, tuned};
pub(crate) use diverted::{FragmentCounter, LocalSenderWatch};
pub(crate) use driver::{
    XdpFeatures, driver_name, has_gro, receive_queues, strips_vlan_tags, xdp_features,
};
pub(crate) use ffi::{option, set_option};
pub(crate) use fork::{keep_from_children, leave_to_children};
pub(crate) use hardware::{Hardware, entries, name_of, read};
pub(crate) use interface::{Interface, Interfaces, interface, is_link_local, loopback};
pub(crate) use link::LinkWatch;
pub(crate) use local_receiver::LocalReceiver;
pub(crate) use poller::{Poller, wait_until_readable};
pub(crate) use port::{
    bind, confine, duplicate, has_datagram, hold_port, join, reserve_source_port, udp_socket,
};
pub(crate) use privileges::{Capability, Privileges};
pub(crate) use route::{Route, receiving_interface, route};
pub(crate) use sampled::Sampled;
pub(crate) use shell::{quoted, this_program};
pub(crate) use socket_gauge::SocketGauge;
pub(crate) use verbs_port::{Bond, VerbsPort};
pub(crate) use vlan::Vlan;
