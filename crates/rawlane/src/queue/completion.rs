//! What a card says when it has finished with a descriptor.

use crate::memory::Summary;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Done,
    /// The frame did not fit. A ConnectX's receive queue carries on with the next descriptor.
    TooLong,
    /// An lkey or an address was wrong. This stops the queue, like the next.
    Forbidden,
    Failed,
    /// The queue had been stopped.
    Flushed,
}

/// What the card says of one descriptor. Fields that a caller leaves alone cost nothing.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Completion {
    pub status: Status,
    /// A received frame's length. A striding queue packs more into it.
    pub byte_count: u32,
    /// Whether the card found the frame's IP and UDP checksums good.
    pub is_sound_udp: bool,
    /// Which of the queues that share the completion queue it is of.
    pub queue: u32,
    /// The descriptor's number. Of an mlx5 send, that of its first block.
    pub index: u16,
    /// For the card's clock to read.
    pub time: u64,
    /// Of an error: the card's code and the vendor's.
    pub codes: [u32; 2],
}

/// A success of which no more is known, as in a compressed block.
impl From<Summary> for Completion {
    #[inline(always)]
    fn from(summary: Summary) -> Self {
        Self {
            status: Status::Done,
            byte_count: summary.byte_count(),
            is_sound_udp: summary.is_sound_udp(),
            queue: 0,
            index: 0,
            time: 0,
            codes: [0; 2],
        }
    }
}

impl Completion {
    #[inline(always)]
    pub(crate) fn summary(&self) -> Summary {
        Summary::new(self.byte_count, self.is_sound_udp)
    }

    /// Why the card stopped, for a message.
    #[cold]
    pub(crate) fn cause(&self) -> String {
        let cause = match self.status {
            Status::Done => "it completed a descriptor that was not due",
            Status::TooLong => "a frame had a wrong length",
            Status::Forbidden => "it was refused access to memory",
            Status::Failed if self.codes[0] == 0 => {
                "a completion was of another descriptor than was due, so compression is now off"
            }
            Status::Failed => "it met an error",
            Status::Flushed => "the queue had been put in the error state",
        };
        let [code, vendor_code] = self.codes;
        format!(
            "{cause} (descriptor {}, code {code:#04x}, vendor code {vendor_code:#04x})",
            self.index
        )
    }
}
