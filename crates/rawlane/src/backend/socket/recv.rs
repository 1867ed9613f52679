//! Reading many messages in one call, and cutting those that GRO has merged into datagrams.

#![allow(unsafe_code)]

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::{io, mem, ptr};

use super::{Listener, UDP_GRO};
use crate::error::{Error, Result};
use crate::memory::{Chunk, Filled, Record, Region, Spares, Summary, Table};
use crate::queue::MAX_BATCH;
use crate::wire::ethernet::{self, TAG_LEN};

/// To a call.
const MESSAGES: usize = 32;
const MAX_MESSAGE_LEN: usize = 1 << 16;
/// Not a power of two, so that the messages' starts fall into different sets of the cache.
const STRIDE: usize = MAX_MESSAGE_LEN + 17 * 64;
/// Before each message, so that a frame can be given its VLAN tag back.
const HEADROOM: usize = 64;
/// What one call should bring at most, so that it is still in the cache when it is read.
const CALL_BYTES: usize = 256 << 10;
/// The one that is read into, and those that a user's held datagrams may keep.
const CHUNKS: usize = 4;

/// The most datagrams that GRO merges.
const MAX_RUN: usize = 64;
/// To a message.
const MAX_VECTORS: usize = 1024;
/// So many reads without a merged message show that merging has stopped.
const MERGING_MEMORY: u8 = 16;

/// What the kernel tells of a message, beside its bytes.
#[repr(C)]
struct Envelope {
    bytes: libc::iovec,
    /// Room for a segment length, a time and a destination.
    control: [u64; 16],
    sender: libc::sockaddr_in6,
}

/// The part of a message that has not been given out.
struct Message {
    start: usize,
    len: usize,
    datagram_len: usize,
    datagrams: usize,
    sender: SocketAddr,
    destination: SocketAddr,
    time: u64,
}

pub(crate) struct Inbox {
    /// With a slot for each byte.
    table: Arc<Table>,
    chunk: Chunk,
    spares: Spares,
    may_share: bool,
    headers: Box<[libc::mmsghdr; MESSAGES]>,
    envelopes: Box<[Envelope; MESSAGES]>,
    /// How many the chunk has room for, and how many the next call asks for.
    room: usize,
    appetite: usize,
    /// Above 0 while messages have lately been merged.
    merging: u8,
    /// The slots' pieces, for a read that lands.
    vectors: Vec<libc::iovec>,
    /// The last first.
    messages: Vec<Message>,
    records: Vec<Record>,
    senders: Vec<SocketAddr>,
    destinations: Vec<SocketAddr>,
    /// Whether the messages are whole frames, which have no senders.
    has_frames: bool,
    pub too_long: u64,
    /// Whether the last read brought some, but fewer than it asked for.
    pub has_emptied: bool,
}

// SAFETY: the pointers in the headers, envelopes and vectors are set anew for each call.
unsafe impl Send for Inbox {}

impl Inbox {
    pub(crate) fn new() -> Result<Self> {
        Self::with_room(MESSAGES, CHUNKS)
    }

    /// One that reads at most so many messages at a time, none of which can be held.
    pub(super) fn unshared(messages: usize) -> Result<Self> {
        Self::with_room(messages.min(MESSAGES), 1)
    }

    fn with_room(room: usize, chunks: usize) -> Result<Self> {
        let table = Table::of_bytes(Arc::new(Region::new(chunks * room * STRIDE)?));
        let mut spares = Spares::new(&table, room * STRIDE);
        // SAFETY: they are numbers and pointers, for which zero is a value.
        let (headers, envelopes) = unsafe { (Box::new(mem::zeroed()), Box::new(mem::zeroed())) };
        Ok(Self {
            chunk: spares.take().expect("a chunk"),
            table,
            spares,
            may_share: false,
            headers,
            envelopes,
            room,
            appetite: room,
            merging: 0,
            vectors: Vec::with_capacity(MAX_VECTORS),
            messages: Vec::with_capacity(room),
            records: Vec::with_capacity(MAX_BATCH),
            senders: Vec::with_capacity(MAX_BATCH),
            destinations: Vec::with_capacity(MAX_BATCH),
            has_frames: false,
            too_long: 0,
            has_emptied: false,
        })
    }

    /// Whether datagrams of the last read have yet to be in a batch.
    #[inline]
    pub(crate) fn has_more(&self) -> bool {
        !self.messages.is_empty()
    }

