//! Sending Ethernet frames from the user's memory.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;

use rawlane::frames;
use rawlane_options::FrameSendArgs;

use crate::arguments::{Bytes, array, at, parsed, text};
use crate::bursts::{self, BurstSender, OnFailure, Outcome, Outgoing, Packet, Sends, whole};
use crate::device_memory::Part;
use crate::handle::{self, Handle};
use crate::release::Release;
use crate::report::BurstReport;
use crate::status::Status;

type FrameSender = BurstSender<frames::Sender<Outgoing>>;

impl Sends for frames::Sender<Outgoing> {
    const HAS_FRAMES: bool = true;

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

/// Gets ready to send whole Ethernet frames through an interface. docs/c.md lists the options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_frame_sender_open(
    interface: *const c_char,
    options: *const c_char,
    sender: Option<&mut MaybeUninit<*mut Handle<FrameSender>>>,
) -> Status {
    handle::open(sender, || {
        // SAFETY: the caller's.
        let (interface, args) = unsafe { (text(interface, "interface")?, parsed(options)?) };
        let (device, inner) = FrameSendArgs::open(&args, interface)?;
        Ok((BurstSender::new(device, inner), ()))
    })
}

/// As rawlane_datagram_sender_register.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_frame_sender_register(
    sender: Option<&Handle<FrameSender>>,
    memory: *const c_void,
    len: usize,
) -> Status {
    // SAFETY: the caller's.
    handle::call(sender, |sender| unsafe { sender.register(memory, len) })
}

/// As rawlane_datagram_sender_register_device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_frame_sender_register_device(
    sender: Option<&Handle<FrameSender>>,
    fd: c_int,
    offset: u64,
    len: usize,
    address: u64,
) -> Status {
    let part = Part::new(fd, offset, len, address);
    // SAFETY: the caller's.
    handle::call(sender, |sender| unsafe { sender.register_device(part) })
}

/// As rawlane_datagram_sender_unregister.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_frame_sender_unregister(
    sender: Option<&Handle<FrameSender>>,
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
pub unsafe extern "C" fn rawlane_frame_sender_on_release(
    sender: Option<&Handle<FrameSender>>,
    release: Release,
    context: *mut c_void,
) -> Status {
    // SAFETY: the caller's.
    handle::call(sender, |sender| unsafe {
        sender.registered.on_release(release, context)
    })
}

/// As rawlane_datagram_sender_send. A frame has no FCS, and at least 14 bytes, or 18 on some cards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_frame_sender_send(
    sender: Option<&Handle<FrameSender>>,
    frames: *const Bytes,
    count: usize,
    taken: Option<&mut MaybeUninit<usize>>,
) -> Status {
    handle::get(sender, (taken, "taken"), |sender| {
        // SAFETY: the caller's.
        unsafe {
            let packets = whole(frames, count, "frames")?;
            sender.send(packets, |inner, burst, _| inner.send(burst))
        }
    })
}

/// Likewise for frames of up to --max-inline bytes, which are copied and need not be in registered
/// memory. On XDP the copy may be made later, so leave these alone too while they are in flight.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_frame_sender_send_inline(
    sender: Option<&Handle<FrameSender>>,
    frames: *const Bytes,
    count: usize,
    taken: Option<&mut MaybeUninit<usize>>,
) -> Status {
    handle::get(sender, (taken, "taken"), |sender| {
        // SAFETY: the caller's.
        unsafe {
            let packets = whole(frames, count, "frames")?;
            sender.send(packets, |inner, burst, _| inner.send_inline(burst))
        }
    })
}

/// As rawlane_datagram_sender_send_at.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_frame_sender_send_at(
    sender: Option<&Handle<FrameSender>>,
    frames: *const Bytes,
    count: usize,
    time_ns: u64,
    taken: Option<&mut MaybeUninit<usize>>,
) -> Status {
    handle::get(sender, (taken, "taken"), |sender| {
        // SAFETY: the caller's.
        unsafe {
            let packets = whole(frames, count, "frames")?;
            sender.send(packets, |inner, burst, _| inner.send_at(burst, at(time_ns)))
        }
    })
}

/// As rawlane_datagram_sender_send_packets.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_frame_sender_send_packets(
    sender: Option<&Handle<FrameSender>>,
    packets: *const Packet,
    count: usize,
    time_ns: u64,
    taken: Option<&mut MaybeUninit<usize>>,
) -> Status {
    handle::get(sender, (taken, "taken"), |sender| {
        // SAFETY: the caller's.
        unsafe {
            let packets = (*array(packets, count, "packets")?).iter().copied();
            sender.send(packets, |inner, burst, _| match time_ns {
                0 => inner.send(burst),
                _ => inner.send_at(burst, at(time_ns)),
            })
        }
    })
}

/// As rawlane_datagram_sender_wait.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_frame_sender_wait(
    sender: Option<&Handle<FrameSender>>,
    timeout_ms: c_int,
    in_flight: Option<&mut MaybeUninit<usize>>,
) -> Status {
    bursts::wait(sender, timeout_ms, in_flight)
}

/// As rawlane_datagram_sender_flush.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_frame_sender_flush(
    sender: Option<&Handle<FrameSender>>,
    timeout_ms: c_int,
) -> Status {
    bursts::flush(sender, timeout_ms)
}

/// As rawlane_datagram_sender_on_failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_frame_sender_on_failure(
    sender: Option<&Handle<FrameSender>>,
    failed: OnFailure,
    context: *mut c_void,
) -> Status {
    // SAFETY: the caller's.
    handle::call(sender, |sender| unsafe {
        sender.on_failure.set((failed, "failed"), context)
    })
}

/// As rawlane_datagram_sender_descriptor.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_frame_sender_descriptor(
    sender: Option<&Handle<FrameSender>>,
    fd: Option<&mut MaybeUninit<c_int>>,
) -> Status {
    handle::get(sender, (fd, "fd"), BurstSender::descriptor)
}

/// As rawlane_datagram_sender_arm.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_frame_sender_arm(
    sender: Option<&Handle<FrameSender>>,
    may_sleep: Option<&mut MaybeUninit<bool>>,
) -> Status {
    handle::get(sender, (may_sleep, "may_sleep"), BurstSender::arm)
}

/// As rawlane_datagram_sender_report.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_frame_sender_report(
    sender: Option<&Handle<FrameSender>>,
    report: Option<&mut MaybeUninit<*const BurstReport>>,
) -> Status {
    handle::get(sender, (report, "report"), BurstSender::report)
}

/// It waits up to a second for the packets in flight.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_frame_sender_close(sender: *mut Handle<FrameSender>) {
    // SAFETY: the caller's.
    unsafe { handle::close(sender) }
}
