//! The loop that moves packets from a source to the placer.

mod messages;
mod team;
mod threads;
mod worker;

use std::time::{Duration, Instant, SystemTime};
use std::{hint, thread};

pub(super) use self::threads::{Threaded, Threads};
use super::messages::{Handler, not_by_packet};
use super::retransmissions::Retransmissions;
use super::stop::StopHandle;
use super::timer::{Look, Timer, Timing, Turn};
use crate::error::{Error, Result};
use crate::host::{Descriptors, wait_for_any};
use crate::memory::Slices;
use crate::place::{BlockData, Due, Flow, Placer, Report, WhenFull};
use crate::queue::{MOST_LENT, Peeked, Source};

/// Batches between two looks at the clock.
const BATCHES_PER_TURN: usize = 8;
/// How long after a packet we poll before we sleep.
const SPIN: Duration = Duration::from_micros(100);
/// How long a live stream waits for the consumer, if the card has dropped nothing meanwhile.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long a call without a time-out waits for a capture's consumer, which may be the caller.
const DEADLOCK: Duration = Duration::from_secs(10);
/// A prompt stream's block goes to the user first, and the clock is read in the next call.
const MOST_UNTIMED: u32 = 16;
const CONSUMER_POLL: Duration = Duration::from_micros(200);
/// How long a stopped source may take to give back its slots.
const DRAIN: Duration = Duration::from_secs(1);

/// A [`Pump`] of any source.
pub(super) trait Pumping: Send {
    fn recv(&mut self, timeout: Option<Duration>) -> Result<Option<BlockData>>;
    /// Gives `handle` a feed's next packet, if that can be done at once, and tells what it found.
    fn show_due(&mut self, _handle: Handler<'_>) -> Peeked<()> {
        Peeked::Unknown
    }
    /// As `recv` for a feed's next packet, which `handle` is given.
    fn recv_messages(&mut self, _timeout: Duration, _handle: Handler<'_>) -> Result<Option<()>> {
        Err(not_by_packet())
    }
    /// Adds the descriptors that become readable when `recv` has work, and tells how long to sleep
    /// on them at most.
    fn arm<'a>(&'a mut self, descriptors: &mut Descriptors<'a>) -> Result<Duration>;
    fn stop(&mut self);
    fn is_finished(&self) -> bool;
    fn report(&mut self) -> &mut Report;
    /// How many slots blocks may hold without stopping the stream.
    fn spare_slots(&self) -> usize {
        0
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Running,
    /// The source takes no more, and gives up what it has.
    Draining,
    /// The placer gives up what it has.
    Flushing,
    Finished,
}

pub(super) struct Pump<S> {
    source: S,
    placer: Placer,
    /// Room for those of one arrival.
    datagrams: Slices,
    timer: Timer,
    pub stop: StopHandle,
    pub resent: Retransmissions,
    /// Those that were known before the stream began.
    pub warnings: Vec<String>,
    phase: Phase,
    when_full: WhenFull,
    /// Given to the caller after the last block.
    failure: Option<Error>,
    /// It has failed, or was stopped with part of a capture unread.
    is_cut_short: bool,
    /// The start of the present phase.
    since: Instant,
    has_new_packets: bool,
    /// Blocks in a row that were handed over without a look at the clock.
    untimed: u32,
    /// The packet of a feed that its user may have before the placer does.
    due: Option<Due>,
    /// The key of one that the user has had, until its block is ready.
    shown: Option<u64>,
    /// After the last turn, unless that left work.
    last_look: Option<Look>,
    /// When the wait for the consumer began, and the card's drops then.
    blocked: Option<(Instant, Option<u64>)>,
    /// The card goes on counting for other programs after we have stopped.
    final_drops: Option<Option<u64>>,
}

impl<S: Source> Pump<S> {
    pub(super) fn new(source: S, mut placer: Placer, timing: Timing) -> Self {
        if S::IS_LIVE && source.recent_host_drops().is_some() {
            placer.expect_host_drops();
        }
        Self {
            source,
            placer,
            datagrams: Slices::new(MOST_LENT),
            timer: Timer::new(timing),
            stop: StopHandle::default(),
            resent: Retransmissions::new(),
            untimed: 0,
            warnings: Vec::new(),
            phase: Phase::Running,
            when_full: WhenFull::Wait,
            failure: None,
            is_cut_short: false,
            since: Instant::now(),
            has_new_packets: false,
            due: None,
            shown: None,
            last_look: None,
            blocked: None,
            final_drops: None,
        }
    }

