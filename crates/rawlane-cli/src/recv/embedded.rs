//! `recv` as a part of another program, whose signals, standard error and systemd are its own.

use std::io;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use rawlane::{ErrorKind, spelled};
use rawlane_options::{Keywords, report_json};

use super::{Args, Report};
use crate::signals::Stop;
use crate::terminal::Transcript;
use crate::threads::lock;
use crate::{status, text};

impl Keywords for Args {}

/// Is told when a recording is ready for traffic, and given its report.
pub(super) type OnReady<'a> = &'a dyn Fn(&Report);

/// One recording, which any thread can stop and look at.
#[derive(Default)]
pub struct Recording {
    stop: Stop,
    transcript: Arc<Transcript>,
    report: Mutex<Option<Report>>,
    error: Mutex<Option<String>>,
}

/// Why a recording has failed.
#[derive(Debug, Clone)]
pub struct Failure {
    /// `InvalidInput` is the command's wrong usage.
    pub kind: ErrorKind,
    /// With each option in the caller's spelling.
    pub message: String,
    /// Of the system call that failed.
    pub errno: Option<i32>,
}

impl Recording {
    /// Records on this thread, until the stream ends or is stopped.
    pub fn run(&self, mut args: Args, on_ready: &dyn Fn()) -> Result<(), Failure> {
        Transcript::keep_in(Some(Arc::clone(&self.transcript)));
        let on_ready = |report: &Report| {
            *lock(&self.report) = Some(report.clone());
            on_ready();
        };
        let outcome =
            (args.describe()).and_then(|()| super::run_as(&args, &self.stop, Some(&on_ready)));
        match outcome {
            Ok(status) if status == ExitCode::SUCCESS => Ok(()),
            Ok(_) => Err(Failure {
                kind: ErrorKind::Io,
                message: spelled(
                    "the recording is whole, but it lacks more packets than --max-loss allows",
                ),
                errno: None,
            }),
            Err(error) => {
                let message = spelled(text::described(&error));
                *lock(&self.error) = Some(message.clone());
                let mut causes = error.chain().filter_map(|link| link.downcast_ref());
                Err(Failure {
                    kind: match status::is_wrong_usage(&error) {
                        true => ErrorKind::InvalidInput,
                        false => ErrorKind::Io,
                    },
                    message,
                    errno: causes.find_map(io::Error::raw_os_error),
                })
            }
        }
    }

    /// Does what the command's first SIGINT does.
    pub fn stop(&self) {
        self.stop.request();
    }

    /// The report so far, as JSON.
    pub fn report(&self) -> String {
        let figures = lock(&self.report).as_ref().map(Report::current);
        report_json(&figures.unwrap_or_default(), lock(&self.error).as_deref())
    }

    /// What the command would have printed since the last call.
    pub fn lines(&self) -> Vec<String> {
        self.transcript.take()
    }
}
