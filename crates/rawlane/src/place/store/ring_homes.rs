//! Homes that lie in an output ring, where the blocks' bytes are due.
//!
//! A block has such a home if that part of the ring is free when it is opened. Otherwise it has a
//! private one, and is copied once the readers have made room. A queue is aimed only at the ring,
//! so every packet in a private home has been counted as copied.

use std::sync::Arc;

use super::Store;
use super::plan::{Division, Plan};
use crate::error::Result;
use crate::memory::{Aim, OutputRing, Shape};
use crate::place::settings::{Fill, Settings};
use crate::queue::SlotQueue;

/// Each has its bookkeeping.
const MOST_BUFFERS: usize = 1 << 18;
const MOST_SLOTS: usize = 1 << 28;

#[derive(Debug)]
pub(super) struct RingHomes {
    ring: Arc<OutputRing>,
    /// Row 0's key.
    origin: u64,
    /// The position at which the stream is expected to start, until its count jumps.
    first: Option<u64>,
    /// The rows of the stream that lie before its first packet's.
    rows_before_first: u64,
    /// Descriptors that were posted before there was a count.
    posted: u64,
    /// The depth of queue that the ring is too small for, until that has been said.
    too_deep: Option<usize>,
}

impl RingHomes {
    pub(super) fn new(division: &Division, plan: &Plan) -> Option<Self> {
        let block_len = division.shape.slots_per_buffer as u64;
        Some(Self {
            ring: Arc::clone(division.memory.ring()?),
            origin: 0,
            first: Some(((plan.window + 1) * plan.grid.width()).next_multiple_of(block_len)),
            rows_before_first: 0,
            posted: 0,
            too_deep: Some(plan.queue.depth).filter(|&least| least > division.depth),
        })
    }
}

impl Plan {
    fn row_len(&self) -> usize {
        self.payloads.slot_len * self.grid.width() as usize
    }

    /// The most rows, up to these, of which a buffer of the output ring is a multiple.
    pub(super) fn rows_for_ring(&self, settings: &Settings, most: usize) -> usize {
        let Some(ring) = &settings.backing.ring else {
            return most;
        };
        let divides = |rows: &usize| ring.buffer_len.is_multiple_of(rows * self.row_len());
        (1..=most).rev().find(divides).unwrap_or(most)
    }

    /// How many buffers of this shape the output ring is. None unless blocks go out as they lie.
    pub(super) fn ring_buffers(&self, settings: &Settings, shape: &Shape) -> usize {
        let Some(ring) = &settings.backing.ring else {
            return 0;
        };
        let (grid, payloads) = (self.grid, self.payloads);
        if !payloads.uniform || payloads.fill == Fill::Skip || shape.pattern.piece_count() > 1 {
            return 0;
        }
        let frame = (0..grid.parts).map(|part| grid.usual_len(part, payloads.slot_len));
        let (row_len, len) = (grid.sources * frame.sum::<usize>(), ring.buffer_len);
        let block_size = shape.slots_per_buffer * shape.payload_len;
        let buffers = ring.len() / block_size;
        let why = if !len.is_multiple_of(row_len) || !ring.is_whole_pages() {
            format!(
                "its buffers of {len} bytes are not whole pages and whole rows of {row_len} bytes; \
                 make it with `dada_db -b {}`",
                ring.fitting_buffer_len(row_len)
            )
        } else if row_len != self.row_len() {
            return 0;
        } else if !len.is_multiple_of(block_size) {
            "its buffers are not whole blocks; leave out --block-packets".into()
        } else if buffers > MOST_BUFFERS || buffers * shape.slots_per_buffer > MOST_SLOTS {
            "it would be too many blocks; make it smaller, with a power of two of rows in a buffer"
                .into()
        } else {
            return buffers;
        };
        ring.warn(format!("payloads are copied into the ring, as {why}"));
        0
    }

    /// The deepest queue, up to this one, that leaves the ring's readers room to work.
    pub(super) fn depth_for_ring(&self, ring: &OutputRing, mut depth: usize) -> usize {
        while depth * self.payloads.slot_len > (ring.len() - ring.buffer_len) / 2 {
            depth /= 2;
        }
        depth * usize::from(depth >= self.queue.depth)
    }
}

