//! Standard error: messages, warnings and the progress line.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};

const TICK: Duration = Duration::from_millis(250);

/// As `eprintln!`, but a closed standard error does not end a recording, and the line goes out
/// in one write, so that processes which share a terminal or a log do not mix theirs.
macro_rules! say {
    ($($format:tt)*) => {{
        let line = format!($($format)*) + "\n";
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}

/// Says what `auto` has picked, if it was asked to.
pub fn announce_backend(picked: &str, reason: Option<&str>) {
    if let Some(reason) = reason {
        say!("using the {picked} back end: {reason}");
    }
}

/// A line that is redrawn in place. It shows only on a terminal, and goes when dropped.
pub struct Progress {
    line: ProgressBar,
    last_tick: Instant,
    last_bytes: u64,
}

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{elapsed_precise}  {wide_msg}")
            .expect("the template is well formed");
        Self {
            line: ProgressBar::no_length().with_style(style),
            last_tick: Instant::now(),
            last_bytes: 0,
        }
    }

    /// Whether it is time to [`show`](Self::show) new figures.
    pub fn is_due(&self) -> bool {
        self.last_tick.elapsed() >= TICK
    }

    pub fn show(&mut self, packets: u64, payload_bytes: u64, more: &str) {
        let bits = payload_bytes.saturating_sub(self.last_bytes) as f64 * 8.0;
        let megabits_per_second = bits / self.last_tick.elapsed().as_secs_f64() / 1e6;
        (self.last_tick, self.last_bytes) = (Instant::now(), payload_bytes);
        self.line.set_message(format!(
            "{} packets, {}, {megabits_per_second:.1} Mb/s{more}",
            HumanCount(packets),
            HumanBytes(payload_bytes)
        ));
    }

    /// Prints those warnings that this process has not printed yet.
    pub fn warn(&mut self, warnings: &[String]) {
        static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let mut warned = WARNED.lock().unwrap_or_else(PoisonError::into_inner);
        for warning in warnings {
            // One that ends in a running count is said once.
            let counted = warning
                .strip_suffix(" so far)")
                .and_then(|text| text.rsplit_once('('));
            if warned.insert(counted.map_or(warning.as_str(), |(text, _)| text).into()) {
                self.line
                    .suspend(|| say!("warning: {}", crate::text::printable(warning)));
            }
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.line.finish_and_clear();
    }
}
