//! VDIF, and the 64-bit counter that VTP puts in front of it. Words are little-endian.

use std::cmp::Ordering;

use crate::format::dialect::Dialect;
use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Keying, Preset, Signature, Stamper};
use crate::format::reading::{Counters, Prefix, Reading, Reject};

pub(super) static VDIF: Preset = Preset {
    name: "vdif",
    keying: Keying::Nested {
        max: SECONDS as u64,
    },
    header_len: LEGACY_HEADER_LEN,
    stream_parts: 2,
    read: |prefix, dialect| read_from(prefix, frame_start(prefix, dialect.header_at)?, dialect),
    learn: Some(learn),
    outline,
    signature: Signature {
        rank: 3,
        fits: |prefix| fits(prefix, 0),
        counter: None,
    },
    stated_rate: frame_rate,
    stamper: Some(STAMPER),
    ..Preset::NONE
};

pub(super) static VTP: Preset = Preset {
    name: "vtp",
    keying: Keying::Plain { max: u64::MAX },
    header_len: VTP_LEN + LEGACY_HEADER_LEN,
    read: read_by_counter,
    outline: |_, _, outline| {
        outline.major = Some(Field::le(0, VTP_LEN));
        outline.fix([FLAGS, FRAME_LEN].map(|field| field.after(VTP_LEN)))
    },
    signature: Signature {
        rank: 4,
        fits: |prefix| fits(prefix, VTP_LEN),
        counter: None,
    },
    stated_rate: frame_rate,
    stamper: Some(Stamper {
        threads_take_turns: true,
        ..STAMPER
    }),
    ..Preset::NONE
};

const VTP_LEN: usize = 8;
const HEADER_LEN: usize = 32;
const LEGACY_HEADER_LEN: usize = 16;
const IS_INVALID: u32 = 1 << 31;
const IS_LEGACY: u32 = 1 << 30;
const SECONDS: u32 = IS_LEGACY - 1;
const FRAME: u32 = 0xff_ffff;
const THREAD: u32 = 0x3ff;
const IS_COMPLEX: u64 = 1 << 31;
const FLAGS: Field = Field::le(0, 4).bits((IS_INVALID | IS_LEGACY) as u64);
const EPOCH: Field = Field::le(7, 1).bits(EPOCHS as u64 - 1);
/// In units of eight bytes.
const FRAME_LEN: Field = Field::le(8, 3);

const EPOCHS: usize = 64;
/// The epochs that began just after a leap second, which VDIF's seconds count.
const AFTER_LEAP_SECONDS: [usize; 5] = [12, 18, 25, 31, 34];

/// Epochs are the half years from 2000 on. These are their starts, in seconds from then.
const EPOCH_STARTS: [u32; EPOCHS] = {
    let (mut starts, mut epoch, mut leaps) = ([0; EPOCHS], 1, 0);
    while epoch < EPOCHS {
        let days = match epoch % 8 {
            1 => 182,
            3 | 5 | 7 => 181,
            _ => 184,
        };
        let leaps_now = leaps < AFTER_LEAP_SECONDS.len() && AFTER_LEAP_SECONDS[leaps] == epoch;
        starts[epoch] = starts[epoch - 1] + days * 86_400 + leaps_now as u32;
        (epoch, leaps) = (epoch + 1, leaps + leaps_now as usize);
    }
    starts
};

/// By word 1 of a header.
#[inline]
fn epoch_start(word: u32) -> u32 {
    EPOCH_STARTS[(word >> 24) as usize % EPOCHS]
}

/// Nothing flags a VTP counter; only the frame's length shows one. Behind a counter, the seconds
/// are where the length would be, and for one of them both readings fit. The stream's way decides.
#[inline]
fn frame_start(prefix: Prefix<'_>, known: Option<usize>) -> Result<usize, Reject> {
    // A counter's high half is 0 for hours, and a frame's number and epoch hardly ever are.
    let likelier = known.unwrap_or_else(|| VTP_LEN * usize::from(prefix.le::<4>(4) == Ok(0)));
    let len_at = |start: usize| prefix.le::<3>(start + 8).map(|units| 8 * units as usize);
    let stated = len_at(likelier)?;
    let other = VTP_LEN - likelier;
    if likelier + stated == prefix.len {
        Ok(likelier)
    } else if len_at(other).is_ok_and(|len| other + len == prefix.len) {
        Ok(other)
    } else {
        Err(Reject::WrongLength { stated })
    }
}

