//! Where the packets of the open blocks lie.
//!
//! Packets are numbered by their *position* in the output. Each open block has a *home* buffer with
//! a slot for each of its positions, to which packets are copied. A packet that a device wrote
//! stays where it landed. An index gives each position's slot, of either kind.

mod aiming;
mod buffers;
mod cache_estimate;
mod deliver;
mod described;
mod filler;
mod landing;
mod missing_headers;
mod output;
mod plan;
mod ring_homes;
mod runs;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use self::aiming::Aiming;
use self::buffers::{Buffers, RESERVE};
pub(super) use self::filler::Filler;
pub(crate) use self::filler::Fills;
use self::landing::Landing;
pub(crate) use self::missing_headers::{MAX_HEADER_LEN, MissingHeaders};
pub(crate) use self::output::{BlockData, BlockFormat, Len, Overlong};
pub(super) use self::output::{Opening, Output};
pub(super) use self::plan::Plan;
use self::ring_homes::RingHomes;
use self::runs::{count_consecutive, count_present};
use super::packet::{LentBatch, Times};
use super::settings::{Fill, Payloads, Settings};
use crate::error::Result;
use crate::format::Prefix;
use crate::memory::{Exclusive, Hints, Lease, Shape, Slots, Split, Table, zeroed};
use crate::queue::SlotQueue;

/// In the index, which otherwise has a slot's number plus one.
const ABSENT: u32 = 0;

#[derive(Debug, Clone, Copy)]
struct OpenBlock {
    /// Its first position.
    start: u64,
    /// The first slot of its home.
    home: usize,
    /// Whether its home is in no cache, once a packet has been copied there.
    is_cold: Option<bool>,
    /// Whether any of its packets lies where it landed.
    has_landed: bool,
    /// The buffer that stands in for its home while that is lent, and whether it has been written.
    annex: Option<u32>,
    uses_annex: bool,
    /// How many packets have landed at home, and have not been counted as copied.
    uncopied: u32,
    /// How many are in the slots of a queue that is not aimed.
    kept: u32,
}

#[derive(Debug)]
pub(super) struct Store {
    pub output: Output,
    pub payloads: Payloads,
    pub shape: Shape,
    /// The slots that blocks may hold without stopping the stream.
    pub spare_slots: usize,
    slots: Slots,
    buffers: Buffers,
    landing: Landing,
    aiming: Aiming,
    ring_homes: Option<Box<RingHomes>>,
    block_len: u64,
    /// The positions in a row.
    width: usize,
    /// The blocks from `first_block` on. One is opened by its first packet.
    open: VecDeque<Option<OpenBlock>>,
    first_block: u64,
    /// Positions before this have been delivered.
    sealed: u64,
    /// By home slot: where that position's packet is.
    index: Box<[u32]>,
    /// The payloads that are longer than their slots, by position.
    overlong: BTreeMap<u64, Box<[u8]>>,
    /// By position: headers of which their slots lack a part that matters.
    long_headers: BTreeMap<u64, Box<[u8]>>,
    /// By slot, in a device's buffer: whether its packet has been counted as copied.
    was_rewritten: Box<[bool]>,
}

impl Store {
    /// It may narrow the plan's window.
    pub(super) fn new(
        settings: &Settings,
        plan: &mut Plan,
        registered: Option<Exclusive>,
        opening: Opening,
    ) -> Result<Self> {
        let division = plan.divide(settings, registered)?;
        let ring_homes = RingHomes::new(&division, plan).map(Box::new);
        let landing = Landing::new(&division, settings.block_packets.is_some());
        let (aiming, shape) = (Aiming::new(&division), division.shape);
        let fill_byte = match plan.payloads.fill {
            Fill::Byte(byte) => byte,
            Fill::Skip => 0,
        };
        let slots = Slots::new(division.memory, &shape, fill_byte)?;
        let fill = (fill_byte, slots.fill_on_device(&shape));
        let of_ring = slots.ring_buffers();
        Ok(Self {
            slots,
            output: Output::new(&shape, plan, fill, settings, opening)?,
            payloads: plan.payloads,
            spare_slots: division.spare_slots,
            buffers: Buffers::new(&shape, of_ring),
            landing,
            aiming,
            ring_homes,
            block_len: shape.slots_per_buffer as u64,
            width: plan.grid.width() as usize,
            open: VecDeque::with_capacity(4 * shape.buffers),
            first_block: 0,
            sealed: 0,
            index: zeroed(shape.slots())?,
            overlong: BTreeMap::new(),
            long_headers: BTreeMap::new(),
            was_rewritten: zeroed(shape.slots())?,
            shape,
        })
    }

