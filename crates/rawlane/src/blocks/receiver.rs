//! Receiving a stream as blocks.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::descriptor::Descriptor;
use super::pump::Pumping;
use super::retransmissions::Retransmissions;
use super::share::Attached;
use super::stop::StopHandle;
use super::{Block, Messages, ReceiverBuilder};
use crate::error::{Error, Result};
use crate::format::Layout;
use crate::host::{Cores, Descriptors};
use crate::place::Report;
use crate::queue::{Peeked, XdpMode};
use crate::spelling::all_spelled;

/// Receives one sequenced stream, and delivers its payloads in key order.
///
/// Packets move only during [`recv`](Self::recv) and
/// [`recv_timeout`](Self::recv_timeout). For a fast stream, call those in a tight loop and hand the
/// blocks to another thread.
///
/// ```no_run
/// use rawlane::{Layout, Receiver};
///
/// let mut receiver = Receiver::builder(Layout::rtp())
///     .packets(1_000_000)
///     .listen("udp://239.1.2.3:5004".parse()?)?;
/// while let Some(block) = receiver.recv()? {
///     println!("{} bytes from key {}", block.payload().len(), block.first_key());
/// }
/// println!("{} packets lost", receiver.report().lost);
/// # Ok::<(), rawlane::Error>(())
/// ```
pub struct Receiver {
    pub(super) pump: Box<dyn Pumping>,
    live: Option<Live>,
    stop: StopHandle,
    /// `None` where the packets are placed by another process.
    resent: Option<Retransmissions>,
    /// Made when it is first asked for.
    descriptor: Option<Descriptor>,
}

pub(super) type Handles = (StopHandle, Option<Retransmissions>);

/// What [`Receiver::recv_within`] gives.
#[derive(Debug)]
#[allow(
    clippy::large_enum_variant,
    reason = "a box would be allocated for each block"
)]
pub enum Received {
    /// The next block.
    Block(Block),
    /// None was ready in time, and the stream goes on.
    TimedOut,
    /// The stream has ended, and every block has been delivered.
    Ended,
}

/// How a receiver came to take its packets from the network.
pub(super) struct Live {
    pub interface: String,
    pub reason: Option<String>,
    pub warning: Option<String>,
    pub xdp_mode: Option<XdpMode>,
    /// `None` if the calling thread receives.
    pub cores: Option<Arc<OnceLock<Cores>>>,
}

impl Receiver {
    pub(super) fn new((stop, resent): Handles, pump: Box<dyn Pumping>, live: Option<Live>) -> Self {
        Self {
            pump,
            live,
            stop,
            resent,
            descriptor: None,
        }
    }

    /// Begins setting up a receiver for a stream of this layout.
    pub fn builder(layout: Layout) -> ReceiverBuilder {
        ReceiverBuilder::new(layout)
    }

    /// Takes the blocks that another process's receiver [shares](ReceiverBuilder::share) as `name`,
    /// from now on and where they lie.
    ///
    /// The [report](Self::report) is that receiver's, of its whole stream. It is at most a quarter
    /// of a second old, and lists the first 1,024 gaps until the end. A consumer that falls behind a
    /// live stream misses blocks, which [`Report::missed_blocks`] counts. If that process dies, the
    /// stream ends with an error, and the blocks that have come stay as they are.
    pub fn attach(name: &str) -> Result<Self> {
        Self::attach_until(name, &StopHandle::default())
    }

    /// As [`attach`](Self::attach), with a handle of yours to stop it.
    #[doc(hidden)]
    pub fn attach_until(name: &str, stop: &StopHandle) -> Result<Self> {
        let pump = Box::new(Attached::to(name, stop.clone())?);
        Ok(Self::new((stop.clone(), None), pump, None))
    }

    /// Waits for the next block. `None` is the end of the stream.
    ///
    /// # Errors
    ///
    /// A failure of the card or the file ends the stream, and is returned after the blocks that
    /// came before it. A capture whose blocks are all held for ten seconds gives an error that
    /// ends nothing.
    pub fn recv(&mut self) -> Result<Option<Block>> {
        Ok(self.pump.recv(None)?.map(Block))
    }

