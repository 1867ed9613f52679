//! A stream whose count has started.
//!
//! Packets that are as predicted are taken in [`runs`]. Any other is read in full and placed as a
//! run of one, in [`single`], and then predicts the next.

mod heaps;
mod interleaved;
mod jumps;
mod prediction;
mod repeats;
mod reshape;
mod runs;
mod single;

use self::heaps::Heaps;
use self::prediction::Predictions;
use self::repeats::{FirstPacket, Repeats};
use self::reshape::Reshape;
use super::account::{Report, Warning};
use super::context::Context;
use super::jump::{Pace, Pending, SourceCounts};
use super::key::Reader;
use super::learn::First;
use super::order::{Feed, Order, Window};
use super::packet::{Flow, PacketId};
use super::settings::{Fill, Settings};
use crate::error::Result;

#[derive(Debug)]
pub(super) struct Stream {
    pub reader: Reader,
    pub order: Order,
    predictions: Predictions,
    pending: Pending,
    reshape: Reshape,
    repeats: Repeats,
    first: Option<FirstPacket>,
    pace: Pace,
    heaps: Heaps,
    source_counts: SourceCounts,
    /// Sessions that have been seen beside the stream's, the latest first.
    other_sessions: [Option<u64>; 16],
    last_leader: Option<PacketId>,
    /// The first payload of an odd length, its due length, and the advances by then. It matters if
    /// more follow.
    first_odd: Option<(usize, usize, u64)>,
}

impl Stream {
    pub(super) fn new(reader: Reader, first: First, context: &Context) -> Result<Self> {
        let (grid, counter, limit) = (reader.grid, reader.keyer.counter(), context.settings.limit);
        let First {
            mut store,
            id,
            time,
        } = first;
        store.output.jump_time = time;
        Ok(Self {
            order: match reader.layout.counts_messages() {
                true => Order::Messages(Feed::new(store, (&reader.layout, counter), &id, limit)?),
                false => Order::Slots(Window::new(store, (grid, counter), &id, limit)),
            },
            reader,
            predictions: Predictions::new(grid.sources, !context.reads_each),
            pending: Pending::new(),
            reshape: Reshape::new(),
            repeats: Repeats::new(grid.sources),
            first: None,
            pace: Pace::new(id.key, time),
            heaps: Heaps::default(),
            source_counts: SourceCounts::new(grid.sources, context.legs.count(), grid.parts),
            other_sessions: [None; 16],
            last_leader: None,
            first_odd: None,
        })
    }

    /// Whether no packet is held whose fate the next ones decide.
    #[inline]
    fn is_calm(&self) -> bool {
        !self.pending.has_suspects()
            && self.heaps.is_empty()
            && !self.reshape.is_suspected()
            && !self.repeats.suspects_restart()
    }

    /// Whether what was learned no longer holds, so that [`Self::end_shape`] is due.
    #[inline]
    pub(super) fn has_changed_shape(&self) -> bool {
        self.reshape.is_confirmed
    }

    /// Seals the blocks that are done.
    #[inline]
    pub(super) fn end_batch(&mut self, context: &mut Context) {
        self.note_timestamp();
        if let Some(window) = self.order.window() {
            window.seal_blocks(&mut context.ledger);
            window.store.end_batch();
        }
    }

    /// Decides on held packets as the `flow` allows, until some have to be looked at again.
    pub(super) fn release_held(&mut self, flow: Flow, context: &mut Context) {
        self.note_runs();
        self.pending.release_deferred(&mut context.backlog);
        self.pending.note_flush();
        if context.backlog.is_empty() {
            self.decide_rerun(flow, context);
        }
        if context.backlog.is_empty() {
            self.decide_reshape(flow, context);
        }
        if context.backlog.is_empty() && !self.has_changed_shape() {
            self.judge(flow, context);
        }
    }

    /// Delivers early, once no packet is left to be looked at.
    pub(super) fn flush(&mut self, flow: Flow, context: &mut Context) {
        if matches!(flow, Flow::Idle | Flow::Ended) {
            self.give_up_heaps(None, context);
        }
        self.order.flush(flow, &mut context.ledger);
        self.order.store_mut().end_batch();
        if flow == Flow::Ended {
            (self.pending).dismiss_markers(&mut context.backlog, &mut context.ledger);
        }
    }

    pub(super) fn fill_warning(&self, settings: &Settings, has_lost: bool) -> Option<Warning> {
        let Order::Slots(window) = &self.order else {
            return None;
        };
        let filler = window.store.output.filler.as_ref();
        let has_lost = has_lost && filler.is_none_or(|filler| filler.has_missed);
        match window.store.payloads.fill {
            _ if filler.is_some_and(|filler| filler.has_completed) => Some(Warning::PartOfFrame),
            Fill::Skip => {
                let is_unasked = settings.fill.is_none() && !settings.is_unkeyed();
                (is_unasked && has_lost).then_some(Warning::NotFilled)
            }
            Fill::Byte(_) => {
                let (len, expected, then) = self.first_odd?;
                let has_gone_on = self.order.sequence().advances() > then;
                let warning = match settings.enforces_len() {
                    true => Some(Warning::Padded { len, expected }),
                    false => {
                        (window.grid.width() > 1).then_some(Warning::SizesVary { len, expected })
                    }
                };
                warning.filter(|_| has_gone_on)
            }
        }
    }

    pub(super) fn count_lost_by_leg(&self, report: &mut Report) {
        for (index, leg) in report.legs.iter_mut().enumerate() {
            leg.lost = leg.lost.saturating_add(self.source_counts.lost(index));
        }
    }
}
