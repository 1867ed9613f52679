//! What a survey has found of a stream's sources, besides which of them get a column.

use super::packet::Held;
use crate::format::SourceId;

/// A source with fewer packets is a few strays.
pub(super) const FEWEST_PACKETS: usize = 4;
/// A source has no more packets in one turn.
const LONGEST_BURST: usize = 256;

/// A source whose first row is no further from the stream's has lost those before it. One that begins
/// later has joined.
pub(super) fn most_lost_at_start(has_frames: bool) -> u64 {
    if has_frames { 1 } else { 3 }
}

#[derive(Debug, Default)]
pub(super) struct Roster {
    /// In order: sources that do not count along with the others. Those at another rate never will.
    pub odd: Vec<SourceId>,
    pub at_other_rates: Vec<SourceId>,
    /// A packet of the lowest row, and the lowest of each source that may begin later. Such a source
    /// has lost the rows between if it owes them.
    pub earliest: Option<Held>,
    pub beginnings: Vec<(Held, bool)>,
    /// The count's advances when a stranger was last refused at once, and how many have been since then.
    barred: (u64, usize),
}

impl Roster {
    /// A source on a count of its own may take over once the stream has fallen silent beside it.
    pub(super) fn note_barred(&mut self, advances: u64) {
        let before = self.barred.1 * usize::from(self.barred.0 == advances);
        self.barred = (advances, before + 1);
        if before == LONGEST_BURST && advances > 0 {
            self.odd.clone_from(&self.at_other_rates);
        }
    }

    /// Whether a source may get a column, by a packet that `is_near` the stream's count or not.
    pub(super) fn admits(&self, id: &SourceId, is_near: bool) -> bool {
        let barred = match is_near {
            true => &self.at_other_rates,
            false => &self.odd,
        };
        barred.binary_search(id).is_err()
    }
}
