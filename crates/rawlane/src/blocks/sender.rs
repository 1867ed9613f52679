//! Sending buffers as a sequenced stream.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, hint, thread};

use serde::Serialize;

use super::faults::Dice;
use super::pace::Pacer;
use crate::backend::mlx5::{self, SendQueue};
use crate::layout::{KeyWriter, MAX_DATAGRAM};
use crate::memory::{Buffer, Pool};
use crate::wire::UDP4_HEADER_LEN;
use crate::{Backend, Endpoint, Error, Faults, Layout, Rate, Result};

const DEFAULT_PAYLOAD_LEN: usize = 1024;
/// With the rings, these fit in the usual 8 MiB of locked memory.
const BUFFERS: usize = 4;
const BUFFER_BYTES: usize = 1 << 20;
/// Packets to a doorbell and a completion.
const BATCH: usize = 32;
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
    /// What sent the packets: `mlx5`.
    pub backend: String,
    /// Packets given to the card, repeats included.
    pub sent: u64,
    /// Their payloads' bytes.
    pub payload_bytes: u64,
    /// Packets left out by [`Faults`].
    pub dropped: u64,
    /// Packets sent after a later one by [`Faults`].
    pub reordered: u64,
    /// Packets sent twice by [`Faults`].
    pub duplicated: u64,
}

/// Memory to fill and send. The card reads it where it is, so sending takes it away.
///
/// It holds a whole number of payloads, and what it held before. Dropping it gives it back unsent.
#[derive(Debug)]
pub struct SendBuffer(Buffer);

impl Deref for SendBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl DerefMut for SendBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0.bytes_mut()
    }
}

/// Cuts buffers into payloads, and sends each behind a header whose key rises from 0.
///
/// Dropping it waits for the packets in flight; [`flush`](Self::flush) also tells of errors.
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
    queue: SendQueue,
    pool: Pool,
    payload_len: usize,
    keys: Option<KeyWriter>,
    next_key: u64,
    pacer: Option<(Pacer, Instant)>,
    dice: Option<Dice>,
    cancel: Option<Arc<AtomicBool>>,
    /// Posted since the last doorbell.
    unannounced: usize,
    /// The card stopped answering, so that dropping need not wait for it again.
    has_stalled: bool,
    report: SendReport,
}

impl Sender {
    /// Begins setting up a sender.
    pub fn builder() -> SenderBuilder {
        SenderBuilder::default()
    }

    /// The length that [`send`](Self::send) cuts payloads to.
    pub fn payload_len(&self) -> usize {
        self.payload_len
    }

    /// The network interface that packets leave through.
    pub fn interface(&self) -> &str {
        self.queue.interface()
    }

    /// One of the sender's four buffers of about 1 MiB. Waits while all are in flight.
    pub fn buffer(&mut self) -> Result<SendBuffer> {
        let mut free = self.pool.take();
        while free.is_none() && self.queue.in_flight() > 0 {
            self.wait_for_progress()?;
            free = self.pool.take();
        }
        free.map(SendBuffer).ok_or_else(|| {
            Error::invalid(format!(
                "all {BUFFERS} of the sender's buffers are held; send or drop one first"
            ))
        })
    }

    /// Sends the buffer's first `len` bytes. The last payload may be short.
    pub fn send(&mut self, buffer: SendBuffer, len: usize) -> Result<()> {
        let full = self.payload_len;
        self.send_from(buffer, len, |sender| {
            if sender.dice.is_some() {
                let starts = (0..len).step_by(full);
                return sender.post_each(starts.map(|start| full.min(len - start)));
            }
            let rest = len % full;
            sender.post_next(0..full, len / full)?;
            sender.post_next(len - rest..len, usize::from(rest > 0))
        })
    }

    /// Sends payloads of these lengths, which lie back to back from the buffer's start.
    pub fn send_packets(&mut self, buffer: SendBuffer, lengths: &[usize]) -> Result<()> {
        self.queue
            .check_fits(lengths.iter().copied().max().unwrap_or(0))?;
        let len = lengths.iter().sum();
        self.send_from(buffer, len, |sender| {
            sender.post_each(lengths.iter().copied())
        })
    }

