//! pcap and pcapng files as a source of UDP payloads, or those of raw Ethernet.
//!
//! From the bottom up: `input` undoes compression, `records` finds the frames, `datagrams` the UDP
//! in them, through links, tunnels and `fragments`, and `flows` undoes the capturing host's
//! offloads. This file picks one stream.

mod census;
mod compression;
mod datagrams;
mod flows;
mod fragments;
mod frames;
mod input;
mod link;
mod packet;
mod pcap;
mod records;
mod section;
mod skipped;
mod source;
#[cfg(test)]
mod tests;
mod writer;

use std::fmt;
use std::fs::File;
use std::io::Seek;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use self::census::Census;
use self::compression::Compression;
use self::datagrams::{Datagram, Datagrams, Limits};
use self::flows::Flows;
pub use self::frames::CapturedFrame;
use self::frames::Fragmented;
pub use self::packet::CapturedPacket;
pub(crate) use self::source::Replay;
pub(crate) use self::writer::CaptureFile;
use crate::endpoints::Endpoints;
use crate::error::{Error, Result};
use crate::queue::Splitter;
use crate::spelling::{all_spelled, spelled};
use crate::wire::Address;

const DEFAULT_LIMITS: Limits = Limits {
    // Capture tools save at most 256 KiB of a packet.
    max_record: 16 << 20,
    fragment_memory: 16 << 20,
};

/// One stream's UDP payloads, read from a pcap or pcapng capture that may be compressed.
///
/// A stream is all that was sent to one address and port, or to a [list](Self::destinations) of them.
/// A capture that holds several needs a [`destination`](Self::destination). Tunnels are opened, records that GSO or GRO has joined are
/// split, and a datagram with a wrong checksum is left out if its sender's others are right.
///
/// A stream of raw Ethernet is chosen by an `eth://` address, unless the file has no other.
///
/// ```no_run
/// let mut capture = rawlane::Capture::open("feed.pcap")?.destination("239.1.2.3:5000".parse()?);
/// while let Some(payload) = capture.next_payload()? {
///     println!("{} bytes", payload.len());
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Capture {
    /// What messages call the capture.
    name: String,
    /// The same without quotes, for the name of a leg.
    title: String,
    /// The option that chooses its stream, for messages.
    flag: &'static str,
    flows: Flows,
    /// A regular file that has not been read yet, and so can be surveyed first.
    unread_file: Option<File>,
    choice: Choice,
    backups: Vec<Backup>,
    census: Census,
    fragmented: Fragmented,
    matched: u64,
    /// Packets that the snap length cut, and the bytes that it took.
    cut: (u64, u64),
    /// Whether `next_packet` has given anything.
    has_given_others: bool,
    failure: Option<Error>,
}

enum Choice {
    Open,
    /// The only destination so far. Another one is an error.
    Assumed(Endpoints),
    Given(Endpoints),
}

impl Choice {
    fn endpoints(&self) -> Option<&Endpoints> {
        match self {
            Self::Open => None,
            Self::Assumed(endpoints) | Self::Given(endpoints) => Some(endpoints),
        }
    }
}

enum Backup {
    /// In the same capture, with its packets so far.
    Destination(Endpoints, u64),
    Capture(Box<Capture>),
}

impl Capture {
    pub(crate) fn of_file(path: &Path, splitter: Box<dyn Splitter>) -> Result<Self> {
        let name = format!("{path:?}");
        let failed = |cause| Error::io(format_args!("open {name}"), cause);
        let file = File::open(path).map_err(failed)?;
        let is_regular = file.metadata().map_err(failed)?.is_file();
        let unread_file = is_regular
            .then(|| file.try_clone())
            .transpose()
            .map_err(failed)?;
        Ok(Self {
            title: path.display().to_string(),
            ..Self::new(name, Box::new(file), unread_file, splitter)?
        })
    }

    pub(crate) fn of_reader(reader: input::Source, splitter: Box<dyn Splitter>) -> Result<Self> {
        Self::new("the input".into(), reader, None, splitter)
    }

    /// Replaces what splits joined records, also in a backup.
    pub(crate) fn split_by(mut self, splitter: impl Fn() -> Box<dyn Splitter>) -> Self {
        self.flows.splitter = splitter();
        for backup in &mut self.backups {
            if let Backup::Capture(backup) = backup {
                backup.flows.splitter = splitter();
            }
        }
        self
    }

