//! A stream's count, as the judging of jumps sees it.

use crate::place::account::{Ledger, Refusal};
use crate::place::key::{Counter, Jump};
use crate::place::packet::{Packet, PacketId};

pub(in crate::place) trait Sequence {
    fn counter(&self) -> Counter;

    /// The session and the highest key.
    fn lead(&self) -> (u64, u64);

    /// How many packets have raised the highest key.
    fn advances(&self) -> u64;

    /// Whether silence is enough to follow this packet, as nothing more is to be waited for.
    fn needs_no_quorum(&self, id: &PacketId, jump: Jump) -> bool;

    /// Whether the packet's size speaks against its being the stream's.
    fn is_unlike(&self, packet: &Packet) -> bool;

    /// The outcome of a packet that is `by` keys behind the highest and is not placed.
    fn outcome_behind(&self, id: &PacketId, by: u64, ledger: &Ledger) -> Refusal;

    /// Whether a late packet, `by` keys behind the highest, is in a gap that a sender or the network
    /// may well be filling. A count that starts again is likelier to land in a vast one.
    fn is_in_gap(&self, id: &PacketId, by: u64, ledger: &Ledger) -> bool;

    /// Delivers what there is, and counts on from `id`, which is to be admitted next.
    fn follow(&mut self, id: &PacketId, jump: Jump, ledger: &mut Ledger);

    fn jump(&self, id: &PacketId) -> Jump {
        match self.lead() {
            (session, _) if session != id.session => Jump::OtherSession,
            (_, highest) => self.counter().jump(highest, id.key),
        }
    }

    /// A key near the highest, without its wraps.
    fn unwrapped(&self, key: u64) -> u64 {
        self.counter().unwrapped(self.lead().1, key)
    }
}
