//! What to advise for one address, which may carry several streams that no one key covers.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::Result;

use rawlane::Address;

use super::counter::{ENOUGH_PAIRS, SEARCHED};
use super::guess::{self, Guess, Key};
use super::number::Field;
use super::signatures::{self, PAYLOAD_TYPE, SSRC};
use super::sources::{self, Source};
use super::survey::Packet;
use super::tally::{commonest, distinct};
use super::trial::Bench;

const MAX_FIELDS_TRIED: usize = 6;
/// Options that suit one part serve for the address only if that part is most of it.
const MAIN_SHARE: f64 = 0.6;
/// With more gaps than this to a packet, a part may be a piece of one count.
const MAX_RAGGEDNESS: f64 = 0.1;

#[derive(Default)]
pub struct Advice {
    /// For all the packets. Without one, they can only be kept as they come.
    pub guess: Option<Guess>,
    /// The busiest first.
    pub parts: Vec<Part>,
    /// Those past the limit.
    pub other_parts: usize,
}

/// The packets that have a count of their own.
pub struct Part {
    /// A value for `--match`.
    pub condition: String,
    pub packets: usize,
    pub guess: Option<Guess>,
}

/// What may tell parts apart.
#[derive(Clone, Copy, PartialEq)]
enum Parting {
    Ssrc,
    /// A byte that marks the packets of another length.
    Mark(Field),
    Other(Source),
}

pub fn advise(destination: Address, sample: &[Packet], most_parts: usize) -> Result<Advice> {
    if sample.is_empty() || signatures::is_bare_transport_stream(sample) {
        return Ok(Advice::default());
    }
    let whole = guess::guess(destination, sample)?;
    for parting in partings(sample, whole.as_ref()) {
        let groups = parting.groups(sample);
        let [(condition, packets), _, ..] = &groups[..] else {
            continue;
        };
        let guess_of = |packets| -> Result<_> {
            Ok(guess::guess(destination, packets)?.filter(|guess| parting.admits(guess)))
        };
        let is_gain = |main: &Guess| {
            (whole.as_ref()).is_none_or(|whole| parting.improves(whole, main, groups.len()))
        };
        let Some(main) = guess_of(packets)?.filter(is_gain) else {
            continue;
        };
        let is_main = packets.len() as f64 >= MAIN_SHARE * sample.len() as f64;
        let guess = match is_main && parting.tells_kinds() {
            true => for_all(destination, sample, &main, &[])?,
            false => None,
        };
        let mut rest = groups[1..].iter().flat_map(|(_, packets)| packets);
        if guess.is_none() && rest.all(|packet| packet.len <= main.header_len()) {
            // They are heartbeats, and would take the place of the packets whose keys they bear.
            let only = ["--match".into(), condition.clone()];
            if let guess @ Some(_) = for_all(destination, sample, &main, &only)? {
                return Ok(Advice {
                    guess,
                    ..Advice::default()
                });
            }
        }
        let (mut main, mut parts) = (Some(main), Vec::new());
        for (condition, packets) in groups.iter().take(most_parts) {
            parts.push(Part {
                condition: condition.clone(),
                packets: packets.len(),
                guess: main
                    .take()
                    .map_or_else(|| guess_of(packets), |main| Ok(Some(main)))?,
            });
        }
        return Ok(Advice {
            guess,
            other_parts: groups.len() - parts.len(),
            parts,
        });
    }
    Ok(Advice {
        guess: whole,
        ..Advice::default()
    })
}

/// The main part's options for the whole sample, if the other packets do not disturb its result.
fn for_all(
    destination: Address,
    sample: &[Packet],
    main: &Guess,
    more: &[String],
) -> Result<Option<Guess>> {
    let (bench, options) = (
        Bench::new(destination, sample)?,
        [&main.options, more].concat(),
    );
    let trial = bench.run(&options, bench.whole);
    bench.finish()?;
    let trial = trial.filter(|trial| trial.has_output_of(&main.trial));
    Ok(trial.map(|trial| Guess {
        key: main.key,
        sources: main.sources.clone(),
        options,
        trial,
        likely_header_len: main.likely_header_len,
    }))
}

