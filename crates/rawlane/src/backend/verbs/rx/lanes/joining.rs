//! Making lanes, and ending them.

use std::sync::Arc;

use super::CardLanes;
use super::lane::{Entry, Outlet};
use super::ring::ChunkRing;
use crate::backend::verbs::completions::Completions;
use crate::backend::verbs::objects::InterleavedKey;
use crate::backend::verbs::rx::subscription::Subscription;
use crate::error::{Error, Result};
use crate::queue::{Lane, Lanes, Rule};

impl CardLanes {
    /// Gives each receiver a lane, and shares the rule's packets between those by sender.
    pub(crate) fn spread(all: &mut [Self], rule: Rule) -> Result<()> {
        let entries = all.iter_mut().map(|lanes| lanes.build(0, true, None));
        let entries = entries.collect::<Result<Vec<_>>>()?;
        let queues: Vec<_> = entries.iter().map(|entry| &entry.ring.queue).collect();
        let subscription = Arc::new(Subscription::new(&all[0].card, rule, &queues)?);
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
        key: Option<InterleavedKey>,
    ) -> Result<Entry> {
        let mut geometry = self.geometry.clone();
        geometry.queue.is_one_of_many = is_one_of_many;
        if is_one_of_many {
            // Its queue cannot be replaced, as a reset with compression asks.
            geometry.completions.compression = None;
        }
        let mut key = match (geometry.key_setup, key) {
            (Some(setup), None) => Some(InterleavedKey::new(&self.card.context, setup)?),
            (setup, key) => setup.and(key),
        };
        let mut outlet = match self.shared {
            Some(_) => Outlet::Shared { name: 0 },
            None => Outlet::Own(Completions::new(&self.events, geometry.completions)?),
        };
        let (completions, _) = outlet.open(&mut self.shared);
        let ring = ChunkRing::new(completions, &geometry, place as u32, key.as_mut())?;
        key.iter_mut().for_each(InterleavedKey::close_queue);
        if let Outlet::Shared { name } = &mut outlet {
            *name = ring.queue.name_in_completions()?;
        }
        Ok(Entry {
            subscription: None,
            ring,
            key,
            outlet,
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
        if let (Some(shared), Outlet::Shared { name }) = (&mut self.shared, &entry.outlet) {
            shared.routes.set(*name, place);
        }
    }

    /// Makes a lane that is vacant, and steers the rule's frames to it.
    pub(super) fn subscribe(&mut self, lane: Lane, rule: Rule) -> Result<()> {
        let place = lane.place as usize;
        if self.options.sharing_lanes.is_some_and(|most| place >= most) {
            return Err(Error::invalid(format!(
                "the shared completions have room for {place} lanes; leave one, or share among more"
            )));
        }
        let mut entry = self.build(place, false, None)?;
        let subscription = Subscription::new(&self.card, rule, &[&entry.ring.queue]);
        let subscribed = subscription.map(|it| entry.subscription = Some(Arc::new(it)));
        self.insert(lane, entry);
        // A rule that was then given up may have let frames in for a moment.
        subscribed.or_else(|error| self.leave(lane).and(Err(error)))
    }
}
