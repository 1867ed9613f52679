//! A receiver's lanes: making them, and ending them.

use std::os::fd::{AsFd, BorrowedFd};

use socket2::Socket;

use crate::backend::socket::{self, Inbox, Listener, Sharing};
use crate::backend::xdp::{Reader, Tap};
use crate::error::{Error, Result};
use crate::host::{self, Poller};
use crate::io::Adapter;
use crate::memory::Pattern;
use crate::queue::{Counts, Lane, LaneOptions, Level, Rule, check_spread, ring_depth};

pub(super) struct Entry {
    pub lane: Lane,
    pub rule: Rule,
    pub tap: Option<Tap>,
    pub listener: Option<Listener>,
    /// Holds the group or the port, for a lane that has no listener to do so.
    _port: Option<Socket>,
}

/// Where a batch is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Via {
    Xdp,
    Socket,
}

pub(crate) struct Lanes {
    pub(super) entries: Vec<Option<Entry>>,
    pub(super) reader: Option<Reader>,
    pub(super) inbox: Option<Inbox>,
    /// The lane that the batch is of.
    pub(super) lending: Option<(usize, Via)>,
    /// The lane that the inbox last read.
    pub(super) inbox_place: usize,
    pub(super) next_tap: usize,
    /// Batches from XDP since the sockets had a turn.
    pub(super) streak: u8,
    /// Its tokens are places.
    pub(super) poller: Poller,
    /// The longest datagram that came by socket though its lane has a tap.
    pub(super) longest_detour: Option<usize>,
    pub(super) counts: Counts,
    options: LaneOptions,
    device: Adapter,
}

impl Lanes {
    pub(crate) fn new(device: Adapter, options: LaneOptions, level: Level) -> Result<Self> {
        ring_depth(options.ring)?;
        options.socket.check()?;
        let uses_xdp = device.uses_xdp(level)?;
        Ok(Self {
            entries: Vec::new(),
            reader: (uses_xdp.then(|| Reader::new(&device, &options))).transpose()?,
            inbox: (level == Level::Datagrams).then(Inbox::new).transpose()?,
            lending: None,
            inbox_place: 0,
            next_tap: 0,
            streak: 0,
            poller: Poller::new()?,
            longest_detour: None,
            counts: Counts::default(),
            options,
            device,
        })
    }

    /// `count` receivers with one lane each, which share the rule's packets by sender.
    pub(crate) fn spread(
        device: &Adapter,
        (options, level): (&LaneOptions, Level),
        rule: Rule,
        count: usize,
    ) -> Result<Vec<Self>> {
        check_spread(&rule, count)?;
        let all = (0..count).map(|_| Self::new(device.clone(), options.clone(), level));
        let mut all = all.collect::<Result<Vec<_>>>()?;
        let entries = all[0].open(rule, 0, Some(count))?;
        for (lanes, entry) in all.iter_mut().zip(entries) {
            lanes.insert(entry)?;
        }
        Ok(all)
    }

    pub(crate) fn join(&mut self, rule: Rule) -> Result<Lane> {
        let free = self.entries.iter().position(Option::is_none);
        let entry = self.open(rule, free.unwrap_or(self.entries.len()), None)?;
        self.insert(entry.into_iter().next().expect("one lane"))
    }

    /// One lane, or so many to spread the rule over.
    fn open(&self, rule: Rule, place: usize, spread: Option<usize>) -> Result<Vec<Entry>> {
        let (device, count) = (&self.device, spread.unwrap_or(1));
        let listen = |endpoint, sharing| {
            let options = (self.options.socket, self.options.timestamps);
            Listener::open(device, endpoint, options, sharing)
        };
        let entry = |tap, listener, port| Entry {
            lane: Lane::new(place),
            rule,
            tap,
            listener,
            _port: port,
        };
        let hold = |udp: crate::endpoint::Endpoint| {
            host::hold_port(udp.address(), udp.sender(), &device.interface)
        };
        match (&self.reader, rule.udp) {
            (Some(_), _) if rule.is_copy => Err(Error::unavailable(
                "XDP cannot leave a frame to the kernel as well; use a filter without `sniff`, or a \
                 card with verbs",
            )),
            (Some(reader), udp) => {
                // A start that will be refused must take nobody else's packets meanwhile.
                match (udp, &self.inbox) {
                    (Some(udp), Some(_)) => {
                        Listener::check_free(device, udp, Sharing::BehindFilter)?
                    }
                    (Some(udp), None) if !udp.address().ip().is_multicast() => _ = hold(udp)?,
                    _ => {}
                }
                // The socket comes second, so that a running stream never reaches it.
                let taps = reader.tap(device, rule, count)?;
                let (mut listener, port) = match (udp, &self.inbox) {
                    (Some(udp), Some(_)) => (Some(listen(udp, Sharing::BehindFilter)?), None),
                    (udp, _) => (None, udp.map(hold).transpose()?),
                };
                // Each keeps the group or the port, as the receivers may be dropped in any order.
                let kept = port.as_ref().or(listener.as_ref().map(Listener::socket));
                let keep = |_| kept.map(host::duplicate).transpose();
                let ports = (0..count).map(keep).collect::<std::io::Result<Vec<_>>>();
                let ports = ports.map_err(|cause| Error::io("share a socket", cause))?;
                let lanes = taps.into_iter().zip(ports);
                Ok(lanes
                    .map(|(tap, port)| entry(Some(tap), listener.take(), port))
                    .collect())
            }
            (None, udp) => {
                let udp = udp.expect("a lane of datagrams");
                socket::check_vlan(device, rule.vlan)?;
                if spread.is_some() && !udp.address().ip().is_multicast() {
                    // Sockets that share a port would let another program's in unnoticed.
                    hold(udp)?;
                }
                let sharing =
                    |share| spread.map_or(Sharing::Usual, |of| Sharing::Spread { share, of });
                let open = |share| Ok(entry(None, Some(listen(udp, sharing(share))?), None));
                (0..count).map(open).collect()
            }
        }
    }

