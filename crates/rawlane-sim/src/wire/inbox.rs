//! A ring of frames with one reader and any number of writers, who take turns.
//!
//! A frame counts only once the tail has passed it, so a writer may die at any point.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::hash::Hash;
use super::{Wire, layout};
use crate::packet::MAX_FRAME;

pub(super) const COUNT: usize = 256;
pub(super) const RING_LEN: usize = 1 << 21;

// An inbox's control words, with the reader's and the writers' on cache lines of their own.
const CONTROL_LEN: usize = 192;
const OWNER: usize = 0;
const TICKET: usize = 4;
const HEAD: usize = 64;
const TAIL: usize = 128;
const WRITER: usize = 136;

// A record is these words and then the frame.
const RECORD_LEN: usize = 0;
const RECORD_TICKET: usize = 4;
/// The kind of hash, above a tag of 24 bits.
const RECORD_TAG: usize = 8;
const RECORD_HASH: usize = 12;
/// Its place among the frames of all inboxes.
const RECORD_ORDER: usize = 16;
const RECORD_FRAME: usize = 24;
/// No record starts after this, so none wraps.
const LAST_START: usize = RING_LEN - record_len(MAX_FRAME);

const fn record_len(frame_len: usize) -> usize {
    (RECORD_FRAME + frame_len).next_multiple_of(64)
}

/// The position after a record. Positions count bytes and never wrap.
fn after(position: u64, frame_len: usize) -> u64 {
    let next = position + record_len(frame_len) as u64;
    if next as usize % RING_LEN > LAST_START {
        next.next_multiple_of(RING_LEN as u64)
    } else {
        next
    }
}

/// Names an inbox for as long as one queue has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    pub(super) index: u32,
    pub(super) ticket: u32,
}

impl Address {
    /// The launcher's, which is the first to be claimed.
    pub(super) const HUB: Self = Self {
        index: 0,
        ticket: 1,
    };
}

/// What a frame's sender found out about it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Label {
    /// The flow's tag, or the launcher's work.
    pub tag: u32,
    pub hash: Hash,
}

const TAG_BITS: u32 = 24;

pub(super) enum Push {
    Stored {
        owner: u32,
    },
    Closed,
    /// Full, or another writer has it. Holds the reader's position.
    Blocked {
        head: u64,
    },
}

/// The reading end.
pub struct Inbox {
    pub address: Address,
    head: u64,
}

impl Wire {
    fn control(&self, index: u32, field: usize) -> usize {
        layout::INBOX_HEADS + index as usize % COUNT * CONTROL_LEN + field
    }

    fn inbox_word(&self, index: u32, field: usize) -> &AtomicU32 {
        self.memory.u32(self.control(index, field))
    }

    fn inbox_position(&self, index: u32, field: usize) -> &AtomicU64 {
        self.memory.u64(self.control(index, field))
    }

    fn record(&self, index: u32, position: u64) -> usize {
        layout::INBOX_RINGS + index as usize % COUNT * RING_LEN + position as usize % RING_LEN
    }

    pub fn claim_inbox(&self) -> Option<Inbox> {
        let index = (0..COUNT as u32).find(|&index| {
            self.inbox_word(index, OWNER)
                .compare_exchange(0, self.member, Acquire, Relaxed)
                .is_ok()
        })?;
        let head = self.inbox_position(index, TAIL).load(Acquire);
        self.inbox_position(index, HEAD).store(head, Release);
        let ticket = self.unique_number();
        self.inbox_word(index, TICKET).store(ticket, Release);
        let address = Address { index, ticket };
        Some(Inbox { address, head })
    }

    pub fn release_inbox(&self, inbox: Inbox) {
        self.close_inbox(inbox.address.index);
    }

    fn close_inbox(&self, index: u32) {
        self.inbox_word(index, TICKET).store(0, Release);
        self.inbox_word(index, OWNER).store(0, Release);
    }

    pub(super) fn free_inboxes_of(&self, member: u32) {
        for index in 0..COUNT as u32 {
            if self.inbox_word(index, OWNER).load(Acquire) == member {
                self.close_inbox(index);
            }
            let writer = self.inbox_word(index, WRITER);
            if writer.load(Acquire) == member {
                writer.store(0, Release);
            }
        }
    }

