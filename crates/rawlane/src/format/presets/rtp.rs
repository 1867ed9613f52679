//! RTP (RFC 3550, section 5.1).

use crate::error::Error;
use crate::format::content::{Encoding, Parameter};
use crate::format::counter::{Counter, Counts};
use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Keying, Named, Preset, Sessions, Signature};
use crate::format::reading::{Prefix, Reading, Reject, Role};
use crate::format::spacing::Places;
use crate::format::writer::{
    Clock, Draft, HeaderWriter, Headers, Media, Request, Writing, header_of,
};

pub(super) static RTP: Preset = Preset {
    name: "rtp",
    fields,
    keying: Keying::Plain { max: 0xffff },
    header_len: HEADER_LEN,
    keeps_one_header_len: true,
    read: |prefix, _| read(prefix),
    outline: |prefix, _, all| outline(prefix, all).map(drop),
    counts,
    signature: Signature {
        rank: 10,
        fits,
        counter: Some(counter),
    },
    sessions: Some(SESSIONS),
    resent_mark: Some(RESENT_MARK),
    places: Some(Places::Ticks(time)),
    writing: Writing {
        draft,
        ..Writing::NONE
    },
    ..Preset::NONE
};

/// A session is the SSRC, with the payload type above it. FEC may count for itself under the
/// same SSRC (RFC 5109, section 14.1), while tones and comfort noise share the count (RFC 4733).
/// RIST resends packets under the stream's SSRC with the lowest bit set.
pub(super) const RESENT_MARK: (usize, u8) = (11, 1);
pub(super) const SESSIONS: Sessions = Sessions {
    resent_as: |session| session | 1,
    kind_bits: (PAYLOAD_TYPE as u64) << 32,
    timestamp: TIMESTAMP,
};

const HEADER_LEN: usize = 12;
pub(super) const SEQUENCE: Field = Field::be(2, 2);
pub(super) const TIMESTAMP: Field = Field::be(4, 4);
pub(super) const MARKER: Field = Field::be(1, 1).bits(ENDS_FRAME as u64);

const VERSION_MASK: u8 = 0xc0;
const VERSION_2: u8 = 0x80;
const HAS_PADDING: u8 = 0x20;
const HAS_EXTENSION: u8 = 0x10;
const CSRC_COUNT: u8 = 0x0f;
const ENDS_FRAME: u8 = 0x80;
const PAYLOAD_TYPE: u8 = 0x7f;
const FIRST_DYNAMIC_PAYLOAD_TYPE: u8 = 96;

/// RTCP may share the port, and is told apart by its second byte (RFC 5761, section 4).
fn is_rtcp(second_byte: u8) -> bool {
    (192..=223).contains(&second_byte)
}

/// Of those, the types that IANA has assigned. Any other is data with its marker set.
fn is_known_rtcp(second_byte: u8) -> bool {
    matches!(second_byte, 192..=195 | 200..=213)
}

fn csrcs_end(first_byte: u8) -> usize {
    HEADER_LEN + 4 * usize::from(first_byte & CSRC_COUNT)
}

/// With its CSRCs and its extension.
#[inline]
pub(super) fn header_end(prefix: Prefix<'_>) -> Result<usize, Reject> {
    let [first] = prefix.at(0)?;
    let end = csrcs_end(first);
    Ok(match first & HAS_EXTENSION {
        0 => end,
        _ => end + 4 + 4 * prefix.be::<2>(end + 2)? as usize,
    })
}

/// The payload type and the timestamp, which in PCM audio counts samples (RFC 3551, section 4.1).
fn time(header: &[u8]) -> Option<u64> {
    let header = Prefix::whole(header);
    let payload_type = header.be::<1>(1).ok()? & u64::from(PAYLOAD_TYPE);
    Some(payload_type << 32 | header.be::<4>(4).ok()?)
}

