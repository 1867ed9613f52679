//! Reading many messages in one call, and cutting those that GRO has merged into datagrams.

#![allow(unsafe_code)]

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::{io, mem, ptr};

use super::{Listener, UDP_GRO};
use crate::backend::card::MAX_BATCH;
use crate::memory::{Chunk, Filled, Record, Region, Spares, Table};
use crate::{Error, Result};

/// To a call.
const MESSAGES: usize = 32;
const MAX_MESSAGE_LEN: usize = 1 << 16;
/// Not a power of two, so that the messages' starts fall into different sets of the cache.
const STRIDE: usize = MAX_MESSAGE_LEN + 17 * 64;
/// What one call should bring at most, so that it is still in the cache when it is read.
const CALL_BYTES: usize = 256 << 10;
/// The one that is read into, and those that a user's held datagrams may keep.
const CHUNKS: usize = 4;

/// What the kernel tells of a message, beside its bytes.
#[repr(C)]
struct Envelope {
    bytes: libc::iovec,
    /// Room for a segment length and a time.
    control: [u64; 8],
    sender: libc::sockaddr_in6,
}

/// The part of a message that has not been given out.
struct Message {
    start: usize,
    len: usize,
    datagram_len: usize,
    datagrams: usize,
    sender: SocketAddr,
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
    /// How many the next call asks for.
    appetite: usize,
    /// The last first.
    messages: Vec<Message>,
    records: Vec<Record>,
    senders: Vec<SocketAddr>,
    pub too_long: u64,
}

// SAFETY: the pointers in the headers and envelopes are set anew for each call.
unsafe impl Send for Inbox {}

impl Inbox {
    pub(crate) fn new() -> Result<Self> {
        let table = Table::of_bytes(Arc::new(Region::new(CHUNKS * MESSAGES * STRIDE)?));
        let mut spares = Spares::new(&table, MESSAGES * STRIDE);
        // SAFETY: they are numbers and pointers, for which zero is a value.
        let (headers, envelopes) = unsafe { (Box::new(mem::zeroed()), Box::new(mem::zeroed())) };
        Ok(Self {
            chunk: spares.take().expect("a chunk"),
            table,
            spares,
            may_share: false,
            headers,
            envelopes,
            appetite: MESSAGES,
            messages: Vec::with_capacity(MESSAGES),
            records: Vec::with_capacity(MAX_BATCH),
            senders: Vec::with_capacity(MAX_BATCH),
            too_long: 0,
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
        self.discard();
        self.spares.replace_if_held(&mut self.chunk);
        let start_of = |message: usize| self.chunk.first_slot() + message * STRIDE;
        let places = self.headers.iter_mut().zip(self.envelopes.iter_mut());
        for (message, (header, envelope)) in places.take(self.appetite).enumerate() {
            envelope.bytes = libc::iovec {
                iov_base: self.table.extra().at(start_of(message)).cast(),
                iov_len: MAX_MESSAGE_LEN,
            };
            let header = &mut header.msg_hdr;
            (header.msg_iov, header.msg_iovlen) = (&raw mut envelope.bytes, 1);
            header.msg_name = (&raw mut envelope.sender).cast();
            header.msg_namelen = size_of::<libc::sockaddr_in6>() as _;
            header.msg_control = (&raw mut envelope.control).cast();
            header.msg_controllen = size_of::<[u64; 8]>() as _;
        }
        let (fd, headers) = (listener.socket().as_raw_fd(), self.headers.as_mut_ptr());
        let (most, flags) = (self.appetite as _, libc::MSG_DONTWAIT as _);
        // SAFETY: the headers point to their envelopes, and those into a chunk that nobody holds.
        let count = unsafe { libc::recvmmsg(fd, headers, most, flags, ptr::null_mut()) };
        let Ok(count) = usize::try_from(count) else {
            let cause = io::Error::last_os_error();
            return match cause.kind() {
                io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted => Ok(false),
                _ => Err(Error::io("read from a socket", cause)),
            };
        };
        let (mut merged, mut longest) = (0, 1);
        for index in (0..count).rev() {
            let header = &self.headers[index];
            if header.msg_hdr.msg_flags & libc::MSG_TRUNC != 0 {
                self.too_long += 1;
                continue;
            }
            let len = header.msg_len as usize;
            // SAFETY: the kernel has just filled this header in.
            let (segment_len, time) = unsafe { read_control(&header.msg_hdr) };
            let datagrams = segment_len.map_or(1, |each| len.div_ceil(each).max(1));
            (merged, longest) = (merged + datagrams - 1, longest.max(len));
            self.messages.push(Message {
                start: start_of(index),
                len,
                datagram_len: segment_len.unwrap_or(len),
                datagrams,
                sender: address_of(&self.envelopes[index].sender),
                time,
            });
        }
        if merged > 0 {
            listener.note_merged(merged as u64);
        }
        self.appetite = MESSAGES.min(CALL_BYTES / longest);
        Ok(self.has_more())
    }

    /// Makes the next datagrams of the last read the batch.
    #[inline]
    pub(crate) fn next_batch(&mut self) {
        self.records.clear();
        self.senders.clear();
        self.may_share = self.spares.has_one();
        while self.records.len() < MAX_BATCH
            && let Some(message) = self.messages.last_mut()
        {
            let count = message.datagrams.min(MAX_BATCH - self.records.len());
            self.records.extend((0..count).map(|_| {
                let (slot, len) = (message.start, message.len.min(message.datagram_len));
                (message.start, message.len) = (slot + len, message.len - len);
                Record {
                    slot: slot as u32,
                    len: len as u32,
                    is_sound_udp: true,
                    time: message.time,
                }
            }));
            self.senders.resize(self.records.len(), message.sender);
            message.datagrams -= count;
            if message.datagrams == 0 {
                self.messages.pop();
            }
        }
    }

    /// Ends the batch, and forgets the datagrams that have not been in one. Tells how many.
    #[inline]
    pub(crate) fn discard(&mut self) -> u64 {
        self.records.clear();
        (self.messages.drain(..)).fold(0, |sum, message| sum + message.datagrams as u64)
    }

    /// Payloads, without any header.
    #[inline]
    pub(crate) fn batch(&self) -> Filled<'_> {
        // SAFETY: the records are within the chunk, which `read` replaces if it is held.
        unsafe { Filled::new(&self.chunk, &self.records, self.may_share) }
    }

    /// One for each of the batch's datagrams.
    #[inline]
    pub(crate) fn senders(&self) -> &[SocketAddr] {
        &self.senders
    }
}

/// The length of each datagram if several were merged, and the time of arrival or 0.
///
/// # Safety
/// `recvmsg` has filled `header` in.
#[inline]
unsafe fn read_control(header: &libc::msghdr) -> (Option<usize>, u64) {
    let (mut segment_len, mut time) = (None, 0);
    // SAFETY: the kernel wrote whole items, each with the value that its type names.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(header);
        while !next.is_null() {
            let value = libc::CMSG_DATA(next);
            match ((*next).cmsg_level, (*next).cmsg_type) {
                UDP_GRO => segment_len = Some(value.cast::<u32>().read_unaligned() as usize),
                (libc::SOL_SOCKET, libc::SCM_TIMESTAMPNS) => {
                    let stamp = value.cast::<libc::timespec>().read_unaligned();
                    time = stamp.tv_sec as u64 * 1_000_000_000 + stamp.tv_nsec as u64;
                }
                _ => {}
            }
            next = libc::CMSG_NXTHDR(header, next);
        }
    }
    (segment_len.filter(|&len| len > 0), time)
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
