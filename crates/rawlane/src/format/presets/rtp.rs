//! RTP (RFC 3550, section 5.1).

use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Keying, Preset, Sessions, Signature, Writer};
use crate::format::reading::{Prefix, Reading, Reject, Role};
use crate::format::spacing::Places;

pub(super) static RTP: Preset = Preset {
    name: "rtp",
    keying: Keying::Plain { max: 0xffff },
    header_len: HEADER_LEN,
    keeps_one_header_len: true,
    read: |prefix, _| read(prefix),
    outline: |prefix, _, all| outline(prefix, all).map(drop),
    signature: Signature {
        rank: 10,
        fits,
        counter: Some(counter),
    },
    sessions: Some(SESSIONS),
    places: Some(Places::Ticks(time)),
    writer: Some(Writer {
        key: SEQUENCE,
        header,
    }),
    ..Preset::NONE
};

/// A session is the SSRC, with the payload type above it. FEC may count for itself under the
/// same SSRC (RFC 5109, section 14.1), while tones and comfort noise share the count (RFC 4733).
/// RIST resends packets under the stream's SSRC with the lowest bit set.
pub(super) const SESSIONS: Sessions = Sessions {
    resent_as: |session| session | 1,
    kind_bits: (PAYLOAD_TYPE as u64) << 32,
    timestamp: Field::be(4, 4),
};

const HEADER_LEN: usize = 12;
const SEQUENCE: Field = Field::be(2, 2);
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
        [first, second, ..] if first & VERSION_MASK == VERSION_2 && is_rtcp(second) => {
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

/// With timestamp 0 and a random SSRC.
fn header() -> Vec<u8> {
    let mut header = vec![VERSION_2, FIRST_DYNAMIC_PAYLOAD_TYPE, 0, 0, 0, 0, 0, 0];
    header.extend(fastrand::u32(..).to_be_bytes());
    header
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
