//! What `inspect` has found, in the shape of its JSON.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;

use anyhow::Result;
use rawlane::{Format, Outcomes, Report};
use serde::Serialize;

use super::advice::{self, Advice};
use super::guess::{Guess, Key};
use super::items::{Item, Items};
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
    #[serde(skip)]
    pub description: String,
    #[serde(flatten)]
    pub recipe: Recipe,
    pub items: Vec<Item>,
    pub parts: Vec<Part>,
    pub other_parts: usize,
    pub backup: Option<Backup>,
    pub notes: Vec<String>,
}

/// How to record some packets.
#[derive(Serialize)]
pub struct Recipe {
    pub format: Option<&'static str>,
    pub seq: Option<String>,
    pub options: Vec<String>,
    pub command: String,
    pub check: Option<Check>,
}

/// Those of an address's packets that have a count of their own.
#[derive(Serialize)]
pub struct Part {
    #[serde(rename = "match")]
    pub condition: String,
    /// In the sample.
    pub packets: usize,
    #[serde(flatten)]
    pub recipe: Recipe,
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

/// The findings for the `most` busiest streams, each worked out when it is asked for.
pub fn each<'a>(
    survey: &'a Survey,
    most: usize,
    invocation: &'a Invocation,
) -> impl Iterator<Item = Result<Finding>> + 'a {
    let streams = &survey.streams[..most.min(survey.streams.len())];
    let is_alone = survey.streams.len() == 1 && survey.other_packets == 0;
    let finding = move |(stream, partner): (&Stream, Option<usize>)| {
        let command = Command {
            invocation,
            stream,
            is_alone,
        };
        let advice = advice::advise(stream.destination, &stream.sample, most)?;
        let backup = match (&advice.guess, partner) {
            (Some(guess), Some(partner)) => command.merging(guess, &streams[partner])?,
            _ => None,
        };
        Ok(Finding::new(&command, &advice, backup))
    };
    streams.iter().zip(legs::partners(streams)).map(finding)
}

struct Command<'a> {
    invocation: &'a Invocation,
    stream: &'a Stream,
    is_alone: bool,
}

impl Command<'_> {
    /// `suffix` sets a part's file apart.
    fn text(&self, options: &[String], suffix: &str) -> String {
        let destination = self.stream.destination;
        let choice = ["--dst".into(), destination.to_string()];
        let choice = choice
            .iter()
            .filter(|_| !self.is_alone && !self.invocation.is_live);
        let name =
            format!("{}-{}{suffix}.bin", destination.ip(), destination.port()).replace(':', "_");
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

    fn recipe(&self, guess: Option<&Guess>, more: &[String], suffix: &str) -> Recipe {
        let options = guess.map_or(vec!["--unkeyed".into()], |guess| guess.options.clone());
        let options = [&options, more].concat();
        let (format, seq) = match guess.map(|guess| guess.key) {
            Some(Key::Preset(format)) => (Some(format.name()), None),
            Some(Key::Counter(counter)) => (None, Some(counter.field.to_string())),
            None => (None, None),
        };
        Recipe {
            format,
            seq,
            command: self.text(&options, suffix),
            options,
            check: guess.map(|guess| Check::new(&guess.trial.report)),
        }
    }

    fn merging(&self, guess: &Guess, other: &Stream) -> Result<Option<Backup>> {
        let bench = |stream: &Stream| Bench::new(stream.destination, &stream.sample);
        let main = bench(self.stream)?;
        let report = main.run_with_backup(&guess.options, &bench(other)?);
        main.finish()?;
        let options = [
            &["--backup".into(), other.destination.to_string()],
            &guess.options[..],
        ]
        .concat();
        // The legs of one stream double its packets, but not its keys.
        let fewest = other.sample.len().min(self.stream.sample.len()) as u64;
        let report = report.filter(|report| 3 * report.outcomes.duplicate >= fewest);
        Ok(report.map(|report| Backup {
            destination: other.destination,
            command: self.text(&options, ""),
            check: Check::new(&report),
        }))
    }
}

impl Finding {
    fn new(command: &Command<'_>, advice: &Advice, backup: Option<Backup>) -> Self {
        let stream = command.stream;
        let recipe = command.recipe(advice.guess.as_ref(), &[], "");
        let part = |(number, part): (usize, &advice::Part)| {
            let only = ["--match".into(), part.condition.clone()];
            Part {
                condition: part.condition.clone(),
                packets: part.packets,
                recipe: command.recipe(part.guess.as_ref(), &only, &format!("-part{number}")),
            }
        };
        let is_spead = signatures::formats(&stream.sample).contains(&Format::Spead);
        let items = is_spead.then(|| Items::new(&stream.sample).list(&recipe.options));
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
            description: describe(stream, advice),
            recipe,
            items: items.unwrap_or_default(),
            parts: (1..).zip(&advice.parts).map(part).collect(),
            other_parts: advice.other_parts,
            backup,
            notes: notes(stream, advice.guess.as_ref()),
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

fn describe(stream: &Stream, advice: &Advice) -> String {
    let Some(guess) = &advice.guess else {
        let parts = advice.parts.len() + advice.other_parts;
        return match signatures::is_bare_transport_stream(&stream.sample) {
            true => "MPEG-TS without RTP, so it has no packet counter".into(),
            false if parts > 0 => format!("{parts} parts that count apart, so no one key fits"),
            false if stream.sample.len() < 4 => "unknown: there are too few packets to tell".into(),
            false => "unknown, and no key fits all the packets".into(),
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
            "--unkeyed keeps every payload in order of arrival, and cannot see loss",
        );
        note(
            stream.shortest < stream.longest,
            "to keep the packets' bounds too, give an output that ends in .pcapng",
        );
        return notes;
    };
    let has = |flag: &str| guess.options.iter().any(|word| word == flag);
    let is_feed = has("--count") || matches!(guess.key, Key::Preset(Format::MoldUdp64));
    note(
        guess.trial.unplaced > 0,
        "the packets that are not placed are not in the output; --unkeyed keeps all",
    );
    note(
        has("--match"),
        "the packets that --match leaves out hold nothing but a header",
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
                guess.header_len() > 0 && !signatures::is_ouster(&stream.sample),
                "--header-len is a guess; 0 keeps every byte",
            );
            note(
                guess.trial.raggedness() > 0.15 && !is_feed,
                "if so much loss is unlikely, the counter is the wrong one",
            );
            note(
                counter.is_clock,
                "the key is a clock, so a pause of the sender will count as loss",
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
