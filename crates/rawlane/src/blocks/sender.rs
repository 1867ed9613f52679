//! Sending buffers as a sequenced stream.

mod arrays;
mod leg;
mod listed;
mod posting;
mod sdp;

use std::fmt;
use std::io::Read;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

pub(super) use self::arrays::check_pattern;
pub(super) use self::leg::{Leg, Link};
use self::posting::Position;
use super::SenderBuilder;
use super::timing::{Timing, in_seconds};
use crate::error::{Error, Result};
use crate::format::{Control, Writer};
use crate::io::send::Payloads;
use crate::memory::{Buffer, DeviceMemory, DeviceSlice, Memory, Pattern, Pool, Region};
use crate::spelling::{all_spelled, spelled};
use crate::wire::MAX_DATAGRAM;

/// With the rings, four buffers of 1 MiB fit in the usual 8 MiB of locked memory.
const BUFFERS: usize = 4;
const BUFFER_BYTES: usize = 1 << 20;
const PAGE: usize = 4096;
/// Shorter waits poll, as a sleep would overshoot them.
pub(super) const SPIN: Duration = Duration::from_micros(100);
/// How soon a wait notices that it is cancelled.
pub(super) const CANCEL_POLL: Duration = Duration::from_millis(50);

/// What a sender has done.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SendReport {
    /// What sent the packets: `mlx5`, `verbs`, `xdp`, `socket` or `capture`.
    pub backend: String,
    /// Data packets given to the card, with repeats and on both legs, less those that turned out to have failed.
    pub sent: u64,
    /// Their payloads' bytes.
    pub payload_bytes: u64,
    /// The format's packets without data: descriptors, context, leaders and the like.
    pub control: u64,
    /// Data packets that are not known to have been sent, because the card or the link failed. Their
    /// keys are used up, so a receiver sees a gap.
    pub failed: u64,
    /// Packets left out by [`Faults`](crate::Faults).
    pub dropped: u64,
    /// Packets sent after a later one by [`Faults`](crate::Faults).
    pub reordered: u64,
    /// Packets sent twice by [`Faults`](crate::Faults).
    pub duplicated: u64,
    /// The furthest that a paced or timed sender has been behind its schedule. JSON has seconds.
    #[serde(serialize_with = "in_seconds")]
    pub max_lag: Duration,
    /// The lag that it has not made up, by which the rest of the stream is late.
    #[serde(serialize_with = "in_seconds")]
    pub lost_time: Duration,
    /// Trouble that the counts do not show.
    pub warnings: Vec<String>,
}

/// Memory to fill and send. The card reads it where it is, so sending takes it away.
///
/// It holds a whole number of payloads, and what it held before. Dropping it gives it back unsent.
#[derive(Debug)]
pub struct SendBuffer(Buffer);

impl Deref for SendBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for SendBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

/// Cuts buffers into payloads, and sends them as a stream that a [`Receiver`](crate::Receiver) with the
/// same layout puts together again.
///
/// Dropping it ends the stream and waits for the packets in flight; [`finish`](Self::finish) also
/// tells of errors.
///
/// # Errors
///
/// Packets that fail are counted in [`SendReport::failed`], and the next `send` or `flush`
/// returns the cause. After [`Reset`](crate::ErrorKind::Reset) that call has still done all its work, and the
/// sender carries on. After [`LinkDown`](crate::ErrorKind::LinkDown) it carries on once the link is up.
///
/// ```no_run
/// use rawlane::{Layout, Rate, Sender};
///
/// let mut sender = Sender::builder()
///     .layout(Layout::rtp().payload_len(1316))
///     .rate(Rate::BitsPerSecond(1e9))
///     .connect("udp://239.1.2.3:5004".parse()?)?;
/// let mut buffer = sender.buffer()?;
/// buffer.fill(0x47);
/// let len = buffer.len();
/// sender.send(buffer, len)?;
/// sender.finish()?;
/// # Ok::<(), rawlane::Error>(())
/// ```
pub struct Sender {
    /// The main one, and perhaps a backup.
    pub(super) legs: Vec<Leg>,
    pub(super) writer: Writer,
    pub(super) plan: Plan,
    pool: Pool,
    position: Position,
    /// Room for how a buffer is cut: a length and the rows, and how many such packets follow.
    runs: Vec<((usize, u64), usize)>,
    /// Room for a payload whose pieces are being put back.
    reordered: Vec<u8>,
    has_fragmented: bool,
    pub(super) report: SendReport,
}

/// What the builder has worked out.
pub(super) struct Plan {
    pub timing: Timing,
    pub pattern: Option<Pattern>,
    /// The stream's own time at its first packet, since 1970.
    pub start: Duration,
    pub reason: Option<String>,
    pub warnings: Vec<String>,
}

