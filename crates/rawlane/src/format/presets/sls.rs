//! The SLS detectors' header: a frame number, a packet number, and the module's place.

use crate::error::Error;
use crate::format::counter::{Counter, Counts};
use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Frames, Keying, Named, Preset, Signature};
use crate::format::reading::{Prefix, Reading, Reject};
use crate::format::writer::{Draft, HeaderWriter, Headers, Request, Writing, header_of};

pub(super) static SLS: Preset = Preset {
    name: "sls",
    fields,
    keying: Keying::Framed { max: u64::MAX },
    header_len: HEADER_LEN,
    keeps_one_header_len: true,
    stream_parts: 3,
    read: |prefix, _| read(prefix),
    outline,
    counts,
    usual_fill: Some(0xff),
    signature: Signature {
        rank: 8,
        fits,
        counter: Some(counter),
    },
    // A detector can deal its frames out to several receivers, and read only its middle rows.
    frames: Frames {
        may_step: true,
        may_start_late: true,
        ..Frames::WHOLE
    },
    writing: Writing {
        draft,
        ..Writing::NONE
    },
    ..Preset::NONE
};

const HEADER_LEN: usize = 48;
const PACKET_AT: usize = 12;
const MODULE_AT: usize = 32;
const FRAME: Field = Field::le(0, 8);
const PACKET: Field = Field::le(PACKET_AT, 4);

fn read(prefix: Prefix<'_>) -> Result<Reading, Reject> {
    let mut reading = Reading::new(prefix, HEADER_LEN, prefix.le::<8>(0)?);
    reading.counters.minor = prefix.le::<4>(PACKET_AT)?;
    for (index, number) in reading.stream[..3].iter_mut().enumerate() {
        *number = prefix.le::<2>(MODULE_AT + 2 * index)? as u32;
    }
    Ok(reading)
}

fn counts(_: Prefix<'_>) -> Option<Counts> {
    Some([Some(Counter::stepped(Field::le(0, 8)))].into())
}

fn outline(_: Prefix<'_>, _: &Reading, outline: &mut Outline) -> Option<()> {
    (outline.major, outline.minor) = (Some(FRAME), Some(PACKET));
    outline.fix([Field::le(MODULE_AT, 6)])
}

fn fits(prefix: Prefix<'_>) -> Result<bool, Reject> {
    let [detector, version] = prefix.at(46)?;
    Ok(detector <= 15
        && (1..=3).contains(&version)
        && prefix.le::<4>(PACKET_AT)? < 1 << 16
        && prefix.le::<2>(6)? == 0)
}

fn counter(prefix: Prefix<'_>) -> Result<(u64, u64), Reject> {
    let number = prefix.le::<4>(0)? + prefix.le::<4>(PACKET_AT)?;
    Ok((prefix.le::<6>(MODULE_AT)?, number))
}

/// The module, its row and its column.
const MODULE: [Field; 3] = [
    Field::le(MODULE_AT, 2),
    Field::le(MODULE_AT + 2, 2),
    Field::le(MODULE_AT + 4, 2),
];
const JUNGFRAU: u64 = 3;
const VERSION: u64 = 2;

fn draft(request: &Request<'_>) -> Result<Draft, Error> {
    request.takes_no_content()?;
    let parts = request.span.unwrap_or(1) as usize;
    let (first, step) = (request.first(1, parts)?, request.step.unwrap_or(1));
    let kind = [(Field::le(46, 1), JUNGFRAU), (Field::le(47, 1), VERSION)];
    let header = header_of(HEADER_LEN, &kind);
    Ok(Draft {
        parts,
        may_be_short: false,
        first: Some(first),
        stream: &MODULE,
        ..Draft::new(header, request.payload_len(1), SlsWriter { first, step })
    })
}

struct SlsWriter {
    first: u64,
    step: u64,
}

impl HeaderWriter for SlsWriter {
    fn stamp(&self, headers: Headers<'_>) {
        let (first, step) = (self.first.wrapping_add(headers.first.row), self.step);
        headers.each::<HEADER_LEN, _>(
            first.wrapping_mul(step),
            |frame| *frame = frame.wrapping_add(step),
            |header, &frame, (part, _)| {
                FRAME.write(header, frame);
                PACKET.write(header, part as u64);
            },
        );
    }
}

fn fields(_: Prefix<'_>) -> Option<Named> {
    Some(vec![
        ("frame", Field::le(0, 8)),
        ("exposure", Field::le(8, 4)),
        ("packet", Field::le(PACKET_AT, 4)),
        ("timestamp", Field::le(24, 8)),
        ("module", Field::le(MODULE_AT, 2)),
        ("row", Field::le(34, 2)),
        ("column", Field::le(36, 2)),
        ("detector_type", Field::le(46, 1)),
        ("version", Field::le(47, 1)),
    ])
}
