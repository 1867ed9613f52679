//! A completion queue: when and how completions are written, and the events that arming asks for.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use super::channel::Channel;
use super::clock::TickPage;
use super::compress::{self, MAX_BLOCK, MiniFormat};
use super::cq_ring::{CqRing, INDEX_MASK};
use super::cqe::Cqe;
use super::events::{Event, Reporter};
use super::log::Log;
use super::memlock::Charge;
use super::{Overdue, Pinned, Port};
use crate::dice::Dice;
use crate::packet::be32;
use crate::wire::Tally;

/// In the doorbell record.
const ARM_WORD: usize = 4;

const SOLICITED_ONLY: u32 = 1 << 24;
const SEQUENCE_SHIFT: u32 = 28;
const SEQUENCE_MASK: u32 = 3;
/// Left in the arm word once it is read. The first arm writes zero, and all CQs share one register,
/// so nothing else shows which CQs were armed.
const TAKEN: u32 = !0;

pub struct CqRequest {
    pub user_handle: u64,
    pub entries: u32,
    pub entry_len: u32,
    pub ring: u64,
    pub record: u64,
    pub channel: Option<i32>,
    pub ignore_overrun: bool,
    pub real_time: bool,
    pub compression: Option<MiniFormat>,
}

/// An event waits until so many completions are unseen, or the first has waited so long.
#[derive(Clone, Copy, Default)]
pub struct Moderation {
    pub count: u32,
    pub period: Duration,
}

impl Moderation {
    pub const MAX_MICROSECONDS: u16 = 4095;
}

/// When a CQ that may compress does so.
struct Compression {
    format: MiniFormat,
    /// Or 0, for blocks of random lengths among plain completions.
    block_len: usize,
    wraps: bool,
    dice: Dice,
}

impl Compression {
    fn next_len(&mut self) -> usize {
        match self.block_len {
            0 if self.dice.up_to(4) == 1 => 1,
            // Short blocks are as likely as long ones, whose lengths are many more.
            0 if self.dice.up_to(2) == 1 => 1 + self.dice.up_to(9),
            0 => self.dice.up_to(MAX_BLOCK),
            fixed => fixed,
        }
    }
}

pub struct Cq {
    number: u32,
    user_handle: u64,
    ignore_overrun: bool,
    real_time: bool,
    ticks: Arc<TickPage>,
    ring: CqRing,
    _charges: (Charge, Arc<Charge>),
    channel: Option<Arc<Channel>>,
    async_events: Reporter,
    log: Log,

    compression: Option<Compression>,
    /// Completions that wait for the end of the step, to be compressed, or for `delay` more steps.
    pending: VecDeque<Cqe>,
    delay: usize,
    has_warned_of_holes: bool,
    /// The producer index after the last error, which is all that counts as solicited here.
    last_solicited: Option<u32>,
    overrun: bool,

    pub moderation: Moderation,
    /// Since when moderation has held an event back.
    held_since: Option<Instant>,
    armed: Option<u32>,
    ever_armed: bool,
    events: u32,
    /// The program is known to have read the last event, and so to know the next sequence number.
    event_was_read: bool,
    unrung_arm: Overdue,
}

impl Cq {
    pub(super) fn new(
        number: u32,
        request: &CqRequest,
        memory: Pinned,
        channel: Option<Arc<Channel>>,
        async_events: Reporter,
        port: &Port,
    ) -> Self {
        memory.record.u32(ARM_WORD).store(TAKEN, Relaxed);
        Self {
            number,
            user_handle: request.user_handle,
            ignore_overrun: request.ignore_overrun,
            real_time: request.real_time,
            ticks: Arc::clone(&port.ticks),
            ring: CqRing::new(memory.ring, memory.record, request.entries),
            _charges: memory._charges,
            channel,
            async_events,
            log: port.log.clone(),
            compression: request.compression.map(|format| Compression {
                format,
                block_len: port.wire.config.block_len as usize,
                wraps: port.wire.config.wrap_blocks,
                dice: port.dice(),
            }),
            pending: VecDeque::new(),
            delay: 0,
            has_warned_of_holes: false,
            last_solicited: None,
            overrun: false,
            moderation: Moderation::default(),
            held_since: None,
            armed: None,
            ever_armed: false,
            events: 0,
            event_was_read: true,
            unrung_arm: Overdue::default(),
        }
    }

