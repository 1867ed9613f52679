//! `rawlane recv`: a stream's payloads to a file in key order, or its frames to pcapng.

mod args;
mod cores;
mod open;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use indicatif::HumanCount;
use rawlane::{Receiver, SegmentCause};
use rawlane_options::{ReceiveReport, as_file};

pub use self::args::Args;
pub use self::open::builder_for;
use crate::files::{Beside, Role, Roles};
use crate::gaps::{GapFile, GapWriter};
use crate::output::{
    self, Prepared, Settings, UnplacedFile, UnplacedWriter, Watch, Writer, Written,
};
use crate::plot::Plot;
use crate::report::ReportFile;
use crate::signals::{PATIENCE, Stop};
use crate::terminal::Progress;
use crate::threads::lock;
use crate::{ledger, status};

pub fn run(args: &Args) -> Result<ExitCode> {
    let stop = Stop::on_signals()?;
    let backup = args.receive.backup();
    let roles = Roles::new(args.force)
        .with(as_file(&args.source), Role::Input)
        .with(backup.and_then(as_file), Role::Input)
        .with(Some(&args.output), Role::Output)
        .with(args.report.as_deref(), Role::Report)
        .with(args.plot.as_deref(), Role::Plot)
        .with(args.gaps.as_deref(), Role::Gaps)
        .with(args.unplaced.as_deref(), Role::Unplaced);
    let report = roles.side_file(args.report.as_deref(), Role::Report)?;
    let report = ReportFile::start(report, &stop)?;
    let unasked_report = Beside::new(Role::Report, [Some(&args.output), None], &roles);
    let outcome = record(args, &roles, &stop, (&report, &unasked_report));
    // Only the report can tell a reader where each segment is.
    let is_divided = |figures: &mut ReceiveReport| {
        let mut later = figures.ledger.segments.iter().skip(1);
        later.any(|segment| segment.cause != SegmentCause::Rotation)
    };
    if args.report.is_none() && unasked_report.has_place() && report.update(is_divided) {
        match unasked_report.create() {
            (path, Ok(file)) => {
                report.write_to(file)?;
                say!("the report, which lists the segments, is in {path:?}");
            }
            (path, Err(cause)) => say!("warning: cannot list the segments in {path:?}: {cause}"),
        }
    }
    let has_output = output::exists(
        &args.output,
        args.files.rotation().is_on() || args.files.split,
    );
    report.finish(outcome, !has_output)?;

    let lost = report.update(|figures| figures.ledger.missing());
    if let Some(max_loss) = args.max_loss.filter(|&max_loss| lost > max_loss) {
        say!("the loss of {lost} is above --max-loss {max_loss}");
        return Ok(status::TOO_MUCH_LOSS.into());
    }
    Ok(ExitCode::SUCCESS)
}

type Report = ReportFile<ReceiveReport>;

