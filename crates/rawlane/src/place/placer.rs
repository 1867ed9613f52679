//! The placer: it takes what a source has, and gives blocks and a report.

mod by_packet;
mod legs;
mod queues;
mod timed;

pub(crate) use self::queues::Progress;
use super::account::{
    Aside, ControlHook, GapEventHook, GapHook, Ledger, Legs, Refusal, Report, SegmentStart, Tap,
    TapHook, Warning,
};
use super::astray::Astray;
use super::backlog::Backlog;
use super::context::Context;
use super::early::Early;
use super::host_drops::HostDrops;
use super::packet::{Envelope, Flow, LentBatch, Times};
use super::queues::Queues;
use super::roster::Roster;
use super::settings::Settings;
use super::state::State;
use super::store::{BlockData, Store};
use super::waiting::Waiting;
use crate::error::Result;
use crate::format::WantedEnds;
use crate::memory::{Exclusive, Lease};
use crate::queue::{Addresses, Arrival, Lent, MOST_LENT, Origin, QueueGeometry, SlotQueue};
use crate::wire::{Framing, ethernet};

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
    wanted_ends: Option<WantedEnds>,
    /// The most packets that an arrival may have.
    most_at_once: usize,
    arrivals: u64,
    /// When the present batch came, in nanoseconds since 1970, if anything needs that.
    now: u64,
    /// When the last packet came.
    last_time: u64,
    /// Likewise by leg, and before the present arrival.
    leg_times: Vec<u64>,
    time_before: u64,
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
        let is_steered = settings.has_source_queues && queue.depth > 0;
        let ledger = Ledger::new(&settings.layout, settings.scan, settings.limit);
        let mut context = Context {
            steering: is_steered.then(Box::default),
            queues: Queues::default(),
            settings,
            queue,
            registered,
            ledger,
            legs: Legs::default(),
            backlog: Backlog::new(queue.max_datagram)?,
            waiting: Waiting::default(),
            reads_each: false,
            lists_sources: false,
            stranger_warning: None,
            roster: Roster::default(),
            astray: Astray::default(),
            early: Early::default(),
            next_segment: SegmentStart::default(),
            floor: None,
            host_drops: HostDrops::default(),
            retired: Vec::new(),
            short_shapes: 0,
            frame_step: None,
            counts_begun: 0,
            trial: None,
        };
        Ok(Self {
            state: State::new(&mut context)?,
            wanted_ends: context.settings.layout.wanted_ends(),
            context,
            tap: None,
            most_at_once: MOST_LENT,
            arrivals: 0,
            now: 0,
            last_time: 0,
            leg_times: Vec::new(),
            time_before: 0,
            has_ended: false,
        })
    }

    /// Before the first packet: the legs' names if there are several, and the user's functions.
    pub(crate) fn connect(
        &mut self,
        legs: Vec<String>,
        (tap, aside): (Option<TapHook>, Option<TapHook>),
        (gap, events): (Option<GapHook>, Option<GapEventHook>),
    ) {
        let settings = &self.context.settings;
        let window = settings.window(settings.key_range(), 1) as usize;
        self.most_at_once = match (&tap, legs.len()) {
            (Some(_), _) => 1,
            (None, 0) => MOST_LENT,
            // One leg's arrival must leave the others most of the window.
            (None, _) => (window / 8).clamp(1, MOST_LENT),
        };
        self.context.reads_each = tap.is_some();
        self.context.waiting = Waiting::new(legs.len(), window.min(4096) + 2 * MOST_LENT);
        self.leg_times = vec![0; legs.len()];
        self.context.legs = Legs::new(legs);
        self.context.ledger.gaps.hook = gap;
        self.context.ledger.gaps.tell_events_to(events);
        self.tap = tap.map(Tap::new);
        let destination = self.context.settings.destination;
        self.context.ledger.aside = aside.map(|hook| Aside::new(hook, destination));
    }

    pub(crate) fn on_control(&mut self, hook: Option<ControlHook>) {
        self.context.ledger.control = hook;
    }

    /// How long a live stream that is to stop at a time may yet bring packets.
    #[inline]
    pub(crate) fn until_stop(&mut self) -> Option<std::time::Duration> {
        (self.context.ledger.scan.until_stop(self.now)).map(std::time::Duration::from_nanos)
    }

    #[inline]
    pub(crate) fn needs_time(&self) -> bool {
        self.context.settings.has_times || self.tap.is_some()
    }

    pub(crate) fn set_time(&mut self, nanoseconds: u64) {
        self.now = nanoseconds;
    }

    /// The source counts the packets that this host drops.
    pub(crate) fn expect_host_drops(&mut self) {
        self.context.host_drops.are_counted = true;
    }

    /// Tells it of those, if a jump waits for that.
    #[inline]
    pub(crate) fn offer_host_drops(&mut self, count: impl FnOnce() -> Option<u64>) {
        let drops = &mut self.context.host_drops;
        if drops.are_wanted {
            (drops.count, drops.are_wanted) = (Some(count().unwrap_or(0)), false);
        }
    }

    /// Deals with the packets left over from before, and tells how many the next arrival may have.
    /// That is none while it waits for the consumer to give back a block.
    #[inline]
    pub(crate) fn catch_up(&mut self, when_full: WhenFull) -> Result<usize> {
        let is_clear = self.context.backlog.is_empty() && !self.context.waiting.needs_look;
        match is_clear && self.state.has_room() {
            true => Ok(self.most_at_once),
            false => self.work_off_backlog(when_full),
        }
    }

    /// Whether the next packet of the backlog is sure to find room.
    fn has_room(&mut self) -> bool {
        self.context.retired.len() <= MOST_RETIRED && self.state.has_room()
    }

    /// How many more packets it can take.
    #[cold]
    fn work_off_backlog(&mut self, when_full: WhenFull) -> Result<usize> {
        for routed in 0.. {
            if !self.has_room() {
                self.end_batch();
                // Blocks that the consumer has not even been offered are no reason to discard.
                if !self.has_room() && (when_full == WhenFull::Wait || self.has_ready()) {
                    return Ok(0);
                }
            }
            if self.context.waiting.needs_look
                && !self.context.backlog.next_has_waited()
                && self.work_off_legs()?
            {
                continue;
            }
            let context = &mut self.context;
            if routed >= BACKLOG_PER_ARRIVAL && context.backlog.is_long() {
                break;
            }
            let Some(held) = context.backlog.pop() else {
                break;
            };
            if let State::Running(stream) = &mut self.state {
                stream.begin_arrival(held.envelope.leg);
            }
            let outcome = self.state.take_held(&held, context);
            if let State::Running(stream) = &mut self.state {
                stream.watch_time(held.envelope.time, context);
            }
            context.waiting.needs_look = context.waiting.legs != 0;
            context.backlog.recycle(held.bytes);
            outcome?;
        }
        Ok(match !self.has_backlog() && self.has_room() {
            true => self.most_at_once,
            false => 1,
        })
    }

    /// Whether [`Self::catch_up`] has more to do without a new arrival.
    #[inline]
    pub(crate) fn has_backlog(&self) -> bool {
        !self.context.backlog.is_empty()
    }

    /// Takes all of an arrival. What cannot be looked at yet is copied to the backlog.
    #[inline]
    pub(crate) fn take(&mut self, arrival: Arrival<'_>, datagrams: &[&[u8]]) -> Result<()> {
        let of_leg = match &arrival {
            _ if !self.context.legs.are_several() => None,
            Arrival::Landed(lease, _) => Some((0, lease.len())),
            Arrival::Lent(lent) => Some((lent.leg, datagrams.len())),
            _ => None,
        };
        of_leg.inspect(|&(leg, packets)| self.begin_arrival(leg, packets));
        let outcome = match arrival {
            Arrival::Landed(lease, times) => self.take_landed(lease, times, None),
            Arrival::Lent(lent) => self.take_lent(lent, datagrams, 0),
            Arrival::Nothing(defect, spent) => {
                self.take_back(spent);
                defect.inspect(|&defect| self.context.ledger.refuse(defect.into()));
                Ok(())
            }
        };
        of_leg.inspect(|&(leg, _)| self.end_arrival(leg));
        outcome
    }

    /// Gives its first slot, if that is of the present store.
    #[inline]
    fn take_back(&mut self, spent: Option<Lease>) -> Option<usize> {
        let spent = spent?;
        let is_current = self.state.store().is_some_and(|all| all.has_lent(&spent));
        let slot = spent.first_slot();
        self.lender(&spent)?.take_back(spent);
        is_current.then_some(slot)
    }

    #[inline]
    fn lender(&mut self, lease: &Lease) -> Option<&mut Store> {
        let mut stores = (self.state.store().into_iter()).chain(&mut self.context.retired);
        stores.find(|store| store.has_lent(lease))
    }

    /// Whether the next packet of an arrival can be looked at now. If there was no room even for
    /// the first, the caller has chosen to discard.
    #[inline]
    fn is_ready(&mut self, had_room: bool) -> bool {
        !self.has_backlog() && (!had_room || self.state.has_room())
    }

    /// `addresses` are those of all its packets, if their slots have no network headers.
    #[inline]
    fn take_landed(
        &mut self,
        mut lease: Lease,
        each: &[u64],
        addresses: Option<Addresses>,
    ) -> Result<()> {
        let (now, had_room) = (self.now, self.state.has_room());
        let mut times = Times { each, now };
        let mut outcome = Ok(());
        while lease.len() > 0 {
            let is_ready = self.is_ready(had_room);
            let taken = match &mut self.state {
                State::Running(stream) if is_ready => {
                    stream.take_landed_run(&mut lease, times, &mut self.context.ledger)
                }
                _ => None,
            };
            if taken.is_none() {
                let first = (lease.take_front(1), times.at(0));
                outcome = outcome.and(self.take_first_landed(first, addresses, is_ready));
            }
            self.last_time = times.at(taken.unwrap_or(1) - 1);
            times = times.after(taken.unwrap_or(1));
            self.arrivals += taken.unwrap_or(0) as u64;
        }
        outcome
    }

    /// Reads a landed packet in full, where it lies or else put together again as any datagram.
    #[inline(never)]
    fn take_first_landed(
        &mut self,
        (lease, time): (Lease, u64),
        addresses: Option<Addresses>,
        is_ready: bool,
    ) -> Result<()> {
        let (slot, since_last) = (lease.first_slot(), since(self.last_time, time));
        let retired = (self.context.retired.iter()).position(|store| store.has_lent(&lease));
        let spent = self.take_back(Some(lease));
        let mut envelope = Envelope {
            time,
            since_last,
            number: self.arrivals,
            ..Envelope::default()
        };
        if spent.is_some() && is_ready && self.wanted_ends.is_none() {
            if let State::Starting(_) = self.state {
                (self.state).start_in_place(slot, &envelope, &mut self.context)?;
            }
            if let State::Running(stream) = &mut self.state
                && stream.take_landed(slot, &envelope, &mut self.context)
            {
                self.arrivals += 1;
                return Ok(());
            }
        }
        let mut frame = self.context.backlog.buffer();
        let store = match retired {
            Some(index) => self.context.retired.get_mut(index),
            None => self.state.store(),
        };
        let start = store.map_or(0, |store| store.join(slot, &mut frame));
        let parsed = || Origin::Frame(&frame).addresses();
        // A socket's slots have no network headers, and any bytes pass for a raw frame's.
        let is_raw = (self.context.settings.destination).is_some_and(|to| to.udp().is_none());
        let is_sound = |(_, to): &Addresses| is_raw || to.udp().is_some();
        if is_raw {
            envelope.tag = ethernet::tag(&frame[..start]);
        }
        envelope.addresses = addresses.or_else(|| parsed().filter(is_sound));
        envelope.ends =
            (self.wanted_ends.zip(envelope.addresses)).map(|(wanted, both)| wanted.of(both));
        self.arrivals += u64::from(self.context.settings.numbers(&frame[start..], &envelope));
        let outcome = self.take_one((&frame[start..], spent), &envelope, is_ready);
        self.context.backlog.recycle(frame);
        outcome
    }

    /// The first datagrams may have been `taken` already.
    #[inline]
    fn take_lent(&mut self, mut lent: Lent<'_>, datagrams: &[&[u8]], taken: usize) -> Result<()> {
        let (each, now, had_room) = (lent.times, self.now, self.state.has_room());
        let (origins, wanted) = (lent.origins, self.wanted_ends);
        let mut batch = LentBatch {
            datagrams,
            times: Times { each, now },
            ends: &move |index| Some(wanted?.of(origins.origin(index).addresses()?)),
            skipped: 0,
            spent: self.take_back(lent.spent.take()),
            are_packed: lent.are_packed,
        };
        let mut outcome = Ok(());
        batch.skip(taken);
        while !batch.datagrams.is_empty() {
            let is_ready = self.is_ready(had_room);
            let taken = match &mut self.state {
                _ if !is_ready || lent.missing > 0 => None,
                State::Running(stream) if !self.context.legs.are_several() => {
                    stream.take_lent_runs(&batch, &mut self.context.ledger)
                }
                _ if self.tap.is_none() => self.take_runs_of_leg(&batch, &lent),
                _ => None,
            };
            if taken.is_none() {
                // The attempt at a run may have opened a block, and so used up the room.
                let is_ready = is_ready && self.is_ready(had_room);
                outcome = outcome.and(self.take_first_lent(&batch, &lent, is_ready));
            }
            self.last_time = batch.times.at(taken.unwrap_or(1) - 1);
            batch.skip(taken.unwrap_or(1));
            self.arrivals += taken.unwrap_or(0) as u64;
        }
        self.sample(origins, datagrams);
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
        self.context.ledger.gaps.lost_time.is_untimed = !has_own_time;
        let mut envelope = Envelope {
            missing: lent.missing,
            ends: self.wanted_ends.and_then(|_| batch.ends(0)),
            addresses: origin().addresses(),
            time: batch.times.at(0),
            since_last: since(self.last_time, batch.times.at(0)) * u64::from(has_own_time),
            number: self.arrivals,
            leg: lent.leg,
            ..Envelope::default()
        };
        // A capture's stream may have been chosen by the capture.
        let is_raw = match self.context.settings.destination {
            Some(destination) => destination.udp().is_none(),
            None => matches!(origin(), Origin::RawFrame(_)),
        };
        if is_raw {
            self.look_at_raw_frame(origin(), datagram, &mut envelope);
        }
        self.arrivals += u64::from(self.context.settings.numbers(datagram, &envelope));
        if let Some(tap) = &mut self.tap
            && !tap.show(datagram, origin(), &envelope)
        {
            self.context.ledger.refuse(Refusal::Overrun);
            return Ok(());
        }
        self.take_one((datagram, batch.spent), &envelope, is_ready)
    }

    /// Notes its VLAN tag, and warns of what may be padding.
    #[inline(never)]
    fn look_at_raw_frame(&mut self, origin: Origin<'_>, datagram: &[u8], envelope: &mut Envelope) {
        let (Origin::Frame(frame) | Origin::RawFrame(frame)) = origin else {
            return;
        };
        envelope.tag = ethernet::tag(frame);
        let layout = &self.context.settings.layout;
        if ethernet::looks_padded(frame, datagram)
            && !layout.has_len_field()
            && layout.stated_datagram_len() != Some(datagram.len())
            && self.tap.is_none()
        {
            self.context.ledger.warn(Warning::MayBePadding);
        }
        // Until a stream has started, its frames show whether slots need room for a tag.
        let may_reopen = !self.is_running() && self.context.settings.backing.is_replaceable();
        if matches!(origin, Origin::Frame(_))
            && envelope.leg == 0
            && (may_reopen || self.state.store().is_none())
            && self.context.queue.depth > 0
        {
            let is_tagged = ethernet::header_len(frame) > Some(ethernet::HEADER_LEN);
            self.context.queue.framing_len = Framing::raw(is_tagged).len();
        }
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
            State::Running(stream) => stream.end_batch(self.last_time, &mut self.context),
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
        // Packets that a start sends back have not waited for another leg yet.
        let may_release = self.is_running() || flow == Flow::Ended;
        loop {
            if self.catch_up(when_full)? == 0 {
                return Ok(false);
            } else if !self.has_backlog() && may_release && self.release_legs(flow) {
                continue;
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
        if matches!(flow, Flow::Idle | Flow::Ended) {
            let context = &mut self.context;
            (context.early).end(&mut context.ledger, &mut context.backlog);
        }
        match &mut self.state {
            State::Running(stream) => stream.flush(flow, &mut self.context),
            State::Starting(start) if flow == Flow::Ended => {
                start.dismiss_markers(&mut self.context)
            }
            _ => {}
        }
        if flow == Flow::Ended {
            if let (State::Running(stream), false) = (&self.state, self.has_ended) {
                stream.order.end_scan(&mut self.context.ledger);
            }
            self.has_ended = true;
            self.context.ledger.finish();
        }
        Ok(true)
    }

    /// Whether the positions asked for are all settled.
    #[inline]
    pub(crate) fn has_all_wanted(&self) -> bool {
        (self.context.settings.limit.is_some() || self.context.settings.scan.is_pending())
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
        if let State::Running(stream) = &mut self.state
            && self.context.legs.are_several()
        {
            stream.note_runs();
        }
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
        let (legs, times) = (&self.context.legs, &self.leg_times);
        let latest = times.iter().copied().max().unwrap_or(0);
        let is_down = |leg: usize| legs.is_down(leg, latest);
        legs.add_to(report, (settings.asked_window(), self.has_ended), is_down);
        stream.inspect(|stream| stream.count_lost_by_leg(report, is_down));
        legs.add_resent_to(report);
        report
    }
}
