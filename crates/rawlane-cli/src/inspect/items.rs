//! A SPEAD stream's own items, and those of them that tell a heap's time and source.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::Serialize;

use rawlane::Address;

use super::survey::Packet;
use super::tally::{commonest, distinct, share};

const HEAP_COUNTER: u64 = 1;
const HEAP_OFFSET: u64 = 3;
/// Lower ids are the protocol's.
const FIRST_OWN_ID: u64 = 7;
const MAX_IDS: usize = 64;
const MAX_HEAPS: usize = 16_384;
const MAX_SOURCE_ITEMS: usize = 3;
/// The persistence of an item that may tell the source.
const LASTING: f64 = 0.5;

#[derive(Serialize)]
pub struct Item {
    /// As a field, such as `item:0x1600`.
    pub field: String,
    /// If not, it lies in the heap, and is the stream's data.
    pub immediate: bool,
    /// How many values an immediate item has in the sample, and the first of them.
    pub values: Option<usize>,
    pub first: Option<u64>,
    pub role: Option<&'static str>,
}

/// A way to place heaps by their items.
pub struct Keying {
    /// Words of `recv`'s command line.
    pub options: Vec<String>,
    /// Whether an item tells the time, and the heap counter tells it as well.
    pub follows_counter: bool,
}

struct Heap {
    counter: u64,
    sender: Address,
    values: BTreeMap<u64, u64>,
}

pub struct Items {
    heaps: Vec<Heap>,
    /// Each id, and whether it is immediate.
    ids: BTreeSet<(u64, bool)>,
}

/// An item's id, or `None` for the sender.
type Part = Option<u64>;

fn field(id: u64) -> String {
    format!("item:{id:#x}")
}

impl Items {
    pub fn new(sample: &[Packet]) -> Self {
        let (mut heaps, mut ids, mut seen) = (Vec::new(), BTreeSet::new(), HashSet::new());
        for packet in sample {
            let items = packet.as_sample().items();
            let value = |wanted| items.iter().find(|&&(id, _)| id == wanted)?.1;
            let mut values = BTreeMap::new();
            for &(id, value) in items.iter().filter(|&&(id, _)| id >= FIRST_OWN_ID) {
                let item = (id, value.is_some());
                if ids.len() < MAX_IDS || ids.contains(&item) {
                    ids.insert(item);
                    values.extend(value.map(|value| (id, value)));
                }
            }
            let starts_heap = value(HEAP_OFFSET).unwrap_or(0) == 0 && !values.is_empty();
            if let Some(counter) = value(HEAP_COUNTER).filter(|_| starts_heap)
                && heaps.len() < MAX_HEAPS
                && seen.insert((packet.sender, packet.digest))
            {
                let sender = packet.sender;
                heaps.push(Heap {
                    counter,
                    sender,
                    values,
                });
            }
        }
        Self { heaps, ids }
    }

    /// With the roles that these `options` give them.
    pub fn list(&self, options: &[String]) -> Vec<Item> {
        let item = |&(id, immediate): &(u64, bool)| {
            let field = field(id);
            let is_given = |flag| options.windows(2).any(|two| two == [flag, field.as_str()]);
            let roles = [("--seq", "time"), ("--source", "source")];
            let role = roles.into_iter().find(|&(flag, _)| is_given(flag));
            Item {
                immediate,
                values: immediate.then(|| distinct(self.values(id))),
                first: self.values(id).next().filter(|_| immediate),
                role: role.map(|(_, role)| role).filter(|_| immediate),
                field,
            }
        };
        self.ids.iter().map(item).collect()
    }

    fn values(&self, id: u64) -> impl Iterator<Item = u64> {
        (self.heaps.iter()).filter_map(move |heap| heap.value(id))
    }

    /// How much of the sample lies between a value's first heap and its last, on average. A time
    /// passes, and a source stays.
    fn persistence(&self, id: u64) -> f64 {
        let mut spans = HashMap::new();
        for (index, value) in self.values(id).enumerate() {
            spans.entry(value).or_insert((index, index)).1 = index;
        }
        let total: usize = spans.values().map(|(first, last)| last - first).sum();
        total as f64 / (spans.len() * self.heaps.len()) as f64
    }

