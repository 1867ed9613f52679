//! A stream whose count has started.
//!
//! Packets that are as predicted are taken in [`runs`]. Any other is read in full and placed as a
//! run of one, in [`single`], and then predicts the next.

mod claims;
mod columns;
mod corrections;
mod described;
mod endings;
mod heaps;
mod interleaved;
mod jumps;
mod leaps;
mod legs;
mod marks;
mod picture;
mod prediction;
mod preview;
mod question;
mod realign;
mod repeats;
mod rerun;
mod reshape;
mod returning;
mod runs;
mod single;
mod sources;
mod steps;
mod take_out;
mod wraps;

pub(crate) use self::claims::Claims;
use self::endings::Endings;
use self::heaps::Heaps;
use self::leaps::Leap;
use self::legs::Legs;
pub(super) use self::legs::Wait;
use self::marks::Marks;
use self::prediction::Predictions;
pub(crate) use self::preview::Due;
use self::question::Question;
pub(super) use self::question::most_held;
use self::repeats::{Digest, Repeats};
use self::reshape::{Change, Reshape};
use self::returning::Returned;
use self::steps::Rises;
use self::take_out::Origins;
use super::account::{Report, Warning};
use super::backlog::USUAL_HELD;
use super::context::Context;
use super::floor::Floor;
use super::jump::{Pace, Pending, SourceCounts};
use super::key::Reader;
use super::learn::First;
use super::order::Frontier;
use super::order::{Feed, Order, Window};
use super::packet::{Flow, Held};
use super::settings::{Fill, Settings};
use crate::error::Result;

#[derive(Debug)]
pub(super) struct Stream {
    pub reader: Reader,
    pub order: Order,
    predictions: Predictions,
    legs: Legs,
    pending: Pending,
    returned: Returned,
    /// The open question, and the packets that wait for its answer.
    question: Option<Question>,
    held: Vec<Held>,
    /// One that is confirmed, and ends the stream.
    change: Option<Change>,
    /// Where the segment before this one ended.
    floor: Option<Floor>,
    reshape: Reshape,
    origins: Origins,
    endings: Endings,
    /// What frames that come too slowly to be held have shown of another step.
    slow_rises: Option<Rises>,
    repeats: Repeats,
    first: Option<Digest>,
    leap: Option<Leap>,
    pace: Pace,
    /// The keys in a turn of a short counter, as of the last jump.
    period: Option<u64>,
    /// The count before the last restart: its first packet, and the key after its highest.
    left_at: Option<(Digest, u64)>,
    /// When the count is next to be held against the time that has passed.
    next_look: u64,
    heaps: Heaps,
    source_counts: SourceCounts,
    /// The lowest row that a packet has come to out of order, since [`Self::common_end`] last looked.
    lowest_reordered: u64,
    /// Sessions that have been seen beside the stream's, the latest first.
    other_sessions: [Option<u64>; 16],
    marks: Marks,
    /// The first payload of an odd length, its due length, and the advances by then. It matters if
    /// more follow.
    first_odd: Option<(usize, usize, u64)>,
    /// The length of the first such payload that ended within a turn of the pattern.
    part_of_turn: Option<usize>,
}

