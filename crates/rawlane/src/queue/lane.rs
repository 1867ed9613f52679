//! A receiver's subscriptions, and what became of their packets.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{Error, Result};

/// One of a receiver's subscriptions, with its own queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Lane {
    /// In the receiver's list, where it may be another's later.
    pub(crate) place: u32,
    serial: u64,
}

/// What a back end keeps for each of a receiver's lanes.
pub(crate) struct LaneTable<T> {
    places: Vec<Option<(Lane, T)>>,
    next_in_turn: usize,
}

impl<T> LaneTable<T> {
    pub(crate) fn new() -> Self {
        Self {
            places: Vec::new(),
            next_in_turn: 0,
        }
    }

    /// A new name, for the first place that is free.
    pub(crate) fn vacant(&self) -> Lane {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Lane {
            place: self
                .places
                .iter()
                .take_while(|place| place.is_some())
                .count() as u32,
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
        }
    }

    pub(crate) fn insert(&mut self, lane: Lane, entry: T) {
        let place = lane.place as usize;
        self.places
            .resize_with(self.places().max(place + 1), || None);
        self.places[place] = Some((lane, entry));
    }

    pub(crate) fn remove(&mut self, place: usize) -> Option<(Lane, T)> {
        self.places.get_mut(place)?.take()
    }

    /// The lane's place, and what is there.
    pub(crate) fn find(&mut self, lane: Lane) -> Result<(usize, &mut T)> {
        match self.places.get_mut(lane.place as usize) {
            Some(Some((found, entry))) if *found == lane => Ok((lane.place as usize, entry)),
            _ => Err(Error::invalid(
                "this lane has been left, or is another receiver's",
            )),
        }
    }

    #[inline]
    pub(crate) fn get(&self, place: usize) -> Option<&(Lane, T)> {
        self.places.get(place)?.as_ref()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, place: usize) -> Option<&mut T> {
        self.places.get_mut(place)?.as_mut().map(|(_, entry)| entry)
    }

    /// What is in the first place, if there is no other.
    #[inline]
    pub(crate) fn only(&mut self) -> Option<&mut T> {
        match &mut self.places[..] {
            [Some((_, entry))] => Some(entry),
            _ => None,
        }
    }

    /// How many places there are, free ones included.
    #[inline]
    pub(crate) fn places(&self) -> usize {
        self.places.len()
    }

    /// Each place in turn, round and round.
    #[inline]
    pub(crate) fn next_in_turn(&mut self) -> usize {
        let place = if self.next_in_turn < self.places() {
            self.next_in_turn
        } else {
            0
        };
        self.next_in_turn = place + 1;
        place
    }

    pub(crate) fn lanes(&self) -> Vec<Lane> {
        self.places
            .iter()
            .flatten()
            .map(|&(lane, _)| lane)
            .collect()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.places.iter().flatten().map(|(_, entry)| entry)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.places.iter_mut().flatten().map(|(_, entry)| entry)
    }
}

/// What a receiver of frames or datagrams has done with the packets that it was given.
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
    /// Not an outcome: how many completions a ConnectX gave in compressed form.
    pub compressed: u64,
}
