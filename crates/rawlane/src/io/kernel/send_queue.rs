//! Packets on their way to a socket or to XDP, which take them as fast as they have room.
//!
//! As on a card, it does not hold what packets point to. Its owner does, until they are settled.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;
use std::{io, ptr, thread};

use crate::backend::{socket, xdp};
use crate::error::{Error, ErrorKind, Result};
use crate::host::{LinkWatch, Poller};
use crate::io::Adapter;
use crate::queue::{Loss, SendFailure, SendSpec, Sge};

/// XDP tells of no completion, and a socket of no end to a shortage of memory.
const XDP_POLL: Duration = Duration::from_micros(100);
const SOCKET_POLL: Duration = Duration::from_millis(50);

enum Outlet {
    Socket(Box<socket::Outlet>),
    Xdp(xdp::Outlet),
}

pub(crate) struct SendQueue {
    outlet: Outlet,
    spec: SendSpec,
    /// A row for each packet in flight, by its number, and how much of the row is used.
    pieces: Box<[Sge]>,
    piece_counts: Box<[u8]>,
    /// Likewise, for the bytes of those that are copied.
    copies: Box<[u8]>,
    /// Counts of packets, each at least the next.
    posted: u64,
    announced: u64,
    taken: u64,
    settled: u64,
    /// Why the next packet was not taken.
    failure: Option<io::Error>,
    link: LinkWatch,
    /// As of the last time that packets in flight answered for them.
    link_falls: u64,
    poller: Poller,
    name: String,
}

impl SendQueue {
    pub(crate) fn new(device: &Adapter, spec: SendSpec, uses_xdp: bool) -> Result<Self> {
        if spec.rate_limit.is_some() {
            return Err(Error::unavailable(format!(
                "only a ConnectX paces packets by itself, and {} is not used as one; let the CPU \
                 keep to the rate",
                device.interface()
            )));
        }
        let (poller, link) = (Poller::new()?, LinkWatch::new(&device.interface)?);
        poller.watch_reading(&link, 0)?;
        let outlet = if uses_xdp {
            Outlet::Xdp(xdp::Outlet::new(device, spec.depth)?)
        } else {
            let outlet = socket::Outlet::new(device, spec.ttl);
            (outlet.sockets()).try_for_each(|socket| poller.watch_room(socket))?;
            Outlet::Socket(outlet.into())
        };
        let rows = spec.depth.next_power_of_two();
        Ok(Self {
            outlet,
            spec,
            pieces: vec![Sge::new(ptr::null(), 0, 0); rows * spec.pieces].into(),
            piece_counts: vec![0; rows].into(),
            copies: vec![0; rows * spec.inline_len].into(),
            posted: 0,
            announced: 0,
            taken: 0,
            settled: 0,
            failure: None,
            link,
            link_falls: 0,
            poller,
            name: device.interface().into(),
        })
    }

    /// The port that datagrams leave from, if that is a socket's choice.
    pub(crate) fn source_port(&self, is_ipv6: bool) -> Option<Result<u16>> {
        match &self.outlet {
            Outlet::Socket(outlet) => Some(outlet.source_port(is_ipv6)),
            Outlet::Xdp(_) => None,
        }
    }

    #[inline]
    pub(crate) fn spec(&self) -> &SendSpec {
        &self.spec
    }

    #[inline]
    pub(crate) fn posted(&self) -> u64 {
        self.posted
    }

    #[inline]
    pub(crate) fn settled(&self) -> u64 {
        self.settled
    }

    #[inline]
    pub(crate) fn unannounced(&self) -> usize {
        (self.posted - self.announced) as usize
    }

    #[inline]
    pub(crate) fn check_ready(&self) -> Result<()> {
        match self.link.is_up() {
            true => Ok(()),
            false => Err(Error::link_down(&self.name, "is down")),
        }
    }

    /// # Safety
    /// The frames, and the number in flight with them, are within the spec. The pieces stay
    /// unchanged until they are settled, unless they are copied. For a socket, the first of each
    /// starts with the headers of UDP.
    #[inline]
    pub(crate) unsafe fn post(
        &mut self,
        frames: impl Iterator<Item: AsRef<[Sge]>>,
        is_copied: bool,
    ) {
        for frame in frames {
            let index = self.posted as usize & (self.piece_counts.len() - 1);
            let mut frame = frame.as_ref();
            let copy;
            if is_copied {
                let room = &mut self.copies[index * self.spec.inline_len..][..self.spec.inline_len];
                let mut len = 0;
                for piece in frame {
                    // SAFETY: the caller vouches for it.
                    let bytes = unsafe { piece.bytes() };
                    room[len..][..bytes.len()].copy_from_slice(bytes);
                    len += bytes.len();
                }
                copy = [Sge::new(room.as_ptr(), len as u32, 0)];
                frame = &copy;
            }
            self.pieces[index * self.spec.pieces..][..frame.len()].copy_from_slice(frame);
            self.piece_counts[index] = frame.len() as u8;
            self.posted += 1;
        }
    }

