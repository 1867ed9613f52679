//! The layout options that `recv` and `send` share.

use std::net::IpAddr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use rawlane::{Address, Error, Field, Format, Layout, Pattern, Result, SourceField, SourceList};

use crate::values::Parsed;
use crate::{Optional, values};

const USUAL_PAYLOAD_LEN: usize = 1024;
/// A sender's header and key, where no option gives them.
const USUAL_HEADER_LEN: usize = 8;
const USUAL_KEY: &str = "0:u64be";

#[derive(clap::Args)]
#[command(next_help_heading = "Layout")]
pub struct LayoutArgs {
    /// A known stream format. The options below adjust it, or spell a layout out without one
    #[arg(long, ignore_case = true, value_parser = format_parser())]
    format: Option<Format>,

    /// Where the key is in each UDP payload: OFFSET:TYPE or OFFSET:TYPE&MASK, as in 2:u16be
    ///
    /// TYPE is u8, or u16, u24, u32, u48 or u64 followed by be or le. With spead, item:ID is an
    /// immediate item.
    #[arg(long, value_name = "FIELD")]
    seq: Option<Field>,

    /// The key rises by N a packet, or by about that
    #[arg(long, value_name = "N", value_parser = values::positive_count::<u64>)]
    seq_step: Option<u64>,

    /// A slower counter, each value of which spans N packets, as in '2:u16le*32'
    #[arg(long, value_name = "FIELD*N", value_parser = outer)]
    seq_outer: Option<(Field, u64)>,

    /// The key counts messages, and this says how many a packet has; 0 is a heartbeat
    #[arg(long, value_name = "FIELD")]
    count: Option<Field>,

    /// Bytes of stream header at the start of each UDP payload
    ///
    /// By default recv strips nothing, and the header that send writes ends with its last field.
    #[arg(long, value_name = "N", value_parser = values::size::<usize>)]
    header_len: Option<usize>,

    /// Bytes to strip from the end of each UDP payload
    #[arg(long, value_name = "N", value_parser = values::size::<usize>)]
    trailer_len: Option<usize>,

    /// Bytes of payload in each packet, after the header
    ///
    /// By default recv learns it from the first packets, and send uses 1024.
    #[arg(long, value_name = "N", value_parser = values::size::<usize>)]
    payload_len: Option<usize>,

    /// Deal each payload's pieces out to arrays: ARRAY:LEN[@OFFSET], separated by commas
    ///
    /// 0:64,1:64 separates two channels that take turns, and 0:512@512,0:512@0 swaps two halves. A pattern
    /// that is shorter than the payload repeats. With several arrays, rec.bin stands for a file for
    /// each: rec.0.bin, rec.1.bin and so on. send puts the pieces back.
    #[arg(long, value_name = "PIECES")]
    pattern: Option<Pattern>,

    /// Each payload in the file has its stream header
    #[arg(long)]
    keep_headers: bool,

    /// What tells sources apart: a FIELD, sender (address and port, or MAC address), sender-ip or destination. May be repeated
    #[arg(long = "source", value_name = "FIELD|sender")]
    source_fields: Vec<SourceField>,

    /// The sources' ids, as in 0,1,8-15 or 192.0.2.7/0 [default: recv learns them, and send has one]
    #[arg(long, value_name = "LIST")]
    sources: Option<SourceList>,

    /// More sources than this are an error [default: 4096]
    #[arg(long, value_name = "N", value_parser = values::positive_count::<usize>)]
    max_sources: Option<usize>,

    /// Take only these packets: FIELD=VALUE, or sender=ADDR. May be repeated
    ///
    /// send writes the value into each header.
    #[arg(long = "match", value_name = "FIELD=VALUE", value_parser = condition)]
    conditions: Vec<Condition>,

    /// Packets in a frame of sls or gvsp, or a heap of spead [default: recv learns it, and send uses 1]
    #[arg(long, value_name = "N", value_parser = values::positive_count::<u64>)]
    #[arg(conflicts_with_all = ["seq_outer", "frame_rate"])]
    packets_per_frame: Option<u64>,

    /// A thread's frames in a second of vdif or vtp, or a period of codif [default: recv learns it, and send goes by --sample-rate]
    #[arg(long, value_name = "N", value_parser = values::positive_count::<u64>)]
    #[arg(conflicts_with = "seq_outer")]
    frame_rate: Option<u64>,

    /// The bus width of a chdr device: 64, 128, 256 or 512 [default: recv learns it, and send uses 64]
    #[arg(long, value_name = "BITS", value_parser = values::positive_count::<usize>)]
    bus_width: Option<usize>,
}

#[derive(Clone, Copy)]
enum Condition {
    Field(Field, u64),
    Sender(IpAddr, Option<u16>),
    SenderMac([u8; 6]),
}

fn format_parser() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(Format::ALL.iter().map(|format| format.name()))
        .try_map(|name| name.parse::<Format>())
}

