//! MoldUDP64: a session, the number of the first message, a count, and messages behind their lengths.

use crate::error::Error;
use crate::format::counter::{Counter, Counts};
use crate::format::dialect::Dialect;
use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Keying, Named, Preset, Signature};
use crate::format::reading::{Prefix, Reading, Reject, Role};
use crate::format::writer::{Control, Draft, HeaderWriter, Headers, Place, Request, Writing};

pub(super) static MOLD_UDP64: Preset = Preset {
    name: "moldudp64",
    fields,
    keying: Keying::Plain { max: u64::MAX },
    header_len: HEADER_LEN,
    keeps_one_header_len: true,
    read,
    outline,
    counts,
    signature: Signature {
        rank: 2,
        fits,
        counter: None,
    },
    skip_messages: Some(skip_messages),
    first_message: Some(1),
    writing: Writing {
        draft,
        record_len: Some(|prefix| {
            let end = messages_end(prefix.bytes, COUNT.require(prefix)? % END_OF_SESSION);
            end.map_err(|at| Reject::TooShort { needed: at + 2 })
        }),
        ..Writing::NONE
    },
    ..Preset::NONE
};

const HEADER_LEN: usize = 20;
const NUMBER: Field = Field::be(10, 8);
const COUNT: Field = Field::be(18, 2);
const END_OF_SESSION: u64 = 0xffff;

/// Each message has its length at least. A count past that would hide the next packets.
fn least_len(count: u64) -> usize {
    HEADER_LEN + 2 * count as usize
}

/// Where so many messages end, or else the start of the first whose length is not in `datagram`.
#[inline]
fn messages_end(datagram: &[u8], count: u64) -> Result<usize, usize> {
    (0..count).try_fold(HEADER_LEN, |at, _| {
        let len = datagram.get(at..).and_then(<[u8]>::first_chunk).ok_or(at)?;
        Ok(at + 2 + usize::from(u16::from_be_bytes(*len)))
    })
}

fn read(prefix: Prefix<'_>, dialect: &Dialect) -> Result<Reading, Reject> {
    let count = prefix.be::<2>(18)?;
    let mut reading = Reading::new(prefix, HEADER_LEN, prefix.be::<8>(10)?);
    // Names that differ only in their last eight characters stay apart, and others nearly always.
    let start = prefix.be::<2>(0)?.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    reading.session = prefix.be::<8>(2)? ^ start;
    match count {
        0 | END_OF_SESSION => reading.role = Role::Heartbeat,
        // A request for messages.
        _ if prefix.len == HEADER_LEN => return Err(Reject::Control),
        _ if prefix.len < least_len(count) => {
            let needed = least_len(count);
            return Err(Reject::TooShort { needed });
        }
        _ => {
            let around = dialect.trailer_len;
            match messages_end(prefix.bytes, count) {
                Ok(end) if end + around == prefix.len => {}
                // A capture has cut it short.
                Err(at) if at + 2 <= prefix.len => {}
                Ok(end) => {
                    return Err(Reject::WrongLength {
                        stated: end + around,
                    });
                }
                Err(at) => return Err(Reject::TooShort { needed: at + 2 }),
            }
            reading.counters.count = count;
        }
    }
    Ok(reading)
}

/// Whether just so many messages fill the datagram. Counting them takes one branch for each.
fn holds_messages(datagram: &[u8], count: u64) -> bool {
    let (mut at, mut found) = (HEADER_LEN, 0);
    let Some(last) = datagram.len().checked_sub(1) else {
        return false;
    };
    while at < last {
        at += 2 + usize::from(u16::from_be_bytes([datagram[at], datagram[at + 1]]));
        found += 1;
    }
    (at, found) == (datagram.len(), count)
}

fn counts(prefix: Prefix<'_>) -> Option<Counts> {
    let count = prefix.be::<2>(18).ok()?;
    let number = Counter {
        len: count,
        ..Counter::new(Field::be(10, 8)).of(prefix.be::<8>(2).ok()?)
    };
    Some(Counts {
        is_end: count == END_OF_SESSION,
        ..[Some(number)].into()
    })
}

