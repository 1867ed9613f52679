//! A sender on a thread of its own, so that the caller is free to notice Ctrl-C and cancel it.

use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::SystemTime;

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use rawlane::{DeviceMemory, DeviceSlice, Error, ErrorKind, SendBuffer, SendReport};
use rawlane_options::{SendArgs, report_json};

use crate::errors::{exception, moment, parse};
use crate::lent::{LEAST_LENT, Lent, NOT_REGISTERED, send_lent};
use crate::memory::Claim;
use crate::waiting::{Home, answer};

enum Job {
    Cut(SendBuffer, usize),
    Packets(SendBuffer, Vec<usize>),
    Arrays(Vec<Lent>),
    Schedule(SystemTime),
    /// Sent from where it is, and flushed.
    Lend(Lent),
    /// Kept registered until the sender is closed.
    Register(Lent),
    Unregister(Lent),
    RegisterDevice(DeviceMemory),
    /// An address and a length, which are sent and flushed.
    SendDevice(u64, usize),
    Heartbeat,
    Flush,
    Finish,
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
    /// So that the last handle goes on a thread of Python's: those that stay, and the last job's.
    registered: Vec<Lent>,
    lent: Vec<Lent>,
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
    #[pyo3(get)]
    backend_reason: Option<String>,
    #[pyo3(get)]
    sdp: String,
}

#[pymethods]
impl Sender {
    #[new]
    fn new(py: Python<'_>, destination: &str, keywords: Vec<(String, OsString)>) -> PyResult<Self> {
        let args: SendArgs = parse(keywords)?;
        let destination = args.destination(destination).map_err(exception)?;
        let layout = args.layout().map_err(exception)?;
        let (cancel, account) = (Arc::<AtomicBool>::default(), Account::default());
        let builder = args.builder().layout(layout).cancel_on(Arc::clone(&cancel));
        let (tell, mut told) = mpsc::channel();
        let ((jobs, to_do), (finish, done)) = (mpsc::channel(), mpsc::channel());
        let (theirs, cancelled) = (Arc::clone(&account), Arc::clone(&cancel));
        let work = move || {
            let connected = destination.open(builder);
            match connected.and_then(|mut sender| Ok((sender.buffer()?, sender))) {
                Ok((buffer, sender)) => {
                    lock(&theirs).0.clone_from(sender.report());
                    let texts = (
                        sender.interface().to_owned(),
                        sender.backend_reason().map(String::from),
                        sender.sdp(),
                    );
                    let _ = tell.send(Ok((buffer, sender.payload_len(), texts)));
                    serve(sender, &to_do, &finish, (&theirs, &cancelled));
                }
                Err(error) => drop(tell.send(Err(error))),
            }
        };
        let home = Home::spawn("rawlane-send", work)?;
        let (buffer, payload_len, (interface, backend_reason, sdp)) =
            answer(py, &mut told)?.map_err(exception)?;
        Ok(Self {
            buffer_len: buffer.len(),
            line: Mutex::new(Some(Line {
                jobs,
                done,
                buffer: Some(buffer),
                is_busy: false,
                registered: Vec::new(),
                lent: Vec::new(),
            })),
            cancel,
            account,
            home,
            payload_len,
            interface,
            backend_reason,
            sdp,
        })
    }

    /// Sends payloads of these lengths, which have at most `buffer_len` bytes, or else cuts them.
    fn send(
        &self,
        py: Python<'_>,
        data: PyBuffer<u8>,
        lengths: Option<Vec<usize>>,
    ) -> PyResult<()> {
        let len = data.len_bytes();
        if len > self.buffer_len && lengths.is_some() {
            let refusal = format!("a payload of {len} bytes is too long for one packet");
            return Err(PyValueError::new_err(refusal));
        }
        let data = Lent::new(data)?;
        self.on_line(py, |line| {
            let is_registered = line
                .registered
                .iter()
                .any(|all| all.place_of(&data).is_some());
            if lengths.is_none() && (len >= LEAST_LENT || is_registered) {
                line.lent = vec![data.clone()];
                self.work(py, line, Job::Lend(data))?;
                line.lent.clear();
                return Ok(());
            }
            let mut buffer = loop {
                match line.buffer.take() {
                    Some(buffer) => break buffer,
                    None => self.work(py, line, Job::Flush)?,
                }
            };
            buffer[..len].copy_from_slice(data.as_ref());
            let job = match lengths {
                Some(lengths) => Job::Packets(buffer, lengths),
                None => Job::Cut(buffer, len),
            };
            self.work(py, line, job)
        })
    }

