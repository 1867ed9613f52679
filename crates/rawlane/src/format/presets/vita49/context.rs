//! What VITA 49's packets say of themselves: their fields, their time, and their context. A context
//! packet has a word of flags, and then a field for each flag that is set, from the highest down.

use std::fmt::Write;

use arrayvec::ArrayString;

use super::{
    FRACTION_KIND, FRAME_START, HAS_CLASS_ID, Header, LAST_DATA_TYPE, PACKET_COUNT, REAL_TIME,
    SECONDS_KIND, TYPE_HAS_STREAM_ID, packet_at,
};
use crate::format::field::Field;
use crate::format::preset::Named;
use crate::format::reading::Prefix;
use crate::format::signal::{Said, Signal};
use crate::format::time::{Part, Time};

const CONTEXT_TYPE: u8 = 4;
const UTC: u8 = 0x40;
const GPS: u8 = 0x80;
/// Its start in 1980, less the leap seconds from then until 2017.
const GPS_SINCE_1970: u64 = 315_964_800 - 18;

/// The words of the fields of flags 30 to 15.
const FIELD_WORDS: [usize; 16] = [1, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 1, 1, 2, 1, 2];
const BANDWIDTH: usize = 29;
const IF_FREQUENCY: usize = 28;
const RF_FREQUENCY: usize = 27;
const RF_OFFSET: usize = 26;
const BAND_OFFSET: usize = 25;
const SAMPLE_RATE: usize = 21;
const PAYLOAD_FORMAT: usize = 15;
/// Each announces one more word of flags.
const MORE_FLAGS: u64 = 0x0e;
/// Every field then comes in several forms, such as its least and its most.
const HAS_ATTRIBUTES: u64 = 0x80;

/// The types and starts of a datagram's packets, as far as its bytes go.
fn packets(prefix: Prefix<'_>) -> impl Iterator<Item = (u8, usize)> {
    let is_framed = prefix.at(0) == Ok(FRAME_START);
    let (mut next, last) = if is_framed {
        (8, prefix.len.saturating_sub(4))
    } else {
        (0, prefix.len)
    };
    std::iter::from_fn(move || {
        let (kind, end) = packet_at(prefix, next)
            .ok()
            .filter(|&(_, end)| next < end.min(last))?;
        Some((kind, std::mem::replace(&mut next, end)))
    })
}

/// The data packet's start, or else the first packet's.
fn main_packet(prefix: Prefix<'_>) -> Option<usize> {
    let data = packets(prefix).find(|&(kind, _)| kind <= LAST_DATA_TYPE);
    Some(data.or_else(|| packets(prefix).next())?.1)
}

/// Every packet but data has a stream id, whatever its type's lowest bit is.
fn header_at(prefix: Prefix<'_>, start: usize) -> Option<Header> {
    let [flags, kinds] = prefix.at(start).ok()?;
    let has_id = TYPE_HAS_STREAM_ID * u8::from(flags >> 4 > LAST_DATA_TYPE);
    Some(Header::new([flags | has_id << 4, kinds], start))
}

pub(super) fn fields(prefix: Prefix<'_>) -> Option<Named> {
    let start = main_packet(prefix)?;
    let (header, [flags]) = (header_at(prefix, start)?, prefix.at(start).ok()?);
    let bits = |at, mask: u8| Some(Field::be(start + at, 1).bits(mask.into()));
    let class_at = header.stream_id.map_or(start + 4, |id| id.end());
    let class = |at, len| (flags & HAS_CLASS_ID != 0).then_some(Field::be(class_at + at, len));
    let all = [
        ("packet_type", bits(0, 0xf0)),
        ("seconds_kind", bits(1, SECONDS_KIND)),
        ("fraction_kind", bits(1, FRACTION_KIND)),
        ("packet_count", bits(1, PACKET_COUNT)),
        ("words", Some(Field::be(start + 2, 2))),
        ("stream_id", header.stream_id),
        ("pad_bits", class(0, 1).map(|byte| byte.bits(0xf8))),
        ("oui", class(1, 3)),
        ("information_class", class(4, 2)),
        ("packet_class", class(6, 2)),
        ("seconds", header.seconds),
        ("fraction", header.fraction),
    ];
    Some(
        all.into_iter()
            .filter_map(|(name, field)| Some((name, field?)))
            .collect(),
    )
}

