//! A completion queue: its ring, overrun, and the events that arming asks for.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use super::channel::Channel;
use super::clock;
use super::cqe::{self, Cqe};
use super::events::{Event, Reporter};
use super::log::Log;
use super::{Overdue, Pinned};
use crate::packet::be32;

// The doorbell record.
const CONSUMER_INDEX: usize = 0;
const ARM_WORD: usize = 4;

const INDEX_MASK: u32 = 0xff_ffff;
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
}

pub struct Cq {
    number: u32,
    user_handle: u64,
    entries: u32,
    entry_len: usize,
    ignore_overrun: bool,
    real_time: bool,
    memory: Pinned,
    channel: Option<Arc<Channel>>,
    async_events: Reporter,
    log: Log,

    produced: u32,
    /// The value of `produced` after the last error, which is all that counts as solicited here.
    last_solicited: Option<u32>,
    overrun: bool,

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
        log: Log,
    ) -> Self {
        memory.record.u32(ARM_WORD).store(TAKEN, Relaxed);
        Self {
            number,
            user_handle: request.user_handle,
            entries: request.entries,
            entry_len: request.entry_len as usize,
            ignore_overrun: request.ignore_overrun,
            real_time: request.real_time,
            memory,
            channel,
            async_events,
            log,
            produced: 0,
            last_solicited: None,
            overrun: false,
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
        if self.overrun {
            return;
        }
        let consumed = u32::from_be(self.memory.record.u32(CONSUMER_INDEX).load(Acquire));
        // DPDK publishes only 16 bits of the index, which is enough for rings that small.
        let mask = if self.entries <= 0x8000 {
            0xffff
        } else {
            INDEX_MASK
        };
        if !self.ignore_overrun && self.produced.wrapping_sub(consumed) & mask >= self.entries {
            return self.overflow(consumed);
        }
        // An error's syndrome takes the timestamp's place.
        if !cqe.is_error() {
            cqe.stamp(clock::timestamp(self.real_time));
        }
        let slot = (self.produced & (self.entries - 1)) as usize;
        let at = (slot + 1) * self.entry_len - cqe::LEN;
        let owner = u8::from(self.produced & self.entries != 0);
        let ring = &self.memory.ring;
        ring.write(at, &cqe.0[..cqe::OP_OWN]);
        // The owner bit hands over the entry, and the packet's bytes with it.
        ring.u8(at + cqe::OP_OWN)
            .store(cqe.0[cqe::OP_OWN] | owner, Release);
        self.produced = self.produced.wrapping_add(1);
        if cqe.is_error() {
            self.last_solicited = Some(self.produced);
        }
    }

    fn overflow(&mut self, consumed: u32) {
        self.say(format_args!(
            "CQE {} overruns the {} entries, since the consumer index is {consumed}; poll sooner, \
             publish the index or make the CQ larger (IBV_EVENT_CQ_ERR, and the CQ is dead)",
            self.produced & INDEX_MASK,
            self.entries,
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
        let word = self.memory.record.u32(ARM_WORD);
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
    pub fn notify(&mut self) {
        let Some(request) = self.armed else { return };
        let past_index = |produced: u32| produced.wrapping_sub(request) & INDEX_MASK;
        let unseen = past_index(self.produced);
        let due = match request & SOLICITED_ONLY {
            0 => unseen != 0,
            _ => (self.last_solicited).is_some_and(|at| (1..=unseen).contains(&past_index(at))),
        };
        let Some(channel) = &self.channel else { return };
        if due && channel.post(&self.user_handle.to_ne_bytes()) {
            self.armed = None;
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