    fn send_arrays(&self, py: Python<'_>, arrays: Vec<PyBuffer<u8>>) -> PyResult<()> {
        let arrays: Vec<_> = arrays.into_iter().map(Lent::new).collect::<PyResult<_>>()?;
        self.on_line(py, |line| {
            line.lent.clone_from(&arrays);
            self.work(py, line, Job::Arrays(arrays))?;
            line.lent.clear();
            Ok(())
        })
    }

    fn schedule(&self, py: Python<'_>, time: &str) -> PyResult<()> {
        let time = moment(time)?;
        self.on_line(py, |line| self.work(py, line, Job::Schedule(time)))
    }

    fn register(&self, py: Python<'_>, data: PyBuffer<u8>) -> PyResult<()> {
        let data = Lent::new(data)?;
        self.on_line(py, |line| {
            line.lent = vec![data.clone()];
            self.work(py, line, Job::Register(data))?;
            line.registered.append(&mut line.lent);
            Ok(())
        })
    }

    fn unregister(&self, py: Python<'_>, data: PyBuffer<u8>) -> PyResult<()> {
        let data = Lent::new(data)?;
        self.on_line(py, |line| {
            let found = line.registered.iter().position(|all| all.is(&data));
            let found = found.ok_or_else(|| PyValueError::new_err(NOT_REGISTERED))?;
            let kept = line.registered.remove(found);
            line.lent = vec![kept.clone()];
            self.work(py, line, Job::Unregister(kept))?;
            line.lent.clear();
            Ok(())
        })
    }

    fn register_device(&self, py: Python<'_>, memory: Claim) -> PyResult<()> {
        let job = Job::RegisterDevice(memory.on_device()?);
        self.on_line(py, |line| self.work(py, line, job))
    }

    fn send_device(&self, py: Python<'_>, address: u64, len: usize) -> PyResult<()> {
        self.on_line(py, |line| {
            self.work(py, line, Job::SendDevice(address, len))
        })
    }

    fn heartbeat(&self, py: Python<'_>) -> PyResult<()> {
        self.on_line(py, |line| self.work(py, line, Job::Heartbeat))
    }

    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        self.on_line(py, |line| self.work(py, line, Job::Flush))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        if !self.home.is_here() || self.line()?.is_none() {
            return Ok(());
        }
        let flushed = self.on_line(py, |line| self.work(py, line, Job::Finish));
        if let Some(line) = self.line()?.take() {
            let Line { jobs, done, .. } = line;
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
    (account, cancel): (&Account, &AtomicBool),
) {
    let (mut registered, mut on_device) = (Vec::<(Lent, _)>::new(), Vec::new());
    for job in jobs {
        let outcome = match job {
            Job::Cut(buffer, len) => sender.send(buffer, len),
            Job::Packets(buffer, lengths) => sender.send_packets(buffer, &lengths),
            Job::Arrays(all) => sender.send_arrays(&Vec::from_iter(all.iter().map(Lent::as_ref))),
            Job::Schedule(time) => sender.schedule(time),
            Job::Lend(data) => send_lent(&mut sender, &data, &registered, cancel),
            Job::Register(data) => {
                (sender.register(data.clone())).map(|memory| registered.push((data, memory)))
            }
            Job::Unregister(data) => {
                let found = registered.iter().position(|(all, _)| all.is(&data));
                drop(found.map(|found| registered.remove(found)));
                sender.flush()
            }
            Job::RegisterDevice(memory) => {
                (sender.register_device_memory(memory)).map(|memory| on_device.push(memory))
            }
            Job::SendDevice(address, len) => find(&on_device, address, len)
                .and_then(|part| sender.send_device_memory(&part).and(sender.flush())),
            Job::Heartbeat => sender.heartbeat(),
            Job::Flush => sender.flush(),
            Job::Finish => sender.finish(),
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

fn find(registered: &[DeviceSlice], address: u64, len: usize) -> rawlane::Result<DeviceSlice> {
    let part = registered.iter().find_map(|memory| {
        let start = address.checked_sub(memory.address())? as usize;
        memory.slice(start..)?.slice(..len)
    });
    part.ok_or_else(|| Error::invalid("this device memory is not registered"))
}

fn lock(account: &Account) -> MutexGuard<'_, (SendReport, Option<String>)> {
    account.lock().unwrap_or_else(PoisonError::into_inner)
}
