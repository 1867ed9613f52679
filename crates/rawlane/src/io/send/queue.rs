//! A send queue of any back end. The card's one explains the calls.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use crate::backend::verbs::tx;
use crate::error::Result;
use crate::io::Adapter;
use crate::io::kernel;
use crate::memory::Whole;
use crate::queue::{Level, Loss, Run, SendSpec, Sge};

const ETHERNET_HEADER_LEN: usize = 14;

#[allow(
    clippy::large_enum_variant,
    reason = "a sender has one, and it does not move"
)]
pub(crate) enum SendQueue {
    Card(tx::SendQueue),
    Kernel(kernel::SendQueue),
}

macro_rules! on_queue {
    ($queue:expr, $one:ident => $work:expr) => {
        match $queue {
            SendQueue::Card($one) => $work,
            SendQueue::Kernel($one) => $work,
        }
    };
}

impl SendQueue {
    pub(super) fn new(device: &Adapter, spec: SendSpec, level: Level) -> Result<Self> {
        if let Some(card) = device.card() {
            return tx::SendQueue::new(&card.context, spec).map(Self::Card);
        }
        kernel::SendQueue::new(device, spec, device.uses_xdp(level)?).map(Self::Kernel)
    }

    /// The port that datagrams leave from, if that is a socket's choice.
    pub(super) fn source_port(&self, is_ipv6: bool) -> Option<Result<u16>> {
        match self {
            Self::Card(_) => None,
            Self::Kernel(queue) => queue.source_port(is_ipv6),
        }
    }

    #[inline]
    pub(super) fn spec(&self) -> &SendSpec {
        on_queue!(self, queue => queue.spec())
    }

    pub(super) fn min_frame_len(&self) -> usize {
        match self {
            Self::Card(queue) => queue.min_frame_len(),
            Self::Kernel(_) => ETHERNET_HEADER_LEN,
        }
    }

    #[inline]
    pub(super) fn posted(&self) -> u64 {
        on_queue!(self, queue => queue.posted())
    }

    #[inline]
    pub(super) fn settled(&self) -> u64 {
        on_queue!(self, queue => queue.settled())
    }

    #[inline]
    pub(super) fn in_flight(&self) -> usize {
        on_queue!(self, queue => (queue.posted() - queue.settled()) as usize)
    }

    #[inline]
    pub(super) fn unannounced(&self) -> usize {
        on_queue!(self, queue => queue.unannounced())
    }

    #[inline]
    pub(super) fn check_ready(&self) -> Result<()> {
        on_queue!(self, queue => queue.check_ready())
    }

    #[inline(always)]
    pub(super) fn is_ready_and_quiet(&mut self) -> bool {
        match self {
            Self::Card(queue) => queue.is_ready_and_quiet(),
            Self::Kernel(_) => false,
        }
    }

    #[inline]
    pub(super) fn check_alive(&self) -> Result<()> {
        match self {
            Self::Card(queue) => queue.check_alive(),
            Self::Kernel(_) => Ok(()),
        }
    }

    /// # Safety
    /// As for both queues' `post`.
    #[inline]
    pub(super) unsafe fn post<'a>(
        &mut self,
        frames: impl ExactSizeIterator<Item = &'a [Sge]>,
        is_copied: bool,
    ) {
        // SAFETY: the caller vouches for it.
        unsafe { on_queue!(self, queue => queue.post(frames, is_copied)) }
    }

    /// # Safety
    /// As for `post`, and the card's `post_run`.
    #[inline]
    pub(super) unsafe fn post_run(&mut self, run: Run) {
        // SAFETY: the caller vouches for it.
        unsafe {
            match self {
                Self::Card(queue) => queue.post_run(run),
                Self::Kernel(queue) => queue.post(run.packets(), false),
            }
        }
    }

    /// Posts and announces.
    ///
    /// # Safety
    /// As for `post`. No frame is empty.
    #[inline(always)]
    pub(super) unsafe fn send_wholes(&mut self, frames: &[Whole], lkey: u32) {
        // SAFETY: the caller vouches for it.
        unsafe {
            match self {
                Self::Card(queue) => queue.send_wholes(frames, lkey),
                Self::Kernel(queue) => {
                    queue.post(frames.iter().map(|frame| [frame.pointer(lkey)]), false);
                    queue.announce();
                }
            }
        }
    }

    #[inline]
    pub(super) fn signal(&mut self) {
        if let Self::Card(queue) = self {
            queue.signal();
        }
    }

    #[inline]
    pub(super) fn announce(&mut self) {
        on_queue!(self, queue => queue.announce());
    }

    #[inline]
    pub(super) fn settle(&mut self) -> Option<Loss> {
        on_queue!(self, queue => queue.settle())
    }

    pub(super) fn stop(&mut self) -> Result<()> {
        match self {
            Self::Card(queue) => queue.stop()?,
            Self::Kernel(queue) => queue.stop(),
        }
        Ok(())
    }

    pub(super) fn arm(&mut self) -> Result<bool> {
        match self {
            Self::Card(queue) => queue.arm(),
            Self::Kernel(queue) => Ok(queue.arm()),
        }
    }

    pub(super) fn wait(&mut self, timeout: Duration) -> Result<()> {
        match self {
            Self::Card(queue) => queue.wait(timeout)?,
            Self::Kernel(queue) => queue.wait(timeout),
        }
        Ok(())
    }
}

impl AsFd for SendQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        on_queue!(self, queue => queue.as_fd())
    }
}