fn record(
    args: &Args,
    roles: &Roles,
    stop: &Stop,
    (report, unasked_report): (&Report, &Beside),
) -> Result<()> {
    let endpoint = args.endpoint()?;
    let builder = args.builder()?;
    let is_live = endpoint.is_some();
    let settings = Settings {
        direct: !args.files.no_direct_io,
        rotation: args.files.rotation(),
        splits: args.files.split,
        is_live,
        memory: args.receive.memory(),
    };
    if (args.output.extension()).is_some_and(|end| end.eq_ignore_ascii_case("pcap")) {
        say!("warning: the output holds bare payloads; for a capture, end its name with .pcapng");
    }
    let output = Prepared::open(&args.output, &settings, roles)?;
    let plot = Plot::open(args.plot.as_deref(), roles)?;
    let beside = [args.report.as_deref(), Some(&args.output)];
    let gap_file = GapFile::open(args.gaps.as_deref(), beside, roles)?;
    let beside = [Some(args.output.as_path()), args.report.as_deref()];
    let unplaced_file = UnplacedFile::open(args.unplaced.as_deref(), beside, roles)?;
    // A recording of frames has them all.
    let has_frames = output::is_pcapng(&args.output);
    let unplaced = match has_frames && args.unplaced.is_none() {
        true => None,
        false => UnplacedWriter::start(&unplaced_file, is_live)?,
    };
    let companions = Arc::new(Companions {
        unasked_report: unasked_report.clone(),
        unplaced_file,
        report: report.clone(),
        plot,
        gap_file,
        output: output.watch(),
    });
    let aborted = Arc::downgrade(&companions);
    stop.before_abort(move || aborted.upgrade().iter().for_each(|files| files.abort()));
    let Companions { plot, gap_file, .. } = &*companions;
    let gaps = GapWriter::start(gap_file.clone(), plot.watch_gaps())?;

    let builder = output.attach(builder).on_gap(gaps.sink());
    let builder = unplaced
        .iter()
        .fold(builder, |builder, writer| writer.attach(builder));
    let started = args.open(builder, stop).and_then(|mut receiver| {
        companions.note(receiver.report().clone());
        let claimed = Arc::clone(&companions);
        let start = || output.start(plot.watch_blocks(), move || claimed.claim());
        let writer = cores::pin_after(args.receive.cores(&receiver)?, start)?;
        Ok((receiver, writer))
    });
    let (mut receiver, writer) = match started {
        Ok(started) => started,
        Err(error) => return status::all([Err(error), gaps.finish().1]),
    };
    if let Some(endpoint) = endpoint {
        args.announce(&mut receiver, endpoint);
    } else if let Some(name) = args.receive.shared_as() {
        say!("waiting for a consumer to open shm://{name}");
    }

    let mut progress = Progress::new();
    let received = pump(
        &mut receiver,
        (&writer, unplaced.as_ref()),
        stop,
        &mut progress,
        &companions,
    );
    // To the receiver, a stop of a pipe looks like its end.
    let is_cut_short = !is_live && stop.is_requested();
    // The output may take long over the rest, and a second signal may not wait for it.
    companions.note(receiver.report().clone());
    let received = received.and_then(|()| check_placed(receiver.report(), has_frames));
    let (warning, finished) = writer.finish(received.is_ok());
    let (gaps_file, listed) = gaps.finish();
    let mut figures = ReceiveReport::from(receiver.report().clone());
    note_written(&mut figures, companions.output.written());
    companions.locate(&mut figures);
    if !has_frames || unplaced.is_some() {
        name_unplaced_file(&mut figures, unplaced.and_then(UnplacedWriter::finish));
    }
    figures.ledger.complete &= finished.is_ok() && !is_cut_short;
    figures.ledger.warnings.extend(warning);
    name_gaps_file(&mut figures, gaps_file.filter(|_| listed.is_ok()), args);
    if args.is_unkeyed() {
        let warning = "without --format or --seq, loss on the way to this host cannot be seen";
        figures.ledger.warnings.push(warning.into());
    }
    let is_silent = is_live && received.is_ok() && figures.ledger.received == 0;
    if is_silent && !ledger::explains_silence(&figures.ledger) {
        let warning = "no packet came; check the address, the port and --interface";
        figures.ledger.warnings.push(warning.into());
    }

    progress.warn(&figures.ledger.warnings);
    drop(progress);
    if received.is_ok() || figures.ledger.received > 0 {
        say!("{}", ledger::received(&figures.ledger));
        if let Some(line) = ledger::frames(&figures.ledger, args.receive.layout.learns_frames()) {
            say!("{line}");
        }
    }
    let drawn = match figures.files {
        0 => Ok(()),
        _ => plot.draw(&args.source.to_string_lossy(), &figures.ledger),
    };
    report.update(|latest| *latest = figures);
    status::all([received, finished, listed, drawn])
}

/// The files that describe the output. Earlier ones give way just before an earlier output does.
struct Companions {
    report: Report,
    plot: Plot,
    gap_file: GapFile,
    unasked_report: Beside,
    unplaced_file: UnplacedFile,
    output: Arc<Watch>,
}

