//! Receiving a stream as blocks.

use std::fmt;
use std::time::Duration;

use super::Block;
use super::pump::{Pump, Pumping, Timing};
use super::share::{Attached, Lender};
use super::watched::Watched;
use crate::backend::capture::{Capture, Replay};
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::format::Boundaries;
use crate::format::Layout;
use crate::host::LinkWatch;
use crate::io::Supplied;
use crate::memory::Region;
use crate::place::{Fill, Gap, GapHook, Placer, Report, Settings, TapHook, Tapped};
use crate::queue::{Backend, KeySetup, Queue, QueueGeometry, SocketOptions, Source, XdpMode};
use crate::wire::MAX_DATAGRAM;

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
    pub(super) live: Option<Live>,
}

/// How a receiver came to take its packets from the network.
pub(super) struct Live {
    pub interface: String,
    pub reason: Option<String>,
    pub warning: Option<String>,
    pub xdp_mode: Option<XdpMode>,
}

impl Receiver {
    /// Begins setting up a receiver for a stream of this layout.
    pub fn builder(layout: Layout) -> ReceiverBuilder {
        ReceiverBuilder {
            settings: Settings::new(layout),
            timing: Timing {
                flush_after: Duration::from_millis(500),
                duration: None,
                idle_timeout: None,
            },
            backend: Backend::Auto,
            interface: None,
            ring: None,
            socket: SocketOptions::default(),
            queue: Queue::Plain,
            key_setup: KeySetup::Umr,
            vlan: None,
            backup: None,
            warnings: Vec::new(),
            tap: None,
            on_unplaced: None,
            on_gap: None,
            lender: None,
            links: Vec::new(),
        }
    }

    /// Takes the blocks that another process's receiver [shares](ReceiverBuilder::share) as `name`,
    /// from now on and where they lie.
    ///
    /// The [report](Self::report) is that receiver's, of its whole stream. It is at most a quarter
    /// of a second old, and lists the first 1,024 gaps until the end. A consumer that falls behind a
    /// live stream misses blocks, which [`Report::missed_blocks`] counts. If that process dies, the
    /// stream ends with an error, and the blocks that have come stay as they are.
    pub fn attach(name: &str) -> Result<Self> {
        Ok(Self {
            pump: Box::new(Attached::to(name)?),
            live: None,
        })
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

    /// Takes no more packets. Go on receiving until the end, to get those that have come.
    pub fn stop(&mut self) {
        self.pump.stop();
    }

    /// Whether the stream has ended and every block has been delivered.
    pub fn is_finished(&self) -> bool {
        self.pump.is_finished()
    }

    /// The network interface of a live stream.
    pub fn interface(&self) -> Option<&str> {
        Some(&self.live.as_ref()?.interface)
    }

    /// Where [`Backend::Auto`] picked the back end: why not a faster one, in a line.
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

/// The options of a [`Receiver`].
#[must_use]
pub struct ReceiverBuilder {
    pub(super) settings: Settings,
    timing: Timing,
    pub(super) backend: Backend,
    pub(super) interface: Option<String>,
    pub(super) ring: Option<usize>,
    pub(super) socket: SocketOptions,
    pub(super) queue: Queue,
    pub(super) key_setup: KeySetup,
    pub(super) vlan: Option<u16>,
    pub(super) backup: Option<(Endpoint, Option<String>)>,
    /// Of how the source was set up.
    pub(super) warnings: Vec<String>,
    tap: Option<TapHook>,
    on_unplaced: Option<TapHook>,
    on_gap: Option<GapHook>,
    lender: Option<Lender>,
    /// For each leg, the interface that it depends on.
    pub(super) links: Vec<Option<LinkWatch>>,
}

impl fmt::Debug for ReceiverBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReceiverBuilder")
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}

impl ReceiverBuilder {
    /// The interface to listen on. By default, the one that the address or its route names.
    pub fn interface(mut self, name: &str) -> Self {
        self.interface = Some(name.into());
        self
    }

    /// Merges a redundant copy of a live stream, as in ST 2022-7. By default it comes on the same
    /// [`interface`](Self::interface), or by its route. Every payload is then copied.
    pub fn backup(mut self, endpoint: Endpoint, interface: Option<&str>) -> Self {
        self.backup = Some((endpoint, interface.map(Into::into)));
        self
    }

    /// How to receive live packets.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = backend;
        self
    }

    /// The kind of queue. With the striding one, every payload is copied.
    pub fn queue(mut self, queue: Queue) -> Self {
        self.queue = queue;
        self
    }

    /// How the interleaved queue's key is set up.
    pub fn key_setup(mut self, setup: KeySetup) -> Self {
        self.key_setup = setup;
        self
    }

