//! A count that begins again within the window. Its packets are held until they show that the old
//! one does not go on.

use arrayvec::ArrayVec;

use super::Stream;
use super::question::Read;
use super::repeats::{Digest, digest};
use crate::format::{Mark, Role};
use crate::place::backlog::USUAL_HELD;
use crate::place::context::Context;
use crate::place::key::Jump;
use crate::place::order::{Order, Repeat};
use crate::place::packet::{Envelope, Flow, Packet, PacketId};

/// How many repeated keys confirm a restart, and how many do when nothing more comes.
const QUORUM: usize = 16;
const QUORUM_AT_END: usize = 4;
/// Packets that are no further apart than this may be of one count.
const REACH: i64 = 64;
/// For a fast stream, a pause of so many nanoseconds before its first key is a silence.
const LEAST_PAUSE: u64 = 20_000_000;
/// Packets of heaps that are so near a restart may have come before the one that shows it.
const OVERTAKEN_HEAPS: i64 = 2;

/// A count that may have started again.
#[derive(Debug)]
pub(super) struct Rerun {
    first: Packet,
    envelope: Envelope,
    /// The old count's highest key then.
    highest: u64,
    /// Whether it starts where the segment did, or before.
    is_from_start: bool,
    /// Whether it follows a silence or a mark, and whether that says that the old count has stopped.
    follows_silence: bool,
    follows_stop: bool,
    /// The first packet's source: its first places and its last one, measured from that packet.
    places: ArrayVec<i64, QUORUM>,
    last_place: i64,
    /// How many of its packets repeat a key, and how many of those are known to differ or to be the same.
    repeats: usize,
    differing: usize,
    same: usize,
    /// How many of those only lie before the stream's first key, as packets that it overtook would.
    before_first: usize,
    /// Whether it has run on past the old count's end.
    has_caught_up: bool,
    /// The sources that take part, and the packets of the others since it began.
    sources: usize,
    passed: usize,
    /// Its own packets since the last of those.
    in_a_row: usize,
    /// Of its first packet's payload.
    digest: u64,
    /// What its last packet has made of it, and whether one has shown a restart of its source.
    verdict: Option<bool>,
    is_borne_out: bool,
    /// Whether yet another run has followed it.
    is_followed: bool,
}

impl Rerun {
    /// Whether it is a restart, if nothing more is to come of it.
    fn is_restart_so_far(&self) -> bool {
        let is_new_data = self.differing > 0 || self.is_vouched_for();
        (is_new_data && self.repeats >= QUORUM_AT_END)
            || (self.is_from_start && (self.differing > 0 || self.follows_stop))
    }

    /// Whether a silence speaks for it. The same bytes may be a test pattern's, if they begin alike.
    fn is_vouched_for(&self) -> bool {
        self.follows_silence && (self.same == 0 || self.is_from_start)
    }

    /// Notes a packet of the first one's source, and tells whether it is a restart if that shows it.
    /// It may lie so far `past` the old count's end. A `row` has so many places.
    fn note(
        &mut self,
        (place, reach, row): (i64, i64, i64),
        repeat: Option<Repeat>,
        past: Option<i64>,
    ) -> Option<bool> {
        let (is_new, has_jumped) = (
            past.is_some(),
            place.saturating_sub(self.last_place) > reach,
        );
        // The old count would go on where it has stopped, so a jump to elsewhere is the new run's outage.
        let is_sure = self.is_borne_out || (self.is_from_start && self.same == 0);
        let is_far = past > Some(reach) && is_sure && self.repeats >= QUORUM_AT_END;
        let is_evident = self.follows_silence && self.is_from_start && self.differing > 0;
        if has_jumped && (is_far || (is_evident && past > Some(QUORUM_AT_END as i64 * row))) {
            return Some(true);
        }
        let old_count_goes_on = is_new && !self.has_caught_up && has_jumped;
        let senders_take_turns = self.has_caught_up && self.places.contains(&place);
        let verdict = (old_count_goes_on || senders_take_turns).then_some(false);
        self.has_caught_up |= is_new;
        self.repeats += usize::from(repeat.is_some());
        self.differing += usize::from(repeat == Some(Repeat::Differs));
        // After a silence, other headers are a new run's. Otherwise they are another sender's.
        self.same += usize::from(match repeat {
            Some(Repeat::OtherHeader) => !self.follows_silence,
            repeat => repeat == Some(Repeat::Same),
        });
        self.before_first += usize::from(repeat == Some(Repeat::BeforeFirst));
        self.last_place = place;
        _ = self.places.try_push(place);
        // A silence alone may have come before a replay, which the old count follows.
        let has_outlasted_burst = self.is_from_start
            || !self.envelope.follows_silence()
            || self.repeats * self.sources >= USUAL_HELD;
        let is_borne_out = self.differing >= QUORUM
            || (self.differing > 0 && self.is_from_start)
            || (self.is_vouched_for() && has_outlasted_burst)
            || (self.has_caught_up && self.same == 0 && self.repeats > self.before_first);
        let is_over = self.has_caught_up && (self.places.is_full() || !self.is_restart_so_far());
        verdict
            .or((self.repeats >= QUORUM && is_borne_out).then_some(true))
            .or(is_over.then(|| self.is_restart_so_far()))
    }
}

