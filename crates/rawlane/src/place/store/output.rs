//! The stream as it leaves: stretches of keys in order, ready for the user.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::filler::{Filler, Fills};
use super::missing_headers::MissingHeaders;
use super::plan::Plan;
use crate::error::Result;
use crate::format::{Clock, Format};
use crate::memory::{Pattern, Region, Shape, View, reserved};
use crate::place::account::{
    Ledger, Segment, SegmentArray, SegmentCause, SegmentStart, SharedContext, Sizes, Warning,
};
use crate::place::grid::Grid;
use crate::place::key::Rate;
use crate::place::settings::{Fill, Settings};

/// Payloads longer than their slot, by slot index.
pub(crate) type Overlong = Vec<(usize, Box<[u8]>)>;

/// A payload's true length, as a slot notes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Len(pub u32);

impl Len {
    pub(super) const ENDS_FRAME: u32 = 1 << 31;

    #[inline]
    pub(crate) fn get(self) -> usize {
        (self.0 & !Self::ENDS_FRAME) as usize
    }

    /// Whether it is short at the end of a frame, and so is never padded.
    #[inline]
    pub(crate) fn ends_frame(self) -> bool {
        self.0 & Self::ENDS_FRAME != 0
    }
}

/// A block's worth of nothing. It stands in for every stretch without a packet, so that loss takes
/// no buffer.
#[derive(Debug)]
pub(crate) struct BlockFormat {
    pub bytes: Box<[u8]>,
    /// In place of those: the device memory that has them, and their address.
    pub on_device: Option<(Arc<Region>, u64)>,
    pub absent: Box<[bool]>,
    /// `None` without timestamps.
    pub times: Option<Box<[u64]>>,
    pub payload_len: usize,
    pub grid: Grid,
    pub pattern: Pattern,
    pub fill: Fill,
    /// Whether short payloads are padded when they are written.
    pub pads: bool,
    pub preset: Option<Format>,
    pub keeps_headers: bool,
}

impl BlockFormat {
    /// By how much the view's last payload is short, if its padding depends on what follows.
    pub(crate) fn unpadded(&self, view: &View) -> usize {
        match (view.present().last(), view.lens().last()) {
            (Some(true), Some(&len))
                if self.pads && self.grid.parts == 1 && !Len(len).ends_frame() =>
            {
                self.payload_len.saturating_sub(Len(len).get())
            }
            _ => 0,
        }
    }
}

/// Consecutive rows, all within one block.
#[derive(Debug, Clone)]
pub(crate) struct BlockData {
    pub segment: SegmentStart,
    /// Of the first row.
    pub first_key: u64,
    /// Whether a consumer has missed the block before it.
    pub follows_miss: bool,
    /// In slots.
    pub len: u64,
    /// `None` where every key is lost.
    pub view: Option<View>,
    pub overlong: Overlong,
    /// The whole headers of heaps' first packets, where a slot has no room for their items.
    pub long_headers: Overlong,
    pub fills: Fills,
    pub clock: Option<Clock>,
    pub context: SharedContext,
    /// What the piece before left unpadded, in case its short last payload ended the stream.
    pub padding_before: usize,
    pub format: Arc<BlockFormat>,
    /// Makes the headers of its lost frames, where a file needs those.
    pub missing_headers: Option<Arc<MissingHeaders>>,
}

