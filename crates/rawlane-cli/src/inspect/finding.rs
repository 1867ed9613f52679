//! What `inspect` has found, in the shape of its JSON.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;

use rawlane::{Format, Outcomes, Report};
use serde::Serialize;

use super::guess::{self, Guess, Key};
use super::survey::{Stream, Survey};
use super::trial::Bench;
use super::{legs, signatures};
use crate::text::{counted, quoted};

const SENDERS_LISTED: usize = 16;

/// The start of every suggested command.
pub struct Invocation {
    pub source: OsString,
    pub is_live: bool,
    pub options: Vec<String>,
}

#[derive(Serialize)]
pub struct Findings {
    pub source: String,
    pub streams: Vec<Finding>,
    /// Of the streams that are not described.
    pub other_packets: u64,
    pub warnings: Vec<String>,
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct Finding {
    pub destination: SocketAddr,
    pub sender_count: usize,
    pub senders: Vec<SocketAddr>,
    pub packets: u64,
    pub bytes: u64,
    pub min_len: usize,
    pub max_len: usize,
    pub seconds: Option<f64>,
    pub packets_per_second: Option<f64>,
    pub bits_per_second: Option<f64>,
    pub truncated: u64,
    pub format: Option<&'static str>,
    pub seq: Option<String>,
    #[serde(skip)]
    pub description: String,
    pub options: Vec<String>,
    pub command: String,
    pub check: Option<Check>,
    pub backup: Option<Backup>,
    pub notes: Vec<String>,
}

/// What the receiver made of the sample, with a command's options.
#[derive(Serialize)]
pub struct Check {
    pub received: u64,
    pub outcomes: Outcomes,
    pub lost: u64,
    pub reordered: u64,
    pub restarts: u64,
    pub sources: usize,
}

/// Another stream with the same packets.
#[derive(Serialize)]
pub struct Backup {
    pub destination: SocketAddr,
    pub command: String,
    pub check: Check,
}

impl Findings {
    pub fn new(
        survey: &Survey,
        most: usize,
        invocation: &Invocation,
        warnings: Vec<String>,
    ) -> Self {
        let (streams, others) = survey.streams.split_at(most.min(survey.streams.len()));
        let guesses: Vec<_> = streams.iter().map(guess::guess).collect();
        let partners = legs::partners(streams, &guesses);
        let is_alone = survey.streams.len() == 1 && survey.other_packets == 0;
        let finding = |((stream, guess), partner): ((&Stream, &Option<Guess>), Option<usize>)| {
            let command = Command {
                invocation,
                stream,
                is_alone,
            };
            let backup = guess
                .as_ref()
                .zip(partner)
                .and_then(|(guess, partner)| command.merging(guess, &streams[partner]));
            Finding::new(&command, guess.as_ref(), backup)
        };
        Self {
            source: invocation.source.to_string_lossy().into(),
            streams: streams
                .iter()
                .zip(&guesses)
                .zip(partners)
                .map(finding)
                .collect(),
            other_packets: survey.other_packets
                + others.iter().map(|stream| stream.packets).sum::<u64>(),
            warnings,
            error: survey.failure.as_ref().map(ToString::to_string),
        }
    }
}

struct Command<'a> {
    invocation: &'a Invocation,
    stream: &'a Stream,
    is_alone: bool,
}

impl Command<'_> {
    fn text(&self, options: &[String], extension: &str) -> String {
        let destination = self.stream.destination;
        let choice = ["--dst".into(), destination.to_string()];
        let choice = choice
            .iter()
            .filter(|_| !self.is_alone && !self.invocation.is_live);
        let name =
            format!("{}-{}.{extension}", destination.ip(), destination.port()).replace(':', "_");
        let output = ["-o".into(), name];
        let words = choice
            .chain(&self.invocation.options)
            .chain(options)
            .chain(&output);
        let words = [&*self.invocation.source]
            .into_iter()
            .chain(words.map(OsStr::new));
        format!(
            "rawlane recv {}",
            words.map(quoted).collect::<Vec<_>>().join(" ")
        )
    }

    fn merging(&self, guess: &Guess, other: &Stream) -> Option<Backup> {
        let report = Bench::new(self.stream)
            .run_with_backup(&guess.options, &Bench::new(other))
            .ok()?;
        let options = [
            &["--backup".into(), other.destination.to_string()],
            &guess.options[..],
        ]
        .concat();
        // The legs of one stream double its packets, but not its keys.
        (3 * report.outcomes.duplicate >= other.sample.len().min(self.stream.sample.len()) as u64)
            .then(|| Backup {
                destination: other.destination,
                command: self.text(&options, "bin"),
                check: Check::new(&report),
            })
    }
}