    #[inline]
    fn batch(&mut self) -> Result<Turn> {
        let batch_len = self.source.batch_len();
        let mut left = batch_len;
        let turn = loop {
            let most = match self.placer.catch_up(self.when_full)? {
                0 => break Turn::Blocked,
                _ if left == 0 => break Turn::Busy,
                most => most.min(left),
            };
            self.source.order_legs(self.placer.leg_order());
            let mut datagrams = self.datagrams.list();
            let Some(arrival) = self.source.next(most, &mut datagrams)? else {
                break match self.placer.note_empty() || self.ends_a_wait() {
                    true => Turn::Busy,
                    false => Turn::Empty,
                };
            };
            left -= arrival.len(datagrams.len());
            self.placer.take(arrival, datagrams.finish())?;
            if self.placer.is_prompt() {
                left = 0;
            }
        };
        self.has_new_packets |= left < batch_len;
        self.placer.offer_host_drops(|| self.source.host_drops());
        self.placer.end_batch();
        if turn != Turn::Blocked {
            if let Some(queue) = self.source.slot_queue() {
                self.placer.post(queue)?;
            }
            self.source.plan(&mut self.placer);
            self.source.refill()?;
        }
        Ok(turn)
    }

    /// Whether packets that have waited for the other queues are to be looked at, as those are empty.
    #[inline]
    fn ends_a_wait(&mut self) -> bool {
        let emptied_at = (self.placer.last_ticket()).and_then(|last| self.source.emptied_at(last));
        emptied_at.is_some_and(|ticket| self.placer.note_emptied(ticket))
    }

    #[inline]
    fn turn(&mut self) -> Result<Turn> {
        if self.phase == Phase::Flushing {
            if !self.placer.flush(Flow::Ended, self.when_full)? {
                return Ok(Turn::Blocked);
            }
            self.phase = Phase::Finished;
            return Ok(Turn::Busy);
        }
        self.source.begin_turn();
        for nth in 0..BATCHES_PER_TURN {
            // Once a turn is enough to notice a silence.
            if (S::IS_LIVE && nth == 0) || self.placer.needs_time() {
                let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                self.placer.set_time(now.as_nanos() as u64);
            }
            let turn = self.batch()?;
            if self.placer.has_all_wanted() {
                self.stop();
            }
            if turn != Turn::Busy || self.placer.has_ready() || self.placer.is_by_packet() {
                return Ok(turn);
            }
        }
        Ok(Turn::Busy)
    }

    /// Acts on what is due, and returns the time until more is.
    #[inline]
    fn keep_time(&mut self, mut turn: Turn, now: Instant) -> Result<Duration> {
        let mut look = Look::at(now);
        // Packets may be waiting behind a blocked consumer, so that is no silence.
        if std::mem::take(&mut self.has_new_packets) || turn == Turn::Blocked {
            self.timer.note_packets(now);
        } else if turn == Turn::Empty && !self.source.confirms_silence() {
            turn = Turn::Busy;
        }
        if self.phase >= Phase::Flushing {
            // Nothing is left to time.
        } else if self.source.has_ended() {
            self.enter(Phase::Flushing);
        } else if self.phase == Phase::Draining {
            let since = self.timer.silent_since(turn).max(Some(self.since));
            if turn == Turn::Empty && look.is_due(since, Some(DRAIN)) {
                self.enter(Phase::Flushing);
            }
        } else if self.timer.is_over(&mut look, self.since, turn)
            || (S::IS_LIVE
                && turn == Turn::Empty
                && look.is_due(Some(look.now), self.placer.until_stop()))
        {
            self.stop();
        } else if S::IS_LIVE {
            (self.timer).flush_due((&mut look, turn), &mut self.placer, self.when_full)?;
        }
        Ok(match self.phase >= Phase::Flushing {
            true => Duration::ZERO,
            false => look.until_due,
        })
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.since = Instant::now();
        if !S::IS_IN_KERNEL {
            (self.final_drops).get_or_insert_with(|| self.source.host_drops());
        }
    }

    /// Waiting loses nothing while the ring, or a network with flow control, holds the packets.
    /// Once it does lose them, they are better taken and counted as overrun.
    fn review_wait(&mut self, now: Instant) -> Duration {
        let drops = self.source.recent_host_drops();
        let (since, drops_then) = *self.blocked.get_or_insert((now, drops));
        if S::IS_LIVE && (now - since >= PATIENCE || drops != drops_then) {
            self.when_full = WhenFull::Discard;
        }
        now - since
    }

    /// What was received before a failure is still delivered, if the placer itself can go on.
    #[cold]
    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.is_cut_short = true;
        self.enter(match self.phase {
            Phase::Running | Phase::Draining => Phase::Flushing,
            Phase::Flushing | Phase::Finished => Phase::Finished,
        });
    }

