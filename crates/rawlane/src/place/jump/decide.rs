//! What a jump was. If the next packets follow it, an outage or a restart; if not, a stray.

use super::pending::{Pending, QUORUM, Suspect};
use crate::place::account::Refusal;
use crate::place::backlog::USUAL_HELD;
use crate::place::key::Jump;
use crate::place::order::Sequence;
use crate::place::packet::Flow;

/// How often the old count must go on before a jump is dismissed. Fewer could be reordering.
const DISMISS_AFTER: u64 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::place) enum Decision {
    Wait,
    Dismiss,
    Follow,
}

/// What a stream is made of.
#[derive(Debug, Clone, Copy)]
pub(in crate::place) struct StreamShape {
    pub sources: usize,
    pub legs: usize,
    pub parts: usize,
    /// In packets a source.
    pub window: usize,
    /// How many packets the memory allows to be held.
    pub most_held: usize,
    /// Whether the jump is to a session that has gone on beside the stream.
    pub is_second_sender: bool,
    /// How many packets are enough once they have waited as long as the user allows.
    pub quorum_when_due: usize,
}

/// Whether a source or a leg may still be on its way to the jump, with packets from before it.
fn awaits_laggard(pending: &Pending, jump: Jump, shape: StreamShape) -> bool {
    let tracks = shape.sources * shape.legs;
    let patience = USUAL_HELD.max(2 * tracks);
    let longest_lag = match jump {
        // The new count must not come so far that it seems to carry on the old one.
        Jump::Behind(by) => shape
            .window
            .min((by as usize / 2).saturating_mul(shape.parts)),
        _ => shape.window,
    };
    let most = (longest_lag.saturating_mul(tracks) + patience).min(shape.most_held);
    tracks > 1
        && pending.has_laggards()
        && pending.in_a_row() < patience
        && pending.suspects().len() < most
}

/// By how many sources those that have left the count outnumber those that go on with it.
fn margin(pending: &Pending) -> isize {
    let votes = pending.votes().flatten();
    votes.map(|has_left| if has_left { 1 } else { -1 }).sum()
}