impl Finding {
    fn new(command: &Command<'_>, guess: Option<&Guess>, backup: Option<Backup>) -> Self {
        let stream = command.stream;
        let options = guess.map_or(Vec::new(), |guess| guess.options.clone());
        let (format, seq) = match guess.map(|guess| guess.key) {
            Some(Key::Preset(format)) => (Some(format.name()), None),
            Some(Key::Counter(counter)) => (None, Some(counter.field.to_string())),
            None => (None, None),
        };
        Self {
            destination: stream.destination,
            sender_count: stream.senders.len(),
            senders: stream
                .senders
                .iter()
                .copied()
                .take(SENDERS_LISTED)
                .collect(),
            packets: stream.packets,
            bytes: stream.bytes,
            min_len: stream.shortest,
            max_len: stream.longest,
            seconds: stream.seconds(),
            packets_per_second: stream.packets_per_second(),
            bits_per_second: stream.bits_per_second(),
            truncated: stream.truncated,
            format,
            seq,
            description: describe(stream, guess),
            command: command.text(&options, if guess.is_some() { "bin" } else { "pcapng" }),
            options,
            check: guess.map(|guess| Check::new(&guess.trial.report)),
            backup,
            notes: notes(stream, guess),
        }
    }
}

impl Check {
    fn new(report: &Report) -> Self {
        Self {
            received: report.received,
            outcomes: report.outcomes,
            lost: report.lost,
            reordered: report.reordered,
            restarts: report.restarts,
            sources: report.sources.len().max(1),
        }
    }
}

fn describe(stream: &Stream, guess: Option<&Guess>) -> String {
    let Some(guess) = guess else {
        return match signatures::is_bare_transport_stream(&stream.sample) {
            true => "MPEG-TS without RTP, so it has no packet counter".into(),
            false if stream.sample.len() < 4 => "unknown: there are too few packets to tell".into(),
            false => "unknown, and no counter was found in the first 128 bytes".into(),
        };
    };
    let counter = match guess.key {
        Key::Preset(format) => return format.to_string(),
        Key::Counter(counter) => counter,
    };
    let kind = if signatures::is_ouster(&stream.sample) {
        "an Ouster lidar's"
    } else {
        "unknown"
    };
    let parts = [
        Some(format!("{kind}, with a counter at {}", counter.field)),
        (counter.step > 1).then(|| format!(" that rises by {}", counter.step)),
        counter
            .count
            .map(|count| format!(" that rises by the count at {count}")),
        (counter.outer)
            .map(|(field, span)| format!(", and a slower one at {field} for every {span} packets")),
    ];
    parts.into_iter().flatten().collect()
}

fn notes(stream: &Stream, guess: Option<&Guess>) -> Vec<String> {
    let mut notes = Vec::new();
    let mut note = |applies: bool, text: &str| notes.extend(applies.then(|| text.to_owned()));
    let cut = counted(stream.truncated, "packet");
    note(
        stream.truncated > 0,
        &format!("the snap length cut {cut} short, so the output will be incomplete"),
    );
    note(
        stream.fragmented > 0,
        "it comes in IP fragments; live, only --backend socket joins those",
    );
    let Some(guess) = guess else {
        note(
            true,
            "the command records whole frames as they come, and cannot see loss",
        );
        return notes;
    };
    let has = |flag: &str| guess.options.iter().any(|word| word == flag);
    let is_feed = has("--count") || matches!(guess.key, Key::Preset(Format::MoldUdp64));
    note(
        guess.trial.kept < 0.95,
        "many packets were not placed, so these options may be wrong",
    );
    note(
        has("--match"),
        "the packets that --match leaves out are of another kind or source",
    );
    note(is_feed, "loss is counted in messages");
    match guess.key {
        Key::Preset(Format::Vdif | Format::Vtp | Format::Codif) => {
            note(
                true,
                "add --keep-headers for a file that VLBI software reads",
            );
        }
        Key::Preset(Format::Chdr) => note(
            true,
            "add --bus-width if the device's bus has more than 64 bits",
        ),
        Key::Preset(_) => {}
        Key::Counter(counter) => {
            note(
                !signatures::is_ouster(&stream.sample),
                "--header-len is a guess; 0 keeps every byte",
            );
            note(
                guess.trial.loss > 0.2 && !is_feed,
                "if so much loss is unlikely, the counter is the wrong one",
            );
            let bits = counter.field.high - counter.field.low;
            note(
                counter.is_narrow(),
                &format!("a counter of {bits} bits cannot show a long gap exactly"),
            );
            note(
                !counter.is_certain && !counter.is_narrow(),
                "the counter's high bytes never changed, so its width is a guess",
            );
        }
    }
    notes
}