impl Stream {
    /// Whether a key is further behind than a network's duplicates are, also for a source that lags.
    /// A feed resends any.
    fn is_long_past(&self, id: &PacketId, leg: u8) -> bool {
        let Order::Slots(window) = &self.order else {
            return false;
        };
        let of_source = window.id_before(id.source, window.next_of(id.source));
        let mut highest = [of_source]
            .into_iter()
            .chain(self.source_counts.highest(id, leg));
        highest.all(|highest| self.distance(id, &highest) >= QUORUM as i64)
    }

    /// Whether it is where the run's first packet was, or before.
    #[inline]
    pub(super) fn is_at_start(&self, id: &PacketId) -> bool {
        self.first.is_some_and(|first| {
            let rows = self.without_wraps(id).key.wrapping_sub(first.id.key) as i64;
            (rows, id.part) <= (0, first.id.part)
        })
    }

    /// Whether a silence or a mark has come since the count last rose.
    #[inline]
    pub(super) fn follows_break(&self, envelope: &Envelope) -> bool {
        envelope.follows_silence() || self.last_mark().is_some() || self.has_paused()
    }

    /// Whether a packet that repeats no key lies where its source has left a gap.
    fn is_in_gap(&self, packet: &Packet, leg: u8) -> bool {
        let (id, sequence) = (&packet.id, self.order.sequence());
        matches!(self.order, Order::Slots(_))
            && packet.stands_for_key()
            && sequence.jump(id) == Jump::Near
            && sequence.counter().distance(id.key, sequence.lead().1) >= 0
            && !self.source_counts.is_new(id, leg)
            && !(self.source_counts).is_advanced_by(id, leg, sequence.counter())
    }

    #[cold]
    pub(super) fn suspect_restart(
        &self,
        packet: &Packet,
        repeat: Option<Repeat>,
        envelope: &Envelope,
    ) -> Option<Rerun> {
        let (id, sequence) = (&packet.id, self.order.sequence());
        let mark = self.last_mark();
        let is_from_start = self.is_at_start(id);
        let has_paused = || {
            let due = self.pace.keys_by_arrival(sequence.lead().1, envelope);
            envelope.since_last >= LEAST_PAUSE && due >= Some(USUAL_HELD as f64)
        };
        let follows_silence = self.follows_break(envelope) || (is_from_start && has_paused());
        let is_feed = matches!(self.order, Order::Messages(_));
        let is_suspect = match repeat {
            Some(Repeat::Differs) => true,
            Some(Repeat::BeforeFirst) if is_feed => true,
            // A feed sends messages again on request, whenever that comes.
            _ if is_feed => false,
            // A new run may begin as the last one did, as with a dark frame.
            Some(Repeat::Delivered | Repeat::BeforeFirst | Repeat::Same) => {
                follows_silence || self.is_long_past(id, envelope.leg)
            }
            Some(Repeat::OtherHeader) => follows_silence,
            // A new run may begin just where the last one has lost packets.
            None => (follows_silence || is_from_start) && self.is_in_gap(packet, envelope.leg),
        };
        // A source or a leg that lags carries on its own count, or comes to the last restart.
        let lags = self.source_counts.is_new(id, envelope.leg)
            || (repeat != Some(Repeat::Differs)
                && self.source_counts.has_yet_to_restart(id, envelope.leg))
            || (self.source_counts).is_advanced_by(id, envelope.leg, sequence.counter());
        (is_suspect && !lags).then(|| Rerun {
            first: packet.clone(),
            envelope: *envelope,
            highest: sequence.lead().1,
            follows_stop: mark == Some(Mark::Stop),
            verdict: None,
            is_from_start,
            // Its earlier messages are a restart only if the old count does not go on after them.
            follows_silence: follows_silence && !(is_feed && repeat == Some(Repeat::BeforeFirst)),
            places: ArrayVec::new(),
            last_place: 0,
            repeats: 0,
            differing: 0,
            same: 0,
            before_first: 0,
            has_caught_up: false,
            sources: 0,
            passed: 0,
            in_a_row: 0,
            digest: 0,
            is_borne_out: false,
            is_followed: false,
        })
    }

