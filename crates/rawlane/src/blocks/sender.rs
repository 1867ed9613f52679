//! Sending buffers as a sequenced stream.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, hint, thread};

use serde::Serialize;

use super::SenderBuilder;
use super::faults::Dice;
use super::local_backpressure::LocalBackpressure;
use super::pace::Pacer;
use crate::error::{Error, Result};
use crate::format::KeyWriter;
use crate::io::Adapter;
use crate::io::send::{FailedSends, SendStream};
use crate::memory::Buffer;
use crate::wire::Framing;

/// With the rings, four buffers of 1 MiB fit in the usual 8 MiB of locked memory.
pub(super) const BUFFERS: usize = 4;
/// The most packets to a doorbell and a completion.
const BATCH: usize = 32;
/// Likewise to a system call, which holds several messages of up to 64 segments.
const KERNEL_BATCH: usize = 512;
/// Shorter waits poll, as a sleep would overshoot them.
const SPIN: Duration = Duration::from_micros(100);
/// How soon a wait notices that it is cancelled.
const CANCEL_POLL: Duration = Duration::from_millis(50);
const STALL: Duration = Duration::from_secs(30);
const STALL_AFTER_CANCEL: Duration = Duration::from_secs(1);

/// What a sender has done.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SendReport {
    /// What sent the packets: `mlx5`, `verbs`, `xdp` or `socket`.
    pub backend: String,
    /// Packets given to the card, repeats included, less those that turned out to have failed.
    pub sent: u64,
    /// Their payloads' bytes.
    pub payload_bytes: u64,
    /// Packets that are not known to have been sent, because the card or the link failed. Their
    /// keys are used up, so a receiver sees a gap.
    pub failed: u64,
    /// Packets left out by [`Faults`](crate::Faults).
    pub dropped: u64,
    /// Packets sent after a later one by [`Faults`](crate::Faults).
    pub reordered: u64,
    /// Packets sent twice by [`Faults`](crate::Faults).
    pub duplicated: u64,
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

/// Cuts buffers into payloads, and sends each behind a header whose key rises from 0.
///
/// Dropping it waits for the packets in flight; [`flush`](Self::flush) also tells of errors.
///
/// # Errors
///
/// Packets that fail are counted in [`SendReport::failed`], and the next `send` or `flush` to end
/// gives their cause. After [`Reset`](crate::ErrorKind::Reset) that call has still done all its work, and the
/// sender carries on. After [`LinkDown`](crate::ErrorKind::LinkDown) it does once the link is up.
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
/// sender.flush()?;
/// # Ok::<(), rawlane::Error>(())
/// ```
pub struct Sender {
    stream: SendStream,
    plan: Plan,
    /// Two fit the window, so that the card has one while the other is reported.
    batch: usize,
    next_key: u64,
    /// For the pacer's clock.
    start: Instant,
    /// The rest of this buffer cannot be sent.
    is_halted: bool,
    report: SendReport,
}

/// What the builder has worked out.
pub(super) struct Plan {
    pub device: Adapter,
    pub framing: Framing,
    pub header_len: usize,
    pub payload_len: usize,
    pub keys: Option<KeyWriter>,
    pub pacer: Option<Pacer>,
    pub backpressure: Option<LocalBackpressure>,
    /// The most packets in flight.
    pub window: usize,
    /// Whether the kernel sends them, which it does only during our calls.
    pub is_in_kernel: bool,
    pub reason: Option<String>,
    pub warning: Option<String>,
    /// How long the card's own pacing holds one packet up.
    pub packet_time: Duration,
    pub dice: Option<Dice>,
    pub cancel: Option<Arc<AtomicBool>>,
}

impl Sender {
    /// Begins setting up a sender.
    pub fn builder() -> SenderBuilder {
        SenderBuilder::default()
    }

    pub(super) fn new(stream: SendStream, plan: Plan) -> Self {
        let datagram_len = plan.header_len + plan.payload_len;
        let batch = if plan.is_in_kernel {
            KERNEL_BATCH
        } else {
            BATCH
        };
        let mut sender = Self {
            stream,
            batch: batch.min(plan.window.div_ceil(2)),
            next_key: 0,
            start: Instant::now(),
            is_halted: false,
            report: SendReport {
                backend: plan.device.backend().name().into(),
                warnings: plan.warning.iter().cloned().collect(),
                ..SendReport::default()
            },
            plan,
        };
        sender.note_length(datagram_len);
        sender
    }

    /// Only a socket gets this far with a datagram that is too long for the link.
    fn note_length(&mut self, datagram_len: usize) {
        let device = &self.plan.device;
        let most = device.max_datagram(self.plan.framing.ipv6);
        let has_warned = self.report.warnings.len() > usize::from(self.plan.warning.is_some());
        if datagram_len > most && !has_warned {
            self.report.warnings.push(format!(
                "{datagram_len} bytes of header and payload go as IP fragments, as {}'s MTU of {} \
                 allows {most}; that is slow, and a card cannot receive them: raise the MTU, or use \
                 a smaller --payload-len",
                device.interface(),
                device.mtu()
            ));
        }
    }

