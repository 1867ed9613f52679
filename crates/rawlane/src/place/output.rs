//! The stream as it leaves: stretches of keys in order, ready for the user.

use std::collections::VecDeque;
use std::sync::Arc;

use super::forge::Forge;
use super::grid::Grid;
use super::ledger::Ledger;
use super::packet::Packet;
use super::plan::{Fill, Plan};
use super::store::{Len, Overlong};
use super::warning::Warning;
use crate::memory::{Pattern, Shape, View};

/// A block's worth of nothing. It stands in for every stretch without a packet, so that loss takes
/// no buffer.
#[derive(Debug)]
pub(crate) struct Blank {
    pub bytes: Box<[u8]>,
    pub absent: Box<[bool]>,
    /// `None` without timestamps.
    pub times: Option<Box<[u64]>>,
    pub payload_len: usize,
    pub grid: Grid,
    pub pattern: Pattern,
    pub fill: Fill,
}

impl Blank {
    /// By how much the view's last payload is short, if its padding depends on what follows.
    pub(crate) fn unpadded(&self, view: &View) -> usize {
        match (view.present().last(), view.lens().last()) {
            (Some(true), Some(&len)) if self.grid.parts == 1 && !Len(len).ends_frame() => {
                self.payload_len.saturating_sub(Len(len).get())
            }
            _ => 0,
        }
    }
}

/// Consecutive rows, all within one block.
#[derive(Debug, Clone)]
pub(crate) struct Piece {
    /// Of the first row.
    pub first_key: u64,
    /// In slots.
    pub len: u64,
    /// `None` where every key is lost.
    pub view: Option<View>,
    pub overlong: Overlong,
    /// What the piece before left unpadded, in case its short last payload ended the stream.
    pub padding_before: usize,
    pub blank: Arc<Blank>,
    /// Makes the headers of its lost frames, where a file needs those.
    pub forge: Option<Arc<Forge>>,
}

#[derive(Debug)]
pub(super) struct Output {
    blank: Arc<Blank>,
    max_filled_gap: u64,
    /// A blank entry may span many blocks, and is cut up as it is taken.
    ready: VecDeque<Piece>,
    /// Lost keys that wait for the gap's end, which decides whether they are filled.
    unfilled: Option<(u64, u64)>,
    unpadded: usize,
    forge: Option<Forge>,
}

impl Output {
    pub(super) fn new(
        shape: &Shape,
        plan: &Plan,
        fill_byte: u8,
        max_fill: u64,
        forge: Option<Forge>,
    ) -> Self {
        Self {
            blank: Arc::new(Blank {
                bytes: vec![fill_byte; shape.slots_per_buffer * shape.payload_len].into(),
                absent: vec![false; shape.slots_per_buffer].into(),
                times: shape
                    .has_times
                    .then(|| vec![0; shape.slots_per_buffer].into()),
                payload_len: shape.payload_len,
                grid: plan.grid,
                pattern: shape.pattern.clone(),
                fill: plan.payloads.fill,
            }),
            max_filled_gap: max_fill / shape.payload_len as u64,
            ready: VecDeque::with_capacity(4 * shape.buffers),
            unfilled: None,
            unpadded: 0,
            forge: forge.filter(|_| plan.payloads.fill != Fill::Skip),
        }
    }

    /// Shows a placed packet's header to whatever makes up headers.
    #[inline]
    pub(super) fn note_header(&mut self, packet: &Packet, payload: &[u8]) {
        if let Some(forge) = &mut self.forge
            && let Some(header) = payload.get(..packet.kept_header_len)
        {
            forge.note(packet.spot.key, packet.spot.source, header);
        }
    }

    /// The longest gap that is filled, in packets.
    pub(super) fn max_filled_gap(&self) -> u64 {
        self.max_filled_gap
    }

    pub(super) fn is_in_unfilled_gap(&self) -> bool {
        self.unfilled.is_some()
    }

    /// Begins or lengthens a gap whose end is not in sight.
    pub(super) fn leave_unfilled(&mut self, first_key: u64, len: u64) {
        let gap = self.unfilled.get_or_insert((first_key, 0));
        gap.1 = gap.1.saturating_add(len);
    }

    pub(super) fn end_gap(&mut self, ledger: &mut Ledger) {
        match self.unfilled.take() {
            Some((first_key, len)) if len <= self.max_filled_gap => self.push_blank(first_key, len),
            Some((first_key, len)) if self.blank.fill != Fill::Skip => {
                let first_key = self.blank.grid.packet_key(first_key, 0);
                ledger.warn(Warning::Unfilled { first_key, len });
            }
            _ => {}
        }
    }

    /// The stream has ended, so a short last payload stays short.
    pub(super) fn end_stream(&mut self, ledger: &mut Ledger) {
        self.end_gap(ledger);
        self.unpadded = 0;
    }

    pub(super) fn push_blank(&mut self, first_key: u64, len: u64) {
        let width = self.blank.grid.width();
        match self.ready.back_mut() {
            Some(last)
                if last.view.is_none()
                    && last.first_key.wrapping_add(last.len / width) == first_key =>
            {
                last.len += len;
            }
            _ => self.push(first_key, len, None, Overlong::new()),
        }
    }

    pub(super) fn push_view(&mut self, first_key: u64, view: View, overlong: Overlong) {
        let short_by = self.blank.unpadded(&view);
        self.push(first_key, view.present().len() as u64, Some(view), overlong);
        self.unpadded = short_by;
    }

    fn push(&mut self, first_key: u64, len: u64, view: Option<View>, overlong: Overlong) {
        let has_holes = || {
            view.as_ref()
                .is_none_or(|view| view.present().contains(&false))
        };
        let forge = self.forge.as_ref().filter(|_| has_holes());
        self.ready.push_back(Piece {
            forge: forge.map(|forge| Arc::new(forge.clone())),
            first_key,
            len,
            view,
            overlong,
            padding_before: std::mem::take(&mut self.unpadded),
            blank: Arc::clone(&self.blank),
        });
    }

    #[inline]
    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(super) fn pop(&mut self) -> Option<Piece> {
        let first = self.ready.front_mut()?;
        let width = self.blank.grid.width();
        let block_rows = self.blank.absent.len() as u64 / width;
        let rows = block_rows - first.first_key % block_rows;
        let len = rows * width;
        if first.view.is_some() || first.len <= len {
            return self.ready.pop_front();
        }
        let piece = Piece {
            first_key: first.first_key,
            len,
            view: None,
            overlong: Overlong::new(),
            padding_before: std::mem::take(&mut first.padding_before),
            blank: Arc::clone(&self.blank),
            forge: first.forge.clone(),
        };
        first.first_key = first.first_key.wrapping_add(rows);
        first.len -= len;
        Some(piece)
    }
}
