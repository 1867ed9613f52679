//! SIGINT, SIGTERM and SIGHUP: the first asks for a clean stop, and a second ends the process.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rawlane::StopHandle;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::threads::{lock, spawn};

/// One request can arrive twice: `timeout` signals its child and then the whole process group.
const ECHO: Duration = Duration::from_millis(200);

/// How long a second signal waits for the files to be put in order. Their disk may be what hangs.
const GRACE: Duration = Duration::from_secs(2);

/// The longest that a wait may keep a stop from being noticed.
pub const PATIENCE: Duration = Duration::from_millis(50);

/// Whether the user has asked to stop.
#[derive(Clone, Default)]
pub struct Stop {
    /// For senders, and for receivers.
    flag: Arc<AtomicBool>,
    handle: StopHandle,
    before_abort: Arc<Mutex<Vec<Hook>>>,
}

type Hook = Box<dyn FnOnce() + Send>;

impl Stop {
    pub fn on_signals() -> Result<Self> {
        let stop = Self::default();
        let theirs = stop.clone();
        let hangup = (!ignores_hangup()).then_some(SIGHUP);
        let caught = [SIGINT, SIGTERM, SIGXFSZ].into_iter().chain(hangup);
        let mut signals = Signals::new(caught).context("cannot catch signals")?;
        let watch = move || {
            let mut first = None;
            // Once SIGXFSZ is caught, a file size limit fails the write as a full disk does.
            for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
                theirs.request();
                if first.get_or_insert_with(Instant::now).elapsed() > ECHO {
                    theirs.run_hooks();
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                }
            }
        };
        spawn("signals", watch)?;
        Ok(stop)
    }

    /// Has `hook` called before a second signal ends the process. The last one given runs first.
    pub fn before_abort(&self, hook: impl FnOnce() + Send + 'static) {
        lock(&self.before_abort).push(Box::new(hook));
    }

    fn run_hooks(&self) {
        let hooks = std::mem::take(&mut *lock(&self.before_abort));
        for hook in hooks.into_iter().rev() {
            let (running, has_ended) = mpsc::channel::<()>();
            drop(spawn("abort", move || (hook(), drop(running))));
            let _ = has_ended.recv_timeout(GRACE);
        }
    }

    pub fn request(&self) {
        self.flag.store(true, Ordering::Relaxed);
        self.handle.stop();
    }

    pub fn is_requested(&self) -> bool {
        self.flag.load(Ordering::Relaxed)
    }

    pub fn handle(&self) -> &StopHandle {
        &self.handle
    }

    pub fn flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.flag)
    }
}

/// A flag that SIGUSR1 sets.
pub fn status_request() -> Result<Arc<AtomicBool>> {
    let flag = Arc::default();
    signal_hook::flag::register(SIGUSR1, Arc::clone(&flag)).context("cannot catch signals")?;
    Ok(flag)
}

/// `nohup` leaves SIGHUP ignored, and it has to stay so.
fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_none_or(|mask| mask >> (SIGHUP - 1) & 1 == 1)
}
