//! Receiving blocks.

use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::path::Path;

use rawlane::ReceiverBuilder;
use rawlane_options::{
    Keywords, Optional, ReceiveArgs, ReceiveReport, StopFlag, attached_name, report_json,
};

use crate::arguments::{Lent, flags, os_text, required, result, timeout};
use crate::block::{self, Block};
use crate::release::{Owner, Release, Users};
use crate::report::{Kept, Report};
use crate::status::{OK, Result, Status, c_string, dispose, guard};

/// Receives one sequenced stream as blocks, in key order.
pub struct Receiver {
    inner: rawlane::Receiver,
    report: Kept<Report>,
    json: CString,
    failure: Option<String>,
    users: Users,
}

#[derive(clap::Args)]
struct Options {
    #[command(flatten)]
    receive: ReceiveArgs,
    #[arg(long)]
    timestamps: bool,
}

impl Keywords for Options {}

/// # Safety
/// The texts are null or C strings.
unsafe fn open(
    source: *const c_char,
    options: *const c_char,
    memory: Option<Lent>,
) -> Result<Option<Box<Receiver>>> {
    // SAFETY: the caller's.
    let (source, flags) = unsafe { (Path::new(os_text(source, "source")?), flags(options)?) };
    let users = Users::default();
    let memory = memory.map(|memory| users.own(memory));
    let inner = match attached_name(source, !flags.is_empty() || memory.is_some())? {
        Some(name) => rawlane::Receiver::attach(name)?,
        None => start(source, Options::from_keywords(flags)?, memory)?,
    };
    Ok(Some(Box::new(Receiver {
        inner,
        report: Kept::new(),
        json: CString::default(),
        failure: None,
        users,
    })))
}

fn start(source: &Path, options: Options, memory: Option<Owner>) -> Result<rawlane::Receiver> {
    let args = options.receive;
    let builder = args.builder()?.timestamps(options.timestamps);
    let builder = builder.optional(memory, ReceiverBuilder::memory_in);
    let receiver = args.open(builder, source, &StopFlag::default())?;
    if let Some(cores) = args.cores(&receiver)? {
        cores.pin_this_thread()?;
    }
    Ok(receiver)
}

/// Starts receiving from "udp://ADDR:PORT", a capture's path, or "shm://NAME".
///
/// The options are those of `rawlane recv` but for its output, and --timestamps.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_receiver_open(
    source: *const c_char,
    options: *const c_char,
    receiver: Option<&mut MaybeUninit<Option<Box<Receiver>>>>,
) -> Status {
    guard(|| {
        let receiver = result(receiver, "receiver")?;
        // SAFETY: the caller's.
        *receiver = unsafe { open(source, options, None) }?;
        OK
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
    receiver: Option<&mut MaybeUninit<Option<Box<Receiver>>>>,
) -> Status {
    guard(|| {
        let receiver = result(receiver, "receiver")?;
        // SAFETY: the caller's.
        *receiver = unsafe {
            open(
                source,
                options,
                Some(Lent::new(memory.cast(), len, "memory")?),
            )
        }?;
        OK
    })
}

/// Has `release` called once the memory of rawlane_receiver_open_in may be freed: when the receiver
/// is closed, its blocks are released, and the card is known to have stopped. If a card has failed
/// and may still write there, it is never called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_receiver_on_release(
    receiver: Option<&mut Receiver>,
    release: Release,
    context: *mut c_void,
) -> Status {
    guard(|| {
        let users = &required(receiver, "receiver")?.users;
        required(release, "release")?;
        // SAFETY: the caller's.
        unsafe { users.on_release(release, context) };
        OK
    })
}

/// Gives a block to release later, RAWLANE_END or RAWLANE_TIMEOUT. A time-out of 0 polls, and one
/// of -1 waits for ever, signals or not. Packets move only during this call.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_receiver_next(
    receiver: Option<&mut Receiver>,
    timeout_ms: c_int,
    block: Option<&mut MaybeUninit<*const Block>>,
) -> Status {
    guard(|| {
        let (block, receiver) = (result(block, "block")?, required(receiver, "receiver")?);
        let received = match timeout(timeout_ms) {
            Some(timeout) => receiver.inner.recv_timeout(timeout),
            None => receiver.inner.recv(),
        };
        if let (Err(error), true) = (&received, receiver.inner.is_finished()) {
            receiver.failure = Some(error.to_string());
        }
        match received? {
            Some(received) => *block = block::hand_out(received),
            None if receiver.inner.is_finished() => return Ok(Status::RAWLANE_END),
            None => return Ok(Status::RAWLANE_TIMEOUT),
        }
        OK
    })
}

/// Takes no more packets. Go on until RAWLANE_END, to get those that have come.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_receiver_stop(receiver: Option<&mut Receiver>) -> Status {
    guard(|| {
        required(receiver, "receiver")?.inner.stop();
        OK
    })
}

/// The account so far, which lasts until it is asked for again or the receiver is closed. Loss is
/// final only at the end. Ask a few times a second, not for every block.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_receiver_report(
    receiver: Option<&mut Receiver>,
    report: Option<&mut MaybeUninit<*const Report>>,
) -> Status {
    guard(|| {
        let (report, receiver) = (result(report, "report")?, required(receiver, "receiver")?);
        *report = receiver.report.show(receiver.inner.report());
        OK
    })
}

/// Likewise, as `rawlane recv --report` writes it, with each source and leg.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_receiver_report_json(
    receiver: Option<&mut Receiver>,
    json: Option<&mut MaybeUninit<*const c_char>>,
) -> Status {
    guard(|| {
        let (json, receiver) = (result(json, "json")?, required(receiver, "receiver")?);
        let figures = ReceiveReport::from(receiver.inner.report().clone());
        receiver.json = c_string(&report_json(&figures, receiver.failure.as_deref()));
        *json = receiver.json.as_ptr();
        OK
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rawlane_receiver_close(receiver: Option<Box<Receiver>>) {
    dispose(receiver);
}
