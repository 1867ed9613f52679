//! A feed's template, worked out for its next packet alone, so that little is left to do when that comes.

use super::{HoldsMessages, Kind, Template, WORD, Word, has_messages};

/// So many of a datagram's first bytes are compared.
const LEN: usize = 32;

#[derive(Debug, Clone, Copy)]
pub(crate) struct NextHeader {
    mask: [[u8; WORD]; LEN / WORD],
    expected: [[u8; WORD]; LEN / WORD],
    least_len: usize,
    longest: usize,
    /// Its place counts from the datagram's start.
    count: Word,
    holds_messages: Option<HoldsMessages>,
}

impl Template {
    /// `None` unless it is a feed's, with its fields near the start.
    pub(crate) fn next_header(&self) -> Option<NextHeader> {
        let (&Kind::Messages(mut count, holds_messages), ..=LEN) = (&self.kind, self.range().end)
        else {
            return None;
        };
        let (mut mask, mut expected) = ([[0; WORD]; LEN / WORD], [[0; WORD]; LEN / WORD]);
        let mut add = |at: u8, bits: u64, value: u64| {
            for (all, more) in [(&mut mask, bits), (&mut expected, value & bits)] {
                let from = &mut all.as_flattened_mut()[self.start + usize::from(at)..];
                let word: &mut [u8; WORD] = from.first_chunk_mut().expect("a word");
                *word = (u64::from_ne_bytes(*word) | more).to_ne_bytes();
            }
        };
        (self.fixed.iter()).for_each(|word| add(word.at, word.mask, word.expected));
        let in_order = match self.is_big_endian {
            true => u64::to_be,
            false => u64::to_le,
        };
        let counter = &self.counter;
        add(counter.at, in_order(counter.mask), in_order(counter.next));
        count.at += self.start;
        Some(NextHeader {
            mask,
            expected,
            least_len: self.least_len,
            longest: self.least_len + self.len_slack,
            count,
            holds_messages,
        })
    }
}

impl NextHeader {
    /// The datagram's count of messages, if its header and its length are as predicted.
    #[inline(always)]
    pub(crate) fn count_in(&self, datagram: &[u8]) -> Option<u64> {
        if datagram.len() < self.least_len || datagram.len() > self.longest {
            return None;
        }
        let short;
        let start = match datagram.first_chunk() {
            Some(start) => start,
            None => {
                short = padded(datagram);
                &short
            }
        };
        let (words, mut difference) = (start.as_chunks::<WORD>().0, 0);
        for ((word, mask), expected) in words.iter().zip(self.mask).zip(self.expected) {
            difference |=
                u64::from_ne_bytes(*word) & u64::from_ne_bytes(mask) ^ u64::from_ne_bytes(expected);
        }
        (difference == 0).then(|| self.count.read(start))
    }

    /// If it has those too, [`Template::take_messages`] takes it.
    #[inline(always)]
    pub(crate) fn has_messages(&self, datagram: &[u8], count: u64) -> bool {
        has_messages(datagram, count, self.holds_messages)
    }
}

#[inline(never)]
fn padded(datagram: &[u8]) -> [u8; LEN] {
    let mut start = [0; LEN];
    start[..datagram.len()].copy_from_slice(datagram);
    start
}
