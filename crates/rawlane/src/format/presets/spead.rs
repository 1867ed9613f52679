//! SPEAD: eight bytes, item pointers that are found by their ids, and a stretch of a heap.

mod write;

use std::ops::Range;

use crate::format::counter::{Counter, Counts};
use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Frames, Keying, Mark, Named, Preset, Signature};
use crate::format::reading::{Counters, Prefix, Reading, Reject, Role};
use crate::format::writer::Writing;

pub(super) static SPEAD: Preset = Preset {
    name: "spead",
    fields,
    keying: Keying::Framed { max: u64::MAX },
    header_len: 24,
    read: |prefix, _| read(prefix),
    control_has_data,
    outline,
    counts,
    signature: Signature {
        rank: 0,
        fits: |prefix| Ok(value_bits(prefix).is_ok()),
        counter: None,
    },
    frames: Frames {
        noun: "heap",
        highest: |prefix| value_bits(prefix).ok().map(|bits| (1 << bits) - 1),
        heap_data: Some(data_ranges),
        find_item: Some(find_item),
        mark,
        may_step: true,
        ..Frames::WHOLE
    },
    writing: Writing {
        draft: write::draft,
        record_len: Some(|prefix| {
            let mut items = items(prefix)?;
            let start = 8 + 8 * items.len();
            let len = items.find(|item| item.id == PAYLOAD_LEN);
            Ok(start + len.ok_or(Reject::OtherProtocol)?.value as usize)
        }),
        ..Writing::NONE
    },
    ..Preset::NONE
};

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

fn value_bits(prefix: Prefix<'_>) -> Result<u32, Reject> {
    match prefix.at(0)? {
        [a, b, id_len @ 1..=7, value_len] if [a, b] == MAGIC && value_len == 8 - id_len => {
            Ok(8 * u32::from(value_len))
        }
        _ => Err(Reject::OtherProtocol),
    }
}

#[inline]
fn items(prefix: Prefix<'_>) -> Result<impl ExactSizeIterator<Item = Item>, Reject> {
    let bits = value_bits(prefix)?;
    let needed = 8 + 8 * prefix.be::<2>(6)? as usize;
    let pointers = prefix.bytes.get(8..needed);
    Ok(parse(pointers.ok_or(Reject::TooShort { needed })?, bits))
}

#[inline]
fn parse(pointers: &[u8], bits: u32) -> impl ExactSizeIterator<Item = Item> {
    pointers.as_chunks().0.iter().map(move |&pointer| {
        let pointer = u64::from_be_bytes(pointer);
        Item {
            id: pointer << 1 >> (bits + 1),
            is_immediate: pointer >> 63 != 0,
            value: pointer & ((1 << bits) - 1),
        }
    })
}

/// The ids and values of a heap's immediate items, in as much of a packet's header as there is.
/// Those that describe only the packet are left out. Another format's header has none.
pub(crate) fn immediate_items(header: &[u8]) -> impl Iterator<Item = (u64, u64)> {
    let prefix = Prefix::whole(header);
    let all = value_bits(prefix).ok().zip(prefix.be::<2>(6).ok());
    let all = all
        .into_iter()
        .flat_map(|(bits, count)| parse(&header[8..], bits).take(count as usize));
    all.filter(|item| item.is_immediate && !matches!(item.id, PADDING | HEAP_OFFSET | PAYLOAD_LEN))
        .map(|item| (item.id, item.value))
}

pub(super) fn list_items(prefix: Prefix<'_>) -> Vec<(u64, Option<u64>)> {
    let listed = |item: Item| (item.id, item.is_immediate.then_some(item.value));
    items(prefix).into_iter().flatten().map(listed).collect()
}

fn find_item(prefix: Prefix<'_>, id: u64) -> Option<Field> {
    let index = (items(prefix).ok()?).position(|item| item.id == id && item.is_immediate)?;
    Some(Field::be(8 + 8 * index, 8).bits((1 << value_bits(prefix).ok()?) - 1))
}

