//! One stream, scattered by the card straight into the placer's slots.
//!
//! Every descriptor has a scratch slot that holds any frame. An aimed descriptor scatters to a
//! leased slot, and then to the scratch slot at the same offset. So a longer frame still arrives
//! whole, and a wrong split is put right by copying the leased slot's pieces in front.

#![allow(unsafe_code)]

use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{ptr, slice};

use super::receive_queue::{Column, QueueSpec, ReceiveQueue};
use super::stream_mkey::{Pointed, StreamMkey};
use super::subscription::Subscription;
use super::{BlockMemory, CardMonitor};
use crate::backend::verbs::card::Card;
use crate::backend::verbs::completions::Completions;
use crate::backend::verbs::objects::{
    CompletionSpec, Events, InterleavedMkey, QueuePair, Registration, Registrations,
};
use crate::error::{Error, Result};
use crate::host::Descriptors;
use crate::memory::SliceList;
use crate::memory::{
    CACHE_LINE, Chunk, Extra, Filled, Lease, Pattern, Record, Region, Strided, Summary, Table,
};
use crate::queue::{
    Arrival, Completion, Defect, FrameCheck, Lent, MIN_FRAME_LEN, MOST_LENT, Monitor, Origin,
    Origins, Posted, Sge, SlotQueue, Source, SourceQueue, Status, UsualFrame, ring_depth,
};
use crate::wire::Framing;

/// How leases are posted.
struct Target {
    table: Arc<Table>,
    columns: Vec<Column>,
    /// What the columns may go through.
    _mkey: Option<Arc<Pointed>>,
    slot_len: u32,
    expected: UsualFrame,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    /// The queue has been replaced, and its descriptors are given back unused.
    Recovering,
    Stopping,
    /// Stopping, with a queue that completes no more. Its descriptors are given back unused.
    Abandoning,
}

pub(crate) struct ScatterSource {
    subscription: Option<Subscription>,
    queue: ReceiveQueue,
    spec: QueueSpec,
    completions: Completions,
    mkey: Option<StreamMkey>,
    target: Option<Target>,
    posted: Posted,
    /// How many descriptors are kept posted. The ring may have room for more.
    depth: usize,
    /// How many of the last descriptors were aimed. After a whole lap, their spill entries stand.
    aimed_in_a_row: usize,
    /// Which of the ring's descriptors point at their scratch slots alone.
    is_scratch: Box<[bool]>,
    /// The frames that were lent last, and what the last run of like ones was like.
    lent: Vec<Record>,
    usual: UsualFrame,
    has_times: bool,
    /// Those of the last arrival.
    times: Vec<u64>,
    scratch: Arc<Registration>,
    scratch_slots: Chunk,
    scratch_len: u32,
    memory: BlockMemory,
    /// What descriptors may point to. The queue keeps it too, and leaks it if it cannot be stopped.
    blocks: Arc<Mutex<Option<Registrations>>>,
    check: FrameCheck,
    state: State,
    /// The shared queue's. A source's own has none, and ends at its first `failure`.
    monitor: Option<CardMonitor>,
    failure: Option<Error>,
    device: Card,
}

fn completion_spec(queue: QueueSpec, timestamps: bool) -> CompletionSpec {
    CompletionSpec {
        timestamps,
        ..CompletionSpec::compressed(queue.depth)
    }
}

/// What all the queues of a stream have in common.
#[derive(Clone)]
pub(crate) struct ScatterSpec {
    pub card: Card,
    pub check: FrameCheck,
    /// Of a payload.
    pub pieces: usize,
    /// Whether packets get the card's time.
    pub has_times: bool,
    pub memory: BlockMemory,
    pub mkey: Option<StreamMkey>,
}

impl ScatterSource {
    /// A stream's shared queue. It takes no packets until it is started.
    pub(crate) fn open(spec: ScatterSpec, ring: usize) -> Result<Self> {
        let events = Events::new(&spec.card.context)?;
        let mut source = Self::new(spec, ring_depth(ring)?, &events)?;
        source.monitor = Some(CardMonitor::new(&source.device, &source.check)?);
        Ok(source)
    }

