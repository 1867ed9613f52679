//! The stream as it leaves: stretches of keys in order, ready for the user.

use std::collections::VecDeque;
use std::sync::Arc;

use super::ledger::Ledger;
use super::plan::Fill;
use super::store::Overlong;
use super::warning::Warning;
use crate::memory::{Pattern, Shape, View};

/// A block's worth of nothing. It stands in for every stretch without a packet, so that loss takes
/// no buffer.
#[derive(Debug)]
pub(crate) struct Blank {
    pub bytes: Box<[u8]>,
    pub absent: Box<[bool]>,
    pub payload_len: usize,
    pub pattern: Pattern,
    pub fill: Fill,
}

impl Blank {
    /// By how much the view's last payload is short.
    pub(crate) fn unpadded(&self, view: &View) -> usize {
        match (view.present().last(), view.lens().last()) {
            (Some(true), Some(&len)) => self.payload_len.saturating_sub(len as usize),
            _ => 0,
        }
    }
}

/// Consecutive keys, all within one block.
#[derive(Debug)]
pub(crate) struct Piece {
    pub first_key: u64,
    pub len: u64,
    /// `None` where every key is lost.
    pub view: Option<View>,
    pub overlong: Overlong,
    /// What the piece before left unpadded, in case its short last payload ended the stream.
    pub padding_before: usize,
    pub blank: Arc<Blank>,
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
}

impl Output {
    pub(super) fn new(shape: &Shape, fill: Fill, fill_byte: u8, max_fill: u64) -> Self {
        Self {
            blank: Arc::new(Blank {
                bytes: vec![fill_byte; shape.slots_per_buffer * shape.payload_len].into(),
                absent: vec![false; shape.slots_per_buffer].into(),
                payload_len: shape.payload_len,
                pattern: shape.pattern.clone(),
                fill,
            }),
            max_filled_gap: max_fill / shape.payload_len as u64,
            ready: VecDeque::with_capacity(4 * shape.buffers),
            unfilled: None,
            unpadded: 0,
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
        match self.ready.back_mut() {
            Some(last)
                if last.view.is_none() && last.first_key.wrapping_add(last.len) == first_key =>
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
        self.ready.push_back(Piece {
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
        let block_len = self.blank.absent.len() as u64;
        let len = block_len - first.first_key % block_len;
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
        };
        first.first_key = first.first_key.wrapping_add(len);
        first.len -= len;
        Some(piece)
    }
}
