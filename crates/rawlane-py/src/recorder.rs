//! `rawlane recv` on a thread of its own.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rawlane_cli::{Failure, RecordArgs, Recording};
use rawlane_options::Keywords;

use crate::errors::{check_names, exception, exception_of};
use crate::waiting::{Home, wait};

#[derive(Default)]
struct Progress {
    is_ready: bool,
    has_ended: bool,
    /// `None` at the end is a panic.
    outcome: Option<Result<(), Failure>>,
}

#[derive(Default)]
struct Shared {
    recording: Recording,
    progress: Mutex<Progress>,
    changed: Condvar,
}

impl Shared {
    fn change(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.progress.lock().unwrap_or_else(PoisonError::into_inner));
        self.changed.notify_all();
    }

    /// Whether `holds` is true, at the latest after `sleep`.
    fn reaches(&self, sleep: Duration, holds: impl Fn(&Progress) -> bool) -> bool {
        let progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = (self.changed).wait_timeout_while(progress, sleep, |now| !holds(now));
        holds(&waited.unwrap_or_else(PoisonError::into_inner).0)
    }

    fn run(&self, args: RecordArgs) {
        // After a panic too, nobody may be left waiting.
        struct Ending<'a>(&'a Shared);
        impl Drop for Ending<'_> {
            fn drop(&mut self) {
                self.0.change(|now| now.has_ended = true);
            }
        }
        let _ending = Ending(self);
        let outcome = (self.recording).run(args, &|| self.change(|now| now.is_ready = true));
        self.change(|now| now.outcome = Some(outcome));
    }
}

#[pyclass(frozen, module = "rawlane._native")]
pub struct Recorder {
    shared: Arc<Shared>,
    home: Home,
}

#[pymethods]
impl Recorder {
    #[new]
    fn new(py: Python<'_>, source: PathBuf, keywords: Vec<(String, OsString)>) -> PyResult<Self> {
        check_names::<RecordArgs>(&keywords)?;
        let args = RecordArgs::from_arguments([source.into()], keywords).map_err(exception)?;
        let shared = Arc::<Shared>::default();
        let theirs = Arc::clone(&shared);
        let home = Home::spawn("rawlane-record", move || theirs.run(args))?;
        let recorder = Self { shared, home };
        let has_begun = |now: &Progress| now.is_ready || now.has_ended;
        wait(py, |sleep| {
            recorder.shared.reaches(sleep, has_begun).then_some(())
        })?;
        if !recorder.shared.reaches(Duration::ZERO, |now| now.is_ready) {
            recorder.check()?;
        }
        Ok(recorder)
    }

    /// Whether it has ended, at the latest after `sleep`.
    fn has_ended(&self, py: Python<'_>, sleep: Duration) -> PyResult<bool> {
        self.home.check()?;
        Ok(py.detach(|| self.shared.reaches(sleep, |now| now.has_ended)))
    }

    /// Raises what it has ended with.
    fn check(&self) -> PyResult<()> {
        self.home.check()?;
        let progress = self.shared.progress.lock();
        let outcome = progress
            .unwrap_or_else(PoisonError::into_inner)
            .outcome
            .clone();
        let panicked = || PyRuntimeError::new_err("rawlane's thread has failed");
        outcome.ok_or_else(panicked)?.map_err(|failure| {
            let cause = failure.errno.map(std::io::Error::from_raw_os_error);
            exception_of(failure.kind, failure.message, cause.as_ref())
        })
    }

    fn report(&self, py: Python<'_>) -> PyResult<String> {
        self.home.check()?;
        Ok(py.detach(|| self.shared.recording.report()))
    }

    fn lines(&self) -> PyResult<Vec<String>> {
        self.home.check()?;
        Ok(self.shared.recording.lines())
    }

    #[getter]
    fn is_inherited(&self) -> bool {
        !self.home.is_here()
    }

    fn stop(&self) {
        self.shared.recording.stop();
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.stop();
    }
}
