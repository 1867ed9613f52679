//! A receive queue of any kind, through either data path.
//!
//! Descriptors are written a column at a time: one scatter entry of many descriptors. Those that
//! are posted again unchanged need no writing at all.

#![allow(unsafe_code)]

use std::any::Any;
use std::sync::Arc;

use crate::backend::verbs::completions::Completions;
use crate::backend::verbs::mlx5::ReceiveRing;
use crate::backend::verbs::objects::{QueuePair, Registrations, Strides, WorkQueue, device_error};
use crate::backend::verbs::plain::ReceiveRequests;
use crate::backend::verbs::sys;
use crate::error::{Error, Result};
use crate::memory::Table;
use crate::queue::Sge;

#[derive(Debug, Clone, Copy)]
pub(super) struct QueueSpec {
    /// A power of two.
    pub depth: u32,
    pub entries: u32,
    pub strides: Option<Strides>,
    /// Whether packets are to be spread over it and others.
    pub is_one_of_many: bool,
}

/// One scatter entry of every slot of a table.
#[derive(Debug, Clone, Copy)]
pub(super) struct Column {
    pub first: Sge,
    pub step: u64,
}

impl Column {
    /// An entry for each of the table's pieces.
    pub(super) fn scattering(table: &Table, memory: &Registrations) -> Vec<Self> {
        let columns = table.stripes_in_regions().map(|(stripe, region)| Self {
            first: Sge::new(stripe.start, stripe.len, memory.of(region).lkey),
            step: stripe.stride.into(),
        });
        columns.collect()
    }

    /// One entry through an interleaved mkey, whose addresses count from 0.
    pub(super) fn interleaving(table: &Table, lkey: u32) -> Vec<Self> {
        let (address, len) = (0, table.slot_len());
        vec![Self {
            first: Sge { address, len, lkey },
            step: len.into(),
        }]
    }

    #[inline(always)]
    pub(super) fn at_slot(mut self, slot: usize) -> Self {
        self.first.address += slot as u64 * self.step;
        self
    }
}

enum Object {
    Pair(Arc<QueuePair>),
    Alone(Arc<WorkQueue>),
}

enum Writer {
    Mlx5(ReceiveRing),
    Verbs(ReceiveRequests),
}

pub(super) struct ReceiveQueue {
    object: Object,
    writer: Writer,
    depth: usize,
    /// Descriptors written and descriptors that the card knows of, modulo 2^32.
    posted: u32,
    committed: u32,
    tag: u32,
}

// SAFETY: the writers' pointers are to memory that this queue alone uses and keeps alive.
unsafe impl Send for ReceiveQueue {}

impl ReceiveQueue {
    /// A ready queue. On the verbs path its completions carry `tag`, which has 24 bits.
    pub(super) fn new(completions: &Completions, spec: QueueSpec, tag: u32) -> Result<Self> {
        let QueueSpec {
            depth,
            entries,
            strides,
            ..
        } = spec;
        let context = completions.queue().context();
        if depth as usize > context.abilities.max_requests {
            return Err(Error::unavailable(format!(
                "{}'s card has no ring of {depth} descriptors; give a --ring of {} or less",
                context.name, context.abilities.max_requests
            )));
        }
        let object = if spec.is_one_of_many || strides.is_some() {
            Object::Alone(Arc::new(WorkQueue::new(
                completions.queue(),
                depth,
                entries,
                strides,
            )?))
        } else {
            let limits = sys::ibv_qp_cap {
                max_recv_wr: depth,
                max_recv_sge: entries,
                ..Default::default()
            };
            Object::Pair(Arc::new(QueuePair::raw(completions.queue(), limits)?))
        };
        let writer = if context.mlx5.is_some() {
            let memory = match &object {
                Object::Pair(pair) => pair.memory()?,
                Object::Alone(queue) => queue.memory()?,
            };
            // libmlx5 does not clear a work queue's ring, and the card fetches the unused part of a WQE too.
            let len = memory.count as usize * memory.entry_size as usize;
            // SAFETY: the ring has so many bytes, and nothing has been posted.
            unsafe { memory.entries.cast::<u8>().write_bytes(0, len) };
            // SAFETY: the object is kept for as long as the ring.
            let ring = unsafe { ReceiveRing::new(&memory, depth, entries, strides.is_some()) };
            let ring = ring.map(|ring| ring.with(context.abilities.tunings.avx2));
            Writer::Mlx5(
                ring.ok_or_else(|| Error::device("libmlx5 made a ring of an unknown shape"))?,
            )
        } else {
            Writer::Verbs(ReceiveRequests::new(depth as usize, entries as usize, tag))
        };
        Ok(Self {
            object,
            writer,
            depth: depth as usize,
            posted: 0,
            committed: 0,
            tag,
        })
    }

    /// What its completions have as their `queue`. On the mlx5 path this takes DevX.
    pub(super) fn name_in_completions(&self) -> Result<u32> {
        match (&self.writer, &self.object) {
            (Writer::Verbs(_), _) => Ok(self.tag),
            (_, Object::Pair(pair)) => pair.user_index(),
            (_, Object::Alone(queue)) => queue.user_index(),
        }
    }

    /// What a flow rule is attached to, to give its frames to one queue or spread them over several.
    pub(super) fn target(queues: &[&Self], is_ipv6: bool) -> Result<Arc<QueuePair>> {
        let mut spread = Vec::new();
        for queue in queues {
            match &queue.object {
                Object::Pair(pair) => return Ok(Arc::clone(pair)),
                Object::Alone(queue) => spread.push(Arc::clone(queue)),
            }
        }
        WorkQueue::spread(spread, is_ipv6).map(Arc::new)
    }

