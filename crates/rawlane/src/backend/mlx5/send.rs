//! One UDP stream through a send ring.
//!
//! Each packet is gathered from a header slot of ours and the user's buffer, which the queue keeps
//! until the card has reported the last packet that points into it.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;

use super::send_ring::{INLINE_LEN, SendRing};
use crate::backend::card::{Completions, Pointer, Status};
use crate::backend::verbs::{Cards, CompletionSpec, Events, QueuePair, Registration, sys};
use crate::host;
use crate::memory::{Buffer, Region};
use crate::wire::{UDP4_HEADER_LEN, UdpHeader};
use crate::{Backend, Device, Endpoint, Error, Result};

/// Packets in flight. A power of two.
const DEPTH: usize = 1024;
const PIECES: u32 = 2;
const MAX_BLOCKS_PER_PACKET: usize = 2;
const CACHE_LINE: usize = 64;

/// A buffer that packets point into.
struct Held {
    buffer: Buffer,
    /// The number of the packet after its last.
    until: u64,
}

/// A doorbell's packets, which one completion reports.
struct Batch {
    descriptor_index: u16,
    until: u64,
}

pub(crate) struct SendQueue {
    /// First, so that the card has stopped before the buffers are given back.
    _pair: QueuePair,
    ring: SendRing,
    completions: Completions,
    needs_inline: bool,
    network: UdpHeader,
    device: Device,
    headers: Arc<Registration>,
    header_len: usize,
    header_stride: usize,
    /// The payload length that each header slot's network headers state.
    stated_lens: Box<[u32; DEPTH]>,
    payloads: Arc<Registration>,
    held: VecDeque<Held>,
    batches: VecDeque<Batch>,
    /// Counts of packets.
    posted: u64,
    announced: u64,
    completed: u64,
    _port: Socket,
}

// SAFETY: the rings' pointers are to memory that this queue alone uses and keeps alive.
unsafe impl Send for SendQueue {}

impl SendQueue {
    /// A queue that puts `stream_header` before every payload, and sends from `payloads`.
    pub(crate) fn open(
        endpoint: Endpoint,
        interface: Option<&str>,
        ttl: u8,
        stream_header: &[u8],
        payloads: &Arc<Region>,
    ) -> Result<Self> {
        let destination = endpoint.address();
        if destination.is_ipv6() {
            return Err(Error::invalid(
                "a sender takes only IPv4; give an IPv4 address",
            ));
        }
        let cards = Cards::list(Backend::Mlx5)?;
        let route = host::route(destination.ip(), interface)?;
        let device = Device::of(&cards, route.interface.clone())?;
        let context = &device.context;
        let completions =
            Completions::new(&Events::new(context)?, CompletionSpec::plain(DEPTH as u32))?;
        let limits = sys::ibv_qp_cap {
            max_send_wr: DEPTH as u32,
            max_send_sge: PIECES,
            ..Default::default()
        };
        let mut pair = QueuePair::raw(completions.queue(), limits)?;
        // SAFETY: the queue pair is ready, and is kept for as long as the ring.
        let ring = unsafe { SendRing::new(&pair.memory()?) }
            .filter(|ring| ring.blocks() as usize >= DEPTH * MAX_BLOCKS_PER_PACKET)
            .ok_or_else(|| Error::device("libmlx5 made a send ring of an unknown shape"))?;
        // libmlx5 has no query for what the kernel told it of the port, but its own sends show it.
        pair.rehearse_send(&[0; 64])?;

        let header_len = UDP4_HEADER_LEN + stream_header.len();
        let header_stride = header_len.next_multiple_of(CACHE_LINE);
        let headers = Arc::new(Region::new(DEPTH * header_stride)?);
        for slot in 0..DEPTH {
            let start = headers.at(slot * header_stride + UDP4_HEADER_LEN, stream_header.len());
            // SAFETY: the region is new, and the range is inside it.
            unsafe { start.copy_from_nonoverlapping(stream_header.as_ptr(), stream_header.len()) };
        }
        let (port, source) = host::reserve_source_port(&route)?;
        let headers = Arc::new(Registration::new(context, &headers, false)?);
        let payloads = Arc::new(Registration::new(context, payloads, false)?);
        pair.keep((Arc::clone(&headers), Arc::clone(&payloads)));
        Ok(Self {
            needs_inline: ring.first_inline_len() > 0,
            ring,
            completions,
            headers,
            header_len,
            header_stride,
            stated_lens: Box::new([u32::MAX; DEPTH]),
            payloads,
            network: UdpHeader {
                source_mac: route.interface.mac,
                destination_mac: route.destination_mac()?,
                vlan: None,
                source,
                destination,
                ttl,
            },
            device,
            held: VecDeque::with_capacity(DEPTH),
            batches: VecDeque::with_capacity(DEPTH),
            posted: 0,
            announced: 0,
            completed: 0,
            _port: port,
            _pair: pair,
        })
    }

    pub(crate) fn interface(&self) -> &str {
        self.device.interface()
    }

    pub(crate) fn check_fits(&self, payload_len: usize) -> Result<()> {
        let datagram_len = (self.header_len - UDP4_HEADER_LEN).saturating_add(payload_len);
        self.device.check_fits(self.network.framing(), datagram_len)
    }

    /// How many more packets can be posted.
    #[inline]
    pub(crate) fn room(&self) -> usize {
        DEPTH - self.in_flight()
    }

    #[inline]
    pub(crate) fn in_flight(&self) -> usize {
        (self.posted - self.completed) as usize
    }

