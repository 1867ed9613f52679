//! The options of a block receiver, and how its parts are put together.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use super::dada::{Transfers, Writing};
use super::flushed::Flushed;
use super::pump::{Pump, Pumping};
use super::receiver::{Handles, Receiver};
use super::retransmissions::Retransmissions;
use super::share::Lender;
use super::stop::StopHandle;
use super::timer::{FEED_LATENCY, Timing};
use super::watched::{Polling, Watched};
use crate::backend::capture::{Capture, Replay};
use crate::endpoint::Endpoint;
use crate::endpoints::Endpoints;
use crate::error::{Error, Result};
use crate::format::{Boundaries, Layout};
use crate::host::{Cores, LinkWatch};
use crate::io::Supplied;
use crate::memory::{CACHE_LINE, DeviceMemory, Region};
use crate::place::{
    ControlHook, ControlPacket, Fill, Gap, GapEvent, GapEventHook, GapHook, Mark, Placer, Settings,
    TapHook, Tapped,
};
use crate::queue::{Backend, KeySetup, MOST_LEGS, Queue, QueueGeometry, SocketOptions, Source};
use crate::wire::{Framing, MAX_DATAGRAM};

/// The options of a [`Receiver`].
#[must_use]
pub struct ReceiverBuilder {
    pub(super) settings: Settings,
    timing: Timing,
    stop: StopHandle,
    resent: Retransmissions,
    pub(super) backend: Backend,
    pub(super) interface: Option<String>,
    pub(super) ring: Option<usize>,
    pub(super) socket: SocketOptions,
    pub(super) queue: Queue,
    pub(super) is_queue_given: bool,
    pub(super) key_setup: KeySetup,
    pub(super) vlan: Option<u16>,
    pub(super) backups: Vec<(Endpoints, Option<String>)>,
    /// Of how the source was set up.
    pub(super) warnings: Vec<String>,
    pub(super) threads: usize,
    /// Where the threads are to run, once that is said.
    pub(super) cores: Arc<OnceLock<Cores>>,
    pub(super) tap: Option<TapHook>,
    on_unplaced: Option<TapHook>,
    on_gap: Option<GapHook>,
    on_gap_event: Option<GapEventHook>,
    on_control: Option<ControlHook>,
    lender: Option<Lender>,
    pub(super) dada: Option<Transfers>,
    polling: Polling,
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
    pub(super) fn new(layout: Layout) -> Self {
        Self {
            settings: Settings::new(layout),
            timing: Timing::default(),
            resent: Retransmissions::new(),
            stop: StopHandle::default(),
            backend: Backend::Auto,
            interface: None,
            ring: None,
            socket: SocketOptions::default(),
            queue: Queue::Plain,
            is_queue_given: false,
            key_setup: KeySetup::Umr,
            vlan: None,
            backups: Vec::new(),
            warnings: Vec::new(),
            threads: 1,
            cores: Arc::default(),
            tap: None,
            on_unplaced: None,
            on_gap: None,
            on_gap_event: None,
            on_control: None,
            lender: None,
            dada: None,
            polling: Polling::None,
            links: Vec::new(),
        }
    }

    /// The interface to listen on. By default, the one that the address or its route names.
    pub fn interface(mut self, name: &str) -> Self {
        self.interface = Some(name.into());
        self
    }

    /// Merges one more redundant copy of a live stream, as in ST 2022-7; there may be 63. By default
    /// it comes on the same [`interface`](Self::interface), or by its route. Its packets are copied
    /// only where the main leg has lost them.
    pub fn backup(self, endpoint: Endpoint, interface: Option<&str>) -> Self {
        self.backup_to(endpoint.into(), interface)
    }

    /// As [`backup`](Self::backup), for a leg that comes on several addresses.
    pub fn backup_to(mut self, endpoints: Endpoints, interface: Option<&str>) -> Self {
        self.backups.push((endpoints, interface.map(Into::into)));
        self
    }

