//! Sending SPEAD-64-48. A heap is one item of bytes, and every packet has all the item pointers.

use super::{DESCRIPTOR, HEAP_COUNTER, HEAP_OFFSET, HEAP_SIZE, MAGIC, PAYLOAD_LEN, STREAM_CONTROL};
use crate::error::Result;
use crate::format::field::Field;
use crate::format::writer::{Control, Draft, HeaderWriter, Headers, Place, Request};

const VALUE_LEN: usize = 6;
const MAX_VALUE: u64 = (1 << (8 * VALUE_LEN)) - 1;
const MAX_ID: u64 = 0x7fff;
const ITEM_COUNT: Field = Field::be(6, 2);
/// The four that every packet starts with.
const PLACING: [u64; 4] = [HEAP_COUNTER, HEAP_SIZE, HEAP_OFFSET, PAYLOAD_LEN];
const PLACING_END: usize = 8 + 8 * PLACING.len();
/// Lower ids are reserved. The data has the first from here on that the layout does not name.
const FIRST_FREE_ID: u64 = 0x1000;
const STOP: u64 = 2;
/// The items of a descriptor.
const NAME: u64 = 0x10;
const DESCRIPTION: u64 = 0x11;
const SHAPE: u64 = 0x12;
const FORMAT: u64 = 0x13;
const ID: u64 = 0x14;

const fn pointer_at(index: usize) -> Field {
    Field::be(8 + 8 * index, 8)
}

#[inline(always)]
const fn addressed(id: u64, offset: u64) -> u64 {
    id << (8 * VALUE_LEN) | offset & MAX_VALUE
}

#[inline(always)]
const fn immediate(id: u64, value: u64) -> u64 {
    1 << 63 | addressed(id, value)
}

/// Sets one of the four items that place a packet.
#[inline(always)]
fn set(header: &mut [u8], id: u64, value: u64) {
    pointer_at(id as usize - 1).write(header, immediate(id, value));
}

/// The header of a heap's first packet, which has `len` of its `size` bytes.
fn header(size: u64, len: u64, more: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let mut header = [
        &MAGIC[..],
        &[8 - VALUE_LEN as u8, VALUE_LEN as u8, 0, 0, 0, 0],
    ]
    .concat();
    let placing = PLACING.iter().zip([1, size, 0, len]);
    let pointers = placing.map(|(&id, value)| immediate(id, value)).chain(more);
    header.extend(pointers.flat_map(u64::to_be_bytes));
    let count = header.len() / 8 - 1;
    ITEM_COUNT.write(&mut header, count as u64);
    header
}

/// A heap of its own that describes an item of unsigned numbers. `shape` has seven bytes an axis.
fn descriptor(id: u64, name: &str, bits: u8, shape: &[u8]) -> Vec<u8> {
    let fields = [
        (NAME, name.as_bytes()),
        (DESCRIPTION, name.as_bytes()),
        (FORMAT, &[b'u', 0, bits]),
        (SHAPE, shape),
    ];
    let (mut pointers, mut payload) = (vec![immediate(ID, id)], Vec::new());
    for (id, bytes) in fields {
        pointers.push(addressed(id, payload.len() as u64));
        payload.extend(bytes);
    }
    let len = payload.len() as u64;
    [header(len, len, pointers), payload].concat()
}

