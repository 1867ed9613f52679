//! Sending datagrams from the user's memory.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::time::Duration;

use rawlane::datagrams;
use rawlane_options::{DatagramSendArgs, values};

use crate::arguments::{Bytes, array, at, parsed, text};
use crate::bursts::{self, BurstSender, OnFailure, Outcome, Outgoing, Packet, Sends, whole};
use crate::device_memory::Part;
use crate::handle::{self, Handle};
use crate::release::Release;
use crate::report::BurstReport;
use crate::status::{Failure, Result, Status};

type DatagramSender = BurstSender<datagrams::Sender<Outgoing>>;

impl Sends for datagrams::Sender<Outgoing> {
    const HAS_FRAMES: bool = false;

    #[inline]
    fn reap(&mut self, give_back: impl FnMut(Outgoing, Outcome)) -> rawlane::Result<usize> {
        self.reap(give_back)
    }

    fn wait(&mut self, timeout: Duration) -> rawlane::Result<()> {
        self.wait(timeout)
    }

    fn arm(&mut self) -> rawlane::Result<bool> {
        self.arm()
    }

    fn in_flight(&self) -> usize {
        self.in_flight()
    }

    fn room(&self) -> usize {
        self.room()
    }

    fn max_lag(&self) -> Duration {
        self.max_lag()
    }
}

/// Gives the destination's number. An address that is known keeps its own.
fn resolve(sender: &mut DatagramSender, address: SocketAddr) -> Result<usize> {
    let (resolved, all) = (sender.inner().resolve(address)?, &mut sender.destinations);
    let number = all.iter().position(|known| known.address() == address);
    match number {
        Some(number) => all[number] = resolved,
        None => all.push(resolved),
    }
    Ok(number.unwrap_or(all.len() - 1))
}

/// # Safety
/// It is null or a C string.
unsafe fn socket_address(destination: *const c_char, name: &str) -> Result<SocketAddr> {
    // SAFETY: the caller's.
    let destination = unsafe { text(destination, name) }?;
    values::destination(destination)
        .map_err(|fix| Failure::invalid(format!("cannot send to {destination:?}: {fix}")))
}

/// Takes the library's fastest way that suits the burst.
fn post(
    inner: &mut datagrams::Sender<Outgoing>,
    burst: &mut Vec<Outgoing>,
    destinations: &[datagrams::Destination],
    time_ns: u64,
) -> rawlane::Result<usize> {
    let first = burst.first().map_or(0, |packet| packet.destination);
    let other = burst.iter().position(|packet| packet.destination != first);
    match (time_ns, other) {
        (0, None) => inner.send(burst, &destinations[first]),
        (0, Some(_)) => inner.send_each(burst, |packet| &destinations[packet.destination]),
        _ => {
            burst.truncate(other.unwrap_or(usize::MAX));
            inner.send_at(burst, &destinations[first], at(time_ns))
        }
    }
}

/// Gets ready to send UDP payloads through an interface. "udp://ADDR:PORT" becomes the sender's own
/// destination, whose number is 0. docs/c.md lists the options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_sender_open(
    interface: *const c_char,
    destination: *const c_char,
    options: *const c_char,
    sender: Option<&mut MaybeUninit<*mut Handle<DatagramSender>>>,
) -> Status {
    handle::open(sender, || {
        // SAFETY: the caller's.
        let (interface, address, args) = unsafe {
            (
                text(interface, "interface")?,
                socket_address(destination, "destination")?,
                parsed::<DatagramSendArgs>(options)?,
            )
        };
        let (device, inner) = args.open(interface)?;
        let mut sender = BurstSender::new(device, inner);
        resolve(&mut sender, address)?;
        Ok((sender, ()))
    })
}

/// Finds the way to one more "udp://ADDR:PORT", which may take 3 s for an unknown neighbour. An address
/// that is resolved again keeps its number, and gets its present Ethernet address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_sender_resolve(
    sender: Option<&Handle<DatagramSender>>,
    address: *const c_char,
    destination: Option<&mut MaybeUninit<usize>>,
) -> Status {
    handle::get(sender, (destination, "destination"), |sender| {
        // SAFETY: the caller's.
        resolve(sender, unsafe { socket_address(address, "address") }?)
    })
}

/// Lets packets lie in this memory. Keep it until it has been released, or the sender is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_sender_register(
    sender: Option<&Handle<DatagramSender>>,
    memory: *const c_void,
    len: usize,
) -> Status {
    // SAFETY: the caller's.
    handle::call(sender, |sender| unsafe { sender.register(memory, len) })
}

/// Likewise for device memory, which is named as for rawlane_receiver_open_device. A piece whose
/// `data` is among its addresses is sent from there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_sender_register_device(
    sender: Option<&Handle<DatagramSender>>,
    fd: c_int,
    offset: u64,
    len: usize,
    address: u64,
) -> Status {
    let part = Part::new(fd, offset, len, address);
    // SAFETY: the caller's.
    handle::call(sender, |sender| unsafe { sender.register_device(part) })
}

