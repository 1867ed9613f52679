//! The open blocks, and the repair that brings each packet to its own slot.
//!
//! A position's *home* is its slot in its block's buffer. While the device holds that slot, the
//! packet is *parked* at the same index of a second buffer, the block's annex.

mod runs;

use std::collections::VecDeque;
use std::ops::Range;

use super::plan::{BUFFERS_PER_PACKET, Plan, max_lending_buffers};
use super::warmth::Warmth;
use crate::memory::{Lease, Run, Shape, Slot, Slots, View, count_leading};

/// How many retired buffers are asked after while there are free ones.
const OLDEST_RETIRED: usize = 16;

/// Payloads longer than their slot, by slot index. Only a stream joined without fill has any.
pub(crate) type Overlong = Vec<(usize, Box<[u8]>)>;

/// A payload's true length, as a slot notes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Len(pub u32);

impl Len {
    const ENDS_FRAME: u32 = 1 << 31;

    #[inline]
    pub(crate) fn get(self) -> usize {
        (self.0 & !Self::ENDS_FRAME) as usize
    }

    /// Whether it is short at the end of a frame, and so is never padded.
    #[inline]
    pub(crate) fn ends_frame(self) -> bool {
        self.0 & Self::ENDS_FRAME != 0
    }
}

/// Where a position's packet is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Found {
    Home(Slot),
    Parked(Slot),
    /// No packet, and a home that can be filled.
    Hole(Slot),
    /// No packet, and no home that we may write.
    Nowhere,
}

#[derive(Debug, Default)]
struct Extras {
    annex: Option<usize>,
    /// Packets that are in the annex, or may yet have to go there.
    annex_users: usize,
    /// Whether the annex is kept in reserve, which counts as one user.
    is_reserved: bool,
    overlong: Overlong,
}

#[derive(Debug)]
pub(super) struct Store {
    slots: Slots,
    block_len: u64,
    payload_len: usize,
    header_len: usize,
    fill_byte: u8,
    has_times: bool,
    /// Whether rows have several slots. A block that is lent then has an annex in reserve, for a
    /// row that falls due before the device has given all of it back.
    has_wide_rows: bool,
    /// The annex in which the rows being sealed go out.
    detour: Option<usize>,
    max_lending_buffers: usize,
    /// The buffer of each block from `first_block` on. A block gets one when it needs it.
    open: VecDeque<Option<usize>>,
    first_block: u64,
    /// By buffer.
    extras: Box<[Extras]>,
    /// The most recently freed comes first, as it is the likeliest to be cached.
    free: Vec<usize>,
    /// Closed buffers that the device or the user may still hold part of.
    retired: Vec<usize>,
    /// Landed packets whose home was taken: where each is, and its home.
    moves: Vec<(Slot, Slot)>,
    warmth: Warmth,
}

impl Store {
    pub(super) fn new(
        slots: Slots,
        shape: &Shape,
        plan: &Plan,
        depth: usize,
        fill_byte: u8,
    ) -> Self {
        Self {
            slots,
            block_len: shape.slots_per_buffer as u64,
            payload_len: shape.payload_len,
            header_len: shape.header_len,
            fill_byte,
            has_times: shape.has_times,
            has_wide_rows: plan.grid.width() > 1,
            detour: None,
            max_lending_buffers: max_lending_buffers(depth, shape.slots_per_buffer),
            open: VecDeque::with_capacity(4 * shape.buffers),
            first_block: 0,
            extras: (0..shape.buffers).map(|_| Extras::default()).collect(),
            free: (0..shape.buffers).rev().collect(),
            retired: Vec::with_capacity(shape.buffers),
            moves: Vec::with_capacity(depth),
            warmth: Warmth::new(shape.buffers, shape.slots_per_buffer * shape.payload_len),
        }
    }

    pub(super) fn slots(&self) -> &Slots {
        &self.slots
    }

    /// Whether the consumer is so far behind that new blocks are in no cache.
    #[inline]
    pub(super) fn is_cold(&self) -> bool {
        self.warmth.is_latest_cold()
    }

    #[inline]
    pub(super) fn slot_size(&self) -> usize {
        self.header_len + self.payload_len
    }

    /// The first position of the next block.
    #[inline]
    pub(super) fn block_end(&self, position: u64) -> u64 {
        position - position % self.block_len + self.block_len
    }

    /// The position's index in `open` and in its block. Its block is not closed.
    #[inline]
    fn locate(&self, position: u64) -> (usize, usize) {
        let block = position / self.block_len - self.first_block;
        (block as usize, (position % self.block_len) as usize)
    }

