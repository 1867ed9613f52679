//! A stream whose key counts messages. A packet has no fixed slot there, so those that come early
//! wait in key order, and each takes the next slot when its turn comes.

use std::collections::VecDeque;
use std::net::SocketAddr;

use super::sequence::Sequence;
use crate::error;
use crate::format::{Layout, Preset};
use crate::memory::reserved;
use crate::place::account::{Ledger, Placed, Refusal, SegmentCause, Warning};
use crate::place::key::{Counter, Jump, Step};
use crate::place::packet::{Envelope, Packet, PacketId, Times};
use crate::place::store::{Homes, Store};

/// Heartbeats keep a feed from ever falling silent, so a hole is given up after this many flushes.
const FLUSHES_PER_HOLE: usize = 4;
const PREPARED_BUFFERS: u64 = 4096;
/// For messages that come after the first, and are numbered before it.
const ROOM_BELOW: u64 = 1 << 48;

/// Messages are counted from shortly before the last jump.
#[derive(Debug, Clone, Copy)]
struct Count {
    session: u64,
    /// Message 0's key.
    origin: u64,
    /// The first message that has not been delivered or given up. Until `is_anchored`, the lowest.
    next: u64,
    /// The one after the highest.
    end: u64,
    /// How many have been delivered or given up since the last restart.
    passed: u64,
    is_anchored: bool,
}

impl Count {
    fn new(id: &PacketId) -> Self {
        Self {
            session: id.session,
            origin: id.key.wrapping_sub(ROOM_BELOW),
            next: ROOM_BELOW,
            end: ROOM_BELOW,
            passed: 0,
            is_anchored: false,
        }
    }
}

#[derive(Debug, Clone, Copy)]
struct Messages {
    first: u64,
    count: u64,
    header_len: usize,
    time: u64,
    addresses: Option<(SocketAddr, SocketAddr)>,
    is_reordered: bool,
    is_cut: bool,
}

#[derive(Debug)]
pub(in crate::place) struct Feed {
    pub store: Store,
    count: Count,
    /// Its window is in messages.
    counter: Counter,
    window: u64,
    /// Packets that raised the highest key, and their messages.
    advances: u64,
    advanced_by: u64,
    previous_session: Option<u64>,
    waiting: VecDeque<(Messages, Vec<u8>)>,
    spare: Vec<Vec<u8>>,
    /// The next slot, and the first that is not yet with the user and its key.
    position: u64,
    unsealed: Option<(u64, u64)>,
    pub wanted: Option<u64>,
    ends_at_flushes: [u64; FLUSHES_PER_HOLE],
    keeps_headers: bool,
    protocol: &'static Preset,
}

impl Feed {
    /// The count starts at `first`, which is to be taken next.
    pub(in crate::place) fn new(
        store: Store,
        (layout, counter): (&Layout, Counter),
        first: &PacketId,
        wanted: Option<u64>,
    ) -> error::Result<Self> {
        let prepared = counter.window.min(PREPARED_BUFFERS) as usize + 1;
        let len = store.shape.header_len + store.shape.payload_len;
        let spare = (0..prepared).map(|_| reserved(len));
        Ok(Self {
            spare: spare.collect::<error::Result<_>>()?,
            waiting: VecDeque::with_capacity(prepared),
            store,
            count: Count::new(first),
            window: counter.window,
            counter,
            advances: 0,
            advanced_by: 0,
            previous_session: None,
            position: 0,
            unsealed: None,
            wanted,
            ends_at_flushes: [0; FLUSHES_PER_HOLE],
            keeps_headers: layout.keeps_headers,
            protocol: layout.protocol(),
        })
    }

    /// Whether the next packet and all that wait are sure to find slots.
    pub(in crate::place) fn has_room(&mut self) -> bool {
        self.store.has_room_for(self.waiting.len() + 1)
    }

    /// Whether the packet starts with a message that has been counted, within the window.
    #[inline]
    pub(in crate::place) fn is_repeat(&self, id: &PacketId) -> bool {
        matches!(self.counter.step(self.lead().1, id.key), Step::Behind(1..))
    }

    /// The number of the message after the highest.
    pub(in crate::place) fn end(&self) -> u64 {
        self.count.end
    }

    /// Where packets can go that count on from the message `next`, and how many messages are still
    /// wanted. `None` unless they are the very next to be delivered.
    #[inline]
    pub(in crate::place) fn room(&mut self, next: u64) -> Option<(Homes, u64)> {
        let count = &self.count;
        let is_next = count.is_anchored && (count.next, count.end) == (next, next);
        (is_next && self.waiting.is_empty() && self.has_room()).then_some(())?;
        Some((
            self.store.homes(self.position)?,
            self.wanted.unwrap_or(u64::MAX),
        ))
    }

    /// Counts as delivered so many packets for which there was [`Self::room`], and which the store
    /// has now.
    pub(in crate::place) fn admit_run(
        &mut self,
        packets: usize,
        messages: u64,
        ledger: &mut Ledger,
    ) {
        self.advance(packets as u64, messages);
        self.count.end += messages;
        self.pass_packets(packets as u64, messages, ledger);
    }

