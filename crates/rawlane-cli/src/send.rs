//! `rawlane send`: a file as a sequenced stream, or a captured stream once more.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use rawlane::{Capture, Endpoint, ErrorKind, Layout, SendReport, Sender, SenderBuilder};
use rawlane_options::{Input, Limits, Optional, SendArgs, values};

use crate::files::{Role, Roles};
use crate::ledger;
use crate::report::ReportFile;
use crate::signals::Stop;
use crate::status::usage;
use crate::terminal::{Progress, announce_backend};

/// How many of a capture's packets are handed over at once.
const REPLAY_BATCH: usize = 256;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rawlane send samples.bin udp://239.1.2.3:5000 --payload-len 8192 --rate 10G
  rawlane send feed.pcap udp://192.0.2.2:5000 --dst 239.1.2.3:5000 --drop 1%")]
#[command(mut_args = for_sending)]
pub struct Args {
    /// A file to cut into payloads, a capture whose payloads are sent as they are, or -
    input: PathBuf,

    /// Where to send: udp://ADDR:PORT. A capture's own addresses are never used
    destination: String,

    /// The stream to send from a capture that holds several
    #[arg(long, value_name = "ADDR:PORT", value_parser = values::destination)]
    dst: Option<SocketAddr>,

    /// Write what was sent as JSON, on failure too
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// Let the report replace an existing file, whatever it holds
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    send: SendArgs,
}

/// Shows only the layout options that `send` can write. The others are refused with a reason.
fn for_sending(option: clap::Arg) -> clap::Arg {
    match option.get_long().unwrap_or_default() {
        "format" => option
            .help(
                "The header to write, which can only be rtp. Other formats are sent from a capture",
            )
            .hide_possible_values(true),
        "trailer-len" | "keep-headers" | "source" | "sources" | "max-sources"
        | "packets-per-frame" | "frame-rate" | "bus-width" => option.hide(true),
        _ => option,
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let stop = Stop::on_signals()?;
    let roles = Roles::new(args.force).with(Some(&args.input), Role::Input);
    let report = roles.side_file(args.report.as_deref(), Role::SendReport)?;
    let report = ReportFile::start(report, &stop)?;
    report.finish(transmit(args, &stop, &report), true)?;
    Ok(ExitCode::SUCCESS)
}

fn transmit(args: &Args, stop: &Stop, report: &ReportFile<SendReport>) -> Result<()> {
    let endpoint: Endpoint = args.destination.parse()?;
    let (mut payloads, layout) = Payloads::open(args, stop)?;
    let mut sender = (args.send.builder())
        .cancel_on(stop.flag())
        .optional(layout, SenderBuilder::layout)
        .connect(endpoint)?;
    announce_backend(&sender.report().backend, sender.backend_reason());

    let mut progress = Progress::new();
    progress.warn(&sender.report().warnings);
    let note = |figures: &SendReport| report.update(|latest| latest.clone_from(figures));
    note(sender.report());
    report.claim()?;
    let sent = pump(&mut payloads, &mut sender, stop, &mut progress, note);
    let flushed = survive_reset(sender.flush());
    let figures = sender.report();
    note(figures);

    progress.warn(&figures.warnings);
    if let Payloads::Replay(replay) = &payloads {
        progress.warn(&replay.capture.warnings());
    }
    drop(progress);
    if stop.is_requested() {
        say!("stopped by a signal");
    }
    say!("{}", ledger::sent(figures));
    sent.and(flushed)?;
    if figures.failed > 0 {
        bail!(
            "the card failed to send {} packets; `dmesg` may say why",
            figures.failed
        );
    }
    Ok(())
}

/// The rest of the stream is still worth sending once the queue works again.
fn survive_reset(result: rawlane::Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::Reset => say!("warning: {error}"),
        other => other?,
    }
    Ok(())
}

fn pump(
    payloads: &mut Payloads,
    sender: &mut Sender,
    stop: &Stop,
    progress: &mut Progress,
    note: impl Fn(&SendReport),
) -> Result<()> {
    let mut has_more = true;
    while has_more && !stop.is_requested() {
        has_more = match payloads {
            Payloads::Cut(cut) => cut.send_some(sender)?,
            Payloads::Replay(replay) => replay.send_some(sender)?,
        };
        if progress.is_due() {
            progress.show(sender.report().sent, sender.report().payload_bytes, "");
            note(sender.report());
        }
    }
    Ok(())
}

