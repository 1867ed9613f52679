//! What a card tells us unasked: that completions are ready, and that something has gone wrong.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;
use std::{io, mem};

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{OFlags, fcntl_setfl};

use super::{Context, created, device_error};
use crate::backend::verbs::compression_record::CompressionRecord;
use crate::backend::verbs::sys;
use crate::error::{Error, Result};
use crate::host::{Poller, Ticker, wait_until_readable};

/// How often an owner that polls and never sleeps looks for trouble.
const LOOK_EVERY: Duration = Duration::from_millis(1);

/// What a card's asynchronous events have said.
#[derive(Default)]
pub(super) struct Health {
    is_removed: AtomicBool,
    is_link_up: AtomicBool,
    link_downs: AtomicU64,
    /// Each thread that reads the events has a share of it. One who polls then need not.
    readers: Arc<()>,
    /// One reader gets each event, and must wake all who sleep on the same card.
    sleepers: Mutex<Vec<Weak<OwnedFd>>>,
}

/// What events have said of one completion queue. The queue's user data points here.
#[derive(Default)]
pub(crate) struct QueueState {
    pub events: AtomicU32,
    pub is_armed: AtomicBool,
    pub has_overrun: AtomicBool,
}

impl Context {
    pub(super) fn start_watching(&self, is_link_up: bool) -> io::Result<()> {
        self.health.is_link_up.store(is_link_up, Relaxed);
        Ok(fcntl_setfl(self.async_fd(), OFlags::NONBLOCK)?)
    }

    fn async_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open for as long as the context is.
        unsafe { BorrowedFd::borrow_raw(self.calls().async_fd) }
    }

    /// Takes the card's pending events. This is a system call.
    pub(crate) fn read_events(&self) {
        let (health, mut has_news) = (&self.health, false);
        let mut event = sys::ibv_async_event::default();
        // SAFETY: the context is open, and `event` is a place for the answer.
        while unsafe { (self.verbs.ibv_get_async_event)(self.handle.as_ptr(), &mut event) } == 0 {
            let is_our_port = event.element.addr() as u32 == u32::from(self.port);
            match event.event_type {
                sys::IBV_EVENT_DEVICE_FATAL => health.is_removed.store(true, Relaxed),
                sys::IBV_EVENT_PORT_ACTIVE if is_our_port => health.is_link_up.store(true, Relaxed),
                sys::IBV_EVENT_PORT_ERR if is_our_port => {
                    health.link_downs.fetch_add(1, Relaxed);
                    health.is_link_up.store(false, Relaxed);
                }
                sys::IBV_EVENT_CQ_ERR => {
                    // SAFETY: a queue, and so its state, lives until its events are acknowledged.
                    let state = unsafe { &*(*event.element).cq_context.cast::<QueueState>() };
                    state.has_overrun.store(true, Relaxed);
                }
                // A queue's other troubles also show in its completions.
                _ => {}
            }
            // SAFETY: the event has just been read.
            unsafe { (self.verbs.ibv_ack_async_event)(&mut event) };
            has_news = true;
        }
        if has_news {
            let sleepers = health
                .sleepers
                .lock()
                .unwrap_or_else(PoisonError::into_inner);
            for wake in sleepers.iter().filter_map(Weak::upgrade) {
                // It fails only when it is full, and so readable already.
                let _ = rustix::io::write(wake, &1_u64.to_ne_bytes());
            }
        }
    }

    /// For a thread that will call it a few times a second, in place of those who poll.
    pub(crate) fn event_reader(self: &Arc<Self>) -> impl Fn() + Send + use<> {
        let (context, share) = (Arc::downgrade(self), Arc::clone(&self.health.readers));
        move || {
            let _kept = &share;
            context.upgrade().inspect(|context| context.read_events());
        }
    }

    /// For before a command, whose own error would blame something else.
    pub(crate) fn ensure_present(&self) -> Result<()> {
        self.read_events();
        self.check_present()
    }

    /// As of the last events read, like the next three.
    #[inline]
    pub(crate) fn check_present(&self) -> Result<()> {
        match self.is_removed() {
            false => Ok(()),
            true => Err(self.removed()),
        }
    }

    #[inline]
    pub(crate) fn is_removed(&self) -> bool {
        self.health.is_removed.load(Relaxed)
    }

    #[inline]
    pub(crate) fn is_link_up(&self) -> bool {
        self.health.is_link_up.load(Relaxed)
    }

    pub(crate) fn link_downs(&self) -> u64 {
        self.health.link_downs.load(Relaxed)
    }

    #[cold]
    fn removed(&self) -> Error {
        Error::device(format!(
            "{}'s card has been removed or has failed; `dmesg` may say why. Start again when it \
             is back",
            self.name
        ))
    }
}

