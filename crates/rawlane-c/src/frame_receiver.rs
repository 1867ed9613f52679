//! Receiving Ethernet frames.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::time::Duration;

use rawlane::frames::{self, HeldFrame};
use rawlane::{Counts, Lane, Pattern};
use rawlane_options::{FilterArgs, FrameReceiveArgs};

use crate::arguments::{Bytes, no_array, parsed, result, text};
use crate::handle::{self, Handle};
use crate::held;
use crate::lanes::{self, LaneReceiver, Receives, nanoseconds};
use crate::report::DatagramReport;
use crate::status::{OK, Status, guard};

/// An Ethernet frame without its FCS, where the card put it.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Frame {
    /// The frame, less what the receiver's pattern took from its start.
    pub data: *const u8,
    pub len: usize,
    /// The length of the whole frame.
    pub wire_len: usize,
    /// As rawlane_frame_receiver_join gave it.
    pub lane: u64,
    /// Nanoseconds since 1970, or 0 without --timestamps.
    pub timestamp: u64,
    /// The card found the checksums of IP and UDP good. If it is false, they may not have been checked.
    pub has_good_checksums: bool,
}

/// What a frame receiver has seen. None of its frames is `malformed`.
pub type FrameReport = DatagramReport;

type FrameReceiver = LaneReceiver<frames::Receiver>;

impl Receives for frames::Receiver {
    const HAS_FRAMES: bool = true;
    type Batch = frames::Batch<'static>;
    type Shown = Frame;
    type Keeper = HeldFrame;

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
    fn describe(batch: Self::Batch, lane: u64) -> impl ExactSizeIterator<Item = Frame> {
        batch.iter().map(move |frame| Frame {
            data: frame.bytes().as_ptr(),
            len: frame.bytes().len(),
            wire_len: frame.wire_len(),
            lane,
            timestamp: nanoseconds(frame.timestamp()),
            has_good_checksums: frame.has_good_checksums(),
        })
    }

    fn hold(batch: Self::Batch, index: usize, shown: &mut Frame) -> Option<HeldFrame> {
        let held = batch.iter().nth(index)?.hold();
        shown.data = held.bytes().as_ptr();
        Some(held)
    }
}

/// Opens a network interface to receive the frames of any number of filters, each on a lane with
/// its own queue. docs/c.md lists the options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_frame_receiver_open(
    interface: *const c_char,
    options: *const c_char,
    receiver: Option<&mut MaybeUninit<*mut Handle<FrameReceiver>>>,
) -> Status {
    handle::open(receiver, || {
        // SAFETY: the caller's.
        let (interface, args) = unsafe { (text(interface, "interface")?, parsed(options)?) };
        let (device, inner) = FrameReceiveArgs::open(&args, interface)?;
        Ok((LaneReceiver::new(device, inner), ()))
    })
}

/// As rawlane_datagram_receiver_open_spread, for a filter with --udp.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_frame_receiver_open_spread(
    interface: *const c_char,
    filter: *const c_char,
    options: *const c_char,
    receivers: *mut *mut Handle<FrameReceiver>,
    count: usize,
) -> Status {
    // SAFETY: the caller's.
    unsafe {
        lanes::open_spread(receivers, count, || {
            let filter = parsed::<FilterArgs>(filter)?.filter()?;
            let interface = text(interface, "interface")?;
            let (device, builder) = parsed::<FrameReceiveArgs>(options)?.builder(interface)?;
            Ok((device, builder.spread(filter, count)?))
        })
    }
}

/// Starts receiving what the filter picks: "--ether-type 0x88b5", "--destination MAC",
/// "--udp ADDR:PORT" or "--all". It may also have "--vlan ID". The kernel no longer gets those frames,
/// unless the filter has --sniff or --all. Lanes are numbered from 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_frame_receiver_join(
    receiver: Option<&Handle<FrameReceiver>>,
    filter: *const c_char,
    lane: Option<&mut MaybeUninit<u64>>,
) -> Status {
    handle::get(receiver, (lane, "lane"), |receiver| {
        // SAFETY: the caller's.
        let filter = unsafe { parsed::<FilterArgs>(filter) }?.filter()?;
        let lane = receiver.inner().join(filter)?;
        Ok(receiver.number(lane))
    })
}

