//! Queues on a verbs card. All here works the same on either data path: ours in `mlx5`, or the
//! library's in `plain_verbs`.

mod clock;
mod completions;
mod lanes;
mod lent_source;
mod loss;
mod receive_queue;
mod scatter_source;
mod send_path;
mod send_queue;
mod subscription;

use std::ops::Deref;
use std::sync::Arc;

pub(crate) use completions::{Completion, Completions, Status};
pub(crate) use lanes::{LaneOptions, Lanes, MAX_BATCH};
pub(crate) use lent_source::LentSource;
pub(crate) use loss::Loss;
pub use loss::SendFailure;
pub(crate) use receive_queue::ring_depth;
pub(crate) use scatter_source::ScatterSource;
pub(crate) use send_path::{Run, SendPath, SendSpec};
pub(crate) use send_queue::{PACKETS_PER_COMPLETION, SendQueue};

use super::verbs::Context;
use crate::Device;

/// A device that is known to be a verbs card.
#[derive(Clone)]
pub(crate) struct Card {
    pub context: Arc<Context>,
    pub device: Device,
}

impl Deref for Card {
    type Target = Device;

    #[inline]
    fn deref(&self) -> &Device {
        &self.device
    }
}

/// The kind of a ConnectX's receive queue. `docs/queues.md` says which to choose.
///
/// Only the plain one has been checked by a program that others wrote, and none by a card.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Queue {
    /// A descriptor for each packet, with a scatter entry for each piece. Every card has it.
    #[default]
    Plain,
    /// Many packets to a descriptor, packed one after the other. From ConnectX-5 on.
    Striding,
    /// A descriptor for each packet, with one entry whose memory key deals out the pieces. From
    /// ConnectX-5 on. The verbs back end gives the same result with its plain queue.
    Interleaved,
}

/// Registered memory for the card to read or write.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pointer {
    pub address: u64,
    /// The card takes 0 as 2 GiB, so an empty pointer is never posted.
    pub len: u32,
    pub key: u32,
}

impl Pointer {
    #[inline(always)]
    pub(crate) fn new(address: *const u8, len: u32, key: u32) -> Self {
        Self {
            address: address.expose_provenance() as u64,
            len,
            key,
        }
    }
}
