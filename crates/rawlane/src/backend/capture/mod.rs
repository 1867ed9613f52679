//! pcap and pcapng files as a source of UDP payloads.
//!
//! From the bottom up: `input` undoes gzip, `records` finds the frames, `link` their IP packets,
//! `fragments` joins those, and `datagrams` yields UDP. This file picks one stream of them.

mod census;
mod datagrams;
mod fragments;
mod input;
mod link;
mod records;
mod source;
#[cfg(test)]
mod tests;

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek};
use std::net::SocketAddr;
use std::path::Path;

use self::census::Census;
use self::datagrams::{Datagram, Datagrams};
pub(crate) use self::source::Replay;
use crate::{Error, Result};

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
    datagrams: Datagrams,
    /// A regular file that has not been read yet, and so can be surveyed first.
    unread_file: Option<File>,
    choice: Choice,
    census: Census,
    matched: u64,
    cut: u64,
    failure: Option<Error>,
}

#[derive(Clone, Copy)]
enum Choice {
    Open,
    /// The only destination so far. Another one is an error.
    Assumed(SocketAddr),
    Given(SocketAddr),
}

/// A UDP payload as the capture holds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Captured<'a> {
    Whole(&'a [u8]),
    /// Cut by the snap length: the bytes that exist.
    Cut(&'a [u8]),
}

impl Capture {
    /// Opens a capture file and reads its header.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let name = format!("{:?}", path.as_ref());
        let failed = |cause| Error::io(format_args!("open {name}"), cause);
        let file = File::open(path).map_err(failed)?;
        let is_regular = file.metadata().map_err(failed)?.is_file();
        let unread_file = is_regular
            .then(|| file.try_clone())
            .transpose()
            .map_err(failed)?;
        Self::new(name, Box::new(file), unread_file)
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
            datagrams: Datagrams::new(reader, &name)?,
            name,
            unread_file,
            choice: Choice::Open,
            census: Census::default(),
            matched: 0,
            cut: 0,
            failure: None,
        })
    }

    /// Chooses the stream that was sent to `destination`. All other packets are passed over.
    pub fn destination(mut self, destination: SocketAddr) -> Self {
        self.choice = Choice::Given(destination);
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
            if !datagram.is_cut {
                return Ok(Some(self.datagrams.payload(&datagram)));
            }
        }
        Ok(None)
    }

    /// As [`next_payload`](Self::next_payload), with the packets that were cut.
    pub(crate) fn next_datagram(&mut self) -> Result<Option<Captured<'_>>> {
        Ok(self.advance()?.map(|datagram| {
            let payload = self.datagrams.payload(&datagram);
            if datagram.is_cut {
                Captured::Cut(payload)
            } else {
                Captured::Whole(payload)
            }
        }))
    }

    /// What was wrong with the part of the capture that has been read, a sentence each.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.datagrams.warnings(&self.name, self.chosen());
        if self.cut > 0 {
            warnings.push(format!(
                "the snap length cut {} of the stream's packets short, so their payloads are \
                 missing; capture whole packets with `tcpdump -s 0`",
                self.cut
            ));
        }
        if self.datagrams.has_ended() && self.matched == 0 && self.census.is_empty() {
            warnings.push(format!("{} holds no UDP packets", self.name));
        }
        warnings
    }

    fn chosen(&self) -> Option<SocketAddr> {
        match self.choice {
            Choice::Open => None,
            Choice::Assumed(destination) | Choice::Given(destination) => Some(destination),
        }
    }

    fn advance(&mut self) -> Result<Option<Datagram>> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        self.find_next()
            .inspect_err(|failure| self.failure = Some(failure.clone()))
    }

    fn find_next(&mut self) -> Result<Option<Datagram>> {
        if let (Some(file), Choice::Open) = (self.unread_file.take(), self.choice) {
            self.survey(file)?;
        }
        while let Some(datagram) = self.datagrams.next()? {
            match self.choice {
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
            self.matched += 1;
            self.cut += u64::from(datagram.is_cut);
            return Ok(Some(datagram));
        }
        match self.choice {
            Choice::Given(wanted) if self.matched == 0 => Err(self.no_such_stream(wanted)),
            _ => Ok(None),
        }
    }

    /// Reads the whole file to see that it holds one stream, then starts again.
    fn survey(&mut self, mut file: File) -> Result<()> {
        // Damage ends the survey quietly: the second pass reports it, after the packets before it.
        while let Ok(Some(datagram)) = self.datagrams.next() {
            self.census.count(datagram.destination, 1);
        }
        if self.census.has_several() {
            return Err(self.several_streams(""));
        }
        self.census = Census::default();
        file.rewind()
            .map_err(|cause| Error::io(format_args!("rewind {}", self.name), cause))?;
        self.datagrams = Datagrams::new(Box::new(file), &self.name)?;
        Ok(())
    }

    fn several_streams(&self, extent: &str) -> Error {
        Error::invalid(format!(
            "{} holds several UDP streams; choose one of those seen{extent} with --dst:{}",
            self.name, self.census
        ))
    }

    fn no_such_stream(&self, wanted: SocketAddr) -> Error {
        let name = &self.name;
        Error::invalid(if self.census.is_empty() {
            format!("{name} holds no UDP packets, to {wanted} or elsewhere")
        } else {
            format!(
                "{name} holds no packets to {wanted}; choose a stream with --dst:{}",
                self.census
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
