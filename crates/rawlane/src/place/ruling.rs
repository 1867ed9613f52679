//! What a jump was. If the next packets follow it, an outage or a restart; if not, a stray.

use super::Flow;
use super::hold::{CAPACITY, Hold, Suspect};
use super::ledger::Refusal;
use super::window::{Jump, Window};

/// How many packets confirm a forward jump. Any other takes up to the hold's capacity, as bursts of
/// old duplicates and of other senders' packets are common, and following one would spoil the data.
const QUORUM: usize = 16;
/// How often the old count must go on before a jump is dismissed. Fewer could be reordering.
const DISMISS_AFTER: u64 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ruling {
    Wait,
    Dismiss,
    Follow,
}

/// Rules on `first`, the oldest suspect.
pub(super) fn rule(first: &Suspect, hold: &Hold, window: &Window, flow: Flow) -> Ruling {
    let (jump, counter) = (window.jump(&first.packet), window.counter);
    if jump == Jump::Near {
        return Ruling::Follow;
    }
    let carried_on = window.advances() - first.advances;
    if carried_on >= DISMISS_AFTER || window.is_foreign(first.packet.source) {
        return Ruling::Dismiss;
    }
    let quorum = match jump {
        // Half way back to the old count, before it could seem to carry that on.
        Jump::Behind(by) => (by / 2).clamp(QUORUM as u64, CAPACITY as u64) as usize,
        Jump::OtherSource => CAPACITY,
        Jump::Ahead(_) | Jump::Start | Jump::Near => QUORUM,
    };
    let held = hold.suspects().len();
    // Silence vouches for no handful of packets, unless the run is waiting for just those.
    let is_time = match flow {
        Flow::Running | Flow::Paused => held >= quorum,
        Flow::Idle => held >= QUORUM || hold.suspects().any(|one| window.would_complete(one.jump)),
        Flow::Ended => true,
    };
    if !is_time {
        return Ruling::Wait;
    }

    let later = hold.suspects().take(quorum).skip(1);
    let alike = later
        .clone()
        .filter(|other| other.packet.source == first.packet.source);
    let near = alike
        .clone()
        .filter(|other| counter.is_near(first.packet.key, other.packet.key));
    // After a forward jump, further forward jumps are more of the same.
    let onward = alike.filter(|other| counter.is_near_or_ahead(first.packet.key, other.packet.key));
    let goes_on = matches!(jump, Jump::Ahead(_)) && onward.count() == later.len();
    let followers = if goes_on {
        later.len()
    } else {
        near.take(QUORUM).count()
    };

    let is_outvoted = carried_on > followers as u64 || 2 * followers + 1 < later.len().min(QUORUM);
    let most_late = if flow == Flow::Ended {
        QUORUM
    } else {
        CAPACITY
    };
    let is_just_late = held < most_late && hold.suspects().all(|one| one.refusal == Refusal::Late);
    let is_unlike = held == 1
        && window.payloads.uniform
        && first.packet.payload.len() != window.payloads.slot_len;
    let is_passing = jump == Jump::OtherSource && followers + 1 < QUORUM;
    if is_just_late && flow != Flow::Ended && !is_outvoted {
        Ruling::Wait
    } else if is_outvoted || is_just_late || is_unlike || is_passing {
        Ruling::Dismiss
    } else {
        Ruling::Follow
    }
}
