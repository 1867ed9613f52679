//! Receive queues that lend their frames: one for each flow rule, polled by one thread.

#![allow(unsafe_code)]

mod geometry;
mod ring;
mod routes;

use std::hint;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use geometry::Geometry;
pub(crate) use geometry::LaneOptions;
pub(crate) use ring::BATCH as MAX_BATCH;
use ring::{Batch, ChunkRing, Oddity};
use routes::Routes;

use super::clock::Clock;
use super::completions::OVERRUN;
use super::subscription::Subscription;
use super::{Completions, Status};
use crate::backend::verbs::{Events, InterleavedKey, Rule};
use crate::memory::Filled;
use crate::{Device, Error, Pattern, Result};

/// How long a wait polls before it sleeps.
const SPIN: Duration = Duration::from_micros(50);
const MAX_SPREAD: usize = 64;

/// One of a receiver's subscriptions, with its own queue on the card.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Lane {
    /// In the receiver's list, where it may be another's later.
    pub(crate) place: u32,
    serial: u64,
}

/// What a receiver of frames or datagrams has done with the packets that the card gave it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Given to the caller.
    pub delivered: u64,
    /// Longer than the longest frame allowed.
    pub too_long: u64,
    /// Of a datagram receiver: with a wrong checksum or header, or a fragment.
    pub malformed: u64,
    /// Still waiting when their lane was left or reset.
    pub purged: u64,
    /// Not packets: how often the card stopped a queue.
    pub resets: u64,
}

struct Entry {
    lane: Lane,
    subscription: Option<Arc<Subscription>>,
    ring: ChunkRing,
    key: Option<InterleavedKey>,
    /// Its own, or its name in the shared ones.
    completions: std::result::Result<Completions, u32>,
}

pub(crate) struct Lanes {
    entries: Vec<Option<Entry>>,
    shared: Option<(Completions, Routes)>,
    batch: Batch,
    /// The lane that the batch is of.
    lending: Option<usize>,
    next_to_poll: usize,
    counts: Counts,
    geometry: Geometry,
    options: LaneOptions,
    events: Arc<Events>,
    device: Device,
}

/// A lane's completions, and its name in them if they are shared.
#[inline]
fn completions_of<'a>(
    own: &'a mut std::result::Result<Completions, u32>,
    shared: &'a mut Option<(Completions, Routes)>,
) -> (&'a mut Completions, Option<u32>) {
    match (own, shared) {
        (Ok(own), _) => (own, None),
        (Err(name), shared) => (
            &mut shared.as_mut().expect("shared completions").0,
            Some(*name),
        ),
    }
}

impl Lanes {
    pub(crate) fn new(device: Device, options: LaneOptions) -> Result<Self> {
        let geometry = Geometry::new(&device, &options)?;
        if options.timestamps {
            Clock::now(&device.context)?;
        }
        let events = Events::new(&device.context)?;
        let mut lanes = Self {
            entries: Vec::new(),
            shared: None,
            batch: Batch::new(),
            lending: None,
            next_to_poll: 0,
            counts: Counts::default(),
            geometry,
            options,
            events,
            device,
        };
        lanes.renew_shared()?;
        Ok(lanes)
    }

    /// `count` receivers with one lane each, which share the rule's packets by sender.
    pub(crate) fn spread(
        device: &Device,
        options: &LaneOptions,
        rule: Rule,
        count: usize,
    ) -> Result<Vec<Self>> {
        if !(1..=MAX_SPREAD).contains(&count) || rule.udp.is_none() {
            return Err(Error::invalid(format!(
                "only UDP can be spread, and over 1 to {MAX_SPREAD} receivers"
            )));
        }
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

    fn renew_shared(&mut self) -> Result<()> {
        if self.options.sharing_lanes.is_some() {
            let completions = Completions::new(&self.events, self.geometry.completions)?;
            self.shared = Some((completions, Routes::new()));
        }
        Ok(())
    }

    /// A lane with a full ring and no rule.
    fn build(
        &mut self,
        place: usize,
        is_one_of_many: bool,
        key: Option<InterleavedKey>,
    ) -> Result<Entry> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let mut geometry = self.geometry.clone();
        geometry.queue.is_one_of_many = is_one_of_many;
        let mut key = match (geometry.key_setup, key) {
            (Some(setup), None) => Some(InterleavedKey::new(&self.device.context, setup)?),
            (setup, key) => setup.and(key),
        };
        let mut own = match self.shared {
            Some(_) => Err(0),
            None => Ok(Completions::new(&self.events, geometry.completions)?),
        };
        let (completions, _) = completions_of(&mut own, &mut self.shared);
        let ring = ChunkRing::new(completions, &geometry, place as u32, key.as_mut())?;
        if let Err(name) = &mut own {
            *name = ring.queue.name_in_completions()?;
        }
        Ok(Entry {
            lane: Lane {
                place: place as u32,
                serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            },
            subscription: None,
            ring,
            key,
            completions: own,
        })
    }

