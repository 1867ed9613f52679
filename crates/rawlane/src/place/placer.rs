//! The placer: it takes what a source has, and gives blocks and a report.

use std::ops::Range;

use super::account::{Aside, GapHook, Ledger, Legs, Refusal, Report, SegmentStart, Tap, TapHook};
use super::backlog::Backlog;
use super::context::Context;
use super::packet::{Envelope, Flow, LentBatch, Times};
use super::settings::Settings;
use super::state::State;
use super::store::BlockData;
use crate::error::Result;
use crate::memory::{Exclusive, Lease};
use crate::queue::{Arrival, Lent, MOST_LENT, Origin, QueueGeometry, SlotQueue};

/// While a long backlog is worked off, a new packet is taken after every so many old ones, so that
/// the device's ring does not overflow meanwhile.
const BACKLOG_PER_ARRIVAL: usize = 4;
/// How many earlier shapes the consumer may hold blocks of. Each has memory of its own.
const MOST_RETIRED: usize = 8;

/// What to do with a packet when the consumer holds all the blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WhenFull {
    Wait,
    Discard,
}

#[derive(Debug)]
pub(crate) struct Placer {
    state: State,
    context: Context,
    tap: Option<Tap>,
    needs_sender: bool,
    arrivals: u64,
    /// When the present batch came, in nanoseconds since 1970, if anything needs that.
    now: u64,
    /// When the last packet came.
    last_time: u64,
    has_ended: bool,
}

/// Nanoseconds from one packet to the next, or 0 if that is not known.
#[inline]
fn since(last_time: u64, time: u64) -> u64 {
    time.saturating_sub(last_time) * u64::from(last_time > 0)
}

impl Placer {
    /// `registered` is the memory that a card can write.
    pub(crate) fn new(
        settings: Settings,
        queue: QueueGeometry,
        registered: Option<Exclusive>,
    ) -> Result<Self> {
        let mut context = Context {
            settings,
            queue,
            registered,
            ledger: Ledger::new(),
            legs: Legs::default(),
            backlog: Backlog::new(queue.max_datagram)?,
            reads_each: false,
            lists_sources: false,
            stranger_warning: None,
            odd_sources: Vec::new(),
            next_segment: SegmentStart::default(),
            retired: Vec::new(),
            short_shapes: 0,
        };
        Ok(Self {
            state: State::new(&mut context)?,
            needs_sender: context.settings.layout.needs_sender(),
            context,
            tap: None,
            arrivals: 0,
            now: 0,
            last_time: 0,
            has_ended: false,
        })
    }

    /// Before the first packet: the legs' names if there are two, and the user's functions.
    pub(crate) fn connect(
        &mut self,
        legs: Vec<String>,
        (tap, aside): (Option<TapHook>, Option<TapHook>),
        gap: Option<GapHook>,
    ) {
        self.context.reads_each = !legs.is_empty() || tap.is_some();
        self.context.legs = Legs::new(legs);
        self.context.ledger.gaps.hook = gap;
        self.tap = tap.map(Tap::new);
        let destination = self.context.settings.destination;
        self.context.ledger.aside = aside.map(|hook| Aside::new(hook, destination));
    }

    #[inline]
    pub(crate) fn needs_time(&self) -> bool {
        self.context.settings.has_times || self.tap.is_some()
    }

    pub(crate) fn set_time(&mut self, nanoseconds: u64) {
        self.now = nanoseconds;
    }

    /// A backlog on both legs has to be read in step, or one's loss would put it far ahead.
    #[inline]
    pub(crate) fn leg_behind(&self) -> Option<u8> {
        self.context.legs.behind
    }

    /// Deals with the packets left over from before, and tells how many the next arrival may have.
    /// That is none while it waits for the consumer to give back a block.
    #[inline]
    pub(crate) fn catch_up(&mut self, when_full: WhenFull) -> Result<usize> {
        match self.context.backlog.is_empty() && self.state.has_room() {
            true if self.context.reads_each => Ok(1),
            true => Ok(MOST_LENT),
            false => self.work_off_backlog(when_full).map(usize::from),
        }
    }

