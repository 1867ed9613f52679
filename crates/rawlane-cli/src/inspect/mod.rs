//! `rawlane inspect`: the streams of a capture or an address, and the `recv` command for each.
//!
//! `survey` takes a sample of each stream. `guess` searches for its layout, with `signatures` and
//! `items` for known formats and `counter`, `feed`, `clock`, `sources` and `header` for others, and
//! `trial` runs each candidate through the real receiver. `advice` parts a stream that no one layout
//! fits, and `together` joins addresses that one does. `finding` and `show` put the result into words, and `study` lets a signal cut all that short.

mod advice;
mod clock;
mod counter;
mod feed;
mod finding;
mod guess;
mod header;
mod items;
mod layouts;
mod legs;
mod live;
mod number;
mod ramp;
mod show;
mod signatures;
mod sources;
mod study;
mod survey;
mod tally;
#[cfg(test)]
mod tests;
mod together;
mod trial;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rawlane::{Backend, Capture, Endpoints};
use rawlane_options::{CaptureArgs, Description, Limits, NetworkArgs, Optional, as_file, values};

use self::finding::{Findings, Invocation};
pub use self::layouts::{Counted, layouts};
use self::survey::Survey;
use crate::files;
use crate::signals::Stop;
use crate::status::usage;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rawlane inspect feed.pcap
  rawlane inspect udp://239.1.2.3:5000 --json")]
pub struct Args {
    /// udp://ADDR:PORT, udp://SENDER@GROUP:PORT, eth://INTERFACE[/0xAEFE], FILE.sdp, a pcap or pcapng file (compressed too), or -
    source: PathBuf,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// Only this address of a capture, or this list or range
    #[arg(long, value_name = "ADDR:PORT", value_parser = values::destinations)]
    dst: Option<Endpoints>,

    /// The stream of an SDP file that has several: its number, its mid, or video or audio [default: the first]
    #[arg(long, value_name = "N|NAME")]
    media: Option<String>,

    /// How long to listen or to read [default: live, 2s from the first packet]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    duration: Option<Duration>,

    /// Stop after this much silence, once a packet has come
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    idle_timeout: Option<Duration>,

    /// Stop after this many packets
    #[arg(long, value_name = "N", value_parser = values::positive_count::<u64>)]
    packets: Option<u64>,

    /// How much of each stream's start to study
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = sample_size)]
    sample: usize,

    /// How many streams to describe, and how many parts of each, the busiest first
    #[arg(long, value_name = "N", default_value = "32", value_parser = values::positive_count::<usize>)]
    streams: usize,

    #[command(flatten)]
    network: NetworkArgs,
    #[command(flatten)]
    capture: CaptureArgs,
}

fn sample_size(text: &str) -> Result<usize, String> {
    let bytes = values::positive_size(text)?;
    (bytes <= 256 << 20)
        .then_some(bytes)
        .ok_or_else(|| "it must be at most 256MiB".into())
}

/// A whole interface does not, as it has every stream.
fn names_stream(addresses: &Endpoints) -> bool {
    !addresses.is_ethernet() || addresses[0].ether_type().is_some()
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let stop = Stop::on_signals()?;
    let (mut survey, warnings) = match as_file(&args.source) {
        Some(path) => {
            let (duration, idle_timeout) = (args.duration, args.idle_timeout);
            let capture = args.capture.open(
                path,
                stop.handle(),
                Limits {
                    duration,
                    idle_timeout,
                },
            )?;
            let dst = args.dst.clone().filter(names_stream);
            // A tunnel that is asked for stays closed.
            let mut capture =
                (capture.with_ethernet()).optional(dst.clone(), Capture::destinations);
            let (start, mut left) = (Instant::now(), 0..args.packets.unwrap_or(u64::MAX));
            let is_in_time = || duration.is_none_or(|duration| start.elapsed() < duration);
            let goes_on = || !stop.is_requested() && is_in_time() && left.next().is_some();
            (
                Survey::new(&mut capture, dst.as_ref(), args.sample, goes_on),
                capture.warnings(),
            )
        }
        None if args.dst.is_some() => {
            return Err(usage(
                "--dst chooses a stream of a capture; leave it out for udp:// and eth://",
            ));
        }
        None => {
            let (mut capture, warnings) = live::listen(args, &stop)?;
            (
                Survey::new(&mut capture, None, usize::MAX, || true),
                warnings,
            )
        }
    };
    if let (Some(wanted), [], None) = (&args.dst, &survey.streams[..], &survey.failure) {
        let wanted = wanted.without_scheme();
        return Err(usage(format!(
            "the capture holds no packets to {wanted}; leave --dst out to see its streams"
        )));
    }
    let (invocation, mut streams) = (args.invocation(), Vec::new());
    let source = invocation.source.to_string_lossy().into();
    let (packets, unread) = (survey.packets(), survey.failure.take());
    let studied = study::study((survey, args.streams), invocation, &stop, &mut streams);
    let failure = unread.map(anyhow::Error::from).or(studied.err());
    let findings = Findings {
        source,
        other_packets: packets - streams.iter().map(|stream| stream.packets).sum::<u64>(),
        streams,
        warnings,
        error: failure.as_ref().map(crate::text::described),
    };
    let text = match args.json {
        true => serde_json::to_string_pretty(&findings)? + "\n",
        false => show::text(&findings),
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        written => written.context("cannot write standard output")?,
    }
    for warning in &findings.warnings {
        say!("warning: {warning}");
    }
    failure.map_or(Ok(ExitCode::SUCCESS), Err)
}

impl Args {
    /// Puts its main leg's addresses in the place of an SDP file.
    pub fn describe(&mut self) -> Result<()> {
        if let Some(description) = Description::of(&self.source, self.media.as_deref())? {
            let legs = &description.legs;
            (description.notes.iter()).for_each(|note| say!("warning: {note}"));
            (legs[1..].iter()).for_each(|leg| say!("the backup leg {leg} is not inspected"));
            self.source = legs[0].to_string().into();
        }
        Ok(())
    }

    /// How a `recv` command reaches the same packets.
    fn invocation(&self) -> Invocation {
        let is_live = as_file(&self.source).is_none();
        let is_like_option = self.source.as_os_str().as_encoded_bytes().starts_with(b"-");
        let source: OsString = match is_like_option && !files::is_dash(&self.source) {
            true => Path::new(".").join(&self.source).into(),
            false => self.source.clone().into(),
        };
        let backend = Some(self.network.backend()).filter(|&backend| backend != Backend::Auto);
        let network = [
            ("--interface", self.network.interface.clone()),
            (
                "--backend",
                backend.map(|backend| format!("{backend:?}").to_lowercase()),
            ),
            ("--vlan", self.network.vlan.map(|id| id.to_string())),
        ];
        let network = network
            .into_iter()
            .filter_map(|(flag, value)| Some([flag.into(), value?]));
        Invocation {
            source,
            is_live,
            options: if is_live {
                network.flatten().collect()
            } else {
                self.capture.words()
            },
        }
    }
}
