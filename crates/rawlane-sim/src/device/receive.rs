//! A receive queue. A plain one takes one frame into each descriptor, and a striding one many.

use std::sync::atomic::Ordering::Acquire;
use std::time::Instant;

use super::cq::Cq;
use super::cqe::{Cqe, Identity, Syndrome};
use super::feed::Feed;
use super::log::Log;
use super::luck::Luck;
use super::scatter::{STRIDING_HEADER_LEN, Strides, scatter};
use super::{BATCH, Overdue, Pinned, Port, trace};
use crate::config::Feature;
use crate::packet;
use crate::wire::{Label, Tally};

/// In the QP's doorbell record: how many descriptors were posted.
const RECEIVE_COUNT: usize = 0;
pub const MAX_WQE_LEN: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReceiveState {
    Reset,
    /// Takes frames, but can have no buffers yet.
    Init,
    Ready,
    /// Stopped by a bad descriptor.
    Failed,
    /// Stopped by the program.
    Flushing,
}

#[derive(Clone, Copy)]
pub struct Shape {
    /// "QP" or "WQ".
    pub owner: &'static str,
    pub wqe_len: usize,
    pub strides: Option<Strides>,
    /// Writes go on to the end of a cache line.
    pub pads: bool,
    pub strips_vlan: bool,
}

/// What a queue says once at most, since a right program may meet it too.
#[derive(Clone, Copy)]
enum Note {
    TooLong,
    Padded,
    NoFlow,
    Starved,
}

pub struct ReceiveQueue {
    pub identity: Identity,
    pd: u32,
    shape: Shape,
    memory: Pinned,
    log: Log,
    pub state: ReceiveState,
    pub feed: Feed,
    luck: Luck,

    /// The descriptors as they were when they were posted. These are the ones that count.
    prefetched: Vec<u8>,
    posted: u16,
    consumed: u16,
    /// The first free stride of the descriptor at `consumed`.
    stride: u32,
    /// That descriptor as it is now.
    live: Vec<u8>,
    /// The last descriptor that was reported as edited.
    edited: Option<u16>,
    /// What the record held when the queue was reset.
    stale_record: u16,
    has_warned_of_failure: bool,
    /// One bit for each [`Note`] that has been made.
    noted: u8,
    /// The last descriptor that a filler ended.
    last_filled: Option<u16>,
    stuck: Overdue,
}

impl ReceiveQueue {
    pub(super) fn new(
        identity: Identity,
        pd: u32,
        shape: Shape,
        memory: Pinned,
        port: &Port,
    ) -> Self {
        Self {
            identity,
            pd,
            shape,
            prefetched: vec![0; memory.ring.len()],
            memory,
            log: port.log.clone(),
            state: ReceiveState::Reset,
            feed: Feed::new(port),
            luck: Luck(port.dice()),
            posted: 0,
            consumed: 0,
            stride: 0,
            live: Vec::new(),
            edited: None,
            stale_record: 0,
            has_warned_of_failure: false,
            noted: 0,
            last_filled: None,
            stuck: Overdue::default(),
        }
    }

    fn name(&self, wqe: u16) -> String {
        let (owner, number) = (self.shape.owner, self.identity.number);
        format!("{owner} {number:#x}, receive WQE {wqe}")
    }

    fn say(&self, wqe: u16, message: std::fmt::Arguments) {
        self.log.say(format_args!("{}: {message}", self.name(wqe)));
    }

    fn note(&mut self, note: Note, wqe: u16, message: std::fmt::Arguments) {
        if self.noted & 1 << note as u8 == 0 {
            self.noted |= 1 << note as u8;
            self.log.note(format_args!("{}: {message}", self.name(wqe)));
        }
    }

    fn size(&self) -> usize {
        self.prefetched.len() / self.shape.wqe_len
    }

    fn bytes_of(&self, wqe: u16) -> std::ops::Range<usize> {
        let start = (usize::from(wqe) * self.shape.wqe_len) & (self.prefetched.len() - 1);
        start..start + self.shape.wqe_len
    }

    fn record(&self) -> u16 {
        u32::from_be(self.memory.record.u32(RECEIVE_COUNT).load(Acquire)) as u16
    }

    pub fn strip_vlan(&mut self, is_on: bool) {
        self.shape.strips_vlan = is_on;
    }

    pub fn reset(&mut self) {
        self.state = ReceiveState::Reset;
        (self.posted, self.consumed, self.stride) = (0, 0, 0);
        (self.edited, self.stale_record) = (None, self.record());
        self.has_warned_of_failure = false;
        self.last_filled = None;
    }

