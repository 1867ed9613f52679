//! What each of a stream's two legs has carried, and which of them is behind.

use super::report::{LegReport, Report};

#[derive(Debug, Default)]
pub(in crate::place) struct Legs {
    /// Empty without a backup leg.
    reports: Vec<LegReport>,
    /// The key that each had last.
    keys: [Option<u64>; 2],
    pub behind: Option<u8>,
}

impl Legs {
    pub(in crate::place) fn new(names: Vec<String>) -> Self {
        let leg = |name| LegReport {
            name,
            ..LegReport::default()
        };
        Self {
            reports: names.into_iter().map(leg).collect(),
            ..Self::default()
        }
    }

    #[inline]
    pub(in crate::place) fn count(&self) -> usize {
        self.reports.len().max(1)
    }

    #[inline]
    pub(in crate::place) fn note_received(&mut self, leg: u8) {
        if let Some(report) = self.reports.get_mut(usize::from(leg)) {
            report.received += 1;
        }
    }

    /// `distance` tells how far its second key is ahead of its first.
    pub(in crate::place) fn note_key(
        &mut self,
        leg: u8,
        key: u64,
        distance: impl Fn(u64, u64) -> i64,
    ) {
        if self.count() > 1 {
            self.keys[usize::from(leg)] = Some(key);
            self.behind = Some(match self.keys {
                [Some(main), Some(backup)] => (distance(main, backup) < 0).into(),
                _ => 1 - leg,
            });
        }
    }

    /// `lost` gives a leg's loss in a shape that has ended.
    pub(in crate::place) fn add_earlier_loss(&mut self, lost: impl Fn(usize) -> u64) {
        for (leg, report) in self.reports.iter_mut().enumerate() {
            report.lost = report.lost.saturating_add(lost(leg));
        }
    }

    /// A leg may lag by `window` packets while the stream runs.
    pub(in crate::place) fn add_to(&self, report: &mut Report, window: u64, has_ended: bool) {
        report.legs.clone_from(&self.reports);
        let most = self.reports.iter().map(|leg| leg.received).max();
        let most = most.unwrap_or(0);
        let is_silent = |leg: &&LegReport| match leg.received {
            0 => most > window || has_ended && most > 0,
            received => most > 2 * received + window,
        };
        for leg in self.reports.iter().filter(is_silent) {
            report.warnings.push(format!(
                "the leg {} has been silent for much of the stream; check its path",
                leg.name
            ));
        }
    }
}
