//! What might tell a stream's sources apart.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use super::counter::{Counter, SEARCHED};
use super::number::{Field, Pair};
use super::survey::Packet;
use super::tally::{distinct, histogram, median, share};

/// Those nearest to the start of the packet are tried.
const MAX_FIELDS: usize = 16;
const MAX_PAIRS: usize = 16_384;
/// How many keys a source may lag by in any sample.
const LAG: usize = 32;

type Id = (Option<IpAddr>, Option<u64>);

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
            Self::Sender => (Some(packet.sender.ip()), Some(packet.sender.port().into())),
            Self::SenderIp => (Some(packet.sender.ip()), None),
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

/// The sender if there are several, then the fields that have few values and keep returning to
/// them, those with the fewest first.
pub fn candidates(packets: &[&Packet]) -> Vec<Source> {
    let senders: HashSet<SocketAddr> = packets.iter().map(|packet| packet.sender).collect();
    let hosts: HashSet<IpAddr> = senders.iter().map(SocketAddr::ip).collect();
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
        let Some((count, byte)) = values(Field::whole(offset, 1, true)) else {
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
