//! Where a stream keeps its key and its payload. Pure.

mod field;
mod keys;
mod rtp;

use std::ops::Range;

pub use field::Field;
pub(crate) use keys::{KeyReader, KeyWriter};

use crate::{Error, Pattern, Result};

/// The longest UDP payload: 16 bits of length, less the UDP header.
pub(crate) const MAX_DATAGRAM: usize = 65_527;

/// How to split a stream's UDP payloads into header and payload, and where the key is.
///
/// ```
/// let layout = rawlane::Layout::new(8, "0:u64be".parse()?)?.payload_len(1024);
/// # Ok::<(), rawlane::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layout {
    format: Format,
    pub(crate) header_len: usize,
    pub(crate) key: Field,
    pub(crate) payload_len: Option<usize>,
    pub(crate) pattern: Option<Pattern>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Format {
    Fixed,
    Rtp,
}

/// A datagram that belongs to the layout.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Packet {
    pub key: u64,
    /// Who counts the keys, where the format says so.
    pub source: u32,
    pub payload: Range<usize>,
}

/// Why a datagram does not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unfit {
    TooShort { needed: usize },
    OtherProtocol,
    Control,
}

impl Layout {
    /// A header of fixed length, and a key that rises by one a packet and wraps.
    ///
    /// A receiver also takes a key that lies past the header, in the payload.
    pub fn new(header_len: usize, key: Field) -> Result<Self> {
        if header_len >= MAX_DATAGRAM {
            return Err(Error::invalid(format!(
                "a header of {header_len} bytes leaves no room for a payload, as a UDP datagram \
                 holds at most {MAX_DATAGRAM}; give a smaller --header-len"
            )));
        }
        Ok(Self {
            format: Format::Fixed,
            header_len,
            key,
            payload_len: None,
            pattern: None,
        })
    }

    /// RTP, keyed on its sequence number. CSRCs, extensions and padding are stripped.
    ///
    /// A sender uses payload type 96, timestamp 0 and a random SSRC.
    pub fn rtp() -> Self {
        Self {
            format: Format::Rtp,
            header_len: rtp::HEADER_LEN,
            key: rtp::SEQUENCE,
            payload_len: None,
            pattern: None,
        }
    }

    /// The length of a full payload. Without it a receiver learns the length from the first 64
    /// packets, and a sender uses 1,024.
    #[must_use]
    pub fn payload_len(mut self, len: usize) -> Self {
        self.payload_len = Some(len);
        self
    }

    /// Has a receiver deal each payload out to several arrays, which sets the payload's length.
    ///
    /// A card does this as it receives. Everywhere else the result is the same, by copying.
    #[must_use]
    pub fn pattern(mut self, pattern: Pattern) -> Self {
        self.payload_len = Some(pattern.len());
        self.pattern = Some(pattern);
        self
    }

    /// Refuses a layout that no datagram can have.
    pub(crate) fn check(&self) -> Result<()> {
        let most = MAX_DATAGRAM - self.header_len;
        match self.payload_len {
            Some(len) if len == 0 || len > most => Err(Error::invalid(format!(
                "a payload cannot be {len} bytes long; behind this header --payload-len is from 1 \
                 to {most}"
            ))),
            Some(len) if self.key.end() > self.header_len + len => Err(Error::invalid(format!(
                "the key {} ends past the {} bytes of header and payload; correct --seq, \
                 --header-len or --payload-len",
                self.key,
                self.header_len + len
            ))),
            Some(len)
                if self
                    .pattern
                    .as_ref()
                    .is_some_and(|pattern| pattern.len() != len) =>
            {
                Err(Error::invalid(format!(
                    "the pattern is not of {len} bytes; leave the payload length to the pattern"
                )))
            }
            _ => Ok(()),
        }
    }

    /// The shortest datagram that a link has to carry.
    pub(crate) fn least_datagram_len(&self) -> usize {
        (self.header_len + self.payload_len.unwrap_or(1)).max(self.key.end())
    }

    #[inline]
    pub(crate) fn parse(&self, datagram: &[u8]) -> std::result::Result<Packet, Unfit> {
        let (source, payload) = match self.format {
            Format::Fixed => (0, self.header_len..datagram.len()),
            Format::Rtp => rtp::parse(datagram)?,
        };
        match self.key.read(datagram) {
            Some(key) if datagram.len() >= self.header_len => Ok(Packet {
                key,
                source,
                payload,
            }),
            _ => Err(Unfit::TooShort {
                needed: self.header_len.max(self.key.end()),
            }),
        }
    }

    /// The header that a sender writes its keys into.
    pub(crate) fn blank_header(&self) -> Vec<u8> {
        match self.format {
            Format::Fixed => vec![0; self.header_len],
            Format::Rtp => rtp::header(fastrand::u32(..)).to_vec(),
        }
    }
}
