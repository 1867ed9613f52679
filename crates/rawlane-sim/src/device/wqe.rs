//! Decodes a send descriptor and gathers the frame that it describes.

use super::Fault;
use super::cqe::Syndrome;
use super::keys::{Keys, Pointer};
use crate::packet::{self, ETHERNET_LEN, Headers, MAX_FRAME, be16, be32};

/// The ring's unit, a WQEBB.
pub const BLOCK_LEN: usize = 64;
/// The unit of a descriptor's size, a DS.
const SEGMENT_LEN: usize = 16;
const MAX_SEGMENTS: u8 = 63;

pub const NOP: u8 = 0x00;
pub const SEND: u8 = 0x0a;
pub const UMR: u8 = 0x25;

// The control segment.
const INDEX: usize = 1;
const OPCODE: usize = 3;
const QUEUE_AND_SIZE: usize = 4;
const FLAGS: usize = 11;
/// Set in completion modes 2 and 3.
const SIGNALLED: u8 = 0x08;

// The Ethernet segment, which follows it.
const CHECKSUMS: usize = SEGMENT_LEN + 4;
const INLINE_LEN: usize = SEGMENT_LEN + 12;
const INLINE_HEADER: usize = SEGMENT_LEN + 14;
const CHECKSUM_L3: u8 = 0x40;
const CHECKSUM_L4: u8 = 0x80;

const INLINE_DATA: u32 = 1 << 31;

/// A descriptor's first eight bytes, which are also what a doorbell holds.
#[derive(Clone, Copy)]
pub struct Control {
    pub index: u16,
    pub opcode: u8,
    pub queue: u32,
    pub segments: u8,
}

impl Control {
    pub fn decode(bytes: &[u8]) -> Self {
        let queue_and_size = be32(bytes, QUEUE_AND_SIZE);
        Self {
            index: be16(bytes, INDEX),
            opcode: bytes[OPCODE],
            queue: queue_and_size >> 8,
            segments: queue_and_size as u8,
        }
    }

    pub fn has_valid_size(&self) -> bool {
        (1..=MAX_SEGMENTS).contains(&self.segments)
    }

    pub fn len(&self) -> usize {
        usize::from(self.segments) * SEGMENT_LEN
    }

    pub fn blocks(&self) -> u16 {
        self.len().div_ceil(BLOCK_LEN) as u16
    }
}

pub fn is_signalled(wqe: &[u8]) -> bool {
    wqe[FLAGS] & SIGNALLED != 0
}

/// Builds the frame of a SEND, as it goes on the wire. Returns false if it is too long to go.
pub fn gather(
    wqe: &[u8],
    min_inline: usize,
    keys: &Keys,
    pd: u32,
    frame: &mut Vec<u8>,
) -> Result<bool, Fault> {
    let too_small = |what: &str| {
        let segments = wqe.len() / SEGMENT_LEN;
        Fault::operation(format!("its size of {segments} DS has no room for {what}"))
    };
    if wqe.len() < INLINE_HEADER {
        return Err(too_small("an Ethernet segment"));
    }
    let inline_len = usize::from(be16(wqe, INLINE_LEN));
    if inline_len < min_inline {
        return Err(Fault::operation(format!(
            "{inline_len} header bytes are inline, and this card needs {min_inline}"
        )));
    }
    let header = wqe.get(INLINE_HEADER..INLINE_HEADER + inline_len);
    frame.clear();
    frame.extend(header.ok_or_else(|| too_small("its inline header"))?);

    let mut rest = &wqe[(INLINE_HEADER + inline_len).next_multiple_of(SEGMENT_LEN)..];
    while let Some(segment) = rest.first_chunk() {
        let pointer = Pointer::decode(segment);
        let mut used = Pointer::LEN;
        if pointer.len & INLINE_DATA != 0 {
            used = size_of::<u32>() + (pointer.len & !INLINE_DATA) as usize;
            let data = rest.get(size_of::<u32>()..used);
            frame.extend(data.ok_or_else(|| too_small("its inline data"))?);
        } else {
            // One byte too many is enough to tell.
            let room = (MAX_FRAME + 1).saturating_sub(frame.len());
            keys.read(pd, pointer, room.min(pointer.len as usize), frame)
                .map_err(Fault::protection)?;
        }
        rest = &rest[used.next_multiple_of(SEGMENT_LEN)..];
    }

    if frame.len() < ETHERNET_LEN {
        return Err(Fault {
            syndrome: Syndrome::Length,
            rule: format!("{} bytes are less than an Ethernet header", frame.len()),
        });
    }
    if let Some(ip) = Headers::parse(frame).ip {
        if wqe[CHECKSUMS] & CHECKSUM_L3 != 0 {
            ip.fill_header_checksum(frame);
        }
        if wqe[CHECKSUMS] & CHECKSUM_L4 != 0 {
            ip.fill_transport_checksum(frame);
        }
    }
    packet::pad(frame);
    Ok(!packet::exceeds_mtu(frame))
}
