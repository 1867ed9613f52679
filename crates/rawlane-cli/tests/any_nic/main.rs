//! The socket and XDP back ends, over a veth pair between two network namespaces.
//!
//! Receiving through XDP needs real root, so those tests are ignored unless asked for.

#[path = "../common/mod.rs"]
mod common;
#[path = "../receiving/many.rs"]
mod many;
#[macro_use]
mod network;
#[allow(dead_code, reason = "the card's tests use the rest")]
#[path = "../receiving/traffic.rs"]
mod traffic;

mod addresses;
mod auto;
mod blocks;
mod command;
mod datagrams;
mod drops;
mod ethernet;
mod frames;
mod host;
mod sending;
mod zero_copy;
