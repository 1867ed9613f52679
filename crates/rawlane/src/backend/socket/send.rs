//! Sending frames' datagrams: many messages to a call, and many datagrams to a message (GSO).
//!
//! The frames' own headers only say where each goes. The kernel writes the real ones.

#![allow(unsafe_code)]

use std::iter::Peekable;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::{io, mem};

use socket2::{SockAddr, Socket};

use super::UDP_SEGMENT;
use crate::error::{Error, Result};
use crate::host::{self, Interface};
use crate::queue::{Link, SendSpec, Sge};
use crate::wire::Framing;

/// To a call.
const MESSAGES: usize = 64;
const VECTORS: usize = 4096;
/// To a message, as every kernel with GSO allows. Newer ones take 128.
const SEGMENTS: usize = 64;
const MESSAGE_VECTORS: usize = 1024;
/// What is left of an IP packet, whichever of its headers the kernel counts.
const MESSAGE_LEN: usize = 65_535 - 14 - 48;
/// A frame's header and the most pieces that it may have.
const FRAME_VECTORS: usize = 17;

/// A control message with the segments' length.
#[repr(C)]
struct Segmentation {
    header: libc::cmsghdr,
    len: u16,
}

struct Message {
    destination: SockAddr,
    first_vector: usize,
    vectors: usize,
    datagrams: usize,
    segmentation: Segmentation,
}

pub(crate) struct Outlet {
    /// For IPv4 and IPv6, either of which a host may lack.
    sockets: [Result<Socket>; 2],
    interface: Interface,
    /// The longest datagram that the kernel is asked to cut from a longer message.
    max_segment_len: [usize; 2],
    vectors: Vec<libc::iovec>,
    messages: Vec<Message>,
    headers: Vec<libc::mmsghdr>,
}

// SAFETY: the pointers in the vectors and headers are set anew for each call.
unsafe impl Send for Outlet {}

impl Outlet {
    pub(crate) fn new(device: &Link, spec: &SendSpec) -> Self {
        let any: [SocketAddr; 2] = [
            (Ipv4Addr::UNSPECIFIED, 0).into(),
            (Ipv6Addr::UNSPECIFIED, 0).into(),
        ];
        let sockets = any.map(|address| {
            let socket = host::udp_socket(address)?;
            set_up(&socket, address, &device.interface, spec)
                .map_err(|cause| Error::io("set up a sending socket", cause))?;
            host::bind_source(&socket, address.ip(), spec.source_port, &device.interface)?;
            Ok(socket)
        });
        let max_segment_len = [false, true].map(|ipv6| {
            // Kernels before Linux 4.18 would send a message as one datagram.
            let socket = sockets[usize::from(ipv6)].as_ref();
            let has_gso = socket.is_ok_and(|one| host::option::<u32>(one, UDP_SEGMENT).is_ok());
            usize::from(has_gso) * Framing::untagged(ipv6).max_datagram(device.mtu())
        });
        Self {
            sockets,
            interface: device.interface.clone(),
            max_segment_len,
            vectors: Vec::with_capacity(VECTORS),
            messages: Vec::with_capacity(MESSAGES),
            headers: Vec::with_capacity(MESSAGES),
        }
    }

    pub(crate) fn sockets(&self) -> impl Iterator<Item = &Socket> {
        self.sockets.iter().flatten()
    }

    pub(crate) fn source_port(&self, is_ipv6: bool) -> Result<u16> {
        let socket = self.sockets[usize::from(is_ipv6)].as_ref();
        let address = socket.map_err(Error::clone)?.local_addr();
        let address = address.map_err(|cause| Error::io("find a socket's port", cause))?;
        Ok(address.as_socket().map_or(0, |address| address.port()))
    }

