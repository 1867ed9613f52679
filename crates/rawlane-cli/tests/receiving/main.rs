//! Receiving on the software NIC, through the library's public API and the command.

#[path = "../common/mod.rs"]
mod common;
mod kinds;
mod traffic;

mod blocks;
mod command;
mod errors;
mod fault_mixes;
mod frames;
mod host;
mod keys;
mod lanes;
mod long_runs;
mod ring;
mod striding;
mod tunings;
mod waiting;
