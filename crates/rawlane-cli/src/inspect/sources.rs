//! What might tell a stream's sources apart.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::net::SocketAddr;

use rawlane::Address;

use super::counter::{Counter, SEARCHED};
use super::number::{Field, Pair};
use super::survey::Packet;
use super::tally::{distinct, histogram, median, share};

/// Those nearest to the start of the packet are tried.
const MAX_FIELDS: usize = 16;
const MAX_PAIRS: usize = 16_384;
/// Samples of the usual sizes fit into so many bytes.
const WHOLE_SAMPLES: usize = 48;
/// How many keys a source may lag by in any sample.
const LAG: usize = 32;

type Id = (Option<Address>, Option<u64>);

/// A value for `--source`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Sender,
    SenderIp,
    Field(Field),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sender => f.write_str("sender"),
            Self::SenderIp => f.write_str("sender-ip"),
            Self::Field(field) => field.fmt(f),
        }
    }
}

impl Source {
    pub fn field(self) -> Option<Field> {
        match self {
            Self::Field(field) => Some(field),
            Self::Sender | Self::SenderIp => None,
        }
    }

    pub fn of(self, packet: &Packet) -> Id {
        match self {
            Self::Sender => (Some(packet.sender), None),
            Self::SenderIp => (Some(host(packet.sender)), None),
            Self::Field(field) => (None, field.read(packet)),
        }
    }

    pub fn goes_with(self, other: Self) -> bool {
        match (self.field(), other.field()) {
            (Some(field), Some(other)) => !field.overlaps(&other),
            (field, other) => field != other,
        }
    }
}

/// Without its port.
fn host(sender: Address) -> Address {
    (sender.udp()).map_or(sender, |udp| SocketAddr::new(udp.ip(), 0).into())
}

/// The sender if there are several, then the fields that have few values and keep returning to
/// them, those with the fewest first.
pub fn candidates(packets: &[&Packet]) -> Vec<Source> {
    let senders: HashSet<Address> = packets.iter().map(|packet| packet.sender).collect();
    let hosts: HashSet<Address> = senders.iter().copied().map(host).collect();
    let mut sources = Vec::new();
    sources.extend(
        (senders.len() > 1 && 2 * senders.len() <= packets.len()).then_some(Source::Sender),
    );
    sources.extend((hosts.len() > 1 && hosts.len() < senders.len()).then_some(Source::SenderIp));

    let end = packets
        .iter()
        .map(|packet| packet.bytes.len())
        .min()
        .unwrap_or(0);
    let values = |field: Field| {
        let counts = histogram(
            packets
                .iter()
                .take(MAX_PAIRS)
                .map(|packet| field.read(packet)),
        );
        let all: usize = counts.values().sum();
        let is_id = counts.len() > 1
            && 2 * counts.len() <= all
            && counts.values().all(|&count| 20 * count < 19 * all);
        (is_id && share(counts.values(), |&count| count > 1) >= 0.9)
            .then_some((counts.len(), field))
    };
    let mut fields = Vec::new();
    for offset in 0..end.min(SEARCHED) {
        let may_be_id =
            |_: &_| !is_of_samples(offset, end, packets) && !is_decimal(offset, packets);
        let Some((count, byte)) = values(Field::whole(offset, 1, true)).filter(may_be_id) else {
            continue;
        };
        // Two such bytes together may be one id, whose high byte has the fewer values.
        if let Some(&(
            before,
            Field {
                offset: start,
                width: 1,
                ..
            },
        )) = fields.last()
            && start + 1 == offset
            && count.max(before) == 256
        {
            fields.extend(values(Field::whole(start, 2, before < count)));
        }
        fields.push((count, byte));
        if fields.len() >= MAX_FIELDS {
            break;
        }
    }
    // Of fields that say the same, the one with the smallest numbers is likeliest to be the id.
    let highest = |field: Field| packets.iter().filter_map(|packet| field.read(packet)).max();
    fields.sort_by_cached_key(|&(count, field)| (count, highest(field)));
    sources.extend(fields.into_iter().map(|(_, field)| Source::Field(field)));
    sources
}

