//! What the user states of a stream: where it keeps its key and its payload.

mod check;
mod counts;
mod ends;
mod items;
mod read;
mod sources;
mod write;

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

pub(crate) use ends::{Ends, WantedEnds};
pub(crate) use items::Items;
pub(crate) use sources::SourceId;
pub use sources::{SourceField, SourceList};

use super::dialect::Dialect;
use super::field::Field;
use super::preset::Preset;
use super::presets::Format;
use crate::error::Result;
use crate::memory::Pattern;

const DEFAULT_MAX_SOURCES: usize = 4096;

/// How to split a stream's datagrams into header and payload, and where the key is. A datagram is a
/// UDP payload, or all that follows the EtherType of a raw Ethernet frame.
///
/// Its options also adjust a [`preset`](Self::preset). Those that do not go together are refused
/// when a receiver or sender is made.
///
/// ```
/// use rawlane::{Format, Layout, SourceField};
///
/// let plain = Layout::new(8, "0:u64be".parse()?)?.payload_len(1024);
/// let tiles = Layout::preset(Format::Spead).source(SourceField::Sender);
/// # Ok::<(), rawlane::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Layout {
    pub(crate) format: Option<Format>,
    header_len: Option<usize>,
    pub(crate) trailer_len: usize,
    key: Key,
    pub(crate) step: Option<u64>,
    outer: Option<Field>,
    /// The packets to a value of the slower counter.
    pub(crate) span: Option<u64>,
    count: Option<Field>,
    source_fields: Vec<SourceField>,
    listed: Option<SourceList>,
    pub(crate) max_sources: usize,
    matches: Vec<(Field, u64)>,
    /// As [`sources::host_bits`] gives it, and its port.
    sender: Option<(u128, Option<u16>)>,
    bus_width: Option<usize>,
    pub(crate) dialect: Dialect,
    pub(crate) keeps_headers: bool,
    pub(crate) payload_len: Option<usize>,
    pub(crate) pattern: Option<Pattern>,
}

type KeyFunction = dyn Fn(&[u8]) -> Option<u64> + Send + Sync;

#[derive(Clone)]
enum Key {
    OfFormat,
    Field(Field),
    Function(Arc<KeyFunction>, u32),
    Arrival,
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OfFormat => f.write_str("the format's"),
            Self::Field(field) => write!(f, "{field}"),
            Self::Function(_, bits) => write!(f, "a function's {bits} bits"),
            Self::Arrival => f.write_str("the order of arrival"),
        }
    }
}

