//! One UDP stream from a plain receive ring.
//!
//! Every descriptor has a scratch slot that holds any frame. An aimed descriptor scatters to a
//! header slot, a payload slot, and then to the scratch slot at the same offset. So a longer frame
//! still arrives whole, and a wrong split is put right by copying the first two pieces in front.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;

use super::completion_ring::{CompletionRing, Entry, Status};
use super::receive_ring::{PIECES, ReceiveRing};
use super::segment::Pointer;
use super::{check_fits, ipv4_address, max_datagram};
use crate::backend::verbs::{Devices, Direction, QueuePair, Registration, UdpFlow};
use crate::backend::{Arrival, Content, Defect, SlotQueue, Source};
use crate::host::{self, Interface};
use crate::memory::{Lease, Region};
use crate::wire::{self, Flaw, Framing, PlainUdp, UDP4_HEADER_LEN};
use crate::{Endpoint, Error, Result};

const DEPTHS: std::ops::RangeInclusive<usize> = 2..=32_768;
/// Two VLAN tags, which the MTU does not count.
const TAGS_LEN: usize = 8;
/// Shorter frames are padded on the wire.
const MIN_FRAME_LEN: u32 = 60;
const CACHE_LINE: usize = 64;

/// Consecutive descriptors that the card holds.
enum Posted {
    Slots(Lease),
    Scratch(usize),
}

/// The descriptors' scratch slots.
#[derive(Clone, Copy)]
struct Scratch {
    start: *mut u8,
    slot_len: u32,
    index_mask: u32,
    key: u32,
}

impl Scratch {
    /// The slots of descriptor number `first` and those after it, from byte `offset` on.
    #[inline(always)]
    fn pointers(self, first: u32, offset: u32) -> impl Iterator<Item = Pointer> {
        assert!(offset < self.slot_len);
        (0..u32::MAX).map(move |later| {
            let start = self
                .slot(first.wrapping_add(later))
                .wrapping_add(offset as usize);
            Pointer::new(start, self.slot_len - offset, self.key)
        })
    }

    #[inline(always)]
    fn slot(self, descriptor: u32) -> *mut u8 {
        let offset = (descriptor & self.index_mask) * self.slot_len;
        self.start.wrapping_add(offset as usize)
    }
}

pub(crate) struct ReceiveQueue {
    ring: ReceiveRing,
    completions: CompletionRing,
    posted: VecDeque<Posted>,
    depth: usize,
    /// The lengths of the last descriptors' header and payload, and how many in a row had them.
    same_split: ((u32, u32), usize),
    scratch: Scratch,
    blocks: Option<Arc<Registration>>,
    flow: UdpFlow,
    interface: Interface,
    drops_at_start: Option<u32>,
    is_stopping: bool,
    _port: Option<Socket>,
    /// Keeps the rings and all registered memory alive.
    pair: QueuePair,
}

// SAFETY: the pointers are to memory that this queue alone uses and keeps alive.
unsafe impl Send for ReceiveQueue {}

impl ReceiveQueue {
    /// A queue that takes no packets until it is started. `depth` is rounded up to a power of two.
    pub(crate) fn open(endpoint: Endpoint, interface: Option<&str>, depth: usize) -> Result<Self> {
        let destination = ipv4_address(endpoint)?;
        if !DEPTHS.contains(&depth) {
            return Err(Error::invalid(format!(
                "a ring cannot have {depth} descriptors; --ring is from {} to {}",
                DEPTHS.start(),
                DEPTHS.end()
            )));
        }
        let depth = depth.next_power_of_two();
        let devices = Devices::list()?;
        let interface = host::receiving_interface((*destination.ip()).into(), interface)?;
        let device = devices.open(&interface.name)?;
        let mut pair = QueuePair::new(&device, Direction::Receive, depth as u32, PIECES as u32)?;
        // SAFETY: the queue pair is ready, and is kept for as long as the ring.
        let ring = unsafe { ReceiveRing::new(&pair.memory()?) }
            .ok_or_else(|| Error::device("libmlx5 made a receive ring of an unknown shape"))?;

        // At least one byte more than any frame, so that the spill entry is never empty.
        let longest_frame = UDP4_HEADER_LEN + max_datagram(interface.mtu) + TAGS_LEN;
        let slot_len = (longest_frame + 1).next_multiple_of(CACHE_LINE);
        let scratch = pair.register(&Arc::new(Region::new(depth * slot_len)?))?;
        Ok(Self {
            ring,
            completions: CompletionRing::new(pair.completions())?,
            posted: VecDeque::with_capacity(depth),
            depth,
            same_split: Default::default(),
            scratch: Scratch {
                start: scratch.region.at(0, depth * slot_len),
                slot_len: slot_len as u32,
                index_mask: depth as u32 - 1,
                key: scratch.key,
            },
            blocks: None,
            flow: UdpFlow {
                destination_mac: match *destination.ip() {
                    group if group.is_multicast() => wire::multicast_mac(group.into()),
                    _ => interface.mac,
                },
                destination,
                sender: match endpoint.sender() {
                    Some(IpAddr::V4(sender)) => Some(sender),
                    _ => None,
                },
            },
            interface,
            drops_at_start: None,
            is_stopping: false,
            _port: None,
            pair,
        })
    }

