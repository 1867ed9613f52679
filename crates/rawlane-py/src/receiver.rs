//! Python's end of an [`Intake`].

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use pyo3::exceptions::{PyBufferError, PyTimeoutError};
use pyo3::prelude::*;
use rawlane::Result;
use rawlane_options::{ReceiveArgs, ReceiveReport, attached_name, report_json};

use crate::block::Block;
use crate::errors::{exception, parse};
use crate::fork;
use crate::intake::{Intake, Next};
use crate::waiting::{Home, answer, wait};

/// A capture's silent pipe keeps the thread from answering. The last report then has to do.
const REPORT_PATIENCE: Duration = Duration::from_secs(1);

#[pyclass(frozen, module = "rawlane._native")]
pub struct Receiver {
    intake: Arc<Intake>,
    home: Home,
    /// What the command would have said as it started.
    #[pyo3(get)]
    notes: Vec<&'static str>,
    #[pyo3(get)]
    interface: Option<String>,
    #[pyo3(get)]
    backend_reason: Option<String>,
}

#[pymethods]
impl Receiver {
    #[new]
    fn new(
        py: Python<'_>,
        source: PathBuf,
        keywords: Vec<(String, OsString)>,
        timestamps: bool,
    ) -> PyResult<Self> {
        let is_attached = attached_name(&source, !keywords.is_empty())
            .map_err(exception)?
            .is_some();
        let args: ReceiveArgs = parse(keywords)?;
        let is_capture = !is_attached && args.endpoint(&source).map_err(exception)?.is_none();
        let capture_warning = args.capture_warning().filter(|_| is_capture);
        let notes = [args.layout.receiving_note(), capture_warning];
        let intake = Arc::<Intake>::default();
        let (tell, mut told) = mpsc::channel();
        let theirs = Arc::clone(&intake);
        // Opening can wait too, as for a pipe's writer.
        let work = move || match open(&args, &source, timestamps, &theirs) {
            Ok(receiver) => {
                let names = [receiver.interface(), receiver.backend_reason()];
                if tell
                    .send(Ok(names.map(|name| name.map(String::from))))
                    .is_ok()
                {
                    theirs.run(receiver);
                }
            }
            Err(error) => drop(tell.send(Err(error))),
        };
        let home = Home::spawn("rawlane-recv", work)?;
        let opened = answer(py, &mut told).inspect_err(|_| intake.abandon())?;
        let [interface, backend_reason] = opened.map_err(exception)?;
        Ok(Self {
            intake,
            home,
            notes: notes.into_iter().flatten().collect(),
            interface,
            backend_reason,
        })
    }

    /// `None` is the end. Held blocks may starve the stream for `patience` before that is an error.
    fn recv(
        &self,
        py: Python<'_>,
        timeout: Option<Duration>,
        patience: Duration,
    ) -> PyResult<Option<Block>> {
        self.home.check()?;
        let start = Instant::now();
        let left = || timeout.map_or(Duration::MAX, |all| all.saturating_sub(start.elapsed()));
        let is_up = |since: Instant| since.max(start).elapsed() >= patience;
        let next = wait(py, |sleep| match self.intake.next(sleep.min(left())) {
            Some(Next::Starved { since, .. }) if !is_up(since) && !left().is_zero() => None,
            None if !left().is_zero() => None,
            next => Some(next),
        })?;
        match next {
            Some(Next::Block(taken)) => Ok(Some(Block(fork::hold(py, taken)))),
            Some(Next::Ended) => Ok(None),
            Some(Next::Failed(error)) => Err(exception(error)),
            Some(Next::Starved { held, since }) if since.elapsed() >= patience => {
                Err(PyBufferError::new_err(format!(
                    "the receiver has no memory left, as {held} of its blocks are held, or arrays \
                     of them; keep copies instead, as in block.payload.copy(), or raise memory="
                )))
            }
            Some(Next::Starved { .. }) | None => {
                Err(PyTimeoutError::new_err("no block came in time"))
            }
        }
    }

    fn report(&self, py: Python<'_>) -> PyResult<String> {
        self.home.check()?;
        self.intake.ask_for_report();
        let start = Instant::now();
        let is_late = || start.elapsed() >= REPORT_PATIENCE;
        wait(py, |sleep| {
            (self.intake.has_answered(sleep) || is_late()).then_some(())
        })?;
        let (ledger, failure) = self.intake.report();
        Ok(report_json(
            &ReceiveReport::from(ledger),
            failure.as_deref(),
        ))
    }

    /// Whether it was opened before a fork, and is the parent's.
    #[getter]
    fn is_inherited(&self) -> bool {
        !self.home.is_here()
    }

    fn stop(&self) {
        self.intake.stop();
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        if !self.home.is_here() {
            return Ok(());
        }
        self.intake.abandon();
        wait(py, |sleep| self.intake.has_ended(sleep).then_some(()))
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        // A fork may have inherited the lock while it was taken.
        if self.home.is_here() {
            self.intake.abandon();
        }
    }
}

fn open(
    args: &ReceiveArgs,
    source: &Path,
    timestamps: bool,
    intake: &Intake,
) -> Result<rawlane::Receiver> {
    if let Some(name) = attached_name(source, false)? {
        return rawlane::Receiver::attach(name);
    }
    let builder = args.builder()?.timestamps(timestamps);
    let receiver = args.open(builder, source, intake.stop_flag())?;
    if let Some(cores) = args.cores(&receiver)? {
        cores.pin_this_thread()?;
    }
    Ok(receiver)
}
