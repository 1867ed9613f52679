//! A device's send memory, found by address.
//!
//! The table is never edited: a change replaces it. Each version keeps its registrations alive, so
//! a sender that holds the version in which it looked needs no count for each packet.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::ArcSwap;

use crate::backend::verbs::objects::Registration;
use crate::error::Result;
use crate::io::Adapter;
use crate::memory::{DeviceMemory, DeviceSlice, Region};

/// Memory that a device's senders may read. The kernel needs no lkey, but the same rules hold there,
/// so that what works on a socket also works on a card.
pub(super) struct Readable {
    pub region: Arc<Region>,
    pub lkey: u32,
    _registration: Option<Registration>,
    /// The memory around it, if it shares that one's registration.
    whole: Option<Arc<Readable>>,
}

impl Readable {
    pub(super) fn new(device: &Adapter, region: &Arc<Region>) -> Result<Self> {
        let register = |card: crate::backend::verbs::card::Card| {
            Registration::new(&card.context, region, false)
        };
        let registration = device.card().map(register).transpose()?;
        Ok(Self {
            region: Arc::clone(region),
            lkey: registration.as_ref().map_or(0, |card| card.lkey),
            _registration: registration,
            whole: None,
        })
    }

    /// For a region within this one. It is a member of its own, so that its owner too is kept for
    /// the packets in flight.
    fn part(self: &Arc<Self>, region: &Arc<Region>) -> Self {
        Self {
            region: Arc::clone(region),
            lkey: self.lkey,
            _registration: None,
            whole: Some(Arc::clone(self.whole.as_ref().unwrap_or(self))),
        }
    }
}

fn is_on_host(member: &&Arc<Readable>) -> bool {
    member.region.on_device().is_none()
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct KeyedRange {
    pub start: usize,
    pub end: usize,
    pub lkey: u32,
}

impl KeyedRange {
    fn of(region: &Region, lkey: u32) -> Self {
        let start = region.at(0, 0).addr();
        let end = start + region.len();
        Self { start, end, lkey }
    }

    #[inline]
    fn holds(&self, start: usize, end: usize) -> bool {
        self.start <= start && end <= self.end
    }
}

#[derive(Default)]
struct Table {
    /// One for each listing.
    members: Vec<Arc<Readable>>,
    /// None is inside another, so they rise by both start and end.
    ranges: Vec<KeyedRange>,
    /// The members in device memory, whose addresses may be anything, by where their regions are.
    on_device: Vec<(usize, u32)>,
}

impl Table {
    fn new(mut members: Vec<Arc<Readable>>) -> Self {
        let range = |member: &Arc<Readable>| KeyedRange::of(&member.region, member.lkey);
        members.sort_by_key(|member| (range(member).start, Reverse(range(member).end)));
        let mut ranges: Vec<_> = members.iter().filter(is_on_host).map(range).collect();
        ranges.dedup_by(|later, earlier| later.end <= earlier.end);
        let others = members.iter().filter(|member| !is_on_host(member));
        let mut on_device: Vec<_> = others
            .map(|one| (Arc::as_ptr(&one.region).addr(), one.lkey))
            .collect();
        on_device.sort_unstable();
        Self {
            members,
            ranges,
            on_device,
        }
    }

    #[inline]
    fn find(&self, start: usize, end: usize) -> Option<KeyedRange> {
        let before = self.ranges.partition_point(|range| range.start <= start);
        let nearest = self.ranges[..before].last()?;
        nearest.holds(start, end).then_some(*nearest)
    }
}

#[derive(Default)]
pub(crate) struct Registry {
    table: ArcSwap<Table>,
    /// Counts the changes, as it is cheaper to read than the table.
    version: AtomicU64,
    changing: Mutex<()>,
}

impl Registry {
    /// Lets the card read `region`. Bytes that are registered already are not registered again.
    pub(crate) fn add(self: &Arc<Self>, device: &Adapter, region: &Arc<Region>) -> Result<Listing> {
        let wanted = KeyedRange::of(region, 0);
        let registration = self.change(|members| {
            let known = (members.iter())
                .filter(|member| is_on_host(member) && region.on_device().is_none())
                .find(|member| KeyedRange::of(&member.region, 0).holds(wanted.start, wanted.end));
            let registration = Arc::new(match known {
                Some(known) => known.part(region),
                None => Readable::new(device, region)?,
            });
            members.push(Arc::clone(&registration));
            Ok(registration)
        })?;
        Ok(Listing {
            registration,
            registry: Arc::clone(self),
        })
    }

    pub(crate) fn add_device_memory(
        self: &Arc<Self>,
        device: &Adapter,
        memory: DeviceMemory,
    ) -> Result<DeviceSlice> {
        device.card_for_device_memory()?;
        DeviceSlice::new(memory, |region| self.add(device, region))
    }

    /// A registration that holds these bytes.
    pub(super) fn find(&self, bytes: &[u8]) -> Option<Arc<Readable>> {
        let start = bytes.as_ptr().addr();
        let holds = |member: &&Arc<Readable>| {
            KeyedRange::of(&member.region, 0).holds(start, start + bytes.len())
        };
        self.table
            .load()
            .members
            .iter()
            .filter(is_on_host)
            .find(holds)
            .cloned()
    }

    pub(super) fn find_on_device(&self, slice: &DeviceSlice) -> Option<Arc<Readable>> {
        let holds = |member: &&Arc<Readable>| Arc::ptr_eq(&member.region, &slice.region);
        self.table.load().members.iter().find(holds).cloned()
    }

    fn change<T>(&self, edit: impl FnOnce(&mut Vec<Arc<Readable>>) -> T) -> T {
        let lock = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
        let mut members = self.table.load().members.clone();
        let result = edit(&mut members);
        let _old = self.table.swap(Arc::new(Table::new(members)));
        self.version.fetch_add(1, Release);
        // Before the old table, whose owners' destructors may come back here.
        drop(lock);
        result
    }
}

/// Keeps a region in the table.
pub(crate) struct Listing {
    registration: Arc<Readable>,
    registry: Arc<Registry>,
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.registry.change(|members| {
            let ours = (members.iter()).position(|member| Arc::ptr_eq(member, &self.registration));
            ours.map(|index| members.remove(index))
        });
    }
}