#[inline]
pub(super) fn read(prefix: Prefix<'_>) -> Result<Reading, Reject> {
    match *prefix.bytes {
        [first, second, ..] if first & VERSION_MASK == VERSION_2 && is_known_rtcp(second) => {
            return Err(Reject::Control);
        }
        [first, ..] if prefix.len >= HEADER_LEN && first & VERSION_MASK != VERSION_2 => {
            return Err(Reject::OtherProtocol);
        }
        _ => {}
    }
    let header = prefix.at::<HEADER_LEN>(0)?;
    let start = header_end(prefix)?;
    let padding = match header[0] & HAS_PADDING {
        0 => 0,
        _ => prefix.be::<1>(prefix.len - 1)? as usize,
    };
    let needed = start + padding;
    if needed > prefix.len {
        return Err(Reject::TooShort { needed });
    }
    Ok(Reading {
        role: match header[1] & ENDS_FRAME {
            0 => Role::Data,
            _ => Role::EndOfFrame,
        },
        session: u64::from(header[1] & PAYLOAD_TYPE) << 32 | prefix.be::<4>(8)?,
        payload: start..prefix.len - padding,
        ..Reading::new(prefix, start, prefix.be::<2>(2)?)
    })
}

pub(super) fn counts(prefix: Prefix<'_>) -> Option<Counts> {
    let ssrc = read(prefix).ok()?.session & u64::from(u32::MAX);
    let counters = [Counter::new(SEQUENCE), Counter::stepped(SESSIONS.timestamp)];
    Some(counters.map(|counter| Some(counter.of(ssrc))).into())
}

/// Gives the end of the RTP header.
pub(super) fn outline(prefix: Prefix<'_>, outline: &mut Outline) -> Option<usize> {
    let [first, second] = prefix.at(0).ok()?;
    // The padding's length is at the packet's far end.
    (first & HAS_PADDING == 0).then_some(())?;
    // The marker matters only to a short payload, unless it would turn the packet into RTCP.
    let marker = ENDS_FRAME * u8::from(!is_rtcp(second | ENDS_FRAME));
    outline.fix([
        Field::be(0, 2).bits((!u16::from(marker)).into()),
        Field::be(8, 4),
    ])?;
    (outline.major, outline.allows_any_len) = (Some(SEQUENCE), true);
    let mut end = csrcs_end(first);
    if first & HAS_EXTENSION != 0 {
        outline.fix([Field::be(end + 2, 2)])?;
        end += 4 + 4 * prefix.be::<2>(end + 2).ok()? as usize;
    }
    Some(end)
}

pub(super) fn fits(prefix: Prefix<'_>) -> Result<bool, Reject> {
    Ok(prefix.at::<1>(0)?[0] & VERSION_MASK == VERSION_2 && prefix.len >= HEADER_LEN)
}

pub(super) fn counter(prefix: Prefix<'_>) -> Result<(u64, u64), Reject> {
    Ok((prefix.be::<4>(8)?, prefix.be::<2>(2)?))
}

/// Of video, and of all else that is not audio (RFC 3551, section 5).
pub(super) const VIDEO_CLOCK: u64 = 90_000;
const TS_PACKET_LEN: usize = 188;
const TS_SYNC: u8 = 0x47;
const TS_PAYLOAD_TYPE: u8 = 33;
/// Timestamps rise as if so many packets left in a second, where nothing gives a rate.
const NOMINAL_PACKET_RATE: f64 = 1000.0;
/// As AES67 allows.
const MAX_AUDIO_LEN: usize = 1440;

/// A header of `len` bytes with a random SSRC, and its payload type.
pub(super) fn first_header(
    request: &Request<'_>,
    usual_type: Option<u8>,
    len: usize,
) -> Result<(Vec<u8>, u8), Error> {
    let kind = request.settings.content.payload_type.or(usual_type);
    let kind = kind.unwrap_or(FIRST_DYNAMIC_PAYLOAD_TYPE);
    request.refuse_if(kind > PAYLOAD_TYPE || is_rtcp(kind | ENDS_FRAME), || {
        format!("has no payload type {kind}; give a --payload-type from 0 to 63, or 96 to 127")
    })?;
    let values = [
        (Field::be(0, 1), VERSION_2.into()),
        (Field::be(1, 1), kind.into()),
        (Field::be(8, 4), fastrand::u32(..).into()),
    ];
    Ok((header_of(len, &values), kind))
}