    pub(crate) fn interface(&self) -> &str {
        &self.interface.name
    }

    pub(crate) fn depth(&self) -> usize {
        self.depth
    }

    pub(crate) fn max_datagram(&self) -> usize {
        max_datagram(self.interface.mtu)
    }

    pub(crate) fn check_fits(&self, datagram_len: usize) -> Result<()> {
        check_fits(datagram_len, &self.interface)
    }

    /// Starts taking packets. Leases must be of slots in `blocks`.
    pub(crate) fn start(&mut self, blocks: &Arc<Region>) -> Result<()> {
        self.blocks = Some(self.pair.register(blocks)?);
        self.post_scratch(self.depth);
        self.commit();
        self.drops_at_start = self.pair.device().drops();
        // The rule comes before the join, so that the stream never reaches the kernel. A port is
        // reserved before the rule, so that a refused start takes nobody else's packets.
        let UdpFlow {
            destination,
            sender,
            ..
        } = self.flow;
        let is_group = destination.ip().is_multicast();
        if is_group {
            self.pair.steer(&self.flow)?;
        }
        self._port = Some(host::hold_port(
            destination.into(),
            sender.map(IpAddr::V4),
            &self.interface,
        )?);
        if !is_group {
            self.pair.steer(&self.flow)?;
        }
        Ok(())
    }

    #[inline]
    fn outstanding(&self) -> usize {
        self.ring.posted().wrapping_sub(self.completions.consumed()) as usize
    }

    /// How many of the next completions are sound datagrams that fill their slots exactly.
    #[inline]
    fn count_landed(&self, lease: &Lease, most: usize) -> usize {
        let frame_len = lease.header_len() + lease.payload_len();
        let framing = Framing {
            ipv6: false,
            tagged: false,
        };
        let expected = PlainUdp::new(framing, frame_len as usize - UDP4_HEADER_LEN);
        let frame_len = frame_len.max(MIN_FRAME_LEN);
        let entries = self.completions.received(most.min(lease.len()));
        entries
            .zip(lease.addresses())
            .take_while(|&(entry, (header, _))| {
                // SAFETY: the card has completed this slot, which starts with the network headers.
                let header = unsafe { &*header.cast::<[u8; UDP4_HEADER_LEN]>() };
                entry.frame_len() == frame_len && entry.is_sound_udp() && expected.matches(header)
            })
            .count()
    }

    /// Removes the oldest descriptors, which are all of one kind.
    #[inline]
    fn complete(&mut self, count: usize) -> Option<Lease> {
        self.completions.consume(count);
        let (lease, left) = match self.posted.front_mut()? {
            Posted::Slots(lease) => (Some(lease.take_front(count)), lease.len()),
            Posted::Scratch(left) => {
                *left -= count;
                (None, *left)
            }
        };
        if left == 0 {
            self.posted.pop_front();
        }
        lease
    }

    /// One completion of any kind.
    fn take_other(&mut self, entry: Entry) -> Result<Arrival<'_>> {
        let status = entry.status();
        if status == Status::Failed || (status == Status::Flushed && !self.is_stopping) {
            return Err(entry.error("receive"));
        }
        let scratch = self.scratch.slot(self.completions.consumed());
        let mut spent = self.complete(1);
        let content = match status {
            Status::Done => {
                let len = entry.frame_len().min(self.scratch.slot_len) as usize;
                // SAFETY: the descriptor has completed, and its scratch slot is posted again only
                // through `&mut self`.
                let frame = unsafe { slice::from_raw_parts_mut(scratch, len) };
                if let Some(lease) = &mut spent {
                    // SAFETY: the descriptor has completed, and `blocks` keeps the region mapped.
                    let (header, payload) = unsafe { lease.first_slot() };
                    join(frame, header, payload);
                }
                self.datagram_of(frame, entry.is_sound_udp())
            }
            Status::TooLong => Content::Defect(Defect::LongerThanMtu),
            Status::Flushed | Status::Failed => Content::Nothing,
        };
        Ok(Arrival::Other(content, spent))
    }

    fn datagram_of<'a>(&self, frame: &'a [u8], card_checked: bool) -> Content<'a> {
        let udp = match wire::parse_ethernet(frame) {
            Ok(udp) => udp,
            Err(Flaw::NotUdp) => return Content::Defect(Defect::OtherDestination),
            Err(Flaw::Fragment) => return Content::Defect(Defect::Fragment),
            Err(Flaw::Malformed) => return Content::Defect(Defect::BadHeaders),
        };
        match (udp.source, udp.destination) {
            _ if udp.payload.len() > self.max_datagram() => Content::Defect(Defect::LongerThanMtu),
            (SocketAddr::V4(source), SocketAddr::V4(destination))
                if self.flow.matches(*source.ip(), destination) =>
            {
                // The card vouches only for what it can parse; the rest is checked here.
                if card_checked || udp.checksums_are_valid() {
                    Content::Datagram(udp.payload)
                } else {
                    Content::Defect(Defect::BadChecksum)
                }
            }
            _ => Content::Defect(Defect::OtherDestination),
        }
    }
}

