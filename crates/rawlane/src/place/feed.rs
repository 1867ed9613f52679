//! A stream whose key counts messages. A packet has no fixed slot there, so those that come early
//! wait in key order, and each takes the next slot when its turn comes.

use std::collections::VecDeque;

use super::counter::{Counter, Step};
use super::course::{Course, Jump};
use super::ledger::{Ledger, Placed, Refusal};
use super::output::Output;
use super::packet::{Envelope, Packet, Spot};
use super::store::Store;
use crate::layout::formats::mold;
use crate::layout::{Format, Layout};

/// Heartbeats keep a feed from ever falling silent, so a hole is given up after this many flushes.
const FLUSHES_PER_HOLE: usize = 4;
const PREPARED_BUFFERS: u64 = 4096;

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

#[derive(Debug, Clone, Copy)]
struct Messages {
    first: u64,
    count: u64,
    header_len: usize,
    time: u64,
    is_reordered: bool,
    is_cut: bool,
}

/// What becomes of a packet whose first messages have been delivered in another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Overlap {
    Trim,
    /// Its header goes with it, and says which messages it has.
    Keep,
    /// Messages cannot be told apart, so the rest are lost.
    Drop,
}

#[derive(Debug)]
pub(super) struct Feed {
    pub store: Store,
    pub output: Output,
    count: Option<Count>,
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
    wanted: Option<u64>,
    ends_at_flushes: [u64; FLUSHES_PER_HOLE],
    overlap: Overlap,
}

impl Feed {
    pub(super) fn new(
        layout: &Layout,
        (store, output): (Store, Output),
        counter: Counter,
        wanted: Option<u64>,
    ) -> Self {
        let prepared = counter.window.min(PREPARED_BUFFERS) as usize + 1;
        Self {
            spare: (0..prepared)
                .map(|_| Vec::with_capacity(store.slot_size()))
                .collect(),
            waiting: VecDeque::with_capacity(prepared),
            store,
            output,
            count: None,
            window: counter.window,
            counter,
            advances: 0,
            advanced_by: 0,
            previous_session: None,
            position: 0,
            unsealed: None,
            wanted,
            ends_at_flushes: [0; FLUSHES_PER_HOLE],
            overlap: match layout.format {
                _ if layout.keeps_headers => Overlap::Keep,
                Some(Format::MoldUdp64) => Overlap::Trim,
                _ => Overlap::Drop,
            },
        }
    }

    /// Whether the next packet and all that wait are sure to find slots.
    pub(super) fn has_room(&mut self) -> bool {
        self.store.has_room_for(self.waiting.len() + 1)
    }

