//! Packets that were placed, and then found no room in the ring. They are overrun, and their keys lost.

use std::ops::Range;
use std::time::Duration;

use crate::blocks::Block;
use crate::place::{Gap, Grid, Len, Report};

/// Which packets a block has. It outlasts the block, whose memory goes to the ring.
pub(super) struct Packets {
    segment: u64,
    first_row: u64,
    grid: Grid,
    slots: usize,
    /// The slots that have none, which a clean stream needs no memory for.
    holes: Vec<Range<usize>>,
    pub count: u64,
    bytes: u64,
}

impl Packets {
    pub(super) fn of(block: &Block) -> Self {
        let view = block.0.view.as_ref();
        let (present, lens) = view.map_or((&[][..], &[][..]), |all| (all.present(), all.lens()));
        let slots = present.iter().zip(lens);
        let sizes = slots.map(|(&has, &len)| (u64::from(has), Len(len).get() as u64));
        let (count, bytes) = sizes.fold((0, 0), |all, (has, len)| (all.0 + has, all.1 + has * len));
        let (mut holes, mut at) = (Vec::new(), 0);
        if count < present.len() as u64 {
            for run in present.chunk_by(PartialEq::eq) {
                holes.extend((!run[0]).then_some(at..at + run.len()));
                at += run.len();
            }
        }
        Self {
            segment: block.segment(),
            first_row: block.0.first_key,
            grid: block.0.format.grid,
            slots: present.len(),
            holes,
            count,
            bytes,
        }
    }

    fn has_all(&self, slots: Range<usize>) -> bool {
        let next = self.holes.partition_point(|hole| hole.end <= slots.start);
        (self.holes.get(next)).is_none_or(|hole| hole.start >= slots.end)
    }
}

/// Consecutive keys of one source.
struct Run {
    segment: u64,
    /// In its segment's row.
    column: usize,
    key: u64,
    len: u64,
    /// Those of its frames that were whole.
    frames: u64,
}

impl Run {
    /// Its source's index in the report.
    fn source(&self, report: &Report) -> Option<usize> {
        let segment = report.segments.get(self.segment as usize)?;
        let id = segment.sources.get(self.column)?;
        report.sources.iter().position(|source| source.id == *id)
    }
}

#[derive(Default)]
pub(super) struct Unwritten {
    /// In the order of their starts.
    runs: Vec<Run>,
    /// By column, the index of its last run.
    last: Vec<usize>,
    bytes: u64,
}

impl Unwritten {
    /// `done` of their block's `len` bytes are in the ring. Its slots are taken to be of one size.
    pub(super) fn add(&mut self, packets: &Packets, (done, len): (u64, u64)) {
        let Grid { sources, parts, .. } = packets.grid;
        let first = (u128::from(done) * packets.slots as u128 / u128::from(len.max(1))) as usize;
        self.last.resize(sources.max(self.last.len()), usize::MAX);
        let mut count = 0;
        for slot in (first..packets.slots).filter(|&slot| packets.has_all(slot..slot + 1)) {
            let (frame, part) = (slot / parts, slot % parts);
            let row = packets.first_row.wrapping_add((frame / sources) as u64);
            let (column, key) = (frame % sources, packets.grid.packet_key(row, part));
            let was_whole = parts > 1 && packets.has_all(frame * parts..(frame + 1) * parts);
            let frames = u64::from(was_whole && (part == 0 || slot == first));
            match self.runs.get_mut(self.last[column]) {
                Some(run)
                    if (run.segment, run.key.wrapping_add(run.len)) == (packets.segment, key) =>
                {
                    (run.len, run.frames) = (run.len + 1, run.frames + frames);
                }
                _ => {
                    self.last[column] = self.runs.len();
                    self.runs.push(Run {
                        segment: packets.segment,
                        column,
                        key,
                        len: 1,
                        frames,
                    });
                }
            }
            count += 1;
        }
        self.bytes += packets.bytes * count / packets.count.max(1);
    }

