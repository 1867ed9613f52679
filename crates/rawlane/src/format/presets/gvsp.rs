//! GigE Vision's stream: for each image a leader, data packets numbered from 1, and a trailer.

use crate::error::Error;
use crate::format::content::{Encoding, Parameter};
use crate::format::counter::{Counter, Counts};
use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Frames, Keying, Named, Preset, Signature};
use crate::format::reading::{Prefix, Reading, Reject, Role};
use crate::format::writer::{
    Clock, Control, Draft, HeaderWriter, Headers, Place, Request, Writing, header_of,
};

pub(super) static GVSP: Preset = Preset {
    name: "gvsp",
    fields,
    keying: Keying::Framed { max: u64::MAX },
    header_len: 8,
    read: |prefix, _| read(prefix),
    control_has_data: |prefix, _| is_error_with_pixels(prefix),
    outline,
    counts,
    signature: Signature {
        rank: 11,
        fits,
        counter: Some(|prefix| Ok((0, packet_id(prefix)?))),
    },
    resent_mark: Some((0, 1)),
    frames: Frames {
        noun: "image",
        highest: highest_block,
        ..Frames::WHOLE
    },
    writing: Writing {
        draft,
        ..Writing::NONE
    },
    ..Preset::NONE
};

const SHORT_BLOCK: Field = Field::be(2, 2);
const SHORT_ID: Field = Field::be(5, 3);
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

