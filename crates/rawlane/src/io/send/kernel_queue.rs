//! The ring of packets on their way to a socket or to XDP, which take them as fast as they have room.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;
use std::{io, ptr, thread};

use crate::backend::{socket, xdp};
use crate::error::{Error, ErrorKind, Result};
use crate::host::{LinkWatch, Poller};
use crate::queue::{
    Datagrams, Link, Loss, Rows, Run, SendFailure, SendSpec, Sge, Span, TxAccount, TxQueue,
};
use crate::wire::ethernet;

/// XDP tells of no completion, and a socket of no end to a shortage of memory.
const XDP_POLL: Duration = Duration::from_micros(100);
const SOCKET_POLL: Duration = Duration::from_millis(50);

enum Outlet {
    Socket(Box<socket::Outlet>),
    Raw(socket::RawOutlet),
    Xdp(xdp::Outlet),
}

pub(super) struct KernelQueue {
    outlet: Outlet,
    spec: SendSpec,
    /// A row for each packet in flight, by its number, and how much of the row is used.
    pieces: Box<[Sge]>,
    piece_counts: Box<[u8]>,
    /// Likewise, for the bytes of those that are copied.
    copies: Box<[u8]>,
    /// The outlet has taken every packet before this one.
    taken: u64,
    /// Why the next packet was not taken.
    failure: Option<io::Error>,
    link: LinkWatch,
    /// As of the last time that packets in flight answered for them.
    link_falls: u64,
    poller: Poller,
    name: String,
}

impl KernelQueue {
    pub(super) fn new(device: &Link, spec: SendSpec, uses_xdp: bool) -> Result<Self> {
        if spec.rate_limit.is_some() {
            return Err(Error::unavailable(format!(
                "only a ConnectX paces packets by itself, and {} is not used as one; let the CPU \
                 keep to the rate",
                device.interface()
            )));
        }
        if spec.card_timing {
            return Err(Error::unavailable(format!(
                "only a ConnectX waits for a time by itself, and {} is not used as one; without \
                 --card-timing, the CPU keeps the time",
                device.interface()
            )));
        }
        let (poller, link) = (Poller::new()?, LinkWatch::new(&device.interface)?);
        poller.watch_reading(&link, 0)?;
        let outlet = if uses_xdp {
            Outlet::Xdp(xdp::Outlet::new(device, spec.depth)?)
        } else if spec.is_raw {
            let outlet = socket::RawOutlet::new(device, &spec)?;
            poller.watch_room(&outlet.socket)?;
            Outlet::Raw(outlet)
        } else {
            let outlet = socket::Outlet::new(device, &spec);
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
            taken: 0,
            failure: None,
            link,
            link_falls: 0,
            poller,
            name: device.interface().into(),
        })
    }

    /// # Safety
    /// As for the methods of [`TxQueue`] that post.
    #[inline]
    unsafe fn post(
        &mut self,
        account: &TxAccount,
        frames: impl Iterator<Item: AsRef<[Sge]>>,
        is_inline: bool,
    ) {
        for (frame, number) in frames.zip(account.posted()..) {
            let index = number as usize & (self.piece_counts.len() - 1);
            let mut frame = frame.as_ref();
            let copy;
            if is_inline {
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
        }
    }

    /// Sends as much of what was rung for as there is room for. Later calls send the rest.
    fn offer(&mut self, account: &TxAccount) {
        if self.failure.is_some() || account.completed() == account.rung() {
            return;
        }
        let (first, mask) = (self.taken as usize, self.piece_counts.len() - 1);
        let frames = (0..(account.rung() - self.taken) as usize).map(|ahead| {
            let index = first.wrapping_add(ahead) & mask;
            &self.pieces[index * self.spec.pieces..][..self.piece_counts[index].into()]
        });
        // SAFETY: whoever posted them vouched for them, and they are not completed.
        let offered = unsafe {
            match &mut self.outlet {
                Outlet::Socket(outlet) => outlet.offer(frames, &mut self.taken),
                Outlet::Raw(outlet) => outlet.offer(frames, &mut self.taken),
                Outlet::Xdp(outlet) => outlet.offer(frames, &mut self.taken),
            }
        };
        self.failure = offered.err();
    }

    /// The packets before this one have left.
    fn finished(&self) -> u64 {
        match &self.outlet {
            Outlet::Socket(_) | Outlet::Raw(_) => self.taken,
            Outlet::Xdp(outlet) => self.taken - outlet.unfinished() as u64,
        }
    }

    #[cold]
    fn write_off(&mut self, account: &mut TxAccount, first: SendFailure, error: Error) -> Loss {
        if let Outlet::Xdp(outlet) = &mut self.outlet {
            outlet.abandon();
        }
        (self.taken, self.failure) = (account.posted(), None);
        account.write_off(first, error)
    }

    fn has_news(&mut self, account: &TxAccount) -> bool {
        self.poller.clear();
        let was_up = self.link.is_up();
        self.link.read_news();
        if self.link.is_up() {
            self.offer(account);
        }
        let has_link_news = was_up != self.link.is_up() || self.link_falls != self.link.falls();
        has_link_news || self.failure.is_some() || account.completed() < self.finished()
    }

    fn waits_for_xdp(&self, account: &TxAccount) -> bool {
        matches!(self.outlet, Outlet::Xdp(_)) && account.completed() < account.rung()
    }
}

