//! Taking a stream from several legs.
//!
//! The main leg's packets are placed as they come. A backup's wait until the main leg has passed
//! their keys, and are then either duplicates or fill its holes. A leg that jumps waits until the
//! backlog of the others has been read, or the window would leave that behind.

use arrayvec::ArrayVec;

use super::Placer;
use crate::error::Result;
use crate::place::packet::{Flow, LentBatch, Times};
use crate::place::state::State;
use crate::place::stream::{Wait, most_held};
use crate::place::waiting::Early;
use crate::queue::{LegOrder, Lent, MOST_LENT, Origin};

impl Placer {
    #[inline]
    pub(crate) fn leg_order(&self) -> LegOrder {
        self.context.waiting.order
    }

    /// The source has nothing. Tells whether [`Self::catch_up`] has more to do all the same.
    #[inline]
    pub(crate) fn note_empty(&mut self) -> bool {
        let waiting = &mut self.context.waiting;
        if waiting.has_jump {
            (waiting.are_others_empty, waiting.needs_look) = (true, true);
        }
        waiting.needs_look || self.has_backlog()
    }

    #[inline]
    pub(super) fn begin_arrival(&mut self, leg: u8, packets: usize) {
        let waiting = &mut self.context.waiting;
        self.context.legs.note_received(leg, packets);
        waiting.is_main_absent &= leg != 0;
        // Legs may have clocks of their own, so a silence has to be one on this leg too.
        let own = self.leg_times[usize::from(leg)];
        self.time_before = self.last_time;
        self.last_time = if own == 0 { 0 } else { own.max(self.last_time) };
        waiting.are_others_empty = waiting.order.ahead >> leg & 1 == 1;
        if let State::Running(stream) = &mut self.state {
            stream.begin_arrival(leg);
        }
    }

    #[inline]
    pub(super) fn end_arrival(&mut self, leg: u8) {
        let waiting = &mut self.context.waiting;
        waiting.needs_look = waiting.legs != 0;
        self.leg_times[usize::from(leg)] = self.last_time;
        self.context.legs.note_time(leg, self.last_time);
        // The packet that goes first has to show the silence before it.
        if waiting.has(leg) {
            self.last_time = self.time_before;
        }
        let has_led = match &mut self.state {
            State::Running(stream) => stream.end_arrival(leg, &self.context.settings),
            // Until there is a count, the legs take turns.
            _ => true,
        };
        if has_led {
            waiting.order.leading = leg;
        }
    }

    /// Takes the leading datagrams that need not be read, and tells how many.
    #[inline]
    pub(super) fn take_runs_of_leg(
        &mut self,
        batch: &LentBatch<'_>,
        lent: &Lent<'_>,
    ) -> Option<usize> {
        let (State::Running(stream), context) = (&mut self.state, &mut self.context) else {
            return None;
        };
        let leg = lent.leg;
        stream.enter_leg(leg);
        if leg == 0 || !context.waiting.has(leg) {
            if !stream.waits_for_main(leg, context)
                && !stream.distrusts(leg)
                && let Some(taken) = stream.take_lent_runs(batch, &mut context.ledger)
            {
                return Some(taken);
            }
            let repeats = stream.take_repeats(leg, batch, &mut context.ledger);
            if repeats.is_some() || !stream.is_expected_early(leg, context) {
                return repeats;
            }
        }
        let (received, mut kept) = (context.legs.received_on_main(), 0);
        for (index, datagram) in (batch.skipped..).zip(batch.datagrams) {
            let (Origin::Frame(whole), Some(frame)) =
                (lent.origins.origin(index), lent.origins.keep(index))
            else {
                break;
            };
            let start = datagram.as_ptr().addr() - whole.as_ptr().addr();
            let early = Early::InPlace {
                frame,
                datagram: start..start + datagram.len(),
                time: batch.times.at(kept),
            };
            context.waiting.push(leg, early, received);
            kept += 1;
        }
        (kept > 0).then_some(kept)
    }

    /// Lets one packet or one run go that has waited. `false` if none can.
    #[inline(never)]
    pub(super) fn work_off_legs(&mut self) -> Result<bool> {
        let (mut legs, mut lowest_jump) = (self.context.waiting.legs, None);
        while legs != 0 {
            let leg = legs.trailing_zeros() as u8;
            legs &= legs - 1;
            if self.drop_repeats(leg) {
                return Ok(true);
            }
            match self.wait_of_first(leg) {
                Wait::None => return self.route_first(leg).map(|()| true),
                Wait::ForMain => {}
                Wait::ForBacklog(by) => {
                    lowest_jump = Some(lowest_jump.map_or((by, leg), |low| (by, leg).min(low)));
                }
            }
        }
        let waiting = &mut self.context.waiting;
        let next = lowest_jump.filter(|_| waiting.are_others_empty);
        (waiting.has_jump, waiting.are_others_empty) = (lowest_jump.is_some(), false);
        waiting.needs_look = false;
        next.inspect(|&(_, leg)| waiting.clear(leg));
        Ok(next.is_some())
    }

