//! What the two ends tell each other, as a line of JSON each.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::format::Clock;
use crate::memory::{BlockOffsets, Geometry, Pattern};
use crate::place::{
    BlockFormat, Context, Fill, Fills, Grid, MissingHeaders, Overlong, Report, SegmentStart,
};

/// Rises with any change to these messages, or to what the shared memory holds.
pub(super) const PROTOCOL: u32 = 3;

/// From the receiver.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Notice {
    Welcome {
        protocol: u32,
    },
    Refusal(String),
    /// Before the first block.
    Outline(Outline),
    /// Before the first block that has a packet. The memory files have come by then.
    Memory(Geometry),
    Block(BlockNotice),
    Report(Box<Report>),
    /// After the report that was asked for.
    Answered,
    End {
        failure: Option<String>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct BlockNotice {
    /// It rises from each block to the next.
    pub number: u64,
    pub segment: SegmentStart,
    pub first_key: u64,
    pub len: u64,
    pub padding_before: usize,
    /// `None` where every key is lost.
    pub offsets: Option<BlockOffsets>,
    pub overlong: Overlong,
    pub long_headers: Overlong,
    pub fills: Fills,
    #[serde(default)]
    pub clock: Option<Clock>,
    #[serde(default)]
    pub context: Vec<Context>,
    pub missing_headers: Option<Box<MissingHeaders>>,
}

/// From a consumer.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Reply {
    /// It has come to one more of the blocks that it was told of.
    Taken,
    Returned(u64),
    /// It wants the report as it is now.
    Asking,
    /// It wants the blocks that there are now, and then the end.
    Stopping,
    /// It takes no block from this number on.
    Leaving(u64),
}

/// What all of a stream's blocks have in common.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Outline {
    slots: usize,
    has_times: bool,
    /// One turn of the pattern, and the bytes of all.
    pieces: Vec<(usize, usize, usize)>,
    payload_len: usize,
    fill_byte: Option<u8>,
    pads: bool,
    #[serde(default)]
    preset: Option<String>,
    #[serde(default)]
    keeps_headers: bool,
    grid: Grid,
}

impl Outline {
    pub(super) fn of(format: &BlockFormat) -> Self {
        Self {
            slots: format.absent.len(),
            has_times: format.times.is_some(),
            pieces: format.pattern.recipe().collect(),
            payload_len: format.payload_len,
            fill_byte: match format.fill {
                Fill::Byte(byte) => Some(byte),
                Fill::Skip => None,
            },
            pads: format.pads,
            preset: format.preset.map(|preset| preset.name().into()),
            keeps_headers: format.keeps_headers,
            grid: format.grid,
        }
    }

    pub(super) fn into_format(self) -> Result<Arc<BlockFormat>> {
        let pattern = match self.pieces[..] {
            [] | [_] => Pattern::whole(self.payload_len),
            _ => Pattern::with_offsets(self.pieces)?.repeated_to(self.payload_len),
        };
        let row = self.grid.sources.saturating_mul(self.grid.parts);
        if !(1..=self.slots).contains(&row) {
            return Err(Error::unavailable(
                "the shared blocks cannot hold their rows; use the same version of rawlane for both",
            ));
        }
        let fill_len = self.slots.saturating_mul(pattern.len());
        Ok(Arc::new(BlockFormat {
            bytes: filled(self.fill_byte.unwrap_or(0), fill_len)?,
            on_device: None,
            absent: filled(false, self.slots)?,
            times: self.has_times.then(|| filled(0, self.slots)).transpose()?,
            payload_len: pattern.len(),
            pads: self.pads,
            preset: self.preset.and_then(|name| name.parse().ok()),
            keeps_headers: self.keeps_headers,
            grid: self.grid,
            pattern,
            fill: self.fill_byte.map_or(Fill::Skip, Fill::Byte),
        }))
    }
}

fn filled<T: Clone>(value: T, len: usize) -> Result<Box<[T]>> {
    let mut items = Vec::new();
    items.try_reserve_exact(len).map_err(|_| {
        Error::unavailable("cannot allocate a block of fill; see whether `ulimit -v` is too low")
    })?;
    items.resize(len, value);
    Ok(items.into())
}

pub(super) fn write(message: &impl Serialize, bytes: &mut Vec<u8>) {
    serde_json::to_writer(&mut *bytes, message).expect("a message has no map with odd keys");
    bytes.push(b'\n');
}

/// Bytes that have come, and are not yet whole messages.
#[derive(Debug, Default)]
pub(super) struct Inbox {
    pub bytes: Vec<u8>,
    /// How many of them are known to hold no line's end.
    searched: usize,
}

impl Inbox {
    pub(super) fn next<T: DeserializeOwned>(&mut self) -> Option<serde_json::Result<T>> {
        let unsearched = &self.bytes[self.searched..];
        let Some(end) = unsearched.iter().position(|&byte| byte == b'\n') else {
            self.searched = self.bytes.len();
            return None;
        };
        let end = std::mem::take(&mut self.searched) + end;
        let message = serde_json::from_slice(&self.bytes[..end]);
        self.bytes.drain(..=end);
        Some(message)
    }
}