    /// Sends frames until the socket is full, and adds their number to `sent`. An error is that of
    /// the next one.
    ///
    /// # Safety
    /// Their pieces can be read. The first of each starts with the headers of UDP.
    #[inline]
    pub(crate) unsafe fn offer<'a>(
        &mut self,
        mut frames: impl ExactSizeIterator<Item = &'a [Sge]> + Clone,
        sent: &mut u64,
    ) -> io::Result<()> {
        while frames.len() > 0 {
            // SAFETY: the caller vouches for the frames.
            let is_ipv6 = unsafe { self.gather(frames.clone().peekable()) };
            // SAFETY: as above.
            let cause = match unsafe { self.send(is_ipv6) } {
                Ok(datagrams) => {
                    *sent += datagrams as u64;
                    frames.nth(datagrams - 1);
                    continue;
                }
                Err(cause) => cause,
            };
            let first = &self.messages[0];
            let limit = &mut self.max_segment_len[usize::from(is_ipv6)];
            match cause.raw_os_error().unwrap_or(0) {
                libc::EAGAIN | libc::ENOBUFS => break,
                libc::EINTR => {}
                // The route has a smaller MTU than the interface.
                libc::EINVAL | libc::EMSGSIZE if first.datagrams > 1 => {
                    *limit = usize::from(first.segmentation.len) - 1;
                }
                // The way out cannot segment: it computes no checksums, or is IPsec.
                libc::EIO if first.datagrams > 1 => *limit = 0,
                _ => return Err(cause),
            }
        }
        Ok(())
    }

    /// Makes messages of the first frames that go through one socket, and tells if it is IPv6's.
    ///
    /// # Safety
    /// As for `offer`, and there is a frame.
    #[inline]
    unsafe fn gather<'a>(&mut self, mut frames: Peekable<impl Iterator<Item = &'a [Sge]>>) -> bool {
        self.vectors.clear();
        self.messages.clear();
        // SAFETY: the caller vouches for it.
        let address_of = |frame: &[Sge]| Framing::addressing(unsafe { frame[0].bytes() });
        let is_ipv6 = frames.peek().is_some_and(|frame| address_of(frame).0.ipv6);
        while self.messages.len() < MESSAGES
            && self.vectors.len() + FRAME_VECTORS <= VECTORS
            && let Some(first) = frames.next_if(|frame| address_of(frame).0.ipv6 == is_ipv6)
        {
            let ((framing, destination), first_vector) = (address_of(first), self.vectors.len());
            let len_of = |frame: &[Sge]| {
                frame.iter().map(|piece| piece.len as usize).sum::<usize>() - framing.len()
            };
            let segment_len = len_of(first);
            let most = match (1..=self.max_segment_len[usize::from(is_ipv6)]).contains(&segment_len)
            {
                true => SEGMENTS.min(MESSAGE_LEN / segment_len),
                false => 1,
            };
            let last_vector = VECTORS.min(first_vector + MESSAGE_VECTORS) - FRAME_VECTORS;
            let (mut datagrams, mut last_len) = (1, segment_len);
            self.add_vectors(first, framing);
            // Only a message's last datagram may be shorter.
            while datagrams < most
                && last_len == segment_len
                && self.vectors.len() <= last_vector
                && let Some(frame) = frames.next_if(|frame| {
                    address_of(frame) == (framing, destination)
                        && (1..=segment_len).contains(&len_of(frame))
                })
            {
                (datagrams, last_len) = (datagrams + 1, len_of(frame));
                self.add_vectors(frame, framing);
            }
            let address = framing.destination(destination);
            self.messages.push(Message {
                destination: self.interface.scoped(address.ip(), address.port()).into(),
                first_vector,
                vectors: self.vectors.len() - first_vector,
                datagrams,
                segmentation: Segmentation::new(segment_len as u16),
            });
        }
        is_ipv6
    }

    #[inline]
    fn add_vectors(&mut self, frame: &[Sge], framing: Framing) {
        let mut skipped = framing.len();
        for piece in frame {
            let skip = mem::take(&mut skipped);
            if piece.len as usize > skip {
                self.vectors.push(libc::iovec {
                    iov_base: std::ptr::with_exposed_provenance_mut(piece.address as usize + skip),
                    iov_len: piece.len as usize - skip,
                });
            }
        }
    }

    /// Tells how many datagrams went, which is at least one.
    ///
    /// # Safety
    /// The gathered frames can still be read.
    #[inline]
    unsafe fn send(&mut self, is_ipv6: bool) -> io::Result<usize> {
        let Ok(socket) = &self.sockets[usize::from(is_ipv6)] else {
            return Err(io::Error::from_raw_os_error(libc::EAFNOSUPPORT));
        };
        self.headers.clear();
        self.headers.extend(self.messages.iter().map(|message| {
            // SAFETY: it is numbers and pointers, for which zero is a value.
            let mut whole: libc::mmsghdr = unsafe { mem::zeroed() };
            let header = &mut whole.msg_hdr;
            header.msg_name = message.destination.as_ptr().cast_mut().cast();
            header.msg_namelen = message.destination.len();
            header.msg_iov = self.vectors[message.first_vector..].as_ptr().cast_mut();
            header.msg_iovlen = message.vectors as _;
            if message.datagrams > 1 {
                header.msg_control = (&raw const message.segmentation).cast_mut().cast();
                header.msg_controllen = size_of::<Segmentation>() as _;
            }
            whole
        }));
        let (headers, count) = (self.headers.as_mut_ptr(), self.headers.len() as _);
        // SAFETY: the kernel writes only the headers, and reads what they point to.
        let sent =
            unsafe { libc::sendmmsg(socket.as_raw_fd(), headers, count, libc::MSG_DONTWAIT as _) };
        let sent = usize::try_from(sent).map_err(|_| io::Error::last_os_error())?;
        Ok(self.messages[..sent]
            .iter()
            .map(|message| message.datagrams)
            .sum())
    }
}

impl Segmentation {
    #[inline]
    fn new(len: u16) -> Self {
        // SAFETY: it is numbers, for which zero is a value.
        let mut header: libc::cmsghdr = unsafe { mem::zeroed() };
        (header.cmsg_level, header.cmsg_type) = UDP_SEGMENT;
        header.cmsg_len = (mem::offset_of!(Self, len) + size_of::<u16>()) as _;
        Self { header, len }
    }
}

/// The socket stays unconnected, so that a receiver's absence is no error, as on a card.
fn set_up(
    socket: &Socket,
    any: SocketAddr,
    interface: &Interface,
    spec: &SendSpec,
) -> io::Result<()> {
    // Nobody reads what answers it.
    socket.set_recv_buffer_size(0)?;
    socket.set_broadcast(true)?;
    // What goes to an address of another interface takes loopback too, but not if it is tied to it.
    if !interface.is_loopback {
        host::confine(socket, interface)?;
    }
    if any.is_ipv6() {
        socket.set_multicast_if_v6(interface.index)?;
    } else {
        // `struct ip_mreqn`, with only the interface.
        let request = [0, 0, interface.index];
        host::set_option(socket, (libc::IPPROTO_IP, libc::IP_MULTICAST_IF), request)?;
    }
    match spec.ttl.map(u32::from) {
        Some(hops) if any.is_ipv6() => {
            (socket.set_unicast_hops_v6(hops)).and(socket.set_multicast_hops_v6(hops))?
        }
        Some(ttl) => (socket.set_ttl_v4(ttl)).and(socket.set_multicast_ttl_v4(ttl))?,
        None => {}
    }
    match u32::from(spec.dscp) << 2 {
        0 => Ok(()),
        class if any.is_ipv6() => socket.set_tclass_v6(class),
        class => socket.set_tos_v4(class),
    }
}