impl Stream {
    pub(super) fn new(reader: Reader, first: First, context: &mut Context) -> Result<Self> {
        let (grid, counter, limit) = (reader.grid, reader.keyer.counter(), context.settings.limit);
        let First {
            mut store,
            id,
            time,
        } = first;
        store.output.jump_time = time;
        context.counts_begun += 1;
        let scan = context.ledger.scan;
        let limit = limit.filter(|_| scan.start.is_none());
        // A feed has no window in which to look for the scan's ends afterwards.
        let reads_each =
            context.reads_each || (scan.is_pending() && reader.layout.counts_messages());
        if let Some(period) = reader.keyer.too_short_period() {
            context.ledger.warn(Warning::MayHaveWrapped { period });
        }
        let lacks_picture = reader.layout.learns_raster() && reader.layout.spacing().is_none();
        if lacks_picture && context.settings.fill != Some(Fill::Skip) {
            context.ledger.warn(Warning::NoPicture);
        }
        let mut stream = Self {
            order: match reader.layout.counts_messages() {
                true => {
                    let mut feed = Feed::new(store, (&reader.layout, counter), &id, limit)?;
                    feed.seals_each = context.settings.is_by_packet;
                    Order::Messages(feed)
                }
                false => Order::Slots(Window::new(store, (grid, counter), &id, limit)),
            },
            endings: Endings::new(&reader),
            slow_rises: None,
            period: reader.keyer.period(),
            left_at: None,
            next_look: 0,
            reader,
            predictions: Predictions::new(grid.sources, !reads_each && context.trial.is_none()),
            legs: Legs::new(context.legs.count(), (grid.sources, counter.window), id.key),
            pending: Pending::new(grid.sources, context.legs.count()),
            returned: Returned::default(),
            question: None,
            held: Vec::with_capacity(USUAL_HELD),
            change: None,
            floor: None,
            reshape: Reshape::default(),
            origins: Origins::new(grid.sources),
            repeats: Repeats::new(grid.sources),
            first: None,
            leap: None,
            pace: Pace::new(id.key, time),
            heaps: Heaps::default(),
            source_counts: SourceCounts::new(grid.sources, context.legs.count(), grid.parts),
            lowest_reordered: u64::MAX,
            other_sessions: [None; 16],
            marks: Marks::default(),
            first_odd: None,
            part_of_turn: None,
        };
        if let Some(floor) = context.floor.take() {
            stream.set_floor(&floor);
            stream.floor = Some(floor);
        }
        stream.set_beginnings(context);
        Ok(stream)
    }

    /// Whether no packet is held whose fate the next ones decide.
    #[inline]
    pub(super) fn is_calm(&self) -> bool {
        !self.pending.has_suspects() && self.heaps.is_empty() && self.question.is_none()
    }

    /// Whether the packets that a question holds are enough to end the run.
    pub(super) fn holds_all_wanted(&self) -> bool {
        let (Order::Slots(window), held @ 1..) = (&self.order, self.held.len() as u64) else {
            return false;
        };
        let placed = (window.next_position()).saturating_sub(window.first_unsealed());
        window.wanted.is_some_and(|wanted| placed + held >= wanted)
    }

    /// Whether what was learned no longer holds, so that [`Self::end_shape`] is due.
    #[inline]
    pub(super) fn has_changed_shape(&self) -> bool {
        self.change.is_some()
    }

    /// Seals the blocks that are done. The last packet came at this `time`.
    #[inline]
    pub(super) fn end_batch(&mut self, time: u64, context: &mut Context) {
        self.note_timestamp(context);
        self.origins.time = time;
        if context.backlog.is_empty() {
            self.watch_time(time, context);
        }
        if self.returned.has_any() {
            self.release_returned(false, context);
        }
        if context.settings.is_prompt {
            self.order.deliver_now(&mut context.ledger);
        }
        match &mut self.order {
            Order::Slots(window) => {
                window.seal_blocks(&mut context.ledger);
                window.store.end_batch();
            }
            Order::Messages(feed) if feed.seals_each => feed.seal(&mut context.ledger),
            Order::Messages(_) => {}
        }
    }

