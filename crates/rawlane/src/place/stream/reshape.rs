//! Packets that contradict what was learned. They are held, and if the next ones do so too, the
//! stream is learned afresh from them. If not, they are placed as they are, or kept aside.

mod next_shape;

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::Stream;
use super::question::{Read, most_held};
use super::sources::Newcomers;
use crate::format::{Counters, Role};
use crate::place::account::{Refusal, SegmentCause, Warning};
use crate::place::backlog::USUAL_HELD;
use crate::place::context::Context;
use crate::place::key::Jump;
use crate::place::order::{Order, Repeat};
use crate::place::packet::{Envelope, Flow, Packet, PacketId, leg_bit};
use crate::place::settings::Fill;

/// How many packets confirm a change, and how many frames, and how many packets do at a flush.
const QUORUM: usize = 16;
const FRAMES: usize = 3;
const QUORUM_AT_FLUSH: usize = 8;
/// Packets of the old shape may still come among so many of each source's new ones.
const REORDERING: usize = 128;

/// What outlasts one question.
#[derive(Debug, Default)]
pub(super) struct Reshape {
    /// What a slow stream had shown when a flush let its packets go.
    unfinished: Option<(SegmentCause, usize)>,
    /// The size that the first frame's leader stated.
    frame_size: Option<u64>,
    /// Whether the count has begun again, and no packet has been looked at since.
    pub is_new_run: bool,
}

#[derive(Debug, Default)]
pub(super) struct Change {
    cause: SegmentCause,
    /// The new segment's first row. Packets of earlier ones are still placed.
    from: u64,
    /// Where the old segment ends, if the old step gives the wrong key for that.
    end: Option<u64>,
    /// The index and the key of a held packet that is near the count.
    landmark: Option<(usize, u64)>,
    /// Whether it is put off if the new segment would begin with a gap.
    needs_first: bool,
    /// Whether the count has begun again with it.
    is_restart: bool,
    misfits: usize,
    /// Whether a frame has stated more packets than a row has, and whether another packet bears that out.
    is_outgrown: bool,
    is_borne_out: bool,
    /// Whether a packet that fits disproves it, and whether one has.
    needs_all: bool,
    is_disproved: bool,
    /// The last held packet of the source that began it.
    last: Option<(usize, Counters)>,
    /// Once enough packets have shown the change: the sources that have yet to come to it.
    lagging: Option<BTreeSet<usize>>,
    /// A bit for each leg that has come to it.
    legs: u64,
    /// The sources and legs that may have begun again since. Their keys are not the old segment's.
    gone_back: BTreeSet<(usize, u8)>,
    /// The packets of new sources, the first one's key, and the index of the last.
    newcomers: Newcomers,
    joins_at: u64,
    last_stranger: usize,
    /// Whether those have to wait, as the others go on far from them, or have jumped to their count.
    gives_way: bool,
    /// Whether no packet is waited for.
    is_at_once: bool,
}

impl Change {
    /// One that ends the segment with its `highest` key.
    pub(super) fn at_once(cause: SegmentCause, highest: u64) -> Self {
        Self {
            cause,
            from: highest.wrapping_add(1),
            is_at_once: true,
            ..Self::default()
        }
    }

    pub(super) fn is_of_sources(&self) -> bool {
        self.cause == SegmentCause::Sources
    }

    /// One that needs no more proof. `key` is the first held packet's.
    pub(super) fn proved(cause: SegmentCause, (from, key): (u64, u64), sources: usize) -> Self {
        Self {
            cause,
            from,
            landmark: Some((0, key)),
            lagging: Some((0..sources).collect()),
            ..Self::default()
        }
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
        let slot_len = |len| self.reader.layout.slot_len_for(len);
        let len = packet.payload.len();
        (is_telling && is_learned).then(|| len == usual || slot_len(len) == slot_len(usual))
    }

    /// `last` is the last held packet of the source that has raised the question.
    #[inline]
    pub(super) fn fits_rate(
        &self,
        packet: &Packet,
        last: Option<&(usize, Counters)>,
    ) -> Option<bool> {
        let keyer = &self.reader.keyer;
        let before = match last {
            Some((source, last)) => Some(last).filter(|_| *source == packet.id.source),
            None => keyer.latest(packet.id.source),
        }?;
        (self.reader.layout.step.is_none() && self.order.store().payloads.uniform).then_some(())?;
        match keyer.learned_rate() {
            Some(rate) => (rate.is_confirmed()).then(|| packet.counters.minor < rate.span()),
            None if self.skips_part_of_row(packet) => Some(false),
            None => keyer.keeps_rate(before, &packet.counters),
        }
    }

