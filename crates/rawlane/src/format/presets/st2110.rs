//! ST 2110-20: RTP, the high half of the counter, and six bytes for each piece of a video line
//! (RFC 4175, section 4).

use super::rtp;
use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Keying, Preset, Signature};
use crate::format::reading::{Prefix, Reading, Reject};

pub(super) static ST2110_20: Preset = Preset {
    name: "st2110-20",
    keying: Keying::Halves,
    header_len: 20,
    read: |prefix, _| read(prefix),
    outline,
    signature: Signature {
        rank: 9,
        fits,
        counter: Some(rtp::counter),
    },
    sessions: Some(rtp::SESSIONS),
    ..Preset::NONE
};

const HIGH_HALF_LEN: usize = 2;
const LINE_HEADER_LEN: usize = 6;
/// In a line header: another one follows.
const CONTINUES: Field = Field::be(4, 2).bits(0x8000);

/// Where the line headers that begin at `start` end.
fn line_headers_end(prefix: Prefix<'_>, mut start: usize) -> Result<usize, Reject> {
    while CONTINUES.after(start).require(prefix)? != 0 {
        start += LINE_HEADER_LEN;
    }
    Ok(start + LINE_HEADER_LEN)
}

fn read(prefix: Prefix<'_>) -> Result<Reading, Reject> {
    let mut reading = rtp::read(prefix)?;
    reading.counters.major |= prefix.be::<2>(reading.payload.start)? << 16;
    reading.payload.start = line_headers_end(prefix, reading.payload.start + HIGH_HALF_LEN)?;
    Ok(reading)
}

fn outline(prefix: Prefix<'_>, reading: &Reading, outline: &mut Outline) -> Option<()> {
    let start = rtp::outline(prefix, outline)?;
    outline.fix([Field::be(start, HIGH_HALF_LEN)])?;
    let lines = (start + HIGH_HALF_LEN..reading.payload.start).step_by(LINE_HEADER_LEN);
    outline.fix(lines.map(|line| CONTINUES.after(line)))
}

/// RTP whose payload is as long as its line headers say.
fn fits(prefix: Prefix<'_>) -> Result<bool, Reject> {
    let payload = rtp::read(prefix)?.payload;
    let start = payload.start + HIGH_HALF_LEN;
    let end = line_headers_end(prefix, start)?;
    let lens = (start..end).step_by(LINE_HEADER_LEN);
    let stated = lens.map(|at| prefix.be::<2>(at)).sum::<Result<u64, _>>()?;
    Ok(end + stated as usize == payload.end)
}
