//! What the senders of datagrams and of frames share: C's packets, from a send until they have left.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};
use std::{ptr, slice};

use rawlane::{Device, DeviceSlice, Piece, Pieces};

use crate::arguments::{Bytes, Lent, array, result, timeout};
use crate::device_memory::Part;
use crate::handle::{self, Handle, State};
use crate::hooks::Hook;
use crate::registered::Registered;
use crate::report::{BurstReport, Kept};
use crate::status::{Failure, OK, Result, Status, guard};

/// No sender's --max-pieces is higher.
const MOST_PIECES: usize = 16;

/// A datagram's payload or a frame, to be gathered from its pieces. This struct will never grow.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Packet {
    pub pieces: *const Bytes,
    pub piece_count: usize,
    /// For a datagram, as rawlane_datagram_sender_resolve gave it, or 0 for the sender's own. For a frame, 0.
    pub destination: usize,
}

/// Why a packet does not count as sent.
#[repr(C)]
#[allow(non_camel_case_types, reason = "these are C's names")]
pub enum SendFailure {
    /// The card or the kernel met an error in this packet.
    RAWLANE_SEND_REJECTED = 0,
    /// It was behind a rejected packet, and was not sent.
    RAWLANE_SEND_FLUSHED = 1,
    /// The link went down. It may have been sent.
    RAWLANE_SEND_LINK_DOWN = 2,
    /// The card did not say. It may have been sent.
    RAWLANE_SEND_UNKNOWN = 3,
}

impl From<rawlane::SendFailure> for SendFailure {
    fn from(failure: rawlane::SendFailure) -> Self {
        match failure {
            rawlane::SendFailure::Rejected => Self::RAWLANE_SEND_REJECTED,
            rawlane::SendFailure::Flushed => Self::RAWLANE_SEND_FLUSHED,
            rawlane::SendFailure::LinkDown => Self::RAWLANE_SEND_LINK_DOWN,
            _ => Self::RAWLANE_SEND_UNKNOWN,
        }
    }
}

/// `packet` counts the packets that the sender has taken, from 0.
pub type OnFailure =
    Option<unsafe extern "C" fn(context: *mut c_void, packet: u64, failure: SendFailure)>;

enum Located {
    Host(Lent),
    Device(DeviceSlice),
}

/// A packet as the library takes it. That asks for the pieces only during the call that sends them.
pub struct Outgoing {
    pieces: *const [Located],
    pub(crate) destination: usize,
}

impl Outgoing {
    #[inline]
    fn located(&self) -> slice::Iter<'_, Located> {
        // SAFETY: `BurstSender::send` keeps them in place until the library's call has returned.
        unsafe { &*self.pieces }.iter()
    }
}

impl Pieces for Outgoing {
    #[inline]
    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.located().map(|piece| match piece {
            Located::Host(bytes) => bytes.as_ref(),
            Located::Device(slice) => slice.pieces().next().unwrap_or_default(),
        })
    }

    #[inline]
    fn pieces_anywhere(&self) -> impl Iterator<Item = Piece<'_>> {
        self.located().map(|piece| match piece {
            Located::Host(bytes) => Piece::Host(bytes.as_ref()),
            Located::Device(slice) => Piece::Device(slice),
        })
    }
}

pub(crate) type Outcome = std::result::Result<(), rawlane::SendFailure>;

/// The library's sender of datagrams or of frames.
pub trait Sends: AsFd + 'static {
    const HAS_FRAMES: bool;

    fn reap(&mut self, give_back: impl FnMut(Outgoing, Outcome)) -> rawlane::Result<usize>;
    fn wait(&mut self, timeout: Duration) -> rawlane::Result<()>;
    fn arm(&mut self) -> rawlane::Result<bool>;
    fn in_flight(&self) -> usize;
    fn room(&self) -> usize;
    fn max_lag(&self) -> Duration;
}

pub struct BurstSender<S> {
    /// Dropped first, as that waits until the card has read the memory.
    inner: S,
    device: Device,
    pub(crate) registered: Registered,
    pub(crate) destinations: Vec<rawlane::datagrams::Destination>,
    /// These two are used only within a send.
    pieces: Vec<Located>,
    burst: Vec<Outgoing>,
    /// Packets that have been given back, and those of them that failed.
    reaped: u64,
    failed: u64,
    pub(crate) on_failure: Hook<OnFailure>,
    report: Kept<BurstReport>,
}

// SAFETY: the library's senders may move between threads, and so may the bytes behind our pointers.
unsafe impl<S: Sends> Send for BurstSender<S> {}

impl<S: Sends> State for BurstSender<S> {
    const NAME: &str = "sender";
    type Shared = ();
}

impl<S: Sends> BurstSender<S> {
    pub(crate) fn new(device: Device, inner: S) -> Self {
        Self {
            pieces: Vec::with_capacity(inner.room()),
            burst: Vec::with_capacity(inner.room()),
            inner,
            device,
            registered: Registered::default(),
            destinations: Vec::new(),
            reaped: 0,
            failed: 0,
            on_failure: Hook::default(),
            report: Kept::new(),
        }
    }

    pub(crate) fn inner(&mut self) -> &mut S {
        &mut self.inner
    }