    /// One source's fill may have any size, but that of several is whole rows.
    #[inline]
    fn skips_part_of_row(&self, own: &Packet) -> bool {
        let reader = &self.reader;
        reader.grid.sources > 1 && reader.keyer.skips_part(&own.counters, own.id.source)
    }

    /// By a frame's leader, or the first packet of a heap that holds only data.
    fn fits_frame(
        &mut self,
        packet: &Packet,
        (datagram, envelope): (&[u8], &Envelope),
    ) -> Option<bool> {
        let (reader, size) = (&self.reader, packet.counters.count);
        let is_filled = reader.grid.parts > 1 && self.order.store().payloads.fill != Fill::Skip;
        let may_state =
            is_filled && size > 0 && packet.counters.minor == 0 && reader.layout.span.is_none();
        may_state.then_some(())?;
        if reader.frames_vary && !self.outgrows_frame(packet) {
            return None;
        }
        let Some(heaps) = reader.heaps else {
            let (is_leader, first) = (packet.role == Role::Leader, &mut self.reshape.frame_size);
            return is_leader.then(|| !reader.frames_vary && *first.get_or_insert(size) == size);
        };
        if size == heaps.size() {
            return Some(true);
        }
        let reading = self.reader.reading(envelope.prefix(datagram), envelope);
        (reading.ok()?.role == Role::Data).then_some(false)
    }

    /// The packets of its frame, or 0 if it does not state them.
    fn stated_parts(&self, own: &Packet) -> u64 {
        match own.role {
            Role::Trailer if self.reader.heaps.is_none() => own.counters.minor,
            _ => (self.reader.cut(own.counters.count)).map_or(0, |(parts, _)| parts),
        }
    }

    fn outgrows_frame(&self, own: &Packet) -> bool {
        self.stated_parts(own) > self.reader.grid.parts as u64
    }

    /// Whether its frame is not much larger than a row, or than the part of it that has come.
    fn is_credible_frame(&self, own: &Packet) -> bool {
        self.stated_parts(own) <= 4 * self.reader.grid.parts.max(self.held.len()) as u64
    }

    /// The change that a packet with no key speaks of, the key that it would have if that carries on
    /// the count, and whether it is before its source's last frame.
    fn change_of_refused(
        &mut self,
        refusal: Refusal,
        (datagram, envelope): (&[u8], &Envelope),
    ) -> Option<(SegmentCause, Option<u64>, bool)> {
        let (reader, prefix) = (&mut self.reader, envelope.prefix(datagram));
        let cause = match refusal {
            _ if reader.layout.span.is_some() => return None,
            Refusal::Malformed(Warning::PastFrame { .. }) => SegmentCause::FrameSize,
            Refusal::Malformed(Warning::PastSecond { .. }) => SegmentCause::Rate,
            _ => return None,
        };
        let reading = reader.reading(prefix, envelope).ok()?;
        let id = reader.source_id(prefix, &reading, envelope).ok()?;
        let (sequence, key) = (
            self.order.sequence(),
            reader.keyer.key(&reading.counters, 0),
        );
        let is_near = sequence.counter().is_near(sequence.lead().1, key);
        let source = reader.sources.as_mut().map_or(Some(0), |all| all.find(id));
        let latest = source.and_then(|source| reader.keyer.latest(source));
        let is_back = latest.is_some_and(|latest| {
            let back = sequence
                .counter()
                .distance(key, reader.keyer.key(latest, 0));
            cause == SegmentCause::FrameSize && back > 1
        });
        Some((cause, (is_near && !is_back).then_some(key), is_back))
    }

    /// Whether the packet ends a picture of another size than was learned.
    #[inline]
    pub(super) fn ends_other_picture(&self, own: &Packet, header: &[u8]) -> bool {
        own.role == Role::EndOfFrame
            && (self.order.store().output.filler.as_ref()).is_some_and(|filler| {
                filler
                    .spacing
                    .ends_other_picture(header, own.payload.len() as u64)
            })
    }

