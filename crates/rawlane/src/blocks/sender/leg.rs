//! One copy of a sender's stream: its queue, the waiting for room in it, and its faults.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{hint, thread};

use super::{CANCEL_POLL, SPIN, SendReport};
use crate::blocks::faults::Dice;
use crate::blocks::local_backpressure::LocalBackpressure;
use crate::error::{Error, Result};
use crate::format::{Control, Place, Slots, Stretch, Writer};
use crate::io::Adapter;
use crate::io::send::{FailedSends, SendStream};
use crate::wire::Framing;

const STALL: Duration = Duration::from_secs(30);
const STALL_AFTER_CANCEL: Duration = Duration::from_secs(1);

/// What the builder has worked out for a leg.
pub(in crate::blocks) struct Link {
    pub device: Adapter,
    /// `None` where the payloads are whole frames.
    pub framing: Option<Framing>,
    /// For messages.
    pub destinations: String,
    pub backpressure: Option<LocalBackpressure>,
    /// The most packets in flight, and to a doorbell.
    pub window: usize,
    pub batch: usize,
    /// How long the card's own pacing holds one packet up.
    pub packet_time: Duration,
    pub dice: Option<Dice>,
    pub cancel: Option<Arc<AtomicBool>>,
}

pub(in crate::blocks) struct Leg {
    pub stream: SendStream,
    pub link: Link,
    /// The next packet is to wait until then, in a queue that keeps time itself.
    pub hold: Option<u64>,
    /// Whether a clock says when packets leave, so that no receiver is waited for.
    pub is_paced: bool,
    /// The rest of this buffer cannot be sent.
    pub is_halted: bool,
    /// A packet that waits for its source's next one, and whether it goes twice.
    delayed: Option<(Stretch, bool)>,
}

impl Leg {
    pub(in crate::blocks) fn new(stream: SendStream, link: Link) -> Self {
        Self {
            stream,
            link,
            hold: None,
            is_paced: false,
            is_halted: false,
            delayed: None,
        }
    }

    /// Whether the kernel sends the packets, which it does only during our calls.
    #[inline]
    pub(super) fn is_in_kernel(&self) -> bool {
        self.stream.is_in_kernel
    }

    /// Posts the packets, or counts them as failed or dropped. Tells how many it dealt with: fewer
    /// if cancelled.
    #[inline]
    pub(super) fn post(
        &mut self,
        writer: &Writer,
        all: &Stretch,
        report: &mut SendReport,
    ) -> usize {
        match self.link.dice {
            None => self.post_as_they_are(writer, all, report),
            Some(_) => self.post_with_faults(writer, all, report),
        }
    }

    #[inline(never)]
    fn post_with_faults(
        &mut self,
        writer: &Writer,
        all: &Stretch,
        report: &mut SendReport,
    ) -> usize {
        for done in 0..all.count {
            let is_cancelled = self.is_cancelled();
            let Some(dice) = self.link.dice.as_mut().filter(|_| !is_cancelled) else {
                return done;
            };
            let (fate, mut packet) = (dice.roll(), writer.rest(all, done));
            packet.count = 1;
            if fate.dropped {
                report.dropped += 1;
            } else if fate.delayed && self.delayed.is_none() {
                self.delayed = Some((packet, fate.repeated));
            } else {
                self.post_faulty(writer, (packet, fate.repeated), report);
                let is_overtaken =
                    |late: &mut (Stretch, _)| late.0.first.source == packet.first.source;
                if let Some(late) = self.delayed.take_if(is_overtaken) {
                    report.reordered += u64::from(self.post_faulty(writer, late, report));
                }
            }
        }
        all.count
    }

    /// Tells whether the packet was dealt with.
    fn post_faulty(
        &mut self,
        writer: &Writer,
        (packet, is_repeated): (Stretch, bool),
        report: &mut SendReport,
    ) -> bool {
        let went = self.post_as_they_are(writer, &packet, report) == 1;
        if is_repeated {
            report.duplicated += self.post_as_they_are(writer, &packet, report) as u64;
        }
        went
    }

    /// Ends a buffer.
    #[inline]
    pub(super) fn close(&mut self, writer: &Writer, report: &mut SendReport) {
        if let Some(last) = self.delayed.take() {
            self.post_faulty(writer, last, report);
        }
        self.stream.close();
    }

    fn post_as_they_are(
        &mut self,
        writer: &Writer,
        all: &Stretch,
        report: &mut SendReport,
    ) -> usize {
        let (to, len) = (writer.address_of(&all.first), all.len);
        let mut rest = *all;
        while !self.is_cancelled() {
            let Some(count) = self.room(rest.count, writer.datagram_len(len), report) else {
                report.failed += rest.count as u64;
                return all.count;
            };
            if count == 0 {
                continue;
            }
            self.stream.post(
                (to, rest.offset..rest.offset + len, count),
                |header| writer.blank(header, len),
                |bytes, stride, start| {
                    let slots = Slots {
                        bytes,
                        stride,
                        start,
                    };
                    writer.stamp(slots, &rest.first, rest.rows);
                },
            );
            report.sent += count as u64;
            report.payload_bytes += (count * len) as u64;
            self.ring_if_full();
            if count == rest.count {
                return all.count;
            }
            rest = writer.rest(&rest, count);
        }
        all.count - rest.count
    }

