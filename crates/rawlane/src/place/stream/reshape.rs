//! Packets that contradict what was learned. They are held, and if the next ones do so too, the
//! stream is learned afresh from them. If not, they are placed as they are, or kept aside.

use std::collections::BTreeSet;

use super::Stream;
use super::jumps::most_held;
use crate::format::{Counters, Role};
use crate::place::account::{Refusal, SegmentCause, Warning};
use crate::place::backlog::USUAL_HELD;
use crate::place::context::Context;
use crate::place::key::Jump;
use crate::place::order::Order;
use crate::place::packet::{Envelope, Flow, Held, Packet};
use crate::place::settings::Fill;
use crate::place::store::Store;

/// How many packets confirm a change, and how many frames, and how many do at a flush.
const QUORUM: usize = 16;
const FRAMES: usize = 3;
const QUORUM_AT_FLUSH: usize = 4;
/// Packets of the old shape may still come among so many of each source's new ones.
const REORDERING: usize = 128;
/// A shape that had so many packets has lasted. Each that does not makes the next wait longer, as
/// learning costs a survey and new memory.
const LASTING: u64 = 4096;

type Read = Result<Packet, Refusal>;

#[derive(Debug, Default)]
pub(super) struct Reshape {
    /// `None` unless a change is suspected.
    cause: Option<SegmentCause>,
    /// The first row that is held. Earlier ones are still placed.
    from: u64,
    held: Vec<Held>,
    misfits: usize,
    /// Whether a packet that fits disproves it.
    needs_all: bool,
    /// The last held packet of the source that began it.
    last: Option<(usize, Counters)>,
    /// What a slow stream had shown when a flush let its packets go.
    unfinished: Option<(SegmentCause, usize)>,
    /// The size that the first frame's leader stated.
    frame_size: Option<u64>,
    /// Once enough packets have shown the change: the sources that have yet to come to it.
    lagging: Option<BTreeSet<usize>>,
    /// By how many rows a new source's first held packet is before `from`.
    overlap: u64,
    pub is_confirmed: bool,
}

