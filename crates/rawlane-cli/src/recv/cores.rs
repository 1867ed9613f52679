//! `--cores`: where the receiving thread runs.

use std::thread;

use anyhow::{Context, Result};
use rawlane::Cores;

use crate::status::usage;

#[derive(Clone)]
pub enum Choice {
    NearTheCard,
    These(Cores),
}

pub fn parse(text: &str) -> rawlane::Result<Choice> {
    match text.eq_ignore_ascii_case("near") {
        true => Ok(Choice::NearTheCard),
        false => text.parse().map(Choice::These),
    }
}

/// Pins this thread after `start_threads`, whose threads would otherwise crowd onto its cores.
/// Cores that it cannot have are refused before.
pub fn pin_after<T>(
    choice: Option<&Choice>,
    interface: Option<&str>,
    start_threads: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let cores = match (choice, interface) {
        (None, _) => return start_threads(),
        (Some(Choice::These(cores)), _) => cores.clone(),
        (Some(Choice::NearTheCard), Some(interface)) => Cores::near(interface)?,
        (Some(Choice::NearTheCard), None) => {
            return Err(usage(
                "--cores near needs a live stream on one interface; list the cores instead",
            ));
        }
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
