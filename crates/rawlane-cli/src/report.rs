//! `--report`: one JSON object, written whether the command succeeds or fails.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::files::{self, Identity, Reserved};
use crate::status::usage;

/// Where the report goes, if one was asked for.
pub struct ReportFile(Option<(PathBuf, Reserved)>);

#[derive(Serialize)]
struct Contents<'a, T> {
    #[serde(flatten)]
    figures: &'a T,
    error: Option<String>,
}

impl ReportFile {
    /// Makes sure, before any work is done, that the report can be written and harms no other file.
    pub fn open(path: Option<&Path>, input: Option<&Path>, output: Option<&Path>) -> Result<Self> {
        let Some(path) = path else {
            return Ok(Self(None));
        };
        let clash = |role| {
            usage(format!(
                "{path:?} is the {role}; give --report another file"
            ))
        };
        if files::is_dash(path) && output.is_some_and(files::is_dash) {
            return Err(clash("output"));
        }
        let file =
            Reserved::open(path).with_context(|| format!("cannot create the report {path:?}"))?;
        // Now that the report exists, another name for it can be recognised.
        match Identity::of_output(path) {
            None => {}
            report if report == input.and_then(Identity::of_input) => return Err(clash("input")),
            report if report == output.and_then(Identity::of_output) => {
                return Err(clash("output"));
            }
            Some(_) => {}
        }
        Ok(Self(Some((path.into(), file))))
    }

    /// Writes the report, and passes the command's `outcome` on.
    pub fn finish(self, figures: &impl Serialize, outcome: Result<()>) -> Result<()> {
        let Some((path, mut file)) = self.0 else {
            return outcome;
        };
        let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        let json = serde_json::to_string(&Contents { figures, error })? + "\n";
        let written = (file
            .claim()
            .and_then(|mut file| file.write_all(json.as_bytes())))
        .with_context(|| format!("cannot write the report {path:?}"));
        if let (Err(_), Err(error)) = (&outcome, &written) {
            // The disk that is full for the output is often full for the report too.
            say!("error: {error:#}; here it is:\n{}", json.trim_end());
        }
        outcome.and(written)
    }
}