    /// That picture's packets have been placed, so the new segment begins with the next.
    #[cold]
    fn change_of_picture(&self, own: &Packet, context: &Context) -> Option<Change> {
        let (sequence, from) = (self.order.sequence(), own.id.key.wrapping_add(1));
        let is_highest = sequence.jump(&own.id) == Jump::Near
            && sequence.counter().distance(sequence.lead().1, own.id.key) > 0;
        (is_highest && self.may_change(context)).then(|| Change {
            landmark: None,
            needs_first: true,
            ..Change::proved(SegmentCause::FrameSize, (from, from), 1)
        })
    }

    /// The first packet at a new sample rate still comes one old step after the last, so only its
    /// context shows that the step is to be learned again from here.
    #[cold]
    fn change_of_context(
        &self,
        own: &Packet,
        (datagram, envelope): (&[u8], &Envelope),
        context: &Context,
    ) -> Option<Change> {
        let (layout, sequence, key) = (&self.reader.layout, self.order.sequence(), own.id.key);
        let time = layout.protocol().time?(envelope.prefix(datagram));
        let (contexts, keyer) = (&context.ledger.contexts, &self.reader.keyer);
        let end = match contexts.rate_start(time)? {
            Ordering::Greater => return None,
            Ordering::Equal => key,
            // The first packets at the new rate are lost.
            Ordering::Less => {
                keyer.key_across((&own.counters, own.id.source), contexts.since_rate(time)?)?
            }
        };
        let is_first = sequence.jump(&PacketId { key: end, ..own.id }) == Jump::Near
            && sequence.counter().distance(sequence.lead().1, key) > 0;
        let has_learned_step = layout.step.is_none() && keyer.pace().is_some();
        (is_first && has_learned_step && self.may_change(context)).then(|| Change {
            end: Some(end),
            ..Change::proved(SegmentCause::Context, (key, key), self.reader.grid.sources)
        })
    }

    #[cold]
    fn change_of_sources(
        &mut self,
        packet: (&[u8], &Envelope),
        context: &Context,
    ) -> Option<Change> {
        let (_, key) = self.read_stranger(packet, context)?;
        let awaits_jump =
            (self.pending.last_key()).is_some_and(|last| self.is_nearer_to(key, last));
        (self.may_change(context) && !awaits_jump).then_some(())?;
        if !self.is_near_count(key) && self.take_up_majority(key) {
            let highest = self.order.sequence().lead().1;
            return Some(Change::at_once(SegmentCause::Sources, highest));
        }
        let mut newcomers = Newcomers::default();
        let joins_at = self.take_up_strangers(key, &mut newcomers);
        let sequence = self.order.sequence();
        let next = sequence.lead().1.wrapping_add(1);
        let lead = sequence.counter().distance(next, joins_at);
        Some(Change {
            cause: SegmentCause::Sources,
            from: if (0..=REORDERING as i64).contains(&lead) {
                joins_at
            } else {
                next
            },
            // A new source with a count of its own has to show that the others are silent.
            needs_all: !self.is_near_count(key),
            newcomers,
            joins_at,
            ..Change::default()
        })
    }

    /// Whether a packet may be of a count that has begun again since the question was raised.
    fn has_gone_back(
        &self,
        change: &mut Change,
        (own, repeat): (&Packet, Option<Repeat>),
        envelope: &Envelope,
    ) -> bool {
        let (sequence, id) = (self.order.sequence(), &own.id);
        let (counter, track) = (sequence.counter(), (id.source, envelope.leg));
        let goes_on = self.source_counts.is_advanced_by(id, envelope.leg, counter);
        let goes_back = match repeat {
            Some(_) => self.suspect_restart(own, repeat, envelope).is_some(),
            None => !goes_on && matches!(sequence.jump(id), Jump::Behind(_) | Jump::OtherSession),
        };
        if goes_back {
            change.gone_back.insert(track);
        } else if repeat.is_none() && (goes_on || counter.distance(change.from, id.key) >= 0) {
            change.gone_back.remove(&track);
        }
        change.gone_back.contains(&track)
    }

    /// Whether the shape has lasted long enough, and the memory can be replaced.
    pub(super) fn may_change(&self, context: &Context) -> bool {
        self.order.sequence().advances() >= context.least_life()
            && matches!(self.order, Order::Slots(_))
            && context.settings.backing.is_replaceable()
    }

