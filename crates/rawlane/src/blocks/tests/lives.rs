//! Seeded models of senders that restart, change their size, and have sources that come and go.

use std::collections::HashSet;

use fastrand::Rng;

use super::segments::{HEADER_LEN, SECOND, both_ways, layout, packet};
use super::*;

/// `SEEDS=3,17` runs only those.
fn seeds(usual: u64) -> Vec<u64> {
    let number = |text: &str| text.parse().unwrap();
    match std::env::var("SEEDS") {
        Ok(listed) => listed.split(',').map(number).collect(),
        Err(_) => (0..std::env::var("PROPTEST_CASES").map_or(usual, |all| number(&all))).collect(),
    }
}

/// Which packet a payload is.
#[derive(Debug, Clone, Copy)]
struct Place {
    row: u64,
    source: u8,
    part: u64,
}

/// Whether the report leads to this payload.
fn is_at(outcome: &Outcome, place: Place, payload: &[u8]) -> bool {
    let mut segments = outcome.report.segments.iter().zip(&outcome.offsets);
    segments.any(|(segment, &offset)| {
        let column = match &segment.sources[..] {
            [] => Some(0),
            ids => ids.iter().position(|id| *id == place.source.to_string()),
        };
        let parts = segment.packets_per_frame.unwrap_or(1);
        let row = (place.row.checked_sub(segment.first_key / parts))
            .filter(|&row| row < segment.keys / parts);
        row.zip(column)
            .zip(segment.payload_len)
            .is_some_and(|((row, column), len)| {
                let frame = row * segment.sources.len().max(1) as u64 + column as u64;
                let start = offset + ((frame * parts + place.part) * len) as usize;
                outcome
                    .file
                    .get(start..)
                    .is_some_and(|rest| rest.starts_with(payload))
            })
    })
}

/// Where sizes vary, the report gives only the segment.
fn is_found(outcome: &Outcome, datagram: &[u8], anywhere: &HashSet<&[u8]>) -> bool {
    let (row, payload) = (
        u64::from_be_bytes(*datagram.first_chunk().unwrap()),
        &datagram[HEADER_LEN..],
    );
    let place = Place {
        row,
        source: datagram[8],
        part: 0,
    };
    let varies = (outcome.report.segments.iter()).any(|one| one.payload_len.is_none());
    is_at(outcome, place, payload)
        || (varies
            && anywhere.contains(&payload[..8])
            && anywhere.contains(&payload[payload.len() - 8..]))
}

/// A sender's life, with faults if `rarity` is not 0.
fn life(random: &mut Rng, has_sources: bool, rarity: u32) -> Vec<Sent> {
    let (mut packets, mut tag) = (Vec::new(), 0);
    let (mut key, mut len, mut sources) = (
        random.u64(..2000),
        24,
        if has_sources { 0..3 } else { 0..1 },
    );
    for _ in 0..random.usize(2..7) {
        let (first, odd_source) = (packets.len(), random.u8(..12));
        for _ in 0..[2, 20, 300, 900][random.usize(..4)] {
            for source in sources.clone() {
                let is_odd = has_sources && rarity > 0 && source == odd_source;
                tag += 1;
                packets.push(packet(
                    key + u64::from(is_odd) * 1_000_000,
                    source,
                    tag,
                    len,
                ));
                let last = packets.len() - 1;
                match random.u32(..8 * rarity.max(1)) {
                    _ if rarity == 0 => {}
                    0 => drop(packets.pop()),
                    1 => packets.push(packets[last - random.usize(..=last - first).min(5)].clone()),
                    2 => packets.swap(last, last - random.usize(..=last - first).min(200)),
                    3 => packets.push(packet(key, source, tag << 32, len)),
                    4 => packets[last] = packet(key, source, tag, random.usize(8..80)),
                    5 => packets.push(packet(random.u64(..), random.u8(..6), tag << 32, len)),
                    _ => {}
                }
            }
            key += 1;
        }
        if let Some(first) = packets.get_mut(first).filter(|_| random.bool()) {
            first.wait = 2 * SECOND;
        }
        match random.u8(..6) {
            0 | 1 => key = 0,
            2 => key += random.u64(..5000) * u64::from(rarity > 0),
            3 if has_sources => sources.end += 1,
            4 if has_sources && rarity > 0 && sources.len() > 1 => sources.start += 1,
            _ => len = random.usize(8..80),
        }
    }
    packets
}