    fn say(&self, message: std::fmt::Arguments) {
        self.log
            .say(format_args!("CQ {:#x}: {message}", self.number));
    }

    pub fn is_dead(&self) -> bool {
        self.overrun
    }

    pub fn push(&mut self, mut cqe: Cqe) {
        // An error's syndrome takes the timestamp's place.
        if !cqe.is_error() {
            cqe.stamp(self.ticks.timestamp(self.real_time));
        }
        self.pending.push_back(cqe);
        if self.compression.is_none() && self.delay == 0 {
            self.write_pending();
        }
    }

    /// Holds back the next completion, and so all that follow it, for a number of steps.
    pub fn delay(&mut self, steps: usize) {
        if steps > 0 && self.delay == 0 {
            self.write_pending();
            self.delay = steps;
        }
    }

    /// Returns whether it wrote anything.
    pub fn end_step(&mut self) -> bool {
        if self.compression.is_some() {
            self.check_released_blocks(self.ring.unread());
        }
        if self.delay > 0 {
            self.delay -= 1;
            return false;
        }
        let has_work = !self.pending.is_empty();
        self.write_pending();
        has_work
    }

    /// Writes all that waits. A card does so before it answers a command about one of the queues.
    pub fn write_pending(&mut self) {
        self.delay = 0;
        while !self.pending.is_empty() && !self.overrun {
            let unread = self.ring.unread();
            self.check_released_blocks(unread);
            match self.ring.entries.saturating_sub(unread) {
                _ if self.ignore_overrun => {
                    // The card may overwrite a block that the program is not done with.
                    self.ring.forget_blocks();
                    self.write_next(self.ring.entries);
                }
                0 => self.overflow(),
                room => self.write_next(room),
            }
        }
        self.pending.clear();
    }

    /// Writes one completion, or one block that fits in `room` slots.
    fn write_next(&mut self, room: u32) {
        let (mut len, start) = (1, self.ring.produced);
        if let Some(compression) = &mut self.compression {
            let room = match compression.wraps {
                true => room,
                false => room.min(self.ring.slots_to_end()),
            };
            let most = compress::run_len(&self.pending).min(room as usize);
            len = most.min(compression.next_len()).max(1);
        }
        let cqes = &self.pending.make_contiguous()[..len];
        if self.log.is_tracing() {
            for (nth, cqe) in cqes.iter().enumerate() {
                let (number, index) = (self.number, start.wrapping_add(nth as u32) & INDEX_MASK);
                let place = match len {
                    1 => String::new(),
                    _ => format!(", compressed {} of {len}", nth + 1),
                };
                self.log
                    .trace(format_args!("CQ {number:#x}, CQE {index}: {cqe}{place}"));
            }
        }
        match &self.compression {
            Some(compression) if len > 1 => {
                self.log.count(Tally::Compressed, len);
                self.ring.write_block(cqes, compression.format);
            }
            _ => self.ring.write(&cqes[0]),
        }
        if cqes[0].is_error() {
            self.last_solicited = Some(self.ring.produced);
        }
        self.pending.drain(..len);
    }

    fn check_released_blocks(&mut self, unread: u32) {
        if let Some((title, hole)) = self.ring.find_live_hole(unread)
            && !std::mem::replace(&mut self.has_warned_of_holes, true)
        {
            self.say(format_args!(
                "CQE {} of the compressed block at {} was released without invalidation; \
                 set op_own to 0xf0 in every slot after the title (it looks valid on the next lap)",
                hole & INDEX_MASK,
                title & INDEX_MASK,
            ));
        }
    }