    /// As it is, this is one source's queue, whose rules another keeps.
    pub(super) fn new(spec: ScatterSpec, depth: usize, events: &Arc<Events>) -> Result<Self> {
        let ScatterSpec {
            card: device,
            check,
            pieces,
            has_times,
            memory,
            mkey,
        } = spec;
        let context = &device.context;
        // The header, the pieces and the spill. With too many for the card, all goes to scratch.
        let entries = match (&mkey, pieces + 2) {
            (Some(_), _) => 2,
            (None, entries) if entries <= context.abilities.max_entries => entries,
            (None, _) => 1,
        };
        let spec = QueueSpec {
            depth: depth as u32,
            entries: entries as u32,
            strides: None,
            is_one_of_many: false,
        };
        let completions = Completions::new(events, completion_spec(spec, has_times))?;
        let queue = ReceiveQueue::new(&completions, spec, 0)?;
        // At least one byte more than any frame, so that the spill entry is never empty.
        let scratch_len = (device.max_frame_len() + 1).next_multiple_of(CACHE_LINE);
        let scratch = Arc::new(Region::new(depth * scratch_len)?);
        let source = Self {
            subscription: None,
            queue,
            spec,
            completions,
            mkey,
            target: None,
            posted: Posted::new(depth),
            depth,
            aimed_in_a_row: 0,
            lent: Vec::with_capacity(MOST_LENT),
            usual: UsualFrame::new(check.framing, 0),
            has_times,
            times: Vec::with_capacity(MOST_LENT),
            is_scratch: vec![false; depth].into(),
            scratch: Arc::new(Registration::new(context, &scratch, true)?),
            scratch_slots: Chunk::whole(&Arc::new(Table::new(
                scratch,
                depth,
                &Pattern::default(),
                Extra::Rest { len: scratch_len },
            ))),
            scratch_len: scratch_len as u32,
            memory,
            blocks: Arc::default(),
            state: State::Running,
            monitor: None,
            failure: None,
            check,
            device,
        };
        source.keep_memory();
        Ok(source)
    }

    fn capacity(&self) -> usize {
        self.spec.depth as usize
    }

    /// What a rule is attached to.
    pub(super) fn pair(&self) -> Result<Arc<QueuePair>> {
        ReceiveQueue::target(&[&self.queue], self.check.framing.ipv6)
    }

    fn keep_memory(&self) {
        self.queue
            .keep((Arc::clone(&self.scratch), self.blocks.clone()));
    }

    /// Starts taking packets, once the ring is full. It may yield some to sources' own queues.
    pub(crate) fn start(&mut self, may_yield: bool) -> Result<()> {
        let (card, rules) = (&self.device, &self.check.rules);
        self.subscription = Some(match may_yield {
            true => Subscription::yielding(card, rules, &self.queue)?,
            false => Subscription::new(card, rules, &[&self.queue])?,
        });
        Ok(())
    }

    /// The scratch slots from the next descriptor's on, from byte `offset` on.
    #[inline]
    fn scratch_column(&self, offset: u32) -> Column {
        let start = self.scratch.region.at(offset as usize, 1);
        let column = Column {
            first: Sge::new(start, self.scratch_len - offset, self.scratch.lkey),
            step: self.scratch_len.into(),
        };
        column.at_slot(self.queue.next_index())
    }

    /// Consumes the next completions that are sound datagrams and fill their slots exactly.
    #[inline(never)]
    fn scan_landed<const IS_RAW: bool>(&mut self, most: usize) -> usize {
        let (Some(lease), Some(target)) = (self.posted.front(), &self.target) else {
            return 0;
        };
        let (table, expected) = (&target.table, target.expected);
        self.completions.skim(
            most.min(lease.len()),
            #[inline(always)]
            move |frames| {
                let mut left = frames;
                lease.take_while(table, (frames.len(), false), |rows| {
                    let sound = match IS_RAW {
                        true => expected.count_raw(&rows, left),
                        false => expected.count(&rows, left),
                    };
                    left = &left[sound..];
                    sound
                })
            },
        )
    }

