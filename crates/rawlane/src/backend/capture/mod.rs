//! pcap and pcapng files as a source of UDP payloads.
//!
//! From the bottom up: `input` undoes gzip, `records` finds the frames, `link` their IP packets,
//! `fragments` joins those, and `datagrams` yields UDP. This file picks one stream of them.

mod census;
mod datagrams;
mod fragments;
mod input;
mod link;
mod packet;
mod records;
mod section;
mod source;
#[cfg(test)]
mod tests;

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek};
use std::net::SocketAddr;
use std::path::Path;

use self::census::Census;
use self::datagrams::{Datagram, Datagrams, Limits};
pub use self::packet::CapturedPacket;
pub(crate) use self::source::Replay;
use crate::error::{Error, Result};

const DEFAULT_LIMITS: Limits = Limits {
    // Capture tools save at most 256 KiB of a packet.
    max_record: 16 << 20,
    fragment_memory: 16 << 20,
};

/// One stream's UDP payloads, read from a pcap or pcapng capture that may be gzipped.
///
/// A stream is all that was sent to one address and port. A capture that holds several needs a
/// [`destination`](Self::destination). Checksums are not checked, because a capture made on the
/// sending host holds them as they were before the card filled them in.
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
    datagrams: Datagrams,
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
    /// Opens a capture file and reads its header.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let name = format!("{:?}", path.as_ref());
        let failed = |cause| Error::io(format_args!("open {name}"), cause);
        let file = File::open(&path).map_err(failed)?;
        let is_regular = file.metadata().map_err(failed)?.is_file();
        let unread_file = is_regular
            .then(|| file.try_clone())
            .transpose()
            .map_err(failed)?;
        Ok(Self {
            title: path.as_ref().display().to_string(),
            ..Self::new(name, Box::new(file), unread_file)?
        })
    }

    /// Reads a capture from a pipe or any other reader, starting with its header.
    pub fn from_reader(reader: impl Read + Send + 'static) -> Result<Self> {
        Self::new("the input".into(), Box::new(reader), None)
    }

    /// Whether a file that begins with `start` is a capture.
    ///
    /// Twelve bytes are enough to tell, or 4 KiB if they are gzipped.
    pub fn recognizes(start: &[u8]) -> bool {
        records::is_capture(&input::peek(start, records::SIGNATURE_LEN))
    }

    fn new(name: String, reader: input::Source, unread_file: Option<File>) -> Result<Self> {
        Ok(Self {
            datagrams: Datagrams::new(reader, &name, DEFAULT_LIMITS)?,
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
    pub fn destination(mut self, destination: SocketAddr) -> Self {
        self.choice = Choice::Given(destination);
        self
    }

    /// Has a [`Receiver`](crate::Receiver) merge what was sent to `destination`, in this same
    /// capture, as a redundant leg of the stream.
    pub fn backup_to(mut self, destination: SocketAddr) -> Self {
        self.backup = Some(Backup::Destination(destination));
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
        self.datagrams.limits.max_record = bytes;
        self
    }

    /// The memory for datagrams that still lack an IP fragment. By default 16 MiB. Past it, the
    /// one that has waited longest is given up, with a warning.
    pub fn fragment_memory(mut self, bytes: usize) -> Self {
        self.datagrams.limits.fragment_memory = bytes;
        self
    }

    /// The stream's next payload in the file's order, or `None` at the end.
    ///
    /// Packets that the snap length has cut are left out, and named in the
    /// [`warnings`](Self::warnings).
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput), with a list of the streams, if there are
    /// several and none was chosen, or if the chosen one is not among them. A regular file gives
    /// this error before any payload; a pipe gives it as soon as it is known.
    pub fn next_payload(&mut self) -> Result<Option<&[u8]>> {
        while let Some(datagram) = self.advance()? {
            if datagram.missing == 0 && !self.is_backup(datagram.destination) {
                return Ok(Some(self.datagrams.payload(&datagram)));
            }
        }
        Ok(None)
    }

    /// The file's next datagram of any stream, whole or not, or `None` at the end.
    pub fn next_packet(&mut self) -> Result<Option<CapturedPacket<'_>>> {
        self.unread_file = None;
        let datagram = self.unless_failed(|capture| capture.datagrams.next())?;
        self.has_given_others |= datagram.is_some();
        Ok(datagram.map(|datagram| CapturedPacket {
            payload: self.datagrams.payload(&datagram),
            datagram,
        }))
    }

    /// What was wrong with the part of the capture that has been read, a sentence each.
    pub fn warnings(&self) -> Vec<String> {
        let legs = [self.chosen(), self.backup_destination()];
        let addresses: Vec<_> = legs.iter().flatten().map(SocketAddr::ip).collect();
        let mut warnings = self.datagrams.warnings(&self.name, &addresses);
        if let (packets @ 1.., bytes) = self.cut {
            warnings.push(format!(
                "the snap length cut {packets} of the stream's packets short (truncated), so \
                 {bytes} bytes of their payloads are missing; capture whole packets with \
                 `tcpdump -s 0`"
            ));
        }
        if !self.datagrams.has_ended() || self.has_given_others {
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
        while let Some(datagram) = self.datagrams.next()? {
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
        while let Ok(Some(datagram)) = self.datagrams.next() {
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
        self.datagrams = Datagrams::new(Box::new(file), &self.name, self.datagrams.limits)?;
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
            format!("{name} holds no UDP packets, to {wanted} or elsewhere")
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
