//! The verbs back end's data path: libibverbs's own calls, which every vendor's card has. It is
//! also the reference that the mlx5 path is compared with.

#![allow(unsafe_code)]

mod poller;
mod receive_requests;
mod send_requests;

pub(crate) use poller::Poller;
pub(crate) use receive_requests::ReceiveRequests;
pub(crate) use send_requests::SendRequests;

/// The id of a request, from which [`Poller`] makes its completion's `queue` and `index`.
#[inline]
pub(crate) fn request_id(queue: u32, index: u16) -> u64 {
    u64::from(queue) << 32 | u64::from(index)
}
