//! UHD 4's CHDR: one little-endian word, then perhaps a timestamp and metadata.

use crate::format::dialect::Dialect;
use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Keying, Preset, Signature};
use crate::format::reading::{Counters, Prefix, Reading, Reject, Role};

pub(super) static CHDR: Preset = Preset {
    name: "chdr",
    keying: Keying::Plain { max: 0xffff },
    header_len: 8,
    stream_parts: 1,
    has_bus_width: true,
    has_ticks: true,
    read,
    learn: Some(learn),
    outline,
    signature: Signature {
        rank: 7,
        fits,
        counter: None,
    },
    ..Preset::NONE
};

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
    let header_len = match kind >> 5 {
        DATA => bus_width,
        // On a wider bus the timestamp shares the first word.
        DATA_WITH_TIMESTAMP => bus_width.max(16),
        _ => return Err(Reject::Control),
    };
    let stated = prefix.le::<2>(2)? as usize;
    if !(stated..stated + WIDEST_BUS).contains(&prefix.len) {
        return Err(Reject::WrongLength { stated });
    }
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

fn outline(_: Prefix<'_>, reading: &Reading, outline: &mut Outline) -> Option<()> {
    outline.minor = (reading.counters.count == 1).then_some(Field::le(8, 8));
    outline.major = Some(Field::le(4, 2));
    // The endpoint and the length, then the type and the metadata's length.
    outline.fix([Field::le(0, 4), Field::le(6, 1)])
}

fn fits(prefix: Prefix<'_>) -> Result<bool, Reject> {
    let (stated, len) = (prefix.le::<2>(2)? as usize, prefix.len);
    let is_padded =
        len.is_multiple_of(8) && stated >= 8 && (stated..stated + WIDEST_BUS).contains(&len);
    Ok(prefix.le::<1>(6)? >> 5 >= DATA.into() && (stated == len || is_padded))
}
