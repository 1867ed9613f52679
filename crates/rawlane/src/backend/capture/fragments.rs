//! Joins IP fragments, in bounded memory.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::ops::Range;

use crate::wire::ip;

pub(super) const MAX_DATAGRAM_LEN: usize = u16::MAX as usize;
/// A datagram is given up after this many fragments of others. IPv4 ids come round again after
/// 65,536 datagrams, and a leftover must not be joined to a stranger.
const MAX_AGE: u64 = 8192;
/// In nanoseconds: the least that RFC 791 has a host wait for a fragment.
const MAX_WAIT: u64 = 15_000_000_000;
/// Destinations whose losses are counted apart. Those of the rest are told to every stream.
const MAX_DESTINATIONS: usize = 1024;

#[derive(Default)]
pub(super) struct Reassembler {
    pending: HashMap<Key, Entry>,
    /// The keys of `pending`, by when each was last touched.
    by_age: BTreeMap<u64, Key>,
    /// The memory that `pending` takes.
    held: usize,
    /// The datagram that was completed last.
    completed: Option<(Key, Entry)>,
    /// Counts fragments.
    clock: u64,
    given_up: HashMap<Option<IpAddr>, GivenUp>,
}

/// Datagrams that were left out.
#[derive(Default, Clone, Copy)]
pub(super) struct GivenUp {
    pub incomplete: u64,
    pub for_room: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    id: u32,
    protocol: u8,
    source: IpAddr,
    destination: IpAddr,
}

#[derive(Default)]
struct Entry {
    touched: u64,
    /// When its first fragment to arrive came, and whether that was its start.
    since: u64,
    is_in_order: bool,
    bytes: Vec<u8>,
    /// The parts that have arrived. They neither overlap nor touch.
    covered: Vec<Range<usize>>,
    /// Known once the last fragment has arrived.
    len: Option<usize>,
    /// Where the first byte that the snap length cut off belongs.
    cut_at: Option<usize>,
    /// It began by repeating the datagram just completed, so nothing is lost if it stays
    /// incomplete. `tcpdump -i any` saves a fragment once for each interface that it passes.
    is_echo: bool,
}

impl Reassembler {
    /// Adds a fragment, and returns the whole packet if this completes it. Other datagrams are
    /// given up to stay within `memory`.
    pub fn add(
        &mut self,
        packet: &ip::Packet<'_>,
        fragment: ip::Fragment,
        time: u64,
        memory: usize,
    ) -> Option<ip::Packet<'_>> {
        let range = fragment.offset..fragment.offset + packet.payload_len;
        let key = Key {
            id: fragment.id,
            protocol: packet.protocol,
            source: packet.source,
            destination: packet.destination,
        };
        self.clock += 1;
        while let Some((_, &oldest)) =
            (self.by_age.first_key_value()).filter(|&(&touched, _)| self.clock - touched > MAX_AGE)
        {
            self.give_up(oldest, |counts| &mut counts.incomplete);
        }

        let agrees = |entry: &Entry| entry.agrees_with(&range, packet.payload, fragment.is_last);
        // Where fragments come in order and ids recur, a start does not belong to an earlier end.
        let is_leftover = |entry: &Entry| {
            let Some((last, _)) = self.completed.as_ref().filter(|(_, last)| last.is_in_order)
            else {
                return false;
            };
            let recurs = *last == key || entry.is_echo || time.abs_diff(entry.since) > MAX_WAIT;
            range.start == 0 && !entry.is_in_order && recurs
        };
        if self
            .pending
            .get(&key)
            .is_some_and(|entry| !agrees(entry) || is_leftover(entry))
        {
            self.give_up(key, |counts| &mut counts.incomplete);
        }
        let mut entry = self.remove(key).unwrap_or_else(|| Entry {
            is_echo: matches!(&self.completed, Some((last, entry)) if *last == key && agrees(entry)),
            since: time,
            is_in_order: range.start == 0,
            ..Entry::default()
        });
        entry.touched = self.clock;
        entry.insert(range, packet.payload, fragment.is_last);