    /// Takes a packet that is near the count. `false` if it has to be held.
    pub(in crate::place) fn take(
        &mut self,
        packet: &Packet,
        datagram: &[u8],
        envelope: &Envelope,
        hold_behind: bool,
        ledger: &mut Ledger,
    ) -> Result<bool, Refusal> {
        let (session, highest) = self.lead();
        let first = match self.counter.step(highest, packet.id.key) {
            _ if session != packet.id.session => return Ok(false),
            Step::Ahead(by) => self.count.end + by,
            Step::Behind(by) if by == 0 || !hold_behind => self.count.end.saturating_sub(by),
            _ => return Ok(false),
        };
        let (header, payload) = packet.split(datagram);
        let messages = Messages {
            first,
            count: packet.counters.count.min(u32::MAX.into()),
            header_len: header.len(),
            time: envelope.time,
            addresses: envelope.addresses,
            is_reordered: first < self.count.end,
            is_cut: envelope.missing > 0,
        };
        let end = first + messages.count;
        if end > self.count.end {
            self.advance((messages.count > 0).into(), messages.count);
        }
        if !self.count.is_anchored && messages.count > 0 {
            self.count.next = self.count.next.min(first);
        }
        self.count.end = self.count.end.max(end);

        if messages.count == 0 {
            return Err(Refusal::Control);
        } else if end <= self.count.next {
            return Err(self.outcome_behind(&packet.id, self.count.end - first, ledger));
        } else if !self.has_room() {
            return Err(Refusal::Overrun);
        }
        let bytes = &datagram[..header.len() + payload.len()];
        if self.count.is_anchored && first <= self.count.next {
            self.deliver(messages, bytes, ledger);
        } else {
            self.wait(messages, bytes)?;
        }
        if self.waiting.len() as u64 > self.window {
            self.give_up_before(self.waiting[0].0.first, ledger);
        }
        self.deliver_due(ledger);
        Ok(true)
    }

    /// The window is so many packets of the usual count.
    fn advance(&mut self, packets: u64, messages: u64) {
        self.advances += packets;
        self.advanced_by = self.advanced_by.saturating_add(messages);
        let usual = self.advanced_by.div_ceil(self.advances.max(1)).max(1);
        let widest = (self.counter.max / 4).clamp(self.window, 1 << 32);
        self.counter.window = self.window.saturating_mul(usual).min(widest);
    }

    fn wait(&mut self, messages: Messages, bytes: &[u8]) -> Result<(), Refusal> {
        let index = (self.waiting).partition_point(|(other, _)| other.first <= messages.first);
        let before = index.checked_sub(1).map(|before| self.waiting[before].0);
        if before
            .is_some_and(|before| before.first + before.count >= messages.first + messages.count)
        {
            return Err(Refusal::Duplicate);
        }
        let mut buffer = self.spare.pop().unwrap_or_default();
        buffer.clear();
        buffer.extend_from_slice(bytes);
        self.waiting.insert(index, (messages, buffer));
        Ok(())
    }

    fn deliver_due(&mut self, ledger: &mut Ledger) {
        while self.count.is_anchored
            && (self.waiting.front()).is_some_and(|(first, _)| first.first <= self.count.next)
            && let Some((messages, bytes)) = self.waiting.pop_front()
        {
            self.deliver(messages, &bytes, ledger);
            self.spare.push(bytes);
        }
    }

    /// Gives a packet the next slot. It starts at the next message, or before.
    fn deliver(&mut self, messages: Messages, bytes: &[u8], ledger: &mut Ledger) {
        if self.wanted == Some(0) {
            return;
        }
        let (header, payload) = bytes.split_at(messages.header_len);
        let known = self.count.next - messages.first;
        let refuse = |refusal, ledger: &mut Ledger| {
            let (time, addresses) = (messages.time, messages.addresses);
            ledger.refuse_whole(
                refusal,
                bytes,
                &Envelope {
                    time,
                    addresses,
                    ..Envelope::default()
                },
            );
        };
        let payload = match self.protocol.skip_messages {
            _ if known >= messages.count => None,
            // A header that goes with it says which messages it has.
            _ if known == 0 || self.keeps_headers => Some(payload),
            Some(skip) => skip(payload, known),
            // Messages cannot be told apart, so the rest are lost.
            None => return refuse(Refusal::Malformed(Warning::Overlaps), ledger),
        };
        let Some(payload) = payload else {
            return ledger.refuse(Refusal::Duplicate);
        };
        let Some(homes) = self.store.homes(self.position) else {
            return refuse(Refusal::Overrun, ledger);
        };
        (self.store).put(
            homes,
            (header, payload),
            (payload.len(), false),
            None,
            Times::all(messages.time),
        );
        ledger.place(Placed {
            is_reordered: messages.is_reordered,
            is_cut: messages.is_cut,
            ..Placed::copy(0, payload.len())
        });
        self.pass_packets(1, messages.count - known, ledger);
    }

