//! A stream's shared queue, and beside it a queue for each source that a rule can tell apart.
//!
//! The shared queue takes all that no other does, so a source's queue can come and go while the
//! stream runs, and no packet is lost by that.

mod control;
mod own;
mod waiting;

use self::control::{Control, Job, Mail, Mailbox};
pub(crate) use self::own::OwnQueues;
use self::waiting::Waiting;
use crate::error::{Error, Result};
use crate::host::Descriptors;
use crate::memory::SliceList;
use crate::queue::{
    Arrival, MOST_LENT, Planner, QueueMaker, SlotQueue, Source, SourceQueue, SourceRing,
};

/// After so many rounds without a packet, the shared queue is taken to have no sources.
const ROUNDS_ALONE: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// No source has been given a queue.
    Shared,
    Steering,
    /// The sources go back to the shared queue first, so that they all end at one moment.
    Closing,
    /// They have, and the shared queue stops once no queue waits.
    Closed,
    Stopped,
}

pub(crate) struct SourceQueues<S, Q: SourceQueue> {
    shared: S,
    /// This thread's. Other threads have theirs.
    own: OwnQueues<Q>,
    mailboxes: Vec<Mailbox<Q>>,
    control: Option<Control<Q>>,
    phase: Phase,
    waiting: Waiting<Q>,
    /// The packets that are left of the shared queue's turn.
    left: usize,
    /// For how many rounds only the sources' queues have had packets. It stays once they close.
    rounds_alone: usize,
    /// How many sources have a queue, and what the last one's is like.
    steered: usize,
    ring: Option<SourceRing>,
    failure: Option<Error>,
}

impl<S: Source, Q: SourceQueue> SourceQueues<S, Q> {
    /// Also gives the queues of each further thread. Without a `maker`, it is just the shared queue.
    pub(crate) fn new(
        shared: S,
        maker: Option<impl QueueMaker<Queue = Q>>,
        threads: usize,
    ) -> Result<(Self, Vec<OwnQueues<Q>>)> {
        let (mut mailboxes, mut others) = (Vec::new(), Vec::new());
        let (control, news) = match maker {
            Some(maker) => Control::start(maker, threads).map(Some)?.unzip(),
            None => (None, None),
        };
        let own = OwnQueues::new(control.as_ref().zip(news));
        for _ in 1..threads {
            let (mailbox, news) = Mailbox::new()?;
            others.push(OwnQueues::new(
                control.as_ref().map(|control| (control, news)),
            ));
            mailboxes.push(mailbox);
        }
        let queues = Self {
            shared,
            own,
            mailboxes,
            control,
            phase: Phase::Shared,
            waiting: Waiting::new(),
            left: 0,
            rounds_alone: 0,
            steered: 0,
            ring: None,
            failure: None,
        };
        Ok((queues, others))
    }

    fn read_mail(&mut self) {
        while let Some(mail) = self.own.next_mail() {
            match mail {
                Mail::Opened(entry) => self.waiting.push(entry),
                Mail::HasRules => self.waiting.note_rules(true),
                Mail::Count(steered) => self.steered = steered,
                Mail::AllClosed => self.phase = Phase::Closed,
            }
        }
        self.waiting.note_rules(false);
    }

    /// Hands the new queues that are due to their threads.
    #[cold]
    fn release_waiting(&mut self) {
        while let Some(entry) = self.waiting.pop_due() {
            self.ring = Some(entry.ring);
            match (entry.number() % (self.mailboxes.len() + 1)).checked_sub(1) {
                Some(other) => self.mailboxes[other].send(Mail::Opened(entry)),
                None => self.own.take_mail(Mail::Opened(entry)),
            }
        }
        if self.phase == Phase::Closed && self.waiting.len() == 0 {
            (self.mailboxes.iter()).for_each(|other| other.send(Mail::AllClosed));
            self.own.take_mail(Mail::AllClosed);
            (self.failure, self.phase) = (self.shared.stop().err(), Phase::Stopped);
        }
    }

    /// Each of the sources that have no queue gets as long a turn as one that has.
    fn shared_turn(&self) -> usize {
        self.ring.map_or(MOST_LENT, |ring| {
            let served = self.steered.saturating_sub(self.waiting.len());
            ring.turn * ring.sources.saturating_sub(served).max(1)
        })
    }

