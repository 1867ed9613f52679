//! From a stream's sample to the options that receive it. Statistics propose, and trials decide.

use std::collections::HashSet;

use rawlane::Format;

use super::counter::{self, Counter};
use super::number::Field;
use super::sources::{self, Source};
use super::survey::{Packet, Stream};
use super::tally::{commonest, share};
use super::trial::{Bench, Trial};
use super::{header, signatures};

/// A guess that keeps less of the sample than this is no guess.
const LEAST_KEPT: f64 = 0.6;
/// What one more option has to gain.
const WORTHWHILE: f64 = 0.005;
const MAX_TRIALS: usize = 48;
const MAX_SOURCE_FIELDS: usize = 3;
/// A counter that starts again this soon more likely numbers sources than the packets of a frame.
const FEW_SOURCES: u64 = 16;

#[derive(Clone, Copy)]
pub enum Key {
    Preset(Format),
    Counter(Counter),
}

pub struct Guess {
    pub key: Key,
    pub sources: Vec<Source>,
    /// Words of `recv`'s command line.
    pub options: Vec<String>,
    pub trial: Trial,
}

pub fn guess(stream: &Stream) -> Option<Guess> {
    if stream.sample.is_empty() || signatures::is_bare_transport_stream(&stream.sample) {
        return None;
    }
    let bench = Bench::new(stream);
    let packets = typical(&stream.sample);
    let search = Search {
        candidates: sources::candidates(&packets),
        sample: &stream.sample,
        packets,
        bench,
    };
    let mut best: Option<Guess> = None;
    let presets = signatures::formats(&stream.sample).into_iter();
    let guesses = presets
        .map(|format| search.preset(format))
        .chain(std::iter::once_with(|| search.unknown()));
    for guess in guesses.flatten().filter_map(|guess| search.confirm(guess)) {
        // A format that the packets show beats a counter that happens to work a little better.
        if best
            .as_ref()
            .is_none_or(|best| guess.trial.kept > best.trial.kept + 0.1)
        {
            best = Some(guess);
        }
        if best.as_ref().is_some_and(|best| best.trial.kept >= 0.9) {
            break;
        }
    }
    best.filter(|guess| guess.trial.kept >= LEAST_KEPT && !guess.may_be_chance())
}

/// The sample without repeats, and without odd lengths where most packets have one length.
fn typical(sample: &[Packet]) -> Vec<&Packet> {
    let usual =
        commonest(sample.iter().map(|packet| packet.len)).filter(|&(_, share)| share >= 0.7);
    let mut lens: Vec<_> = sample.iter().map(|packet| packet.bytes.len()).collect();
    lens.sort_unstable();
    // A few runts must not hide the other packets' fields.
    let shortest = lens[lens.len() / 20];
    let mut seen = HashSet::new();
    let is_typical = |packet: &&Packet| {
        usual.map_or(packet.bytes.len() >= shortest, |(len, _)| packet.len == len)
    };
    let packets = sample.iter().filter(is_typical);
    packets
        .filter(|packet| seen.insert((packet.sender, packet.digest)))
        .collect()
}

struct Search<'a> {
    sample: &'a [Packet],
    packets: Vec<&'a Packet>,
    candidates: Vec<Source>,
    bench: Bench,
}

