//! The account of a stream as users see it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::lost_time::in_seconds;
use super::segments::Segment;
use crate::queue::XdpMode;

/// What a receiver has seen. `docs/report.md` describes its JSON form.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Report {
    /// Where the packets came from: `mlx5`, `verbs`, `xdp`, `socket` or `capture`.
    pub backend: String,
    /// The mode that the `xdp` back end has got.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xdp_mode: Option<XdpMode>,
    /// Packets that have an outcome. A few may wait for one while the stream runs.
    pub received: u64,
    /// What became of them. These sum to `received`.
    pub outcomes: Outcomes,
    /// Those that may have held data and are in no block: all but control packets, duplicates that
    /// are not known to have other bytes, and what the layout leaves out.
    pub unplaced: u64,
    /// Keys absent between the first and the last, for whatever reason.
    pub lost: u64,
    /// With frames or heaps of several packets: how many lack one.
    #[serde(default)]
    pub incomplete_frames: Option<u64>,
    /// How long the lost keys would have taken, summed over the sources. It goes by the stream's own clock, or else by the
    /// pace of its arrivals. In JSON it is `lost_seconds`.
    #[serde(default, rename = "lost_seconds", with = "in_seconds")]
    pub lost_time: Option<Duration>,
    /// Packets that came before the start that was asked for, and the few that were taken after the
    /// stop. They are in no other count.
    pub passed_over: u64,
    /// Keys between the start and the stop that were asked for which the blocks do not span, as the
    /// stream began too late or ended too soon.
    pub uncovered: u64,
    /// The first key and the length of each gap, in stream order; at most 262,144. A gap is of one
    /// source.
    pub gaps: Vec<(u64, u64)>,
    /// The stream's segments, in order. A block's [`segment`](crate::Block::segment) is an index here.
    pub segments: Vec<Segment>,
    /// The first block's key, once there is one.
    pub first_key: Option<u64>,
    /// Where the stream has frames or heaps of several packets. A key divided by it is the frame's
    /// number.
    pub packets_per_frame: Option<u64>,
    /// Placed packets whose key was below the highest before them.
    pub reordered: u64,
    /// How often the sender began a new count.
    pub restarts: u64,
    /// Packets that this host dropped for want of a buffer, where that can be known. A
    /// card counts for all programs on the port together.
    pub host_drops: Option<u64>,
    /// Bytes of placed payloads, without fill.
    pub payload_bytes: u64,
    /// Placed payloads that had to be copied.
    pub copied: u64,
    /// The share of placed payloads that the card wrote straight to their place.
    pub hit_rate: f64,
    /// Placed packets whose headers were as predicted, and so did not have to be read in full.
    pub predicted: u64,
    /// Placed packets that a capture's snap length had cut, so that their payloads are incomplete.
    pub truncated: u64,
    /// Each source's share, in the order of the first segment's row, and then as they came. Empty where the layout has no sources.
    pub sources: Vec<SourceReport>,
    /// What each leg carried. Empty without a backup leg.
    pub legs: Vec<LegReport>,
    /// Where the blocks are [shared](crate::ReceiverBuilder::share): placed packets in blocks that no
    /// consumer finished with, as none was attached, or it fell behind or went away.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unconsumed: Option<u64>,
    /// Where the stream goes to a [PSRDADA ring](crate::ReceiverBuilder::dada): the bytes that are in
    /// it so far, fill included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dada_bytes: Option<u64>,
    /// For an [attached](crate::Receiver::attach) consumer: blocks that it did not get, as it fell
    /// behind. They are not lost to the receiver or to other consumers.
    pub missed_blocks: u64,
    /// The placed packets in those.
    pub missed_packets: u64,
    /// Whether the stream has ended with no failure, and a capture was not stopped before its end.
    pub complete: bool,
    /// Trouble that the counts alone do not explain, each kind once.
    pub warnings: Vec<String>,
}