    #[inline(never)]
    fn next_of_any<'a>(
        &'a mut self,
        most: usize,
        datagrams: &mut SliceList<'a>,
    ) -> Result<Option<Arrival<'a>>> {
        if self.waiting.len() > 0 || self.phase == Phase::Closed {
            self.release_waiting();
        }
        if let Some(error) = self.failure.take() {
            return Err(error);
        }
        // What a closed queue still has is older than what the shared one has of its source. But
        // sources that were there all along must have their turns, or their packets would be late.
        let is_steering = self.phase == Phase::Steering;
        let are_first = !is_steering && self.rounds_alone >= ROUNDS_ALONE;
        if (self.left == 0 && self.own.advance()) || (are_first && self.own.advance()) {
            return self.own.take(most, datagrams);
        }
        if self.left == 0 {
            self.left = self.shared_turn();
        }
        if let Some(arrival) = self.shared.next(most.min(self.left), datagrams)? {
            let len = arrival.len(datagrams.len());
            self.left = self.left.saturating_sub(len);
            self.waiting.note_shared(len);
            self.rounds_alone *= usize::from(!is_steering);
            return Ok(Some(arrival));
        }
        self.left = 0;
        self.waiting.note_shared(usize::MAX);
        match self.own.advance() {
            true => {
                self.rounds_alone += usize::from(is_steering);
                self.own.take(most, datagrams)
            }
            // Not silence, as a queue that has waited may have packets.
            false => Ok((self.waiting.has_rules()).then_some(Arrival::Nothing(None, None))),
        }
    }
}

impl<S: Source, Q: SourceQueue> Source for SourceQueues<S, Q> {
    const IS_LIVE: bool = S::IS_LIVE;
    const IS_IN_KERNEL: bool = S::IS_IN_KERNEL;

    fn name(&self) -> &'static str {
        self.shared.name()
    }

    #[inline]
    fn batch_len(&self) -> usize {
        match self.waiting.len() {
            0 => self.shared.batch_len(),
            // Each plan may find one due.
            _ => MOST_LENT,
        }
    }

    #[inline]
    fn next<'a>(
        &'a mut self,
        most: usize,
        datagrams: &mut SliceList<'a>,
    ) -> Result<Option<Arrival<'a>>> {
        match self.phase {
            Phase::Shared => self.shared.next(most, datagrams),
            _ => self.next_of_any(most, datagrams),
        }
    }

    #[inline]
    fn begin_turn(&mut self) {
        self.shared.begin_turn();
        if self.phase != Phase::Shared {
            self.read_mail();
        }
    }

    fn stop(&mut self) -> Result<()> {
        match (self.phase, &self.control) {
            (Phase::Steering, Some(control)) => {
                control.send(Job::CloseAll);
                self.phase = Phase::Closing;
            }
            (Phase::Shared, _) => {
                self.control = None;
                (self.mailboxes.iter()).for_each(|other| other.send(Mail::AllClosed));
                return self.shared.stop();
            }
            _ => {}
        }
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.shared.has_ended() && (self.phase == Phase::Shared || self.own.has_ended())
    }

    fn arm<'a>(&'a mut self, descriptors: &mut Descriptors<'a>) -> Result<bool> {
        Ok(self.shared.arm(descriptors)?
            && (self.phase == Phase::Shared
                || (!self.waiting.has_rules() && self.own.arm(descriptors)?)))
    }

    #[inline]
    fn slot_queue(&mut self) -> Option<&mut dyn SlotQueue> {
        self.shared.slot_queue()
    }

    #[inline]
    fn plan(&mut self, planner: &mut impl Planner) {
        self.own.plan(planner);
        if self.phase == Phase::Steering {
            self.read_mail();
        }
        self.waiting.note_standings(planner);
        while let Some(control) = &self.control
            && matches!(self.phase, Phase::Shared | Phase::Steering)
            && let Some(order) = planner.next_order()
        {
            control.send(Job::Steer(order));
            self.phase = Phase::Steering;
        }
    }

    #[inline]
    fn refill(&mut self) -> Result<()> {
        self.own.refill()
    }

    fn host_drops(&self) -> Option<u64> {
        self.shared.host_drops()
    }

    fn recent_host_drops(&self) -> Option<u64> {
        self.shared.recent_host_drops()
    }

    fn drop_counter(&self) -> Option<&str> {
        self.shared.drop_counter()
    }

    fn warnings(&self) -> Vec<String> {
        let of_queues = self.control.iter().flat_map(Control::warnings);
        self.shared
            .warnings()
            .into_iter()
            .chain(of_queues)
            .collect()
    }
}
