//! GigE Vision's stream: for each image a leader, data packets numbered from 1, and a trailer.

use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Frames, Keying, Preset, Signature};
use crate::format::reading::{Prefix, Reading, Reject, Role};

pub(super) static GVSP: Preset = Preset {
    name: "gvsp",
    keying: Keying::Framed { max: u64::MAX },
    header_len: 8,
    read: |prefix, _| read(prefix),
    outline,
    signature: Signature {
        rank: 11,
        fits,
        counter: Some(|prefix| Ok((0, packet_id(prefix)?))),
    },
    frames: Frames {
        highest: highest_block,
        ..Frames::WHOLE
    },
    ..Preset::NONE
};

const IS_ERROR: u8 = 0x80;
const IS_EXTENDED: u8 = 0x80;
const PACKET_FORMAT: u8 = 0x0f;
const LEADER: u8 = 1;
const TRAILER: u8 = 2;
const DATA: u8 = 3;
const MULTI_ZONE: u8 = 6;
const MULTI_PART: u8 = 7;
const IMAGE: u64 = 1;

/// The short block id skips 0. Reading 65,535 as 0 closes that hole.
const SHORT_BLOCK_IDS: u64 = 0xffff;

fn highest_block(prefix: Prefix<'_>) -> Option<u64> {
    let [format] = prefix.at(4).ok()?;
    (format & IS_EXTENDED == 0).then_some(SHORT_BLOCK_IDS - 1)
}

fn packet_id(prefix: Prefix<'_>) -> Result<u64, Reject> {
    match prefix.at::<1>(4)?[0] & IS_EXTENDED {
        0 => prefix.be::<3>(5),
        _ => prefix.be::<4>(16),
    }
}

fn read(prefix: Prefix<'_>) -> Result<Reading, Reject> {
    let [status, _, _, _, format] = prefix.at(0)?;
    let (header_len, block) = match format & IS_EXTENDED {
        0 => (8, prefix.be::<2>(2)? % SHORT_BLOCK_IDS),
        _ => (20, prefix.be::<8>(8)?),
    };
    let id = packet_id(prefix)?;
    let mut reading = Reading::new(prefix, header_len, block);
    reading.counters.minor = id.saturating_sub(1);
    match format & PACKET_FORMAT {
        // A camera's answer that it cannot resend a packet.
        _ if status & IS_ERROR != 0 => return Err(Reject::Control),
        DATA if id > 0 => {}
        TRAILER if id > 1 => reading.role = Role::Trailer,
        LEADER => {
            reading.role = Role::Leader;
            reading.counters.count = image_len(prefix, header_len).unwrap_or(0);
        }
        TRAILER => return Err(Reject::Control),
        MULTI_ZONE | MULTI_PART => {
            return Err(Reject::Unsupported(
                "multi-part and multi-zone GVSP cannot be placed; have the camera send one \
                 component as a plain image, or record to a .pcapng file",
            ));
        }
        _ => return Err(Reject::OtherProtocol),
    }
    Ok(reading)
}

fn image_len(prefix: Prefix<'_>, start: usize) -> Option<u64> {
    if prefix.be::<2>(start + 2).ok()? != IMAGE {
        return None;
    }
    let bits_per_pixel = prefix.be::<1>(start + 13).ok()?;
    let (width, height) = (prefix.be::<4>(start + 16), prefix.be::<4>(start + 20));
    let padding = |offset| prefix.be::<2>(start + offset).unwrap_or(0);
    let line_bits = width.ok()? * bits_per_pixel + 8 * padding(32);
    Some(line_bits.checked_mul(height.ok()?)?.div_ceil(8) + padding(34))
}

fn outline(prefix: Prefix<'_>, _: &Reading, outline: &mut Outline) -> Option<()> {
    let (block, id) = match prefix.at::<1>(4).ok()?[0] & IS_EXTENDED {
        0 => (Field::be(2, 2), Field::be(5, 3)),
        _ => (Field::be(8, 8), Field::be(16, 4)),
    };
    (outline.major, outline.minor) = (Some(block), Some(id));
    let format = Field::be(4, 1).bits((IS_EXTENDED | PACKET_FORMAT).into());
    outline.fix([Field::be(0, 1).bits(IS_ERROR.into()), format])
}

fn fits(prefix: Prefix<'_>) -> Result<bool, Reject> {
    const IS_RESENT: u64 = 0x0100;
    let [.., format] = prefix.at::<5>(0)?;
    let has_block = format & IS_EXTENDED != 0 || prefix.be::<2>(2)? != 0;
    let kind = format & !IS_EXTENDED;
    Ok([0, IS_RESENT].contains(&prefix.be::<2>(0)?)
        && has_block
        && [LEADER, TRAILER, DATA].contains(&kind)
        && (kind == LEADER) == (packet_id(prefix)? == 0))
}