impl Reshape {
    pub(super) fn new() -> Self {
        Self {
            held: Vec::with_capacity(USUAL_HELD),
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn is_suspected(&self) -> bool {
        self.cause.is_some()
    }
}

impl Stream {
    fn fits_len(&self, packet: &Packet, context: &Context) -> Option<bool> {
        let payloads = &self.order.store().payloads;
        let usual = self
            .reader
            .grid
            .usual_len(packet.id.part, payloads.slot_len);
        let is_telling =
            packet.role == Role::Data || (packet.role.is_data() && packet.payload.len() >= usual);
        let is_learned = payloads.uniform && !context.settings.enforces_len();
        (is_telling && is_learned).then_some(packet.payload.len() == usual)
    }

    fn fits_rate(&self, packet: &Packet) -> Option<bool> {
        let keyer = &self.reader.keyer;
        let before = match &self.reshape.last {
            Some((source, last)) => Some(last).filter(|_| *source == packet.id.source),
            None => keyer.latest(packet.id.source),
        };
        let is_learned = self.reader.layout.step.is_none() && self.order.store().payloads.uniform;
        keyer
            .keeps_rate(before?, &packet.counters)
            .filter(|_| is_learned)
    }

    /// By a frame's leader, or the first packet of a heap that holds only data.
    fn fits_frame(
        &mut self,
        packet: &Packet,
        (datagram, envelope): (&[u8], &Envelope),
    ) -> Option<bool> {
        let (reader, size) = (&self.reader, packet.counters.count);
        let is_constant = reader.grid.parts > 1 && self.order.store().payloads.fill != Fill::Skip;
        let may_state =
            is_constant && size > 0 && packet.counters.minor == 0 && reader.layout.span.is_none();
        may_state.then_some(())?;
        let Some(heaps) = reader.heaps else {
            let is_leader = packet.role == Role::Leader;
            return is_leader.then(|| *self.reshape.frame_size.get_or_insert(size) == size);
        };
        if size == heaps.size() {
            return Some(true);
        }
        let reading = self.reader.reading(envelope.prefix(datagram), envelope);
        (reading.ok()?.role == Role::Data).then_some(false)
    }

    /// Whether a packet that has landed whole, and so has the usual size, can be placed at once.
    #[inline]
    pub(super) fn fits_at_a_glance(&self, packet: &Packet) -> bool {
        self.reader.keyer.is_plain() || self.fits_rate(packet) != Some(false)
    }

    /// The change that a packet with no key speaks of, and whether other packets would disprove it.
    fn change_of_refused(
        &mut self,
        refusal: Refusal,
        (datagram, envelope): (&[u8], &Envelope),
        context: &Context,
    ) -> Option<(SegmentCause, bool)> {
        let reader = &mut self.reader;
        match refusal {
            Refusal::Stranger
                if !context.lists_sources && reader.grid.sources < reader.layout.max_sources =>
            {
                let prefix = envelope.prefix(datagram);
                let reading = reader.reading(prefix, envelope).ok()?;
                let id = reader.source_id(prefix, &reading, envelope).ok()?;
                let sequence = self.order.sequence();
                let (counter, key) = (sequence.counter(), reader.keyer.key(&reading.counters, 0));
                let counts_along = counter.is_near(sequence.lead().1, key);
                if counts_along && self.reshape.is_suspected() {
                    let behind = counter.distance(key, self.reshape.from).max(0) as u64;
                    self.reshape.overlap = self.reshape.overlap.max(behind);
                }
                (context.odd_sources.binary_search(&id).is_err())
                    .then_some((SegmentCause::Sources, !counts_along))
            }
            _ if reader.layout.span.is_some() => None,
            Refusal::Malformed(Warning::PastFrame { .. }) => Some((SegmentCause::FrameSize, false)),
            Refusal::Malformed(Warning::PastSecond { .. }) => Some((SegmentCause::Rate, false)),
            _ => None,
        }
    }

    /// The change that this packet would begin: its cause, its first row, and whether it needs all packets.
    #[inline]
    fn suspect_reshape(
        &mut self,
        read: &Read,
        packet: (&[u8], &Envelope),
        context: &Context,
    ) -> Option<(SegmentCause, u64, bool)> {
        let (cause, key, needs_all) = match read {
            Err(refusal) => {
                let (cause, needs_all) = self.change_of_refused(*refusal, packet, context)?;
                (cause, None, needs_all)
            }
            Ok(own) => {
                let cause = if self.fits_frame(own, packet) == Some(false) {
                    SegmentCause::FrameSize
                } else if self.fits_len(own, context) == Some(false) {
                    SegmentCause::PayloadLen
                } else if self.fits_rate(own) == Some(false) {
                    SegmentCause::Rate
                } else {
                    return None;
                };
                (cause, Some(own.id), true)
            }
        };
        let sequence = self.order.sequence();
        let highest = sequence.lead().1;
        let begins_row = key.is_none_or(|id| {
            sequence.jump(&id) == Jump::Near && sequence.counter().distance(highest, id.key) > 0
        });
        let is_due = sequence.advances() >= LASTING.min(1 << (2 * context.short_shapes).min(32));
        let can_change =
            matches!(self.order, Order::Slots(_)) && context.settings.backing.is_replaceable();
        (begins_row && is_due && can_change && !packet.1.was_judged).then(|| {
            (
                cause,
                key.map_or(highest.wrapping_add(1), |id| id.key),
                needs_all,
            )
        })
    }

    /// Holds the packet, if it is or follows one that contradicts what was learned.
    #[inline]
    pub(super) fn holds_for_reshape(
        &mut self,
        read: &Read,
        packet: (&[u8], &Envelope),
        context: &mut Context,
    ) -> bool {
        if !self.reshape.is_suspected() {
            let Some((cause, from, needs_all)) = self.suspect_reshape(read, packet, context) else {
                return false;
            };
            let reshape = &mut self.reshape;
            let unfinished = reshape
                .unfinished
                .take()
                .filter(|&(earlier, _)| earlier == cause);
            (reshape.cause, reshape.from, reshape.needs_all) = (Some(cause), from, needs_all);
            reshape.misfits = unfinished.map_or(0, |(_, misfits)| misfits);
        }
        self.add_to_reshape(read, packet, context)
    }

    #[cold]
    fn add_to_reshape(
        &mut self,
        read: &Read,
        packet: (&[u8], &Envelope),
        context: &mut Context,
    ) -> bool {
        let (sequence, cause) = (self.order.sequence(), self.reshape.cause);
        let mut weight = 1;
        let fits = match read {
            Err(refusal) => match self.change_of_refused(*refusal, packet, context) {
                Some((own, _)) => Some(false).filter(|_| Some(own) == cause),
                None => return false,
            },
            Ok(own)
                if sequence.jump(&own.id) == Jump::Near
                    && sequence.counter().distance(self.reshape.from, own.id.key) < 0 =>
            {
                return false;
            }
            Ok(own) => match cause {
                Some(SegmentCause::FrameSize) => {
                    weight = QUORUM.div_ceil(FRAMES);
                    self.fits_frame(own, packet)
                }
                Some(SegmentCause::PayloadLen) => self.fits_len(own, context),
                Some(SegmentCause::Rate) => self.fits_rate(own),
                _ => Some(true),
            },
        };
        let (reshape, grid) = (&mut self.reshape, self.reader.grid);
        if let Ok(own) = read
            && reshape
                .last
                .is_none_or(|(source, _)| source == own.id.source)
        {
            reshape.last = Some((own.id.source, own.counters));
        }
        reshape.held.push(context.backlog.copy(packet.0, packet.1));
        reshape.misfits += weight * usize::from(fits == Some(false));
        // A new source is one among many, and any other change is of them all.
        let of_all = reshape.needs_all
            && matches!(
                cause,
                Some(SegmentCause::PayloadLen | SegmentCause::FrameSize)
            );
        let quorum = QUORUM * if of_all { grid.sources } else { 1 };
        let longest = (USUAL_HELD + 2 * QUORUM * grid.width() as usize).min(most_held(context));
        if let Some(lagging) = &mut reshape.lagging {
            read.iter()
                .for_each(|own| _ = lagging.remove(&own.id.source));
            let has_all = lagging.is_empty() && reshape.held.len() >= REORDERING * grid.sources;
            let window = (self.reader.keyer.window * grid.width()) as usize;
            reshape.is_confirmed =
                has_all || reshape.held.len() >= (longest + window).min(most_held(context));
        } else if fits == Some(true) && reshape.needs_all {
            self.dismiss_reshape(context);
        } else if reshape.misfits >= quorum {
            // A new source with a count of its own has shown that the others are silent.
            let has_taken_over = reshape.needs_all && cause == Some(SegmentCause::Sources);
            let awaited = if has_taken_over { 0 } else { grid.sources };
            reshape.lagging = Some((0..awaited).collect());
        } else if reshape.held.len() >= longest {
            self.dismiss_reshape(context);
        }
        true
    }

    /// Makes do with the packets so far.
    pub(super) fn decide_reshape(&mut self, flow: Flow, context: &mut Context) {
        let reshape = &mut self.reshape;
        let Some(cause) = reshape.cause else {
            return;
        };
        // A new size of frame is believed from one alone only if nothing more will come.
        let least = match (cause, flow) {
            (SegmentCause::FrameSize, Flow::Running | Flow::Paused) => 2 * QUORUM.div_ceil(FRAMES),
            // A column stays for good, so a few strays must not make one.
            (SegmentCause::Sources, _) => QUORUM,
            _ => QUORUM_AT_FLUSH,
        };
        if reshape.misfits >= least {
            reshape.is_confirmed = true;
        } else {
            reshape.unfinished = Some((cause, reshape.misfits)).filter(|_| flow != Flow::Ended);
            self.dismiss_reshape(context);
        }
    }

    fn dismiss_reshape(&mut self, context: &mut Context) {
        let reshape = &mut self.reshape;
        (reshape.cause, reshape.last, reshape.overlap) = (None, None, 0);
        (reshape.held.iter_mut()).for_each(|held| held.envelope.was_judged = true);
        context.backlog.push_front(reshape.held.drain(..));
    }

    /// Delivers all that is of the old shape. The packets of the new one are then in the backlog.
    #[cold]
    pub(in crate::place) fn end_shape(mut self, context: &mut Context) -> Store {
        let cause = self.reshape.cause.unwrap_or_default();
        self.note_runs();
        self.give_up_heaps(None, context);
        self.pending.reconsider(&mut context.backlog);
        context.backlog.push_front(self.reshape.held.drain(..));
        self.pending.release_deferred(&mut context.backlog);
        // At another rate, the keys before the first held packet were never sent.
        if let Some(window) = self.order.window().filter(|_| cause != SegmentCause::Rate) {
            window.reach(self.reshape.from);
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
        context.ledger.gaps.overlap = self.reshape.overlap * self.reader.grid.parts as u64;
        context.short_shapes = match self.order.sequence().advances() < LASTING {
            true => context.short_shapes + 1,
            false => 0,
        };
        let mut store = self.order.into_store();
        context.next_segment = store.output.begin_segment(cause, &mut context.ledger);
        store
    }
}