fn outer(text: &str) -> Parsed<(Field, u64)> {
    let parts = text.rsplit_once('*');
    let (field, packets) = parts.ok_or("write FIELD*N, in quotes, as in '2:u16le*32'")?;
    let field = field.parse::<Field>().map_err(|error| error.to_string())?;
    Ok((field, values::positive_count(packets)?))
}

fn condition(text: &str) -> Parsed<Condition> {
    let parts = text.split_once('=');
    let (field, value) = parts.ok_or("write FIELD=VALUE, as in 4:u32be=7, or sender=ADDR")?;
    let value = value.trim();
    match field
        .parse()
        .map_err(|error: rawlane::Error| error.to_string())?
    {
        SourceField::Field(field) => Ok(Condition::Field(field, values::count(value)?)),
        _ => match (value.parse(), value.trim_matches(['[', ']']).parse()) {
            (Ok(Address::Udp(sender)), _) => {
                Ok(Condition::Sender(sender.ip(), Some(sender.port())))
            }
            (Ok(Address::Ethernet { mac, .. }), _) => Ok(Condition::SenderMac(mac)),
            (_, Ok(address)) => Ok(Condition::Sender(address, None)),
            _ => Err(format!(
                "{value:?} is no sender; write ADDR or ADDR:PORT, or a MAC address"
            )),
        },
    }
}

impl LayoutArgs {
    pub fn is_empty(&self) -> bool {
        !self.has_key()
            && !self.needs_key()
            && self.payload_len.is_none()
            && self.pattern.is_none()
            && self.conditions.is_empty()
    }

    /// Takes what the options leave open from an SDP file.
    pub(crate) fn describe(&mut self, format: Option<Format>, sender: Option<IpAddr>) {
        let is_sender = |one: &Condition| !matches!(one, Condition::Field(..));
        if !self.conditions.iter().any(is_sender) {
            (self.conditions).extend(sender.map(|sender| Condition::Sender(sender, None)));
        }
        if !self.has_key() {
            self.format = format;
        }
    }

    pub fn preset(&self) -> Option<Format> {
        self.format
    }

    /// A file of VDIF or CODIF has its frames' headers, unless the options say what to strip.
    pub fn suit_file(&mut self, ending: &str) {
        let is_own = self.format.and_then(Format::file_ending) == Some(ending);
        self.keep_headers |= is_own && self.header_len.is_none();
    }

