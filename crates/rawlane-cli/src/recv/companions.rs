//! The files that describe the output. Earlier ones give way just before an earlier output does.

use std::sync::Arc;

use anyhow::Result;
use rawlane_options::ReceiveReport;

use super::unasked_report::UnaskedReport;
use crate::files::ExtraFile;
use crate::output::Watch;
use crate::plot::Plot;
use crate::report::ReportFile;

pub struct Companions {
    pub report: ReportFile<ReceiveReport>,
    pub plot: Plot,
    pub gap_file: ExtraFile,
    pub unasked_report: UnaskedReport,
    pub unplaced_file: ExtraFile,
    pub output: Arc<Watch>,
}

impl Companions {
    pub fn claim(&self) -> Result<()> {
        self.report.claim()?;
        self.plot.claim()?;
        self.unasked_report.claim()?;
        self.unplaced_file.claim()?;
        self.gap_file.claim()
    }

    /// The process is about to end, and must not do so in the middle of a write.
    pub fn abort(&self) {
        self.output.halt();
        _ = self.gap_file.close();
        _ = self.unplaced_file.close();
        self.plot.close();
    }
}
