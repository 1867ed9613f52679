//! Runs the command to its end, and sees that none of its descendants outlives it.

use std::process::{self, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{fs, thread};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM};

use super::error::{Doing, Error};
use super::os::{self, Signals};

const TICK: Duration = Duration::from_millis(20);
/// How long a process that is told to end has before it is killed.
const GRACE: Duration = Duration::from_secs(1);

/// Call this before any thread is started, so that none of them takes a signal.
pub fn hold_signals() -> Signals {
    Signals::hold(&[SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM])
}

/// Returns the command's status, or nothing if it had to be ended because of `has_failed`.
pub fn run(
    mut command: Command,
    signals: &Signals,
    has_failed: impl Fn() -> bool,
) -> Result<Option<ExitStatus>, Error> {
    os::adopt_orphans().doing("adopt the command's orphans")?;
    signals.prepare(&mut command);
    let child = command.spawn().map_err(|cause| Error::Command {
        program: command.get_program().into(),
        cause,
    })?;
    let status = wait(child.id(), signals, has_failed);
    end_children();
    status
}

fn wait(
    command: u32,
    signals: &Signals,
    has_failed: impl Fn() -> bool,
) -> Result<Option<ExitStatus>, Error> {
    while !has_failed() {
        while let Some((pid, status)) = os::collect_child().doing("wait for the command")? {
            if pid == command {
                return Ok(Some(status));
            }
        }
        let Some(signal) = signals.next(TICK) else {
            continue;
        };
        // A terminal sends these to the whole process group, and twice may mean "at once".
        let has_it_already = signal.from_kernel && [SIGINT, SIGQUIT].contains(&signal.number);
        if signal.number != SIGCHLD && !has_it_already {
            os::signal_process(command, signal.number);
        }
    }
    Ok(None)
}

/// Each child that ends leaves its own to us, so this reaches every descendant.
fn end_children() {
    let start = Instant::now();
    let mut warned = Vec::new();
    while let Ok(ended) = os::collect_child() {
        if ended.is_some() {
            continue;
        }
        for child in children() {
            if start.elapsed() > GRACE {
                os::signal_process(child, SIGKILL);
            } else if !warned.contains(&child) {
                warned.push(child);
                os::signal_process(child, SIGTERM);
            }
        }
        // One that has become another user may be beyond our reach.
        if start.elapsed() > 3 * GRACE {
            break;
        }
        thread::sleep(Duration::from_millis(2));
    }
}

fn children() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let status = fs::read(entry.path().join("stat")).ok()?;
        // "pid (name) state parent …", where the name may hold anything.
        let status = String::from_utf8_lossy(&status);
        let parent = status.rsplit_once(')')?.1.split_whitespace().nth(1)?;
        (parent.parse() == Ok(process::id())).then_some(pid)
    })
}
