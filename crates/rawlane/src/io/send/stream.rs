//! One UDP stream from large buffers, each cut into many payloads: the headers of its packets.

use std::net::SocketAddr;
use std::ops::{Deref, DerefMut, Range};

use super::in_flight::{Buffers, InFlight};
use super::{UdpOptions, UdpSink};
use crate::error::{Error, Result};
use crate::host::Route;
use crate::io::Adapter;
use crate::queue::{Loss, SendSpec};

/// The most packets in flight. A power of two.
pub(crate) const STREAM_DEPTH: usize = 1024;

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
pub(crate) struct FailedSends {
    pub packets: u64,
    pub payload_bytes: u64,
}

pub(crate) struct SendStream {
    in_flight: InFlight<Buffers>,
    sink: UdpSink,
    /// The stream's own, after the network's.
    header_len: usize,
    /// The payload length that each header slot states.
    stated_lens: Box<[u32; STREAM_DEPTH]>,
}

impl Deref for SendStream {
    type Target = InFlight<Buffers>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.in_flight
    }
}

impl DerefMut for SendStream {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.in_flight
    }
}

impl SendStream {
    pub(crate) fn new(device: &Adapter, spec: StreamSpec<'_>) -> Result<Self> {
        let queue_spec = SendSpec {
            depth: STREAM_DEPTH,
            pieces: 2,
            inline_len: 0,
            checksums: spec.udp.offloads_checksums(device),
            ttl: spec.udp.ttl,
            rate_limit: spec.rate_limit,
        };
        let start = spec.udp.framing(device, spec.destination)?.len();
        let (end, buffers) = (start + spec.header.len(), (spec.buffers, spec.buffer_len));
        let mut in_flight = InFlight::of_buffers(device, queue_spec, end, buffers)?;
        let (slots, stride) = in_flight.next_headers(STREAM_DEPTH);
        for slot in slots.chunks_exact_mut(stride) {
            slot[start..end].copy_from_slice(spec.header);
        }
        let sink = UdpSink::new(
            device,
            in_flight.queue(),
            spec.route,
            spec.destination,
            spec.udp,
            &[],
        )?;
        assert_eq!(sink.framing.len(), start);
        Ok(Self {
            in_flight,
            sink,
            header_len: spec.header.len(),
            stated_lens: Box::new([u32::MAX; STREAM_DEPTH]),
        })
    }

    /// Posts `count` packets whose payloads lie back to back from `first` on, unless the queue is
    /// not ready. `stamp` gets their headers to finish, as arrays of records of the given length.
    #[inline]
    pub(crate) fn post(
        &mut self,
        first: Range<usize>,
        count: usize,
        mut stamp: impl FnMut(&mut [u8], usize),
    ) -> Result<()> {
        let (len, is_offloaded) = (first.len(), self.in_flight.spec().checksums);
        self.in_flight
            .post(first, count, |number, count, headers, stride, payloads| {
                let stated = &mut self.stated_lens[number as usize % STREAM_DEPTH..][..count];
                if (stated.iter()).fold(false, |any, &stated| any | (stated != len as u32)) {
                    stated.fill(len as u32);
                    for slot in headers.chunks_exact_mut(stride) {
                        self.sink.header.write(slot, (self.header_len + len) as u16);
                    }
                }
                stamp(headers, stride);
                if !is_offloaded {
                    for (packet, slot) in headers.chunks_exact_mut(stride).enumerate() {
                        let (network, rest) = slot.split_at_mut(self.sink.framing.len());
                        let datagram = [&rest[..self.header_len], &payloads[packet * len..][..len]];
                        self.sink.header.finish_checksums(network, datagram);
                    }
                }
            })
    }

    /// Takes in the back end's news, and frees the buffers that it is done with.
    #[inline]
    pub(crate) fn reap(&mut self) -> Option<FailedSends> {
        self.in_flight.reap_buffers().map(|loss| self.failed(loss))
    }

    /// Gives up on the packets in flight, because of `error`.
    pub(crate) fn abandon(&mut self, error: Error) -> FailedSends {
        let loss = self.in_flight.abandon(error);
        self.failed(loss)
    }

    #[cold]
    fn failed(&self, Loss { packets, .. }: Loss) -> FailedSends {
        let len_of = |packet: u64| u64::from(self.stated_lens[packet as usize % STREAM_DEPTH]);
        FailedSends {
            packets: packets.end - packets.start,
            payload_bytes: packets.map(len_of).sum(),
        }
    }
}
