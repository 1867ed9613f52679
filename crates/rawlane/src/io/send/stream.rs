//! One stream from large buffers, each cut into many payloads: the headers of its packets.

use std::ops::{Deref, DerefMut, Range};

use super::in_flight::{Buffers, InFlight};
use super::sink::Sink;
use super::{Target, UdpOptions};
use crate::error::{Error, Result};
use crate::io::Adapter;
use crate::queue::{Loss, SendSpec};
use crate::wire::{Framing, UdpHeader};

/// The most packets in flight. A power of two.
pub(crate) const STREAM_DEPTH: usize = 1024;

/// In place of a shape: the slot has had a control packet, or none.
const CONTROL: u32 = u32::MAX;

/// What a stream is made for.
pub(crate) struct StreamSpec<'a> {
    /// They share an interface, and the framing.
    pub destinations: &'a [Target],
    pub framing: Framing,
    pub udp: UdpOptions,
    /// What goes before and after every payload.
    pub header_len: usize,
    pub trailer_len: usize,
    /// The longest datagram that has no payload.
    pub control_len: usize,
    pub rate_limit: Option<u64>,
    pub card_timing: bool,
}

/// Packets that were posted and do not count as sent.
pub(crate) struct FailedSends {
    pub packets: u64,
    pub payload_bytes: u64,
    pub control: u64,
}