    /// The place of the next frame that any inbox gets.
    pub fn next_order(&self) -> u64 {
        self.memory.u64(layout::FRAMES).load(Relaxed)
    }

    /// Whether a frame waits in any of these inboxes.
    pub fn has_mail(&self, addresses: &[Address]) -> bool {
        addresses.iter().any(|&Address { index, .. }| {
            let head = self.inbox_position(index, HEAD).load(Relaxed);
            self.inbox_position(index, TAIL).load(SeqCst) != head
        })
    }

    pub(super) fn push(&self, to: Address, label: Label, frame: &[u8]) -> Push {
        assert!(frame.len() <= MAX_FRAME);
        let Address { index, ticket } = to;
        if self.inbox_word(index, TICKET).load(Acquire) != ticket {
            return Push::Closed;
        }
        let head = self.inbox_position(index, HEAD).load(Acquire);
        let writer = self.inbox_word(index, WRITER);
        let turn = writer.compare_exchange(0, self.member, Acquire, Relaxed);
        if turn.is_err() {
            return Push::Blocked { head };
        }
        let tail = self.inbox_position(index, TAIL);
        let position = tail.load(Relaxed);
        let next = after(position, frame.len());
        let outcome = if next - head > RING_LEN as u64 {
            Push::Blocked { head }
        } else {
            let record = self.record(index, position);
            for (field, value) in [
                (RECORD_LEN, frame.len() as u32),
                (RECORD_TICKET, ticket),
                (
                    RECORD_TAG,
                    u32::from(label.hash.kind) << TAG_BITS | label.tag,
                ),
                (RECORD_HASH, label.hash.value),
            ] {
                self.memory.u32(record + field).store(value, Relaxed);
            }
            let order = self.memory.u64(layout::FRAMES).fetch_add(1, Relaxed);
            self.memory.u64(record + RECORD_ORDER).store(order, Relaxed);
            self.memory.write(record + RECORD_FRAME, frame);
            tail.store(next, SeqCst);
            let owner = self.inbox_word(index, OWNER).load(Relaxed);
            Push::Stored { owner }
        };
        writer.store(0, Release);
        outcome
    }
}

impl Inbox {
    /// The length of the oldest frame.
    pub fn peek(&mut self, wire: &Wire) -> Option<usize> {
        let Address { index, ticket } = self.address;
        while wire.inbox_position(index, TAIL).load(Acquire) != self.head {
            let record = wire.record(index, self.head);
            let word = |field| wire.memory.u32(record + field).load(Relaxed);
            let len = (word(RECORD_LEN) as usize).min(MAX_FRAME);
            if word(RECORD_TICKET) == ticket {
                return Some(len);
            }
            // A slow writer meant it for the inbox's last owner.
            self.pass(wire, len);
        }
        None
    }

    /// The oldest frame's place on the wire.
    pub fn order(&mut self, wire: &Wire) -> Option<u64> {
        self.peek(wire)?;
        let record = wire.record(self.address.index, self.head);
        Some(wire.memory.u64(record + RECORD_ORDER).load(Relaxed))
    }

    fn pass(&mut self, wire: &Wire, len: usize) {
        self.head = after(self.head, len);
        wire.inbox_position(self.address.index, HEAD)
            .store(self.head, Release);
    }

    /// Moves the oldest frame into `frame`, and returns the label that its sender gave it.
    pub fn pop(&mut self, wire: &Wire, frame: &mut Vec<u8>) -> Option<Label> {
        let len = self.peek(wire)?;
        let record = wire.record(self.address.index, self.head);
        let [tag, value] =
            [RECORD_TAG, RECORD_HASH].map(|at| wire.memory.u32(record + at).load(Relaxed));
        frame.clear();
        wire.memory.append_to(record + RECORD_FRAME, len, frame);
        self.pass(wire, len);
        Some(Label {
            tag: tag % (1 << TAG_BITS),
            hash: Hash {
                value,
                kind: (tag >> TAG_BITS) as u8,
            },
        })
    }
}