    /// The change that this packet would begin.
    #[inline]
    pub(super) fn suspect_change(
        &mut self,
        read: &Read,
        packet: (&[u8], &Envelope),
        context: &Context,
    ) -> Option<Change> {
        let (cause, key, is_restart) = match read {
            Err(Refusal::Stranger) => return self.change_of_sources(packet, context),
            Err(refusal) => self.change_of_refused(*refusal, packet)?,
            Ok(own) if self.ends_other_picture(own, packet.0) => {
                return self.change_of_picture(own, context);
            }
            Ok(own) => {
                let cause = if self.fits_frame(own, packet) == Some(false) {
                    SegmentCause::FrameSize
                } else if self.fits_len(own, context) == Some(false) {
                    SegmentCause::PayloadLen
                } else if self.fits_rate(own, None) == Some(false) {
                    SegmentCause::Rate
                } else if context.ledger.contexts.awaits_rate() {
                    return self.change_of_context(own, packet, context);
                } else {
                    return None;
                };
                (self.order.sequence().jump(&own.id) == Jump::Near).then_some(())?;
                (cause, Some(own.id.key), false)
            }
        };
        let sequence = self.order.sequence();
        let next = sequence.lead().1.wrapping_add(1);
        let is_begun = |&key: &u64| sequence.counter().distance(next, key) < 0;
        let from = match (read, cause) {
            (Ok(_), _) => key.filter(|key| !is_begun(key))?,
            // A larger frame shows only once its first packets have been placed.
            (Err(_), SegmentCause::FrameSize) => key.filter(is_begun).unwrap_or(next),
            (Err(_), _) => next,
        };
        self.may_change(context).then_some(())?;
        let unfinished = self.reshape.unfinished.take();
        let earlier = unfinished.filter(|&(earlier, _)| earlier == cause);
        Some(Change {
            cause,
            from,
            is_restart,
            landmark: key.map(|key| (0, key)),
            misfits: earlier.map_or(0, |(_, misfits)| misfits),
            needs_all: read.is_ok(),
            ..Change::default()
        })
    }

    pub(super) fn note_for_change(
        &mut self,
        change: &mut Change,
        (read, repeat): (&Read, Option<Repeat>),
        packet: (&[u8], &Envelope),
        context: &Context,
    ) -> bool {
        let (mut weight, is_of_sources) = (1, change.is_of_sources());
        let fits = match read {
            Err(Refusal::Stranger) => {
                let Some((id, key)) = self.read_stranger(packet, context) else {
                    return false;
                };
                // A source with a wrong clock and one that joins the count are two questions.
                if self.is_near_count(key) != change.needs_all {
                    change.newcomers.note(id);
                    change.last_stranger = self.held.len();
                }
                None
            }
            Err(refusal) => match self.change_of_refused(*refusal, packet) {
                Some((cause, ..)) => {
                    change.is_borne_out |= cause == change.cause;
                    (cause == change.cause).then_some(false)
                }
                None => return false,
            },
            Ok(own) => {
                let (sequence, source) = (self.order.sequence(), own.id.source);
                if change.needs_first && self.held.is_empty() && self.gap_in_video(own).is_some() {
                    change.gives_way = true;
                    return true;
                }
                let is_of_old_count = match change.is_restart {
                    true => (self.source_counts).is_advanced_by(
                        &own.id,
                        packet.1.leg,
                        sequence.counter(),
                    ),
                    false => !self.has_gone_back(change, (own, repeat), packet.1),
                };
                if !is_of_old_count || sequence.jump(&own.id) != Jump::Near {
                    let is_with_newcomers = is_of_sources && change.landmark.is_none();
                    change.gives_way =
                        is_with_newcomers && self.is_nearer_to(change.joins_at, own.id.key);
                } else {
                    let counter = sequence.counter();
                    // It was overtaken, or has come on a leg that lags.
                    let is_earlier_start = change.cause == SegmentCause::PayloadLen
                        && (self.first.is_none()
                            || counter.distance(sequence.lead().1, own.id.key) > 0)
                        && own.role == Role::Data
                        && self.fits_len(own, context) == Some(false);
                    if counter.distance(change.from, own.id.key) < 0 {
                        if !is_earlier_start {
                            return false;
                        }
                        change.from = own.id.key;
                    }
                    change.legs |= leg_bit(packet.1.leg);
                    change.landmark.get_or_insert((self.held.len(), own.id.key));
                }
                let fits = match change.cause {
                    SegmentCause::FrameSize => {
                        weight = QUORUM.div_ceil(FRAMES);
                        let fits = self.fits_frame(own, packet);
                        if self.outgrows_frame(own) {
                            let is_trailer = own.role == Role::Trailer;
                            change.is_borne_out |=
                                change.is_outgrown && self.is_credible_frame(own);
                            change.is_outgrown |= fits == Some(false) || is_trailer;
                        }
                        fits
                    }
                    SegmentCause::PayloadLen => self.fits_len(own, context),
                    SegmentCause::Rate => {
                        let keyer = &self.reader.keyer;
                        let last = change.last.filter(|&(first, _)| first == source);
                        let kept =
                            last.and_then(|(_, last)| keyer.keeps_rate(&last, &own.counters));
                        if kept == Some(true) && self.skips_part_of_row(own) {
                            change.end = Some(change.from);
                        }
                        let is_in_phase = change.end.is_some() && !self.skips_part_of_row(own);
                        (is_in_phase.then_some(true)).or(self.fits_rate(own, change.last.as_ref()))
                    }
                    _ => Some(true),
                };
                if change.last.is_none_or(|(first, _)| first == source) {
                    change.last = Some((source, own.counters));
                }
                (change.lagging.iter_mut()).for_each(|lagging| _ = lagging.remove(&source));
                fits
            }
        };
        // Sources that go on have not been taken over from.
        change.gives_way |= is_of_sources && change.needs_all && fits == Some(true);
        if change.lagging.is_none() {
            change.misfits += weight * usize::from(fits == Some(false));
            change.is_disproved = fits == Some(true) && change.needs_all;
            let is_shown = match is_of_sources {
                true => change.newcomers.have_joined(),
                false if change.is_outgrown && change.is_borne_out => true,
                false => change.misfits >= QUORUM * self.sources_of(change),
            };
            if is_shown {
                let has_taken_over = change.needs_all && is_of_sources;
                let awaited = self.reader.grid.sources * usize::from(!has_taken_over);
                change.lagging = Some((0..awaited).collect());
            }
        }
        true
    }

