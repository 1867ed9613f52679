//! The sources and sinks of packets. They know nothing of keys.

mod bpf;
pub(crate) mod capture;
pub(crate) mod socket;
pub(crate) mod verbs;
pub(crate) mod xdp;

/// Mixes a sender's address and port where a filter spreads senders: 2^32 over the golden ratio.
const SPREADING_FACTOR: u32 = 0x9e37_79b1;