    /// As `scan_landed`, with the checksums verified here. Verbs vouches for no IPv6, and some
    /// cards for nothing. In device memory each packet has to be read back, and goes by itself.
    #[inline(never)]
    fn scan_unchecked(&mut self, most: usize) -> usize {
        let (Some(lease), Some(target)) = (self.posted.front(), &self.target) else {
            return 0;
        };
        let (table, framing) = (&target.table, self.check.framing);
        if target.expected.is_raw() {
            // Such frames have no checksum but Ethernet's, which the port has verified.
            return self.scan_landed::<true>(most);
        } else if table.is_on_device() {
            return 0;
        }
        let mut slots = lease.pieces(most).flat_map(Strided::slots);
        self.completions.scan(most.min(lease.len()), |done| {
            let Some(slot) = slots.next().filter(|_| done.status == Status::Done) else {
                return false;
            };
            // SAFETY: the card has completed this slot, which is in the lease.
            let pieces = |skip| table.pieces(slot, skip).map(|piece| unsafe { &*piece });
            pieces(0).next().is_some_and(|headers| {
                (target.expected).matches_unvouched(headers, done.byte_count, pieces(framing.len()))
            })
        })
    }

    /// Where in the ring the oldest descriptor is.
    #[inline]
    fn oldest_index(&self) -> usize {
        self.queue.next_index().wrapping_sub(self.posted.len()) & (self.capacity() - 1)
    }

    /// Notes when the packets of the last completions came.
    #[inline]
    fn note_packets(&mut self) -> Result<()> {
        self.monitor.iter_mut().for_each(Monitor::note_packet);
        if self.has_times {
            self.times.clear();
            self.times.extend_from_slice(self.completions.last_times()?);
        }
        Ok(())
    }