#[derive(Debug)]
pub(in crate::place) struct Output {
    pub(super) format: Arc<BlockFormat>,
    /// The stream's own, as of the last packet that was read in full.
    pub clock: Option<Clock>,
    max_filled_gap: u64,
    /// An entry of fill may span many blocks, and is cut up as it is taken.
    ready: VecDeque<BlockData>,
    /// Lost keys that wait for the gap's end, which decides whether they are filled.
    unfilled: Option<(u64, u64)>,
    /// Lost slots with lengths of their own, until they are in a block: their key and their cell.
    lost_lens: VecDeque<((u64, u64), usize)>,
    unpadded: usize,
    /// Where homes lie in an output ring: a key of the present count at which a block starts.
    pub(super) block_key: Option<u64>,
    missing_headers: Option<MissingHeaders>,
    segment: SegmentStart,
    /// Whether that has a block yet.
    has_begun: bool,
    /// When the first packet since the last jump came, until a segment takes that.
    pub jump_time: u64,
    /// Whether a payload of an unusual size has been placed.
    pub has_odd_sizes: bool,
    pub filler: Option<Filler>,
    /// Whether the next block is there only for the fill that ends its segment.
    is_tail_next: bool,
    has_ended: bool,
    is_uniform: bool,
    joins_frames: bool,
    source_names: Vec<String>,
}

/// What a store's output begins with.
#[derive(Debug)]
pub(in crate::place) struct Opening {
    pub segment: SegmentStart,
    pub source_names: Vec<String>,
    pub missing_headers: Option<MissingHeaders>,
    pub filler: Option<Filler>,
}

impl Output {
    pub(super) fn new(
        shape: &Shape,
        plan: &Plan,
        (fill_byte, on_device): (u8, Option<(Arc<Region>, u64)>),
        settings: &Settings,
        opening: Opening,
    ) -> Result<Self> {
        // An output ring's readers have no report by which to find the rows after a short payload.
        let is_in_rows =
            settings.backing.ring.is_some() && plan.payloads.uniform && opening.filler.is_none();
        let len = shape.slots_per_buffer * shape.payload_len * usize::from(on_device.is_none());
        let mut bytes = reserved(len)?;
        bytes.resize(len, fill_byte);
        Ok(Self {
            format: Arc::new(BlockFormat {
                bytes: bytes.into(),
                on_device,
                absent: vec![false; shape.slots_per_buffer].into(),
                times: shape
                    .has_times
                    .then(|| vec![0; shape.slots_per_buffer].into()),
                payload_len: shape.payload_len,
                grid: plan.grid,
                preset: settings.layout.format(),
                keeps_headers: settings.layout.keeps_headers,
                pattern: shape.pattern.clone(),
                fill: plan.payloads.fill,
                pads: (settings.enforces_len() || is_in_rows || settings.layout.pattern.is_some())
                    && plan.payloads.fill != Fill::Skip,
            }),
            max_filled_gap: settings.max_fill() / shape.payload_len as u64,
            ready: VecDeque::with_capacity((4 * shape.buffers).max(1024)),
            unfilled: None,
            lost_lens: VecDeque::new(),
            clock: None,
            unpadded: 0,
            block_key: None,
            missing_headers: (opening.missing_headers).filter(|_| plan.payloads.fill != Fill::Skip),
            segment: opening.segment,
            has_begun: false,
            filler: opening.filler,
            is_tail_next: false,
            has_ended: false,
            jump_time: 0,
            has_odd_sizes: false,
            joins_frames: plan.payloads.fill != Fill::Skip
                && !settings.enforces_len()
                && settings.layout.span.is_none(),
            is_uniform: plan.payloads.uniform,
            source_names: opening.source_names,
        })
    }

    /// Which packets of a run have to be shown to [`Self::note_header`].
    #[inline(always)]
    pub(in crate::place) fn headers_to_note(&self, packets: usize) -> Range<usize> {
        match &self.missing_headers {
            None => 0..0,
            Some(all) if all.needs_each() => 0..packets,
            Some(_) => packets - 1..packets,
        }
    }

    /// Shows a placed packet's header to what makes up those of lost packets.
    #[inline]
    pub(in crate::place) fn note_header(&mut self, key: u64, source: usize, header: &[u8]) {
        if let Some(missing_headers) = &mut self.missing_headers {
            missing_headers.note(key, source, header);
        }
    }

    pub(in crate::place) fn segment_number(&self) -> u64 {
        self.segment.number
    }

    pub(in crate::place) fn key_shift(&mut self) -> &mut u64 {
        &mut self.segment.key_shift
    }