    /// Makes `buffer` the one that packets are posted from, until [`Self::end`].
    pub(crate) fn begin(&mut self, buffer: Buffer) -> Result<()> {
        if !self.payloads.region.contains(buffer.bytes().as_ptr()) {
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

    /// Lets the buffer go back to its pool once its packets have completed.
    pub(crate) fn end(&mut self) {
        if let Some(held) = self.held.back_mut() {
            held.until = held.until.min(self.posted);
        }
        self.free_buffers();
    }

    /// Posts `count` packets whose payloads lie back to back from `first` on. `stamp` gets their
    /// headers to finish, as arrays of records of the given length that end in the stream header.
    #[inline]
    pub(crate) fn post(
        &mut self,
        first: Range<usize>,
        mut count: usize,
        mut stamp: impl FnMut(&mut [u8], usize),
    ) {
        let open = self.held.back().filter(|held| held.until == u64::MAX);
        let buffer = open.expect("a buffer that has begun").buffer.bytes();
        let mut payload = buffer[first.start..][..count * first.len()].as_ptr();
        assert!(count <= self.room() && first.len() <= usize::from(u16::MAX));
        let (len, stride) = (first.len() as u32, self.header_stride);
        while count > 0 {
            let index = self.posted as usize % DEPTH;
            let now = count.min(DEPTH - index);
            let headers = self.headers.region.at(index * stride, now * stride);
            // SAFETY: there is room, so the packets that last used these slots have completed.
            let headers = unsafe { slice::from_raw_parts_mut(headers, now * stride) };
            let stated = &mut self.stated_lens[index..index + now];
            if stated
                .iter()
                .fold(false, |any, &stated| any | (stated != len))
            {
                stated.fill(len);
                let datagram_len = self.header_len - UDP4_HEADER_LEN + len as usize;
                let mut network = [0; UDP4_HEADER_LEN];
                self.network.write(&mut network, datagram_len as u16);
                for slot in headers.chunks_exact_mut(stride) {
                    slot[..UDP4_HEADER_LEN].copy_from_slice(&network);
                }
            }
            stamp(headers, stride);
            // SAFETY: there is room, and the payloads' buffer is held until they complete.
            unsafe {
                // One loop for each shape of descriptor, so that each has a constant size.
                match (self.needs_inline, len) {
                    (false, 1..) => self.write_descriptors::<false>(headers, payload, len),
                    (true, 1..) => self.write_descriptors::<true>(headers, payload, len),
                    (false, 0) => self.write_descriptors::<false>(headers, payload, 0),
                    (true, 0) => self.write_descriptors::<true>(headers, payload, 0),
                }
            }
            self.posted += now as u64;
            payload = payload.wrapping_add(now * len as usize);
            count -= now;
        }
    }

    /// # Safety
    /// There is room for a packet for each header, and their bytes stay until they complete.
    #[inline(always)]
    unsafe fn write_descriptors<const INLINE: bool>(
        &mut self,
        headers: &[u8],
        mut payload: *const u8,
        len: u32,
    ) {
        // Local copies, which the compiler knows that the writes below cannot change.
        let mut ring = self.ring;
        let (header_key, payload_key) = (self.headers.key, self.payloads.key);
        let (header_len, stride) = (self.header_len as u32, self.header_stride);
        assert!(header_len as usize > INLINE_LEN && stride > INLINE_LEN);
        for header in headers.chunks_exact(stride) {
            let pieces = [
                Pointer::new(header.as_ptr(), header_len, header_key),
                Pointer::new(payload, len, payload_key),
            ];
            let inline = header.first_chunk::<INLINE_LEN>().filter(|_| INLINE);
            // SAFETY: the ring has blocks for `DEPTH` packets, and the caller vouches for the rest.
            unsafe { ring.post(inline, &pieces, true) };
            payload = payload.wrapping_add(len as usize);
        }
        self.ring = ring;
    }

    /// Sends what was posted, with one doorbell and one completion.
    #[inline]
    pub(crate) fn announce(&mut self) {
        if self.announced == self.posted {
            return;
        }
        self.announced = self.posted;
        // SAFETY: a descriptor has been posted since the last doorbell.
        let descriptor_index = unsafe { self.ring.signal_last() };
        // SAFETY: as above.
        unsafe { self.ring.ring_doorbell() };
        self.batches.push_back(Batch {
            descriptor_index,
            until: self.posted,
        });
    }

    /// Takes the completions that are ready. After an error nothing more is sent.
    #[inline]
    pub(crate) fn reap(&mut self) -> Result<()> {
        let before = self.completed;
        while let Some(entry) = self.completions.peek() {
            let index = entry.index;
            match self.batches.front() {
                Some(batch) if entry.status == Status::Done && batch.descriptor_index == index => {
                    self.completed = batch.until;
                }
                // The entry stays, so that every later call fails too.
                _ => {
                    return Err(Error::device(format!(
                        "the card stopped the send queue because {}",
                        entry.cause()
                    )));
                }
            }
            self.batches.pop_front();
            self.completions.pop();
        }
        if self.completed != before {
            self.completions.release();
            self.free_buffers();
        }
        Ok(())
    }

    #[inline]
    fn free_buffers(&mut self) {
        while self
            .held
            .front()
            .is_some_and(|held| held.until <= self.completed)
        {
            self.held.pop_front();
        }
    }

    pub(crate) fn wait(&mut self, timeout: Duration) -> Result<()> {
        self.completions.wait(timeout)
    }
}
