//! The fields that the user has spelled out, or that tell sources apart, in a sender's headers.

use super::headers::{Headers, LEAD};
use crate::format::field::Word;

/// Words count from [`LEAD`] bytes before the header.
#[derive(Debug, Default)]
pub(in crate::format) struct OwnFields {
    pub key: Option<Word>,
    /// The slower counter, and the keys to each of its values.
    pub outer: Option<(Word, u64)>,
    pub first: u64,
    pub step: u64,
    /// Whether rows are frames, whose packets share a number.
    pub is_framed: bool,
    /// Each with its bits for every source, as they lie in memory.
    pub sources: Vec<(Word, Vec<u64>)>,
}

impl OwnFields {
    pub(super) fn is_empty(&self) -> bool {
        self.key.is_none() && self.outer.is_none() && self.sources.is_empty()
    }

    pub(super) fn stamp(&self, mut headers: Headers<'_>) {
        for (word, values) in &self.sources {
            let word = shifted(*word, &headers);
            let stamp = |slot: &mut [u8], _: &(), (_, source): (_, usize)| {
                word.write_bits(slot, values[source]);
            };
            headers.again().each_slot((), |()| (), stamp);
        }
        if !self.is_framed && headers.parts > 1 {
            headers = headers.by_packet();
        }
        let number = self.first.wrapping_add(headers.first.row);
        // One loop for each byte order, so that neither decides it again for every packet.
        match (self.key, self.outer) {
            (_, Some(outer)) => self.stamp_both(headers, number, outer),
            (Some(key), _) if key.big_endian => self.stamp_key::<true>(headers, number, key),
            (Some(key), _) => self.stamp_key::<false>(headers, number, key),
            (None, None) => {}
        }
    }

    #[inline(always)]
    fn stamp_key<const BIG_ENDIAN: bool>(&self, headers: Headers<'_>, number: u64, key: Word) {
        let word = Word {
            big_endian: BIG_ENDIAN,
            ..shifted(key, &headers)
        };
        let step = self.step.wrapping_mul(headers.rows) << word.shift;
        headers.each_slot(
            number.wrapping_mul(self.step) << word.shift,
            |key| *key = key.wrapping_add(step),
            |slot, &key, _| word.write_shifted(slot, key),
        );
    }

    #[inline(never)]
    fn stamp_both(&self, headers: Headers<'_>, number: u64, (outer, span): (Word, u64)) {
        let outer = shifted(outer, &headers);
        let inner = self.key.map(|key| shifted(key, &headers));
        let span = if self.is_framed { 1 } else { span };
        let next = |(slow, fast): &mut (u64, u64)| {
            *fast += 1;
            if *fast == span {
                (*slow, *fast) = (slow.wrapping_add(1), 0);
            }
        };
        let first = (number / span, number % span);
        headers.each_slot(first, next, |slot, &(slow, fast), (part, _)| {
            outer.write(slot, slow);
            if let Some(inner) = inner {
                inner.write(slot, (fast + part as u64).wrapping_mul(self.step));
            }
        });
    }
}

/// The word's place in a whole slot.
#[inline(always)]
fn shifted(word: Word, headers: &Headers<'_>) -> Word {
    let at = headers.slots.start - LEAD + word.at;
    Word { at, ..word }
}
