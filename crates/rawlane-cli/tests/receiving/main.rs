//! Receiving on the software NIC, through the library's public API and the command.

#[path = "../common/mod.rs"]
mod common;
mod kinds;
mod many;
mod traffic;

mod addresses;
mod blocks;
mod command;
mod device_memory;
mod errors;
mod ethernet;
mod event_loop;
mod fault_mixes;
mod feeds;
mod frames;
mod host;
mod keys;
mod lanes;
mod legs;
mod long_runs;
mod patterns;
mod ring;
mod source_queues;
mod striding;
mod tunings;
mod unkeyed;
mod waiting;
