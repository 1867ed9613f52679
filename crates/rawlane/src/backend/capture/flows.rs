//! The datagrams as they were on the wire, where the capturing host's offloads left them otherwise.
//!
//! With GSO or GRO a record holds several datagrams under one UDP header, and with checksum offload
//! its checksum is unfinished. Both are judged for each flow: one sender's port to one destination.

use std::collections::{HashMap, VecDeque};

use super::datagrams::{Buffer, Datagram, Datagrams};
use crate::error::{Error, Result};
use crate::queue::{Lengths, Origin, Record, Splitter};
use crate::wire::{Address, Checksum};

/// Past this many, all are forgotten and learned again.
const MAX_FLOWS: usize = 65_536;
/// Where one record leaves a doubt, so many more of its flow decide.
const WITNESSES: usize = 4;
/// They are looked for among so many records, and bytes.
const MAX_HELD: usize = 1024;
const MAX_HELD_BYTES: usize = 16 << 20;
/// So many right checksums in a row are no chance.
const TRUSTED_RUN: u8 = 3;
/// After so many records that were searched in vain, others like them are not searched.
const SEARCHES: u8 = 8;

type Key = (Address, Address);

#[derive(Default)]
struct Flow {
    /// The flow that came after this one last time. Senders mostly take turns.
    successor: usize,
    right_run: u8,
    /// Whether the records ahead were asked about its checksums.
    has_asked: bool,
    lengths: Lengths,
    /// Of its latest datagram.
    last_len: usize,
    /// Of its records that an offload has touched.
    singles: Singles,
    /// Likewise, of any length. `len` is the longest.
    varied_singles: Singles,
}

/// The latest records that each proved to be one datagram.
#[derive(Default)]
struct Singles {
    len: usize,
    run: u8,
}

pub(super) struct Flows {
    pub datagrams: Datagrams,
    pub splitter: Box<dyn Splitter>,
    flows: Vec<(Key, Flow)>,
    indexes: HashMap<Key, usize>,
    latest: usize,
    /// Of all records that show no offload. `len` is the longest.
    singles: Singles,
    /// Such a record was joined all the same, as after a tool has rewritten the checksums.
    has_hidden_joins: bool,
    /// Records that were read ahead, their bytes in all, and the failure that came after them.
    held: VecDeque<(Datagram, Vec<u8>)>,
    held_bytes: usize,
    failure: Option<Error>,
    /// The bytes of the latest record that was held.
    current: Vec<u8>,
    /// What is left of a joined record, and its datagrams' length.
    rest: Option<(Datagram, usize)>,
    split_records: u64,
    split_datagrams: u64,
    corrupt: u64,
}

impl Flows {
    pub fn new(datagrams: Datagrams, splitter: Box<dyn Splitter>) -> Self {
        Self {
            datagrams,
            splitter,
            flows: Vec::new(),
            indexes: HashMap::new(),
            latest: 0,
            singles: Singles::default(),
            has_hidden_joins: false,
            held: VecDeque::new(),
            held_bytes: 0,
            failure: None,
            current: Vec::new(),
            rest: None,
            split_records: 0,
            split_datagrams: 0,
            corrupt: 0,
        }
    }

    /// Records to a destination that does not matter are given as they are.
    #[inline]
    pub fn next(&mut self, matters: impl Fn(Address) -> bool) -> Result<Option<Datagram>> {
        if self.rest.is_some() {
            return Ok(self.next_piece());
        }
        let mut record = match self.held.pop_front() {
            Some((record, bytes)) => {
                self.held_bytes -= bytes.len();
                self.current = bytes;
                record
            }
            None => match self.failure.take() {
                Some(failure) => return Err(failure),
                None => match self.datagrams.next()? {
                    Some(record) => record,
                    None => return Ok(None),
                },
            },
        };
        if record.destination.udp().is_some()
            && matters(record.destination)
            && let Some(len) = self.judge(&mut record)
        {
            self.split_records += 1;
            self.split_datagrams += record.len().div_ceil(len) as u64;
            record.frame = None;
            self.rest = Some((record, len));
            return Ok(self.next_piece());
        }
        Ok(Some(record))
    }

