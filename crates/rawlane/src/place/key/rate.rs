//! How many packets a value of the slower counter spans, where no header says.

use serde::{Deserialize, Serialize};

/// Rates are nearly always 2^a × 5^b. One this close to such a number has lost its last frames.
const ROUND_WITHIN: u64 = 64;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(in crate::place) struct Rate {
    given: Option<u64>,
    /// What a header implies, which packets may yet contradict.
    stated: Option<u64>,
    /// The highest frame number so far, and its second.
    top: (u64, u64),
    /// Whether another second has had that number too.
    is_confirmed: bool,
    /// The span on which two seconds first agreed.
    first_confirmed: Option<u64>,
    /// Whether a later second is known to have more frames.
    pub is_outgrown: bool,
}

impl Rate {
    pub(in crate::place) fn new(given: Option<u64>, stated: Option<u64>) -> Self {
        Self {
            given,
            stated,
            ..Self::default()
        }
    }

    #[inline]
    pub(in crate::place) fn note(&mut self, second: u64, frame: u64) {
        if frame > self.top.0 {
            (self.top, self.is_confirmed) = ((frame, second), false);
        } else if frame == self.top.0 {
            self.is_confirmed |= second != self.top.1;
            if self.is_confirmed && self.first_confirmed.is_none() {
                self.first_confirmed = Some(self.span());
            }
        }
    }

    /// Whether two seconds have agreed on an end that this frame number is well past.
    #[inline]
    pub(super) fn rules_out(&self, frame: u64) -> bool {
        let is_far_past = |span: u64| frame > span.saturating_add(span / 8 + 2);
        frame > self.top.0 && self.is_confirmed && self.given.is_none() && is_far_past(self.span())
    }

    pub(super) fn is_given(&self) -> bool {
        self.given.is_some()
    }

    pub(super) fn is_stated(&self) -> bool {
        self.given.or(self.stated).is_some()
    }

    pub(in crate::place) fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    /// Whether a second that ended here is unlikely to have lost its end.
    pub(in crate::place) fn is_round(&self) -> bool {
        !self.is_outgrown
            && round_up(self.top.0.saturating_add(1), 1) == self.top.0.saturating_add(1)
    }

    /// Whether the packets have shown that a second has so many frames.
    pub(super) fn bears_out(&self, span: u64) -> bool {
        let is_shown =
            span == self.top.0.saturating_add(1) || self.given.or(self.stated) == Some(span);
        let has_risen = self.first_confirmed == Some(span) && is_far_short(span, self.span());
        has_risen || (is_shown && span == self.span())
    }

    pub(in crate::place) fn span(&self) -> u64 {
        let seen = self.top.0.saturating_add(1);
        let is_credible =
            |&rate: &u64| rate >= seen && (!self.is_confirmed || rate - seen <= seen / 8);
        match self.given.or(self.stated.filter(is_credible)) {
            Some(span) => span,
            None if self.is_confirmed => seen,
            None => round_up(seen, ROUND_WITHIN),
        }
    }
}

/// Whether so many packets are too few for a frame or a second of this size that lost one or two.
#[inline]
pub(in crate::place) fn is_far_short(packets: u64, size: u64) -> bool {
    packets.saturating_add((size / 8).max(2)) <= size
}

/// Whether a first second of so many `frames` may have been whole, though the next one has `later`. A loss
/// takes time, in which so many frames `were_due`, and seldom leaves a number that a sender would choose.
pub(in crate::place) fn may_be_own_rate(frames: u64, later: u64, were_due: Option<f64>) -> bool {
    let is_simple_share = (1..=8).any(|parts| frames.saturating_mul(parts).is_multiple_of(later));
    let is_chosen =
        round_up(frames, 1) == frames || later.is_multiple_of(frames) || is_simple_share;
    is_far_short(frames, later) && is_chosen && !has_had_time(later - frames, were_due)
}

/// Whether a silence in which so many frames `were_due` has room for those that are `missing`.
fn has_had_time(missing: u64, were_due: Option<f64>) -> bool {
    were_due.is_some_and(|due| due >= 1.0 + missing as f64 / 2.0)
}

/// By at most one part in `within`.
fn round_up(seen: u64, within: u64) -> u64 {
    let fives = std::iter::successors(Some(1_u64), |power| power.checked_mul(5));
    let round = |five: u64| {
        seen.div_ceil(five)
            .checked_next_power_of_two()?
            .checked_mul(five)
    };
    let nearest = fives.filter_map(round).min();
    nearest
        .filter(|round| round - seen <= seen / within)
        .unwrap_or(seen)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(stated: Option<u64>, seen: &[(u64, u64)]) -> u64 {
        let mut rate = Rate::new(None, stated);
        seen.iter()
            .for_each(|&(second, frame)| rate.note(second, frame));
        rate.span()
    }

    #[test]
    fn a_second_that_lost_its_end_is_rounded_up() {
        assert_eq!(span(None, &[(7, 124_990)]), 125_000);
        assert_eq!(span(None, &[(7, 1598)]), 1600);
        assert_eq!(span(None, &[(7, 2999)]), 3000);
    }

    #[test]
    fn two_seconds_that_end_alike_outweigh_a_guess() {
        assert_eq!(span(None, &[(7, 1598), (8, 1598)]), 1599);
        assert_eq!(span(Some(1600), &[(7, 99), (8, 99)]), 100);
        assert_eq!(span(Some(1600), &[(7, 1598), (8, 1598)]), 1600);
        assert_eq!(span(Some(1600), &[(7, 99)]), 1600);
        assert_eq!(span(Some(1600), &[(7, 3199)]), 3200);
    }
}
