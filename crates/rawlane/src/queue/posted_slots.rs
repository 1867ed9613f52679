//! The places that a source has been given to fill, oldest first.

use std::collections::VecDeque;

use crate::memory::Lease;

enum Stretch {
    Slots(Lease),
    /// Places of the source's own.
    Scratch(usize),
}

pub(crate) struct Posted {
    stretches: VecDeque<Stretch>,
    len: usize,
}

impl Posted {
    /// For up to `depth` places.
    pub(crate) fn new(depth: usize) -> Self {
        Self {
            stretches: VecDeque::with_capacity(depth),
            len: 0,
        }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The oldest places, if they are slots.
    #[inline(always)]
    pub(crate) fn front(&self) -> Option<&Lease> {
        match self.stretches.front()? {
            Stretch::Slots(lease) => Some(lease),
            Stretch::Scratch(_) => None,
        }
    }

    pub(crate) fn has_slots(&self) -> bool {
        (self.stretches.iter()).any(|stretch| matches!(stretch, Stretch::Slots(_)))
    }

    /// How many of the oldest places are the source's own.
    #[inline]
    pub(crate) fn scratch_at_front(&self) -> usize {
        match self.stretches.front() {
            Some(&Stretch::Scratch(count)) => count,
            _ => 0,
        }
    }

    /// The slots before the first scratch, of a table with one column.
    #[inline]
    pub(crate) fn slots(&self) -> impl Iterator<Item = usize> {
        let ranges = self.stretches.iter().map_while(|stretch| match stretch {
            Stretch::Slots(lease) => Some(lease.first_slot()..lease.first_slot() + lease.len()),
            Stretch::Scratch(_) => None,
        });
        ranges.flatten()
    }

    #[inline]
    pub(crate) fn push(&mut self, lease: Lease) {
        self.len += lease.len();
        let apart = match self.stretches.back_mut() {
            Some(Stretch::Slots(last)) => last.join(lease),
            _ => Some(lease),
        };
        if let Some(lease) = apart.filter(|lease| lease.len() > 0) {
            self.stretches.push_back(Stretch::Slots(lease));
        }
    }

    #[inline]
    pub(crate) fn push_scratch(&mut self, count: usize) {
        self.len += count;
        match self.stretches.back_mut() {
            Some(Stretch::Scratch(last)) => *last += count,
            _ if count > 0 => self.stretches.push_back(Stretch::Scratch(count)),
            _ => {}
        }
    }

    /// Removes the oldest places, if there are any. They are all of one stretch.
    #[inline(always)]
    pub(crate) fn complete(&mut self, count: usize) -> Option<Lease> {
        let (lease, left) = match self.stretches.front_mut()? {
            Stretch::Slots(lease) => (Some(lease.take_front(count)), lease.len()),
            Stretch::Scratch(left) => {
                *left -= count;
                (None, *left)
            }
        };
        self.len -= count;
        if left == 0 {
            self.stretches.pop_front();
        }
        lease
    }
}
