//! ST 2110-20: RTP, the high half of the counter, and six bytes for each piece of a video line
//! (RFC 4175, section 4).

mod raster;
mod seam;
mod write;

use std::ops::Range;

pub(in crate::format) use self::seam::Seam;
use super::rtp;
use crate::format::counter::Counts;
use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Keying, Named, Preset, Signature};
use crate::format::reading::{Prefix, Reading, Reject, Role};
use crate::format::spacing::Places;
use crate::format::writer::Writing;

pub(super) static ST2110_20: Preset = Preset {
    name: "st2110-20",
    fields,
    keying: Keying::Halves,
    header_len: 20,
    read: |prefix, _| read(prefix),
    learn: Some(raster::learn),
    outline,
    counts,
    signature: Signature {
        rank: 9,
        fits,
        counter: Some(rtp::counter),
    },
    sessions: Some(rtp::SESSIONS),
    resent_mark: Some(rtp::RESENT_MARK),
    places: Some(Places::Spots(raster::spot)),
    writing: Writing {
        draft: write::draft,
        record_len: Some(|prefix| {
            let lines = rtp::header_end(prefix)? + HIGH_HALF_LEN;
            stated_end(prefix, lines..line_headers_end(prefix, lines)?)
        }),
        ..Writing::NONE
    },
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

/// Where the pixels end that these line headers announce.
fn stated_end(prefix: Prefix<'_>, lines: Range<usize>) -> Result<usize, Reject> {
    let lens = (lines.clone().step_by(LINE_HEADER_LEN)).map(|at| prefix.be::<2>(at));
    Ok(lines.end + lens.sum::<Result<u64, _>>()? as usize)
}

fn read(prefix: Prefix<'_>) -> Result<Reading, Reject> {
    let mut reading = rtp::read(prefix)?;
    reading.counters.major |= prefix.be::<2>(reading.payload.start)? << 16;
    let lines = reading.payload.start + HIGH_HALF_LEN;
    reading.payload.start = line_headers_end(prefix, lines)?;
    // Only the last packet of a frame or field may be padded (ST 2110-20, section 6.3).
    if reading.role == Role::EndOfFrame {
        let stated = stated_end(prefix, lines..reading.payload.start)?;
        reading.payload.end = reading.payload.end.min(stated);
    }
    Ok(reading)
}

fn counts(prefix: Prefix<'_>) -> Option<Counts> {
    let mut counts = rtp::counts(prefix)?;
    let high_half = Field::be(rtp::header_end(prefix).ok()?, HIGH_HALF_LEN);
    counts.counters[0] = counts.counters[0].map(|low| low.within(high_half, Some(1 << 16)));
    Some(counts)
}

fn outline(prefix: Prefix<'_>, reading: &Reading, outline: &mut Outline) -> Option<()> {
    let start = rtp::outline(prefix, outline)?;
    (reading.role == Role::Data).then_some(())?;
    outline.fix([rtp::MARKER, Field::be(start, HIGH_HALF_LEN)])?;
    let lines = (start + HIGH_HALF_LEN..reading.payload.start).step_by(LINE_HEADER_LEN);
    outline.fix(lines.map(|line| CONTINUES.after(line)))
}

/// RTP whose payload is as long as its line headers say.
fn fits(prefix: Prefix<'_>) -> Result<bool, Reject> {
    let payload = rtp::read(prefix)?.payload;
    let start = payload.start + HIGH_HALF_LEN;
    let end = line_headers_end(prefix, start)?;
    Ok(stated_end(prefix, start..end)? == payload.end && !is_ancillary(prefix.at(start)?))
}

/// ST 2110-40 has a length there too, then a count of packets, two bits for the field, and zeros
/// (RFC 8331, section 2.1). As video, that is the start of every 64th line at most.
fn is_ancillary([high, low, count, field, rest @ ..]: [u8; LINE_HEADER_LEN]) -> bool {
    let len = u16::from_be_bytes([high, low]);
    field & 0x3f == 0 && rest == [0; 2] && len.is_multiple_of(4) && (count == 0) == (len == 0)
}

/// Those of a line are the first line's.
fn fields(prefix: Prefix<'_>) -> Option<Named> {
    let start = rtp::header_end(prefix).ok()?;
    let own = [
        ("sequence_high", Field::be(0, 2)),
        ("length", Field::be(2, 2)),
        ("field", Field::be(4, 2).bits(0x8000)),
        ("line", Field::be(4, 2).bits(0x7fff)),
        ("offset", Field::be(6, 2).bits(0x7fff)),
    ];
    Some(
        [
            rtp::fields(prefix)?,
            own.map(|(name, field)| (name, field.after(start))).into(),
        ]
        .concat(),
    )
}
