//! A plain receive queue: one descriptor, which is a scatter list, for each frame.

use std::sync::atomic::Ordering::Acquire;

use super::cq::Cq;
use super::cqe::{Cqe, Identity, Syndrome};
use super::keys::{Keys, Pointer};
use super::log::Log;
use super::{BATCH, Fault, Pinned, Port};
use crate::wire::Inbox;

/// In the QP's doorbell record: how many descriptors were posted.
const RECEIVE_COUNT: usize = 0;
/// The key that ends a scatter list early.
const END_OF_LIST: u32 = 0x100;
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

pub struct ReceiveQueue {
    identity: Identity,
    pd: u32,
    wqe_len: usize,
    memory: Pinned,
    log: Log,
    pub state: ReceiveState,
    /// Present while the queue has a flow.
    pub inbox: Option<Inbox>,

    /// The descriptors as they were when they were posted. These are the ones that count.
    prefetched: Vec<u8>,
    posted: u16,
    consumed: u16,
    has_warned_of_failure: bool,
}

impl ReceiveQueue {
    pub(super) fn new(
        identity: Identity,
        pd: u32,
        wqe_len: usize,
        memory: Pinned,
        log: Log,
    ) -> Self {
        Self {
            identity,
            pd,
            wqe_len,
            prefetched: vec![0; memory.ring.len()],
            memory,
            log,
            state: ReceiveState::Reset,
            inbox: None,
            posted: 0,
            consumed: 0,
            has_warned_of_failure: false,
        }
    }

    fn say(&self, wqe: u16, message: std::fmt::Arguments) {
        let number = self.identity.number;
        self.log
            .say(format_args!("QP {number:#x}, receive WQE {wqe}: {message}"));
    }

    fn size(&self) -> usize {
        self.prefetched.len() / self.wqe_len
    }

    fn bytes_of(&self, wqe: u16) -> std::ops::Range<usize> {
        let start = usize::from(wqe) % self.size() * self.wqe_len;
        start..start + self.wqe_len
    }

    fn record(&self) -> u16 {
        u32::from_be(self.memory.record.u32(RECEIVE_COUNT).load(Acquire)) as u16
    }

    pub fn reset(&mut self) {
        self.state = ReceiveState::Reset;
        (self.posted, self.consumed) = (0, 0);
        self.has_warned_of_failure = false;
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
                .read(bytes.start, &mut self.prefetched[bytes]);
            self.posted = self.posted.wrapping_add(1);
        }
    }

    /// Takes a batch of frames from the inbox. Returns whether it got anywhere.
    pub(super) fn run(&mut self, port: &mut Port, cq: &mut Cq) -> bool {
        self.prefetch();
        let (mut frames, mut drops) = (0, 0);
        while frames < BATCH && self.inbox.as_ref().is_some_and(|i| !i.is_empty(&port.wire)) {
            // Buffers that were posted before the frame came must not be missed.
            self.prefetch();
            let has_buffer = self.posted != self.consumed;
            // Drops are published before any later frame is, so a buffer ends their batch.
            if !cq.is_dead() && !self.takes_frames(port.wire.config.lossless)
                || has_buffer && drops > 0
            {
                break;
            }
            let Some(tag) = (self.inbox.as_mut()).and_then(|i| i.pop(&port.wire, &mut port.frame))
            else {
                break;
            };
            frames += 1;
            match self.state {
                _ if cq.is_dead() => {}
                ReceiveState::Ready if has_buffer && port.receive_error.strikes() => {
                    self.fail_unprovoked(cq)
                }
                ReceiveState::Ready if has_buffer => self.deliver(&port.frame, tag, &port.keys, cq),
                ReceiveState::Ready | ReceiveState::Init => drops += 1,
                ReceiveState::Reset | ReceiveState::Failed | ReceiveState::Flushing => {}
            }
        }
        if drops > 0 {
            port.wire.count_drops(drops);
        }
        self.flush_if_stopped(cq) || frames > 0
    }

    fn flush_if_stopped(&mut self, cq: &mut Cq) -> bool {
        let start = self.consumed;
        if matches!(self.state, ReceiveState::Failed | ReceiveState::Flushing) {
            while self.consumed != self.posted {
                cq.push(&Cqe::receive_error(
                    self.identity,
                    self.consumed,
                    Syndrome::Flushed,
                ));
                self.consumed = self.consumed.wrapping_add(1);
            }
        }
        self.consumed != start
    }

    fn fail_unprovoked(&mut self, cq: &mut Cq) {
        cq.push(&Cqe::receive_error(
            self.identity,
            self.consumed,
            Syndrome::Protection,
        ));
        self.consumed = self.consumed.wrapping_add(1);
        self.state = ReceiveState::Failed;
        // The program has done no wrong, and cannot know yet that it should stop posting.
        self.has_warned_of_failure = true;
    }

    fn deliver(&mut self, frame: &[u8], tag: u32, keys: &Keys, cq: &mut Cq) {
        let index = self.consumed;
        self.consumed = index.wrapping_add(1);
        let bytes = self.bytes_of(index);
        let live = &mut [0; MAX_WQE_LEN][..self.wqe_len];
        self.memory.ring.read(bytes.start, live);
        let wqe = &self.prefetched[bytes];
        if live != wqe {
            let rule = "the card prefetches descriptors (the posted one is used)";
            self.say(index, format_args!("edited after it was posted; {rule}"));
        }
        cq.push(&match scatter(wqe, frame, keys, self.pd) {
            Ok(true) => Cqe::received(self.identity, index, frame, tag),
            // The sender's doing, not the program's: the queue carries on.
            Ok(false) => Cqe::receive_error(self.identity, index, Syndrome::Length),
            Err(fault) => {
                self.say(index, format_args!("{fault}"));
                self.state = ReceiveState::Failed;
                Cqe::receive_error(self.identity, index, fault.syndrome)
            }
        });
    }
}

/// Writes as much of the frame as the list takes, and returns whether that is all of it.
fn scatter(wqe: &[u8], mut frame: &[u8], keys: &Keys, pd: u32) -> Result<bool, Fault> {
    for pointer in wqe.as_chunks().0.iter().map(Pointer::decode) {
        if frame.is_empty() || pointer.key == END_OF_LIST {
            break;
        }
        let (memory, offset) = keys.resolve(pd, pointer, true).map_err(Fault::protection)?;
        let (piece, rest) = frame.split_at(frame.len().min(pointer.len as usize));
        memory.write(offset, piece);
        frame = rest;
    }
    Ok(frame.is_empty())
}