fn outline(_: Prefix<'_>, _: &Reading, outline: &mut Outline) -> Option<()> {
    (outline.major, outline.count) = (Some(NUMBER), Some(COUNT));
    outline.allows_any_len = true;
    // No datagram is long enough for the count that ends a session.
    outline.holds_messages = Some(holds_messages);
    outline.fix([Field::be(0, 2), Field::be(2, 8)])
}

fn fits(prefix: Prefix<'_>) -> Result<bool, Reject> {
    let name = prefix.at::<10>(0)?;
    let is_named = (name.iter()).all(|&byte| byte == 0 || (b' '..=b'~').contains(&byte));
    Ok(is_named
        && match messages_end(prefix.bytes, prefix.be::<2>(18)? % END_OF_SESSION) {
            Ok(end) => end == prefix.len,
            Err(at) => prefix.bytes.len() < prefix.len && at < prefix.len && name[0] > b' ',
        })
}

fn skip_messages(mut payload: &[u8], count: u64) -> Option<&[u8]> {
    for _ in 0..count {
        let (len, rest) = payload.split_first_chunk()?;
        payload = rest.get(usize::from(u16::from_be_bytes(*len))..)?;
    }
    Some(payload)
}

/// The session is named after the second in which it starts.
fn draft(request: &Request<'_>) -> Result<Draft, Error> {
    request.takes_no_content()?;
    request.refuse_if(
        request.header_len.is_some_and(|len| len != HEADER_LEN),
        || format!("has a header of {HEADER_LEN} bytes; leave out --header-len"),
    )?;
    let mut header = format!("{:010}", request.settings.start.as_secs()).into_bytes();
    header.resize(HEADER_LEN, 0);
    let first = request.first(1, 1)?;
    Ok(Draft {
        pack_messages: Some(pack_messages),
        first: Some(first),
        controls: &[Control::Description, Control::Heartbeat, Control::End],
        control_len: HEADER_LEN,
        ..Draft::new(header, request.payload_len(1), MoldWriter { first })
    })
}

/// A message that is longer than `most` goes alone.
fn pack_messages(bytes: &[u8], most: usize) -> (usize, u64) {
    let (mut end, mut count) = (0, 0);
    let limit = most.min(bytes.len());
    while let Some(len) = bytes.get(end..).and_then(<[u8]>::first_chunk) {
        let next = end + 2 + usize::from(u16::from_be_bytes(*len));
        if next > limit {
            return match count == 0 && next <= bytes.len() {
                true => (next, 1),
                false => (end, count),
            };
        }
        (end, count) = (next, count + 1);
    }
    (end, count)
}

struct MoldWriter {
    first: u64,
}

impl HeaderWriter for MoldWriter {
    fn stamp(&self, headers: Headers<'_>) {
        let (first, count) = (self.first.wrapping_add(headers.first.row), headers.rows);
        headers.each::<HEADER_LEN, _>(
            first,
            |number| *number = number.wrapping_add(count),
            |header, &number, _| {
                NUMBER.write(header, number);
                COUNT.write(header, count);
            },
        );
    }

    /// A heartbeat before the first packet lets a receiver see if that is lost.
    fn control(&self, kind: Control, _: Place, packet: &mut [u8]) -> usize {
        COUNT.write(
            packet,
            if kind == Control::End {
                END_OF_SESSION
            } else {
                0
            },
        );
        HEADER_LEN
    }
}

/// The session's ten characters are too many for one number.
fn fields(_: Prefix<'_>) -> Option<Named> {
    Some(vec![
        ("session_high", Field::be(0, 2)),
        ("session_low", Field::be(2, 8)),
        ("sequence", Field::be(10, 8)),
        ("count", Field::be(18, 2)),
    ])
}