    /// Whether the next packet of the backlog is sure to find room.
    fn has_room(&mut self) -> bool {
        self.context.retired.len() <= MOST_RETIRED && self.state.has_room()
    }

    /// Whether it can take another packet.
    #[cold]
    fn work_off_backlog(&mut self, when_full: WhenFull) -> Result<bool> {
        for routed in 0.. {
            if !self.has_room() {
                self.end_batch();
                // Blocks that the consumer has not even been offered are no reason to discard.
                if !self.has_room() && (when_full == WhenFull::Wait || self.has_ready()) {
                    return Ok(false);
                }
            }
            let context = &mut self.context;
            if routed >= BACKLOG_PER_ARRIVAL && context.backlog.is_long() {
                break;
            }
            let Some(held) = context.backlog.pop() else {
                break;
            };
            let outcome = self.state.take_held(&held, context);
            context.backlog.recycle(held.bytes);
            outcome?;
        }
        Ok(true)
    }

    /// Whether [`Self::catch_up`] has more to do without a new arrival.
    #[inline]
    pub(crate) fn has_backlog(&self) -> bool {
        !self.context.backlog.is_empty()
    }

    /// Takes all of an arrival. What cannot be looked at yet is copied to the backlog.
    #[inline]
    pub(crate) fn take(&mut self, arrival: Arrival<'_>, datagrams: &[&[u8]]) -> Result<()> {
        match arrival {
            Arrival::Landed(lease, times) => self.take_landed(lease, times),
            Arrival::Lent(lent) => self.take_lent(lent, datagrams),
            Arrival::Nothing(defect, spent) => {
                self.take_back(spent);
                defect.inspect(|&defect| self.context.ledger.refuse(defect.into()));
                Ok(())
            }
        }
    }

    #[inline]
    fn take_back(&mut self, spent: Option<Lease>) -> Option<usize> {
        let spent = spent?;
        match self.state.store().filter(|store| store.has_lent(&spent)) {
            Some(store) => Some(store.take_back(spent).start),
            None => self.take_back_retired(spent).and(None),
        }
    }

    /// Only the first store lends slots.
    #[cold]
    fn take_back_retired(&mut self, lease: Lease) -> Option<Range<usize>> {
        Some(self.context.retired.first_mut()?.take_back(lease))
    }

    /// Whether the next packet of an arrival can be looked at now. If there was no room even for
    /// the first, the caller has chosen to discard.
    #[inline]
    fn is_ready(&mut self, had_room: bool) -> bool {
        !self.has_backlog() && (!had_room || self.state.has_room())
    }

    #[inline]
    fn take_landed(&mut self, lease: Lease, each: &[u64]) -> Result<()> {
        let (mut slots, is_retired) =
            match self.state.store().filter(|store| store.has_lent(&lease)) {
                Some(store) => (store.take_back(lease), false),
                None => (self.take_back_retired(lease).unwrap_or_default(), true),
            };
        let (now, had_room) = (self.now, self.state.has_room());
        let mut times = Times { each, now };
        let mut outcome = Ok(());
        while !slots.is_empty() {
            let (is_ready, time) = (self.is_ready(had_room), times.at(0));
            let last_time = self.last_time;
            let taken = match &mut self.state {
                State::Running(stream) if is_ready && !is_retired => {
                    (stream.take_landed_run(slots.clone(), times, &mut self.context.ledger))
                        .or_else(|| {
                            stream
                                .take_landed(
                                    slots.start,
                                    (time, since(last_time, time)),
                                    &mut self.context,
                                )
                                .then_some(1)
                        })
                }
                _ => None,
            };
            if taken.is_none() {
                outcome = outcome.and(self.take_joined(slots.start, time, is_ready));
            }
            slots.start += taken.unwrap_or(1);
            self.last_time = times.at(taken.unwrap_or(1) - 1);
            times = times.after(taken.unwrap_or(1));
        }
        outcome
    }

