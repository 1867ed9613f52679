//! Sources whose packets span another time than the stream's. In its rows they would be mostly loss.

use std::collections::BTreeMap;

use super::Survey;
use crate::format::SourceId;
use crate::place::key::Keyer;

/// Fewer steps than this say nothing of a rate.
const LEAST_STEPS: usize = 4;

impl Survey {
    /// Gives those sources.
    pub(super) fn leave_out_other_rates(
        &mut self,
        ids: &mut Vec<SourceId>,
        keyer: &Keyer,
    ) -> Vec<SourceId> {
        // Each source's last packet, and how many of its steps were unlike and like the stream's.
        let mut sources = BTreeMap::new();
        for (seen, _) in self.data() {
            let counters = seen.reading.counters;
            let (last, steps) = sources.entry(seen.source).or_insert((counters, [0; 2]));
            if let Some(keeps_rate) = keyer.keeps_rate(last, &counters) {
                steps[usize::from(keeps_rate)] += 1;
            }
            *last = counters;
        }
        let is_odd = |id: &SourceId| {
            (sources.get(id)).is_some_and(|&(_, [unlike, like])| unlike >= LEAST_STEPS && like == 0)
        };
        if ids.iter().all(is_odd) {
            return Vec::new();
        }
        (self.seen.iter_mut()).for_each(|seen| seen.is_stray |= is_odd(&seen.source));
        ids.extract_if(.., |id| is_odd(id)).collect()
    }
}