    /// What a person may not expect of [`for_receiving`](Self::for_receiving).
    pub fn receiving_note(&self) -> Option<&'static str> {
        let is_unstripped = self.format.is_none() && self.header_len.is_none();
        (is_unstripped && self.seq.is_some() && !self.keep_headers)
            .then_some("no --header-len was given: nothing is stripped, not even the key")
    }

    pub fn for_receiving(&self) -> Result<Layout> {
        self.adjust(self.keyed(0).ok_or_else(missing_key)??)
    }

    pub(crate) fn without_key(&self) -> Result<Layout> {
        if self.describes_key() {
            return Err(Error::invalid(
                "--unkeyed has no key, frames or sources; of the layout's options it takes only \
                 --header-len, --trailer-len, --payload-len, --pattern, --keep-headers and --match",
            ));
        }
        self.adjust(Layout::unkeyed())
    }

    /// Where a sender's header ends, unless it is told.
    fn fields_end(&self) -> usize {
        let conditions = self
            .conditions
            .iter()
            .filter_map(|condition| match condition {
                Condition::Field(field, _) => Some(*field),
                Condition::Sender(..) | Condition::SenderMac(_) => None,
            });
        let counters = [self.seq, self.seq_outer.unzip().0, self.count];
        let sources = self.source_fields.iter().filter_map(|part| match part {
            SourceField::Field(field) => Some(*field),
            _ => None,
        });
        let fields = counters
            .into_iter()
            .flatten()
            .chain(conditions)
            .chain(sources);
        fields.map(|field| field.end()).max().unwrap_or(0)
    }

    pub(crate) fn for_sending(&self) -> Result<Layout> {
        let layout = match self.keyed(self.fields_end()) {
            Some(layout) => layout?,
            None if self.needs_key() || !self.conditions.is_empty() => return Err(missing_key()),
            None => Layout::new(USUAL_HEADER_LEN, USUAL_KEY.parse()?)?,
        };
        self.adjust(layout)
    }

    /// The words for a receiver of a sender with these options, less what SDP states or it learns.
    pub(crate) fn beside_sdp(&self, is_unkeyed: bool, keeps_headers: bool) -> Vec<String> {
        fn text(value: Option<impl ToString>) -> Option<String> {
            value.map(|value| value.to_string())
        }
        let (header_len, key) = match (self.format, self.seq) {
            (None, None) if !is_unkeyed => (Some(USUAL_HEADER_LEN), text(Some(USUAL_KEY))),
            (None, Some(_)) => (self.header_len.or(Some(self.fields_end())), text(self.seq)),
            _ => (self.header_len, text(self.seq)),
        };
        let outer = (self.seq_outer).map(|(field, packets)| format!("{field}*{packets}"));
        let values = [
            // A key that is given replaces the file's format.
            ("--format", text(self.seq.and(self.format))),
            ("--header-len", text(header_len)),
            ("--seq", key),
            ("--seq-step", text(self.seq_step)),
            ("--seq-outer", outer),
            ("--count", text(self.count)),
            ("--trailer-len", text(self.trailer_len)),
            ("--pattern", text(self.pattern.as_ref())),
            ("--max-sources", text(self.max_sources)),
        ];
        // A sender refuses to be told apart by its own address.
        let sources = self.source_fields.iter().map(|part| match part {
            SourceField::Field(field) => ("--source", text(Some(field))),
            _ => ("--source", text(Some("destination"))),
        });
        let given = values.into_iter().chain(sources);
        let words = given.filter_map(|(flag, value)| Some([flag.into(), value?]));
        let switches = [("--unkeyed", is_unkeyed), ("--keep-headers", keeps_headers)];
        let switches = switches.into_iter().filter(|switch| switch.1);
        (switches
            .map(|switch| switch.0.into())
            .chain(words.flatten()))
        .collect()
    }

    pub fn pattern(&self) -> Option<&Pattern> {
        self.pattern.as_ref()
    }

    /// For a sender with a pattern: as many turns as the usual payload has room for.
    pub(crate) fn len_for_pattern(&self) -> Option<usize> {
        let len = self.pattern()?.len();
        (self.payload_len).or(Some((USUAL_PAYLOAD_LEN / len).max(1) * len))
    }

    pub fn keeps_headers(&self) -> bool {
        self.keep_headers
    }

    /// Whether the size of a frame is left to be learned.
    pub fn learns_frames(&self) -> bool {
        self.packets_per_frame.is_none()
    }

    pub(crate) fn has_key(&self) -> bool {
        self.format.is_some() || self.seq.is_some()
    }

    /// Whether an option was given that rules out a default layout.
    fn needs_key(&self) -> bool {
        self.header_len.is_some() || self.trailer_len.is_some() || self.describes_key()
    }

    /// Whether an option was given that means nothing without a key.
    fn describes_key(&self) -> bool {
        let numbers = [self.seq_step, self.packets_per_frame, self.frame_rate];
        let lens = [self.max_sources, self.bus_width];
        numbers.iter().any(Option::is_some)
            || lens.iter().any(Option::is_some)
            || self.seq_outer.is_some()
            || self.count.is_some()
            || self.sources.is_some()
            || !self.source_fields.is_empty()
    }

    fn keyed(&self, default_header_len: usize) -> Option<rawlane::Result<Layout>> {
        Some(match self.format {
            Some(format) => Ok(Layout::preset(format).optional(self.seq, Layout::key)),
            None => Layout::new(self.header_len.unwrap_or(default_header_len), self.seq?),
        })
    }

    fn adjust(&self, layout: Layout) -> Result<Layout> {
        let senders = self.conditions.iter();
        if senders
            .filter(|one| !matches!(one, Condition::Field(..)))
            .count()
            > 1
        {
            return Err(Error::invalid(
                "a packet cannot match two senders; to take both, give --source sender and --sources",
            ));
        }
        let layout = self
            .conditions
            .iter()
            .fold(layout, |layout, one| match *one {
                Condition::Field(field, value) => layout.matching(field, value),
                Condition::Sender(address, port) => layout.matching_sender(address, port),
                Condition::SenderMac(mac) => layout.matching_sender_mac(mac),
            });
        Ok((self.source_fields.iter().copied())
            .fold(layout, Layout::source)
            .optional(self.header_len, Layout::header_len)
            .optional(self.trailer_len, Layout::trailer_len)
            .optional(self.payload_len, Layout::payload_len)
            .optional(self.pattern.clone(), Layout::pattern)
            .optional(self.seq_step, Layout::step)
            .optional(self.seq_outer, |layout, (field, packets)| {
                layout.outer(field, packets)
            })
            .optional(self.count, Layout::count)
            .optional(self.sources.clone(), Layout::sources)
            .optional(self.max_sources, Layout::max_sources)
            .optional(self.packets_per_frame, Layout::packets_per_frame)
            .optional(self.frame_rate, Layout::frame_rate)
            .optional(self.bus_width, Layout::bus_width)
            .keep_headers(self.keep_headers))
    }
}

fn missing_key() -> Error {
    Error::invalid(
        "say where each packet's key is, with --format or --seq; `rawlane inspect` finds it. For example:
  --format rtp                     an RTP stream
  --header-len 8 --seq 0:u64be     what `rawlane send` sends by default
  --header-len 16 --seq 4:u32le    a 16-byte header with a little-endian counter at byte 4
  --unkeyed                        to receive packets that have no key, in order of arrival",
    )
}