    /// Moves on past packets that have been put in the next slots of one block.
    fn pass_packets(&mut self, packets: u64, messages: u64, ledger: &mut Ledger) {
        let (first, last) = (self.position, self.position + packets - 1);
        let key = self.count.origin.wrapping_add(self.count.next);
        self.unsealed.get_or_insert((first, key));
        (ledger.gaps).pass(0, self.store.time(first), self.store.time(last));
        self.position += packets;
        self.pass(messages);
        if self.store.block_end(last) == self.position {
            self.seal(ledger);
        }
    }

    fn pass(&mut self, messages: u64) {
        self.count.next += messages;
        self.count.passed = self.count.passed.saturating_add(messages);
        self.wanted = self.wanted.map(|wanted| wanted.saturating_sub(messages));
    }

    /// A block holds no gap.
    fn seal(&mut self, ledger: &mut Ledger) {
        if let Some((start, key)) = self.unsealed.take() {
            self.store.deliver(key, start..self.position, ledger);
            self.store.close_before(self.position);
        }
    }

    fn lose(&mut self, first_key: u64, messages: u64, ledger: &mut Ledger) {
        let counted = messages.min(self.wanted.unwrap_or(u64::MAX));
        if counted > 0 {
            self.seal(ledger);
            ledger.gaps.lose(0, first_key, counted);
        }
    }

    /// Delivers all that waits before the message `until`, and gives up the holes there.
    fn give_up_before(&mut self, until: u64, ledger: &mut Ledger) {
        self.count.is_anchored = true;
        self.deliver_due(ledger);
        while self.count.next < until.min(self.count.end) {
            let count = self.count;
            let hole_end = (self.waiting.front()).map_or(count.end, |(first, _)| first.first);
            let len = hole_end.min(until) - count.next;
            self.lose(count.origin.wrapping_add(count.next), len, ledger);
            self.pass(len);
            self.deliver_due(ledger);
        }
    }

    /// Delivers what is in order, and gives up the holes that have been waited for long enough.
    pub(in crate::place) fn flush(&mut self, ledger: &mut Ledger) {
        self.give_up_before(self.ends_at_flushes[0], ledger);
        self.ends_at_flushes.rotate_left(1);
        self.ends_at_flushes[FLUSHES_PER_HOLE - 1] = self.count.end;
        self.seal(ledger);
    }

    pub(in crate::place) fn flush_all(&mut self, ledger: &mut Ledger) {
        self.give_up_before(u64::MAX, ledger);
        self.seal(ledger);
    }

    pub(in crate::place) fn has_all_wanted(&self) -> bool {
        self.wanted == Some(0)
    }
}

impl Sequence for Feed {
    fn counter(&self) -> Counter {
        self.counter
    }

    fn lead(&self) -> (u64, u64) {
        let count = &self.count;
        (count.session, count.origin.wrapping_add(count.end))
    }

    fn advances(&self) -> u64 {
        self.advances
    }

    /// A feed names its sessions, so a new one is no accident.
    fn needs_no_quorum(&self, id: &PacketId, jump: Jump) -> bool {
        jump == Jump::OtherSession && self.previous_session != Some(id.session)
    }

    fn is_unlike(&self, _packet: &Packet) -> bool {
        false
    }

    fn outcome_behind(&self, _id: &PacketId, by: u64, ledger: &Ledger) -> Refusal {
        let count = &self.count;
        let key = count.origin.wrapping_add(count.end).wrapping_sub(by);
        let age = by.checked_sub(count.end - count.next);
        let was_lost = match age.filter(|&age| age > 0) {
            None => !(self.waiting.iter()).any(|(other, _)| other.first == count.end - by),
            Some(age) if age <= count.passed => ledger.gaps.was_lost(0, key),
            Some(age) if age - count.passed <= self.counter.window => true,
            Some(_) => return Refusal::Stray,
        };
        match was_lost {
            true => Refusal::Late,
            false => Refusal::Duplicate,
        }
    }

    /// A feed retransmits, however much was lost.
    fn is_in_gap(&self, _id: &PacketId, by: u64, _ledger: &Ledger) -> bool {
        by <= (self.count.end - self.count.next).saturating_add(self.count.passed)
    }

    fn follow(&mut self, id: &PacketId, jump: Jump, ledger: &mut Ledger) {
        self.flush_all(ledger);
        self.ends_at_flushes = [0; FLUSHES_PER_HOLE];
        let (old, mut count) = (self.count, Count::new(id));
        if let Jump::Ahead(by) = jump {
            // The last of the outage stays open, for packets that the first one overtook.
            let open = by.min(self.counter.window);
            let from = old.origin.wrapping_add(old.end);
            self.lose(from, by - open, ledger);
            self.wanted = self.wanted.map(|wanted| wanted.saturating_sub(by - open));
            count.origin = from.wrapping_add(by).wrapping_sub(ROOM_BELOW);
            count.next -= open;
            (count.passed, count.is_anchored) = (old.passed.saturating_add(by - open), true);
        } else if self.wanted != Some(0) {
            self.previous_session = Some(old.session);
            (self.store.output).begin_segment(SegmentCause::Restart, ledger);
            ledger.restart();
        }
        self.count = count;
    }
}
