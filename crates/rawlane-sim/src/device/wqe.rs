//! Decodes a send descriptor and gathers the frames that it describes.

use super::Fault;
use super::cqe::Syndrome;
use super::keys::Pointer;
use crate::config::{Config, Feature};
use crate::packet::{self, ETHERNET_LEN, Headers, MAX_FRAME, be16, be32};

/// The ring's unit, a WQEBB.
pub const BLOCK_LEN: usize = 64;
/// The unit of a descriptor's size, a DS.
const SEGMENT_LEN: usize = 16;
const MAX_SEGMENTS: u8 = 63;

pub const NOP: u8 = 0x00;
pub const RDMA_WRITE: u8 = 0x08;
pub const SEND: u8 = 0x0a;
pub const RDMA_READ: u8 = 0x10;
pub const WAIT: u8 = 0x0f;
pub const UMR: u8 = 0x25;
/// An enhanced multi-packet send.
pub const EMPW: u8 = 0x29;

// The control segment.
const MODIFIER: usize = 0;
const INDEX: usize = 1;
const OPCODE: usize = 3;
const QUEUE_AND_SIZE: usize = 4;
const FLAGS: usize = 11;
const UMR_KEY: usize = 12;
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
    pub modifier: u8,
    pub index: u16,
    pub opcode: u8,
    pub queue: u32,
    pub segments: u8,
}

impl Control {
    pub fn decode(bytes: &[u8]) -> Self {
        let queue_and_size = be32(bytes, QUEUE_AND_SIZE);
        Self {
            modifier: bytes[MODIFIER],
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

pub fn key_of_umr(wqe: &[u8]) -> u32 {
    be32(wqe, UMR_KEY)
}

/// What follows the Ethernet segment.
pub enum Segment<'a> {
    Pointer(Pointer),
    Inline(&'a [u8]),
}

fn too_small(wqe: &[u8], what: &str) -> Fault {
    let segments = wqe.len() / SEGMENT_LEN;
    Fault::operation(format!("its size of {segments} DS has no room for {what}"))
}

/// The header bytes in the Ethernet segment, and where the next segment starts.
pub fn inline_header(wqe: &[u8]) -> Result<(&[u8], usize), Fault> {
    if wqe.len() < INLINE_HEADER {
        return Err(too_small(wqe, "an Ethernet segment"));
    }
    let end = INLINE_HEADER + usize::from(be16(wqe, INLINE_LEN));
    let header =
        (wqe.get(INLINE_HEADER..end)).ok_or_else(|| too_small(wqe, "its inline header"))?;
    Ok((header, end.next_multiple_of(SEGMENT_LEN)))
}

/// Takes the segment at `at`, unless the descriptor ends there.
pub fn next_segment<'a>(wqe: &'a [u8], at: &mut usize) -> Result<Option<Segment<'a>>, Fault> {
    let Some(pointer) = wqe[*at..].first_chunk().map(Pointer::decode) else {
        return Ok(None);
    };
    if pointer.len & INLINE_DATA == 0 {
        *at += Pointer::LEN;
        return Ok(Some(Segment::Pointer(pointer)));
    }
    let start = *at + size_of::<u32>();
    let end = start + (pointer.len & !INLINE_DATA) as usize;
    let data = (wqe.get(start..end)).ok_or_else(|| too_small(wqe, "its inline data"))?;
    *at = end.next_multiple_of(SEGMENT_LEN);
    Ok(Some(Segment::Inline(data)))
}

/// Whether the IP and the transport checksum are to be filled in.
pub fn checksums(wqe: &[u8]) -> [bool; 2] {
    [CHECKSUM_L3, CHECKSUM_L4].map(|bit| wqe[CHECKSUMS] & bit != 0)
}

/// Checks the Ethernet segment of a SEND or an eMPW, and returns where the next segment starts.
pub fn check_ethernet(wqe: &[u8], config: &Config) -> Result<usize, Fault> {
    let (header, next) = inline_header(wqe)?;
    let (len, min_inline) = (header.len(), config.nic.min_inline());
    let is_empw = wqe[OPCODE] == EMPW;
    Err(Fault::operation(if is_empw && !config.has(Feature::Empw) {
        "this card has no eMPW; look for MLX5DV_CONTEXT_FLAGS_ENHANCED_MPW first".into()
    } else if is_empw && len > 0 {
        format!("{len} header bytes are inline, and an eMPW takes only whole packets")
    } else if is_empw && next == wqe.len() {
        return Err(too_small(wqe, "a packet"));
    } else if len < min_inline {
        format!("{len} header bytes are inline, and this card needs {min_inline}")
    } else if checksums(wqe) != [false; 2] && !config.has(Feature::Checksums) {
        "it asks for checksums, and this card lacks IBV_DEVICE_RAW_IP_CSUM".into()
    } else {
        return Ok(next);
    }))
}

/// Builds a frame as it goes on the wire, from the segments at `at`: all of a SEND's, or one of an
/// eMPW's. `read` appends so many bytes from behind a pointer.
pub fn gather(
    wqe: &[u8],
    at: &mut usize,
    frame: &mut Vec<u8>,
    mut read: impl FnMut(Pointer, usize, &mut Vec<u8>) -> Result<(), String>,
) -> Result<(), Fault> {
    let is_empw = wqe[OPCODE] == EMPW;
    frame.clear();
    frame.extend(inline_header(wqe)?.0);
    while let Some(segment) = next_segment(wqe, at)? {
        match segment {
            Segment::Inline(data) => frame.extend(data),
            Segment::Pointer(pointer) => {
                // One byte too many is enough to tell.
                let room = (MAX_FRAME + 1).saturating_sub(frame.len());
                read(pointer, room.min(pointer.len as usize), frame).map_err(Fault::protection)?;
            }
        }
        if is_empw {
            break;
        }
    }

    if frame.len() < ETHERNET_LEN {
        let hint = if is_empw {
            "; each segment of an eMPW is a whole packet"
        } else {
            ""
        };
        return Err(Fault {
            syndrome: Syndrome::Length,
            rule: format!(
                "{} bytes are less than an Ethernet header{hint}",
                frame.len()
            ),
        });
    }
    if let Some(ip) = Headers::parse(frame).ip {
        let [network, transport] = checksums(wqe);
        if network {
            ip.fill_header_checksum(frame);
        }
        if transport {
            ip.fill_transport_checksum(frame);
        }
    }
    packet::pad(frame);
    Ok(())
}