impl Layout {
    /// All that is known of its format.
    #[inline]
    pub(crate) fn protocol(&self) -> &'static Preset {
        self.format.map_or(&Preset::NONE, Format::preset)
    }

    pub(crate) fn format(&self) -> Option<Format> {
        self.format
    }

    /// The one that its format has in raw Ethernet.
    pub(crate) fn ether_type(&self) -> Option<u16> {
        self.format?.ether_type()
    }

    fn keyed(format: Option<Format>, header_len: Option<usize>, key: Key) -> Self {
        Self {
            format,
            header_len,
            trailer_len: 0,
            key,
            step: None,
            outer: None,
            span: None,
            count: None,
            source_fields: Vec::new(),
            listed: None,
            max_sources: DEFAULT_MAX_SOURCES,
            matches: Vec::new(),
            sender: None,
            bus_width: None,
            dialect: Dialect::default(),
            keeps_headers: false,
            payload_len: None,
            pattern: None,
        }
    }

    /// A header of fixed length, and a key that rises by one a packet and wraps.
    ///
    /// A receiver also takes a key that lies past the header, in the payload.
    pub fn new(header_len: usize, key: Field) -> Result<Self> {
        let layout = Self::keyed(None, Some(header_len), Key::Field(key));
        layout.check_header()?;
        Ok(layout)
    }

    /// A known format. It finds its own data packets, and counts the others as control.
    pub fn preset(format: Format) -> Self {
        Self::keyed(Some(format), None, Key::OfFormat)
    }

    /// The preset for RTP.
    pub fn rtp() -> Self {
        Self::preset(Format::Rtp)
    }

    /// A header of fixed length, from which `key` works out a counter of so many `bits`.
    ///
    /// `key` gets the header, or the whole datagram if `header_len` is 0, and gives `None` for a
    /// control packet. It runs on the hot path, and may see a packet more than once.
    ///
    /// ```
    /// // The counter's high byte is at 5, and its low byte at 2. Byte 0 is 1 in data packets.
    /// let layout = rawlane::Layout::with_key_fn(8, 16, |header| {
    ///     (header[0] == 1).then(|| u16::from_be_bytes([header[5], header[2]]).into())
    /// });
    /// ```
    pub fn with_key_fn(
        header_len: usize,
        bits: u32,
        key: impl Fn(&[u8]) -> Option<u64> + Send + Sync + 'static,
    ) -> Self {
        Self::keyed(None, Some(header_len), Key::Function(Arc::new(key), bits))
    }

    /// No header and no key: packets are numbered as they come, so loss on the way cannot be seen.
    pub fn unkeyed() -> Self {
        Self::keyed(None, Some(0), Key::Arrival)
    }

    /// The length of a full payload. Without it a receiver learns the length from the first 64
    /// packets, and a sender uses 1,024.
    pub fn payload_len(mut self, len: usize) -> Self {
        self.payload_len = Some(len);
        self
    }

    /// Strips this many bytes, whatever a preset would take for the header.
    pub fn header_len(mut self, len: usize) -> Self {
        self.header_len = Some(len);
        self
    }

    /// Strips this many bytes from the end of each payload.
    pub fn trailer_len(mut self, len: usize) -> Self {
        (self.trailer_len, self.dialect.trailer_len) = (len, len);
        self
    }

    /// Keys a preset on this field. Where the format has frames, it takes the frame number's place.
    pub fn key(mut self, field: Field) -> Self {
        (self.key, self.dialect.has_other_key) = (Key::Field(field), true);
        self
    }

    /// The key's field rises by about this much a packet. Each rise is rounded to whole steps.
    pub fn step(mut self, step: u64) -> Self {
        self.step = Some(step);
        self
    }

    /// A slower counter, each value of which spans so many `packets`.
    pub fn outer(mut self, field: Field, packets: u64) -> Self {
        (self.outer, self.span) = (Some(field), Some(packets));
        self
    }

    /// The packets in a frame of SLS or GVSP or a heap of SPEAD, in place of learning them.
    pub fn packets_per_frame(mut self, packets: u64) -> Self {
        self.span = Some(packets);
        self
    }

    /// A thread's frames in a second of VDIF or a period of CODIF, in place of learning them.
    pub fn frame_rate(self, frames: u64) -> Self {
        self.packets_per_frame(frames)
    }

    /// The key counts messages, and this field says how many a packet has. 0 is a heartbeat.
    pub fn count(mut self, field: Field) -> Self {
        self.count = Some(field);
        self
    }

    /// Adds to what tells sources apart, up to four times. It replaces a preset's own fields.
    pub fn source(mut self, field: impl Into<SourceField>) -> Self {
        self.source_fields.push(field.into());
        self
    }

    /// The sources' ids, in place of learning them over the first window. Others are foreign.
    pub fn sources(mut self, ids: SourceList) -> Self {
        self.listed = Some(ids);
        self
    }

    /// More sources than this are an error. By default 4,096, and at most 1,048,576.
    pub fn max_sources(mut self, most: usize) -> Self {
        self.max_sources = most;
        self
    }

    /// Takes only packets with this value in this field. All such conditions must hold.
    pub fn matching(mut self, field: Field, value: u64) -> Self {
        self.matches.push((field, field.shifted_down(value)));
        self
    }

    /// Takes only packets from this address, and this port if one is given.
    pub fn matching_sender(mut self, address: IpAddr, port: Option<u16>) -> Self {
        self.sender = Some((sources::ip_bits(address), port));
        self
    }

    /// Takes only the raw Ethernet frames from this MAC address.
    pub fn matching_sender_mac(mut self, mac: [u8; 6]) -> Self {
        self.sender = Some((sources::mac_bits(mac), None));
        self
    }

    /// The width of a CHDR device's bus, in place of learning it: 64, 128, 256 or 512 bits.
    pub fn bus_width(mut self, bits: usize) -> Self {
        (self.bus_width, self.dialect.bus_width) = (Some(bits), Some(bits / 8));
        self
    }

    /// Leaves each payload's stream header in front of it. A sender then takes whole packets, and
    /// sends them as they are.
    pub fn keep_headers(mut self, keep: bool) -> Self {
        (self.keeps_headers, self.dialect.keeps_headers) = (keep, keep);
        self
    }

    /// Has a receiver deal each payload out to the pattern's arrays. A pattern that is shorter than
    /// the payload repeats, so a stated [length](Self::payload_len) has to be a multiple of its own.
    ///
    /// A card does this as it receives. Everywhere else the result is the same, by copying.
    ///
    /// A sender takes a pattern's only array, or [all of several](crate::Sender::send_arrays), and
    /// puts their pieces back. Without a stated length, its payloads are as long as the pattern.
    pub fn pattern(mut self, pattern: Pattern) -> Self {
        self.pattern = Some(pattern);
        self
    }

    /// The length of a slot for payloads of `len` bytes, which is whole turns of a pattern.
    #[inline]
    pub(crate) fn slot_len_for(&self, len: usize) -> usize {
        (self.pattern.as_ref()).map_or(len, |pattern| pattern.whole_turns(len.max(1)))
    }

    /// How such a slot is divided.
    pub(crate) fn pattern_for(&self, slot_len: usize) -> Pattern {
        match &self.pattern {
            Some(pattern) => pattern.repeated_to(slot_len),
            None => Pattern::whole(slot_len),
        }
    }

    pub(crate) fn least_payload_len(&self) -> usize {
        (self.payload_len).unwrap_or_else(|| self.slot_len_for(1))
    }
}