/// Copies the first two pieces of a scattered frame to its front.
fn join(mut frame: &mut [u8], header: &[u8], payload: &[u8]) {
    for piece in [header, payload] {
        let (front, rest) = frame.split_at_mut(piece.len().min(frame.len()));
        front.copy_from_slice(&piece[..front.len()]);
        frame = rest;
    }
}

impl Source for ReceiveQueue {
    const NAME: &'static str = super::NAME;
    const IS_LIVE: bool = true;

    #[inline]
    fn next(&mut self, most: usize) -> Result<Option<Arrival<'_>>> {
        let Some(posted) = self.posted.front() else {
            return Ok(None);
        };
        let Some(entry) = self.completions.peek() else {
            return Ok(None);
        };
        if let Posted::Slots(lease) = posted
            && let landed @ 1.. = self.count_landed(lease, most)
        {
            return Ok(self.complete(landed).map(Arrival::Landed));
        }
        self.take_other(entry).map(Some)
    }

    fn stop(&mut self) -> Result<()> {
        self.is_stopping = true;
        self._port = None;
        self.pair.flush()
    }

    fn has_ended(&self) -> bool {
        self.is_stopping && self.outstanding() == 0
    }

    fn wait(&mut self, timeout: Duration) -> Result<()> {
        self.completions.wait(timeout)
    }

    #[inline]
    fn slot_queue(&mut self) -> Option<&mut dyn SlotQueue> {
        (!self.is_stopping).then_some(self)
    }

    fn host_drops(&self) -> Option<u64> {
        let now = self.pair.device().drops()?;
        Some(now.wrapping_sub(self.drops_at_start?).into())
    }
}

impl SlotQueue for ReceiveQueue {
    #[inline]
    fn room(&self) -> usize {
        self.depth - self.outstanding()
    }

    fn post(&mut self, lease: Lease) {
        let blocks = self.blocks.as_deref().filter(|blocks| {
            let mut first = lease.addresses().take(1);
            first.all(|(_, payload)| blocks.region.contains(payload))
        });
        let key = blocks.expect("a lease of registered memory").key;
        let (header_len, payload_len) = (lease.header_len(), lease.payload_len());
        assert!((1..=self.room()).contains(&lease.len()));
        assert!(header_len as usize >= UDP4_HEADER_LEN && payload_len > 0);

        let split = (header_len, payload_len);
        if self.same_split.0 != split {
            self.same_split = (split, 0);
        }
        if self.same_split.1 >= self.depth {
            // SAFETY: as below, and the descriptors of a lap ago have these lengths and this spill.
            unsafe { self.ring.repost(lease.addresses()) };
        } else {
            let spills = self
                .scratch
                .pointers(self.ring.posted(), header_len + payload_len);
            let lists = lease
                .addresses()
                .zip(spills)
                .map(|((header, payload), spill)| {
                    let header = Pointer::new(header, header_len, key);
                    [header, Pointer::new(payload, payload_len, key), spill]
                });
            // SAFETY: there is room, no piece is empty, and the lease is kept until each completes.
            unsafe { self.ring.post(lists) };
            self.same_split.1 += lease.len();
        }
        let apart = match self.posted.back_mut() {
            Some(Posted::Slots(last)) => last.join(lease),
            _ => Some(lease),
        };
        self.posted.extend(apart.map(Posted::Slots));
    }

    fn post_scratch(&mut self, count: usize) {
        if count == 0 {
            return;
        }
        assert!(count <= self.room());
        self.same_split.1 = 0;
        let slots = self.scratch.pointers(self.ring.posted(), 0).take(count);
        // SAFETY: there is room, so these descriptors' scratch slots are free too.
        unsafe { self.ring.post(slots.map(|slot| [slot])) };
        match self.posted.back_mut() {
            Some(Posted::Scratch(last)) => *last += count,
            _ => self.posted.push_back(Posted::Scratch(count)),
        }
    }

    fn commit(&mut self) {
        // Completions first: each new descriptor needs a free entry.
        self.completions.release();
        self.ring.ring_doorbell();
    }
}
