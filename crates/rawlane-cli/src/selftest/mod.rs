//! `rawlane selftest`: each feature of the mlx5 back end on a card, beside plain verbs.

mod blocks;
mod checks;
mod multicast;
mod receiving;
mod report;
mod rig;
mod sending;
mod steering;
mod traffic;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rawlane::Backend;
use rawlane_options::values;

use crate::status::usage;
use checks::{CHECKS, Check};
use report::{Card, Outcome, Report, Row, Verdict};
use rig::{Port, Trial};

const SOFTWARE_INTERFACE: &str = "sim0";
const PATIENCES_IN_A_HANG: u32 = 10;

#[derive(clap::Args)]
#[command(after_help = "Without a card: rawlane sim -- rawlane selftest")]
pub struct Args {
    /// A ConnectX port, which test frames may leave. Under `rawlane sim` none is needed
    interface: Option<String>,

    /// A second port, cabled to the first, for a host whose port does not loop frames back
    #[arg(long, value_name = "INTERFACE")]
    partner: Option<String>,

    /// Write the report to standard output, and the table to standard error
    #[arg(long)]
    json: bool,

    /// Run only these checks, after the one of the loopback
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,

    /// How long to wait for a frame before it counts as lost
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = values::duration)]
    patience: Duration,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let checks = chosen_checks(&args.only)?;
    let mut report = Report::new(chosen_interface(args)?);
    let mut table: Box<dyn Write> = match args.json {
        true => Box::new(io::stderr()),
        false => Box::new(io::stdout()),
    };
    let start = Instant::now();
    let ran = run_checks(&checks, args, &mut report, &mut table);
    report.finish(start.elapsed(), ran.as_ref().err());
    if args.json {
        let json = serde_json::to_string_pretty(&report)?;
        writeln!(io::stdout(), "{json}").context("cannot write the report")?;
    }
    ran?;
    writeln!(table, "\n{}", report.summary()).context("cannot write the table")?;
    if !args.json {
        say!("To pass this on, add --json and send us the output.");
    }
    Ok(ExitCode::from(u8::from(!report.passed)))
}

fn chosen_checks(only: &[String]) -> Result<Vec<&'static Check>> {
    let names: Vec<_> = CHECKS.iter().map(|check| check.name).collect();
    if let Some(unknown) = only.iter().find(|name| !names.contains(&name.as_str())) {
        let names = names.join(", ");
        return Err(usage(format!(
            "there is no check {unknown:?}; give --only some of: {names}"
        )));
    }
    let is_chosen = |check: &&Check| {
        only.is_empty() || check.is_loopback() || only.iter().any(|name| name == check.name)
    };
    Ok(CHECKS.iter().filter(is_chosen).collect())
}

/// Nothing is sent on a real port that the user has not named.
fn chosen_interface(args: &Args) -> Result<&str> {
    let is_simulated = || Card::of(SOFTWARE_INTERFACE).is_some_and(|card| card.is_software());
    match &args.interface {
        Some(name) => Ok(name),
        None if is_simulated() => Ok(SOFTWARE_INTERFACE),
        None => Err(usage(
            "name the interface to test, because test frames may leave it; `rawlane doctor` lists \
             them. Without a card, run `rawlane sim -- rawlane selftest`",
        )),
    }
}

fn run_checks(
    checks: &[&Check],
    args: &Args,
    report: &mut Report,
    table: &mut dyn Write,
) -> Result<()> {
    let port = Arc::new(Port::open(
        &report.interface,
        args.partner.as_deref(),
        args.patience,
    )?);
    if !report.card.as_ref().is_some_and(Card::is_software) {
        say!(
            "Test frames will be sent on {}, and may leave the port: up to 400,000, or 100 MB, \
             to {}, and 144 to a multicast group.",
            report.interface,
            match port.has_partner() {
                true => "its partner and back",
                false => "its own Ethernet address",
            }
        );
    }
    report.mtu = Some(port.device.mtu());
    writeln!(table, "{}", report.heading()).context("cannot write the table")?;
    for check in checks {
        // The name comes first, so that a crash or a hang shows where it happened.
        write!(table, "{}", Row::start(check.name))
            .and_then(|()| table.flush())
            .context("cannot write the table")?;
        let row = run_check(check, &port);
        report.frames_sent = port.frames_sent();
        report.compressed_completions = port.compressed.load(Relaxed);
        let rest = row.as_ref().map(Row::rest).unwrap_or_default();
        writeln!(table, "{rest}").context("cannot write the table")?;
        let row = row?;
        let has_failed = row.result == Verdict::Fail;
        report.checks.push(row);
        ensure!(
            port.device.is_link_up(),
            "the link of {0} went down, or its card is gone; run the test again when `ip link show \
             {0}` says LOWER_UP",
            report.interface
        );
        if has_failed && check.is_loopback() {
            bail!(
                "plain verbs did not get its frames from one context of {0} to another, so there \
                 is nothing to compare with; `rawlane doctor {0}` checks the host. A port in \
                 switchdev mode may loop nothing back: cable a second one to it, and name that with \
                 --partner",
                report.interface
            );
        }
    }
    Ok(())
}

/// On a thread of its own, so that there is a report even if it panics or never ends.
fn try_out(check: &Check, port: &Arc<Port>, backend: Backend) -> Result<Outcome> {
    let (run, its_port, (tell, told)) = (check.run, Arc::clone(port), mpsc::channel());
    let work = move || {
        let port = &its_port;
        let _ = tell.send(run(&Trial { port, backend }));
    };
    (thread::Builder::new().spawn(work)).context("cannot start a thread")?;
    Ok(
        match told.recv_timeout(port.patience * PATIENCES_IN_A_HANG) {
            Ok(Ok(note)) => Outcome::new(Verdict::Pass, note),
            Ok(Err(error)) => {
                Outcome::new(check.verdict_on(&error), crate::text::described(&error))
            }
            Err(RecvTimeoutError::Disconnected) => {
                Outcome::new(Verdict::Fail, "rawlane panicked".into())
            }
            Err(RecvTimeoutError::Timeout) => bail!(
                "{} did not end on the {} back end; on a busy host, raise --patience",
                check.name,
                format!("{backend:?}").to_lowercase()
            ),
        },
    )
}

fn run_check(check: &Check, port: &Arc<Port>) -> Result<Row> {
    let start = Instant::now();
    let mlx5 = (!check.is_loopback()).then(|| try_out(check, port, Backend::Mlx5));
    let (mlx5, verbs) = (mlx5.transpose()?, try_out(check, port, Backend::Verbs)?);
    Ok(Row::new(check.name, mlx5, verbs, start.elapsed()))
}