    /// The first position of the next block.
    #[inline]
    pub(super) fn block_end(&self, position: u64) -> u64 {
        position - position % self.block_len + self.block_len
    }

    /// Whether the next packet is sure to find room.
    #[inline]
    pub(super) fn has_room(&mut self) -> bool {
        self.buffers.has_free(RESERVE, &mut self.slots)
    }

    /// Whether so many positions in a row are.
    pub(super) fn has_room_for(&mut self, packets: usize) -> bool {
        let blocks = packets.div_ceil(self.block_len as usize);
        self.buffers.has_free(blocks + 1, &mut self.slots)
    }

    #[inline(always)]
    fn block(&self, position: u64) -> Option<&OpenBlock> {
        let number = (position / self.block_len).checked_sub(self.first_block)?;
        self.open.get(number as usize)?.as_ref()
    }

    /// The home slots from the position's to its block's end. `None` if there is no room.
    #[inline(always)]
    pub(super) fn homes(&mut self, position: u64) -> Option<Homes> {
        let number = (position / self.block_len - self.first_block) as usize;
        let block = match self.open.get(number) {
            Some(&Some(block)) => block,
            _ => self.open_block(number)?,
        };
        let index = (position - block.start) as usize;
        Some(Homes {
            position,
            slot: block.home + index,
            len: self.block_len as usize - index,
            number,
            is_cold: block.is_cold,
        })
    }

    #[inline(never)]
    fn open_block(&mut self, number: usize) -> Option<OpenBlock> {
        let in_ring = self.home_in_ring((self.first_block + number as u64) * self.block_len);
        let buffer = in_ring.or_else(|| self.buffers.take(None, &mut self.slots))?;
        self.open_block_in(number, buffer)
    }

    #[inline]
    fn open_block_in(&mut self, number: usize, buffer: usize) -> Option<OpenBlock> {
        let home = buffer * self.block_len as usize;
        self.index[home..][..self.block_len as usize].fill(ABSENT);
        if number >= self.open.len() {
            self.open.resize(number + 1, None);
        }
        self.open[number] = Some(OpenBlock {
            start: (self.first_block + number as u64) * self.block_len,
            home,
            is_cold: None,
            has_landed: false,
            annex: None,
            uses_annex: false,
            uncopied: 0,
            kept: 0,
        });
        self.open[number]
    }

    /// The index from the position's entry to its block's end, or to `end` if that is sooner.
    #[inline(always)]
    fn entries(&self, position: u64, end: u64) -> Option<&[u32]> {
        let block = self.block(position)?;
        let indices = position - block.start..(end - block.start).min(self.block_len);
        Some(&self.index[block.home..][indices.start as usize..indices.end as usize])
    }

    #[inline]
    fn slot(&self, position: u64) -> Option<usize> {
        (self.entries(position, position + 1)?[0] as usize).checked_sub(1)
    }

    #[inline]
    pub(super) fn has(&self, position: u64) -> bool {
        self.slot(position).is_some()
    }

    /// The length of the position's payload, if it has one.
    pub(super) fn len(&self, position: u64) -> Option<usize> {
        Some(Len(self.slots.len(self.slot(position)?)).get())
    }

    /// When the position's packet came, or 0.
    #[inline]
    pub(super) fn time(&self, position: u64) -> u64 {
        let slot = self.shape.has_times.then(|| self.slot(position)).flatten();
        slot.map_or(0, |slot| self.slots.time(slot))
    }

    /// The first position from `position` on, before `end`, that has no packet; else `end`.
    #[inline]
    pub(super) fn first_absent(&self, mut position: u64, end: u64) -> u64 {
        while position < end
            && let Some(entries) = self.entries(position, end)
        {
            let present = match self.block(position) {
                Some(block) if u64::from(block.uncopied.max(block.kept)) == self.block_len => {
                    entries.len()
                }
                _ => count_present(entries),
            };
            position += present as u64;
            if present < entries.len() {
                break;
            }
        }
        position.min(end)
    }

