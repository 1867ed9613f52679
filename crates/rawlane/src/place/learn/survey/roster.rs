//! Which of the sources that a survey has heard are those of its segment, and where each begins.

use std::collections::{BTreeMap, BTreeSet};

use super::{Survey, usual};
use crate::format::{Counters, SourceId};
use crate::place::backlog::USUAL_HELD;
use crate::place::key::Keyer;
use crate::place::roster::{FEWEST_PACKETS, Roster, most_lost_at_start};

/// So many packets are a run of their own, and no strays.
const LEAST_RUN: usize = 16;
/// A run's packets may be so many rows out of order.
const JITTER: i64 = 4;
/// So many of a source's waits show how long its turn takes.
const TURNS: usize = 16;

/// A data packet.
struct Spot {
    index: usize,
    /// The number of its source, in the order in which those were heard.
    source: usize,
    /// Counted from the first packet's.
    row: i64,
}

/// One source's packets.
#[derive(Default, Clone)]
struct Course {
    /// Indices into the survey.
    first: Option<usize>,
    last: usize,
    /// Those that have raised its count: the row, the place in a frame, and the index.
    rises: Vec<(i64, u64, usize)>,
    /// Where it has last gone back, and how much speaks for a new run from there.
    back: Option<(usize, usize)>,
    /// The row of its last packet that has stayed behind.
    behind: i64,
}

impl Course {
    fn has_restarted(&self) -> bool {
        self.back.is_some_and(|(_, weight)| weight >= LEAST_RUN)
    }

    /// Where its next run begins, or may, if the survey has ended before that could show.
    fn back_at(&self) -> Option<usize> {
        self.back.map(|(index, _)| index)
    }
}

impl Survey {
    /// Each packet is measured from its source's last, so that a short counter may wrap.
    fn spots(&self, mut keyer: Keyer) -> (Vec<SourceId>, Vec<Spot>) {
        let (mut numbers, mut ids, mut spots) = (BTreeMap::new(), Vec::new(), Vec::new());
        let (mut lasts, mut latest) = (Vec::<(Counters, i64)>::new(), None);
        let (counter, all) = (keyer.counter(), self.seen.iter().enumerate());
        for (index, seen) in all.filter(|(_, seen)| !seen.is_control() && !seen.is_stray) {
            let counters = seen.reading.counters;
            let source = *numbers.entry(seen.source).or_insert_with(|| {
                ids.push(seen.source);
                lasts.push(latest.unwrap_or((counters, 0)));
                ids.len() - 1
            });
            let (last, row) = lasts[source];
            keyer.start_at(&last);
            let rise = counter.distance(keyer.key(&last, 0), keyer.key(&counters, 0));
            let row = row.wrapping_add(rise);
            (lasts[source], latest) = ((counters, row), Some((counters, row)));
            spots.push(Spot { index, source, row });
        }
        (ids, spots)
    }

    /// Learns nothing from a later run that has other sources.
    pub(super) fn keep_to_first_run(&mut self, keyer: &Keyer) -> Option<()> {
        (self.counts.len() > 1 && keyer.counter().can_jump).then_some(())?;
        let (ids, spots) = self.spots(keyer.clone());
        let (courses, takeover) = self.courses(ids.len(), &spots, keyer);
        let end = restart_of_most(&courses)
            .into_iter()
            .chain(takeover)
            .min()?;
        for seen in &mut self.seen[end..] {
            seen.is_of_later_run = true;
        }
        let is_newcomer = |course: &Course| course.first >= Some(end);
        courses.iter().any(is_newcomer).then_some(())?;
        (self.seen[end..].iter_mut()).for_each(|seen| seen.is_stray = true);
        Some(())
    }

    /// Also gives the index at which new sources take over from all before them.
    fn courses(&self, len: usize, spots: &[Spot], keyer: &Keyer) -> (Vec<Course>, Option<usize>) {
        let (mut courses, mut entries) = (vec![Course::default(); len], Vec::new());
        let (mut silence, mut looked_at, mut last_row) = (0, 0, 0_i64);
        let leg = spots.first().map(|spot| self.held[spot.index].envelope.leg);
        for (nth, &Spot { index, source, row }) in spots.iter().enumerate() {
            let is_silent = |&at: &usize| self.held[at].envelope.follows_silence();
            silence = (looked_at..=index).rfind(is_silent).unwrap_or(silence);
            let is_far = row.abs_diff(last_row) > keyer.window;
            let (course, is_break) = (&mut courses[source], is_far || silence >= looked_at);
            if course.first.is_none() && is_break && nth >= LEAST_RUN {
                entries.push(index);
            }
            (looked_at, last_row) = (index + 1, row);
            course.first.get_or_insert(index);
            let before = std::mem::replace(&mut course.last, index);
            if Some(self.held[index].envelope.leg) != leg || course.has_restarted() {
                continue;
            }
            let place = (row, self.seen[index].reading.counters.minor);
            let Some(&(top, ..)) = course.rises.last().filter(|top| (top.0, top.1) >= place) else {
                course.rises.push((place.0, place.1, index));
                course.back = None;
                continue;
            };
            let twin = (course.rises).binary_search_by_key(&place, |rise| (rise.0, rise.1));
            let is_new_run = silence > before
                || top.abs_diff(row) > USUAL_HELD as u64
                || twin
                    .is_ok_and(|at| self.held[course.rises[at].2].bytes != self.held[index].bytes);
            let weight = if is_new_run {
                LEAST_RUN / FEWEST_PACKETS
            } else {
                1
            };
            let goes_on = row.saturating_add(JITTER) >= std::mem::replace(&mut course.behind, row);
            let is_the_same = twin.is_ok() && !is_new_run;
            course.back = match course.back {
                _ if is_the_same => None,
                Some((at, sum)) if goes_on => Some((at, sum + weight)),
                _ => Some((index, weight)),
            };
        }
        let is_takeover = |&index: &usize| {
            (courses.iter()).all(|course| course.first >= Some(index) || course.last < index)
        };
        let takeover = entries.into_iter().find(is_takeover);
        (courses, takeover)
    }

