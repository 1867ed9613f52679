//! One UDP stream from large buffers, each cut into many payloads.
//!
//! A packet is gathered from a header slot and a buffer of the stream's own pool, which is kept
//! until the last packet that points into it is settled.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::mem;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::header_slots::HeaderSlots;
use super::{SendQueue, UdpOptions, UdpSink};
use crate::error::{Error, Result};
use crate::host::Route;
use crate::io::Adapter;
use crate::memory::{Buffer, Pool, Region};
use crate::queue::{Level, Run, SendSpec, Sge};

/// The most packets in flight. A power of two.
pub(crate) const STREAM_DEPTH: usize = 1024;
const PAGE: usize = 4096;

/// What a stream is made for.
pub(crate) struct StreamSpec<'a> {
    pub route: &'a Route,
    pub destination: SocketAddr,
    pub udp: UdpOptions,
    /// What goes before every payload.
    pub header: &'a [u8],
    pub buffers: usize,
    pub buffer_len: usize,
    pub rate_limit: Option<u64>,
}

/// Packets that were posted and do not count as sent.
pub(crate) struct Casualties {
    pub packets: u64,
    pub payload_bytes: u64,
    pub error: Error,
}

/// A buffer that packets point into.
struct Held {
    buffer: Buffer,
    /// The number of the packet after its last.
    until: u64,
}

pub(crate) struct SendStream {
    queue: SendQueue,
    sink: UdpSink,
    /// `None` only while the stream is dropped.
    headers: Option<HeaderSlots>,
    /// With the network's.
    header_len: usize,
    /// The payload length that each header slot states.
    stated_lens: Box<[u32; STREAM_DEPTH]>,
    pool: Pool,
    pool_key: u32,
    held: VecDeque<Held>,
}

impl SendStream {
    /// The header fits the MTU.
    pub(crate) fn new(device: &Adapter, spec: StreamSpec<'_>) -> Result<Self> {
        let queue_spec = SendSpec {
            depth: STREAM_DEPTH,
            pieces: 2,
            inline_len: 0,
            checksums: spec.udp.offloads_checksums(device),
            ttl: spec.udp.ttl,
            rate_limit: spec.rate_limit,
        };
        let queue = SendQueue::new(device, queue_spec, Level::Datagrams)?;
        let sink = UdpSink::new(device, &queue, spec.route, spec.destination, spec.udp, &[])?;
        let header_len = sink.framing.len() + spec.header.len();
        let mut headers = HeaderSlots::new(device, STREAM_DEPTH, header_len)?;
        let stride = headers.stride();
        // SAFETY: no packet has used them.
        for slot in unsafe { headers.slots(0, STREAM_DEPTH) }.chunks_exact_mut(stride) {
            slot[sink.framing.len()..header_len].copy_from_slice(spec.header);
        }
        let stride = spec.buffer_len.next_multiple_of(PAGE);
        let region = Arc::new(Region::new(spec.buffers * stride)?);
        let listing = device.registry.add(device, &region)?;
        Ok(Self {
            queue,
            sink,
            headers: Some(headers),
            header_len,
            stated_lens: Box::new([u32::MAX; STREAM_DEPTH]),
            pool_key: listing.lkey(),
            pool: Pool::carve(region, spec.buffer_len, stride, listing),
            held: VecDeque::with_capacity(spec.buffers),
        })
    }

    #[inline]
    pub(crate) fn take_buffer(&mut self) -> Option<Buffer> {
        self.pool.take()
    }

    #[inline]
    pub(crate) fn in_flight(&self) -> usize {
        self.queue.in_flight()
    }

    #[inline]
    pub(crate) fn unannounced(&self) -> usize {
        self.queue.unannounced()
    }

    /// Whether packets may be posted, as of the last [`Self::settle`].
    #[inline]
    pub(crate) fn check_ready(&self) -> Result<()> {
        self.queue.check_ready()
    }

    /// Makes `buffer` the one that packets are posted from, until [`Self::end`].
    pub(crate) fn begin(&mut self, buffer: Buffer) -> Result<()> {
        if !self.pool.owns(&buffer) {
            return Err(Error::invalid(
                "this buffer is another sender's; send it with the sender that gave it out",
            ));
        }
        self.held.push_back(Held {
            buffer,
            until: u64::MAX,
        });
        Ok(())
    }