    /// The index of the oldest completion of this queue that the program has not taken.
    pub fn oldest_of(&self, user_index: u32) -> Option<u32> {
        // A compressed block's slots cannot be told from completions.
        let unread = Some(self.ring.unread())
            .filter(|&unread| unread <= self.ring.entries && self.compression.is_none())?;
        let mut indices = (1..=unread)
            .rev()
            .map(|back| self.ring.produced.wrapping_sub(back));
        let index = indices.find(|&index| self.ring.read(index).user_index() == user_index)?;
        Some(index & INDEX_MASK)
    }

    fn overflow(&mut self) {
        self.say(format_args!(
            "CQE {} overruns the {} entries, since the consumer index is {}; poll sooner, \
             publish the index or make the CQ larger (IBV_EVENT_CQ_ERR, and the CQ is dead)",
            self.ring.produced & INDEX_MASK,
            self.ring.entries,
            self.ring.consumed(),
        ));
        self.kill();
    }

    pub fn kill(&mut self) {
        if !std::mem::replace(&mut self.overrun, true) {
            self.async_events.report(Event::CqError);
        }
    }

    /// Looks for a request to arm. `doorbell` is what the context's CQ register held.
    pub fn notice_arm(&mut self, doorbell: Option<[u8; 8]>, now: Instant) {
        // In this order: an arm word that is seen later was then written after the event was read.
        let drained = !self.event_was_read && self.channel.as_ref().is_some_and(|c| c.is_empty());
        let word = self.ring.record().u32(ARM_WORD);
        let written = word.load(Acquire) != TAKEN;
        self.event_was_read |= drained && !written;

        if self.unrung_arm.check(written && doorbell.is_none(), now) {
            self.say(format_args!(
                "the arm word was written, but no doorbell followed at cq_uar + 0x20 (not armed)"
            ));
        }
        let Some(doorbell) = doorbell else { return };
        if written {
            let request = u32::from_be(word.swap(TAKEN, Acquire));
            self.arm(request);
        } else if !self.ever_armed && number_in(doorbell) == self.number {
            self.say(format_args!(
                "the doorbell rang, but the record's arm word was not written first (not armed)"
            ));
        }
    }

    fn arm(&mut self, request: u32) {
        self.ever_armed = true;
        let sequence = request >> SEQUENCE_SHIFT & SEQUENCE_MASK;
        let expected = self.events & SEQUENCE_MASK;
        if sequence == expected {
            self.armed = Some(request);
        } else if self.event_was_read || (sequence + 1) & SEQUENCE_MASK != expected {
            // The last number is fair while its event is unread: that event wakes the program.
            self.say(format_args!(
                "armed with sequence number {sequence} where {expected} is due; \
                 advance it once for each event (not armed)"
            ));
        }
    }

    /// Sends the event if the CQ is armed and holds something that the program has not seen.
    pub fn notify(&mut self, now: Instant) {
        let Some(request) = self.armed else { return };
        let past_index = |produced: u32| produced.wrapping_sub(request) & INDEX_MASK;
        let unseen = past_index(self.ring.produced);
        let due = match request & SOLICITED_ONLY {
            0 => unseen != 0,
            _ => (self.last_solicited).is_some_and(|at| (1..=unseen).contains(&past_index(at))),
        };
        self.held_since = due.then(|| self.held_since.unwrap_or(now));
        let Moderation { count, period } = self.moderation;
        let is_ripe = |since| unseen >= count || now.saturating_duration_since(since) >= period;
        let Some(channel) = &self.channel else { return };
        if self.held_since.is_some_and(is_ripe) && channel.post(&self.user_handle.to_ne_bytes()) {
            (self.armed, self.held_since) = (None, None);
            self.events = self.events.wrapping_add(1);
            self.event_was_read = false;
        }
    }

    /// Returns how many completion and async events the program has read. libibverbs waits until
    /// just as many are acknowledged.
    pub fn destroy(self) -> [u32; 2] {
        let revoke = |channel: &Arc<Channel>| channel.revoke(self.user_handle);
        [
            (self.events).wrapping_sub(self.channel.as_ref().map_or(0, revoke)),
            self.async_events.close(),
        ]
    }
}

/// The CQ that an arming doorbell names.
pub fn number_in(doorbell: [u8; 8]) -> u32 {
    be32(&doorbell, 4) & INDEX_MASK
}
