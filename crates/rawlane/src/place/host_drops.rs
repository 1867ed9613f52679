//! The packets that this host has dropped, which show how long an outage of its own making was.

/// Reading them may wait for a card's firmware, so they are asked for only when a jump is certain.
#[derive(Debug, Clone, Copy, Default)]
pub(in crate::place) struct HostDrops {
    pub are_counted: bool,
    pub are_wanted: bool,
    /// The answer, until it is used.
    pub count: Option<u64>,
    /// The drops and the lost keys at the last jump for which they were read.
    before: (u64, u64),
}

impl HostDrops {
    /// Whether a decision has to wait for them.
    pub(in crate::place) fn ask(&mut self) -> bool {
        self.are_wanted = self.are_counted;
        self.are_wanted
    }

    pub(in crate::place) fn are_known(&self) -> bool {
        self.count.is_some()
    }

    /// What the present jump may have lost: all new drops, or those that the keys `lost` leave over.
    pub(in crate::place) fn take(&mut self, lost: u64) -> Option<[u64; 2]> {
        self.are_wanted = false;
        let count = self.count.take()?;
        let (dropped, lost_then) = std::mem::replace(&mut self.before, (count, lost));
        let new = count.saturating_sub(dropped);
        Some([new, new.saturating_sub(lost - lost_then)])
    }
}
