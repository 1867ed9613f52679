//! `rawlane recv`: a stream's payloads to a file in key order, or its frames to pcapng.

mod args;
mod attached;
mod companions;
mod cores;
mod embedded;
mod latest;
mod log;
mod open;
mod ring;
mod systemd;
mod unasked_report;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow};
use rawlane::Receiver;
use rawlane_options::{ReceiveReport, as_file};

pub use self::args::Args;
use self::attached::Deadlines;
use self::companions::Companions;
use self::embedded::OnReady;
pub use self::embedded::{Failure, Recording};
use self::latest::Latest;
pub use self::open::builder_for;
use self::systemd::Service;
use self::unasked_report::{UnaskedReport, is_divided};
use crate::files::{ExtraFile, Role, Roles};
use crate::gaps::GapWriter;
use crate::output::{self, Outputs, Settings, UnplacedWriter, Writers};
use crate::plot::Plot;
use crate::report::ReportFile;
use crate::signals::{self, PATIENCE, Stop};
use crate::terminal::{Progress, TICK};
use crate::{ledger, status};

pub fn run(args: &Args) -> Result<ExitCode> {
    run_as(args, &Stop::on_signals()?, None)
}

/// With `embedded`, the process is another program's.
fn run_as(args: &Args, stop: &Stop, embedded: Option<OnReady<'_>>) -> Result<ExitCode> {
    let inputs = [&args.source].into_iter().chain(args.receive.backups());
    let roles = inputs
        .fold(
            Roles::new(args.force).resuming(args.files.resume),
            |roles, input| roles.with(as_file(input), Role::Input),
        )
        .with(args.receive.ring.header_file(), Role::Input)
        .with_all(args.outputs(), Role::Output)
        .with(args.report.as_deref(), Role::Report)
        .with(args.plot.as_deref(), Role::Plot)
        .with(args.gaps.as_deref(), Role::Gaps)
        .with(args.unplaced.as_deref(), Role::Unplaced);
    let report = roles.side_file(args.report.as_deref(), Role::Report)?;
    let report = ReportFile::start(report, stop)?;
    let unasked_report = UnaskedReport::new(args, &roles, &report);
    let outcome = record(args, &roles, (stop, embedded), (&report, &unasked_report));
    if report.update(|figures| is_divided(&figures.ledger)) {
        unasked_report.begin();
    }
    let has_output =
        (args.outputs().iter()).any(|path| output::exists(path, args.files.is_series()));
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
    (stop, embedded): (&Stop, Option<OnReady<'_>>),
    (report, unasked_report): (&Report, &UnaskedReport),
) -> Result<()> {
    let is_status_asked = embedded.map_or_else(signals::status_request, |_| Ok(Arc::default()))?;
    let endpoints = args.endpoints()?;
    let is_attached = args.attached_name()?.is_some();
    args.check_output()?;
    let builder = args.builder()?;
    let is_live = endpoints.is_some();
    let settings = Settings {
        direct: !args.files.no_direct_io,
        rotation: args.files.rotation(),
        splits: args.files.split,
        is_series: args.files.is_series(),
        sigmf: args.sigmf.clone(),
        names_times: args.files.time_in_names,
        // With a ring, no first bytes will come to begin the output with.
        is_live: is_live || args.has_ring(),
        is_attached,
        memory: args.receive.memory(),
        array: None,
        least_number: 0,
    };
    if (args.output.extension()).is_some_and(|end| end.eq_ignore_ascii_case("pcap")) {
        say!("warning: the output holds bare payloads; for a capture, end its name with .pcapng");
    }
    let output = Outputs::open(
        &args.output,
        args.receive.layout.pattern(),
        &settings,
        roles,
    )?;
    let latest = Arc::new(Latest::new(output.watch()));
    let (scraped, followed) = (Arc::clone(&latest), Arc::clone(&latest));
    let metrics = args.receive.serve_metrics(move || scraped.metrics())?;
    report.follow(move || {
        let mut figures = followed.figures();
        figures.ledger.complete = false;
        figures
    });
    let plot = Plot::open(args.plot.as_deref(), roles)?;
    let beside = [args.report.as_deref(), Some(&args.output)];
    let gap_file = ExtraFile::open(Role::Gaps, args.gaps.as_deref(), beside, roles)?;
    let beside = [Some(args.output.as_path()), args.report.as_deref()];
    let unplaced_file = ExtraFile::open(Role::Unplaced, args.unplaced.as_deref(), beside, roles)?;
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

    let builder = (output.attach(builder).on_gap(gaps.sink()))
        .takes_long_payloads(args.receive.shared_as().is_none());
    let builder = unplaced
        .iter()
        .fold(builder, |builder, writer| writer.attach(builder));
    let started = args.open(builder, stop).and_then(|mut receiver| {
        latest.set(receiver.report());
        let claimed = Arc::clone(&companions);
        let start = || {
            let log = log::start(
                Arc::clone(&latest),
                (is_live || is_attached, args.receive.layout.preset()),
                is_status_asked,
            )?;
            let log = (log, unasked_report.watch(Arc::clone(&latest))?);
            let service = embedded
                .is_none()
                .then(|| Service::start(Arc::clone(&latest)))
                .transpose()?;
            let writer = output.start(plot.watch_blocks(), move || claimed.claim())?;
            Ok((writer, log, service))
        };
        let threads = cores::pin_after(args.receive.cores(&receiver)?, start)?;
        Ok((receiver, threads))
    });
    let (mut receiver, (writer, log, service)) = match started {
        Ok(started) => started,
        Err(error) => return status::all([Err(error), gaps.finish().1]),
    };
    if let Some(server) = &metrics {
        say!("serving metrics on http://{}/metrics", server.address());
    }
    if let Some(endpoints) = &endpoints {
        args.announce(&mut receiver, endpoints);
    } else if let Some(name) = args.receive.shared_as() {
        say!("waiting for a consumer to open shm://{name}");
    }

    service.iter().for_each(|service| service.ready(is_live));
    embedded.inspect(|on_ready| on_ready(report));
    let deadlines = is_attached.then(|| Deadlines::new(args.receive.limits(), receiver.report()));
    let received = pump(
        &mut receiver,
        (&writer, unplaced.as_ref()),
        deadlines,
        (args, &latest),
    );
    service.iter().for_each(Service::stopping);
    // To the receiver, a stop of a pipe looks like its end.
    let is_cut_short = !is_live && !is_attached && stop.is_requested();
    // The output may take long over the rest, and a second signal may not wait for it.
    latest.set(receiver.report());
    let received = received.and_then(|()| check_placed(receiver.report(), args));
    let (warning, finished) = writer.finish(received.is_ok(), receiver.report().segments.last());
    let (gaps_file, listed) = gaps.finish();
    latest.set(receiver.report());
    let mut figures = latest.figures();
    if !has_frames || unplaced.is_some() {
        name_unplaced_file(&mut figures, unplaced.and_then(UnplacedWriter::finish));
    }
    figures.ledger.complete &= finished.is_ok() && !is_cut_short;
    figures.ledger.warnings.extend(warning);
    let missed = attached::missed_warning(&figures.ledger);
    figures.ledger.warnings.extend(missed);
    name_gaps_file(&mut figures, gaps_file.filter(|_| listed.is_ok()), args);
    if args.is_unkeyed() {
        let warning = "without --format or --seq, loss on the way to this host cannot be seen";
        figures.ledger.warnings.push(warning.into());
    }
    let is_silent =
        is_live && received.is_ok() && figures.ledger.received + figures.ledger.passed_over == 0;
    if is_silent && !ledger::explains_silence(&figures.ledger) {
        let warning = match endpoints.is_some_and(|all| all[0].is_ethernet()) {
            true if figures.ledger.backend == "socket" => {
                "no packet came; check the address and --vlan"
            }
            true => {
                "no packet came; check the address and --vlan, and for frames with an 802.1ad tag \
                 or two tags give --backend socket"
            }
            false => "no packet came; check the address, the port and --interface",
        };
        figures.ledger.warnings.push(warning.into());
    }

    drop(log);
    (figures.ledger.warnings.iter_mut()).for_each(|one| *one = rawlane::spelled(one.as_str()));
    Progress::new().warn(&figures.ledger.warnings);
    if received.is_ok() || figures.ledger.received > 0 {
        say!(
            "{}",
            ledger::received(&figures.ledger, args.receive.layout.preset())
        );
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

/// An empty output is no recording of packets that did come, and must not replace one.
fn check_placed(report: &rawlane::Report, args: &Args) -> Result<()> {
    let has_frames = output::is_pcapng(&args.output);
    match report.received {
        0 if report.passed_over == 0 && args.receive.has_stop() => Err(anyhow!(
            "no packet came before the scan's stop; check the sender, the address and --interface"
        )),
        _ if report.lost > 0 && report.passed_over > 0 && report.outcomes.placed == 0 => {
            Err(anyhow!(
                "all {} packets between the start and the stop were lost, so the output has no data",
                report.lost
            ))
        }
        _ if report.passed_over > 0 && report.outcomes.placed == 0 && !has_frames => Err(anyhow!(
            "none of the stream's {} packets lay between the start and the stop; check those \
             against its keys or its clock, which a report without them has in its segments",
            report.passed_over
        )),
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
    (writer, unplaced): (&Writers, Option<&UnplacedWriter>),
    mut deadlines: Option<Deadlines>,
    (args, latest): (&Args, &Latest),
) -> Result<()> {
    let is_live = receiver.interface().is_some();
    let mut last_tick = Instant::now();
    while !receiver.is_finished() {
        let is_over = (deadlines.as_mut()).is_some_and(|all| all.have_passed(receiver));
        if writer.has_failed() || is_over {
            receiver.stop();
        }
        if let Some(block) = receiver.recv_timeout(PATIENCE)? {
            if let Some(attached) = &mut deadlines {
                attached.note_block();
                args.check_shared(&block)?;
            }
            writer.write(block);
        }
        if last_tick.elapsed() >= TICK {
            last_tick = Instant::now();
            let report = receiver.report();
            (deadlines.iter_mut()).for_each(|all| all.note_report(report));
            latest.offer(report);
            if is_live {
                writer.flush();
                unplaced.inspect(|unplaced| unplaced.flush());
            }
        }
    }
    Ok(())
}
