//! `--cores`: where the receiving thread runs.

use anyhow::Result;
use rawlane::Cores;

use crate::threads::{join, spawn};

/// Pins this thread after `start_threads`, whose threads would otherwise crowd onto its cores.
/// Cores that it cannot have are refused before.
pub fn pin_after<T>(cores: Option<Cores>, start_threads: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(cores) = cores else {
        return start_threads();
    };
    let trial = cores.clone();
    join(spawn("trial", move || trial.pin_this_thread())?)?;
    let started = start_threads()?;
    cores.pin_this_thread()?;
    say!("receiving on cores {cores}");
    Ok(started)
}
