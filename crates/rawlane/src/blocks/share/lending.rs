//! The receiving thread's side of sharing.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::EventfdFlags;

use super::backlog::{Backlog, Offer};
use super::server::{Server, Task};
use super::socket;
use crate::blocks::pump::Pumping;
use crate::blocks::stop::StopHandle;
use crate::error::{Error, Result};
use crate::host::{self, Descriptors};
use crate::memory::View;
use crate::place::{BlockData, Report};

const PROGRESS_EVERY: Duration = Duration::from_millis(250);
const POLL: Duration = Duration::from_millis(1);

/// A name, and the thread that serves it.
pub(in crate::blocks) struct Lender {
    name: String,
    /// Both are gone once the thread has been joined.
    running: Option<(mpsc::Sender<Task>, JoinHandle<Vec<View>>)>,
    bell: Arc<OwnedFd>,
    has_had_consumer: Arc<AtomicBool>,
    unconsumed: Arc<AtomicU64>,
}

impl Lender {
    pub(in crate::blocks) fn claim(name: &str) -> Result<Self> {
        let failure = |cause| Error::io(format_args!("share blocks as {name}"), cause);
        let listener = socket::claim(name)?;
        let bell = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let bell = Arc::new(bell.map_err(|cause| failure(cause.into()))?);
        let (sender, tasks) = mpsc::channel();
        let has_had_consumer = Arc::default();
        let server = Server {
            listener,
            tasks,
            bell: Arc::clone(&bell),
            has_had_consumer: Arc::clone(&has_had_consumer),
            consumers: Vec::new(),
            backlog: Backlog::default(),
            report: Report::default(),
        };
        let thread = host::spawn(("rawlane-share", "share blocks"), || server.run())?;
        Ok(Self {
            name: name.into(),
            running: Some((sender, thread)),
            bell,
            has_had_consumer,
            unconsumed: Arc::default(),
        })
    }

    /// Lends out all that `pump` delivers. One that `can_wait` does so for its consumers.
    pub(in crate::blocks) fn lend_from(
        self,
        pump: Box<dyn Pumping>,
        (can_wait, stop): (bool, StopHandle),
    ) -> Box<dyn Pumping> {
        self.order(Task::Open);
        let mut lending = Box::new(Lending {
            pump,
            lender: self,
            can_wait,
            stop,
            awaits_consumer: can_wait,
            has_told_end: false,
            last_progress: None,
        });
        lending.tell_progress();
        lending
    }

    fn order(&self, task: Task) {
        if let Some((tasks, _)) = &self.running {
            let _ = tasks.send(task);
            ring(&self.bell);
        }
    }

    /// Each offer has a share of the count.
    fn has_blocks_out(&self) -> bool {
        Arc::strong_count(&self.unconsumed) > 1
    }

    fn is_done(&self) -> bool {
        (self.running.as_ref()).is_none_or(|(_, thread)| thread.is_finished())
    }
}

fn ring(bell: &OwnedFd) {
    // It fails only if it is ringing already.
    let _ = rustix::io::write(bell, &1_u64.to_ne_bytes());
}

impl Drop for Lender {
    fn drop(&mut self) {
        if let Some((tasks, thread)) = self.running.take() {
            drop(tasks);
            ring(&self.bell);
            drop(thread.join());
        }
    }
}

struct Lending {
    /// Dropped first: until it is, nothing may free the blocks that consumers are left with.
    pump: Box<dyn Pumping>,
    lender: Lender,
    can_wait: bool,
    stop: StopHandle,
    awaits_consumer: bool,
    has_told_end: bool,
    last_progress: Option<Instant>,
}

/// `false` if the time ran out.
fn wait_until(timeout: Option<Duration>, is_ready: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !is_ready() {
        if timeout.is_some_and(|timeout| start.elapsed() >= timeout) {
            return false;
        }
        thread::sleep(POLL);
    }
    true
}

impl Lending {
    fn tell_progress(&mut self) {
        if (self.last_progress).is_none_or(|last| last.elapsed() >= PROGRESS_EVERY) {
            self.last_progress = Some(Instant::now());
            let progress = Box::new(self.report().abridged());
            self.lender.order(Task::Progress(progress));
        }
    }

    fn lend(&mut self, piece: BlockData) {
        self.tell_progress();
        let offer = Offer::new(piece, &self.lender.unconsumed);
        let spare = (!self.can_wait).then(|| self.pump.spare_slots());
        self.lender.order(Task::Lend(offer, spare));
    }

    /// Consumers hear of progress while no block comes. A capture waits without end for those that
    /// hold blocks, though a pump waits for its own user only so long.
    fn next_from_pump(&mut self, timeout: Option<Duration>) -> Result<Option<BlockData>> {
        let start = Instant::now();
        loop {
            if timeout.is_none() && self.can_wait && !self.lender.has_blocks_out() {
                return self.pump.recv(None);
            }
            let left = timeout.map_or(Duration::MAX, |all| all.saturating_sub(start.elapsed()));
            let received = self.pump.recv(Some(left.min(PROGRESS_EVERY)));
            if !matches!(received, Ok(None)) || self.pump.is_finished() {
                return received;
            }
            self.tell_progress();
            if left <= PROGRESS_EVERY {
                return received;
            }
        }
    }

    fn tell_end(&mut self, failure: Option<String>) {
        if !std::mem::replace(&mut self.has_told_end, true) {
            let report = Box::new(self.report().clone());
            self.lender.order(Task::End(report, failure));
        }
    }
}

impl Pumping for Lending {
    fn recv(&mut self, timeout: Option<Duration>) -> Result<Option<BlockData>> {
        if self.awaits_consumer {
            let may_start = || self.lender.has_had_consumer.load(Relaxed) || self.stop.is_stopped();
            if !wait_until(timeout, may_start) {
                return Ok(None);
            }
            self.awaits_consumer = false;
        }
        let received = self.next_from_pump(timeout);
        match &received {
            Ok(Some(piece)) => self.lend(piece.clone()),
            _ if self.pump.is_finished() => {
                self.tell_end(received.as_ref().err().map(Error::to_string));
                wait_until(timeout, || self.lender.is_done());
            }
            _ => {}
        }
        received
    }

    fn arm<'a>(&'a mut self, descriptors: &mut Descriptors<'a>) -> Result<Duration> {
        if self.awaits_consumer || (self.pump.is_finished() && !self.lender.is_done()) {
            return Ok(POLL);
        }
        Ok(self.pump.arm(descriptors)?.min(PROGRESS_EVERY))
    }

    fn stop(&mut self) {
        self.awaits_consumer = false;
        self.pump.stop();
    }

    fn is_finished(&self) -> bool {
        self.pump.is_finished() && self.lender.is_done()
    }

    fn report(&mut self) -> &mut Report {
        let (report, name) = (self.pump.report(), &self.lender.name);
        let unconsumed = self.lender.unconsumed.load(Relaxed);
        report.unconsumed = Some(unconsumed);
        if unconsumed > 0 {
            report.warnings.push(format!(
                "some blocks of {name} were finished by no consumer, as none was attached, or it \
                 fell behind or went away; start it before the stream"
            ));
        }
        report
    }
}

impl Drop for Lending {
    fn drop(&mut self) {
        // A receiver may be dropped in the middle of its stream. After a panic, say nothing.
        if !thread::panicking() {
            let is_early = !self.pump.is_finished();
            self.tell_end(is_early.then(|| "it was closed before its stream's end".into()));
        }
    }
}
