//! SIGINT, SIGTERM and SIGHUP: the first asks for a clean stop, and a second ends the process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

/// One request can arrive twice: `timeout` signals its child and then the whole process group.
const ECHO: Duration = Duration::from_millis(200);

/// The longest that a wait may keep a stop from being noticed.
pub const PATIENCE: Duration = Duration::from_millis(50);

/// Whether the user has asked to stop.
#[derive(Clone)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn on_signals() -> Result<Self> {
        let stop = Self(Arc::default());
        let flag = stop.flag();
        let hangup = (!ignores_hangup()).then_some(SIGHUP);
        let caught = [SIGINT, SIGTERM, SIGXFSZ].into_iter().chain(hangup);
        let mut signals = Signals::new(caught).context("cannot catch signals")?;
        let watch = move || {
            let mut first = None;
            // Once SIGXFSZ is caught, a file size limit fails the write as a full disk does.
            for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
                flag.store(true, Ordering::Relaxed);
                if first.get_or_insert_with(Instant::now).elapsed() > ECHO {
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                }
            }
        };
        thread::Builder::new()
            .name("signals".into())
            .spawn(watch)
            .context("cannot start a thread")?;
        Ok(stop)
    }

    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub fn flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.0)
    }
}

/// `nohup` leaves SIGHUP ignored, and it has to stay so.
fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_none_or(|mask| mask >> (SIGHUP - 1) & 1 == 1)
}
