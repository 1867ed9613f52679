//! Receiving blocks.

use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rawlane::{ReceiverBuilder, Retransmissions, StopHandle};
use rawlane_options::{
    Keywords, ReceiveArgs, ReceiveReport, ReceiverMetrics, attached_name, keep_control, report_json,
};

use crate::arguments::{Bytes, Lent, array, flags, os_text, required, result, timeout};
use crate::block::{self, Block, Blocks};
use crate::device_memory::{Mover, Part};
use crate::handle::{self, Handle, State};
use crate::hooks::{Hooks, OnGapEvent, Unplaced};
use crate::release::{Release, Users};
use crate::report::{Kept, Report, Segment};
use crate::status::{Failure, OK, Result, Status, c_string, guard};

pub struct Receiver {
    inner: rawlane::Receiver,
    blocks: Blocks,
    report: Kept<Report>,
    segment: Kept<Segment>,
    json: CString,
    failure: Option<String>,
    users: Users,
    metrics: Option<ReceiverMetrics>,
    hooks: Arc<Hooks>,
    /// Those that wait, and the one that was handed out last.
    control: Option<(mpsc::Receiver<Vec<u8>>, Vec<u8>)>,
}

/// What other threads may use.
pub struct Remote {
    stop: StopHandle,
    resent: rawlane::Result<Retransmissions>,
}

impl State for Receiver {
    const NAME: &str = "receiver";
    type Shared = Remote;
}

impl Receiver {
    /// Of a call that has received something, or has not.
    #[inline]
    fn status_after(&mut self, received: rawlane::Result<bool>) -> Result<Status> {
        match received {
            Ok(true) => OK,
            Ok(false) if self.inner.is_finished() => Ok(Status::RAWLANE_END),
            Ok(false) => Ok(Status::RAWLANE_TIMEOUT),
            Err(error) => {
                if self.inner.is_finished() {
                    self.failure = Some(error.to_string());
                }
                Err(error.into())
            }
        }
    }
}

#[derive(clap::Args)]
struct Options {
    #[command(flatten)]
    receive: ReceiveArgs,
    #[arg(long)]
    timestamps: bool,
    #[arg(long)]
    control: bool,
}

impl Keywords for Options {}

/// Where C wants the payloads.
enum Memory<'a> {
    Host(Lent),
    Device(Part, Option<&'a Mover>),
}

/// # Safety
/// The texts are null or C strings, and C keeps the memory.
unsafe fn open(
    source: *const c_char,
    options: *const c_char,
    memory: Option<Memory>,
) -> Result<(Receiver, Remote)> {
    // SAFETY: the caller's.
    let (source, flags) = unsafe { (Path::new(os_text(source, "source")?), flags(options)?) };
    let (users, hooks) = (Users::default(), Arc::default());
    let (mut metrics, mut control) = (None, None);
    let inner = match attached_name(source, !flags.is_empty() || memory.is_some())? {
        Some(name) => rawlane::Receiver::attach(name)?,
        None => {
            let options = Options::from_keywords(flags)?;
            metrics = ReceiverMetrics::start(&options.receive)?;
            start(
                source,
                (options, &mut control),
                &hooks,
                |builder| match memory {
                    None => Ok(builder),
                    Some(Memory::Host(memory)) => Ok(builder.memory_in(users.own(memory))),
                    Some(Memory::Device(part, mover)) => {
                        // SAFETY: the caller's.
                        Ok(builder.device_memory(unsafe { part.memory(&users, mover) }?))
                    }
                },
            )?
        }
    };
    let remote = Remote {
        stop: inner.stop_handle(),
        resent: inner.retransmissions(),
    };
    let receiver = Receiver {
        inner,
        blocks: Blocks::new(),
        report: Kept::new(),
        segment: Kept::new(),
        json: CString::default(),
        failure: None,
        users,
        metrics,
        hooks,
        control: control.map(|waiting| (waiting, Vec::new())),
    };
    Ok((receiver, remote))
}

