//! The list of a stream's segments, which maps each byte of the output to its key.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::contexts::Context;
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
    /// A source has stated another [`Context`], as when a radio is retuned.
    Context,
    /// A gap was too large to fill.
    Gap,
    /// The command went on in its next file.
    Rotation,
    /// The command fell behind the shared blocks that it records, and missed some.
    Missed,
}

impl SegmentCause {
    /// As the report spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Restart => "restart",
            Self::PayloadLen => "payload_len",
            Self::FrameSize => "frame_size",
            Self::Rate => "rate",
            Self::Sources => "sources",
            Self::Context => "context",
            Self::Gap => "gap",
            Self::Rotation => "rotation",
            Self::Missed => "missed",
        }
    }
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
    /// Where some sources begin after `first_key`: each source's first key. The slots before that have
    /// fill, and are not lost.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub first_keys: Vec<u64>,
    /// When its first packet came, in nanoseconds since 1970, if that is known.
    pub start_time: Option<u64>,
    /// That of its first key by the stream's own clock, where it has one.
    pub stream_time: Option<u64>,
    /// What its sources have said of their samples.
    pub context: Vec<Context>,
    /// Whether lost keys take up their bytes in the output.
    pub filled: bool,
    /// Where its gaps begin in [`Report::gaps`](crate::Report::gaps).
    pub first_gap: usize,
    /// Runs of keys that had no data and take no bytes, such as a heap of descriptors.
    pub skipped: Vec<(u64, u64)>,
    /// Each array's part, where a [`Pattern`](crate::Pattern) has several. The segment's own fields
    /// of the same names are then the first array's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub arrays: Vec<SegmentArray>,
}

/// One array's part of a [`Segment`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SegmentArray {
    /// The command's file that has it. The library leaves this and `offset` empty.
    pub file: Option<String>,
    /// Where it starts in that file, in bytes.
    pub offset: Option<u64>,
    /// The bytes that the array gets of each payload. `None` where they vary.
    pub payload_len: Option<u64>,
    /// Likewise of each frame or heap, where those have several packets.
    pub frame_len: Option<u64>,
}

/// What each block carries of its segment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SegmentStart {
    pub number: u64,
    pub cause: SegmentCause,
    pub time: u64,
    pub first_gap: usize,
    /// Whether its keys do not go on from the last segment's, whatever its cause.
    #[serde(skip)]
    pub begins_count: bool,
    /// A new shape numbers its keys afresh. Less this, they go on from the last segment's.
    #[serde(skip)]
    pub key_shift: u64,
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
    /// First keys that have yet to be listed, by segment and source.
    beginnings: BTreeMap<(u64, usize), u64>,
}

impl Segments {
    fn has_room_for(&mut self, entries: usize) -> bool {
        self.entries = self.entries.saturating_add(entries);
        self.has_unlisted |= self.entries > MAX_LISTED;
        !self.has_unlisted
    }

    pub(super) fn note_beginning(&mut self, segment: u64, source: usize, key: u64) {
        if !self.has_unlisted {
            self.beginnings.insert((segment, source), key);
        }
    }

    /// Those of a segment whose first block has yet to be noted stay.
    pub(super) fn list_beginnings(&mut self, list: &mut [Segment]) {
        self.beginnings.retain(|&(number, source), &mut key| {
            let Some(segment) = list.get_mut(number as usize) else {
                return true;
            };
            (segment.first_keys).resize(segment.sources.len(), segment.first_key);
            if let Some(first) = segment.first_keys.get_mut(source) {
                *first = key;
            }
            false
        });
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
            if self.has_room_for(
                1 + segment.sources.len() + segment.context.len() + segment.arrays.len(),
            ) {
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
            segment.arrays.fill(SegmentArray::default());
        }
    }
}
