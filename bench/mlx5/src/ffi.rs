//! The software NIC's manual step and what it makes possible, and callgrind's switch.

#![allow(unsafe_code)]

use std::mem::ManuallyDrop;

use anyhow::{Context, Result};
use libloading::os::unix::Library;

/// The function that makes the software NIC do all its pending work.
pub fn manual_step() -> Result<extern "C" fn()> {
    // SAFETY: the software NIC exports it with this signature, and is never unloaded.
    let step = unsafe { Library::this().get("rawlane_sim_step") };
    Ok(*step.context("this runs under `rawlane sim`; use bench/run")?)
}

/// Hands a frame to the flow rules, and steps.
pub fn inject(frame: &[u8]) -> Result<()> {
    // SAFETY: as above.
    let inject =
        unsafe { Library::this().get::<extern "C" fn(*const u8, usize)>("rawlane_sim_inject") };
    inject?(frame.as_ptr(), frame.len());
    Ok(())
}

/// A function of `counting.c`, which was built into this library.
pub fn counting_function(library: &str, function: &str) -> Result<extern "C" fn()> {
    // SAFETY: the library has no initialisers, defines the function with this signature, and is
    // never unloaded.
    Ok(*unsafe { ManuallyDrop::new(Library::new(library)?).get(function)? })
}

/// Where a received packet is, so that its bytes can be checked after the measurement.
#[derive(Clone)]
pub struct Seen(*const u8);

impl Seen {
    #[inline]
    pub fn new(bytes: &[u8]) -> Self {
        Self(bytes.as_ptr())
    }

    /// # Safety
    /// The receiver is alive, and the software NIC has not been stepped since it gave the packet.
    /// The packet's buffer has `len` bytes.
    pub unsafe fn bytes(&self, len: usize) -> &[u8] {
        // SAFETY: the memory is the receiver's, and only the card writes it.
        unsafe { std::slice::from_raw_parts(self.0, len) }
    }
}
