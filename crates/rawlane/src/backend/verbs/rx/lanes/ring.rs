//! One lane's ring of chunks. A chunk is many plain descriptors, or one striding descriptor.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use super::completion_to_frame::{FrameLister, is_filler, unpack};
use super::geometry::Geometry;
use crate::backend::verbs::completions::Completions;
use crate::backend::verbs::objects::{InterleavedMkey, Registrations};
use crate::backend::verbs::rx::receive_queue::{Column, ReceiveQueue};
use crate::error::Result;
use crate::memory::{Chunk, Extra, Filled, Pattern, Record, Region, Spares, Table};
use crate::queue::{Completion, MAX_BATCH, Peeked, Status};

/// What a poll has consumed.
pub(super) enum Polled {
    Nothing,
    /// So many, which are now the batch.
    Frames(usize),
    Filler,
    TooLong,
    /// The queue has to be reset, for this reason.
    Stopped(String),
}

pub(super) struct ChunkRing {
    pub queue: ReceiveQueue,
    memory: Registrations,
    table: Arc<Table>,
    /// Where the card puts whole frames, slot for slot, if it cannot deal them out itself.
    landing: Option<Arc<Table>>,
    columns: Vec<Column>,
    /// What the descriptors point to, in the ring's order.
    chunks: Vec<Chunk>,
    spares: Spares,
    /// The chunk being filled, and how many of its slots are used.
    front: usize,
    used: usize,
    first_slot: usize,
    /// Where the table's slots start and how far apart they are, unless a pattern divides them.
    slots: Option<(NonNull<u8>, usize)>,
    /// The frames of the last poll, and whether a user who holds one may keep its chunk.
    records: Vec<Record>,
    may_share: bool,
    geometry: Geometry,
}

// SAFETY: its one pointer is into its own table.
unsafe impl Send for ChunkRing {}

impl ChunkRing {
    /// A full ring. `mkey` is configured for it, and must be kept while it runs.
    pub(super) fn new(
        completions: &mut Completions,
        geometry: &Geometry,
        tag: u32,
        mkey: Option<&mut InterleavedMkey>,
    ) -> Result<Self> {
        let queue = ReceiveQueue::new(completions, geometry.queue, tag)?;
        let table = new_table(geometry.slots(), &geometry.pattern, geometry.rest_len)?;
        let landing = (geometry.is_copied)
            .then(|| {
                new_table(
                    table.slots(),
                    &Pattern::default(),
                    table.slot_len() as usize,
                )
            })
            .transpose()?;
        let written = landing.as_ref().unwrap_or(&table);
        let context = completions.queue().context();
        let memory = Registrations::new(context, [written.region()])?;
        let mut columns = match mkey {
            Some(mkey) => Column::interleaving(written, mkey.configure(written, &memory)?),
            None => Column::scattering(written, &memory),
        };
        if let Some(strides) = geometry.queue.strides {
            columns[0].first.len *= strides.per_descriptor;
        }
        queue.keep(memory.clone());
        let mut spares = Spares::new(&table, geometry.chunk_slots);
        let mut ring = Self {
            queue,
            memory,
            columns,
            table,
            landing,
            chunks: std::iter::from_fn(|| spares.take())
                .take(geometry.posted_chunks)
                .collect(),
            spares,
            front: 0,
            used: 0,
            first_slot: 0,
            slots: None,
            records: Vec::with_capacity(MAX_BATCH),
            may_share: false,
            geometry: geometry.clone(),
        };
        ring.fill(completions)?;
        Ok(ring)
    }

    pub(super) fn is_one_of_many(&self) -> bool {
        self.geometry.queue.is_one_of_many
    }

    /// Puts a new, full queue in the place of one that has been reset.
    pub(super) fn renew_queue(&mut self, completions: &mut Completions, tag: u32) -> Result<()> {
        self.queue = ReceiveQueue::new(completions, self.geometry.queue, tag)?;
        self.queue.keep(self.memory.clone());
        self.fill(completions)
    }

    /// Posts every chunk to a queue that is ready and empty.
    pub(super) fn fill(&mut self, completions: &mut Completions) -> Result<()> {
        self.spares.replace_if_held(&mut self.chunks[self.front]);
        self.records.clear();
        let slots = self.table.extra();
        let start = NonNull::new(slots.at(0)).filter(|_| self.geometry.pattern.piece_count() == 0);
        self.slots = start.map(|start| (start, slots.stride as usize));
        self.begin_chunk(0);
        for chunk in 0..self.chunks.len() {
            // SAFETY: the queue is empty, and the user holds no frame of these chunks.
            unsafe { self.post(chunk, true) };
        }
        self.queue.commit(completions)
    }

    #[inline]
    fn begin_chunk(&mut self, chunk: usize) {
        self.first_slot = self.chunks[chunk].first_slot();
        (self.front, self.used) = (chunk, 0);
    }

    /// # Safety
    /// The chunk's descriptors are next and have completed, and the user holds no frame of it.
    #[inline]
    unsafe fn post(&mut self, chunk: usize, is_new: bool) {
        let descriptors = self
            .geometry
            .queue
            .strides
            .map_or(self.geometry.chunk_slots, |_| 1);
        // SAFETY: the caller vouches for the descriptors, and the queue keeps the memory.
        unsafe {
            if is_new {
                let first_slot = self.chunks[chunk].first_slot();
                self.queue.aim(descriptors, &self.columns, (first_slot, 1));
                self.queue.end(descriptors, self.columns.len());
            }
            self.queue.advance(descriptors);
        }
    }