/// The likeliest first. None if the `whole` leaves nothing to explain.
fn partings(sample: &[Packet], whole: Option<&Guess>) -> Vec<Parting> {
    let trial = whole.map(|whole| &whole.trial);
    if trial.is_some_and(|trial| trial.unplaced == 0 && trial.report.restarts == 0) {
        return Vec::new();
    }
    let mut partings = Vec::new();
    if signatures::is_rtp(sample) {
        partings.extend([Parting::Ssrc, Parting::Other(Source::Field(PAYLOAD_TYPE))]);
    }
    partings.push(Parting::Other(Source::Sender));
    partings.extend(mark(sample).map(Parting::Mark));
    if trial.is_none_or(|trial| trial.report.restarts > 1) {
        let candidates = sources::candidates(&guess::typical(sample)).into_iter();
        let fields = candidates.filter(|source| source.field().is_some());
        partings.extend(fields.take(MAX_FIELDS_TRIED).map(Parting::Other));
    }
    partings
}

/// A byte that has one value in the packets of the usual length, and few others in the rest.
fn mark(sample: &[Packet]) -> Option<Field> {
    let (len, _) = commonest(sample.iter().map(|packet| packet.len))?;
    let (usual, odd): (Vec<_>, Vec<_>) = sample.iter().partition(|packet| packet.len == len);
    let is_mark = |&at: &usize| {
        let is_same = |packet: &&Packet| packet.bytes.get(at) == usual[0].bytes.get(at);
        let is_other = |packet: &&Packet| at < packet.bytes.len() && !is_same(packet);
        !odd.is_empty() && odd.iter().all(is_other) && usual.iter().all(is_same)
    };
    let marks = (0..usual[0].bytes.len().min(SEARCHED)).filter(is_mark);
    let at = marks.min_by_key(|&at| distinct(odd.iter().map(|packet| packet.bytes[at])))?;
    Some(Field::whole(at, 1, true))
}

impl Parting {
    /// Each value for `--match` with its packets, the busiest first.
    fn groups(self, sample: &[Packet]) -> Vec<(String, Vec<Packet>)> {
        let source = match self {
            Self::Ssrc => Source::Field(SSRC),
            Self::Mark(field) => Source::Field(field),
            Self::Other(source) => source,
        };
        let mut groups: HashMap<_, Vec<_>> = HashMap::new();
        for packet in sample {
            (groups.entry(source.of(packet)).or_default()).push(packet.clone());
        }
        let named = |packets: Vec<Packet>| {
            let condition = match source.field() {
                Some(field) => format!("{field}={:#04x}", field.read(&packets[0])?),
                None => format!("sender={}", packets[0].sender),
            };
            Some((condition, packets))
        };
        let mut groups: Vec<_> = groups.into_values().filter_map(named).collect();
        groups.sort_by(|a, b| (Reverse(a.1.len()), &a.0).cmp(&(Reverse(b.1.len()), &b.0)));
        groups
    }

    /// Parts of one kind may share keys, and one would then fill the other's gaps.
    fn tells_kinds(self) -> bool {
        !matches!(self, Self::Other(source) if source != Source::Field(PAYLOAD_TYPE))
    }

    /// Any stream can be cut into pieces that seem to count, with gaps where the others were.
    fn admits(self, guess: &Guess) -> bool {
        let is_ample = guess.trial.report.outcomes.placed >= ENOUGH_PAIRS as u64;
        let is_chance = match (self, guess.key) {
            (Self::Other(Source::Field(id)), Key::Counter(counter)) => {
                guess.is_makeshift() || counter.fields().any(|field| field.overlaps(&id))
            }
            _ => false,
        };
        self == Self::Ssrc || is_ample && !is_chance && guess.trial.raggedness() <= MAX_RAGGEDNESS
    }

    /// Whether the whole's trouble comes of its being so many `parts`.
    fn improves(self, whole: &Guess, main: &Guess, parts: usize) -> bool {
        let (whole, main) = (&whole.trial.report, &main.trial.report);
        // Senders that follow one another restart once each.
        let alternates = whole.restarts >= parts as u64 + main.restarts;
        let holds_no_more = whole.outcomes.placed <= main.outcomes.placed;
        let is_mended = matches!(self, Self::Mark(_)) && main.lost <= whole.lost;
        alternates || holds_no_more || is_mended
    }
}
