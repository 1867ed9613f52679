//! CODIF. Frames are numbered within a period of some seconds.

use crate::error::Error;
use crate::format::counter::{Counter, Counts};
use crate::format::dialect::Dialect;
use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Keying, Named, Preset, Signature, Stamper};
use crate::format::reading::{Prefix, Reading, Reject};
use crate::format::time::{Part, Time};
use crate::format::writer::{
    Draft, FrameClock, HeaderWriter, Headers, Request, Writing, header_of,
};

pub(super) static CODIF: Preset = Preset {
    name: "codif",
    fields,
    time: Some(time),
    keying: Keying::Nested { max: 0xffff_ffff },
    header_len: HEADER_LEN,
    keeps_one_header_len: true,
    stream_parts: 4,
    read,
    outline,
    counts,
    signature: Signature {
        rank: 1,
        fits: |prefix| Ok(prefix.le::<4>(40)? == SYNC),
        counter: None,
    },
    stated_rate: frame_rate,
    stamper: Some(STAMPER),
    writing: Writing {
        draft,
        record_len: Some(|prefix| match SYNC_WORD.require(prefix)? {
            SYNC => Ok(HEADER_LEN + 8 * PAYLOAD_WORDS.require(prefix)? as usize),
            _ => Err(Reject::OtherProtocol),
        }),
        period: |header| period(Prefix::whole(header)),
        ..Writing::NONE
    },
    ..Preset::NONE
};

const HEADER_LEN: usize = 64;
const SYNC: u64 = 0xfeed_cafe;
const FLAGS_AT: usize = 10;
const IS_INVALID: u8 = 0x02;
const IS_COMPLEX: u8 = 0x04;
const STREAM_AT: usize = 16;
const FRAME: Field = Field::le(0, 4);
const SECOND: Field = Field::le(4, 4);
/// Of eight bytes.
const PAYLOAD_WORDS: Field = Field::le(28, 4);
const SYNC_WORD: Field = Field::le(40, 4);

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

fn counts(prefix: Prefix<'_>) -> Option<Counts> {
    (prefix.le::<4>(40) == Ok(SYNC) && !lacks_time(prefix.bytes)).then_some(())?;
    let frame = Counter {
        outer: Some((Field::le(4, 4), period(prefix))),
        period: frame_rate(prefix.bytes),
        ..Counter::new(Field::le(0, 4))
    };
    Some([Some(frame)].into())
}

fn outline(_: Prefix<'_>, _: &Reading, outline: &mut Outline) -> Option<()> {
    (outline.major, outline.minor) = (Some(SECOND), Some(FRAME));
    let (period, stream) = (Field::le(14, 2), Field::le(STREAM_AT, 8));
    let (len, sync) = (PAYLOAD_WORDS, SYNC_WORD);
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

fn lacks_time(header: &[u8]) -> bool {
    let is_invalid = header
        .get(FLAGS_AT)
        .is_some_and(|flags| flags & IS_INVALID != 0);
    is_invalid && header.starts_with(&[0; 8])
}

const STAMPER: Stamper = Stamper {
    ending: "codif",
    lacks_time,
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

/// The thread, the group, the secondary id and the station.
const STREAM: [Field; 4] = [
    Field::le(STREAM_AT, 2),
    Field::le(STREAM_AT + 2, 2),
    Field::le(STREAM_AT + 4, 2),
    Field::le(STREAM_AT + 6, 2),
];
/// From epoch 0, until its seconds wrap.
const YEARS: [u64; 2] = [2020, 2155];
/// Version 3, below three bits that tell it from VDIF.
const VERSION: u64 = 0xe3;

/// Real samples, in periods of a second.
fn draft(request: &Request<'_>) -> Result<Draft, Error> {
    let now = request.seconds_in(YEARS)?;
    let len = request.payload_len(8);
    let mut clock = FrameClock::new(request, len, now, FRAME.max() + 1)?;
    clock.first = request.first(clock.first, 1)?;
    // A receiver takes the frame rate from the samples in a period, and the whole frame's length.
    let around = request
        .header_len
        .map_or(0, |len| len.saturating_sub(HEADER_LEN))
        + request.trailer_len;
    let (period_bits, sample_bits) = (
        8 * (len + around) as u64 * clock.rate,
        clock.bits * clock.channels,
    );
    request.refuse_if(!period_bits.is_multiple_of(sample_bits), || {
        format!(
            "cannot state {} samples a second; give a --payload-len that holds whole samples of \
             all channels",
            period_bits as f64 / sample_bits as f64
        )
    })?;
    let values = [
        (Field::le(9, 1), clock.bits),
        (Field::le(11, 1), VERSION),
        (Field::le(14, 2), 1),
        (Field::le(24, 2), clock.channels),
        (Field::le(26, 2), sample_bits.div_ceil(64)),
        (Field::le(32, 8), period_bits / sample_bits),
        (SYNC_WORD, SYNC),
    ];
    Ok(Draft {
        unit: 8,
        may_be_short: false,
        stream: &STREAM,
        row_rate: Some(clock.rate as f64),
        ..Draft::new(header_of(HEADER_LEN, &values), len, CodifWriter(clock))
    })
}

struct CodifWriter(FrameClock);

impl HeaderWriter for CodifWriter {
    fn set_len(&self, header: &mut [u8], datagram_len: usize) {
        PAYLOAD_WORDS.write(header, (datagram_len - HEADER_LEN) as u64 / 8);
    }

    fn stamp(&self, headers: Headers<'_>) {
        self.0.stamp::<8>(headers, |header, (second, frame, _)| {
            FRAME.write(header, frame);
            SECOND.write(header, second);
        });
    }
}

fn fields(_: Prefix<'_>) -> Option<Named> {
    Some(vec![
        ("frame", Field::le(0, 4)),
        ("seconds", Field::le(4, 4)),
        ("epoch", Field::le(8, 1)),
        ("bits", Field::le(9, 1)),
        ("invalid", Field::le(FLAGS_AT, 1).bits(IS_INVALID.into())),
        ("complex", Field::le(FLAGS_AT, 1).bits(IS_COMPLEX.into())),
        ("period", Field::le(14, 2)),
        ("thread", Field::le(STREAM_AT, 2)),
        ("group", Field::le(18, 2)),
        ("secondary_id", Field::le(20, 2)),
        ("station", Field::le(22, 2)),
        ("channels", Field::le(24, 2)),
        ("length_in_8", Field::le(28, 4)),
        ("samples_per_period", Field::le(32, 8)),
    ])
}

/// Epochs are half years. Writers count them from 2000 or from 2020, as `codifio.c` does in two
/// places, and no stream with this header is older than 2020.
fn time(prefix: Prefix<'_>) -> Option<Time> {
    let epoch = prefix.le::<1>(8).ok()? as usize;
    let start = super::vdif::half_year(if epoch < 40 { epoch + 40 } else { epoch })?;
    let (number, period) = (prefix.le::<4>(0).ok()?, period(prefix));
    Some(Time {
        second: start + prefix.le::<4>(4).ok()?,
        part: Part::Frame { number, period },
        is_dated: true,
    })
}