pub(super) fn draft(request: &Request<'_>) -> Result<Draft> {
    request.takes_no_content()?;
    let mut named = request.items.clone();
    named.retain(|id| !PLACING.contains(id));
    named.sort_unstable();
    named.dedup();
    let is_wrong = |&id: &u64| id <= STREAM_CONTROL || id > MAX_ID;
    request.refuse_if(named.iter().any(is_wrong), || {
        format!("is sent with items whose ids are from 7 to {MAX_ID:#x}; name others")
    })?;
    // A header that has to be longer gets items that mean nothing, before the data's.
    let least_len = request.header_len.unwrap_or(0).max(request.fields_end);
    let spare = (least_len.div_ceil(8)).saturating_sub(PLACING_END / 8 + named.len() + 1);
    let free = (FIRST_FREE_ID..).filter(|id| !named.contains(id));
    let free: Vec<_> = free.take(1 + spare).collect();
    let immediates = named.iter().chain(&free[1..]).map(|&id| immediate(id, 0));

    let (len, parts) = (request.payload_len(1), request.span.unwrap_or(1) as usize);
    let size = len as u64 * parts as u64;
    let header = header(size, len as u64, immediates.chain([addressed(free[0], 0)]));
    request.refuse_padding(header.len())?;

    // Its first byte says whether the length varies, as that of a heap of one packet may.
    let shape = match parts == 1 && request.sources == 1 {
        true => 1 << (8 * VALUE_LEN),
        false => size,
    };
    let data = descriptor(free[0], "data", 8, &shape.to_be_bytes()[1..]);
    let number = |&id: &u64| descriptor(id, &format!("item_{id:x}"), 8 * VALUE_LEN as u8, &[]);
    let (mut descriptors, mut payload) = (Vec::new(), Vec::new());
    for one in named.iter().map(number).chain([data]) {
        descriptors.extend(addressed(DESCRIPTOR, payload.len() as u64).to_be_bytes());
        payload.extend(one);
    }
    let first = request.first(2, parts)?;
    let writer = SpeadWriter {
        first,
        step: request.step.unwrap_or(1),
        // Where the counter is not the key, no two heaps need share one.
        per_source: u64::from(!request.has_own_key),
        sources: request.sources as u64,
        payload_len: len as u64,
        parts,
        data_pointer_at: header.len() - 8,
        descriptors_len: payload.len() as u64,
        descriptors: [descriptors, payload].concat(),
    };
    Ok(Draft {
        parts,
        first: Some(first),
        controls: &[Control::Description, Control::End],
        control_len: writer.data_pointer_at + writer.descriptors.len(),
        ..Draft::new(header, len, writer)
    })
}

struct SpeadWriter {
    first: u64,
    /// How the heap counter rises from row to row, and within one.
    step: u64,
    per_source: u64,
    sources: u64,
    payload_len: u64,
    parts: usize,
    data_pointer_at: usize,
    /// Their pointers, and then so many bytes.
    descriptors: Vec<u8>,
    descriptors_len: u64,
}

impl SpeadWriter {
    /// That of the row's first heap, and how much the next row's is higher.
    #[inline]
    fn counter(&self, row: u64) -> (u64, u64) {
        let step = self.step.max(self.per_source * self.sources);
        (self.first.wrapping_add(row).wrapping_mul(step), step)
    }
}

impl HeaderWriter for SpeadWriter {
    fn set_len(&self, header: &mut [u8], datagram_len: usize) {
        let len = (datagram_len - header.len()) as u64;
        set(header, PAYLOAD_LEN, len);
        if self.parts == 1 {
            set(header, HEAP_SIZE, len);
        }
    }

    fn stamp(&self, headers: Headers<'_>) {
        let (first, step) = self.counter(headers.first.row);
        let (per_source, len) = (self.per_source, self.payload_len);
        headers.each::<PLACING_END, _>(
            first,
            |counter| *counter = counter.wrapping_add(step),
            |header, &counter, (part, source)| {
                set(
                    header,
                    HEAP_COUNTER,
                    counter.wrapping_add(per_source * source as u64),
                );
                // It is below the heap's size, so it needs no mask.
                pointer_at(2).write(header, immediate(HEAP_OFFSET, 0) + part as u64 * len);
            },
        );
    }

    /// Each is a heap, with the counter before the first heap of data or after the last.
    fn control(&self, kind: Control, place: Place, packet: &mut [u8]) -> usize {
        let stop = immediate(STREAM_CONTROL, STOP).to_be_bytes();
        let (row, rest, len) = match kind {
            Control::Description => (
                place.row.wrapping_sub(1),
                &self.descriptors[..],
                self.descriptors_len,
            ),
            _ => (place.row, &stop[..], 0),
        };
        let end = self.data_pointer_at + rest.len();
        packet[self.data_pointer_at..end].copy_from_slice(rest);
        ITEM_COUNT.write(packet, (end as u64 - len) / 8 - 1);
        let counter = (self.counter(row).0).wrapping_add(self.per_source * place.source as u64);
        (PLACING.iter().zip([counter, len, 0, len]))
            .for_each(|(&id, value)| set(packet, id, value));
        end
    }
}