    /// Takes only packets with this VLAN tag. By default the interface's, if it has one.
    ///
    /// Without it, a card takes tagged packets too, but each has to be copied.
    pub fn vlan(mut self, id: u16) -> Self {
        self.vlan = Some(id);
        self
    }

    /// What stands for a lost packet. By default zeros, or [`Fill::Skip`] where the payload length
    /// is learned and the first payloads differ in it.
    pub fn fill(mut self, fill: Fill) -> Self {
        self.settings.fill = Some(fill);
        self
    }

    /// How far behind the highest key a packet may come and still be placed.
    ///
    /// By default 2,048 packets a source, and less if that is over a quarter of the counter's range
    /// or needs over 1 GiB. It must be below half of that range, and at most 1,048,576.
    pub fn window(mut self, packets: usize) -> Self {
        self.settings.window = Some(packets);
        self
    }

    /// A gap larger than this is reported, but no block covers it, and a new segment follows. By
    /// default 64 MiB, or any outage that took up to ten seconds.
    pub fn max_fill(mut self, bytes: u64) -> Self {
        self.settings.max_fill = Some(bytes);
        self
    }

    /// The memory for blocks. What the window and the ring do not need lets the consumer fall
    /// behind. By default 128 MiB, or up to 1 GiB where they need more.
    pub fn memory(mut self, bytes: usize) -> Self {
        self.settings.memory = Some(bytes);
        self
    }

    /// Puts the blocks in memory of yours, such as huge pages or a GPU's pinned buffer, which sets
    /// [`memory`](Self::memory) to its length. It should start on a cache line. `owner` is dropped
    /// after the receiver and all its blocks.
    ///
    /// Only a block whose packets are all lost lies elsewhere.
    pub fn memory_in(mut self, owner: impl AsMut<[u8]> + Send + 'static) -> Self {
        let region = Region::of_exclusive(owner);
        self.settings.memory = Some(region.len());
        self.settings.backing.set_users(region);
        self
    }

    /// Also lends every block to the processes that [attach](Receiver::attach) to `name`, with no
    /// copy. The name is taken at once, and a thread serves it. `docs/sharing.md` has the rules.
    ///
    /// Go on receiving, and drop the blocks that you do not need. A live stream never waits for
    /// a consumer, and [`Report::unconsumed`] counts what none finished with. A capture waits for
    /// its first consumer, and then for the slowest. The default [`memory`](Self::memory) doubles.
    pub fn share(mut self, name: &str) -> Result<Self> {
        self.lender = Some(Lender::claim(name)?);
        self.settings.backing.is_shared = true;
        Ok(self)
    }

    /// How many packets the card can take while the receiver is not called: from 2 to 32,768,
    /// rounded up to a power of two. Each locks a frame of memory.
    ///
    /// By default it holds 16 MiB of payloads once their size is known, and shrinks with a warning
    /// where locked memory is short. A feed has 2,048, and XDP up to 8,192.
    pub fn ring(mut self, packets: usize) -> Self {
        self.ring = Some(packets);
        self
    }

    /// The bytes to ask for as a socket's buffer, which stands in for the ring there: up to 1 GiB.
    /// By default 32 MiB. The report warns at once if the kernel grants less.
    pub fn socket_buffer(mut self, bytes: usize) -> Self {
        self.socket.buffer = bytes;
        self
    }

    /// Has a socket take each datagram by itself. That is slower, but its drops are then counted
    /// exactly without any privilege.
    pub fn without_gro(mut self) -> Self {
        self.socket.gro = false;
        self
    }

    /// The slots in a whole block, at most 1,048,576. By default a power of two that gives up to
    /// 2 MiB and 4,096 slots.
    ///
    /// If it is set, blocks keep this size after a loss too. Each loss then makes about a
    /// [`ring`](Self::ring)'s worth of payloads need a copy.
    pub fn block_packets(mut self, packets: usize) -> Self {
        self.settings.block_packets = Some(packets);
        self
    }

    /// How long a live stream's packets wait for their block to fill. By default half a second.
    ///
    /// After this long the packets before the first hole are delivered. After four times as much
    /// silence, the holes are given up too.
    pub fn flush_after(mut self, wait: Duration) -> Self {
        self.timing.flush_after = wait;
        self
    }

    /// Has blocks say [when](Block::timestamps) each packet came: by the card's clock, or a
    /// capture's or the kernel's record. On XDP it is the host's clock when the batch was read.
    pub fn timestamps(mut self, wanted: bool) -> Self {
        self.settings.has_times = wanted;
        self
    }

