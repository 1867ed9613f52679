//! Sending datagrams from the user's memory.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;

use rawlane::{Device, Memory, datagrams};
use rawlane_options::{DatagramSendArgs, values};

use crate::arguments::{Bytes, Lent, array, parsed, required, result, text, timeout};
use crate::release::{Release, Users};
use crate::status::{Failure, OK, Status, dispose, guard};

/// Sends UDP payloads from where they are in your memory.
pub struct DatagramSender {
    /// Dropped first, as that waits until the card has read the memory.
    inner: datagrams::Sender<Lent>,
    device: Device,
    destination: datagrams::Destination,
    registered: Vec<Memory>,
    burst: Vec<Lent>,
    users: Users,
}

/// Gets ready to send to "udp://ADDR:PORT" through an interface. The options are --backend, --vlan
/// and --ttl, as for `rawlane send`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_sender_open(
    interface: *const c_char,
    destination: *const c_char,
    options: *const c_char,
    sender: Option<&mut MaybeUninit<Option<Box<DatagramSender>>>>,
) -> Status {
    guard(|| {
        let sender = result(sender, "sender")?;
        // SAFETY: the caller's.
        let (interface, destination, args) = unsafe {
            (
                text(interface, "interface")?,
                text(destination, "destination")?,
                parsed::<DatagramSendArgs>(options)?,
            )
        };
        let address = values::destination(destination)
            .map_err(|fix| Failure::invalid(format!("cannot send to {destination:?}: {fix}")))?;
        let (device, mut inner) = args.open(interface)?;
        *sender = Some(Box::new(DatagramSender {
            destination: inner.resolve(address)?,
            inner,
            device,
            registered: Vec::new(),
            burst: Vec::new(),
            users: Users::default(),
        }));
        OK
    })
}

/// Lets payloads lie in this memory. Keep it until the sender is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_sender_register(
    sender: Option<&mut DatagramSender>,
    memory: *const c_void,
    len: usize,
) -> Status {
    guard(|| {
        let sender = required(sender, "sender")?;
        // SAFETY: the caller's. Only its addresses are kept, so C may write it between sends.
        let memory = unsafe { Lent::new(memory.cast(), len, "memory") }?;
        let memory = sender.users.own(memory);
        sender.registered.push(sender.device.register(memory)?);
        OK
    })
}

/// Has `release` called once all registered memory may be freed: when the sender is closed, and
/// the card is known to have stopped. If a card has failed and may still read there, it is never called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_sender_on_release(
    sender: Option<&mut DatagramSender>,
    release: Release,
    context: *mut c_void,
) -> Status {
    guard(|| {
        let users = &required(sender, "sender")?.users;
        required(release, "release")?;
        // SAFETY: the caller's.
        unsafe { users.on_release(release, context) };
        OK
    })
}

/// Takes as many of the first payloads as there is room for, up to 1,024 in flight. It never waits,
/// and takes none if it fails. Leave a payload's bytes alone while it is in flight.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_datagram_sender_send(
    sender: Option<&mut DatagramSender>,
    payloads: *const Bytes,
    count: usize,
    taken: Option<&mut MaybeUninit<usize>>,
) -> Status {
    guard(|| {
        let (taken, sender) = (result(taken, "taken")?, required(sender, "sender")?);
        // SAFETY: the caller's.
        let payloads = unsafe { &*array(payloads, count, "payloads")? };
        sender.inner.reap(|_, _| {})?;
        sender.burst.clear();
        for payload in payloads.iter().take(sender.inner.room()) {
            // SAFETY: the caller's. The sender refuses bytes that are not registered.
            (sender.burst).push(unsafe { Lent::new(payload.data, payload.len, "data") }?);
        }
        *taken = sender.inner.send(&mut sender.burst, &sender.destination)?;
        OK
    })
}

/// Tells how many payloads are still in flight, which are the last ones taken. If none has finished
/// since the last call, it first waits for one, for up to the time-out; -1 is for ever.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_datagram_sender_wait(
    sender: Option<&mut DatagramSender>,
    timeout_ms: c_int,
    in_flight: Option<&mut MaybeUninit<usize>>,
) -> Status {
    guard(|| {
        let in_flight = result(in_flight, "in_flight")?;
        let sender = &mut required(sender, "sender")?.inner;
        let mut reaped = sender.reap(|_, _| {});
        if matches!(reaped, Ok(0)) && sender.in_flight() > 0 && timeout_ms != 0 {
            let waited = sender.wait(timeout(timeout_ms).unwrap_or(Duration::MAX));
            reaped = waited.and_then(|()| sender.reap(|_, _| {}));
        }
        // It holds after a failure too, when the caller most needs it.
        *in_flight = sender.in_flight();
        reaped?;
        OK
    })
}

/// It waits up to a second for the payloads in flight.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_datagram_sender_close(sender: Option<Box<DatagramSender>>) {
    dispose(sender);
}