/// Decides on `first`, the oldest suspect.
pub(in crate::place) fn decide(
    first: &Suspect,
    pending: &Pending,
    sequence: &dyn Sequence,
    shape: StreamShape,
    flow: Flow,
) -> Decision {
    let id = &first.packet.id;
    let (jump, counter) = (sequence.jump(id), sequence.counter());
    // One leg may have been read ahead of the other, which has yet to come to these keys. Taking
    // them at the window's very edge would leave that one no room.
    let is_well_ahead = || {
        let ahead = counter.distance(sequence.lead().1, id.key);
        matches!(first.jump, Jump::Ahead(_)) && ahead > counter.window as i64 / 2
    };
    if shape.legs > 1
        && flow == Flow::Running
        && pending.suspects().len() < QUORUM
        && is_well_ahead()
    {
        return Decision::Wait;
    }
    let carried_on = sequence.advances() - first.advances;
    let is_one_source = || {
        pending
            .suspects()
            .take(USUAL_HELD)
            .all(|one| one.packet.id.source == id.source)
    };
    if jump == Jump::Near {
        // Each of a faster source's packets would bring the next within reach.
        let last = (pending.suspects().next_back()).map(|last| sequence.jump(&last.packet.id));
        let runs_away = shape.sources > 2
            && carried_on > 0
            && pending.suspects().len() >= QUORUM
            && matches!(last, Some(Jump::Ahead(_)));
        return match runs_away && is_one_source() {
            true => Decision::Dismiss,
            false => Decision::Follow,
        };
    }
    // Most sources decide. They may take turns in bursts, so a draw is waited out for a while.
    let is_opposed = carried_on >= DISMISS_AFTER;
    let mut lag = shape;
    if is_opposed {
        let is_early = flow == Flow::Running && carried_on < USUAL_HELD as u64;
        match margin(pending) {
            _ if shape.sources < 3 => return Decision::Dismiss,
            0 if is_early => return Decision::Wait,
            ..=0 => return Decision::Dismiss,
            // The rows in which the others go on have to stay open.
            1.. => lag.window /= 2,
        }
    }
    if flow == Flow::Running && awaits_laggard(pending, jump, lag) {
        return Decision::Wait;
    }
    let is_expected = sequence.needs_no_quorum(id, jump);
    let is_alone = shape.sources > 1 && is_one_source();
    // Bursts of old duplicates and of other senders' packets are common, and following one would spoil the data.
    let longest_burst = match first.is_overdue {
        true => USUAL_HELD,
        false => (shape.window.saturating_mul(shape.sources))
            .min(shape.most_held)
            .max(USUAL_HELD),
    };
    let quorum = match jump {
        _ if is_opposed => (QUORUM * shape.sources).min(shape.most_held),
        // One source's burst must not carry off the others.
        _ if is_alone => USUAL_HELD.max(2 * shape.parts).min(shape.most_held),
        Jump::OtherSession if shape.is_second_sender => longest_burst,
        Jump::OtherSession if is_expected => QUORUM,
        // Half way back to the old count, before it could seem to carry that on.
        Jump::Behind(by) => {
            let half_way = (by / 2).saturating_mul(shape.sources as u64);
            half_way.clamp(QUORUM as u64, longest_burst as u64) as usize
        }
        Jump::OtherSession => USUAL_HELD,
        Jump::Ahead(_) | Jump::Near => QUORUM,
    };
    let held = pending.suspects().len();
    let least = match flow {
        Flow::Due => shape.quorum_when_due.min(QUORUM),
        _ => QUORUM,
    };
    // A new run with fewer sources, or with loss, gets there with fewer packets.
    let is_half_way = || {
        let come = pending
            .last_key()
            .map_or(0, |last| counter.distance(id.key, last));
        matches!(jump, Jump::Behind(by) if held.min(come.max(0) as usize) as u64 >= (by / 2).max(QUORUM as u64))
    };
    // Silence vouches for no handful of packets, unless the run is waiting for just those.
    let is_time = match flow {
        Flow::Running | Flow::Paused => held >= quorum || (!is_alone && is_half_way()),
        Flow::Idle | Flow::Due if is_alone || shape.is_second_sender => held >= USUAL_HELD,
        Flow::Idle | Flow::Due => {
            held >= least
                || pending
                    .suspects()
                    .any(|one| sequence.needs_no_quorum(&one.packet.id, one.jump))
        }
        Flow::Ended => true,
    };
    if !is_time {
        return Decision::Wait;
    }

    // The last source to be heard may well have begun again by itself.
    let is_last_run = matches!(jump, Jump::Behind(_)) && pending.in_a_row() >= QUORUM;
    if ((is_alone && !is_last_run) || shape.is_second_sender) && held < USUAL_HELD {
        return Decision::Dismiss;
    }

    // The others have yet to come up to the highest key, and so have not raised it.
    let is_still_alone = || {
        let mut last = pending.suspects().rev().take(USUAL_HELD);
        pending.in_a_row() < USUAL_HELD && last.all(|one| one.packet.id.source == id.source)
    };
    if is_alone && matches!(jump, Jump::Ahead(_)) && is_still_alone() {
        return Decision::Dismiss;
    }

    let later = pending.suspects().take(quorum).skip(1);
    let alike = later
        .clone()
        .filter(|other| other.packet.id.session == id.session);
    let near = alike
        .clone()
        .filter(|other| counter.is_near(id.key, other.packet.id.key));
    // After a forward jump, further forward jumps are more of the same.
    let onward = alike.filter(|other| counter.is_near_or_ahead(id.key, other.packet.id.key));
    let goes_on = matches!(jump, Jump::Ahead(_)) && onward.count() == later.len();
    let followers = if goes_on {
        later.len()
    } else {
        near.take(QUORUM).count()
    };

    let is_rare = 2 * followers + 1 < later.len().min(QUORUM);
    let is_new_session = jump == Jump::OtherSession && is_expected;
    let is_outvoted =
        (carried_on > followers as u64 && !is_opposed) || (is_rare && !is_new_session);
    let most_late = if flow == Flow::Ended {
        QUORUM
    } else {
        USUAL_HELD
    };
    let is_just_late = (held < most_late
        && pending.suspects().all(|one| one.refusal == Refusal::Late))
        || (held <= shape.window.min(shape.most_held) && pending.all_fill_gaps());
    let is_unlike = held == 1 && sequence.is_unlike(&first.packet);
    let is_passing = jump == Jump::OtherSession && followers + 1 < least && !is_expected;
    if is_just_late && flow != Flow::Ended && !is_outvoted {
        Decision::Wait
    } else if is_outvoted || is_just_late || is_unlike || is_passing {
        Decision::Dismiss
    } else {
        Decision::Follow
    }
}
