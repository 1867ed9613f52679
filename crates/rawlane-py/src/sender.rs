//! A sender on a thread of its own, so that the caller is free to notice Ctrl-C and cancel it.

use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use rawlane::{Endpoint, ErrorKind, SendBuffer, SendReport};
use rawlane_options::{SendArgs, report_json};

use crate::errors::{exception, parse};
use crate::waiting::{Home, answer};

enum Job {
    Cut(SendBuffer, usize),
    Packets(SendBuffer, Vec<usize>),
    Flush,
}

/// How a job went, and the buffer for the next one.
struct Done(rawlane::Result<()>, Option<SendBuffer>);

/// The report, and the last failure that cost more than a reset.
type Account = Arc<Mutex<(SendReport, Option<String>)>>;

struct Line {
    jobs: mpsc::Sender<Job>,
    done: mpsc::Receiver<Done>,
    buffer: Option<SendBuffer>,
    /// A signal cut the wait for a job short.
    is_busy: bool,
}

#[pyclass(frozen, module = "rawlane._native")]
pub struct Sender {
    /// `None` once closed.
    line: Mutex<Option<Line>>,
    cancel: Arc<AtomicBool>,
    account: Account,
    home: Home,
    #[pyo3(get)]
    payload_len: usize,
    #[pyo3(get)]
    buffer_len: usize,
    #[pyo3(get)]
    interface: String,
}

#[pymethods]
impl Sender {
    #[new]
    fn new(py: Python<'_>, destination: &str, keywords: Vec<(String, OsString)>) -> PyResult<Self> {
        let args: SendArgs = parse(keywords)?;
        let destination: Endpoint = destination.parse().map_err(exception)?;
        let layout = args.layout.for_sending().map_err(exception)?;
        let (cancel, account) = (Arc::<AtomicBool>::default(), Account::default());
        let builder = args.builder().layout(layout).cancel_on(Arc::clone(&cancel));
        let (tell, mut told) = mpsc::channel();
        let ((jobs, to_do), (finish, done)) = (mpsc::channel(), mpsc::channel());
        let theirs = Arc::clone(&account);
        let work = move || {
            let connected = builder.connect(destination);
            match connected.and_then(|mut sender| Ok((sender.buffer()?, sender))) {
                Ok((buffer, sender)) => {
                    lock(&theirs).0.clone_from(sender.report());
                    let interface = sender.interface().to_owned();
                    let _ = tell.send(Ok((buffer, sender.payload_len(), interface)));
                    serve(sender, &to_do, &finish, &theirs);
                }
                Err(error) => drop(tell.send(Err(error))),
            }
        };
        let home = Home::spawn("rawlane-send", work)?;
        let (buffer, payload_len, interface) = answer(py, &mut told)?.map_err(exception)?;
        Ok(Self {
            buffer_len: buffer.len(),
            line: Mutex::new(Some(Line {
                jobs,
                done,
                buffer: Some(buffer),
                is_busy: false,
            })),
            cancel,
            account,
            home,
            payload_len,
            interface,
        })
    }

    /// Sends at most `buffer_len` bytes, as payloads of these lengths or else of `payload_len`.
    fn send(
        &self,
        py: Python<'_>,
        data: PyBuffer<u8>,
        lengths: Option<Vec<usize>>,
    ) -> PyResult<()> {
        let len = data.len_bytes();
        if len > self.buffer_len {
            let refusal = format!("a payload of {len} bytes is too long for one packet");
            return Err(PyValueError::new_err(refusal));
        }
        self.on_line(py, |line| {
            let mut buffer = loop {
                match line.buffer.take() {
                    Some(buffer) => break buffer,
                    None => self.work(py, line, Job::Flush)?,
                }
            };
            data.copy_to_slice(py, &mut buffer[..len])?;
            let job = match lengths {
                Some(lengths) => Job::Packets(buffer, lengths),
                None => Job::Cut(buffer, len),
            };
            self.work(py, line, job)
        })
    }

    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        self.on_line(py, |line| self.work(py, line, Job::Flush))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        if !self.home.is_here() || self.line()?.is_none() {
            return Ok(());
        }
        let flushed = self.flush(py);
        if let Some(Line { jobs, done, .. }) = self.line()?.take() {
            drop(jobs);
            // The thread hangs up once it has let go of the interface.
            if flushed.is_ok() {
                py.detach(move || done.into_iter().for_each(drop));
            }
        }
        flushed
    }

    /// Whether it was opened before a fork, and is the parent's.
    #[getter]
    fn is_inherited(&self) -> bool {
        !self.home.is_here()
    }

    fn report(&self) -> PyResult<String> {
        self.home.check()?;
        let (report, failure) = &*lock(&self.account);
        Ok(report_json(report, failure.as_deref()))
    }
}

impl Sender {
    fn line(&self) -> PyResult<MutexGuard<'_, Option<Line>>> {
        self.home.check()?;
        let busy = |_| PyRuntimeError::new_err("the sender is in the middle of another call");
        self.line.try_lock().map_err(busy)
    }

    fn on_line(&self, py: Python<'_>, act: impl FnOnce(&mut Line) -> PyResult<()>) -> PyResult<()> {
        let mut line = self.line()?;
        let closed = || PyValueError::new_err("the sender is closed");
        let line = line.as_mut().ok_or_else(closed)?;
        if line.is_busy {
            self.finish(py, line)?;
        }
        act(line)
    }

    fn work(&self, py: Python<'_>, line: &mut Line, job: Job) -> PyResult<()> {
        line.buffer = None;
        self.cancel.store(false, Ordering::Relaxed);
        // If the thread is gone, waiting for it says so.
        let _ = line.jobs.send(job);
        line.is_busy = true;
        self.finish(py, line)
    }

    fn finish(&self, py: Python<'_>, line: &mut Line) -> PyResult<()> {
        let cancel = |_: &PyErr| self.cancel.store(true, Ordering::Relaxed);
        let Done(outcome, buffer) = answer(py, &mut line.done).inspect_err(cancel)?;
        (line.buffer, line.is_busy) = (buffer, false);
        outcome.map_err(exception)
    }
}

fn serve(
    mut sender: rawlane::Sender,
    jobs: &mpsc::Receiver<Job>,
    done: &mpsc::Sender<Done>,
    account: &Account,
) {
    for job in jobs {
        let outcome = match job {
            Job::Cut(buffer, len) => sender.send(buffer, len),
            Job::Packets(buffer, lengths) => sender.send_packets(buffer, &lengths),
            Job::Flush => sender.flush(),
        };
        let (outcome, buffer) = match sender.buffer() {
            Ok(buffer) => (outcome, Some(buffer)),
            Err(error) => (Err(error), None),
        };
        let mut account = lock(account);
        account.0.clone_from(sender.report());
        if let Err(error) = &outcome
            && !matches!(error.kind(), ErrorKind::Reset | ErrorKind::InvalidInput)
        {
            account.1 = Some(error.to_string());
        }
        let _ = done.send(Done(outcome, buffer));
    }
}

fn lock(account: &Account) -> MutexGuard<'_, (SendReport, Option<String>)> {
    account.lock().unwrap_or_else(PoisonError::into_inner)
}
