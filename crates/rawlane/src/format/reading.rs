//! What a layout finds in one datagram.

use std::ops::Range;

use crate::wire::ethernet;

/// The start of a datagram: all of it, its header, or what a capture kept.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Prefix<'a> {
    pub bytes: &'a [u8],
    /// Of the whole datagram.
    pub len: usize,
}

impl<'a> Prefix<'a> {
    #[inline]
    pub(crate) fn whole(bytes: &'a [u8]) -> Self {
        let len = bytes.len();
        Self { bytes, len }
    }

    /// Refuses a datagram that has not the `stated` length, but for Ethernet's padding, and its
    /// checksum, which some captures keep.
    #[inline]
    pub(super) fn check_framed_len(&self, stated: usize) -> Result<(), Reject> {
        const CHECKSUM_LEN: usize = 4;
        let without_checksum = self.len.saturating_sub(CHECKSUM_LEN);
        let is_padded = stated < self.len && ethernet::may_be_padded(without_checksum);
        match self.len == stated || without_checksum == stated || is_padded {
            true => Ok(()),
            false => Err(Reject::WrongLength { stated }),
        }
    }

    #[inline(always)]
    pub(super) fn at<const N: usize>(&self, offset: usize) -> Result<[u8; N], Reject> {
        let bytes = self.bytes.get(offset..).and_then(<[u8]>::first_chunk);
        let needed = offset + N;
        bytes.copied().ok_or(Reject::TooShort { needed })
    }

    #[inline(always)]
    pub(super) fn be<const N: usize>(&self, offset: usize) -> Result<u64, Reject> {
        let mut word = [0; 8];
        word[8 - N..].copy_from_slice(&self.at::<N>(offset)?);
        Ok(u64::from_be_bytes(word))
    }

    #[inline(always)]
    pub(super) fn le<const N: usize>(&self, offset: usize) -> Result<u64, Reject> {
        let mut word = [0; 8];
        word[..N].copy_from_slice(&self.at::<N>(offset)?);
        Ok(u64::from_le_bytes(word))
    }
}

/// The numbers that give a packet its place, as they stand in it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Counters {
    /// The only counter, or the slower of two.
    pub major: u64,
    /// The faster one: a frame of a second, a packet of an image, a byte of a heap.
    pub minor: u64,
    /// A feed's messages, VITA 49's packet count, or the bytes of a SPEAD heap.
    pub count: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Role {
    #[default]
    Data,
    /// Data that may be short without being padded.
    EndOfFrame,
    /// No data. It gives the number of a feed's next message.
    Heartbeat,
    /// No data. Its frame has no packets from its own place on.
    Trailer,
    /// No data. `count` is its frame's size in bytes, or 0.
    Leader,
    /// A SPEAD packet whose heap holds descriptors, and perhaps data too.
    Mixed,
}

impl Role {
    #[inline]
    pub(crate) fn is_data(self) -> bool {
        matches!(self, Self::Data | Self::EndOfFrame)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Reading {
    pub counters: Counters,
    pub role: Role,
    /// Who counts the keys, where the format says so. Another one is not this stream.
    pub session: u64,
    /// The sub-stream, by the format's own fields.
    pub stream: [u32; 4],
    /// In the whole datagram.
    pub payload: Range<usize>,
    /// What `--keep-headers` writes.
    pub with_header: Range<usize>,
}

impl Reading {
    /// Data with one counter, and all that follows `header_len` bytes as its payload.
    #[inline(always)]
    pub(super) fn new(prefix: Prefix<'_>, header_len: usize, major: u64) -> Self {
        Self {
            counters: Counters {
                major,
                ..Counters::default()
            },
            payload: header_len..prefix.len,
            with_header: 0..prefix.len,
            ..Self::default()
        }
    }
}

/// Why a datagram has no reading.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reject {
    TooShort {
        needed: usize,
    },
    /// Its header states another length than it has.
    WrongLength {
        stated: usize,
    },
    /// Neither it nor its heap has an item that the layout names.
    NoItem {
        id: u64,
    },
    /// Its sender says that its payload is not to be used.
    MarkedInvalid,
    /// It is of a variant of the format that cannot be placed. The text says which, and what to do.
    Unsupported(&'static str),
    /// It is of a type that has a count of its own.
    OtherKind,
    OtherProtocol,
    Unmatched,
    Control,
}