/// The ticks since 1970 at the first packet.
pub(super) fn first_timestamp(request: &Request<'_>, clock_rate: u64) -> u64 {
    (request.settings.start.as_nanos() * u128::from(clock_rate) / 1_000_000_000) as u64
}

fn is_transport_stream(request: &Request<'_>) -> bool {
    let packets = request.settings.first_bytes.chunks(TS_PACKET_LEN);
    let is_packet =
        |packet: &[u8]| packet[0] == TS_SYNC && packet[1..].iter().any(|&b| b != TS_SYNC);
    packets.len() >= 3
        && packets.take(16).all(is_packet)
        && (request.payload_len).is_none_or(|len| len.is_multiple_of(TS_PACKET_LEN))
}

fn draft(request: &Request<'_>) -> Result<Draft, Error> {
    use Parameter::{Channels, PayloadType, SampleRate};
    let found = || is_transport_stream(request).then_some(Encoding::Mp2t);
    let encoding = request.settings.content.encoding.or_else(found);
    let sample_len = match encoding {
        Some(Encoding::L16) => Some(2),
        Some(Encoding::L24) => Some(3),
        Some(Encoding::Mp2t) | None => None,
        Some(other) => {
            return Err(request.refusal(&format!(
                "does not carry {other}; give --encoding mp2t, L16 or L24, or --format st2110-20"
            )));
        }
    };
    let parameters = [Parameter::Encoding, PayloadType, SampleRate, Channels];
    let content = request.takes(&parameters[..if sample_len.is_some() { 4 } else { 2 }])?;
    let is_ts = encoding == Some(Encoding::Mp2t);
    let (header, kind) = first_header(request, is_ts.then_some(TS_PAYLOAD_TYPE), HEADER_LEN)?;
    let (mut row_rate, mut attributes) = (None, Vec::new());
    let (unit, len, clock_rate, per_byte, media, map);
    if let Some((sample_len, encoding)) = sample_len.zip(encoding) {
        let channels = content.channels.unwrap_or(2);
        (unit, clock_rate) = (
            sample_len * channels as usize,
            content.sample_rate.unwrap_or(48_000),
        );
        request.refuse_if(clock_rate > u32::MAX.into(), || {
            format!("cannot state {clock_rate} samples a second; give a lower --sample-rate")
        })?;
        // A millisecond's worth, if that fits.
        let samples = (clock_rate as usize / 1000)
            .min(MAX_AUDIO_LEN / unit)
            .max(1);
        len = request.payload_len.unwrap_or(samples * unit);
        per_byte = Clock::new(1, unit as u64);
        let rate = *row_rate.insert((clock_rate * unit as u64) as f64 / len as f64);
        (media, map) = ("audio", format!("{encoding}/{clock_rate}/{channels}"));
        attributes.push(format!("ptime:{}", (1e6 / rate).round() / 1e3));
    } else {
        (unit, len, media, map) = match is_ts {
            true => {
                let len = request.payload_len.unwrap_or(7 * TS_PACKET_LEN);
                (TS_PACKET_LEN, len, "video", format!("MP2T/{VIDEO_CLOCK}"))
            }
            false => {
                let map = format!("octet-stream/{VIDEO_CLOCK}");
                (1, request.payload_len(1), "application", map)
            }
        };
        // The timestamp is when the packet is due to leave (RFC 2250, section 2).
        let bytes = request
            .byte_rate(len)
            .unwrap_or(NOMINAL_PACKET_RATE * len as f64);
        let in_1000_seconds = ((1000.0 * bytes) as u64).clamp(1, 1 << 62);
        clock_rate = VIDEO_CLOCK;
        per_byte = Clock::new((1000 * VIDEO_CLOCK).into(), in_1000_seconds);
    }
    attributes.insert(0, format!("rtpmap:{kind} {map}"));
    let first = request.first(0, 1)?;
    let writer = RtpWriter {
        first,
        step: request.step.unwrap_or(1),
        first_timestamp: first_timestamp(request, clock_rate),
        payload_len: len as u64,
        per_byte,
        per_packet: per_byte.every(len as u64),
    };
    Ok(Draft {
        unit,
        row_rate,
        media: Some(Media {
            kind: media,
            protocol: format!("RTP/AVP {kind}"),
            attributes,
        }),
        ..Draft::new(header, len, writer)
    })
}