fn start(
    source: &Path,
    (options, control): (Options, &mut Option<mpsc::Receiver<Vec<u8>>>),
    hooks: &Arc<Hooks>,
    add_memory: impl FnOnce(ReceiverBuilder) -> Result<ReceiverBuilder>,
) -> Result<rawlane::Receiver> {
    let mut args = options.receive;
    args.describe(source)?;
    let builder = args.builder()?.timestamps(options.timestamps);
    let builder = hooks.attach(add_memory(builder)?);
    let (builder, waiting) = keep_control(builder, options.control);
    *control = waiting;
    let receiver = args.open(builder, source, &StopHandle::default())?;
    if let Some(cores) = args.cores(&receiver)? {
        cores.pin_this_thread()?;
    }
    Ok(receiver)
}

/// Starts receiving one stream as blocks, in key order. The source is "udp://ADDR:PORT",
/// "eth://INTERFACE/ETHERTYPE", the path of a capture or an SDP file, or "shm://NAME".
/// Addresses may be a list with commas, or a range such as "udp://239.10.0.0+15:7148".
///
/// The options are those of `rawlane recv` but for its output, --timestamps and --control.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_receiver_open(
    source: *const c_char,
    options: *const c_char,
    receiver: Option<&mut MaybeUninit<*mut Handle<Receiver>>>,
) -> Status {
    handle::open(receiver, || {
        // SAFETY: the caller's.
        unsafe { open(source, options, None) }
    })
}

/// Likewise, with the blocks in your memory. Read it only through them, until the receiver is
/// closed and all are released. Only a block whose packets are all lost lies elsewhere.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_receiver_open_in(
    source: *const c_char,
    options: *const c_char,
    memory: *mut c_void,
    len: usize,
    receiver: Option<&mut MaybeUninit<*mut Handle<Receiver>>>,
) -> Status {
    handle::open(receiver, || {
        // SAFETY: the caller's.
        unsafe {
            open(
                source,
                options,
                Some(Memory::Host(Lent::new(memory.cast(), len, "memory")?)),
            )
        }
    })
}

/// Likewise for a live stream on a card, with the payloads of every block, fill included, in `len`
/// bytes of a dma-buf from `offset` on. A block's `payload` is `address` plus their offset into that
/// part. `address` is a multiple of 64, and equal to `offset` modulo the page size. The descriptor
/// can be closed at once. docs/gpu.md has the rules.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_receiver_open_dmabuf(
    source: *const c_char,
    options: *const c_char,
    fd: c_int,
    offset: u64,
    len: usize,
    address: u64,
    receiver: Option<&mut MaybeUninit<*mut Handle<Receiver>>>,
) -> Status {
    handle::open(receiver, || {
        if fd < 0 {
            let fix = "for a pointer alone, call rawlane_receiver_open_device";
            return Err(Failure::invalid(format!("{fd} is no descriptor; {fix}")));
        }
        let part = Part::new(fd, offset, len, address);
        // SAFETY: the caller's.
        unsafe { open(source, options, Some(Memory::Device(part, None))) }
    })
}

/// Likewise. With an `fd` of -1, `address` is a pointer that nvidia-peermem knows. With a `mover`,
/// your functions copy, fill and flush, and not the card.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_receiver_open_device(
    source: *const c_char,
    options: *const c_char,
    fd: c_int,
    offset: u64,
    len: usize,
    address: u64,
    mover: Option<&Mover>,
    receiver: Option<&mut MaybeUninit<*mut Handle<Receiver>>>,
) -> Status {
    handle::open(receiver, || {
        let part = Part::new(fd, offset, len, address);
        // SAFETY: the caller's.
        unsafe { open(source, options, Some(Memory::Device(part, mover))) }
    })
}

/// Has `release` called once the memory that the receiver was opened with may be freed: when the receiver
/// is closed, its blocks are released, and the card is known to have stopped. If a card has failed
/// and may still write there, it is never called. Give it once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_receiver_on_release(
    receiver: Option<&Handle<Receiver>>,
    release: Release,
    context: *mut c_void,
) -> Status {
    handle::call(receiver, |receiver| {
        required(release, "release")?;
        // SAFETY: the caller's.
        unsafe { receiver.users.on_release(release, context) }
    })
}

