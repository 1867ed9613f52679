//! Sending blocks.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use rawlane::SendBuffer;
use rawlane_options::SendArgs;

use crate::arguments::{parsed, required, result, text};
use crate::report::{Kept, SendReport};
use crate::status::{Failure, OK, Status, dispose, guard};

/// Cuts buffers into payloads, and sends each behind a header whose key rises from 0.
pub struct Sender {
    /// The one that C is filling.
    buffer: Option<SendBuffer>,
    inner: rawlane::Sender,
    report: Kept<SendReport>,
}

/// Gets ready to send to "udp://ADDR:PORT". The options are those of `rawlane send` but for its input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_sender_open(
    destination: *const c_char,
    options: *const c_char,
    sender: Option<&mut MaybeUninit<Option<Box<Sender>>>>,
) -> Status {
    guard(|| {
        let sender = result(sender, "sender")?;
        // SAFETY: the caller's.
        let (destination, args) = unsafe {
            (
                text(destination, "destination")?,
                parsed::<SendArgs>(options)?,
            )
        };
        let builder = args.builder().layout(args.layout.for_sending()?);
        *sender = Some(Box::new(Sender {
            buffer: None,
            inner: builder.connect(destination.parse()?)?,
            report: Kept::new(),
        }));
        OK
    })
}

/// About 1 MiB to fill, a whole number of payloads. It is the same until it has been sent. Waits
/// while the card has all four buffers.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_sender_buffer(
    sender: Option<&mut Sender>,
    buffer: Option<&mut MaybeUninit<*mut u8>>,
    capacity: Option<&mut MaybeUninit<usize>>,
) -> Status {
    guard(|| {
        let (start, capacity) = (result(buffer, "buffer")?, result(capacity, "capacity")?);
        let sender = required(sender, "sender")?;
        let buffer = sender
            .buffer
            .take()
            .map_or_else(|| sender.inner.buffer(), Ok)?;
        let buffer = sender.buffer.insert(buffer);
        (*start, *capacity) = (buffer.as_mut_ptr(), buffer.len());
        OK
    })
}

/// Sends the buffer's first `len` bytes from where they are, so leave it alone from now on. The last
/// payload may be short.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_sender_send(sender: Option<&mut Sender>, len: usize) -> Status {
    guard(|| {
        let sender = required(sender, "sender")?;
        // A refused length leaves the buffer with the caller, and what it holds.
        let Some(buffer) = sender.buffer.take_if(|buffer| len <= buffer.len()) else {
            return Err(Failure::invalid(match &sender.buffer {
                Some(buffer) => {
                    format!("cannot send {len} bytes from a buffer of {}", buffer.len())
                }
                None => "there is nothing to send; call rawlane_sender_buffer first".into(),
            }));
        };
        sender.inner.send(buffer, len)?;
        OK
    })
}

/// Waits until the card is done with everything, and tells of any failure.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_sender_flush(sender: Option<&mut Sender>) -> Status {
    guard(|| {
        required(sender, "sender")?.inner.flush()?;
        OK
    })
}

/// The account so far, which lasts until it is asked for again or the sender is closed.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_sender_report(
    sender: Option<&mut Sender>,
    report: Option<&mut MaybeUninit<*const SendReport>>,
) -> Status {
    guard(|| {
        let (report, sender) = (result(report, "report")?, required(sender, "sender")?);
        *report = sender.report.show(sender.inner.report());
        OK
    })
}

/// It waits for the packets in flight.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_sender_close(sender: Option<Box<Sender>>) {
    dispose(sender);
}
