//! The sources' queues that one thread serves, in turn.

use std::os::fd::AsFd;
use std::sync::mpsc::Sender;

use super::control::{Control, Job, Mail, News};
use crate::error::Result;
use crate::host::Descriptors;
use crate::memory::SliceList;
use crate::queue::{Arrival, Planner, Refill, Source, SourceQueue, SourceRing};

/// A queue is refilled when this share of it is free, as each refill has a cost of its own.
const REFILL_SHARE: usize = 8;

pub(super) struct Entry<Q> {
    queue: Q,
    pub ring: SourceRing,
    refill: Refill,
    /// How many places it has been given in all.
    given: u64,
    /// How many more it may use before it is due for a refill. 0 while it is.
    until_due: usize,
}

impl<Q> Entry<Q> {
    /// The queue is full.
    pub(super) fn new(number: usize, queue: Q, ring: SourceRing) -> Box<Self> {
        Box::new(Self {
            queue,
            ring,
            refill: Refill {
                queue: number,
                leases: Vec::with_capacity(ring.depth.min(64)),
                ..Refill::default()
            },
            given: ring.depth as u64,
            until_due: 1,
        })
    }

    pub(super) fn number(&self) -> usize {
        self.refill.queue
    }
}

impl<Q: SourceQueue> Entry<Q> {
    pub(super) fn is_ready(&mut self) -> bool {
        self.queue.is_ready()
    }
}

pub(crate) struct OwnQueues<Q> {
    #[allow(clippy::vec_box, reason = "they come boxed, and are large")]
    entries: Vec<Box<Entry<Q>>>,
    /// The one whose turn it is, and the packets that it has had in that.
    at: usize,
    had: usize,
    /// Those that are to be refilled.
    due: Vec<usize>,
    link: Option<Link<Q>>,
    is_closed: bool,
}

struct Link<Q> {
    jobs: Sender<Job<Q>>,
    news: News<Q>,
}

impl<Q: SourceQueue> OwnQueues<Q> {
    pub(super) fn new(link: Option<(&Control<Q>, News<Q>)>) -> Self {
        Self {
            entries: Vec::new(),
            at: 0,
            had: 0,
            due: Vec::new(),
            link: link.map(|(control, news)| Link {
                jobs: control.jobs(),
                news,
            }),
            is_closed: false,
        }
    }

    pub(super) fn next_mail(&mut self) -> Option<Mail<Q>> {
        self.link.as_mut()?.news.next()
    }

    pub(super) fn take_mail(&mut self, mail: Mail<Q>) {
        match mail {
            Mail::Opened(entry) => {
                self.entries.push(entry);
                self.due.reserve(self.entries.len());
            }
            Mail::HasRules | Mail::Count(_) => {}
            Mail::AllClosed => self.is_closed = true,
        }
    }

    /// Goes on to a queue that has something. `false` ends the round.
    #[inline]
    pub(super) fn advance(&mut self) -> bool {
        while let Some(entry) = self.entries.get_mut(self.at) {
            if self.had < entry.ring.turn && entry.queue.is_ready() {
                return true;
            }
            (self.at, self.had) = (self.at + 1, 0);
        }
        self.at = 0;
        false
    }

    /// From the queue that [`Self::advance`] has found.
    #[inline]
    pub(super) fn take<'a>(
        &'a mut self,
        most: usize,
        datagrams: &mut SliceList<'a>,
    ) -> Result<Option<Arrival<'a>>> {
        let Entry {
            queue,
            ring,
            until_due,
            ..
        } = &mut *self.entries[self.at];
        let arrival = queue.next(most.min(ring.turn - self.had), datagrams)?;
        let arrival = arrival.unwrap_or(Arrival::Nothing(None, None));
        let len = arrival.len(datagrams.len());
        self.had += len;
        // One that is ending gives nothing but its places, and is looked at after each.
        let used = match arrival {
            Arrival::Nothing(..) => usize::MAX,
            _ => len,
        };
        if (1..=used).contains(until_due) {
            self.due.push(self.at);
        }
        *until_due = until_due.saturating_sub(used);
        Ok(Some(arrival))
    }

    #[cold]
    fn remove_ended(&mut self) {
        for mut entry in self.entries.extract_if(.., |entry| entry.queue.has_ended()) {
            // An event that no queue is left to take would end every sleep.
            _ = entry.queue.arm(&mut Descriptors::new());
            if let Some(link) = &self.link {
                _ = link.jobs.send(Job::Destroy(entry.queue));
            }
        }
        (self.at, self.had) = (0, 0);
    }
}

impl<Q: SourceQueue> Source for OwnQueues<Q> {
    const IS_LIVE: bool = true;

    fn name(&self) -> &'static str {
        self.entries.first().map_or("", |entry| entry.queue.name())
    }

    #[inline]
    fn next<'a>(
        &'a mut self,
        most: usize,
        datagrams: &mut SliceList<'a>,
    ) -> Result<Option<Arrival<'a>>> {
        // The rest of this round, and then a whole one.
        match (0..2).any(|_| self.advance()) {
            true => self.take(most, datagrams),
            false => Ok(None),
        }
    }

    #[inline]
    fn begin_turn(&mut self) {
        while let Some(mail) = self.next_mail() {
            self.take_mail(mail);
        }
    }

    /// The shared queue's owner closes them.
    fn stop(&mut self) -> Result<()> {
        Ok(())
    }

    fn has_ended(&self) -> bool {
        (self.is_closed || self.link.is_none()) && self.entries.is_empty()
    }

    fn arm<'a>(&'a mut self, descriptors: &mut Descriptors<'a>) -> Result<bool> {
        let Some(Link { news, .. }) = &mut self.link else {
            return Ok(false);
        };
        let mut is_idle = news.arm();
        descriptors.push(News::as_fd(news));
        if let Some((first, others)) = self.entries.split_first_mut() {
            is_idle &= first.queue.arm(descriptors)?;
            for entry in others {
                is_idle &= entry.queue.arm_too()?;
            }
        }
        Ok(is_idle)
    }

    #[inline]
    fn plan(&mut self, planner: &mut impl Planner) {
        for &index in &self.due {
            let entry = &mut *self.entries[index];
            let (refill, depth) = (&mut entry.refill, entry.ring.depth);
            if let Some(queue) = entry.queue.slot_queue() {
                (refill.room, refill.posted) = (queue.room(), depth - queue.room());
                refill.completed = entry.given - refill.posted as u64;
                planner.aim(refill);
            }
        }
    }

    #[inline]
    fn refill(&mut self) -> Result<()> {
        let mut has_ended = false;
        while let Some(index) = self.due.pop() {
            let entry = &mut *self.entries[index];
            let (queue, refill) = (&mut entry.queue, &mut entry.refill);
            entry.until_due = entry.ring.depth.div_ceil(REFILL_SHARE);
            if queue.slot_queue().is_none() {
                has_ended |= queue.has_ended();
                continue;
            }
            entry.given += queue.room() as u64;
            if let (Some(table), None) = (&refill.table, refill.is_prepared) {
                refill.is_prepared = queue.prepare(table)?;
            }
            refill.leases.drain(..).for_each(|lease| queue.post(lease));
            queue.commit()?;
        }
        if has_ended {
            self.remove_ended();
        }
        Ok(())
    }
}