        let Some(len) = (entry.len).filter(|&len| entry.covered.first() == Some(&(0..len))) else {
            self.keep(key, entry, memory);
            return None;
        };
        let (_, entry) = self.completed.insert((key, entry));
        Some(ip::Packet {
            fragment: None,
            checked_header: &[],
            payload: &entry.bytes[..entry.cut_at.unwrap_or(len)],
            payload_len: len,
            ..*packet
        })
    }

    /// The payload of the packet that [`add`](Self::add) has just returned.
    pub fn completed(&self) -> &[u8] {
        self.completed
            .as_ref()
            .map_or(&[], |(_, entry)| &entry.bytes)
    }

    /// What was given up of the datagrams to `destinations`, or to any if there are none. At the
    /// end, those still waiting count too.
    pub fn given_up(&self, destinations: &[IpAddr], has_ended: bool) -> GivenUp {
        let matters = |to: &IpAddr| destinations.is_empty() || destinations.contains(to);
        let mut sum = GivenUp::default();
        for (destination, counts) in &self.given_up {
            if destination.as_ref().is_none_or(matters) {
                sum.incomplete += counts.incomplete;
                sum.for_room += counts.for_room;
            }
        }
        if has_ended {
            let waiting = self.pending.iter();
            let waiting =
                waiting.filter(|(key, entry)| !entry.is_echo && matters(&key.destination));
            sum.incomplete += waiting.count() as u64;
        }
        sum
    }

    fn keep(&mut self, key: Key, entry: Entry, memory: usize) {
        while let Some((_, &oldest)) =
            (self.by_age.first_key_value()).filter(|_| self.held + entry.size() > memory)
        {
            self.give_up(oldest, |counts| &mut counts.for_room);
        }
        self.held += entry.size();
        self.by_age.insert(entry.touched, key);
        self.pending.insert(key, entry);
    }

    fn remove(&mut self, key: Key) -> Option<Entry> {
        let entry = self.pending.remove(&key)?;
        self.by_age.remove(&entry.touched);
        self.held -= entry.size();
        Some(entry)
    }

    fn give_up(&mut self, key: Key, reason: fn(&mut GivenUp) -> &mut u64) {
        if self.remove(key).is_some_and(|entry| !entry.is_echo) {
            let has_room = self.given_up.len() < MAX_DESTINATIONS;
            let destination = Some(key.destination)
                .filter(|&to| has_room || self.given_up.contains_key(&Some(to)));
            *reason(self.given_up.entry(destination).or_default()) += 1;
        }
    }
}

impl Entry {
    fn size(&self) -> usize {
        self.bytes.capacity() + self.covered.capacity() * size_of::<Range<usize>>()
    }

    /// False if the fragment contradicts what is here, and so belongs to another datagram.
    fn agrees_with(&self, range: &Range<usize>, bytes: &[u8], is_last: bool) -> bool {
        let fits = match self.len {
            Some(len) if is_last => range.end == len,
            Some(len) => range.end <= len,
            None => !is_last || self.covered.iter().all(|part| part.end <= range.end),
        };
        let comparable_end = (range.start + bytes.len()).min(self.cut_at.unwrap_or(usize::MAX));
        fits && self.covered.iter().all(|part| {
            let (start, end) = (part.start.max(range.start), part.end.min(comparable_end));
            start >= end || self.bytes[start..end] == bytes[start - range.start..end - range.start]
        })
    }

    fn insert(&mut self, mut range: Range<usize>, bytes: &[u8], is_last: bool) {
        let captured_end = range.start + bytes.len();
        if range.end > self.bytes.len() {
            self.bytes.reserve_exact(range.end - self.bytes.len());
            self.bytes.resize(range.end, 0);
        }
        self.bytes[range.start..captured_end].copy_from_slice(bytes);
        if captured_end < range.end {
            self.cut_at = Some(self.cut_at.map_or(captured_end, |at| at.min(captured_end)));
        }
        if is_last {
            self.len = Some(range.end);
        }
        self.covered.retain(|part| {
            let is_apart = part.end < range.start || range.end < part.start;
            if !is_apart {
                range = range.start.min(part.start)..range.end.max(part.end);
            }
            is_apart
        });
        self.covered.push(range);
    }
}
