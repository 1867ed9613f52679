//! Making lanes, and ending them.

use std::sync::Arc;

use super::Lanes;
use super::lane::{Entry, Outlet};
use super::ring::ChunkRing;
use crate::backend::verbs::card::Card;
use crate::backend::verbs::completions::Completions;
use crate::backend::verbs::objects::InterleavedKey;
use crate::backend::verbs::rx::subscription::Subscription;
use crate::error::{Error, Result};
use crate::queue::{Lane, LaneOptions, Rule, check_spread};

impl Lanes {
    /// `count` receivers with one lane each, which share the rule's packets by sender.
    pub(crate) fn spread(
        device: &Card,
        options: &LaneOptions,
        rule: Rule,
        count: usize,
    ) -> Result<Vec<Self>> {
        check_spread(&rule, count)?;
        let new = |_| {
            let mut lanes = Self::new(device.clone(), options.clone())?;
            let entry = lanes.build(0, true, None)?;
            Ok((lanes, entry))
        };
        let all = (0..count).map(new).collect::<Result<Vec<_>>>()?;
        let queues: Vec<_> = all.iter().map(|(_, entry)| &entry.ring.queue).collect();
        let subscription = Arc::new(Subscription::new(device, rule, &queues)?);
        let finish = |(mut lanes, mut entry): (Self, Entry)| {
            entry.subscription = Some(Arc::clone(&subscription));
            lanes.insert(entry);
            lanes
        };
        Ok(all.into_iter().map(finish).collect())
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
            (Some(setup), None) => Some(InterleavedKey::new(&self.device.context, setup)?),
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
            lane: Lane::new(place),
            subscription: None,
            ring,
            key,
            outlet,
        })
    }

    pub(super) fn insert(&mut self, entry: Entry) {
        let place = entry.lane.place as usize;
        self.route(&entry, Some(place));
        self.entries
            .resize_with(self.entries.len().max(place + 1), || None);
        self.entries[place] = Some(entry);
    }

    /// No route may outlive its lane, as a poll would never get past a completion that takes it.
    pub(super) fn remove(&mut self, place: usize) -> Option<Entry> {
        let entry = self.entries[place].take()?;
        self.route(&entry, None);
        Some(entry)
    }

    fn route(&mut self, entry: &Entry, place: Option<usize>) {
        if let (Some(shared), Outlet::Shared { name }) = (&mut self.shared, &entry.outlet) {
            shared.routes.set(*name, place);
        }
    }

    pub(crate) fn join(&mut self, rule: Rule) -> Result<Lane> {
        self.device.context.ensure_present()?;
        let place = self
            .entries
            .iter()
            .position(Option::is_none)
            .unwrap_or(self.entries.len());
        if self.options.sharing_lanes.is_some_and(|most| place >= most) {
            return Err(Error::invalid(format!(
                "the shared completions have room for {place} lanes; leave one, or share among more"
            )));
        }
        let mut entry = self.build(place, false, None)?;
        let subscription = Subscription::new(&self.device, rule, &[&entry.ring.queue]);
        let lane = entry.lane;
        match subscription {
            Ok(subscription) => {
                entry.subscription = Some(Arc::new(subscription));
                self.insert(entry);
                Ok(lane)
            }
            Err(error) => {
                // Its rule may have let frames in for a moment.
                self.insert(entry);
                self.leave(lane).and(Err(error))
            }
        }
    }

    /// Takes no more frames on the lane. Those that have come are still delivered.
    pub(crate) fn unsubscribe(&mut self, lane: Lane) -> Result<()> {
        let place = self.place_of(lane)?;
        self.entries[place]
            .iter_mut()
            .for_each(|entry| entry.subscription = None);
        Ok(())
    }

    pub(crate) fn leave(&mut self, lane: Lane) -> Result<()> {
        self.unsubscribe(lane)?;
        let stopped = self.stop(lane.place as usize);
        self.remove(lane.place as usize);
        stopped.or_else(|error| self.device.context.ensure_present().and(Err(error)))
    }
}
