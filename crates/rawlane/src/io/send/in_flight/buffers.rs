//! Large buffers in flight. Each is kept until the last packet that points into it is completed.

use std::collections::VecDeque;
use std::ops::Range;

use super::InFlight;
use crate::error::{Error, Result};
use crate::io::Adapter;
use crate::memory::{Buffer, Pool, Region};
use crate::queue::{Loss, Run, SendSpec, Sge};

const PAGE: usize = 4096;

pub(crate) struct Buffers {
    pool: Pool,
    lkey: u32,
    /// The one that packets are posted from.
    open: Option<Buffer>,
    /// Earlier ones, each with the number of the packet after its last.
    closed: VecDeque<(u64, Buffer)>,
    header_len: usize,
}

impl InFlight<Buffers> {
    /// Each packet is a header of `header_len` bytes, and a part of one of the buffers.
    pub(in crate::io::send) fn of_buffers(
        device: &Adapter,
        spec: SendSpec,
        header_len: usize,
        (buffers, buffer_len): (usize, usize),
    ) -> Result<Self> {
        assert!(spec.pieces >= 2);
        let (stride, mut lkey) = (buffer_len.next_multiple_of(PAGE), 0);
        let pool = Pool::carve(
            Region::new(buffers * stride)?,
            buffer_len,
            stride,
            |region| (device.registry.add(device, region)).inspect(|listing| lkey = listing.lkey()),
        )?;
        let held = Buffers {
            pool,
            lkey,
            open: None,
            closed: VecDeque::with_capacity(buffers),
            header_len,
        };
        Self::holding(held, device, spec, header_len)
    }

    #[inline]
    pub(crate) fn take_buffer(&mut self) -> Option<Buffer> {
        self.held.pool.take()
    }

    /// Makes `buffer` the one that packets are posted from.
    pub(crate) fn open(&mut self, buffer: Buffer) -> Result<()> {
        if !self.held.pool.owns(&buffer) {
            return Err(Error::invalid(
                "this buffer is another sender's; send it with the sender that gave it out",
            ));
        }
        self.close();
        self.held.open = Some(buffer);
        Ok(())
    }

    /// Sends what was posted, and lets the buffer go back to the pool once that is completed.
    pub(crate) fn close(&mut self) {
        if let Some(buffer) = self.held.open.take() {
            self.ring_doorbell();
            self.held.closed.push_back((self.account.posted(), buffer));
            self.free_buffers();
        }
    }

    /// The slots of the next `count` headers, which do not wrap, and how far apart they are.
    pub(in crate::io::send) fn next_headers(&mut self, count: usize) -> (&mut [u8], usize) {
        let slots = self.headers.as_mut().expect("it was made with headers");
        let stride = slots.stride;
        (slots.next(&self.account, 0..count, 0).0, stride)
    }

    /// Posts `count` packets whose payloads lie back to back from `first` on, unless the queue is
    /// not ready. For each stretch of them, `finish` gets the first one's number, their count,
    /// their header slots, how far apart those are, and their payloads.
    #[inline]
    pub(in crate::io::send) fn post(
        &mut self,
        first: Range<usize>,
        mut count: usize,
        mut finish: impl FnMut(u64, usize, &mut [u8], usize, &[u8]),
    ) -> Result<()> {
        self.queue.check_ready()?;
        let (held, len) = (&*self.held, first.len());
        let (buffer, slots) =
            (held.open.as_ref().zip(self.headers.as_mut())).expect("an open buffer");
        let (mut payloads, stride) = (&buffer[first.start..][..count * len], slots.stride);
        assert!(self.account.in_flight() + count <= self.spec.depth && len <= u16::MAX.into());
        while count > 0 {
            let now = count.min(slots.until_end(&self.account, 0));
            let (headers, header) = slots.next(&self.account, 0..now, held.header_len);
            finish(self.account.posted(), now, headers, stride, payloads);
            let run = Run {
                header,
                header_stride: stride,
                payload: Sge::new(payloads.as_ptr(), len as u32, held.lkey),
                count: now,
            };
            // SAFETY: the queue is ready and has room. The buffer and the slots are kept, and not
            // written, until these packets are completed.
            unsafe { self.queue.post_run(&self.account, &run) };
            self.account.post(now);
            (payloads, count) = (&payloads[now * len..], count - now);
        }
        Ok(())
    }

    /// Takes in the back end's news, and frees the buffers that it is done with.
    #[inline]
    pub(in crate::io::send) fn reap_buffers(&mut self) -> Option<Loss> {
        let loss = self.poll();
        self.free_buffers();
        loss
    }

    /// Gives up on the packets in flight, because of `error`.
    pub(in crate::io::send) fn abandon(&mut self, error: Error) -> Loss {
        let loss = self.queue.abandon(&mut self.account, error);
        self.free_buffers();
        loss
    }

    #[inline]
    fn free_buffers(&mut self) {
        while (self.held.closed.front()).is_some_and(|held| held.0 <= self.account.completed()) {
            self.held.closed.pop_front();
        }
    }
}
