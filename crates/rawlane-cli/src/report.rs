//! `--report`: one JSON object, written whether the command succeeds or fails.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rawlane_options::report_json;
use serde::Serialize;

use crate::files::{Reserved, Role, Roles};

/// Disk space that is kept for the report, as the output may take all the rest.
const ROOM: u64 = 64 << 10;

/// Where the report goes, if one was asked for.
pub struct ReportFile(Option<(PathBuf, Reserved)>);

impl ReportFile {
    /// Makes sure, before any work is done, that the report can be written and harms no other file.
    pub fn open(path: Option<&Path>, roles: &Roles) -> Result<Self> {
        let Some(path) = path else {
            return Ok(Self(None));
        };
        let file = roles.reserve(path, Role::Report)?;
        file.set_aside(ROOM);
        Ok(Self(Some((path.into(), file))))
    }

    /// Writes the report, and passes the command's `outcome` on.
    pub fn finish(self, figures: &impl Serialize, outcome: Result<()>) -> Result<()> {
        let Some((path, file)) = self.0 else {
            return outcome;
        };
        let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        let json = report_json(figures, error.as_deref()) + "\n";
        let written = (file.replace(json.as_bytes()))
            .with_context(|| format!("cannot write the report {path:?}"));
        if let (Err(_), Err(error)) = (&outcome, &written) {
            // The disk that is full for the output is often full for the report too.
            say!("error: {error:#}; here it is:\n{}", json.trim_end());
        }
        outcome.and(written)
    }
}
