//! MoldUDP64: a session, the number of the first message, a count, and messages behind their lengths.

use super::{Head, Reading, Unfit};
use crate::layout::Role;

const HEADER_LEN: usize = 20;
const END_OF_SESSION: u64 = 0xffff;

#[inline]
pub(super) fn read(head: Head<'_>) -> Result<Reading, Unfit> {
    let count = head.be::<2>(18)?;
    let mut reading = Reading::new(head, HEADER_LEN, head.be::<8>(10)?);
    // Names that differ only in their last eight characters stay apart, and others nearly always.
    let prefix = head.be::<2>(0)?.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    reading.session = head.be::<8>(2)? ^ prefix;
    match count {
        0 | END_OF_SESSION => reading.role = Role::Heartbeat,
        // A request for messages.
        _ if head.len == HEADER_LEN => return Err(Unfit::Control),
        // Each message has its length at least. A count past that would hide the next packets.
        _ if head.len < HEADER_LEN + 2 * count as usize => {
            let needed = HEADER_LEN + 2 * count as usize;
            return Err(Unfit::TooShort { needed });
        }
        _ => reading.mark.count = count,
    }
    Ok(reading)
}

/// What follows the first `count` messages.
pub(crate) fn skip_messages(mut payload: &[u8], count: u64) -> Option<&[u8]> {
    for _ in 0..count {
        let (len, rest) = payload.split_first_chunk()?;
        payload = rest.get(usize::from(u16::from_be_bytes(*len))..)?;
    }
    Some(payload)
}
