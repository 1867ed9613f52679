//! Lending a receiver's blocks to other processes.
//!
//! The blocks lie in sealed memory files. The name is an abstract Unix socket, over which a thread
//! of the receiver passes those files and says where each block is, and a consumer gives blocks
//! back. The kernel frees all of that with its last user, however that ends.

mod attached;
mod backlog;
mod consumer;
mod lending;
mod message;
mod server;
mod socket;
#[cfg(test)]
mod tests;

pub(super) use attached::Attached;
pub(super) use lending::Lender;