impl TxQueue for KernelQueue {
    fn min_frame_len(&self) -> usize {
        ethernet::HEADER_LEN
    }

    fn source_port(&self, is_ipv6: bool) -> Option<Result<u16>> {
        match &self.outlet {
            Outlet::Socket(outlet) => Some(outlet.source_port(is_ipv6)),
            Outlet::Raw(_) | Outlet::Xdp(_) => None,
        }
    }

    fn check_ready(&self) -> Result<()> {
        match self.link.is_up() {
            true => Ok(()),
            false => Err(Error::link_down(&self.name, "is down")),
        }
    }

    unsafe fn post_rows(&mut self, account: &TxAccount, rows: &Rows<'_>) {
        // SAFETY: the caller vouches for it.
        unsafe { self.post(account, rows.packets(), rows.is_inline) };
    }

    unsafe fn post_run(&mut self, account: &TxAccount, run: &Run) {
        // SAFETY: the caller vouches for it.
        unsafe { self.post(account, run.packets(), false) };
    }

    unsafe fn post_datagrams(&mut self, account: &TxAccount, datagrams: &Datagrams<'_>) {
        // SAFETY: the caller vouches for it.
        unsafe { self.post(account, datagrams.packets(), false) };
    }

    unsafe fn post_spans(&mut self, account: &TxAccount, frames: &[Span], lkey: u32) -> bool {
        // SAFETY: the caller vouches for it.
        unsafe { self.post(account, frames.iter().map(|frame| [frame.sge(lkey)]), false) };
        false
    }

    unsafe fn ring_doorbell(&mut self, account: &TxAccount) {
        self.offer(account);
    }

    fn reap(&mut self, account: &mut TxAccount) -> Option<Loss> {
        // The kernel takes packets for a dead link, so its news comes first.
        self.link.poll_events();
        if self.link.is_up() {
            self.offer(account);
        }
        if self.failure.is_some() {
            self.link.read_news();
        }
        let has_fallen = self.link_falls != self.link.falls() || !self.link.is_up();
        self.link_falls = self.link.falls();
        if has_fallen && account.in_flight() > 0 {
            let happened = format!("went down with {} packets in flight", account.in_flight());
            let error = Error::link_down(&self.name, &happened);
            return Some(self.write_off(account, SendFailure::LinkDown, error));
        }
        account.complete(self.finished() - account.completed());
        let cause = self.failure.take()?;
        let first = match self.outlet {
            Outlet::Socket(_) | Outlet::Raw(_) => SendFailure::Rejected,
            Outlet::Xdp(_) => SendFailure::Unknown,
        };
        let message = format!(
            "cannot send through {}: {cause}; check its addresses, routes and MTU, and the firewall",
            self.name
        );
        Some(self.write_off(account, first, Error::caused(ErrorKind::Io, message, cause)))
    }

    fn abandon(&mut self, account: &mut TxAccount, error: Error) -> Loss {
        self.write_off(account, SendFailure::Unknown, error)
    }

    fn arm(&mut self, account: &TxAccount) -> Result<bool> {
        Ok(!self.has_news(account) && !self.waits_for_xdp(account))
    }

    fn wait(&mut self, account: &TxAccount, timeout: Duration) -> Result<()> {
        if self.has_news(account) {
            // Nothing to wait for.
        } else if self.waits_for_xdp(account) {
            thread::sleep(timeout.min(XDP_POLL));
        } else if account.completed() < account.rung() {
            self.poller.wait(timeout.min(SOCKET_POLL));
        } else {
            self.poller.wait(timeout);
        }
        Ok(())
    }
}

impl AsFd for KernelQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
