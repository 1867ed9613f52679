//! When a live stream's packets have waited long enough, and when the stream is over.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::place::{Flow, Frontier, Placer, WhenFull};

/// How many times `flush_after` a silence must last before holes are given up.
const IDLE_FACTOR: u32 = 4;
pub(super) const DEFAULT_FLUSH_AFTER: Duration = Duration::from_millis(500);
/// It covers the skew of two legs, and a retransmission from across a continent.
pub(super) const FEED_LATENCY: Duration = Duration::from_millis(100);
/// How long the first packets wait for any that they have overtaken, and the last wanted for more.
const SETTLING: Duration = Duration::from_millis(10);
/// How often packets that could not be decided on in time are looked at again, while none comes.
const RETRY: Duration = Duration::from_millis(100);
/// Holes that open within this part of their wait of each other are given up together.
const RESOLUTION: u32 = 64;
/// So many packets below the highest key show a stream that is still on its way there.
const ON_ITS_WAY: u64 = 4;

/// What the user chose.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Timing {
    pub flush_after: Option<Duration>,
    pub latency: Option<Duration>,
    pub duration: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    pub is_busy: bool,
}

/// Why a turn of receiving ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    Busy,
    Empty,
    /// The consumer holds all the blocks.
    Blocked,
}

/// One look at the clock. It keeps the time until the first of the waits that are not over.
#[derive(Debug, Clone, Copy)]
pub(super) struct Look {
    pub now: Instant,
    pub until_due: Duration,
}

impl Look {
    #[inline]
    pub(super) fn at(now: Instant) -> Self {
        let until_due = Duration::MAX;
        Self { now, until_due }
    }

    #[inline]
    pub(super) fn is_due(&mut self, since: Option<Instant>, period: Option<Duration>) -> bool {
        let Some((since, period)) = since.zip(period) else {
            return false;
        };
        let left = period.saturating_sub(self.now - since);
        self.until_due = self.until_due.min(left);
        left.is_zero()
    }

    /// Whether a wait was over by the time `read_until`, up to which all packets have been read.
    #[inline]
    fn has_passed(&mut self, since: Instant, wait: Duration, read_until: Option<Instant>) -> bool {
        self.is_due(Some(since), Some(wait))
            && read_until.is_some_and(|until| until >= since && until - since >= wait)
    }
}

/// Packets that wait for later ones to show what they are.
#[derive(Debug, Clone, Copy)]
struct Undecided {
    /// The wait begins again when this changes.
    progress: u64,
    since: Instant,
    /// When they were last pressed, unless packets have come since.
    pressed: Option<Instant>,
}

#[derive(Debug)]
pub(super) struct Timer {
    pub timing: Timing,
    /// Before the last turn. If that found nothing, all that had come by then has been read.
    last_look: Option<Instant>,
    undecided: Option<Undecided>,
    /// When the count began, while it is still open to earlier packets.
    settling_since: Option<Instant>,
    /// How far the stream had come at these times, while packets were waiting behind a hole.
    frontiers: VecDeque<(Instant, Frontier)>,
    /// The last of those, and the count of reordered packets when its wait began.
    last_frontier: Option<(Frontier, u64)>,
    pub last_packet: Option<Instant>,
    /// When the oldest packet came that no delivery or flush has followed.
    undelivered_since: Option<Instant>,
    /// The flush that a silence calls for next.
    after_silence: Option<Flow>,
}

impl Timer {
    pub(super) fn new(timing: Timing) -> Self {
        Self {
            timing,
            last_look: None,
            undecided: None,
            settling_since: None,
            frontiers: VecDeque::with_capacity(2 * RESOLUTION as usize),
            last_frontier: None,
            last_packet: None,
            undelivered_since: None,
            after_silence: None,
        }
    }

    #[inline]
    pub(super) fn note_packets(&mut self, now: Instant) {
        self.last_packet = Some(now);
        self.undelivered_since.get_or_insert(now);
        self.after_silence = Some(Flow::Paused);
        if let Some(undecided) = &mut self.undecided {
            undecided.pressed = None;
        }
    }

    /// What is left behind a block came with its last packets.
    #[inline]
    pub(super) fn note_block(&mut self) {
        self.undelivered_since = self.undelivered_since.and(self.last_packet);
    }

    #[inline]
    pub(super) fn silent_since(&self, turn: Turn) -> Option<Instant> {
        self.last_packet.filter(|_| turn == Turn::Empty)
    }

    #[inline]
    pub(super) fn is_over(&self, look: &mut Look, start: Instant, turn: Turn) -> bool {
        look.is_due(Some(start), self.timing.duration)
            || look.is_due(self.silent_since(turn), self.timing.idle_timeout)
    }

    /// Has the placer deliver what has waited long enough.
    #[inline]
    pub(super) fn flush_due(
        &mut self,
        (look, turn): (&mut Look, Turn),
        placer: &mut Placer,
        when_full: WhenFull,
    ) -> Result<()> {
        let latency = self.timing.latency;
        let flush_after = self.timing.flush_after.unwrap_or(DEFAULT_FLUSH_AFTER);
        let flush_after = flush_after.max(latency.unwrap_or_default());
        let has_flushed = self.flush((look, turn), flush_after, placer, when_full)?;
        // Nothing is given up while what it waits for may be in a ring.
        let read_until = self
            .last_look
            .replace(look.now)
            .filter(|_| turn == Turn::Empty);
        let wait = latency.unwrap_or(flush_after);
        self.settle((look, read_until), wait.min(SETTLING), placer, when_full)?;
        self.decide((look, read_until), wait, placer, when_full)?;
        // Heartbeats keep a feed from ever falling silent.
        let of_feed = || (placer.is_feed()).then(|| flush_after.saturating_mul(IDLE_FACTOR));
        let wait = if let Some(wait) = latency.or_else(of_feed) {
            self.note_frontier(look.now, wait, placer);
            wait
        } else if has_flushed || !self.frontiers.is_empty() {
            // A slow stream may take minutes to move its window. A fast one never needs a flush.
            let wait = (flush_after.max(DEFAULT_FLUSH_AFTER)).saturating_mul(IDLE_FACTOR);
            let wait = wait.max(placer.least_wait());
            self.note_common_frontier(look.now, wait, has_flushed, placer);
            wait
        } else {
            return Ok(());
        };
        self.wait_for_stream(look.now, placer);
        while let Some(&(since, frontier)) = self.frontiers.front()
            && look.has_passed(since, wait, read_until)
        {
            self.frontiers.pop_front();
            placer.give_up(frontier);
        }
        Ok(())
    }