    /// Puts a landed packet together again, to be taken as any datagram is.
    #[cold]
    fn take_joined(&mut self, slot: usize, time: u64, is_ready: bool) -> Result<()> {
        let mut frame = self.context.backlog.buffer();
        let (start, spent) = match (self.context.retired.first(), self.state.store()) {
            (Some(retired), _) => (retired.join(slot, &mut frame), None),
            (None, Some(store)) => (store.join(slot, &mut frame), Some(slot)),
            (None, None) => (0, None),
        };
        let wants_addresses = start > 0 && self.context.ledger.aside.is_some();
        let envelope = Envelope {
            addresses: wants_addresses
                .then(|| Origin::Frame(&frame).addresses())
                .flatten(),
            time,
            since_last: since(self.last_time, time),
            ..Envelope::default()
        };
        let outcome = self.take_one((&frame[start..], spent), &envelope, is_ready);
        self.context.backlog.recycle(frame);
        outcome
    }

    #[inline]
    fn take_lent(&mut self, mut lent: Lent<'_>, datagrams: &[&[u8]]) -> Result<()> {
        let (each, now, had_room) = (lent.times, self.now, self.state.has_room());
        let origins = lent.origins;
        let mut batch = LentBatch {
            datagrams,
            times: Times { each, now },
            senders: &|index| origins.origin(index).sender(),
            skipped: 0,
            spent: self.take_back(lent.spent.take()),
            are_packed: lent.are_packed,
        };
        let mut outcome = Ok(());
        while !batch.datagrams.is_empty() {
            let is_ready = self.is_ready(had_room);
            let taken = match &mut self.state {
                State::Running(stream) if is_ready && lent.missing == 0 => {
                    stream.take_lent_runs(&batch, &mut self.context.ledger)
                }
                _ => None,
            };
            if taken.is_none() {
                outcome = outcome.and(self.take_first_lent(&batch, &lent, is_ready));
            }
            self.last_time = batch.times.at(taken.unwrap_or(1) - 1);
            batch.skip(taken.unwrap_or(1));
            self.arrivals += taken.unwrap_or(0) as u64;
        }
        outcome
    }

    #[inline(never)]
    fn take_first_lent(
        &mut self,
        batch: &LentBatch<'_>,
        lent: &Lent<'_>,
        is_ready: bool,
    ) -> Result<()> {
        let (datagram, origin) = (batch.datagrams[0], || lent.origins.origin(batch.skipped));
        // When a supplied datagram is read says nothing of its sender.
        let has_own_time = !self.context.settings.can_wait || !batch.times.each.is_empty();
        let envelope = Envelope {
            missing: lent.missing,
            sender: self.needs_sender.then(|| origin().sender()).flatten(),
            addresses: (self.context.ledger.aside.as_ref()).and_then(|_| origin().addresses()),
            time: batch.times.at(0),
            since_last: since(self.last_time, batch.times.at(0)) * u64::from(has_own_time),
            number: self.arrivals,
            leg: lent.leg,
            ..Envelope::default()
        };
        self.arrivals += u64::from(self.context.settings.numbers(datagram, &envelope));
        self.context.legs.note_received(lent.leg);
        if let Some(tap) = &mut self.tap
            && !tap.show(datagram, origin(), &envelope)
        {
            self.context.ledger.refuse(Refusal::Overrun);
            return Ok(());
        }
        self.take_one((datagram, batch.spent), &envelope, is_ready)
    }

    #[inline]
    fn take_one(
        &mut self,
        datagram: (&[u8], Option<usize>),
        envelope: &Envelope,
        is_ready: bool,
    ) -> Result<()> {
        if is_ready {
            return self.state.route(datagram, envelope, &mut self.context);
        }
        self.context.backlog.push_back(datagram.0, envelope);
        Ok(())
    }