impl Store {
    fn block_rows(&self) -> u64 {
        self.block_len / self.width as u64
    }

    /// The first packet is not the one with the lowest key.
    pub(in crate::place) fn expect_rows_before_first(&mut self, rows: u64) {
        (self.ring_homes.iter_mut()).for_each(|homes| homes.rows_before_first = rows);
    }

    /// Gives the row of the key at which a count starts, or `goes_on` after an outage. There is a
    /// window's room below it, as the packets before it may come after it.
    ///
    /// Blocks begin at keys that are multiples of their rows. In an output ring, whose transfers
    /// start with a buffer, they are counted from the count's first key instead.
    pub(in crate::place) fn start_count(&mut self, key: u64, goes_on: bool, window: u64) -> u64 {
        let rows = self.block_rows();
        let first_row = (window + 1).next_multiple_of(rows);
        let Some(homes) = &mut self.ring_homes else {
            return first_row + key % rows;
        };
        let ahead = match self.output.block_key {
            Some(block_key) if goes_on => key.wrapping_sub(block_key) % rows,
            Some(_) => 0,
            None => homes.rows_before_first,
        };
        homes.first = homes.first.filter(|_| self.output.block_key.is_none());
        self.output.block_key = Some(key.wrapping_sub(ahead));
        homes.origin = key.wrapping_sub(first_row + ahead);
        first_row + ahead
    }

    /// The ring's buffer for the block that starts at this position, if that is free.
    pub(super) fn home_in_ring(&mut self, position: u64) -> Option<usize> {
        let homes = self.ring_homes.as_ref()?;
        let Aim { row, offset } = homes.ring.aim();
        let slots_ahead = match row {
            None => position.checked_sub(homes.first?)?,
            Some((segment, _)) if segment != self.output.segment_number() => return None,
            Some((_, next_key)) => {
                let key = homes.origin.wrapping_add(position / self.width as u64);
                key.wrapping_sub(next_key).checked_mul(self.width as u64)?
            }
        };
        let ahead = slots_ahead.checked_mul(self.shape.payload_len as u64)?;
        let claim = (homes.ring).claim(offset.checked_add(ahead)?, self.slots.buffer_size())?;
        Some(self.slots.occupy(claim))
    }

    /// Aims a single source's queue at the homes of the positions that it should get.
    #[inline(never)]
    pub(super) fn aim_at_ring(
        &mut self,
        queue: &mut dyn SlotQueue,
        next: Option<u64>,
    ) -> Result<()> {
        let mut room = self.landing.room(queue, &self.slots)?;
        // A ring is far larger than any cache.
        let Some(homes) = self
            .ring_homes
            .as_mut()
            .filter(|_| queue.suits_cold_slots())
        else {
            return Ok(());
        };
        if let Some(depth) = homes.too_deep.take() {
            let (len, ahead) = (homes.ring.buffer_len, depth * self.shape.payload_len);
            homes.ring.warn(format!(
                "payloads are copied into the ring, as it is too small for the {depth} packets that \
                 the card holds; make it with `dada_db -b {len} -n {}`, or give a smaller --ring",
                1 + (2 * ahead).div_ceil(len)
            ));
        }
        let mut position = match (next, homes.first) {
            (Some(next), _) => next + (self.landing.depth() - room) as u64,
            (None, Some(first)) => first + homes.posted,
            (None, None) => return Ok(()),
        };
        homes.posted += room as u64;
        while room > 0 && self.may_aim() && self.open_in_ring(position) {
            let homes = self.homes(position);
            let Some(lease) = homes.and_then(|homes| self.lend_column(0, homes, room)) else {
                break;
            };
            (room, position) = (room - lease.len(), position + lease.len() as u64);
            queue.post(lease);
        }
        Ok(())
    }

    /// Whether the position's block has its home in the ring. It is opened only if it can have.
    fn open_in_ring(&mut self, position: u64) -> bool {
        if let Some(block) = self.block(position) {
            return self.slots.buffer_of(block.home) < self.slots.ring_buffers();
        }
        let number = (position / self.block_len - self.first_block) as usize;
        let home = self.home_in_ring(position - position % self.block_len);
        home.map(|home| self.open_block_in(number, home)).is_some()
    }
}
