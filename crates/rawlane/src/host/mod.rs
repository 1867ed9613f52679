//! This host: its CPU, the process's privileges, and what the kernel knows of the network.
//!
//! Interfaces, routes, neighbours and groups are asked for over netlink, which answers for the caller's network namespace. `/sys`, which
//! describes the hardware, answers for the namespace that mounted it.

mod cores;
mod cpu;
mod diverted;
mod driver;
mod ffi;
mod filter;
mod fork;
mod groups;
mod hardware;
mod interface;
mod link;
mod local_receiver;
mod members;
mod netlink;
mod packet_socket;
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
mod threads;
mod verbs_port;
mod vlan;
mod wakers;

pub use cores::Cores;
pub(crate) use cpu::{Avx2, Ticker, suits_relaxed_ordering, tuned};
pub(crate) use diverted::{FragmentCounter, LocalSenderWatch};
pub(crate) use driver::{
    XdpFeatures, driver_name, has_gro, receive_queues, strips_vlan_tags, xdp_features,
};
pub(crate) use ffi::{option, set_option};
pub(crate) use filter::Filter;
pub use fork::Process;
pub(crate) use fork::{keep_from_children, leave_to_children};
pub(crate) use groups::{Memberships, is_out_of_joins};
pub(crate) use hardware::{Hardware, entries, name_of, read};
pub(crate) use interface::{
    Interface, Interfaces, ethernet_interface, interface, is_link_local, loopback,
};
pub(crate) use link::LinkWatch;
pub(crate) use local_receiver::LocalReceiver;
pub(crate) use members::shared_group;
pub(crate) use packet_socket::PacketSocket;
pub(crate) use poller::{Descriptors, Poller, wait_for_any, wait_until_readable};
pub(crate) use port::{
    bind, bind_source, confine, duplicate, has_datagram, hold_port, join, reserve_source_port,
    udp_socket,
};
pub(crate) use privileges::{Capability, Privileges};
pub(crate) use route::{Route, receiving_interface, receiving_interfaces, route};
pub(crate) use sampled::Sampled;
pub(crate) use shell::{quoted, this_program};
pub(crate) use socket_gauge::SocketGauge;
pub use threads::{Joined, spawn};
pub(crate) use verbs_port::{Bond, VerbsPort};
pub(crate) use vlan::Vlan;
pub(crate) use wakers::{Alarm, Bell};
