//! UHD 4's CHDR: one little-endian word, then perhaps a timestamp and metadata.

use super::{Head, Reading, Unfit};
use crate::layout::Role;

const DATA: u8 = 6;
const DATA_WITH_TIMESTAMP: u8 = 7;
const METADATA_COUNT: u8 = 0x1f;
const END_OF_BURST: u8 = 0x02;
/// A packet may be padded to a whole bus word.
const WIDEST_BUS: usize = 64;

#[inline]
pub(super) fn read(head: Head<'_>, bus_width: usize) -> Result<Reading, Unfit> {
    let [kind, flags] = head.at(6)?;
    let header_len = match kind >> 5 {
        DATA => bus_width,
        // On a wider bus the timestamp shares the first word.
        DATA_WITH_TIMESTAMP => bus_width.max(16),
        _ => return Err(Unfit::Control),
    };
    let stated = head.le::<2>(2)? as usize;
    if !(stated..stated + WIDEST_BUS).contains(&head.len) {
        return Err(Unfit::WrongLength { stated });
    }
    let start = header_len + bus_width * usize::from(kind & METADATA_COUNT);
    Ok(Reading {
        role: match flags & END_OF_BURST {
            0 => Role::Data,
            _ => Role::EndOfFrame,
        },
        stream: [head.le::<2>(0)? as u32, 0, 0, 0],
        payload: start..stated,
        with_header: 0..stated,
        ..Reading::new(head, start, head.le::<2>(4)?)
    })
}
