//! What a preset is asked to write, and its answer.

use std::time::Duration;

use super::headers::{Headers, Place};
use crate::endpoints::Endpoints;
use crate::error::{Error, Result};
use crate::format::content::{Content, Parameter};
use crate::format::field::Field;
use crate::format::preset::Probe;

const DEFAULT_PAYLOAD_LEN: usize = 1024;

/// A preset's part in sending.
#[derive(Debug)]
pub(crate) struct Writing {
    pub(in crate::format) draft: fn(&Request<'_>) -> Result<Draft>,
    /// The length that a packet states, in a file that keeps its headers.
    pub(in crate::format) record_len: Option<Probe<usize>>,
    /// A counter before the header, which such a file does not keep.
    pub(in crate::format) counter_before: Option<Field>,
    /// The seconds in which a header's frame number goes round.
    pub(in crate::format) period: fn(&[u8]) -> u64,
}

impl Writing {
    /// For a layout that is spelled out, whose header has only the user's fields.
    pub(in crate::format) const NONE: Self = Self {
        draft: |request| {
            request.takes_no_content()?;
            Ok(Draft::new(Vec::new(), request.payload_len(1), ()))
        },
        record_len: None,
        counter_before: None,
        period: |_| 1,
    };
}

/// What a sender is told, besides its layout.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Settings<'a> {
    pub content: Content,
    pub first_key: Option<u64>,
    /// The first packet's time, since 1970.
    pub start: Duration,
    /// The payloads' bits in a second, and their number, as far as a rate is given.
    pub bit_rate: Option<f64>,
    pub packet_rate: Option<f64>,
    /// The start of what will be sent, if that is known.
    pub first_bytes: &'a [u8],
    pub addresses: &'a Endpoints,
}

pub(in crate::format) struct Request<'a> {
    pub settings: Settings<'a>,
    pub name: &'static str,
    pub payload_len: Option<usize>,
    pub header_len: Option<usize>,
    pub trailer_len: usize,
    /// Where the user's fields end.
    pub fields_end: usize,
    /// The packets in a frame, or the frames in a second.
    pub span: Option<u64>,
    /// Of the format's own key.
    pub step: Option<u64>,
    pub has_own_key: bool,
    pub bus_width: Option<usize>,
    pub sources: usize,
    /// The ids of the items that the layout names.
    pub items: Vec<u64>,
}

impl Request<'_> {
    /// The content, unless it states more than these.
    pub(in crate::format) fn takes(&self, parameters: &[Parameter]) -> Result<Content> {
        let content = self.settings.content;
        content.check(parameters, self.name).map(|()| content)
    }

    pub(in crate::format) fn takes_no_content(&self) -> Result<()> {
        self.settings.content.check(&[], self.name)
    }

    /// As given, or else the usual length, in whole units of `unit` bytes.
    pub(in crate::format) fn payload_len(&self, unit: usize) -> usize {
        (self.payload_len).unwrap_or((DEFAULT_PAYLOAD_LEN / unit).max(1) * unit)
    }

    /// One source's payload bytes in a second, if a rate is given.
    pub(in crate::format) fn byte_rate(&self, payload_len: usize) -> Option<f64> {
        let by_packets = (self.settings.packet_rate).map(|rate| rate * payload_len as f64);
        let all = self.settings.bit_rate.map(|rate| rate / 8.0).or(by_packets);
        all.map(|bytes| bytes / self.sources as f64)
    }

    /// The first row's number, where a row takes so many keys.
    pub(in crate::format) fn first(&self, usual: u64, keys: usize) -> Result<u64> {
        match (self.settings.first_key, keys as u64) {
            (None, _) => Ok(usual),
            (Some(key), keys) if key % keys == 0 => Ok(key / keys),
            (Some(key), keys) => Err(Error::invalid(format!(
                "key {key} is not at the start of a frame of {keys} packets; give a --first-key \
                 that is a multiple of {keys}"
            ))),
        }
    }

    /// The seconds from the start of the `first` year to the stream's, which the format can state
    /// until the `last` one is over. A stated key makes that no matter.
    pub(in crate::format) fn seconds_in(&self, [first, last]: [u64; 2]) -> Result<u64> {
        let start_of = |year: u64| {
            let leap_days = |year: u64| year / 4 - year / 100 + year / 400;
            86_400 * (365 * (year - 1970) + leap_days(year - 1) - leap_days(1969))
        };
        let now = self.settings.start.as_secs();
        let is_within = (start_of(first)..start_of(last + 1)).contains(&now);
        self.refuse_if(!is_within && self.settings.first_key.is_none(), || {
            format!(
                "states only times in the years from {first} to {last}; give such a --start-at, or \
                 set this host's clock"
            )
        })?;
        Ok(now.saturating_sub(start_of(first)))
    }

    /// For a format whose headers place each byte of the payload, so that no other can lie among them.
    pub(in crate::format) fn refuse_padding(&self, own_header_len: usize) -> Result<()> {
        let is_padded = self.header_len.is_some_and(|len| len != own_header_len);
        self.refuse_if(is_padded || self.trailer_len > 0, || {
            format!(
                "has a header of {own_header_len} bytes and no trailer; leave out --header-len and \
                 --trailer-len"
            )
        })
    }

    /// `rest` follows the format's name.
    pub(in crate::format) fn refusal(&self, rest: &str) -> Error {
        Error::invalid(format!("{} {rest}", self.name))
    }

    pub(in crate::format) fn refuse_if(
        &self,
        is_wrong: bool,
        rest: impl FnOnce() -> String,
    ) -> Result<()> {
        match is_wrong {
            true => Err(self.refusal(&rest())),
            false => Ok(()),
        }
    }
}