    /// # Safety
    /// C keeps the memory until it is released.
    pub(crate) unsafe fn register(&mut self, memory: *const c_void, len: usize) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { (self.registered).add((memory, len), |owner| self.device.register(owner)) }
    }

    /// # Safety
    /// As for [`register`](Self::register).
    pub(crate) unsafe fn register_device(&mut self, part: Part) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { (self.registered).add_device(part, |own| self.device.register_device_memory(own)) }
    }

    /// Has `post` send as many of the packets as there is room for, and tells how many it took.
    ///
    /// # Safety
    /// Each packet has its pieces, whose bytes stay unchanged while it is in flight.
    #[inline]
    pub(crate) unsafe fn send(
        &mut self,
        packets: impl Iterator<Item = Packet> + Clone,
        post: impl FnOnce(
            &mut S,
            &mut Vec<Outgoing>,
            &[rawlane::datagrams::Destination],
        ) -> rawlane::Result<usize>,
    ) -> Result<usize> {
        self.reap()?;
        let packets = packets.take(self.inner.room());
        self.burst.clear();
        self.pieces.clear();
        let taken = packets.clone().enumerate().try_for_each(|(index, packet)| {
            // SAFETY: the caller's.
            unsafe { self.locate(packet) }.map_err(|failure| failure.in_packet(index))
        });
        let taken = taken.and_then(|()| {
            let mut rest = &self.pieces[..];
            self.burst.extend(packets.map(|packet| Outgoing {
                pieces: ptr::from_ref(rest.split_off(..packet.piece_count).unwrap_or_default()),
                destination: packet.destination,
            }));
            Ok(post(&mut self.inner, &mut self.burst, &self.destinations)?)
        });
        // They would keep device memory registered.
        self.pieces.clear();
        taken
    }

    /// # Safety
    /// As for [`send`](Self::send).
    #[inline]
    unsafe fn locate(&mut self, packet: Packet) -> Result<()> {
        let (to, count) = (packet.destination, packet.piece_count);
        if to >= self.destinations.len().max(1) {
            return Err(Failure::invalid(format!(
                "this sender has no destination {to}; give 0, or what rawlane_datagram_sender_resolve gave"
            )));
        } else if count > MOST_PIECES {
            return Err(Failure::invalid(format!(
                "it has {count} pieces, and {MOST_PIECES} are the most; join some"
            )));
        }
        // SAFETY: the caller's.
        for &Bytes { data, len } in unsafe { &*array(packet.pieces, count, "pieces")? } {
            let piece = match self.registered.find_on_device(data.addr(), len)? {
                Some(slice) => Located::Device(slice),
                // SAFETY: the caller's. The library refuses bytes that are not registered.
                None => Located::Host(unsafe { Lent::new(data, len, "data") }?),
            };
            self.pieces.push(piece);
        }
        Ok(())
    }

    fn reap(&mut self) -> rawlane::Result<usize> {
        self.inner.reap(|_, outcome| {
            if let Err(failure) = outcome {
                self.failed += 1;
                if let Some((function, context)) = self.on_failure.get() {
                    // SAFETY: `set`'s caller vouched for it.
                    unsafe { function(context, self.reaped, failure.into()) };
                }
            }
            self.reaped += 1;
        })
    }

    /// Reaps, and if nothing has finished, waits for that and reaps again.
    fn wait(&mut self, timeout: Duration) -> rawlane::Result<()> {
        if self.reap()? == 0 && self.inner.in_flight() > 0 && !timeout.is_zero() {
            self.inner.wait(timeout)?;
            self.reap()?;
        }
        Ok(())
    }

    pub(crate) fn descriptor(&mut self) -> Result<c_int> {
        Ok(self.inner.as_fd().as_raw_fd())
    }

    pub(crate) fn arm(&mut self) -> Result<bool> {
        Ok(self.inner.arm()?)
    }

    pub(crate) fn report(&mut self) -> Result<*const BurstReport> {
        let figures = BurstReport {
            sent: self.reaped - self.failed,
            failed: self.failed,
            in_flight: self.inner.in_flight(),
            room: self.inner.room(),
            max_lag_ns: self.inner.max_lag().as_nanos() as u64,
            ..BurstReport::default()
        };
        Ok(self.report.show(figures, &self.device, S::HAS_FRAMES))
    }
}

/// Packets of one piece each, for the sender's own destination.
///
/// # Safety
/// `all` is null, or has `count` entries that last for `'a`.
#[inline]
pub(crate) unsafe fn whole<'a>(
    all: *const Bytes,
    count: usize,
    name: &str,
) -> Result<impl Iterator<Item = Packet> + Clone + use<'a>> {
    // SAFETY: the caller's.
    let all: &'a [Bytes] = unsafe { &*array(all, count, name)? };
    Ok(all.iter().map(|pieces| Packet {
        pieces,
        piece_count: 1,
        destination: 0,
    }))
}

pub(crate) fn wait<S: Sends>(
    sender: Option<&Handle<BurstSender<S>>>,
    timeout_ms: c_int,
    in_flight: Option<&mut MaybeUninit<usize>>,
) -> Status {
    guard(|| {
        let in_flight = result(in_flight, "in_flight")?;
        handle::enter(sender, |sender| {
            let waited = sender.wait(timeout(timeout_ms).unwrap_or(Duration::MAX));
            // It holds after a failure too, when the caller most needs it.
            *in_flight = sender.inner.in_flight();
            waited?;
            OK
        })
    })
}

pub(crate) fn flush<S: Sends>(
    sender: Option<&Handle<BurstSender<S>>>,
    timeout_ms: c_int,
) -> Status {
    let (start, timeout) = (Instant::now(), timeout(timeout_ms).unwrap_or(Duration::MAX));
    guard(|| {
        handle::enter(sender, |sender| {
            loop {
                let left = timeout.saturating_sub(start.elapsed());
                sender.wait(left)?;
                if sender.inner.in_flight() == 0 {
                    return OK;
                } else if left.is_zero() {
                    return Ok(Status::RAWLANE_TIMEOUT);
                }
            }
        })
    })
}
