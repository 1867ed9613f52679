//! A stream whose key counts messages. A packet has no fixed slot there, so those that come early
//! wait in key order, and each takes the next slot when its turn comes.

use std::collections::VecDeque;
use std::ops::Range;

use super::sequence::Sequence;
use crate::error;
use crate::format::{Layout, Preset};
use crate::memory::reserved;
use crate::place::account::{Ledger, Mark, Placed, Refusal, SegmentCause, Warning};
use crate::place::key::{Counter, Jump, Step};
use crate::place::packet::{Envelope, Packet, PacketId, RESENT, Times, leg_bit};
use crate::place::store::{Homes, Store};
use crate::queue::Addresses;

const PREPARED_BUFFERS: u64 = 4096;
/// For messages that come after the first, and are numbered before it.
const ROOM_BELOW: u64 = 1 << 48;
/// Up to this number there is room above for any jump.
const MOST_NUMBER: u64 = 1 << 62;

/// Messages are counted from shortly before the last restart.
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
    addresses: Option<Addresses>,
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
    /// Earlier sessions and the keys at which they were left, the latest first.
    left: [Option<(u64, u64)>; 16],
    /// A bit for each leg that has come to the count's end since a packet was last held.
    gone_on: u64,
    waiting: VecDeque<(Messages, Vec<u8>)>,
    spare: Vec<Vec<u8>>,
    /// The next slot, and the first that is not yet with the user and its key.
    position: u64,
    unsealed: Option<(u64, u64)>,
    pub wanted: Option<u64>,
    keeps_headers: bool,
    /// Whether each packet is a block.
    pub seals_each: bool,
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
            left: [None; 16],
            gone_on: 0,
            position: 0,
            unsealed: None,
            wanted,
            keeps_headers: layout.keeps_headers,
            seals_each: false,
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
        let Step::Behind(by @ 1..) = self.counter.step(self.lead().1, id.key) else {
            return false;
        };
        // What a heartbeat has announced before the first packet is awaited, and begins no new count.
        let number = self.count.end.saturating_sub(by);
        number < self.count.next.max(ROOM_BELOW) || self.waits_with(number..number + 1).is_ok()
    }

    /// Whether a packet that waits has all these messages. If not, where one that has them belongs.
    fn waits_with(&self, numbers: Range<u64>) -> Result<(), usize> {
        let index = (self.waiting).partition_point(|(other, _)| other.first <= numbers.start);
        match index.checked_sub(1).map(|before| self.waiting[before].0) {
            Some(before) if before.first + before.count >= numbers.end => Ok(()),
            _ => Err(index),
        }
    }

    /// Whether this leg has gone on with the count since a packet was last held.
    pub(in crate::place) fn has_gone_on(&self, leg: u8) -> bool {
        self.gone_on & leg_bit(leg) != 0
    }

    /// Where a session that follows the present one begins, if that is known.
    fn start_of(&self, session: u64) -> Option<u64> {
        let known = self.left.iter().flatten().find(|left| left.0 == session);
        known.map(|&(_, key)| key).or(self.protocol.first_message)
    }

    /// Whether following the packet would open a gap of more than a window.
    pub(in crate::place) fn is_far_ahead(&self, id: &PacketId) -> bool {
        let from = match self.lead() {
            (session, end) if session == id.session => Some(end),
            _ => self.start_of(id.session),
        };
        from.is_some_and(|from| matches!(self.counter.step(from, id.key), Step::FarAhead(_)))
    }

    /// The number of the message after the highest.
    pub(in crate::place) fn end(&self) -> u64 {
        self.count.end
    }

    /// The number of the first message that has not been delivered or given up.
    pub(in crate::place) fn next(&self) -> u64 {
        self.count.next
    }

    /// The number of a packet's first message, unless that is far from the count.
    pub(in crate::place) fn number_of(&self, id: &PacketId) -> Option<u64> {
        match self.counter.step(self.lead().1, id.key) {
            Step::Ahead(by) => Some(self.count.end + by),
            Step::Behind(by) => Some(self.count.end.saturating_sub(by)),
            Step::FarAhead(_) | Step::FarBehind(_) => None,
        }
    }

    /// The message before this number.
    #[inline]
    pub(in crate::place) fn id_before(&self, number: u64) -> PacketId {
        PacketId {
            session: self.count.session,
            key: self.count.origin.wrapping_add(number - 1),
            ..PacketId::default()
        }
    }

    /// So many messages from this number on are sure to have been delivered.
    #[inline]
    pub(in crate::place) fn delivered_from(&self, number: u64, ledger: &Ledger) -> u64 {
        let (count, age) = (&self.count, self.count.next.saturating_sub(number));
        let is_whole = age <= count.passed
            && count.end.saturating_sub(number) <= self.counter.window
            && (ledger.gaps).is_whole_from(0, count.origin.wrapping_add(number));
        age * u64::from(is_whole)
    }

    /// Copies the payload that ends before the [next](Self::next) message.
    pub(in crate::place) fn read_last(&self, payload: &mut Vec<u8>) -> Option<()> {
        self.unsealed?;
        self.store.read(self.position - 1, payload)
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
            _ if session != packet.id.session => None,
            Step::Ahead(by) => Some(self.count.end + by),
            Step::Behind(by) if by == 0 || !hold_behind => Some(self.count.end.saturating_sub(by)),
            // An outage that is still open.
            Step::FarBehind(by) if by <= self.count.end - self.count.next && !hold_behind => {
                Some(self.count.end - by)
            }
            _ => None,
        };
        let Some(first) = first else {
            self.gone_on *= u64::from(envelope.leg == RESENT);
            return Ok(false);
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
        if let Some(gaps) = &mut ledger.gaps.open_gaps {
            let (count, key) = (&self.count, |number| self.count.origin.wrapping_add(number));
            gaps.open(0, key(count.end), first.saturating_sub(count.end));
            if !count.is_anchored && messages.count > 0 {
                gaps.open(0, key(end), count.next.saturating_sub(end));
            }
        }
        if end >= self.count.end {
            self.gone_on |= leg_bit(envelope.leg);
        }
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
        let can_be_cut = self.keeps_headers || self.protocol.skip_messages.is_some();
        if let Some(gaps) = &mut ledger.gaps.open_gaps
            && (can_be_cut || first >= self.count.next)
        {
            gaps.fill(0, self.count.origin.wrapping_add(first), messages.count);
        }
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
        let Err(index) = self.waits_with(messages.first..messages.first + messages.count) else {
            return Err(Refusal::Duplicate);
        };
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
        if self.wanted == Some(0)
            || (ledger.scan.is_pending() && !self.is_in_scan(&messages, ledger))
        {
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
            return refuse(Refusal::Uncompared, ledger);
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
        self.stop_at_key(ledger);
    }

    /// Starts or stops the scan at the packet whose turn has come, or passes over it.
    #[cold]
    fn is_in_scan(&mut self, messages: &Messages, ledger: &mut Ledger) -> bool {
        let first = self.count.origin.wrapping_add(messages.first);
        match ledger.scan.start {
            Some(Mark::Key(key)) if first.saturating_add(messages.count) <= key => {}
            Some(Mark::Time(time)) if messages.time < time => {}
            start => {
                if let (Some(Mark::Key(key)), 0) = (start, self.count.passed) {
                    let warning = Warning::PastStart { first_key: first };
                    ledger.leave_uncovered(first.saturating_sub(key), warning);
                }
                if let (Some(Mark::Key(key)), Some(_)) = (start, self.protocol.skip_messages) {
                    self.pass(key.saturating_sub(self.count.origin.wrapping_add(self.count.next)));
                }
                if ledger.scan.start.take().is_some() {
                    self.wanted = ledger.limit;
                }
                if matches!(ledger.scan.stop, Some(Mark::Time(time)) if messages.time >= time) {
                    self.wanted = Some(0);
                }
                self.stop_at_key(ledger);
                if self.wanted != Some(0) {
                    return true;
                }
            }
        }
        self.pass((messages.first + messages.count).saturating_sub(self.count.next));
        ledger.pass_over();
        false
    }

    fn stop_at_key(&mut self, ledger: &Ledger) {
        let next = self.count.origin.wrapping_add(self.count.next);
        if matches!(ledger.scan.stop, Some(Mark::Key(key)) if next >= key) {
            self.wanted = Some(0);
        }
    }

    /// Moves on past packets that have been put in the next slots of one block.
    fn pass_packets(&mut self, packets: u64, messages: u64, ledger: &mut Ledger) {
        // The last packet stays until the batch ends, so that it can be compared with another leg's.
        if self.seals_each {
            self.seal(ledger);
        }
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
    #[inline]
    pub(in crate::place) fn seal(&mut self, ledger: &mut Ledger) {
        if let Some((start, key)) = self.unsealed.take() {
            self.store.deliver(key, start..self.position, ledger);
            self.store.close_before(self.position);
        }
    }

    fn lose(&mut self, first_key: u64, messages: u64, ledger: &mut Ledger) {
        let before_start = match ledger.scan.start {
            Some(Mark::Key(key)) => key.saturating_sub(first_key),
            start => start.map_or(0, |_| messages),
        };
        let until_stop = match ledger.scan.stop {
            Some(Mark::Key(key)) => key.saturating_sub(first_key).min(messages),
            _ => messages,
        };
        let counted =
            (until_stop.saturating_sub(before_start)).min(self.wanted.unwrap_or(u64::MAX));
        if counted > 0 {
            self.seal(ledger);
            ledger
                .gaps
                .lose(0, first_key.wrapping_add(before_start), counted);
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

    #[inline]
    pub(in crate::place) fn is_settling(&self) -> bool {
        !self.count.is_anchored && self.count.end > self.count.next
    }

    /// Takes no more messages from before the lowest.
    pub(in crate::place) fn settle(&mut self, ledger: &mut Ledger) {
        self.give_up_before(0, ledger);
    }

    /// Delivers what is in order, once the holes before the message `until` are given up.
    pub(in crate::place) fn give_up(&mut self, until: u64, ledger: &mut Ledger) {
        self.give_up_before(until, ledger);
        self.seal(ledger);
    }

    /// So many more messages have been sent. They are waited for as any that are missing.
    fn skip(&mut self, messages: u64, ledger: &mut Ledger) {
        self.settle(ledger);
        if self.count.end > MOST_NUMBER {
            self.flush_all(ledger);
            self.count.origin = self.lead().1.wrapping_sub(ROOM_BELOW);
            (self.count.next, self.count.end) = (ROOM_BELOW, ROOM_BELOW);
        }
        ledger.gaps.announce(0, self.lead().1, messages);
        self.count.end += messages;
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
        jump == Jump::OtherSession && self.left[0].is_none_or(|(last, _)| last != id.session)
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
        if let Jump::Ahead(by) = jump {
            return self.skip(by, ledger);
        }
        self.flush_all(ledger);
        // After a single packet, that one may have been the stray.
        let follows = jump == Jump::OtherSession && (self.advances > 1 || !self.is_far_ahead(id));
        let start = self.start_of(id.session).filter(|_| follows);
        let missed = start.and_then(|key| u64::try_from(self.counter.distance(key, id.key)).ok());
        if jump == Jump::OtherSession {
            self.left.rotate_right(1);
            self.left[0] = Some(self.lead());
        }
        let key = id.key.wrapping_sub(missed.unwrap_or(0));
        self.count = Count::new(&PacketId { key, ..*id });
        if self.wanted != Some(0) {
            (self.store.output).begin_segment(SegmentCause::Restart, ledger);
            ledger.restart();
            missed.inspect(|&missed| self.skip(missed, ledger));
        }
    }
}