/// Seconds that are neither UTC nor GPS count from a time of the sender's own.
pub(super) fn time(prefix: Prefix<'_>) -> Option<Time> {
    time_at(prefix, main_packet(prefix)?)
}

/// In DIFI they count from 1970.
pub(super) fn difi_time(prefix: Prefix<'_>) -> Option<Time> {
    time(prefix).map(|time| Time {
        is_dated: true,
        ..time
    })
}

fn time_at(prefix: Prefix<'_>, start: usize) -> Option<Time> {
    let (header, [_, kinds]) = (header_at(prefix, start)?, prefix.at(start).ok()?);
    let is_gps = kinds & SECONDS_KIND == GPS;
    Some(Time {
        second: header.seconds?.read(prefix.bytes)? + GPS_SINCE_1970 * u64::from(is_gps),
        part: match kinds & FRACTION_KIND {
            REAL_TIME => Part::Picoseconds(header.fraction?.read(prefix.bytes)?),
            _ => Part::Unknown,
        },
        is_dated: is_gps || kinds & SECONDS_KIND == UTC,
    })
}

pub(super) fn describe(prefix: Prefix<'_>, tell: &mut dyn FnMut(Said)) {
    for (kind, start) in packets(prefix) {
        let id = header_at(prefix, start).and_then(|header| header.stream_id?.read(prefix.bytes));
        let stream = id.unwrap_or(0) as u32;
        if kind <= LAST_DATA_TYPE {
            tell(Said::Data { stream });
        } else if let Some(signal) = signal_at(prefix, start) {
            let time = time_at(prefix, start);
            tell(Said::Context {
                stream,
                time,
                signal,
            });
        }
    }
}

/// `None` unless the packet at `start` is context, and states something that is kept.
pub(super) fn signal_at(prefix: Prefix<'_>, start: usize) -> Option<Signal> {
    let (_, end) = packet_at(prefix, start)
        .ok()
        .filter(|&(kind, _)| kind == CONTEXT_TYPE)?;
    let packet = Prefix::whole(prefix.bytes.get(..end)?);
    let flags_at = header_at(packet, start)?.end;
    let flags = packet
        .be::<4>(flags_at)
        .ok()
        .filter(|flags| flags & HAS_ATTRIBUTES == 0)?;
    let field = |flag: usize| {
        let before = (flag + 1..=30).filter(|other| flags >> other & 1 == 1);
        let words = before.map(|other| FIELD_WORDS[30 - other]).sum::<usize>();
        let at = flags_at + 4 * (1 + (flags & MORE_FLAGS).count_ones() as usize + words);
        packet.be::<8>(at).ok().filter(|_| flags >> flag & 1 == 1)
    };
    // With twenty bits of fraction.
    let hertz = |flag| field(flag).map(|value| value as i64 as f64 / f64::from(1 << 20));
    let signal = Signal {
        sample_rate: hertz(SAMPLE_RATE),
        frequency: hertz(RF_FREQUENCY),
        frequency_offset: hertz(RF_OFFSET),
        if_frequency: hertz(IF_FREQUENCY),
        band_offset: hertz(BAND_OFFSET),
        bandwidth: hertz(BANDWIDTH),
        sample_format: field(PAYLOAD_FORMAT).map(sample_format),
    };
    (signal != Signal::default()).then_some(signal)
}

/// In SigMF's words, where the samples are plain numbers that follow each other.
fn sample_format(format: u64) -> ArrayString<32> {
    let word = format >> 32;
    let (bits, spacing) = ((word & 0x3f) + 1, (word >> 6 & 0x3f) + 1);
    let is_packed = word >> 31 == 1 || bits.is_power_of_two();
    // Neither repeats nor vectors.
    let is_plain = bits == spacing && is_packed && format as u32 == 0;
    let shape = ["r", "c"]
        .get((word >> 29 & 3) as usize)
        .filter(|_| is_plain);
    let number = match word >> 24 & 0x1f {
        0x00 | 0x07 => Some("i"),
        0x10 | 0x17 => Some("u"),
        0x0d..=0x0f => Some("f"),
        _ => None,
    };
    let (mut name, order) = (ArrayString::new(), if bits > 8 { "_be" } else { "" });
    let _ = match shape.zip(number) {
        Some((shape, number)) => write!(name, "{shape}{number}{bits}{order}"),
        None => write!(name, "{format:#018x}"),
    };
    name
}