    /// Says why a queue may be getting nothing, once that has gone on for a while.
    pub fn watch_for_silence(&mut self, now: Instant) {
        let is_ready = self.state == ReceiveState::Ready;
        let lacks_flow = is_ready && self.posted != self.consumed && !self.feed.has_had_flow();
        let filled = self
            .last_filled
            .filter(|_| is_ready && self.posted == self.consumed);
        if !self.stuck.check(lacks_flow || filled.is_some(), now) {
            return;
        }
        match filled {
            Some(wqe) => self.note(
                Note::Starved,
                wqe,
                format_args!(
                    "a filler ended it, and the ring has stayed empty; a filler's strides count \
                 towards reposting (frames find no buffer)"
                ),
            ),
            None => self.note(
                Note::NoFlow,
                self.consumed,
                format_args!(
                    "posted, but no flow leads to the queue; call ibv_create_flow (nothing arrives)"
                ),
            ),
        }
    }

    /// For a WQ, whose record libmlx5 has cleared by the time that we hear of RDY.
    pub fn watch_for_early_posts(&mut self) {
        if self.state == ReceiveState::Reset {
            let before = self.stale_record;
            self.stale_record = self.record();
            if ![0, before].contains(&self.stale_record) {
                let rule = "libmlx5 clears the record at RDY, so post only afterwards (lost)";
                self.say(0, format_args!("posted before RDY; {rule}"));
            }
        }
    }

    pub fn make_ready(&mut self) {
        if self.record() != 0 {
            let rule = "libmlx5 overwrites the record at RTR, so post only afterwards (lost)";
            self.say(0, format_args!("posted before RTR; {rule}"));
            self.memory.record.write(RECEIVE_COUNT, &[0; 4]);
        }
        self.state = ReceiveState::Ready;
    }

    /// Whether a frame that came now would be dealt with, rather than wait.
    pub fn takes_frames(&self, lossless: bool) -> bool {
        let is_live = matches!(self.state, ReceiveState::Init | ReceiveState::Ready);
        !(lossless && is_live && self.posted == self.consumed)
    }

    fn prefetch(&mut self) {
        let count = self.record();
        if count == self.posted || matches!(self.state, ReceiveState::Reset | ReceiveState::Init) {
            return;
        }
        let outstanding = count.wrapping_sub(self.consumed);
        let size = self.size();
        if usize::from(outstanding) > size || outstanding < self.posted.wrapping_sub(self.consumed)
        {
            if self.state == ReceiveState::Ready {
                self.state = ReceiveState::Failed;
                // The flush may make this count a possible one, but it was not posted afterwards.
                self.has_warned_of_failure = true;
                self.say(
                    self.consumed,
                    format_args!(
                        "the doorbell record went from {} to {count}, which takes WQEs back or \
                         overwrites outstanding ones in a ring of {size} (the queue stops)",
                        self.posted
                    ),
                );
            }
            return;
        }
        if self.state == ReceiveState::Failed && !self.has_warned_of_failure {
            self.has_warned_of_failure = true;
            let rule = "go through RESET to recover (flushed)";
            self.say(
                self.posted,
                format_args!("posted after a fatal error; {rule}"),
            );
        }
        while self.posted != count {
            let bytes = self.bytes_of(self.posted);
            self.memory
                .ring
                .read(bytes.start, &mut self.prefetched[bytes.clone()]);
            if self.log.is_tracing() {
                let header_len = self.shape.strides.map_or(0, |_| STRIDING_HEADER_LEN);
                let list = trace::scatter_list(&self.prefetched[bytes][header_len..]);
                self.log
                    .trace(format_args!("{}: posted, {list}", self.name(self.posted)));
            }
            self.posted = self.posted.wrapping_add(1);
        }
    }

    /// Takes a batch of frames from the inbox. Returns whether it got anywhere.
    pub(super) fn run(&mut self, port: &mut Port, cq: &mut Cq) -> bool {
        self.prefetch();
        let (mut turns, mut drops) = (0, 0);
        while turns < BATCH
            && port.due_fault.is_none()
            && let Some(len) = self.feed.peek(port, self.identity.number)
        {
            // Buffers that were posted before the frame came must not be missed.
            self.prefetch();
            let has_buffer = self.state == ReceiveState::Ready && self.posted != self.consumed;
            // Drops are published before any later frame is, so a buffer ends their batch.
            if !cq.is_dead() && !self.takes_frames(port.wire.config.lossless)
                || has_buffer && drops > 0
            {
                break;
            }
            turns += 1;
            if has_buffer && self.needs_filler(len) {
                self.log.count(Tally::Fillers, 1);
                self.last_filled = Some(self.consumed);
                self.complete(Cqe::filler(self.identity, self.consumed), None, cq);
                continue;
            }
            let Some(label) = self.feed.pop(port) else {
                break;
            };
            if has_buffer {
                cq.delay(self.luck.delay(port));
                self.luck.shake_port(port);
            }
            match self.state {
                _ if cq.is_dead() => {}
                _ if has_buffer && (port.receive_error.strikes() || self.luck.fails(port)) => {
                    self.log
                        .trace(format_args!("{}: fault: Error", self.name(self.consumed)));
                    self.fail(Syndrome::Protection, cq);
                    // The program has done no wrong, and cannot know yet that it should stop posting.
                    self.has_warned_of_failure = true;
                }
                _ if has_buffer => self.deliver(port, label, cq),
                ReceiveState::Ready | ReceiveState::Init => drops += 1,
                ReceiveState::Reset | ReceiveState::Failed | ReceiveState::Flushing => {}
            }
        }
        if drops > 0 {
            port.wire.count_drops(drops);
        }
        self.flush_if_stopped(cq) || turns > 0
    }