    /// Where [`Backend::Auto`](crate::Backend::Auto) picked the back end: why not a faster one.
    pub fn backend_reason(&self) -> Option<&str> {
        self.plan.reason.as_deref()
    }

    /// The length that [`send`](Self::send) cuts payloads to.
    pub fn payload_len(&self) -> usize {
        self.plan.payload_len
    }

    /// The network interface that packets leave through.
    pub fn interface(&self) -> &str {
        self.plan.device.interface()
    }

    /// One of the sender's four buffers of about 1 MiB. Waits while all are in flight.
    pub fn buffer(&mut self) -> Result<SendBuffer> {
        let mut free = self.stream.take_buffer();
        while free.is_none() && self.stream.account().in_flight() > 0 {
            self.wait_for_progress()?;
            free = self.stream.take_buffer();
        }
        free.map(SendBuffer).ok_or_else(|| {
            Error::invalid(format!(
                "all {BUFFERS} of the sender's buffers are held; send or drop one first"
            ))
        })
    }

    /// Sends the buffer's first `len` bytes. The last payload may be short.
    pub fn send(&mut self, buffer: SendBuffer, len: usize) -> Result<()> {
        let full = self.plan.payload_len;
        self.send_from(buffer, len, |sender| {
            if sender.plan.dice.is_some() {
                let starts = (0..len).step_by(full);
                return sender.post_each(starts.map(|start| full.min(len - start)));
            }
            let rest = len % full;
            sender.post_next(0..full, len / full);
            sender.post_next(len - rest..len, usize::from(rest > 0));
        })
    }

    /// Sends payloads of these lengths, which lie back to back from the buffer's start.
    pub fn send_packets(&mut self, buffer: SendBuffer, lengths: &[usize]) -> Result<()> {
        let longest = lengths.iter().copied().max().unwrap_or(0);
        let datagram_len = longest.saturating_add(self.plan.header_len);
        (self.plan.device).check_fits(self.plan.framing, datagram_len)?;
        self.note_length(datagram_len);
        let len = lengths.iter().sum();
        self.send_from(buffer, len, |sender| {
            sender.post_each(lengths.iter().copied())
        })
    }

    /// Waits until the card is done with everything.
    pub fn flush(&mut self) -> Result<()> {
        while self.stream.account().in_flight() > 0 {
            self.wait_for_progress()?;
        }
        self.stream.take_error()
    }

    /// The account so far.
    pub fn report(&self) -> &SendReport {
        &self.report
    }

    #[inline]
    fn send_from(
        &mut self,
        buffer: SendBuffer,
        len: usize,
        post: impl FnOnce(&mut Self),
    ) -> Result<()> {
        if len > buffer.len() {
            return Err(Error::invalid(format!(
                "cannot send {len} bytes from a buffer of {}; use another buffer for the rest",
                buffer.len()
            )));
        }
        self.stream.open(buffer.0)?;
        self.is_halted = false;
        self.reap();
        post(self);
        self.stream.close();
        if self.plan.is_in_kernel {
            return self.flush();
        }
        self.stream.take_error()
    }

    /// Posts packets of the given lengths one by one, with their faults.
    fn post_each(&mut self, lengths: impl Iterator<Item = usize>) {
        let mut delayed = None;
        let mut end = 0;
        for len in lengths {
            let payload = end..end + len;
            end = payload.end;
            let Some(fate) = self.plan.dice.as_mut().map(Dice::roll) else {
                self.post_next(payload, 1);
                continue;
            };
            if self.is_cancelled() {
                break;
            }
            let packet = (payload, self.next_key, fate.repeated);
            self.next_key = self.next_key.wrapping_add(1);
            if fate.dropped {
                self.report.dropped += 1;
            } else if fate.delayed && delayed.is_none() {
                delayed = Some(packet);
            } else {
                self.post_faulty(packet);
                if let Some(overtaken) = delayed.take() {
                    self.report.reordered += u64::from(self.post_faulty(overtaken));
                }
            }
        }
        if let Some(last) = delayed {
            self.post_faulty(last);
        }
    }

    /// Tells whether the packet was dealt with.
    fn post_faulty(&mut self, (payload, key, repeated): (Range<usize>, u64, bool)) -> bool {
        let went = self.post(payload.clone(), 1, key) == 1;
        if repeated {
            self.report.duplicated += self.post(payload, 1, key) as u64;
        }
        went
    }

