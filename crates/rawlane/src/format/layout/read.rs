//! Applying a layout to a datagram, and what follows from a layout for its receiver.

use std::ops::RangeInclusive;

use super::{Key, Layout};
use crate::format::outline::Outline;
use crate::format::preset::Keying;
use crate::format::reading::{Counters, Prefix, Reading, Reject, Role};
use crate::format::spacing::{Places, Spacing};
use crate::format::template::{Advance, Template};

impl Layout {
    #[inline]
    pub(super) fn read_format(&self, prefix: Prefix<'_>) -> Result<Reading, Reject> {
        (self.protocol().read)(prefix, &self.dialect)
    }

    /// With what a stream's first packets show of how to read it.
    pub(crate) fn learned_from(&self, prefixes: &[Prefix<'_>]) -> Self {
        let mut layout = self.clone();
        if let Some(learn) = self.protocol().learn {
            learn(prefixes, &mut layout.dialect);
        }
        let is_later = |reading: Reading| reading.counters.minor > 0 && reading.role.is_data();
        let lacks_items = |&prefix: &Prefix<'_>| {
            !self.has_all_items(prefix) && self.read_format(prefix).is_ok_and(is_later)
        };
        layout.dialect.repeats_items = !prefixes.iter().any(lacks_items);
        layout
    }

    /// `items` are those of the packet's heap.
    #[inline]
    pub(crate) fn read(&self, prefix: Prefix<'_>, items: &[(u64, u64)]) -> Result<Reading, Reject> {
        let reading = self.read_format(prefix);
        if !self.matches.is_empty() && reading != Err(Reject::Control) {
            for &(field, value) in &self.matches {
                match field.value(prefix, items) {
                    Ok(found) if found == value => {}
                    Ok(_) | Err(Reject::NoItem { .. }) => return Err(Reject::Unmatched),
                    Err(reject) => return Err(reject),
                }
            }
        }
        let mut reading = reading?;
        if let Some(header_len) = self.header_len {
            reading.payload.start = header_len;
        }
        self.read_key(prefix, items, &mut reading)?;
        let needed = reading.payload.start + self.trailer_len;
        if reading.payload.end < needed {
            return Err(Reject::TooShort { needed });
        }
        if self.trailer_len > 0 {
            reading.payload.end -= self.trailer_len;
            reading.with_header.end = reading.payload.end;
        }
        Ok(reading)
    }

    #[inline]
    fn read_key(
        &self,
        prefix: Prefix<'_>,
        items: &[(u64, u64)],
        reading: &mut Reading,
    ) -> Result<(), Reject> {
        let key = match &self.key {
            Key::OfFormat | Key::Arrival => None,
            // The field means nothing in the format's other packets.
            _ if matches!(reading.role, Role::Trailer | Role::Leader) => {
                return Err(Reject::Control);
            }
            Key::Field(field) => Some(field.value(prefix, items)?),
            Key::Function(function, bits) => {
                let needed = Some(reading.payload.start).filter(|&len| len > 0);
                let needed = needed.unwrap_or(prefix.len);
                let header = prefix.bytes.get(..needed);
                let key = function(header.ok_or(Reject::TooShort { needed })?);
                Some(key.ok_or(Reject::Control)? & u64::MAX >> (64 - bits))
            }
        };
        let counters = &mut reading.counters;
        match (self.outer, key) {
            (None, key) => counters.major = key.unwrap_or(counters.major),
            (Some(outer), key) => {
                (counters.major, counters.minor) =
                    (outer.value(prefix, items)?, key.unwrap_or(counters.minor));
            }
        }
        if let Some(count) = self.count {
            counters.count = count.value(prefix, items)?;
            if counters.count == 0 {
                reading.role = Role::Heartbeat;
                // It may be no more than its key and its count.
                reading.payload = 0..self.trailer_len;
            }
        }
        Ok(())
    }

