//! Our own data path on a ConnectX card: libmlx5 makes the queues, and we write their descriptors
//! and read their completions.
//!
//! Layouts follow rdma-core's `mlx5dv.h` and are compared with bytes that libmlx5 wrote. All of it
//! has run on the software NIC, and none of it on a card.

mod completion_ring;
mod receive_ring;
mod segment;
mod send;
mod send_ring;
#[cfg(test)]
mod tests;

pub(crate) use completion_ring::CompletionRing;
pub(crate) use receive_ring::ReceiveRing;
pub(crate) use send::SendDescriptors;
pub(crate) use send_ring::INLINE_LEN;
