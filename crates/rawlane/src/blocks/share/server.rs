//! The thread that talks to the consumers, so that the receiving one never waits for them.

use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::backlog::{Backlog, Offer};
use super::consumer::Consumer;
use super::message::{self, Notice};
use super::socket::{self, RETRY};
use crate::memory::View;
use crate::place::Report;

const MAX_CONSUMERS: usize = 64;
/// How long the end of the stream waits for a consumer that reads nothing.
const PATIENCE: Duration = Duration::from_secs(10);

#[allow(clippy::large_enum_variant, reason = "lending must not allocate")]
pub(super) enum Task {
    /// The receiver is ready for traffic.
    Open,
    /// With the slots that a live stream can spare.
    Lend(Offer, Option<usize>),
    Progress(Box<Report>),
    End(Box<Report>, Option<String>),
}

pub(super) struct Server {
    pub listener: UnixListener,
    pub tasks: mpsc::Receiver<Task>,
    /// An eventfd that is rung after each task.
    pub bell: Arc<OwnedFd>,
    pub has_had_consumer: Arc<AtomicBool>,
    pub consumers: Vec<Consumer>,
    pub backlog: Backlog,
    pub report: Report,
}

impl Server {
    /// Serves until the end has been told, and gives the blocks that consumers still hold.
    pub(super) fn run(mut self) -> Vec<View> {
        if let Ok(Task::Open) = self.tasks.recv() {
            while self.do_tasks() {
                self.exchange();
                self.sleep(None);
            }
            self.see_off();
        }
        self.consumers
            .into_iter()
            .flat_map(Consumer::part)
            .collect()
    }

    /// `false` after the last.
    fn do_tasks(&mut self) -> bool {
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        loop {
            match self.tasks.try_recv() {
                Ok(Task::Open) => {}
                Ok(Task::Lend(offer, spare)) => {
                    self.backlog.spare = spare;
                    self.backlog.push(offer);
                }
                Ok(Task::Progress(report)) => {
                    (self.consumers.iter_mut()).for_each(|one| one.tell_progress(&report));
                    self.report = *report;
                }
                Ok(Task::End(report, failure)) => {
                    // The stream needs no more memory.
                    self.backlog.spare = None;
                    self.report = *report;
                    self.lend();
                    for consumer in &mut self.consumers {
                        consumer.tell_end(&self.report, failure.clone());
                    }
                    return false;
                }
                Err(mpsc::TryRecvError::Empty) => break,
                Err(mpsc::TryRecvError::Disconnected) => return false,
            }
        }
        self.accept();
        true
    }

    fn accept(&mut self) {
        let accepted = self.listener.accept();
        match accepted.and_then(|(socket, _)| socket.set_nonblocking(true).map(|()| socket)) {
            Ok(socket) => self.admit(socket),
            Err(cause) if cause.kind() == std::io::ErrorKind::WouldBlock => {}
            Err(_) => thread::sleep(RETRY),
        }
    }

    fn admit(&mut self, socket: UnixStream) {
        crate::host::keep_from_children(&socket);
        let is_full = self.consumers.len() == MAX_CONSUMERS;
        let crowding = || format!("it has its {MAX_CONSUMERS} consumers already; end one");
        if let Some(why) = socket::objection(&socket).or(is_full.then(crowding)) {
            let mut refusal = Vec::new();
            message::write(&Notice::Refusal(why), &mut refusal);
            let _ = socket::send(&socket, &refusal, &[]);
        } else {
            let next = self.backlog.numbers().end;
            self.consumers.push(Consumer::welcome(socket, next));
            self.has_had_consumer.store(true, Relaxed);
        }
    }

    /// Takes back what has been returned, lends what may be lent, and gives up what cannot wait.
    fn lend(&mut self) {
        let (backlog, report) = (&mut self.backlog, &self.report);
        self.consumers.retain_mut(|one| one.listen(backlog, report));
        (self.consumers.iter_mut()).for_each(|one| one.serve(backlog, report));
        for number in backlog.numbers() {
            if !backlog.is_too_long() && self.consumers.iter().any(|one| one.awaits(number)) {
                break;
            }
            let oldest = backlog.pop().expect("each number has a block");
            (self.consumers.iter_mut()).for_each(|one| one.miss(number, &oldest));
        }
    }

    /// Tells whether any consumer took a notice.
    fn exchange(&mut self) -> bool {
        self.lend();
        (self.consumers.iter_mut()).fold(false, |any, consumer| consumer.flush() | any)
    }

    /// A consumer can read what is in its socket after we have gone, so only the rest is awaited.
    fn see_off(&mut self) {
        let mut last_progress = Instant::now();
        loop {
            if self.exchange() {
                last_progress = Instant::now();
            }
            let left = PATIENCE.saturating_sub(last_progress.elapsed());
            if left.is_zero() || !self.consumers.iter().any(Consumer::has_unsent) {
                return;
            }
            self.sleep(Some(left));
        }
    }

    /// With a limit, it is woken by the present consumers alone.
    fn sleep(&self, limit: Option<Duration>) {
        let watch = |consumer: &Consumer| match consumer.has_unsent() {
            true => PollFlags::IN | PollFlags::OUT,
            false => PollFlags::IN,
        };
        let consumers = self.consumers.iter();
        let mut watched: Vec<_> = consumers
            .map(|one| PollFd::new(&one.socket, watch(one)))
            .collect();
        if limit.is_none() {
            watched.push(PollFd::new(&self.listener, PollFlags::IN));
            watched.push(PollFd::new(&self.bell, PollFlags::IN));
        }
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        let _ = rustix::event::poll(&mut watched, limit.as_ref());
    }
}
