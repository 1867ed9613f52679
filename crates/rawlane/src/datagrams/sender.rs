//! Sending UDP payloads.

use std::fmt;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use crate::device::Device;
use crate::error::{Error, Result};
use crate::host;
use crate::io::send::{Draft, InFlight, MAX_UDP_HEADERS_LEN, Packets, UdpOptions, UdpSink};
use crate::memory::Buffer;
use crate::pieces::Pieces;
use crate::queue::{Backend, SendFailure, SendSpec};

/// An address with the way to it, from [`Sender::resolve`].
///
/// It keeps the Ethernet address that it found. Resolve again if the neighbour may have changed.
#[derive(Debug, Clone)]
pub struct Destination {
    sink: UdpSink,
    max_payload_len: usize,
    /// The interface's index, and whether the headers are only for a socket to read.
    way: (u32, bool),
}

impl Destination {
    /// Where datagrams go.
    pub fn address(&self) -> SocketAddr {
        self.sink.header.destination
    }

    /// Where they come from. The port is reserved, and shared by the sender's other destinations.
    pub fn source(&self) -> SocketAddr {
        self.sink.header.source
    }

    /// The longest payload that fits the MTU. Nothing is fragmented.
    pub fn max_payload_len(&self) -> usize {
        self.max_payload_len
    }
}

/// Sends UDP payloads of type `P` from where they are, behind headers that it builds.
///
/// [`send`](Self::send) takes payloads, and [`reap`](Self::reap) gives each back once, in order,
/// with its result. It starts no thread. Dropping it waits up to a second for those in flight.
///
/// ```no_run
/// use std::time::Duration;
///
/// let device = rawlane::Device::open("eth2", rawlane::Backend::Auto)?;
/// let mut pool = device.pool(64, 1024)?;
/// let mut sender = rawlane::datagrams::Sender::builder(&device).build()?;
/// let group = sender.resolve("239.1.2.3:5000".parse().unwrap())?;
/// let mut burst: Vec<_> = std::iter::from_fn(|| pool.take()).collect();
/// sender.send(&mut burst, &group)?;
/// sender.flush(Duration::from_secs(1), |_payload, result| println!("{result:?}"))?;
/// # Ok::<(), rawlane::Error>(())
/// ```
pub struct Sender<P = Buffer> {
    in_flight: InFlight<Packets<P>>,
    device: Device,
    options: UdpOptions,
    /// One for each source address in use, which holds its port.
    sources: Vec<UdpSink>,
}

impl<P: Pieces> Sender<P> {
    /// Begins setting up a sender on `device`.
    pub fn builder(device: &Device) -> SenderBuilder<P> {
        SenderBuilder {
            device: device.clone(),
            spec: SendSpec::default(),
            options: UdpOptions::default(),
            packet: PhantomData,
        }
    }

    /// Finds the way to an IPv4 or IPv6 host or group through the device's interface. A neighbour
    /// that the kernel does not know yet may take up to 3 s.
    ///
    /// The result carries this sender's VLAN, time to live and source port.
    pub fn resolve(&mut self, address: SocketAddr) -> Result<Destination> {
        self.resolve_unless(address, Arc::default())
    }

    /// As [`resolve`](Self::resolve), but gives a neighbour up as soon as `cancel` is set.
    #[doc(hidden)]
    pub fn resolve_unless(
        &mut self,
        address: SocketAddr,
        cancel: Arc<AtomicBool>,
    ) -> Result<Destination> {
        let mut route = host::route(address.ip(), Some(self.device.interface()))?;
        route.cancel = cancel;
        let sink = UdpSink::new(
            &self.device.0,
            self.in_flight.queue(),
            &route,
            address,
            self.options,
            &self.sources,
        )?;
        if (self.sources.iter()).all(|known| known.header.source != sink.header.source) {
            self.sources.push(sink.clone());
        }
        Ok(Destination {
            max_payload_len: self.device.0.max_datagram(address.is_ipv6()),
            way: way_of(&self.device),
            sink,
        })
    }