pub(crate) struct SendStream {
    in_flight: InFlight<Buffers>,
    /// One for each destination.
    sinks: Vec<Sink>,
    /// Where the stream's own header is in a slot, after the network's.
    header: Range<usize>,
    trailer_len: usize,
    /// What each header slot was last written for: the destination, above the payload's length.
    shapes: Box<[u32; STREAM_DEPTH]>,
    /// Whether the kernel sends the packets, which it does only during our calls.
    pub is_in_kernel: bool,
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
            // A raw frame may be too short for the card without some zeros.
            pieces: 2 + usize::from(spec.trailer_len > 0 || spec.framing.is_raw),
            is_raw: spec.framing.is_raw,
            inline_len: 0,
            checksums: spec.udp.offloads_checksums(device) && !spec.framing.is_raw,
            ttl: spec.udp.ttl,
            dscp: spec.udp.dscp,
            source_port: spec.udp.source_port,
            rate_limit: spec.rate_limit,
            card_timing: spec.card_timing,
        };
        let start = spec.framing.len();
        let header = start..start + spec.header_len;
        let (around, longest) = ((header.end, spec.trailer_len), start + spec.control_len);
        let in_flight = InFlight::of_buffers(device, queue_spec, around, longest)?;
        let sinks = Sink::all(device, in_flight.queue(), spec.destinations, spec.udp)?;
        Ok(Self {
            in_flight,
            sinks,
            header,
            trailer_len: spec.trailer_len,
            shapes: Box::new([CONTROL; STREAM_DEPTH]),
            is_in_kernel: device.card().is_none(),
        })
    }

    /// A stream whose payloads are whole Ethernet frames. It has no destinations.
    pub(crate) fn of_frames(device: &Adapter, card_timing: bool) -> Result<Self> {
        let spec = SendSpec {
            depth: STREAM_DEPTH,
            pieces: 2,
            card_timing,
            // Where `auto` has picked sockets, XDP sends the frames.
            is_raw: device.reason.is_none(),
            ..SendSpec::default()
        };
        Ok(Self {
            in_flight: InFlight::of_buffers(device, spec, (0, 0), 0)?,
            sinks: Vec::new(),
            header: 0..0,
            trailer_len: 0,
            shapes: Box::new([CONTROL; STREAM_DEPTH]),
            is_in_kernel: device.card().is_none(),
        })
    }

    /// How many destinations it has.
    pub(crate) fn addresses(&self) -> usize {
        self.sinks.len()
    }

    #[inline(never)]
    fn post_frames(&mut self, first: Range<usize>, count: usize) {
        for nth in 0..count {
            let start = first.start + nth * first.len();
            self.shapes[self.in_flight.account().posted() as usize % STREAM_DEPTH] =
                first.len() as u32;
            self.in_flight.post_frame(start..start + first.len());
        }
    }

    /// Of the packets to each destination. Raw frames have none.
    pub(crate) fn udp_headers(&self) -> Vec<&UdpHeader> {
        self.sinks.iter().filter_map(Sink::udp_header).collect()
    }

    /// Posts `count` packets to one destination, whose payloads lie back to back from `first` on.
    /// The queue is ready, and their slots do not wrap.
    ///
    /// `blank` writes the stream's header where a slot has had another kind of packet. `stamp` then
    /// gets all the slots, how far apart they are, and where that header starts.
    #[inline]
    pub(crate) fn post(
        &mut self,
        (to, first, count): (usize, Range<usize>, usize),
        blank: impl Fn(&mut [u8]),
        stamp: impl FnOnce(&mut [u8], usize, usize),
    ) {
        if to >= self.sinks.len() {
            return self.post_frames(first, count);
        }
        let (len, is_offloaded) = (first.len(), self.in_flight.spec().checksums);
        let (shape, number) = ((to << 16 | len) as u32, self.in_flight.account().posted());
        let (header, trailer_len, sink) = (&self.header, self.trailer_len, &self.sinks[to]);
        let shapes = &mut self.shapes[number as usize % STREAM_DEPTH..][..count];
        self.in_flight
            .post(first.clone(), count, |slots, stride, payloads| {
                if shapes.iter().fold(0, |any, &known| any | (known ^ shape)) != 0 {
                    for (index, known) in shapes
                        .iter_mut()
                        .enumerate()
                        .filter(|(_, known)| **known != shape)
                    {
                        let (network, own) =
                            slots[index * stride..][..header.end].split_at_mut(header.start);
                        sink.write(network, own.len() + len + trailer_len);
                        blank(own);
                        *known = shape;
                    }
                }
                stamp(slots, stride, header.start);
                if !is_offloaded && let Some(udp) = sink.udp_header() {
                    let payloads =
                        &payloads.bytes().expect("refused when it was opened")[first.start..];
                    for (packet, slot) in slots.chunks_exact_mut(stride).enumerate() {
                        let (network, rest) = slot.split_at_mut(header.start);
                        // The trailer's zeros add nothing.
                        let datagram = [&rest[..header.len()], &payloads[packet * len..][..len]];
                        udp.finish_checksums(network, datagram);
                    }
                }
            });
    }

    /// Posts a packet without a payload, to a queue that is ready. `write` gets its slot and where
    /// the datagram starts, and tells how long that is.
    pub(crate) fn post_control(
        &mut self,
        to: usize,
        write: impl FnOnce(&mut [u8], usize) -> usize,
    ) {
        let (start, sink) = (self.header.start, &self.sinks[to]);
        let is_offloaded = self.in_flight.spec().checksums;
        self.shapes[self.in_flight.account().posted() as usize % STREAM_DEPTH] = CONTROL;
        self.in_flight.post_slot(|slot| {
            let len = write(slot, start);
            let (network, datagram) = slot[..start + len].split_at_mut(start);
            sink.write(network, len);
            if !is_offloaded && let Some(udp) = sink.udp_header() {
                udp.finish_checksums(network, [&*datagram]);
            }
            start + len
        });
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
        let shapes = packets.map(|packet| self.shapes[packet as usize % STREAM_DEPTH]);
        let data = shapes.clone().filter(|&shape| shape != CONTROL);
        FailedSends {
            packets: data.clone().count() as u64,
            payload_bytes: data.map(|shape| u64::from(shape as u16)).sum(),
            control: shapes.filter(|&shape| shape == CONTROL).count() as u64,
        }
    }
}