    /// Sends as much of what was posted as there is room for. Later calls send the rest.
    #[inline]
    pub(crate) fn announce(&mut self) {
        if self.announced < self.posted {
            self.announced = self.posted;
            self.offer();
        }
    }

    fn offer(&mut self) {
        if self.failure.is_some() || self.settled == self.announced {
            return;
        }
        let (first, mask) = (self.taken as usize, self.piece_counts.len() - 1);
        let frames = (0..(self.announced - self.taken) as usize).map(|ahead| {
            let index = first.wrapping_add(ahead) & mask;
            &self.pieces[index * self.spec.pieces..][..self.piece_counts[index].into()]
        });
        // SAFETY: whoever posted them vouched for them, and they are not settled.
        let offered = unsafe {
            match &mut self.outlet {
                Outlet::Socket(outlet) => outlet.offer(frames, &mut self.taken),
                Outlet::Xdp(outlet) => outlet.offer(frames, &mut self.taken),
            }
        };
        self.failure = offered.err();
    }

    /// The packets before this one have left.
    fn finished(&self) -> u64 {
        match &self.outlet {
            Outlet::Socket(_) => self.taken,
            Outlet::Xdp(outlet) => self.taken - outlet.unfinished() as u64,
        }
    }

    /// Sends more, and takes in the news. Packets that it settles were sent, unless the loss has them.
    pub(crate) fn settle(&mut self) -> Option<Loss> {
        // The kernel takes packets for a dead link, so its news comes first.
        self.link.glance();
        if self.link.is_up() {
            self.offer();
        }
        if self.failure.is_some() {
            self.link.read_news();
        }
        let has_fallen = self.link_falls != self.link.falls() || !self.link.is_up();
        self.link_falls = self.link.falls();
        let in_flight = self.posted - self.settled;
        if has_fallen && in_flight > 0 {
            let happened = format!("went down with {in_flight} packets in flight");
            return Some(self.write_off(
                SendFailure::LinkDown,
                Error::link_down(&self.name, &happened),
            ));
        }
        self.settled = self.finished();
        let cause = self.failure.take()?;
        let first = match self.outlet {
            Outlet::Socket(_) => SendFailure::Rejected,
            Outlet::Xdp(_) => SendFailure::Unknown,
        };
        let message = format!(
            "cannot send through {}: {cause}; check its addresses, routes and MTU, and the firewall",
            self.name
        );
        Some(self.write_off(first, Error::new(ErrorKind::Io, message)))
    }

    #[cold]
    fn write_off(&mut self, first: SendFailure, error: Error) -> Loss {
        let packets = self.settled..self.posted;
        self.stop();
        Loss::new(packets, first, error)
    }

    /// From now on nothing reads the packets that were in flight.
    pub(crate) fn stop(&mut self) {
        if let Outlet::Xdp(outlet) = &mut self.outlet {
            outlet.abandon();
        }
        [self.announced, self.taken, self.settled] = [self.posted; 3];
        self.failure = None;
    }

    fn has_news(&mut self) -> bool {
        self.poller.clear();
        let was_up = self.link.is_up();
        self.link.read_news();
        if self.link.is_up() {
            self.offer();
        }
        let has_link_news = was_up != self.link.is_up() || self.link_falls != self.link.falls();
        has_link_news || self.failure.is_some() || self.settled < self.finished()
    }

    fn waits_for_xdp(&self) -> bool {
        matches!(self.outlet, Outlet::Xdp(_)) && self.settled < self.announced
    }

    /// Makes the descriptor readable at the next news. `false` if there is some, or may be at any time.
    pub(crate) fn arm(&mut self) -> bool {
        !self.has_news() && !self.waits_for_xdp()
    }

    /// Sleeps until there may be news.
    pub(crate) fn wait(&mut self, timeout: Duration) {
        if self.has_news() {
            // Nothing to wait for.
        } else if self.waits_for_xdp() {
            thread::sleep(timeout.min(XDP_POLL));
        } else if self.settled < self.announced {
            self.poller.wait(timeout.min(SOCKET_POLL));
        } else {
            self.poller.wait(timeout);
        }
    }
}

impl AsFd for SendQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
