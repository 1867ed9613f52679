//! One of several threads that receive a stream.
//!
//! It reads its queues, and compares and copies their packets, by itself. It locks the placer only to
//! hand over whole runs, and a packet that is not as predicted.

use std::ops::DerefMut;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant, SystemTime};
use std::{hint, mem};

use super::team::Team;
use super::threads::Threads;
use super::{Phase, Pump, SPIN};
use crate::error::Result;
use crate::host::{Descriptors, wait_for_any};
use crate::memory::Slices;
use crate::place::{Claims, Placer};
use crate::queue::{Arrival, MOST_LENT, Source};

/// A thread that keeps up finds few packets at a time. It gathers them for this long.
const GATHER: Duration = Duration::from_micros(50);
const TELL_EVERY: Duration = Duration::from_millis(250);

/// The pump, which has the placer.
pub(super) trait SharedPump {
    fn lock(&self) -> impl DerefMut<Target = Pump<Threads>>;

    /// Lets others run.
    fn pause(&self);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Busy,
    Empty,
    Ended,
}

pub(super) struct Worker<S> {
    source: S,
    datagrams: Slices,
    member: Member,
    is_stopping: bool,
    /// The team's time and its last poll when its queues were last about to be found empty.
    emptied_at: Option<(u64, u64)>,
}

/// All of a worker that an arrival does not borrow.
struct Member {
    seat: usize,
    team: Arc<Team>,
    claims: Claims,
    /// The packets since the last hand-over.
    gathered: usize,
    /// Those of earlier ones that were too few to give each of its sources one.
    odd: usize,
}

impl<S: Source> Worker<S> {
    pub(super) fn new(source: S, team: Arc<Team>, seat: usize) -> Self {
        let worker = Self {
            source,
            datagrams: Slices::new(MOST_LENT),
            member: Member {
                seat,
                team,
                claims: Claims::new(S::IS_IN_KERNEL),
                gathered: 0,
                odd: 0,
            },
            is_stopping: false,
            emptied_at: None,
        };
        worker.tell(worker.source.recent_host_drops());
        worker
    }

    /// Until the source has ended.
    pub(super) fn run(mut self, pump: &impl SharedPump) -> Result<()> {
        let now = Instant::now();
        let (mut last_packet, mut last_hand_over, mut told) = (now, now, now);
        let mut is_pinned = false;
        loop {
            if !is_pinned && let Some(cores) = self.member.team.cores.get() {
                cores.nth(self.member.seat).pin_this_thread()?;
                is_pinned = true;
            }
            let gathered = self.member.gathered;
            let (step, now) = (self.step(pump)?, Instant::now());
            if step == Step::Ended {
                return Ok(());
            } else if step == Step::Busy || self.member.gathered > gathered {
                last_packet = now;
            }
            let spins = !S::IS_IN_KERNEL && now - last_packet < SPIN;
            if step == Step::Busy {
                last_hand_over = now;
            } else if !spins || now - last_hand_over >= GATHER {
                self.rest(pump)?;
                last_hand_over = now;
            }
            if now - told >= TELL_EVERY && !self.is_stopping {
                self.tell(self.source.recent_host_drops());
                told = now;
            }
            match step {
                Step::Empty if !spins => self.sleep()?,
                _ => hint::spin_loop(),
            }
        }
    }

    /// Reads until there is something to hand over, and does that, or until the queues are empty.
    pub(super) fn step(&mut self, pump: &impl SharedPump) -> Result<Step> {
        let team = &self.member.team;
        if team.is_abandoned.load(SeqCst) {
            return Ok(Step::Ended);
        } else if team.is_stopping.load(SeqCst) && !mem::replace(&mut self.is_stopping, true) {
            self.source.stop()?;
            // A card goes on counting for other programs.
            self.tell(self.source.host_drops());
        }
        let (time, member) = ((team.clock(), team.last_poll()), &mut self.member);
        let most = member.team.most_lead().div_ceil(2).min(MOST_LENT as u64) as usize;
        self.source.begin_turn();
        loop {
            let mut list = self.datagrams.list();
            let Some(mut arrival) = self.source.next(most, &mut list)? else {
                self.emptied_at = Some(time);
                return self.end_if_due(pump);
            };
            let (datagrams, claims) = (list.finish(), &mut member.claims);
            let len = arrival.len(datagrams.len());
            let taken = match &mut arrival {
                Arrival::Landed(lease, times) => claims.take_landed(lease, times).unwrap_or(0),
                Arrival::Lent(lent) => claims.take_lent(lent, datagrams),
                Arrival::Nothing(..) => 0,
            };
            member.gathered += len;
            if taken == len && !claims.is_full() {
                continue;
            }
            let Some(mut locked) = member.await_turn(pump)? else {
                return Ok(Step::Ended);
            };
            let rest = (taken < len).then_some((arrival, datagrams, taken));
            member.hand_over(&mut locked.placer, rest)?;
            member.plan(&mut self.source, &mut locked.placer)?;
            drop(locked);
            self.emptied_at = None;
            return self.source.refill().map(|()| Step::Busy);
        }
    }

