//! Waiting for a thread of ours, without the GIL and open to Ctrl-C.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rawlane::Process;

/// The longest that a wait keeps a signal from being handled.
const SLICE: Duration = Duration::from_millis(50);

/// Calls `attempt` with a time that it may sleep, until it has a result or a signal handler raises.
pub fn wait<T: Send>(
    py: Python<'_>,
    mut attempt: impl FnMut(Duration) -> Option<T> + Send,
) -> PyResult<T> {
    loop {
        if let Some(result) = py.detach(|| attempt(SLICE)) {
            return Ok(result);
        }
        py.check_signals()?;
    }
}

/// The thread's next message.
pub fn answer<T: Send>(py: Python<'_>, answers: &mut Receiver<T>) -> PyResult<T> {
    let attempt = move |sleep| match answers.recv_timeout(sleep) {
        Ok(answer) => Some(Ok(answer)),
        Err(RecvTimeoutError::Timeout) => None,
        Err(_) => Some(Err(PyRuntimeError::new_err("rawlane's thread has failed"))),
    };
    wait(py, attempt)?
}

/// The process that a thread runs in. A fork has no such thread, and would wait for ever.
#[derive(Clone, Copy)]
pub struct Home(Process);

impl Home {
    pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> PyResult<Self> {
        thread::Builder::new().name(name.into()).spawn(work)?;
        Ok(Self::here())
    }

    pub fn here() -> Self {
        Self(Process::here())
    }

    pub fn is_here(self) -> bool {
        self.0.is_here()
    }

    pub fn check(self) -> PyResult<()> {
        self.is_here().then_some(()).ok_or_else(|| {
            PyRuntimeError::new_err("this was opened before a fork; open it in the child process")
        })
    }
}
