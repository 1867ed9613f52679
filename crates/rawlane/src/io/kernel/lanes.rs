//! A receiver's lanes on sockets and XDP, and taking batches from them in turn.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use socket2::Socket;

use crate::backend::socket::{Inbox, Listener};
use crate::backend::xdp::{Reader, RxSockets};
use crate::error::Result;
use crate::host::{LinkWatch, Poller};
use crate::memory::{Filled, Pattern};
use crate::queue::{Counts, Lane, LaneOptions, LaneTable, Lanes, Level, Link, Rule, ring_depth};

/// Batches from XDP after which the sockets get a turn.
const MAX_STREAK: u8 = 32;

pub(super) struct Entry {
    pub rule: Rule,
    pub xsks: Option<RxSockets>,
    pub listener: Option<Listener>,
    /// Holds the group or the port, for a lane that has no listener to do so.
    pub _port: Option<Socket>,
}

impl Entry {
    pub(super) fn sockets(&self) -> impl Iterator<Item = &Socket> {
        let listener = self.listener.iter().map(Listener::socket);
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
}

pub(crate) struct KernelLanes {
    pub(super) table: LaneTable<Entry>,
    pub(super) reader: Option<Reader>,
    pub(super) inbox: Option<Inbox>,
    /// The lane that the batch is of.
    lending: Option<(usize, Via)>,
    /// The lane that the inbox last read.
    inbox_place: usize,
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
            if let Some(listener) = self
                .table
                .get(place)
                .and_then(|(_, one)| one.listener.as_ref())
            {
                self.inbox_place = place;
                inbox.read(listener)?;
            }
        }
        inbox.next_batch();
        self.lending = Some((self.inbox_place, Via::Socket));
        if self.reader.is_some() {
            // What had to go through the kernel is the older, more often than not.
            self.streak = MAX_STREAK;
            let lens = inbox.batch().records().iter().map(|record| record.len());
            self.longest_detour = self.longest_detour.max(lens.max());
        }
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

    fn join(&mut self, rule: Rule) -> Result<Lane> {
        let entry = self.open(rule, None)?.pop().expect("one lane");
        self.insert(entry)
    }

    fn unsubscribe(&mut self, lane: Lane) -> Result<()> {
        let (_, entry) = self.table.find(lane)?;
        // The socket first, as it would get what the filter no longer takes.
        let closed = entry.listener.as_ref().map_or(Ok(()), Listener::close);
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
            Via::Socket => self.inbox.as_ref()?.batch(),
        };
        Some((*lane, packets))
    }

    #[inline]
    fn senders(&self) -> &[SocketAddr] {
        match (self.lending, &self.inbox) {
            (Some((_, Via::Socket)), Some(inbox)) => inbox.senders(),
            _ => &[],
        }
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
        Ok(!(all_xsks.any(RxSockets::has_frames)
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
        let too_long = self.reader.as_ref().map_or(0, |reader| reader.too_long)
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
            .flat_map(|entry| &entry.listener)
            .flat_map(Listener::warnings)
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