    pub fn keying(&self) -> Option<Keying> {
        let is_in_most = |id| 10 * self.values(id).count() >= 9 * self.heaps.len();
        let ids = self.ids.iter().filter(|&&(_, immediate)| immediate);
        let mut changing: Vec<_> = ids
            .filter(|&&(id, _)| is_in_most(id) && distinct(self.values(id)) > 1)
            .map(|&(id, _)| (id, self.persistence(id)))
            .collect();
        changing.sort_by(|a, b| a.1.total_cmp(&b.1));
        let keying = |time: u64, others: &[(u64, f64)]| {
            let lasting = others.iter().filter(|item| item.1 >= LASTING);
            let parts = lasting.map(|&(id, _)| Some(id)).chain([None]);
            self.by_time(time, &parts.collect::<Vec<_>>())
        };
        let mut times = changing.iter().enumerate().take(4);
        let by_item = times.find_map(|(index, &(time, _))| keying(time, &changing[index + 1..]));
        // Where no item passes, the heap counter has to tell the time.
        let are_all_lasting = changing.first().is_some_and(|item| item.1 >= LASTING);
        by_item.or_else(|| are_all_lasting.then(|| keying(HEAP_COUNTER, &changing))?)
    }

    fn by_time(&self, time: u64, candidates: &[Part]) -> Option<Keying> {
        let timed = || {
            let heaps = self.heaps.iter();
            heaps.filter_map(|heap| Some((heap, heap.value(time)?)))
        };
        let places = |parts: &[Part]| distinct(timed().map(|(heap, at)| (heap.source(parts), at)));
        let mut parts = Vec::new();
        while parts.len() < MAX_SOURCE_ITEMS {
            let with = |&new: &Part| (places(&[&parts[..], &[new]].concat()), new);
            // Of equals the first, so an item rather than the sender.
            let (most, best) = candidates
                .iter()
                .rev()
                .map(with)
                .max_by_key(|best| best.0)?;
            if most <= places(&parts) {
                break;
            }
            parts.push(best);
        }
        parts.sort_unstable();
        // A time may come twice, after a restart. Values that keep coming round number something else.
        (5 * places(&parts) >= 2 * timed().count()).then_some(())?;

        let mut last = HashMap::new();
        let rises: Vec<_> = timed()
            .filter_map(|(heap, at)| Some(at.wrapping_sub(last.insert(heap.source(&parts), at)?)))
            .collect();
        let (step, _) = commonest(rises.iter().copied()).filter(|&(step, _)| step as i64 > 0)?;
        let is_even = |rise: &u64| *rise != 0 && (*rise as i64).unsigned_abs().is_multiple_of(step);
        (rises.len() > 1 && share(&rises, is_even) >= 0.9).then_some(())?;

        let (mut options, is_item) = (Vec::new(), time != HEAP_COUNTER);
        (is_item || parts.iter().any(Option::is_some)).then_some(())?;
        if is_item {
            options.extend(["--seq".into(), field(time)]);
        }
        if is_item && step > 1 {
            options.extend(["--seq-step".into(), step.to_string()]);
        }
        for part in parts {
            options.extend(["--source".into(), part.map_or("sender".into(), field)]);
        }
        let counters = distinct(timed().map(|(heap, at)| (heap.counter, at)));
        Some(Keying {
            options,
            follows_counter: is_item && counters == distinct(self.values(time)),
        })
    }
}

impl Heap {
    fn value(&self, id: u64) -> Option<u64> {
        match id {
            HEAP_COUNTER => Some(self.counter),
            _ => self.values.get(&id).copied(),
        }
    }

    fn source(&self, parts: &[Part]) -> (Option<Address>, Vec<Option<u64>>) {
        let values = parts
            .iter()
            .flatten()
            .map(|id| self.values.get(id).copied());
        let sender = parts.contains(&None).then_some(self.sender);
        (sender, values.collect())
    }
}
