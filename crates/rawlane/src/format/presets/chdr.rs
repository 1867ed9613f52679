//! UHD 4's CHDR: one little-endian word, then perhaps a timestamp and metadata.

use crate::error::Error;
use crate::format::content::Parameter;
use crate::format::counter::{Counter, Counts};
use crate::format::dialect::Dialect;
use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Keying, Named, Preset, Signature};
use crate::format::reading::{Counters, Prefix, Reading, Reject, Role};
use crate::format::spacing::Places;
use crate::format::writer::{Draft, HeaderWriter, Headers, Request, Writing, header_of};

pub(super) static CHDR: Preset = Preset {
    name: "chdr",
    fields,
    keying: Keying::Plain { max: 0xffff },
    header_len: 8,
    stream_parts: 1,
    has_bus_width: true,
    has_ticks: true,
    places: Some(Places::Samples(time, SAMPLE_LEN as u64)),
    read,
    learn: Some(learn),
    outline,
    counts,
    signature: Signature {
        rank: 7,
        fits,
        counter: None,
    },
    writing: Writing {
        draft,
        record_len: Some(|prefix| Ok(LEN.require(prefix)? as usize)),
        ..Writing::NONE
    },
    ..Preset::NONE
};

const ENDPOINT: Field = Field::le(0, 2);
const LEN: Field = Field::le(2, 2);
const SEQUENCE: Field = Field::le(4, 2);
const TIMESTAMP: Field = Field::le(8, 8);
const DATA: u8 = 6;
const DATA_WITH_TIMESTAMP: u8 = 7;
const METADATA_COUNT: u8 = 0x1f;
const END_OF_BURST: u8 = 0x02;
/// A packet may be padded to a whole bus word.
const WIDEST_BUS: usize = 64;

const NARROWEST_BUS: usize = 8;
/// Fewer packets could all start with zeros by chance.
const PACKETS_FOR_A_WIDTH: usize = 4;
/// Of the usual sample, sc16. A packet of smaller ones has a multiple of as many.
const SAMPLE_LEN: usize = 4;

fn read(prefix: Prefix<'_>, dialect: &Dialect) -> Result<Reading, Reject> {
    read_at(prefix, dialect.bus_width.unwrap_or(NARROWEST_BUS))
}

#[inline]
fn read_at(prefix: Prefix<'_>, bus_width: usize) -> Result<Reading, Reject> {
    let [kind, flags] = prefix.at(6)?;
    let stated = prefix.le::<2>(2)? as usize;
    if !(stated..stated + WIDEST_BUS).contains(&prefix.len) {
        return Err(Reject::WrongLength { stated });
    }
    let header_len = match kind >> 5 {
        DATA => bus_width,
        // On a wider bus the timestamp shares the first word.
        DATA_WITH_TIMESTAMP => bus_width.max(16),
        _ => return Err(Reject::Control),
    };
    let start = header_len + bus_width * usize::from(kind & METADATA_COUNT);
    let has_time = kind >> 5 == DATA_WITH_TIMESTAMP;
    Ok(Reading {
        counters: Counters {
            major: prefix.le::<2>(4)?,
            minor: if has_time { prefix.le::<8>(8)? } else { 0 },
            count: has_time.into(),
        },
        role: match flags & END_OF_BURST {
            0 => Role::Data,
            _ => Role::EndOfFrame,
        },
        stream: [prefix.le::<2>(0)? as u32, 0, 0, 0],
        payload: start..stated,
        with_header: 0..stated,
        ..Reading::default()
    })
}

fn time(header: &[u8]) -> Option<u64> {
    (header.get(6)? >> 5 == DATA_WITH_TIMESTAMP).then(|| TIMESTAMP.read(header))?
}

/// A wide bus pads the header with zeros, and timestamps rise by a multiple of a packet's samples.
fn learn(prefixes: &[Prefix<'_>], dialect: &mut Dialect) {
    if dialect.bus_width.is_some() || prefixes.len() < PACKETS_FOR_A_WIDTH {
        return;
    }
    let own_len = |prefix: &Prefix<'_>| match prefix.at(6) {
        Ok([kind]) if kind >> 5 == DATA_WITH_TIMESTAMP => 16,
        _ => NARROWEST_BUS,
    };
    let is_zero_to = |end: usize| {
        prefixes.iter().all(|prefix| {
            let padding = prefix
                .bytes
                .get(own_len(prefix).min(end)..end.min(prefix.len));
            padding.is_some_and(|bytes| bytes.iter().all(|&byte| byte == 0))
        })
    };
    let least = prefixes.iter().map(own_len).min().unwrap_or(0);
    let padded = [16, 32, WIDEST_BUS]
        .into_iter()
        .filter(|&width| width > least && is_zero_to(width));
    let mut widths: Vec<_> = [NARROWEST_BUS].into_iter().chain(padded).collect();
    if widths
        .iter()
        .any(|&width| suits_timestamps(prefixes, width))
    {
        widths.retain(|&width| suits_timestamps(prefixes, width));
    }
    // Where the samples are zeros too, those are no sign of padding.
    dialect.bus_width = match is_zero_to(2 * WIDEST_BUS) {
        true => widths.first().copied(),
        false => widths.last().copied(),
    };
}

