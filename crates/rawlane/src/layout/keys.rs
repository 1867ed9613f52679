//! Keys in arrays of equal records, read and written with one access each.

use super::field::Word;
use super::formats::rtp;
use super::{Field, Format, Key, Keying, Layout};
use crate::memory::Shape;
use crate::{Error, Result};

/// Reads the keys of packets that a device split into a header array and a payload array.
#[derive(Debug, Clone, Copy)]
pub(crate) struct KeyReader {
    is_rtp: bool,
    word: Word,
    /// Which array the records are.
    pub in_payload: bool,
    record_len: usize,
    prefix_len: usize,
}

impl KeyReader {
    /// `None` where the layout takes more than one load, as when the key straddles header and
    /// payload.
    pub(crate) fn new(layout: &Layout, shape: &Shape) -> Option<Self> {
        let is_plain = matches!(layout.keying(), Keying::Plain { .. })
            && layout.matches.is_empty()
            && !layout.has_sources();
        let is_rtp = layout.format.is_some();
        let key = layout.key_field().filter(|_| is_plain)?;
        if is_rtp && (shape.header_len != rtp::HEADER_LEN || key != rtp::SEQUENCE) {
            return None;
        }
        let in_payload = key.end() > shape.header_len;
        if in_payload && shape.pattern.piece_count() > 1 {
            return None;
        }
        let (record_offset, record_len) = if in_payload {
            (shape.header_len as isize, shape.payload_len)
        } else {
            (-(shape.prefix_len as isize), shape.header_stride())
        };
        Some(Self {
            is_rtp,
            word: key.word(record_offset, record_len)?,
            in_payload,
            record_len,
            prefix_len: shape.prefix_len,
        })
    }

    /// The first packet's key, if it is data of `session` and was split in the right place.
    #[inline]
    pub(crate) fn first(&self, record: &[u8], session: u64) -> Option<u64> {
        let is_plain = !self.is_rtp || rtp::is_plain(&record[self.prefix_len..], session);
        is_plain.then(|| self.word.read(record))
    }

    /// How many leading packets are such data, with keys that count up from `key`.
    #[inline]
    pub(crate) fn in_sequence(&self, records: &[u8], session: u64, key: u64) -> usize {
        // One loop for each case, so that none decides it again for every packet.
        match (self.is_rtp, self.word.big_endian) {
            (false, true) => self.count::<true>(records, key, |_| true),
            (false, false) => self.count::<false>(records, key, |_| true),
            (true, _) => self.count::<true>(records, key, |record| {
                rtp::is_plain(&record[self.prefix_len..], session)
            }),
        }
    }

    #[inline(always)]
    fn count<const BIG_ENDIAN: bool>(
        &self,
        records: &[u8],
        first_key: u64,
        is_plain: impl Fn(&[u8]) -> bool,
    ) -> usize {
        let word = Word {
            big_endian: BIG_ENDIAN,
            ..self.word
        };
        let mut key = first_key;
        for record in records.chunks_exact(self.record_len) {
            if (word.read(record) ^ key) & word.max != 0 || !is_plain(record) {
                break;
            }
            key = key.wrapping_add(1);
        }
        key.wrapping_sub(first_key) as usize
    }
}

/// Reads the key of a lent datagram, where nothing else in the layout needs looking at.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SimpleKey {
    field: Field,
    is_rtp: bool,
}

impl SimpleKey {
    pub(crate) fn new(layout: &Layout) -> Option<Self> {
        let (field, is_rtp) = (layout.key_field()?, layout.format.is_some());
        let is_simple = matches!(layout.keying(), Keying::Plain { .. })
            && layout.can_land()
            && layout.matches.is_empty()
            && !(layout.has_sources() || layout.keeps_headers)
            && (!is_rtp || layout.has_own_header());
        is_simple.then_some(Self { field, is_rtp })
    }

    /// `None` unless it is data of `session` with a header of the usual length.
    #[inline(always)]
    pub(crate) fn read(&self, datagram: &[u8], session: u64) -> Option<u64> {
        let is_plain = !self.is_rtp || rtp::is_plain(datagram, session);
        is_plain.then(|| self.field.read(datagram))?
    }

    /// For datagrams of one length, unless that is below eight bytes.
    #[inline]
    pub(crate) fn for_len(&self, len: usize) -> Option<SizedKey> {
        Some(SizedKey {
            word: self.field.word(0, len)?,
            is_rtp: self.is_rtp,
        })
    }
}