    /// Consumes the next completions that are sound datagrams in scratch slots, and lends those.
    ///
    /// # Safety
    /// `self` stays borrowed for `'a`.
    #[inline(never)]
    unsafe fn scan_scratch<'a>(&mut self, most: usize, datagrams: &mut SliceList<'a>) -> usize {
        let first = self.oldest_index();
        let most = most
            .min(self.posted.scratch_at_front())
            .min(self.capacity() - first);
        let (check, usual, records) = (&self.check, &mut self.usual, &mut self.lent);
        let (scratch, longest) = (&self.scratch_slots, self.scratch_len);
        self.completions.skim(
            most,
            #[inline(always)]
            move |summaries| {
                let record = |(&summary, slot): (&Summary, u32)| Record {
                    slot,
                    summary: summary.at_most(longest),
                    time: 0,
                };
                records.clear();
                records.extend(summaries.iter().zip(first as u32..u32::MAX).map(record));
                // SAFETY: the descriptors have completed, and their scratch slots are posted again
                // only through `&mut self`, which the caller rules out for as long.
                let frames: Filled<'a> = unsafe {
                    Filled::new(
                        &*ptr::from_ref(scratch),
                        &*ptr::from_ref(&records[..]),
                        false,
                    )
                };
                // One with a defect is left, and goes by itself.
                _ = check.list(usual, (&frames, 0), datagrams);
                datagrams.len()
            },
        )
    }

    /// One completion of any kind.
    #[inline(never)]
    fn take_other<'a>(
        &'a mut self,
        done: Completion,
        datagrams: &mut SliceList<'a>,
    ) -> Result<Arrival<'a>> {
        let index = self.oldest_index();
        if done.status != Status::Done {
            let defect = (done.status == Status::TooLong).then_some(Defect::LongerThanMtu);
            if done.status == Status::Flushed && self.monitor.is_none() {
                self.state = State::Stopping;
            } else if defect.is_none() && self.state != State::Stopping {
                self.recover(&done.cause())?;
            }
            return Ok(Arrival::Nothing(defect, self.posted.complete(1)));
        }
        self.note_packets()?;
        let (spent, len) = (
            self.posted.complete(1),
            done.byte_count.min(self.scratch_len),
        );
        self.lent.clear();
        self.lent.push(Record {
            slot: index as u32,
            summary: Summary::new(len, done.is_sound_udp),
            time: 0,
        });
        let offset = index * self.scratch_len as usize;
        let start = self.scratch.region.at(offset, len as usize);
        // SAFETY: the descriptor has completed, and its scratch slot is posted again only through
        // `&mut self`.
        let frame = unsafe { slice::from_raw_parts_mut(start, len as usize) };
        if let (Some(lease), Some(target)) = (&spent, &self.target) {
            // SAFETY: the descriptor has completed, and the lease is still ours.
            unsafe { target.table.read(lease.first_slot(), 0, frame) };
        }
        match self.check.payload(frame, done.is_sound_udp) {
            Ok(payload) => datagrams.push(payload),
            Err(defect) => return Ok(Arrival::Nothing(Some(defect), spent)),
        }
        Ok(self.lend(spent))
    }

    #[inline]
    fn lend(&self, spent: Option<Lease>) -> Arrival<'_> {
        Arrival::Lent(Lent {
            times: &self.times,
            spent,
            ..Lent::from(self)
        })
    }

    /// Replaces a queue that the card has stopped, and its completion queue, which may be dead.
    #[cold]
    fn recover(&mut self, cause: &str) -> Result<()> {
        self.device.context.ensure_present()?;
        let reset = Error::reset("receive", cause);
        let Some(monitor) = &mut self.monitor else {
            (self.failure, self.state) = (Some(reset), State::Abandoning);
            return self.queue.reset();
        };
        monitor.note_reset(reset)?;
        // Only now is the card done with the leases.
        self.queue.reset()?;
        let spec = completion_spec(self.spec, self.has_times);
        let completions = Completions::new(&self.completions.queue().events, spec)?;
        self.queue = ReceiveQueue::new(&completions, self.spec, 0)?;
        self.completions = completions;
        self.keep_memory();
        if let Some(subscription) = &mut self.subscription {
            subscription.move_to(&self.queue)?;
        }
        self.is_scratch.fill(false);
        (self.state, self.aimed_in_a_row) = (State::Recovering, 0);
        Ok(())
    }

    /// Why no completion is waiting, if there is more to it than silence.
    fn look_for_trouble(&mut self) -> Result<()> {
        self.completions.queue().events.poll_now_and_then();
        self.device.context.check_present()?;
        if self.completions.has_overrun() {
            if self.state == State::Running {
                return self.recover(crate::backend::verbs::completions::OVERRUN);
            }
            self.queue.reset()?;
            self.state = State::Abandoning;
        }
        Ok(())
    }

    /// Writes the next descriptors, for these slots of a lease of the prepared table.
    #[inline(always)]
    fn aim(&mut self, slots: Strided) {
        self.for_each_stretch(slots.len, |this, done, count| {
            let Some(target) = &this.target else { return };
            let first = slots.first + done * slots.stride;
            // SAFETY: there is room for these descriptors.
            unsafe {
                (this.queue).aim(count, &target.columns, (first, slots.stride));
                if this.aimed_in_a_row < this.capacity() {
                    let (spill, entry) =
                        (this.scratch_column(target.slot_len), target.columns.len());
                    this.queue.set(count, entry, spill);
                    this.queue.end(count, entry + 1);
                    this.aimed_in_a_row += count;
                    this.is_scratch[this.queue.next_index()..][..count].fill(false);
                }
            }
        });
    }

    fn post_scratch(&mut self, count: usize) {
        self.aimed_in_a_row = 0;
        self.for_each_stretch(count, |this, _, count| {
            let is_scratch = &mut this.is_scratch[this.queue.next_index()..][..count];
            if !is_scratch.iter().fold(true, |all, &one| all & one) {
                is_scratch.fill(true);
                // SAFETY: there is room for these descriptors.
                unsafe {
                    this.queue.set(count, 0, this.scratch_column(0));
                    this.queue.end(count, 1);
                }
            }
        });
        self.posted.push_scratch(count);
    }

    /// Writes the next descriptors, without wrapping.
    #[inline(always)]
    fn for_each_stretch(&mut self, count: usize, mut write: impl FnMut(&mut Self, usize, usize)) {
        assert!(count <= self.room());
        self.lent.clear();
        let mut done = 0;
        while done < count {
            let now = (count - done).min(self.capacity() - self.queue.next_index());
            write(self, done, now);
            // SAFETY: there is room. Scratch slots go with their descriptors, and a lease is kept
            // until its descriptors have completed or the queue has been reset.
            unsafe { self.queue.advance(now) };
            done += now;
        }
    }
}

