//! Our own data path on a ConnectX card: libmlx5 makes the queues, and we write their work queue
//! entries (WQEs) and read their completion queue entries (CQEs). The names here are rdma-core's.
//!
//! Layouts follow rdma-core's `mlx5dv.h` and are compared with bytes that libmlx5 wrote. All of it
//! has run on the software NIC, and none of it on a card.

#[cfg_attr(not(target_arch = "x86_64"), path = "no_avx2.rs")]
mod avx2;
mod completion_ring;
mod cqe;
mod receive_ring;
mod segment;
mod send;
mod send_ring;
#[cfg(test)]
mod tests;

pub(crate) use completion_ring::CompletionRing;
pub(crate) use receive_ring::ReceiveRing;
pub(crate) use send::SendWqes;
