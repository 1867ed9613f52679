//! A receiver's lanes on sockets and XDP, and taking batches from them in turn.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use socket2::Socket;

use crate::backend::socket::{InStep, Inbox, Listener, Listeners};
use crate::backend::xdp::{Reader, RxSockets};
use crate::error::Result;
use crate::host::{LinkWatch, Poller};
use crate::memory::{Filled, Pattern, Record};
use crate::queue::{Counts, Lane, LaneOptions, LaneTable, Lanes, Level, Link, Rule, ring_depth};

/// Batches from XDP after which the sockets get a turn.
const MAX_STREAK: u8 = 32;

pub(super) struct Entry {
    /// The first, if it has several.
    pub rule: Rule,
    pub xsks: Option<RxSockets>,
    pub listeners: Option<Listeners>,
    /// Reads the listeners, if there are several.
    pub in_step: Option<InStep>,
    /// Holds the group, the port or promiscuous mode, for a lane that has no listener to do so.
    pub _port: Option<Socket>,
}

impl Entry {
    pub(super) fn listeners(&self) -> impl Iterator<Item = &Listener> {
        self.listeners.iter().flat_map(Listeners::all)
    }

    pub(super) fn sockets(&self) -> impl Iterator<Item = &Socket> {
        let listener = self.listeners().map(Listener::socket);
        self.xsks
            .iter()
            .flat_map(RxSockets::sockets)
            .chain(listener)
    }
}

/// Where a batch is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Via {
    Xdp,
    Socket,
    InStep,
}

pub(crate) struct KernelLanes {
    pub(super) table: LaneTable<Entry>,
    pub(super) reader: Option<Reader>,
    pub(super) inbox: Option<Inbox>,
    /// The lane that the batch is of.
    lending: Option<(usize, Via)>,
    /// The lane that the inbox last read.
    inbox_place: usize,
    /// The lanes that have several sockets, and read those themselves.
    pub(super) in_step_places: Vec<usize>,
    /// Batches from XDP since the sockets had a turn.
    streak: u8,
    /// Its tokens are places.
    pub(super) poller: Poller,
    /// Its news ends a wait, under a token that is no place.
    watch: LinkWatch,
    /// The longest datagram that came by socket though its lane is on XDP.
    longest_detour: Option<usize>,
    pub(super) counts: Counts,
    pub(super) options: LaneOptions,
    pub(super) link: Link,
}

impl KernelLanes {
    pub(crate) fn new(
        link: &Link,
        options: LaneOptions,
        level: Level,
        uses_xdp: bool,
    ) -> Result<Self> {
        ring_depth(options.ring)?;
        options.socket.check()?;
        let (poller, watch) = (Poller::new()?, LinkWatch::new(&link.interface)?);
        poller.watch_reading(&watch, usize::MAX)?;
        Ok(Self {
            table: LaneTable::new(),
            reader: (uses_xdp.then(|| Reader::new(link, &options))).transpose()?,
            inbox: (level == Level::Datagrams).then(Inbox::new).transpose()?,
            lending: None,
            inbox_place: 0,
            in_step_places: Vec::new(),
            streak: 0,
            poller,
            watch,
            longest_detour: None,
            counts: Counts::default(),
            options,
            link: link.clone(),
        })
    }

    #[inline]
    fn end_batch(&mut self) {
        if let Some((place, Via::Xdp)) = self.lending.take()
            && let Some(Entry {
                xsks: Some(xsks), ..
            }) = self.table.get_mut(place)
            && let Some(reader) = &mut self.reader
        {
            reader.release(xsks);
        }
    }

    /// Counts the batch of a poll, and tells whether there is one.
    #[inline]
    fn count_batch(&mut self) -> bool {
        let len = self.batch().map(|(_, packets)| packets.records().len());
        self.counts.delivered += len.unwrap_or(0) as u64;
        len.is_some()
    }

    #[inline]
    fn poll_xdp(&mut self) -> bool {
        let Some(reader) = &mut self.reader else {
            return false;
        };
        for _ in 0..self.table.places() {
            let place = self.table.next_in_turn();
            if let Some(Entry {
                xsks: Some(xsks), ..
            }) = self.table.get_mut(place)
                && reader.read(xsks)
            {
                self.lending = Some((place, Via::Xdp));
                self.streak += 1;
                return true;
            }
        }
        false
    }

