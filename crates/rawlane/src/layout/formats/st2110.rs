//! ST 2110-20: RTP, the high half of the counter, and six bytes for each piece of a video line
//! (RFC 4175, section 4).

use super::{Head, Reading, Unfit, rtp};

const LINE_HEADER_LEN: usize = 6;
/// In a line header's offset: another header follows.
const CONTINUES: u64 = 0x8000;

#[inline]
pub(super) fn read(head: Head<'_>) -> Result<Reading, Unfit> {
    let mut reading = rtp::read(head)?;
    reading.mark.major |= head.be::<2>(reading.payload.start)? << 16;
    reading.payload.start += 2;
    loop {
        let offset = head.be::<2>(reading.payload.start + 4)?;
        reading.payload.start += LINE_HEADER_LEN;
        if offset & CONTINUES == 0 {
            return Ok(reading);
        }
    }
}
