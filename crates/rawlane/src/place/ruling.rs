//! What a jump was. If the next packets follow it, an outage or a restart; if not, a stray.

use super::Flow;
use super::course::{Course, Jump};
use super::hold::{CAPACITY, Hold, Suspect};
use super::ledger::Refusal;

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
pub(super) fn rule(
    first: &Suspect,
    hold: &Hold,
    course: &dyn Course,
    sources: usize,
    flow: Flow,
) -> Ruling {
    let spot = &first.packet.spot;
    let (jump, counter) = (course.jump(spot), course.counter());
    if jump == Jump::Near {
        return Ruling::Follow;
    }
    let carried_on = course.advances() - first.advances;
    if carried_on >= DISMISS_AFTER {
        return Ruling::Dismiss;
    }
    let is_expected = course.needs_no_quorum(spot, jump);
    let is_one_source = || {
        hold.suspects()
            .all(|one| one.packet.spot.source == spot.source)
    };
    let quorum = match jump {
        // One source's burst must not carry off the others.
        _ if sources > 1 && is_one_source() => CAPACITY,
        Jump::OtherSession if is_expected => QUORUM,
        // Half way back to the old count, before it could seem to carry that on.
        Jump::Behind(by) => (by / 2).clamp(QUORUM as u64, CAPACITY as u64) as usize,
        Jump::OtherSession => CAPACITY,
        Jump::Ahead(_) | Jump::Start | Jump::Near => QUORUM,
    };
    let held = hold.suspects().len();
    // Silence vouches for no handful of packets, unless the run is waiting for just those.
    let is_time = match flow {
        Flow::Running | Flow::Paused => held >= quorum,
        Flow::Idle => {
            held >= QUORUM
                || hold
                    .suspects()
                    .any(|one| course.needs_no_quorum(&one.packet.spot, one.jump))
        }
        Flow::Ended => true,
    };
    if !is_time {
        return Ruling::Wait;
    }

    let later = hold.suspects().take(quorum).skip(1);
    let alike = later
        .clone()
        .filter(|other| other.packet.spot.session == spot.session);
    let near = alike
        .clone()
        .filter(|other| counter.is_near(spot.key, other.packet.spot.key));
    // After a forward jump, further forward jumps are more of the same.
    let onward = alike.filter(|other| counter.is_near_or_ahead(spot.key, other.packet.spot.key));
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
    let is_unlike = held == 1 && course.is_unlike(&first.packet);
    let is_passing = jump == Jump::OtherSession && followers + 1 < QUORUM && !is_expected;
    if is_just_late && flow != Flow::Ended && !is_outvoted {
        Ruling::Wait
    } else if is_outvoted || is_just_late || is_unlike || is_passing {
        Ruling::Dismiss
    } else {
        Ruling::Follow
    }
}