    /// Takes a packet that is near the count. `false` if it has to be held.
    pub(super) fn take(
        &mut self,
        packet: &Packet,
        datagram: &[u8],
        envelope: &Envelope,
        hold_behind: bool,
        ledger: &mut Ledger,
    ) -> Result<bool, Refusal> {
        let Some(mut count) = self
            .count
            .filter(|count| count.session == packet.spot.session)
        else {
            return Ok(false);
        };
        let first = match self
            .counter
            .step(count.origin.wrapping_add(count.end), packet.spot.key)
        {
            Step::Ahead(by) => count.end + by,
            Step::Behind(by) if by == 0 || !hold_behind => count.end.saturating_sub(by),
            _ => return Ok(false),
        };
        let (header, payload) = packet.split(datagram);
        let messages = Messages {
            first,
            count: packet.mark.count.min(u32::MAX.into()),
            header_len: header.len(),
            time: envelope.time,
            is_reordered: first < count.end,
            is_cut: envelope.missing > 0,
        };
        let end = first + messages.count;
        if end > count.end {
            self.advance(messages.count);
        }
        if !count.is_anchored && messages.count > 0 {
            count.next = count.next.min(first);
        }
        count.end = count.end.max(end);
        self.count = Some(count);

        if messages.count == 0 {
            return Err(Refusal::Control);
        } else if end <= count.next {
            return Err(self.outcome_behind(&packet.spot, count.end - first, ledger));
        } else if !self.has_room() {
            return Err(Refusal::Overrun);
        }
        let bytes = &datagram[..header.len() + payload.len()];
        if count.is_anchored && first <= count.next {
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
    fn advance(&mut self, messages: u64) {
        self.advances += u64::from(messages > 0);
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
        while let Some(count) = self.count.filter(|count| count.is_anchored)
            && self
                .waiting
                .front()
                .is_some_and(|(first, _)| first.first <= count.next)
            && let Some((messages, bytes)) = self.waiting.pop_front()
        {
            self.deliver(messages, &bytes, ledger);
            self.spare.push(bytes);
        }
    }

    /// Gives a packet the next slot. It starts at the next message, or before.
    fn deliver(&mut self, messages: Messages, bytes: &[u8], ledger: &mut Ledger) {
        let Some(count) = self.count.filter(|_| self.wanted != Some(0)) else {
            return;
        };
        let (header, payload) = bytes.split_at(messages.header_len);
        let payload = match (count.next - messages.first, self.overlap) {
            (known, _) if known >= messages.count => None,
            (0, _) | (_, Overlap::Keep) => Some(payload),
            (known, Overlap::Trim) => mold::skip_messages(payload, known),
            (_, Overlap::Drop) => None,
        };
        let Some(payload) = payload else {
            return ledger.refuse(Refusal::Duplicate);
        };
        if self
            .store
            .put(self.position, header, payload, false)
            .is_none()
        {
            return ledger.refuse(Refusal::Overrun);
        }
        self.store.stamp(self.position, messages.time);
        let key = count.origin.wrapping_add(count.next);
        self.unsealed.get_or_insert((self.position, key));
        self.position += 1;
        ledger.gaps.pass(0, messages.time, messages.time);
        ledger.place(Placed {
            is_reordered: messages.is_reordered,
            is_cut: messages.is_cut,
            ..Placed::copy(0, payload.len())
        });
        self.pass(messages.first + messages.count - count.next);
        if self.store.block_end(self.position - 1) == self.position {
            self.seal();
        }
    }

    fn pass(&mut self, messages: u64) {
        if let Some(count) = &mut self.count {
            count.next += messages;
            count.passed = count.passed.saturating_add(messages);
        }
        self.wanted = self.wanted.map(|wanted| wanted.saturating_sub(messages));
    }

    /// A block holds no gap.
    fn seal(&mut self) {
        if let Some((start, key)) = self.unsealed.take()
            && let Some(first) = self.store.home(start)
        {
            let run = first.run((self.position - start) as usize);
            let (view, overlong) = self.store.share(start, run);
            self.output.push_view(key, view, overlong);
            self.store.close_before(self.position);
        }
    }

    fn lose(&mut self, first_key: u64, messages: u64, ledger: &mut Ledger) {
        let counted = messages.min(self.wanted.unwrap_or(u64::MAX));
        if counted > 0 {
            self.seal();
            ledger.gaps.lose(0, first_key, counted);
        }
    }

    /// Delivers all that waits before the message `until`, and gives up the holes there.
    fn give_up_before(&mut self, until: u64, ledger: &mut Ledger) {
        while let Some(count) = &mut self.count {
            count.is_anchored = true;
            self.deliver_due(ledger);
            let Some(count) = self.count.filter(|count| count.next < until.min(count.end)) else {
                return;
            };
            let hole_end = self
                .waiting
                .front()
                .map_or(count.end, |(first, _)| first.first);
            let len = hole_end.min(until) - count.next;
            self.lose(count.origin.wrapping_add(count.next), len, ledger);
            self.pass(len);
        }
    }

    /// Delivers what is in order, and gives up the holes that have been waited for long enough.
    pub(super) fn flush(&mut self, ledger: &mut Ledger) {
        self.give_up_before(self.ends_at_flushes[0], ledger);
        self.ends_at_flushes.rotate_left(1);
        self.ends_at_flushes[FLUSHES_PER_HOLE - 1] = self.count.map_or(0, |count| count.end);
        self.seal();
    }

    pub(super) fn flush_all(&mut self, ledger: &mut Ledger) {
        self.give_up_before(u64::MAX, ledger);
        self.seal();
    }

    pub(super) fn has_all_wanted(&self) -> bool {
        self.wanted == Some(0)
    }
}

impl Course for Feed {
    fn counter(&self) -> Counter {
        self.counter
    }

    fn lead(&self) -> Option<(u64, u64)> {
        (self.count).map(|count| (count.session, count.origin.wrapping_add(count.end)))
    }

    fn advances(&self) -> u64 {
        self.advances
    }

    /// A feed names its sessions, so a new one is no accident.
    fn needs_no_quorum(&self, spot: &Spot, jump: Jump) -> bool {
        jump == Jump::OtherSession && self.previous_session != Some(spot.session)
    }

    fn is_unlike(&self, _packet: &Packet) -> bool {
        false
    }

    fn outcome_behind(&self, _spot: &Spot, by: u64, ledger: &Ledger) -> Refusal {
        let Some(count) = self.count else {
            return Refusal::Stray;
        };
        let key = count.origin.wrapping_add(count.end).wrapping_sub(by);
        let was_lost = match by
            .checked_sub(count.end - count.next)
            .filter(|&age| age > 0)
        {
            None => !self
                .waiting
                .iter()
                .any(|(other, _)| other.first == count.end - by),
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
    fn is_in_gap(&self, _spot: &Spot, by: u64, _ledger: &Ledger) -> bool {
        self.count
            .is_some_and(|count| by <= (count.end - count.next).saturating_add(count.passed))
    }

    fn follow(&mut self, spot: &Spot, jump: Jump, ledger: &mut Ledger) {
        const ROOM_BELOW: u64 = 1 << 48;
        self.flush_all(ledger);
        self.ends_at_flushes = [0; FLUSHES_PER_HOLE];
        let mut count = Count {
            session: spot.session,
            origin: spot.key.wrapping_sub(ROOM_BELOW),
            next: ROOM_BELOW,
            end: ROOM_BELOW,
            passed: 0,
            is_anchored: false,
        };
        match (jump, self.count) {
            (Jump::Ahead(by), Some(old)) => {
                // The last of the outage stays open, for packets that the first one overtook.
                let open = by.min(self.counter.window);
                let from = old.origin.wrapping_add(old.end);
                self.lose(from, by - open, ledger);
                self.wanted = self.wanted.map(|wanted| wanted.saturating_sub(by - open));
                count.origin = from.wrapping_add(by).wrapping_sub(ROOM_BELOW);
                count.next -= open;
                (count.passed, count.is_anchored) = (old.passed.saturating_add(by - open), true);
            }
            (_, Some(old)) if self.wanted != Some(0) => {
                self.previous_session = Some(old.session);
                ledger.restart();
            }
            _ => {}
        }
        self.count = Some(count);
    }
}
