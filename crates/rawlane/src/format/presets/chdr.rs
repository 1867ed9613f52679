//! UHD 4's CHDR: one little-endian word, then perhaps a timestamp and metadata.

use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Keying, Preset, Signature};
use crate::format::reading::{Prefix, Reading, Reject, Role};

pub(super) static CHDR: Preset = Preset {
    name: "chdr",
    keying: Keying::Plain { max: 0xffff },
    header_len: 8,
    stream_parts: 1,
    has_bus_width: true,
    read,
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

fn read(prefix: Prefix<'_>, bus_width: usize) -> Result<Reading, Reject> {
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
    Ok(Reading {
        role: match flags & END_OF_BURST {
            0 => Role::Data,
            _ => Role::EndOfFrame,
        },
        stream: [prefix.le::<2>(0)? as u32, 0, 0, 0],
        payload: start..stated,
        with_header: 0..stated,
        ..Reading::new(prefix, start, prefix.le::<2>(4)?)
    })
}

fn outline(_: Prefix<'_>, _: &Reading, outline: &mut Outline) -> Option<()> {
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