    pub(super) fn note_for_restart(
        &mut self,
        rerun: &mut Rerun,
        (read, repeat): (&Read, Option<Repeat>),
        (datagram, envelope): (&[u8], &Envelope),
    ) -> bool {
        rerun.verdict = None;
        let packet = match read {
            Ok(packet) => packet,
            // The new run may have another shape.
            Err(refusal) => return refusal.is_past_the_end(),
        };
        let (id, counter) = (&packet.id, self.order.sequence().counter());
        let is_of_old_count = self.source_counts.is_advanced_by(id, envelope.leg, counter);
        let may_begin_in_gap = rerun.follows_silence || rerun.is_from_start;
        let is_back =
            repeat.is_some() || (may_begin_in_gap && self.is_in_gap(packet, envelope.leg));
        let takes_part = &mut self.repeats.takes_part[id.source];
        if is_back && !is_of_old_count && !std::mem::replace(takes_part, true) {
            rerun.sources += 1;
        }
        if is_of_old_count && rerun.repeats == 0 {
            // What has raised it only fills a gap.
            rerun.verdict = Some(false);
        }
        let is_its_leg = envelope.leg == rerun.envelope.leg;
        let is_held = *takes_part && (is_its_leg || !is_of_old_count);
        rerun.passed += usize::from(!is_held);
        rerun.in_a_row = (rerun.in_a_row + 1) * usize::from(is_held);
        if is_held && is_its_leg && id.source == rerun.first.id.source && packet.stands_for_key() {
            let highest = self.order.sequence().lead().1;
            let top = PacketId {
                key: highest,
                part: 0,
                ..*id
            };
            // A source that lags comes to the end of its own count first.
            let past = self.distance(&top, id);
            let past = (!is_back && (past >= 0 || is_of_old_count)).then_some(past.max(0));
            let reach = REACH.saturating_mul(self.reader.keys_in(packet).max(1) as i64);
            // Of a heap that is cut up again, only the first packet is noted.
            let heap = self.reader.grid.parts * usize::from(packet.role == Role::Mixed);
            let reach = reach.max(heap as i64);
            let place = self.distance(&rerun.first.id, id);
            // At a higher rate, the next packets have the same key by the old one.
            let time = (self.reader.keyer).time_between(&rerun.first.counters, &packet.counters);
            let is_at_first = place == 0 && time.is_none_or(|(time, _)| time <= 0.0);
            let digest = is_at_first.then(|| digest(packet.split(datagram).1));
            let goes_back = rerun.last_place.saturating_sub(place);
            let is_next_run = goes_back > reach || (goes_back > 0 && envelope.follows_silence());
            if rerun.places.is_empty() {
                rerun.digest = digest.unwrap_or(0);
            } else if digest == Some(rerun.digest)
                && rerun.same == 0
                && !rerun.places.is_full()
                && !envelope.follows_silence()
            {
                // The network has doubled the new run's first packet.
                return true;
            }
            rerun.verdict = if rerun.places.is_empty() || !(is_at_first || is_next_run) {
                rerun.note((place, reach, self.reader.grid.parts as i64), repeat, past)
            } else {
                // Yet another run, or only the same packets again.
                let is_other = digest != Some(rerun.digest) && repeat != Some(Repeat::Same);
                let is_pattern = rerun.same > 0 && envelope.follows_silence();
                Some(
                    (is_other || is_pattern)
                        && (rerun.is_restart_so_far() || self.stands_alone(rerun)),
                )
            };
            rerun.is_borne_out |= rerun.verdict == Some(true);
            rerun.is_followed |= rerun.verdict == Some(true) && rerun.last_place > place;
        }
        is_held
    }

