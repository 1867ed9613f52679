//! From a stream's sample to the options that receive it. Statistics propose, and trials decide.

use std::collections::HashSet;

use anyhow::Result;
use rawlane::{Address, Format};

use super::counter::{self, Counter, ENOUGH_PAIRS};
use super::items::Items;
use super::number::{Field, Pair};
use super::ramp::{self, Series};
use super::signatures::{PAYLOAD_TYPE, SEQUENCE, SSRC};
use super::sources::{self, Source};
use super::survey::Packet;
use super::tally::{commonest, distinct};
use super::trial::{Bench, Trial};
use super::{feed, header, signatures};

/// What one more option has to gain.
const WORTHWHILE: f64 = 0.005;
const MAX_TRIALS: usize = 48;
const MAX_SOURCE_FIELDS: usize = 3;
/// A counter that starts again this soon more likely numbers sources than the packets of a frame.
const FEW_SOURCES: u64 = 16;
/// One that restarts sooner than this, time after time, is no counter.
const SHORTEST_RUN: u64 = 8;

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
    /// Where an unknown format's header seems to end, or 0.
    pub likely_header_len: usize,
}

/// One layout for all these packets, if there is one that can be advised.
pub fn guess(destination: Address, sample: &[Packet]) -> Result<Option<Guess>> {
    let bench = Bench::new(destination, sample)?;
    let (packets, formats) = (typical(sample), signatures::formats(sample));
    let is_rtp = formats.iter().any(|format| format.has_sessions());
    let search = Search {
        candidates: match is_rtp {
            true => vec![Source::Field(SSRC), Source::Sender],
            false => sources::candidates(&packets),
        },
        odd: odd(sample, is_rtp),
        sample,
        packets,
        bench,
    };
    // No other counter does better than RTP's where it is the SSRCs that count apart.
    let is_mixed = is_rtp && distinct(sample.iter().map(|packet| SSRC.read(packet))) > 1;
    let presets = formats.into_iter().map(|format| search.preset(format));
    let unknown = std::iter::once_with(|| search.unknown()).take(usize::from(!is_mixed));
    let guesses = presets.chain(unknown).flatten();
    let mut best: Option<Guess> = None;
    for guess in guesses.filter_map(|guess| search.confirm(guess)) {
        // A format that the packets show beats a counter that happens to work a little better.
        let to_beat = best.as_ref().map_or(0.0, |best| best.trial.score() + 0.1);
        if search.is_sound(&guess) && guess.trial.score() > to_beat {
            best = Some(guess);
        }
        if best.as_ref().is_some_and(|best| best.trial.score() >= 0.9) {
            break;
        }
    }
    search.bench.finish()?;
    Ok(best)
}

fn without_repeats(sample: &[Packet]) -> Vec<&Packet> {
    let mut seen = HashSet::new();
    let is_new = |packet: &&Packet| seen.insert((packet.sender, packet.digest));
    sample.iter().filter(is_new).collect()
}

/// The sample without repeats, and without a few runts that would hide the others' fields.
pub fn typical(sample: &[Packet]) -> Vec<&Packet> {
    let mut lens: Vec<_> = sample.iter().map(|packet| packet.bytes.len()).collect();
    lens.sort_unstable();
    let mut packets = without_repeats(sample);
    packets.retain(|packet| packet.bytes.len() >= lens[lens.len() / 20]);
    packets
}

/// How many packets look unlike most, and so may be no part of the stream.
fn odd(sample: &[Packet], is_rtp: bool) -> u64 {
    let unlike_most = |value: fn(&Packet) -> Option<u64>, most: f64| {
        let usual = commonest(sample.iter().map(value)).filter(|&(_, share)| share >= most);
        let is_odd = |packet: &&Packet| usual.is_some_and(|(usual, _)| value(packet) != usual);
        sample.iter().filter(is_odd).count() as u64
    };
    match is_rtp {
        true => unlike_most(|packet| PAYLOAD_TYPE.read(packet), 0.5),
        false => unlike_most(|packet| Some(packet.len as u64), 0.85),
    }
}

struct Search<'a> {
    sample: &'a [Packet],
    packets: Vec<&'a Packet>,
    odd: u64,
    candidates: Vec<Source>,
    bench: Bench,
}