    /// Waits until the card has sent everything.
    pub fn flush(&mut self) -> Result<()> {
        while self.queue.in_flight() > 0 {
            self.wait_for_progress()?;
        }
        Ok(())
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
        post: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if len > buffer.len() {
            return Err(Error::invalid(format!(
                "cannot send {len} bytes from a buffer of {}; use another buffer for the rest",
                buffer.len()
            )));
        }
        self.queue.begin(buffer.0)?;
        let posted = post(self);
        self.announce();
        self.queue.end();
        posted
    }

    /// Posts packets of the given lengths one by one, with their faults.
    fn post_each(&mut self, lengths: impl Iterator<Item = usize>) -> Result<()> {
        let mut delayed = None;
        let mut end = 0;
        for len in lengths {
            let payload = end..end + len;
            end = payload.end;
            let Some(fate) = self.dice.as_mut().map(Dice::roll) else {
                self.post_next(payload, 1)?;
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
                self.post_faulty(packet)?;
                if let Some(overtaken) = delayed.take() {
                    self.report.reordered += u64::from(self.post_faulty(overtaken)?);
                }
            }
        }
        delayed.map_or(Ok(()), |last| self.post_faulty(last).map(drop))
    }

    /// Tells whether the packet went.
    fn post_faulty(&mut self, (payload, key, repeated): (Range<usize>, u64, bool)) -> Result<bool> {
        let went = self.post(payload.clone(), 1, key)? == 1;
        if repeated {
            self.report.duplicated += self.post(payload, 1, key)? as u64;
        }
        Ok(went)
    }

    #[inline]
    fn post_next(&mut self, first: Range<usize>, count: usize) -> Result<()> {
        let posted = self.post(first, count, self.next_key)?;
        self.next_key = self.next_key.wrapping_add(posted as u64);
        Ok(())
    }

    /// Posts `count` packets from `first` and `key` on, and tells how many: fewer if cancelled.
    fn post(&mut self, first: Range<usize>, count: usize, mut key: u64) -> Result<usize> {
        let len = first.len();
        let mut done = 0;
        while done < count && !self.is_cancelled() {
            let now = self.admit(count - done, len)?;
            let start = first.start + done * len;
            self.queue.post(start..start + len, now, |headers, stride| {
                if let Some(keys) = &self.keys {
                    key = keys.write(headers, stride, key);
                }
            });
            done += now;
            self.report.sent += now as u64;
            self.report.payload_bytes += (now * len) as u64;
            self.unannounced += now;
            if self.unannounced == BATCH {
                self.announce();
            }
        }
        Ok(done)
    }

    /// How many of `most` packets may be posted now. If none, it has waited a little.
    #[inline]
    fn admit(&mut self, most: usize, payload_len: usize) -> Result<usize> {
        self.queue.reap()?;
        let most = most.min(BATCH - self.unannounced);
        if self.queue.room() < most {
            self.wait_for_progress()?;
            return Ok(0);
        }
        let Some((pacer, start)) = &mut self.pacer else {
            return Ok(most);
        };
        pacer
            .take(start.elapsed(), most, payload_len)
            .or_else(|wait| {
                self.announce();
                match wait.checked_sub(SPIN) {
                    Some(sleep) => thread::sleep(sleep.min(CANCEL_POLL)),
                    None => thread::yield_now(),
                }
                Ok(0)
            })
    }

    #[inline]
    fn announce(&mut self) {
        self.queue.announce();
        self.unannounced = 0;
    }

    #[inline]
    fn is_cancelled(&self) -> bool {
        let cancel = self.cancel.as_deref();
        cancel.is_some_and(|cancel| cancel.load(Ordering::Relaxed))
    }