    /// Whether all its packets have landed in their own columns, so that its index need not be read.
    #[inline(always)]
    fn is_whole_at_home(&self, block: &OpenBlock) -> bool {
        u64::from(block.uncopied) == self.block_len
    }

    /// The first position from `position` on, before `end`, that has a packet.
    pub(super) fn first_present(&self, mut position: u64, end: u64) -> Option<u64> {
        let open_end = (self.first_block + self.open.len() as u64) * self.block_len;
        while position < end.min(open_end) {
            let entries = self.entries(position, end).unwrap_or_default();
            match entries.iter().position(|&entry| entry != ABSENT) {
                Some(absent) => return Some(position + absent as u64),
                None => position = self.block_end(position),
            }
        }
        None
    }

    /// The header of the position's packet.
    #[inline]
    pub(super) fn header(&self, position: u64) -> Option<&[u8]> {
        Some(self.slots.header(self.slot(position)?))
    }

    /// Takes the position's packet out again, and appends what is kept of its datagram.
    pub(super) fn remove(&mut self, position: u64, datagram: &mut Vec<u8>) -> Option<usize> {
        let (slot, len) = (self.slot(position)?, self.len(position)?);
        datagram.extend_from_slice(self.slots.header(slot));
        let end = datagram.len() + len;
        match self.overlong.remove(&position) {
            Some(whole) => datagram.extend_from_slice(&whole),
            None => self.slots.append_payload(slot, datagram),
        }
        datagram.truncate(end);
        let block = *self.block(position)?;
        self.index[block.home + (position - block.start) as usize] = ABSENT;
        let number = (position / self.block_len - self.first_block) as usize;
        if let Some(own) = &mut self.open[number] {
            own.uncopied = own.uncopied.saturating_sub(1);
            own.kept = own.kept.saturating_sub(1);
        }
        Some(len)
    }

    /// Copies the payload of the position's packet, unless that is longer than its slot.
    pub(super) fn read(&self, position: u64, payload: &mut Vec<u8>) -> Option<()> {
        let len = self
            .len(position)
            .filter(|&len| len <= self.shape.payload_len)?;
        payload.clear();
        for piece in self.slots.pieces(self.slot(position)?)? {
            payload.extend_from_slice(&piece[..piece.len().min(len - payload.len())]);
        }
        Some(())
    }

    /// Whether the payload of the position's packet, if it has one, starts otherwise than this one.
    /// That is not known of one in device memory.
    pub(super) fn differs(&self, position: u64, payload: &[u8]) -> Option<Option<bool>> {
        self.slot(position).map(|slot| {
            if payload.len() > Len(self.slots.len(slot)).get() {
                return Some(true);
            } else if let Some(whole) = self.overlong.get(&position) {
                return Some(!whole.starts_with(payload));
            }
            let mut rest = payload;
            Some(self.slots.pieces(slot)?.any(|piece| {
                let (front, after) = rest.split_at(piece.len().min(rest.len()));
                rest = after;
                !piece.starts_with(front)
            }))
        })
    }

    /// Gives the queue more slots. `next` is the position that the next packet should have.
    #[inline]
    pub(super) fn post(&mut self, queue: &mut dyn SlotQueue, next: Option<u64>) -> Result<()> {
        if self.ring_homes.is_some() {
            return self.aim_at_ring(queue, next);
        }
        (self.landing).post(queue, next, (&mut self.slots, &mut self.buffers))
    }

    pub(super) fn stop_landing(&mut self) {
        self.landing.turn_off();
        self.aiming.depth = 0;
    }

    /// Their packets stay there until [`Self::end_batch`], and longer if they are kept.
    #[inline]
    pub(super) fn take_back(&mut self, lease: Lease) {
        self.slots.take_back(lease);
    }

    #[inline]
    pub(super) fn end_batch(&mut self) {
        (self.landing).retire(self.sealed, &self.slots, &mut self.buffers);
        if self.aiming.has_pinned() {
            self.retire_pinned();
        }
        self.buffers.give_back_to_ring(&mut self.slots);
    }

    #[inline]
    pub(super) fn table(&self) -> &Arc<Table> {
        self.slots.table()
    }

