//! SPEAD: eight bytes, item pointers that are found by their ids, and a stretch of a heap.

use std::ops::Range;

use super::{Head, Reading, Unfit};
use crate::layout::{Mark, Role};

const MAGIC: [u8; 2] = [0x53, 4];
const PADDING: u64 = 0;
const HEAP_COUNTER: u64 = 1;
const HEAP_SIZE: u64 = 2;
const HEAP_OFFSET: u64 = 3;
const PAYLOAD_LEN: u64 = 4;
const DESCRIPTOR: u64 = 5;
const STREAM_CONTROL: u64 = 6;
/// A heap of immediate items alone, such as one that stops the stream, has this payload at most.
const MAX_FILLER_LEN: usize = 8;

struct Item {
    id: u64,
    /// If not, the value is where the item starts in the heap.
    is_immediate: bool,
    value: u64,
}

fn value_bits(head: Head<'_>) -> Result<u32, Unfit> {
    match head.at(0)? {
        [a, b, id_len @ 1..=7, value_len] if [a, b] == MAGIC && value_len == 8 - id_len => {
            Ok(8 * u32::from(value_len))
        }
        _ => Err(Unfit::OtherProtocol),
    }
}

pub(super) fn highest_counter(head: Head<'_>) -> Option<u64> {
    value_bits(head).ok().map(|bits| (1 << bits) - 1)
}

#[inline]
fn items(head: Head<'_>) -> Result<impl ExactSizeIterator<Item = Item>, Unfit> {
    let bits = value_bits(head)?;
    let needed = 8 + 8 * head.be::<2>(6)? as usize;
    let pointers = head.bytes.get(8..needed);
    let pointers = pointers.ok_or(Unfit::TooShort { needed })?.as_chunks().0;
    Ok(pointers.iter().map(move |&pointer| {
        let pointer = u64::from_be_bytes(pointer);
        Item {
            id: pointer << 1 >> (bits + 1),
            is_immediate: pointer >> 63 != 0,
            value: pointer & ((1 << bits) - 1),
        }
    }))
}

#[inline]
pub(super) fn read(head: Head<'_>) -> Result<Reading, Unfit> {
    let items = items(head)?;
    let start = 8 + 8 * items.len();
    let (mut counter, mut size, mut offset, mut len) = (None, None, None, None);
    let (mut has_data, mut has_descriptor, mut has_filler) = (false, false, false);
    for item in items {
        match item.id {
            HEAP_COUNTER => counter = Some(item.value),
            HEAP_SIZE => size = Some(item.value),
            HEAP_OFFSET => offset = Some(item.value),
            PAYLOAD_LEN => len = Some(item.value as usize),
            DESCRIPTOR => has_descriptor = true,
            PADDING | STREAM_CONTROL => has_filler = true,
            _ => has_data |= !item.is_immediate,
        }
    }
    let len = len.unwrap_or(head.len - start);
    if start + len > head.len {
        return Err(Unfit::WrongLength {
            stated: start + len,
        });
    }
    // Without an offset a packet is a whole heap.
    let size = offset.map_or(len as u64, |_| size.unwrap_or(0));
    let offset = offset.unwrap_or(0);
    let is_empty = len == 0 || has_descriptor || (has_filler && len <= MAX_FILLER_LEN);
    let has_no_data = offset == 0 && len as u64 >= size && is_empty && (!has_data || len == 0);
    Ok(Reading {
        mark: Mark {
            major: counter.ok_or(Unfit::OtherProtocol)?,
            minor: offset,
            count: size,
        },
        role: match has_descriptor {
            _ if has_no_data => Role::Trailer,
            true => Role::Mixed,
            false => Role::Data,
        },
        payload: start..start + len,
        with_header: 0..start + len,
        ..Reading::default()
    })
}

/// Knows a heap's next packets: their headers differ from the last one's only in the offset.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sequel {
    /// The last header as it lies in memory, and how many words it has.
    words: [u64; 16],
    len: usize,
    offset_word: usize,
    step: u64,
}

impl Sequel {
    /// For up to `most` packets after the one whose header is all of `head`'s bytes.
    #[inline]
    pub(crate) fn new(head: Head<'_>, payload_len: u64, most: u64) -> Option<Self> {
        let is_offset = |(_, item): &(usize, Item)| item.id == HEAP_OFFSET;
        let (index, offset) = items(head).ok()?.enumerate().filter(is_offset).last()?;
        let ((header, []), mut words) = (head.bytes.as_chunks(), [0; 16]) else {
            return None;
        };
        for (word, bytes) in words.get_mut(..header.len())?.iter_mut().zip(header) {
            *word = u64::from_ne_bytes(*bytes);
        }
        (offset.value + most * payload_len <= highest_counter(head)?).then_some(Self {
            words,
            len: header.len(),
            offset_word: 1 + index,
            step: payload_len,
        })
    }

    /// Whether this is the next one. Once one is not, it is of no more use.
    #[inline(always)]
    pub(crate) fn takes(&mut self, datagram: &[u8]) -> bool {
        let offset = &mut self.words[self.offset_word];
        *offset = (u64::from_be(*offset) + self.step).to_be();
        let header = datagram.as_chunks().0.get(..self.len);
        let is_alike = |(bytes, &word): (&[u8; 8], &u64)| u64::from_ne_bytes(*bytes) == word;
        header.is_some_and(|header| header.iter().zip(&self.words).all(is_alike))
    }
}

/// Where a heap of `size` bytes holds data rather than descriptors, by its first packet.
pub(crate) fn data_ranges(head: Head<'_>, size: u64) -> Vec<Range<u64>> {
    let items = items(head).into_iter().flatten();
    let addressed = items.filter(|item| !item.is_immediate && item.id != PADDING);
    let addressed = addressed.filter(|item| item.value <= size);
    let mut starts: Vec<_> = addressed
        .map(|item| (item.value, item.id != DESCRIPTOR))
        .collect();
    // Bytes that no item claims are data.
    starts.insert(0, (0, true));
    starts.sort_by_key(|&(start, _)| start);
    let ends = starts.iter().skip(1).map(|&(end, _)| end).chain([size]);
    let ranges = starts.iter().zip(ends);
    ranges
        .filter(|&(&(start, is_data), end)| is_data && start < end)
        .map(|(&(start, _), end)| start..end)
        .collect()
}
