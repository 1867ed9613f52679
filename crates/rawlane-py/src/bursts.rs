//! Senders of datagrams and of frames. A call returns when the card is done with its packets.

use std::ffi::OsString;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rawlane::{Buffer, Device, Error, Memory, Pieces, Pool, Result, datagrams, frames};
use rawlane_options::{DatagramSendArgs, FrameSendArgs};

use crate::device::{Facts, Guarded, either, endpoint};
use crate::errors::{exception, moment, parse};
use crate::lent::{LEAST_LENT, Lent, NOT_REGISTERED, PINNED};
use crate::waiting::{Home, answer, wait};

/// What a frame may have beyond the MTU: Ethernet's header and one VLAN tag.
const FRAMING: usize = 18;
/// How long before its time a burst goes to the library, whose wait no signal ends.
const LEAD: Duration = Duration::from_millis(150);

enum Level {
    Datagrams(datagrams::Sender<Packet>),
    Frames(frames::Sender<Packet>),
}

struct Packet {
    /// Its number in the call.
    index: usize,
    /// Has those parts that the card cannot read where they are.
    copy: Option<Buffer>,
    parts: Vec<Part>,
}

enum Part {
    InPlace(Lent),
    Copied(Range<usize>),
}

impl Pieces for Packet {
    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let copy = self.copy.as_deref().unwrap_or_default();
        self.parts.iter().map(|part| match part {
            Part::InPlace(bytes) => bytes.as_ref(),
            Part::Copied(place) => &copy[place.clone()],
        })
    }
}

/// One part of every packet.
enum Column {
    /// An array with a row of this length for each.
    Rows(Lent, usize),
    /// A buffer for each, or one for all.
    Buffers(Vec<Lent>),
}

impl Column {
    fn new((buffers, row_len): (Vec<PyBuffer<u8>>, Option<usize>), count: usize) -> PyResult<Self> {
        let all: Vec<_> = buffers
            .into_iter()
            .map(Lent::new)
            .collect::<PyResult<_>>()?;
        match (&all[..], row_len) {
            ([rows], Some(len)) if len.checked_mul(count) == Some(rows.as_ref().len()) => {
                Ok(Self::Rows(rows.clone(), len))
            }
            (_, None) if all.len() == 1 || all.len() == count => Ok(Self::Buffers(all)),
            _ => Err(PyValueError::new_err(format!(
                "every argument must have a part for each of the {count} packets, or be one buffer"
            ))),
        }
    }

    fn part(&self, index: usize) -> Lent {
        match self {
            Self::Rows(rows, len) => rows.slice(index * len..(index + 1) * len),
            Self::Buffers(all) => each(all, index).clone(),
        }
    }
}

/// A packet's own, or the one for all.
fn each<T>(all: &[T], index: usize) -> &T {
    all.get(index).unwrap_or(&all[0])
}

struct Queue {
    level: Level,
    device: Device,
    /// Made when something first has to be copied.
    pool: Option<Pool>,
    registered: Vec<(Lent, Memory)>,
}

#[derive(Default)]
struct State {
    /// `None` once closed.
    queue: Option<Queue>,
    counts: Counts,
}

#[derive(Clone, Copy, Default, IntoPyObject)]
struct Counts {
    sent: u64,
    failed: u64,
    copied: u64,
    max_lag: f64,
}

impl State {
    fn queue(&mut self) -> Result<(&mut Queue, &mut Counts)> {
        let closed = || Error::invalid("the sender is closed");
        Ok((self.queue.as_mut().ok_or_else(closed)?, &mut self.counts))
    }
}

impl Counts {
    fn note(&mut self, packet: &Packet, is_sent: bool) {
        self.sent += u64::from(is_sent);
        self.failed += u64::from(!is_sent);
        self.copied += u64::from(packet.copy.is_some());
    }
}

/// One call's packets.
struct Job {
    columns: Vec<Column>,
    to: Vec<Arc<datagrams::Destination>>,
    at: Option<SystemTime>,
    count: usize,
    /// The packets that are still to be made from what is `locked`.
    window: Range<usize>,
    locked: Vec<(Lent, Memory)>,
    burst: Vec<Packet>,
}

