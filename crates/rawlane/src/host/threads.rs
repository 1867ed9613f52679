//! The library's own threads.

use std::mem;
use std::thread::{Builder, JoinHandle};

use super::Process;
use super::ffi::without_signals;
use crate::error::{Error, Result};

/// Starts a thread that leaves the signals to the program's own. `purpose` follows "a thread to".
pub fn spawn<T: Send + 'static>(
    (name, purpose): (&str, &str),
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    without_signals(|| Builder::new().name(name.into()).spawn(work))
        .map_err(|cause| Error::io(format!("start a thread to {purpose}"), cause))
}

/// A thread that is waited for when this is dropped, except in a forked child, which does not have it.
pub struct Joined {
    thread: Option<JoinHandle<()>>,
    process: Process,
}

impl Joined {
    /// Takes over a thread of this process.
    pub fn new(thread: JoinHandle<()>) -> Self {
        let (thread, process) = (Some(thread), Process::here());
        Self { thread, process }
    }

    /// `false` in a forked child.
    pub fn is_here(&self) -> bool {
        self.process.is_here()
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        match self.thread.take() {
            // A panic there has been printed.
            Some(thread) if self.is_here() => drop(thread.join()),
            other => mem::forget(other),
        }
    }
}
