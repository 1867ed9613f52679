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

/// What a stream is made of.
#[derive(Debug, Clone, Copy)]
pub(super) struct Makeup {
    pub sources: usize,
    pub legs: usize,
    pub parts: usize,
    /// In packets a source.
    pub window: usize,
    /// How many packets the memory allows to be held.
    pub most_held: usize,
}

/// Whether a source or a leg may still be on its way to the jump, with packets from before it.
fn awaits_laggard(hold: &Hold, jump: Jump, makeup: Makeup) -> bool {
    let tracks = makeup.sources * makeup.legs;
    let patience = CAPACITY.max(2 * tracks);
    let longest_lag = match jump {
        // The new count must not come so far that it seems to carry on the old one.
        Jump::Behind(by) => makeup
            .window
            .min((by as usize / 2).saturating_mul(makeup.parts)),
        _ => makeup.window,
    };
    let most = (longest_lag.saturating_mul(tracks) + patience).min(makeup.most_held);
    tracks > 1 && hold.in_a_row() < patience && hold.suspects().len() < most
}

/// Rules on `first`, the oldest suspect.
pub(super) fn rule(
    first: &Suspect,
    hold: &Hold,
    course: &dyn Course,
    makeup: Makeup,
    flow: Flow,
) -> Ruling {
    let spot = &first.packet.spot;
    let (jump, counter) = (course.jump(spot), course.counter());
    // One leg may have been read ahead of the other, which has yet to come to these keys. Taking
    // them at the window's very edge would leave that one no room.
    let is_well_ahead = || {
        let ahead = course
            .lead()
            .map_or(0, |(_, highest)| counter.distance(highest, spot.key));
        matches!(first.jump, Jump::Ahead(_)) && ahead > counter.window as i64 / 2
    };
    if makeup.legs > 1 && flow == Flow::Running && hold.suspects().len() < QUORUM && is_well_ahead()
    {
        return Ruling::Wait;
    }
    if jump == Jump::Near {
        return Ruling::Follow;
    }
    let carried_on = course.advances() - first.advances;
    if carried_on >= DISMISS_AFTER {
        return Ruling::Dismiss;
    }
    if flow == Flow::Running && awaits_laggard(hold, jump, makeup) {
        return Ruling::Wait;
    }
    let is_expected = course.needs_no_quorum(spot, jump);
    let is_one_source = || {
        hold.suspects()
            .take(CAPACITY)
            .all(|one| one.packet.spot.source == spot.source)
    };
    let quorum = match jump {
        // One source's burst must not carry off the others.
        _ if makeup.sources > 1 && is_one_source() => CAPACITY,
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

    let is_rare = 2 * followers + 1 < later.len().min(QUORUM);
    let is_new_session = jump == Jump::OtherSession && is_expected;
    let is_outvoted = carried_on > followers as u64 || (is_rare && !is_new_session);
    let most_late = if flow == Flow::Ended {
        QUORUM
    } else {
        CAPACITY
    };
    let is_just_late = (held < most_late
        && hold.suspects().all(|one| one.refusal == Refusal::Late))
        || (held <= makeup.window.min(makeup.most_held) && hold.all_fill_gaps());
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