impl Job {
    fn check(&self, queue: &Queue) -> Result<()> {
        let is_addressed = self.to.len() == 1 || self.to.len() == self.count;
        if matches!(queue.level, Level::Datagrams(_)) && !is_addressed {
            return Err(Error::invalid(format!(
                "there are {} destinations for {} packets; give one, or one for each",
                self.to.len(),
                self.count
            )));
        }
        let mut parts = Vec::new();
        for index in 0..self.count {
            parts.clear();
            parts.extend(self.columns.iter().map(|column| column.part(index)));
            let pieces = parts.iter().map(Lent::as_ref);
            let checked = match &queue.level {
                Level::Frames(sender) => sender.check_len(pieces),
                Level::Datagrams(sender) => {
                    sender.check_len(pieces, each(&self.to, index).as_ref())
                }
            };
            checked.map_err(|error| {
                Error::invalid(format!(
                    "packet {index} cannot be sent, so none was: {error}"
                ))
            })?;
        }
        Ok(())
    }

    /// Locks the next part of each large array. One that cannot be locked is copied.
    fn open_window(&mut self, queue: &Queue) {
        let large = self.columns.iter().filter_map(|column| match column {
            Column::Rows(rows, len) if rows.as_ref().len() >= LEAST_LENT => Some((rows, *len)),
            _ => None,
        });
        let large = Vec::from_iter(large.filter(|(rows, _)| !is_in(&queue.registered, rows)));
        let row_len: usize = large.iter().map(|(_, len)| len).sum();
        let most = PINNED.checked_div(row_len).unwrap_or(self.count);
        let Range { start, end } = self.window.end..self.count.min(self.window.end + most.max(1));
        self.window = start..end;
        for (rows, len) in large {
            let part = rows.slice(start * len..end * len);
            let memory = queue.device.register(part.clone());
            self.locked.extend(memory.map(|memory| (part, memory)));
        }
    }

    /// `None` while every buffer for copies is in flight.
    fn packet(&self, queue: &mut Queue, index: usize) -> Result<Option<Packet>> {
        let (mut copy, mut parts, mut copied) = (None, Vec::new(), 0);
        let most = either!(&queue.level, sender => sender.max_pieces());
        let all = self.columns.iter().map(|column| column.part(index));
        let mut all = all.filter(|part| !part.as_ref().is_empty()).peekable();
        while let Some(part) = all.next() {
            let bytes = part.as_ref();
            // The last piece is kept for a copy of all the parts that are left.
            let has_room = parts.len() + usize::from(all.peek().is_some()) < most;
            if has_room && (is_in(&self.locked, &part) || is_in(&queue.registered, &part)) {
                parts.push(Part::InPlace(part));
                continue;
            }
            if copy.is_none() {
                copy = queue.buffer()?;
            }
            let Some(buffer) = &mut copy else {
                return Ok(None);
            };
            let place = copied..copied + bytes.len();
            buffer[place.clone()].copy_from_slice(bytes);
            copied = place.end;
            match parts.last_mut() {
                Some(Part::Copied(before)) => before.end = copied,
                _ => parts.push(Part::Copied(place)),
            }
        }
        Ok(Some(Packet { index, copy, parts }))
    }

    fn fill_burst(&mut self, queue: &mut Queue) -> Result<()> {
        let room = either!(&queue.level, sender => sender.room());
        while !self.window.is_empty() && self.burst.len() < room {
            let index = self.window.start;
            // A burst with a time has one destination.
            let is_elsewhere = self.to.len() > 1 && !Arc::ptr_eq(&self.to[index], &self.to[0]);
            if self.at.is_some() && is_elsewhere {
                break;
            }
            let Some(packet) = self.packet(queue, index)? else {
                break;
            };
            self.burst.push(packet);
            self.window.start += 1;
        }
        Ok(())
    }

