//! What waits in a live stream, and how the clock ends each wait.

use std::time::Duration;

use super::{Placer, WhenFull};
use crate::error::Result;
use crate::place::jump::LONGEST_SILENCE;
use crate::place::order::Frontier;
use crate::place::packet::{Envelope, Flow, RESENT};
use crate::place::state::State;

impl Placer {
    #[inline]
    pub(crate) fn is_prompt(&self) -> bool {
        self.context.settings.is_prompt
    }

    #[inline]
    pub(crate) fn is_running(&self) -> bool {
        matches!(self.state, State::Running(_))
    }

    #[inline]
    pub(crate) fn is_feed(&self) -> bool {
        self.context.settings.layout.counts_messages()
    }

    /// Whether the first packets wait only for earlier ones. Those may come on any leg.
    #[inline]
    pub(crate) fn is_settling(&self) -> bool {
        let is_open = match &self.state {
            State::Running(stream) => stream.order.is_settling(),
            State::Starting(start) => self.is_prompt() && start.is_settling(&self.context.settings),
            _ => false,
        };
        is_open && self.context.legs.have_all_spoken()
    }

    /// Begins with the packets so far: at once if the stream is prompt, and else with a full block.
    #[cold]
    pub(crate) fn settle(&mut self, when_full: WhenFull) -> Result<()> {
        self.state.try_start(Flow::Due, &mut self.context)?;
        if self.catch_up(when_full)? > 0
            && !self.has_backlog()
            && let State::Running(stream) = &mut self.state
        {
            stream
                .order
                .settle(self.context.settings.is_prompt, &mut self.context.ledger);
            self.end_batch();
        }
        Ok(())
    }

    /// `None` unless packets wait for later ones to show what they are. Else a number that stays
    /// the same while the count stands still.
    #[inline]
    pub(crate) fn undecided(&self) -> Option<u64> {
        match &self.state {
            State::Running(stream) => {
                let is_open =
                    !stream.is_calm() || stream.has_waiting() || self.context.waiting.legs != 0;
                is_open.then(|| stream.order.progress().1)
            }
            State::Surveying(survey, _) => survey.has_data().then_some(u64::MAX),
            State::Starting(start) => start.has_packets().then_some(u64::MAX),
            State::Failed => None,
        }
    }

    /// Whether the last packets that are wanted wait for later ones, which may never be sent.
    #[inline]
    pub(crate) fn holds_all_wanted(&self) -> bool {
        (self.context.settings.limit).is_some_and(|limit| match &self.state {
            State::Surveying(survey, _) => survey.has_at_least(limit),
            State::Running(stream) => stream.holds_all_wanted(),
            State::Starting(_) | State::Failed => false,
        })
    }

    /// How far the stream has come, if packets or a heartbeat wait behind a hole.
    #[inline]
    pub(crate) fn frontier(&self) -> Option<Frontier> {
        let State::Running(stream) = &self.state else {
            return None;
        };
        let may_be_a_step = (self.context.trial.as_ref()).is_some_and(|trial| trial.may_yet_step);
        (stream.order.frontier(self.context.counts_begun)).filter(|_| !may_be_a_step)
    }

    /// Where a feed's outage ends, while the packets after it are held.
    pub(crate) fn held_outage(&self) -> Option<u64> {
        match &self.state {
            State::Running(stream) => stream.outage_end(),
            _ => None,
        }
    }

    /// The frontier at the `end` of that outage, once the feed has gone on there.
    pub(crate) fn frontier_at(&self, end: u64) -> Option<Frontier> {
        let frontier = self.frontier().filter(|frontier| frontier.end >= end)?;
        Some(Frontier { end, ..frontier })
    }

    /// As far as every source has come on every leg, so that only the network can still bring a
    /// packet from before it. `None` if the user has said how far out of order packets come.
    pub(crate) fn common_frontier(&mut self) -> Option<Frontier> {
        let frontier = (self.frontier()).filter(|_| self.context.settings.window.is_none())?;
        let State::Running(stream) = &mut self.state else {
            return None;
        };
        let end = stream.common_end(self.last_time)?;
        Some(Frontier { end, ..frontier })
    }

    /// How long a hole before that frontier waits at least. Heaps often come from several senders
    /// that nothing tells apart, and one of those may be silent.
    pub(crate) fn least_wait(&self) -> Duration {
        let has_heaps = matches!(&self.state, State::Running(stream)
            if stream.reader.heaps.is_some() && stream.reader.grid.parts > 1);
        Duration::from_nanos(LONGEST_SILENCE * u64::from(has_heaps))
    }

    /// How many packets have been placed below the highest key.
    #[inline]
    pub(crate) fn reordered(&self) -> u64 {
        self.context.ledger.reordered()
    }

    /// Whether nothing before this frontier waits any longer.
    pub(crate) fn is_past(&self, frontier: Frontier) -> bool {
        frontier.count != self.context.counts_begun
            || !matches!(&self.state, State::Running(stream) if stream.order.next() < frontier.end)
    }

    /// Gives up the holes that were there at this frontier.
    #[cold]
    pub(crate) fn give_up(&mut self, frontier: Frontier) {
        if let State::Running(stream) = &mut self.state
            && frontier.count == self.context.counts_begun
        {
            stream.give_up(frontier, &mut self.context);
            self.end_batch();
        }
    }

    /// Takes a datagram that the user has fetched. It may fill a hole, and is no sign of a jump.
    #[cold]
    pub(crate) fn take_resent(&mut self, datagram: &[u8]) {
        let envelope = Envelope {
            time: self.now,
            leg: RESENT,
            has_waited: true,
            judged: u8::MAX,
            ..Envelope::default()
        };
        self.context.legs.resent += 1;
        self.context.backlog.push_back(datagram, &envelope);
    }
}
