//! The card, as one process sees it. It starts no thread: it works when it is stepped.
//!
//! It trusts no descriptor. What a card would get wrong in silence, it reports on its [`Log`].

mod channel;
pub mod clock;
mod compress;
mod context;
mod cq;
mod cq_ring;
mod cqe;
mod dmabuf;
mod events;
mod feed;
mod indirect;
mod keys;
mod layout;
mod log;
mod luck;
mod memlock;
mod pace;
mod qp;
mod rdma;
mod receive;
mod reuse;
mod scatter;
mod send;
#[cfg(test)]
mod tests;
mod trace;
pub mod uar;
mod wait;
mod wq;
mod wqe;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};
use std::{fmt, io};

pub use compress::{MAX_BLOCK as MAX_COMPRESSED, MiniFormat};
pub use context::{Context, Counting};
pub use cq::{CqRequest, Moderation};
pub use dmabuf::DmaBuf;
pub use indirect::{CONTEXT_LEN as KEY_CONTEXT_LEN, Indirect};
pub use keys::{Rights, TAG_BITS as KEY_TAG_BITS};
pub use log::Log;
pub use pace::RATES;
pub use qp::{QpRequest, QpState};
pub use rdma::Responder;
pub use receive::MAX_WQE_LEN as MAX_RECEIVE_WQE_LEN;
pub use scatter::Strides;
pub use wq::{WqRequest, WqState};

use crate::config::MTU;
use crate::dice::Dice;
use crate::fault::{Countdown, PortFault, QueueFault};
use crate::memory::{Dma, Window};
use crate::packet;
use crate::sys::{EBADF, ENODEV, EPERM, Errno};
use crate::wire::{Address, Origin, Route, Switch, Wire};
use cqe::Syndrome;
use events::Event;
use keys::Keys;
use memlock::{Charge, Memlock};

pub const PORT_NUMBER: u8 = 1;
pub const MAX_WQES: u32 = 1 << 15;
pub const MAX_CQES: u32 = 1 << 22;
/// How many descriptors a queue gets through before the next has its turn.
const BATCH: usize = 64;
/// A card steers frames in the order of the wire, and flow control pauses its whole port. So no
/// frame reaches a queue while one that is so many older waits for another queue of its context.
const MOST_OVERTAKEN: u64 = 512;

/// What a process's contexts share.
pub struct Port {
    pub wire: Arc<Wire>,
    pub log: Log,
    pub ticks: Arc<clock::TickPage>,
    pub dma: Dma,
    switch: Switch,
    keys: Keys,
    memlock: Memlock,
    /// The frame that is being received.
    frame: Vec<u8>,
    send_error: Countdown,
    receive_error: Countdown,
    lost_completion: Countdown,
    /// What a random fault has brought on in this step.
    due_fault: Option<PortFault>,
    streams: Cell<u64>,
}

impl Port {
    /// Tells one queue's dice from the others'. A program that makes its queues in the same order
    /// gets the same luck.
    fn next_stream(&self) -> u64 {
        self.streams.replace(self.streams.get() + 1)
    }

    fn dice(&self) -> Dice {
        Dice::new(&self.wire.config, self.next_stream())
    }

    /// Locks memory, or says why it cannot be.
    fn lock(&self, what: &str, address: u64, len: u64) -> Result<Charge, Errno> {
        self.memlock.charge(address, len).inspect_err(|&errno| {
            let limit = self.wire.config.memlock.unwrap_or_default();
            let errno = if errno == EPERM { "EPERM" } else { "ENOMEM" };
            self.log.note(format_args!(
                "{what} of {len} bytes takes locked memory past the limit of {limit} ({errno})"
            ));
        })
    }
}

pub struct Device {
    port: Port,
    /// By the descriptor through which the program reaches each.
    contexts: BTreeMap<i32, Context>,
    /// What the contexts have been told of the port.
    link_changes: u32,
    is_removed: bool,
}

impl Device {
    /// The log goes to `capture`, or else to standard error.
    pub fn new(wire: Arc<Wire>, dma: Dma, capture: Option<Sender<String>>) -> io::Result<Self> {
        let port = Port {
            ticks: Arc::new(clock::TickPage::new()?),
            switch: Switch::new(Arc::clone(&wire)),
            memlock: Memlock::new(wire.config.memlock),
            keys: Keys::default(),
            frame: Vec::new(),
            send_error: Countdown::default(),
            receive_error: Countdown::default(),
            lost_completion: Countdown::default(),
            due_fault: None,
            streams: Cell::new(0),
            log: Log::new(Arc::clone(&wire), capture),
            wire,
            dma,
        };
        Ok(Self {
            link_changes: port.wire.link_changes(),
            is_removed: false,
            contexts: BTreeMap::new(),
            port,
        })
    }

    pub fn open(&mut self, fd: i32) -> Result<(), Errno> {
        self.close(fd);
        self.notice_port();
        if self.is_removed {
            return Err(ENODEV);
        }
        let context = Context::new(self.port.wire.unique_number())?;
        self.contexts.insert(fd, context);
        self.count_loopback_users();
        Ok(())
    }

    pub fn close(&mut self, fd: i32) {
        if let Some(mut context) = self.contexts.remove(&fd) {
            context.clear(&mut self.port);
            self.count_loopback_users();
        }
    }

    pub fn count_loopback_users(&self) {
        let hears_itself = self.contexts.values().any(Context::hears_itself);
        let count = self.contexts.len() as u32 + u32::from(hears_itself);
        self.port.wire.set_loopback_users(count);
    }

