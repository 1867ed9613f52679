//! pcap and pcapng files as a source of UDP payloads.
//!
//! From the bottom up: `input` undoes compression, `records` finds the frames, `datagrams` the UDP
//! in them, through links, tunnels and `fragments`, and `flows` undoes the capturing host's
//! offloads. This file picks one stream.

mod census;
mod compression;
mod datagrams;
mod flows;
mod fragments;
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

use std::fmt;
use std::fs::File;
use std::io::Seek;
use std::net::SocketAddr;
use std::path::Path;

use self::census::Census;
use self::compression::Compression;
use self::datagrams::{Datagram, Datagrams, Limits};
use self::flows::Flows;
pub use self::packet::CapturedPacket;
pub(crate) use self::source::Replay;
use crate::error::{Error, Result};
use crate::queue::Splitter;

const DEFAULT_LIMITS: Limits = Limits {
    // Capture tools save at most 256 KiB of a packet.
    max_record: 16 << 20,
    fragment_memory: 16 << 20,
};

/// One stream's UDP payloads, read from a pcap or pcapng capture that may be compressed.
///
/// A stream is all that was sent to one address and port. A capture that holds several needs a
/// [`destination`](Self::destination). Tunnels are opened, records that GSO or GRO has joined are
/// split, and a datagram with a wrong checksum is left out if its sender's others are right.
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
    backup: Option<Backup>,
    census: Census,
    matched: u64,
    matched_backup: u64,
    /// Packets that the snap length cut, and the bytes that it took.
    cut: (u64, u64),
    /// Whether `next_packet` has given anything.
    has_given_others: bool,
    failure: Option<Error>,
}

#[derive(Clone, Copy)]
enum Choice {
    Open,
    /// The only destination so far. Another one is an error.
    Assumed(SocketAddr),
    Given(SocketAddr),
}

