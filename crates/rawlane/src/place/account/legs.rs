//! What each of a stream's legs has carried.

use super::report::{LegReport, Report};
use crate::place::packet::LONGEST_STALL;

/// The other legs of a slow stream bring so many packets before one counts as down.
const FEWEST_MISSED: u64 = 16;

#[derive(Debug, Default)]
pub(in crate::place) struct Legs {
    /// Empty without a backup leg.
    reports: Vec<LegReport>,
    /// The leg of the last arrival. For each other one: when another first came after it, and the packets
    /// of all legs by then.
    latest: usize,
    overtaken: Vec<(u64, u64)>,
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
            overtaken: vec![(0, 0); names.len()],
            reports: names.into_iter().map(leg).collect(),
            ..Self::default()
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

    /// After an arrival whose last packet came at this time.
    #[inline]
    pub(in crate::place) fn note_time(&mut self, leg: u8, time: u64) {
        if usize::from(leg) != self.latest {
            self.overtaken[self.latest] = (time, self.received());
            self.latest = leg.into();
        }
    }

    #[inline]
    fn received(&self) -> u64 {
        self.reports.iter().map(|leg| leg.received).sum()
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

    /// Whether the others have long gone on without it, up to the time `now`.
    pub(in crate::place) fn is_down(&self, leg: usize, now: u64) -> bool {
        let (since, received) = self.overtaken[leg];
        leg != self.latest
            && since > 0
            && now.saturating_sub(since) >= LONGEST_STALL
            && self.received() - received >= FEWEST_MISSED
    }

    /// A leg may lag by `window` packets while the stream runs.
    pub(in crate::place) fn add_to(
        &self,
        report: &mut Report,
        (window, has_ended): (u64, bool),
        is_down: impl Fn(usize) -> bool,
    ) {
        report.legs.clone_from(&self.reports);
        let most = self.reports.iter().map(|leg| leg.received).max();
        let most = most.unwrap_or(0);
        for (index, leg) in self.reports.iter().enumerate() {
            let is_mostly_silent = match leg.received {
                0 => most > window || has_ended && most > 0,
                received => most > 2 * received + window,
            };
            if is_mostly_silent || is_down(index) {
                report.warnings.push(format!(
                    "the leg {:?} has been silent while the stream went on; check its path",
                    leg.name
                ));
            }
        }
    }
}