    /// Tells whether packets have needed a flush.
    #[inline]
    fn flush(
        &mut self,
        (look, turn): (&mut Look, Turn),
        flush_after: Duration,
        placer: &mut Placer,
        when_full: WhenFull,
    ) -> Result<bool> {
        let silence = self.after_silence.map(|flow| match flow {
            Flow::Idle => flush_after.saturating_mul(IDLE_FACTOR),
            _ if turn == Turn::Empty && placer.holds_all_wanted() => flush_after.min(SETTLING),
            _ => flush_after,
        });
        if look.is_due(self.silent_since(turn), silence)
            && let Some(flow) = self.after_silence
        {
            if placer.flush(flow, when_full)? {
                self.after_silence = (flow == Flow::Paused).then_some(Flow::Idle);
            }
        } else if turn != Turn::Blocked && look.is_due(self.undelivered_since, Some(flush_after)) {
            placer.flush(Flow::Running, when_full)?;
        } else {
            return Ok(false);
        }
        self.undelivered_since = None;
        Ok(true)
    }

    #[inline]
    fn settle(
        &mut self,
        (look, read_until): (&mut Look, Option<Instant>),
        wait: Duration,
        placer: &mut Placer,
        when_full: WhenFull,
    ) -> Result<()> {
        if !placer.is_settling() {
            self.settling_since = None;
        } else if look.has_passed(
            *self.settling_since.get_or_insert(look.now),
            wait,
            read_until,
        ) {
            self.settling_since = None;
            placer.settle(when_full)?;
        }
        Ok(())
    }

    #[inline]
    fn decide(
        &mut self,
        (look, read_until): (&mut Look, Option<Instant>),
        wait: Duration,
        placer: &mut Placer,
        when_full: WhenFull,
    ) -> Result<()> {
        let Some(progress) = placer.undecided() else {
            self.undecided = None;
            return Ok(());
        };
        self.undecided.take_if(|old| old.progress != progress);
        let undecided = self.undecided.get_or_insert(Undecided {
            progress,
            since: look.now,
            pressed: None,
        });
        // A feed's outage is first judged and then open, and the two share the latency.
        let outage = self.timing.latency.and_then(|_| placer.held_outage());
        let wait = if outage.is_some() { wait / 2 } else { wait };
        let (since, period) = (undecided.pressed).map_or((undecided.since, wait), |at| (at, RETRY));
        if !look.has_passed(since, period, read_until) {
            return Ok(());
        }
        undecided.pressed = Some(look.now);
        placer.flush(Flow::Due, when_full)?;
        let opened = outage.and_then(|end| placer.frontier_at(end));
        self.frontiers
            .extend(look.now.checked_sub(wait).zip(opened));
        Ok(())
    }

    #[inline]
    fn note_frontier(&mut self, now: Instant, wait: Duration, placer: &Placer) {
        match (placer.frontier(), self.frontiers.back_mut()) {
            (None, _) => self.frontiers.clear(),
            (Some(new), Some((_, last))) if new == *last => {}
            (Some(new), Some((then, last)))
                if now.saturating_duration_since(*then) <= wait / RESOLUTION =>
            {
                *last = new;
            }
            (Some(new), _) => self.frontiers.push_back((now, new)),
        }
    }

    /// The highest key may be a stray's, and all the keys before it must not be given up for that. So
    /// its wait begins again for as long as packets keep coming below it, and none above.
    #[inline]
    fn wait_for_stream(&mut self, now: Instant, placer: &Placer) {
        let Some((since, frontier)) = self.frontiers.back_mut() else {
            return;
        };
        let reordered = placer.reordered();
        match self.last_frontier.filter(|(last, _)| last == frontier) {
            Some((_, then)) if reordered < then + ON_ITS_WAY => return,
            Some(_) => *since = now,
            None => {}
        }
        self.last_frontier = Some((*frontier, reordered));
    }

    /// Finding it takes a look at each source, so that is done only now and then. A stream that
    /// passes its frontiers unaided is no longer watched.
    #[cold]
    fn note_common_frontier(
        &mut self,
        now: Instant,
        wait: Duration,
        has_flushed: bool,
        placer: &mut Placer,
    ) {
        while (self.frontiers.front()).is_some_and(|&(_, first)| placer.is_past(first)) {
            self.frontiers.pop_front();
        }
        let last = self.frontiers.back().copied();
        let is_time = last.map_or(has_flushed, |(then, _)| {
            now.saturating_duration_since(then) > wait / RESOLUTION
        });
        if !is_time {
            return;
        }
        // It goes back when a track turns out to lag, and the holes past it then wait anew.
        let new = placer.common_frontier();
        (self.frontiers).retain(|(_, old)| new.is_some_and(|new| !old.is_beyond(new)));
        let last = self.frontiers.back().map(|&(_, last)| last);
        (self.frontiers).extend(new.filter(|_| new != last).map(|new| (now, new)));
    }
}
