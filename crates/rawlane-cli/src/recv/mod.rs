//! `rawlane recv`: a stream's payloads to a file in key order, or its frames to pcapng.

mod args;
mod cores;
mod open;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use indicatif::HumanCount;
use rawlane::Receiver;
use rawlane_options::{ReceiveReport, as_file};

pub use self::args::Args;
pub use self::open::builder_for;
use crate::files::{Role, Roles};
use crate::gaps::{GapFile, GapWriter};
use crate::output::{Prepared, Rotation, Settings, Writer};
use crate::plot::Plot;
use crate::report::ReportFile;
use crate::signals::{PATIENCE, Stop};
use crate::terminal::Progress;
use crate::{ledger, status};

pub fn run(args: &Args) -> Result<ExitCode> {
    let stop = Stop::on_signals()?;
    let backup = args.receive.backup();
    let roles = Roles::default()
        .with(as_file(&args.source), Role::Input)
        .with(backup.and_then(as_file), Role::Input)
        .with(Some(&args.output), Role::Output)
        .with(args.report.as_deref(), Role::Report)
        .with(args.plot.as_deref(), Role::Plot)
        .with(args.gaps.as_deref(), Role::Gaps);
    let report = ReportFile::open(args.report.as_deref(), &roles)?;
    let mut figures = ReceiveReport::default();
    let outcome = record(args, &roles, &stop, &mut figures);
    report.finish(&figures, outcome)?;

    let lost = figures.ledger.lost;
    if let Some(max_loss) = args.max_loss.filter(|&max_loss| lost > max_loss) {
        say!("the loss of {lost} is above --max-loss {max_loss}");
        return Ok(status::TOO_MUCH_LOSS.into());
    }
    Ok(ExitCode::SUCCESS)
}

fn record(args: &Args, roles: &Roles, stop: &Stop, figures: &mut ReceiveReport) -> Result<()> {
    let endpoint = args.endpoint()?;
    let builder = args.builder()?;
    let is_live = endpoint.is_some();
    let settings = Settings {
        force: args.force,
        direct: !args.files.no_direct_io,
        rotation: Rotation::new(args.files.rotate_size, args.files.rotate_time),
        is_live,
        memory: args.receive.memory(),
    };
    if (args.output.extension()).is_some_and(|end| end.eq_ignore_ascii_case("pcap")) {
        say!("warning: the output holds bare payloads; for a capture, end its name with .pcapng");
    }
    let output = Prepared::open(&args.output, &settings, roles)?;
    let plot = Plot::open(args.plot.as_deref(), roles)?;
    let beside = [args.report.as_deref(), Some(&args.output)];
    let gaps = GapFile::open(args.gaps.as_deref(), beside, roles)?;
    let gaps = GapWriter::start(gaps, plot.watch_gaps())?;

    let builder = output.attach(builder).on_gap(gaps.sink());
    let started = args.open(builder, stop).and_then(|receiver| {
        let start = || output.start(plot.watch_blocks());
        let writer = cores::pin_after(args.receive.cores(&receiver)?, start)?;
        Ok((receiver, writer))
    });
    let (mut receiver, writer) = match started {
        Ok(started) => started,
        Err(error) => return gaps.finish(false).1.and(Err(error)),
    };
    if let Some(endpoint) = endpoint {
        args.announce(&mut receiver, endpoint);
    } else if let Some(name) = args.receive.shared_as() {
        say!("waiting for a consumer to open shm://{name}");
    }

    let mut progress = Progress::new();
    let received = pump(&mut receiver, &writer, stop, &mut progress, is_live);
    figures.ledger = receiver.report().clone();
    let (written, finished) = writer.finish(received.is_ok());
    let (gaps_file, listed) = gaps.finish(received.is_ok());
    (figures.written_bytes, figures.direct_bytes) = (written.bytes, written.direct_bytes);
    figures.files = written.files;
    name_gaps_file(figures, gaps_file, args);
    if args.is_unkeyed() {
        let warning = "without --format or --seq, loss on the way to this host cannot be seen";
        figures.ledger.warnings.push(warning.into());
    }
    if is_live && received.is_ok() && figures.ledger.received == 0 {
        let warning = "no packet came; check the address, the port and --interface";
        figures.ledger.warnings.push(warning.into());
    }

    progress.warn(&figures.ledger.warnings);
    drop(progress);
    let mut drawn = Ok(());
    if received.is_ok() || figures.ledger.received > 0 {
        say!("{}", ledger::received(&figures.ledger));
        if let Some(line) = ledger::frames(&figures.ledger, args.receive.layout.learns_frames()) {
            say!("{line}");
        }
        drawn = plot.finish(&args.source.to_string_lossy(), &figures.ledger);
    }
    received.and(finished).and(listed).and(drawn)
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
    writer: &Writer,
    stop: &Stop,
    progress: &mut Progress,
    is_live: bool,
) -> Result<()> {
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
            // A capture's warnings wait for its end, when their counts are complete.
            if is_live {
                progress.warn(&report.warnings);
                writer.flush();
            }
        }
    }
    Ok(())
}