    /// Shows it what packets that have yet to be placed say of the rate.
    pub(in crate::place) fn set_rate(&mut self, rate: &Rate) {
        if let Some(missing_headers) = &mut self.missing_headers {
            missing_headers.rate.clone_from(rate);
        }
    }

    /// Whether a frame that ends early takes only its own bytes.
    pub(in crate::place) fn joins_frames(&self) -> bool {
        self.joins_frames
    }

    /// The longest gap that is filled, in packets.
    pub(in crate::place) fn max_filled_gap(&self) -> u64 {
        self.max_filled_gap
    }

    pub(in crate::place) fn fill_gaps_of(&mut self, packets: u64) {
        self.max_filled_gap = self.max_filled_gap.max(packets);
    }

    pub(in crate::place) fn is_in_unfilled_gap(&self) -> bool {
        self.unfilled.is_some()
    }

    /// Begins or lengthens a gap whose end is not in sight.
    pub(in crate::place) fn leave_unfilled(&mut self, first_key: u64, len: u64) {
        let gap = self.unfilled.get_or_insert((first_key, 0));
        gap.1 = gap.1.saturating_add(len);
    }

    /// Of a lost slot that is about to be delivered, after those that have been noted.
    pub(in crate::place) fn note_lost_len(&mut self, place: (u64, u64), len: usize) {
        if self.joins_frames {
            self.lost_lens.push_back((place, len));
        }
    }

    /// Gives the last block those of its slots. Any before it were in a gap that is not filled.
    #[cold]
    fn add_lost_lens(&mut self) -> Option<()> {
        let (block, width) = (self.ready.back_mut()?, self.format.grid.width());
        loop {
            let &((key, cell), len) = self.lost_lens.front()?;
            if let Ok(row) = u64::try_from(key.wrapping_sub(block.first_key) as i64) {
                let slot = row.saturating_mul(width).saturating_add(cell);
                let slot = Some(slot).filter(|&slot| slot < block.len)? as usize;
                block.fills.push((slot..slot + 1, len as u64));
            }
            self.lost_lens.pop_front();
        }
    }

    pub(in crate::place) fn end_gap(&mut self, ledger: &mut Ledger) {
        match self.unfilled.take() {
            Some((first_key, len)) if len <= self.max_filled_gap => self.push_fill(first_key, len),
            Some((first_key, len)) if self.format.fill != Fill::Skip => {
                let width = self.format.grid.width();
                let end = first_key.wrapping_add(len / width);
                let first_key = self.format.grid.packet_key(first_key, 0);
                ledger.warn(Warning::Unfilled { first_key, len });
                self.begin_segment(SegmentCause::Gap, ledger);
                // The next transfer starts with a buffer, so its blocks are due at their homes only if
                // it starts with a block.
                let in_block =
                    |key| end.wrapping_sub(key) % (self.format.absent.len() as u64 / width);
                if let Some(rows @ 1..) = self
                    .block_key
                    .map(in_block)
                    .filter(|rows| rows * width <= len)
                {
                    self.push_fill(end.wrapping_sub(rows), rows * width);
                }
            }
            _ => {}
        }
    }

    /// Ends the present segment, whose short last payload stays short. Gives the next one's start.
    pub(in crate::place) fn begin_segment(
        &mut self,
        cause: SegmentCause,
        ledger: &mut Ledger,
    ) -> SegmentStart {
        self.end_gap(ledger);
        self.end_fills();
        self.unpadded = 0;
        if cause != SegmentCause::Gap {
            self.lost_lens.clear();
        }
        if std::mem::take(&mut self.has_begun) {
            self.segment = SegmentStart {
                number: self.segment.number + 1,
                cause,
                time: 0,
                first_gap: ledger.gaps.listed_len(),
                begins_count: false,
                key_shift: self.segment.key_shift,
            };
        } else if cause == SegmentCause::Sources {
            self.segment.cause = cause;
        }
        self.segment.begins_count |= cause == SegmentCause::Restart;
        self.segment
    }