    /// Says what the receiver's layout knows of raw frames, also to a backup.
    pub(crate) fn expecting(mut self, ether_type: Option<u16>, stated_len: Option<usize>) -> Self {
        let expect = |flows: &mut Flows| {
            let raw = &mut flows.datagrams.raw;
            (raw.ether_type, raw.stated_len) = (ether_type, stated_len);
        };
        expect(&mut self.flows);
        for backup in &mut self.backups {
            if let Backup::Capture(backup) = backup {
                expect(&mut backup.flows);
            }
        }
        self
    }

    /// Counts raw Ethernet among its streams, one for each EtherType and destination. The protocols
    /// that run a network, such as ARP, LLDP and PTP, are still passed over unless they are chosen.
    pub fn with_ethernet(mut self) -> Self {
        self.flows.datagrams.raw.is_any = true;
        self
    }

    /// Whether a file that begins with `start` is a capture.
    ///
    /// Twelve bytes are enough to tell, unless they are compressed; see
    /// [`signature_len`](Self::signature_len).
    #[doc(hidden)]
    pub fn recognizes(start: &[u8]) -> bool {
        records::is_capture(&input::peek(start, records::SIGNATURE_LEN))
    }

    /// How much of a file [`recognizes`](Self::recognizes) needs, by its first twelve bytes.
    #[doc(hidden)]
    pub fn signature_len(start: &[u8]) -> usize {
        Compression::of(start).map_or(records::SIGNATURE_LEN, Compression::first_block_len)
    }

    fn new(
        name: String,
        reader: input::Source,
        unread_file: Option<File>,
        splitter: Box<dyn Splitter>,
    ) -> Result<Self> {
        Ok(Self {
            flows: Flows::new(Datagrams::new(reader, &name, DEFAULT_LIMITS)?, splitter),
            title: name.clone(),
            flag: "--dst",
            name,
            unread_file,
            choice: Choice::Open,
            census: Census::default(),
            fragmented: Fragmented::default(),
            matched: 0,
            backups: Vec::new(),
            cut: (0, 0),
            has_given_others: false,
            failure: None,
        })
    }

    /// Chooses the stream that was sent to `destination`. All other packets are passed over.
    /// If that is a tunnel's address and port, the tunnel is not opened.
    pub fn destination(self, destination: SocketAddr) -> Self {
        self.destinations(destination.into())
    }

    /// Likewise for a stream that was sent to several addresses.
    pub fn destinations(mut self, destinations: Endpoints) -> Self {
        // A choice that matches nothing is then answered with the streams that there are.
        self.flows.datagrams.raw.is_any |= destinations.is_ethernet();
        self.choice = Choice::Given(destinations.clone());
        self.flows.datagrams.wanted.push(destinations);
        self
    }

    /// Has a [`Receiver`](crate::Receiver) merge what was sent to `destination`, in this same
    /// capture, as one more redundant leg of the stream.
    pub fn backup_to(self, destination: SocketAddr) -> Self {
        self.backup_destinations(destination.into())
    }

    /// Likewise for a leg that was sent to several addresses.
    pub fn backup_destinations(mut self, destinations: Endpoints) -> Self {
        self.flows.datagrams.wanted.push(destinations.clone());
        self.backups.push(Backup::Destination(destinations, 0));
        self
    }

    /// Has a [`Receiver`](crate::Receiver) merge another capture's stream as one more leg. The
    /// packets of all are taken in the order of their timestamps.
    pub fn backup(mut self, mut other: Self) -> Self {
        (other.flag, other.backups) = ("--backup-dst", Vec::new());
        self.backups.push(Backup::Capture(Box::new(other)));
        self
    }

    /// A record longer than this is taken for damage. By default 16 MiB.
    pub fn max_record(mut self, bytes: usize) -> Self {
        self.flows.datagrams.limits.max_record = bytes;
        self
    }

    /// The memory for datagrams that still lack an IP fragment. By default 16 MiB. Past it, the
    /// one that has waited longest is given up, with a warning.
    pub fn fragment_memory(mut self, bytes: usize) -> Self {
        self.flows.datagrams.limits.fragment_memory = bytes;
        self
    }