    /// Predicts the packets after a data packet that had these `counters`. `None` if they have to
    /// be read one by one. [`Template::new`] explains the rest.
    pub(crate) fn template(
        &self,
        (prefix, counters): (Prefix<'_>, Counters),
        header_len: usize,
        lens: RangeInclusive<usize>,
        mut advance: Advance,
    ) -> Option<Template> {
        let (mut outline, reading) = (Outline::default(), self.read_format(prefix).ok()?);
        outline.dialect = self.dialect;
        (self.protocol().outline)(prefix, &reading, &mut outline)?;
        match (self.has_all_items(prefix), &mut advance) {
            // Its heap's other packets need its items, so a first packet has to be read.
            (true, _) if !self.repeats_items() && self.item_ids().next().is_some() => return None,
            (true, _) => {}
            // What it has from its heap's first packet holds for that heap alone.
            (false, Advance::Frames(steps)) if self.outer.is_none() => {
                steps.stay_in_frame();
                outline.fix(outline.major)?;
            }
            (false, _) => return None,
        }
        self.add_own_fields(prefix, &mut outline)?;
        let lens = reading.payload.start.max(*lens.start())..=*lens.end();
        Template::new(&mut outline, (prefix, counters), header_len, lens, advance)
    }

    /// Does to an outline what [`Self::read`] does to a reading.
    fn add_own_fields(&self, prefix: Prefix<'_>, outline: &mut Outline) -> Option<()> {
        let keying = self.keying();
        let key = match self.key {
            Key::Function(..) => return None,
            Key::Field(field) => self.locate(field, prefix),
            Key::OfFormat | Key::Arrival => None,
        };
        // A format may reject a packet for its own count or number, which would go unseen.
        let is_framed = matches!(keying, Keying::Framed { .. });
        let hides_number = is_framed && self.outer.is_some() && key.is_some();
        let alters_messages = self.count.is_some() || self.trailer_len > 0;
        if hides_number || (alters_messages && outline.holds_messages.is_some()) {
            return None;
        }
        (outline.major, outline.minor) = match (self.outer, keying) {
            (_, Keying::Arrival) => (None, None),
            (Some(outer), _) => (Some(self.locate(outer, prefix)?), key.or(outline.minor)),
            (None, Keying::Stepped { .. }) => (key.or(outline.major), None),
            (None, _) => (key.or(outline.major), outline.minor),
        };
        outline.count = self.count.or(outline.count);
        outline.fix((self.conditions()).filter_map(|field| self.locate(field, prefix)))
    }

    pub(crate) fn keying(&self) -> Keying {
        let own = self.protocol().keying;
        let is_framed = matches!(own, Keying::Framed { .. });
        let max = match (&self.key, self.outer, own) {
            (Key::Arrival, ..) => return Keying::Arrival,
            (_, Some(outer), _) if !is_framed => return Keying::Nested { max: outer.max() },
            (_, Some(field), _) | (&Key::Field(field), ..) => field.max(),
            (Key::Function(_, bits), ..) => u64::MAX >> (64 - (*bits).clamp(1, 64)),
            (Key::OfFormat, None, Keying::Plain { max } | Keying::Framed { max }) => max,
            (Key::OfFormat, None, own) => return own,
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

    /// Whether its sources' keys may differ in one row, each by a constant.
    pub(crate) fn counts_apart(&self) -> bool {
        let is_short = matches!(self.keying(), Keying::Plain { max } if max <= u32::MAX.into());
        self.protocol().counts_apart && is_short
    }

    /// Whether it has a key, and no function of the user's that would be shown pieces of any length.
    pub(crate) fn can_read_any_bytes(&self) -> bool {
        match self.key {
            Key::Arrival => false,
            Key::Function(..) => self.least_header_len() > 0,
            _ => true,
        }
    }

    /// Where the format's headers place payloads that are written as they are.
    fn places(&self) -> Option<Places> {
        let is_plain = self.has_own_key() && self.has_own_header();
        let is_padded = self.payload_len.is_some() || self.pattern.is_some();
        let is_as_sent = !self.keeps_headers && !is_padded && self.trailer_len == 0;
        // Sources that are told apart in another way have sessions of their own.
        let has_own_sources = !self.has_sources() || self.protocol().stream_parts > 0;
        (self.protocol().places)
            .filter(|_| has_own_sources)
            .filter(|_| is_plain && is_as_sent && self.count.is_none() && self.step.is_none())
    }

    pub(crate) fn spacing(&self) -> Option<Spacing> {
        Spacing::new(self.places()?, &self.dialect)
    }

    /// Whether a whole frame has to be seen, up to a packet that marks its end.
    pub(crate) fn learns_raster(&self) -> bool {
        matches!(self.places(), Some(Places::Spots(_)))
    }

    /// Whether nothing that the user has stated gives every frame one size.
    #[inline]
    pub(crate) fn joins_frames(&self) -> bool {
        self.payload_len.is_none() && self.span.is_none() && self.pattern.is_none()
    }

    pub(crate) fn has_own_header(&self) -> bool {
        self.header_len.is_none()
    }

    #[inline]
    pub(crate) fn counts_messages(&self) -> bool {
        self.count.is_some() || self.protocol().skip_messages.is_some()
    }

    /// The header's length, unless packets have to show it.
    pub(crate) fn fixed_header_len(&self) -> Option<usize> {
        let protocol = self.protocol();
        (self.header_len).or(protocol.keeps_one_header_len.then_some(protocol.header_len))
    }

    pub(crate) fn least_header_len(&self) -> usize {
        self.header_len.unwrap_or(self.protocol().header_len)
    }

    /// The end of the last field that is read.
    pub(crate) fn fields_end(&self) -> usize {
        self.fields().map(|field| field.end()).max().unwrap_or(0)
    }

    /// The shortest datagram that a link has to carry.
    pub(crate) fn least_datagram_len(&self) -> usize {
        let len = self.least_header_len() + self.least_payload_len() + self.trailer_len;
        len.max(self.fields_end())
    }

    /// The longest datagram, if the user has stated all of its parts.
    pub(crate) fn stated_datagram_len(&self) -> Option<usize> {
        Some(self.fixed_header_len()? + self.payload_len? + self.trailer_len)
    }

    /// Whether each packet says how long it is.
    pub(crate) fn has_len_field(&self) -> bool {
        self.protocol().writing.record_len.is_some()
    }

    /// Whether a device that splits datagrams at one place could leave them as they are wanted.
    pub(crate) fn can_split(&self) -> bool {
        self.trailer_len == 0 && !self.counts_messages()
    }

    /// Whether it could do so with one queue for all packets.
    pub(crate) fn can_land(&self) -> bool {
        let listed = self.listed_sources().ok().flatten();
        self.can_split() && !self.needs_addresses() && listed.is_none_or(|(ids, _)| ids.len() == 1)
    }
}
