//! Sending blocks.

use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rawlane::SendBuffer;
use rawlane_options::SendArgs;

use crate::arguments::{Bytes, array, at, parsed, result, text};
use crate::device_memory::Part;
use crate::handle::{self, Handle, State};
use crate::registered::Registered;
use crate::release::Release;
use crate::report::{Kept, SendReport};
use crate::status::{Failure, OK, Result, Status, c_string, guard};

pub struct Sender {
    /// The one that C is filling.
    buffer: Option<SendBuffer>,
    inner: rawlane::Sender,
    registered: Registered,
    /// Used only within a send.
    times: Vec<Duration>,
    sdp: CString,
    report: Kept<SendReport>,
}

impl State for Sender {
    const NAME: &str = "sender";
    /// Whether it is cancelled.
    type Shared = Arc<AtomicBool>;
}

impl Sender {
    /// A refused length leaves the buffer with C, and what it holds.
    fn take_buffer(&mut self, len: usize) -> Result<SendBuffer> {
        let buffer = self.buffer.take_if(|buffer| len <= buffer.len());
        buffer.ok_or_else(|| {
            Failure::invalid(match &self.buffer {
                Some(own) => format!("cannot send {len} bytes from a buffer of {}", own.len()),
                None => "there is nothing to send; call rawlane_sender_buffer first".into(),
            })
        })
    }
}

/// Gets ready to cut buffers into payloads, and to send them as a stream. The destination is
/// "udp://ADDR:PORT", "eth://INTERFACE/ETHERTYPE" or "FILE.pcapng". The options are those of
/// `rawlane send` but for its input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_sender_open(
    destination: *const c_char,
    options: *const c_char,
    sender: Option<&mut MaybeUninit<*mut Handle<Sender>>>,
) -> Status {
    handle::open(sender, || {
        // SAFETY: the caller's.
        let (destination, args) = unsafe {
            (
                text(destination, "destination")?,
                parsed::<SendArgs>(options)?,
            )
        };
        let is_cancelled = Arc::default();
        let builder = args.builder().layout(args.layout()?);
        let builder = builder.cancel_on(Arc::clone(&is_cancelled));
        let sender = Sender {
            buffer: None,
            registered: Registered::default(),
            times: Vec::new(),
            sdp: CString::default(),
            inner: args.destination(destination)?.open(builder)?,
            report: Kept::new(),
        };
        Ok((sender, is_cancelled))
    })
}

/// About 1 MiB to fill, a whole number of payloads. It is the same until it has been sent. Waits
/// while the card has all four buffers.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_sender_buffer(
    sender: Option<&Handle<Sender>>,
    buffer: Option<&mut MaybeUninit<*mut u8>>,
    capacity: Option<&mut MaybeUninit<usize>>,
) -> Status {
    guard(|| {
        let (start, capacity) = (result(buffer, "buffer")?, result(capacity, "capacity")?);
        handle::enter(sender, |sender| {
            let buffer = (sender.buffer.take()).map_or_else(|| sender.inner.buffer(), Ok)?;
            let buffer = sender.buffer.insert(buffer);
            (*start, *capacity) = (buffer.as_mut_ptr(), buffer.len());
            OK
        })
    })
}

/// Sends the buffer's first `len` bytes from where they are, so leave it alone from now on, even if
/// this fails. The last payload may be short.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_sender_send(sender: Option<&Handle<Sender>>, len: usize) -> Status {
    handle::call(sender, |sender| {
        let buffer = sender.take_buffer(len)?;
        Ok(sender.inner.send(buffer, len)?)
    })
}

/// Likewise for payloads of these lengths, which lie back to back from the buffer's start. `times_ns`
/// may be null, or gives each a time in place of the pace, counted from any one moment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_sender_send_packets(
    sender: Option<&Handle<Sender>>,
    lengths: *const usize,
    times_ns: *const u64,
    count: usize,
) -> Status {
    handle::call(sender, |sender| {
        // SAFETY: the caller's.
        let lengths = unsafe { &*array(lengths, count, "lengths")? };
        let len = lengths.iter().copied().fold(0, usize::saturating_add);
        let buffer = sender.take_buffer(len)?;
        if times_ns.is_null() {
            return Ok(sender.inner.send_packets(buffer, lengths)?);
        }
        // SAFETY: the caller's.
        let times = unsafe { &*array(times_ns, count, "times_ns")? };
        sender.times.clear();
        (sender.times).extend(times.iter().copied().map(Duration::from_nanos));
        Ok((sender.inner).send_packets_at(buffer, lengths, &sender.times)?)
    })
}

/// Sends the arrays of the --pattern, so that a receiver with the same options gives them back. They
/// are copied, and each has the bytes of the same packets.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_sender_send_arrays(
    sender: Option<&Handle<Sender>>,
    arrays: *const Bytes,
    count: usize,
) -> Status {
    handle::call(sender, |sender| {
        // SAFETY: the caller's.
        let bytes = |one: &Bytes| Ok(unsafe { &*array(one.data, one.len, "data")? });
        // SAFETY: the caller's.
        let arrays = unsafe { &*array(arrays, count, "arrays")? }
            .iter()
            .map(bytes);
        let arrays: Vec<&[u8]> = arrays.collect::<Result<_>>()?;
        Ok(sender.inner.send_arrays(&arrays)?)
    })
}