    pub(super) fn gaps<'a>(&'a self, report: &'a Report) -> impl Iterator<Item = Gap> + 'a {
        self.runs.iter().map(|run| Gap {
            key: run.key,
            len: run.len,
            source: run.source(report).unwrap_or(0),
            start_time: 0,
            end_time: 0,
        })
    }

    pub(super) fn add_to(&self, report: &mut Report) {
        if self.runs.is_empty() {
            return;
        }
        let mut by_source = vec![Vec::new(); report.sources.len()];
        for run in &self.runs {
            (run.source(report).into_iter()).for_each(|source| by_source[source].push(run));
        }
        let order = Order::of(report);
        for (source, runs) in report.sources.iter_mut().zip(by_source) {
            let frames = &mut source.incomplete_frames;
            let keys = lose(&runs, (&mut source.lost, frames, &mut source.lost_time));
            source.placed = source.placed.saturating_sub(keys);
            source.gaps = Vec::from_iter(order.merge(&source.gaps, &runs).map(|(_, gap)| gap));
        }
        let (runs, frames) = (Vec::from_iter(&self.runs), &mut report.incomplete_frames);
        let keys = lose(&runs, (&mut report.lost, frames, &mut report.lost_time));
        let (segments, gaps): (Vec<_>, _) = order.merge(&report.gaps, &runs).unzip();
        report.gaps = gaps;
        for (number, segment) in (0..).zip(&mut report.segments) {
            segment.first_gap = segments.partition_point(|&one| one < number);
        }
        // A heap that was cut up again may have more slots than packets.
        let packets = keys.min(report.outcomes.placed);
        report.outcomes.placed -= packets;
        report.outcomes.overrun += packets;
        report.unplaced += packets;
        report.payload_bytes = report.payload_bytes.saturating_sub(self.bytes);
    }
}

/// Adds the runs to a count of lost keys, of frames and of time, and tells their keys.
fn lose(
    runs: &[&Run],
    (lost, frames, time): (&mut u64, &mut Option<u64>, &mut Option<Duration>),
) -> u64 {
    let keys: u64 = runs.iter().map(|run| run.len).sum();
    if keys > 0 {
        // Only the keys that were lost before tell the stream's pace.
        let scale = 1.0 + keys as f64 / *lost as f64;
        *time = time.and_then(|old| Duration::try_from_secs_f64(old.as_secs_f64() * scale).ok());
        *lost = lost.saturating_add(keys);
        *frames = frames.map(|old| old.saturating_add(runs.iter().map(|run| run.frames).sum()));
    }
    keys
}

/// Where a report's gaps lie in the stream.
struct Order {
    /// Each with its segment.
    gaps: Vec<(u64, (u64, u64))>,
    first_keys: Vec<u64>,
}

impl Order {
    fn of(report: &Report) -> Self {
        let segments = &report.segments;
        let segment = |at| segments.partition_point(|one| one.first_gap <= at).max(1) as u64 - 1;
        Self {
            gaps: (0..).map(segment).zip(report.gaps.clone()).collect(),
            first_keys: segments.iter().map(|one| one.first_key).collect(),
        }
    }

    /// Some of those gaps and the runs, in stream order and each with its segment.
    fn merge(
        &self,
        gaps: &[(u64, u64)],
        runs: &[&Run],
    ) -> impl Iterator<Item = (u64, (u64, u64))> + use<> {
        let mut listed = self.gaps.iter().copied();
        let old = gaps
            .iter()
            .filter_map(|gap| listed.find(|one| one.1 == *gap));
        let new = runs.iter().map(|run| (run.segment, (run.key, run.len)));
        let mut all = Vec::from_iter(old.chain(new));
        all.sort_by_key(|&(segment, (key, _))| {
            let first = self.first_keys.get(segment as usize);
            (
                segment,
                key.wrapping_sub(first.copied().unwrap_or(0)) as i64,
            )
        });
        all.into_iter()
    }
}