    fn insert(&mut self, entry: Entry) -> Result<Lane> {
        let (lane, place) = (entry.lane, entry.lane.place as usize);
        for socket in entry.sockets() {
            self.poller.watch_reading(socket, place)?;
        }
        self.entries
            .resize_with(self.entries.len().max(place + 1), || None);
        self.entries[place] = Some(entry);
        Ok(lane)
    }

    pub(crate) fn lanes(&self) -> impl Iterator<Item = Lane> {
        self.entries.iter().flatten().map(|entry| entry.lane)
    }

    fn entry(&mut self, lane: Lane) -> Result<&mut Entry> {
        let entry = self.entries.get_mut(lane.place as usize);
        (entry
            .and_then(Option::as_mut)
            .filter(|entry| entry.lane == lane))
        .ok_or_else(Lane::unknown)
    }

    /// Takes no more packets on the lane. Those that have come are still delivered.
    pub(crate) fn unsubscribe(&mut self, lane: Lane) -> Result<()> {
        let entry = self.entry(lane)?;
        // The socket first, as it would get what the filter no longer takes.
        let closed = entry.listener.as_ref().map_or(Ok(()), Listener::close);
        entry.tap.iter_mut().for_each(Tap::close);
        closed
    }

    pub(crate) fn leave(&mut self, lane: Lane) -> Result<()> {
        self.entry(lane)?;
        self.end_batch();
        let place = lane.place as usize;
        let purged = self.unsubscribe(lane).and_then(|()| self.purge(place));
        if let Some(inbox) = self.inbox.as_mut().filter(|_| self.inbox_place == place) {
            self.counts.purged += inbox.discard();
        }
        if let Some(entry) = self.entries[place].take() {
            entry
                .sockets()
                .for_each(|socket| self.poller.forget(socket));
        }
        purged
    }

    /// Empties a lane of frames, or one that takes no more.
    fn purge(&mut self, place: usize) -> Result<()> {
        let Some(entry) = &mut self.entries[place] else {
            return Ok(());
        };
        self.counts.purged += entry.tap.as_mut().map_or(0, Tap::purge);
        if let Some(listener) =
            (entry.listener.as_ref()).filter(|one| host::has_datagram(one.socket()))
        {
            // Ours may still hold another lane's datagrams.
            let mut inbox = Inbox::new()?;
            while inbox.read(listener)? {
                self.counts.purged += inbox.discard();
            }
        }
        Ok(())
    }

    pub(crate) fn reset(&mut self, lane: Lane) -> Result<()> {
        self.entry(lane)?;
        self.end_batch();
        self.purge(lane.place as usize)
    }

    pub(crate) fn set_pattern(&mut self, pattern: Pattern) -> Result<()> {
        let options = LaneOptions {
            pattern,
            ..self.options.clone()
        };
        options.frame_len_on(&self.device)?;
        self.end_batch();
        if let Some(reader) = &mut self.reader {
            reader.set_pattern(&options.pattern)?;
        }
        self.options = options;
        (0..self.entries.len()).try_for_each(|place| self.purge(place))
    }

    #[inline]
    pub(crate) fn counts(&self) -> Counts {
        let too_long = self.reader.as_ref().map_or(0, |reader| reader.too_long)
            + self.inbox.as_ref().map_or(0, |inbox| inbox.too_long);
        Counts {
            too_long,
            ..self.counts
        }
    }

    pub(crate) fn device(&self) -> &Adapter {
        &self.device
    }

    /// Whether a frame with an unfinished checksum is known to be one packet.
    pub(crate) fn has_single_packets(&self) -> bool {
        (self.reader.as_ref()).is_some_and(|reader| reader.port().is_native())
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let (device, entries) = (&self.device, || self.entries.iter().flatten());
        let mut warnings = (self.reader.as_ref()).map_or_else(Vec::new, |one| one.warnings(device));
        for warning in entries()
            .flat_map(|entry| &entry.listener)
            .flat_map(Listener::warnings)
        {
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        if entries()
            .flat_map(|entry| &entry.tap)
            .any(Tap::has_starved_the_card)
        {
            warnings.push(format!(
                "host_drops is a lower bound, as the card ran out of our buffers; `ethtool -S {}` \
                 shows what it dropped",
                device.interface.port_name()
            ));
        }
        let is_ipv6 = entries().any(|entry| entry.rule.is_ipv6());
        let name = device.interface();
        warnings.extend(self.longest_detour.map(|len| match len > device.max_datagram(is_ipv6) {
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

impl Entry {
    fn sockets(&self) -> impl Iterator<Item = &Socket> {
        let listener = self.listener.iter().map(Listener::socket);
        self.tap.iter().flat_map(Tap::sockets).chain(listener)
    }
}

impl AsFd for Lanes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
