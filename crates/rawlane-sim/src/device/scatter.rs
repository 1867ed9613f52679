//! Writes a frame through a receive descriptor.

use std::ops::RangeInclusive;

use super::Fault;
use super::keys::{Keys, Pointer};

/// The key that ends a scatter list early.
const END_OF_LIST: u32 = 0x100;
/// A striding descriptor starts with this many bytes that the card ignores.
pub const STRIDING_HEADER_LEN: usize = 16;

/// A cache line of what end padding writes.
const PADDING: [u8; 64] = [0xa5; 64];

/// How a striding queue divides each descriptor's buffer.
#[derive(Clone, Copy)]
pub struct Strides {
    pub log_len: u32,
    pub log_count: u32,
}

impl Strides {
    pub const LOG_LENS: RangeInclusive<u32> = 6..=13;
    pub const MAX_LOG_COUNT: u32 = 16;

    pub(super) fn count(self) -> u32 {
        1 << self.log_count
    }

    pub(super) fn needed_for(self, frame_len: usize) -> u32 {
        (frame_len.max(1) as u32).div_ceil(1 << self.log_len)
    }

    /// The scatter list of a descriptor, if it covers every stride.
    pub(super) fn list_of(self, wqe: &[u8]) -> Result<&[u8], Fault> {
        let list = &wqe[STRIDING_HEADER_LEN..];
        let covered: u64 = pointers(list).map(|pointer| u64::from(pointer.len)).sum();
        let needed = 1_u64 << (self.log_len + self.log_count);
        if covered >= needed {
            return Ok(list);
        }
        let hint = match covered {
            0 => "; pointers follow a 16-byte header, which ibv_post_wq_recv leaves out",
            _ => "",
        };
        Err(Fault::operation(format!(
            "its pointers cover {covered} bytes, and its strides {needed}{hint}"
        )))
    }
}

pub(super) fn pointers(list: &[u8]) -> impl Iterator<Item = Pointer> {
    (list.as_chunks().0.iter().map(Pointer::decode))
        .take_while(|pointer| pointer.key != END_OF_LIST)
}

/// Writes as much of the frame as the list takes after its first `skip` bytes, and returns whether
/// that is all of it. With `pads`, junk follows it up to a cache line's end, within its last pointer.
pub(super) fn scatter(
    list: &[u8],
    mut skip: usize,
    mut frame: &[u8],
    keys: &Keys,
    pd: u32,
    pads: bool,
) -> Result<bool, Fault> {
    for pointer in pointers(list) {
        if frame.is_empty() {
            break;
        }
        let len = pointer.len as usize;
        if len > 0 && skip >= len {
            skip -= len;
            continue;
        }
        let (piece, rest) = frame.split_at(frame.len().min(len.saturating_sub(skip)));
        keys.write(pd, pointer, skip, piece)
            .map_err(Fault::protection)?;
        if pads && rest.is_empty() {
            let end = skip + piece.len();
            let to_line_end =
                (pointer.address as usize).wrapping_add(end).wrapping_neg() % PADDING.len();
            keys.write(pd, pointer, end, &PADDING[..to_line_end.min(len - end)])
                .map_err(Fault::protection)?;
        }
        (frame, skip) = (rest, 0);
    }
    Ok(frame.is_empty())
}