enum Backup {
    Destination(SocketAddr),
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
        if let Some(Backup::Capture(backup)) = &mut self.backup {
            backup.flows.splitter = splitter();
        }
        self
    }

    /// Whether a file that begins with `start` is a capture.
    ///
    /// Twelve bytes are enough to tell, unless they are compressed; see
    /// [`signature_len`](Self::signature_len).
    pub fn recognizes(start: &[u8]) -> bool {
        records::is_capture(&input::peek(start, records::SIGNATURE_LEN))
    }

    /// How much of a file [`recognizes`](Self::recognizes) needs, by its first twelve bytes.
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
            matched: 0,
            matched_backup: 0,
            backup: None,
            cut: (0, 0),
            has_given_others: false,
            failure: None,
        })
    }

    /// Chooses the stream that was sent to `destination`. All other packets are passed over.
    /// If that is a tunnel's address and port, the tunnel is not opened.
    pub fn destination(mut self, destination: SocketAddr) -> Self {
        self.choice = Choice::Given(destination);
        self.flows.datagrams.wanted[0] = Some(destination);
        self
    }

    /// Has a [`Receiver`](crate::Receiver) merge what was sent to `destination`, in this same
    /// capture, as a redundant leg of the stream.
    pub fn backup_to(mut self, destination: SocketAddr) -> Self {
        self.backup = Some(Backup::Destination(destination));
        self.flows.datagrams.wanted[1] = Some(destination);
        self
    }

    /// Has a [`Receiver`](crate::Receiver) merge another capture's stream as a redundant leg. The
    /// packets of both are taken in the order of their timestamps.
    pub fn backup(mut self, mut other: Self) -> Self {
        (other.flag, other.backup) = ("--backup-dst", None);
        self.backup = Some(Backup::Capture(Box::new(other)));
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
        while let Some(datagram) = self.advance()? {
            if datagram.missing == 0
                && !datagram.is_corrupt
                && !self.is_backup(datagram.destination)
            {
                return Ok(Some(self.flows.payload(&datagram)));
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
        let legs = [self.chosen(), self.backup_destination()];
        let addresses: Vec<_> = legs.iter().flatten().map(SocketAddr::ip).collect();
        let mut warnings = self.flows.datagrams.warnings(&self.name, &addresses);
        warnings.extend(self.flows.warnings());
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
        match (self.matched, self.matched_backup, legs) {
            (0, 0, _) if self.census.is_empty() => {
                warnings.push(format!("{name} holds no UDP packets"));
            }
            (0, 1.., [None, _]) => warnings.push(format!("{name} holds only the backup leg")),
            (0, 1.., [Some(silent), _]) | (1.., 0, [_, Some(silent)]) => warnings.push(format!(
                "{name} holds no packets to {silent}, so the stream has only one leg"
            )),
            _ => {}
        }
        warnings
    }

    fn backup_destination(&self) -> Option<SocketAddr> {
        match self.backup {
            Some(Backup::Destination(destination)) => Some(destination),
            _ => None,
        }
    }

    fn is_backup(&self, destination: SocketAddr) -> bool {
        self.backup_destination() == Some(destination)
    }

    fn chosen(&self) -> Option<SocketAddr> {
        match self.choice {
            Choice::Open => None,
            Choice::Assumed(destination) | Choice::Given(destination) => Some(destination),
        }
    }

    /// The next datagram of either leg.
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
        let (chosen, backup) = (self.chosen(), self.backup_destination());
        let matters = |to| chosen.is_none_or(|chosen| chosen == to) || backup == Some(to);
        while let Some(datagram) = self.flows.next(matters)? {
            let is_backup = self.is_backup(datagram.destination);
            match self.choice {
                _ if is_backup => {}
                Choice::Open => self.choice = Choice::Assumed(datagram.destination),
                _ if self.chosen() == Some(datagram.destination) => {}
                Choice::Assumed(first) => {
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
            self.matched += u64::from(!is_backup);
            self.matched_backup += u64::from(is_backup);
            self.cut.0 += u64::from(datagram.missing > 0);
            self.cut.1 += datagram.missing as u64;
            return Ok(Some(datagram));
        }
        match self.choice {
            Choice::Given(wanted) if self.matched + self.matched_backup == 0 => {
                Err(self.no_such_stream(wanted))
            }
            _ => Ok(None),
        }
    }

    /// Unless a stream is chosen, reads a whole file to find its only one, then starts again.
    fn survey(&mut self) -> Result<()> {
        let (Some(mut file), Choice::Open) = (self.unread_file.take(), self.choice) else {
            return Ok(());
        };
        // Damage ends the survey quietly: the second pass reports it, after the packets before it.
        while let Ok(Some(datagram)) = self.flows.datagrams.next() {
            if !self.is_backup(datagram.destination) {
                self.census.count(datagram.destination, 1);
            }
        }
        if self.census.has_several() {
            return Err(self.several_streams(""));
        }
        self.choice = self.census.first().map_or(Choice::Open, Choice::Assumed);
        self.census = Census::default();
        file.rewind()
            .map_err(|cause| Error::io(format_args!("rewind {}", self.name), cause))?;
        let Datagrams { limits, wanted, .. } = self.flows.datagrams;
        self.flows.datagrams = Datagrams::new(Box::new(file), &self.name, limits)?;
        self.flows.datagrams.wanted = wanted;
        Ok(())
    }

    fn several_streams(&self, extent: &str) -> Error {
        Error::invalid(format!(
            "{} holds several UDP streams; choose one of those seen{extent} with {}:{}",
            self.name,
            self.flag,
            self.census.list(self.flag)
        ))
    }

    fn no_such_stream(&self, wanted: SocketAddr) -> Error {
        let name = &self.name;
        Error::invalid(if self.census.is_empty() {
            let reasons = self.flows.datagrams.warnings(name, &[]);
            let reasons: String = reasons.iter().flat_map(|reason| ["; ", reason]).collect();
            format!("{name} holds no UDP packets, to {wanted} or elsewhere{reasons}")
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
