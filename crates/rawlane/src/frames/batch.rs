//! Received frames, where the card put them.

use std::time::{Duration, SystemTime};

use crate::memory::{Filled, Kept, Record};
use crate::queue::Lane;

/// Frames of one lane, in the order of the wire. They are lent until the receiver's next call.
#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    pub(crate) lane: Lane,
    pub(crate) frames: Filled<'a>,
}

impl<'a> Batch<'a> {
    /// The lane that they came on.
    #[inline]
    pub fn lane(&self) -> Lane {
        self.lane
    }

    /// The number of frames, which is at least one.
    #[inline]
    #[allow(clippy::len_without_is_empty, reason = "a batch is never empty")]
    pub fn len(&self) -> usize {
        self.frames.records().len()
    }

    /// The frames.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Frame<'a>> + use<'a> {
        let frames = self.frames;
        (0..self.len()).map(move |index| Frame(frames.one(index)))
    }

    /// One of the pattern's arrays, with a row for each frame, back to back.
    pub fn array(&self, array: usize) -> Option<&'a [u8]> {
        self.frames.rows(array)
    }
}

/// A received frame, without its FCS.
#[derive(Debug, Clone, Copy)]
pub struct Frame<'a>(pub(crate) Filled<'a>);

impl<'a> Frame<'a> {
    /// The frame, less what the receiver's pattern took from its start.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.0.rest()
    }

    /// The frame's row in one of the pattern's arrays. What a short frame lacks is zeros.
    pub fn row(&self, array: usize) -> Option<&'a [u8]> {
        self.0.rows(array)
    }

    /// The whole frame's length.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.0.records()[0].len()
    }

    /// Whether the card checked the IP checksum and UDP's or TCP's, and found them good. `false`
    /// does not mean that they are wrong: the mlx5 back end vouches only for UDP without IP
    /// options, and the verbs back end only for IPv4, and XDP for nothing.
    #[inline]
    pub fn has_good_checksums(&self) -> bool {
        self.0.records()[0].summary.is_sound_udp()
    }

    /// When the card received it, or on XDP when it was read, if the receiver was built with timestamps.
    pub fn timestamp(&self) -> Option<SystemTime> {
        timestamp(&self.0.records()[0])
    }

    /// Keeps the frame for as long as you like, on any thread.
    ///
    /// Held frames never stop the receiver. They stay where they are while it has spare memory to
    /// put in their place, which is half a ring's worth; beyond that, and always on XDP, they are copied.
    pub fn hold(&self) -> HeldFrame {
        HeldFrame(self.0.keep())
    }
}

/// A frame that has been kept with [`Frame::hold`].
#[derive(Debug, Clone)]
pub struct HeldFrame(Kept);

impl HeldFrame {
    /// As [`Frame::bytes`].
    pub fn bytes(&self) -> &[u8] {
        self.0.rest()
    }

    /// As [`Frame::row`].
    pub fn row(&self, array: usize) -> Option<&[u8]> {
        self.0.row(array)
    }

    /// Whether it had to be copied.
    pub fn is_copy(&self) -> bool {
        self.0.is_copy()
    }
}

fn timestamp(record: &Record) -> Option<SystemTime> {
    (record.time != 0).then(|| SystemTime::UNIX_EPOCH + Duration::from_nanos(record.time))
}
