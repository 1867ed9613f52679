//! `--report`: one JSON object, which is valid from the start of the work, however that ends.

use std::collections::HashMap;
use std::io::{BufReader, Read};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rawlane::SendReport;
use rawlane_options::{ReceiveReport, report_json};
use serde::Serialize;
use serde::de::IgnoredAny;

use crate::files::{Reserved, SideFile};
use crate::signals::Stop;
use crate::threads::{lock, spawn};

/// Disk space that is kept for the report, as the output may take all the rest.
const ROOM: u64 = 64 << 10;
const RENEW_EVERY: Duration = Duration::from_secs(1);
const RENEW_AT_LEAST: Duration = Duration::from_secs(10);
const UNFINISHED: &str = "the command is still running, or was killed";

pub trait Figures: Serialize + Clone + Default + Send + 'static {
    /// Leaves out what can be long.
    fn shorten(&mut self) {}

    /// Keeps as much of that as a running report has.
    fn abridge(&mut self) {}
}

impl Figures for SendReport {}

impl Figures for ReceiveReport {
    fn shorten(&mut self) {
        self.ledger = self.ledger.without_lists();
    }

    fn abridge(&mut self) {
        let whole = std::mem::take(&mut self.ledger);
        self.ledger.catch_up_with(&whole);
    }
}

/// Whether this is a report with the field `count`, which tells one of `recv` from one of `send`.
pub fn is_report(file: impl Read, count: &str) -> bool {
    let wanted = ["backend", "payload_bytes", "warnings", "error", count];
    serde_json::from_reader::<_, HashMap<String, IgnoredAny>>(BufReader::new(file))
        .is_ok_and(|fields| wanted.iter().all(|&name| fields.contains_key(name)))
}

/// The latest figures, and where they go if a report was asked for.
#[derive(Clone)]
pub struct ReportFile<F> {
    file: SideFile,
    /// Apart from the file, so that whoever updates them never waits for the disk.
    figures: Arc<Mutex<F>>,
    /// Gives newer figures, for as long as they are [followed](Self::follow).
    source: Arc<Mutex<Option<Source<F>>>>,
}

type Source<F> = Box<dyn Fn() -> F + Send>;

impl<F: Figures> ReportFile<F> {
    /// Once it is [claimed](Self::claim), a thread keeps the file current.
    pub fn start(file: SideFile, stop: &Stop) -> Result<Self> {
        let report = Self {
            file,
            figures: Arc::default(),
            source: Arc::default(),
        };
        let aborted = report.clone();
        stop.before_abort(move || {
            let outcome = Err(anyhow!("the command was ended by a second signal"));
            drop(aborted.finish(outcome, false));
        });
        report.keep_current()?;
        Ok(report)
    }

    fn keep_current(&self) -> Result<()> {
        if self.file.with(|file| file.is_stream()) != Some(false) {
            return Ok(());
        }
        let report = self.clone();
        let keep = move || {
            // A failure that lasts is reported at the end.
            let renew = |file: &mut Reserved| file.is_claimed() && report.renew(file).is_ok();
            let mut since = Instant::now();
            while report.file.with(renew).is_some() {
                // A report of very many segments must not take a whole core.
                thread::sleep(RENEW_EVERY.max(10 * since.elapsed()).min(RENEW_AT_LEAST));
                since = Instant::now();
            }
        };
        spawn("report", keep).map(drop)
    }

    /// Gives a report that nobody asked for its file.
    pub fn write_to(&self, file: Reserved) -> Result<()> {
        self.file.set(file);
        self.claim().and(self.keep_current())
    }

    /// Takes the figures from `source` whenever they are written, until they are updated.
    pub fn follow(&self, source: impl Fn() -> F + Send + 'static) {
        *lock(&self.source) = Some(Box::new(source));
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut F) -> T) -> T {
        let (mut figures, source) = (lock(&self.figures), lock(&self.source).take());
        if let Some(source) = source {
            *figures = source();
        }
        change(&mut figures)
    }

    /// The work begins, so an earlier report gives way to one that says that it is unfinished.
    pub fn claim(&self) -> Result<()> {
        let claim = |file: &mut Reserved| match file.is_stream() {
            true => Ok(()),
            false => self.renew(file),
        };
        self.file.with(claim).unwrap_or(Ok(()))
    }

    pub fn current(&self) -> F {
        let followed = lock(&self.source).as_ref().map(|source| source());
        followed.unwrap_or_else(|| lock(&self.figures).clone())
    }

    fn renew(&self, file: &mut Reserved) -> Result<()> {
        let mut figures = self.current();
        // The stream may be over already, and the files that are still being written need the room.
        figures.abridge();
        // Lists that the disk has no room for must not keep the recording from beginning.
        write(file, &figures, Some(UNFINISHED)).or_else(|_| {
            figures.shorten();
            write(file, &figures, Some(UNFINISHED))
        })?;
        file.set_aside(ROOM);
        Ok(())
    }

    /// Writes the report, and passes the command's `outcome` on. Where the work never began, it
    /// is written only if it replaces nothing, and if it would be taken for no older output's.
    pub fn finish(&self, outcome: Result<()>, may_stand_alone: bool) -> Result<()> {
        let finish = |file: &mut Reserved| {
            let is_harmless = may_stand_alone && !file.would_replace();
            if !(file.is_claimed() || file.is_stream() || is_harmless) {
                return Ok(());
            }
            let mut figures = self.update(|figures| figures.clone());
            let error = outcome.as_ref().err().map(crate::text::described);
            write(file, &figures, error.as_deref()).inspect_err(|failure| {
                let whole = report_json(&figures, error.as_deref());
                if !file.is_stream() {
                    figures.shorten();
                    let both = error.iter().cloned().chain([format!("{failure:#}")]);
                    let both = both.collect::<Vec<_>>().join("; ");
                    drop(write(file, &figures, Some(&both)));
                }
                say!("{failure:#}; here it is:\n{whole}");
            })
        };
        let written = self.file.close_after(finish).unwrap_or(Ok(()));
        outcome.and(written)
    }
}

fn write(file: &mut Reserved, figures: &impl Serialize, error: Option<&str>) -> Result<()> {
    let json = report_json(figures, error) + "\n";
    let written = file.replace(json.as_bytes(), error != Some(UNFINISHED));
    written.with_context(|| format!("cannot write the report {:?}", file.path()))
}
