//! A value that is slow to read, kept fresh by a thread of its own.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use crate::error::Result;

const PERIOD: Duration = Duration::from_millis(250);

/// The thread ends within a period of this being dropped. It is not waited for, as a forked child
/// does not have it.
pub(crate) struct Sampled<T>(Arc<Mutex<T>>);

impl<T: Clone + Send + 'static> Sampled<T> {
    /// Reads the value once here, and from then on four times a second.
    pub(crate) fn start(read: impl Fn() -> T + Send + 'static) -> Result<Self> {
        let latest = Arc::new(Mutex::new(read()));
        let weak = Arc::downgrade(&latest);
        let sample = move || {
            loop {
                thread::sleep(PERIOD);
                let Some(latest) = weak.upgrade() else { return };
                let value = read();
                *latest.lock().unwrap_or_else(PoisonError::into_inner) = value;
            }
        };
        super::spawn(("rawlane-counts", "read the card's counters"), sample)?;
        Ok(Self(latest))
    }

    /// It never waits for a read.
    pub(crate) fn latest(&self) -> T {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_read_that_hangs_holds_up_nobody_and_the_thread_ends_with_its_owner() {
        let ((answer, answers), (begin, begun)) = (mpsc::channel(), mpsc::channel());
        answer.send(1).unwrap();
        let read = move || {
            let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
            begin
                .send(!status.contains("SigBlk:\t0000000000000000"))
                .unwrap();
            answers.recv().unwrap()
        };
        let sampled = Sampled::start(read).unwrap();
        let blocks_signals = [begun.recv().unwrap(), begun.recv().unwrap()];
        assert_eq!((blocks_signals, sampled.latest()), ([false, true], 1));
        answer.send(2).unwrap();
        begun.recv().unwrap();
        assert_eq!(sampled.latest(), 2);
        drop(sampled);
        answer.send(3).unwrap();
        assert!(begun.recv().is_err());
    }
}
