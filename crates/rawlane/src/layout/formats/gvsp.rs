//! GigE Vision's stream: for each image a leader, data packets numbered from 1, and a trailer.

use super::{Head, Reading, Unfit};
use crate::layout::Role;

const IS_ERROR: u8 = 0x80;
const IS_EXTENDED: u8 = 0x80;
const PACKET_FORMAT: u8 = 0x0f;
const LEADER: u8 = 1;
const TRAILER: u8 = 2;
const DATA: u8 = 3;
const IMAGE: u64 = 1;

/// The short block id skips 0. Reading 65,535 as 0 closes that hole.
const SHORT_BLOCK_IDS: u64 = 0xffff;

pub(super) fn highest_block(head: Head<'_>) -> Option<u64> {
    let [format] = head.at(4).ok()?;
    (format & IS_EXTENDED == 0).then_some(SHORT_BLOCK_IDS - 1)
}

#[inline]
pub(super) fn read(head: Head<'_>) -> Result<Reading, Unfit> {
    let [status, _, _, _, format] = head.at(0)?;
    let (header_len, block, id) = match format & IS_EXTENDED {
        0 => (8, head.be::<2>(2)? % SHORT_BLOCK_IDS, head.be::<3>(5)?),
        _ => (20, head.be::<8>(8)?, head.be::<4>(16)?),
    };
    let mut reading = Reading::new(head, header_len, block);
    reading.mark.minor = id.saturating_sub(1);
    match format & PACKET_FORMAT {
        // A camera's answer that it cannot resend a packet.
        _ if status & IS_ERROR != 0 => return Err(Unfit::Control),
        DATA if id > 0 => {}
        TRAILER if id > 1 => reading.role = Role::Trailer,
        LEADER => {
            reading.role = Role::Leader;
            reading.mark.count = image_len(head, header_len).unwrap_or(0);
        }
        TRAILER => return Err(Unfit::Control),
        _ => return Err(Unfit::OtherProtocol),
    }
    Ok(reading)
}

fn image_len(head: Head<'_>, start: usize) -> Option<u64> {
    if head.be::<2>(start + 2).ok()? != IMAGE {
        return None;
    }
    let bits_per_pixel = head.be::<1>(start + 13).ok()?;
    let (width, height) = (head.be::<4>(start + 16), head.be::<4>(start + 20));
    let padding = |offset| head.be::<2>(start + offset).unwrap_or(0);
    let line_bits = width.ok()? * bits_per_pixel + 8 * padding(32);
    Some(line_bits.checked_mul(height.ok()?)?.div_ceil(8) + padding(34))
}
