//! Only the report can tell a reader where each segment is, so several segments get one unasked.

use std::sync::{Arc, Once};

use anyhow::Result;
use rawlane::SegmentCause;

use super::latest::Latest;
use super::{Args, Report};
use crate::files::{Beside, Role, Roles};
use crate::terminal::TICK;
use crate::threads::Periodic;

pub fn is_divided(ledger: &rawlane::Report) -> bool {
    (ledger.segments.iter().skip(1)).any(|segment| segment.cause != SegmentCause::Rotation)
}

#[derive(Clone)]
pub struct UnaskedReport {
    beside: Beside,
    /// `None` if it was asked for, or has no place.
    report: Option<Report>,
    begun: Arc<Once>,
}

impl UnaskedReport {
    pub fn new(args: &Args, roles: &Roles, report: &Report) -> Self {
        let beside = Beside::new(Role::Report, [Some(&args.output), None], roles);
        Self {
            report: (args.report.is_none() && beside.has_place()).then(|| report.clone()),
            beside,
            begun: Arc::new(Once::new()),
        }
    }

    /// The recording begins, so an older one gives way.
    pub fn claim(&self) -> Result<()> {
        self.beside.claim()
    }

    /// Begins it with the second segment, as the command may be killed.
    pub fn watch(&self, latest: Arc<Latest>) -> Result<Option<Periodic>> {
        let unasked = self.clone();
        let look = move || {
            if latest.output.written().files > 0 && latest.read(is_divided) {
                unasked.begin();
            }
        };
        let start = |_| Periodic::start("segments", TICK, look);
        self.report.as_ref().map(start).transpose()
    }

    pub fn begin(&self) {
        let Some(report) = &self.report else { return };
        self.begun.call_once(|| {
            let (path, file) = self.beside.create();
            match file
                .map_err(Into::into)
                .and_then(|file| report.write_to(file))
            {
                Ok(()) => say!("the report, which lists the segments, is in {path:?}"),
                Err(cause) => say!("warning: cannot list the segments in {path:?}: {cause:#}"),
            }
        });
    }
}
