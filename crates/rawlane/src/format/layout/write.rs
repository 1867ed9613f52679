//! The headers that a sender makes up.

use super::{Key, Layout};
use crate::error::{Error, Result};
use crate::format::field::{Field, Word};

impl Layout {
    /// The field that holds the key, in the layouts that a sender can write.
    fn key_field(&self) -> Option<Field> {
        match (&self.protocol().writer, &self.key) {
            (None, _) if self.format.is_some() => None,
            (_, Key::Field(field)) => Some(*field),
            (Some(writer), Key::OfFormat) => Some(writer.key),
            _ => None,
        }
    }

    /// The header that a sender writes its keys into.
    pub(crate) fn blank_header(&self) -> Vec<u8> {
        let writer = self.protocol().writer.as_ref();
        let mut header = writer.map_or(Vec::new(), |writer| (writer.header)());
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