    pub(in crate::place) fn finish(&mut self, ledger: &mut Ledger) {
        self.block_key = None;
        self.end_gap(ledger);
        self.end_fills();
        self.has_ended = true;
    }

    fn end_fills(&mut self) {
        // The last block may have left already, and what ends the segment needs one to go with.
        if let Some(filler) = self.filler.as_ref().filter(|_| self.ready.is_empty())
            && let (Some(key), 1..) = (filler.next_key, filler.tail())
        {
            let jump_time = self.jump_time;
            self.push_fill(key, 1);
            (self.jump_time, self.is_tail_next) = (jump_time, true);
        } else if let Some(filler) = self.filler.as_mut().filter(|_| self.ready.is_empty()) {
            filler.next_key = None;
        }
    }

    pub(in crate::place) fn push_fill(&mut self, first_key: u64, len: u64) {
        let width = self.format.grid.width();
        match self.ready.back_mut() {
            Some(last)
                if last.view.is_none()
                    && last.segment.number == self.segment.number
                    && last.first_key.wrapping_add(last.len / width) == first_key =>
            {
                last.len += len;
                self.add_lost_lens();
            }
            _ => self.push(first_key, len, None, Overlong::new()),
        }
    }

    pub(in crate::place) fn push_view(&mut self, first_key: u64, view: View, overlong: Overlong) {
        let short_by = self.format.unpadded(&view);
        self.push(first_key, view.present().len() as u64, Some(view), overlong);
        self.unpadded = short_by;
    }

    /// To the block that was pushed last.
    pub(super) fn add_long_headers(&mut self, headers: Overlong) {
        if let Some(last) = self.ready.back_mut() {
            last.long_headers = headers;
        }
    }

    fn push(&mut self, first_key: u64, len: u64, view: Option<View>, overlong: Overlong) {
        let jump_time = std::mem::take(&mut self.jump_time);
        if !std::mem::replace(&mut self.has_begun, true) {
            self.segment.time = jump_time;
        }
        let has_holes = || {
            view.as_ref()
                .is_none_or(|view| view.present().contains(&false))
        };
        let missing_headers = self.missing_headers.as_ref().filter(|_| has_holes());
        self.ready.push_back(BlockData {
            missing_headers: missing_headers
                .map(|missing_headers| Arc::new(missing_headers.clone())),
            segment: self.segment,
            clock: self.clock,
            context: None,
            first_key,
            follows_miss: false,
            len,
            view,
            overlong,
            long_headers: Overlong::new(),
            fills: Fills::new(),
            padding_before: std::mem::take(&mut self.unpadded),
            format: Arc::clone(&self.format),
        });
        if !self.lost_lens.is_empty() {
            self.add_lost_lens();
        }
    }

    #[inline]
    pub(in crate::place) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(in crate::place) fn next_key(&self) -> Option<u64> {
        self.ready.front().map(|block| block.first_key)
    }

    /// The next block, which is then in the ledger's list of segments.
    pub(in crate::place) fn pop(&mut self, ledger: &mut Ledger) -> Option<BlockData> {
        let mut block = self.pop_one()?;
        block.context = ledger.context_of(block.segment.number);
        let has_odd_fill = self.filler.as_mut().is_some_and(|filler| {
            let next = self.ready.front().map_or(self.segment, |next| next.segment);
            let is_last = self.has_ended && self.ready.is_empty();
            filler.has_even_lens = self.is_uniform && !self.has_odd_sizes;
            block.fills = filler.fills(&block, is_last || next.number != block.segment.number);
            (filler.warnings.drain(..)).for_each(|warning| ledger.warn(warning));
            std::mem::take(&mut filler.has_odd_size)
        });
        let grid = self.format.grid;
        let (first_key, parts) = (grid.packet_key(block.first_key, 0), grid.parts as u64);
        let is_tail = std::mem::take(&mut self.is_tail_next);
        let keys = block.len.div_ceil(grid.sources as u64) - u64::from(is_tail);
        let sizes = match &block.view {
            _ if has_odd_fill || (grid.parts > 1 && !block.fills.is_empty()) => Sizes::Odd,
            Some(view) if self.has_odd_sizes => self.sizes(view),
            _ => Sizes::Usual,
        };
        let describe = || self.describe(&block, first_key);
        ledger.note_block(
            (block.segment.number, first_key, keys),
            (parts, sizes),
            describe,
        );
        Some(block)
    }