    #[inline]
    pub(super) fn home(&self, position: u64) -> Option<Slot> {
        let (block, index) = self.locate(position);
        let buffer = (*self.open.get(block)?)?;
        Some(Slot { buffer, index })
    }

    #[inline]
    fn open_home(&mut self, position: u64) -> Option<Slot> {
        self.home(position).or_else(|| self.open_block(position))
    }

    fn open_block(&mut self, position: u64) -> Option<Slot> {
        let (block, index) = self.locate(position);
        if block >= self.open.len() {
            self.open.resize(block + 1, None);
        }
        // Blocks mostly come back in order, and a slow consumer may have thousands.
        self.reclaim(OLDEST_RETIRED.min(self.retired.len()));
        self.has_free(1);
        let buffer = self.free.pop()?;
        self.open[block] = Some(buffer);
        self.warmth.note_opened(buffer);
        Some(Slot { buffer, index })
    }

    /// A packet whose move is pending counts as being at home.
    #[inline]
    pub(super) fn find(&self, position: u64) -> Found {
        let Some(home) = self.home(position) else {
            return Found::Nowhere;
        };
        if self.slots.len(home).is_some() {
            Found::Home(home)
        } else if let Some(parked) = self.parked(home) {
            Found::Parked(parked)
        } else if let Some(buffer) = self.detour {
            Found::Hole(Slot { buffer, ..home })
        } else if self.slots.is_ours(home) {
            Found::Hole(home)
        } else {
            Found::Nowhere
        }
    }

    #[inline]
    fn packet(&self, position: u64) -> Option<Slot> {
        match self.find(position) {
            Found::Home(slot) | Found::Parked(slot) => Some(slot),
            Found::Hole(_) | Found::Nowhere => None,
        }
    }

    /// The length of the position's payload, if it has one.
    #[inline]
    pub(super) fn len(&self, position: u64) -> Option<Len> {
        self.slots.len(self.packet(position)?).map(Len)
    }

    /// When the position's packet came, or 0.
    #[inline]
    pub(super) fn time(&self, position: u64) -> u64 {
        let slot = self.has_times.then(|| self.packet(position)).flatten();
        slot.map_or(0, |slot| self.slots.time(slot))
    }

    #[inline]
    pub(super) fn stamp(&mut self, position: u64, time: u64) {
        if let Some(slot) = self.has_times.then(|| self.packet(position)).flatten() {
            self.slots.stamp(slot.run(1), time);
        }
    }

    /// Whether the position has a packet, and its payload starts otherwise than this one.
    pub(super) fn differs(&mut self, position: u64, payload: &[u8]) -> bool {
        self.repair();
        let slot = self
            .packet(position)
            .filter(|&slot| self.slots.is_ours(slot));
        slot.is_some_and(|slot| {
            let len = self.slots.len(slot).map_or(0, |len| Len(len).get());
            let mut rest = &payload[..len.min(payload.len())];
            self.slots.pieces(slot).any(|piece| {
                let (front, after) = rest.split_at(piece.len().min(rest.len()));
                rest = after;
                !piece.starts_with(front)
            })
        })
    }

    #[inline]
    fn parked(&self, home: Slot) -> Option<Slot> {
        let buffer = self.extras[home.buffer].annex?;
        let slot = Slot { buffer, ..home };
        (self.slots.is_ours(slot) && self.slots.len(slot).is_some()).then_some(slot)
    }

    /// How many positions from `position` on, within its block and before `end`, are at home.
    pub(super) fn count_at_home(&self, position: u64, end: u64) -> u64 {
        let Some(home) = self.home(position) else {
            return 0;
        };
        let len = end.min(self.block_end(position)) - position;
        count_leading(self.slots.present(home.run(len as usize)), true) as u64
    }

    /// The first position from `position` on, before `end`, that has no packet; else `end`.
    pub(super) fn first_absent(&self, mut position: u64, end: u64) -> u64 {
        while position < end && self.len(position).is_some() {
            position += self.count_at_home(position, end).max(1);
        }
        position.min(end)
    }

    /// The first position from `position` on, before `end`, that has a packet.
    pub(super) fn first_present(&self, mut position: u64, end: u64) -> Option<u64> {
        while position < end {
            if self.home(position).is_none() {
                position = self.block_end(position);
            } else if self.len(position).is_none() {
                position += 1;
            } else {
                return Some(position);
            }
        }
        None
    }

    /// Whether the next packet is sure to find room.
    #[inline]
    pub(super) fn has_room(&mut self) -> bool {
        self.has_free(BUFFERS_PER_PACKET)
    }