    fn post(&mut self, level: &mut Level) -> Result<usize> {
        let burst = &mut self.burst;
        match (level, &self.to[..], self.at.take()) {
            (Level::Frames(sender), _, None) => sender.send(burst),
            (Level::Frames(sender), _, Some(time)) => sender.send_at(burst, time),
            (Level::Datagrams(sender), [to], None) => sender.send(burst, to),
            (Level::Datagrams(sender), all, None) => {
                sender.send_each(burst, |one| &*all[one.index])
            }
            (Level::Datagrams(sender), all, Some(time)) => sender.send_at(burst, &all[0], time),
        }
    }

    /// Works for about as long as `slice`, and tells whether the card is done with every packet.
    fn advance(&mut self, state: &mut State, slice: Duration) -> Result<bool> {
        let ((queue, counts), start) = (state.queue()?, Instant::now());
        let until = self
            .at
            .and_then(|at| at.duration_since(SystemTime::now()).ok());
        if let Some(early) = until.and_then(|until| until.checked_sub(LEAD)) {
            thread::sleep(early.min(slice));
            return Ok(false);
        }
        while start.elapsed() < slice {
            let level = &mut queue.level;
            either!(&mut *level, one => one.reap(|packet, end| counts.note(&packet, end.is_ok())))?;
            counts.max_lag = either!(&*level, sender => sender.max_lag()).as_secs_f64();
            let is_idle = either!(&*level, sender => sender.in_flight()) == 0;
            if is_idle && self.window.is_empty() && self.burst.is_empty() {
                self.locked.clear();
                if self.window.end == self.count {
                    return Ok(true);
                }
                self.open_window(queue);
            }
            self.fill_burst(queue)?;
            if self.burst.is_empty() || self.post(&mut queue.level)? == 0 {
                either!(&mut queue.level, sender => sender.wait(slice))?;
            }
        }
        Ok(false)
    }
}

fn is_in(registered: &[(Lent, Memory)], part: &Lent) -> bool {
    (registered.iter()).any(|(all, _)| all.place_of(part).is_some())
}

impl Queue {
    fn buffer(&mut self) -> Result<Option<Buffer>> {
        let len = self.device.mtu() + FRAMING;
        let pool = match &mut self.pool {
            Some(pool) => pool,
            none => none.insert(self.device.pool((PINNED / len).clamp(1, 256), len)?),
        };
        let mut buffer = pool.take();
        if let Some(buffer) = &mut buffer {
            buffer.set_len(len)?;
        }
        Ok(buffer)
    }

    /// After a failure or a signal, so that the next call hears only of its own packets.
    fn settle(&mut self, counts: &mut Counts) {
        let note = |packet, end: std::result::Result<(), _>| counts.note(&packet, end.is_ok());
        let _ = either!(&mut self.level, sender => sender.flush(Duration::from_secs(1), note));
    }
}

/// An address, with the way to it.
#[pyclass(frozen, module = "rawlane._native")]
pub struct Destination(Arc<datagrams::Destination>);

#[pymethods]
impl Destination {
    /// The address and the port that datagrams come from.
    #[getter]
    fn source(&self) -> (String, u16) {
        (self.0.source().ip().to_string(), self.0.source().port())
    }

    /// The longest payload that fits the MTU.
    #[getter]
    fn max_payload_len(&self) -> usize {
        self.0.max_payload_len()
    }
}

#[pyclass(frozen, module = "rawlane._native")]
pub struct Bursts {
    state: Guarded<State>,
    #[pyo3(get)]
    device: Facts,
}

#[pymethods]
impl Bursts {
    #[new]
    fn new(
        py: Python<'_>,
        interface: &str,
        keywords: Vec<(String, OsString)>,
        frames: bool,
    ) -> PyResult<Self> {
        let opened = if frames {
            let args: FrameSendArgs = parse(keywords)?;
            (py.detach(|| args.open(interface))).map(|(device, one)| (device, Level::Frames(one)))
        } else {
            let args: DatagramSendArgs = parse(keywords)?;
            (py.detach(|| args.open(interface)))
                .map(|(device, one)| (device, Level::Datagrams(one)))
        };
        let (device, level) = opened.map_err(exception)?;
        Ok(Self {
            device: Facts::of(&device),
            state: Guarded::new(State {
                queue: Some(Queue {
                    level,
                    device,
                    pool: None,
                    registered: Vec::new(),
                }),
                ..State::default()
            }),
        })
    }

