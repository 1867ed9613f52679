//! Receive queues that lend their frames: one for each flow rule, polled by one thread.

mod completion_to_frame;
mod geometry;
mod joining;
mod lane;
mod polling;
mod resetting;
mod ring;
mod routes;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use geometry::Geometry;
use lane::{CqUse, Entry, SharedCq};
use routes::Routes;

use crate::backend::verbs::card::Card;
use crate::backend::verbs::clock::Clock;
use crate::backend::verbs::completions::Completions;
use crate::backend::verbs::objects::Events;
use crate::error::Result;
use crate::memory::{Filled, Pattern};
use crate::queue::{Counts, Lane, LaneOptions, LaneTable, Lanes, Link, Peeked, Rule};

pub(crate) struct CardLanes {
    table: LaneTable<Entry>,
    shared: Option<SharedCq>,
    /// The lane that the batch is of.
    lending: Option<usize>,
    /// Polls of a lane that had nothing, modulo 256.
    silent_polls: u8,
    counts: Counts,
    geometry: Geometry,
    options: LaneOptions,
    events: Arc<Events>,
    card: Card,
}

impl CardLanes {
    pub(crate) fn new(card: Card, options: LaneOptions) -> Result<Self> {
        card.context.ensure_present()?;
        let geometry = Geometry::new(&card, &options)?;
        if options.timestamps {
            Clock::now(&card.context)?;
        }
        let mut lanes = Self {
            table: LaneTable::new(),
            shared: None,
            lending: None,
            silent_polls: 0,
            counts: Counts::default(),
            geometry,
            options,
            events: Events::new(&card.context)?,
            card,
        };
        lanes.renew_shared()?;
        Ok(lanes)
    }

    /// Whether the card has what [`LaneOptions::is_packed`] needs.
    pub(crate) fn can_pack(card: &Card) -> bool {
        geometry::can_pack(card)
    }

    fn renew_shared(&mut self) -> Result<()> {
        if self.options.sharing_lanes.is_some() {
            let completions = Completions::new(&self.events, self.geometry.completions)?;
            self.shared = Some(SharedCq {
                completions,
                routes: Routes::new(),
            });
        }
        Ok(())
    }
}

impl Lanes for CardLanes {
    fn link(&self) -> &Link {
        &self.card
    }

    fn lanes(&self) -> Vec<Lane> {
        self.table.lanes()
    }

    fn join(&mut self, rules: &[Rule]) -> Result<Lane> {
        self.card.context.ensure_present()?;
        let lane = self.table.vacant();
        self.subscribe(lane, rules).map(|()| lane)
    }

    fn unsubscribe(&mut self, lane: Lane) -> Result<()> {
        self.table.find(lane)?.1.subscription = None;
        Ok(())
    }

    fn leave(&mut self, lane: Lane) -> Result<()> {
        self.unsubscribe(lane)?;
        let stopped = self.stop(lane.place as usize);
        self.remove(lane.place as usize);
        stopped.or_else(|error| self.card.context.ensure_present().and(Err(error)))
    }

    fn reset(&mut self, lane: Lane) -> Result<()> {
        let (place, _) = self.table.find(lane)?;
        self.reset_or_leave(place)
    }

    fn set_pattern(&mut self, pattern: Pattern) -> Result<()> {
        self.rebuild_for(LaneOptions {
            pattern,
            ..self.options.clone()
        })
    }

    #[inline(always)]
    fn poll(&mut self) -> Result<bool> {
        self.lending = None;
        let has_batch = match self.shared {
            Some(_) => self.poll_shared()?,
            None => self.poll_in_turn()?,
        };
        if !has_batch {
            self.look_for_trouble()?;
        }
        Ok(has_batch)
    }

    #[inline(always)]
    fn peek(&mut self) -> Peeked<&[u8]> {
        match self.table.only() {
            Some(Entry {
                ring,
                cq_use: CqUse::Own(completions),
                ..
            }) => ring.peek(completions),
            _ => Peeked::Unknown,
        }
    }

    #[inline]
    fn batch(&self) -> Option<(Lane, Filled<'_>)> {
        let (lane, entry) = self.table.get(self.lending?)?;
        Some((*lane, entry.ring.batch()))
    }

    fn arm(&mut self) -> Result<bool> {
        // A caller who sleeps on our descriptor has not read its events.
        self.events.wait(Duration::ZERO);
        self.arm_all()
    }

    fn wait(&mut self, timeout: Duration) -> Result<()> {
        if self.arm_all()? {
            self.events.wait(timeout);
        }
        Ok(())
    }

    fn spin(&self) -> Duration {
        Duration::from_micros(50)
    }

    #[inline]
    fn counts(&self) -> Counts {
        Counts {
            compressed: self.events.compression.completions(),
            ..self.counts
        }
    }
}

impl AsFd for CardLanes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}