    /// As [`recv`](Self::recv), but `None` may also mean that no block was ready in time;
    /// [`is_finished`](Self::is_finished) tells which. A time-out of zero polls without sleeping.
    /// A capture's read from a pipe is not cut short.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Block>> {
        Ok(self.pump.recv(Some(timeout))?.map(Block))
    }

    /// As [`recv_timeout`](Self::recv_timeout), and tells a time-out from the end.
    #[inline]
    pub fn recv_within(&mut self, timeout: Duration) -> Result<Received> {
        Ok(match self.pump.recv(Some(timeout))? {
            Some(block) => Received::Block(Block(block)),
            None if self.is_finished() => Received::Ended,
            None => Received::TimedOut,
        })
    }

    /// The quickest way to a feed: calls `handle` with the messages of its next packet, and tells
    /// whether there was one in time. Use it from the first call on, in place of blocks.
    ///
    /// On a card, `handle` gets a packet that is in order where the card has put it, and the packet
    /// is accounted for after that. The messages, their order and the report are those of blocks.
    ///
    /// ```no_run
    /// use std::time::Duration;
    /// use rawlane::{Format, Layout, Receiver};
    ///
    /// let mut feed = Receiver::builder(Layout::preset(Format::MoldUdp64))
    ///     .backup("udp://233.54.12.2:26477".parse()?, None)
    ///     .busy_poll(true)
    ///     .listen("udp://233.54.12.1:26477".parse()?)?;
    /// while !feed.is_finished() {
    ///     feed.recv_messages(Duration::MAX, |messages| println!("{}", messages.first_key))?;
    /// }
    /// # Ok::<(), rawlane::Error>(())
    /// ```
    #[inline]
    pub fn recv_messages(
        &mut self,
        timeout: Duration,
        mut handle: impl FnMut(&Messages<'_>),
    ) -> Result<bool> {
        Ok(
            matches!(self.pump.show_due(&mut handle), Peeked::Packet(()))
                || self.pump.recv_messages(timeout, &mut handle)?.is_some(),
        )
    }

    /// The descriptor for epoll or tokio, which stays the same. See [`arm`](Self::arm).
    pub fn descriptor(&mut self) -> Result<BorrowedFd<'_>> {
        Ok(Descriptor::as_fd(Self::made(&mut self.descriptor)?))
    }

    fn made(descriptor: &mut Option<Descriptor>) -> Result<&mut Descriptor> {
        match descriptor {
            Some(made) => Ok(made),
            None => Ok(descriptor.insert(Descriptor::new()?)),
        }
    }

    /// Readies the [`descriptor`](Self::descriptor) for a sleep, after a call with a time-out of
    /// zero has found nothing. It then becomes readable at the next packet, when a wait is over, and
    /// at a stop. `false` means that there is more to receive first.
    pub fn arm(&mut self) -> Result<bool> {
        let mut descriptors = Descriptors::new();
        let timeout = self.pump.arm(&mut descriptors)?;
        if !timeout.is_zero() {
            Self::made(&mut self.descriptor)?.watch(&descriptors, timeout)?;
        }
        Ok(!timeout.is_zero())
    }

    /// A handle that [stops](Self::stop) it from any thread.
    pub fn stop_handle(&self) -> StopHandle {
        self.stop.clone()
    }

    /// A handle that feeds in packets from elsewhere, as one more leg.
    pub fn retransmissions(&self) -> Result<Retransmissions> {
        let refusal = || {
            Error::invalid(
                "shared blocks take no retransmissions; feed the receiver that shares them",
            )
        };
        self.resent.as_ref().ok_or_else(refusal)?.for_user()
    }

    /// Takes no more packets. Go on receiving until the end, to get those that have come.
    pub fn stop(&mut self) {
        self.pump.stop();
    }

    /// Whether the stream has ended and every block has been delivered.
    pub fn is_finished(&self) -> bool {
        self.pump.is_finished()
    }

    /// Pins each of the receiver's own [threads](ReceiverBuilder::threads) to one of these cores, in
    /// turn. `false` if it has none, or they are pinned already: then pin the thread that calls it.
    pub fn pin_threads(&self, cores: &Cores) -> bool {
        let chosen = self.live.as_ref().and_then(|live| live.cores.as_ref());
        chosen.is_some_and(|chosen| chosen.set(cores.clone()).is_ok())
    }

    /// The network interface of a live stream.
    pub fn interface(&self) -> Option<&str> {
        Some(&self.live.as_ref()?.interface)
    }

    /// Where [`Backend::Auto`](crate::Backend::Auto) picked the back end: why not a faster one, in a line.
    pub fn backend_reason(&self) -> Option<&str> {
        self.live.as_ref()?.reason.as_deref()
    }

    /// The account so far. Loss is counted as blocks are sealed, so it is final only at the end.
    ///
    /// This reads the card's counters: call it a few times a second, not for every block.
    pub fn report(&mut self) -> &Report {
        let report = self.pump.report();
        if let Some(live) = &self.live {
            report.xdp_mode = live.xdp_mode;
            report.warnings.extend(live.warning.clone());
        }
        report.warnings = all_spelled(std::mem::take(&mut report.warnings));
        report
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver")
            .field("interface", &self.interface())
            .finish_non_exhaustive()
    }
}