    /// How to receive live packets.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = backend;
        self
    }

    /// How many threads receive a live stream of several sources: from 1 to 64, and no more than its
    /// queues. By default the calling thread does. More are started for the stream, and go on while
    /// you do not call it; they also run its hooks. The blocks and the report are the same.
    pub fn threads(mut self, count: usize) -> Self {
        self.threads = count;
        self
    }

    /// The kind of queue. With the striding one, every payload is copied.
    pub fn queue(mut self, queue: Queue) -> Self {
        (self.queue, self.is_queue_given) = (queue, true);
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

    /// Puts the payloads of every block, fill included, in memory that the CPU never touches, which
    /// sets [`memory`](Self::memory) to its length. It starts at a multiple of 64 bytes. Headers stay
    /// on the host, and a block tells the payloads' [address](crate::Block::address).
    ///
    /// They are visible on the device when the block is handed over. Drop it only once the work that
    /// reads them is done, as from a callback of the GPU's stream. It needs a live stream on a card.
    pub fn device_memory(mut self, memory: DeviceMemory) -> Self {
        let layout = &self.settings.layout;
        // If that is too little, more is registered while the stream's first packets are copied.
        let row_len = (Framing::untagged(true).len() + layout.least_header_len())
            .next_multiple_of(CACHE_LINE);
        let headers_len = |len: usize| match layout.payload_len {
            Some(payload_len) => (len / payload_len.max(1)).min(1 << 21) * row_len,
            None => (len / 8).min(32 << 20),
        };
        self.settings.memory = Some(self.settings.backing.set_device(memory, headers_len));
        self
    }

    /// Also lends every block to the processes that [attach](Receiver::attach) to `name`, with no
    /// copy. The name is taken at once, and a thread serves it. `docs/sharing.md` has the rules.
    ///
    /// Go on receiving, and drop the blocks that you do not need. A live stream never waits for
    /// a consumer, and [`Report::unconsumed`](crate::Report::unconsumed) counts what none finished with. A capture waits for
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
    /// where locked memory is short. A feed has 2 MiB, and XDP up to 8,192 packets.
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
    /// 2 MiB and 4,096 slots, or with many sources 32 slots for each, up to 8 MiB.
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
    /// silence, the holes are given up too. It also bounds the wait for a stream's sources and
    /// size; `docs/latency.md` lists the few things that take longer.
    pub fn flush_after(mut self, wait: Duration) -> Self {
        self.timing.flush_after = Some(wait);
        self
    }

    /// The one setting for live use. Packets that are in order are delivered at once, in blocks of
    /// what has come. A hole is waited for this long, so that a slower leg or a
    /// [retransmission](Receiver::retransmissions) can fill it, and is then given up.
    ///
    /// A feed of messages has 100 ms by default, unless [`flush_after`](Self::flush_after) is set.
    /// `docs/latency.md` has the rules. It has no effect on a capture.
    pub fn latency(mut self, wait: Duration) -> Self {
        (self.timing.latency, self.settings.is_prompt) = (Some(wait), true);
        self
    }

    /// Has the receiver spin while it waits, and never sleep. On a card it then makes no system call,
    /// and neither does a call with a time-out of zero.
    pub fn busy_poll(mut self, wanted: bool) -> Self {
        self.timing.is_busy = wanted;
        self
    }

    /// Calls `hook` when keys turn out to be missing, and again when they come or are given up.
    ///
    /// It runs inside [`Receiver::recv`], so it must not wait.
    pub fn on_gap_event(mut self, hook: impl FnMut(GapEvent) + Send + 'static) -> Self {
        self.on_gap_event = Some(Box::new(hook));
        self
    }

    /// Has blocks say [when](crate::Block::timestamps) each packet came: by the card's clock, or a
    /// capture's or the kernel's record. On XDP it is the host's clock when the batch was read.
    pub fn timestamps(mut self, wanted: bool) -> Self {
        self.settings.has_times = wanted || self.settings.scan.has_time();
        self
    }

    /// Calls `hook` with every gap once its end is known, however many the report lists.
    ///
    /// It runs inside [`Receiver::recv`], so it must not wait.
    pub fn on_gap(mut self, hook: impl FnMut(Gap) + Send + 'static) -> Self {
        self.on_gap = Some(Box::new(hook));
        self
    }

    /// Calls `hook` with every sound packet of the stream, in the order of arrival. If it says `false`, the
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

    /// Says that blocks are read with [`packet`](crate::Block::packet) or
    /// [`write_to`](crate::Block::write_to), so that a payload that is longer than its slot needs no warning.
    pub fn takes_long_payloads(mut self, takes_them: bool) -> Self {
        self.settings.takes_long_payloads = takes_them;
        self
    }

    /// Calls `hook` with every control packet, such as RTCP, a feed's heartbeat, a SPEAD heap of
    /// descriptors or a VITA 49 context packet. [`Format::fields`](crate::Format::fields) reads its header.
    ///
    /// It runs inside [`Receiver::recv`], so for a live stream it must not wait.
    pub fn on_control(mut self, hook: impl FnMut(ControlPacket<'_>) + Send + 'static) -> Self {
        self.on_control = Some(ControlHook(Box::new(hook)));
        self
    }

    /// Starts the stream at this key, or at the frame that has it. Earlier packets are in no block,
    /// and the report has them as [`passed_over`](crate::Report::passed_over).
    pub fn start_key(mut self, key: u64) -> Self {
        self.settings.scan.start = Some(Mark::Key(key));
        self
    }

    /// Ends the stream just before this key, or after the frame that it divides.
    pub fn stop_key(mut self, key: u64) -> Self {
        self.settings.scan.stop = Some(Mark::Key(key));
        self
    }

    /// Starts the stream at this time: by [its own clock](crate::Block::stream_time) if it has one, and
    /// otherwise by when its packets come.
    pub fn start_at(mut self, time: SystemTime) -> Self {
        self.settings.scan.start = Some(mark_at(time));
        self.timestamps(true)
    }

    /// Ends the stream just before this time, likewise. A live stream that has fallen silent ends
    /// two seconds after its clock would have come to it.
    pub fn stop_at(mut self, time: SystemTime) -> Self {
        self.settings.scan.stop = Some(mark_at(time));
        self.timestamps(true)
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

    /// Ends the stream when this handle says so. Many receivers may share one.
    pub fn stop_on(mut self, stop: &StopHandle) -> Self {
        self.stop = stop.clone();
        self
    }

    /// Starts reading a capture, as fast as its blocks are taken.
    pub fn read(mut self, capture: Capture) -> Result<Receiver> {
        if let Some(chosen) = capture.chosen() {
            self.settings.note_destinations(chosen);
        }
        self.check_legs(&capture.leg_addresses())?;
        let layout = &self.settings.layout;
        let capture = (capture.split_by(|| Box::new(Boundaries::by(layout))))
            .expecting(layout.ether_type(), layout.stated_datagram_len());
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
        if self.settings.layout.needs_addresses() {
            return Err(Error::invalid(
                "supplied datagrams have no addresses; tell sources apart by a field",
            ));
        }
        self.read_from(|| Supplied::new(datagrams.into_iter()))
    }

    fn read_from<S: Source + 'static>(mut self, open: impl FnOnce() -> S) -> Result<Receiver> {
        if self.settings.backing.moves().is_some() {
            return Err(Error::invalid(
                "device memory needs a live stream on a card, and this is a capture; read it into \
                 host memory, or send it to the card with `rawlane send`",
            ));
        }
        (self.settings.can_wait, self.settings.is_prompt) = (true, false);
        self.settings.check()?;
        self.check_threads()?;
        let placer = Placer::new(
            self.settings.clone(),
            QueueGeometry::lent(MAX_DATAGRAM),
            None,
        )?;
        Ok(Receiver::new(
            self.handles(),
            self.pump(open(), placer),
            None,
        ))
    }

    pub(super) fn handles(&self) -> Handles {
        (self.stop.clone(), Some(self.resent.clone()))
    }

    pub(super) fn with_live_defaults(self) -> Self {
        let is_unset = self.timing.flush_after.is_none() && self.timing.latency.is_none();
        match is_unset && self.settings.layout.counts_messages() {
            true => self.latency(FEED_LATENCY),
            false => self,
        }
    }

    /// Each leg has its addresses, if they are known, and a name for where those are heard.
    pub(super) fn check_legs(&self, legs: &[(Option<&Endpoints>, Option<&str>)]) -> Result<()> {
        if legs.len() > MOST_LEGS {
            let most = MOST_LEGS - 1;
            return Err(Error::invalid(format!(
                "a stream has at most {most} backup legs"
            )));
        }
        let wanted = self.settings.layout.wanted_ends();
        let names_sources = wanted.is_some_and(|wanted| wanted.destination);
        for (index, &(own, place)) in legs.iter().enumerate().skip(1) {
            let mut beside = legs[..index].iter().filter(|leg| leg.1 == place);
            let is_own = |other: &&Endpoint| own.is_some_and(|own| own.contains(other));
            if let Some(shared) = beside.find_map(|leg| leg.0?.iter().find(is_own)) {
                return Err(Error::invalid(format!(
                    "a backup leg is {shared} again; give it another address or interface"
                )));
            } else if names_sources && own.is_some() && own != legs[0].0 {
                return Err(Error::invalid(
                    "a backup leg's own addresses would pass for more sources; tell sources apart \
                     by a field, and not by their destination",
                ));
            }
        }
        Ok(())
    }

    /// Whether the source should say when each packet came, if it can.
    pub(super) fn wants_times(&self) -> bool {
        self.settings.has_times || self.tap.is_some()
    }

    /// Whether a device could write payloads straight to their places. If not, the source should
    /// lend its packets.
    pub(super) fn can_land(&self) -> bool {
        self.splits_frames() && self.settings.layout.can_land()
    }

    /// Not where frames are wanted whole, or are of any protocol.
    pub(super) fn splits_frames(&self) -> bool {
        self.tap.is_none() && !self.settings.takes_every_frame
    }

    pub(super) fn pump(
        mut self,
        source: impl Source + 'static,
        placer: Placer,
    ) -> Box<dyn Pumping> {
        let pump = self.connect(source, placer);
        self.wrap(Box::new(pump))
    }

    pub(super) fn connect<S: Source>(&mut self, source: S, mut placer: Placer) -> Pump<S> {
        if let Some(transfers) = &mut self.dada {
            self.on_gap = self.on_gap.take().map(|hook| transfers.share_hook(hook));
        }
        let taps = (self.tap.take(), self.on_unplaced.take());
        placer.connect(
            source.legs(),
            taps,
            (self.on_gap.take(), self.on_gap_event.take()),
        );
        self.polling = Polling::of(&source, self.timing.is_busy);
        placer.on_control(self.on_control.take());
        let mut pump = Pump::new(source, placer, self.timing);
        (pump.warnings, pump.stop) = (std::mem::take(&mut self.warnings), self.stop.clone());
        pump.resent = self.resent.clone();
        pump
    }

    pub(super) fn wrap(self, pump: Box<dyn Pumping>) -> Box<dyn Pumping> {
        let pump = Watched::around(pump, self.links, self.polling);
        let pump = Flushed::around(pump, self.settings.backing.moves().cloned());
        let waiting = (self.settings.can_wait, self.stop);
        match (self.lender, self.dada) {
            (Some(lender), _) => lender.lend_from(pump, waiting),
            (_, Some(transfers)) => Box::new(Writing::new(pump, transfers, waiting)),
            (None, None) => pump,
        }
    }
}

fn mark_at(time: SystemTime) -> Mark {
    let since_1970 = time
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    Mark::Time(since_1970.as_nanos().try_into().unwrap_or(u64::MAX))
}
