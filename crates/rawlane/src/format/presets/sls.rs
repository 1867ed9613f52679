//! The SLS detectors' header: a frame number, a packet number, and the module's place.

use crate::format::field::Field;
use crate::format::outline::Outline;
use crate::format::preset::{Frames, Keying, Preset, Signature};
use crate::format::reading::{Prefix, Reading, Reject};

pub(super) static SLS: Preset = Preset {
    name: "sls",
    keying: Keying::Framed { max: u64::MAX },
    header_len: HEADER_LEN,
    keeps_one_header_len: true,
    stream_parts: 3,
    read: |prefix, _| read(prefix),
    outline,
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
    ..Preset::NONE
};

const HEADER_LEN: usize = 48;
const PACKET_AT: usize = 12;
const MODULE_AT: usize = 32;

fn read(prefix: Prefix<'_>) -> Result<Reading, Reject> {
    let mut reading = Reading::new(prefix, HEADER_LEN, prefix.le::<8>(0)?);
    reading.counters.minor = prefix.le::<4>(PACKET_AT)?;
    for (index, number) in reading.stream[..3].iter_mut().enumerate() {
        *number = prefix.le::<2>(MODULE_AT + 2 * index)? as u32;
    }
    Ok(reading)
}

fn outline(_: Prefix<'_>, _: &Reading, outline: &mut Outline) -> Option<()> {
    (outline.major, outline.minor) = (Some(Field::le(0, 8)), Some(Field::le(PACKET_AT, 4)));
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
