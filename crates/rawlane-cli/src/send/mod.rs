//! `rawlane send`: a file as a sequenced stream, or a captured stream once more.

mod args;
mod arrays;
mod capture;
mod file;
mod replay;
mod rounds;

use std::process::ExitCode;

use anyhow::{Result, bail};
use rawlane::{Endpoints, ErrorKind, Format, Layout, SendReport, Sender, SenderBuilder};
use rawlane_options::{Destination, Input, Limits, Optional, Pace};

pub use self::args::Args;
use self::arrays::Arrays;
use self::capture::Claiming;
use self::file::{Cut, Plain};
use self::replay::Replay;
use self::rounds::Rounds;
use crate::files::{Role, Roles, of_arrays};
use crate::ledger;
use crate::report::ReportFile;
use crate::signals::Stop;
use crate::status::usage;
use crate::terminal::{Progress, announce_backend};
use crate::text::quoted;

pub fn run(args: &Args) -> Result<ExitCode> {
    let stop = Stop::on_signals()?;
    let destination = Destination::new(&args.destination, args.send.dst.clone());
    let destination = destination.map(|to| {
        if args.all_streams {
            to.for_all_streams()
        } else {
            to
        }
    });
    let file = destination.as_ref().ok().and_then(Destination::file);
    let inputs = of_arrays(&args.input, args.send.layout.pattern());
    let roles = (Roles::new(args.force).with_all(inputs, Role::Input))
        .with(file, Role::Destination)
        .with(args.sdp.as_deref(), Role::Sdp)
        .with(args.report.as_deref(), Role::SendReport);
    let report = roles.side_file(args.report.as_deref(), Role::SendReport)?;
    let report = ReportFile::start(report, &stop)?;
    let sent = destination.map_err(Into::into);
    report.finish(
        sent.and_then(|to| transmit(args, &to, &roles, &stop, &report)),
        true,
    )?;
    Ok(ExitCode::SUCCESS)
}

fn transmit(
    args: &Args,
    destination: &Destination,
    roles: &Roles,
    stop: &Stop,
    report: &ReportFile<SendReport>,
) -> Result<()> {
    if args.sdp.is_some() && destination.addresses().is_some_and(Endpoints::is_ethernet) {
        return Err(usage("SDP cannot describe raw Ethernet; leave out --sdp"));
    }
    let (mut payloads, layout) = Payloads::open(args, destination, stop)?;
    let destination = &match payloads {
        Payloads::Replay(_) => destination.clone().for_capture(),
        Payloads::Cut(_) => destination.clone(),
    };
    let file = (destination.file()).map(|path| roles.reserve(path, Role::Destination));
    let sdp = (args.sdp.as_deref()).map(|path| roles.reserve(path, Role::Sdp));
    let sdp = sdp.transpose()?;
    let builder = (payloads.describe(args.send.builder())?)
        .cancel_on(stop.flag())
        .optional(layout, SenderBuilder::layout)
        .optional(file.transpose()?.map(Claiming), SenderBuilder::capture_to);
    let mut sender = destination.connect(builder)?;
    match &payloads {
        Payloads::Cut(cut) => cut.check(&mut sender, args.send.layout.keeps_headers())?,
        Payloads::Replay(replay) => replay.check(&sender, stop)?,
    }
    let ending = args.send.layout.preset().and_then(Format::file_ending);
    let has_own_ending = ending.is_some_and(|own| args.input.extension() == Some(own.as_ref()));
    if has_own_ending && matches!(payloads, Payloads::Cut(_)) && !sender.keeps_headers() {
        say!(
            "warning: {:?} does not begin with frames, so it is sent as samples behind new headers; \
             if it has its headers, give --keep-headers",
            args.input
        );
    }
    if let Some(mut file) = sdp {
        let written = file.replace(sender.sdp().as_bytes(), true);
        written.map_err(|cause| Role::Sdp.refusal(file.path(), cause))?;
        let options = args.send.options_beside_sdp(sender.keeps_headers());
        if !options.is_empty() {
            let sources = match options.iter().any(|word| word == "--source") {
                true => " and the same --sources",
                false => "",
            };
            let words = Vec::from_iter(options.iter().map(|word| quoted(word.as_ref())));
            say!(
                "SDP cannot state all of this layout; with that file{sources}, give `recv` {}",
                words.join(" ")
            );
        }
    }
    announce_backend(&sender.report().backend, sender.backend_reason());

    let mut progress = Progress::new();
    progress.warn(&sender.report().warnings);
    let note = |figures: &SendReport| report.update(|latest| latest.clone_from(figures));
    note(sender.report());
    report.claim()?;
    let sent = pump(&mut payloads, &mut sender, stop, &mut progress, note);
    let flushed = survive_reset(sender.finish());
    let figures = sender.report();
    note(figures);

    progress.warn(&figures.warnings);
    progress.warn(&match &payloads {
        Payloads::Cut(cut) => Vec::from_iter(cut.warning().map(Into::into)),
        Payloads::Replay(replay) => replay.warnings(),
    });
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
            Payloads::Cut(cut) => cut.send_some(sender, stop)?,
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
    Cut(Box<Cut>),
    Replay(Box<Replay>),
}

impl Payloads {
    /// Shows the sender what is to come.
    fn describe(&self, builder: SenderBuilder) -> Result<SenderBuilder> {
        match self {
            Self::Cut(cut) => Ok(builder.first_bytes(&cut.first_bytes()?)),
            Self::Replay(_) => Ok(builder.unpaced()),
        }
    }

    /// Also gives the layout of the header to add, if any.
    fn open(args: &Args, destination: &Destination, stop: &Stop) -> Result<(Self, Option<Layout>)> {
        let rounds = Rounds::new(args.rounds);
        args.send.check_pace()?;
        let input = match (args.send.layout.pattern()).filter(|pattern| pattern.arrays() > 1) {
            Some(pattern) => Plain::Arrays(Arrays::open(&args.input, pattern, stop)?),
            None => {
                let mut input = Input::open(&args.input, stop.handle(), Limits::default())?;
                if rounds.are_several() && input.is_pipe() {
                    return Err(usage(format!(
                        "--loop reads its input again, and {} is a pipe; save it to a file first",
                        input.name()
                    )));
                }
                if input.is_capture()? {
                    let destination = destination.clone().for_capture();
                    let replay = Replay::open(input, args, &destination, stop)?;
                    return Ok((Self::Replay(Box::new(replay)), None));
                }
                input.wake_each_second();
                Plain::One(input)
            }
        };
        let name = input.name();
        let for_captures = [
            (args.all_streams, "--all-streams sends the streams"),
            (
                args.send.pace == Some(Pace::Capture),
                "--pace capture keeps the times",
            ),
            (
                args.send.dst.is_some() && destination.file().is_none(),
                "--dst chooses a stream",
            ),
        ];
        if let Some((_, option)) = for_captures.iter().find(|(is_given, _)| *is_given) {
            return Err(usage(format!(
                "{option} of a capture, and {name} is not one"
            )));
        }
        let mut layout = args.send.layout()?;
        if args.send.pace == Some(Pace::Format) || args.send.speed.is_some() {
            layout = input.learn_rate(layout)?;
        }
        if let Some(note) = args.send.layout_note() {
            say!("{note}");
        }
        Ok((
            Self::Cut(Box::new(Cut::new(input, rounds, &layout)?)),
            Some(layout),
        ))
    }
}
