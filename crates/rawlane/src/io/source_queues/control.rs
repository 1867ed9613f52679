//! The thread that makes and destroys the sources' queues, as that waits for the card's firmware.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::own::Entry;
use crate::error::{Error, Result};
use crate::host::{self, Bell, Joined};
use crate::queue::{Addresses, QueueMaker, Source, Steer};

const CHECK_EVERY: Duration = Duration::from_millis(250);

pub(super) enum Job<Q> {
    Steer(Steer),
    Destroy(Q),
    CloseAll,
    Quit,
}

pub(super) enum Mail<Q> {
    /// Before its rules are made, as those take packets at once.
    Opened(Box<Entry<Q>>),
    HasRules,
    /// How many are open.
    Count(usize),
    AllClosed,
}

/// Where mail for one thread is sent.
pub(super) struct Mailbox<Q>(Sender<Mail<Q>>, Arc<Bell>);

/// Where it is read.
pub(super) struct News<Q> {
    mail: Receiver<Mail<Q>>,
    peeked: Option<Mail<Q>>,
    bell: Arc<Bell>,
}

impl<Q> Mailbox<Q> {
    pub(super) fn new() -> Result<(Self, News<Q>)> {
        let ((sender, mail), bell, peeked) = (mpsc::channel(), Arc::new(Bell::new()?), None);
        Ok((Self(sender, Arc::clone(&bell)), News { mail, peeked, bell }))
    }

    pub(super) fn send(&self, mail: Mail<Q>) {
        // A thread that has gone needs none.
        _ = self.0.send(mail);
        self.1.ring();
    }
}

impl<Q> News<Q> {
    #[inline]
    pub(super) fn next(&mut self) -> Option<Mail<Q>> {
        self.peeked.take().or_else(|| self.mail.try_recv().ok())
    }

    /// For one who sleeps on its descriptor. `false` if there is mail already.
    pub(super) fn arm(&mut self) -> bool {
        self.bell.silence();
        self.peeked = self.next();
        self.peeked.is_none()
    }
}

impl<Q> AsFd for News<Q> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

pub(super) struct Control<Q> {
    jobs: Sender<Job<Q>>,
    warnings: Arc<Mutex<Vec<String>>>,
    /// Waited for, so that no rule outlives the receiver.
    _thread: Joined,
}

impl<Q: Source + 'static> Control<Q> {
    pub(super) fn start(
        maker: impl QueueMaker<Queue = Q>,
        threads: usize,
    ) -> Result<(Self, News<Q>)> {
        let ((jobs, all), (mailbox, news)) = (mpsc::channel(), Mailbox::new()?);
        let warnings = Arc::default();
        let maker = Maker {
            maker,
            threads,
            mailbox,
            open: BTreeSet::new(),
            refusal: None,
            warnings: Arc::clone(&warnings),
        };
        let thread = ("rawlane-queues", "make a queue for each source");
        let _thread = Joined::new(host::spawn(thread, move || maker.work(&all))?);
        let control = Self {
            jobs,
            warnings,
            _thread,
        };
        Ok((control, news))
    }

    pub(super) fn jobs(&self) -> Sender<Job<Q>> {
        self.jobs.clone()
    }

    pub(super) fn send(&self, job: Job<Q>) {
        // It takes jobs for as long as this lives.
        _ = self.jobs.send(job);
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        (self.warnings.lock().unwrap_or_else(PoisonError::into_inner)).clone()
    }
}

impl<Q> Drop for Control<Q> {
    fn drop(&mut self) {
        _ = self.jobs.send(Job::Quit);
    }
}

struct Maker<M: QueueMaker> {
    maker: M,
    threads: usize,
    mailbox: Mailbox<M::Queue>,
    open: BTreeSet<usize>,
    /// Why the first queue or rule could not be had.
    refusal: Option<Error>,
    warnings: Arc<Mutex<Vec<String>>>,
}

impl<M: QueueMaker> Maker<M> {
    fn work(mut self, jobs: &Receiver<Job<M::Queue>>) {
        let mut checked = Instant::now();
        loop {
            let job = match self.open.is_empty() {
                true => jobs.recv().map_err(RecvTimeoutError::from),
                false => jobs.recv_timeout(CHECK_EVERY),
            };
            let open = self.open.len();
            match job {
                Ok(Job::Steer(order)) => {
                    self.steer(order).unwrap_or_else(|error| self.refuse(error))
                }
                Ok(Job::Destroy(queue)) => {
                    queue.warnings().into_iter().for_each(|one| self.warn(one));
                    self.maker.destroy(queue);
                }
                Ok(Job::CloseAll) => {
                    self.close_all();
                    self.mailbox.send(Mail::AllClosed);
                }
                Ok(Job::Quit) | Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {}
            }
            if !self.open.is_empty() && checked.elapsed() >= CHECK_EVERY {
                checked = Instant::now();
                if let Err(error) = self.maker.check() {
                    self.close_all();
                    self.refuse(error);
                }
            }
            if self.open.len() != open {
                self.mailbox.send(Mail::Count(self.open.len()));
            }
        }
    }

    fn steer(&mut self, order: Steer) -> Result<()> {
        match order {
            Steer::Open(number, ring, addresses) => {
                self.maker.check()?;
                let numbers = (number, number % self.threads);
                let queue = self.maker.open(numbers, ring.depth)?;
                self.open.insert(number);
                (self.mailbox).send(Mail::Opened(Entry::new(number, queue, ring)));
                let outcome = self.add_rules(number, &addresses);
                self.mailbox.send(Mail::HasRules);
                outcome?;
            }
            Steer::Close(number) => self.close(number),
        }
        Ok(())
    }

    /// A queue that gets none is closed.
    fn add_rules(&mut self, number: usize, addresses: &[Addresses]) -> Result<()> {
        (self.maker.add(number, addresses[0])).inspect_err(|_| self.close(number))?;
        (addresses[1..].iter()).try_for_each(|&both| self.maker.add(number, both))
    }

    fn close(&mut self, number: usize) {
        self.open.remove(&number);
        self.maker.close(number);
    }

    fn close_all(&mut self) {
        (std::mem::take(&mut self.open).into_iter()).for_each(|number| self.maker.close(number));
    }

    fn refuse(&mut self, error: Error) {
        if self.refusal.is_none() {
            self.warn(format!(
                "some sources have no queue of their own, so their payloads are copied: {error}"
            ));
            self.refusal = Some(error);
        }
    }

    fn warn(&self, warning: String) {
        let mut all = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        if !all.contains(&warning) {
            all.push(warning);
        }
    }
}
