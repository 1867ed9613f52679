//! The list of a stream's segments, which maps each byte of the output to its key.

use serde::{Deserialize, Serialize};

use super::gaps::MAX_LISTED;

/// Why a segment began.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SegmentCause {
    /// It is the first.
    #[default]
    Start,
    /// The sender began a new count, or another sender took over.
    Restart,
    /// The payloads have another size.
    PayloadLen,
    /// The frames or heaps have another size.
    FrameSize,
    /// The packets come at another rate of the stream's own clock.
    Rate,
    /// A source has come that the stream did not have.
    Sources,
    /// A gap was too large to fill.
    Gap,
    /// The command went on in its next file.
    Rotation,
}

/// A stretch of a stream with one shape and one rising count.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Segment {
    /// Why it began.
    pub cause: SegmentCause,
    /// The command's file that has it. The library leaves this and `offset` empty.
    pub file: Option<String>,
    /// Where it starts in that file, or in a pipe, in bytes.
    pub offset: Option<u64>,
    /// Its first block's key.
    pub first_key: u64,
    /// How many keys it spans, lost ones included. A feed's counts one for each packet.
    pub keys: u64,
    /// The bytes that each key has for each source, but for a short last one. `None` where they vary.
    pub payload_len: Option<u64>,
    /// Where it has frames or heaps of several packets.
    pub packets_per_frame: Option<u64>,
    /// The bytes of such a frame, whose first and last packets may be short.
    pub frame_len: Option<u64>,
    /// The ids of its sources, in the order of a row. Empty where the layout has no sources.
    pub sources: Vec<String>,
    /// When its first packet came, in nanoseconds since 1970, if that is known.
    pub start_time: Option<u64>,
    /// Whether lost keys take up their bytes in the output.
    pub filled: bool,
    /// Where its gaps begin in [`Report::gaps`](crate::Report::gaps).
    pub first_gap: usize,
    /// Runs of keys that had no data and take no bytes, such as a heap of descriptors.
    pub skipped: Vec<(u64, u64)>,
}

/// What each block carries of its segment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SegmentStart {
    pub number: u64,
    pub cause: SegmentCause,
    pub time: u64,
    pub first_gap: usize,
}

/// The sizes of a block's payloads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::place) enum Sizes {
    Usual,
    OddLast,
    Odd,
}

#[derive(Debug, Default)]
pub(in crate::place) struct Segments {
    /// Segments, sources and skipped runs that are listed.
    entries: usize,
    pub has_unlisted: bool,
    /// Whether the last block ended with an odd payload.
    ends_odd: bool,
}

impl Segments {
    fn has_room_for(&mut self, entries: usize) -> bool {
        self.entries = self.entries.saturating_add(entries);
        self.has_unlisted |= self.entries > MAX_LISTED;
        !self.has_unlisted
    }

    /// Notes a block of `keys` from `first_key` on. `describe` gives its segment, if that is new.
    #[inline]
    pub(in crate::place) fn note(
        &mut self,
        list: &mut Vec<Segment>,
        (number, first_key, keys): (u64, u64, u64),
        sizes: Sizes,
        describe: impl FnOnce() -> Segment,
    ) {
        if number == list.len() as u64 && !self.has_unlisted {
            let segment = describe();
            if self.has_room_for(1 + segment.sources.len()) {
                list.push(segment);
            }
            self.ends_odd = false;
        }
        let Some(segment) = list.get_mut(number as usize) else {
            return;
        };
        let next = segment.first_key.wrapping_add(segment.keys);
        let mut is_mapped = sizes != Sizes::Odd && !self.ends_odd;
        if first_key != next && segment.payload_len.is_some() {
            let skipped = first_key.wrapping_sub(next);
            segment.keys = segment.keys.wrapping_add(skipped);
            match self.has_room_for(1) {
                true => segment.skipped.push((next, skipped)),
                false => is_mapped = false,
            }
        } else if segment.packets_per_frame.is_some() || segment.filled {
            segment.keys = first_key.wrapping_sub(segment.first_key);
        }
        segment.keys = segment.keys.wrapping_add(keys);
        self.ends_odd = sizes == Sizes::OddLast;
        if !is_mapped {
            (segment.payload_len, segment.frame_len) = (None, None);
        }
    }
}