impl Report {
    /// All the packets that are known to be missing from the blocks: lost keys, unplaced packets
    /// beyond those whose keys they may be, the host's drops beyond both, what a consumer missed,
    /// truncated packets, and the uncovered part of a scan.
    pub fn missing(&self) -> u64 {
        let of_lost_keys = self.outcomes.late + self.outcomes.malformed + self.outcomes.overrun;
        let others = self.unplaced.saturating_sub(of_lost_keys.min(self.lost));
        let dropped = self.host_drops.unwrap_or(0);
        let absent = self.lost.saturating_add(self.uncovered);
        (absent.max(dropped))
            .saturating_add(others.saturating_add(self.missed_packets + self.truncated))
    }

    /// A copy that is cheap however many gaps there are. It lists the first 1,024.
    #[doc(hidden)]
    pub fn abridged(&self) -> Self {
        const GAPS: usize = 1024;
        let first = |gaps: &[_], most: usize| gaps[..gaps.len().min(most)].to_vec();
        let source = |source: &SourceReport| SourceReport {
            id: source.id.clone(),
            gaps: first(&source.gaps, GAPS / self.sources.len()),
            ..*source
        };
        Self {
            gaps: first(&self.gaps, GAPS),
            sources: self.sources.iter().map(source).collect(),
            ..self.without_lists()
        }
    }

    /// Becomes an abridged copy of a `later` report of its stream, but with every segment. Only
    /// the last one that it has can have changed.
    #[doc(hidden)]
    pub fn catch_up_with(&mut self, later: &Self) {
        let mut segments = std::mem::replace(self, later.abridged()).segments;
        if self.segments.is_empty() {
            segments.truncate(segments.len().saturating_sub(1).min(later.segments.len()));
            segments.extend_from_slice(&later.segments[segments.len()..]);
            self.segments = segments;
        }
    }

    /// A copy without the parts that can be long.
    #[doc(hidden)]
    pub fn without_lists(&self) -> Self {
        const FEW: usize = 4096;
        let entries =
            |one: &Segment| 16 + one.sources.len() + one.context.len() + one.skipped.len();
        let is_short =
            self.segments.len() < FEW && self.segments.iter().map(entries).sum::<usize>() < FEW;
        Self {
            segments: if is_short {
                self.segments.clone()
            } else {
                Vec::new()
            },
            backend: self.backend.clone(),
            gaps: Vec::new(),
            sources: Vec::new(),
            legs: self.legs.clone(),
            warnings: self.warnings.clone(),
            ..*self
        }
    }
}

/// What became of the packets received.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcomes {
    /// Put in its place in a block.
    pub placed: u64,
    /// Its key had been placed already.
    pub duplicate: u64,
    /// It came after its key had been given up.
    pub late: u64,
    /// Its key was far from the stream's, and the stream did not follow it.
    pub stray: u64,
    /// Too short, too long, or damaged.
    pub malformed: u64,
    /// Of another stream or protocol.
    pub foreign: u64,
    /// Part of the protocol but not data, such as RTCP.
    pub control: u64,
    /// Discarded because the consumer held all the blocks.
    pub overrun: u64,
}

/// One source's part of a [`Report`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SourceReport {
    /// As a [`SourceList`](crate::SourceList) writes it.
    pub id: String,
    /// Its packets that were placed.
    pub placed: u64,
    /// Its keys that are absent between the whole stream's first and last.
    pub lost: u64,
    /// With frames or heaps of several packets: how many lack one.
    #[serde(default)]
    pub incomplete_frames: Option<u64>,
    /// How long the lost keys would have taken. It goes by the stream's own clock, or else by the
    /// pace of its arrivals. In JSON it is `lost_seconds`.
    #[serde(default, rename = "lost_seconds", with = "in_seconds")]
    pub lost_time: Option<Duration>,
    /// Those of the report's gaps that are this source's.
    pub gaps: Vec<(u64, u64)>,
}

/// One leg's part of a [`Report`], before the legs are merged.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LegReport {
    /// Where its packets came from.
    pub name: String,
    /// Its datagrams, whatever became of them.
    pub received: u64,
    /// Keys that it lacked between its own first and last, and after that while it is down.
    pub lost: u64,
}