    /// How many sources' packets count for it. A new source is one among many, and a size is all's.
    fn sources_of(&self, change: &Change) -> usize {
        match change.cause {
            SegmentCause::PayloadLen | SegmentCause::FrameSize if change.needs_all => {
                self.reader.grid.sources
            }
            _ => 1,
        }
    }

    pub(super) fn has_changed(
        &self,
        change: &Change,
        held: usize,
        flush: Option<Flow>,
        context: &Context,
    ) -> Option<bool> {
        let grid = self.reader.grid;
        let longest = USUAL_HELD + 2 * QUORUM * grid.width() as usize;
        if change.is_at_once || change.gives_way {
            return Some(change.is_at_once);
        } else if flush == Some(Flow::Running) && grid.sources > 1 {
            // Another source's packets of the old shape may have yet to be read.
            return None;
        } else if let Some(lagging) = &change.lagging {
            let has_come = |leg: u8| {
                change.legs >> leg & 1 == 1 || context.waiting.has(leg) || self.distrusts(leg)
            };
            let has_all = lagging.is_empty()
                && held >= REORDERING * grid.sources
                && (1..context.legs.count() as u8).all(has_come);
            let most = longest + (self.reader.keyer.window * grid.width()) as usize;
            return (has_all || flush.is_some() || held >= most.min(most_held(context)))
                .then_some(true);
        }
        let least = match (change.cause, flush) {
            (_, None) => return (change.is_disproved || held >= longest).then_some(false),
            (SegmentCause::FrameSize, Some(Flow::Running | Flow::Paused)) => {
                2 * QUORUM.div_ceil(FRAMES)
            }
            // A new size of frame is believed from one alone only if nothing more will come.
            (SegmentCause::FrameSize | SegmentCause::Rate, _) => QUORUM / 4,
            // Otherwise they wait for more, and hold up no others.
            (SegmentCause::Sources, _) => {
                let is_last = held - change.last_stranger <= 2 * grid.width() as usize;
                let is_last = is_last && flush == Some(Flow::Ended) && !change.needs_all;
                return Some(is_last && change.newcomers.are_no_strays());
            }
            _ => QUORUM_AT_FLUSH * self.sources_of(change),
        };
        Some(change.misfits >= least)
    }

    /// Tells how many of the held packets are judged.
    pub(super) fn dismiss_change(&mut self, change: &Change) -> usize {
        let is_cut_short = !change.is_disproved && self.held.len() < USUAL_HELD;
        self.reshape.unfinished = is_cut_short.then_some((change.cause, change.misfits));
        match change.is_of_sources() {
            true => change.last_stranger + 1,
            false => self.held.len(),
        }
    }
}
