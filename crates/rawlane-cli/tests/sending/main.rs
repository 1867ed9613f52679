//! The library's senders on the software NIC, on every card and both back ends.

#[path = "../common/mod.rs"]
mod common;

mod blocks;
mod datagrams;
mod device_memory;
mod errors;
mod frames;
mod memory;
mod rig;
mod timed;
