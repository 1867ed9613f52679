//! The frames in a pcap or pcapng container.

use std::ops::Range;

use pcap_parser::{nom, parse_pcap_header};

use super::input::{Input, Source};
use super::pcap::{self, Pcap};
use super::section::{self, Section};
use crate::error::{Error, ErrorKind, Result};

/// The bytes that tell a capture from any other file.
pub(super) const SIGNATURE_LEN: usize = 12;

pub(super) fn is_capture(start: &[u8]) -> bool {
    let is_pcap = start.len() >= 4 && !matches!(parse_pcap_header(start), Err(nom::Err::Error(_)));
    is_pcap || section::is_big_endian(start).is_some()
}

/// A captured frame, as a place in [`Records::bytes`].
#[derive(Clone)]
pub(super) struct Frame {
    pub link_type: u16,
    pub range: Range<usize>,
    /// Bytes that the snap length cut off.
    pub cut: usize,
    /// Nanoseconds since 1970.
    pub time: Option<u64>,
}

/// What a parser makes of the bytes that are available.
pub(super) enum Step {
    /// A record of this length, which may hold a frame.
    Record(usize, Option<Frame>),
    /// At least this many more bytes are needed.
    Incomplete(usize),
    Damaged(&'static str),
}

impl<E> From<nom::Err<E>> for Step {
    fn from(error: nom::Err<E>) -> Self {
        match error {
            nom::Err::Incomplete(nom::Needed::Size(more)) => Self::Incomplete(more.get()),
            nom::Err::Incomplete(nom::Needed::Unknown) => Self::Incomplete(1),
            _ => Self::Damaged("a record's length is impossible"),
        }
    }
}

enum Container {
    Pcap(Pcap),
    PcapNg(Section),
}

pub(super) struct Records {
    name: String,
    input: Input,
    container: Container,
    /// The length of the current record, which stays in the buffer until the next is asked for.
    current_len: usize,
    has_ended: bool,
}

impl Records {
    pub fn new(source: Source, name: &str) -> Result<Self> {
        let failed = |cause| Error::io(format_args!("read {name}"), cause);
        let mut input = Input::new(source).map_err(failed)?;
        let has_header = input.fill(pcap::HEADER_LEN).map_err(failed)?;
        if let Some(advice) = advice_for(input.available()) {
            return Err(Error::invalid(format!("{name} {advice}")));
        }
        let mistake = match input.available() {
            [] if input.is_cut_short() => Some("is cut short inside its first compressed block"),
            [] => Some("is empty"),
            start if !is_capture(start) => Some("is not a capture"),
            _ if !has_header => Some("is cut short inside its header"),
            _ => None,
        };
        if let Some(mistake) = mistake {
            return Err(Error::invalid(format!(
                "{name} {mistake}; give a pcap or pcapng file (compressed or not), as \
                 `tcpdump -w` writes"
            )));
        }
        let (container, current_len) = match parse_pcap_header(input.available()) {
            Ok((_, header)) => (Container::Pcap(Pcap::new(header)), pcap::HEADER_LEN),
            Err(_) => (Container::PcapNg(Section::default()), 0),
        };
        Ok(Self {
            name: name.into(),
            input,
            container,
            current_len,
            has_ended: false,
        })
    }

    /// A record longer than `max_len` is taken for damage.
    pub fn next(&mut self, max_len: usize) -> Result<Option<Frame>> {
        while !self.has_ended {
            self.input.consume(std::mem::take(&mut self.current_len));
            let bytes = self.input.available();
            let step = match &mut self.container {
                Container::Pcap(pcap) => pcap.record(bytes),
                Container::PcapNg(section) => section.block(bytes),
            };
            match step {
                Step::Record(len, _) if len > max_len => return Err(self.too_long(len, max_len)),
                Step::Record(len, frame) => {
                    self.current_len = len;
                    if frame.is_some() {
                        return Ok(frame);
                    }
                }
                Step::Incomplete(more) => self.fill(bytes.len().saturating_add(more), max_len)?,
                Step::Damaged(how) => return Err(self.damaged(how)),
            }
        }
        Ok(None)
    }

    /// The buffer that the latest frame lies in.
    pub fn bytes(&self) -> &[u8] {
        self.input.available()
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn is_cut_short(&self) -> bool {
        self.has_ended && self.input.is_cut_short()
    }

    /// Packets that the capturing tool says it missed.
    pub fn dropped(&self) -> u64 {
        match &self.container {
            Container::Pcap(_) => 0,
            Container::PcapNg(section) => section.dropped(),
        }
    }

    fn fill(&mut self, len: usize, max_len: usize) -> Result<()> {
        if len > max_len {
            return Err(self.too_long(len, max_len));
        }
        let filled = self.input.fill(len);
        self.has_ended = !filled.map_err(|e| Error::io(format_args!("read {}", self.name), e))?;
        // A damaged length may reach past the end, and hide the records behind it.
        let damage = match &self.container {
            _ if !self.has_ended => None,
            Container::Pcap(pcap) => pcap.damage_at_end(self.bytes()),
            Container::PcapNg(section) => section.damage_at_end(self.bytes()),
        };
        self.has_ended &= damage.is_none();
        damage.map_or(Ok(()), |how| Err(self.damaged(how)))
    }

    fn too_long(&self, len: usize, max_len: usize) -> Error {
        self.damaged(&format!(
            "a record claims {len} bytes or more, above the limit of {max_len} (if that is true, raise \
             --max-record)"
        ))
    }

    fn damaged(&self, how: &str) -> Error {
        let (name, position) = (&self.name, self.input.position());
        Error::new(
            ErrorKind::Io,
            format!("{name} is damaged at byte {position}: {how}; nothing after it can be read"),
        )
    }
}

/// What to do about a file that is not a capture, but may hold one.
fn advice_for(start: &[u8]) -> Option<String> {
    const PACKERS: [(&[u8], &str); 2] = [(b"BZh", "bzip2 -dc"), (b"PK\x03\x04", "unzip -p")];
    const OTHER_FORMATS: [&[u8]; 4] = [b"snoop\0", b"GMBU", b"XCP\0", b"\x7fver"];
    if OTHER_FORMATS.iter().any(|magic| start.starts_with(magic)) {
        return Some("is another tool's capture; convert it with `editcap -F pcapng`".into());
    }
    let (_, unpack) = PACKERS.iter().find(|(magic, _)| start.starts_with(magic))?;
    Some(format!(
        "is compressed, and not with gzip, zstd, xz or lz4; pipe it in, as in \
         `{unpack} FILE | rawlane recv - ...`"
    ))
}
