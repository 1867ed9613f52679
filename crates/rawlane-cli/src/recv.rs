//! `rawlane recv`: a stream's payloads to a file, in key order.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanCount;
use rawlane::{Capture, Endpoint, Fill, KeySetup, Queue, Receiver, ReceiverBuilder, Report};
use serde::Serialize;

use crate::files::Identity;
use crate::input::{Input, Limits};
use crate::network::{self, NetworkArgs, SocketArgs};
use crate::options::{LayoutArgs, Optional};
use crate::output::{Output, Writer};
use crate::report::ReportFile;
use crate::signals::{PATIENCE, Stop};
use crate::status::{self, usage};
use crate::terminal::Progress;
use crate::{ledger, values};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rawlane recv udp://239.1.2.3:5000 --format rtp --duration 10s -o video.ts
  rawlane recv feed.pcap --header-len 8 --seq 0:u64be -o feed.bin --report feed.json")]
pub struct Args {
    /// udp://ADDR:PORT, udp://SENDER@GROUP:PORT, a pcap or pcapng file (gzip too), or -
    source: PathBuf,

    /// Where the payloads go; - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// Replace the output if it exists
    #[arg(long)]
    force: bool,

    /// Write the ledger as JSON, on failure too
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// The stream to read from a capture that holds several
    #[arg(long, value_name = "ADDR:PORT", value_parser = values::destination)]
    dst: Option<SocketAddr>,

    #[command(flatten)]
    layout: LayoutArgs,
    #[command(flatten)]
    network: NetworkArgs,
    #[command(flatten)]
    stopping: StoppingArgs,
    #[command(flatten)]
    loss: LossArgs,
    #[command(flatten)]
    tuning: TuningArgs,
    #[command(flatten)]
    socket: SocketArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Stopping (SIGINT and SIGTERM stop as cleanly)")]
struct StoppingArgs {
    /// Stop after this many positions, lost ones included
    #[arg(long, value_name = "N", value_parser = values::positive_count::<u64>)]
    packets: Option<u64>,

    /// Stop after this long, as in 10s
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    duration: Option<Duration>,

    /// Stop after this much silence, once a packet has come
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    idle_timeout: Option<Duration>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Loss and reordering")]
struct LossArgs {
    /// What stands for a lost packet [default: zero, or skip if the first payloads differ in size]
    #[arg(long, value_name = "zero|0xNN|skip", value_parser = values::fill)]
    fill: Option<Fill>,

    /// How far behind the highest key a packet may come and still be placed [default: 2048]
    #[arg(long, value_name = "N", value_parser = values::count::<usize>)]
    window: Option<usize>,

    /// A larger gap is reported but not filled [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size::<u64>)]
    max_fill: Option<u64>,

    /// Exit with status 3 if more packets than this are lost
    #[arg(long, value_name = "N", value_parser = values::count::<u64>)]
    max_loss: Option<u64>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Tuning")]
struct TuningArgs {
    /// Write what has come once the stream has been silent for this long
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    flush_after: Option<Duration>,

    /// Memory for payloads that wait to be written; more rides out a longer stall of the disk
    #[arg(long, value_name = "SIZE", value_parser = values::size::<usize>)]
    memory: Option<usize>,

    /// Packets that the card's receive ring holds
    #[arg(long, value_name = "N", value_parser = values::positive_count::<usize>)]
    ring: Option<usize>,

    /// mlx5's receive queue. No other program has confirmed any but plain [default: plain]
    #[arg(long, ignore_case = true)]
    rq: Option<QueueName>,

