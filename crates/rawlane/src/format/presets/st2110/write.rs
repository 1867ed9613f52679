//! Sending progressive video. Each line is cut into packets, which have one line header each.

use super::rtp::{self, VIDEO_CLOCK};
use crate::error::Result;
use crate::format::content::{Encoding, Parameter};
use crate::format::field::Field;
use crate::format::writer::{Clock, Draft, HeaderWriter, Headers, Media, Request, Time};

const HEADER_LEN: usize = 20;
const HIGH_HALF: Field = Field::be(12, 2);
const PIECE_LEN: Field = Field::be(14, 2);
/// The line's number, then the offset of the piece's first pixel.
const POSITION: Field = Field::be(16, 4);
/// Each has 15 bits.
const MOST_PIXELS: u64 = 0x7fff;
/// What is left of the 1,460 bytes that ST 2110-10 allows UDP, its own header included.
const MAX_PIECE_LEN: usize = 1460 - 8 - HEADER_LEN;

pub(super) fn draft(request: &Request<'_>) -> Result<Draft> {
    use Parameter::{Fps, ImageSize, PayloadType, SampleBits};
    let content = request.takes(&[Parameter::Encoding, PayloadType, SampleBits, ImageSize, Fps])?;
    request.refuse_padding(HEADER_LEN)?;
    request.refuse_if(request.sources > 1, || {
        "is sent from one source; run a sender for each".into()
    })?;
    let (width, height) = content.image_size.unwrap_or((1920, 1080));
    let encoding = content.encoding.unwrap_or(Encoding::Yuv422);
    let bits = (content.sample_bits).unwrap_or(if encoding == Encoding::Rgb { 8 } else { 10 });
    // The fewest pixels that fill whole bytes (RFC 4175, section 4.3).
    let (sampling, group_pixels, group_len) = match (encoding, bits) {
        (Encoding::Yuv422, 8 | 10 | 12 | 16) => ("YCbCr-4:2:2", 2, bits as usize / 2),
        (Encoding::Rgb, 8 | 16) => ("RGB", 1, 3 * bits as usize / 8),
        (Encoding::Rgb, 10) => ("RGB", 4, 15),
        (Encoding::Rgb, 12) => ("RGB", 2, 9),
        _ => {
            return Err(request.refusal(
                "is sent with --encoding yuv422 or rgb, and --sample-bits 8, 10, 12 or 16",
            ));
        }
    };
    let is_wrong = width.max(height) > MOST_PIXELS || width % group_pixels != 0;
    request.refuse_if(is_wrong, || {
        format!(
            "cannot have a picture of {width}x{height}; give an --image-size of at most \
             {MOST_PIXELS} each way, whose width is a multiple of {group_pixels}"
        )
    })?;
    let (frames, seconds) = content.fps.unwrap_or((25, 1));
    request.refuse_if(frames > VIDEO_CLOCK * seconds, || {
        format!("cannot state more than {VIDEO_CLOCK} frames a second; give a lower --fps")
    })?;

    let groups = (width / group_pixels) as usize;
    let (line_len, usual) = (
        groups * group_len,
        piece_groups(groups, group_len) * group_len,
    );
    let len = request.payload_len.unwrap_or(usual);
    let divides = line_len.is_multiple_of(len) && len.is_multiple_of(group_len);
    request.refuse_if(request.payload_len.is_some() && !divides, || {
        format!(
            "cannot cut a line of {line_len} bytes into payloads of {len}; leave out --payload-len, \
             or give a multiple of {group_len} that divides the line"
        )
    })?;
    let parts = line_len.div_ceil(len);
    let (header, kind) = rtp::first_header(request, None, HEADER_LEN)?;
    let writer = VideoWriter {
        first: request.first(0, 1)?,
        first_timestamp: rtp::first_timestamp(request, VIDEO_CLOCK),
        clock: Clock::new((VIDEO_CLOCK * seconds).into(), frames),
        lines: height,
        parts,
        piece_pixels: (len / group_len) as u64 * group_pixels,
    };
    let rate = match seconds {
        1 => frames.to_string(),
        _ => format!("{frames}/{seconds}"),
    };
    let attributes = vec![
        format!("rtpmap:{kind} raw/{VIDEO_CLOCK}"),
        format!(
            "fmtp:{kind} sampling={sampling}; width={width}; height={height}; depth={bits}; \
             exactframerate={rate}; colorimetry=BT709; PM=2110GPM; SSN=ST2110-20:2017"
        ),
    ];
    Ok(Draft {
        parts,
        last_len: line_len - (parts - 1) * len,
        lines: Some(height),
        may_be_short: false,
        row_rate: Some((height * frames) as f64 / seconds as f64),
        media: Some(Media {
            kind: "video",
            protocol: format!("RTP/AVP {kind}"),
            attributes,
        }),
        ..Draft::new(header, len, writer)
    })
}

/// The pixel groups in a packet. Packets of one length are worth up to twice as many.
fn piece_groups(groups: usize, group_len: usize) -> usize {
    let fewest = groups.div_ceil(MAX_PIECE_LEN / group_len);
    let even = (fewest..=2 * fewest).find(|&parts| groups.is_multiple_of(parts));
    groups.div_ceil(even.unwrap_or(fewest))
}

#[derive(Clone, Copy)]
struct VideoWriter {
    first: u64,
    first_timestamp: u64,
    clock: Clock,
    lines: u64,
    parts: usize,
    piece_pixels: u64,
}

struct Counters {
    sequence: u64,
    position: u64,
    time: Time,
}

impl HeaderWriter for VideoWriter {
    fn set_len(&self, header: &mut [u8], datagram_len: usize) {
        PIECE_LEN.write(header, (datagram_len - HEADER_LEN) as u64);
    }

    fn stamp(&self, headers: Headers<'_>) {
        let (own, row, part) = (*self, headers.first.row, headers.first.part as u64);
        let mut first = Counters {
            sequence: (own.first).wrapping_add(row.wrapping_mul(own.parts as u64) + part),
            position: (row % own.lines) << 16 | (part * own.piece_pixels),
            time: own.clock.at(row / own.lines),
        };
        first.time.ticks = first.time.ticks.wrapping_add(own.first_timestamp);
        let last_position = (own.lines - 1) << 16 | ((own.parts as u64 - 1) * own.piece_pixels);
        let next = |packet: &mut Counters| {
            packet.sequence = packet.sequence.wrapping_add(1);
            if packet.position as u16 != last_position as u16 {
                packet.position += own.piece_pixels;
            } else if packet.position != last_position {
                packet.position = (packet.position | 0xffff) + 1;
            } else {
                packet.position = 0;
                own.clock.step(&mut packet.time);
            }
        };
        (headers.by_packet()).each::<HEADER_LEN, _>(first, next, |header, packet, _| {
            rtp::MARKER.write(header, (packet.position == last_position).into());
            rtp::SEQUENCE.write(header, packet.sequence);
            rtp::TIMESTAMP.write(header, packet.time.ticks);
            HIGH_HALF.write(header, packet.sequence >> 16);
            POSITION.write(header, packet.position);
        });
    }
}
