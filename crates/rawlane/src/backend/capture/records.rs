//! The frames in a pcap or pcapng container.

use std::ops::Range;

use pcap_parser::{
    BOM_MAGIC, EPB_MAGIC, IDB_MAGIC, PcapHeader, SHB_MAGIC, SPB_MAGIC, nom, parse_pcap_frame,
    parse_pcap_frame_be, parse_pcap_frame_modified, parse_pcap_header, parse_unknownblock_be,
    parse_unknownblock_le,
};

use super::input::{Input, Source};
use crate::{Error, ErrorKind, Result};

/// The bytes that tell a capture from any other file.
pub(super) const SIGNATURE_LEN: usize = 12;
/// A longer record is taken for damage. Capture tools save at most 256 KiB of a packet.
const MAX_RECORD_LEN: usize = 16 << 20;
const MAX_INTERFACES: usize = 65_536;
const PCAP_HEADER_LEN: usize = 24;
/// The packet block of early pcapng writers.
const OBSOLETE_PACKET_MAGIC: u32 = 2;
/// A pcapng block's type and length, which its body follows.
const BLOCK_HEADER_LEN: usize = 8;

pub(super) fn is_capture(start: &[u8]) -> bool {
    let is_pcap = start.len() >= 4 && !matches!(parse_pcap_header(start), Err(nom::Err::Error(_)));
    is_pcap || section_is_big_endian(start).is_some()
}

/// The byte order of the pcapng section that starts here, if one does.
fn section_is_big_endian(block: &[u8]) -> Option<bool> {
    let mark = block.strip_prefix(&SHB_MAGIC.to_le_bytes())?.get(4..8)?;
    let is_big = mark == BOM_MAGIC.to_be_bytes();
    (is_big || mark == BOM_MAGIC.to_le_bytes()).then_some(is_big)
}

/// A captured frame, as a place in [`Records::bytes`].
pub(super) struct Frame {
    pub link_type: u16,
    pub range: Range<usize>,
}

