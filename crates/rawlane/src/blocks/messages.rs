//! What a feed's user is given a packet at a time.

use super::Block;
use crate::error::Error;

/// The messages of one packet of a feed. See [`Receiver::recv_messages`](crate::Receiver::recv_messages).
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Messages<'a> {
    /// The number of the first message.
    pub first_key: u64,
    /// As [`Block::segment`]. A new session begins a new one.
    pub segment: u64,
    /// The packet's header.
    pub header: &'a [u8],
    /// The messages, without any that an earlier packet has brought.
    pub payload: &'a [u8],
}

pub(super) type Handler<'a> = &'a mut dyn FnMut(&Messages<'_>);

impl<'a> Messages<'a> {
    /// The block has one packet.
    pub(super) fn of(block: &'a Block) -> Self {
        Self {
            first_key: block.first_key(),
            segment: block.segment(),
            header: block.header(0).unwrap_or_default(),
            payload: block.packet(0).unwrap_or_default(),
        }
    }
}

pub(super) fn not_by_packet() -> Error {
    Error::invalid(
        "a receiver that has threads, shares its blocks, or puts them in a ring or in device memory \
         gives only blocks; receive those",
    )
}