/// Ends a lane. The frames that wait on it are counted as `purged`.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_frame_receiver_leave(
    receiver: Option<&Handle<FrameReceiver>>,
    lane: u64,
) -> Status {
    handle::call(receiver, |receiver| receiver.leave(lane))
}

/// Purges a lane likewise, but it then goes on with the frames that come next.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_frame_receiver_reset(
    receiver: Option<&Handle<FrameReceiver>>,
    lane: u64,
) -> Status {
    handle::call(receiver, |receiver| {
        let lane = receiver.lane(lane)?;
        Ok(receiver.inner().reset(lane)?)
    })
}

/// Replaces the --pattern, or with "" removes it. This resets every lane. A pattern that is refused
/// changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_frame_receiver_set_pattern(
    receiver: Option<&Handle<FrameReceiver>>,
    pattern: *const c_char,
) -> Status {
    handle::call(receiver, |receiver| {
        // SAFETY: the caller's.
        let pattern = match unsafe { text(pattern, "pattern") }? {
            "" => Pattern::default(),
            pieces => pieces.parse()?,
        };
        Ok(receiver.inner().set_pattern(pattern)?)
    })
}

/// As rawlane_datagram_receiver_next.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_frame_receiver_next(
    receiver: Option<&Handle<FrameReceiver>>,
    timeout_ms: c_int,
    frames: Option<&mut MaybeUninit<*const *const Frame>>,
    count: Option<&mut MaybeUninit<usize>>,
) -> Status {
    lanes::next(receiver, timeout_ms, (frames, "frames"), count)
}

/// One of the pattern's arrays, with a row for each frame of the batch, back to back. What a short
/// frame lacks is zeros. The rows are lent with the batch.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_frame_receiver_array(
    receiver: Option<&Handle<FrameReceiver>>,
    array: usize,
    rows: Option<&mut MaybeUninit<Bytes>>,
) -> Status {
    handle::get(receiver, (rows, "rows"), |receiver| {
        let rows = receiver.batch()?.array(array);
        Ok(rows.ok_or_else(|| no_array(array))?.into())
    })
}

/// As rawlane_datagram_receiver_hold. The frame's rows are held too.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_frame_receiver_hold(
    receiver: Option<&Handle<FrameReceiver>>,
    index: usize,
    held: Option<&mut MaybeUninit<*const Frame>>,
) -> Status {
    handle::get(receiver, (held, "held"), |receiver| receiver.hold(index))
}

/// A held frame's row in one of the pattern's arrays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_frame_row(
    held: *const Frame,
    array: usize,
    row: Option<&mut MaybeUninit<Bytes>>,
) -> Status {
    guard(|| {
        let row = result(row, "row")?;
        // SAFETY: the caller's.
        let held: &HeldFrame = unsafe { held::keeper(held, "held") }?;
        *row = held.row(array).ok_or_else(|| no_array(array))?.into();
        OK
    })
}

/// Gives back a held frame, on any thread. Null is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_frame_release(held: *const Frame) -> Status {
    // SAFETY: the caller's.
    unsafe { held::release::<_, HeldFrame>(held, "held") }
}

/// As rawlane_receiver_descriptor.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_frame_receiver_descriptor(
    receiver: Option<&Handle<FrameReceiver>>,
    fd: Option<&mut MaybeUninit<c_int>>,
) -> Status {
    handle::get(receiver, (fd, "fd"), LaneReceiver::descriptor)
}

/// As rawlane_datagram_receiver_arm.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_frame_receiver_arm(
    receiver: Option<&Handle<FrameReceiver>>,
    may_sleep: Option<&mut MaybeUninit<bool>>,
) -> Status {
    handle::get(receiver, (may_sleep, "may_sleep"), LaneReceiver::arm)
}

/// As rawlane_datagram_receiver_report.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_frame_receiver_report(
    receiver: Option<&Handle<FrameReceiver>>,
    report: Option<&mut MaybeUninit<*const FrameReport>>,
) -> Status {
    handle::get(receiver, (report, "report"), LaneReceiver::report)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_frame_receiver_close(receiver: *mut Handle<FrameReceiver>) {
    // SAFETY: the caller's.
    unsafe { handle::close(receiver) }
}
