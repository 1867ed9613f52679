//! Python's end of an [`Intake`].

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use rawlane::{GapState, Result, Retransmissions};
use rawlane_options::{
    Optional, ReceiveArgs, ReceiveReport, ReceiverMetrics, attached_name, keep_control, report_json,
};

use crate::block::Block;
use crate::errors::{Timeout, exception, parse};
use crate::fork;
use crate::intake::{Intake, Next};
use crate::memory::{Claim, Memory};
use crate::unplaced::Unplaced;
use crate::waiting::{Home, answer, wait};

/// A capture's silent pipe keeps the thread from answering. The last report then has to do.
const REPORT_PATIENCE: Duration = Duration::from_secs(1);

#[pyclass(frozen, module = "rawlane._native")]
pub struct Receiver {
    intake: Arc<Intake>,
    home: Home,
    unplaced: Unplaced,
    retransmissions: Option<Retransmissions>,
    /// What the command would have said as it started.
    #[pyo3(get)]
    notes: Vec<String>,
    #[pyo3(get)]
    interface: Option<String>,
    #[pyo3(get)]
    backend_reason: Option<String>,
}

/// What the user has asked for beside the blocks.
#[derive(Clone, Copy, FromPyObject)]
#[pyo3(from_item_all)]
struct Wanted {
    timestamps: bool,
    unplaced: bool,
    control: bool,
    gap_events: bool,
}

#[pymethods]
impl Receiver {
    #[new]
    fn new(
        py: Python<'_>,
        source: PathBuf,
        keywords: Vec<(String, OsString)>,
        memory: Option<Claim>,
        wanted: Wanted,
    ) -> PyResult<Self> {
        let is_attached = attached_name(
            &source,
            !keywords.is_empty()
                || memory.is_some()
                || wanted.unplaced
                || wanted.control
                || wanted.gap_events,
        )
        .map_err(exception)?
        .is_some();
        let mut args: ReceiveArgs = parse(keywords)?;
        let mut notes = args.describe(&source).map_err(exception)?;
        let is_capture = !is_attached && args.endpoints(&source).map_err(exception)?.is_none();
        let capture_warning = args.capture_warning().filter(|_| is_capture);
        let others = [args.layout.receiving_note(), capture_warning];
        notes.extend(others.into_iter().flatten().map(String::from));
        let notes = notes.into_iter().map(rawlane::spelled).collect();
        let metrics = ReceiverMetrics::start(&args).map_err(exception)?;
        let memory = memory.map(Claim::memory).transpose()?;
        let intake = Arc::<Intake>::default();
        let (tell, mut told) = mpsc::channel();
        let theirs = Arc::clone(&intake);
        let unplaced = Unplaced::default();
        let keeper = wanted.unplaced.then(|| unplaced.clone());
        // Opening can wait too, as for a pipe's writer.
        let work = move || match open(&args, &source, wanted, memory, keeper, &theirs) {
            Ok((receiver, retransmissions)) => {
                let names = [receiver.interface(), receiver.backend_reason()];
                if tell
                    .send(Ok((
                        names.map(|name| name.map(String::from)),
                        retransmissions,
                    )))
                    .is_ok()
                {
                    theirs.run(receiver, metrics);
                }
            }
            Err(error) => drop(tell.send(Err(error))),
        };
        let home = Home::spawn("rawlane-recv", work)?;
        let opened = answer(py, &mut told).inspect_err(|_| intake.abandon())?;
        let ([interface, backend_reason], retransmissions) = opened.map_err(exception)?;
        Ok(Self {
            intake,
            home,
            unplaced,
            retransmissions,
            notes,
            interface,
            backend_reason,
        })
    }

    /// `None` is the end. Held blocks may starve the stream for `patience` before that is an error.
    /// A gap event ends the wait early, as a time-out.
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
            Some(Next::Starved { .. } | Next::Events) | None => {
                Err(Timeout::new_err("no block came in time"))
            }
        }
    }

    fn pop_gap_event(&self) -> Option<(&'static str, u64, u64, usize)> {
        let event = self.intake.pop_event()?;
        let state = match event.state {
            GapState::Opened => "opened",
            GapState::Filled => "filled",
            _ => "given_up",
        };
        Some((state, event.key, event.len, event.source))
    }

    fn count_gap_events(&self) -> PyResult<(usize, u64)> {
        self.home.check()?;
        Ok(self.intake.count_events())
    }

    fn push_retransmission(&self, datagram: &[u8]) -> PyResult<()> {
        self.home.check()?;
        let refusal =
            || PyValueError::new_err("this receiver tells of no gaps; give it on_gap_event=");
        let leg = self.retransmissions.as_ref().ok_or_else(refusal)?;
        leg.push(datagram).map_err(exception)
    }

    fn fileno(&self) -> PyResult<RawFd> {
        self.home.check()?;
        Ok(self.intake.descriptor()?)
    }

    fn pop_unplaced(&self) -> Option<(Vec<u8>, u64)> {
        self.unplaced.pop()
    }

    fn count_unplaced(&self) -> PyResult<(usize, u64)> {
        self.home.check()?;
        Ok(self.unplaced.counts())
    }

    fn control(&self) -> PyResult<Option<Vec<Vec<u8>>>> {
        self.home.check()?;
        Ok((self.intake.control().as_ref()).map(|waiting| waiting.try_iter().collect()))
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
    wanted: Wanted,
    memory: Option<Memory>,
    unplaced: Option<Unplaced>,
    intake: &Arc<Intake>,
) -> Result<(rawlane::Receiver, Option<Retransmissions>)> {
    if let Some(name) = attached_name(source, false)? {
        return Ok((
            rawlane::Receiver::attach_until(name, intake.stop_handle())?,
            None,
        ));
    }
    let builder = args.builder()?.timestamps(wanted.timestamps);
    let told = wanted.gap_events.then(|| Arc::clone(intake));
    let builder = builder.optional(told, |builder, intake| {
        builder.on_gap_event(move |event| intake.add_event(event))
    });
    let builder = builder.optional(memory, |builder, memory| memory.give_to(builder));
    let builder = builder.optional(unplaced, |builder, unplaced| unplaced.attach(builder));
    let (builder, waiting) = keep_control(builder, wanted.control);
    *intake.control() = waiting;
    let receiver = args.open(builder, source, intake.stop_handle())?;
    if let Some(cores) = args.cores(&receiver)? {
        cores.pin_this_thread()?;
    }
    let retransmissions = wanted
        .gap_events
        .then(|| receiver.retransmissions())
        .transpose()?;
    Ok((receiver, retransmissions))
}