enum Payloads {
    Cut(Cut),
    Replay(Box<Replay>),
}

impl Payloads {
    /// Also gives the layout of the header to add, if any.
    fn open(args: &Args, stop: &Stop) -> Result<(Self, Option<Layout>)> {
        let mut input = Input::open(&args.input, &stop.flag(), Limits::default())?;
        if input.is_capture()? {
            if !args.send.layout.is_empty() {
                say!(
                    "warning: a capture's payloads are sent as they are, so the layout is not used"
                );
            }
            return Ok((Self::Replay(Box::new(Replay::open(input, args.dst)?)), None));
        }
        if args.dst.is_some() {
            let name = input.name();
            return Err(usage(format!(
                "--dst chooses a stream of a capture, and {name} is not one"
            )));
        }
        let layout = args.send.layout.for_sending()?;
        if let Some(note) = args.send.layout.sending_note() {
            say!("{note}");
        }
        let remainder = Vec::new();
        Ok((Self::Cut(Cut { input, remainder }), Some(layout)))
    }
}

/// A plain file, read straight into the sender's buffers.
struct Cut {
    input: Input,
    /// The start of a payload whose end had not come yet.
    remainder: Vec<u8>,
}

impl Cut {
    /// Sends the whole payloads that are at hand, so that a slow pipe is not kept waiting for a
    /// full buffer. False at the end of the input.
    fn send_some(&mut self, sender: &mut Sender) -> Result<bool> {
        let payload_len = sender.payload_len();
        let mut buffer = sender.buffer()?;
        let mut filled = self.remainder.len();
        buffer[..filled].copy_from_slice(&self.remainder);
        while filled < payload_len {
            match self.input.read(&mut buffer[filled..]) {
                Ok(0) => {
                    survive_reset(sender.send(buffer, filled))?;
                    return Ok(false);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => {
                    filled += read.with_context(|| format!("cannot read {}", self.input.name()))?
                }
            }
        }
        let whole = filled - filled % payload_len;
        buffer[whole..filled].clone_into(&mut self.remainder);
        survive_reset(sender.send(buffer, whole))?;
        Ok(true)
    }
}

/// One stream of a capture.
struct Replay {
    capture: Capture,
    /// The payload that goes first in the next batch.
    next: Option<Vec<u8>>,
    batch: usize,
}

impl Replay {
    /// Reads the first payload, so that a wrong choice of stream is known before a card is opened.
    fn open(input: Input, destination: Option<SocketAddr>) -> Result<Self> {
        // A packet from a pipe must not wait for others that may be long in coming.
        let batch = if input.is_pipe() { 1 } else { REPLAY_BATCH };
        let mut capture = input
            .into_capture()?
            .optional(destination, Capture::destination);
        let next = capture.next_payload()?.map(<[u8]>::to_vec);
        if next.is_none() {
            bail!(
                "there is nothing to send: {}",
                capture.warnings().join("; ")
            );
        }
        Ok(Self {
            capture,
            next,
            batch,
        })
    }

    /// False at the end of the capture.
    fn send_some(&mut self, sender: &mut Sender) -> Result<bool> {
        let mut buffer = sender.buffer()?;
        let mut lengths = Vec::with_capacity(self.batch);
        let mut filled = 0;
        let mut held = self.next.take();
        let has_more = loop {
            let payload = match held
                .as_deref()
                .map_or_else(|| self.capture.next_payload(), |held| Ok(Some(held)))
            {
                Ok(Some(payload)) => payload,
                end => break end.map(|_| false),
            };
            let Some(room) = buffer.get_mut(filled..filled + payload.len()) else {
                if lengths.is_empty() {
                    bail!(
                        "a payload of {} bytes is too long for one packet",
                        payload.len()
                    );
                }
                self.next = Some(payload.to_vec());
                break Ok(true);
            };
            room.copy_from_slice(payload);
            filled += payload.len();
            lengths.push(payload.len());
            held = None;
            if lengths.len() == self.batch {
                break Ok(true);
            }
        };
        // The packets before a damaged part of the capture go out too.
        survive_reset(sender.send_packets(buffer, &lengths))?;
        Ok(has_more?)
    }
}
