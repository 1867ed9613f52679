//! Receiving datagrams.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use rawlane::{Device, Lane, datagrams};
use rawlane_options::DatagramReceiveArgs;

use crate::arguments::{parsed, required, result, text, timeout};
use crate::report::{DatagramReport, Kept};
use crate::status::{Failure, OK, Status, dispose, guard};

/// A UDP payload whose checksums are good, where the card put it.
#[repr(C)]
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

/// Receives UDP for any number of addresses and groups, each on a lane with its own queue.
pub struct DatagramReceiver {
    inner: datagrams::Receiver,
    device: Device,
    /// With their numbers, none of which is used twice.
    lanes: Vec<(Lane, u64)>,
    next_lane: u64,
    batch: Vec<Datagram>,
    pointers: Vec<*const Datagram>,
    report: Kept<DatagramReport>,
}

fn describe(datagram: datagrams::Datagram, lane: u64) -> Datagram {
    let since_1970 = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).ok();
    let time = datagram
        .timestamp()
        .and_then(since_1970)
        .unwrap_or_default();
    let source = datagram.source();
    Datagram {
        payload: datagram.payload().as_ptr(),
        len: datagram.payload().len(),
        lane,
        timestamp: time.as_nanos() as u64,
        source_address: match source.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        },
        source_port: source.port(),
    }
}

/// Opens a network interface. The options are --backend, --vlan, --ring, --rq, --socket-buffer and
/// --no-gro, as for `rawlane recv`, and --timestamps.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_receiver_open(
    interface: *const c_char,
    options: *const c_char,
    receiver: Option<&mut MaybeUninit<Option<Box<DatagramReceiver>>>>,
) -> Status {
    guard(|| {
        let receiver = result(receiver, "receiver")?;
        // SAFETY: the caller's.
        let (interface, args) = unsafe {
            (
                text(interface, "interface")?,
                parsed::<DatagramReceiveArgs>(options)?,
            )
        };
        let (device, inner) = args.open(interface)?;
        *receiver = Some(Box::new(DatagramReceiver {
            inner,
            device,
            lanes: Vec::new(),
            next_lane: 0,
            batch: Vec::new(),
            pointers: Vec::new(),
            report: Kept::new(),
        }));
        OK
    })
}

/// Starts receiving what is sent to "udp://ADDR:PORT" or "udp://SENDER@GROUP:PORT". Lanes are
/// numbered from 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_receiver_join(
    receiver: Option<&mut DatagramReceiver>,
    address: *const c_char,
    lane: Option<&mut MaybeUninit<u64>>,
) -> Status {
    guard(|| {
        let (number, receiver) = (result(lane, "lane")?, required(receiver, "receiver")?);
        // SAFETY: the caller's.
        let lane = receiver
            .inner
            .join(unsafe { text(address, "address") }?.parse()?)?;
        *number = receiver.next_lane;
        receiver.lanes.push((lane, *number));
        receiver.next_lane += 1;
        OK
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rawlane_datagram_receiver_leave(
    receiver: Option<&mut DatagramReceiver>,
    lane: u64,
) -> Status {
    guard(|| {
        let receiver = required(receiver, "receiver")?;
        let place = receiver
            .lanes
            .iter()
            .position(|&(_, number)| number == lane);
        let place = place.ok_or_else(|| Failure::invalid(format!("lane {lane} is not joined")))?;
        receiver.inner.leave(receiver.lanes.swap_remove(place).0)?;
        OK
    })
}

/// Gives pointers to some datagrams of one lane in the order of the wire, or RAWLANE_TIMEOUT. They
/// are lent until the receiver's next call. A time-out of 0 polls, and one of -1 waits for ever.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_datagram_receiver_next(
    receiver: Option<&mut DatagramReceiver>,
    timeout_ms: c_int,
    datagrams: Option<&mut MaybeUninit<*const *const Datagram>>,
    count: Option<&mut MaybeUninit<usize>>,
) -> Status {
    guard(|| {
        let (count, datagrams) = (result(count, "count")?, result(datagrams, "datagrams")?);
        let receiver = required(receiver, "receiver")?;
        let timeout = timeout(timeout_ms).unwrap_or(Duration::MAX);
        let Some(batch) = receiver.inner.recv_timeout(timeout)? else {
            return Ok(Status::RAWLANE_TIMEOUT);
        };
        let lane = receiver
            .lanes
            .iter()
            .find(|(lane, _)| *lane == batch.lane());
        let lane = lane.map_or(u64::MAX, |&(_, number)| number);
        receiver.batch.clear();
        (receiver.batch).extend(batch.iter().map(|datagram| describe(datagram, lane)));
        receiver.pointers.clear();
        (receiver.pointers).extend(receiver.batch.iter().map(std::ptr::from_ref));
        (*datagrams, *count) = (receiver.pointers.as_ptr(), batch.len());
        OK
    })
}

/// The account so far, which lasts until it is asked for again or the receiver is closed.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_datagram_receiver_report(
    receiver: Option<&mut DatagramReceiver>,
    report: Option<&mut MaybeUninit<*const DatagramReport>>,
) -> Status {
    guard(|| {
        let (report, receiver) = (result(report, "report")?, required(receiver, "receiver")?);
        *report = receiver.report.show(&receiver.inner, &receiver.device);
        OK
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rawlane_datagram_receiver_close(receiver: Option<Box<DatagramReceiver>>) {
    dispose(receiver);
}
