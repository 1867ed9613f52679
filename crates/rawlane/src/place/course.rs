//! A stream's count, as the judging of jumps sees it.

use super::counter::Counter;
use super::ledger::{Ledger, Refusal};
use super::packet::{Packet, Spot};

/// How a packet relates to the count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Jump {
    Start,
    Ahead(u64),
    Behind(u64),
    OtherSession,
    /// It is within the window, perhaps only since it was held.
    Near,
}

pub(super) trait Course {
    fn counter(&self) -> Counter;

    /// The session and the highest key, once the count has started.
    fn lead(&self) -> Option<(u64, u64)>;

    /// How many packets have raised the highest key.
    fn advances(&self) -> u64;

    /// Whether silence is enough to follow this packet, as nothing more is to be waited for.
    fn needs_no_quorum(&self, spot: &Spot, jump: Jump) -> bool;

    /// Whether the packet's size speaks against its being the stream's.
    fn is_unlike(&self, packet: &Packet) -> bool;

    /// The outcome of a packet that is `by` keys behind the highest and is not placed.
    fn outcome_behind(&self, spot: &Spot, by: u64, ledger: &Ledger) -> Refusal;

    /// Whether a late packet, `by` keys behind the highest, is in a gap that a sender or the network
    /// may well be filling. A count that starts again is likelier to land in a vast one.
    fn is_in_gap(&self, spot: &Spot, by: u64, ledger: &Ledger) -> bool;

    /// Delivers what there is, and counts on from `spot`, which is to be admitted next.
    fn follow(&mut self, spot: &Spot, jump: Jump, ledger: &mut Ledger);

    fn jump(&self, spot: &Spot) -> Jump {
        match self.lead() {
            None => Jump::Start,
            Some((session, _)) if session != spot.session => Jump::OtherSession,
            Some((_, highest)) => self.counter().jump(highest, spot.key),
        }
    }

    /// A key near the highest, without its wraps.
    fn unwrapped(&self, key: u64) -> u64 {
        let highest = self.lead().map_or(key, |(_, highest)| highest);
        self.counter().unwrapped(highest, key)
    }
}
