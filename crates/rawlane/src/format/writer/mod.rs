//! A sender's headers: a preset's draft and the user's own fields, stepped from packet to packet.
//!
//! It has no state. The sender says which [`Place`] it has come to, so that it can also send a
//! packet late, twice, or on two legs.

mod clock;
mod cut;
mod draft;
mod headers;
mod own_fields;
mod seconds;

pub(super) use clock::{Clock, Time};
pub(super) use cut::{Measure, SCAN_LEN, is_fill};
pub(crate) use draft::{Control, Media, Settings, Writing};
pub(super) use draft::{Draft, HeaderWriter, Request, header_of};
pub(super) use headers::{Headers, LEAD};
pub(crate) use headers::{Place, Slots, Stretch};
pub(super) use own_fields::OwnFields;
pub(super) use seconds::FrameClock;

pub(crate) struct Writer {
    pub(super) name: &'static str,
    /// Its header has the user's constant fields too.
    pub(super) draft: Draft,
    pub(super) own: OwnFields,
    pub(super) trailer_len: usize,
    pub(super) sources: usize,
    /// Each source, with each address that it sends to.
    pub(super) flows: Vec<(usize, usize)>,
    pub(super) addresses: usize,
    /// Whether each source has just the address of its one flow.
    pub(super) is_told_by_address: bool,
    pub(super) measure: Option<Measure>,
    /// Of the input, if it was seen and keeps its headers.
    pub(super) first_record_len: Option<usize>,
    pub(super) keeps_headers: bool,
    /// Whether a packet that [is fill](is_fill) stands for a lost one. With a layout that is
    /// spelled out, it may be real.
    pub(super) may_have_fill: bool,
    /// What other programs' receivers may get wrong.
    pub(crate) warning: Option<String>,
}

impl Writer {
    #[inline]
    pub(crate) fn header_len(&self) -> usize {
        self.draft.header.len()
    }

    #[inline]
    pub(crate) fn payload_len(&self) -> usize {
        self.draft.payload_len
    }

    #[inline]
    pub(crate) fn trailer_len(&self) -> usize {
        self.trailer_len
    }

    #[inline]
    pub(crate) fn datagram_len(&self, payload_len: usize) -> usize {
        payload_len.saturating_add(self.header_len() + self.trailer_len)
    }

    /// The longest control packet, or 0.
    pub(crate) fn control_len(&self) -> usize {
        self.draft.control_len
    }

    /// Whether payloads are whole packets, which go as they are.
    pub(crate) fn keeps_headers(&self) -> bool {
        self.keeps_headers
    }

    pub(crate) fn media(&self) -> Media {
        self.draft.media.clone().unwrap_or_else(|| Media {
            kind: "application",
            protocol: format!("udp {}", self.name.replace(' ', "-")),
            attributes: Vec::new(),
        })
    }

    /// The data packets of all sources in a second, by the stream's own clock.
    pub(crate) fn packet_rate(&self) -> Option<f64> {
        Some(self.draft.row_rate? * (self.sources * self.draft.parts) as f64)
    }

    /// Where it is video: a picture's packets, and its lines.
    pub(crate) fn picture(&self) -> Option<(u64, u64)> {
        (self.draft.lines).map(|lines| (lines * self.draft.parts as u64, lines))
    }

    /// The place `count` packets after the stretch's first.
    #[inline]
    pub(crate) fn after(&self, stretch: &Stretch, count: usize) -> Place {
        let (first, parts) = (stretch.first, self.draft.parts);
        if parts == 1 && self.sources == 1 {
            let lacking = (self.draft.payload_len as u64).wrapping_sub(stretch.len as u64);
            return Place {
                row: first.row + count as u64 * stretch.rows,
                shortfall: (first.shortfall).wrapping_add(lacking.wrapping_mul(count as u64)),
                ..first
            };
        }
        let (frames, part) = ((first.part + count) / parts, (first.part + count) % parts);
        Place {
            row: first.row + ((first.source + frames) / self.sources) as u64,
            source: (first.source + frames) % self.sources,
            part,
            ..first
        }
    }

    /// What is left of a stretch after `count` packets.
    #[inline]
    pub(crate) fn rest(&self, stretch: &Stretch, count: usize) -> Stretch {
        Stretch {
            first: self.after(stretch, count),
            count: stretch.count - count,
            offset: stretch.offset + count * stretch.len,
            ..*stretch
        }
    }

    /// Frames go to the addresses in turn, unless those tell the sources apart.
    #[inline]
    pub(crate) fn address_of(&self, place: &Place) -> usize {
        if self.addresses == 1 {
            return 0;
        } else if self.is_told_by_address {
            return self.flows[place.source].1;
        }
        let frames = (place.row % self.addresses as u64) as usize * self.sources + place.source;
        frames % self.addresses
    }

    /// Each source, with each address that it sends to.
    pub(crate) fn flows(&self) -> &[(usize, usize)] {
        &self.flows
    }

    #[inline]
    pub(crate) fn has_leaders(&self) -> bool {
        self.draft.has_leaders
    }

    /// Of the kinds that belong to no frame.
    pub(crate) fn has(&self, kind: Control) -> bool {
        self.draft.controls.contains(&kind)
    }

    /// The row before which a description is due, after one before `row`.
    pub(crate) fn next_description(&self, row: u64) -> u64 {
        row.saturating_add(self.draft.described_every)
    }

    /// How many packets from `place` on can be one stretch, if a description is due before a later row.
    #[inline]
    pub(crate) fn most_at_once(&self, place: &Place, description: u64) -> usize {
        let parts = self.draft.parts;
        if self.draft.has_leaders || self.addresses > 1 {
            return parts - place.part;
        }
        let packets = (description - place.row).saturating_mul((self.sources * parts) as u64);
        usize::try_from(packets).unwrap_or(usize::MAX) - (place.source * parts + place.part)
    }

    /// Writes all of a header that does not depend on its place.
    #[inline]
    pub(crate) fn blank(&self, header: &mut [u8], payload_len: usize) {
        header.copy_from_slice(&self.draft.header);
        (self.draft.writer).set_len(header, self.datagram_len(payload_len));
    }

    /// Sets the counters and the source, in headers that were blanked for this length of payload.
    #[inline]
    pub(crate) fn stamp(&self, slots: Slots<'_>, first: &Place, rows: u64) {
        let mut headers = Headers {
            slots,
            first: *first,
            rows,
            parts: self.draft.parts,
            sources: self.sources,
        };
        self.draft.writer.stamp(headers.again());
        if !self.own.is_empty() {
            self.own.stamp(headers);
        }
    }

    /// Writes a control packet from `start` on in one slot, and tells its length.
    pub(crate) fn control(
        &self,
        kind: Control,
        place: &Place,
        bytes: &mut [u8],
        start: usize,
    ) -> usize {
        let (room, stride) = (self.draft.control_len.max(self.header_len()), bytes.len());
        let (header, rest) = bytes[start..][..room].split_at_mut(self.header_len());
        self.blank(header, self.draft.payload_len);
        rest.fill(0);
        self.stamp(
            Slots {
                bytes,
                stride,
                start,
            },
            place,
            1,
        );
        (self.draft.writer).control(kind, *place, &mut bytes[start..][..room])
    }
}