/// It sets no marker, as that would say that silence was left out, or that the clock has jumped.
#[derive(Clone, Copy)]
struct RtpWriter {
    first: u64,
    step: u64,
    first_timestamp: u64,
    payload_len: u64,
    per_byte: Clock,
    per_packet: Clock,
}

impl HeaderWriter for RtpWriter {
    fn stamp(&self, headers: Headers<'_>) {
        let (own, place) = (*self, headers.first);
        let bytes = (place.row.wrapping_mul(own.payload_len)).wrapping_sub(place.shortfall);
        let mut time = own.per_byte.at(bytes);
        time.ticks = time.ticks.wrapping_add(own.first_timestamp);
        headers.each::<HEADER_LEN, _>(
            (
                own.first.wrapping_add(place.row).wrapping_mul(own.step),
                time,
            ),
            |(sequence, time)| {
                *sequence = sequence.wrapping_add(own.step);
                own.per_packet.step(time);
            },
            |header, (sequence, time), _| {
                SEQUENCE.write(header, *sequence);
                TIMESTAMP.write(header, time.ticks);
            },
        );
    }
}

pub(super) fn fields(_: Prefix<'_>) -> Option<Named> {
    Some(vec![
        ("marker", MARKER),
        ("payload_type", Field::be(1, 1).bits(PAYLOAD_TYPE.into())),
        ("sequence", SEQUENCE),
        ("timestamp", SESSIONS.timestamp),
        ("ssrc", Field::be(8, 4)),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(datagram: &[u8]) -> Result<(u64, std::ops::Range<usize>), Reject> {
        read(Prefix::whole(datagram)).map(|reading| (reading.session, reading.payload))
    }

    fn packet(first: u8, rest: &[u8]) -> Vec<u8> {
        [&[first, 33, 0, 1, 0, 0, 0, 0, 1, 2, 3, 4], rest].concat()
    }

    #[test]
    fn csrcs_extension_and_padding_are_not_payload() {
        let rest = [
            &b"csrc"[..],
            &[0xbe, 0xde, 0, 1],
            b"word",
            b"data",
            &[0, 0, 3],
        ];
        let datagram = packet(0xb1, &rest.concat());
        let (ssrc, payload) = parse(&datagram).unwrap();
        assert_eq!((ssrc, &datagram[payload]), (0x21_0102_0304, &b"data"[..]));
    }

    #[test]
    fn other_packets_are_told_apart() {
        let short = |needed| Err(Reject::TooShort { needed });
        assert_eq!(parse(&[0x80, 201, 0, 1, 1, 2, 3, 4]), Err(Reject::Control));
        assert_eq!(parse(&packet(0x47, b"data")), Err(Reject::OtherProtocol));
        assert_eq!(parse(&[]), short(12));
        assert_eq!(parse(&packet(0x82, b"csrc")), short(20));
        assert_eq!(parse(&packet(0x90, &[0, 0])), short(16));
        assert_eq!(parse(&packet(0x90, &[0, 0, 0xff, 0xff])), short(262_156));
        assert_eq!(parse(&packet(0xa0, &[9])), short(21));
    }
}
