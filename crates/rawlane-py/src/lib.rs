//! `rawlane._native`: blocks, threads and waiting. What users see is in `python/rawlane`.

// `cargo test --lib` builds a test program even of this, and has no libpython to link it with.
#![cfg(not(test))]

mod block;
mod errors;
mod fork;
mod intake;
mod receiver;
mod sender;
mod waiting;

use std::ffi::OsString;

use pyo3::prelude::*;
use rawlane_options::{Keywords, ReceiveArgs, SendArgs};

/// Runs the `rawlane` command, and gives its exit status. `launcher` starts it again.
#[pyfunction]
fn command(py: Python<'_>, launcher: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    let code = py.detach(|| rawlane_cli::run(Some(&launcher), arguments.into_iter()));
    // An exit code can be compared, but not read.
    (0..=u8::MAX)
        .find(|&status| code == status.into())
        .unwrap_or(1)
}

#[pyfunction]
fn receiver_keywords() -> Vec<String> {
    ReceiveArgs::keywords()
}

#[pyfunction]
fn sender_keywords() -> Vec<String> {
    SendArgs::keywords()
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::block::{Block, View};
    #[pymodule_export]
    use super::fork::{after_fork, before_fork};
    #[pymodule_export]
    use super::{command, receiver::Receiver, receiver_keywords, sender::Sender, sender_keywords};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
