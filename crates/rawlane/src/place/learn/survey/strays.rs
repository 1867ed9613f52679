//! Which of the first packets nothing is to be learned from.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::Survey;
use crate::format::{Counters, SourceId};
use crate::place::key::Keyer;
use crate::place::roster::FEWEST_PACKETS;

/// How many packets it takes to be no accident, in a sample of this size.
fn quorum(packets: usize) -> usize {
    (packets / 8).clamp(2, 8)
}

impl Survey {
    /// Marks the packets that are far from any count, and gives the sources that count together, and
    /// the others. A stray could otherwise set the frames' size, or add a source that is all loss.
    pub(super) fn find_strays(&mut self, mut keyer: Keyer) -> (Vec<SourceId>, Vec<SourceId>) {
        let mut samples: Vec<_> = self.data().map(|(seen, _)| seen.reading.counters).collect();
        let packets = samples.len();
        if packets == 0 {
            return Default::default();
        }
        let by_time = |counters: &Counters| (counters.major, counters.minor);
        let median = *samples.select_nth_unstable_by_key(packets / 2, by_time).1;
        keyer.start_at(&median);
        let (counter, middle) = (keyer.counter(), keyer.key(&median, 0));
        let distance = |counters| counter.distance(middle, keyer.key(counters, 0));
        let seen = self
            .seen
            .iter()
            .map(|seen| distance(&seen.reading.counters));
        let mut by_key: Vec<_> = seen.zip(0..).collect();
        by_key.sort_unstable();

        // The stretches between jumps: each one's packets, and its sources.
        let mut stretches = Vec::new();
        for stretch in by_key.chunk_by(|a, b| a.0.abs_diff(b.0) <= self.wanted) {
            let data = stretch
                .iter()
                .map(|&(_, index): &(_, usize)| &self.seen[index]);
            let data = data.filter(|seen| !seen.is_control() && !seen.is_stray);
            let mut sources = BTreeMap::<_, usize>::new();
            (data.clone()).for_each(|seen| *sources.entry(seen.source).or_default() += 1);
            stretches.push((data.count(), sources, stretch));
        }
        stretches.sort_by_key(|&(count, ..)| Reverse(count));
        let (mut ids, mut others) = (BTreeSet::new(), BTreeSet::new());
        for (count, sources, stretch) in stretches {
            let has_jumped = count >= quorum(packets) && sources.keys().any(|id| ids.contains(id));
            if ids.is_empty() || has_jumped {
                ids.extend(sources.into_keys());
            } else {
                // Those that are more and go on, or that have only just begun, may yet take over.
                let is_late = |&(_, index): &(_, usize)| 4 * index >= 3 * self.seen.len();
                let may_win = sources.len() > ids.len() && stretch.iter().any(is_late);
                let odd =
                    (sources.iter()).filter(|&(_, &own)| !may_win && own >= 4 * FEWEST_PACKETS);
                others.extend(odd.map(|(&id, _)| id));
                (stretch.iter()).for_each(|&(_, index)| self.seen[index].is_stray = true);
            }
        }
        let others = others.difference(&ids).copied().collect();
        (ids.into_iter().collect(), others)
    }
}

/// The highest of the numbers that packets have within their frames or seconds, but for a few that
/// stand apart.
pub(super) fn highest_credible(numbers: impl Iterator<Item = u64>) -> Option<u64> {
    let mut numbers: Vec<_> = numbers.collect();
    numbers.sort_unstable();
    let mut runs = numbers.chunk_by(|low, high| high - low <= 3 + (low / 32).min(64));
    let credible = runs.rfind(|run| run.len() >= quorum(numbers.len()) || numbers.len() < 16);
    credible.unwrap_or(&numbers).last().copied()
}
