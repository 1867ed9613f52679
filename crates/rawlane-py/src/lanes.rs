//! Receivers of datagrams and of frames. They have no thread: the caller's takes the packets.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use rawlane::frames::Filter;
use rawlane::{Counts, Device, Endpoint, Error, Lane, Result, datagrams, frames};
use rawlane_options::{DatagramReceiveArgs, FilterArgs, FrameReceiveArgs};
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};

use crate::batch::Batch;
use crate::bell::Bell;
use crate::device::{Facts, Guarded, either, endpoint};
use crate::errors::{Timeout, exception, parse};
use crate::waiting::wait;

type Keywords = Vec<(String, OsString)>;

enum Level {
    Datagrams(datagrams::Receiver),
    Frames(frames::Receiver),
}

/// A datagram receiver's address, or the keywords of a frame receiver's filter.
#[derive(FromPyObject)]
enum Wanted {
    Address(String),
    Filter(Keywords),
}

enum Choice {
    Datagrams(Endpoint),
    Frames(Filter),
}

impl Wanted {
    fn choice(self) -> PyResult<Choice> {
        Ok(match self {
            Self::Address(text) => Choice::Datagrams(endpoint(&text)?),
            Self::Filter(keywords) => {
                Choice::Frames(parse::<FilterArgs>(keywords)?.filter().map_err(exception)?)
            }
        })
    }
}

/// Python knows a lane by a number, which is never used again.
#[derive(Default)]
struct Numbers {
    lanes: Vec<(u64, Lane)>,
    next: u64,
}

impl Numbers {
    fn of(&mut self, lane: Lane) -> u64 {
        if let Some(&(number, _)) = self.lanes.iter().find(|&&(_, other)| other == lane) {
            return number;
        }
        self.lanes.push((self.next, lane));
        self.next += 1;
        self.next - 1
    }

    fn lane(&self, number: u64) -> Result<Lane> {
        let found = self.lanes.iter().find(|&&(other, _)| other == number);
        let refusal = || Error::invalid(format!("there is no lane {number}, or it has been left"));
        found.map(|&(_, lane)| lane).ok_or_else(refusal)
    }
}

struct State {
    /// `None` once closed.
    open: Option<(Level, Device)>,
    numbers: Numbers,
    /// It rings unless the level's own descriptor has been armed, so that no wake-up is missed.
    bell: Bell,
    is_stopped: bool,
    /// With the host's drops and the warnings.
    account: (Counts, Option<u64>, Vec<String>),
}

impl State {
    fn level(&mut self) -> Result<(&mut Level, &mut Numbers)> {
        self.bell.set(true);
        let closed = || Error::invalid("the receiver is closed");
        Ok((
            &mut self.open.as_mut().ok_or_else(closed)?.0,
            &mut self.numbers,
        ))
    }

    /// `Some(None)` is the end. After `None`, the descriptor tells when to look again.
    fn look(&mut self) -> Result<Option<Option<Batch>>> {
        let Some((level, _)) = self.open.as_mut().filter(|_| !self.is_stopped) else {
            return Ok(Some(None));
        };
        let numbers = &mut self.numbers;
        let batch = match level {
            Level::Datagrams(receiver) => (receiver.recv_timeout(Duration::ZERO))
                .map(|batch| batch.map(|all| Batch::of_datagrams(numbers.of(all.lane()), all))),
            Level::Frames(receiver) => (receiver.recv_timeout(Duration::ZERO))
                .map(|batch| batch.map(|all| Batch::of_frames(numbers.of(all.lane()), all))),
        };
        let armed = match batch {
            Ok(None) => either!(level, receiver => receiver.arm()),
            _ => Ok(false),
        };
        self.bell.set(!matches!(armed, Ok(true)));
        armed.and(batch).map(|batch| batch.map(Some))
    }

    fn count(&mut self) {
        if let Some((level, device)) = &self.open {
            let drops = device.host_drops();
            self.account = either!(level, one => (one.counts(), drops, one.warnings()));
        }
    }
}

#[pyclass(frozen, module = "rawlane._native")]
pub struct Lanes {
    state: Guarded<State>,
    /// It watches the level and the bell.
    descriptor: OwnedFd,
    #[pyo3(get)]
    device: Facts,
}

impl Lanes {
    fn around(level: Level, device: &Device) -> io::Result<Self> {
        let (descriptor, mut bell) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, Bell::new()?);
        for watched in [either!(&level, one => one.as_fd()), bell.as_fd()] {
            let nothing = epoll::EventData::new_u64(0);
            epoll::add(&descriptor, watched, nothing, epoll::EventFlags::IN)?;
        }
        bell.set(true);
        let state = Guarded::new(State {
            open: Some((level, device.clone())),
            numbers: Numbers::default(),
            bell,
            is_stopped: false,
            account: Default::default(),
        });
        Ok(Self {
            state,
            descriptor,
            device: Facts::of(device),
        })
    }

    fn sleep(&self, longest: Duration) {
        let mut watched = [PollFd::new(&self.descriptor, PollFlags::IN)];
        // A signal ends it early, and is then handled.
        let _ = poll(&mut watched, Timespec::try_from(longest).ok().as_ref());
    }
}

#[pymethods]
impl Lanes {
    #[new]
    fn new(py: Python<'_>, interface: &str, keywords: Keywords, frames: bool) -> PyResult<Self> {
        let opened = if frames {
            let args: FrameReceiveArgs = parse(keywords)?;
            (py.detach(|| args.open(interface))).map(|(device, one)| (device, Level::Frames(one)))
        } else {
            let args: DatagramReceiveArgs = parse(keywords)?;
            (py.detach(|| args.open(interface)))
                .map(|(device, one)| (device, Level::Datagrams(one)))
        };
        let (device, level) = opened.map_err(exception)?;
        Ok(Self::around(level, &device)?)
    }