impl Search<'_> {
    fn attempt(&self, key: Key, sources: Vec<Source>, mut options: Vec<String>) -> Option<Guess> {
        options.extend(sources::words(&sources));
        let trial = self.bench.run(&options, self.bench.short).ok()?;
        Some(Guess {
            key,
            sources,
            options,
            trial,
        })
    }

    /// Adds what tells sources apart, one field at a time, while that saves packets.
    fn preset(&self, format: Format) -> Option<Guess> {
        let mut options = vec!["--format".into(), format.to_string()];
        if format == Format::Sls {
            // The maker's own receiver fills with ones.
            options.extend(["--fill", "0xFF"].map(String::from));
        }
        let attempt = |sources| self.attempt(Key::Preset(format), sources, options.clone());
        let ssrc = Source::Field(Field::whole(8, 4, true));
        let candidates = match format {
            Format::Rtp | Format::St2110_20 => vec![ssrc, Source::Sender],
            _ => self.candidates.clone(),
        };
        let mut best = attempt(Vec::new())?;
        while !best.trial.is_clean() && best.sources.len() < MAX_SOURCE_FIELDS {
            let known = best.sources.clone();
            let others = candidates
                .iter()
                .filter(|&&new| known.iter().all(|old| old.goes_with(new)));
            for guess in others.filter_map(|&new| attempt([&known[..], &[new]].concat())) {
                // A sender's address needs no explaining, so a field has to do far better.
                let is_sender = best
                    .sources
                    .last()
                    .is_some_and(|last| last.field().is_none());
                let margin = if is_sender && best.sources.len() > known.len() {
                    2.5
                } else {
                    1.02
                };
                if guess.trial.score() > margin * best.trial.score() && guess.trial.loss < 0.75 {
                    best = guess;
                }
                if best.trial.is_clean() {
                    break;
                }
            }
            if best.sources == known {
                break;
            }
        }
        best.sources
            .sort_by_key(|source| source.field().map(|field| field.offset));
        attempt(best.sources)
    }

    /// Looks for a counter in the whole stream, then in its parts by one field, then by two.
    fn unknown(&self) -> Option<Guess> {
        let (fields, senders): (Vec<_>, Vec<_>) = self
            .candidates
            .iter()
            .partition(|source| source.field().is_some());
        let few = &self.candidates[..self.candidates.len().min(8)];
        let twos = few.iter().enumerate().flat_map(|(index, &first)| {
            let seconds = few[index + 1..]
                .iter()
                .filter(move |second| second.goes_with(first));
            seconds.map(move |&second| vec![first, second])
        });
        let alone = |sources: Vec<Source>| sources.into_iter().map(|source| vec![source]);
        let tiers: [Vec<_>; 3] = [
            [Vec::new()].into_iter().chain(alone(senders)).collect(),
            alone(fields).collect(),
            twos.collect(),
        ];

        let (mut best, mut trials): (Option<Guess>, _) = (None, 0);
        for tier in tiers {
            for mut sources in tier {
                sources.sort_by_key(|source| source.field().map(|field| field.offset));
                let pairs = sources::pairs(&self.packets, &sources);
                // Among so many ways to part a few packets, one would count by chance.
                let is_by_field = sources.iter().any(|source| source.field().is_some());
                if is_by_field && pairs.len() < counter::ENOUGH_PAIRS {
                    continue;
                }
                let counters = counter::find(&pairs).into_iter();
                let counters = counters.filter(|counter| !counter.is_far_fetched());
                for counter in counters.take(MAX_TRIALS - trials) {
                    let source_fields = || sources.iter().filter_map(|source| source.field());
                    let counter = clear_of(counter, source_fields());
                    let fields_end = counter
                        .fields()
                        .chain(source_fields())
                        .map(|field| field.end())
                        .max();
                    let mut options = self.margins(header::len(&pairs, fields_end.unwrap_or(0)));
                    options.extend(counter.words());
                    trials += 1;
                    let guess = self.attempt(Key::Counter(counter), sources.clone(), options);
                    let to_beat = best.as_ref().map_or(0.0, |best| best.merit() + WORTHWHILE);
                    let is_sound = |guess: &Guess| !is_by_field || guess.trial.loss < 0.75;
                    best = guess
                        .filter(|guess| is_sound(guess) && guess.merit() > to_beat)
                        .or(best);
                }
            }
            if best.as_ref().is_some_and(|best| {
                best.trial.is_clean() && best.trial.loss < 0.6 && !best.is_makeshift()
            }) {
                break;
            }
        }
        best
    }

    fn margins(&self, header_len: usize) -> Vec<String> {
        let margin = signatures::OUSTER_MARGIN.to_string();
        match signatures::is_ouster(self.sample) {
            true => vec![
                "--header-len".into(),
                margin.clone(),
                "--trailer-len".into(),
                margin,
            ],
            false => vec!["--header-len".into(), header_len.to_string()],
        }
    }

    /// Runs it on the whole sample, and adds whatever options save the packets that are left over.
    fn confirm(&self, mut guess: Guess) -> Option<Guess> {
        if self.bench.whole.packets > self.bench.short.packets {
            guess.trial = self.bench.run(&guess.options, self.bench.whole).ok()?;
        }
        let outcomes = guess.trial.report.outcomes;
        let mut remedies = Vec::new();
        if outcomes.malformed + outcomes.stray + outcomes.late > 0 || guess.trial.kept < 1.0 {
            remedies.extend(
                self.data_mark()
                    .filter(|_| matches!(guess.key, Key::Counter(_)))
                    .map(|mark| ("--match", mark)),
            );
        }
        if outcomes.malformed > 0 {
            remedies.push(("--fill", "skip".into()));
        }
        if outcomes.late > 0 || outcomes.foreign > 0 && !guess.trial.report.sources.is_empty() {
            remedies.extend(["16000", "128000"].map(|packets| ("--window", packets.into())));
        }
        for (flag, value) in remedies {
            let mut options = guess.options.clone();
            if let Some(at) = options.iter().position(|word| word == flag) {
                options.drain(at..at + 2);
            }
            options.extend([flag.into(), value]);
            let better = self.bench.run(&options, self.bench.whole).ok();
            if let Some(trial) = better.filter(|trial| {
                trial.kept > guess.trial.kept && trial.score() > guess.trial.score()
            }) {
                (guess.options, guess.trial) = (options, trial);
            }
        }
        let is_jumbled =
            guess.trial.kept < 0.9 || guess.sources.len() == 1 && guess.trial.loss > 0.45;
        Some(
            is_jumbled
                .then(|| self.one_of_them(&guess))
                .flatten()
                .unwrap_or(guess),
        )
    }

    /// A byte that tells the typical packets from all others, as a value for `--match`.
    fn data_mark(&self) -> Option<String> {
        let usual = self.packets.first()?;
        let odd = || self.sample.iter().filter(|packet| packet.len != usual.len);
        let is_mark = |&at: &usize| {
            let is_same = |packet: &Packet| packet.bytes.get(at) == usual.bytes.get(at);
            self.packets.iter().all(|packet| is_same(packet))
                && share(odd(), |packet| !is_same(packet)) == 1.0
        };
        let at = (0..usual.bytes.len().min(counter::SEARCHED)).find(is_mark)?;
        Some(format!("{at}:u8={:#04x}", usual.bytes[at]))
    }

    /// Sources that count apart from each other cannot be lined up, so this takes the busiest.
    fn one_of_them(&self, guess: &Guess) -> Option<Guess> {
        let is_rtp = matches!(guess.key, Key::Preset(Format::Rtp | Format::St2110_20));
        let ssrc = is_rtp.then_some(Source::Field(Field::whole(8, 4, true)));
        let condition = |source: Source| {
            let value = |packet: &Packet| match source {
                Source::Field(field) => format!("{field}={:#x}", field.read(packet).unwrap_or(0)),
                Source::Sender => format!("sender={}", packet.sender),
                Source::SenderIp => format!("sender={}", packet.sender.ip()),
            };
            commonest(self.sample.iter().map(value)).filter(|&(_, share)| share < 0.95)
        };
        let mut sources = ssrc
            .into_iter()
            .chain(guess.sources.first().copied())
            .chain([Source::Sender]);
        let (condition, _) = sources.find_map(condition)?;
        let options = guess
            .options
            .chunks(2)
            .filter(|option| option[0] != "--source");
        let options: Vec<_> = options
            .flatten()
            .cloned()
            .chain(["--match".into(), condition])
            .collect();
        let trial = self.bench.run(&options, self.bench.whole).ok()?;
        let is_ample = is_rtp || trial.report.outcomes.placed >= counter::ENOUGH_PAIRS as u64;
        let is_better = is_ample && trial.is_clean() && trial.score() > guess.trial.score() + 0.1;
        is_better.then_some(Guess {
            key: guess.key,
            sources: Vec::new(),
            options,
            trial,
        })
    }
}

