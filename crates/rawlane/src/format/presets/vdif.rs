//! VDIF, and the 64-bit counter that VTP puts in front of it. Words are little-endian.

use std::cmp::Ordering;

use crate::error::Error;
use crate::format::counter::{Counter, Counts};
use crate::format::dialect::Dialect;
use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Keying, Named, Preset, Signature, Stamper};
use crate::format::reading::{Counters, Prefix, Reading, Reject};
use crate::format::time::{Part, Time};
use crate::format::writer::{
    Draft, FrameClock, HeaderWriter, Headers, Request, Writing, header_of,
};

pub(super) static VDIF: Preset = Preset {
    name: "vdif",
    fields,
    time: Some(time),
    keying: Keying::Nested {
        max: SECONDS as u64,
    },
    header_len: LEGACY_HEADER_LEN,
    stream_parts: 2,
    read: |prefix, dialect| read_from(prefix, frame_start(prefix, dialect.header_at)?, dialect),
    learn: Some(learn),
    outline,
    counts,
    signature: Signature {
        rank: 3,
        fits: |prefix| fits(prefix, 0),
        counter: None,
    },
    stated_rate: frame_rate,
    stamper: Some(STAMPER),
    writing: Writing {
        draft: |request| draft(request, 0),
        record_len: Some(record_len),
        ..Writing::NONE
    },
    ..Preset::NONE
};