    /// Lets the buffer go back to the pool once its packets are settled.
    pub(crate) fn end(&mut self) {
        if let Some(held) = self.held.back_mut() {
            held.until = held.until.min(self.queue.posted());
        }
        self.free_buffers();
    }

    /// Posts `count` packets whose payloads lie back to back from `first` on, unless the queue is
    /// not ready. `stamp` gets their headers to finish, as arrays of records of the given length.
    #[inline]
    pub(crate) fn post(
        &mut self,
        first: Range<usize>,
        mut count: usize,
        mut stamp: impl FnMut(&mut [u8], usize),
    ) -> Result<()> {
        self.queue.check_ready()?;
        let open = self.held.back().filter(|held| held.until == u64::MAX);
        let (open, slots) = open
            .zip(self.headers.as_mut())
            .expect("a buffer that has begun");
        let (len, stride, header_key) = (first.len(), slots.stride(), slots.lkey());
        let mut payloads = &open.buffer[first.start..][..count * len];
        assert!(self.queue.in_flight() + count <= STREAM_DEPTH && len <= usize::from(u16::MAX));
        let stream_header = self.sink.framing.len()..self.header_len;
        while count > 0 {
            let number = self.queue.posted();
            let index = number as usize % STREAM_DEPTH;
            let now = count.min(STREAM_DEPTH - index);
            // SAFETY: there is room, so the packets that last used these slots are settled.
            let headers = unsafe { slots.slots(number, now) };
            let stated = &mut self.stated_lens[index..index + now];
            if (stated.iter()).fold(false, |any, &stated| any | (stated != len as u32)) {
                stated.fill(len as u32);
                for slot in headers.chunks_exact_mut(stride) {
                    self.sink
                        .header
                        .write(slot, (stream_header.len() + len) as u16);
                }
            }
            stamp(headers, stride);
            if !self.queue.spec().checksums {
                for (packet, slot) in headers.chunks_exact_mut(stride).enumerate() {
                    let (network, rest) = slot.split_at_mut(stream_header.start);
                    let datagram = [
                        &rest[..stream_header.len()],
                        &payloads[packet * len..][..len],
                    ];
                    self.sink.header.finish_checksums(network, datagram);
                }
            }
            let run = Run {
                header: Sge::new(headers.as_ptr(), self.header_len as u32, header_key),
                header_stride: stride,
                payload: Sge::new(payloads.as_ptr(), len as u32, self.pool_key),
                count: now,
            };
            // SAFETY: the queue is ready and has room, and the buffer is held until it is settled.
            unsafe { self.queue.post_run(run) };
            payloads = &payloads[now * len..];
            count -= now;
        }
        Ok(())
    }

    /// Sends what was posted, with one doorbell and one completion.
    #[inline]
    pub(crate) fn announce(&mut self) {
        self.queue.announce();
    }

    /// Takes in the card's news, and frees the buffers that it is done with.
    #[inline]
    pub(crate) fn settle(&mut self) -> Option<Casualties> {
        let loss = self.queue.settle();
        self.free_buffers();
        let len_of = |packet: u64| u64::from(self.stated_lens[packet as usize % STREAM_DEPTH]);
        loss.map(|loss| Casualties {
            packets: loss.packets.end - loss.packets.start,
            payload_bytes: loss.packets.map(len_of).sum(),
            error: loss.error,
        })
    }

    #[inline]
    fn free_buffers(&mut self) {
        while (self.held.front()).is_some_and(|held| held.until <= self.queue.settled()) {
            self.held.pop_front();
        }
    }

    pub(crate) fn wait(&mut self, timeout: Duration) -> Result<()> {
        self.queue.wait(timeout)
    }
}

impl Drop for SendStream {
    fn drop(&mut self) {
        if self.queue.in_flight() > 0 && self.queue.stop().is_err() {
            // The card may still read them. Each buffer keeps its pool registered.
            mem::forget((self.headers.take(), mem::take(&mut self.held)));
        }
    }
}