    /// Whether so many more positions are.
    pub(super) fn has_room_for(&mut self, packets: usize) -> bool {
        self.has_free(packets.div_ceil(self.block_len as usize) + 1)
    }

    #[inline]
    fn has_free(&mut self, buffers: usize) -> bool {
        if self.free.len() < buffers {
            self.reclaim(self.retired.len());
        }
        self.free.len() >= buffers
    }

    /// Frees those of the `oldest` retired buffers that have come back.
    fn reclaim(&mut self, oldest: usize) {
        let reclaimed = self
            .retired
            .extract_if(..oldest, |&mut buffer| self.slots.reclaim(buffer));
        self.free.extend(reclaimed);
    }

    /// Lends the homes of up to `most` positions, unless buffers are short.
    pub(super) fn lend(&mut self, position: u64, most: u64) -> Option<Lease> {
        let home = self.home(position);
        let is_lending = home.is_some_and(|home| self.slots.is_lending(home.buffer));
        let needed = usize::from(home.is_none()) + usize::from(self.has_wide_rows);
        let may_lend = is_lending
            || (self.slots.lending_buffers() < self.max_lending_buffers
                && (needed == 0 || self.has_free(BUFFERS_PER_PACKET + needed)));
        if !may_lend {
            return None;
        }
        let home = home.or_else(|| self.open_block(position))?;
        if self.has_wide_rows && !is_lending {
            self.enter_annex(home)?;
            self.extras[home.buffer].is_reserved = true;
        }
        let len = most.min(self.block_len - home.index as u64);
        Some(self.slots.lend(home.run(len as usize)))
    }

    #[inline]
    pub(super) fn take_back(&mut self, lease: Lease) -> Run {
        self.slots.take_back(lease)
    }

    /// Keeps landed packets where they are, which is at home.
    #[inline]
    pub(super) fn keep(&mut self, run: Run, time: u64) {
        self.mark_full(run, time);
        self.release(run);
    }

    /// Notes that the slots have full payloads.
    #[inline(always)]
    pub(super) fn mark_full(&mut self, run: Run, time: u64) {
        self.slots.mark(run, Some(self.payload_len as u32));
        if self.has_times {
            self.slots.stamp(run, time);
        }
    }

    #[inline(always)]
    fn release(&mut self, run: Run) {
        self.slots.release(run);
        let buffer = run.first.buffer;
        if self.has_wide_rows
            && !self.slots.is_lending(buffer)
            && std::mem::take(&mut self.extras[buffer].is_reserved)
        {
            self.leave_annex(buffer, 1);
        }
    }

    /// Frees a landed slot of its packet, and brings home the one that was waiting for it.
    #[inline]
    pub(super) fn vacate(&mut self, slot: Slot) {
        self.release(slot.run(1));
        if let Some(parked) = self.parked(slot) {
            self.relocate(parked, slot, parked);
            self.leave_annex(slot.buffer, 1);
        }
    }

    /// Copies a packet, and moves its mark from the slot `marked`.
    fn relocate(&mut self, from: Slot, to: Slot, marked: Slot) {
        self.slots.copy(from, to);
        let len = self.slots.len(marked);
        self.slots.mark(marked.run(1), None);
        self.slots.mark(to.run(1), len);
        if self.has_times {
            self.slots.stamp(to.run(1), self.slots.time(marked));
        }
    }

    fn enter_annex(&mut self, home: Slot) -> Option<Slot> {
        if self.extras[home.buffer].annex.is_none() && self.has_free(1) {
            self.extras[home.buffer].annex = self.free.pop();
        }
        let extras = &mut self.extras[home.buffer];
        let buffer = extras.annex?;
        extras.annex_users += 1;
        Some(Slot { buffer, ..home })
    }

    fn leave_annex(&mut self, buffer: usize, users: usize) {
        let extras = &mut self.extras[buffer];
        extras.annex_users -= users;
        if extras.annex_users == 0 {
            self.retired.extend(extras.annex.take());
        }
    }

    /// Copies in a packet that the back end lends. `None` if there is no room.
    #[inline]
    pub(super) fn put(
        &mut self,
        position: u64,
        header: &[u8],
        payload: &[u8],
        ends_frame: bool,
    ) -> Option<()> {
        let home = self.open_home(position)?;
        let slot = if self.slots.is_ours(home) {
            home
        } else {
            self.enter_annex(home)?
        };
        let is_cold = self.warmth.is_cold(slot.buffer);
        if self.slots.put(slot, header, payload, is_cold) && !ends_frame {
            return Some(());
        }
        self.put_odd(home, slot, (header, payload), ends_frame);
        Some(())
    }