pub(super) static VTP: Preset = Preset {
    name: "vtp",
    fields,
    time: Some(time),
    keying: Keying::Plain { max: u64::MAX },
    header_len: VTP_LEN + LEGACY_HEADER_LEN,
    read: read_by_counter,
    outline: |_, _, outline| {
        outline.major = Some(Field::le(0, VTP_LEN));
        outline.fix([FLAGS, FRAME_LEN].map(|field| field.after(VTP_LEN)))
    },
    counts,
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
    writing: Writing {
        draft: |request| draft(request, VTP_LEN),
        record_len: Some(record_len),
        counter_before: Some(Field::le(0, VTP_LEN)),
        ..Writing::NONE
    },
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
    if word(0)? & IS_INVALID != 0 {
        if !dialect.keeps_headers {
            return Err(Reject::MarkedInvalid);
        } else if (word(0)? & SECONDS, word(1)?) == (0, 0) {
            return Err(Reject::Unsupported(
                "an invalid frame that states no time cannot be placed; another invalid frame is \
                 written for each one that is missing",
            ));
        }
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

/// Of a frame with or without VTP's counter.
fn counts(prefix: Prefix<'_>) -> Option<Counts> {
    let start = frame_start(prefix, None).ok()?;
    let seconds = Field::le(start, 4).bits(SECONDS.into());
    let header = prefix.bytes.get(start..)?;
    let frame = Counter::new(Field::le(start + 4, 3)).within(seconds, frame_rate(header));
    Some(
        [
            Some(frame).filter(|_| !lacks_time(header)),
            (start > 0).then_some(Counter::new(Field::le(0, VTP_LEN))),
        ]
        .into(),
    )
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

fn lacks_time(header: &[u8]) -> bool {
    let words = Prefix::whole(header).le::<7>(0);
    words.is_ok_and(|words| words & !u64::from(IS_LEGACY) == u64::from(IS_INVALID))
}

const STAMPER: Stamper = Stamper {
    ending: "vdif",
    lacks_time,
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

/// The thread and the station.
const STREAM: [Field; 2] = [Field::le(14, 2).bits(THREAD as u64), Field::le(12, 2)];
/// From the first epoch, until the seconds of the last one wrap.
const YEARS: [u64; 2] = [2000, 2064];

fn record_len(prefix: Prefix<'_>) -> Result<usize, Reject> {
    let len = 8 * FRAME_LEN.require(prefix)? as usize;
    (len > LEGACY_HEADER_LEN)
        .then_some(len)
        .ok_or(Reject::OtherProtocol)
}

/// Frames without extended data, `start` bytes into their datagrams.
fn draft(request: &Request<'_>, start: usize) -> Result<Draft, Error> {
    let now = request.seconds_in(YEARS)?;
    // The host's clock does not count leap seconds.
    let start_of = |epoch: usize| {
        let leaps = AFTER_LEAP_SECONDS.partition_point(|&after| after <= epoch);
        u64::from(EPOCH_STARTS[epoch]) - leaps as u64
    };
    let epoch = (0..EPOCHS)
        .rfind(|&epoch| start_of(epoch) <= now)
        .unwrap_or(0);
    let len = request.payload_len(8);
    let mut clock = FrameClock::new(request, len, now - start_of(epoch), u64::from(FRAME) + 1)?;
    request.refuse_if(clock.bits > 32 || !clock.channels.is_power_of_two(), || {
        "needs --sample-bits from 1 to 32, and --channels that are a power of two".into()
    })?;
    let first = request.first(if start == 0 { clock.first } else { 0 }, 1)?;
    if start == 0 {
        clock.first = first;
    }
    let values = [
        (Field::le(11, 1), clock.channels.ilog2().into()),
        (Field::le(15, 1).bits(0x7c), clock.bits - 1),
    ];
    let header = [vec![0; start], header_of(HEADER_LEN, &values)].concat();
    let writer = VdifWriter {
        clock,
        epoch: epoch as u64,
        first_counter: (start > 0).then_some(first),
    };
    Ok(Draft {
        unit: 8,
        may_be_short: false,
        stream: if start == 0 { &STREAM } else { &[] },
        row_rate: Some(clock.rate as f64),
        ..Draft::new(header, len, writer)
    })
}

struct VdifWriter {
    clock: FrameClock,
    epoch: u64,
    /// VTP's.
    first_counter: Option<u64>,
}

impl HeaderWriter for VdifWriter {
    fn set_len(&self, header: &mut [u8], datagram_len: usize) {
        let start = self.first_counter.map_or(0, |_| VTP_LEN);
        FRAME_LEN.write(&mut header[start..], (datagram_len - start) as u64 / 8);
    }

    fn stamp(&self, headers: Headers<'_>) {
        let epoch = self.epoch << 24;
        let words = |second: u64, frame: u64| (epoch | frame) << 32 | second & u64::from(SECONDS);
        let Some(first) = self.first_counter else {
            return self
                .clock
                .stamp::<8>(headers, |header, (second, frame, _)| {
                    *header = words(second, frame).to_le_bytes();
                });
        };
        self.clock
            .stamp::<16>(headers, |header, (second, frame, row)| {
                Field::le(0, VTP_LEN).write(header, first.wrapping_add(row));
                Field::le(VTP_LEN, 8).write(header, words(second, frame));
            });
    }
}

fn fields(prefix: Prefix<'_>) -> Option<Named> {
    let start = frame_start(prefix, None).ok()?;
    let mut fields = vec![
        ("seconds", Field::le(0, 4).bits(SECONDS.into())),
        ("legacy", Field::le(0, 4).bits(IS_LEGACY.into())),
        ("invalid", Field::le(0, 4).bits(IS_INVALID.into())),
        ("frame", Field::le(4, 3)),
        ("epoch", EPOCH),
        ("length_in_8", FRAME_LEN),
        ("log2_channels", Field::le(11, 1).bits(0x1f)),
        ("version", Field::le(11, 1).bits(0xe0)),
        ("station", Field::le(12, 2)),
        ("thread", Field::le(14, 2).bits(THREAD.into())),
        ("bits_minus_1", Field::le(15, 1).bits(0x7c)),
        ("complex", Field::le(15, 1).bits(0x80)),
    ];
    let is_legacy = prefix.le::<4>(start).ok()? as u32 & IS_LEGACY != 0;
    fields.extend((!is_legacy).then_some(("edv", Field::le(19, 1))));
    fields
        .iter_mut()
        .for_each(|(_, field)| *field = field.after(start));
    fields.extend((start > 0).then_some(("vtp", Field::le(0, VTP_LEN))));
    Some(fields)
}

/// When a half year from 2000 on starts, in seconds since 1970. Those leave leap seconds out.
pub(super) fn half_year(epoch: usize) -> Option<u64> {
    let leaps = AFTER_LEAP_SECONDS
        .iter()
        .filter(|&&after| after <= epoch)
        .count();
    Some(946_684_800 + u64::from(*EPOCH_STARTS.get(epoch)?) - leaps as u64)
}

fn time(prefix: Prefix<'_>) -> Option<Time> {
    let header = prefix.at::<8>(frame_start(prefix, None).ok()?).ok()?;
    let (since_2000, number) = (STAMPER.time)(&header);
    let is_past = |&&epoch: &&usize| u64::from(EPOCH_STARTS[epoch]) <= since_2000;
    let leaps = AFTER_LEAP_SECONDS.iter().filter(is_past).count() as u64;
    Some(Time {
        second: half_year(0)? + since_2000 - leaps,
        part: Part::Frame { number, period: 1 },
        is_dated: true,
    })
}