    #[inline]
    fn poll_sockets(&mut self) -> Result<bool> {
        self.streak = 0;
        let has_batch = self.poll_in_step()? || self.poll_single_sockets()?;
        if has_batch && self.reader.is_some() {
            // What had to go through the kernel is the older, more often than not.
            self.streak = MAX_STREAK;
            let lens = |inbox: &Inbox| inbox.batch().records().iter().map(Record::len).max();
            self.longest_detour = self.longest_detour.max(self.lent_inbox().and_then(lens));
        }
        Ok(has_batch)
    }

    #[inline]
    fn poll_in_step(&mut self) -> Result<bool> {
        for &place in &self.in_step_places {
            if let Some(Entry {
                in_step: Some(in_step),
                listeners: Some(listeners),
                ..
            }) = self.table.get_mut(place)
                && in_step.next_batch(listeners)?
            {
                self.counts.too_long += std::mem::take(&mut in_step.too_long);
                self.lending = Some((place, Via::InStep));
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The one that has the batch, if that is of bare payloads.
    #[inline]
    fn lent_inbox(&self) -> Option<&Inbox> {
        match self.lending? {
            (_, Via::Xdp) => None,
            (_, Via::Socket) => self.inbox.as_ref(),
            (place, Via::InStep) => self.table.get(place)?.1.in_step.as_ref()?.inbox(),
        }
    }

    #[inline]
    fn poll_single_sockets(&mut self) -> Result<bool> {
        let Some(inbox) = &mut self.inbox else {
            return Ok(false);
        };
        let (is_alone, mut may_ask) = (self.table.places() == 1, true);
        while !inbox.has_more() {
            // A lane on its own is cheaper to read than to ask about.
            let next = match is_alone {
                true => std::mem::take(&mut may_ask).then_some(0),
                false => self.poller.next_ready(&mut may_ask),
            };
            let Some(place) = next else {
                return Ok(false);
            };
            let listeners = (self.table.get(place)).and_then(|(_, one)| one.listeners.as_ref());
            if let Some([listener]) = listeners.map(Listeners::all) {
                self.inbox_place = place;
                inbox.read(listener)?;
            }
        }
        inbox.next_batch();
        self.lending = Some((self.inbox_place, Via::Socket));
        Ok(true)
    }
}

impl Lanes for KernelLanes {
    fn link(&self) -> &Link {
        &self.link
    }

    fn lanes(&self) -> Vec<Lane> {
        self.table.lanes()
    }

    fn join(&mut self, rules: &[Rule]) -> Result<Lane> {
        let entry = self.open(rules, None)?.pop().expect("one lane");
        self.insert(entry)
    }

    fn unsubscribe(&mut self, lane: Lane) -> Result<()> {
        let (_, entry) = self.table.find(lane)?;
        // The socket first, as it would get what the filter no longer takes.
        let closed = entry.listeners.as_ref().map_or(Ok(()), Listeners::close);
        entry.xsks.iter_mut().for_each(RxSockets::close);
        closed
    }

    fn leave(&mut self, lane: Lane) -> Result<()> {
        let (place, _) = self.table.find(lane)?;
        self.end_batch();
        let purged = self.unsubscribe(lane).and_then(|()| self.purge(place));
        if let Some(inbox) = self.inbox.as_mut().filter(|_| self.inbox_place == place) {
            self.counts.purged += inbox.discard();
        }
        self.in_step_places.retain(|&other| other != place);
        if let Some((_, entry)) = self.table.remove(place) {
            (entry.sockets()).for_each(|socket| self.poller.forget(socket));
        }
        purged
    }

    fn reset(&mut self, lane: Lane) -> Result<()> {
        let (place, _) = self.table.find(lane)?;
        self.end_batch();
        self.purge(place)
    }

    fn set_pattern(&mut self, pattern: Pattern) -> Result<()> {
        let options = LaneOptions {
            pattern,
            ..self.options.clone()
        };
        options.frame_len_on(&self.link)?;
        self.end_batch();
        if let Some(reader) = &mut self.reader {
            reader.set_pattern(&options.pattern)?;
        }
        self.options = options;
        (0..self.table.places()).try_for_each(|place| self.purge(place))
    }

    #[inline]
    fn poll(&mut self) -> Result<bool> {
        self.end_batch();
        let is_sockets_turn =
            self.streak >= MAX_STREAK || self.inbox.as_ref().is_some_and(|inbox| inbox.has_more());
        let has_batch = match is_sockets_turn {
            true => self.poll_sockets()? || self.poll_xdp(),
            false => self.poll_xdp() || self.poll_sockets()?,
        };
        Ok(has_batch && self.count_batch())
    }

    /// While XDP brings the packets, the sockets beside it are left to the next wait.
    #[inline]
    fn poll_again(&mut self) -> Result<bool> {
        if !matches!(self.lending, Some((_, Via::Xdp))) || self.streak >= MAX_STREAK {
            return self.poll();
        }
        self.end_batch();
        Ok(self.poll_xdp() && self.count_batch())
    }

    #[inline]
    fn batch(&self) -> Option<(Lane, Filled<'_>)> {
        let (place, via) = self.lending?;
        let (lane, entry) = self.table.get(place)?;
        let packets = match via {
            Via::Xdp => self.reader.as_ref()?.batch(entry.xsks.as_ref()?),
            Via::Socket | Via::InStep => self.lent_inbox()?.batch(),
        };
        Some((*lane, packets))
    }

    #[inline]
    fn senders(&self) -> &[SocketAddr] {
        self.lent_inbox().map_or(&[], Inbox::senders)
    }

    #[inline]
    fn destinations(&self) -> &[SocketAddr] {
        self.lent_inbox().map_or(&[], Inbox::destinations)
    }

    /// Only where such a frame is known to be one packet.
    fn takes_unfinished_checksums(&self) -> bool {
        (self.reader.as_ref()).is_some_and(|reader| reader.port().is_native())
    }

    fn arm(&mut self) -> Result<bool> {
        self.end_batch();
        // A caller must not sleep on a removal whose news has just been read.
        let was_present = self.watch.check_present().is_ok();
        self.watch.poll_events();
        if was_present && self.watch.check_present().is_err() {
            return Ok(false);
        }
        self.streak = MAX_STREAK;
        let mut all_xsks = self.table.iter().flat_map(|entry| &entry.xsks);
        let mut in_step = self.table.iter().flat_map(|entry| &entry.in_step);
        Ok(!(all_xsks.any(RxSockets::has_frames)
            || in_step.any(InStep::has_more)
            || self.inbox.as_ref().is_some_and(Inbox::has_more)))
    }

    fn wait(&mut self, timeout: Duration) -> Result<()> {
        if self.arm()? {
            self.poller.wait(timeout);
        }
        Ok(())
    }

    fn check_present(&mut self) -> Result<()> {
        self.watch.poll_events();
        let is_tied = |entry: &Entry| self.link.ties_to_interface(entry.rule.udp);
        match self.watch.check_present() {
            Err(removal) if self.table.iter().any(is_tied) => Err(removal),
            _ => Ok(()),
        }
    }

    /// The kernel may need this very core to bring the next packets.
    fn spin(&self) -> Duration {
        Duration::ZERO
    }

    #[inline]
    fn counts(&self) -> Counts {
        let too_long = self.counts.too_long
            + self.reader.as_ref().map_or(0, |reader| reader.too_long)
            + self.inbox.as_ref().map_or(0, |inbox| inbox.too_long);
        Counts {
            too_long,
            ..self.counts
        }
    }

    fn warnings(&self) -> Vec<String> {
        let (link, entries) = (&self.link, || self.table.iter());
        let mut warnings = (self.reader.as_ref()).map_or_else(Vec::new, |one| one.warnings(link));
        for warning in entries()
            .flat_map(|entry| &entry.listeners)
            .flat_map(Listeners::warnings)
        {
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        if entries()
            .flat_map(|entry| &entry.xsks)
            .any(RxSockets::has_starved_the_card)
        {
            warnings.push(format!(
                "host_drops is a lower bound, as the card ran out of our buffers; `ethtool -S {}` \
                 shows what it dropped",
                link.interface.port_name()
            ));
        }
        let is_ipv6 = entries().any(|entry| entry.rule.is_ipv6());
        let name = link.interface();
        warnings.extend(self.longest_detour.map(|len| match len > link.max_datagram(is_ipv6) {
            true => format!(
                "datagrams of {len} bytes come as IP fragments, which XDP does not reassemble, so \
                 they take the slow way through the kernel; raise the MTU along the path, or send \
                 smaller packets"
            ),
            false => format!(
                "some datagrams miss the XDP filter on {name} and take the slow way through the \
                 kernel: they are IP fragments, have lost their VLAN tag to the card, or come from \
                 this host or another interface"
            ),
        }));
        warnings
    }
}

impl AsFd for KernelLanes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
