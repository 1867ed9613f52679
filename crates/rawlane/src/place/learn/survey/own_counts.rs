//! Sources that each count from a number of their own, and so are lined up by when their packets come.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::Survey;
use crate::format::SourceId;
use crate::place::key::{Counter, Keyer};

/// So many of a source's packets show how far its count is from another's.
const COMPARED: usize = 64;
/// A source may share its count with any of so many others that count apart.
const MOST_COUNTS: usize = 16;
/// A count is at another rate if it drifts one way in each of so many spans, and further than a burst.
const SPANS: usize = 4;
const LONGEST_BURST: u64 = 32;

#[derive(Default)]
pub(super) struct OwnCounts {
    /// By how much a source's count is ahead of the stream's keys, unless that is 0.
    pub leads: BTreeMap<SourceId, u64>,
    pub at_other_rates: Vec<SourceId>,
}

/// One source's packets: each one's index in the survey, and its count with the wraps undone.
#[derive(Default)]
struct Course(Vec<(usize, i64)>);

impl Course {
    fn push(&mut self, index: usize, major: u64, counter: Counter) {
        let after = |&(_, last): &(usize, i64)| last + counter.distance(last as u64, major);
        let count = self.0.last().map_or(major as i64, after);
        self.0.push((index, count));
    }

    /// The counts of its packets on either side of this index.
    fn around(&self, index: usize) -> Option<[i64; 2]> {
        let next = self.0.partition_point(|&(at, _)| at <= index);
        Some([self.0[next.checked_sub(1)?].1, self.0.get(next)?.1])
    }

    /// By how much it has been ahead of the other, if the two have sent at the same time.
    fn leads_over(&self, other: &Self) -> Option<RangeInclusive<i64>> {
        let of_packet = |&(index, own): &(usize, i64)| Some(other.around(index)?.map(|n| own - n));
        let leads = self.0.iter().filter_map(of_packet).take(COMPARED).flatten();
        Some(leads.clone().min()?..=leads.max()?)
    }

    fn drifts_from(&self, other: &Self) -> Option<bool> {
        let start = self.0.first()?.0.max(other.0.first()?.0);
        let len = (self.0.last()?.0.min(other.0.last()?.0)).checked_sub(start + 1)?;
        let lead = |span: usize| {
            let index = start + len * span / SPANS;
            Some(self.around(index)?[0] - other.around(index)?[0])
        };
        let leads: Vec<_> = (0..=SPANS).map(lead).collect::<Option<_>>()?;
        let is_one_way = leads.is_sorted_by(|a, b| a < b) || leads.is_sorted_by(|a, b| a > b);
        Some(is_one_way && leads[0].abs_diff(leads[SPANS]) > LONGEST_BURST)
    }
}

impl Survey {
    /// Gives the packets the count of the busiest source. A source at another rate has no such count,
    /// and is left out if it `may_be_left_out`.
    pub(super) fn line_up(&mut self, keyer: &Keyer, may_be_left_out: bool) -> OwnCounts {
        let (counter, mut found) = (keyer.counter(), OwnCounts::default());
        // Another leg may lag.
        let leg = self.data().map(|(_, held)| held.envelope.leg).min();
        let mut courses = BTreeMap::<_, Course>::new();
        for (index, (seen, held)) in self.data().enumerate() {
            if Some(held.envelope.leg) == leg {
                let course = courses.entry(seen.source).or_default();
                course.push(index, seen.reading.counters.major, counter);
            }
        }
        let mut courses = Vec::from_iter(courses);
        courses.sort_by_key(|(_, course)| (Reverse(course.0.len()), course.0[0].0));
        let Some(((_, busiest), others)) = courses.split_first() else {
            return found;
        };
        let mut counts = vec![(busiest, 0)];
        for (id, own) in others {
            if may_be_left_out && own.drifts_from(busiest) == Some(true) {
                found.at_other_rates.push(*id);
                continue;
            }
            // Counts that have been equal at some moment are one count.
            let is_shared = |&&(other, _): &&(&Course, u64)| {
                own.leads_over(other).is_some_and(|leads| {
                    *leads.end() as u64 & counter.max <= leads.end().abs_diff(*leads.start())
                })
            };
            let shared = counts.iter().find(is_shared).map(|&(_, lead)| lead);
            let lead = shared.or_else(|| {
                // Sources that were heard from the start begin in the same row.
                let (leads, first) = (own.leads_over(busiest)?, own.0[0].1 - busiest.0[0].1);
                let lead = first.clamp(*leads.start(), *leads.end()) as u64 & counter.max;
                if counts.len() < MOST_COUNTS {
                    counts.push((own, lead));
                }
                Some(lead)
            });
            (found.leads).extend(lead.filter(|&lead| lead > 0).map(|lead| (*id, lead)));
        }
        for seen in &mut self.seen {
            seen.is_stray |= found.at_other_rates.contains(&seen.source);
            if let Some(&lead) = found.leads.get(&seen.source) {
                keyer.align(&mut seen.reading.counters, (lead, 0));
            }
        }
        found
    }
}

impl OwnCounts {
    /// For [`Reader::phases`](crate::place::key::Reader::phases).
    pub(super) fn phases(&self, ids: &[SourceId]) -> Option<Vec<(u64, u64)>> {
        let phase = |id| (self.leads.get(id).copied().unwrap_or(0), 0);
        (!self.leads.is_empty()).then(|| ids.iter().map(phase).collect())
    }
}
