//! VITA 49 and DIFI. Flags in the first word say which of the others are there.

mod context;
mod write;

use std::collections::BTreeSet;
use std::ops::Range;

use crate::format::counter::{Counter, Counts};
use crate::format::dialect::Dialect;
use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Fraction, Keying, Preset, Signature, Timestamps};
use crate::format::reading::{Counters, Prefix, Reading, Reject};
use crate::format::writer::Writing;

pub(super) static VITA49: Preset = Preset {
    name: "vita49",
    fields: context::fields,
    time: Some(context::time),
    describe: Some(context::describe),
    keying: Keying::Timed,
    header_len: 4,
    stream_parts: 1,
    read,
    learn: Some(learn),
    outline,
    counts,
    signature: Signature {
        rank: 6,
        fits,
        counter: None,
    },
    timestamps: Some(Timestamps {
        fraction,
        overrule_count: false,
    }),
    writing: Writing {
        draft: |request| write::draft(request, false),
        record_len: Some(|prefix| Ok(packet_at(prefix, 0)?.1)),
        ..Writing::NONE
    },
    ..Preset::NONE
};

pub(super) static DIFI: Preset = Preset {
    name: "difi",
    fields: context::fields,
    time: Some(context::difi_time),
    describe: Some(context::describe),
    keying: Keying::Timed,
    header_len: 28,
    stream_parts: 1,
    read,
    learn: Some(learn),
    outline,
    counts,
    signature: Signature {
        rank: 5,
        fits: |prefix| Ok(fits(prefix)? && DIFI_OUIS.contains(&prefix.be::<3>(9)?)),
        counter: None,
    },
    timestamps: Some(Timestamps {
        fraction,
        overrule_count: true,
    }),
    writing: Writing {
        draft: |request| write::draft(request, true),
        record_len: Some(|prefix| Ok(packet_at(prefix, 0)?.1)),
        ..Writing::NONE
    },
    ..Preset::NONE
};

/// The consortium's identifier, and the one that early versions used.
const DIFI_OUIS: [u64; 2] = [0x6a_621e, 0x7c_386c];

const LAST_SIGNAL_TYPE: u8 = 1;
const LAST_DATA_TYPE: u8 = 3;
const LAST_TYPE: u8 = 7;
const TYPE_HAS_STREAM_ID: u8 = 1;
const HAS_CLASS_ID: u8 = 0x08;
const HAS_TRAILER: u8 = 0x04;
const SECONDS_KIND: u8 = 0xc0;
const FRACTION_KIND: u8 = 0x30;
const REAL_TIME: u8 = 0x20;
const PACKET_COUNT: u8 = 0x0f;

/// VITA 49.1 puts packets in a frame: this word, a count and a length, the packets, and a last word.
const FRAME_START: [u8; 4] = *b"VRLP";
const FRAME_WORDS: Field = Field::be(4, 4).bits(0xf_ffff);
/// Of a packet's first word, its type and its length.
const TYPE_AND_WORDS: Field = Field::be(0, 4).bits(0xf000_ffff);

/// The fields that the first word announces.
struct Header {
    stream_id: Option<Field>,
    seconds: Option<Field>,
    fraction: Option<Field>,
    end: usize,
}

impl Header {
    #[inline]
    fn new([flags, kinds]: [u8; 2], start: usize) -> Self {
        let mut len = start + 4;
        let mut field = |is_present: bool, width: usize| {
            let field = is_present.then_some(Field::be(len, width));
            len += width * usize::from(is_present);
            field
        };
        let stream_id = field(flags >> 4 & TYPE_HAS_STREAM_ID != 0, 4);
        field(flags & HAS_CLASS_ID != 0, 8);
        Self {
            stream_id,
            seconds: field(kinds & SECONDS_KIND != 0, 4),
            fraction: field(kinds & FRACTION_KIND != 0, 8),
            end: len,
        }
    }
}

fn fraction(prefix: Prefix<'_>) -> Option<Fraction> {
    let [_, kinds] = prefix.at(data_packet(prefix).ok()?.start).ok()?;
    match kinds & FRACTION_KIND {
        0 => None,
        REAL_TIME => (kinds & SECONDS_KIND != 0).then_some(Fraction::Picoseconds),
        _ => Some(Fraction::Ticks),
    }
}

/// Where a datagram's packets are.
#[inline]
fn packets(prefix: Prefix<'_>) -> Result<Range<usize>, Reject> {
    if prefix.at(0)? != FRAME_START {
        return Ok(0..prefix.len);
    }
    match 4 * FRAME_WORDS.require(prefix)? as usize {
        stated if stated == prefix.len => Ok(8..stated - 4),
        stated => Err(Reject::WrongLength { stated }),
    }
}

/// The type and the end of the packet at `start`.
#[inline]
fn packet_at(prefix: Prefix<'_>, start: usize) -> Result<(u8, usize), Reject> {
    let [flags, _, high, low] = prefix.at(start)?;
    let words = usize::from(u16::from_be_bytes([high, low]));
    Ok((flags >> 4, start + 4 * words))
}

