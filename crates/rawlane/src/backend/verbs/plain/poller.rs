//! Completions through `ibv_poll_cq`, or through `ibv_start_poll` where they carry timestamps.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::backend::verbs::objects::{CompletionQueue, device_error, succeeded};
use crate::backend::verbs::sys;
use crate::error::Result;
use crate::memory::Summary;
use crate::queue::{Completion, Status};

const BATCH: usize = 32;

pub(crate) struct Poller {
    queue: Arc<CompletionQueue>,
    has_timestamps: bool,
    /// Taken from the library, and not yet consumed.
    polled: VecDeque<Completion>,
    summaries: Box<[Summary; BATCH]>,
    last_times: Vec<u64>,
}

fn completion(done: &sys::ibv_wc, time: u64) -> Completion {
    Completion {
        status: match done.status {
            sys::IBV_WC_SUCCESS => Status::Done,
            sys::IBV_WC_LOC_LEN_ERR => Status::TooLong,
            sys::IBV_WC_LOC_PROT_ERR => Status::Forbidden,
            sys::IBV_WC_WR_FLUSH_ERR => Status::Flushed,
            _ => Status::Failed,
        },
        byte_count: done.byte_len,
        is_sound_udp: done.wc_flags & sys::IBV_WC_IP_CSUM_OK != 0,
        queue: (done.wr_id >> 32) as u32,
        index: done.wr_id as u16,
        time,
        codes: [done.status, done.vendor_err],
    }
}

impl Poller {
    /// `has_timestamps` is as the queue was made.
    pub(crate) fn new(queue: &Arc<CompletionQueue>, has_timestamps: bool) -> Self {
        Self {
            queue: Arc::clone(queue),
            has_timestamps,
            polled: VecDeque::with_capacity(BATCH),
            summaries: Box::new([Summary::new(0, false); BATCH]),
            last_times: Vec::with_capacity(BATCH),
        }
    }

    /// Takes a batch from the library, and tells whether there was any.
    fn poll(&mut self) -> bool {
        let before = self.polled.len();
        if self.has_timestamps {
            self.poll_extended();
        } else {
            let mut done = [sys::ibv_wc::default(); BATCH];
            let (poll, queue) = (
                self.queue.context().calls().poll_cq,
                self.queue.handle.as_ptr(),
            );
            // SAFETY: there are places for as many completions as are asked for.
            let count = unsafe { poll(queue, BATCH as _, done.as_mut_ptr()) };
            // A queue that cannot be polled has also raised an event, which its owner will see.
            let done = &done[..count.clamp(0, BATCH as _) as usize];
            self.polled
                .extend(done.iter().map(|done| completion(done, 0)));
        }
        self.polled.len() > before
    }

    fn poll_extended(&mut self) {
        let queue = self.queue.handle.cast::<sys::ibv_cq_ex>().as_ptr();
        // SAFETY: the queue was made extended, with these fields, and they are read between the
        // start and the end of a poll.
        unsafe {
            if ((*queue).start_poll)(queue, &mut 0) != 0 {
                return;
            }
            for taken in 1.. {
                let mut done = sys::ibv_wc {
                    wr_id: (*queue).wr_id,
                    status: (*queue).status,
                    ..Default::default()
                };
                let mut time = 0;
                if done.status == sys::IBV_WC_SUCCESS {
                    done.byte_len = ((*queue).read_byte_len)(queue);
                    done.wc_flags = ((*queue).read_wc_flags)(queue);
                    time = ((*queue).read_completion_wallclock_ns)(queue);
                } else {
                    done.vendor_err = ((*queue).read_vendor_err)(queue);
                }
                self.polled.push_back(completion(&done, time));
                if taken == BATCH || ((*queue).next_poll)(queue) != 0 {
                    break;
                }
            }
            ((*queue).end_poll)(queue);
        }
    }

    pub(crate) fn peek(&mut self) -> Option<Completion> {
        if self.polled.is_empty() {
            self.poll();
        }
        self.polled.front().copied()
    }

    #[inline]
    pub(crate) fn scan(
        &mut self,
        most: usize,
        mut accept: impl FnMut(&Completion) -> bool,
    ) -> usize {
        self.peek();
        let accepted = self
            .polled
            .iter()
            .take(most)
            .take_while(|one| accept(one))
            .count();
        self.consume(accepted)
    }

    #[inline]
    fn consume(&mut self, count: usize) -> usize {
        let consumed = self.polled.drain(..count);
        if self.has_timestamps {
            self.last_times.clear();
            self.last_times.extend(consumed.map(|done| done.time));
        }
        count
    }

    /// Of the completions that the last skim or scan consumed.
    pub(crate) fn last_times(&self) -> &[u64] {
        &self.last_times
    }

    #[inline(never)]
    pub(crate) fn skim(&mut self, most: usize, take: impl FnOnce(&[Summary]) -> usize) -> usize {
        self.peek();
        let successes =
            (self.polled.make_contiguous().iter()).take_while(|done| done.status == Status::Done);
        let pairs = successes.zip(&mut self.summaries[..most.min(BATCH)]);
        let count = pairs
            .map(|(done, summary)| *summary = done.summary())
            .count();
        self.consume(take(&self.summaries[..count]).min(count))
    }

    pub(crate) fn purge(&mut self, mut doomed: impl FnMut(&Completion) -> bool) {
        // Not every vendor's library purges a queue's completions by itself.
        while self.poll() {}
        self.polled.retain(|one| !doomed(one));
    }

    pub(crate) fn arm(&mut self) -> Result<()> {
        let arm = self.queue.context().calls().req_notify_cq;
        // SAFETY: the queue is alive.
        succeeded(unsafe { arm(self.queue.handle.as_ptr(), 0) })
            .map_err(|cause| device_error("arm a completion queue", &cause))
    }
}
