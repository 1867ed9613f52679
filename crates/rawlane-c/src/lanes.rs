//! What the receivers of datagrams and of frames share: numbered lanes, and a batch that is lent.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;
use std::time::{Duration, SystemTime};

use rawlane::{Counts, Device, Lane};

use crate::arguments::{array, result, timeout};
use crate::handle::{self, Handle, State};
use crate::held::{Entries, Entry};
use crate::report::{DatagramReport, Kept};
use crate::status::{Failure, OK, Result, Status, guard};

/// The library's receiver of datagrams or of frames.
pub trait Receives: AsFd + Send + 'static {
    const HAS_FRAMES: bool;
    type Batch: Copy + Send;
    /// A packet as C sees it.
    type Shown: Default + Copy;
    /// What keeps a held packet's bytes.
    type Keeper: Send;

    fn receive(&'static mut self, timeout: Duration) -> rawlane::Result<Option<Self::Batch>>;
    fn leave(&mut self, lane: Lane) -> rawlane::Result<()>;
    fn arm(&mut self) -> rawlane::Result<bool>;
    fn account(&self) -> (Counts, Vec<String>);

    fn lane(batch: Self::Batch) -> Lane;
    fn describe(batch: Self::Batch, lane: u64) -> impl ExactSizeIterator<Item = Self::Shown>;
    /// It also points `shown` to the bytes that are kept, which may be a copy.
    fn hold(batch: Self::Batch, index: usize, shown: &mut Self::Shown) -> Option<Self::Keeper>;
}

pub struct LaneReceiver<R: Receives> {
    /// It borrows from `inner`, so it is ended before that is changed.
    batch: Option<R::Batch>,
    inner: R,
    device: Device,
    /// With their numbers, none of which is used twice.
    lanes: Vec<(Lane, u64)>,
    next_lane: u64,
    /// The first are the batch's packets.
    lent: Vec<Entry<R::Shown, R::Keeper>>,
    /// One to each of those.
    pointers: Vec<*const R::Shown>,
    held: Entries<R::Shown, R::Keeper>,
    report: Kept<DatagramReport>,
}

// SAFETY: its pointers are into memory that it owns, and C uses it on one thread at a time.
unsafe impl<R: Receives> Send for LaneReceiver<R> {}

impl<R: Receives> State for LaneReceiver<R> {
    const NAME: &str = "receiver";
    type Shared = ();
}

impl<R: Receives> LaneReceiver<R> {
    pub(crate) fn new(device: Device, inner: R) -> Self {
        Self {
            batch: None,
            inner,
            device,
            lanes: Vec::new(),
            next_lane: 0,
            lent: Vec::new(),
            pointers: Vec::new(),
            held: Entries::new(),
            report: Kept::new(),
        }
    }

    /// It ends the batch.
    pub(crate) fn inner(&mut self) -> &mut R {
        self.batch = None;
        &mut self.inner
    }

    pub(crate) fn batch(&self) -> Result<R::Batch> {
        self.batch.ok_or_else(|| {
            Failure::invalid(
                "no batch is lent; call this straight after the receiver has given one",
            )
        })
    }

    pub(crate) fn number(&mut self, lane: Lane) -> u64 {
        self.lanes.push((lane, self.next_lane));
        self.next_lane += 1;
        self.next_lane - 1
    }

    pub(crate) fn lane(&self, number: u64) -> Result<Lane> {
        let found = self.lanes.iter().find(|one| one.1 == number);
        let refusal = || Failure::invalid(format!("lane {number} is not joined"));
        Ok(found.ok_or_else(refusal)?.0)
    }

    pub(crate) fn leave(&mut self, number: u64) -> Result<()> {
        let lane = self.lane(number)?;
        self.lanes.retain(|one| one.1 != number);
        Ok(self.inner().leave(lane)?)
    }

    /// Tells how many packets it has lent.
    #[inline]
    fn receive(&mut self, timeout: Duration) -> Result<Option<usize>> {
        // SAFETY: the batch is kept no longer than until `inner` is next changed or dropped. It
        // points only to memory that `inner` has on the heap.
        self.batch = unsafe { &mut *ptr::from_mut(self.inner()) }.receive(timeout)?;
        let Some(batch) = self.batch else {
            return Ok(None);
        };
        // Only the lane that a spread receiver starts with is not listed.
        let lane = self.lanes.iter().find(|one| one.0 == R::lane(batch));
        let packets = R::describe(batch, lane.map_or(0, |one| one.1));
        let count = packets.len();
        if count > self.lent.len() {
            (self.lent).resize_with(count.next_power_of_two(), Entry::default);
            self.pointers.resize(self.lent.len(), ptr::null());
        }
        for ((entry, pointer), shown) in self.lent.iter_mut().zip(&mut self.pointers).zip(packets) {
            entry.shown = shown;
            *pointer = ptr::from_ref(entry).cast();
        }
        Ok(Some(count))
    }

    pub(crate) fn hold(&mut self, index: usize) -> Result<*const R::Shown> {
        let batch = self.batch()?;
        let held = self.lent.get(index).and_then(|entry| {
            let mut shown = entry.shown;
            let keeper = R::hold(batch, index, &mut shown)?;
            Some(self.held.hand_out(shown, keeper))
        });
        held.ok_or_else(|| Failure::invalid(format!("the batch has no packet {index}")))
    }

    pub(crate) fn descriptor(&mut self) -> Result<c_int> {
        Ok(self.inner.as_fd().as_raw_fd())
    }

    pub(crate) fn arm(&mut self) -> Result<bool> {
        Ok(self.inner().arm()?)
    }

    pub(crate) fn report(&mut self) -> Result<*const DatagramReport> {
        let (counts, warnings) = self.inner.account();
        Ok(self
            .report
            .show(counts, &warnings, &self.device, R::HAS_FRAMES))
    }
}

#[inline]
pub(crate) fn next<R: Receives>(
    receiver: Option<&Handle<LaneReceiver<R>>>,
    timeout_ms: c_int,
    (packets, name): (Option<&mut MaybeUninit<*const *const R::Shown>>, &str),
    count: Option<&mut MaybeUninit<usize>>,
) -> Status {
    guard(|| {
        let (count, packets) = (result(count, "count")?, result(packets, name)?);
        handle::enter(receiver, |receiver| {
            let Some(lent) = receiver.receive(timeout(timeout_ms).unwrap_or(Duration::MAX))? else {
                return Ok(Status::RAWLANE_TIMEOUT);
            };
            (*packets, *count) = (receiver.pointers.as_ptr(), lent);
            OK
        })
    })
}

/// The body of a function that opens `count` receivers, each with a lane 0.
///
/// # Safety
/// `places` is null, or has room for `count`.
pub(crate) unsafe fn open_spread<R: Receives>(
    places: *mut *mut Handle<LaneReceiver<R>>,
    count: usize,
    spread: impl FnOnce() -> Result<(Device, Vec<R>)>,
) -> Status {
    guard(|| {
        let places = array(places.cast::<MaybeUninit<_>>(), count, "receivers")?.cast_mut();
        let (device, receivers) = spread()?;
        // SAFETY: the caller's.
        for (place, inner) in unsafe { &mut *places }.iter_mut().zip(receivers) {
            let mut receiver = LaneReceiver::new(device.clone(), inner);
            receiver.next_lane = 1;
            place.write(handle::new((receiver, ())));
        }
        OK
    })
}

/// Since 1970, or 0.
#[inline]
pub(crate) fn nanoseconds(time: Option<SystemTime>) -> u64 {
    let since_1970 = time.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    since_1970.unwrap_or_default().as_nanos() as u64
}