    pub(super) fn is_restart(
        &self,
        rerun: &Rerun,
        held: usize,
        flush: Option<Flow>,
        context: &Context,
    ) -> Option<bool> {
        let (grid, window) = (self.reader.grid, self.reader.keyer.window);
        let has_most_sources = 2 * rerun.sources > grid.sources;
        // Sources that have fallen silent have no say.
        let are_others_silent = rerun.in_a_row >= USUAL_HELD.max(2 * grid.parts)
            || (rerun.is_followed && rerun.in_a_row >= QUORUM);
        if let Some(flow) = flush {
            let has_stopped = matches!(flow, Flow::Idle | Flow::Ended);
            let is_restart = rerun.is_borne_out
                || rerun.is_restart_so_far()
                || (has_stopped && self.ends_below(rerun))
                || (flow == Flow::Ended && self.stands_alone(rerun));
            let is_last_heard = has_stopped
                && rerun.in_a_row >= QUORUM
                && (flow == Flow::Ended || rerun.sources > 1 || rerun.follows_silence);
            let has_say = has_most_sources || are_others_silent || is_last_heard;
            // The other sources' packets may only have yet to be read.
            let awaits_others = match flow {
                Flow::Running => rerun.sources < grid.sources,
                _ => !has_say && rerun.passed == 0,
            };
            if is_restart && awaits_others {
                return None;
            }
            // Any other held packet may be due in a block that is about to be delivered.
            let was_overtaken = has_stopped && rerun.before_first > 0 && !rerun.follows_silence;
            let may_be_due = held > rerun.repeats;
            let is_restart = is_restart && has_say;
            return (is_restart || may_be_due || was_overtaken).then_some(is_restart);
        }
        let (patience, in_window) = (
            USUAL_HELD + 4 * QUORUM * grid.width() as usize,
            (window * grid.width()) as usize,
        );
        let longest = patience + in_window * context.legs.count();
        // Sources that lag are waited for, as their old keys would fit the new count too.
        let lag = usize::from(rerun.is_borne_out && !rerun.has_caught_up) * in_window / 2;
        // While the others go on, a short count must not come round to the keys that are held.
        let may_come_round = self.reader.layout.counts_apart()
            && rerun.passed as u64 > self.order.sequence().counter().max / 4;
        let is_over = rerun.passed > patience + lag || held > longest || may_come_round;
        if rerun.is_borne_out && (rerun.sources == grid.sources || are_others_silent) {
            Some(true)
        } else if rerun.is_borne_out && has_most_sources {
            // The rows in which the others go on have to stay open.
            let gone_on = self.order.progress().0.wrapping_sub(rerun.highest);
            (is_over || rerun.has_caught_up || gone_on > window - window / 4).then_some(true)
        } else {
            // New sources may use up the wait before the new run has come to the old one's end.
            let is_unopposed = || held > longest && rerun.passed == 0 && self.stands_alone(rerun);
            (is_over || rerun.verdict == Some(false)).then(is_unopposed)
        }
    }

    /// Whether it is a run of its own, given that the old count does not go on after it.
    fn stands_alone(&self, rerun: &Rerun) -> bool {
        // Keys that an earlier segment has had were not overtaken.
        let overtaken = rerun.before_first * usize::from(self.floor.is_none());
        let is_unseen = rerun.same == 0 && rerun.repeats - overtaken >= QUORUM;
        (is_unseen && matches!(self.order, Order::Slots(_))) || self.ends_below(rerun)
    }

    /// Whether it is a run of its own that has come nowhere near the stream's first key.
    fn ends_below(&self, rerun: &Rerun) -> bool {
        let to_first = |first: Digest| self.distance(&rerun.first.id, &first.id);
        let left = (self.first).map_or(0, |first| to_first(first).saturating_sub(rerun.last_place));
        rerun.before_first >= QUORUM && left > REACH
    }

    /// Tells how many of the held packets are judged.
    pub(super) fn end_rerun(
        &mut self,
        rerun: &Rerun,
        is_restart: bool,
        context: &mut Context,
    ) -> usize {
        if is_restart && rerun.passed > 0 {
            let takes_part = self.repeats.takes_part.clone();
            self.refuse_rows_past(&takes_part, context);
        }
        self.repeats.takes_part.fill(false);
        if !is_restart {
            // A restart may yet begin at a later one of a few. Many are not looked at twice,
            // but the one that has ended them may begin the next run.
            return Some(self.held.len().saturating_sub(1))
                .filter(|&all| all >= QUORUM)
                .unwrap_or(1);
        }
        let sequence = self.order.sequence();
        let (max, highest) = (sequence.counter().max, sequence.lead().1);
        // A counter of a few bits is far likelier to have come round.
        let jump = match max < 255 {
            true => {
                Jump::Ahead((rerun.first.id.key.wrapping_sub(highest).wrapping_sub(1) & max) + 1)
            }
            false => Jump::Behind(0),
        };
        let early = self.take_heaps(rerun.first.id.key, -OVERTAKEN_HEAPS..=OVERTAKEN_HEAPS);
        self.held.splice(..0, early);
        self.follow(&rerun.first, jump, &rerun.envelope, context);
        0
    }
}
