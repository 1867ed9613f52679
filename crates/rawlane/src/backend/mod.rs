//! The sources and sinks of packets.

pub(crate) mod capture;
