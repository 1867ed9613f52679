//! Standard error: messages, warnings and the progress line.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};

use crate::threads::lock;

pub const TICK: Duration = Duration::from_millis(250);

/// As `eprintln!`, but a closed standard error does not end a recording, and the line goes out
/// in one write, so that processes which share a terminal or a log do not mix theirs.
macro_rules! say {
    ($($format:tt)*) => {
        crate::terminal::say(format!($($format)*))
    };
}

pub fn say(line: String) {
    match Transcript::of_this_thread() {
        Some(transcript) => transcript.add(line),
        None => drop(io::stderr().write_all((line + "\n").as_bytes())),
    }
}

/// Stands for standard error, where `recv` runs in another program.
#[derive(Default)]
pub struct Transcript {
    lines: Mutex<VecDeque<String>>,
    warned: Mutex<BTreeSet<String>>,
}

thread_local! {
    static TRANSCRIPT: RefCell<Option<Arc<Transcript>>> = const { RefCell::new(None) };
}

impl Transcript {
    /// Older lines give way, if nobody takes them.
    const MOST_LINES: usize = 4096;

    /// For this thread, and those that it [spawns](crate::threads::spawn).
    pub fn keep_in(transcript: Option<Arc<Self>>) {
        TRANSCRIPT.set(transcript);
    }

    pub fn of_this_thread() -> Option<Arc<Self>> {
        TRANSCRIPT.with_borrow(Clone::clone)
    }

    fn add(&self, line: String) {
        let mut lines = lock(&self.lines);
        if lines.len() == Self::MOST_LINES {
            lines.pop_front();
        }
        lines.push_back(rawlane::spelled(line));
    }

    pub fn take(&self) -> Vec<String> {
        lock(&self.lines).drain(..).collect()
    }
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
        let line = match Transcript::of_this_thread() {
            Some(_) => ProgressBar::hidden(),
            None => ProgressBar::no_length(),
        };
        Self {
            line: line.with_style(style),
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

    pub fn say(&self, line: &str) {
        self.line.suspend(|| say!("{line}"));
    }

    /// Prints those warnings that this run has not printed yet.
    pub fn warn(&mut self, warnings: &[String]) {
        static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let transcript = Transcript::of_this_thread();
        let mut warned = lock(transcript.as_ref().map_or(&WARNED, |own| &own.warned));
        for warning in warnings {
            // One that ends in a running count is said once.
            let counted = warning
                .strip_suffix(" so far)")
                .and_then(|text| text.rsplit_once('('));
            if warned.insert(counted.map_or(warning.as_str(), |(text, _)| text).into()) {
                self.say(&format!("warning: {}", crate::text::printable(warning)));
            }
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.line.finish_and_clear();
    }
}
