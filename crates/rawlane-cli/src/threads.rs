//! The command's own threads.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::terminal::Transcript;

pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let transcript = Transcript::of_this_thread();
    let work = move || {
        Transcript::keep_in(transcript);
        work()
    };
    let thread =
        rawlane::check_room().and_then(|()| thread::Builder::new().name(name.into()).spawn(work));
    thread.context("cannot start a thread; see whether `ulimit -u` or `ulimit -v` is too low")
}

pub fn join<T>(thread: JoinHandle<T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// A panic is passed on where its thread is joined, not here.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A thread that does its work again and again, until this is dropped.
pub struct Periodic {
    end: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Periodic {
    pub fn start(
        name: &str,
        pause: Duration,
        mut work: impl FnMut() + Send + 'static,
    ) -> Result<Self> {
        let (end, ended) = mpsc::channel();
        let thread = Some(spawn(name, move || {
            while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                work();
            }
        })?);
        Ok(Self { end, thread })
    }
}

impl Drop for Periodic {
    fn drop(&mut self) {
        let _ = self.end.send(());
        self.thread.take().map(join);
    }
}
