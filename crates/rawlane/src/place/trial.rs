//! Learning that the clock has cut short goes on beside the stream. Its packets are kept, and are
//! learned from again as more come. Where that gives another shape, a segment corrects the first.

use super::packet::Held;

/// How many packets show the payloads' size.
pub(super) const SAMPLE: u64 = 64;
/// How often a packet that does not fit has all learned again. Others do so as their number doubles.
const MOST_SURPRISES: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Trial {
    pub packets: Vec<Held>,
    /// How many the first shape was learned from.
    first_len: usize,
    surprises: usize,
    /// Whether a gap between frames may yet turn out to be their step.
    pub may_yet_step: bool,
}

impl Trial {
    pub(super) fn note_start(&mut self, packets: usize) {
        self.first_len = self.first_len.max(packets);
    }

    /// Keeps a packet, and tells whether to learn again.
    pub(super) fn add(&mut self, packet: Held, fits: bool) -> bool {
        self.packets.push(packet);
        let len = self.packets.len();
        self.surprises += usize::from(!fits);
        let is_surprise = !fits && self.surprises <= MOST_SURPRISES;
        len > self.first_len && (len as u64 <= SAMPLE || len.is_power_of_two() || is_surprise)
    }
}