    /// A neighbour may take seconds to answer, so a thread waits for it.
    fn resolve(this: Py<Self>, py: Python<'_>, address: &str) -> PyResult<Destination> {
        this.get().state.1.check()?;
        let endpoint = endpoint(address)?;
        if endpoint.is_ethernet() {
            return Err(PyValueError::new_err(format!(
                "{endpoint} has no UDP datagrams; send to it with a FrameSender or a Sender"
            )));
        }
        let (cancel, (tell, mut told)) = (Arc::<AtomicBool>::default(), mpsc::channel());
        let theirs = Arc::clone(&cancel);
        Home::spawn("rawlane-resolve", move || {
            let found = this
                .get()
                .state
                .locked(|state| match &mut state.queue()?.0.level {
                    Level::Datagrams(sender) => sender.resolve_unless(endpoint.address(), theirs),
                    Level::Frames(_) => {
                        Err(Error::invalid("a frame has its destination in its header"))
                    }
                });
            // The sender goes back too, so that it is let go of with the GIL.
            drop(tell.send((found, this)));
        })?;
        let (found, _) =
            answer(py, &mut told).inspect_err(|_| cancel.store(true, Ordering::Relaxed))?;
        Ok(Destination(Arc::new(found.map_err(exception)?)))
    }

    /// Each column is its buffers, and the length of a row if it is one array.
    fn send(
        &self,
        py: Python<'_>,
        columns: Vec<(Vec<PyBuffer<u8>>, Option<usize>)>,
        count: usize,
        to: Vec<Py<Destination>>,
        at: Option<&str>,
    ) -> PyResult<()> {
        let columns = columns.into_iter().map(|column| Column::new(column, count));
        let mut job = Job {
            columns: columns.collect::<PyResult<_>>()?,
            to: to.iter().map(|one| Arc::clone(&one.get().0)).collect(),
            at: at.map(moment).transpose()?,
            count,
            window: 0..0,
            locked: Vec::new(),
            burst: Vec::new(),
        };
        self.state.with(py, |state| job.check(state.queue()?.0))?;
        let outcome = wait(py, |slice| {
            let is_done = self.state.locked(|state| job.advance(state, slice));
            is_done.map(|is_done| is_done.then_some(())).transpose()
        });
        let outcome = outcome.and_then(|outcome| outcome.map_err(exception));
        if outcome.is_err() {
            let settle =
                |state: &mut State| state.queue().map(|(queue, counts)| queue.settle(counts));
            drop(self.state.with(py, settle));
        }
        outcome
    }

    fn register(&self, py: Python<'_>, data: PyBuffer<u8>) -> PyResult<()> {
        let data = Lent::new(data)?;
        self.state.with(py, |state| {
            let (queue, _) = state.queue()?;
            let memory = queue.device.register(data.clone())?;
            queue.registered.push((data, memory));
            Ok(())
        })
    }

    fn unregister(&self, py: Python<'_>, data: PyBuffer<u8>) -> PyResult<()> {
        let data = Lent::new(data)?;
        self.state.with(py, |state| {
            let registered = &mut state.queue()?.0.registered;
            let found = registered.iter().position(|(all, _)| all.is(&data));
            registered.remove(found.ok_or_else(|| Error::invalid(NOT_REGISTERED))?);
            Ok(())
        })
    }

    fn counts(&self, py: Python<'_>) -> PyResult<Counts> {
        self.state.with(py, |state| Ok(state.counts))
    }

    #[getter]
    fn is_inherited(&self) -> bool {
        !self.state.1.is_here()
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.state.with(py, |state| {
            state.queue = None;
            Ok(())
        })
    }
}