/// What one receiver or sender sleeps on. Its completion queues share one channel.
pub(crate) struct Events {
    pub(super) channel: NonNull<sys::ibv_comp_channel>,
    wake: Arc<OwnedFd>,
    /// Readable when the channel, `wake` or the card's event queue is.
    all: Poller,
    looks: Ticker,
    pub context: Arc<Context>,
    /// Of all the queues that use the channel.
    pub compression: Arc<CompressionRecord>,
}

// SAFETY: libibverbs's calls on a channel are thread-safe.
unsafe impl Send for Events {}
// SAFETY: as above.
unsafe impl Sync for Events {}

impl Events {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Arc<Self>> {
        let failure = |cause| device_error("create a completion channel", &cause);
        let wake = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let create_channel = context.verbs.ibv_create_comp_channel;
        let events = Self {
            wake: Arc::new(wake.map_err(|cause| failure(cause.into()))?),
            all: Poller::new()?,
            // SAFETY: the context is open.
            channel: created(unsafe { create_channel(context.handle.as_ptr()) })
                .map_err(failure)?,
            looks: Ticker::new(LOOK_EVERY),
            context: Arc::clone(context),
            compression: Arc::default(),
        };
        fcntl_setfl(events.descriptors()[0], OFlags::NONBLOCK)
            .map_err(|cause| failure(cause.into()))?;
        for descriptor in events.descriptors() {
            events.all.watch_reading(descriptor, 0)?;
        }
        let mut sleepers = context
            .health
            .sleepers
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        sleepers.retain(|sleeper| sleeper.strong_count() > 0);
        sleepers.push(Arc::downgrade(&events.wake));
        Ok(Arc::new(events))
    }

    fn descriptors(&self) -> [BorrowedFd<'_>; 3] {
        // SAFETY: the channel is alive, and its descriptor stays open for as long.
        let channel = unsafe { BorrowedFd::borrow_raw((*self.channel.as_ptr()).fd) };
        [channel, self.context.async_fd(), self.wake.as_fd()]
    }

    /// Sleeps until an event, a signal or the time-out, and takes the events. A queue whose event
    /// it took is no longer armed.
    pub(crate) fn wait(&self, timeout: Duration) {
        let [completions, card, wake] = wait_until_readable(self.descriptors().map(Some), timeout);
        if completions {
            self.read_completion_events();
        }
        if card {
            self.context.read_events();
        }
        if card || wake {
            // It fails only when it is clear already.
            let _ = rustix::io::read(&self.wake, &mut [0; 8]);
        }
    }

    /// For an owner that has found no completion: reads the card's events now and then.
    #[inline]
    pub(crate) fn poll_now_and_then(&self) {
        if Arc::strong_count(&self.context.health.readers) == 1 && self.looks.is_due() {
            self.context.read_events();
        }
    }

    fn read_completion_events(&self) {
        let verbs = self.context.verbs;
        let (mut queue, mut state) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel does not block. A queue, and so its state, lives until its events
        // are acknowledged.
        unsafe {
            while (verbs.ibv_get_cq_event)(self.channel.as_ptr(), &mut queue, &mut state) == 0 {
                let state = &*state.cast::<QueueState>();
                state.events.fetch_add(1, Relaxed);
                state.is_armed.store(false, Relaxed);
                (verbs.ibv_ack_cq_events)(queue, 1);
            }
        }
    }
}

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.all.as_fd()
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        // SAFETY: the channel is ours. The library refuses while a queue still uses it.
        if unsafe { (self.context.verbs.ibv_destroy_comp_channel)(self.channel.as_ptr()) } != 0 {
            mem::forget(Arc::clone(&self.context));
        }
    }
}