    /// Keeps what descriptors point to until the card is known to be done with it.
    pub(super) fn keep(&self, memory: impl Any + Send) {
        match &self.object {
            Object::Pair(pair) => pair.keep(memory),
            Object::Alone(queue) => queue.keep(memory),
        }
    }

    /// The next descriptor's place in the ring.
    #[inline(always)]
    pub(super) fn next_index(&self) -> usize {
        self.posted as usize & (self.depth - 1)
    }

    /// Sets one entry of the next `count` descriptors, which must not wrap.
    ///
    /// # Safety
    /// They have completed.
    #[inline(always)]
    pub(super) unsafe fn set(&mut self, count: usize, entry: usize, column: Column) {
        let first = self.next_index();
        assert!(column.first.len > 0);
        match &mut self.writer {
            // SAFETY: the caller vouches for it.
            Writer::Mlx5(ring) => unsafe {
                ring.set(first, count, entry, column.first, column.step)
            },
            Writer::Verbs(requests) => requests.set(first, count, entry, column.first, column.step),
        }
    }

    /// Sets the first entries of the next `count` descriptors to every `stride`th slot from `slot` on.
    ///
    /// # Safety
    /// As for [`Self::set`].
    #[inline(always)]
    pub(super) unsafe fn aim(
        &mut self,
        count: usize,
        columns: &[Column],
        (slot, stride): (usize, usize),
    ) {
        let (first, mut done) = (self.next_index(), 0);
        let strided = |column: Column| Column {
            step: column.step * stride as u64,
            ..column.at_slot(slot)
        };
        if let Writer::Mlx5(ring) = &mut self.writer {
            for pair in columns.as_chunks::<2>().0 {
                let pair = pair.map(strided).map(|column| (column.first, column.step));
                // SAFETY: the caller vouches for it.
                unsafe { ring.set_two(first, count, done, pair) };
                done += 2;
            }
        }
        for (entry, column) in columns.iter().enumerate().skip(done) {
            // SAFETY: the caller vouches for it.
            unsafe { self.set(count, entry, strided(*column)) };
        }
    }

    /// Ends the lists of the next `count` descriptors.
    ///
    /// # Safety
    /// As for [`Self::set`].
    #[inline]
    pub(super) unsafe fn end(&mut self, count: usize, entries: usize) {
        let first = self.next_index();
        match &mut self.writer {
            // SAFETY: the caller vouches for it.
            Writer::Mlx5(ring) => unsafe { ring.end(first, count, entries) },
            Writer::Verbs(requests) => requests.end(first, count, entries),
        }
    }

    /// Counts the next `count` descriptors as posted, as they stand.
    ///
    /// # Safety
    /// They have completed. The memory that they name is kept, and the card may write it until
    /// each completes or the queue is reset.
    #[inline(always)]
    pub(super) unsafe fn advance(&mut self, count: usize) {
        self.posted = self.posted.wrapping_add(count as u32);
    }

    /// Tells the card of the posted descriptors, after freeing entries for their completions.
    #[inline]
    pub(super) fn commit(&mut self, completions: &mut Completions) -> Result<()> {
        let (first, count) = (
            self.committed as usize,
            self.posted.wrapping_sub(self.committed),
        );
        if count == 0 {
            return Ok(());
        }
        self.committed = self.posted;
        completions.release();
        match &mut self.writer {
            Writer::Mlx5(ring) => {
                // SAFETY: the queue is ready, and `advance`'s caller vouched for the descriptors.
                unsafe { ring.ring_doorbell(self.posted) };
                Ok(())
            }
            Writer::Verbs(requests) => requests
                // SAFETY: the objects are alive, and `advance`'s caller vouched for the requests.
                .post(first, count as usize, |chain, refused| unsafe {
                    match &self.object {
                        Object::Pair(pair) => {
                            (pair.context.calls().post_recv)(pair.handle.as_ptr(), chain, refused)
                        }
                        Object::Alone(queue) => {
                            let queue = queue.handle.as_ptr();
                            ((*queue).post_recv)(queue, chain, refused)
                        }
                    }
                })
                .map_err(|cause| device_error("take receive requests", &cause)),
        }
    }

    /// Has the card complete every descriptor that it still holds, as flushed.
    pub(super) fn flush(&self) -> Result<()> {
        match &self.object {
            Object::Pair(pair) => pair.flush(),
            Object::Alone(queue) => queue.flush(),
        }
    }

    /// Has the card forget every descriptor. Their completions may still be waiting.
    pub(super) fn reset(&mut self) -> Result<()> {
        match &self.object {
            Object::Pair(pair) => pair.reset()?,
            Object::Alone(queue) => queue.reset()?,
        }
        (self.posted, self.committed) = (0, 0);
        Ok(())
    }

    /// Makes a queue that was reset ready again.
    pub(super) fn start(&mut self) -> Result<()> {
        match &self.object {
            Object::Pair(pair) => pair.start(),
            Object::Alone(queue) => queue.start(),
        }
    }
}

impl Drop for ReceiveQueue {
    fn drop(&mut self) {
        // Other queues may keep a shared table alive, and this one with it. If it cannot be stopped,
        // it goes on writing only to the memory that it keeps.
        if matches!(&self.object, Object::Alone(queue) if Arc::strong_count(queue) > 1) {
            let _ = self.reset();
        }
    }
}
