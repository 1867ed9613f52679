//! Receiving datagrams.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::time::Duration;

use rawlane::datagrams::{self, HeldDatagram};
use rawlane::{Counts, Lane};
use rawlane_options::DatagramReceiveArgs;

use crate::arguments::{parsed, text};
use crate::handle::{self, Handle};
use crate::held;
use crate::lanes::{self, LaneReceiver, Receives, nanoseconds};
use crate::report::DatagramReport;
use crate::status::Status;

/// A UDP payload whose checksums are good, where the card put it.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Datagram {
    pub payload: *const u8,
    pub len: usize,
    /// As rawlane_datagram_receiver_join gave it.
    pub lane: u64,
    /// Nanoseconds since 1970, or 0 without --timestamps.
    pub timestamp: u64,
    /// The sender's IPv6 address, or its IPv4 address as ::ffff:a.b.c.d.
    pub source_address: [u8; 16],
    /// In the host's byte order.
    pub source_port: u16,
}

type DatagramReceiver = LaneReceiver<datagrams::Receiver>;

impl Receives for datagrams::Receiver {
    const HAS_FRAMES: bool = false;
    type Batch = datagrams::Batch<'static>;
    type Shown = Datagram;
    type Keeper = HeldDatagram;

    #[inline]
    fn receive(&'static mut self, timeout: Duration) -> rawlane::Result<Option<Self::Batch>> {
        self.recv_timeout(timeout)
    }

    fn leave(&mut self, lane: Lane) -> rawlane::Result<()> {
        self.leave(lane)
    }

    fn arm(&mut self) -> rawlane::Result<bool> {
        self.arm()
    }

    fn account(&self) -> (Counts, Vec<String>) {
        (self.counts(), self.warnings())
    }

    fn lane(batch: Self::Batch) -> Lane {
        batch.lane()
    }

    #[inline]
    fn describe(batch: Self::Batch, lane: u64) -> impl ExactSizeIterator<Item = Datagram> {
        batch.iter().map(move |datagram| {
            let source = datagram.source();
            Datagram {
                payload: datagram.payload().as_ptr(),
                len: datagram.payload().len(),
                lane,
                timestamp: nanoseconds(datagram.timestamp()),
                source_address: match source.ip() {
                    IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
                    IpAddr::V6(address) => address.octets(),
                },
                source_port: source.port(),
            }
        })
    }

    fn hold(batch: Self::Batch, index: usize, shown: &mut Datagram) -> Option<HeldDatagram> {
        let held = batch.iter().nth(index)?.hold();
        shown.payload = held.payload().as_ptr();
        Some(held)
    }
}

/// Opens a network interface to receive UDP for any number of addresses and groups, each on a lane
/// with its own queue. docs/c.md lists the options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_receiver_open(
    interface: *const c_char,
    options: *const c_char,
    receiver: Option<&mut MaybeUninit<*mut Handle<DatagramReceiver>>>,
) -> Status {
    handle::open(receiver, || {
        // SAFETY: the caller's.
        let (interface, args) = unsafe { (text(interface, "interface")?, parsed(options)?) };
        let (device, inner) = DatagramReceiveArgs::open(&args, interface)?;
        Ok((LaneReceiver::new(device, inner), ()))
    })
}

/// Opens up to 64 receivers, one for each thread, over which the card spreads what is sent to
/// `address`. All packets of one sender come to the same receiver, on lane 0, which cannot be left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_receiver_open_spread(
    interface: *const c_char,
    address: *const c_char,
    options: *const c_char,
    receivers: *mut *mut Handle<DatagramReceiver>,
    count: usize,
) -> Status {
    // SAFETY: the caller's.
    unsafe {
        lanes::open_spread(receivers, count, || {
            let (interface, address) = (text(interface, "interface")?, text(address, "address")?);
            let (device, builder) = parsed::<DatagramReceiveArgs>(options)?.builder(interface)?;
            Ok((device, builder.spread(address.parse()?, count)?))
        })
    }
}

/// Starts receiving what is sent to "udp://ADDR:PORT" or "udp://SENDER@GROUP:PORT". Lanes are
/// numbered from 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_receiver_join(
    receiver: Option<&Handle<DatagramReceiver>>,
    address: *const c_char,
    lane: Option<&mut MaybeUninit<u64>>,
) -> Status {
    handle::get(receiver, (lane, "lane"), |receiver| {
        // SAFETY: the caller's.
        let address = unsafe { text(address, "address") }?.parse()?;
        let lane = receiver.inner().join(address)?;
        Ok(receiver.number(lane))
    })
}

/// Ends a lane. The datagrams that wait on it are counted as `purged`.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_datagram_receiver_leave(
    receiver: Option<&Handle<DatagramReceiver>>,
    lane: u64,
) -> Status {
    handle::call(receiver, |receiver| receiver.leave(lane))
}

/// Gives a batch of pointers to datagrams of one lane, in the order of the wire, or RAWLANE_TIMEOUT.
/// The batch is lent until the next call that receives, arms or changes the receiver.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_datagram_receiver_next(
    receiver: Option<&Handle<DatagramReceiver>>,
    timeout_ms: c_int,
    datagrams: Option<&mut MaybeUninit<*const *const Datagram>>,
    count: Option<&mut MaybeUninit<usize>>,
) -> Status {
    lanes::next(receiver, timeout_ms, (datagrams, "datagrams"), count)
}

/// Keeps the batch's datagram with this index until `held` is released, even past the receiver's
/// end. It stays where it is while the receiver has spare memory, and is otherwise copied.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_datagram_receiver_hold(
    receiver: Option<&Handle<DatagramReceiver>>,
    index: usize,
    held: Option<&mut MaybeUninit<*const Datagram>>,
) -> Status {
    handle::get(receiver, (held, "held"), |receiver| receiver.hold(index))
}

/// Gives back a held datagram, on any thread. Null is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_release(held: *const Datagram) -> Status {
    // SAFETY: the caller's.
    unsafe { held::release::<_, HeldDatagram>(held, "held") }
}

/// As rawlane_receiver_descriptor.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_datagram_receiver_descriptor(
    receiver: Option<&Handle<DatagramReceiver>>,
    fd: Option<&mut MaybeUninit<c_int>>,
) -> Status {
    handle::get(receiver, (fd, "fd"), LaneReceiver::descriptor)
}

/// As rawlane_receiver_arm. Call it again after a change of lanes.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_datagram_receiver_arm(
    receiver: Option<&Handle<DatagramReceiver>>,
    may_sleep: Option<&mut MaybeUninit<bool>>,
) -> Status {
    handle::get(receiver, (may_sleep, "may_sleep"), LaneReceiver::arm)
}

/// The account so far, which lasts until it is asked for again or the receiver is closed. A card may
/// take a millisecond to give its count of drops.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_datagram_receiver_report(
    receiver: Option<&Handle<DatagramReceiver>>,
    report: Option<&mut MaybeUninit<*const DatagramReport>>,
) -> Status {
    handle::get(receiver, (report, "report"), LaneReceiver::report)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_receiver_close(receiver: *mut Handle<DatagramReceiver>) {
    // SAFETY: the caller's.
    unsafe { handle::close(receiver) }
}
