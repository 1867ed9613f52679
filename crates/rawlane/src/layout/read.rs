//! Applying a layout to a datagram, and what follows from a layout for its receiver.

use std::net::SocketAddr;

use super::{Format, Head, Key, Layout, Reading, Role, SourceField, Unfit};

/// How marks become keys. `max` is the highest value of the major counter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keying {
    /// The major counter is the key.
    Plain {
        max: u64,
    },
    /// It rises by a step.
    Stepped {
        max: u64,
    },
    /// It has 32 bits, unless the sender leaves the high half at 0.
    Halves,
    /// The minor counter starts again at each of its values.
    Nested {
        max: u64,
    },
    /// It numbers frames, which are delivered whole, and the minor one their packets.
    Framed {
        max: u64,
    },
    /// It counts seconds, and the minor one their fraction.
    Timed,
    Arrival,
}

impl Layout {
    #[inline]
    pub(crate) fn read(&self, head: Head<'_>) -> Result<Reading, Unfit> {
        let reading = match self.format {
            None => Ok(Reading::new(head, 0, 0)),
            Some(format) => format.read(head, self.bus_width.unwrap_or(64) / 8),
        };
        if !self.matches.is_empty() && reading != Err(Unfit::Control) {
            for &(field, value) in &self.matches {
                if field.require(head)? != value {
                    return Err(Unfit::Unmatched);
                }
            }
        }
        let mut reading = reading?;
        if let Some(header_len) = self.header_len {
            reading.payload.start = header_len;
        }
        self.read_key(head, &mut reading)?;
        let needed = reading.payload.start + self.trailer_len;
        if reading.payload.end < needed {
            return Err(Unfit::TooShort { needed });
        }
        if self.trailer_len > 0 {
            reading.payload.end -= self.trailer_len;
            reading.with_header.end = reading.payload.end;
        }
        Ok(reading)
    }

    #[inline]
    fn read_key(&self, head: Head<'_>, reading: &mut Reading) -> Result<(), Unfit> {
        let key = match &self.key {
            Key::OfFormat | Key::Arrival => None,
            // The field means nothing in the format's other packets.
            _ if matches!(reading.role, Role::Trailer | Role::Leader) => {
                return Err(Unfit::Control);
            }
            Key::Field(field) => Some(field.require(head)?),
            Key::Function(function, bits) => {
                let needed = Some(reading.payload.start).filter(|&len| len > 0);
                let needed = needed.unwrap_or(head.len);
                let header = head.bytes.get(..needed);
                let key = function(header.ok_or(Unfit::TooShort { needed })?);
                Some(key.ok_or(Unfit::Control)? & u64::MAX >> (64 - bits))
            }
        };
        let mark = &mut reading.mark;
        match (self.outer, key) {
            (None, key) => mark.major = key.unwrap_or(mark.major),
            (Some(outer), key) => {
                (mark.major, mark.minor) = (outer.require(head)?, key.unwrap_or(mark.minor));
            }
        }
        if let Some(count) = self.count {
            mark.count = count.require(head)?;
            if mark.count == 0 {
                reading.role = Role::Heartbeat;
                // It may be no more than its key and its count.
                reading.payload = 0..self.trailer_len;
            }
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn takes_sender(&self, sender: Option<SocketAddr>) -> bool {
        self.sender.is_none_or(|(ip, port)| {
            sender.is_some_and(|sender| {
                sender.ip().to_canonical() == ip.to_canonical()
                    && port.is_none_or(|port| port == sender.port())
            })
        })
    }

    pub(crate) fn keying(&self) -> Keying {
        let own = self.format.map(Format::keying);
        let is_framed = matches!(own, Some(Keying::Framed { .. }));
        let max = match (&self.key, self.outer, own) {
            (Key::Arrival, ..) => return Keying::Arrival,
            (_, Some(outer), _) if !is_framed => return Keying::Nested { max: outer.max() },
            (_, Some(field), _) | (&Key::Field(field), ..) => field.max(),
            (Key::Function(_, bits), ..) => u64::MAX >> (64 - (*bits).clamp(1, 64)),
            (Key::OfFormat, None, Some(Keying::Plain { max } | Keying::Framed { max })) => max,
            (Key::OfFormat, None, own) => return own.unwrap_or(Keying::Arrival),
        };
        match self.step {
            _ if is_framed => Keying::Framed { max },
            None | Some(1) => Keying::Plain { max },
            Some(_) => Keying::Stepped { max },
        }
    }

    /// Whether the format's own counters give the key.
    pub(crate) fn has_own_key(&self) -> bool {
        matches!(self.key, Key::OfFormat) && self.outer.is_none()
    }

    /// Whether only its item pointers decide where a packet goes.
    pub(crate) fn is_plain_spead(&self) -> bool {
        self.format == Some(Format::Spead)
            && self.has_own_key()
            && self.matches.is_empty()
            && !(self.has_sources() || self.needs_sender() || self.counts_messages())
    }

    pub(crate) fn has_own_header(&self) -> bool {
        self.header_len.is_none()
    }

    #[inline]
    pub(crate) fn counts_messages(&self) -> bool {
        self.count.is_some() || self.format == Some(Format::MoldUdp64)
    }

    #[inline]
    pub(crate) fn needs_sender(&self) -> bool {
        self.sender.is_some() || self.source_fields.iter().any(SourceField::is_sender)
    }

    /// The header's length, unless packets have to show it.
    pub(crate) fn fixed_header_len(&self) -> Option<usize> {
        self.header_len.or_else(|| match self.format? {
            format @ (Format::Rtp | Format::MoldUdp64 | Format::Sls | Format::Codif) => {
                Some(format.header_len())
            }
            _ => None,
        })
    }

    pub(crate) fn least_header_len(&self) -> usize {
        let own = self.format.map(Format::header_len);
        self.header_len.or(own).unwrap_or(0)
    }

    /// The end of the last field that is read.
    pub(crate) fn fields_end(&self) -> usize {
        self.fields().map(|field| field.end()).max().unwrap_or(0)
    }

    /// The shortest datagram that a link has to carry.
    pub(crate) fn least_datagram_len(&self) -> usize {
        let len = self.least_header_len() + self.payload_len.unwrap_or(1) + self.trailer_len;
        len.max(self.fields_end())
    }

    /// Whether a device that splits datagrams at one place could leave them as they are wanted.
    pub(crate) fn can_land(&self) -> bool {
        let listed = self.listed_sources().ok().flatten();
        self.trailer_len == 0
            && !self.counts_messages()
            && !self.needs_sender()
            && !matches!(self.key, Key::Arrival)
            && listed.is_none_or(|(ids, _)| ids.len() == 1)
    }
}
