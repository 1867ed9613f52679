//! RTP (RFC 3550, section 5.1).

use super::{Head, Reading, Unfit};
use crate::layout::{Field, Role};

pub(in crate::layout) const HEADER_LEN: usize = 12;
pub(in crate::layout) const SEQUENCE: Field = Field::big_endian(2, 2);

const VERSION_MASK: u8 = 0xc0;
const VERSION_2: u8 = 0x80;
const HAS_PADDING: u8 = 0x20;
const HAS_EXTENSION: u8 = 0x10;
const CSRC_COUNT: u8 = 0x0f;
const ENDS_FRAME: u8 = 0x80;
const FIRST_DYNAMIC_PAYLOAD_TYPE: u8 = 96;

/// RTCP may share the port, and is told apart by its second byte (RFC 5761, section 4).
#[inline(always)]
fn is_rtcp(second_byte: u8) -> bool {
    (192..=223).contains(&second_byte)
}

#[inline(always)]
fn ssrc(header: &[u8; HEADER_LEN]) -> u32 {
    u32::from_be_bytes([header[8], header[9], header[10], header[11]])
}

/// Whether this is data of `session` whose payload is all that follows the fixed header.
#[inline(always)]
pub(in crate::layout) fn is_plain(header: &[u8], session: u64) -> bool {
    header.first_chunk().is_some_and(|header| {
        header[0] == VERSION_2 && !is_rtcp(header[1]) && ssrc(header) == session as u32
    })
}

#[inline]
pub(super) fn read(head: Head<'_>) -> Result<Reading, Unfit> {
    match *head.bytes {
        [first, second, ..] if first & VERSION_MASK == VERSION_2 && is_rtcp(second) => {
            return Err(Unfit::Control);
        }
        [first, ..] if head.len >= HEADER_LEN && first & VERSION_MASK != VERSION_2 => {
            return Err(Unfit::OtherProtocol);
        }
        _ => {}
    }
    let header = head.at::<HEADER_LEN>(0)?;
    let mut start = HEADER_LEN + 4 * usize::from(header[0] & CSRC_COUNT);
    if header[0] & HAS_EXTENSION != 0 {
        start += 4 + 4 * head.be::<2>(start + 2)? as usize;
    }
    let padding = match header[0] & HAS_PADDING {
        0 => 0,
        _ => head.be::<1>(head.len - 1)? as usize,
    };
    let needed = start + padding;
    if needed > head.len {
        return Err(Unfit::TooShort { needed });
    }
    Ok(Reading {
        role: match header[1] & ENDS_FRAME {
            0 => Role::Data,
            _ => Role::EndOfFrame,
        },
        session: ssrc(&header).into(),
        payload: start..head.len - padding,
        ..Reading::new(head, start, head.be::<2>(2)?)
    })
}

/// A sender's header, with sequence number and timestamp 0.
pub(in crate::layout) fn header(ssrc: u32) -> [u8; HEADER_LEN] {
    let mut header = [0; HEADER_LEN];
    header[0] = VERSION_2;
    header[1] = FIRST_DYNAMIC_PAYLOAD_TYPE;
    header[8..].copy_from_slice(&ssrc.to_be_bytes());
    header
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(datagram: &[u8]) -> Result<(u64, std::ops::Range<usize>), Unfit> {
        read(Head::whole(datagram)).map(|reading| (reading.session, reading.payload))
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
        assert_eq!((ssrc, &datagram[payload]), (0x01020304, &b"data"[..]));
        assert!(!is_plain(&datagram, ssrc));
        assert!(is_plain(&packet(0x80, b"data"), ssrc));
        assert!(!is_plain(&packet(0x80, b"data"), ssrc + 1));
    }

    #[test]
    fn other_packets_are_told_apart() {
        let short = |needed| Err(Unfit::TooShort { needed });
        assert_eq!(parse(&[0x80, 201, 0, 1, 1, 2, 3, 4]), Err(Unfit::Control));
        assert_eq!(parse(&packet(0x47, b"data")), Err(Unfit::OtherProtocol));
        assert_eq!(parse(&[]), short(12));
        assert_eq!(parse(&packet(0x82, b"csrc")), short(20));
        assert_eq!(parse(&packet(0x90, &[0, 0])), short(16));
        assert_eq!(parse(&packet(0x90, &[0, 0, 0xff, 0xff])), short(262_156));
        assert_eq!(parse(&packet(0xa0, &[9])), short(21));
    }
}
