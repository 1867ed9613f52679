//! The loop that moves packets from a source to the placer, and all that depends on the clock.

use std::time::{Duration, Instant, SystemTime};
use std::{hint, thread};

use crate::error::{Error, Result};
use crate::memory::Slices;
use crate::place::{BlockData, Flow, Placer, Report, WhenFull};
use crate::queue::{Arrival, MOST_LENT, Source};

/// Batches between two looks at the clock.
const BATCHES_PER_TURN: usize = 8;
/// How long after a packet we poll before we sleep.
const SPIN: Duration = Duration::from_micros(100);
/// How long a live stream waits for the consumer, if the card has dropped nothing meanwhile.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long a call without a time-out waits for a capture's consumer, which may be the caller.
const DEADLOCK: Duration = Duration::from_secs(10);
const CONSUMER_POLL: Duration = Duration::from_micros(200);
/// How many times `flush_after` a silence must last before holes are given up.
const IDLE_FACTOR: u32 = 4;
/// How long a stopped source may take to give back its slots.
const DRAIN: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub(super) struct Timing {
    pub flush_after: Duration,
    pub duration: Option<Duration>,
    pub idle_timeout: Option<Duration>,
}

/// A [`Pump`] of any source.
pub(super) trait Pumping: Send {
    fn recv(&mut self, timeout: Option<Duration>) -> Result<Option<BlockData>>;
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

/// Why a turn ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Turn {
    Busy,
    Empty,
    /// The consumer holds all the blocks.
    Blocked,
}

pub(super) struct Pump<S> {
    source: S,
    placer: Placer,
    /// Room for those of one arrival.
    datagrams: Slices,
    timing: Timing,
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
    last_packet: Option<Instant>,
    /// When the oldest packet came that no delivery or flush has followed.
    undelivered_since: Option<Instant>,
    /// The flush that a silence calls for next.
    after_silence: Option<Flow>,
    /// When the wait for the consumer began, and the card's drops then.
    blocked: Option<(Instant, Option<u64>)>,
    /// The card goes on counting for other programs after we have stopped.
    final_drops: Option<Option<u64>>,
}

impl<S: Source> Pump<S> {
    pub(super) fn new(source: S, placer: Placer, timing: Timing) -> Self {
        Self {
            source,
            placer,
            datagrams: Slices::new(MOST_LENT),
            timing,
            warnings: Vec::new(),
            phase: Phase::Running,
            when_full: WhenFull::Wait,
            failure: None,
            is_cut_short: false,
            since: Instant::now(),
            has_new_packets: false,
            last_packet: None,
            undelivered_since: None,
            after_silence: None,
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
            self.source.prefer_leg(self.placer.leg_behind());
            let mut datagrams = self.datagrams.list();
            let Some(arrival) = self.source.next(most, &mut datagrams)? else {
                break match self.placer.has_backlog() {
                    true => Turn::Busy,
                    false => Turn::Empty,
                };
            };
            left -= match &arrival {
                Arrival::Landed(lease, _) => lease.len(),
                Arrival::Lent(_) | Arrival::Nothing(..) => datagrams.len().max(1),
            };
            self.placer.take(arrival, datagrams.finish())?;
        };
        self.has_new_packets |= left < batch_len;
        self.placer.end_batch();
        if turn != Turn::Blocked
            && let Some(queue) = self.source.slot_queue()
        {
            self.placer.post(queue)?;
        }
        Ok(turn)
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
            if turn != Turn::Busy || self.placer.has_ready() {
                return Ok(turn);
            }
        }
        Ok(Turn::Busy)
    }

    /// Acts on what is due, and returns the time until more is.
    #[inline]
    fn keep_time(&mut self, turn: Turn, now: Instant) -> Result<Duration> {
        let mut next = Duration::MAX;
        let mut is_due = |since: Option<Instant>, period: Option<Duration>| {
            let left = since
                .zip(period)
                .map(|(since, period)| period.saturating_sub(now - since));
            next = next.min(left.unwrap_or(Duration::MAX));
            left == Some(Duration::ZERO)
        };
        // Packets may be waiting behind a blocked consumer, so that is no silence.
        if std::mem::take(&mut self.has_new_packets) || turn == Turn::Blocked {
            self.last_packet = Some(now);
            self.undelivered_since.get_or_insert(now);
            self.after_silence = Some(Flow::Paused);
        }
        let silent_since = self.last_packet.filter(|_| turn == Turn::Empty);
        let flush_after = Some(self.timing.flush_after).filter(|_| S::IS_LIVE);
        let silence = match self.after_silence {
            Some(Flow::Idle) => flush_after.map(|wait| wait.saturating_mul(IDLE_FACTOR)),
            next => next.and(flush_after),
        };

        if self.phase >= Phase::Flushing {
            // Nothing is left to time.
        } else if self.source.has_ended() {
            self.enter(Phase::Flushing);
        } else if self.phase == Phase::Draining {
            if turn == Turn::Empty && is_due(silent_since.max(Some(self.since)), Some(DRAIN)) {
                self.enter(Phase::Flushing);
            }
        } else if is_due(Some(self.since), self.timing.duration)
            || is_due(silent_since, self.timing.idle_timeout)
        {
            self.stop();
        } else if let Some(flow) = self.after_silence.filter(|_| is_due(silent_since, silence)) {
            if self.placer.flush(flow, self.when_full)? {
                self.after_silence = (flow == Flow::Paused).then_some(Flow::Idle);
            }
            self.undelivered_since = None;
        } else if turn != Turn::Blocked && is_due(self.undelivered_since, flush_after) {
            self.placer.flush(Flow::Running, self.when_full)?;
            self.undelivered_since = None;
        }
        Ok(if self.phase >= Phase::Flushing {
            Duration::ZERO
        } else {
            next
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
        let turn = self.turn()?;
        let now = Instant::now();
        let until_due = self.keep_time(turn, now)?;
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
            None if !S::IS_IN_KERNEL && self.last_packet.is_some_and(|last| now - last < SPIN) => {
                hint::spin_loop()
            }
            None => self.source.wait(until_due.min(left))?,
        }
        Ok(true)
    }
}

impl<S: Source> Pumping for Pump<S> {
    fn recv(&mut self, timeout: Option<Duration>) -> Result<Option<BlockData>> {
        let mut called = None;
        loop {
            if self.placer.has_ready() {
                self.undelivered_since = None;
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

    fn stop(&mut self) {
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