    /// Calls `hook` with every gap once its end is known, however many the report lists.
    ///
    /// It runs inside [`Receiver::recv`], so it must not wait.
    pub fn on_gap(mut self, hook: impl FnMut(Gap) + Send + 'static) -> Self {
        self.on_gap = Some(Box::new(hook));
        self
    }

    /// Calls `hook` with every sound UDP packet, in the order of arrival. If it says `false`, the
    /// packet counts as overrun and is not placed. Every payload is then copied.
    ///
    /// It runs inside [`Receiver::recv`], so for a live stream it must not wait.
    pub fn tap(mut self, hook: impl FnMut(Tapped<'_>) -> bool + Send + 'static) -> Self {
        self.tap = Some(Box::new(hook));
        self
    }

    /// Calls `hook` with every packet that may hold data and is in no block: the late, stray,
    /// malformed and foreign ones, and those with other bytes than their key has already. Their
    /// network headers are made up from their addresses.
    ///
    /// It runs inside [`Receiver::recv`], so for a live stream it must not wait.
    pub fn on_unplaced(mut self, mut hook: impl FnMut(Tapped<'_>) + Send + 'static) -> Self {
        self.on_unplaced = Some(Box::new(move |packet| {
            hook(packet);
            true
        }));
        self
    }

    /// Ends the stream after this many keys, present or lost. Packets past them are not counted.
    pub fn packets(mut self, count: u64) -> Self {
        self.settings.limit = Some(count);
        self
    }

    /// Ends the stream this long after the receiver is ready.
    pub fn duration(mut self, duration: Duration) -> Self {
        self.timing.duration = Some(duration);
        self
    }

    /// Ends a live stream after this much silence, once a packet has come.
    pub fn idle_timeout(mut self, silence: Duration) -> Self {
        self.timing.idle_timeout = Some(silence);
        self
    }

    /// Starts reading a capture, as fast as its blocks are taken.
    pub fn read(self, capture: Capture) -> Result<Receiver> {
        let capture = capture.split_by(|| Box::new(Boundaries::by(&self.settings.layout)));
        self.read_from(|| Replay::new(capture))
    }

    /// Starts reading UDP payloads that you have in memory, or get from a transport of your own.
    ///
    /// As with a capture, they are read as fast as blocks are taken, and the stream ends with them.
    /// No time-out cuts a wait for the next one short. They have no addresses, so a layout cannot
    /// tell senders apart.
    ///
    /// ```
    /// use rawlane::{Layout, Receiver};
    ///
    /// let datagrams = [b"\x00ab", b"\x02ef", b"\x01cd"];
    /// let layout = Layout::new(1, "0:u8".parse()?)?;
    /// let mut receiver = Receiver::builder(layout).read_datagrams(datagrams)?;
    /// assert_eq!(receiver.recv()?.unwrap().payload(), b"abcdef");
    /// # Ok::<(), rawlane::Error>(())
    /// ```
    pub fn read_datagrams<I>(self, datagrams: I) -> Result<Receiver>
    where
        I: IntoIterator<Item: AsRef<[u8]> + Send, IntoIter: Send + 'static>,
    {
        if self.settings.layout.needs_sender() {
            return Err(Error::invalid(
                "supplied datagrams have no sender's address; tell sources apart by a field",
            ));
        }
        self.read_from(|| Supplied::new(datagrams.into_iter()))
    }

    fn read_from<S: Source + 'static>(mut self, open: impl FnOnce() -> S) -> Result<Receiver> {
        self.settings.can_wait = true;
        self.settings.check()?;
        let placer = Placer::new(
            self.settings.clone(),
            QueueGeometry::lent(MAX_DATAGRAM),
            None,
        )?;
        Ok(Receiver {
            live: None,
            pump: self.pump(open(), placer),
        })
    }

    /// Whether the source should say when each packet came, if it can.
    pub(super) fn wants_times(&self) -> bool {
        self.settings.has_times || self.tap.is_some()
    }

    /// Whether a device could write payloads straight to their places. If not, the source should
    /// lend its packets.
    pub(super) fn can_land(&self) -> bool {
        self.backup.is_none() && self.tap.is_none() && self.settings.layout.can_land()
    }

    pub(super) fn pump(
        self,
        source: impl Source + 'static,
        mut placer: Placer,
    ) -> Box<dyn Pumping> {
        placer.connect(source.legs(), (self.tap, self.on_unplaced), self.on_gap);
        let mut pump = Pump::new(source, placer, self.timing);
        pump.warnings = self.warnings;
        let pump = Watched::around(Box::new(pump), self.links);
        match self.lender {
            Some(lender) => lender.lend_from(pump, self.settings.can_wait),
            None => pump,
        }
    }
}