fn is_error_with_pixels(prefix: Prefix<'_>) -> bool {
    prefix.at(4).is_ok_and(|[format]| {
        let header_len = if format & IS_EXTENDED == 0 { 8 } else { 20 };
        format & PACKET_FORMAT == DATA
            && prefix.bytes.iter().skip(header_len).any(|&byte| byte != 0)
    })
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

fn counts(prefix: Prefix<'_>) -> Option<Counts> {
    let block = match prefix.at::<1>(4).ok()?[0] & IS_EXTENDED {
        0 => Counter {
            first: 1,
            ..Counter::new(Field::be(2, 2))
        },
        _ => Counter::new(Field::be(8, 8)),
    };
    let leader = read(prefix)
        .ok()
        .filter(|reading| reading.role == Role::Leader);
    let time = leader.map(|leader| Counter::stepped(Field::be(leader.payload.start + 4, 8)));
    Some([Some(block), time].into())
}

fn outline(prefix: Prefix<'_>, _: &Reading, outline: &mut Outline) -> Option<()> {
    let (block, id) = match prefix.at::<1>(4).ok()?[0] & IS_EXTENDED {
        0 => (SHORT_BLOCK, SHORT_ID),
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

const SHORT_HEADER_LEN: usize = 8;
const LEADER_LEN: usize = SHORT_HEADER_LEN + 36;
const TRAILER_LEN: usize = SHORT_HEADER_LEN + 8;
/// The packet's format, and its id.
const FORMAT_AND_ID: Field = Field::be(4, 4);

/// Without a size, an image has a line of one packet for each of `--packets-per-frame`.
fn draft(request: &Request<'_>) -> Result<Draft, Error> {
    use Parameter::{Fps, ImageSize, SampleBits};
    let content = request.takes(&[Parameter::Encoding, SampleBits, ImageSize, Fps])?;
    request.refuse_padding(SHORT_HEADER_LEN)?;
    // Their names in GenICam's convention. The second byte has a pixel's bits.
    let pixel_format: u64 = match (content.encoding, content.sample_bits.unwrap_or(8)) {
        (None | Some(Encoding::Mono), 8) => 0x0108_0001,
        (None | Some(Encoding::Mono), 16) => 0x0110_0007,
        (Some(Encoding::Rgb), 8) => 0x0218_0014,
        _ => {
            return Err(request
                .refusal("is sent with --encoding mono and --sample-bits 8 or 16, or rgb and 8"));
        }
    };
    let pixel_len = (pixel_format >> 16 & 0xff) as usize / 8;
    let unit = content.image_size.map_or(pixel_len, |_| 1);
    let len = request.payload_len(unit);
    let usual = ((len / pixel_len).max(1) as u64, request.span.unwrap_or(1));
    let (width, height) = content.image_size.unwrap_or(usual);
    let image_len = (width * height) as usize * pixel_len;
    let parts = image_len.div_ceil(len);
    let is_other =
        content.image_size.is_some() && request.span.is_some_and(|span| span != parts as u64);
    request.refuse_if(is_other, || {
        format!("takes {parts} packets for this --image-size; leave out --packets-per-frame")
    })?;
    let (frames, seconds) = content.fps.unwrap_or((25, 1));
    let first = request.first(1, parts)?;
    let writer = GvspWriter {
        first,
        step: request.step.unwrap_or(1) % SHORT_BLOCK_IDS,
        nanoseconds: Clock::new((1_000_000_000 * seconds).into(), frames),
        image: [pixel_format, width, height],
        parts: parts as u64,
    };
    Ok(Draft {
        parts,
        last_len: image_len - (parts - 1) * len,
        unit,
        may_be_short: false,
        first: Some(first),
        control_len: LEADER_LEN,
        has_leaders: true,
        row_rate: Some(frames as f64 / seconds as f64),
        ..Draft::new(header_of(SHORT_HEADER_LEN, &[]), len.min(image_len), writer)
    })
}

struct GvspWriter {
    first: u64,
    step: u64,
    nanoseconds: Clock,
    /// The format of its pixels, its width and its height.
    image: [u64; 3],
    parts: u64,
}

impl HeaderWriter for GvspWriter {
    fn stamp(&self, headers: Headers<'_>) {
        let (number, step) = (self.first.wrapping_add(headers.first.row), self.step);
        // The ids run from 1.
        let id_of = |number: u64| (number + SHORT_BLOCK_IDS - 1) % SHORT_BLOCK_IDS + 1;
        headers.each::<SHORT_HEADER_LEN, _>(
            id_of(number % SHORT_BLOCK_IDS * step),
            |block| *block = id_of(*block + step),
            |header, &block, (part, _)| {
                SHORT_BLOCK.write(header, block);
                FORMAT_AND_ID.write(header, (u64::from(DATA) << 24) + 1 + part as u64);
            },
        );
    }

    fn control(&self, kind: Control, place: Place, packet: &mut [u8]) -> usize {
        let word = |index: usize| Field::be(SHORT_HEADER_LEN + 4 * index, 4);
        word(0).write(packet, IMAGE);
        match kind {
            Control::Leader => {
                FORMAT_AND_ID.write(packet, u64::from(LEADER) << 24);
                let time = self.nanoseconds.at(place.row).ticks;
                Field::be(SHORT_HEADER_LEN + 4, 8).write(packet, time);
                (3..)
                    .zip(self.image)
                    .for_each(|(index, value)| word(index).write(packet, value));
                LEADER_LEN
            }
            _ => {
                FORMAT_AND_ID.write(packet, (u64::from(TRAILER) << 24) + self.parts + 1);
                word(1).write(packet, self.image[2]);
                TRAILER_LEN
            }
        }
    }
}

fn fields(prefix: Prefix<'_>) -> Option<Named> {
    let [.., format] = prefix.at::<5>(0).ok()?;
    let (block, packet, start) = match format & IS_EXTENDED {
        0 => (Field::be(2, 2), Field::be(5, 3), 8),
        _ => (Field::be(8, 8), Field::be(16, 4), 20),
    };
    let mut fields = vec![
        ("status", Field::be(0, 2)),
        ("block", block),
        ("packet_format", Field::be(4, 1).bits(PACKET_FORMAT.into())),
        ("packet", packet),
    ];
    if format & PACKET_FORMAT == LEADER && prefix.be::<2>(start + 2) == Ok(IMAGE) {
        let image = [
            ("timestamp", 4, 8),
            ("pixel_format", 12, 4),
            ("width", 16, 4),
            ("height", 20, 4),
        ];
        fields.extend(image.map(|(name, at, len)| (name, Field::be(start + at, len))));
    }
    Some(fields)
}