    /// Refuses a payload of these pieces for this destination, if [`send`](Self::send) would.
    #[doc(hidden)]
    pub fn check_len<'a>(
        &self,
        pieces: impl Iterator<Item = &'a [u8]>,
        to: &Destination,
    ) -> Result<()> {
        let len = pieces.map(<[u8]>::len).sum();
        check(len, to, way_of(&self.device), &self.device)
    }

    /// Takes as many payloads from the front of `burst` as there is [room](Self::room) for, sends
    /// them with one doorbell, and tells how many. It never waits.
    ///
    /// # Errors
    ///
    /// After any error nothing has been sent, and `burst` is as it was. A payload is refused if a
    /// piece is outside the device's registered memory, or if it does not fit the MTU. While the
    /// link is down the error is [`LinkDown`](crate::ErrorKind::LinkDown).
    #[inline]
    pub fn send(&mut self, burst: &mut Vec<P>, destination: &Destination) -> Result<usize> {
        let is_offloaded = self.in_flight.spec().checksums;
        let finish = header_writer(&self.device, is_offloaded, |_| destination);
        if !is_offloaded || destination.way != way_of(&self.device) {
            return self.in_flight.send_any(burst, false, finish);
        }
        let to = (&destination.sink, destination.max_payload_len);
        self.in_flight.send_datagrams(burst, to, finish)
    }

    /// As [`send`](Self::send), but asks where each payload goes, in order.
    #[inline]
    pub fn send_each<'a>(
        &mut self,
        burst: &mut Vec<P>,
        destination_of: impl FnMut(&P) -> &'a Destination,
    ) -> Result<usize> {
        let finish = header_writer(
            &self.device,
            self.in_flight.spec().checksums,
            destination_of,
        );
        self.in_flight.send_any(burst, false, finish)
    }

    /// As [`send`](Self::send), but the burst leaves at `time`, or at once if that has passed.
    ///
    /// It waits for the time, or with [`card_timing`](SenderBuilder::card_timing) until a tenth of a
    /// second before. Later bursts stay behind this one.
    pub fn send_at(
        &mut self,
        burst: &mut Vec<P>,
        destination: &Destination,
        time: SystemTime,
    ) -> Result<usize> {
        let is_offloaded = self.in_flight.spec().checksums;
        let finish = header_writer(&self.device, is_offloaded, |_| destination);
        self.in_flight.send_at(burst, time, finish)
    }

    /// The most by which a burst of [`send_at`](Self::send_at) was posted after its time.
    pub fn max_lag(&self) -> Duration {
        self.in_flight.max_lag()
    }

    /// Gives back, in order, the payloads that the card is done with, and tells how many. It never
    /// waits.
    ///
    /// # Errors
    ///
    /// Where payloads have failed, all are given back first and then their cause is the error.
    /// After [`Reset`](crate::ErrorKind::Reset) the sender works again, and after
    /// [`LinkDown`](crate::ErrorKind::LinkDown) it does once the link is up. Other errors last.
    #[inline]
    pub fn reap(
        &mut self,
        give_back: impl FnMut(P, std::result::Result<(), SendFailure>),
    ) -> Result<usize> {
        self.in_flight.reap(give_back)
    }

    /// As [`reap`](Self::reap), but appends the payloads to `done`, which is faster. An error still
    /// tells that some have failed, but not which.
    #[inline]
    pub fn reap_into(&mut self, done: &mut Vec<P>) -> Result<usize> {
        self.in_flight.reap_into(done)
    }

    /// Waits and [reaps](Self::reap) until no payload is in flight. Running out of time is an
    /// error, and leaves the rest in flight.
    pub fn flush(
        &mut self,
        timeout: Duration,
        give_back: impl FnMut(P, std::result::Result<(), SendFailure>),
    ) -> Result<()> {
        self.in_flight.flush(timeout, give_back)
    }

    /// Sleeps until there may be something to reap, or for at most `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> Result<()> {
        self.in_flight.wait(timeout)
    }

    /// For epoll and async runtimes: makes the sender's [descriptor](AsFd) readable at the next
    /// completion or change of the link. `false` means that there is something to reap already.
    ///
    /// Reap, call this, and sleep on the descriptor if it says `true`.
    pub fn arm(&mut self) -> Result<bool> {
        self.in_flight.arm()
    }

    /// How many payloads have been taken and not given back.
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.in_flight.held()
    }

    /// How many more payloads it takes before some are reaped.
    #[inline]
    pub fn room(&self) -> usize {
        self.in_flight.room()
    }

    /// How many pieces a payload can have.
    pub fn max_pieces(&self) -> usize {
        // The headers are one more.
        self.in_flight.most_pieces() - 1
    }
}

