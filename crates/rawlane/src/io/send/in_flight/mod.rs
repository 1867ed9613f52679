//! Packets in flight: a back end's queue, their account, and the memory that they point to.
//!
//! That memory is moved in here, and leaves only when the back end is done with it. So this is the
//! one place that posts to a [`TxQueue`], and what it offers is safe. It holds either the user's
//! [`Packets`], or [`Buffers`] that are each cut into many.

#![allow(unsafe_code)]

mod buffers;
mod bursts;
mod fifo;
mod header_slots;

use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

pub(crate) use buffers::{Buffers, Payloads};
pub(crate) use bursts::{Draft, Packets};
use header_slots::HeaderSlots;

use super::kernel_queue::KernelQueue;
use crate::backend::verbs;
use crate::error::{Error, ErrorKind, Result};
use crate::io::Adapter;
use crate::queue::{Level, Loss, SendSpec, TxAccount, TxQueue};

/// How long dropping waits for the packets in flight.
const LINGER: Duration = Duration::from_secs(1);

pub(crate) struct InFlight<H> {
    queue: Box<dyn TxQueue>,
    account: TxAccount,
    spec: SendSpec,
    /// These two are all that the card may be reading.
    held: ManuallyDrop<H>,
    headers: ManuallyDrop<Option<HeaderSlots>>,
    /// Why packets have failed, until the user has been told.
    pending_error: Option<Error>,
}

impl<H> InFlight<H> {
    /// A `header_len` other than 0 gives each packet a slot for the headers of UDP, and any after.
    fn holding(held: H, device: &Adapter, spec: SendSpec, header_len: usize) -> Result<Self> {
        let level = match header_len {
            0 if !spec.is_raw => Level::Frames,
            _ => Level::Datagrams,
        };
        let queue = match (device.card(), &device.file) {
            (Some(card), _) => verbs::tx::open(&card.context, spec)?,
            (None, Some(file)) => file.queue()?,
            (None, None) => Box::new(KernelQueue::new(device, spec, device.uses_xdp(level)?)?),
        };
        let headers = (header_len > 0).then(|| HeaderSlots::new(device, spec.depth, header_len));
        Ok(Self {
            headers: ManuallyDrop::new(headers.transpose()?),
            held: ManuallyDrop::new(held),
            queue,
            account: TxAccount::default(),
            spec,
            pending_error: None,
        })
    }

    pub(crate) fn queue(&self) -> &dyn TxQueue {
        &*self.queue
    }

    #[inline]
    pub(crate) fn spec(&self) -> &SendSpec {
        &self.spec
    }

    #[inline]
    pub(crate) fn account(&self) -> &TxAccount {
        &self.account
    }

    /// Has a queue that keeps time itself hold the next packet until `time`.
    pub(crate) fn hold_until(&mut self, time: u64) -> Result<()> {
        self.queue.check_ready()?;
        assert!(self.account.in_flight() < self.spec.depth);
        // SAFETY: the queue is ready, and has room for the packet.
        unsafe { self.queue.hold_until(&self.account, time) };
        Ok(())
    }

    /// Sends what was posted.
    #[inline]
    pub(crate) fn ring_doorbell(&mut self) {
        if self.account.unrung() > 0 {
            self.account.ring();
            // SAFETY: a packet has been posted since the last doorbell.
            unsafe { self.queue.ring_doorbell(&self.account) };
        }
    }

    /// Takes in the back end's news. Packets that it completes were sent, unless the loss has them.
    #[inline]
    fn poll(&mut self) -> Option<Loss> {
        let loss = self.queue.reap(&mut self.account)?;
        self.note(loss.error.clone());
        Some(loss)
    }

    /// Keeps the first cause, unless a later one is more than a reset.
    #[cold]
    pub(crate) fn note(&mut self, error: Error) {
        let is_worse =
            |known: &Error| known.kind() != error.kind() && error.kind() != ErrorKind::Reset;
        if self.pending_error.as_ref().is_none_or(is_worse) {
            self.pending_error = Some(error);
        }
    }

    /// Why packets have failed since the last call.
    #[inline]
    pub(crate) fn take_error(&mut self) -> Result<()> {
        self.pending_error.take().map_or(Ok(()), Err)
    }

    /// Sleeps until the back end may have news.
    pub(crate) fn sleep(&mut self, timeout: Duration) -> Result<()> {
        self.queue.wait(&self.account, timeout)
    }
}

impl<H> AsFd for InFlight<H> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

impl<H> Drop for InFlight<H> {
    fn drop(&mut self) {
        let start = Instant::now();
        while self.account.in_flight() > 0
            && let Some(left) = LINGER.checked_sub(start.elapsed())
            && self.sleep(left).is_ok()
        {
            self.poll();
        }
        if self.account.in_flight() > 0 {
            (self.queue).abandon(&mut self.account, Error::device("the sender was dropped"));
        }
        // Where the card cannot be stopped, they are leaked instead.
        if self.account.in_flight() == 0 {
            // SAFETY: they are not used again.
            unsafe {
                ManuallyDrop::drop(&mut self.held);
                ManuallyDrop::drop(&mut self.headers);
            }
        }
    }
}
