//! The placer's report: the ledger, and what the other parts have to add.

use super::course::Course;
use super::plan::Fill;
use super::warning::Warning;
use super::{Placer, Report};

impl Placer {
    pub(crate) fn report(&mut self) -> &mut Report {
        if let Some(warning) = self.fill_warning() {
            self.ledger.warn(warning);
        }
        for (index, leg) in self.legs.iter_mut().enumerate() {
            leg.lost = self.tracks.lost(index);
        }
        let report = self.ledger.report();
        report.legs.clone_from(&self.legs);
        let of_keys = self
            .reader
            .keyer
            .warning()
            .map(|warning| warning.to_string());
        report.warnings.extend(of_keys);
        report.warnings.extend(self.reader.stranger_warning());
        let most = self.legs.iter().map(|leg| leg.received).max().unwrap_or(0);
        let lag = self.settings.asked_window();
        let is_silent = |received: u64| match received {
            0 => most > lag || self.has_ended && most > 0,
            _ => most > 2 * received + lag,
        };
        for leg in self.legs.iter().filter(|leg| is_silent(leg.received)) {
            report.warnings.push(format!(
                "the leg {} has been silent for much of the stream; check its path",
                leg.name
            ));
        }
        report
    }

    fn fill_warning(&mut self) -> Option<Warning> {
        let window = self.order.window()?;
        match window.payloads.fill {
            Fill::Skip => {
                let is_unasked = self.settings.fill.is_none() && !self.settings.is_unkeyed();
                (is_unasked && self.ledger.gaps.lost > 0).then_some(Warning::NotFilled)
            }
            Fill::Byte(_) => {
                let (len, expected, then) = self.first_short?;
                (window.advances() > then).then_some(Warning::Padded { len, expected })
            }
        }
    }
}
