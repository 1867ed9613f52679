//! Where one segment ends and the next begins.

use super::packet::Held;
use crate::format::SourceId;

/// Where a segment has ended. The next one may number its keys otherwise, so this is told by a packet.
#[derive(Debug, Clone)]
pub(super) struct Floor {
    pub packet: Held,
    /// That one's key, less its segment's shift.
    pub key: u64,
    pub rows_before: u64,
    /// Whether the rows from there on are lost if they do not come.
    pub is_owed: bool,
    /// Those of the segment. A new one may begin earlier.
    pub sources: Vec<SourceId>,
    /// That of the segment before, if its sources had got further.
    pub earlier: Option<Box<Floor>>,
}

impl Floor {
    /// The next segment owes every row after this packet's.
    pub(super) fn after(
        (packet, key): (Held, u64),
        sources: Vec<SourceId>,
        earlier: Option<Self>,
    ) -> Self {
        let (rows_before, is_owed) = (1_u64.wrapping_neg(), true);
        Self {
            packet,
            key,
            rows_before,
            is_owed,
            sources,
            earlier: earlier.map(Box::new),
        }
    }
}
