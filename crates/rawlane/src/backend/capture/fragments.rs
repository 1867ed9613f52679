//! Joins IP fragments, in bounded memory.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use crate::wire::ip;

/// Datagrams that may be incomplete at once. At 64 KiB each, that is 16 MiB.
const MAX_PENDING: usize = 256;
const MAX_DATAGRAM_LEN: usize = u16::MAX as usize;
/// A datagram is given up after this many fragments of others. IPv4 ids come round again after
/// 65,536 datagrams, and a leftover must not be joined to a stranger.
const MAX_AGE: u64 = 8192;

#[derive(Default)]
pub(super) struct Reassembler {
    /// Finished entries stay here, so that their buffers are used again.
    entries: Vec<Entry>,
    /// The entry that was completed last.
    completed: usize,
    /// Counts fragments.
    clock: u64,
    abandoned: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    id: u32,
    source: IpAddr,
    destination: IpAddr,
}

#[derive(Default)]
struct Entry {
    /// `None` when the entry is free.
    key: Option<Key>,
    touched: u64,
    bytes: Vec<u8>,
    /// The parts that have arrived. They neither overlap nor touch.
    covered: Vec<Range<usize>>,
    /// Known once the last fragment has arrived.
    len: Option<usize>,
    /// Where the first byte that the snap length cut off belongs.
    cut_at: Option<usize>,
}

impl Reassembler {
    /// Adds a fragment, and returns the whole packet if this completes it.
    pub fn add(
        &mut self,
        packet: &ip::Packet<'_>,
        fragment: ip::Fragment,
    ) -> Option<ip::Packet<'_>> {
        let range = fragment.offset..fragment.offset + packet.payload_len;
        if range.end > MAX_DATAGRAM_LEN {
            return None;
        }
        let key = Key {
            id: fragment.id,
            source: packet.source,
            destination: packet.destination,
        };
        self.clock += 1;
        let index = self.entry_for(key);
        let entry = &mut self.entries[index];
        let continues = entry.key == Some(key)
            && self.clock - entry.touched <= MAX_AGE
            && entry.agrees_with(&range, packet.payload, fragment.is_last);
        if !continues {
            self.abandoned += u64::from(entry.key.is_some());
            entry.restart(key);
        }
        entry.touched = self.clock;
        entry.insert(range, packet.payload, fragment.is_last);

        let len = entry
            .len
            .filter(|&len| entry.covered.first() == Some(&(0..len)))?;
        entry.key = None;
        self.completed = index;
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
        &self.entries[self.completed].bytes
    }

    /// Datagrams that were given up to make room, or because their id was used again.
    pub fn abandoned(&self) -> u64 {
        self.abandoned
    }

    /// Incomplete datagrams that may belong to the stream to `destination`.
    pub fn pending(&self, destination: Option<SocketAddr>) -> u64 {
        let keys = self.entries.iter().filter_map(|entry| entry.key);
        keys.filter(|key| destination.is_none_or(|to| to.ip() == key.destination))
            .count() as u64
    }

    /// The entry that has `key`, else a free one, else a new one, else the one idle longest.
    fn entry_for(&mut self, key: Key) -> usize {
        let holding = |key| self.entries.iter().position(|entry| entry.key == key);
        if let Some(index) = holding(Some(key)).or_else(|| holding(None)) {
            return index;
        }
        if self.entries.len() < MAX_PENDING {
            self.entries.push(Entry::default());
            return self.entries.len() - 1;
        }
        (0..MAX_PENDING)
            .min_by_key(|&index| self.entries[index].touched)
            .unwrap_or(0)
    }
}

impl Entry {
    fn restart(&mut self, key: Key) {
        self.key = Some(key);
        self.bytes.resize(MAX_DATAGRAM_LEN, 0);
        self.covered.clear();
        self.len = None;
        self.cut_at = None;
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
