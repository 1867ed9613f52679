//! Making lanes, and ending them.

use std::sync::Arc;

use super::CardLanes;
use super::lane::{CqUse, Entry};
use super::ring::ChunkRing;
use crate::backend::verbs::completions::Completions;
use crate::backend::verbs::objects::InterleavedMkey;
use crate::backend::verbs::rx::subscription::Subscription;
use crate::error::{Error, Result};
use crate::queue::{Lane, Lanes, Rule};

impl CardLanes {
    /// Gives each receiver a lane, and shares the rule's packets between those by sender.
    pub(crate) fn spread(all: &mut [Self], rule: Rule) -> Result<()> {
        let entries = all.iter_mut().map(|lanes| lanes.build(0, true, None));
        let entries = entries.collect::<Result<Vec<_>>>()?;
        let queues: Vec<_> = entries.iter().map(|entry| &entry.ring.queue).collect();
        let subscription = Arc::new(Subscription::new(&all[0].card, &[rule], &queues)?);
        for (lanes, mut entry) in all.iter_mut().zip(entries) {
            entry.subscription = Some(Arc::clone(&subscription));
            lanes.insert(lanes.table.vacant(), entry);
        }
        Ok(())
    }

    /// A lane with a full ring and no rule.
    pub(super) fn build(
        &mut self,
        place: usize,
        is_one_of_many: bool,
        mkey: Option<InterleavedMkey>,
    ) -> Result<Entry> {
        let mut geometry = self.geometry.clone();
        geometry.queue.is_one_of_many = is_one_of_many;
        if is_one_of_many {
            // Its queue cannot be replaced, as a reset with compression asks.
            geometry.completions.compression = None;
        }
        let mut mkey = match (geometry.key_setup, mkey) {
            (Some(setup), None) => Some(InterleavedMkey::new(&self.card.context, setup)?),
            (setup, mkey) => setup.and(mkey),
        };
        let mut cq_use = match self.shared {
            Some(_) => CqUse::Shared { name: 0 },
            None => CqUse::Own(Completions::new(&self.events, geometry.completions)?),
        };
        let (completions, _) = cq_use.open(&mut self.shared);
        let ring = ChunkRing::new(completions, &geometry, place as u32, mkey.as_mut())?;
        mkey.iter_mut().for_each(InterleavedMkey::close_queue);
        if let CqUse::Shared { name } = &mut cq_use {
            *name = ring.queue.name_in_completions()?;
        }
        Ok(Entry {
            subscription: None,
            ring,
            mkey,
            cq_use,
        })
    }

    pub(super) fn insert(&mut self, lane: Lane, entry: Entry) {
        self.route(&entry, Some(lane.place as usize));
        self.table.insert(lane, entry);
    }

    /// No route may outlive its lane, as a poll would never get past a completion that takes it.
    pub(super) fn remove(&mut self, place: usize) -> Option<(Lane, Entry)> {
        let (lane, entry) = self.table.remove(place)?;
        self.route(&entry, None);
        Some((lane, entry))
    }

    fn route(&mut self, entry: &Entry, place: Option<usize>) {
        if let (Some(shared), CqUse::Shared { name }) = (&mut self.shared, &entry.cq_use) {
            shared.routes.set(*name, place);
        }
    }

    /// Makes a lane that is vacant, and steers the rules' frames to it.
    pub(super) fn subscribe(&mut self, lane: Lane, rules: &[Rule]) -> Result<()> {
        let place = lane.place as usize;
        if self.options.sharing_lanes.is_some_and(|most| place >= most) {
            return Err(Error::invalid(format!(
                "the shared completions have room for {place} lanes; leave one, or share among more"
            )));
        }
        let mut entry = self.build(place, false, None)?;
        let subscription = Subscription::new(&self.card, rules, &[&entry.ring.queue]);
        let subscribed = subscription.map(|it| entry.subscription = Some(Arc::new(it)));
        self.insert(lane, entry);
        // A rule that was then given up may have let frames in for a moment.
        subscribed.or_else(|error| self.leave(lane).and(Err(error)))
    }
}