    fn insert(&mut self, entry: Entry) {
        let place = entry.lane.place as usize;
        if let (Some((_, routes)), Err(name)) = (&mut self.shared, &entry.completions) {
            routes.set(*name, Some(place));
        }
        self.entries
            .resize_with(self.entries.len().max(place + 1), || None);
        self.entries[place] = Some(entry);
    }

    pub(crate) fn join(&mut self, rule: Rule) -> Result<Lane> {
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

    pub(crate) fn lanes(&self) -> impl Iterator<Item = Lane> {
        self.entries.iter().flatten().map(|entry| entry.lane)
    }

    fn place_of(&self, lane: Lane) -> Result<usize> {
        match self.entries.get(lane.place as usize) {
            Some(Some(entry)) if entry.lane == lane => Ok(lane.place as usize),
            _ => Err(Error::invalid(
                "this lane has been left, or is another receiver's",
            )),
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
        let entry = self.entries[lane.place as usize].take();
        if let (Some((_, routes)), Some(Err(name))) =
            (&mut self.shared, entry.map(|entry| entry.completions))
        {
            routes.set(name, None);
        }
        stopped
    }

    /// Empties the lane's queue, and purges its completions.
    fn stop(&mut self, place: usize) -> Result<()> {
        self.end_batch();
        let Some(entry) = &mut self.entries[place] else {
            return Ok(());
        };
        let (completions, name) = completions_of(&mut entry.completions, &mut self.shared);
        let counts = &mut self.counts;
        let mut purge = || {
            completions.purge(|done| {
                let is_ours = name.is_none_or(|name| done.queue == name);
                counts.purged +=
                    u64::from(is_ours && done.status == Status::Done && !ring::is_filler(done));
                is_ours
            });
        };
        // Before too, because on the verbs path the library would purge them uncounted.
        purge();
        entry.ring.queue.reset()?;
        purge();
        Ok(())
    }

    pub(crate) fn reset(&mut self, lane: Lane) -> Result<()> {
        let place = self.place_of(lane)?;
        self.stop(place)?;
        let Some(entry) = &mut self.entries[place] else {
            return Ok(());
        };
        entry.ring.queue.start()?;
        entry
            .ring
            .fill(completions_of(&mut entry.completions, &mut self.shared).0)
    }

    /// Gives the lanes that `needs_it` picks a new queue and memory. A lane for which that fails
    /// is left.
    fn rebuild(&mut self, needs_it: impl Fn(&Entry) -> bool) -> Result<()> {
        let lanes: Vec<_> = self
            .entries
            .iter()
            .flatten()
            .filter(|entry| needs_it(entry))
            .map(|entry| entry.lane)
            .collect();
        let mut old = Vec::new();
        let mut outcome = Ok(());
        for place in lanes.iter().map(|lane| lane.place as usize) {
            outcome = outcome.and(self.stop(place));
            old.extend(self.entries[place].take());
        }
        outcome?;
        self.renew_shared()?;
        for Entry {
            lane,
            subscription,
            ring,
            key,
            ..
        } in old
        {
            let mut entry = self.build(lane.place as usize, false, key)?;
            (entry.lane, entry.subscription) = (lane, subscription);
            if let Some(subscription) = &mut entry.subscription {
                let alone = Arc::get_mut(subscription).filter(|_| !ring.is_one_of_many());
                alone
                    .ok_or_else(spread_is_fixed)?
                    .move_to(&entry.ring.queue)?;
            }
            self.insert(entry);
        }
        Ok(())
    }

    pub(crate) fn set_pattern(&mut self, pattern: Pattern) -> Result<()> {
        if self
            .entries
            .iter()
            .flatten()
            .any(|entry| entry.ring.is_one_of_many())
        {
            return Err(spread_is_fixed());
        }
        let options = LaneOptions {
            pattern,
            ..self.options.clone()
        };
        self.geometry = Geometry::new(&self.device, &options)?;
        self.options = options;
        self.rebuild(|_| true)
    }

    #[inline]
    fn end_batch(&mut self) {
        self.lending = None;
        self.batch.records.clear();
    }

    /// Ends the last batch, and tells whether there is a new one.
    #[inline]
    pub(crate) fn poll(&mut self) -> Result<bool> {
        self.end_batch();
        if self.shared.is_some() {
            while let Some((completions, routes)) = &mut self.shared
                && let Some(done) = completions.peek()
            {
                let Some(place) = routes.find(done.queue) else {
                    // Of a lane that could not be stopped when it was left.
                    self.counts.purged += u64::from(completions.pop().is_some());
                    continue;
                };
                if self.poll_lane(place)? {
                    return Ok(true);
                }
            }
        } else {
            for _ in 0..self.entries.len() {
                let place = if self.next_to_poll < self.entries.len() {
                    self.next_to_poll
                } else {
                    0
                };
                self.next_to_poll = place + 1;
                if self.poll_lane(place)? {
                    return Ok(true);
                }
            }
        }
        self.look_for_trouble().map(|()| false)
    }

    #[inline]
    fn poll_lane(&mut self, place: usize) -> Result<bool> {
        while let Some(entry) = &mut self.entries[place] {
            let (completions, name) = completions_of(&mut entry.completions, &mut self.shared);
            match entry.ring.poll(completions, name, &mut self.batch)? {
                None => break,
                Some((Oddity::Filler, _)) => {}
                Some((Oddity::TooLong, _)) => self.counts.too_long += 1,
                Some((Oddity::Stopped, done)) => {
                    let lane = entry.lane;
                    // A removed card and a dead completion queue stop a queue too.
                    self.device.context.read_events();
                    self.look_for_trouble()?;
                    self.counts.resets += 1;
                    self.reset(lane)?;
                    return Err(Error::reset("receive", &done.cause()));
                }
            }
        }
        if self.batch.records.is_empty() {
            return Ok(false);
        }
        self.lending = Some(place);
        self.counts.delivered += self.batch.records.len() as u64;
        if self.options.timestamps {
            let clock = Clock::now(&self.device.context)?;
            for record in &mut self.batch.records {
                record.time = clock.nanoseconds(record.time);
            }
        }
        Ok(true)
    }

    fn look_for_trouble(&mut self) -> Result<()> {
        self.events.glance();
        self.device.context.check_present()?;
        let is_shared_dead = self
            .shared
            .as_ref()
            .is_some_and(|(shared, _)| shared.has_overrun());
        let is_dead = |entry: &Entry| {
            entry
                .completions
                .as_ref()
                .map_or(is_shared_dead, Completions::has_overrun)
        };
        if is_shared_dead || self.entries.iter().flatten().any(is_dead) {
            self.counts.resets += 1;
            self.rebuild(is_dead)?;
            return Err(Error::reset("receive", OVERRUN));
        }
        Ok(())
    }

    /// Polls until there is a batch, sleeping when there has been none for a while.
    #[inline]
    pub(crate) fn poll_until(
        &mut self,
        start: &mut Option<Instant>,
        timeout: Duration,
    ) -> Result<bool> {
        while !self.poll()? {
            let waited = match timeout {
                Duration::ZERO => timeout,
                _ => start.get_or_insert_with(Instant::now).elapsed(),
            };
            if waited >= timeout {
                return Ok(false);
            } else if waited < SPIN {
                hint::spin_loop();
            } else {
                self.wait(timeout - waited)?;
            }
        }
        Ok(true)
    }

    /// Asks for an event at the next frame. `false` if there is something to poll for already.
    fn arm_all(&mut self) -> Result<bool> {
        let own = self
            .entries
            .iter_mut()
            .flatten()
            .flat_map(|entry| &mut entry.completions);
        let mut is_idle = self.device.context.check_present().is_ok();
        for completions in own.chain(self.shared.iter_mut().map(|(shared, _)| shared)) {
            is_idle &= completions.arm()?;
        }
        Ok(is_idle)
    }

    /// As `arm_all`, for a caller who sleeps on our descriptor and so has not read its events.
    pub(crate) fn arm(&mut self) -> Result<bool> {
        self.events.wait(Duration::ZERO);
        self.arm_all()
    }

    pub(crate) fn wait(&mut self, timeout: Duration) -> Result<()> {
        if self.arm_all()? {
            self.events.wait(timeout);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn batch_len(&self) -> usize {
        self.batch.records.len()
    }

    /// The frames of the last poll.
    #[inline]
    pub(crate) fn batch(&self) -> Option<(Lane, Filled<'_>)> {
        let entry = self.entries[self.lending?].as_ref()?;
        // SAFETY: `lending` names the ring that was last polled, and every reset clears it.
        Some((entry.lane, unsafe { entry.ring.lend(&self.batch) }))
    }

    #[inline]
    pub(crate) fn counts(&self) -> Counts {
        self.counts
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }
}

fn spread_is_fixed() -> Error {
    Error::device("a lane over which packets are spread cannot be rebuilt alone; spread them anew")
}

impl AsFd for Lanes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}
