//! What the threads of one stream know of each other, without the placer's lock.
//!
//! One that ran a window ahead of another would make that one's packets late. So there is a clock that
//! goes on with the stream, and each thread has a mark: the time up to which it has handed over all
//! its packets. None hands over more while another's mark is too far behind.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::error::{Error, Result};
use crate::host::{Bell, Cores};
use crate::place::Progress;

/// While packets are held and the next ones decide, a thread may be ahead by so many of each source.
const UNSETTLED_LEAD: u64 = 64;
/// Packets that only wait move a thread's mark slowly, as its other sources stand still meanwhile.
const WAITING_PER_TICK: u64 = 8;

/// One thread's.
pub(super) struct Seat {
    mark: AtomicU64,
    /// The last poll after which it has found its queues empty.
    answered: AtomicU64,
    pub sleeper: Sleeper,
}

/// Wakes a thread, and costs a system call only if that sleeps.
pub(super) struct Sleeper {
    pub bell: Bell,
    is_set: AtomicBool,
}

impl Sleeper {
    fn new() -> Result<Self> {
        let (bell, is_set) = (Bell::new()?, AtomicBool::new(false));
        Ok(Self { bell, is_set })
    }

    /// Before the last look at what the sleep is to wait for.
    pub(super) fn set(&self) {
        self.bell.silence();
        self.is_set.store(true, SeqCst);
    }

    #[inline]
    pub(super) fn wake(&self) {
        if self.is_set.load(SeqCst) && self.is_set.swap(false, SeqCst) {
            self.bell.ring();
        }
    }
}

/// What the threads' sources have said of themselves.
#[derive(Debug, Default)]
pub(super) struct Status {
    /// All share one counter.
    pub host_drops: Option<u64>,
    /// By thread.
    pub warnings: Vec<Vec<String>>,
    pub failure: Option<Error>,
}

pub(super) struct Team {
    pub seats: Box<[Seat]>,
    /// The user's.
    pub sleeper: Sleeper,
    clock: AtomicU64,
    /// How often the threads have been asked whether their queues are empty.
    polls: AtomicU64,
    most_lead: AtomicU64,
    pub has_new_packets: AtomicBool,
    /// Whether the user's thread is to be woken for any packet, and not only for a block.
    pub awaits_packets: AtomicBool,
    /// The sources take no more packets, or else are to be dropped as they are.
    pub is_stopping: AtomicBool,
    pub is_abandoned: AtomicBool,
    /// Each thread pins itself to one of them.
    pub cores: Arc<OnceLock<Cores>>,
    status: Mutex<Status>,
}

impl Team {
    pub(super) fn new(threads: usize, most_lead: u64, cores: Arc<OnceLock<Cores>>) -> Result<Self> {
        let seat = |_| {
            let (mark, sleeper) = (AtomicU64::new(0), Sleeper::new()?);
            let answered = AtomicU64::new(0);
            Ok(Seat {
                mark,
                answered,
                sleeper,
            })
        };
        Ok(Self {
            seats: (0..threads).map(seat).collect::<Result<_>>()?,
            sleeper: Sleeper::new()?,
            clock: AtomicU64::new(0),
            polls: AtomicU64::new(0),
            most_lead: AtomicU64::new(most_lead),
            has_new_packets: AtomicBool::new(false),
            awaits_packets: AtomicBool::new(true),
            is_stopping: AtomicBool::new(false),
            is_abandoned: AtomicBool::new(false),
            cores,
            status: Mutex::new(Status {
                warnings: vec![Vec::new(); threads],
                ..Status::default()
            }),
        })
    }

    pub(super) fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub(super) fn clock(&self) -> u64 {
        self.clock.load(SeqCst)
    }

    #[inline]
    pub(super) fn most_lead(&self) -> u64 {
        self.most_lead.load(SeqCst)
    }

    /// A thread that has the placer has given it so many packets, and so many for each of its sources.
    #[inline]
    pub(super) fn note(
        &self,
        seat: usize,
        (packets, of_each): (usize, usize),
        progress: [Option<Progress>; 2],
    ) {
        let (packets, now) = (packets as u64, self.clock());
        let (elapsed, mark) = match progress {
            [Some(before), Some(after)] => {
                self.most_lead.store(after.most_lead, SeqCst);
                let elapsed = after.highest.saturating_sub(before.highest);
                let own = self.seats[seat].mark.load(SeqCst);
                if after.placed > before.placed {
                    (elapsed, (now + elapsed).saturating_sub(after.lag))
                } else if after.tickets > before.tickets {
                    // Its packets wait for the others, so those have to be read.
                    let own = own + packets.div_ceil(WAITING_PER_TICK);
                    (own.saturating_sub(now), own)
                } else {
                    // Packets that were all refused do not say how far behind it is.
                    (elapsed, now.min(own + packets))
                }
            }
            _ => {
                let step = of_each as u64 * self.most_lead().div_ceil(UNSETTLED_LEAD);
                let mark = self.seats[seat].mark.load(SeqCst) + step;
                (mark.saturating_sub(now), mark)
            }
        };
        self.clock.store(now + elapsed, SeqCst);
        self.seats[seat].mark.store(mark, SeqCst);
        self.has_new_packets.store(true, SeqCst);
    }

    /// The thread has handed over all that came before this time.
    #[inline]
    pub(super) fn vouch(&self, seat: usize, time: u64) {
        self.seats[seat].mark.fetch_max(time, SeqCst);
    }

    /// Has each thread look at its queues, and gives that poll's number.
    pub(super) fn poll(&self) -> u64 {
        let poll = self.polls.fetch_add(1, SeqCst) + 1;
        self.seats.iter().for_each(|seat| seat.sleeper.wake());
        poll
    }

    #[inline]
    pub(super) fn last_poll(&self) -> u64 {
        self.polls.load(SeqCst)
    }

    /// The thread has handed over all that came before this poll.
    #[inline]
    pub(super) fn answer(&self, seat: usize, poll: u64) {
        if self.seats[seat].answered.swap(poll, SeqCst) < poll {
            self.sleeper.wake();
        }
    }

    pub(super) fn has_answered(&self, seat: usize) -> bool {
        self.seats[seat].answered.load(SeqCst) >= self.last_poll()
    }

    pub(super) fn have_all_answered(&self, poll: u64) -> bool {
        (self.seats.iter()).all(|seat| seat.answered.load(SeqCst) >= poll)
    }

    /// The thread has no more packets.
    pub(super) fn leave(&self, seat: usize) {
        self.vouch(seat, u64::MAX);
        self.answer(seat, u64::MAX);
    }

    pub(super) fn has_ended(&self) -> bool {
        (self.seats.iter()).all(|seat| seat.mark.load(SeqCst) == u64::MAX)
    }

    /// Whether the thread may hand packets over. One that sleeps is woken in time, to move its mark.
    #[inline]
    pub(super) fn may_go_on(&self, seat: usize) -> bool {
        let (now, lead) = (self.clock(), self.most_lead());
        let (own, mut may) = (self.seats[seat].mark.load(SeqCst), true);
        for other in &self.seats {
            let mark = other.mark.load(SeqCst);
            if mark < own && now.saturating_sub(mark) > lead / 2 {
                other.sleeper.wake();
                may &= now - mark <= lead;
            }
        }
        may
    }

    pub(super) fn raise(&self, flag: &AtomicBool) {
        flag.store(true, SeqCst);
        self.seats.iter().for_each(|seat| seat.sleeper.wake());
    }
}