fn suits_timestamps(prefixes: &[Prefix<'_>], bus_width: usize) -> bool {
    let readings = prefixes
        .iter()
        .filter_map(|&prefix| read_at(prefix, bus_width).ok());
    let timed = readings.filter(|reading| reading.counters.count == 1);
    let mut own: Vec<_> = timed.collect();
    own.sort_by_key(|reading| (reading.stream[0], reading.counters.minor));
    let suits = |pair: &&[Reading]| {
        let ticks = pair[1].counters.minor.wrapping_sub(pair[0].counters.minor);
        ticks > 0 && ticks.is_multiple_of((pair[0].payload.len() / SAMPLE_LEN) as u64)
    };
    2 * own.windows(2).filter(suits).count() > own.len()
}

fn counts(prefix: Prefix<'_>) -> Option<Counts> {
    let reading = read_at(prefix, NARROWEST_BUS).ok()?;
    let time = Counter {
        source: reading.stream[0].into(),
        ..Counter::stepped(Field::le(8, 8))
    };
    let has_time = reading.counters.count == 1;
    Some(
        [
            Some(Counter::new(Field::le(4, 2))),
            has_time.then_some(time),
        ]
        .into(),
    )
}

fn outline(_: Prefix<'_>, reading: &Reading, outline: &mut Outline) -> Option<()> {
    outline.minor = (reading.counters.count == 1).then_some(TIMESTAMP);
    outline.major = Some(SEQUENCE);
    // The endpoint and the length, then the type and the metadata's length.
    outline.fix([Field::le(0, 4), Field::le(6, 1)])
}

fn fits(prefix: Prefix<'_>) -> Result<bool, Reject> {
    let (stated, len) = (prefix.le::<2>(2)? as usize, prefix.len);
    let is_padded =
        len.is_multiple_of(8) && stated >= 8 && (stated..stated + WIDEST_BUS).contains(&len);
    Ok(prefix.le::<1>(6)? >> 5 >= DATA.into() && (stated == len || is_padded))
}

/// Data with timestamps, which count samples of sc16 from 0.
fn draft(request: &Request<'_>) -> Result<Draft, Error> {
    let content = request.takes(&[Parameter::SampleRate])?;
    let len = request.payload_len(SAMPLE_LEN);
    let header_len = request.bus_width.unwrap_or(0).max(TIMESTAMP.end());
    let header = header_of(
        header_len,
        &[(Field::le(6, 1), (DATA_WITH_TIMESTAMP << 5).into())],
    );
    let writer = ChdrWriter {
        first: request.first(0, 1)?,
        step: request.step.unwrap_or(1),
        samples: (len / SAMPLE_LEN).max(1) as u64,
    };
    Ok(Draft {
        stream: &[ENDPOINT],
        row_rate: (content.sample_rate).map(|rate| rate as f64 / writer.samples as f64),
        ..Draft::new(header, len, writer)
    })
}

#[derive(Clone, Copy)]
struct ChdrWriter {
    first: u64,
    step: u64,
    samples: u64,
}

impl HeaderWriter for ChdrWriter {
    fn set_len(&self, header: &mut [u8], datagram_len: usize) {
        LEN.write(header, datagram_len as u64);
    }

    fn stamp(&self, headers: Headers<'_>) {
        let (own, row) = (*self, headers.first.row);
        let sequence = own.first.wrapping_add(row).wrapping_mul(own.step);
        headers.each::<16, _>(
            (sequence, row.wrapping_mul(own.samples)),
            |(sequence, ticks)| {
                (*sequence, *ticks) = (
                    sequence.wrapping_add(own.step),
                    ticks.wrapping_add(own.samples),
                );
            },
            |header, &(sequence, ticks), _| {
                SEQUENCE.write(header, sequence);
                TIMESTAMP.write(header, ticks);
            },
        );
    }
}

fn fields(prefix: Prefix<'_>) -> Option<Named> {
    let mut fields = vec![
        ("endpoint", Field::le(0, 2)),
        ("length", Field::le(2, 2)),
        ("sequence", Field::le(4, 2)),
        ("metadata", Field::le(6, 1).bits(METADATA_COUNT.into())),
        ("packet_type", Field::le(6, 1).bits(0xe0)),
        ("end_of_vector", Field::le(7, 1).bits(0x01)),
        ("end_of_burst", Field::le(7, 1).bits(END_OF_BURST.into())),
        ("channel", Field::le(7, 1).bits(0xfc)),
    ];
    let has_time = prefix.at::<1>(6).ok()?[0] >> 5 == DATA_WITH_TIMESTAMP;
    fields.extend(has_time.then_some(("timestamp", Field::le(8, 8))));
    Some(fields)
}
