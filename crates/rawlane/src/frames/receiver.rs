//! Receiving frames.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use super::{Batch, Filter};
use crate::device::Device;
use crate::error::Result;
use crate::memory::Pattern;
use crate::queue::{Counts, KeySetup, Lane, LaneOptions, Lanes, Level, Queue};
use crate::spelling::all_spelled;

/// Receives the frames of any number of filters, each on a [`Lane`] with its own queue.
///
/// It starts no thread. Frames keep their order within a lane, but not between lanes.
///
/// ```no_run
/// use std::time::Duration;
/// use rawlane::frames::{Filter, Receiver};
///
/// let device = rawlane::Device::open("eth2", rawlane::Backend::Auto)?;
/// let mut receiver = Receiver::builder(&device).build()?;
/// receiver.join(Filter::ether_type(0x88b5))?;
/// while let Some(batch) = receiver.recv_timeout(Duration::from_secs(1))? {
///     batch.iter().for_each(|frame| println!("{} bytes", frame.bytes().len()));
/// }
/// # Ok::<(), rawlane::Error>(())
/// ```
pub struct Receiver(pub(crate) Box<dyn Lanes>);

impl Receiver {
    /// Begins setting up a receiver on `device`.
    pub fn builder(device: &Device) -> ReceiverBuilder {
        ReceiverBuilder {
            device: device.clone(),
            options: LaneOptions::default(),
            level: Level::Frames,
        }
    }

    /// Starts receiving what `filter` picks. The lane is ready for traffic when this returns.
    pub fn join(&mut self, filter: Filter) -> Result<Lane> {
        filter.check()?;
        self.0.join(&[filter.0.on(self.0.link())?])
    }

    /// Ends a lane. Its waiting frames are counted as [`purged`](Counts::purged); those of other
    /// lanes, and held ones, are not touched.
    pub fn leave(&mut self, lane: Lane) -> Result<()> {
        self.0.leave(lane)
    }

    /// As [`leave`](Self::leave), but the lane then goes on with the frames that come next.
    pub fn reset(&mut self, lane: Lane) -> Result<()> {
        self.0.reset(lane)
    }

    /// The lanes that have not been left.
    pub fn lanes(&self) -> impl Iterator<Item = Lane> {
        self.0.lanes().into_iter()
    }

    /// Changes the [pattern](ReceiverBuilder::pattern), which resets every lane. A pattern that is
    /// refused changes nothing.
    pub fn set_pattern(&mut self, pattern: Pattern) -> Result<()> {
        self.0.set_pattern(pattern)
    }

    /// Waits for frames, or gives `None` after `timeout`. A time-out of zero polls once.
    ///
    /// # Errors
    ///
    /// After [`ErrorKind::Reset`](crate::ErrorKind::Reset), frames may have been lost but the
    /// receiver works again.
    #[inline]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Batch<'_>>> {
        let batch = self.0.poll_until(&mut None, timeout)?;
        Ok(batch.map(|(lane, frames)| Batch { lane, frames }))
    }

    /// For epoll and async runtimes: makes the receiver's [descriptor](AsFd) readable at the next
    /// frame or error. `false` means that one is waiting already.
    ///
    /// Receive until there is nothing, call this, and sleep on the descriptor if it says `true`.
    /// After a change to the lanes, call it again.
    pub fn arm(&mut self) -> Result<bool> {
        self.0.arm()
    }

    /// The account so far. [`Device::host_drops`] counts what found no buffer.
    pub fn counts(&self) -> Counts {
        self.0.counts()
    }

    /// Trouble that the counts do not show, such as a smaller ring than was asked for.
    pub fn warnings(&self) -> Vec<String> {
        all_spelled(self.0.warnings())
    }
}

impl AsFd for Receiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver")
            .field("interface", &self.0.link().interface())
            .field("counts", &self.counts())
            .finish_non_exhaustive()
    }
}

/// The options of a [`Receiver`], which hold for each of its lanes.
#[derive(Debug, Clone)]
#[must_use]
pub struct ReceiverBuilder {
    device: Device,
    pub(crate) options: LaneOptions,
    pub(crate) level: Level,
}

impl ReceiverBuilder {
    /// The kind of a card's queue. XDP has only one, and does not look at this.
    pub fn queue(mut self, queue: Queue) -> Self {
        self.options.queue = queue;
        self
    }

    /// How an interleaved key is set up.
    pub fn key_setup(mut self, setup: KeySetup) -> Self {
        self.options.key_setup = setup;
        self
    }

    /// How many of the longest frames a lane can take while the receiver is not called: from 2 to
    /// 32,768, rounded up to a power of two of at least 4. By default 512.
    ///
    /// Up to 32 of them, or one striding descriptor, may be waiting to be posted again.
    pub fn ring(mut self, frames: usize) -> Self {
        self.options.ring = frames;
        self
    }

    /// The longest frame to make room for. By default what the MTU allows. Longer ones are counted
    /// as [`too_long`](Counts::too_long).
    pub fn max_frame_len(mut self, len: usize) -> Self {
        self.options.max_frame_len = Some(len);
        self
    }

    /// Has the card deal the start of each frame out to arrays, such as headers and payloads.
    ///
    /// The plain queue uses a scatter entry for each piece, and copies if the card has too few:
    /// a ConnectX has about 30. The other two use an interleaved key; the striding one then takes
    /// frames of at most 8,192 bytes.
    pub fn pattern(mut self, pattern: Pattern) -> Self {
        self.options.pattern = pattern;
        self
    }

    /// Has the card stamp each frame with the time on its own clock. That is wall-clock time if PTP
    /// or `phc2sys` keeps it so.
    pub fn timestamps(mut self, wanted: bool) -> Self {
        self.options.timestamps = wanted;
        self
    }

    /// Lets up to `lanes` lanes share one completion queue, so that a poll costs the same however
    /// many there are. Frames come in the order in which the card completes them.
    ///
    /// On the mlx5 back end this rests on a DevX query that no card has confirmed.
    pub fn share_completions(mut self, lanes: usize) -> Self {
        self.options.sharing_lanes = Some(lanes);
        self
    }

    /// Uses completions of 128 bytes, not 64, on the mlx5 back end. They suit CPUs whose cache lines
    /// are that long.
    pub fn wide_completions(mut self) -> Self {
        self.options.wide_completions = true;
        self
    }

    /// A receiver with no lanes yet.
    pub fn build(self) -> Result<Receiver> {
        self.device.0.lanes(&self.options, self.level).map(Receiver)
    }

    /// Up to 64 receivers, one for each thread, over which the card spreads a UDP filter's packets
    /// by a hash of their addresses and ports. One sender's packets all go to the same receiver.
    ///
    /// The share of a receiver that has been dropped is discarded, and not counted.
    pub fn spread(self, filter: Filter, receivers: usize) -> Result<Vec<Receiver>> {
        let rule = filter.0.on(&self.device.0)?;
        let all = self
            .device
            .0
            .spread((&self.options, self.level), rule, receivers)?;
        Ok(all.into_iter().map(Receiver).collect())
    }
}