impl Sender {
    /// Begins setting up a sender.
    pub fn builder() -> SenderBuilder {
        SenderBuilder::default()
    }

    pub(super) fn new(legs: Vec<Leg>, writer: Writer, plan: Plan) -> Result<Self> {
        const { assert!(BUFFER_BYTES >= 2 * MAX_DATAGRAM) };
        let buffer_len = (BUFFER_BYTES / writer.unit_len()).max(1) * writer.unit_len();
        let stride = buffer_len.next_multiple_of(PAGE);
        let region = Region::new(BUFFERS * stride)?;
        let mut sender = Self {
            pool: Pool::carve(region, buffer_len, stride, |region| register(&legs, region))?,
            position: Position::default(),
            runs: Vec::with_capacity(
                usize::from(writer.reads_payloads() || writer.may_have_fill()) * PAGE,
            ),
            reordered: Vec::new(),
            has_fragmented: false,
            report: SendReport {
                backend: legs[0].link.device.backend_name().into(),
                warnings: all_spelled(plan.warnings.clone()),
                ..SendReport::default()
            },
            legs,
            writer,
            plan,
        };
        sender.check_fits(sender.payload_len())?;
        Ok(sender)
    }

    /// Only a socket takes a datagram that is too long for the link.
    fn check_fits(&mut self, payload_len: usize) -> Result<()> {
        let datagram_len = self.writer.datagram_len(payload_len);
        for Link {
            device, framing, ..
        } in self.legs.iter().map(|leg| &leg.link)
        {
            let Some(framing) = framing else {
                break;
            };
            device.check_fits(*framing, datagram_len)?;
            let most = device.max_datagram(framing.ipv6);
            if datagram_len > most
                && !framing.is_raw
                && !std::mem::replace(&mut self.has_fragmented, true)
            {
                self.report.warnings.push(spelled(format!(
                    "{datagram_len} bytes of header and payload go as IP fragments, as {}'s MTU of \
                     {} allows {most}; that is slow, and a card cannot receive them: raise the MTU, \
                     or use a smaller --payload-len",
                    device.interface(),
                    device.mtu()
                )));
            }
        }
        Ok(())
    }

    /// Where [`Backend::Auto`](crate::Backend::Auto) picked the back end: why not a faster one.
    pub fn backend_reason(&self) -> Option<&str> {
        self.plan.reason.as_deref()
    }

    /// The length that [`send`](Self::send) cuts payloads to.
    pub fn payload_len(&self) -> usize {
        self.writer.payload_len()
    }

    /// Whether it takes packets that have their headers, and sends them as they are. That is so with
    /// [`Layout::keep_headers`](crate::Layout::keep_headers), and for [`first_bytes`](SenderBuilder::first_bytes)
    /// of VDIF or CODIF.
    #[doc(hidden)]
    pub fn keeps_headers(&self) -> bool {
        self.writer.keeps_headers()
    }

    /// The network interface that packets leave through.
    pub fn interface(&self) -> &str {
        self.legs[0].link.device.interface()
    }

    /// How many of these bytes are whole payloads, which can be sent while the rest waits for more.
    /// They lie at `start` in the input, which an error goes by.
    #[doc(hidden)]
    pub fn whole_len(&self, bytes: &[u8], start: u64) -> Result<usize> {
        Ok(self.writer.whole_len(bytes, start)?.0)
    }

    /// Refuses an input of `len` bytes that is not whole rows, frames or messages, or has a packet
    /// that is too long. It reads `input` only where the bytes say where they are cut.
    #[doc(hidden)]
    pub fn check_input(&mut self, len: u64, input: impl Read) -> Result<()> {
        if let Some(pattern) = self.reordering() {
            pattern.turns_in([len].into_iter())?;
        }
        let longest = self.writer.check_input(len, input)?;
        self.check_fits(longest)
    }

    /// One of the sender's four buffers of about 1 MiB. Waits while all are in flight.
    pub fn buffer(&mut self) -> Result<SendBuffer> {
        loop {
            if let Some(free) = self.pool.take() {
                return Ok(SendBuffer(free));
            }
            let legs = self.legs.iter_mut();
            let busiest = legs.max_by_key(|leg| leg.stream.account().in_flight());
            let Some(leg) = busiest.filter(|leg| leg.stream.account().in_flight() > 0) else {
                return Err(Error::invalid(format!(
                    "all {BUFFERS} of the sender's buffers are held; send or drop one first"
                )));
            };
            leg.wait_for_progress(&mut self.report)?;
        }
    }

