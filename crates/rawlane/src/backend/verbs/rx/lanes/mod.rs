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

use geometry::Geometry;
use lane::{Entry, Shared};
use ring::Batch;
use routes::Routes;

use super::clock::Clock;
use crate::backend::verbs::card::Card;
use crate::backend::verbs::completions::Completions;
use crate::backend::verbs::objects::Events;
use crate::error::Result;
use crate::queue::{Counts, Lane, LaneOptions};

pub(crate) struct Lanes {
    entries: Vec<Option<Entry>>,
    shared: Option<Shared>,
    batch: Batch,
    /// The lane that the batch is of.
    lending: Option<usize>,
    next_to_poll: usize,
    /// Polls of a lane that had nothing, modulo 256.
    silent_polls: u8,
    counts: Counts,
    geometry: Geometry,
    options: LaneOptions,
    events: Arc<Events>,
    device: Card,
}

impl Lanes {
    pub(crate) fn new(device: Card, options: LaneOptions) -> Result<Self> {
        device.context.ensure_present()?;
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
            silent_polls: 0,
            counts: Counts::default(),
            geometry,
            options,
            events,
            device,
        };
        lanes.renew_shared()?;
        Ok(lanes)
    }

    fn renew_shared(&mut self) -> Result<()> {
        if self.options.sharing_lanes.is_some() {
            let completions = Completions::new(&self.events, self.geometry.completions)?;
            self.shared = Some(Shared {
                completions,
                routes: Routes::new(),
            });
        }
        Ok(())
    }

    pub(crate) fn lanes(&self) -> impl Iterator<Item = Lane> {
        self.entries.iter().flatten().map(|entry| entry.lane)
    }

    fn place_of(&self, lane: Lane) -> Result<usize> {
        match self.entries.get(lane.place as usize) {
            Some(Some(entry)) if entry.lane == lane => Ok(lane.place as usize),
            _ => Err(Lane::unknown()),
        }
    }

    #[inline]
    pub(crate) fn counts(&self) -> Counts {
        self.counts
    }

    pub(crate) fn device(&self) -> &Card {
        &self.device
    }
}

impl AsFd for Lanes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}