impl Search<'_> {
    fn attempt(&self, key: Key, sources: Vec<Source>, mut options: Vec<String>) -> Option<Guess> {
        let counter = match key {
            Key::Counter(counter) => Some(counter),
            Key::Preset(format) if format.has_sessions() => Some(Counter::plain(SEQUENCE)),
            Key::Preset(_) => None,
        };
        let start = &self.packets[..self.packets.len().min(self.bench.short.packets)];
        sources::run_together(start, &sources, counter).then_some(())?;
        options.extend(sources::words(&sources));
        let trial = self.bench.run(&options, self.bench.short)?;
        Some(Guess {
            key,
            sources,
            options,
            trial,
            likely_header_len: 0,
        })
    }

    /// Whether it can be advised: it keeps the data, and the loss that it shows is credible.
    /// What a receiver cannot place it keeps aside, which will do for a few strays.
    fn is_sound(
        &self,
        Guess {
            key,
            trial,
            options,
            ..
        }: &Guess,
    ) -> bool {
        if options.iter().any(|word| word == "--source") && trial.has_absent_source() {
            return false;
        }
        let (placed, lost) = (trial.report.outcomes.placed, trial.report.lost);
        let is_steady = placed > 0 && trial.report.restarts <= (placed / SHORTEST_RUN).max(1);
        let strays = |one_in: u64| {
            self.odd + (placed / one_in).max(2 * u64::from(placed >= ENOUGH_PAIRS as u64))
        };
        let Key::Counter(counter) = key else {
            // A format may send the same data again under another header.
            return is_steady && trial.unplaced <= strays(20) && trial.discarded <= placed / 100;
        };
        // A field with a step may be the time of events, whose pauses are whole steps too.
        let is_doubtful = counter.is_clock || counter.step > 1 || counter.is_scrap();
        let is_credible = trial.raggedness() <= if is_doubtful { 0.1 } else { 0.6 };
        // Some bits of a few packets will always look like a counter with heavy loss.
        let may_be_chance = placed < 64 && trial.raggedness() > 0.15 && trial.loss > 0.3;
        let shows_false_loss = !is_credible
            || trial.has_even_gaps()
            || may_be_chance
            || counter.is_erratic && lost > 0;
        is_steady && trial.unplaced <= strays(100) && trial.discarded == 0 && !shows_false_loss
    }

    fn preset(&self, format: Format) -> Option<Guess> {
        let own = self.with_sources(format);
        let keying = format.has_items().then(|| Items::new(self.sample).keying());
        let Some(keying) = keying.flatten() else {
            return own;
        };
        let options = [vec!["--format".into(), format.to_string()], keying.options].concat();
        let by_items = self.attempt(Key::Preset(format), Vec::new(), options);
        // A heap counter also numbers descriptors, and may be shared with other streams.
        let is_better = |new: &Guess| {
            let lost = |guess: &Guess| guess.trial.report.lost;
            (own.as_ref().filter(|own| self.is_sound(own))).is_none_or(|own| {
                lost(new) < lost(own) || lost(new) == lost(own) && !keying.follows_counter
            })
        };
        (by_items.filter(|new| self.is_sound(new) && is_better(new))).or(own)
    }

    /// Adds what tells sources apart, one field at a time, while that saves packets.
    fn with_sources(&self, format: Format) -> Option<Guess> {
        let mut options = vec!["--format".into(), format.to_string()];
        if let Some(byte) = format.usual_fill() {
            options.extend(["--fill".into(), format!("{byte:#04X}")]);
        } else if format.file_ending().is_some() {
            // Other programs read such files with their headers.
            options.push("--keep-headers".into());
        }
        let attempt = |sources| self.attempt(Key::Preset(format), sources, options.clone());
        let mut best = attempt(Vec::new())?;
        while !best.trial.is_clean() && best.sources.len() < MAX_SOURCE_FIELDS {
            let known = best.sources.clone();
            let others = self
                .candidates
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
        if best.sources.len() < 2 {
            return Some(best);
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
                if is_by_field && pairs.len() < ENOUGH_PAIRS {
                    continue;
                }
                let mut counters = counter::find(&pairs);
                if sources.is_empty() {
                    counters = self.with_feed(counters);
                }
                for counter in counters.into_iter().take(MAX_TRIALS - trials) {
                    let guess = self.counter(counter, &sources, &pairs);
                    trials += usize::from(guess.is_some());
                    let to_beat = best
                        .as_ref()
                        .map_or(0.0, |best| self.merit(best) + WORTHWHILE);
                    best = guess.filter(|guess| self.merit(guess) > to_beat).or(best);
                }
            }
            let is_final =
                |best: &Guess| best.trial.is_clean() && self.is_sound(best) && !best.is_makeshift();
            if best.as_ref().is_some_and(is_final) {
                break;
            }
        }
        best
    }

    /// A counter of messages, if taken as one of packets, shows loss at each packet of several.
    fn with_feed(&self, mut counters: Vec<Counter>) -> Vec<Counter> {
        let feeds = feed::find(&without_repeats(self.sample));
        counters.retain(|counter| !feeds.iter().any(|feed| feed.field.overlaps(&counter.field)));
        feeds.into_iter().take(1).chain(counters).collect()
    }

    fn counter(&self, counter: Counter, sources: &[Source], pairs: &[Pair<'_>]) -> Option<Guess> {
        let source_fields = || sources.iter().filter_map(|source| source.field());
        let counter = clear_of(counter, source_fields());
        // A sender's own bits may stand in for a few bits' lowest, until its count changes them.
        let are_mixed = || {
            let senders = pairs.iter().flatten().map(|packet| packet.sender);
            distinct(senders) > 1 && sources.iter().all(|source| source.field().is_some())
        };
        let is_patched = counter.field.low > 0 && counter.is_narrow() && are_mixed();
        (!is_patched && !counter.is_text(pairs)).then_some(())?;
        let series = ramp::series(counter.field, pairs);
        (series != Some(Series::Ramp) || signatures::is_ouster(self.sample)).then_some(())?;
        let fields: Vec<_> = counter.fields().chain(source_fields()).collect();
        // A message's own header is as quiet as the packet's.
        let stated = (counter.count)
            .map(|count| feed::header_len(count, &without_repeats(self.sample)).unwrap_or(0));
        // No key gives a clock's exact readings back.
        let is_data = series.is_some() || counter.is_clock;
        let safe = header::safe_len(&self.packets, &fields);
        // What a heartbeat has past the header would pass for its data.
        let is_long_heartbeat = |one: &Packet| {
            one.len > safe && counter.count.and_then(|count| count.read(one)) == Some(0)
        };
        let is_header = !is_data && !self.sample.iter().any(is_long_heartbeat);
        let mut options = self.margins(if is_header { safe } else { 0 });
        options.extend(counter.words());
        let guess = self.attempt(Key::Counter(counter), sources.to_vec(), options)?;
        // A count that comes round early can pass for packets that are late.
        (guess.trial.report.reordered == 0 || !counter.only_comes_round(pairs)).then_some(())?;
        // A wrong key can make the parts of a datagram look like joined packets.
        let report = &guess.trial.report;
        let is_cut_up = report.received > self.bench.short.packets as u64;
        (!is_cut_up || report.lost + report.unplaced + report.restarts == 0).then_some(())?;
        let likely = || header::likely_len(pairs, &fields, stated);
        Some(Guess {
            likely_header_len: series.map_or_else(likely, |_| 0),
            ..guess
        })
    }

    /// The trial's score, less a little for all that makes the guess far-fetched.
    fn merit(&self, guess: &Guess) -> f64 {
        let source_cost = |source: &Source| source.field().map_or(0.006, |_| 0.025);
        let mut cost = guess.sources.iter().map(source_cost).sum::<f64>();
        if let Key::Counter(counter) = guess.key {
            let doubts = [
                (counter.count.is_some(), 0.01),
                (counter.outer.is_some(), 0.015),
                (counter.is_narrow(), 0.05),
                // More likely a clock or an angle than a count.
                (!counter.step.is_power_of_two(), 0.05),
                (guess.is_makeshift(), 0.07),
                (!self.is_sound(guess), 0.4),
            ];
            let costs = doubts.iter().filter(|(applies, _)| *applies);
            cost += costs.map(|(_, cost)| cost).sum::<f64>();
        }
        guess.trial.score() * (1.0 - cost)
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
            guess.trial = self.bench.run(&guess.options, self.bench.whole)?;
        }
        let outcomes = guess.trial.report.outcomes;
        let mut remedies: Vec<(_, String)> = Vec::new();
        if outcomes.malformed > 0 {
            remedies.push(("--fill", "skip".into()));
        }
        if outcomes.late > 0 {
            remedies.extend(["16000", "128000"].map(|packets| ("--window", packets.into())));
        }
        for (flag, value) in remedies {
            let mut options = guess.options.clone();
            if let Some(at) = options.iter().position(|word| word == flag) {
                options.drain(at..at + 2);
            }
            options.extend([flag.into(), value]);
            let better = self.bench.run(&options, self.bench.whole);
            if let Some(trial) = better.filter(|trial| {
                trial.kept > guess.trial.kept && trial.score() > guess.trial.score()
            }) {
                (guess.options, guess.trial) = (options, trial);
            }
        }
        Some(guess)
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
    /// The bytes that it strips from an unknown format's packets.
    pub fn header_len(&self) -> usize {
        let given = self.options.windows(2).find(|two| two[0] == "--header-len");
        given.and_then(|two| two[1].parse().ok()).unwrap_or(0)
    }

    /// Whether to look on: its counter is a poor one, or may be the id of sources that take turns.
    pub fn is_makeshift(&self) -> bool {
        let is_short = |counter: Counter| {
            counter.step == 1 && counter.outer.is_some_and(|(_, span)| span <= FEW_SOURCES)
        };
        matches!(self.key, Key::Counter(counter) if counter.is_narrow() || counter.is_clock || is_short(counter))
    }
}