/// Within one source its id never changes, so a counter beside it may have taken it in.
fn clear_of(mut counter: Counter, ids: impl Iterator<Item = Field>) -> Counter {
    for id in ids {
        let field = &mut counter.field;
        while field.overlaps(&id) && field.width > 1 {
            let width = [6, 4, 3, 2, 1]
                .into_iter()
                .find(|&width| width < field.width)
                .unwrap_or(1);
            field.offset += if field.is_big_endian {
                field.width - width
            } else {
                0
            };
            (field.width, field.high) = (width, field.high.min(8 * width as u32));
            field.low = field.low.min(field.high - 1);
        }
    }
    counter
}

impl Guess {
    /// Some bits of a few packets will always look like a counter with heavy loss.
    fn may_be_chance(&self) -> bool {
        let is_plain_counter = matches!(self.key, Key::Counter(counter) if counter.count.is_none());
        is_plain_counter && self.trial.report.outcomes.placed < 64 && self.trial.loss > 0.3
    }

    /// Whether to look on: its counter is a poor one, or may be the id of sources that take turns.
    fn is_makeshift(&self) -> bool {
        let is_short = |counter: Counter| {
            counter.step == 1 && counter.outer.is_some_and(|(_, span)| span <= FEW_SOURCES)
        };
        matches!(self.key, Key::Counter(counter) if counter.is_narrow() || counter.is_clock || is_short(counter))
    }

    /// The trial's score, less a little for all that makes the guess far-fetched.
    fn merit(&self) -> f64 {
        let is_nested = matches!(self.key, Key::Counter(counter) if counter.outer.is_some());
        let is_narrow = matches!(self.key, Key::Counter(counter) if counter.is_narrow());
        let source_cost = |source: &Source| source.field().map_or(0.006, |_| 0.025);
        let cost = self.sources.iter().map(source_cost).sum::<f64>()
            + 0.015 * f64::from(u8::from(is_nested))
            + 0.05 * f64::from(u8::from(self.is_makeshift()))
            + 0.03 * f64::from(u8::from(is_narrow));
        self.trial.score() * (1.0 - cost)
    }
}