/// One sender's view of the registry. It keeps what its packets in flight were found in.
pub(super) struct LkeyCache {
    registry: Arc<Registry>,
    table: Option<Arc<Table>>,
    /// The registry's, just before `table` was taken.
    version: u64,
    last_hit: KeyedRange,
    /// The number of the packet after the last that `table` served, if it served any.
    used_until: Option<u64>,
    /// Earlier tables, each with that number.
    retired: VecDeque<(u64, Arc<Table>)>,
}

impl LkeyCache {
    /// For up to `depth` packets in flight.
    pub(super) fn new(registry: &Arc<Registry>, depth: usize) -> Self {
        Self {
            registry: Arc::clone(registry),
            table: None,
            version: 0,
            last_hit: KeyedRange::default(),
            used_until: None,
            retired: VecDeque::with_capacity(depth),
        }
    }

    /// Catches up with the registry. Call it before each burst.
    #[inline]
    pub(super) fn refresh(&mut self) {
        let version = self.registry.version.load(Acquire);
        if self.table.is_none() || version != self.version {
            self.take_latest(version);
        }
    }

    #[inline(never)]
    fn take_latest(&mut self, version: u64) {
        self.version = version;
        let latest = self.registry.table.load();
        if !(self.table.as_ref()).is_some_and(|table| Arc::ptr_eq(table, &latest)) {
            self.last_hit = KeyedRange::default();
            let old = self.table.replace(Arc::clone(&latest));
            self.retired.extend(self.used_until.take().zip(old));
        }
    }

    /// The lkey of one registration that holds all of `bytes`, which are not empty.
    #[inline]
    pub(super) fn lkey_of(&mut self, bytes: &[u8]) -> Option<u32> {
        let start = bytes.as_ptr().addr();
        Some(self.range_of(start, start + bytes.len())?.lkey)
    }

    #[inline]
    pub(super) fn lkey_on_device(&self, slice: &DeviceSlice) -> Option<u32> {
        let (known, region) = (
            &self.table.as_ref()?.on_device,
            Arc::as_ptr(&slice.region).addr(),
        );
        Some(known[known.binary_search_by_key(&region, |one| one.0).ok()?].1)
    }

    /// One registration that holds the addresses from `start` until `end`, which is later.
    #[inline]
    pub(super) fn range_of(&mut self, start: usize, end: usize) -> Option<KeyedRange> {
        if !self.last_hit.holds(start, end) {
            self.last_hit = self.table.as_ref()?.find(start, end)?;
        }
        Some(self.last_hit)
    }

    /// Keeps the lkeys that were found valid for the packets before number `until`.
    #[inline]
    pub(super) fn hold(&mut self, until: u64) {
        self.used_until = Some(until);
    }

    /// The card is done with the packets before number `completed`.
    #[inline]
    pub(super) fn release(&mut self, completed: u64) {
        while self.retired.front().is_some_and(|old| old.0 <= completed) {
            self.retired.pop_front();
        }
        // An idle sender must not keep memory pinned that its user has dropped.
        if self.used_until.is_none_or(|until| until <= completed) {
            (self.last_hit, self.used_until) = (KeyedRange::default(), None);
            self.table = None;
        }
    }
}