/// Has `unplaced` called for each packet that fits nowhere, from within rawlane_receiver_next, or with
/// --threads on those threads. Give it once, straight after opening. It must not wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_receiver_on_unplaced(
    receiver: Option<&Handle<Receiver>>,
    unplaced: Unplaced,
    context: *mut c_void,
) -> Status {
    // SAFETY: the caller's.
    handle::call(receiver, |receiver| unsafe {
        (receiver.hooks.unplaced).set((unplaced, "unplaced"), context)
    })
}

/// Likewise has `function` called when keys turn out to be missing, and again when they come or are
/// given up. It hears of every gap, however many the report lists.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_receiver_on_gap_event(
    receiver: Option<&Handle<Receiver>>,
    function: OnGapEvent,
    context: *mut c_void,
) -> Status {
    // SAFETY: the caller's.
    handle::call(receiver, |receiver| unsafe {
        (receiver.hooks.gap_event).set((function, "function"), context)
    })
}

/// Copies in a UDP payload that you have asked the sender for again, and wakes the receiver. It fills
/// a gap that is still open. Any thread may call this at any time, and so may a gap event's function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_receiver_push_retransmission(
    receiver: Option<&Handle<Receiver>>,
    payload: *const u8,
    len: usize,
) -> Status {
    guard(|| {
        handle::ours(receiver)?;
        // SAFETY: the caller's.
        let payload = unsafe { &*array(payload, len, "payload")? };
        let push = |remote: &Remote| remote.resent.as_ref().map_err(Clone::clone)?.push(payload);
        handle::share(receiver, push).ok_or_else(|| handle::closed("receiver"))??;
        OK
    })
}

/// Gives a block to release later, RAWLANE_END or RAWLANE_TIMEOUT. Packets move only during this
/// call, unless the receiver has --threads.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_receiver_next(
    receiver: Option<&Handle<Receiver>>,
    timeout_ms: c_int,
    block: Option<&mut MaybeUninit<*const Block>>,
) -> Status {
    guard(|| {
        let block = result(block, "block")?;
        handle::enter(receiver, |receiver| {
            let received = match (&mut receiver.metrics, timeout(timeout_ms)) {
                (Some(metrics), timeout) => metrics.recv(&mut receiver.inner, timeout),
                (None, Some(timeout)) => receiver.inner.recv_timeout(timeout),
                (None, None) => receiver.inner.recv(),
            };
            let received = received.map(|received| {
                (received.map(|own| *block = block::hand_out(&receiver.blocks, own))).is_some()
            });
            receiver.status_after(received)
        })
    })
}

/// The messages of one packet of a feed.
#[repr(C)]
pub struct Messages {
    /// The number of the first message.
    pub first_key: u64,
    /// As a block's. A new session begins a new segment.
    pub segment: u64,
    pub header: Bytes,
    /// The messages, without any that an earlier packet has brought.
    pub payload: Bytes,
}

/// The messages last for the call.
pub type OnMessages = Option<unsafe extern "C" fn(context: *mut c_void, messages: &Messages)>;

/// The quickest way to a feed: calls `function` with the messages of its next packet, or gives
/// RAWLANE_END or RAWLANE_TIMEOUT. Use it from the first call on, in place of rawlane_receiver_next.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_receiver_next_messages(
    receiver: Option<&Handle<Receiver>>,
    timeout_ms: c_int,
    function: OnMessages,
    context: *mut c_void,
) -> Status {
    guard(|| {
        let function = required(function, "function")?;
        let show = |own: &rawlane::Messages<'_>| {
            let messages = Messages {
                first_key: own.first_key,
                segment: own.segment,
                header: own.header.into(),
                payload: own.payload.into(),
            };
            // SAFETY: the caller's.
            unsafe { function(context, &messages) };
        };
        handle::enter(receiver, |receiver| {
            let (inner, timeout) = (&mut receiver.inner, timeout(timeout_ms));
            let received = match &mut receiver.metrics {
                Some(metrics) => metrics
                    .during(inner, timeout, |inner, timeout| {
                        Ok(inner.recv_messages(timeout, show)?.then_some(()))
                    })
                    .map(|shown| shown.is_some()),
                None => inner.recv_messages(timeout.unwrap_or(Duration::MAX), show),
            };
            receiver.status_after(received)
        })
    })
}

