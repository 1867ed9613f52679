//! MoldUDP64: a session, the number of the first message, a count, and messages behind their lengths.

use crate::format::dialect::Dialect;
use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Keying, Preset, Signature};
use crate::format::reading::{Prefix, Reading, Reject, Role};

pub(super) static MOLD_UDP64: Preset = Preset {
    name: "moldudp64",
    keying: Keying::Plain { max: u64::MAX },
    header_len: HEADER_LEN,
    keeps_one_header_len: true,
    read,
    outline,
    signature: Signature {
        rank: 2,
        fits,
        counter: None,
    },
    skip_messages: Some(skip_messages),
    ..Preset::NONE
};

const HEADER_LEN: usize = 20;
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

fn outline(_: Prefix<'_>, _: &Reading, outline: &mut Outline) -> Option<()> {
    (outline.major, outline.count) = (Some(Field::be(10, 8)), Some(Field::be(18, 2)));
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