    fn sizes(&self, view: &View) -> Sizes {
        let (format, lens) = (&self.format, view.lens());
        let is_odd = |slot: &usize| {
            let usual = (format.grid).usual_len(slot % format.grid.parts, format.payload_len);
            let len = Len(lens[*slot]);
            let is_padded = format.pads && !len.ends_frame() && len.get() <= format.payload_len;
            view.present()[*slot] && len.get() != usual && !is_padded
        };
        match (0..lens.len()).find(is_odd) {
            None => Sizes::Usual,
            Some(slot) if slot + format.grid.sources >= lens.len() => Sizes::OddLast,
            Some(_) => Sizes::Odd,
        }
    }

    #[cold]
    fn describe(&self, block: &BlockData, first_key: u64) -> Segment {
        let start = block.segment;
        let (grid, len) = (self.format.grid, self.format.payload_len);
        let has_frames = grid.parts > 1;
        let is_mapped = self.is_uniform && !(has_frames && self.format.fill == Fill::Skip);
        let pattern = &self.format.pattern;
        let array = |array| {
            let share = |len| pattern.share_of(array, len) as u64;
            let frame = (0..grid.parts).map(|part| share(grid.usual_len(part, len)));
            SegmentArray {
                payload_len: is_mapped.then(|| share(len)),
                frame_len: (has_frames && is_mapped).then(|| frame.sum()),
                ..SegmentArray::default()
            }
        };
        let (first, others) = (array(0), pattern.arrays() > 1);
        Segment {
            cause: start.cause,
            first_key,
            payload_len: first.payload_len,
            packets_per_frame: has_frames.then_some(grid.parts as u64),
            frame_len: first.frame_len,
            arrays: (0..pattern.arrays())
                .filter(|_| others)
                .map(array)
                .collect(),
            sources: self.source_names.clone(),
            start_time: Some(start.time).filter(|&time| time > 0),
            filled: self.format.fill != Fill::Skip
                || self.filler.as_ref().is_some_and(Filler::is_sure),
            first_gap: start.first_gap,
            stream_time: block.stream_time(0),
            context: block.context.as_deref().unwrap_or_default().into(),
            ..Segment::default()
        }
    }

    fn pop_one(&mut self) -> Option<BlockData> {
        let first = self.ready.front_mut()?;
        let width = self.format.grid.width();
        let block_rows = self.format.absent.len() as u64 / width;
        let rows = block_rows - first.first_key % block_rows;
        let len = rows * width;
        if first.view.is_some() || first.len <= len {
            return self.ready.pop_front();
        }
        let own_fills = first
            .fills
            .partition_point(|(lost, _)| (lost.start as u64) < len);
        let fills = first.fills.drain(..own_fills).collect();
        for (lost, _) in &mut first.fills {
            *lost = lost.start - len as usize..lost.end - len as usize;
        }
        let piece = BlockData {
            segment: first.segment,
            clock: first.clock,
            context: None,
            first_key: first.first_key,
            follows_miss: false,
            len,
            view: None,
            overlong: Overlong::new(),
            long_headers: Overlong::new(),
            fills,
            padding_before: std::mem::take(&mut first.padding_before),
            format: Arc::clone(&self.format),
            missing_headers: first.missing_headers.clone(),
        };
        first.first_key = first.first_key.wrapping_add(rows);
        first.len -= len;
        Some(piece)
    }
}
