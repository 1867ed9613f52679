//! What each of a stream's legs has carried.

use super::report::{LegReport, Report};

#[derive(Debug, Default)]
pub(in crate::place) struct Legs {
    /// Empty without a backup leg.
    reports: Vec<LegReport>,
    /// Datagrams that the user has fed in.
    pub resent: u64,
}

impl Legs {
    pub(in crate::place) fn new(names: Vec<String>) -> Self {
        let leg = |name| LegReport {
            name,
            ..LegReport::default()
        };
        Self {
            reports: names.into_iter().map(leg).collect(),
            resent: 0,
        }
    }

    #[inline]
    pub(in crate::place) fn count(&self) -> usize {
        self.reports.len().max(1)
    }

    #[inline]
    pub(in crate::place) fn are_several(&self) -> bool {
        !self.reports.is_empty()
    }

    #[inline]
    pub(in crate::place) fn note_received(&mut self, leg: u8, packets: usize) {
        if let Some(report) = self.reports.get_mut(usize::from(leg)) {
            report.received += packets as u64;
        }
    }

    #[inline]
    pub(in crate::place) fn received_on_main(&self) -> u64 {
        self.reports.first().map_or(0, |main| main.received)
    }

    pub(in crate::place) fn have_all_spoken(&self) -> bool {
        self.reports.iter().all(|leg| leg.received > 0)
    }

    pub(in crate::place) fn add_resent_to(&self, report: &mut Report) {
        report.legs.extend((self.resent > 0).then(|| LegReport {
            name: "retransmissions".into(),
            received: self.resent,
            ..LegReport::default()
        }));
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
                "the leg {:?} has been silent for much of the stream; check its path",
                leg.name
            ));
        }
    }
}
