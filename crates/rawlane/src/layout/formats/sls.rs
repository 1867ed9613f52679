//! The SLS detectors' header: a frame number, a packet number, and the module's place.

use super::{Head, Reading, Unfit};

pub(super) const HEADER_LEN: usize = 48;
const MODULE_AT: usize = 32;

#[inline]
pub(super) fn read(head: Head<'_>) -> Result<Reading, Unfit> {
    let mut reading = Reading::new(head, HEADER_LEN, head.le::<8>(0)?);
    reading.mark.minor = head.le::<4>(12)?;
    for (index, number) in reading.stream[..3].iter_mut().enumerate() {
        *number = head.le::<2>(MODULE_AT + 2 * index)? as u32;
    }
    Ok(reading)
}