    /// Hands over what it has gathered, once its queues have been found empty.
    pub(super) fn rest(&mut self, pump: &impl SharedPump) -> Result<()> {
        let member = &mut self.member;
        let is_stale = || {
            member
                .claims
                .is_stale(member.team.clock(), member.team.most_lead())
        };
        // A queue that has been reset gets no packet until it has been filled.
        let mut has_room = || (self.source.slot_queue()).is_some_and(|queue| queue.room() > 0);
        if (member.gathered > 0 || is_stale() || has_room())
            && let Some(mut locked) = member.await_turn(pump)?
        {
            member.hand_over(&mut locked.placer, None)?;
            member.plan(&mut self.source, &mut locked.placer)?;
            drop(locked);
            self.source.refill()?;
        }
        if let Some((time, poll)) = self.emptied_at.take() {
            member.team.vouch(member.seat, time);
            member.team.answer(member.seat, poll);
        }
        Ok(())
    }

    fn end_if_due(&mut self, pump: &impl SharedPump) -> Result<Step> {
        if !self.source.has_ended() {
            return Ok(Step::Empty);
        }
        self.rest(pump)?;
        pump.lock().placer.revoke(&mut self.member.claims);
        self.tell(S::IS_IN_KERNEL.then(|| self.source.host_drops()).flatten());
        Ok(Step::Ended)
    }

    fn sleep(&mut self) -> Result<()> {
        let Member { seat, team, .. } = &self.member;
        let sleeper = &team.seats[*seat].sleeper;
        sleeper.set();
        let has_order =
            (team.is_stopping.load(SeqCst) && !self.is_stopping) || !team.has_answered(*seat);
        let mut descriptors = Descriptors::from_iter([sleeper.bell.as_fd()]);
        if !(has_order || team.is_abandoned.load(SeqCst)) && self.source.arm(&mut descriptors)? {
            wait_for_any(&descriptors, TELL_EVERY);
        }
        Ok(())
    }

    fn tell(&self, host_drops: Option<u64>) {
        let (warnings, mut status) = (self.source.warnings(), self.member.team.status());
        status.host_drops = status.host_drops.max(host_drops);
        status.warnings[self.member.seat] = warnings;
    }
}

impl Member {
    /// The pump, once the other threads have caught up and it has room. `None` if it takes no more.
    #[inline]
    fn await_turn<'a>(
        &self,
        pump: &'a impl SharedPump,
    ) -> Result<Option<impl DerefMut<Target = Pump<Threads>> + 'a>> {
        while !self.team.is_abandoned.load(SeqCst) {
            if self.team.may_go_on(self.seat) {
                let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                let mut locked = pump.lock();
                if locked.phase >= Phase::Flushing {
                    break;
                } else if make_room(&mut locked, self.gathered)? {
                    locked.placer.set_time(now.as_nanos() as u64);
                    return Ok(Some(locked));
                }
                self.team.sleeper.wake();
            }
            pump.pause();
        }
        Ok(None)
    }

    /// With the rest of an arrival, of which the claims have taken so many.
    #[inline(never)]
    fn hand_over(
        &mut self,
        placer: &mut Placer,
        rest: Option<(Arrival<'_>, &[&[u8]], usize)>,
    ) -> Result<()> {
        let before = placer.progress();
        placer.take_claimed(&mut self.claims)?;
        if let Some((arrival, datagrams, taken)) = rest {
            placer.take_unclaimed((arrival, datagrams), taken, &mut self.claims)?;
        }
        // The batch's end may release packets that have waited, which are not this thread's progress.
        let after = placer.progress();
        placer.end_batch();
        let packets = mem::take(&mut self.gathered);
        if packets > 0 {
            let (all, sources) = (self.odd + packets, self.claims.sources());
            self.odd = all % sources;
            (self.team).note(self.seat, (packets, all / sources), [before, after]);
        }
        self.claims.renewed_at = self.team.clock();
        Ok(())
    }

    #[inline(never)]
    fn plan(&self, source: &mut impl Source, placer: &mut Placer) -> Result<()> {
        let has_work = placer.has_ready() || placer.has_backlog() || placer.has_all_wanted();
        if has_work || self.team.awaits_packets.load(SeqCst) {
            self.team.sleeper.wake();
        }
        placer.offer_host_drops(|| source.host_drops());
        source.plan(placer);
        (source.slot_queue()).map_or(Ok(()), |queue| placer.post(queue))
    }
}

/// Works off as much of a backlog as one thread would before so many packets.
#[inline(never)]
fn make_room(pump: &mut Pump<Threads>, packets: usize) -> Result<bool> {
    for _ in 0..packets.max(1) {
        if pump.placer.catch_up(pump.when_full)? == 0 {
            return Ok(false);
        } else if !pump.placer.has_backlog() {
            break;
        }
    }
    Ok(true)
}