/// The descriptor to sleep on in poll or epoll, once it is armed. It stays the same until the handle
/// is closed. Never read or close it.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_receiver_descriptor(
    receiver: Option<&Handle<Receiver>>,
    fd: Option<&mut MaybeUninit<c_int>>,
) -> Status {
    handle::get(receiver, (fd, "fd"), |receiver| {
        Ok(receiver.inner.descriptor()?.as_raw_fd())
    })
}

/// Makes the descriptor readable when there is next something to do. Call it each time that receiving
/// with a time-out of 0 has given RAWLANE_TIMEOUT. If `may_sleep` is false, receive again first.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_receiver_arm(
    receiver: Option<&Handle<Receiver>>,
    may_sleep: Option<&mut MaybeUninit<bool>>,
) -> Status {
    handle::get(receiver, (may_sleep, "may_sleep"), |receiver| {
        Ok(receiver.inner.arm()?)
    })
}

/// With --control: the UDP payload of the next control packet that has come, or null data if none
/// waits. It lasts until the next is asked for. Up to 4,096 wait, and further ones are only counted.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_receiver_control(
    receiver: Option<&Handle<Receiver>>,
    bytes: Option<&mut MaybeUninit<Bytes>>,
) -> Status {
    handle::get(receiver, (bytes, "bytes"), |receiver| {
        let refusal = "this receiver keeps no control packets; open it with --control";
        let (waiting, last) =
            (receiver.control.as_mut()).ok_or_else(|| Failure::invalid(refusal))?;
        let Ok(next) = waiting.try_recv() else {
            return Ok(Bytes::default());
        };
        *last = next;
        Ok(last[..].into())
    })
}

/// Takes no more packets. Go on until RAWLANE_END, to get those that have come.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_receiver_stop(receiver: Option<&Handle<Receiver>>) -> Status {
    handle::call(receiver, |receiver| {
        receiver.inner.stop();
        Ok(())
    })
}

/// Has the receiver stop likewise, within its present or its next call, and wakes it if it sleeps. Any
/// thread may call this at any time, and so may a signal handler.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_receiver_request_stop(receiver: Option<&Handle<Receiver>>) {
    handle::share(receiver, |remote| remote.stop.stop());
}

/// The account so far, which lasts until it is asked for again or the receiver is closed. Loss is
/// final only at the end. Ask a few times a second, not for every block.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_receiver_report(
    receiver: Option<&Handle<Receiver>>,
    report: Option<&mut MaybeUninit<*const Report>>,
) -> Status {
    handle::get(receiver, (report, "report"), |receiver| {
        Ok(receiver.report.show(receiver.inner.report()))
    })
}

/// Likewise, as `rawlane recv --report` writes it, with each source and leg.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_receiver_report_json(
    receiver: Option<&Handle<Receiver>>,
    json: Option<&mut MaybeUninit<*const c_char>>,
) -> Status {
    handle::get(receiver, (json, "json"), |receiver| {
        let figures = ReceiveReport::from(receiver.inner.report().clone());
        receiver.json = c_string(&report_json(&figures, receiver.failure.as_deref()));
        Ok(receiver.json.as_ptr())
    })
}

/// Likewise one of the stream's segments. Ask when a block's `segment` has changed.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_receiver_segment(
    receiver: Option<&Handle<Receiver>>,
    index: u64,
    segment: Option<&mut MaybeUninit<*const Segment>>,
) -> Status {
    handle::get(receiver, (segment, "segment"), |receiver| {
        let all = &receiver.inner.report().segments;
        let found = usize::try_from(index).ok().and_then(|index| all.get(index));
        let refusal = || Failure::invalid(format!("the report lists no segment {index}"));
        Ok(receiver.segment.show(found.ok_or_else(refusal)?))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_receiver_close(receiver: *mut Handle<Receiver>) {
    // SAFETY: the caller's.
    unsafe { handle::close(receiver) }
}
