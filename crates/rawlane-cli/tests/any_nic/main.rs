//! The socket and XDP back ends, over a veth pair between two network namespaces.
//!
//! Receiving through XDP needs real root, so those tests are ignored unless asked for.

#[path = "../common/mod.rs"]
mod common;
#[macro_use]
mod network;
#[allow(dead_code, reason = "the card's tests use the rest")]
#[path = "../receiving/traffic.rs"]
mod traffic;

mod auto;
mod blocks;
mod command;
mod datagrams;
mod drops;
mod frames;
mod host;
mod sending;
mod zero_copy;
