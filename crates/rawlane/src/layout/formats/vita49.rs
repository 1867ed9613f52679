//! VITA 49 and DIFI. Flags in the first word say which of the others are there.

use super::{Head, Reading, Unfit};
use crate::layout::Mark;

const LAST_DATA_TYPE: u8 = 3;
const LAST_TYPE: u8 = 7;
const TYPE_HAS_STREAM_ID: u8 = 1;
const HAS_CLASS_ID: u8 = 0x08;
const HAS_TRAILER: u8 = 0x04;
const SECONDS_KIND: u8 = 0xc0;
const FRACTION_KIND: u8 = 0x30;
const REAL_TIME: u8 = 0x20;
const PACKET_COUNT: u8 = 0x0f;

/// What the timestamp's fraction counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fraction {
    Picoseconds,
    /// Samples or ticks, which may start again each second.
    Ticks,
}

/// `None` where the timestamps cannot order packets.
pub(crate) fn fraction(head: Head<'_>) -> Option<Fraction> {
    let [_, kinds] = head.at(0).ok()?;
    match kinds & FRACTION_KIND {
        0 => None,
        REAL_TIME => (kinds & SECONDS_KIND != 0).then_some(Fraction::Picoseconds),
        _ => Some(Fraction::Ticks),
    }
}

#[inline]
pub(super) fn read(head: Head<'_>) -> Result<Reading, Unfit> {
    let [flags, kinds] = head.at(0)?;
    let stated = 4 * head.be::<2>(2)? as usize;
    let packet_type = flags >> 4;
    if packet_type > LAST_TYPE {
        return Err(Unfit::OtherProtocol);
    } else if packet_type > LAST_DATA_TYPE {
        return Err(Unfit::Control);
    } else if stated != head.len {
        return Err(Unfit::WrongLength { stated });
    }
    let mut start = 4;
    let mut field = |is_present: bool, len: usize| {
        start += len * usize::from(is_present);
        is_present.then_some(start - len * usize::from(is_present))
    };
    let stream_id = field(packet_type & TYPE_HAS_STREAM_ID != 0, 4);
    field(flags & HAS_CLASS_ID != 0, 8);
    let seconds = field(kinds & SECONDS_KIND != 0, 4);
    let fraction = field(kinds & FRACTION_KIND != 0, 8);
    let trailer_len = 4 * usize::from(flags & HAS_TRAILER != 0);
    let stream_id = stream_id.map_or(Ok(0), |at| head.be::<4>(at))?;
    Ok(Reading {
        mark: Mark {
            major: seconds.map_or(Ok(0), |at| head.be::<4>(at))?,
            minor: fraction.map_or(Ok(0), |at| head.be::<8>(at))?,
            count: u64::from(kinds & PACKET_COUNT),
        },
        stream: [stream_id as u32, 0, 0, 0],
        payload: start..head.len - trailer_len,
        ..Reading::new(head, start, 0)
    })
}
