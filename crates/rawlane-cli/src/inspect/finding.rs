//! What `inspect` has found, in the shape of its JSON.

use std::ffi::{OsStr, OsString};

use anyhow::Result;
use rawlane::{Address, Context, Endpoint, Endpoints, Format, Outcomes, Report, SegmentCause};
use serde::Serialize;

use super::advice::{self, Advice};
use super::guess::{Guess, Key};
use super::items::{Item, Items};
use super::survey::{Stream, Survey};
use super::together::{self, Neighbours};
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
    pub destination: Address,
    pub sender_count: usize,
    pub senders: Vec<Address>,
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
    /// As first stated, and how often it changed in the sample.
    pub context: Vec<Context>,
    pub context_changes: usize,
    pub parts: Vec<Part>,
    pub other_parts: usize,
    pub backup: Option<Backup>,
    pub together: Option<Together>,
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
    pub destination: Address,
    pub command: String,
    pub check: Check,
}

/// A range of addresses that make one stream. Only its busiest address has this.
#[derive(Serialize)]
pub struct Together {
    pub destinations: String,
    #[serde(flatten)]
    pub recipe: Recipe,
}

/// The findings for the `most` busiest streams, each worked out when it is asked for.
pub fn each<'a>(
    survey: &'a Survey,
    most: usize,
    invocation: &'a Invocation,
) -> impl Iterator<Item = Result<Finding>> + 'a {
    let streams = &survey.streams[..most.min(survey.streams.len())];
    let is_alone = survey.streams.len() == 1 && survey.other_packets == 0;
    let neighbours = together::neighbours(&survey.streams);
    let finding = move |(stream, partner): (&Stream, Option<usize>)| {
        let command = Command {
            invocation,
            stream,
            destinations: stream.destination.into(),
            is_alone,
        };
        let advice = advice::advise(stream.destination, &stream.sample, most)?;
        let backup = match (&advice.guess, partner) {
            (Some(guess), Some(partner)) => command.merging(guess, &streams[partner])?,
            _ => None,
        };
        let own = (neighbours.iter()).find(|all| all.streams[0].destination == stream.destination);
        let together = match own.filter(|_| backup.is_none()) {
            Some(neighbours) => command.joining(neighbours)?,
            None => None,
        };
        Ok(Finding {
            together,
            ..Finding::new(&command, &advice, backup)
        })
    };
    streams.iter().zip(legs::partners(streams)).map(finding)
}

struct Command<'a> {
    invocation: &'a Invocation,
    stream: &'a Stream,
    /// The stream's own, or those of its neighbours too.
    destinations: Endpoints,
    is_alone: bool,
}