    fn drop_repeats(&mut self, leg: u8) -> bool {
        let (State::Running(stream), context) = (&mut self.state, &mut self.context) else {
            return false;
        };
        let most = stream.most_repeats(leg, &context.ledger).min(MOST_LENT);
        let waiting = &context.waiting;
        let whole = waiting
            .iter(leg)
            .take(most)
            .take_while(|one| one.is_whole());
        let datagrams: ArrayVec<_, MOST_LENT> = whole.map(Early::datagram).collect();
        let batch = LentBatch {
            datagrams: &datagrams,
            times: Times::all(0),
            ends: &|index| waiting.iter(leg).nth(index)?.ends(self.wanted_ends),
            skipped: 0,
            spent: None,
            are_packed: false,
        };
        let repeats = stream.take_repeats(leg, &batch, &mut context.ledger);
        drop(datagrams);
        for _ in 0..repeats.unwrap_or(0) {
            let early = context.waiting.pop(leg);
            early
                .into_iter()
                .for_each(|early| context.waiting.recycle(early));
        }
        repeats.is_some()
    }

    fn wait_of_first(&mut self, leg: u8) -> Wait {
        let (State::Running(stream), context) = (&mut self.state, &mut self.context) else {
            return Wait::None;
        };
        let (waiting, most) = (&context.waiting, most_held(context));
        let window = (stream.reader.keyer.window * stream.reader.grid.width()) as usize;
        let is_full = waiting.len(leg) > window.min(most);
        if waiting.is_cleared(leg) || waiting.len(leg) > most {
            return Wait::None;
        } else if !is_full && stream.is_expected_early(leg, context) {
            return Wait::ForMain;
        }
        let mut look = |early: Option<&Early>| {
            let envelope = early?.envelope(leg, self.wanted_ends);
            let prefix = envelope.prefix(early?.datagram());
            let packet = stream.reader.packet(prefix, &envelope).ok()?;
            Some((
                stream.wait_of(&packet, leg, context),
                stream.is_near(&packet.id, leg),
            ))
        };
        let Some((wait, is_near)) = look(waiting.iter(leg).next()) else {
            return Wait::None;
        };
        // A stray must not hold up the packets behind it.
        if !is_near && look(waiting.iter(leg).next_back()).is_some_and(|(_, is_near)| is_near) {
            return Wait::None;
        }
        match wait {
            Wait::ForMain if is_full && self.has_main_been_silent(leg) => {
                self.give_up_on_main();
                Wait::None
            }
            // The main leg is on its way to this key, and may show that the backup has other data.
            Wait::ForMain if is_full && (!is_near || self.has_agreed(leg)) => Wait::None,
            wait => wait,
        }
    }

    fn has_agreed(&self, leg: u8) -> bool {
        matches!(&self.state, State::Running(stream) if stream.has_agreed(leg))
    }

    fn has_main_been_silent(&self, leg: u8) -> bool {
        (self.context.waiting).has_outlasted_main(leg, self.context.legs.received_on_main())
    }

    fn give_up_on_main(&mut self) {
        let waiting = &mut self.context.waiting;
        (waiting.is_main_absent, waiting.needs_look) = (true, true);
    }

    fn route_first(&mut self, leg: u8) -> Result<()> {
        let Some(early) = self.context.waiting.pop(leg) else {
            return Ok(());
        };
        let mut envelope = early.envelope(leg, self.wanted_ends);
        envelope.has_waited = true;
        let outcome = (self.state).take_waited(early.datagram(), &envelope, &mut self.context);
        self.context.waiting.recycle(early);
        outcome
    }

    /// Ends the waits that a flush has to. Tells whether there is one.
    pub(super) fn release_legs(&mut self, flow: Flow) -> bool {
        let waiting = &self.context.waiting;
        let mut legs = (1..self.context.legs.count() as u8).filter(|&leg| waiting.has(leg));
        let is_over = match flow {
            Flow::Running => {
                !waiting.is_main_absent && legs.any(|leg| self.has_main_been_silent(leg))
            }
            // A main leg that is only slow must not give way to a backup that may have other data.
            Flow::Due => {
                let is_unheard = self.context.legs.received_on_main() == 0;
                waiting.legs != 0 && (is_unheard || legs.all(|leg| self.has_agreed(leg)))
            }
            _ => waiting.legs != 0,
        };
        if is_over {
            self.give_up_on_main();
            self.context.waiting.are_others_empty = flow != Flow::Running;
        }
        is_over
    }
}