    /// Reads what is waiting, in place of all that was read before, and tells whether there was any.
    #[inline]
    pub(crate) fn read(&mut self, listener: &Listener) -> Result<bool> {
        self.prepare(self.appetite);
        // SAFETY: the headers are as they were prepared.
        unsafe { self.receive(listener, self.appetite) }?;
        self.has_frames = listener.has_frames;
        if self.has_frames {
            self.restore_tags();
        }
        Ok(self.has_more())
    }

    /// The kernel gives a frame's first VLAN tag beside it. This puts it back after the addresses.
    #[inline(never)]
    fn restore_tags(&mut self) {
        const MACS_LEN: usize = ethernet::HEADER_LEN - 2;
        for message in self.messages.iter_mut().filter(|one| one.len >= MACS_LEN) {
            let header = &self.headers[(message.start - self.chunk.first_slot()) / STRIDE];
            // SAFETY: the kernel has just filled this header in.
            let Some(tag) = (unsafe { read_tag(&header.msg_hdr) }) else {
                continue;
            };
            (message.start, message.len) = (message.start - TAG_LEN, message.len + TAG_LEN);
            message.datagram_len = message.len;
            let start = self.table.extra().at(message.start);
            // SAFETY: these are the message's headroom and first bytes, which no batch has yet.
            unsafe {
                ptr::copy(start.add(TAG_LEN), start, MACS_LEN);
                start.add(MACS_LEN).cast::<[u8; TAG_LEN]>().write(tag);
            }
        }
    }

