//! VITA 49 and DIFI. Flags in the first word say which of the others are there.

use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Fraction, Keying, Preset, Signature, Timestamps};
use crate::format::reading::{Counters, Prefix, Reading, Reject};

pub(super) static VITA49: Preset = Preset {
    name: "vita49",
    keying: Keying::Timed,
    header_len: 4,
    stream_parts: 1,
    read,
    outline,
    signature: Signature {
        rank: 6,
        fits,
        counter: None,
    },
    timestamps: Some(Timestamps {
        fraction,
        overrule_count: false,
    }),
    ..Preset::NONE
};

pub(super) static DIFI: Preset = Preset {
    name: "difi",
    keying: Keying::Timed,
    header_len: 28,
    stream_parts: 1,
    read,
    outline,
    signature: Signature {
        rank: 5,
        fits: |prefix| Ok(fits(prefix)? && DIFI_OUIS.contains(&prefix.be::<3>(9)?)),
        counter: None,
    },
    timestamps: Some(Timestamps {
        fraction,
        overrule_count: true,
    }),
    ..Preset::NONE
};

/// The consortium's identifier, and the one that early versions used.
const DIFI_OUIS: [u64; 2] = [0x6a_621e, 0x7c_386c];

const LAST_DATA_TYPE: u8 = 3;
const LAST_TYPE: u8 = 7;
const TYPE_HAS_STREAM_ID: u8 = 1;
const HAS_CLASS_ID: u8 = 0x08;
const HAS_TRAILER: u8 = 0x04;
const SECONDS_KIND: u8 = 0xc0;
const FRACTION_KIND: u8 = 0x30;
const REAL_TIME: u8 = 0x20;
const PACKET_COUNT: u8 = 0x0f;

/// The fields that the first word announces.
struct Header {
    stream_id: Option<Field>,
    seconds: Option<Field>,
    fraction: Option<Field>,
    len: usize,
}

impl Header {
    #[inline]
    fn new([flags, kinds]: [u8; 2]) -> Self {
        let mut len = 4;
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
            len,
        }
    }
}

fn fraction(prefix: Prefix<'_>) -> Option<Fraction> {
    let [_, kinds] = prefix.at(0).ok()?;
    match kinds & FRACTION_KIND {
        0 => None,
        REAL_TIME => (kinds & SECONDS_KIND != 0).then_some(Fraction::Picoseconds),
        _ => Some(Fraction::Ticks),
    }
}

fn read(prefix: Prefix<'_>, _: usize) -> Result<Reading, Reject> {
    let [flags, kinds] = prefix.at(0)?;
    let stated = 4 * prefix.be::<2>(2)? as usize;
    let packet_type = flags >> 4;
    if packet_type > LAST_TYPE {
        return Err(Reject::OtherProtocol);
    } else if packet_type > LAST_DATA_TYPE {
        return Err(Reject::Control);
    } else if stated != prefix.len {
        return Err(Reject::WrongLength { stated });
    }
    let header = Header::new([flags, kinds]);
    let value = |field: Option<Field>| field.map_or(Ok(0), |field| field.require(prefix));
    let trailer_len = 4 * usize::from(flags & HAS_TRAILER != 0);
    Ok(Reading {
        stream: [value(header.stream_id)? as u32, 0, 0, 0],
        counters: Counters {
            major: value(header.seconds)?,
            minor: value(header.fraction)?,
            count: u64::from(kinds & PACKET_COUNT),
        },
        payload: header.len..prefix.len - trailer_len,
        ..Reading::new(prefix, header.len, 0)
    })
}

fn outline(prefix: Prefix<'_>, _: &Reading, outline: &mut Outline) -> Option<()> {
    let header = Header::new(prefix.at(0).ok()?);
    (outline.major, outline.minor) = (header.seconds, header.fraction);
    outline.count = Some(Field::be(1, 1).bits(PACKET_COUNT.into()));
    // All of the first word but the count, and two flags whose meaning depends on the version.
    outline.fix([Field::be(0, 4).bits(0xfcf0_ffff)])?;
    outline.fix(header.stream_id)
}

fn fits(prefix: Prefix<'_>) -> Result<bool, Reject> {
    let packet_type = prefix.at::<1>(0)?[0] >> 4;
    Ok(packet_type <= LAST_TYPE && 4 * prefix.be::<2>(2)? as usize == prefix.len)
}
