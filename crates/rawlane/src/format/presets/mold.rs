//! MoldUDP64: a session, the number of the first message, a count, and messages behind their lengths.

use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Keying, Preset, Signature};
use crate::format::reading::{Prefix, Reading, Reject, Role};

pub(super) static MOLD_UDP64: Preset = Preset {
    name: "moldudp64",
    keying: Keying::Plain { max: u64::MAX },
    header_len: HEADER_LEN,
    keeps_one_header_len: true,
    read: |prefix, _| read(prefix),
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

fn read(prefix: Prefix<'_>) -> Result<Reading, Reject> {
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
        _ => reading.counters.count = count,
    }
    Ok(reading)
}

fn outline(_: Prefix<'_>, _: &Reading, outline: &mut Outline) -> Option<()> {
    (outline.major, outline.count) = (Some(Field::be(10, 8)), Some(Field::be(18, 2)));
    outline.allows_any_len = true;
    // No datagram is long enough for the count that ends a session.
    outline.holds_messages = Some(|datagram, count| datagram.len() >= least_len(count));
    outline.fix([Field::be(0, 2), Field::be(2, 8)])
}

fn fits(prefix: Prefix<'_>) -> Result<bool, Reject> {
    let name = prefix.at::<10>(0)?;
    let is_named = (name.iter()).all(|&byte| byte == 0 || (b' '..=b'~').contains(&byte));
    let mut end = HEADER_LEN;
    for _ in 0..prefix.be::<2>(18)? % END_OF_SESSION {
        let Ok(len) = prefix.be::<2>(end) else {
            let is_cut = prefix.bytes.len() < prefix.len && end < prefix.len;
            return Ok(is_cut && is_named && name[0] > b' ');
        };
        end += 2 + len as usize;
    }
    Ok(is_named && end == prefix.len)
}

fn skip_messages(mut payload: &[u8], count: u64) -> Option<&[u8]> {
    for _ in 0..count {
        let (len, rest) = payload.split_first_chunk()?;
        payload = rest.get(usize::from(u16::from_be_bytes(*len))..)?;
    }
    Some(payload)
}