    #[inline]
    fn post_next(&mut self, first: Range<usize>, count: usize) {
        let done = self.post(first, count, self.next_key);
        self.next_key = self.next_key.wrapping_add(done as u64);
    }

    /// Posts `count` packets from `first` and `key` on, or counts them as failed. Tells how many
    /// it dealt with: fewer if cancelled.
    fn post(&mut self, first: Range<usize>, count: usize, mut key: u64) -> usize {
        let len = first.len();
        let mut done = 0;
        while done < count && !self.is_cancelled() {
            if self.is_halted {
                self.report.failed += (count - done) as u64;
                return count;
            }
            match self.post_some(first.start + done * len, len, count - done, &mut key) {
                Ok(posted) => done += posted,
                Err(error) => {
                    self.is_halted = true;
                    self.stream.note(error);
                }
            }
        }
        done
    }

    /// Posts as many of `most` packets as may go now. If none, it has waited a little.
    #[inline]
    fn post_some(&mut self, start: usize, len: usize, most: usize, key: &mut u64) -> Result<usize> {
        let batch = self.batch;
        let mut count = most.min(batch - self.stream.account().unrung());
        if self.stream.account().in_flight() + count > self.plan.window {
            return self.wait_for_progress().map(|()| 0);
        }
        if self.plan.pacer.is_some() {
            count = self.pace(count, len)?;
        } else if self.plan.backpressure.is_some() {
            count = self.wait_for_receiver(count, self.plan.header_len + len)?;
        }
        let keys = &self.plan.keys;
        self.stream
            .post(start..start + len, count, |headers, stride| {
                if let Some(keys) = keys {
                    *key = keys.write(headers, stride, *key);
                }
            })?;
        self.report.sent += count as u64;
        self.report.payload_bytes += (count * len) as u64;
        if self.stream.account().unrung() == batch {
            self.stream.ring_doorbell();
        }
        Ok(count)
    }

    /// How many of `most` packets are due. If none, it has waited a little.
    fn pace(&mut self, most: usize, payload_len: usize) -> Result<usize> {
        let now = self.start.elapsed();
        let due =
            (self.plan.pacer.as_mut()).map_or(Ok(most), |pacer| pacer.take(now, most, payload_len));
        due.or_else(|wait| {
            self.stream.ring_doorbell();
            match wait.checked_sub(SPIN) {
                Some(sleep) => thread::sleep(sleep.min(CANCEL_POLL)),
                None => thread::yield_now(),
            }
            // A slow stream would otherwise learn of a failure only when its window is full.
            self.reap();
            self.stream.queue().check_ready().map(|()| 0)
        })
    }

    /// How many of `most` packets a receiver on this host has room for. If none, it has waited a
    /// little.
    #[inline(never)]
    fn wait_for_receiver(&mut self, most: usize, datagram_len: usize) -> Result<usize> {
        let Some(backpressure) = &mut self.plan.backpressure else {
            return Ok(most);
        };
        let count = backpressure.take(most, datagram_len);
        if count > 0 {
            // Nothing to wait for.
        } else if self.stream.account().in_flight() > 0 {
            self.wait_for_progress()?;
        } else if !backpressure.renew(datagram_len) {
            thread::sleep(SPIN);
        }
        Ok(count)
    }

    #[inline]
    fn reap(&mut self) {
        if let Some(failed) = self.stream.reap() {
            self.count_failed(failed);
        }
    }

    fn count_failed(&mut self, failed: FailedSends) {
        self.report.sent -= failed.packets;
        self.report.payload_bytes -= failed.payload_bytes;
        self.report.failed += failed.packets;
    }

    #[inline]
    fn is_cancelled(&self) -> bool {
        let cancel = self.plan.cancel.as_deref();
        cancel.is_some_and(|cancel| cancel.load(Ordering::Relaxed))
    }

    /// Waits until some packets in flight are completed. If none is for too long, all fail.
    fn wait_for_progress(&mut self) -> Result<()> {
        self.stream.ring_doorbell();
        let before = self.stream.account().in_flight();
        let mut start = None;
        loop {
            self.reap();
            if self.stream.account().in_flight() < before {
                return Ok(());
            }
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            let patience = if self.is_cancelled() {
                STALL_AFTER_CANCEL
            } else {
                STALL
            };
            if waited >= patience + self.plan.packet_time {
                let error = Error::device(format!(
                    "the card has sent nothing for {} s, with {before} packets waiting; check the \
                     link of {}, and whether a receiver is pausing it",
                    waited.as_secs(),
                    self.interface()
                ));
                let failed = self.stream.abandon(error.clone());
                self.count_failed(failed);
                return Err(error);
            } else if waited < SPIN {
                hint::spin_loop();
            } else {
                self.stream.sleep(CANCEL_POLL)?;
            }
        }
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        // Whoever wants to know of an error calls `flush` first.
        let _ = self.flush();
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
