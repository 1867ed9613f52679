//! `rawlane._native`: blocks, threads and waiting. What users see is in `python/rawlane`.

// `cargo test --lib` builds a test program even of this, and has no libpython to link it with.
#![cfg(not(test))]

mod batch;
mod bell;
mod block;
mod bursts;
mod device;
mod errors;
mod fork;
mod intake;
mod lanes;
mod lent;
mod memory;
mod receiver;
mod recorder;
mod sender;
mod unplaced;
mod view;
mod waiting;

use std::ffi::OsString;

use pyo3::prelude::*;
use rawlane_options::{
    DatagramReceiveArgs, DatagramSendArgs, FilterArgs, FrameReceiveArgs, FrameSendArgs, Keywords,
    ReceiveArgs, SendArgs,
};

/// Runs the `rawlane` command, and gives its exit status. `launcher` starts it again.
#[pyfunction]
fn command(py: Python<'_>, launcher: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    let code = py.detach(|| rawlane_cli::run(Some(&launcher), arguments.into_iter()));
    // An exit code can be compared, but not read.
    (0..=u8::MAX)
        .find(|&status| code == status.into())
        .unwrap_or(1)
}

/// PyO3 drops what other threads have let go of whenever it is entered.
#[pyfunction]
fn drop_released() {}

/// The options of what is so named.
#[pyfunction]
fn keywords(of: &str) -> Vec<String> {
    match of {
        "receiver" => ReceiveArgs::keywords(),
        "sender" => SendArgs::keywords(),
        "recorder" => rawlane_cli::RecordArgs::keywords(),
        "datagram_receiver" => DatagramReceiveArgs::keywords(),
        "datagram_sender" => DatagramSendArgs::keywords(),
        "frame_receiver" => FrameReceiveArgs::keywords(),
        "frame_sender" => FrameSendArgs::keywords(),
        "filter" => FilterArgs::keywords(),
        _ => Vec::new(),
    }
}

#[pymodule]
mod _native {
    #[pymodule_init]
    fn init(_module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        rawlane::Spelling::Keywords.choose();
        Ok(())
    }

    #[pymodule_export]
    use super::bursts::{Bursts, Destination};
    #[pymodule_export]
    use super::errors::Timeout;
    #[pymodule_export]
    use super::fork::{after_fork, before_fork};
    #[pymodule_export]
    use super::{batch::Batch, block::Block, view::View};
    #[pymodule_export]
    use super::{
        command, drop_released, keywords, lanes::Lanes, receiver::Receiver, recorder::Recorder,
        sender::Sender,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