/// A [`SimpleKey`] that takes one load.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SizedKey {
    word: Word,
    is_rtp: bool,
}

impl SizedKey {
    /// Whether it is data of `session` with this key, which may have more bits than the field.
    #[inline(always)]
    pub(crate) fn has(&self, datagram: &[u8], session: u64, key: u64) -> bool {
        (self.word.read(datagram) ^ key) & self.word.max == 0
            && (!self.is_rtp || rtp::is_plain(datagram, session))
    }
}

impl Layout {
    /// The field that holds the key, in the layouts that a sender can write.
    fn key_field(&self) -> Option<Field> {
        match (self.format, &self.key) {
            (None | Some(Format::Rtp), Key::Field(field)) => Some(*field),
            (Some(Format::Rtp), Key::OfFormat) => Some(rtp::SEQUENCE),
            _ => None,
        }
    }

    /// The header that a sender writes its keys into.
    pub(crate) fn blank_header(&self) -> Vec<u8> {
        let mut header = match self.format {
            Some(Format::Rtp) => rtp::header(fastrand::u32(..)).to_vec(),
            _ => Vec::new(),
        };
        header.resize(self.least_header_len(), 0);
        let count = self.count.map(|count| (count, 1));
        for (field, value) in self.matches.iter().copied().chain(count) {
            field.write(&mut header, value);
        }
        header
    }
}

/// Writes keys into a sender's headers.
#[derive(Debug, Clone, Copy)]
pub(crate) struct KeyWriter {
    word: Word,
    step: u64,
    /// The slower counter, and the packets to each of its values.
    outer: Option<(Word, u64)>,
}

impl KeyWriter {
    /// For records in which `prefix_len` bytes, at least eight, come before the stream header.
    pub(crate) fn new(layout: &Layout, prefix_len: usize) -> Result<Self> {
        let key = layout.key_field().ok_or_else(|| {
            Error::invalid(
                "of the formats, only rtp's headers can be made up; give --header-len and --seq, \
                 or send a capture",
            )
        })?;
        if layout.trailer_len > 0 || layout.has_sources() || layout.needs_sender() {
            return Err(Error::invalid(
                "a sender is one source and adds no trailer; leave out --trailer-len and --source, \
                 and give a header's constant fields as --match FIELD=VALUE",
            ));
        }
        let header_len = layout.least_header_len();
        let word = |field: Field| {
            let word = field.word(-(prefix_len as isize), prefix_len + header_len);
            word.ok_or_else(|| {
                Error::invalid(format!(
                    "the field {field} does not fit in a header of {header_len} bytes; to send, \
                     give --header-len {} or more",
                    layout.fields_end()
                ))
            })
        };
        layout
            .fields()
            .try_for_each(|field| word(field).map(drop))?;
        Ok(Self {
            word: word(key)?,
            step: layout.step.unwrap_or(1),
            outer: layout.outer.map(word).transpose()?.zip(layout.span),
        })
    }

    /// Numbers the records from `key` on, and returns the next key.
    #[inline]
    pub(crate) fn write(&self, records: &mut [u8], record_len: usize, key: u64) -> u64 {
        // One loop for each byte order, so that neither decides it again for every packet.
        match self.word.big_endian {
            _ if self.step != 1 || self.outer.is_some() => self.write_any(records, record_len, key),
            true => self.write_as::<true>(records, record_len, key),
            false => self.write_as::<false>(records, record_len, key),
        }
    }

    #[inline(never)]
    fn write_any(&self, records: &mut [u8], len: usize, mut key: u64) -> u64 {
        for record in records.chunks_exact_mut(len) {
            let inner = self.outer.map_or(key, |(outer, span)| {
                outer.write(record, key / span);
                key % span
            });
            self.word.write(record, inner.wrapping_mul(self.step));
            key = key.wrapping_add(1);
        }
        key
    }

    #[inline(always)]
    fn write_as<const BIG_ENDIAN: bool>(
        &self,
        records: &mut [u8],
        len: usize,
        mut key: u64,
    ) -> u64 {
        let word = Word {
            big_endian: BIG_ENDIAN,
            ..self.word
        };
        for record in records.chunks_exact_mut(len) {
            word.write(record, key);
            key = key.wrapping_add(1);
        }
        key
    }
}
