//! A stream whose queues several threads serve. The pump then only keeps the time and gives out the
//! blocks, and all share it behind one lock.

use std::ops::DerefMut;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::team::Team;
use super::worker::{SharedPump, Worker};
use super::{Phase, Pump, Pumping};
use crate::blocks::retransmissions::Retransmissions;
use crate::blocks::stop::StopHandle;
use crate::error::{Error, Result};
use crate::host::{self, Cores, Descriptors, Joined, wait_for_any};
use crate::memory::SliceList;
use crate::place::{BlockData, Placer, Report};
use crate::queue::{Arrival, Source};

/// How often the user's thread notes that packets still come, while no block is ready.
const TICK: Duration = Duration::from_millis(10);
/// How long a thread waits for another, or for the consumer, before it looks again.
const PAUSE: Duration = Duration::from_micros(20);

/// The threads, as the pump sees them: a source with no packets of its own.
pub(in crate::blocks) struct Threads {
    pub(super) team: Arc<Team>,
    name: &'static str,
    /// Whether they have been asked if they have packets, and none has come since.
    is_polling: bool,
    /// The poll that waiting packets have called for, and the last one's ticket then.
    asked: Option<(u64, u64)>,
}

impl Threads {
    pub(in crate::blocks) fn new(
        (count, placer): (usize, &mut Placer),
        name: &'static str,
        cores: Arc<OnceLock<Cores>>,
    ) -> Result<Self> {
        let team = Arc::new(Team::new(count, placer.expect_threads(), cores)?);
        Ok(Self {
            team,
            name,
            is_polling: false,
            asked: None,
        })
    }
}

impl Source for Threads {
    const IS_LIVE: bool = true;
    /// Others bring the packets, and their drops are final only when they have ended.
    const IS_IN_KERNEL: bool = true;

    fn name(&self) -> &'static str {
        self.name
    }

    fn next<'a>(&'a mut self, _: usize, _: &mut SliceList<'a>) -> Result<Option<Arrival<'a>>> {
        if let Some(failure) = self.team.status().failure.take() {
            self.team.raise(&self.team.is_abandoned);
            return Err(failure);
        }
        let has_news = self.team.has_new_packets.swap(false, SeqCst);
        self.is_polling &= !has_news;
        Ok(has_news.then_some(Arrival::Nothing(None, None)))
    }

    /// A thread may have been kept from running, or from handing its packets over.
    fn confirms_silence(&mut self) -> bool {
        if !self.is_polling {
            self.team.poll();
        }
        self.is_polling = !self.team.have_all_answered(self.team.last_poll());
        !self.is_polling
    }

    fn emptied_at(&mut self, ticket: u64) -> Option<u64> {
        let team = &self.team;
        let answered = (self.asked).take_if(|&mut (poll, _)| team.have_all_answered(poll));
        let emptied_at = answered.map(|(_, ticket)| ticket);
        if self.asked.is_none() && emptied_at != Some(ticket) {
            self.asked = Some((team.poll(), ticket));
        }
        emptied_at
    }

    fn stop(&mut self) -> Result<()> {
        self.team.raise(&self.team.is_stopping);
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.team.has_ended() && self.team.status().failure.is_none()
    }

    /// The caller has the lock, so no packet is handed over meanwhile.
    fn arm<'a>(&'a mut self, _: &mut Descriptors<'a>) -> Result<bool> {
        let team = &self.team;
        team.sleeper.set();
        let has_answer = self.is_polling && team.have_all_answered(team.last_poll());
        Ok(!has_answer && !team.has_ended() && team.status().failure.is_none())
    }

    fn host_drops(&self) -> Option<u64> {
        self.team.status().host_drops
    }

    fn warnings(&self) -> Vec<String> {
        let mut all = Vec::new();
        for warning in self.team.status().warnings.iter().flatten() {
            if !all.contains(warning) {
                all.push(warning.clone());
            }
        }
        all
    }
}

impl SharedPump for Mutex<Pump<Threads>> {
    #[inline]
    fn lock(&self) -> impl DerefMut<Target = Pump<Threads>> {
        Mutex::lock(self).unwrap_or_else(PoisonError::into_inner)
    }

