//! Which buffers are free, and which are on their way back.

use super::cache_estimate::CacheEstimate;
use crate::memory::{Shape, Slots};

/// What one packet may need: a home for its block, and one for a heap that it pushes out.
pub(super) const RESERVE: usize = 2;
/// How many retired buffers are asked after while there are free ones.
const OLDEST_RETIRED: usize = 16;

#[derive(Debug)]
pub(super) struct Buffers {
    /// The most recently freed comes last, and goes first, as it is the likeliest to be cached.
    free: Vec<usize>,
    /// Those that the user may still hold part of.
    retired: Vec<usize>,
    /// With more of those, the consumer is behind.
    few: usize,
    /// The first ones are an output ring's. They are never free, and go back to it instead.
    of_ring: usize,
    leaving: Vec<usize>,
    pub cache: CacheEstimate,
}

impl Buffers {
    pub(super) fn new(shape: &Shape, of_ring: usize) -> Self {
        Self {
            free: (of_ring..shape.buffers).rev().collect(),
            retired: Vec::with_capacity(shape.buffers),
            few: ((shape.buffers - of_ring) / 8).max(3),
            of_ring,
            leaving: Vec::with_capacity(of_ring),
            cache: CacheEstimate::new(shape.buffers, shape.slots_per_buffer * shape.payload_len),
        }
    }

    #[inline]
    pub(super) fn has_free(&mut self, buffers: usize, slots: &mut Slots) -> bool {
        if self.free.len() < buffers {
            self.reclaim(self.retired.len(), slots);
        }
        self.free.len() >= buffers
    }

    pub(super) fn is_consumer_behind(&mut self, slots: &mut Slots) -> bool {
        if self.retired.len() > self.few {
            self.reclaim(OLDEST_RETIRED.min(self.retired.len()), slots);
        }
        self.retired.len() > self.few
    }

    /// Frees those of the `oldest` retired buffers that have come back.
    fn reclaim(&mut self, oldest: usize, slots: &mut Slots) {
        let reclaimed = (self.retired).extract_if(..oldest, |&mut buffer| slots.reclaim(buffer));
        self.free.extend(reclaimed);
    }

    /// The likeliest to be cached, or else the first free one `from` that on in memory.
    pub(super) fn take(&mut self, from: Option<usize>, slots: &mut Slots) -> Option<usize> {
        // Blocks mostly come back in order, and a slow consumer may have thousands.
        self.reclaim(OLDEST_RETIRED.min(self.retired.len()), slots);
        self.has_free(1, slots);
        let mut index = self.free.len().checked_sub(1)?;
        if let Some(from) = from {
            let nearest = || (0..=index).min_by_key(|&index| self.free[index].wrapping_sub(from));
            index = (self.free.iter().position(|&free| free == from)).or_else(nearest)?;
        }
        let buffer = self.free.remove(index);
        slots.reset(buffer);
        Some(buffer)
    }

    pub(super) fn retire(&mut self, buffer: usize) {
        match buffer < self.of_ring {
            true => self.leaving.push(buffer),
            false => self.retired.push(buffer),
        }
    }

    /// At once, as bytes that are due there may be waiting.
    #[inline]
    pub(super) fn give_back_to_ring(&mut self, slots: &mut Slots) {
        if !self.leaving.is_empty() {
            self.leaving.retain(|&buffer| !slots.reclaim(buffer));
        }
    }
}