    /// Sends the buffer's first `len` bytes, which are whole payloads. A frame may go on in the next
    /// buffer. A stream without frames or several sources may also end a buffer with a short one.
    pub fn send(&mut self, mut buffer: SendBuffer, len: usize) -> Result<()> {
        check_len(&buffer, len)?;
        if self.reordering().is_some() {
            self.undo_reordering(&mut buffer, len)?;
        }
        self.send_cut(Payloads::Own(buffer.0), len)
    }

    /// Lets this sender read memory of yours where it is: a `Vec`, an `Arc<[u8]>`, a mapping. It
    /// works as [`Device::register`](crate::Device::register) does.
    ///
    /// ```no_run
    /// # fn f(sender: &mut rawlane::Sender, samples: Vec<u8>) -> rawlane::Result<()> {
    /// let memory = sender.register(samples)?;
    /// sender.send_memory(&memory)?;
    /// # Ok(()) }
    /// ```
    pub fn register(&self, owner: impl AsRef<[u8]> + Send + 'static) -> Result<Memory> {
        let region = Region::of_shared(owner);
        if region.len() == 0 {
            return Err(Error::invalid(
                "cannot register no bytes; give the memory its full length first",
            ));
        }
        Memory::new(region, |region| register(&self.legs, region))
    }

    /// As [`send`](Self::send), for [registered](Self::register) memory or a slice of it, of any
    /// length. The sender keeps a handle for as long as the card reads it.
    pub fn send_memory(&mut self, memory: &Memory) -> Result<()> {
        if self.reordering().is_some() {
            return self.send_arrays(&[memory]);
        }
        self.send_cut(Payloads::Users(memory.clone()), memory.len())
    }

    /// Lets this sender read memory that the CPU never touches. It needs a card that computes checksums.
    pub fn register_device_memory(&self, memory: DeviceMemory) -> Result<DeviceSlice> {
        for leg in &self.legs {
            leg.link.device.card_for_device_memory()?;
        }
        DeviceSlice::new(memory, |region| register(&self.legs, region))
    }

    /// As [`send_memory`](Self::send_memory), for [device memory](Self::register_device_memory).
    pub fn send_device_memory(&mut self, memory: &DeviceSlice) -> Result<()> {
        self.refuse_reordering("device memory")?;
        self.send_cut(Payloads::Device(memory.clone()), memory.len())
    }

    /// Tells receivers that the stream is alive, where the format has a packet for that. MoldUDP64's
    /// receivers expect one each second while there is nothing to send.
    pub fn heartbeat(&mut self) -> Result<()> {
        self.send_control(Control::Heartbeat);
        self.settle()
    }

    fn send_control(&mut self, kind: Control) {
        if self.position.packets > 0 && !self.position.is_finished {
            self.legs.iter_mut().for_each(|leg| leg.is_halted = false);
            self.post_on_every_flow(kind);
            self.legs.iter_mut().for_each(|leg| leg.stream.close());
        }
    }

    /// Waits until the card is done with everything.
    pub fn flush(&mut self) -> Result<()> {
        for leg in &mut self.legs {
            leg.drain(&mut self.report);
        }
        self.settle()
    }

    /// Ends the stream, with the format's last packet if it has one, and [flushes](Self::flush).
    /// It is an error if a frame or a row was left incomplete, unless the sender was cancelled.
    pub fn finish(&mut self) -> Result<()> {
        self.send_control(Control::End);
        let was_finished = std::mem::replace(&mut self.position.is_finished, true);
        self.flush()?;
        match was_finished || self.is_cancelled() {
            true => Ok(()),
            false => self.writer.check_end(&self.position.next),
        }
    }

    /// The account so far.
    pub fn report(&self) -> &SendReport {
        &self.report
    }

    #[inline]
    pub(super) fn is_cancelled(&self) -> bool {
        self.legs[0].is_cancelled()
    }
}

/// With the device of every leg, for as long as the result lives.
fn register(legs: &[Leg], region: &Arc<Region>) -> Result<impl Send + Sync + use<>> {
    let devices = legs.iter().map(|leg| &leg.link.device);
    (devices.map(|device| device.registry.add(device, region))).collect::<Result<Vec<_>>>()
}

fn check_len(buffer: &SendBuffer, len: usize) -> Result<()> {
    match len <= buffer.len() {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "cannot send {len} bytes from a buffer of {}; use another buffer for the rest",
            buffer.len()
        ))),
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        // Whoever wants to know of an error calls `finish` first.
        let _ = self.finish();
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender")
            .field("interface", &self.interface())
            .field("report", &self.report)
            .finish_non_exhaustive()
    }
}
