//! The search runs on a thread of its own, so that a signal never has to wait for it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::finding::{self, Finding, Invocation};
use super::survey::Survey;
use crate::signals::{PATIENCE, Stop};
use crate::threads::{join, spawn};

/// A signal that ended the reading asks for the result so far, which gets this long.
const GRACE: Duration = Duration::from_secs(1);

/// Adds to `findings` those of the `most` busiest streams, until one fails or a signal comes.
pub fn study(
    (survey, most): (Survey, usize),
    invocation: Invocation,
    stop: &Stop,
    findings: &mut Vec<Finding>,
) -> Result<()> {
    let (start, was_stopped) = (Instant::now(), stop.is_requested());
    let (found, results) = mpsc::channel();
    let search = spawn("search", move || {
        let _ = finding::each(&survey, most, &invocation).try_for_each(|one| found.send(one).ok());
    })?;
    loop {
        match results.recv_timeout(PATIENCE) {
            Ok(finding) => findings.push(finding?),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        if stop.is_requested() && (!was_stopped || start.elapsed() > GRACE) {
            bail!(
                "a signal stopped the search for layouts; --dst or a smaller --sample is quicker"
            );
        }
    }
    join(search);
    Ok(())
}