    /// How --rq interleaved sets up its key; devx needs no RoCE [default: umr]
    #[arg(long, ignore_case = true, value_name = "HOW", requires = "rq")]
    key_setup: Option<KeySetupName>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum QueueName {
    Plain,
    Striding,
    Interleaved,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum KeySetupName {
    Umr,
    Devx,
}

impl TuningArgs {
    fn queue(&self) -> Option<Queue> {
        self.rq.map(|name| match name {
            QueueName::Plain => Queue::Plain,
            QueueName::Striding => Queue::Striding,
            QueueName::Interleaved => Queue::Interleaved,
        })
    }

    fn key_setup(&self) -> Option<KeySetup> {
        self.key_setup.map(|name| match name {
            KeySetupName::Umr => KeySetup::Umr,
            KeySetupName::Devx => KeySetup::Devx,
        })
    }
}

/// What `--report` holds.
#[derive(Default, Serialize)]
struct Figures {
    #[serde(flatten)]
    ledger: Report,
    written_bytes: u64,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let stop = Stop::on_signals()?;
    let report = ReportFile::open(
        args.report.as_deref(),
        args.input_path(),
        Some(&args.output),
    )?;
    let mut figures = Figures::default();
    let outcome = record(args, &stop, &mut figures);
    report.finish(&figures, outcome)?;

    let lost = figures.ledger.lost;
    if let Some(max_loss) = args.loss.max_loss.filter(|&max_loss| lost > max_loss) {
        say!("the loss of {lost} is above --max-loss {max_loss}");
        return Ok(status::TOO_MUCH_LOSS.into());
    }
    Ok(ExitCode::SUCCESS)
}

fn record(args: &Args, stop: &Stop, figures: &mut Figures) -> Result<()> {
    let endpoint = args.endpoint()?;
    let builder = args.builder()?;
    let input = args.input_path().and_then(Identity::of_input);
    let mut output = Output::open(&args.output, input, args.force)?;
    let mut receiver = match endpoint {
        Some(endpoint) => listen(args, builder, endpoint, &mut output)?,
        None => builder.read(args.capture(stop)?)?,
    };

    let writer = Writer::start(output)?;
    let mut progress = Progress::new();
    let received = pump(
        &mut receiver,
        &writer,
        stop,
        &mut progress,
        endpoint.is_some(),
    );
    figures.ledger = receiver.report().clone();
    let (mut output, written) = writer.finish();
    figures.written_bytes = output.written();

    progress.warn(&figures.ledger.warnings);
    drop(progress);
    if received.is_ok() || figures.ledger.received > 0 {
        say!("{}", ledger::received(&figures.ledger));
    }
    received.and(written)?;
    // A stream with nothing in it still gives its file.
    output.claim()
}

fn listen(
    args: &Args,
    builder: ReceiverBuilder,
    endpoint: Endpoint,
    output: &mut Output,
) -> Result<Receiver> {
    let mut receiver = args
        .socket
        .apply(builder)
        .backend(args.network.backend())
        .optional(
            args.network.interface.as_deref(),
            ReceiverBuilder::interface,
        )
        .optional(args.tuning.ring, ReceiverBuilder::ring)
        .optional(args.network.vlan, ReceiverBuilder::vlan)
        .optional(args.tuning.queue(), ReceiverBuilder::queue)
        .optional(args.tuning.key_setup(), ReceiverBuilder::key_setup)
        .listen(endpoint)?;
    output.claim()?;
    let backend = receiver.report().backend.to_string();
    network::announce(&backend, receiver.backend_reason());
    Progress::new().warn(&receiver.report().warnings);
    say!(
        "listening on {endpoint} ({}, {backend})",
        receiver.interface().unwrap_or_default()
    );
    Ok(receiver)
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
            }
        }
    }
    Ok(())
}

impl Args {
    /// The source, unless it is meant as an address. A mistyped address deserves a better
    /// answer than "no such file".
    fn input_path(&self) -> Option<&Path> {
        let text = self.source.to_string_lossy();
        let resembles_address = text.to_lowercase().starts_with("udp:")
            || text.contains("://")
            || text.parse::<std::net::IpAddr>().is_ok()
            || text
                .rsplit_once(':')
                .is_some_and(|(_, port)| port.parse::<u32>().is_ok());
        (!resembles_address || self.source.exists()).then_some(&self.source)
    }

    fn endpoint(&self) -> Result<Option<Endpoint>> {
        if self.input_path().is_some() {
            return Ok(None);
        }
        let endpoint = self.source.to_string_lossy().parse()?;
        if self.dst.is_some() {
            return Err(usage(
                "--dst chooses a stream of a capture; leave it out for udp://",
            ));
        }
        Ok(Some(endpoint))
    }

    fn builder(&self) -> Result<ReceiverBuilder> {
        Ok(Receiver::builder(self.layout.for_receiving()?)
            .optional(self.loss.fill, ReceiverBuilder::fill)
            .optional(self.loss.window, ReceiverBuilder::window)
            .optional(self.loss.max_fill, ReceiverBuilder::max_fill)
            .optional(self.stopping.packets, ReceiverBuilder::packets)
            .optional(self.stopping.duration, ReceiverBuilder::duration)
            .optional(self.stopping.idle_timeout, ReceiverBuilder::idle_timeout)
            .optional(self.tuning.flush_after, ReceiverBuilder::flush_after)
            .optional(self.tuning.memory, ReceiverBuilder::memory))
    }

    fn capture(&self, stop: &Stop) -> Result<Capture> {
        if !self.network.is_empty() || self.tuning.ring.is_some() || self.tuning.rq.is_some() {
            say!(
                "warning: --interface, --backend, --vlan, --ring and --rq have no effect on a capture"
            );
        }
        let limits = Limits {
            duration: self.stopping.duration,
            idle_timeout: self.stopping.idle_timeout,
        };
        let capture = Input::open(&self.source, stop, limits)?.into_capture()?;
        Ok(capture.optional(self.dst, Capture::destination))
    }
}
