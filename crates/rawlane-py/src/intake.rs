//! The thread that takes packets in, and the queue of blocks that it fills.
//!
//! Packets move only while the library's receiver is called. Python pauses for longer than any
//! ring lasts, so a thread that never needs the GIL does the calling.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};
use std::{io, mem};

use rawlane::{Block, Error, GapEvent, Receiver, Report, StopHandle};
use rawlane_options::ReceiverMetrics;

use crate::bell::Bell;

/// The longest that the thread keeps a request waiting.
const TICK: Duration = Duration::from_millis(20);
/// How often it looks at the ledger while no block comes. That reads the card's counters.
const REVIEW: Duration = Duration::from_millis(250);
/// The blocks of a capture that are read before they are asked for.
const READ_AHEAD: usize = 2;
/// The library leaves a consumer this many blocks, so fewer are never why a stream stands still.
const ALWAYS_SPARE: usize = 4;
/// Further gap events are only counted, until some have been taken.
const MOST_EVENTS: usize = 1 << 16;

#[derive(Default)]
pub struct Intake {
    state: Mutex<State>,
    changed: Condvar,
    stop: StopHandle,
    control: Mutex<Option<mpsc::Receiver<Vec<u8>>>>,
    /// Each block that the user holds has a clone.
    loans: Arc<()>,
}

#[derive(Default)]
struct State {
    ready: VecDeque<Block>,
    events: VecDeque<GapEvent>,
    missed_events: u64,
    /// Made when the user asks for a descriptor.
    bell: Option<Bell>,
    /// Of the last block that had a packet.
    header_len: usize,
    /// Nobody will take another block.
    is_abandoned: bool,
    has_ended: bool,
    failure: Option<Error>,
    is_failure_told: bool,
    report: Report,
    is_report_wanted: bool,
    /// Since when the stream has lacked memory, and how many blocks the user held then.
    starved: Option<(Instant, usize)>,
}

impl State {
    fn ring(&mut self) {
        let has_news = self.has_ended || !self.ready.is_empty() || !self.events.is_empty();
        self.bell.iter_mut().for_each(|bell| bell.set(has_news));
    }
}

/// A block in the user's hands.
pub struct Taken {
    pub block: Block,
    pub header_len: usize,
    _loan: Arc<()>,
}

#[allow(clippy::large_enum_variant, reason = "nearly all are blocks")]
pub enum Next {
    Block(Taken),
    /// Gap events wait, and no block.
    Events,
    Failed(Error),
    Ended,
    /// Nothing can come until some of the blocks that are `held` are dropped.
    Starved {
        held: usize,
        since: Instant,
    },
}

impl Intake {
    pub fn stop_handle(&self) -> &StopHandle {
        &self.stop
    }

