//! Outages of about a whole turn of a short counter. The key after one is near the count, so only
//! the sender's clock or the silence shows it. The old count may likewise come back near one that was
//! taken for a restart, and was a replay.

use super::Stream;
use super::question::Read;
use crate::place::account::Warning;
use crate::place::context::Context;
use crate::place::jump::Turns;
use crate::place::key::{Jump, Step};
use crate::place::order::{Order, Sequence};
use crate::place::packet::{Envelope, Flow, Packet, PacketId};

/// How many packets confirm it, unless a flush makes do with two.
const QUORUM: usize = 16;
/// A shorter step to where the old count stopped is likelier to be a loss.
const LEAST_REPLAYED_GAP: i64 = 64;

#[derive(Debug)]
pub(super) struct Wrap {
    first: Packet,
    envelope: Envelope,
    /// From the highest key to the first packet's, and whether that ends a replay.
    by: u64,
    ends_replay: bool,
    /// Whether the sender's clock shows it, and whether a later packet has had the old time.
    is_clocked: bool,
    is_disproved: bool,
}

impl Wrap {
    pub(super) fn answer(&self, held: usize, flush: Option<Flow>) -> Option<bool> {
        let is_borne_out = held >= QUORUM || (flush.is_some() && held > 1);
        (self.is_disproved || is_borne_out).then_some(!self.is_disproved)
    }
}

impl Stream {
    /// The sender's clock, where the format has one.
    #[inline]
    pub(super) fn timestamp(&self, header: &[u8]) -> Option<u32> {
        let sessions = self.reader.layout.protocol().sessions.as_ref()?;
        Some(sessions.timestamp.read(header)? as u32)
    }

    /// Whether the count steps to just where it had stopped before its last restart, which began with
    /// the same packet. Without those bytes, an outage that ends there by chance would go uncounted.
    #[inline]
    pub(super) fn resumes_old_count(&self, id: &PacketId) -> bool {
        let (Order::Slots(window), Some((first, left_at))) = (&self.order, self.left_at) else {
            return false;
        };
        let (counter, (session, highest)) = (window.counter(), window.lead());
        (id.session, counter.distance(left_at, id.key)) == (session, 0)
            && counter.distance(highest, id.key) > LEAST_REPLAYED_GAP
            && self.first == Some(first)
    }

    #[cold]
    pub(super) fn suspect_replay(&self, own: &Packet, envelope: &Envelope) -> Option<Wrap> {
        let Step::Ahead(by) =
            (self.order.sequence().counter()).step(self.order.sequence().lead().1, own.id.key)
        else {
            return None;
        };
        // A source or a leg that lags may have yet to restart.
        let lags = self.source_counts.has_yet_to_restart(&own.id, envelope.leg);
        (!lags).then(|| Wrap {
            first: own.clone(),
            envelope: *envelope,
            by,
            ends_replay: true,
            is_clocked: false,
            is_disproved: false,
        })
    }

    /// Whether the packet skips or repeats a key, after time enough for half a turn.
    #[inline]
    pub(super) fn may_have_wrapped(&self, own: &Packet, packet: (&[u8], &Envelope)) -> bool {
        let (Order::Slots(window), Some(period)) = (&self.order, self.period) else {
            return false;
        };
        let highest = window.lead().1;
        let ahead = window.counter().distance(highest, own.id.key);
        (ahead != 1 && (ahead != 0 || window.grid.width() == 1))
            && (self.pace).has_had_time_for(period / 2, highest, packet.1, self.timestamp(packet.0))
    }

    #[cold]
    pub(super) fn suspect_wrap(
        &mut self,
        own: &Packet,
        packet: (&[u8], &Envelope),
        context: &mut Context,
    ) -> Option<Wrap> {
        self.note_timestamp(context);
        let (sequence, period) = (self.order.sequence(), self.reader.keyer.period()?);
        let (counter, highest) = (sequence.counter(), sequence.lead().1);
        (sequence.jump(&own.id) == Jump::Near && own.role.is_data()).then_some(())?;
        let jump = match counter.distance(highest, own.id.key) {
            ahead @ 1.. => Jump::Ahead(ahead as u64),
            behind => Jump::Behind(behind.unsigned_abs()),
        };
        let after = self.after(own, packet, context);
        let Jump::Ahead(by) = (self.pace.judge(jump, (Some(period), highest), &after)).jump else {
            return None;
        };
        (by > period / 2).then(|| Wrap {
            first: own.clone(),
            envelope: *packet.1,
            by,
            ends_replay: false,
            is_clocked: self.is_clock_past(period / 2, packet.0),
            is_disproved: false,
        })
    }

