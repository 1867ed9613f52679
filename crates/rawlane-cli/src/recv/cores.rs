//! `--cores`: where the receiving thread runs.

use std::thread;

use anyhow::{Context, Result};
use rawlane::Cores;

/// Pins this thread after `start_threads`, whose threads would otherwise crowd onto its cores.
/// Cores that it cannot have are refused before.
pub fn pin_after<T>(cores: Option<Cores>, start_threads: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(cores) = cores else {
        return start_threads();
    };
    let trial = cores.clone();
    let trial = thread::Builder::new().spawn(move || trial.pin_this_thread());
    let tried = trial.context("cannot start a thread")?.join();
    tried.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    let started = start_threads()?;
    cores.pin_this_thread()?;
    say!("receiving on cores {cores}");
    Ok(started)
}