    #[inline]
    fn bytes(&self, buffer: Buffer) -> &[u8] {
        match buffer {
            Buffer::Held => &self.current,
            _ => self.datagrams.bytes(buffer),
        }
    }

    #[inline]
    pub fn payload(&self, datagram: &Datagram) -> &[u8] {
        &self.bytes(datagram.buffer)[datagram.payload.clone()]
    }

    pub fn origin(&self, datagram: &Datagram) -> Origin<'_> {
        match datagram.frame.clone() {
            Some(frame) if datagram.destination.udp().is_none() => {
                Origin::RawFrame(&self.bytes(datagram.buffer)[frame])
            }
            Some(frame) => Origin::Frame(&self.bytes(datagram.buffer)[frame]),
            None => Origin::Addresses {
                sender: datagram.sender,
                destination: datagram.destination,
            },
        }
    }

    pub fn has_ended(&self) -> bool {
        self.datagrams.has_ended() && self.held.is_empty() && self.rest.is_none()
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let corrupt = (self.corrupt > 0).then(|| {
            format!(
                "{} of the capture's datagrams are left out because their checksums are wrong, \
                 while their senders' others are right",
                self.corrupt
            )
        });
        let split = (self.split_records > 0).then(|| {
            format!(
                "the capturing host had joined datagrams (GSO or GRO), so {} records were split \
                 into {}, which share their record's time",
                self.split_records, self.split_datagrams
            )
        });
        corrupt.into_iter().chain(split)
    }

    fn next_piece(&mut self) -> Option<Datagram> {
        let (rest, len) = self.rest.as_mut()?;
        if rest.len() <= *len {
            return self.rest.take().map(|(last, _)| last);
        }
        let (start, saved) = (rest.payload.start, rest.payload.len().min(*len));
        let piece = Datagram {
            payload: start..start + saved,
            missing: *len - saved,
            ..rest.clone()
        };
        rest.payload.start += saved;
        rest.missing -= piece.missing;
        Some(piece)
    }

    #[inline]
    fn index_of(&mut self, key: Key) -> usize {
        let guess = (self.flows.get(self.latest)).map_or(0, |(_, latest)| latest.successor);
        self.latest = match self.flows.get(guess) {
            Some((found, _)) if *found == key => guess,
            _ => self.look_up(key),
        };
        self.latest
    }

    fn look_up(&mut self, key: Key) -> usize {
        if self.flows.len() == MAX_FLOWS && !self.indexes.contains_key(&key) {
            self.flows.clear();
            self.indexes.clear();
        }
        let index = *self.indexes.entry(key).or_insert_with(|| {
            self.flows.push((key, Flow::default()));
            self.flows.len() - 1
        });
        if let Some((_, latest)) = self.flows.get_mut(self.latest) {
            latest.successor = index;
        }
        index
    }

    /// Marks a record that is corrupt. Of one that is joined, it gives the datagrams' length.
    #[inline]
    fn judge(&mut self, record: &mut Datagram) -> Option<usize> {
        let checksum = checksum_of(record, self.payload(record));
        let index = self.index_of((record.sender, record.destination));
        // No host joins what came in fragments.
        let joined_len = match !record.is_reassembled && self.may_be_joined(record, checksum) {
            true => self.search(record, checksum),
            false => None,
        };
        let flow = &mut self.flows[index].1;
        let len = joined_len.unwrap_or(record.len());
        if std::mem::replace(&mut flow.last_len, len) == len || record.len() >= 2 * len {
            flow.lengths.steady = len;
        }
        match (joined_len, checksum) {
            (Some(len), _) => flow.lengths.joined = len,
            (None, Checksum::Right) => {
                flow.lengths.on_wire = record.len();
                flow.right_run = flow.right_run.saturating_add(1);
            }
            (None, Checksum::Wrong) => {
                record.is_corrupt = self.has_checksums(record);
                self.corrupt += u64::from(record.is_corrupt);
            }
            (None, Checksum::Unfinished | Checksum::Unknown) => {}
        }
        joined_len
    }

    /// Whether the latest flow's sender fills its checksums in, though this record's is wrong.
    #[cold]
    fn has_checksums(&mut self, record: &mut Datagram) -> bool {
        let flow = &mut self.flows[self.latest].1;
        let mut run = usize::from(flow.right_run);
        if run < TRUSTED_RUN.into() && !std::mem::replace(&mut flow.has_asked, true) {
            let witnesses = self.witnesses(record).into_iter();
            let checksums = (witnesses.map(|index| self.held(index)))
                .map(|(one, bytes)| checksum_of(one, bytes));
            run += checksums.filter(|&one| one == Checksum::Right).count();
        }
        let is_trusted = run >= TRUSTED_RUN.into();
        self.flows[self.latest].1.right_run = TRUSTED_RUN * u8::from(is_trusted);
        is_trusted
    }

    /// Whether an offload may have touched a record of the latest flow.
    #[inline]
    fn is_suspect(&self, record: &Datagram, checksum: Checksum) -> bool {
        let flow = &self.flows[self.latest].1;
        let are_all_wrong =
            flow.has_asked && flow.right_run < TRUSTED_RUN && flow.lengths.joined == 0;
        is_offloaded(record, checksum) && !(checksum == Checksum::Wrong && are_all_wrong)
    }

    /// Searching costs far more than reading, so a plain stream is spared it.
    #[inline]
    fn may_be_joined(&self, record: &Datagram, checksum: Checksum) -> bool {
        if self.is_suspect(record, checksum) {
            let flow = &self.flows[self.latest].1;
            let (singles, varied) = (&flow.singles, &flow.varied_singles);
            let is_never_joined = flow.lengths.joined == 0 && varied.run == u8::MAX;
            (singles.run < SEARCHES || record.len() != singles.len)
                && (!is_never_joined || record.len() > varied.len)
        } else {
            self.singles.run < SEARCHES || record.len() > self.singles.len || self.has_hidden_joins
        }
    }

    #[inline(never)]
    fn search(&mut self, record: &mut Datagram, checksum: Checksum) -> Option<usize> {
        let is_suspect = self.is_suspect(record, checksum);
        let (len, joined_len) = (record.len(), self.joined_len(record, checksum, is_suspect));
        let flow = &mut self.flows[self.latest].1;
        let (own, varied) = (&mut flow.singles, &mut flow.varied_singles);
        if is_suspect && joined_len.is_none() {
            (varied.len, varied.run) = (varied.len.max(len), varied.run.saturating_add(1));
        }
        match (joined_len, is_suspect) {
            (Some(_), _) => self.has_hidden_joins |= !is_suspect,
            (None, true) if own.len == len => own.run += 1,
            (None, true) => *own = Singles { len, run: 1 },
            (None, false) => {
                self.singles.len = self.singles.len.max(len);
                self.singles.run = self.singles.run.saturating_add(1);
            }
        }
        joined_len
    }

    fn joined_len(
        &mut self,
        record: &mut Datagram,
        checksum: Checksum,
        is_suspect: bool,
    ) -> Option<usize> {
        let (flow, payload) = (&self.flows[self.latest].1, self.payload(record));
        let known = match is_suspect {
            true => flow.lengths,
            false => Lengths {
                joined: flow.lengths.joined,
                ..Lengths::default()
            },
        };
        // GRO that keeps a list of the datagrams leaves the first one's checksum in place.
        let is_listed = checksum == Checksum::Wrong;
        if is_listed
            && let Some(len) =
                (known.all().into_iter()).find(|&len| starts_list(record, payload, len))
        {
            return Some(len);
        }
        let split = (self.splitter).find(as_record(record, payload, checksum), known)?;
        let is_certain = match is_listed {
            true => starts_list(record, payload, split.len),
            false => split.is_certain,
        };
        if is_certain {
            return Some(split.len);
        }
        let singles = match is_suspect {
            true => &flow.singles,
            false => &self.singles,
        };
        let is_like_singles = singles.run > 0 && singles.len == record.len();
        let is_usual_single = flow.lengths.joined == 0 && flow.lengths.steady == record.len();
        let witnesses = self.witnesses(record); // Little follows a flow's last records, so the ones before them speak for them.
        if (is_like_singles && witnesses.is_empty())
            || (is_usual_single && witnesses.len() < WITNESSES)
        {
            return None;
        }
        let witnesses = witnesses.into_iter();
        let records = [(&*record, self.payload(record))].into_iter();
        let records: Vec<_> = (records.chain(witnesses.map(|index| self.held(index))))
            .map(|(one, bytes)| as_record(one, bytes, checksum_of(one, bytes)))
            .collect();
        let len = self.splitter.settle(&records, split.len, known);
        len.filter(|&len| !is_listed || starts_list(record, records[0].bytes, len))
    }

    /// A record that is held, with its payload.
    fn held(&self, index: usize) -> (&Datagram, &[u8]) {
        let (record, bytes) = &self.held[index];
        (record, &bytes[record.payload.clone()])
    }

    /// Where the next records of this one's flow are held. Copies say nothing new, and `tcpdump -i
    /// any` saves one for each bond, VLAN or bridge, with the datagrams joined or apart.
    fn witnesses(&mut self, record: &mut Datagram) -> Vec<usize> {
        if !matches!(record.buffer, Buffer::Held) {
            self.current = self.copy(record);
        }
        let (mut found, mut index) = (Vec::new(), 0);
        while found.len() < WITNESSES && (index < self.held.len() || self.read_ahead()) {
            let (next, bytes) = self.held(index);
            let has_it =
                |earlier: &[u8]| earlier.chunks(bytes.len().max(1)).any(|one| one == bytes);
            if (next.sender, next.destination) == (record.sender, record.destination)
                && !has_it(self.payload(record))
                && !found.iter().any(|&earlier| has_it(self.held(earlier).1))
            {
                found.push(index);
            }
            index += 1;
        }
        found
    }

    /// Holds one more record, if there is one and room for it.
    fn read_ahead(&mut self) -> bool {
        let is_full = self.held.len() >= MAX_HELD || self.held_bytes >= MAX_HELD_BYTES;
        if is_full || self.failure.is_some() {
            return false;
        }
        match self.datagrams.next() {
            Ok(Some(mut next)) => {
                let bytes = self.copy(&mut next);
                self.held_bytes += bytes.len();
                self.held.push_back((next, bytes));
                return true;
            }
            Ok(None) => {}
            Err(failure) => self.failure = Some(failure),
        }
        false
    }

    /// Gives the bytes of the record that was read last, and makes it refer to them.
    fn copy(&self, record: &mut Datagram) -> Vec<u8> {
        let kept = record.frame.clone().unwrap_or(record.payload.clone());
        let bytes = self.datagrams.bytes(record.buffer)[kept.clone()].to_vec();
        record.buffer = Buffer::Held;
        record.frame = record.frame.as_ref().map(|_| 0..kept.len());
        record.payload = record.payload.start - kept.start..record.payload.end - kept.start;
        bytes
    }
}

#[inline]
fn checksum_of(record: &Datagram, payload: &[u8]) -> Checksum {
    let (Address::Udp(from), Address::Udp(to)) = (record.sender, record.destination) else {
        return Checksum::Unknown;
    };
    Checksum::of(record.checksum, [from, to], payload, record.len())
}

/// Whether the record's checksum is that of its first `len` bytes.
fn starts_list(record: &Datagram, payload: &[u8], len: usize) -> bool {
    let first = Datagram {
        payload: 0..len,
        ..record.clone()
    };
    (1..payload.len()).contains(&len) && checksum_of(&first, &payload[..len]) == Checksum::Right
}

#[inline]
fn is_offloaded(record: &Datagram, checksum: Checksum) -> bool {
    record.lacks_len || matches!(checksum, Checksum::Unfinished | Checksum::Wrong)
}

fn as_record<'a>(record: &Datagram, bytes: &'a [u8], checksum: Checksum) -> Record<'a> {
    Record {
        bytes,
        len: record.len(),
        is_offloaded: is_offloaded(record, checksum),
    }
}