    #[inline(never)]
    fn put_odd(
        &mut self,
        home: Slot,
        slot: Slot,
        (header, payload): (&[u8], &[u8]),
        ends_frame: bool,
    ) {
        self.slots
            .write(slot, Some(header), payload, self.fill_byte);
        if payload.len() > self.payload_len {
            let overlong = &mut self.extras[home.buffer].overlong;
            overlong.push((home.index, payload.into()));
        }
        let flag = if ends_frame { Len::ENDS_FRAME } else { 0 };
        self.slots
            .mark(slot.run(1), Some(payload.len() as u32 | flag));
    }

    /// Takes a landed packet as the one for `position`, and tells whether it needs copying.
    /// `None` if there is no room; the slot is then still to be vacated.
    pub(super) fn adopt(&mut self, position: u64, landed: Slot) -> Option<bool> {
        let home = self.open_home(position)?;
        if home == landed {
            self.keep(landed.run(1), 0);
            return Some(false);
        }
        if self.slots.is_ours(home) {
            self.slots.copy(landed, home);
            self.vacate(landed);
        } else {
            self.enter_annex(home)?;
            self.moves.push((landed, home));
        }
        self.slots.mark(home.run(1), Some(self.payload_len as u32));
        Some(true)
    }

    /// Makes the moves that had to wait, newest first. After a loss each packet sits in the home
    /// of the one before, so only the newest is parked, and each move clears the way for the next.
    #[inline]
    pub(super) fn repair(&mut self) {
        while let Some((landed, home)) = self.moves.pop() {
            match self.extras[home.buffer].annex {
                Some(buffer) if !self.slots.is_ours(home) => {
                    self.relocate(landed, Slot { buffer, ..home }, home);
                }
                _ => {
                    self.slots.copy(landed, home);
                    self.leave_annex(home.buffer, 1);
                }
            }
            self.vacate(landed);
        }
    }

    /// Moves rows of one block to its annex, if the device still holds some of their slots.
    pub(super) fn begin_sealing(&mut self, positions: Range<u64>) {
        let Some(first) = self.home(positions.start).filter(|_| self.has_wide_rows) else {
            return;
        };
        let indices = first
            .run((positions.end - positions.start) as usize)
            .indices();
        let mut homes = indices.map(|index| Slot { index, ..first });
        let extras = &self.extras[first.buffer];
        let (true, Some(buffer)) = (extras.is_reserved, extras.annex) else {
            return;
        };
        if homes.clone().any(|home| !self.slots.is_ours(home)) {
            self.detour = Some(buffer);
            while let Some(home) = homes.find(|&home| self.slots.len(home).is_some()) {
                self.relocate(home, Slot { buffer, ..home }, home);
                self.extras[first.buffer].annex_users += 1;
            }
        }
    }

    pub(super) fn end_sealing(&mut self) {
        self.detour = None;
    }

    /// A hole may hold the bytes of a packet that landed there on its way elsewhere.
    pub(super) fn fill(&mut self, position: u64, hole: Slot) {
        self.slots.write(hole, None, &[], self.fill_byte);
        if self.has_times {
            self.slots.stamp(hole.run(1), 0);
        }
        if let Some(home) = self.home(position).filter(|&home| home != hole) {
            self.extras[home.buffer].annex_users += 1;
        }
    }

    /// Hands `run`, at home or in the annex of `position`'s block, to the user.
    pub(super) fn share(&mut self, position: u64, run: Run) -> (View, Overlong) {
        let view = self.slots.share(run);
        let block = self.home(position).unwrap_or(run.first).buffer;
        if block != run.first.buffer {
            self.leave_annex(block, run.len);
        }
        let inside = |(index, _): &mut (usize, _)| run.indices().contains(index);
        let overlong = self.extras[block].overlong.extract_if(.., inside);
        let rebased = overlong.map(|(index, payload)| (index - run.first.index, payload));
        let mut overlong: Overlong = rebased.collect();
        overlong.sort_unstable_by_key(|&(index, _)| index);
        (view, overlong)
    }

    /// Closes the blocks that end at or before `position`.
    pub(super) fn close_before(&mut self, position: u64) {
        while self.first_block < position / self.block_len {
            self.close_first();
            self.first_block += 1;
        }
    }

    /// Closes every block, so that positions can start again from 0.
    pub(super) fn close_all(&mut self) {
        while !self.open.is_empty() {
            self.close_first();
        }
        self.first_block = 0;
    }

    fn close_first(&mut self) {
        if let Some(Some(buffer)) = self.open.pop_front() {
            let extras = std::mem::take(&mut self.extras[buffer]);
            self.retired.extend(extras.annex);
            self.retired.push(buffer);
        }
    }
}