impl Command<'_> {
    /// `suffix` sets a part's file apart.
    fn text(&self, guess: Option<&Guess>, options: &[String], suffix: &str) -> String {
        let first = self.destinations[0];
        let choice = ["--dst".into(), self.destinations.without_scheme()];
        let choice = choice
            .iter()
            .filter(|_| (!self.is_alone || first.is_ethernet()) && !self.invocation.is_live);
        let name = match first.is_ethernet() {
            true => self.stream.destination.to_string().replace('/', "-"),
            false => format!("{}-{}", first.address().ip(), first.address().port()),
        };
        let ending = match guess.map(|guess| guess.key) {
            Some(Key::Preset(format)) => format.file_ending(),
            _ => None,
        };
        let name = format!("{name}{suffix}.{}", ending.unwrap_or("bin"));
        let output = ["-o".into(), name.replace(':', "_")];
        let (source, interface) = self.source();
        let words = choice
            .chain(interface.iter().flatten())
            .chain(&self.invocation.options)
            .chain(options)
            .chain(&output);
        let words = [&*source].into_iter().chain(words.map(OsStr::new));
        format!(
            "rawlane recv {}",
            words.map(quoted).collect::<Vec<_>>().join(" ")
        )
    }

    /// What brings these destinations, and the option for the interface if it no longer names that.
    fn source(&self) -> (OsString, Option<[String; 2]>) {
        let given = &self.invocation.source;
        let listed = given
            .to_str()
            .and_then(|text| text.parse::<Endpoints>().ok());
        let Some(listed) = listed.filter(|_| self.invocation.is_live) else {
            return (given.clone(), None);
        };
        match (listed[0].interface(), self.destinations.is_ethernet()) {
            (Some(name), true) => (
                format!("eth://{name}/{}", self.stream.destination).into(),
                None,
            ),
            (None, true) => (self.destinations.to_string().into(), None),
            (Some(name), false) => {
                let option = ["--interface".into(), name.into()];
                (self.destinations.to_string().into(), Some(option))
            }
            (None, false) => (self.part_of(&listed).unwrap_or(given.clone()), None),
        }
    }

    /// Of a live list, the addresses that bring these destinations.
    fn part_of(&self, listed: &Endpoints) -> Option<OsString> {
        let brings = |&one: &Endpoint| {
            let one = Endpoints::from(one);
            (self.destinations.iter()).any(|to| one.may_take(to.address().into()))
        };
        let part = Endpoints::new(listed.iter().copied().filter(brings)).ok()?;
        (part != *listed).then(|| part.to_string().into())
    }

    fn joining(&self, neighbours: &Neighbours<'_>) -> Result<Option<Together>> {
        let destinations = neighbours.addresses.clone();
        let command = Command {
            destinations,
            ..*self
        };
        Ok(neighbours.guess()?.map(|guess| Together {
            destinations: command.destinations.without_scheme(),
            recipe: command.recipe(Some(&guess), &[], "-all"),
        }))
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
            command: self.text(guess, &options, suffix),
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
            command: self.text(Some(guess), &options, ""),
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
        let segments = advice
            .guess
            .iter()
            .flat_map(|guess| &guess.trial.report.segments);
        let has_items = (signatures::formats(&stream.sample).into_iter()).any(Format::has_items);
        let items = has_items.then(|| Items::new(&stream.sample).list(&recipe.options));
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
            context: segments
                .clone()
                .map(|one| &one.context)
                .find(|all| !all.is_empty())
                .cloned()
                .unwrap_or_default(),
            context_changes: segments
                .filter(|one| one.cause == SegmentCause::Context)
                .count(),
            parts: (1..).zip(&advice.parts).map(part).collect(),
            other_parts: advice.other_parts,
            backup,
            together: None,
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
    let is_feed =
        has("--count") || matches!(guess.key, Key::Preset(format) if format.counts_messages());
    note(
        guess.trial.unplaced > 0 || guess.trial.report.unplaced > 0 && !has("--match"),
        "the packets that are not placed are not in the output; --unkeyed keeps all",
    );
    note(
        has("--match"),
        "the packets that --match leaves out hold nothing but a header",
    );
    note(is_feed, "loss is counted in messages");
    match guess.key {
        Key::Preset(_) => {}
        Key::Counter(counter) => {
            let (is_unknown, likely) = (
                !signatures::is_ouster(&stream.sample),
                guess.likely_header_len,
            );
            note(
                is_unknown && likely > guess.header_len(),
                &format!(
                    "the first {likely} bytes look like a header; if they hold no data, give --header-len {likely}"
                ),
            );
            note(
                is_unknown && guess.header_len() > 0,
                "--header-len strips the key and what is constant before it; 0 keeps every byte",
            );
            note(
                guess.trial.raggedness() > 0.15 && !is_feed,
                "if so much loss is unlikely, the counter is the wrong one",
            );
            note(
                counter.is_clock,
                "the key is a clock, so a pause of the sender will count as loss",
            );
            note(
                !counter.is_clock && counter.step > 1 && guess.trial.report.lost > 0,
                "the loss is uncertain: if the key is a clock, its gaps may be pauses of the sender",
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