    /// One turn, and any wait after it. `false` if the time is up.
    #[inline]
    fn work(&mut self, called: &mut Option<Instant>, timeout: Option<Duration>) -> Result<bool> {
        if self.stop.is_stopped() {
            self.stop();
        }
        if self.resent.has_any() && self.phase < Phase::Flushing && self.shown.is_none() {
            (self.resent.take().iter()).for_each(|datagram| self.placer.take_resent(datagram));
            self.has_new_packets = true;
        }
        let turn = self.turn()?;
        if self.placer.is_prompt()
            && (self.placer.has_ready() || (turn == Turn::Busy && self.placer.is_by_packet()))
            && self.untimed < MOST_UNTIMED
        {
            (self.untimed, self.last_look, self.blocked) = (self.untimed + 1, None, None);
            return Ok(true);
        }
        self.untimed = 0;
        let now = Instant::now();
        let until_due = self.keep_time(turn, now)?;
        self.last_look = (turn != Turn::Busy).then_some(Look { now, until_due });
        if turn != Turn::Blocked || self.placer.has_ready() {
            self.blocked = None;
        }
        if self.placer.has_ready() || self.phase == Phase::Finished {
            return Ok(true);
        }
        let waited_for_consumer = (turn == Turn::Blocked).then(|| self.review_wait(now));
        let spent = now - *called.get_or_insert(now);
        let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(spent));
        match waited_for_consumer {
            _ if left.is_zero() => return Ok(false),
            Some(waited) if timeout.is_none() && waited.min(spent) >= DEADLOCK => return Ok(false),
            Some(_) => thread::sleep(CONSUMER_POLL.min(left)),
            None if turn == Turn::Busy || until_due.is_zero() => {}
            None if self.timer.timing.is_busy => hint::spin_loop(),
            None if !S::IS_IN_KERNEL
                && (self.timer.last_packet).is_some_and(|last| now - last < SPIN) =>
            {
                hint::spin_loop()
            }
            None => {
                let mut descriptors = Descriptors::new();
                if self.arm_all(&mut descriptors)? {
                    wait_for_any(&descriptors, until_due.min(left));
                }
            }
        }
        Ok(true)
    }

    /// `false` if there is work already.
    fn arm_all<'a>(&'a mut self, descriptors: &mut Descriptors<'a>) -> Result<bool> {
        if self.phase == Phase::Running {
            let Some(stop) = self.stop.arm()? else {
                return Ok(false);
            };
            descriptors.push(stop);
        }
        descriptors.extend(self.resent.descriptor());
        self.source.arm(descriptors)
    }
}

impl<S: Source> Pumping for Pump<S> {
    fn recv(&mut self, timeout: Option<Duration>) -> Result<Option<BlockData>> {
        let mut called = None;
        self.due = None;
        loop {
            if self.placer.has_ready() {
                self.timer.note_block();
                return Ok(self.placer.pop());
            }
            if self.phase == Phase::Finished {
                return self.failure.take().map_or(Ok(None), Err);
            }
            match self.work(&mut called, timeout) {
                Ok(true) => {}
                Ok(false) if timeout.is_some() => return Ok(None),
                Ok(false) => {
                    return Err(Error::invalid(
                        "the capture cannot be read on, as all the receiver's blocks have been \
                         held for ten seconds; drop some and call again, or give it more memory",
                    ));
                }
                Err(error) => self.fail(error),
            }
        }
    }

    #[inline(never)]
    fn show_due(&mut self, handle: Handler<'_>) -> Peeked<()> {
        self.show_and_place(handle)
    }

    fn recv_messages(&mut self, timeout: Duration, handle: Handler<'_>) -> Result<Option<()>> {
        self.wait_for_messages(timeout, handle)
    }

    fn arm<'a>(&'a mut self, descriptors: &mut Descriptors<'a>) -> Result<Duration> {
        let is_idle = !self.placer.has_ready() && self.phase != Phase::Finished;
        let Some(Look { now, until_due }) = self.last_look.filter(|_| is_idle) else {
            return Ok(Duration::ZERO);
        };
        Ok(match until_due {
            _ if self.blocked.is_some() => CONSUMER_POLL,
            // A failure to arm shows again in `recv`, after the blocks that came before it.
            _ if !self.arm_all(descriptors).unwrap_or(false) => Duration::ZERO,
            Duration::MAX => Duration::MAX,
            _ => until_due.saturating_sub(now.elapsed()),
        })
    }

    fn stop(&mut self) {
        (self.last_look, self.due) = (None, None);
        if self.phase == Phase::Running {
            self.is_cut_short = !S::IS_LIVE && !self.source.has_ended();
            let stopped = self.source.stop();
            self.enter(Phase::Draining);
            if let Err(error) = stopped {
                (self.failure, self.is_cut_short) = (Some(error), true);
            }
        }
    }

    fn is_finished(&self) -> bool {
        self.phase == Phase::Finished && !self.placer.has_ready() && self.failure.is_none()
    }

    fn spare_slots(&self) -> usize {
        self.placer.spare_slots()
    }

    fn report(&mut self) -> &mut Report {
        let is_complete = self.is_finished() && !self.is_cut_short && !self.source.is_cut_short();
        let report = self.placer.report();
        report.complete = is_complete;
        self.source.name().clone_into(&mut report.backend);
        report.host_drops = self
            .final_drops
            .unwrap_or_else(|| self.source.recent_host_drops());
        report.warnings.extend_from_slice(&self.warnings);
        report.warnings.extend(self.source.warnings());
        report
    }
}

#[cfg(test)]
mod tests;