    /// Waits until some packets in flight have completed.
    fn wait_for_progress(&mut self) -> Result<()> {
        self.announce();
        let before = self.queue.in_flight();
        let mut start = None;
        loop {
            self.queue.reap()?;
            self.has_stalled = self.queue.in_flight() == before;
            if !self.has_stalled {
                return Ok(());
            }
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            let patience = if self.is_cancelled() {
                STALL_AFTER_CANCEL
            } else {
                STALL
            };
            if waited >= patience {
                return Err(Error::device(format!(
                    "the card has sent nothing for {} s, with {before} packets waiting; check the \
                     link of {}, and whether a receiver is pausing it",
                    waited.as_secs(),
                    self.interface()
                )));
            } else if waited < SPIN {
                hint::spin_loop();
            } else {
                self.queue.wait(CANCEL_POLL)?;
            }
        }
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if !self.has_stalled {
            // Whoever wants to know of an error calls `flush` first.
            let _ = self.flush();
        }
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

/// The options of a [`Sender`].
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct SenderBuilder {
    layout: Option<Layout>,
    backend: Backend,
    interface: Option<String>,
    rate: Option<Rate>,
    ttl: Option<u8>,
    faults: Option<Faults>,
    cancel: Option<Arc<AtomicBool>>,
}

impl SenderBuilder {
    /// The header to put before each payload. Without one, payloads go as they are.
    pub fn layout(mut self, layout: Layout) -> Self {
        self.layout = Some(layout);
        self
    }

    /// The interface to send through. By default, the route's.
    pub fn interface(mut self, name: &str) -> Self {
        self.interface = Some(name.into());
        self
    }

    /// How to send.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = backend;
        self
    }

    /// How fast to send. By default, as fast as the card takes packets.
    pub fn rate(mut self, rate: Rate) -> Self {
        self.rate = Some(rate);
        self
    }

    /// The IP time to live. By default 64, or 1 to a group, as with a socket.
    pub fn ttl(mut self, ttl: u8) -> Self {
        self.ttl = Some(ttl);
        self
    }

    /// Faults to inject.
    pub fn faults(mut self, faults: Faults) -> Self {
        self.faults = Some(faults);
        self
    }

    /// Once this flag is set, sends return at once and leave the rest of their buffer unsent.
    pub fn cancel_on(mut self, flag: Arc<AtomicBool>) -> Self {
        self.cancel = Some(flag);
        self
    }

    /// Opens the card, and finds the destination's Ethernet address.
    pub fn connect(self, destination: Endpoint) -> Result<Sender> {
        if destination.sender().is_some() {
            return Err(Error::invalid(format!(
                "{destination} names a sender, which only a receiver can choose; send to udp://{}",
                destination.address()
            )));
        }
        let layout = self.layout.as_ref();
        layout.map(Layout::check).transpose()?;
        let keys = layout.map(|layout| KeyWriter::new(layout, UDP4_HEADER_LEN));
        let keys = keys.transpose()?;
        let header = layout.map(Layout::blank_header).unwrap_or_default();
        let payload_len = layout.and_then(|layout| layout.payload_len);
        let payload_len = payload_len.unwrap_or(DEFAULT_PAYLOAD_LEN);
        let pacer = self.rate.map(Pacer::new).transpose()?;
        let dice = self.faults.map(Dice::new).transpose()?.flatten();
        let is_group = destination.address().ip().is_multicast();
        let ttl = self.ttl.unwrap_or(if is_group { 1 } else { 64 });

        const { assert!(BUFFER_BYTES >= 2 * MAX_DATAGRAM) };
        let pool = Pool::new(BUFFERS, BUFFER_BYTES / payload_len * payload_len)?;
        let queue = match self.backend {
            Backend::Auto | Backend::Mlx5 | Backend::Verbs => {
                let interface = self.interface.as_deref();
                SendQueue::open(destination, interface, ttl, &header, pool.region())?
            }
        };
        queue.check_fits(payload_len)?;
        Ok(Sender {
            queue,
            pool,
            payload_len,
            keys,
            next_key: 0,
            pacer: pacer.map(|pacer| (pacer, Instant::now())),
            dice,
            cancel: self.cancel,
            unannounced: 0,
            has_stalled: false,
            report: SendReport {
                backend: mlx5::NAME.into(),
                ..SendReport::default()
            },
        })
    }
}
