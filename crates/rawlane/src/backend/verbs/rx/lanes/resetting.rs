//! Starting lanes afresh, because the user asks or because the card has stopped them.

use std::sync::Arc;

use super::geometry::Geometry;
use super::lane::{CqUse, Entry};
use super::{CardLanes, completion_to_frame};
use crate::backend::verbs::completions::{Completions, OVERRUN};
use crate::backend::verbs::objects::InterleavedMkey;
use crate::error::{Error, Result};
use crate::queue::{Completion, Lane, LaneOptions, Status};

impl CardLanes {
    /// Empties the lane's queue, and purges its completions.
    pub(super) fn stop(&mut self, place: usize) -> Result<()> {
        self.lending = None;
        let Some(entry) = self.table.get_mut(place) else {
            return Ok(());
        };
        let (completions, name) = entry.cq_use.open(&mut self.shared);
        let counts = &mut self.counts;
        let mut purge = || {
            completions.purge(|done| {
                let is_ours = name.is_none_or(|name| done.queue == name);
                counts.purged += u64::from(is_ours && is_packet(done));
                is_ours
            });
        };
        // Before too, because on the verbs path the library would purge them uncounted.
        purge();
        entry.ring.queue.reset()?;
        purge();
        Ok(())
    }

    /// A lane for which this fails is left, as it would stay silent.
    pub(super) fn reset_or_leave(&mut self, place: usize) -> Result<()> {
        self.card.context.ensure_present()?;
        let outcome = self.stop(place).and_then(|()| self.restart(place));
        if outcome.is_err() {
            self.remove(place);
        }
        outcome
    }

    fn restart(&mut self, place: usize) -> Result<()> {
        let Some(entry) = self.table.get_mut(place) else {
            return Ok(());
        };
        if let CqUse::Own(completions) = &mut entry.cq_use
            && completions.queue().is_compressed
        {
            // A card holds a block open for a while, and no source says that a reset closes it. Its
            // completions would then be taken for those of new descriptors.
            *completions = Completions::new(&self.events, self.geometry.completions)?;
            entry.ring.renew_queue(completions, place as u32)?;
            let subscription = entry.subscription.as_mut().and_then(Arc::get_mut);
            return subscription.map_or(Ok(()), |rule| rule.move_to(&entry.ring.queue));
        }
        entry.ring.queue.start()?;
        entry.ring.fill(entry.cq_use.open(&mut self.shared).0)
    }

    /// Gives the lanes that `needs_it` picks a new queue and memory. A lane for which that fails
    /// is left, and the others go on.
    fn rebuild(&mut self, needs_it: impl Fn(&Entry) -> bool) -> Result<()> {
        let mut old = Vec::new();
        let mut outcome = Ok(());
        for place in 0..self.table.places() {
            if self
                .table
                .get(place)
                .is_some_and(|(_, entry)| needs_it(entry))
            {
                let stopped = self.stop(place);
                old.extend(self.remove(place).filter(|_| stopped.is_ok()));
                outcome = outcome.and(stopped);
            }
        }
        self.renew_shared()?;
        for (lane, entry) in old {
            outcome = outcome.and(self.replace(lane, entry));
        }
        outcome
    }

    /// Puts a new lane in the place of one that has been stopped and removed.
    fn replace(&mut self, lane: Lane, mut old: Entry) -> Result<()> {
        if old.ring.is_one_of_many() {
            return Err(Error::device(format!(
                "the card stopped a receive queue because {OVERRUN}; packets are spread over it \
                 and others, so it cannot be replaced alone: drop all those receivers, and spread \
                 anew"
            )));
        }
        let mut entry = self.build(lane.place as usize, false, old.mkey.take())?;
        entry.subscription = old.subscription.take();
        if let Some(subscription) = entry.subscription.as_mut().and_then(Arc::get_mut) {
            subscription.move_to(&entry.ring.queue)?;
        }
        self.insert(lane, entry);
        Ok(())
    }

    /// Rebuilds every lane for options with another pattern.
    pub(super) fn rebuild_for(&mut self, options: LaneOptions) -> Result<()> {
        let is_spread = |entry: &Entry| entry.ring.is_one_of_many();
        if self.table.iter().any(is_spread) {
            return Err(Error::invalid(
                "receivers over which packets are spread keep their pattern; spread anew with the \
                 other one",
            ));
        }
        // An overrun has to be told, and the rebuilding would hide it.
        self.card.context.read_events();
        self.look_for_trouble()?;
        let geometry = Geometry::new(&self.card, &options)?;
        // Whatever the card may refuse comes first, so that a refusal leaves the lanes running.
        for entry in self.table.iter_mut() {
            if let (Some(setup), None) = (geometry.key_setup, &entry.mkey) {
                entry.mkey = Some(InterleavedMkey::new(&self.card.context, setup)?);
            }
        }
        (self.geometry, self.options) = (geometry, options);
        self.rebuild(|_| true)
    }

    /// Resets a lane that has had an error completion, and tells the caller.
    #[cold]
    pub(super) fn recover(&mut self, place: usize, cause: &str) -> Error {
        // A removed card and a dead completion queue stop a queue too.
        self.card.context.read_events();
        let reset = self.look_for_trouble().and_then(|()| {
            self.counts.resets += 1;
            self.reset_or_leave(place)
        });
        reset
            .err()
            .unwrap_or_else(|| Error::reset("receive", cause))
    }

    /// Why no completion is waiting, if there is more to it than silence.
    pub(super) fn look_for_trouble(&mut self) -> Result<()> {
        self.events.poll_now_and_then();
        self.card.context.check_present()?;
        let shared = self.shared.as_ref();
        let is_shared_dead = shared.is_some_and(|shared| shared.completions.has_overrun());
        let is_dead = |entry: &Entry| is_shared_dead || entry.cq_use.has_own_overrun();
        if is_shared_dead || self.table.iter().any(is_dead) {
            self.counts.resets += 1;
            self.rebuild(is_dead)?;
            return Err(Error::reset("receive", OVERRUN));
        }
        Ok(())
    }
}

pub(super) fn is_packet(done: &Completion) -> bool {
    done.status == Status::TooLong
        || done.status == Status::Done && !completion_to_frame::is_filler(done)
}