    /// Decides on held packets as the `flow` allows, until some have to be looked at again.
    pub(super) fn release_held(&mut self, flow: Flow, context: &mut Context) {
        self.note_runs();
        self.note_timestamp(context);
        // A running stream may still have a backlog.
        if self.returned.has_any() && flow != Flow::Running {
            self.release_returned(true, context);
            if !context.backlog.is_empty() {
                return;
            }
        }
        // A running stream's flush may fall anywhere in a burst, and says nothing of its length.
        if !matches!(flow, Flow::Due | Flow::Running) {
            self.pending.note_silence();
        }
        // More may well come.
        let pressure = if flow == Flow::Due {
            Flow::Paused
        } else {
            flow
        };
        self.press_question(pressure, context);
        // An ending that is proved goes on as a change.
        if matches!(self.question, Some(Question::Change(_))) {
            self.press_question(pressure, context);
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
        self.dismiss_strangers(flow, context);
        if flow == Flow::Ended {
            self.refuse_last_rows_of_a_few(context);
        }
        self.order.flush(flow, &mut context.ledger);
        self.order.store_mut().end_batch();
        if flow == Flow::Ended {
            (self.pending).dismiss_markers(&mut context.backlog, &mut context.ledger);
        }
    }

    /// The end of the last row that every source has finished on every leg that is up. Packets that
    /// come out of order show a sender that has no name, or a frame, that has not come as far.
    pub(super) fn common_end(&mut self, now: u64) -> Option<u64> {
        self.note_runs();
        let reordered = std::mem::replace(&mut self.lowest_reordered, u64::MAX);
        let count = (self.order.progress().0, self.reader.keyer.window);
        let (lag, window) = (self.source_counts.lag(count, now)?, self.order.window()?);
        let end = window.end_behind(lag + u64::from(window.grid.parts > 1))?;
        Some(end.min(reordered.saturating_mul(window.grid.width())))
            .filter(|&end| end > window.first_unsealed())
    }

    /// Gives up the holes that were there at this frontier.
    pub(super) fn give_up(&mut self, frontier: Frontier, context: &mut Context) {
        if let Some(window) = self.order.window() {
            let last = window.key_before(frontier.end);
            // A heap in the highest row may still be coming.
            let reach = self.reader.keyer.window + u64::from(last != window.progress().0);
            let past = last.wrapping_add(reach);
            self.give_up_heaps(Some(past), context);
        }
        match &mut self.order {
            Order::Slots(window) => window.give_up(frontier.end, &mut context.ledger),
            Order::Messages(feed) => feed.give_up(frontier.end, &mut context.ledger),
        }
    }

    pub(super) fn fill_warning(&self, settings: &Settings, has_lost: bool) -> Option<Warning> {
        let Order::Slots(window) = &self.order else {
            return None;
        };
        let filler = window.store.output.filler.as_ref();
        let has_lost = has_lost && filler.is_none_or(|filler| filler.has_missed);
        match window.store.payloads.fill {
            Fill::Skip => {
                let is_unasked = settings.fill.is_none() && !settings.is_unkeyed();
                (is_unasked && has_lost).then_some(Warning::NotFilled)
            }
            Fill::Byte(_) => {
                // A frame's first and last packets are not odd for being short.
                let (grid, shape) = (window.grid, &window.store.shape);
                let ends = [0, grid.parts - 1].map(|part| grid.usual_len(part, shape.payload_len));
                let mut lens = self.part_of_turn.into_iter().chain(ends);
                if let Some(len) = lens.find(|&len| shape.pattern.whole_turns(len) != len) {
                    return Some(Warning::PartOfTurn { len });
                }
                let (len, expected, then) = self.first_odd?;
                let has_gone_on = self.order.sequence().advances() > then;
                let warning = match settings.enforces_len() {
                    true => Some(Warning::Padded { len, expected }),
                    false if settings.layout.pattern.is_some() && len < expected => {
                        Some(Warning::PaddedForPattern { len, expected })
                    }
                    false => (window.grid.width() > 1 && !self.reader.frames_vary)
                        .then_some(Warning::SizesVary { len, expected }),
                };
                warning.filter(|_| has_gone_on)
            }
        }
    }

    pub(super) fn count_lost_by_leg(&self, report: &mut Report, is_down: impl Fn(usize) -> bool) {
        for (index, leg) in report.legs.iter_mut().enumerate() {
            let missed = u64::from(is_down(index)) * self.source_counts.missed(index);
            leg.lost =
                (leg.lost.saturating_add(missed)).saturating_add(self.source_counts.lost(index));
        }
    }
}
