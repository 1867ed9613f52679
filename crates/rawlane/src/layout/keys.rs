//! Keys in arrays of equal records, read and written with one access each.

use super::field::Word;
use super::{Format, Layout, rtp};
use crate::memory::Shape;
use crate::{Error, Result};

/// Reads the keys of packets that a device split into a header array and a payload array.
#[derive(Debug, Clone, Copy)]
pub(crate) struct KeyReader {
    format: Format,
    word: Word,
    /// Which array the records are.
    pub in_payload: bool,
    record_len: usize,
    prefix_len: usize,
}

impl KeyReader {
    /// `None` where one load cannot reach the key, as when it straddles header and payload.
    pub(crate) fn new(layout: &Layout, shape: &Shape) -> Option<Self> {
        let in_payload = layout.key.end() > layout.header_len;
        if in_payload && shape.pattern.piece_count() > 1 {
            return None;
        }
        let (record_offset, record_len) = if in_payload {
            (layout.header_len as isize, shape.payload_len)
        } else {
            (-(shape.prefix_len as isize), shape.header_stride())
        };
        Some(Self {
            format: layout.format,
            word: layout.key.word(record_offset, record_len)?,
            in_payload,
            record_len,
            prefix_len: shape.prefix_len,
        })
    }

    /// The first packet's key, if it is data from `source` and was split in the right place.
    #[inline]
    pub(crate) fn first(&self, record: &[u8], source: u32) -> Option<u64> {
        let plain = match self.format {
            Format::Fixed => true,
            Format::Rtp => rtp::is_plain(&record[self.prefix_len..], source),
        };
        plain.then(|| self.word.read(record))
    }

    /// How many leading packets are such data, with keys that count up from `key`.
    #[inline]
    pub(crate) fn in_sequence(&self, records: &[u8], source: u32, key: u64) -> usize {
        // One loop for each case, so that none decides it again for every packet.
        match (self.format, self.word.big_endian) {
            (Format::Fixed, true) => self.count::<true>(records, key, |_| true),
            (Format::Fixed, false) => self.count::<false>(records, key, |_| true),
            (Format::Rtp, _) => self.count::<true>(records, key, |record| {
                rtp::is_plain(&record[self.prefix_len..], source)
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

/// Writes keys into a sender's headers.
#[derive(Debug, Clone, Copy)]
pub(crate) struct KeyWriter(Word);

impl KeyWriter {
    /// For records in which `prefix_len` bytes, at least eight, come before the stream header.
    pub(crate) fn new(layout: &Layout, prefix_len: usize) -> Result<Self> {
        let word = layout
            .key
            .word(-(prefix_len as isize), prefix_len + layout.header_len);
        word.map(Self).ok_or_else(|| {
            Error::invalid(format!(
                "the key {} does not fit in a header of {} bytes; to send, give --header-len {} \
                 or more",
                layout.key,
                layout.header_len,
                layout.key.end()
            ))
        })
    }

    /// Numbers the records from `key` on, and returns the next key.
    #[inline]
    pub(crate) fn write(&self, records: &mut [u8], record_len: usize, key: u64) -> u64 {
        // One loop for each byte order, so that neither decides it again for every packet.
        match self.0.big_endian {
            true => self.write_as::<true>(records, record_len, key),
            false => self.write_as::<false>(records, record_len, key),
        }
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
            ..self.0
        };
        for record in records.chunks_exact_mut(len) {
            word.write(record, key);
            key = key.wrapping_add(1);
        }
        key
    }
}