impl Origins for ScatterSource {
    fn origin(&self, index: usize) -> Origin<'_> {
        // SAFETY: the descriptors have completed, and are forgotten before they are posted again.
        let frames = unsafe { Filled::new(&self.scratch_slots, &self.lent, false) };
        Origin::Frame(frames.one(index).rest())
    }
}

impl Source for ScatterSource {
    const IS_LIVE: bool = true;

    fn name(&self) -> &'static str {
        self.device.backend().name()
    }

    /// A long ring can spare more descriptors for a moment, and is refilled less often.
    #[inline]
    fn batch_len(&self) -> usize {
        (self.depth / 16).clamp(MOST_LENT, 4 * MOST_LENT)
    }

    #[inline]
    fn next<'a>(
        &'a mut self,
        most: usize,
        datagrams: &mut SliceList<'a>,
    ) -> Result<Option<Arrival<'a>>> {
        if matches!(self.state, State::Recovering | State::Abandoning) {
            if self.posted.len() > 0 {
                return Ok(Some(Arrival::Nothing(None, self.posted.complete(1))));
            }
            if self.state == State::Recovering {
                self.state = State::Running;
            }
        }
        if self.posted.len() == 0 {
            return Ok(None);
        }
        // Before the scan, so that what it leaves is known not to be a packet that came meanwhile.
        let Some(first) = self.completions.peek() else {
            self.look_for_trouble()?;
            // Silence would end the caller's turn, and leave a new queue without descriptors.
            let is_void = matches!(self.state, State::Recovering | State::Abandoning);
            return Ok(is_void.then(|| Arrival::Nothing(None, self.posted.complete(1))));
        };
        // The shortest frames are padded.
        let is_odd = |target: &Target| target.slot_len != first.byte_count && target.slot_len > 64;
        let count = match self.posted.front() {
            Some(_) if self.target.as_ref().is_some_and(is_odd) => 0,
            Some(_) if first.is_sound_udp => self.scan_landed::<false>(most),
            Some(_) => self.scan_unchecked(most),
            // SAFETY: this call borrows `self` for as long.
            None => unsafe { self.scan_scratch(most, datagrams) },
        };
        if count == 0 {
            let done = self.completions.pop();
            return done
                .map(|done| self.take_other(done, datagrams))
                .transpose();
        }
        self.note_packets()?;
        Ok(Some(match self.posted.complete(count) {
            Some(lease) => Arrival::Landed(lease, &self.times),
            None => self.lend(None),
        }))
    }

    fn stop(&mut self) -> Result<()> {
        self.subscription = None;
        self.monitor.iter_mut().for_each(Monitor::note_stop);
        if self.state == State::Recovering {
            self.state = State::Abandoning;
            return Ok(());
        }
        self.state = State::Stopping;
        let context = &self.device.context;
        (self.queue.flush()).or_else(|error| context.ensure_present().and(Err(error)))
    }

    fn has_ended(&self) -> bool {
        matches!(self.state, State::Stopping | State::Abandoning) && self.posted.len() == 0
    }

    fn arm<'a>(&'a mut self, descriptors: &mut Descriptors<'a>) -> Result<bool> {
        if matches!(self.state, State::Recovering | State::Abandoning) {
            return Ok(false);
        }
        // The last sleep has left its events unread.
        self.completions.queue().events.wait(Duration::ZERO);
        self.device.context.check_present()?;
        let is_idle = self.completions.arm()?;
        descriptors.push(self.completions.queue().events.as_fd());
        Ok(is_idle)
    }

    #[inline]
    fn slot_queue(&mut self) -> Option<&mut dyn SlotQueue> {
        (self.state == State::Running).then_some(self)
    }

    fn host_drops(&self) -> Option<u64> {
        self.monitor.as_ref()?.host_drops()
    }

    fn recent_host_drops(&self) -> Option<u64> {
        self.monitor.as_ref()?.recent_host_drops()
    }

    fn drop_counter(&self) -> Option<&str> {
        self.monitor.as_ref()?.drop_counter()
    }

    fn warnings(&self) -> Vec<String> {
        let Some(monitor) = &self.monitor else {
            return self.failure.iter().map(Error::to_string).collect();
        };
        (monitor.warnings().into_iter().chain(self.memory.warning())).collect()
    }
}

