//! Where a shape ends, and what the next one takes over from it.

use super::Change;
use crate::format::SourceId;
use crate::place::account::{SegmentCause, Warning};
use crate::place::context::{Context, LASTING};
use crate::place::floor::Floor;
use crate::place::order::Sequence;
use crate::place::packet::{Flow, Held, Packet};
use crate::place::store::Store;
use crate::place::stream::Stream;

impl Stream {
    /// The row at which new sources have joined, as far as the rows since can be taken back. `None`
    /// stands for sources that have taken over.
    fn first_row_of_newcomers(&mut self, from: u64, joins_at: Option<u64>) -> u64 {
        let sequence = self.order.sequence();
        let (counter, next) = (sequence.counter(), sequence.lead().1.wrapping_add(1));
        let earlier = |one, other| {
            if counter.distance(one, other) < 0 {
                other
            } else {
                one
            }
        };
        let open = (self.order.window()).and_then(|window| window.first_returnable_key());
        match joins_at.zip(open).filter(|_| self.origins.are_whole) {
            Some((key, open)) if counter.distance(open, key) >= 0 => earlier(key, next),
            Some((_, open)) => earlier(open, next),
            None => earlier(from, next),
        }
    }

    pub(in crate::place::stream) fn is_below_a_floor(&mut self) -> bool {
        (self.order.window()).is_some_and(|window| window.is_below_a_floor())
    }

    /// Keeps this stream from the rows that the last segments have had.
    pub(in crate::place::stream) fn set_floor(&mut self, last: &Floor) {
        let floors = std::iter::successors(Some(last), |floor| floor.earlier.as_deref());
        for (nth, floor) in floors.enumerate() {
            self.raise_floor(floor, nth == 0);
        }
    }

    fn raise_floor(&mut self, floor: &Floor, is_last: bool) {
        let Held { bytes, envelope } = &floor.packet;
        let read = self.reader.packet(envelope.prefix(bytes), envelope);
        if let (Ok(Packet { mut id, .. }), Some(window)) = (read, self.order.window()) {
            if is_last {
                *window.store.output.key_shift() = window.unwrapped(id.key).wrapping_sub(floor.key);
            }
            id.key = id.key.wrapping_sub(floor.rows_before);
            let ids = self.reader.sources.as_ref().map(|all| &all.ids);
            let is_old = |id: &SourceId| floor.sources.binary_search(id).is_ok();
            if is_last && floor.is_owed && window.is_in_reach(&id) {
                window.start_no_later_than(&id);
            }
            window.set_floor(&id, |source| {
                ids.and_then(|ids| ids.get(source)).is_none_or(is_old)
            });
        }
    }

    /// Whether a source's last frame was cut to the old size though it may have had the new one.
    fn has_guessed_padding(&self) -> bool {
        let (sizes, keyer) = (self.reader.frame_sizes.as_ref(), &self.reader.keyer);
        sizes.filter(|sizes| sizes.is_padded).is_some_and(|sizes| {
            let lacks_leader =
                |source| Some(sizes.stated(source, keyer.latest(source)?.major).is_none());
            (0..self.reader.grid.sources).any(|source| lacks_leader(source) == Some(true))
        })
    }

    /// Delivers all that is of the old shape. The packets of the new one are then in the backlog.
    #[cold]
    pub(in crate::place) fn end_shape(mut self, context: &mut Context) -> Store {
        let Change {
            cause,
            mut from,
            end,
            landmark,
            is_restart,
            joins_at,
            ..
        } = self.change.take().unwrap_or_default();
        self.note_runs();
        if cause == SegmentCause::FrameSize && self.has_guessed_padding() {
            context.ledger.warn(Warning::UnknownPadding);
        }
        let early = self.take_heaps(from, 0..=i64::MAX);
        self.give_up_heaps(None, context);
        self.dismiss_far_strangers(context);
        let earlier = self.floor.take().filter(|_| self.is_below_a_floor());
        if cause == SegmentCause::Sources {
            from = self.first_row_of_newcomers(from, landmark.map(|_| joins_at));
        }
        let shift = *self.order.store_mut().output.key_shift();
        let sequence = self.order.sequence();
        let (counter, highest) = (sequence.counter(), sequence.lead().1);
        context.floor = landmark.filter(|_| !is_restart).map(|(index, key)| Floor {
            packet: self.held[index].clone(),
            key: counter.unwrapped(highest, key).wrapping_sub(shift),
            rows_before: counter.distance(from, key) as u64,
            is_owed: false,
            sources: self.reader.sources.take().map_or(Vec::new(), |all| all.ids),
            earlier: earlier.map(Box::new),
        });
        let is_begun = matches!(cause, SegmentCause::FrameSize | SegmentCause::Sources)
            && counter.distance(highest, from) <= 0;
        let begun = is_begun.then(|| self.take_back_rows(from, context));
        self.release_returned(true, context);
        context
            .backlog
            .push_front(early.into_iter().chain(self.held.drain(..)));
        self.pending.reconsider(&mut context.backlog);
        context.backlog.push_front(begun.into_iter().flatten());
        // At another rate, the keys before the first held packet were never sent.
        if let Some(window) = self
            .order
            .window()
            .filter(|_| cause != SegmentCause::Rate || end.is_some())
        {
            window.reach(end.unwrap_or(from));
        }
        self.order.flush(Flow::Ended, &mut context.ledger);
        context.keep_warnings(
            &self.reader,
            self.fill_warning(&context.settings, context.ledger.gaps.lost > 0),
        );
        context
            .legs
            .add_earlier_loss(|leg| self.source_counts.lost(leg));
        context.settings.limit = self.order.wanted();
        context.short_shapes = match self.order.sequence().advances() < LASTING {
            true => context.short_shapes + 1,
            false => 0,
        };
        let mut store = self.order.into_store();
        let cause = if is_restart {
            SegmentCause::Restart
        } else {
            cause
        };
        context.next_segment = store.output.begin_segment(cause, &mut context.ledger);
        if is_restart {
            context.ledger.restart();
        }
        store
    }
}
