//! Receiving datagrams.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use super::Batch;
use crate::device::Device;
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::frames::{self, Filter};
use crate::memory::{Slices, Summary};
use crate::queue::{
    Counts, FrameCheck, KeySetup, Lane, Lanes, Level, MAX_BATCH, Queue, Rule, UsualFrame,
};
use crate::spelling::all_spelled;

/// How long a call with a short time-out goes on through frames that are all malformed.
const FLOOD_PATIENCE: Duration = Duration::from_millis(10);

/// Receives UDP for any number of addresses and groups, each on a [`Lane`] with its own queue.
///
/// It starts no thread. Datagrams keep their order within a lane, but not between lanes. A
/// card does not reassemble IP fragments.
///
/// ```no_run
/// use std::time::Duration;
/// use rawlane::datagrams::Receiver;
///
/// let device = rawlane::Device::open("eth2", rawlane::Backend::Auto)?;
/// let mut receiver = Receiver::builder(&device).build()?;
/// receiver.join("udp://239.1.2.3:5000".parse()?)?;
/// while let Some(batch) = receiver.recv_timeout(Duration::from_secs(1))? {
///     for datagram in batch.iter() {
///         println!("{} bytes from {}", datagram.payload().len(), datagram.source());
///     }
/// }
/// # Ok::<(), rawlane::Error>(())
/// ```
pub struct Receiver {
    lanes: Box<dyn Lanes>,
    vlan: Option<u16>,
    /// By the lane's place, each with what its last run of datagrams was like.
    checks: Vec<(FrameCheck, UsualFrame)>,
    payloads: Slices,
    malformed: u64,
}

impl Receiver {
    /// Begins setting up a receiver on `device`.
    pub fn builder(device: &Device) -> ReceiverBuilder {
        let mut frames = frames::Receiver::builder(device);
        frames.level = Level::Datagrams;
        ReceiverBuilder { frames, vlan: None }
    }

    fn new(frames: frames::Receiver, vlan: Option<u16>) -> Self {
        Self {
            lanes: frames.0,
            vlan,
            checks: Vec::new(),
            payloads: Slices::new(MAX_BATCH),
            malformed: 0,
        }
    }

    /// Starts receiving what is sent to `endpoint`: an address of this host, a group, or one
    /// sender's packets to a group. The lane is ready for traffic when this returns.
    pub fn join(&mut self, endpoint: Endpoint) -> Result<Lane> {
        let check = self.check(endpoint)?;
        let lane = self.lanes.join(&check.0.rules)?;
        let place = lane.place as usize;
        self.checks
            .resize(self.checks.len().max(place + 1), check.clone());
        self.checks[place] = check;
        Ok(lane)
    }

    fn check(&self, endpoint: Endpoint) -> Result<(FrameCheck, UsualFrame)> {
        if endpoint.is_ethernet() {
            return Err(Error::invalid(format!(
                "{endpoint} has no UDP datagrams; receive it as frames or as blocks"
            )));
        }
        let check = FrameCheck {
            takes_unfinished: self.lanes.takes_unfinished_checksums(),
            ..FrameCheck::new(self.lanes.link(), endpoint.into(), self.vlan)?
        };
        let usual = UsualFrame::new(check.framing, 0);
        Ok((check, usual))
    }

    /// Ends a lane, and leaves its group. Its waiting datagrams are counted as
    /// [`purged`](Counts::purged); those of other lanes, and held ones, are not touched.
    pub fn leave(&mut self, lane: Lane) -> Result<()> {
        self.lanes.leave(lane)
    }