/// Refuses a payload, or writes its headers and tells their length.
#[inline]
fn header_writer<'a, P>(
    device: &Device,
    is_offloaded: bool,
    mut destination_of: impl FnMut(&P) -> &'a Destination,
) -> impl FnMut(&P, Draft<'_>) -> Result<usize> {
    let way = way_of(device);
    move |payload, draft| {
        let to = destination_of(payload);
        check(draft.len, to, way, device)?;
        to.sink.write(draft.header, draft.len);
        if !is_offloaded {
            let pieces = draft.pieces();
            to.sink.header.finish_checksums(draft.header, pieces);
        }
        Ok(to.sink.framing.len())
    }
}

#[inline(always)]
fn check(len: usize, to: &Destination, way: (u32, bool), device: &Device) -> Result<()> {
    if len > to.max_payload_len || to.way != way {
        return Err(refusal(len, to, device));
    }
    Ok(())
}

#[inline]
fn way_of(device: &Device) -> (u32, bool) {
    (
        device.0.interface.index,
        device.backend() == Backend::Socket,
    )
}

#[cold]
fn refusal(len: usize, to: &Destination, device: &Device) -> Error {
    let (name, address) = (device.interface(), to.address());
    Error::invalid(match to.way == way_of(device) {
        false => format!("{address} was not resolved on {name}; resolve it with this sender"),
        true => format!(
            "its {len} bytes do not fit {name}'s MTU, which allows {} to {address}; shorten it, or \
             raise the MTU with `sudo ip link set {name} mtu N`",
            to.max_payload_len
        ),
    })
}

impl<P> AsFd for Sender<P> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.in_flight.as_fd()
    }
}

impl<P> fmt::Debug for Sender<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender")
            .field("device", &self.device)
            .field("in_flight", &self.in_flight.held())
            .finish_non_exhaustive()
    }
}

/// The options of a [`Sender`].
#[derive(Debug)]
#[must_use]
pub struct SenderBuilder<P = Buffer> {
    device: Device,
    spec: SendSpec,
    options: UdpOptions,
    packet: PhantomData<fn() -> P>,
}

// Deriving it would ask the same of `P`.
impl<P> Clone for SenderBuilder<P> {
    fn clone(&self) -> Self {
        Self {
            device: self.device.clone(),
            ..*self
        }
    }
}

impl<P: Pieces> SenderBuilder<P> {
    /// How many payloads can be in flight: from 1 to 4,096. By default 1,024.
    pub fn depth(mut self, payloads: usize) -> Self {
        self.spec.depth = payloads;
        self
    }

    /// How many pieces a payload can have, without the empty ones: from 1 to 16. By default 4.
    pub fn max_pieces(mut self, pieces: usize) -> Self {
        self.spec.pieces = pieces;
        self
    }

    /// The IP time to live, or hop limit. By default 64, or 1 to a group, as with a socket.
    pub fn ttl(mut self, ttl: u8) -> Self {
        self.options.ttl = Some(ttl);
        self
    }

    /// Tags the frames with this VLAN. By default that of the interface, if it has one.
    pub fn vlan(mut self, id: u16) -> Self {
        self.options.vlan = Some(id);
        self
    }

    /// Computes checksums on the CPU even where the card could. That reads every payload.
    pub fn software_checksums(mut self) -> Self {
        self.options.software_checksums = true;
        self
    }

    /// Has the card pace the frames, to this many of their bits a second, headers included. It
    /// works in steps of 1,000. No card has confirmed whether it counts the gaps between frames.
    pub fn rate_limit(mut self, bits_per_second: u64) -> Self {
        self.spec.rate_limit = Some(bits_per_second);
        self
    }

    /// Has the card hold each burst of [`Sender::send_at`] until its time. It takes a ConnectX-7 or
    /// later, and a depth of at most 2,048. No card has confirmed it.
    pub fn card_timing(mut self) -> Self {
        self.spec.card_timing = true;
        self
    }

    /// Makes the queue. An option that the card lacks is refused.
    pub fn build(mut self) -> Result<Sender<P>> {
        self.options.check(&self.device.0)?;
        self.spec.ttl = self.options.ttl;
        self.spec.checksums = self.options.offloads_checksums(&self.device.0);
        Ok(Sender {
            in_flight: InFlight::of_packets(&self.device.0, self.spec, MAX_UDP_HEADERS_LEN)?,
            device: self.device,
            options: self.options,
            sources: Vec::new(),
        })
    }
}
