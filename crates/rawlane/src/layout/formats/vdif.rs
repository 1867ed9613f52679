//! VDIF, and the 64-bit counter that VTP puts in front of it. Words are little-endian.

use super::{Head, Reading, Stamper, Unfit};
use crate::layout::Mark;

const VTP_LEN: usize = 8;
const HEADER_LEN: usize = 32;
const LEGACY_HEADER_LEN: usize = 16;
const IS_INVALID: u32 = 1 << 31;
const IS_LEGACY: u32 = 1 << 30;
const SECONDS: u32 = IS_LEGACY - 1;
const FRAME: u32 = 0xff_ffff;
const THREAD: u32 = 0x3ff;
const IS_COMPLEX: u64 = 1 << 31;

/// Nothing flags a VTP counter; only the frame's length shows one.
#[inline]
fn frame_start(head: Head<'_>, likelier: usize) -> Result<usize, Unfit> {
    let len_at = |start: usize| head.le::<3>(start + 8).map(|units| 8 * units as usize);
    let stated = len_at(likelier)?;
    let other = VTP_LEN - likelier;
    if likelier + stated == head.len {
        Ok(likelier)
    } else if len_at(other).is_ok_and(|len| other + len == head.len) {
        Ok(other)
    } else {
        Err(Unfit::WrongLength { stated })
    }
}

#[inline]
fn read_from(head: Head<'_>, start: usize) -> Result<Reading, Unfit> {
    let word = |index: usize| head.le::<4>(start + 4 * index).map(|word| word as u32);
    let header_len = match word(0)? & IS_LEGACY {
        0 => HEADER_LEN,
        _ => LEGACY_HEADER_LEN,
    };
    Ok(Reading {
        mark: Mark {
            major: u64::from(word(0)? & SECONDS),
            minor: u64::from(word(1)? & FRAME),
            count: 0,
        },
        stream: [word(3)? >> 16 & THREAD, word(3)? & 0xffff, 0, 0],
        with_header: start..head.len,
        ..Reading::new(head, start + header_len, 0)
    })
}

#[inline]
pub(super) fn read(head: Head<'_>) -> Result<Reading, Unfit> {
    read_from(head, frame_start(head, 0)?)
}

#[inline]
pub(super) fn read_by_counter(head: Head<'_>) -> Result<Reading, Unfit> {
    if frame_start(head, VTP_LEN)? != VTP_LEN {
        return Err(Unfit::OtherProtocol);
    }
    let mut reading = read_from(head, VTP_LEN)?;
    (reading.mark.major, reading.mark.minor) = (head.le::<8>(0)?, 0);
    Ok(reading)
}

/// Frames a second, from the start of a frame. Only version 3 of the extended header states a
/// sample rate that all writers mean the same by.
pub(crate) fn frame_rate(frame: &[u8]) -> Option<u64> {
    let word = |index: usize| Head::whole(frame).le::<4>(4 * index).ok();
    if word(0)? as u32 & IS_LEGACY != 0 || word(4)? >> 24 != 3 {
        return None;
    }
    let unit = [1_000, 1_000_000][(word(4)? >> 23 & 1) as usize];
    let bandwidth = (word(4)? & 0x7f_ffff) * unit;
    // A real stream has twice the samples of a complex one, which has twice the bits in each.
    let bits_per_value = ((word(3)? & !IS_COMPLEX) >> 26) + 1;
    let channels = 1 << (word(2)? >> 24 & 0x1f);
    let bits = (2 * bandwidth * bits_per_value).checked_mul(channels)?;
    let frame_bits = 64 * (word(2)? & 0xff_ffff).checked_sub(HEADER_LEN as u64 / 8)?;
    (bits > 0 && bits.checked_rem(frame_bits)? == 0).then(|| bits / frame_bits)
}

fn word(header: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(header.as_chunks().0[index])
}

fn set_bits(header: &mut [u8], index: usize, mask: u32, bits: u32) {
    let value = word(header, index) & !mask | bits & mask;
    header.as_chunks_mut().0[index] = value.to_le_bytes();
}

pub(super) static STAMPER: Stamper = Stamper {
    time: |header| {
        let (seconds, frame) = (word(header, 0) & SECONDS, word(header, 1) & FRAME);
        (seconds.into(), frame.into())
    },
    invalidate: |header, (seconds, frame)| {
        set_bits(header, 0, SECONDS, seconds as u32);
        set_bits(header, 0, IS_INVALID, IS_INVALID);
        set_bits(header, 1, FRAME, frame as u32);
    },
    set_stream: |header, stream| {
        for (&number, mask) in stream.iter().zip([THREAD << 16, 0xffff]) {
            set_bits(header, 3, mask, (number as u32) << mask.trailing_zeros());
        }
    },
};