    #[staticmethod]
    fn spread(
        py: Python<'_>,
        interface: &str,
        keywords: Keywords,
        wanted: Wanted,
        count: usize,
    ) -> PyResult<Vec<Self>> {
        let opened: Result<(Device, Vec<Level>)> = match wanted.choice()? {
            Choice::Datagrams(endpoint) => {
                let args: DatagramReceiveArgs = parse(keywords)?;
                py.detach(|| {
                    let (device, builder) = args.builder(interface)?;
                    let all = builder.spread(endpoint, count)?.into_iter();
                    Ok((device, all.map(Level::Datagrams).collect()))
                })
            }
            Choice::Frames(filter) => {
                let args: FrameReceiveArgs = parse(keywords)?;
                py.detach(|| {
                    let (device, builder) = args.builder(interface)?;
                    let all = builder.spread(filter, count)?.into_iter();
                    Ok((device, all.map(Level::Frames).collect()))
                })
            }
        };
        let (device, levels) = opened.map_err(exception)?;
        let around = |level| Ok(Self::around(level, &device)?);
        levels.into_iter().map(around).collect()
    }

    fn join(&self, py: Python<'_>, wanted: Wanted) -> PyResult<u64> {
        let choice = wanted.choice()?;
        self.state.with(py, |state| {
            let (level, numbers) = state.level()?;
            let lane = match (level, choice) {
                (Level::Datagrams(receiver), Choice::Datagrams(endpoint)) => {
                    receiver.join(endpoint)
                }
                (Level::Frames(receiver), Choice::Frames(filter)) => receiver.join(filter),
                _ => Err(Error::invalid(
                    "datagrams have an address, and frames a filter",
                )),
            };
            Ok(numbers.of(lane?))
        })
    }

    fn leave(&self, py: Python<'_>, lane: u64) -> PyResult<()> {
        self.state.with(py, |state| {
            let (level, numbers) = state.level()?;
            either!(level, receiver => receiver.leave(numbers.lane(lane)?))?;
            numbers.lanes.retain(|&(number, _)| number != lane);
            Ok(())
        })
    }

    fn reset(&self, py: Python<'_>, lane: u64) -> PyResult<()> {
        self.state.with(py, |state| match state.level()? {
            (Level::Frames(receiver), numbers) => receiver.reset(numbers.lane(lane)?),
            _ => Err(Error::invalid("only a lane of frames can be reset")),
        })
    }

    fn set_pattern(&self, py: Python<'_>, pattern: Option<&str>) -> PyResult<()> {
        let pattern = pattern.map(str::parse).transpose().map_err(exception)?;
        self.state.with(py, |state| match state.level()? {
            (Level::Frames(receiver), _) => receiver.set_pattern(pattern.unwrap_or_default()),
            _ => Err(Error::invalid("only frames have a pattern here")),
        })
    }

    /// `None` is the end.
    fn recv(&self, py: Python<'_>, timeout: Option<Duration>) -> PyResult<Option<Batch>> {
        self.state.1.check()?;
        let start = Instant::now();
        let left = || timeout.map_or(Duration::MAX, |all| all.saturating_sub(start.elapsed()));
        let look = || match self.state.locked(State::look).transpose() {
            None if left().is_zero() => Some(None),
            found => found.map(Some),
        };
        let found = wait(py, |sleep| {
            look().or_else(|| {
                self.sleep(sleep.min(left()));
                look()
            })
        })?;
        let found = found.ok_or_else(|| Timeout::new_err("no packet came in time"))?;
        found.map_err(exception)
    }

    fn fileno(&self) -> RawFd {
        self.descriptor.as_raw_fd()
    }

    #[allow(clippy::type_complexity, reason = "Python makes a dict of it")]
    fn counts(&self, py: Python<'_>) -> PyResult<(Vec<(&'static str, Option<u64>)>, Vec<String>)> {
        let (counts, host_drops, warnings) = self.state.with(py, |state| {
            state.count();
            Ok(state.account.clone())
        })?;
        let named = vec![
            ("delivered", Some(counts.delivered)),
            ("too_long", Some(counts.too_long)),
            ("malformed", Some(counts.malformed)),
            ("purged", Some(counts.purged)),
            ("resets", Some(counts.resets)),
            ("compressed", Some(counts.compressed)),
            ("host_drops", host_drops),
        ];
        Ok((named, warnings))
    }

    #[getter]
    fn is_inherited(&self) -> bool {
        !self.state.1.is_here()
    }

    fn stop(&self, py: Python<'_>) -> PyResult<()> {
        // A forked child inherits its parent's signal handlers.
        if self.is_inherited() {
            return Ok(());
        }
        self.state.with(py, |state| {
            state.is_stopped = true;
            state.bell.set(true);
            Ok(())
        })
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.state.with(py, |state| {
            state.count();
            let warnings = std::mem::take(&mut state.account.2);
            if let Ok((level, numbers)) = state.level() {
                // That counts the packets which nobody has taken.
                for (_, lane) in numbers.lanes.drain(..) {
                    let _ = either!(&mut *level, receiver => receiver.leave(lane));
                }
            }
            state.count();
            (state.open, state.account.2) = (None, warnings);
            Ok(())
        })
    }
}