    /// The stream's next payload in the file's order, or `None` at the end.
    ///
    /// Packets that the snap length has cut, or whose checksum is wrong, are left out, and named in
    /// the [`warnings`](Self::warnings).
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput), with a list of the streams, if there are
    /// several and none was chosen, or if the chosen one is not among them. A regular file gives
    /// this error before any payload; a pipe gives it as soon as it is known.
    pub fn next_payload(&mut self) -> Result<Option<&[u8]>> {
        Ok(self.next_in_stream()?.map(|packet| packet.payload()))
    }

    /// As [`next_payload`](Self::next_payload), with the packet's time and addresses.
    pub fn next_in_stream(&mut self) -> Result<Option<CapturedPacket<'_>>> {
        while let Some(datagram) = self.advance()? {
            if datagram.missing == 0 && !datagram.is_corrupt && self.backup_of(&datagram).is_none()
            {
                let payload = self.flows.payload(&datagram);
                return Ok(Some(CapturedPacket { datagram, payload }));
            }
        }
        Ok(None)
    }

    /// The file's next datagram of any stream, whole or not, or `None` at the end.
    pub fn next_packet(&mut self) -> Result<Option<CapturedPacket<'_>>> {
        self.unread_file = None;
        let datagram = self.unless_failed(|capture| {
            loop {
                match capture.flows.next(|_| true)? {
                    Some(datagram) if datagram.is_corrupt => {}
                    next => break Ok(next),
                }
            }
        })?;
        self.has_given_others |= datagram.is_some();
        Ok(datagram.map(|datagram| CapturedPacket {
            payload: self.flows.payload(&datagram),
            datagram,
        }))
    }

    /// What was wrong with the part of the capture that has been read, a sentence each.
    pub fn warnings(&self) -> Vec<String> {
        let backups = self.backups_within().map(|(_, leg, _)| leg);
        let endpoints = self.chosen().into_iter().chain(backups).flatten();
        let mut addresses = Vec::from_iter(endpoints.map(|one| one.address().ip()));
        if addresses.iter().any(IpAddr::is_unspecified) {
            addresses.clear();
        }
        let mut warnings = all_spelled(self.flows.datagrams.warnings(&self.name, &addresses));
        warnings.extend(self.flows.warnings().map(spelled));
        if let (packets @ 1.., bytes) = self.cut {
            warnings.push(format!(
                "the snap length cut {packets} of the stream's packets short (truncated), so \
                 {bytes} bytes of their payloads are missing; capture whole packets with \
                 `tcpdump -s 0`"
            ));
        }
        if !self.flows.has_ended() || self.has_given_others {
            return warnings;
        }
        let name = &self.name;
        match (self.matched, self.matched_on_backups(), self.chosen()) {
            (0, 0, _) if self.census.is_empty() => {
                warnings.push(format!("{name} holds no UDP packets"));
            }
            (0, 0, _) => {}
            (0, _, None) => warnings.push(format!("{name} holds only the backup leg")),
            (matched, _, main) => {
                let backups = self
                    .backups_within()
                    .map(|(_, leg, matched)| (leg, matched));
                let legs = main.map(|main| (main, matched)).into_iter().chain(backups);
                let result = match self.backups.len() {
                    1 => "has only one leg",
                    _ => "lacks a leg",
                };
                for (silent, _) in legs.filter(|&(_, matched)| matched == 0) {
                    let silent = silent.without_scheme();
                    warnings.push(format!(
                        "{name} holds no packets to {silent}, so the stream {result}"
                    ));
                }
            }
        }
        warnings
    }

    /// The backups in this same capture: each one's index, addresses and packets so far.
    fn backups_within(&self) -> impl Iterator<Item = (usize, &Endpoints, u64)> {
        (self.backups.iter().enumerate()).filter_map(|(index, backup)| match backup {
            Backup::Destination(leg, matched) => Some((index, leg, *matched)),
            Backup::Capture(_) => None,
        })
    }

    fn matched_on_backups(&self) -> u64 {
        self.backups_within().map(|(.., matched)| matched).sum()
    }

    fn backup_of(&self, datagram: &Datagram) -> Option<usize> {
        let takes = |leg: &Endpoints| leg.takes(datagram.sender, datagram.destination);
        let found = self.backups_within().find(|(_, leg, _)| takes(leg));
        found.map(|(index, ..)| index)
    }

    /// For each leg: its addresses if they were given, and the capture that has them.
    pub(crate) fn leg_addresses(&self) -> Vec<(Option<&Endpoints>, Option<&str>)> {
        let backups = self.backups.iter().map(|backup| match backup {
            Backup::Destination(leg, _) => (Some(leg), None),
            Backup::Capture(other) => (None, Some(&*other.title)),
        });
        [(self.chosen(), None)].into_iter().chain(backups).collect()
    }

    pub(crate) fn chosen(&self) -> Option<&Endpoints> {
        self.choice.endpoints()
    }

    /// The next datagram of any leg.
    fn advance(&mut self) -> Result<Option<Datagram>> {
        self.unless_failed(Self::find_next)
    }

    fn unless_failed<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        read(self).inspect_err(|failure| self.failure = Some(failure.clone()))
    }

    fn find_next(&mut self) -> Result<Option<Datagram>> {
        self.survey()?;
        let matters = |choice: &Choice, backups: &[Backup], to| {
            let is_its =
                |leg: &Backup| matches!(leg, Backup::Destination(own, _) if own.may_take(to));
            choice.endpoints().is_none_or(|chosen| chosen.may_take(to))
                || backups.iter().any(is_its)
        };
        while let Some(datagram) =
            (self.flows).next(|to| matters(&self.choice, &self.backups, to))?
        {
            let backup = self.backup_of(&datagram);
            match &self.choice {
                _ if backup.is_some() => {}
                Choice::Open => self.choice = Choice::Assumed(datagram.destination.into()),
                Choice::Assumed(only) if only[0].destination() == Some(datagram.destination) => {}
                Choice::Given(wanted) if wanted.takes(datagram.sender, datagram.destination) => {}
                Choice::Assumed(first) => {
                    let first = first[0].destination().unwrap_or(datagram.destination);
                    self.census.count(first, self.matched);
                    self.census.count(datagram.destination, 1);
                    return Err(self.several_streams(" so far"));
                }
                Choice::Given(_) => {
                    // The others matter only to the error for a choice that matches nothing.
                    if self.matched == 0 {
                        self.census.count(datagram.destination, 1);
                    }
                    continue;
                }
            }
            match backup.map(|backup| &mut self.backups[backup]) {
                Some(Backup::Destination(_, matched)) => *matched += 1,
                _ => self.matched += 1,
            }
            self.cut.0 += u64::from(datagram.missing > 0);
            self.cut.1 += datagram.missing as u64;
            return Ok(Some(datagram));
        }
        match &self.choice {
            Choice::Given(wanted) if self.matched + self.matched_on_backups() == 0 => {
                Err(self.no_such_stream(wanted))
            }
            _ => Ok(None),
        }
    }

    /// Unless a stream is chosen, reads a whole file to find its only one, then starts again.
    fn survey(&mut self) -> Result<()> {
        let (Some(mut file), Choice::Open) = (self.unread_file.take(), &self.choice) else {
            return Ok(());
        };
        let raw = self.flows.datagrams.raw;
        self.flows.datagrams.raw.is_any = true;
        // Damage ends the survey quietly: the second pass reports it, after the packets before it.
        while let Ok(Some(datagram)) = self.flows.datagrams.next() {
            if self.backup_of(&datagram).is_none() {
                self.census.count(datagram.destination, 1);
            }
        }
        if !raw.is_any {
            self.census.prefer(raw.ether_type);
        }
        if self.census.has_several() {
            return Err(self.several_streams(""));
        }
        let mut wanted = self.flows.datagrams.wanted.clone();
        self.choice = match self.census.first() {
            None => Choice::Open,
            Some(only @ Address::Udp(_)) => Choice::Assumed(only.into()),
            // The file may have UDP too, which is then passed over.
            Some(only) => {
                wanted.push(only.into());
                Choice::Given(only.into())
            }
        };
        self.census = Census::default();
        file.rewind()
            .map_err(|cause| Error::io(format_args!("rewind {}", self.name), cause))?;
        let limits = self.flows.datagrams.limits;
        self.flows.datagrams = Datagrams::new(Box::new(file), &self.name, limits)?;
        (self.flows.datagrams.wanted, self.flows.datagrams.raw) = (wanted, raw);
        Ok(())
    }

    fn several_streams(&self, extent: &str) -> Error {
        let kind = if self.census.has_ethernet() {
            ""
        } else {
            "UDP "
        };
        Error::invalid(format!(
            "{} holds several {kind}streams; choose one of those seen{extent} with {}:{}",
            self.name,
            self.flag,
            self.census.list(self.flag)
        ))
    }

    fn no_such_stream(&self, wanted: &Endpoints) -> Error {
        let kind = if wanted.is_ethernet() { "" } else { "UDP " };
        let (name, wanted) = (&self.name, wanted.without_scheme());
        Error::invalid(if self.census.is_empty() {
            let reasons = self.flows.datagrams.warnings(name, &[]);
            let reasons: String = reasons.iter().flat_map(|reason| ["; ", reason]).collect();
            format!("{name} holds no {kind}packets, to {wanted} or elsewhere{reasons}")
        } else {
            format!(
                "{name} holds no packets to {wanted}; choose a stream with {}:{}",
                self.flag,
                self.census.list(self.flag)
            )
        })
    }
}

impl fmt::Debug for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Capture")
            .field("name", &self.name)
            .field("destination", &self.chosen())
            .finish_non_exhaustive()
    }
}