/// Whether bytes all along the packet, up to `end`, take the values that this one does, as the
/// exponents of floats do. Each such byte would cost a search, and trials with many sources.
fn is_of_samples(at: usize, end: usize, packets: &[&Packet]) -> bool {
    let packets = &packets[..packets.len().min(MAX_PAIRS)];
    let counts_at = |at: usize| {
        let mut counts = [0_usize; 256];
        (packets.iter()).for_each(|packet| counts[usize::from(packet.bytes[at])] += 1);
        counts
    };
    let own = counts_at(at);
    let is_alike = |other: usize| {
        let shared = own.iter().zip(counts_at(other)).map(|(&a, b)| a.min(b));
        let is_copy = packets.iter().all(|one| one.bytes[at] == one.bytes[other]);
        2 * shared.sum::<usize>() > packets.len() && !is_copy
    };
    // The id of very many sources has the values of noise, but each about equally often.
    let used = || own.iter().copied().filter(|&count| count > 0);
    let (least, most) = (used().min().unwrap_or(0), used().max().unwrap_or(0));
    let is_even = used().count() >= 128 && 4 * most <= 5 * least + 8;
    let stride = (end - 1 - at) / (3 * WHOLE_SAMPLES) * WHOLE_SAMPLES;
    stride > 0 && !is_even && (1..=3).all(|nth| is_alike(at + nth * stride))
}

/// Whether the byte is two decimal digits of a count, which would pass for sources that take turns.
fn is_decimal(at: usize, packets: &[&Packet]) -> bool {
    let values = || packets.iter().take(MAX_PAIRS).map(|one| one.bytes[at]);
    values().all(|value| value & 15 <= 9 && value >> 4 <= 9) && distinct(values()) >= 60
}

fn id(packet: &Packet, sources: &[Source]) -> Vec<Id> {
    sources.iter().map(|source| source.of(packet)).collect()
}

/// Each packet with the one before it from the same source.
pub fn pairs<'a>(packets: &[&'a Packet], sources: &[Source]) -> Vec<Pair<'a>> {
    let mut last = HashMap::new();
    let pair = |&packet: &&'a Packet| Some([last.insert(id(packet, sources), packet)?, packet]);
    packets.iter().filter_map(pair).take(MAX_PAIRS).collect()
}

/// Whether these sources send at the same time and, if their `counter` is known, on one count.
/// Lining up any others would show loss that never was.
pub fn run_together(packets: &[&Packet], sources: &[Source], counter: Option<Counter>) -> bool {
    if sources.is_empty() {
        return true;
    }
    let mut turns: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, packet) in packets.iter().enumerate() {
        turns.entry(id(packet, sources)).or_default().push(index);
    }
    let Some(busiest) = turns.values().max_by_key(|own| (own.len(), own[0])) else {
        return false;
    };
    let keeps_up = |own: &Vec<usize>| {
        let lag = |&index: &usize| {
            let next = busiest.partition_point(|&other| other < index);
            let pair = [
                packets[*busiest.get(next).filter(|_| next > 0)?],
                packets[index],
            ];
            Some(counter.map_or(0, |counter| counter.steps(pair).unsigned_abs()))
        };
        median(own.iter().filter_map(lag)).map_or(own.len() < 4, |lag| {
            lag <= (LAG + busiest.len() / 50) as u64
        })
    };
    let fills_rows = |counter: Counter| {
        let rows = distinct(packets.iter().map(|packet| counter.key(packet)));
        10 * packets.len() >= 6 * rows * turns.len()
    };
    turns.values().all(keeps_up) && counter.is_none_or(fills_rows)
}

/// Their options for `recv`.
pub fn words(sources: &[Source]) -> Vec<String> {
    sources
        .iter()
        .flat_map(|source| ["--source".into(), source.to_string()])
        .collect()
}