    /// Waits for datagrams, or gives `None` after `timeout`. A time-out of zero only polls.
    ///
    /// # Errors
    ///
    /// After [`ErrorKind::Reset`](crate::ErrorKind::Reset), datagrams may have been lost but the
    /// receiver works again.
    #[inline]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Batch<'_>>> {
        let mut start = None;
        while let Some((lane, frames)) = self.lanes.poll_until(&mut start, timeout)? {
            let (_, usual) = &self.checks[lane.place as usize];
            if usual.matches(frames.rest(), frames.records()[0].summary) || self.has_a_datagram() {
                return Ok(self.sift());
            }
            if start.get_or_insert_with(Instant::now).elapsed() > timeout.max(FLOOD_PATIENCE) {
                break;
            }
        }
        Ok(None)
    }

    /// Counts the batch as malformed if it has none.
    #[inline(never)]
    fn has_a_datagram(&mut self) -> bool {
        let Some((lane, frames)) = self.lanes.batch() else {
            return false;
        };
        let (check, _) = &self.checks[lane.place as usize];
        let is_sound =
            |(frame, summary): (_, Summary)| check.payload(frame, summary.is_sound_udp()).is_ok();
        let has_one = !self.lanes.senders().is_empty() || frames.iter_from(0).any(is_sound);
        if !has_one {
            self.malformed += frames.records().len() as u64;
        }
        has_one
    }

    /// Finds the payloads of the batch's frames.
    #[inline(always)]
    fn sift(&mut self) -> Option<Batch<'_>> {
        let ((lane, frames), senders) = (self.lanes.batch()?, self.lanes.senders());
        let (check, usual) = &mut self.checks[lane.place as usize];
        let (len, mut list) = (frames.records().len(), self.payloads.list());
        if senders.is_empty() {
            let mut skipped = 0;
            while check
                .list(usual, (&frames, list.len() + skipped), &mut list)
                .is_err()
            {
                skipped += 1;
            }
            self.malformed += skipped as u64;
        } else {
            list.extend(len, |index| Some(frames.one(index).rest()));
        }
        let payloads = list.finish();
        Some(Batch {
            lane,
            frames,
            payloads,
            senders,
        })
    }

    /// As [`frames::Receiver::arm`].
    pub fn arm(&mut self) -> Result<bool> {
        self.lanes.arm()
    }

    /// The account so far. [`Device::host_drops`] counts what found no buffer.
    pub fn counts(&self) -> Counts {
        let frames = self.lanes.counts();
        Counts {
            delivered: frames.delivered - self.malformed,
            malformed: self.malformed,
            ..frames
        }
    }

    /// Trouble that the counts do not show. Look once after joining: a socket's buffer may be
    /// smaller than was asked for.
    pub fn warnings(&self) -> Vec<String> {
        all_spelled(self.lanes.warnings())
    }
}

impl AsFd for Receiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.lanes.as_fd()
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver")
            .field("interface", &self.lanes.link().interface())
            .field("counts", &self.counts())
            .finish_non_exhaustive()
    }
}

/// The options of a [`Receiver`]. [`frames::ReceiverBuilder`] explains those that it shares.
#[derive(Debug, Clone)]
#[must_use]
pub struct ReceiverBuilder {
    frames: frames::ReceiverBuilder,
    vlan: Option<u16>,
}

impl ReceiverBuilder {
    /// Takes only datagrams with this VLAN tag. By default the interface's, if it has one.
    pub fn vlan(mut self, id: u16) -> Self {
        self.vlan = Some(id);
        self
    }

    fn map(self, change: impl FnOnce(frames::ReceiverBuilder) -> frames::ReceiverBuilder) -> Self {
        Self {
            frames: change(self.frames),
            ..self
        }
    }

    /// The kind of queue. The striding one takes far more short datagrams in the same memory.
    pub fn queue(self, queue: Queue) -> Self {
        self.map(|frames| frames.queue(queue))
    }

    /// How [`Queue::Interleaved`] sets up its key.
    pub fn key_setup(self, setup: KeySetup) -> Self {
        self.map(|frames| frames.key_setup(setup))
    }

    /// How many of the longest datagrams a lane can take while the receiver is not called.
    pub fn ring(self, datagrams: usize) -> Self {
        self.map(|frames| frames.ring(datagrams))
    }

    /// The bytes to ask for as each socket's buffer, which stands in for the ring there: up to
    /// 1 GiB. By default 32 MiB.
    pub fn socket_buffer(mut self, bytes: usize) -> Self {
        self.frames.options.socket.buffer = bytes;
        self
    }

    /// Has a socket take each datagram by itself. That is slower, but its drops are then counted
    /// exactly without any privilege.
    pub fn without_gro(mut self) -> Self {
        self.frames.options.socket.gro = false;
        self
    }

    /// Has the card or the kernel stamp each datagram with the time.
    pub fn timestamps(self, wanted: bool) -> Self {
        self.map(|frames| frames.timestamps(wanted))
    }

    /// Lets up to `lanes` lanes share one completion queue.
    pub fn share_completions(self, lanes: usize) -> Self {
        self.map(|frames| frames.share_completions(lanes))
    }

    /// Uses completions of 128 bytes.
    pub fn wide_completions(self) -> Self {
        self.map(frames::ReceiverBuilder::wide_completions)
    }

    /// A receiver with no lanes yet.
    pub fn build(self) -> Result<Receiver> {
        Ok(Receiver::new(self.frames.build()?, self.vlan))
    }

    /// Up to 64 receivers, over which what is sent to `endpoint` is spread, by sender.
    pub fn spread(self, endpoint: Endpoint, receivers: usize) -> Result<Vec<Receiver>> {
        let filter = Filter(Rule::of(endpoint, self.vlan));
        let finish = |frames| {
            let mut receiver = Receiver::new(frames, self.vlan);
            receiver.checks.push(receiver.check(endpoint)?);
            Ok(receiver)
        };
        self.frames
            .spread(filter, receivers)?
            .into_iter()
            .map(finish)
            .collect()
    }
}