    /// As `read`, but datagrams go to the slots for as long as each fills one exactly, after its
    /// first `skip` bytes. Tells how many did. The rest are made whole here.
    ///
    /// # Safety
    /// Nothing else uses the slots. There is one, and it has room for 1 to 65,536 bytes.
    #[inline]
    pub(super) unsafe fn land(
        &mut self,
        listener: &Listener,
        (table, skip): (&Table, usize),
        slots: impl Iterator<Item = usize>,
    ) -> Result<usize> {
        let expected = table.slot_len() as usize - skip;
        // A run may be of any length, so a second message would not know where to start.
        let (most_messages, most_each) = match self.merging {
            0 => (self.appetite, 1),
            _ => (1, MAX_RUN.min(MAX_MESSAGE_LEN / expected)),
        };
        self.prepare(most_messages);
        self.vectors.clear();
        let (mut slots, mut messages, mut each) = (slots.peekable(), 0, 0);
        while messages < most_messages && slots.peek().is_some() {
            each = 0;
            for slot in slots.by_ref().take(most_each) {
                self.vectors
                    .extend(table.pieces(slot, skip).map(|piece| libc::iovec {
                        iov_base: piece.cast(),
                        iov_len: piece.len(),
                    }));
                each += 1;
            }
            // What the slots do not hold goes where it would be without them.
            let whole = self.envelopes[messages].bytes;
            self.vectors.push(libc::iovec {
                iov_base: whole.iov_base.wrapping_byte_add(each * expected),
                iov_len: whole.iov_len - each * expected,
            });
            messages += 1;
        }
        let vectors = self.vectors.len() / messages;
        for (header, own) in self
            .headers
            .iter_mut()
            .zip(self.vectors.chunks_mut(vectors))
        {
            (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (own.as_mut_ptr(), vectors as _);
        }
        // SAFETY: the vectors are of the slots, and of each message's own room.
        unsafe { self.receive(listener, messages) }?;

        let (mut landed, mut is_in_step) = (0, true);
        for message in self.messages.iter_mut().rev() {
            let index = (message.start - self.chunk.first_slot()) / STRIDE;
            is_in_step &= message.datagram_len == expected && index * each == landed;
            let in_slots = usize::from(is_in_step) * each.min(message.len / expected);
            let (mut offset, end) = (in_slots * expected, message.len.min(each * expected));
            let first_piece = index * vectors + in_slots * ((vectors - 1) / each);
            for piece in &self.vectors[first_piece..] {
                let len = piece.iov_len.min(end - offset);
                if len == 0 {
                    break;
                }
                let place = self.table.extra().at(message.start + offset);
                // SAFETY: the kernel wrote these bytes to a slot, and left their place in our chunk.
                unsafe { ptr::copy_nonoverlapping(piece.iov_base.cast(), place, len) };
                offset += len;
            }
            message.start += in_slots * expected;
            message.len -= in_slots * expected;
            message.datagrams -= in_slots;
            is_in_step &= message.datagrams == 0;
            landed += in_slots;
        }
        self.messages.retain(|message| message.datagrams > 0);
        Ok(landed)
    }

    /// Forgets the last read, and points so many headers to their envelopes and their room.
    #[inline]
    fn prepare(&mut self, messages: usize) {
        self.discard();
        self.spares.replace_if_held(&mut self.chunk);
        let places = self.headers.iter_mut().zip(self.envelopes.iter_mut());
        for (message, (header, envelope)) in places.take(messages).enumerate() {
            let start = self.chunk.first_slot() + HEADROOM + message * STRIDE;
            envelope.bytes = libc::iovec {
                iov_base: self.table.extra().at(start).cast(),
                iov_len: MAX_MESSAGE_LEN,
            };
            let header = &mut header.msg_hdr;
            (header.msg_iov, header.msg_iovlen) = (&raw mut envelope.bytes, 1);
            header.msg_name = (&raw mut envelope.sender).cast();
            header.msg_namelen = size_of::<libc::sockaddr_in6>() as _;
            header.msg_control = (&raw mut envelope.control).cast();
            header.msg_controllen = size_of_val(&envelope.control) as _;
        }
    }

    /// # Safety
    /// `most` headers have been prepared, and the kernel may write what their vectors point to.
    #[inline]
    unsafe fn receive(&mut self, listener: &Listener, most: usize) -> Result<()> {
        let (fd, headers) = (listener.socket().as_raw_fd(), self.headers.as_mut_ptr());
        let flags = libc::MSG_DONTWAIT as _;
        listener.before_read();
        // SAFETY: the caller vouches for it, and nobody holds the chunk.
        let count = unsafe { libc::recvmmsg(fd, headers, most as _, flags, ptr::null_mut()) };
        let Ok(count) = usize::try_from(count) else {
            let cause = io::Error::last_os_error();
            return match cause.kind() {
                io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted => Ok(()),
                // A packet socket says so once, and goes on when the link is back.
                io::ErrorKind::NetworkDown => Ok(()),
                _ => Err(Error::io("read from a socket", cause)),
            };
        };
        self.has_emptied = count < most;
        let (mut merged, mut longest) = (0, 1);
        for index in (0..count).rev() {
            let header = &self.headers[index];
            if header.msg_hdr.msg_flags & libc::MSG_TRUNC != 0 {
                self.too_long += 1;
                continue;
            }
            let len = header.msg_len as usize;
            // SAFETY: the kernel has just filled this header in.
            let (segment_len, time, to) = unsafe { read_control(&header.msg_hdr) };
            let datagrams = segment_len.map_or(1, |each| len.div_ceil(each).max(1));
            (merged, longest) = (merged + datagrams - 1, longest.max(len));
            self.messages.push(Message {
                start: self.chunk.first_slot() + HEADROOM + index * STRIDE,
                len,
                datagram_len: segment_len.unwrap_or(len),
                datagrams,
                sender: address_of(&self.envelopes[index].sender),
                destination: to.map_or(listener.address, |ip| (ip, listener.address.port()).into()),
                time,
            });
        }
        self.merging = self.merging.saturating_sub(1);
        if merged > 0 {
            self.merging = MERGING_MEMORY;
            listener.note_merged(merged as u64);
        }
        self.appetite = self.room.min(CALL_BYTES / longest);
        Ok(())
    }

    /// Makes the next datagrams of the last read the batch.
    #[inline]
    pub(crate) fn next_batch(&mut self) {
        self.next_batch_before(u64::MAX);
    }

    /// Likewise, but after the first message only those that came before `end`.
    #[inline]
    pub(super) fn next_batch_before(&mut self, end: u64) {
        self.records.clear();
        self.senders.clear();
        self.destinations.clear();
        self.may_share = self.spares.has_one();
        while self.records.len() < MAX_BATCH
            && let Some(message) = self.messages.last_mut()
            && (message.time < end || self.records.is_empty())
        {
            let count = message.datagrams.min(MAX_BATCH - self.records.len());
            self.records.extend((0..count).map(|_| {
                let (slot, len) = (message.start, message.len.min(message.datagram_len));
                (message.start, message.len) = (slot + len, message.len - len);
                Record {
                    slot: slot as u32,
                    summary: Summary::new(len as u32, true),
                    time: message.time,
                }
            }));
            self.senders.resize(self.records.len(), message.sender);
            (self.destinations).resize(self.records.len(), message.destination);
            message.datagrams -= count;
            if message.datagrams == 0 {
                self.messages.pop();
            }
        }
        if self.has_frames {
            self.senders.clear();
        }
    }

    /// Ends the batch, and forgets the datagrams that have not been in one. Tells how many.
    #[inline]
    pub(crate) fn discard(&mut self) -> u64 {
        self.records.clear();
        (self.messages.drain(..)).fold(0, |sum, message| sum + message.datagrams as u64)
    }

    /// Payloads without any header, or else a packet socket's frames.
    #[inline]
    pub(crate) fn batch(&self) -> Filled<'_> {
        // SAFETY: the records are within the chunk, which `read` replaces if it is held.
        unsafe { Filled::new(&self.chunk, &self.records, self.may_share) }
    }