fn learn(prefixes: &[Prefix<'_>], dialect: &mut Dialect) {
    let fitting = |start| {
        let fit = prefixes
            .iter()
            .filter(|&&prefix| fits(prefix, start) == Ok(true));
        fit.count()
    };
    let start = match fitting(VTP_LEN).cmp(&fitting(0)) {
        Ordering::Less => 0,
        Ordering::Greater => VTP_LEN,
        Ordering::Equal => (prefixes
            .iter()
            .find_map(|&prefix| frame_start(prefix, None).ok()))
        .unwrap_or(0),
    };
    let mut frames = [0_usize; EPOCHS];
    for epoch in prefixes
        .iter()
        .filter_map(|prefix| EPOCH.after(start).read(prefix.bytes))
    {
        frames[epoch as usize] += 1;
    }
    dialect.header_at = Some(start);
    dialect.epoch = (0..EPOCHS).max_by_key(|&epoch| frames[epoch]).unwrap_or(0);
}

#[inline]
fn read_from(prefix: Prefix<'_>, start: usize, dialect: &Dialect) -> Result<Reading, Reject> {
    let word = |index: usize| prefix.le::<4>(start + 4 * index).map(|word| word as u32);
    let header_len = match word(0)? & IS_LEGACY {
        0 => HEADER_LEN,
        _ => LEGACY_HEADER_LEN,
    };
    if word(0)? & IS_INVALID != 0 && !dialect.keeps_headers {
        return Err(Reject::MarkedInvalid);
    }
    let later_by = epoch_start(word(1)?).wrapping_sub(EPOCH_STARTS[dialect.epoch]);
    Ok(Reading {
        counters: Counters {
            major: u64::from(word(0)?.wrapping_add(later_by) & SECONDS),
            minor: u64::from(word(1)? & FRAME),
            count: 0,
        },
        stream: [word(3)? >> 16 & THREAD, word(3)? & 0xffff, 0, 0],
        with_header: start..prefix.len,
        ..Reading::new(prefix, start + header_len, 0)
    })
}

fn read_by_counter(prefix: Prefix<'_>, dialect: &Dialect) -> Result<Reading, Reject> {
    if frame_start(prefix, Some(VTP_LEN))? != VTP_LEN {
        return Err(Reject::OtherProtocol);
    }
    let mut reading = read_from(prefix, VTP_LEN, dialect)?;
    (reading.counters.major, reading.counters.minor) = (prefix.le::<8>(0)?, 0);
    Ok(reading)
}

fn outline(_: Prefix<'_>, reading: &Reading, outline: &mut Outline) -> Option<()> {
    let start = reading.with_header.start;
    outline.major = Some(Field::le(start, 4).bits(SECONDS.into()));
    outline.minor = Some(Field::le(start + 4, 3));
    let source = Field::le(12, 4).bits((THREAD << 16 | 0xffff).into());
    outline.fix([FLAGS, EPOCH, FRAME_LEN, source].map(|field| field.after(start)))?;
    // The length may have been looked for at the other place first.
    let is_usual = outline.dialect.header_at == Some(start);
    outline.fix((!is_usual).then_some(FRAME_LEN.after(VTP_LEN - start)))
}

fn fits(prefix: Prefix<'_>, start: usize) -> Result<bool, Reject> {
    let len = 8 * FRAME_LEN.after(start).require(prefix)? as usize;
    Ok(start + len == prefix.len && len > LEGACY_HEADER_LEN)
}

/// Frames a second, from the start of a frame. Only version 3 of the extended header states a
/// sample rate that all writers mean the same by.
fn frame_rate(frame: &[u8]) -> Option<u64> {
    let word = |index: usize| Prefix::whole(frame).le::<4>(4 * index).ok();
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

const STAMPER: Stamper = Stamper {
    threads_take_turns: false,
    time: |header| {
        let (seconds, frame) = (word(header, 0) & SECONDS, word(header, 1) & FRAME);
        (
            (seconds + epoch_start(word(header, 1))).into(),
            frame.into(),
        )
    },
    invalidate: |header, (seconds, frame)| {
        let seconds = (seconds as u32).wrapping_sub(epoch_start(word(header, 1)));
        set_bits(header, 0, SECONDS, seconds);
        set_bits(header, 0, IS_INVALID, IS_INVALID);
        set_bits(header, 1, FRAME, frame as u32);
    },
    set_stream: |header, stream| {
        for (&number, mask) in stream.iter().zip([THREAD << 16, 0xffff]) {
            set_bits(header, 3, mask, (number as u32) << mask.trailing_zeros());
        }
    },
};