    pub fn context(&mut self, fd: i32) -> Result<(&mut Context, &mut Port), Errno> {
        Ok((self.contexts.get_mut(&fd).ok_or(EBADF)?, &mut self.port))
    }

    pub fn log(&self) -> &Log {
        &self.port.log
    }

    pub fn is_removed(&self) -> bool {
        self.is_removed
    }

    /// Tells every context of each change to the port since the last call.
    pub fn notice_port(&mut self) {
        while self.link_changes != self.port.wire.link_changes() {
            self.link_changes = self.link_changes.wrapping_add(1);
            let event = match self.link_changes % 2 {
                0 => Event::PortActive,
                _ => Event::PortError,
            };
            for context in self.contexts.values() {
                context.announce(event, PORT_NUMBER.into());
            }
        }
        if !self.is_removed && self.port.wire.is_removed() {
            self.is_removed = true;
            for context in self.contexts.values_mut() {
                context.announce(Event::DeviceFatal, 0);
                context.clear(&mut self.port);
            }
        }
    }

    pub fn raise(&mut self, fault: QueueFault) {
        match fault {
            QueueFault::SendError(count) => self.port.send_error = Countdown(count),
            QueueFault::ReceiveError(count) => self.port.receive_error = Countdown(count),
            QueueFault::LostCompletion(count) => self.port.lost_completion = Countdown(count),
            QueueFault::CqOverrun => self.contexts.values_mut().for_each(Context::kill_cqs),
        }
    }

    /// Gives each queue one turn. Returns whether any had work.
    pub fn step(&mut self, now: Instant) -> bool {
        self.notice_port();
        if self.is_removed {
            // A program may ring doorbells until it hears of this, and they reach nothing.
            return false;
        }
        self.port.ticks.timestamp(false);
        self.port.keys.withheld.get_mut().flush_if_due(now);
        let mut worked = false;
        for context in self.contexts.values_mut() {
            worked |= context.step(&mut self.port, now);
        }
        self.port.switch.flush();
        if let Some(fault) = self.port.due_fault.take() {
            self.port.log.trace(format_args!("fault: {fault:?}"));
            if let Err(error) = self.port.wire.request(fault) {
                self.port
                    .log
                    .note(format_args!("cannot raise a fault: {error}"));
            }
            self.notice_port();
        }
        worked
    }

    /// Lets all that was written to dma-bufs arrive.
    pub fn flush_writes(&mut self) {
        self.port.keys.withheld.get_mut().flush();
    }

    /// Steps until nothing more can be done.
    pub fn settle(&mut self) {
        while self.step(Instant::now()) {}
    }

    /// Hands a frame to this process's flow rules, and delivers it.
    pub fn inject(&mut self, frame: &[u8]) {
        if packet::exceeds_mtu(frame, MTU) {
            let (log, len) = (&self.port.log, frame.len());
            return log.say(format_args!(
                "an injected frame of {len} bytes exceeds the MTU of {MTU} (dropped by the port)"
            ));
        }
        let ours: Vec<_> = self.contexts.values().map(|context| context.id).collect();
        let mut route = Route::default();
        let switch = &mut self.port.switch;
        switch.steer(frame, Origin::Injected(&ours), &mut route);
        while !self.port.switch.forward(frame, &mut route) {
            if !self.step(Instant::now()) {
                // Only the caller could make room, by posting buffers.
                self.port.wire.count_drops(route.abandon() as u64);
                let log = &self.port.log;
                log.say("an injected frame found its queue's backlog full (dropped and counted)");
            }
        }
        self.settle();
    }

    pub fn is_open(&self) -> bool {
        !self.contexts.is_empty()
    }

    /// The inboxes in which a new frame means new work.
    pub fn open_inboxes(&self) -> impl Iterator<Item = Address> {
        self.contexts
            .values()
            .flat_map(Context::receive_queues)
            .filter(|queue| queue.takes_frames(self.port.wire.config.lossless))
            .filter(|queue| !queue.feed.is_held())
            .flat_map(|queue| queue.feed.address())
    }
}

/// A queue's ring and its doorbell record.
struct Pinned {
    ring: Window,
    record: Window,
    _charges: (Charge, Arc<Charge>),
}

/// A broken rule that stops a queue.
struct Fault {
    syndrome: Syndrome,
    rule: String,
}

impl Fault {
    fn operation(rule: String) -> Self {
        let syndrome = Syndrome::Operation;
        Self { syndrome, rule }
    }

    fn protection(rule: String) -> Self {
        let syndrome = Syndrome::Protection;
        Self { syndrome, rule }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = format!("{:?}", self.syndrome).to_lowercase();
        write!(f, "{} ({kind} error, and the queue stops)", self.rule)
    }
}

/// Tells a step that the program left out from one that it is about to take.
#[derive(Default)]
struct Overdue {
    since: Option<Instant>,
    reported: bool,
}

impl Overdue {
    /// Far longer than a thread is kept off its core between two stores.
    const AFTER: Duration = Duration::from_secs(2);

    /// Returns true once, when `pending` has held for too long.
    fn check(&mut self, pending: bool, now: Instant) -> bool {
        if !pending {
            *self = Self::default();
            return false;
        }
        let is_due = !self.reported && now - *self.since.get_or_insert(now) > Self::AFTER;
        self.reported |= is_due;
        is_due
    }
}