/// Ends the registration that starts at `memory`, and never waits. Once the packets that are in flight
/// now have finished, the card lets go of the memory and `release` is called, which may be null. That
/// happens within this call, or within a later one that sends, waits, flushes or closes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_sender_unregister(
    sender: Option<&Handle<DatagramSender>>,
    memory: *const c_void,
    release: Release,
    context: *mut c_void,
) -> Status {
    // SAFETY: the caller's.
    handle::call(sender, |sender| unsafe {
        sender.registered.remove(memory, release, context)
    })
}

/// Has `release` called once all registered memory may be freed: when the sender is closed, and
/// the card is known to have stopped. If a card has failed and may still read there, it is never called.
/// Give it once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_sender_on_release(
    sender: Option<&Handle<DatagramSender>>,
    release: Release,
    context: *mut c_void,
) -> Status {
    // SAFETY: the caller's.
    handle::call(sender, |sender| unsafe {
        sender.registered.on_release(release, context)
    })
}

/// Sends to the sender's own destination. It takes as many of the first payloads as --depth has room for,
/// and none if it fails. It never waits. Leave a payload's bytes alone while it is in flight.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_sender_send(
    sender: Option<&Handle<DatagramSender>>,
    payloads: *const Bytes,
    count: usize,
    taken: Option<&mut MaybeUninit<usize>>,
) -> Status {
    handle::get(sender, (taken, "taken"), |sender| {
        // SAFETY: the caller's.
        unsafe {
            let packets = whole(payloads, count, "payloads")?;
            sender.send(packets, |inner, burst, to| inner.send(burst, &to[0]))
        }
    })
}

/// Likewise, but they leave at this time since 1970, or at once if it has passed. It waits for the time,
/// or with --card-timing until a tenth of a second before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_sender_send_at(
    sender: Option<&Handle<DatagramSender>>,
    payloads: *const Bytes,
    count: usize,
    time_ns: u64,
    taken: Option<&mut MaybeUninit<usize>>,
) -> Status {
    handle::get(sender, (taken, "taken"), |sender| {
        // SAFETY: the caller's.
        unsafe {
            let packets = whole(payloads, count, "payloads")?;
            sender.send(packets, |inner, burst, to| {
                inner.send_at(burst, &to[0], at(time_ns))
            })
        }
    })
}

/// Likewise for payloads that each have their own pieces and destination. A `time_ns` of 0 is at once.
/// With another time, it takes no more than the first ones that share a destination. The arrays of
/// packets and pieces are yours again when it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_sender_send_packets(
    sender: Option<&Handle<DatagramSender>>,
    packets: *const Packet,
    count: usize,
    time_ns: u64,
    taken: Option<&mut MaybeUninit<usize>>,
) -> Status {
    handle::get(sender, (taken, "taken"), |sender| {
        // SAFETY: the caller's.
        unsafe {
            let packets = (*array(packets, count, "packets")?).iter().copied();
            sender.send(packets, |inner, burst, to| post(inner, burst, to, time_ns))
        }
    })
}

/// Tells how many packets are still in flight, which are the last ones taken. If none has finished
/// since the last call, it first waits for one, for up to the time-out.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_datagram_sender_wait(
    sender: Option<&Handle<DatagramSender>>,
    timeout_ms: c_int,
    in_flight: Option<&mut MaybeUninit<usize>>,
) -> Status {
    bursts::wait(sender, timeout_ms, in_flight)
}

/// Waits until no packet is in flight, or gives RAWLANE_TIMEOUT. It returns at once when packets fail,
/// and later ones may then still be in flight.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_datagram_sender_flush(
    sender: Option<&Handle<DatagramSender>>,
    timeout_ms: c_int,
) -> Status {
    bursts::flush(sender, timeout_ms)
}

/// Has `failed` called for each packet that does not count as sent, from within the call that sends,
/// waits or flushes and then gives their cause as its error. Give it once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_sender_on_failure(
    sender: Option<&Handle<DatagramSender>>,
    failed: OnFailure,
    context: *mut c_void,
) -> Status {
    // SAFETY: the caller's.
    handle::call(sender, |sender| unsafe {
        sender.on_failure.set((failed, "failed"), context)
    })
}

/// As rawlane_receiver_descriptor.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_datagram_sender_descriptor(
    sender: Option<&Handle<DatagramSender>>,
    fd: Option<&mut MaybeUninit<c_int>>,
) -> Status {
    handle::get(sender, (fd, "fd"), BurstSender::descriptor)
}

/// Makes the descriptor readable when a packet finishes or the link changes. Call it after a wait with
/// a time-out of 0. `may_sleep` is false if there is news already.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_datagram_sender_arm(
    sender: Option<&Handle<DatagramSender>>,
    may_sleep: Option<&mut MaybeUninit<bool>>,
) -> Status {
    handle::get(sender, (may_sleep, "may_sleep"), BurstSender::arm)
}

/// The account so far, which lasts until it is asked for again or the sender is closed.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_datagram_sender_report(
    sender: Option<&Handle<DatagramSender>>,
    report: Option<&mut MaybeUninit<*const BurstReport>>,
) -> Status {
    handle::get(sender, (report, "report"), BurstSender::report)
}

/// It waits up to a second for the packets in flight.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_sender_close(sender: *mut Handle<DatagramSender>) {
    // SAFETY: the caller's.
    unsafe { handle::close(sender) }
}