    /// Posts the front chunk again if it is used up. The frames lent from it end here.
    #[inline(always)]
    fn refill(&mut self, completions: &mut Completions) -> Result<()> {
        if self.used < self.geometry.chunk_slots {
            return Ok(());
        }
        let is_new = self.spares.replace_if_held(&mut self.chunks[self.front]);
        // SAFETY: every slot has completed, and a chunk that is held has just been replaced.
        unsafe { self.post(self.front, is_new) };
        self.begin_chunk((self.front + 1) & (self.chunks.len() - 1));
        self.queue.commit(completions)
    }

    /// Takes the next frames, or else one completion that is no frame. Where completions are
    /// shared, ours are those that name `queue`.
    #[inline(always)]
    pub(super) fn poll(
        &mut self,
        completions: &mut Completions,
        queue: Option<u32>,
    ) -> Result<Polled> {
        self.records.clear();
        self.refill(completions)?;
        let mut lister = self.lister();
        let room = lister.room();
        if !(queue.is_none()
            && completions.skim(
                room,
                #[inline(always)]
                |frames| lister.take_all(frames),
            ) > 0)
        {
            if let Some(done) = lister.scan(completions, queue) {
                return Ok(self.pass_over(&done));
            }
            if lister.records.is_empty() {
                return Ok(Polled::Nothing);
            }
        }
        self.used = lister.slot as usize - self.first_slot;
        self.may_share = self.spares.has_one();
        if self.geometry.pattern.piece_count() > 0 {
            self.deal_out();
            self.clear_short_rows();
        }
        if self.geometry.completions.timestamps {
            self.stamp(completions)?;
        }
        Ok(Polled::Frames(self.records.len()))
    }

    /// For the front chunk.
    #[inline(always)]
    fn lister(&mut self) -> FrameLister<'_> {
        FrameLister {
            records: &mut self.records,
            slot: (self.first_slot + self.used) as u32,
            end: (self.first_slot + self.geometry.chunk_slots) as u32,
            max_len: self.geometry.max_frame_len,
            stride_bits: (self.geometry.queue.strides).map(|strides| strides.len.trailing_zeros()),
        }
    }

    /// The next poll's first frame, if that is sound UDP in one piece. The completions are ours alone.
    #[inline(always)]
    pub(super) fn peek(&mut self, completions: &Completions) -> Peeked<&[u8]> {
        completions.peek_sound().and_then(
            #[inline(always)]
            |summary| {
                let (start, stride) = self.slots?;
                let (record, _) = self.lister().fit(summary)?;
                let frame = start.as_ptr().wrapping_add(record.slot as usize * stride);
                // SAFETY: the card has completed the frame, which lies in the front chunk. That is
                // not posted again while it is borrowed.
                Some(unsafe { slice::from_raw_parts(frame, record.len()) })
            },
        )
    }

    #[inline(never)]
    fn stamp(&mut self, completions: &mut Completions) -> Result<()> {
        let pairs = self.records.iter_mut().zip(completions.last_times()?);
        pairs.for_each(|(record, &time)| record.time = time);
        Ok(())
    }

    #[cold]
    fn pass_over(&mut self, done: &Completion) -> Polled {
        let (len, strides) = unpack(done.byte_count);
        let (polled, slots) = match (done.status, self.geometry.queue.strides) {
            (Status::Done | Status::TooLong, None) => (Polled::TooLong, 1),
            (Status::Done, Some(_)) if is_filler(done) => (Polled::Filler, strides),
            (Status::Done, Some(_)) if len > self.geometry.max_frame_len => {
                (Polled::TooLong, strides)
            }
            // How many strides an error uses up is not known, so it ends a striding ring too.
            _ => return Polled::Stopped(done.cause()),
        };
        self.used += slots as usize;
        if self.used > self.geometry.chunk_slots {
            Polled::Stopped(done.cause())
        } else {
            polled
        }
    }

    #[inline(never)]
    fn deal_out(&self) {
        let Some(landing) = &self.landing else {
            return;
        };
        for record in &self.records {
            let (slot, mut left) = (record.slot as usize, record.len());
            let mut from = landing.extra().at(slot);
            for piece in self.table.pieces(slot, 0) {
                let len = piece.len().min(left);
                // SAFETY: the card has completed the landing slot, which is as long as the pieces
                // together. They have not been lent yet.
                unsafe { piece.cast::<u8>().copy_from_nonoverlapping(from, len) };
                (from, left) = (from.wrapping_add(len), left - len);
            }
        }
    }

    /// A short frame fills a prefix of its rows, and leaves an earlier frame's bytes behind it.
    #[inline(never)]
    fn clear_short_rows(&self) {
        let pattern_len = self.geometry.pattern.len();
        for record in self
            .records
            .iter()
            .filter(|record| record.len() < pattern_len)
        {
            for piece in self.table.pieces(record.slot as usize, record.len()) {
                // SAFETY: the card has completed the slot, and it has not been lent yet.
                unsafe { &mut *piece }.fill(0);
            }
        }
    }

    /// The frames of the last poll.
    #[inline]
    pub(super) fn batch(&self) -> Filled<'_> {
        // SAFETY: `poll` took the frames of consecutive completions and checked that they lie in
        // the front chunk. Whatever posts that again clears the records.
        unsafe { Filled::new(&self.chunks[self.front], &self.records, self.may_share) }
    }
}

fn new_table(slots: usize, pattern: &Pattern, rest_len: usize) -> Result<Arc<Table>> {
    let rest = Extra::Rest { len: rest_len };
    let (once, per_slot) = Table::size(pattern, rest);
    let region = Arc::new(Region::new(once + per_slot * slots)?);
    Ok(Arc::new(Table::new(region, slots, pattern, rest)))
}
