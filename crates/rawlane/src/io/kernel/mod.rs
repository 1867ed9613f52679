//! Queues on any interface, through the kernel: UDP sockets, AF_XDP, or both.
//!
//! A lane of datagrams on XDP has UDP sockets too. They hold its ports and groups, and take
//! what the filter cannot: fragments, and what comes from this host or another interface.

mod joining;
mod lanes;

pub(crate) use joining::check_port;
pub(crate) use lanes::KernelLanes;