fn mark(prefix: Prefix<'_>) -> Option<Mark> {
    let mut items = items(prefix).ok()?;
    match (items.find(|item| item.id == STREAM_CONTROL && item.is_immediate))?.value {
        0 => Some(Mark::Start),
        2 => Some(Mark::Stop),
        _ => None,
    }
}

fn read(prefix: Prefix<'_>) -> Result<Reading, Reject> {
    let items = items(prefix)?;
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
    let len = len.unwrap_or(prefix.len - start);
    if start + len > prefix.len {
        return Err(Reject::WrongLength {
            stated: start + len,
        });
    }
    // Without an offset a packet is a whole heap.
    let size = offset.map_or(len as u64, |_| size.unwrap_or(0));
    let offset = offset.unwrap_or(0);
    let is_empty = len == 0 || has_descriptor || (has_filler && len <= MAX_FILLER_LEN);
    let has_no_data = offset == 0 && len as u64 >= size && is_empty && (!has_data || len == 0);
    Ok(Reading {
        counters: Counters {
            major: counter.ok_or(Reject::OtherProtocol)?,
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

/// Immediate items are data too. Before descriptors or a mark they are the header that all of a
/// sender's packets have, and after those they may only name the source or fill it. A heap with
/// addressed items has them in its block.
fn control_has_data(prefix: Prefix<'_>, is_read: &dyn Fn(Range<usize>) -> bool) -> bool {
    let all = || items(prefix).into_iter().flatten();
    let own = || {
        all()
            .zip((8..).step_by(8))
            .filter(|(item, _)| item.id > STREAM_CONTROL)
    };
    let service = all().position(|item| matches!(item.id, DESCRIPTOR | STREAM_CONTROL));
    own().all(|(item, _)| item.is_immediate || prefix.len == 8 + 8 * all().count())
        && own().any(|(item, at)| {
            let is_header = |nth| at < 8 + 8 * nth || item.value == 0 || is_read(at..at + 8);
            item.is_immediate && !service.is_some_and(is_header)
        })
}

fn counts(prefix: Prefix<'_>) -> Option<Counts> {
    const STOP: u64 = 2;
    let heap = Counter::stepped(find_item(prefix, HEAP_COUNTER)?);
    let is_end = (items(prefix).ok()?).any(|item| (item.id, item.value) == (STREAM_CONTROL, STOP));
    Some(Counts {
        is_end,
        ..[Some(heap)].into()
    })
}

fn outline(prefix: Prefix<'_>, _: &Reading, outline: &mut Outline) -> Option<()> {
    let value = (1 << value_bits(prefix).ok()?) - 1;
    outline.fix([Field::be(0, 8).bits(!0xffff_0000)])?;
    for (item, at) in items(prefix).ok()?.zip((8..).step_by(8)) {
        let pointer = Field::be(at, 8);
        match item.id {
            HEAP_COUNTER => outline.major = Some(pointer.bits(value)),
            HEAP_OFFSET => outline.minor = Some(pointer.bits(value)),
            // Whether such a packet is data depends on its offset.
            DESCRIPTOR | PADDING | STREAM_CONTROL => return None,
            _ => {}
        }
        let is_length = matches!(item.id, HEAP_SIZE | PAYLOAD_LEN);
        outline.fix([pointer.bits(if is_length { u64::MAX } else { !value })])?;
    }
    Some(())
}

/// Where a heap of `size` bytes holds data rather than descriptors, by its first packet.
fn data_ranges(prefix: Prefix<'_>, size: u64) -> Vec<Range<u64>> {
    let items = items(prefix).into_iter().flatten();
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

fn fields(prefix: Prefix<'_>) -> Option<Named> {
    let ids = [
        ("heap_counter", HEAP_COUNTER),
        ("heap_size", HEAP_SIZE),
        ("heap_offset", HEAP_OFFSET),
        ("payload_length", PAYLOAD_LEN),
        ("stream_control", STREAM_CONTROL),
    ];
    let found = ids
        .into_iter()
        .filter_map(|(name, id)| Some((name, find_item(prefix, id)?)));
    Some(found.collect())
}
