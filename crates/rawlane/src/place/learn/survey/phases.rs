//! Sources whose keys count time, and whose packets start at different times within a step.

use super::Survey;
use crate::place::key::Reader;

/// Sources that are all within this share of a step are in phase, but for jitter.
const JITTER: f64 = 1.0 / 8.0;

impl Survey {
    /// For [`Reader::phases`]. A row is the step that begins with the earliest packet.
    pub(super) fn phases(&self, reader: &Reader) -> Option<Vec<(u64, u64)>> {
        let ids = &reader.sources.as_ref()?.ids;
        let origin = self.data().next()?.0.reading.counters;
        let (_, step) = reader.keyer.time_between(&origin, &origin)?;
        let mut firsts = vec![f64::INFINITY; ids.len()];
        for (seen, _) in self.data() {
            let (time, _) = reader.keyer.time_between(&origin, &seen.reading.counters)?;
            if let Ok(source) = ids.binary_search(&seen.source) {
                firsts[source] = firsts[source].min(time);
            }
        }
        let earliest = firsts.iter().copied().fold(f64::INFINITY, f64::min);
        let phase = |&first: &f64| {
            if first.is_finite() {
                (first - earliest) % step
            } else {
                0.0
            }
        };
        let phases = firsts.iter().map(phase);
        let latest = phases.clone().fold(0.0, f64::max).round() as u64;
        let is_apart = |phase: f64| phase.min(step - phase) > step * JITTER;
        let whole = phases.clone().map(|phase| phase.round() as u64);
        (phases.clone().any(is_apart)).then(|| whole.map(|phase| (phase, latest - phase)).collect())
    }
}