/// The one data packet among a datagram's packets.
#[inline]
fn data_packet(prefix: Prefix<'_>) -> Result<Range<usize>, Reject> {
    let (mut rest, mut data) = (packets(prefix)?, None);
    while !rest.is_empty() {
        let (packet_type, end) = packet_at(prefix, rest.start)?;
        let is_whole = rest.start < end && end <= rest.end && packet_type <= LAST_TYPE;
        match (packet_type, &data) {
            (_, Some(_)) if !is_whole => return Err(Reject::WrongLength { stated: rest.start }),
            (..=LAST_DATA_TYPE, Some(_)) => {
                return Err(Reject::Unsupported(
                    "a datagram with several VITA 49 data packets cannot be placed; have the \
                     sender put one in each, or record to a .pcapng file",
                ));
            }
            (..=LAST_DATA_TYPE, None) if is_whole => data = Some(rest.start..end),
            (..=LAST_DATA_TYPE, None) => return Err(Reject::WrongLength { stated: end }),
            _ if is_whole => {}
            (..=LAST_TYPE, _) => return Err(Reject::Control),
            _ => return Err(Reject::OtherProtocol),
        }
        rest.start = end;
    }
    data.ok_or(Reject::Control)
}

fn read(prefix: Prefix<'_>, dialect: &Dialect) -> Result<Reading, Reject> {
    let packet = data_packet(prefix)?;
    let [flags, kinds] = prefix.at(packet.start)?;
    if flags >> 4 > LAST_SIGNAL_TYPE && dialect.excludes_extension {
        return Err(Reject::OtherKind);
    }
    let header = Header::new([flags, kinds], packet.start);
    let value = |field: Option<Field>| field.map_or(Ok(0), |field| field.require(prefix));
    let trailer_len = 4 * usize::from(flags & HAS_TRAILER != 0);
    Ok(Reading {
        stream: [value(header.stream_id)? as u32, 0, 0, 0],
        counters: Counters {
            major: value(header.seconds)?,
            minor: value(header.fraction)?,
            count: u64::from(kinds & PACKET_COUNT),
        },
        payload: header.end..packet.end - trailer_len,
        with_header: packet,
        ..Reading::default()
    })
}

/// Each type of packet has a count of its own. Extension data is the stream's only under a stream
/// id that has no signal data.
fn learn(prefixes: &[Prefix<'_>], dialect: &mut Dialect) {
    let mut ids = [BTreeSet::new(), BTreeSet::new()];
    for &prefix in prefixes {
        if let Ok(reading) = read(prefix, &Dialect::default())
            && let Ok((packet_type, _)) = packet_at(prefix, reading.with_header.start)
        {
            ids[usize::from(packet_type > LAST_SIGNAL_TYPE)].insert(reading.stream[0]);
        }
    }
    let [signal, extension] = ids;
    dialect.excludes_extension = extension.is_empty() || !signal.is_disjoint(&extension);
}

/// Of the datagram's data packet, or else of its first. Each type of packet has a count of its own.
fn counts(prefix: Prefix<'_>) -> Option<Counts> {
    let data = data_packet(prefix);
    let start = data.clone().or_else(|_| packets(prefix)).ok()?.start;
    let [flags, kinds] = prefix.at(start).ok().filter(|_| fits(prefix) == Ok(true))?;
    let header = Header::new([flags, kinds], start);
    let source = (header.stream_id).map_or(Some(0), |id| id.read(prefix.bytes))?;
    let count = Counter::new(Field::be(start + 1, 1).bits(PACKET_COUNT.into()));
    let second = (kinds & FRACTION_KIND == REAL_TIME).then_some(1_000_000_000_000);
    let time = (header.fraction.or(header.seconds)).map(|finest| Counter {
        outer: (header.fraction.and(header.seconds)).map(|seconds| (seconds, 1)),
        period: second,
        len: data.is_ok().into(),
        source,
        ..Counter::stepped(finest)
    });
    Some([Some(count.of(u64::from(flags >> 4) << 32 | source)), time].into())
}

fn outline(prefix: Prefix<'_>, reading: &Reading, outline: &mut Outline) -> Option<()> {
    let (mut all, Range { start, end }) = (packets(prefix).ok()?, reading.with_header.clone());
    // A packet after the data is too far away to be compared.
    (end == all.end).then_some(())?;
    if all.start > 0 {
        outline.fix([Field::be(0, 4), FRAME_WORDS])?;
    }
    while all.start < start {
        // Context that says something has to be read each time.
        context::signal_at(prefix, all.start)
            .is_none()
            .then_some(())?;
        outline.fix([TYPE_AND_WORDS.after(all.start)])?;
        (_, all.start) = packet_at(prefix, all.start).ok()?;
    }
    let header = Header::new(prefix.at(start).ok()?, start);
    (outline.major, outline.minor) = (header.seconds, header.fraction);
    outline.count = Some(Field::be(start + 1, 1).bits(PACKET_COUNT.into()));
    // All of the first word but the count, and two flags whose meaning depends on the version.
    outline.fix([Field::be(start, 4).bits(0xfcf0_ffff)])?;
    outline.fix(header.stream_id)
}

fn fits(prefix: Prefix<'_>) -> Result<bool, Reject> {
    let all = packets(prefix)?;
    let (packet_type, end) = packet_at(prefix, all.start)?;
    Ok(packet_type <= LAST_TYPE && (end == all.end || data_packet(prefix).is_ok()))
}