    /// A frame never spans two descriptors.
    fn needs_filler(&self, frame_len: usize) -> bool {
        self.shape.strides.is_some_and(|strides| {
            self.stride > 0 && self.stride + strides.needed_for(frame_len) > strides.count()
        })
    }

    /// Reports what became of the current descriptor. On a striding queue that concerns `used`
    /// strides, or else all that are left.
    fn complete(&mut self, mut cqe: Cqe, used: Option<u32>, cq: &mut Cq) {
        if let Some(strides) = self.shape.strides {
            let used = used.unwrap_or(strides.count() - self.stride);
            cqe = cqe.in_strides(self.stride, used);
            self.stride = (self.stride + used) % strides.count();
        }
        if self.stride == 0 {
            self.consumed = self.consumed.wrapping_add(1);
        }
        cq.push(cqe);
    }

    fn complete_in_error(&mut self, syndrome: Syndrome, cq: &mut Cq) {
        self.complete(
            Cqe::receive_error(self.identity, self.consumed, syndrome),
            None,
            cq,
        );
    }

    fn fail(&mut self, syndrome: Syndrome, cq: &mut Cq) {
        self.state = ReceiveState::Failed;
        self.complete_in_error(syndrome, cq);
    }

    fn flush_if_stopped(&mut self, cq: &mut Cq) -> bool {
        let start = self.consumed;
        if matches!(self.state, ReceiveState::Failed | ReceiveState::Flushing) {
            while self.consumed != self.posted {
                self.complete_in_error(Syndrome::Flushed, cq);
            }
        }
        self.consumed != start
    }

    fn deliver(&mut self, port: &mut Port, label: Label, cq: &mut Cq) {
        let tag = (self.shape.strips_vlan).then(|| packet::strip_vlan(&mut port.frame));
        let (index, frame, pads) = (self.consumed, &port.frame, self.shape.pads);
        let bytes = self.bytes_of(index);
        let wqe = &self.prefetched[bytes.clone()];
        let used = self
            .shape
            .strides
            .map(|strides| strides.needed_for(frame.len()));
        self.live.clear();
        self.memory
            .ring
            .append_to(bytes.start, wqe.len(), &mut self.live);
        if self.live != wqe && self.edited.replace(index) != Some(index) {
            let rule = "the card prefetches descriptors (the posted one is used)";
            self.say(index, format_args!("edited after it was posted; {rule}"));
        }
        let outcome = match self.shape.strides {
            None => scatter(wqe, 0, frame, &port.keys, self.pd, pads),
            Some(strides) if used > Some(strides.count()) => Ok(false),
            Some(strides) => {
                let skip = (self.stride as usize) << strides.log_len;
                (strides.list_of(wqe))
                    .and_then(|list| scatter(list, skip, frame, &port.keys, self.pd, pads))
            }
        };
        match outcome {
            Ok(true) => {
                if pads {
                    self.note(
                        Note::Padded,
                        index,
                        format_args!(
                            "end padding is on, so rely on no byte after a frame \
                         (overwritten to the end of its cache line)"
                        ),
                    );
                }
                self.log.count(Tally::Received, 1);
                if used.is_some() {
                    self.log.count(Tally::ReceivedInStrides, 1);
                }
                let mut cqe = Cqe::received(self.identity, index, frame, label);
                if let Some(tag) = tag.flatten() {
                    cqe = cqe.stripped_of(tag);
                }
                if !port.wire.config.has(Feature::Checksums) {
                    cqe = cqe.unchecked();
                }
                match used.is_none() && port.lost_completion.strikes() {
                    true => self.consumed = self.consumed.wrapping_add(1),
                    false => self.complete(cqe, used, cq),
                }
            }
            // The sender's doing, not the program's.
            Ok(false) => {
                self.note(
                    Note::TooLong,
                    index,
                    format_args!(
                        "a frame of {} bytes is longer than its buffers \
                     (length error; the WQE is used up, and the queue carries on)",
                        frame.len()
                    ),
                );
                self.complete_in_error(Syndrome::Length, cq);
            }
            Err(fault) => {
                self.say(index, format_args!("{fault}"));
                self.fail(fault.syndrome, cq);
            }
        }
    }
}