    fn is_clock_past(&self, keys: u64, header: &[u8]) -> bool {
        let (highest, at_once) = (self.order.sequence().lead().1, Envelope::default());
        (self.pace).has_had_time_for(keys, highest, &at_once, self.timestamp(header))
    }

    pub(super) fn note_for_wrap(&self, wrap: &mut Wrap, read: &Read, datagram: &[u8]) -> bool {
        if let Ok(own) = read
            && own.id.session == wrap.first.id.session
        {
            wrap.is_disproved |=
                wrap.ends_replay && !self.is_nearer_to(own.id.key, wrap.first.id.key);
            wrap.is_disproved |= wrap.is_clocked && !self.is_clock_past(wrap.by / 2, datagram);
        }
        read.is_ok()
    }

    /// Tells how many of the held packets are judged.
    pub(super) fn follow_wrap(&mut self, wrap: &Wrap, context: &mut Context) -> usize {
        let jump = match wrap.ends_replay {
            true => Jump::Behind(0),
            false => Jump::Ahead(wrap.by),
        };
        self.follow(&wrap.first, jump, &wrap.envelope, context);
        1
    }

    /// Shows the pace the sender's clock at the highest key, where the format has one.
    #[inline]
    pub(super) fn note_timestamp(&mut self, context: &mut Context) {
        if self.reader.layout.protocol().sessions.is_some()
            && let Order::Slots(window) = &self.order
            && let Some(timestamp) = window.top_header().and_then(|top| self.timestamp(top))
        {
            if self.pace.may_have_leapt(timestamp) {
                return self.look_for_leap(timestamp, context);
            }
            self.pace.note_timestamp(window.lead().1, timestamp);
        }
    }

    /// Warns of a silence that was as long as whole turns. The sender may as well have paused.
    /// The last packet that has been looked at came at this `time`.
    #[inline]
    pub(in crate::place) fn watch_time(&mut self, time: u64, context: &mut Context) {
        if time >= self.next_look {
            self.look_for_silence(time, context);
        }
    }

    #[cold]
    fn look_for_silence(&mut self, time: u64, context: &mut Context) {
        // When a supplied datagram is read says nothing of its sender.
        let period = (self.period).filter(|_| !context.ledger.gaps.lost_time.is_untimed);
        let (Order::Slots(window), Some(period)) = (&self.order, period) else {
            self.next_look = u64::MAX;
            return;
        };
        // Packets that wait have yet to raise the count.
        if self.is_calm() {
            let (has_had_turns, next) = self.pace.note_time(window.lead().1, time, period);
            self.next_look = next;
            if has_had_turns {
                context.ledger.warn(Warning::MayHaveWrapped { period });
            }
        }
    }

    /// After a loss of just whole turns the count goes on as predicted. Those packets have been
    /// placed by now, but not delivered.
    #[cold]
    fn look_for_leap(&mut self, top_timestamp: u32, context: &mut Context) {
        let (Order::Slots(window), Some(period)) = (&self.order, self.reader.keyer.period()) else {
            return (self.pace).note_timestamp(self.order.sequence().lead().1, top_timestamp);
        };
        let (session, highest) = window.lead();
        let id = |key| PacketId {
            session,
            key,
            ..PacketId::default()
        };
        let stamped = |key| Some((key, self.timestamp(window.header(&id(key))?)?));
        let leap = self
            .pace
            .find_leap((highest, top_timestamp), period, stamped);
        let (mut skipped, is_line) = (0, window.grid.width() == 1);
        match leap {
            Some((key, Turns::Exactly(turns))) if is_line => {
                skipped = turns * period;
                if let Some(window) = self.order.window() {
                    if context.settings.max_fill.is_none() && turns == 1 {
                        window.store.output.fill_gaps_of(2 * period);
                    }
                    window.insert_outage(&id(key), skipped, &mut context.ledger);
                }
                self.reader.keyer.skip(skipped);
            }
            Some((_, Turns::Exactly(_) | Turns::About)) => {
                context.ledger.warn(Warning::MayHaveWrapped { period });
            }
            Some((_, Turns::None)) | None => {}
        }
        if leap.is_some() {
            self.pace.forget_clock();
        }
        (self.pace).note_timestamp(highest.wrapping_add(skipped), top_timestamp);
    }
}