impl Companions {
    fn claim(&self) -> Result<()> {
        self.report.claim()?;
        self.plot.claim()?;
        self.unasked_report.claim()?;
        self.unplaced_file.claim()?;
        self.gap_file.claim()
    }

    fn note(&self, ledger: rawlane::Report) {
        self.report.update(|figures| {
            figures.ledger = ledger;
            figures.ledger.complete = false;
            note_written(figures, self.output.written());
            self.locate(figures);
        });
    }

    fn locate(&self, figures: &mut ReceiveReport) {
        figures.ledger.segments = lock(&self.output.places).locate(&figures.ledger.segments);
    }

    /// The process is about to end, and must not do so in the middle of a write.
    fn abort(&self) {
        self.output.halt();
        (self.report).update(|figures| note_written(figures, self.output.written()));
        self.gap_file.close();
        self.unplaced_file.close();
        self.plot.close();
    }
}

fn note_written(figures: &mut ReceiveReport, written: Written) {
    (figures.written_bytes, figures.direct_bytes) = (written.bytes, written.direct_bytes);
    figures.files = written.files;
}

/// An empty output is no recording of packets that did come, and must not replace one.
fn check_placed(report: &rawlane::Report, has_frames: bool) -> Result<()> {
    match report.received {
        received @ 1.. if report.outcomes.placed == 0 && !has_frames => Err(anyhow!(
            "none of the {received} packets was placed; `rawlane inspect` works out their layout"
        )),
        _ => Ok(()),
    }
}

fn name_unplaced_file(figures: &mut ReceiveReport, file: Option<(PathBuf, io::Result<u64>)>) {
    let unplaced = figures.ledger.unplaced;
    let warning = match &file {
        None if unplaced == 0 => return,
        None => format!(
            "{unplaced} unplaced packets are not kept; --unplaced names a file for those that came whole"
        ),
        Some((path, Ok(kept))) if *kept >= unplaced => {
            format!("{kept} packets that fit nowhere are kept in {path:?}")
        }
        Some((path, Ok(kept))) => {
            format!("{kept} of the {unplaced} unplaced packets are kept in {path:?}")
        }
        Some((path, Err(cause))) => {
            format!("cannot keep the unplaced packets in {path:?}: {cause}")
        }
    };
    figures.ledger.warnings.push(warning);
    figures.unplaced_file = file.map(|(path, _)| path.to_string_lossy().into());
}

fn name_gaps_file(figures: &mut ReceiveReport, path: Option<PathBuf>, args: &Args) {
    if let (Some(path), None) = (&path, &args.gaps) {
        let warning = format!("the whole gap list is in {path:?}");
        figures.ledger.warnings.push(warning);
    }
    figures.gaps_file = path.map(|path| path.to_string_lossy().into());
}

/// Hands blocks to the writer until the stream ends or is stopped.
fn pump(
    receiver: &mut Receiver,
    (writer, unplaced): (&Writer, Option<&UnplacedWriter>),
    stop: &Stop,
    progress: &mut Progress,
    companions: &Companions,
) -> Result<()> {
    let is_live = receiver.interface().is_some();
    while !receiver.is_finished() {
        if stop.is_requested() || writer.has_failed() {
            receiver.stop();
        }
        if let Some(block) = receiver.recv_timeout(PATIENCE)? {
            writer.write(block);
        }
        if progress.is_due() {
            let report = receiver.report();
            let lost = format!(", {} lost", HumanCount(report.lost));
            progress.show(report.received, report.payload_bytes, &lost);
            companions.note(report.without_lists());
            // A capture's warnings wait for its end, when their counts are complete.
            if is_live {
                progress.warn(&report.warnings);
                writer.flush();
                unplaced.inspect(|unplaced| unplaced.flush());
            }
        }
    }
    Ok(())
}