    /// One for each of the batch's datagrams, and none for frames.
    #[inline]
    pub(crate) fn senders(&self) -> &[SocketAddr] {
        &self.senders
    }

    #[inline]
    pub(crate) fn destinations(&self) -> &[SocketAddr] {
        &self.destinations
    }

    /// When the messages came that have yet to be in a batch, the next one first.
    #[inline]
    pub(super) fn times(&self) -> impl Iterator<Item = u64> {
        self.messages.iter().rev().map(|message| message.time)
    }
}

/// The length of each datagram if several were merged, the time of arrival or 0, and the
/// destination if the socket has several.
///
/// # Safety
/// `recvmsg` has filled `header` in.
#[inline]
unsafe fn read_control(header: &libc::msghdr) -> (Option<usize>, u64, Option<IpAddr>) {
    let (mut segment_len, mut time, mut destination) = (None, 0, None);
    // SAFETY: the kernel wrote whole items, each with the value that its type names.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(header);
        while !next.is_null() {
            let value = libc::CMSG_DATA(next);
            match ((*next).cmsg_level, (*next).cmsg_type) {
                UDP_GRO => segment_len = Some(value.cast::<u32>().read_unaligned() as usize),
                (libc::SOL_SOCKET, libc::SCM_TIMESTAMPNS | libc::SCM_TIMESTAMPING) => {
                    let stamp = value.cast::<libc::timespec>().read_unaligned();
                    time = stamp.tv_sec as u64 * 1_000_000_000 + stamp.tv_nsec as u64;
                }
                (libc::IPPROTO_IP, libc::IP_PKTINFO) => {
                    let to = value.cast::<libc::in_pktinfo>().read_unaligned().ipi_addr;
                    destination = Some(to.s_addr.to_ne_bytes().into());
                }
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                    let to = value.cast::<libc::in6_pktinfo>().read_unaligned().ipi6_addr;
                    destination = Some(to.s6_addr.into());
                }
                _ => {}
            }
            next = libc::CMSG_NXTHDR(header, next);
        }
    }
    (segment_len.filter(|&len| len > 0), time, destination)
}

/// The VLAN tag that the kernel has taken from a packet socket's frame.
///
/// # Safety
/// As for [`read_control`].
unsafe fn read_tag(header: &libc::msghdr) -> Option<[u8; TAG_LEN]> {
    // SAFETY: the kernel wrote whole items, each with the value that its type names.
    let facts = unsafe {
        let wanted = (libc::SOL_PACKET, libc::PACKET_AUXDATA);
        let mut next = libc::CMSG_FIRSTHDR(header);
        while next
            .as_ref()
            .map(|item| (item.cmsg_level, item.cmsg_type))?
            != wanted
        {
            next = libc::CMSG_NXTHDR(header, next);
        }
        (libc::CMSG_DATA(next).cast::<libc::tpacket_auxdata>()).read_unaligned()
    };
    let tag = u32::from(facts.tp_vlan_tpid) << 16 | u32::from(facts.tp_vlan_tci);
    (facts.tp_status & libc::TP_STATUS_VLAN_VALID != 0).then_some(tag.to_be_bytes())
}

/// As packets state it, without a scope.
#[inline]
fn address_of(sender: &libc::sockaddr_in6) -> SocketAddr {
    let port = u16::from_be(sender.sin6_port);
    match i32::from(sender.sin6_family) {
        libc::AF_INET6 => (Ipv6Addr::from(sender.sin6_addr.s6_addr), port).into(),
        // This is where `sockaddr_in` has its address.
        _ => (Ipv4Addr::from(sender.sin6_flowinfo.to_ne_bytes()), port).into(),
    }
}