    /// As much of a landed datagram as lies in one piece.
    #[inline]
    pub(super) fn prefix(&self, landed: usize) -> Prefix<'_> {
        let bytes = match self.shape.header_len {
            0 => (self.slots.pieces(landed))
                .and_then(|mut all| all.next())
                .unwrap_or_default(),
            _ => self.slots.header(landed),
        };
        let len = self.shape.header_len + self.shape.payload_len;
        Prefix { bytes, len }
    }

    /// Appends a landed frame, and tells where its datagram starts.
    pub(super) fn join(&self, landed: usize, frame: &mut Vec<u8>) -> usize {
        let Shape {
            framing_len,
            header_len,
            ..
        } = self.shape;
        let headers = self.slots.rows(landed..landed + 1, false);
        frame.extend_from_slice(&headers[..framing_len + header_len]);
        self.slots.append_payload(landed, frame);
        framing_len
    }

    #[inline]
    pub(super) fn has_lent(&self, lease: &Lease) -> bool {
        lease.is_of(self.slots.table())
    }

    /// Whether the user and the device are done with it.
    pub(super) fn is_unused(&mut self) -> bool {
        !self.output.has_ready() && (0..self.shape.buffers).all(|buffer| self.slots.reclaim(buffer))
    }

    /// Shows what makes up headers the one that a landed packet has kept in its payload. It has been
    /// placed, and is the source's packet with this index among `homes`.
    pub(super) fn note_kept_header(
        &mut self,
        (source, homes): (usize, Homes),
        index: usize,
        key: u64,
        len: usize,
    ) {
        if len == 0 {
            return;
        }
        let columns = self.shape.columns;
        let home = columns.slot(source, columns.index(source, homes.slot) + index);
        let slot = self.index[home] as usize - 1;
        let payload = self.slots.rows(slot..slot + 1, true);
        (self.output).note_header(key, source, &payload[..len.min(payload.len())]);
    }

    /// Takes a lease's packets as its source's first of `homes`. Tells whether they had to be copied.
    #[inline(always)]
    pub(super) fn keep_run(&mut self, homes: Homes, run: Lease, times: Times<'_>) -> bool {
        let (source, first, len) = (run.column(), run.first_slot(), run.len());
        self.slots.take_back(run);
        self.keep_landed((source, homes), (first, len), times)
    }

    /// Likewise, for `len` slots of a column from the `first` on, which have been taken back.
    #[inline(always)]
    pub(super) fn keep_landed(
        &mut self,
        homes: (usize, Homes),
        (first, len): (usize, usize),
        times: Times<'_>,
    ) -> bool {
        if self.aiming.lends_homes {
            return self.keep_in_column(homes, (first, len), times);
        }
        self.keep(homes.1, first..first + len, times);
        false
    }

    /// Takes the packets in these slots of a device's as those of the first of `homes`.
    #[inline(always)]
    fn keep(&mut self, homes: Homes, landed: Range<usize>, times: Times<'_>) {
        let (buffer, len) = (self.slots.buffer_of(landed.start), landed.len());
        self.landing.note_kept(buffer, homes.position + len as u64);
        if let Some(block) = &mut self.open[homes.number] {
            (block.has_landed, block.kept) = (true, block.kept + len as u32);
        }
        self.was_rewritten[landed.clone()].fill(false);
        self.enter(homes, landed, times);
    }

    #[inline(always)]
    fn enter(&mut self, homes: Homes, slots: Range<usize>, times: Times<'_>) {
        assert!(slots.len() <= homes.len);
        let entries = self.index[homes.slot..][..slots.len()].iter_mut();
        let first = slots.start as u32 + 1;
        (entries.enumerate()).for_each(|(index, entry)| *entry = first + index as u32);
        if let Some(notes) = self.slots.times_mut(slots) {
            times.write(notes);
        }
    }

    /// Gives slots to `len` lent packets, as those of the first of `homes`, and tells the first. One
    /// that has `spent` a slot of the device's gets that, where it lies between its neighbours.
    #[inline(always)]
    fn assign(
        &mut self,
        homes: Homes,
        len: usize,
        spent: Option<usize>,
        times: Times<'_>,
    ) -> usize {
        let Some(slot) = spent.filter(|_| !self.aiming.lends_homes) else {
            let slot = self.home_or_annex(homes, len);
            self.enter(homes, slot..slot + len, times);
            return slot;
        };
        assert_eq!(len, 1);
        self.keep(homes, slot..slot + 1, times);
        self.was_rewritten[slot] = true;
        slot
    }

    /// For a block's home that is about to be written.
    #[inline(always)]
    pub(super) fn hints(&mut self, homes: Homes, are_packed: bool) -> Hints {
        Hints {
            is_cold: homes.is_cold.unwrap_or_else(|| self.start_writing(homes)),
            are_packed,
        }
    }

    /// Tells whether the block's home is in no cache. One that is never written does not count.
    #[inline(never)]
    fn start_writing(&mut self, homes: Homes) -> bool {
        let (cache, buffer) = (&mut self.buffers.cache, self.slots.buffer_of(homes.slot));
        cache.note_opened(buffer);
        if let Some(block) = &mut self.open[homes.number] {
            block.is_cold = Some(cache.is_cold(buffer));
        }
        cache.is_cold(buffer)
    }

    /// Copies a run of lent packets, as those of the first of `homes`. Their payloads fit.
    #[inline]
    pub(super) fn copy_run(&mut self, homes: Homes, run: &LentBatch<'_>, split: Split) {
        let hints = match run.spent {
            Some(_) => Hints::default(),
            None => self.hints(homes, run.are_packed),
        };
        let first = self.assign(homes, run.datagrams.len(), run.spent, run.times);
        self.slots
            .copy_in(first..usize::MAX, run.datagrams, split, hints);
    }

    /// Copies each lent packet to the home slot that it has been given. Their payloads fit.
    #[inline]
    pub(super) fn copy_each(
        &mut self,
        slots: &[u32],
        run: &LentBatch<'_>,
        split: Split,
        hints: Hints,
    ) {
        let slots = slots.iter().map(|&slot| slot as usize);
        slots
            .clone()
            .for_each(|slot| self.index[slot] = slot as u32 + 1);
        if self.shape.has_times {
            for (index, slot) in slots.clone().enumerate() {
                let note = self.slots.times_mut(slot..slot + 1).unwrap_or_default();
                note.fill(run.times.at(index));
            }
        }
        self.slots.copy_in(slots, run.datagrams, split, hints);
    }

    /// Copies one packet, as that of the first of `homes`. Its `len` may include fill.
    #[inline]
    pub(super) fn put(
        &mut self,
        homes: Homes,
        (header, payload): (&[u8], &[u8]),
        (len, ends_frame): (usize, bool),
        spent: Option<usize>,
        times: Times<'_>,
    ) {
        let slot = self.assign(homes, 1, spent, times);
        let note = len as u32 | (Len::ENDS_FRAME * u32::from(ends_frame));
        self.slots.write(slot, header, payload, Some(note));
        if len > self.shape.payload_len {
            let mut whole = payload.to_vec();
            whole.resize(len, 0);
            self.overlong.insert(homes.position, whole.into());
        }
    }

    pub(super) fn keep_long_header(&mut self, position: u64, header: &[u8]) {
        self.long_headers.insert(position, header.into());
    }

    /// Closes the blocks that end at or before `position`, up to which all has been delivered.
    pub(super) fn close_before(&mut self, position: u64) {
        self.sealed = position;
        while self.first_block < position / self.block_len {
            self.close_first();
            self.first_block += 1;
        }
    }

    /// Likewise, where the last positions have not been delivered and never will be.
    pub(super) fn discard_before(&mut self, position: u64) {
        self.overlong = self.overlong.split_off(&position);
        self.long_headers = self.long_headers.split_off(&position);
        self.close_before(position);
    }

    /// Closes every block, so that positions can start again from 0.
    pub(super) fn close_all(&mut self) {
        while !self.open.is_empty() {
            self.close_first();
        }
        (self.first_block, self.sealed) = (0, 0);
        self.overlong.clear();
        self.long_headers.clear();
        self.landing.forget_positions();
    }

    fn close_first(&mut self) {
        if let Some(Some(block)) = self.open.pop_front() {
            self.retire_block(block);
        }
    }
}

/// The home slots of an open block, from one position's on.
#[derive(Debug, Clone, Copy)]
pub(super) struct Homes {
    position: u64,
    pub slot: usize,
    pub len: usize,
    /// The block's, among those that are open.
    number: usize,
    is_cold: Option<bool>,
}
