//! CODIF. Frames are numbered within a period of some seconds.

use crate::format::dialect::Dialect;
use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Keying, Preset, Signature, Stamper};
use crate::format::reading::{Prefix, Reading, Reject};

pub(super) static CODIF: Preset = Preset {
    name: "codif",
    keying: Keying::Nested { max: 0xffff_ffff },
    header_len: HEADER_LEN,
    keeps_one_header_len: true,
    stream_parts: 4,
    read,
    outline,
    signature: Signature {
        rank: 1,
        fits: |prefix| Ok(prefix.le::<4>(40)? == SYNC),
        counter: None,
    },
    stated_rate: frame_rate,
    stamper: Some(STAMPER),
    ..Preset::NONE
};

const HEADER_LEN: usize = 64;
const SYNC: u64 = 0xfeed_cafe;
const FLAGS_AT: usize = 10;
const IS_INVALID: u8 = 0x02;
const IS_COMPLEX: u8 = 0x04;
const STREAM_AT: usize = 16;

/// In seconds. Test equipment may leave it at 0.
fn period(prefix: Prefix<'_>) -> u64 {
    prefix.le::<2>(14).unwrap_or(0).max(1)
}

fn read(prefix: Prefix<'_>, dialect: &Dialect) -> Result<Reading, Reject> {
    if prefix.le::<4>(40)? != SYNC {
        // Its bytes are turned round in words of either four or eight.
        return Err(
            match [40, 44].map(|at| prefix.be::<4>(at)).contains(&Ok(SYNC)) {
                true => Reject::Unsupported(
                    "CODIF with big-endian headers cannot be read as codif; spell its layout out with \
                 --header-len 64, --seq and --seq-outer",
                ),
                false => Reject::OtherProtocol,
            },
        );
    }
    let stated = (8 * prefix.le::<4>(28)? as usize).saturating_add(HEADER_LEN);
    if stated != prefix.len {
        return Err(Reject::WrongLength { stated });
    } else if prefix.at::<1>(FLAGS_AT)?[0] & IS_INVALID != 0 && !dialect.keeps_headers {
        return Err(Reject::MarkedInvalid);
    }
    let mut reading = Reading::new(prefix, HEADER_LEN, prefix.le::<4>(4)? / period(prefix));
    reading.counters.minor = prefix.le::<4>(0)?;
    for (index, number) in reading.stream.iter_mut().enumerate() {
        *number = prefix.le::<2>(STREAM_AT + 2 * index)? as u32;
    }
    Ok(reading)
}

fn outline(_: Prefix<'_>, _: &Reading, outline: &mut Outline) -> Option<()> {
    (outline.major, outline.minor) = (Some(Field::le(4, 4)), Some(Field::le(0, 4)));
    let (period, stream) = (Field::le(14, 2), Field::le(STREAM_AT, 8));
    let (len, sync) = (Field::le(28, 4), Field::le(40, 4));
    let invalid = Field::le(FLAGS_AT, 1).bits(IS_INVALID.into());
    outline.fix([period, stream, len, sync, invalid])
}

/// Frames in a period, from its samples and their size. Test equipment may leave those at 0.
fn frame_rate(frame: &[u8]) -> Option<u64> {
    let header = Prefix::whole(frame);
    let [bits, flags] = header.at(9).ok()?;
    let values = header.le::<2>(24).ok()? * (1 + u64::from(flags & IS_COMPLEX != 0));
    let period_bits = (header.le::<8>(32).ok()?).checked_mul(values * u64::from(bits))?;
    let frame_bits = 64 * header.le::<4>(28).ok()?;
    (period_bits > 0 && period_bits.checked_rem(frame_bits)? == 0).then(|| period_bits / frame_bits)
}

const STAMPER: Stamper = Stamper {
    threads_take_turns: false,
    time: |header| {
        let prefix = Prefix::whole(header);
        let number = |offset| prefix.le::<4>(offset).unwrap_or(0);
        (number(4) / period(prefix), number(0))
    },
    invalidate: |header, (periods, frame)| {
        let prefix = Prefix::whole(header);
        let phase = prefix.le::<4>(4).unwrap_or(0) % period(prefix);
        let seconds = periods.wrapping_mul(period(prefix)).wrapping_add(phase);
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