/// Lets the card read `len` bytes of yours where they are. Keep them until they have been released,
/// or the sender is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_sender_register(
    sender: Option<&Handle<Sender>>,
    memory: *const c_void,
    len: usize,
) -> Status {
    // SAFETY: the caller's.
    handle::call(sender, |sender| unsafe {
        (sender.registered).add((memory, len), |owner| sender.inner.register(owner))
    })
}

/// Likewise for device memory, which is named as for rawlane_receiver_open_device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_sender_register_device(
    sender: Option<&Handle<Sender>>,
    fd: c_int,
    offset: u64,
    len: usize,
    address: u64,
) -> Status {
    let part = Part::new(fd, offset, len, address);
    // SAFETY: the caller's.
    handle::call(sender, |sender| unsafe {
        (sender.registered).add_device(part, |own| sender.inner.register_device_memory(own))
    })
}

/// As rawlane_datagram_sender_unregister.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_sender_unregister(
    sender: Option<&Handle<Sender>>,
    memory: *const c_void,
    release: Release,
    context: *mut c_void,
) -> Status {
    // SAFETY: the caller's.
    handle::call(sender, |sender| unsafe {
        sender.registered.remove(memory, release, context)
    })
}

/// As rawlane_datagram_sender_on_release.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_sender_on_release(
    sender: Option<&Handle<Sender>>,
    release: Release,
    context: *mut c_void,
) -> Status {
    // SAFETY: the caller's.
    handle::call(sender, |sender| unsafe {
        sender.registered.on_release(release, context)
    })
}

/// Sends `len` bytes of registered memory from where they are, so leave them alone until the next
/// `rawlane_sender_flush` has returned.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_sender_send_memory(
    sender: Option<&Handle<Sender>>,
    bytes: *const c_void,
    len: usize,
) -> Status {
    handle::call(sender, |sender| {
        if let Some(part) = sender.registered.find_on_device(bytes.addr(), len)? {
            return Ok(sender.inner.send_device_memory(&part)?);
        }
        let refusal = "these bytes are not within memory that rawlane_sender_register was given";
        let part = sender.registered.find_on_host(bytes.addr(), len);
        let part = part.ok_or_else(|| Failure::invalid(refusal))?;
        Ok(sender.inner.send_memory(&part)?)
    })
}

/// The stream's description for its receivers. It lasts until it is asked for again or the sender
/// is closed.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_sender_sdp(
    sender: Option<&Handle<Sender>>,
    sdp: Option<&mut MaybeUninit<*const c_char>>,
) -> Status {
    handle::get(sender, (sdp, "sdp"), |sender| {
        sender.sdp = c_string(&sender.inner.sdp());
        Ok(sender.sdp.as_ptr())
    })
}

/// Tells receivers that the stream is alive, where the format has a packet for that, as MoldUDP64 does.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_sender_heartbeat(sender: Option<&Handle<Sender>>) -> Status {
    handle::call(sender, |sender| Ok(sender.inner.heartbeat()?))
}

/// Ends the stream, with the format's last packet if it has one, and flushes. It fails if a frame or
/// a row was left incomplete.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_sender_finish(sender: Option<&Handle<Sender>>) -> Status {
    handle::call(sender, |sender| Ok(sender.inner.finish()?))
}

/// Has the next packet leave at this time since 1970, or at once if it has passed. Those after it
/// follow at the sender's pace. The next send waits for that.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_sender_schedule(sender: Option<&Handle<Sender>>, time_ns: u64) -> Status {
    handle::call(sender, |sender| Ok(sender.inner.schedule(at(time_ns))?))
}

/// Waits until the card is done with everything, and tells of any failure.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_sender_flush(sender: Option<&Handle<Sender>>) -> Status {
    handle::call(sender, |sender| Ok(sender.inner.flush()?))
}

/// Has the present send and all later ones return soon, and leave the rest of their bytes unsent. Any
/// thread may call this at any time, and so may a signal handler.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_sender_cancel(sender: Option<&Handle<Sender>>) {
    handle::share(sender, |is_cancelled| is_cancelled.store(true, Relaxed));
}

/// The account so far, which lasts until it is asked for again or the sender is closed.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_sender_report(
    sender: Option<&Handle<Sender>>,
    report: Option<&mut MaybeUninit<*const SendReport>>,
) -> Status {
    handle::get(sender, (report, "report"), |sender| {
        Ok(sender.report.show(sender.inner.report()))
    })
}

/// It ends the stream, and waits for the packets in flight.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_sender_close(sender: *mut Handle<Sender>) {
    // SAFETY: the caller's.
    unsafe { handle::close(sender) }
}