#[test]
fn every_payload_is_where_the_report_says_or_is_kept_aside() {
    for seed in seeds(150) {
        let mut random = Rng::with_seed(seed);
        let (has_sources, rarity) = (random.bool(), [0, 10, 200][random.usize(..3)]);
        let packets = life(&mut random, has_sources, rarity);
        for (outcome, aside) in both_ways(&layout(has_sources), 128, &packets) {
            let (aside, anywhere): (HashSet<_>, _) =
                (aside.iter().collect(), outcome.file.windows(8).collect());
            let is_gone = |sent: &&Sent| {
                !aside.contains(&sent.bytes) && !is_found(&outcome, &sent.bytes, &anywhere)
            };
            let gone = packets.iter().position(|sent| is_gone(&sent));
            let key = gone.map(|index| &packets[index].bytes[..HEADER_LEN]);
            assert_eq!(gone, None, "seed {seed}, {key:?}: {:?}", outcome.report);
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Plain,
    Sls,
    Spead,
}

impl Kind {
    fn layout(self, has_sources: bool) -> Layout {
        let (format, source) = match self {
            Self::Plain => return layout(has_sources),
            Self::Sls => (Format::Sls, "32:u16le"),
            Self::Spead => (Format::Spead, "item:0x4101"),
        };
        match has_sources || self == Self::Sls {
            true => Layout::preset(format).source(field(source)),
            false => Layout::preset(format),
        }
    }

    fn encode(self, place: Place, parts: u64, payload: &[u8]) -> Sent {
        let (Place { row, source, part }, len) = (place, payload.len() as u64);
        let header = match self {
            Self::Plain => [&row.to_be_bytes()[..], &[source]].concat(),
            Self::Sls => [row, part << 32, 0, 0, source.into(), 0]
                .map(u64::to_le_bytes)
                .concat(),
            Self::Spead => {
                let items = [
                    (1, row),
                    (2, parts * len),
                    (3, part * len),
                    (4, len),
                    (0x4101, source.into()),
                ];
                let items = items.map(|(id, value): (u64, u64)| 1 << 63 | id << 48 | value);
                let words = [0x5304_0206_0000_0006]
                    .into_iter()
                    .chain(items)
                    .chain([0x4300 << 48]);
                words.flat_map(u64::to_be_bytes).collect()
            }
        };
        [&header, payload].concat().into()
    }
}

/// How the packets of a run's sources are mixed on their way, in packets of one source.
#[derive(Debug, Clone, Copy)]
struct Network {
    most_lag: u64,
    burst: u64,
    jitter: u64,
}

impl Network {
    fn arrival(self, time: u64, source: u8, random: &mut Rng) -> (u64, u8) {
        let lag = Rng::with_seed(source.into()).u64(..=self.most_lag);
        (
            (time + lag).next_multiple_of(self.burst) + random.u64(..=self.jitter),
            source,
        )
    }
}

/// A life in which every payload has a place, and all loss is known.
#[derive(Default)]
struct Orderly {
    packets: Vec<Sent>,
    due: Vec<(Place, Vec<u8>)>,
    lost: u64,
    /// The packets of a source with a wrong clock, which have no place.
    odd: usize,
    story: Vec<String>,
}

impl Orderly {
    /// Each stretch may begin with any mix of a restart, another size, and sources that come and go.
    fn new(random: &mut Rng, kind: Kind, has_sources: bool) -> Self {
        let (mut life, mut row, mut len) = (Self::default(), [0, 0, 3000][random.usize(..3)], 24);
        let mut sources: Vec<u8> =
            (10..10 + if has_sources { random.u8(1..5) } else { 1 }).collect();
        let (mut tag, mut time, mut timed, has_silences) = (0, 0, Vec::new(), random.bool());
        let (mut parts, mut ends) = (if kind == Kind::Plain { 1 } else { 4 }, Vec::<u64>::new());
        let network = Network {
            most_lag: [0, 0, 3, 12][random.usize(..4)],
            burst: [1, 1, 4, 8][random.usize(..4)],
            jitter: [0, 0, 2][random.usize(..3)],
        };
        life.story.push(format!("{network:?} {has_silences}"));
        for stretch in 0..random.u8(2..7) {
            let mut happens = |one_in| stretch > 0 && random.u8(..one_in) == 0;
            let (restarts, resizes, joins, leaves) =
                (happens(2), happens(3), happens(3), happens(3));
            if restarts {
                ends.push(std::mem::take(&mut row));
                sources.truncate(sources.len().div_ceil(1 + usize::from(leaves)));
                life.deliver(&mut timed, has_silences);
            }
            // Only the order of its packets shows where a smaller frame of a detector ends.
            let may_shrink = kind == Kind::Spead || network.jitter == 0;
            if resizes && parts > 1 && random.bool() && (parts == 4 || may_shrink) {
                parts = 12 - parts;
            } else if resizes {
                len = 8 + (len + 8 * random.usize(..5)) % 48;
            }
            if joins && has_sources {
                sources.push([stretch, 20 + stretch][random.usize(..2)]);
                sources.sort_unstable();
            }
            let rows = ([20, 40, 100, 300, 700][random.usize(..5)] / parts).max(20);
            let has_odd_source = sources.len() > 2 && random.u8(..6) == 0;
            let loses = (random.bool())
                .then(|| (rows / 2, random.usize(..sources.len()), random.u64(..parts)));
            let outage = [0, 0, 0, 0, 5, 200, 10_000 << stretch][random.usize(..7)];
            // One that ended where an earlier run did could not be told from that run going on.
            let is_clear = (ends.iter()).all(|end| end.abs_diff(row + rows * 2 / 3 + outage) > 128);
            let outage = outage * u64::from(is_clear && rows * parts >= 100);
            life.story.push(format!(
                "{row}+{rows} of {parts}x{len} {sources:?} {has_odd_source} {loses:?} {outage}"
            ));
            for (nth, part) in (0..rows).flat_map(|nth| (0..parts).map(move |part| (nth, part))) {
                if (nth, part) == (rows * 2 / 3, 0) {
                    (row, time) = (row + outage, time + outage * parts);
                    life.lost += outage * parts * sources.len() as u64;
                }
                for (column, &source) in sources.iter().enumerate() {
                    tag += 1;
                    let (place, payload) = (Place { row, source, part }, payload(tag, len));
                    if loses == Some((nth, column, part)) {
                        life.lost += 1;
                        continue;
                    }
                    timed.push((
                        network.arrival(time, source, random),
                        kind.encode(place, parts, &payload),
                    ));
                    life.due.push((place, payload));
                }
                if has_odd_source {
                    let place = Place {
                        row: row + (1 << 30),
                        source: 99,
                        part,
                    };
                    let odd = kind.encode(place, parts, &payload(tag << 32, len));
                    timed.push((network.arrival(time, 99, random), odd));
                    life.odd += 1;
                }
                (row, time) = (row + u64::from(part + 1 == parts), time + 1);
            }
        }
        life.deliver(&mut timed, has_silences);
        life
    }

    /// Adds a run's packets in their order of arrival.
    fn deliver(&mut self, timed: &mut Vec<((u64, u8), Sent)>, follows_silence: bool) {
        timed.sort_by_key(|&(arrival, _)| arrival);
        timed[0].1.wait = SECOND * u64::from(follows_silence && !self.packets.is_empty());
        self.packets.extend(timed.drain(..).map(|(_, sent)| sent));
    }
}

fn assert_lives_are_exact(kind: Kind, usual_seeds: u64) {
    let mut faults = Vec::new();
    for seed in seeds(usual_seeds) {
        let mut random = Rng::with_seed(seed);
        let (has_sources, window) = (seed % 4 > 0, [128, 2048][random.usize(..2)]);
        let life = Orderly::new(&mut random, kind, has_sources);
        let ways = both_ways(&kind.layout(has_sources), window, &life.packets);
        for (way, (outcome, aside)) in ways.iter().enumerate() {
            let missing =
                (life.due.iter()).filter(|(place, payload)| !is_at(outcome, *place, payload));
            let (found, right) = (
                (missing.count(), aside.len(), outcome.report.lost),
                (0, life.odd, life.lost),
            );
            if found != right {
                let segments: Vec<_> = (outcome.report.segments.iter())
                    .map(|one| {
                        let parts = one.packets_per_frame.unwrap_or(1);
                        (
                            one.cause,
                            one.first_key / parts,
                            one.keys / parts,
                            parts,
                            one.payload_len,
                            one.sources.len(),
                        )
                    })
                    .collect();
                faults.push(format!("seed {seed}, window {window}, way {way}: {found:?}, not {right:?}, of {:?} in {segments:?}", life.story));
                break;
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn no_loss_is_invented_and_nothing_is_kept_aside_where_a_segment_is_due() {
    assert_lives_are_exact(Kind::Plain, 100);
}

#[test]
fn a_detector_s_runs_are_exact() {
    assert_lives_are_exact(Kind::Sls, 60);
}

#[test]
fn a_correlator_s_runs_are_exact() {
    assert_lives_are_exact(Kind::Spead, 60);
}