/// A packet without data.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Control {
    /// Before the first row, and again as often as the format asks.
    Description,
    /// Before and after each frame.
    Leader,
    Trailer,
    /// While there is nothing to send.
    Heartbeat,
    End,
}

/// Steps a format's headers.
pub(in crate::format) trait HeaderWriter: Send + Sync {
    /// Sets the fields that state a length, in a header that is otherwise as drafted.
    fn set_len(&self, _header: &mut [u8], _datagram_len: usize) {}

    /// Sets the counters.
    fn stamp(&self, _headers: Headers<'_>) {}

    /// Turns the header of the data packet at `place` into a control packet, and tells its length.
    /// Zeros follow the header. It is asked only for the kinds that its draft has.
    fn control(&self, _kind: Control, _place: Place, _packet: &mut [u8]) -> usize {
        0
    }
}

impl HeaderWriter for () {}

/// The leading messages that go in a payload of about so many bytes: their length, and their count.
pub(in crate::format) type PackMessages = fn(&[u8], usize) -> (usize, u64);

/// A stream's line in an SDP file, and the attributes after it.
#[derive(Debug, Clone)]
pub(crate) struct Media {
    pub kind: &'static str,
    /// What follows the port.
    pub protocol: String,
    pub attributes: Vec<String>,
}

/// How a format's packets will look. A row has a frame of each source, and a frame has `parts` packets.
pub(in crate::format) struct Draft {
    /// With all that stays the same.
    pub header: Vec<u8>,
    pub writer: Box<dyn HeaderWriter>,
    pub payload_len: usize,
    pub parts: usize,
    /// Of a frame's last payload.
    pub last_len: usize,
    /// Where rows are the lines of a picture: how many it has.
    pub lines: Option<u64>,
    /// Every payload's length is a multiple of this.
    pub unit: usize,
    /// Whether a payload may be shorter than the others.
    pub may_be_short: bool,
    pub pack_messages: Option<PackMessages>,
    /// The number of the first row, if the format has a say in it.
    pub first: Option<u64>,
    /// Where the format's own numbers for a source are.
    pub stream: &'static [Field],
    /// Besides leaders and trailers.
    pub controls: &'static [Control],
    /// The longest control packet, or 0.
    pub control_len: usize,
    /// The rows from one description to the next.
    pub described_every: u64,
    pub has_leaders: bool,
    /// Rows in a second, by the format's own clock.
    pub row_rate: Option<f64>,
    pub media: Option<Media>,
}

impl Draft {
    /// Each packet is a row, and the last may be short.
    pub(in crate::format) fn new(
        header: Vec<u8>,
        payload_len: usize,
        writer: impl HeaderWriter + 'static,
    ) -> Self {
        Self {
            header,
            writer: Box::new(writer),
            payload_len,
            parts: 1,
            last_len: payload_len,
            lines: None,
            unit: 1,
            may_be_short: true,
            pack_messages: None,
            first: None,
            stream: &[],
            controls: &[],
            control_len: 0,
            described_every: u64::MAX,
            has_leaders: false,
            row_rate: None,
            media: None,
        }
    }
}

/// A header of `len` bytes that has these values, and otherwise zeros.
pub(in crate::format) fn header_of(len: usize, values: &[(Field, u64)]) -> Vec<u8> {
    let mut header = vec![0; len];
    (values.iter()).for_each(|(field, value)| field.write(&mut header, *value));
    header
}