    fn pause(&self) {
        thread::sleep(PAUSE);
    }
}

pub(in crate::blocks) struct Threaded {
    pump: Arc<Mutex<Pump<Threads>>>,
    team: Arc<Team>,
    stop: StopHandle,
    resent: Retransmissions,
    /// A copy, as the placer goes on.
    report: Report,
    threads: Vec<Joined>,
}

impl Threaded {
    pub(in crate::blocks) fn new(pump: Pump<Threads>) -> Self {
        Self {
            team: Arc::clone(&pump.source.team),
            stop: pump.stop.clone(),
            resent: pump.resent.clone(),
            pump: Arc::new(Mutex::new(pump)),
            report: Report::default(),
            threads: Vec::new(),
        }
    }

    fn team(&self) -> Arc<Team> {
        Arc::clone(&self.team)
    }

    /// Starts the next thread.
    pub(in crate::blocks) fn serve(&mut self, source: impl Source + 'static) -> Result<()> {
        let (seat, team, pump) = (self.threads.len(), self.team(), Arc::clone(&self.pump));
        let worker = Worker::new(source, self.team(), seat);
        let work = move || {
            let run = AssertUnwindSafe(|| worker.run(&*pump));
            let panicked = |_| Err(Error::device("a receiving thread has panicked"));
            if let Err(error) = catch_unwind(run).unwrap_or_else(panicked) {
                team.status().failure.get_or_insert(error);
            }
            team.leave(seat);
        };
        let thread = host::spawn((&format!("rawlane-recv-{seat}"), "receive"), work)?;
        self.threads.push(Joined::new(thread));
        Ok(())
    }

    fn pump(&self) -> impl DerefMut<Target = Pump<Threads>> {
        SharedPump::lock(&*self.pump)
    }
}

impl Pumping for Threaded {
    fn recv(&mut self, timeout: Option<Duration>) -> Result<Option<BlockData>> {
        let called = Instant::now();
        loop {
            let block = self.pump().recv(Some(Duration::ZERO))?;
            let left = timeout.map_or(Duration::MAX, |all| all.saturating_sub(called.elapsed()));
            if block.is_some() || left.is_zero() || self.is_finished() {
                return Ok(block);
            }
            let mut descriptors = Descriptors::new();
            let nap = self.arm(&mut descriptors)?.min(left);
            if !nap.is_zero() {
                wait_for_any(&descriptors, nap);
            }
        }
    }

    fn arm<'a>(&'a mut self, descriptors: &mut Descriptors<'a>) -> Result<Duration> {
        let (mut pump, team) = (SharedPump::lock(&*self.pump), &self.team);
        if pump.placer.has_backlog() && pump.blocked.is_none() {
            return Ok(Duration::ZERO);
        }
        let nap = pump.arm(&mut Descriptors::new())?;
        let has_news = team.has_new_packets.load(SeqCst);
        let is_flowing = has_news || (pump.timer.last_packet).is_some_and(|at| at.elapsed() < TICK);
        team.awaits_packets.store(!is_flowing, SeqCst);
        if pump.blocked.is_none() {
            descriptors.push(team.sleeper.bell.as_fd());
        }
        if pump.phase == Phase::Running {
            match self.stop.arm()? {
                Some(stop) => descriptors.push(stop),
                None => return Ok(Duration::ZERO),
            }
            descriptors.extend(self.resent.descriptor());
        }
        Ok(if is_flowing { nap.min(TICK) } else { nap })
    }

    fn stop(&mut self) {
        self.pump().stop();
    }

    fn is_finished(&self) -> bool {
        self.pump().is_finished()
    }

    fn spare_slots(&self) -> usize {
        self.pump().spare_slots()
    }

    fn report(&mut self) -> &mut Report {
        self.report
            .clone_from(SharedPump::lock(&*self.pump).report());
        let (sources, threads) = (self.report.sources.len(), self.threads.len());
        if (1..threads).contains(&sources) {
            self.report.warnings.push(format!(
                "{threads} threads are more than the queues of {sources} sources; give --threads \
                 {sources} or less"
            ));
        }
        &mut self.report
    }
}

impl Drop for Threaded {
    fn drop(&mut self) {
        self.team.raise(&self.team.is_abandoned);
    }
}
