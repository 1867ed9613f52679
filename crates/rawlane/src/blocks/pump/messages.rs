//! A feed's packets, one a call. The one that is due is shown to the user where the card put it, and
//! only then goes to the placer, as any other. Its block is dropped.

use std::hint;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use super::{Phase, Pump, Pumping, SPIN};
use crate::blocks::Block;
use crate::blocks::messages::{Handler, Messages};
use crate::error::Result;
use crate::queue::{Peeked, Source};

impl<S: Source> Pump<S> {
    /// Tells what the source has. A packet is one that has been shown.
    #[inline(always)]
    pub(super) fn show_and_place(&mut self, handle: Handler<'_>) -> Peeked<()> {
        let Some(due) = &self.due else {
            return Peeked::Unknown;
        };
        let datagram = match self.source.peek(due.legs) {
            Peeked::Packet(first) => first.datagram,
            Peeked::Nothing => return Peeked::Nothing,
            Peeked::Unknown => return Peeked::Unknown,
        };
        let Some(count) = due.header.count_in(datagram) else {
            return Peeked::Unknown;
        };
        let (header, payload) = due.split.apply(datagram);
        let messages = Messages {
            first_key: due.first_key,
            segment: due.segment,
            header,
            payload,
        };
        // Last, as it is a call, and nothing else then has to be kept across it.
        if !due.header.has_messages(datagram, count) {
            return Peeked::Unknown;
        }
        // One who catches a panic must not be shown the packet again.
        let handled = catch_unwind(AssertUnwindSafe(|| handle(&messages)));
        self.place_shown(due.first_key);
        handled.unwrap_or_else(|panic| resume_unwind(panic));
        Peeked::Packet(())
    }

    pub(super) fn wait_for_messages(
        &mut self,
        timeout: Duration,
        handle: Handler<'_>,
    ) -> Result<Option<()>> {
        if !self.placer.is_by_packet() {
            self.placer.deliver_by_packet()?;
        }
        let mut called = None;
        loop {
            let first = self.show_due(handle);
            if let Peeked::Packet(()) = first {
                return Ok(Some(()));
            } else if let Some(block) = self.pop_unshown() {
                handle(&Messages::of(&block));
                return Ok(Some(()));
            } else if self.phase == Phase::Finished && !self.placer.has_ready() {
                return self.failure.take().map_or(Ok(None), Err);
            }
            let has_time = match self.quiet_now(first) {
                Some(now) => {
                    hint::spin_loop();
                    now - *called.get_or_insert(now) < timeout
                }
                None => self.work_by_packet(&mut called, timeout),
            };
            if !has_time {
                return Ok(None);
            }
        }
    }

    /// The time, if the source is empty and no turn is needed yet. A turn would take a packet that
    /// came just then the slow way, but only a turn finds a fault of the card, or goes to sleep.
    #[inline]
    fn quiet_now(&self, first: Peeked<()>) -> Option<Instant> {
        let look = (self.last_look).filter(|_| matches!(first, Peeked::Nothing))?;
        let now = Instant::now();
        let is_asked = self.stop.is_stopped() || self.resent.has_any();
        (!is_asked && now - look.now < look.until_due.min(SPIN)).then_some(now)
    }

    /// `false` if the time is up.
    fn work_by_packet(&mut self, called: &mut Option<Instant>, timeout: Duration) -> bool {
        let has_time = self.work(called, Some(timeout));
        let has_time = has_time.map_err(|error| self.fail(error)).unwrap_or(true);
        self.find_due();
        has_time
    }

    #[inline(never)]
    fn place_shown(&mut self, key: u64) {
        self.shown = Some(key);
        while !self.placer.has_ready() && self.phase != Phase::Finished {
            if !self.work_by_packet(&mut None, Duration::ZERO) {
                break;
            }
        }
        // If the card has failed meanwhile, the packet may come again on another leg.
        if self.placer.next_key() == self.shown {
            self.pop_unshown();
        }
    }

    fn pop_unshown(&mut self) -> Option<Block> {
        let block = Block(self.placer.pop()?);
        let was_shown = self.shown.take() == Some(block.first_key());
        self.timer.note_block();
        self.find_due();
        (!was_shown).then_some(block)
    }

    fn find_due(&mut self) {
        let is_open = self.phase == Phase::Running && self.shown.is_none();
        self.due = is_open.then(|| self.placer.due()).flatten();
    }
}