    /// Posts a packet without data, if the format has this kind. No fault strikes it.
    pub(super) fn post_control(
        &mut self,
        writer: &Writer,
        (kind, place, to): (Control, &Place, usize),
        report: &mut SendReport,
    ) {
        loop {
            match self.room(1, writer.control_len(), report) {
                None => return,
                Some(0) => {}
                Some(_) => break,
            }
        }
        self.stream
            .post_control(to, |slot, start| writer.control(kind, place, slot, start));
        report.control += 1;
        self.ring_if_full();
    }

    #[inline]
    fn ring_if_full(&mut self) {
        if self.stream.account().unrung() == self.link.batch {
            self.stream.ring_doorbell();
        }
    }

    /// How many of `most` packets have to be posted now. If none, it has waited a little. `None` if
    /// the leg is halted.
    #[inline(always)]
    fn room(&mut self, most: usize, datagram_len: usize, report: &mut SendReport) -> Option<usize> {
        if self.is_halted {
            return None;
        }
        let account = self.stream.account();
        let count = (most.min(self.link.batch - account.unrung())).min(self.stream.until_wrap());
        let is_plain = self.link.backpressure.is_none() && self.hold.is_none();
        let room = match account.in_flight() + count <= self.link.window && is_plain {
            true => self.stream.queue().check_ready().map(|()| count),
            false => self.wait_for_room(count, datagram_len, report),
        };
        room.map_err(|error| self.halt(error)).ok()
    }

    #[inline(never)]
    fn wait_for_room(
        &mut self,
        mut count: usize,
        datagram_len: usize,
        report: &mut SendReport,
    ) -> Result<usize> {
        if self.stream.account().in_flight() + count > self.link.window {
            return self.wait_for_progress(report).map(|()| 0);
        }
        if let Some(backpressure) = self.link.backpressure.as_mut().filter(|_| !self.is_paced) {
            count = backpressure.take(count, datagram_len);
            if count == 0 && self.stream.account().in_flight() > 0 {
                self.wait_for_progress(report)?;
            } else if count == 0 && !backpressure.renew(datagram_len) {
                thread::sleep(SPIN);
            }
        }
        self.stream.queue().check_ready()?;
        if let Some(time) = self.hold.take_if(|_| count > 0) {
            self.stream.hold_until(time)?;
        }
        Ok(count)
    }

    #[cold]
    fn halt(&mut self, error: Error) {
        self.is_halted = true;
        self.stream.note(error);
    }

    /// Sends what was posted, and looks for a failure, before the sender waits for something else.
    pub(in crate::blocks) fn pause(&mut self, report: &mut SendReport) {
        self.stream.ring_doorbell();
        self.reap(report);
        if let Err(error) = self.stream.queue().check_ready() {
            self.halt(error);
        }
    }

    #[inline]
    pub(super) fn reap(&mut self, report: &mut SendReport) {
        if let Some(failed) = self.stream.reap() {
            count_failed(report, &failed);
        }
    }

    #[inline]
    pub(super) fn is_cancelled(&self) -> bool {
        let cancel = self.link.cancel.as_deref();
        cancel.is_some_and(|cancel| cancel.load(Ordering::Relaxed))
    }

    /// Waits until the card is done with everything, or all has failed.
    pub(super) fn drain(&mut self, report: &mut SendReport) {
        while self.stream.account().in_flight() > 0 {
            if let Err(error) = self.wait_for_progress(report) {
                return self.stream.note(error);
            }
        }
    }

    /// Waits until some packets in flight are completed. If none is for too long, all fail.
    pub(super) fn wait_for_progress(&mut self, report: &mut SendReport) -> Result<()> {
        self.stream.ring_doorbell();
        let before = self.stream.account().in_flight();
        let mut start = None;
        loop {
            self.reap(report);
            if self.stream.account().in_flight() < before {
                return Ok(());
            }
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            let patience = if self.is_cancelled() {
                STALL_AFTER_CANCEL
            } else {
                STALL
            };
            if waited >= patience + self.link.packet_time {
                let error = Error::device(format!(
                    "the card has sent nothing for {} s, with {before} packets waiting; check the \
                     link of {}, and whether a receiver is pausing it",
                    waited.as_secs(),
                    self.link.device.interface()
                ));
                count_failed(report, &self.stream.abandon(error.clone()));
                return Err(error);
            } else if waited < SPIN {
                hint::spin_loop();
            } else {
                self.stream.sleep(CANCEL_POLL)?;
            }
        }
    }
}

fn count_failed(report: &mut SendReport, failed: &FailedSends) {
    report.sent -= failed.packets;
    report.payload_bytes -= failed.payload_bytes;
    report.failed += failed.packets;
    report.control -= failed.control;
}
