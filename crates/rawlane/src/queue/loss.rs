//! What becomes of the packets in flight when a send queue fails.

use std::iter;
use std::ops::Range;

use crate::error::Error;

/// Why a packet does not count as sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum SendFailure {
    /// The card or the kernel met an error in this packet, and stopped.
    #[error("the card met an error in this packet")]
    Rejected,
    /// It was behind a rejected packet, and was not sent.
    #[error("the card had stopped at an earlier packet")]
    Flushed,
    /// The link went down before the packet was known to be sent. It may have been.
    #[error("the link went down")]
    LinkDown,
    /// The card did not say: it lost its completions, or is gone, or met an error in one of up to
    /// 32 frames that shared a descriptor. It may have been sent.
    #[error("the card did not say whether it was sent")]
    Unknown,
}

/// Packets that failed together. They are the last that were posted, and there may be none.
pub(crate) struct Loss {
    pub packets: Range<u64>,
    first: SendFailure,
    /// How many packets that is true of. The others were flushed.
    struck: u64,
    pub error: Error,
}

impl Loss {
    pub(crate) fn new(packets: Range<u64>, first: SendFailure, error: Error) -> Self {
        let struck = match first {
            SendFailure::Rejected => 1,
            _ => u64::MAX,
        };
        Self {
            packets,
            first,
            struck,
            error,
        }
    }

    /// The first failure is that of so many packets, which shared a descriptor.
    pub(crate) fn striking(self, struck: u64) -> Self {
        Self { struck, ..self }
    }

    /// Each packet's number and fate.
    pub(crate) fn failures(&self) -> impl Iterator<Item = (u64, SendFailure)> + use<> {
        let struck = iter::repeat_n(self.first, self.struck as usize);
        (self.packets.clone()).zip(struck.chain(iter::repeat(SendFailure::Flushed)))
    }
}
