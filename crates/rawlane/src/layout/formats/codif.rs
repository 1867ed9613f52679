//! CODIF. Frames are numbered within a period of some seconds.

use super::{Head, Reading, Stamper, Unfit};

pub(super) const HEADER_LEN: usize = 64;
const SYNC: u64 = 0xfeed_cafe;
const FLAGS_AT: usize = 10;
const IS_INVALID: u8 = 0x02;
const STREAM_AT: usize = 16;

/// In seconds. Test equipment may leave it at 0.
fn period(head: Head<'_>) -> u64 {
    head.le::<2>(14).unwrap_or(0).max(1)
}

#[inline]
pub(super) fn read(head: Head<'_>) -> Result<Reading, Unfit> {
    if head.le::<4>(40)? != SYNC {
        return Err(Unfit::OtherProtocol);
    }
    let stated = (8 * head.le::<4>(28)? as usize).saturating_add(HEADER_LEN);
    if stated != head.len {
        return Err(Unfit::WrongLength { stated });
    }
    let mut reading = Reading::new(head, HEADER_LEN, head.le::<4>(4)? / period(head));
    reading.mark.minor = head.le::<4>(0)?;
    for (index, number) in reading.stream.iter_mut().enumerate() {
        *number = head.le::<2>(STREAM_AT + 2 * index)? as u32;
    }
    Ok(reading)
}

pub(super) static STAMPER: Stamper = Stamper {
    time: |header| {
        let head = Head::whole(header);
        let number = |offset| head.le::<4>(offset).unwrap_or(0);
        (number(4) / period(head), number(0))
    },
    invalidate: |header, (periods, frame)| {
        let head = Head::whole(header);
        let phase = head.le::<4>(4).unwrap_or(0) % period(head);
        let seconds = periods.wrapping_mul(period(head)).wrapping_add(phase);
        header[..4].copy_from_slice(&(frame as u32).to_le_bytes());
        header[4..8].copy_from_slice(&(seconds as u32).to_le_bytes());
        header[FLAGS_AT] |= IS_INVALID;
    },
    set_stream: |header, stream| {
        for (field, &number) in header[STREAM_AT..].as_chunks_mut().0.iter_mut().zip(stream) {
            *field = (number as u16).to_le_bytes();
        }
    },
};
