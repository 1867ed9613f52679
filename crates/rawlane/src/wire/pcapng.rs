//! Writing pcapng: one section, one interface, times in nanoseconds.

#![allow(missing_docs, reason = "it is public only for the command")]

pub const ETHERNET: u16 = 1;
pub const RAW_IP: u16 = 101;
pub const HEADER_LEN: usize = 60;
/// The shortest block.
pub const LEAST_BLOCK_LEN: usize = 12;

const SECTION: u32 = 0x0a0d_0d0a;
const INTERFACE: u32 = 1;
const PACKET: u32 = 6;
/// A type for local use, which readers pass over.
const PADDING: u32 = 0x8000_0001;
const BYTE_ORDER_MARK: u32 = 0x1a2b_3c4d;
const SNAP_LEN: u32 = 256 << 10;
/// The option `if_tsresol`, one byte long.
const RESOLUTION: u32 = 9 | 1 << 16;

/// Where a block's bytes go.
pub trait Put: FnMut(&[u8]) {}
impl<F: FnMut(&[u8])> Put for F {}

pub fn header(link_type: u16, mut put: impl Put) {
    words(
        [SECTION, 28, BYTE_ORDER_MARK, 1, u32::MAX, u32::MAX, 28],
        &mut put,
    );
    words(
        [
            INTERFACE,
            32,
            link_type.into(),
            SNAP_LEN,
            RESOLUTION,
            9,
            0,
            32,
        ],
        &mut put,
    );
}

pub fn packet_len(captured_len: usize) -> usize {
    32 + captured_len.next_multiple_of(4)
}

/// A packet whose captured bytes are `parts`, and that had `wire_len` bytes.
pub fn packet(parts: &[&[u8]], wire_len: usize, time: u64, mut put: impl Put) {
    let captured_len = parts.iter().map(|part| part.len()).sum();
    let len = packet_len(captured_len) as u32;
    let (high, low) = ((time >> 32) as u32, time as u32);
    words(
        [
            PACKET,
            len,
            0,
            high,
            low,
            captured_len as u32,
            wire_len as u32,
        ],
        &mut put,
    );
    parts.iter().for_each(|part| put(part));
    put(&[0; 3][..captured_len.wrapping_neg() % 4]);
    words([len], &mut put);
}

/// A block that says nothing in `len` bytes: a multiple of 4, and at least [`LEAST_BLOCK_LEN`].
pub fn padding(len: usize, mut put: impl Put) {
    words([PADDING, len as u32], &mut put);
    (LEAST_BLOCK_LEN..len).step_by(4).for_each(|_| put(&[0; 4]));
    words([len as u32], &mut put);
}

/// The length of the whole blocks that `bytes` begins with.
pub fn whole_len(bytes: &[u8]) -> usize {
    let mut whole = 0;
    while let Some(&len) = bytes.get(whole + 4..).and_then(<[u8]>::first_chunk) {
        match u32::from_le_bytes(len) as usize {
            len @ LEAST_BLOCK_LEN.. if len <= bytes.len() - whole => whole += len,
            _ => break,
        }
    }
    whole
}

fn words<const N: usize>(words: [u32; N], put: &mut impl Put) {
    put(words.map(u32::to_le_bytes).as_flattened());
}