    /// Notes the sources that begin after the others. Those that came late are left to a segment of
    /// their own, if one `may_follow`. The last segment's are due from the start.
    pub(super) fn leave_out_latecomers(
        &mut self,
        (ids, roster): (&mut Vec<SourceId>, &mut Roster),
        (keyer, has_frames): (&Keyer, bool),
        (may_follow, old): (bool, &[SourceId]),
    ) -> Option<()> {
        (ids.len() > 1 && keyer.counter().can_jump).then_some(())?;
        let (heard, mut spots) = self.spots(keyer.clone());
        spots.retain(|spot| !self.seen[spot.index].is_of_later_run);
        // By source: the lowest row and its packet, and how many packets there are.
        let (mut lowest, mut counts) = (vec![(i64::MAX, 0); heard.len()], vec![0; heard.len()]);
        for spot in &spots {
            lowest[spot.source] = lowest[spot.source].min((spot.row, spot.index));
            counts[spot.source] += 1;
        }
        let is_old = |source: usize| old.binary_search(&heard[source]).is_ok();
        let most = counts.iter().copied().max()?;
        let is_stray = |source: usize| {
            may_follow
                && counts[source] < FEWEST_PACKETS
                && most >= 4 * LEAST_RUN
                && !is_old(source)
        };
        let sources = (0..heard.len()).filter(|&source| counts[source] > 0);
        let credible = sources.clone().filter(|&source| !is_stray(source));
        let (start, first) = credible.map(|source| lowest[source]).min()?;
        let is_from_zero = self.seen[first].reading.counters.major <= 1;
        let waits = waits(&spots, heard.len(), |source| lowest[source].0 == start);

        let mut later = BTreeSet::new();
        for source in sources.filter(|&source| !is_old(source)) {
            let ((row, index), waits) = (lowest[source], &waits[source]);
            let (wait, turn) = (waits[0], usual(waits[1..].iter().copied()).unwrap_or(1));
            let is_few = row.abs_diff(start) <= most_lost_at_start(has_frames);
            if is_stray(source) || (may_follow && !is_few && 2 * wait > 3 * turn) {
                later.insert(heard[source]);
            } else if row > start {
                let owes = is_few && (wait > turn || is_from_zero);
                roster.beginnings.push((self.held[index].clone(), owes));
            }
        }
        roster.earliest = Some(self.held[first].clone());
        if !later.is_empty() {
            ids.retain(|id| !later.contains(id));
            (self.seen.iter_mut()).for_each(|seen| seen.is_stray |= later.contains(&seen.source));
        }
        Some(())
    }
}

/// The index after the last packet of a run that most sources have left, for the next or for good.
fn restart_of_most(courses: &[Course]) -> Option<usize> {
    let last_rise = |course: &Course| course.rises.last().map(|rise| rise.2);
    let gone_back = |course| Some((Course::back_at(course)?, last_rise(course)?));
    // A source that goes back from its very first packet began with a stray.
    let runs = courses.iter().filter(|course| course.rises.len() > 1);
    let (first, left_at) = runs.filter_map(gone_back).min()?;
    // A new source may be the first of the next run.
    let begun = (courses.iter()).filter(|course| course.first.is_some_and(|at| at <= left_at));
    let has_left = |course: &&Course| course.back.is_some() || course.last < first;
    let left = begun.clone().filter(has_left);
    let end = first.min(left.clone().filter_map(last_rise).max()? + 1);
    (2 * left.count() > begun.count()).then_some(end)
}

/// By source: how many packets of the `earliest` sources came before its first, and then between its
/// own. One that was sending before the survey began waits no longer for its first turn than for others.
fn waits(spots: &[Spot], sources: usize, earliest: impl Fn(usize) -> bool) -> Vec<Vec<usize>> {
    let (mut waits, mut lasts, mut now) = (vec![Vec::new(); sources], vec![0; sources], 0);
    for &Spot { source, .. } in spots {
        let (own, wait) = (&mut waits[source], now - lasts[source]);
        if own.is_empty() || (wait > 0 && own.len() <= TURNS) {
            own.push(wait);
        }
        now += usize::from(earliest(source));
        lasts[source] = now;
    }
    waits
}