impl SourceQueue for ScatterSource {
    #[inline]
    fn is_ready(&mut self) -> bool {
        let has_trouble = self.state == State::Abandoning || self.completions.has_overrun();
        (self.completions.peek().is_some() || has_trouble) && self.posted.len() > 0
    }

    fn arm_too(&mut self) -> Result<bool> {
        Ok(self.state != State::Abandoning && self.completions.arm()?)
    }
}

impl SlotQueue for ScatterSource {
    fn prepare(&mut self, table: &Arc<Table>) -> Result<Option<bool>> {
        let blocks = match self.memory.of(table).filter(|_| !self.posted.has_slots()) {
            Some(Some(blocks)) => blocks,
            other => return Ok(other.map(|_| false)),
        };
        self.target = None;
        let mkey = (self.mkey.as_ref()).filter(|_| InterleavedMkey::takes(table));
        let mkey = mkey.map(|mkey| mkey.point_at(table, &blocks)).transpose()?;
        let columns = match &mkey {
            Some(mkey) => Column::interleaving(table, mkey.lkey),
            None => Column::scattering(table, &blocks),
        };
        let slot_len = table.slot_len();
        let framing = match self.check.framing {
            // The placer has seen whether the frames have a tag.
            raw if raw.is_raw => Framing::raw(table.framing_len() > Framing::raw(false).len()),
            udp => udp,
        };
        // A padded frame does not show whether it holds more than its slot.
        let is_padded = framing.is_raw && (slot_len as usize) < MIN_FRAME_LEN;
        let fits =
            columns.len() < self.spec.entries as usize && slot_len < self.scratch_len && !is_padded;
        self.target = fits.then(|| Target {
            table: Arc::clone(table),
            columns,
            _mkey: mkey,
            slot_len,
            expected: UsualFrame::new(framing, slot_len as usize - framing.len()),
        });
        self.aimed_in_a_row = 0;
        let mut kept = self.blocks.lock().unwrap_or_else(PoisonError::into_inner);
        (kept.replace(blocks).into_iter()).for_each(BlockMemory::release);
        Ok(Some(fits))
    }

    fn set_depth(&mut self, depth: usize) {
        self.depth = depth.min(self.capacity());
    }

    #[inline]
    fn room(&self) -> usize {
        self.depth.saturating_sub(self.posted.len())
    }

    fn post(&mut self, lease: Lease) {
        let target = self.target.as_ref();
        assert!(
            target.is_some_and(|target| lease.is_of(&target.table)) && lease.len() <= self.room()
        );
        lease.pieces(usize::MAX).for_each(|piece| self.aim(piece));
        self.posted.push(lease);
    }

    fn commit(&mut self) -> Result<()> {
        if self.room() > 0 {
            self.post_scratch(self.room());
        }
        self.queue.commit(&mut self.completions)
    }
}
