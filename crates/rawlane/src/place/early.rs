//! Packets that have overtaken their heap's first one, which alone has the items that place them.

use std::collections::VecDeque;

use super::account::{Ledger, Refusal, Warning};
use super::backlog::Backlog;
use super::packet::{Envelope, Held};
use crate::format::Layout;

const MOST_HELD: usize = 128;
/// After so many other heaps the first packet is taken for lost, as its counter may come again.
const PATIENCE: u64 = 64;

#[derive(Debug, Default)]
pub(super) struct Early {
    /// The oldest first.
    packets: VecDeque<Waiter>,
    /// The heaps that have begun while any waited.
    passed: u64,
}

#[derive(Debug)]
struct Waiter {
    held: Held,
    heap: u64,
    since: u64,
    refusal: Refusal,
}

impl Early {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    /// Holds a packet that is refused only for want of its heap's first one.
    pub(super) fn holds(
        &mut self,
        refusal: Refusal,
        (datagram, envelope): (&[u8], &Envelope),
        layout: &Layout,
        (ledger, backlog): (&mut Ledger, &mut Backlog),
    ) -> bool {
        if !matches!(refusal, Refusal::Malformed(Warning::NoItem { .. })) {
            return false;
        }
        let Some((heap, false)) = heap_of(layout, datagram, envelope) else {
            return false;
        };
        self.give_up((ledger, backlog), |early, _| {
            envelope.follows_silence() || early.packets.len() >= MOST_HELD
        });
        self.packets.push_back(Waiter {
            held: backlog.copy(datagram, envelope),
            heap,
            since: self.passed,
            refusal,
        });
        true
    }

    /// Sends back the packets that have waited for this one, which has just been read.
    #[cold]
    pub(super) fn release(
        &mut self,
        (datagram, envelope): (&[u8], &Envelope),
        layout: &Layout,
        (ledger, backlog): (&mut Ledger, &mut Backlog),
    ) {
        let Some((heap, true)) = heap_of(layout, datagram, envelope) else {
            return;
        };
        self.passed += 1;
        self.give_up((ledger, backlog), |early, oldest| {
            envelope.follows_silence() || early.passed - oldest.since > PATIENCE
        });
        let is_own = |one: &Waiter| (one.heap, one.held.envelope.ends) == (heap, envelope.ends);
        while let Some(at) = self.packets.iter().rposition(is_own) {
            backlog.push_front(self.packets.remove(at).map(|one| one.held).into_iter());
        }
    }

    /// No first packet is to come for any of them.
    pub(super) fn end(&mut self, ledger: &mut Ledger, backlog: &mut Backlog) {
        self.give_up((ledger, backlog), |_, _| true);
    }

    fn give_up(
        &mut self,
        (ledger, backlog): (&mut Ledger, &mut Backlog),
        is_over: impl Fn(&Self, &Waiter) -> bool,
    ) {
        while (self.packets.front()).is_some_and(|oldest| is_over(self, oldest))
            && let Some(Waiter { held, refusal, .. }) = self.packets.pop_front()
        {
            ledger.refuse_whole(refusal, &held.bytes, &held.envelope);
            backlog.recycle(held.bytes);
        }
    }
}

/// A packet's heap, and whether it is the first one of that.
fn heap_of(layout: &Layout, datagram: &[u8], envelope: &Envelope) -> Option<(u64, bool)> {
    let (reading, _) = layout.own_items(envelope.prefix(datagram))?;
    Some((reading.counters.major, reading.counters.minor == 0))
}