/// What a parser makes of the bytes that are available.
enum Step {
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
    Pcap(PcapHeader),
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
        let has_header = input.fill(PCAP_HEADER_LEN).map_err(failed)?;
        let mistake = match input.available() {
            [] => Some("is empty"),
            start if !is_capture(start) => Some("is not a capture"),
            _ if !has_header => Some("is cut short inside its header"),
            _ => None,
        };
        if let Some(mistake) = mistake {
            return Err(Error::invalid(format!(
                "{name} {mistake}; give a pcap or pcapng file (gzipped or not), as \
                 `tcpdump -w` writes"
            )));
        }
        let (container, current_len) = match parse_pcap_header(input.available()) {
            Ok((_, header)) => (Container::Pcap(header), PCAP_HEADER_LEN),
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

    pub fn next(&mut self) -> Result<Option<Frame>> {
        while !self.has_ended {
            self.input.consume(std::mem::take(&mut self.current_len));
            let bytes = self.input.available();
            let step = match &mut self.container {
                Container::Pcap(header) => pcap_record(header, bytes),
                Container::PcapNg(section) => section.block(bytes),
            };
            match step {
                Step::Record(len, frame) => {
                    self.current_len = len;
                    if frame.is_some() {
                        return Ok(frame);
                    }
                }
                Step::Incomplete(more) => self.fill(bytes.len().saturating_add(more))?,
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

    fn fill(&mut self, len: usize) -> Result<()> {
        if len > MAX_RECORD_LEN {
            return Err(self.damaged("a record claims more than the limit of 16 MiB"));
        }
        let filled = self.input.fill(len);
        self.has_ended = !filled.map_err(|e| Error::io(format_args!("read {}", self.name), e))?;
        Ok(())
    }

    fn damaged(&self, how: &str) -> Error {
        let (name, position) = (&self.name, self.input.position());
        Error::new(
            ErrorKind::Io,
            format!("{name} is damaged at byte {position}: {how}; nothing after it can be read"),
        )
    }
}

fn pcap_record(header: &PcapHeader, bytes: &[u8]) -> Step {
    let parsed = if header.is_modified_format() {
        parse_pcap_frame_modified(bytes)
    } else if header.is_bigendian() {
        parse_pcap_frame_be(bytes)
    } else {
        parse_pcap_frame(bytes)
    };
    parsed.map_or_else(Step::from, |(rest, record)| {
        let len = bytes.len() - rest.len();
        let frame = Frame {
            // The upper half tells of an FCS, which the IP length trims in any case.
            link_type: header.network.0 as u16,
            range: len - record.data.len()..len,
        };
        Step::Record(len, Some(frame))
    })
}

/// A pcapng section: each has a byte order and interfaces of its own.
#[derive(Default)]
struct Section {
    is_big_endian: bool,
    interfaces: Vec<Interface>,
}

struct Interface {
    link_type: u16,
    /// Zero for no limit.
    snap_len: u32,
}

impl Section {
    /// Takes every block as an opaque one and reads the few fields that matter. The parser's
    /// typed blocks would allocate for each packet that has options.
    fn block(&mut self, bytes: &[u8]) -> Step {
        let starts_section = section_is_big_endian(bytes);
        let parsed = if starts_section.unwrap_or(self.is_big_endian) {
            parse_unknownblock_be(bytes)
        } else {
            parse_unknownblock_le(bytes)
        };
        let block = match parsed {
            Ok((_, block)) if block.block_len1 == block.block_len2 => block,
            Ok(_) => return Step::Damaged("a block's two lengths differ"),
            Err(error) => return error.into(),
        };
        if let Some(is_big_endian) = starts_section {
            self.is_big_endian = is_big_endian;
            self.interfaces.clear();
        }
        match self.read_body(self.word(bytes, 0), block.data) {
            Ok(frame) => Step::Record(block.block_len1 as usize, frame),
            Err(how) => Step::Damaged(how),
        }
    }

    fn read_body(
        &mut self,
        block_type: u32,
        body: &[u8],
    ) -> std::result::Result<Option<Frame>, &'static str> {
        let (index, start, captured_len) = match block_type {
            EPB_MAGIC => (self.word(body, 0), 20, Some(self.word(body, 12))),
            OBSOLETE_PACKET_MAGIC => (self.first_half(body).into(), 20, Some(self.word(body, 12))),
            SPB_MAGIC => (0, 4, None),
            IDB_MAGIC if self.interfaces.len() == MAX_INTERFACES => {
                return Err("a section has more than the limit of 65,536 interfaces");
            }
            IDB_MAGIC => {
                self.interfaces.push(Interface {
                    link_type: self.first_half(body),
                    snap_len: self.word(body, 4),
                });
                return Ok(None);
            }
            _ => return Ok(None),
        };
        let interface = (self.interfaces.get(index as usize))
            .ok_or("a packet names an interface that was never described")?;
        let len = captured_len.unwrap_or_else(|| match interface.snap_len {
            0 => self.word(body, 0),
            snap_len => self.word(body, 0).min(snap_len),
        }) as usize;
        if body.len().checked_sub(start).is_none_or(|room| room < len) {
            return Err("a packet is longer than its block");
        }
        let start = BLOCK_HEADER_LEN + start;
        Ok(Some(Frame {
            link_type: interface.link_type,
            range: start..start + len,
        }))
    }

    /// The 32-bit field at `offset`, or zero past the end.
    fn word(&self, bytes: &[u8], offset: usize) -> u32 {
        let field = bytes
            .get(offset..)
            .and_then(<[u8]>::first_chunk)
            .unwrap_or(&[0; 4]);
        if self.is_big_endian {
            u32::from_be_bytes(*field)
        } else {
            u32::from_le_bytes(*field)
        }
    }

    /// The 16-bit field that a block's body starts with.
    fn first_half(&self, body: &[u8]) -> u16 {
        (self.word(body, 0) >> if self.is_big_endian { 16 } else { 0 }) as u16
    }
}