    /// Seals the blocks that are done.
    #[inline]
    pub(crate) fn end_batch(&mut self) {
        match &mut self.state {
            State::Running(stream) => stream.end_batch(&mut self.context),
            other => other
                .store()
                .into_iter()
                .for_each(|store| store.end_batch()),
        }
        if !self.context.retired.is_empty() {
            self.context.retired.retain_mut(|store| !store.is_unused());
        }
    }

    /// Fills the queue with slots.
    #[inline]
    pub(crate) fn post(&mut self, queue: &mut dyn SlotQueue) -> Result<()> {
        let waiting = self.context.backlog.len() as u64;
        let next = match &mut self.state {
            State::Running(stream) => stream
                .order
                .window()
                .map(|all| all.next_position() + waiting),
            _ => None,
        };
        if let Some(store) = self.state.store() {
            store.post(queue, next)?;
        }
        queue.commit()
    }

    /// Delivers early. `false` means that it has to be asked again when blocks have come back.
    pub(crate) fn flush(&mut self, flow: Flow, when_full: WhenFull) -> Result<bool> {
        loop {
            if self.catch_up(when_full)? == 0 {
                return Ok(false);
            } else if !self.has_backlog() {
                self.state.cut_survey_short(flow, &mut self.context);
            }
            match &mut self.state {
                _ if !self.context.backlog.is_empty() => continue,
                State::Running(stream) => stream.release_held(flow, &mut self.context),
                other => other.try_start(flow, &mut self.context)?,
            }
            self.state.follow_shape(&mut self.context)?;
            if !self.has_backlog() {
                break;
            }
        }
        match &mut self.state {
            State::Running(stream) => stream.flush(flow, &mut self.context),
            State::Starting(start) if flow == Flow::Ended => {
                start.dismiss_markers(&mut self.context)
            }
            _ => {}
        }
        if flow == Flow::Ended {
            self.has_ended = true;
            self.context.ledger.finish();
        }
        Ok(true)
    }

    /// Whether the positions asked for are all settled.
    #[inline]
    pub(crate) fn has_all_wanted(&self) -> bool {
        self.context.settings.limit.is_some()
            && !self.has_ended
            && matches!(&self.state, State::Running(stream) if stream.order.has_all_wanted())
    }

    #[inline]
    pub(crate) fn has_ready(&self) -> bool {
        matches!(&self.state, State::Running(stream) if stream.order.store().output.has_ready())
            || self
                .context
                .retired
                .iter()
                .any(|store| store.output.has_ready())
    }

    /// How many slots blocks may hold without stopping the stream.
    pub(crate) fn spare_slots(&self) -> usize {
        match &self.state {
            State::Running(stream) => stream.order.store().spare_slots,
            _ => 0,
        }
    }

    pub(crate) fn pop(&mut self) -> Option<BlockData> {
        let Context {
            retired, ledger, ..
        } = &mut self.context;
        let mut stores = retired.iter_mut().chain(self.state.store());
        stores.find_map(|store| store.output.pop(ledger))
    }

    pub(crate) fn report(&mut self) -> &mut Report {
        let (settings, ledger) = (&self.context.settings, &mut self.context.ledger);
        let of_keys = self
            .state
            .reader()
            .and_then(|reader| reader.keyer.warning());
        let stream = match &self.state {
            State::Running(stream) => Some(stream),
            _ => None,
        };
        let has_lost = ledger.gaps.lost > 0;
        if let Some(warning) = stream.and_then(|stream| stream.fill_warning(settings, has_lost)) {
            ledger.warn(warning);
        }
        let of_keys = of_keys.filter(|warning| !ledger.has_warned(warning));
        let report = ledger.report();
        report
            .warnings
            .extend(of_keys.map(|warning| warning.to_string()));
        report
            .warnings
            .extend(self.context.stranger_warning.clone());
        (self.context.legs).add_to(report, settings.asked_window(), self.has_ended);
        stream.inspect(|stream| stream.count_lost_by_leg(report));
        report
    }
}
