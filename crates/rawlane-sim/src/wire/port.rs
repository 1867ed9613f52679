//! What the port does to a frame before any flow sees it: its loopback, its MTU and its counters.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::{Wire, layout};
use crate::config::MTU;
use crate::packet;

impl Wire {
    /// Linux turns the loopback on for a second context, or for a queue that asks to hear its own.
    /// So a context counts as one user, and such a queue as another.
    pub fn set_loopback_users(&self, count: u32) {
        self.set_loopback_users_of(self.member, count);
    }

    pub(super) fn set_loopback_users_of(&self, member: u32, count: u32) {
        let share = self.member_word(member, layout::MEMBER_LOOPBACK_USERS);
        if share.load(Relaxed) != count {
            let change = count.wrapping_sub(share.swap(count, SeqCst));
            (self.memory.u32(layout::LOOPBACK_USERS)).fetch_add(change, SeqCst);
        }
    }

    /// Whether what one of the host's senders sends can reach the host's receivers.
    pub fn has_loopback(&self) -> bool {
        self.config.loopback || self.memory.u32(layout::LOOPBACK_USERS).load(SeqCst) >= 2
    }

    pub fn mtu(&self) -> usize {
        self.memory.u32(layout::MTU).load(Relaxed) as usize
    }

    /// Follows `sim0`, as far as the wire's own MTU.
    pub fn set_mtu(&self, mtu: usize) {
        (self.memory.u32(layout::MTU)).store(mtu.min(MTU) as u32, Relaxed);
    }

    /// Has the port discard the next frames that it receives, as one does whose own buffer is full.
    pub fn discard_next(&self, count: u32) {
        self.memory.u32(layout::DISCARDS_DUE).store(count, SeqCst);
    }

    /// Whether a frame from the cable gets past the port. One that does not is counted.
    pub(super) fn admits(&self, frame: &[u8]) -> bool {
        let due = self.memory.u32(layout::DISCARDS_DUE);
        let counter = if packet::exceeds_mtu(frame, self.mtu()) {
            layout::OVERSIZE
        } else if (due.fetch_update(SeqCst, Relaxed, |due| due.checked_sub(1))).is_ok() {
            layout::DISCARDS
        } else {
            return true;
        };
        self.memory.u64(counter).fetch_add(1, Relaxed);
        false
    }

    /// What `ethtool -S` shows.
    pub fn port_counters(&self) -> [(&'static str, u64); 2] {
        [
            ("rx_oversize_pkts_phy", layout::OVERSIZE),
            ("rx_discards_phy", layout::DISCARDS),
        ]
        .map(|(name, at)| (name, self.memory.u64(at).load(Relaxed)))
    }
}