    pub fn control(&self) -> MutexGuard<'_, Option<mpsc::Receiver<Vec<u8>>>> {
        self.control.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The thread's whole work.
    pub fn run(&self, receiver: Receiver, metrics: Option<ReceiverMetrics>) {
        // After a panic too, nobody may be left waiting.
        struct Ending<'a>(&'a Intake);
        impl Drop for Ending<'_> {
            fn drop(&mut self) {
                let mut state = self.0.lock();
                state.has_ended = true;
                self.0.tell(&mut state);
            }
        }
        let _ending = Ending(self);
        self.pump(receiver, metrics);
    }

    fn pump(&self, mut receiver: Receiver, mut metrics: Option<ReceiverMetrics>) {
        let is_live = receiver.interface().is_some();
        let (mut quiet_since, mut look) = (Instant::now(), None);
        self.publish(&mut receiver);
        while !receiver.is_finished() {
            if let Some(metrics) = &mut metrics {
                metrics.note(&mut receiver);
            }
            let state = self.lock();
            if state.is_report_wanted {
                drop(state);
                self.publish(&mut receiver);
            } else if !is_live && state.is_abandoned && state.starved.is_some() {
                break;
            } else if !is_live && state.ready.len() >= READ_AHEAD {
                drop(self.changed.wait(state));
                continue;
            } else {
                drop(state);
            }
            match receiver.recv_timeout(TICK) {
                Ok(Some(block)) => {
                    self.deliver(block);
                    (quiet_since, look) = (Instant::now(), None);
                }
                Ok(None) if quiet_since.elapsed() < REVIEW => {}
                Ok(None) => {
                    (quiet_since, look) = (Instant::now(), self.review(&mut receiver, look))
                }
                Err(error) => self.lock().failure = Some(error),
            }
        }
        self.publish(&mut receiver);
    }

    fn deliver(&self, block: Block) {
        let mut state = self.lock();
        state.starved = None;
        if !state.is_abandoned {
            state.ready.push_back(block);
            self.tell(&mut state);
        }
    }

    pub fn add_event(&self, event: GapEvent) {
        let mut state = self.lock();
        if state.events.len() == MOST_EVENTS {
            state.missed_events += 1;
        } else if !state.is_abandoned {
            state.events.push_back(event);
            self.tell(&mut state);
        }
    }

    /// How many wait, and how many have found no room.
    pub fn count_events(&self) -> (usize, u64) {
        let state = self.lock();
        (state.events.len(), state.missed_events)
    }

    pub fn pop_event(&self) -> Option<GapEvent> {
        let mut state = self.lock();
        let event = state.events.pop_front();
        state.ring();
        event
    }

    /// It is readable while [`next`](Self::next) has a block, an event or the end to give.
    pub fn descriptor(&self) -> io::Result<RawFd> {
        let mut state = self.lock();
        let bell = state.bell.take().map_or_else(Bell::new, Ok)?;
        let descriptor = state.bell.insert(bell).as_fd().as_raw_fd();
        state.ring();
        Ok(descriptor)
    }

    fn tell(&self, state: &mut State) {
        state.ring();
        self.changed.notify_all();
    }

    /// Tells from two looks, with no block between them, whether held blocks starve the stream.
    /// Without memory, a live stream discards its packets and a capture stands still.
    fn review(&self, receiver: &mut Receiver, before: Option<Look>) -> Option<Look> {
        let report = receiver.report();
        // The stream may be another process's, which has no interface here.
        let is_live = report.backend != "capture";
        let mut state = self.lock();
        let now = state.ready.is_empty().then(|| Look {
            received: report.received,
            discarded: report.outcomes.overrun + report.missed_blocks,
            held: self.held(),
        })?;
        let before = before.filter(|before| before.held == now.held && now.held >= ALWAYS_SPARE);
        let is_starved = before.is_some_and(|before| match is_live {
            // A slow stream may discard nothing between two looks.
            true => now.discarded != before.discarded || state.starved.is_some(),
            false => now.received == before.received,
        });
        state.starved = is_starved.then(|| state.starved.unwrap_or((Instant::now(), now.held)));
        Some(now)
    }

    fn publish(&self, receiver: &mut Receiver) {
        let report = receiver.report().clone();
        let mut state = self.lock();
        (state.report, state.is_report_wanted) = (report, false);
        self.changed.notify_all();
    }

    /// `None` if there is nothing to tell after `sleep`.
    pub fn next(&self, sleep: Duration) -> Option<Next> {
        let mut state = self.wait_while(sleep, |state| {
            state.ready.is_empty() && state.events.is_empty()
        });
        if let Some(block) = state.ready.pop_front() {
            self.tell(&mut state);
            let header = (0..block.len()).find_map(|slot| block.header(slot));
            state.header_len = header.map_or(state.header_len, <[u8]>::len);
            return Some(Next::Block(Taken {
                block,
                header_len: state.header_len,
                _loan: Arc::clone(&self.loans),
            }));
        }
        if !state.events.is_empty() {
            return Some(Next::Events);
        }
        if state.has_ended {
            let is_told = mem::replace(&mut state.is_failure_told, true);
            let failure = state.failure.clone().filter(|_| !is_told);
            return Some(failure.map_or(Next::Ended, Next::Failed));
        }
        let (since, held) = state.starved.filter(|&(_, held)| held == self.held())?;
        Some(Next::Starved { held, since })
    }

    pub fn ask_for_report(&self) {
        self.lock().is_report_wanted = true;
        self.changed.notify_all();
    }

    /// Whether the report is newer than the request for it.
    pub fn has_answered(&self, sleep: Duration) -> bool {
        let state = self.wait_while(sleep, |state| state.is_report_wanted);
        state.has_ended || !state.is_report_wanted
    }

    /// The latest report, and why the stream failed if it did.
    pub fn report(&self) -> (Report, Option<String>) {
        let state = self.lock();
        let failure = state.failure.as_ref().map(Error::to_string);
        (state.report.clone(), failure)
    }

    pub fn stop(&self) {
        self.stop.stop();
    }

    /// Stops, and drops the blocks that nobody has taken.
    pub fn abandon(&self) {
        self.stop();
        let mut state = self.lock();
        state.is_abandoned = true;
        state.ready.clear();
        self.changed.notify_all();
    }

    pub fn has_ended(&self, sleep: Duration) -> bool {
        self.wait_while(sleep, |_| true).has_ended
    }

    fn held(&self) -> usize {
        Arc::strong_count(&self.loans) - 1
    }

    /// The thread's end ends every wait.
    fn wait_while(&self, sleep: Duration, holds: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waits = |state: &mut State| !state.has_ended && holds(state);
        let waited = self.changed.wait_timeout_while(self.lock(), sleep, waits);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The ledger and the user's share of the blocks, at a time when none waits to be taken.
#[derive(Clone, Copy)]
struct Look {
    received: u64,
    discarded: u64,
    held: usize,
}
