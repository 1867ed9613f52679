//! The software NIC's manual step.

#![allow(unsafe_code)]

use anyhow::{Context, Result};
use libloading::os::unix::Library;

/// The function that makes the software NIC do all its pending work.
pub fn manual_step() -> Result<extern "C" fn()> {
    // SAFETY: the software NIC exports it with this signature, and is never unloaded.
    let step = unsafe { Library::this().get("rawlane_sim_step") };
    Ok(*step.context("this runs under `rawlane sim`; use bench/run")?)
}
