//! Equal buffers in one region, each with one owner at a time.
//!
//! Free buffers are a list through `links`. Taking one is plain work on the pool's own part of the
//! list, and dropping one is a single atomic exchange. Nothing is counted until the pool is gone.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::{fmt, iter, slice};

use super::Region;
use crate::error::{Error, Result};

const END: u32 = u32::MAX;
/// In place of the list of returned buffers, once there is no pool to return them to.
const CLOSED: u32 = u32::MAX - 1;

struct Shared {
    /// The buffer after each free one.
    links: Box<[AtomicU32]>,
    /// The first of the buffers that were dropped since the pool last looked.
    returned: AtomicU32,
    /// The pool and all its buffers, less those that will never be used again.
    owners: AtomicUsize,
    buffer_len: usize,
    stride: usize,
    region: Arc<Region>,
    _registration: Box<dyn Send + Sync>,
}

/// Gives up `count` shares, and frees the pool with the last.
///
/// # Safety
/// The shares are the caller's, which uses `shared` no more.
unsafe fn disown(shared: NonNull<Shared>, count: usize) {
    // SAFETY: the caller's shares keep it alive, and after the last nobody else can reach it.
    unsafe {
        if shared.as_ref().owners.fetch_sub(count, AcqRel) == count {
            drop(Box::from_raw(shared.as_ptr()));
        }
    }
}

/// Buffers of one size in registered memory, from [`Device::pool`](crate::Device::pool) or
/// [`Device::pool_in`](crate::Device::pool_in).
///
/// Every sender of that device can send them. The memory stays, and stays registered, until the
/// pool and all its buffers are gone.
pub struct Pool {
    shared: NonNull<Shared>,
    /// The first of the free buffers that only the pool can reach.
    free: u32,
}

// SAFETY: `Shared` is `Send` and `Sync`, and the pool's part of the list changes only by `&mut`.
unsafe impl Send for Pool {}
// SAFETY: as above.
unsafe impl Sync for Pool {}

impl Pool {
    /// Cuts up a region, which it takes so that no other handle can reach the bytes. A buffer starts
    /// every `stride` bytes. What `register` gives is kept for as long as the region.
    pub(crate) fn carve<R: Send + Sync + 'static>(
        region: Region,
        buffer_len: usize,
        stride: usize,
        register: impl FnOnce(&Arc<Region>) -> Result<R>,
    ) -> Result<Self> {
        assert!(region.is_writable(), "a pool's memory must be writable");
        assert!(buffer_len <= stride);
        let region = Arc::new(region);
        let registration = register(&region)?;
        let count = (region.len() / stride).min(CLOSED as usize) as u32;
        let link = |next| AtomicU32::new(if next < count { next } else { END });
        let shared = Box::new(Shared {
            links: (1..=count).map(link).collect(),
            returned: AtomicU32::new(END),
            owners: AtomicUsize::new(count as usize + 1),
            buffer_len,
            stride,
            region,
            _registration: Box::new(registration),
        });
        Ok(Self {
            shared: Box::leak(shared).into(),
            free: if count > 0 { 0 } else { END },
        })
    }

    #[inline]
    fn shared(&self) -> &Shared {
        // SAFETY: the pool has a share of it.
        unsafe { self.shared.as_ref() }
    }

    /// A free buffer, at its full length and with what it held before. `None` if all are in use.
    #[inline]
    pub fn take(&mut self) -> Option<Buffer> {
        if self.free == END {
            self.free = self.shared().returned.swap(END, Acquire);
        }
        let (index, shared) = (self.free, self.shared());
        let next = shared.links.get(index as usize)?.load(Relaxed);
        let len = shared.buffer_len;
        let start = shared.region.at(index as usize * shared.stride, len);
        self.free = next;
        Some(Buffer {
            start,
            len,
            shared: self.shared,
        })
    }

    /// How many buffers it has, free or not.
    pub fn buffers(&self) -> usize {
        self.shared().links.len()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let shared = self.shared();
        let after = |&index: &u32| Some(shared.links.get(index as usize)?.load(Relaxed));
        let length = |first| iter::successors(Some(first), after).count() - 1;
        let free = length(self.free) + length(shared.returned.swap(CLOSED, Acquire));
        // SAFETY: these are the shares of the pool and of the buffers that it will never hand out.
        unsafe { disown(self.shared, 1 + free) };
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("buffers", &self.buffers())
            .field("buffer_len", &self.shared().buffer_len)
            .finish()
    }
}

/// The only handle to some bytes of a [`Pool`]. Dropping it, on any thread, frees it for reuse.
///
/// A sender owns it while the card reads it, so nothing can change it then:
///
/// ```compile_fail,E0499
/// # use rawlane::{Buffer, frames::Sender};
/// # fn f(sender: &mut Sender<Buffer>, mut burst: Vec<Buffer>) {
/// let bytes = &mut burst[0];
/// sender.send(&mut burst);
/// bytes[0] = 1;
/// # }
/// ```
///
/// The other way round is fine:
///
/// ```no_run
/// # use rawlane::{Buffer, frames::Sender};
/// # fn f(sender: &mut Sender<Buffer>, mut burst: Vec<Buffer>) {
/// let bytes = &mut burst[0];
/// bytes[0] = 1;
/// sender.send(&mut burst);
/// # }
/// ```
///
/// No second handle can be kept:
///
/// ```compile_fail,E0277
/// fn second(buffer: &rawlane::Buffer) -> rawlane::Buffer {
///     Clone::clone(buffer)
/// }
/// ```
pub struct Buffer {
    start: *mut u8,
    len: usize,
    shared: NonNull<Shared>,
}

// SAFETY: a buffer is the only handle to its bytes, and `Shared` is `Send` and `Sync`.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// The length that it had when it was taken, which is the most that it can have.
    #[inline]
    pub fn capacity(&self) -> usize {
        // SAFETY: the buffer has a share of it.
        unsafe { self.shared.as_ref().buffer_len }
    }

    /// Makes it shorter, or longer again. No byte changes.
    #[inline]
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        if len > self.capacity() {
            return Err(Error::invalid(format!(
                "a buffer of {} bytes cannot hold {len}; make a pool of longer buffers",
                self.capacity()
            )));
        }
        self.len = len;
        Ok(())
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes left the free list for this handle alone, and devices only read them.
        unsafe { slice::from_raw_parts(self.start, self.len) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`. A sender owns the handle while its device reads.
        unsafe { slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl AsRef<[u8]> for Buffer {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Buffer {
    #[inline]
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the buffer has a share until the exchange, which is its last access.
        let shared = unsafe { self.shared.as_ref() };
        let (links, returned) = (&shared.links, &shared.returned);
        // Not kept in the handle, which senders move twice for each packet.
        let index = (self.start.addr() - shared.region.at(0, 0).addr()) / shared.stride;
        let mut first = returned.load(Relaxed);
        while first != CLOSED {
            links[index].store(first, Relaxed);
            match returned.compare_exchange_weak(first, index as u32, Release, Relaxed) {
                Ok(_) => return,
                Err(changed) => first = changed,
            }
        }
        // SAFETY: the pool did not find this buffer free, so it left its share alone.
        unsafe { disown(self.shared, 1) };
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer")
            .field("len", &self.len)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use super::*;

    /// Four buffers, and a count that falls to 1 when the pool is freed.
    fn pool() -> (Pool, Arc<()>) {
        let (region, alive) = (Region::new(256).unwrap(), Arc::new(()));
        let pool = Pool::carve(region, 10, 64, |_| Ok(Arc::clone(&alive)));
        (pool.unwrap(), alive)
    }

    #[test]
    #[should_panic = "must be writable"]
    fn bytes_that_were_lent_to_be_read_cannot_become_buffers() {
        let _ = Pool::carve(Region::of_shared([0; 64]), 8, 8, |_| Ok(()));
    }

    #[test]
    fn each_buffer_has_one_holder() {
        let (mut pool, _) = pool();
        for _ in 0..3 {
            let mut all: Vec<_> = iter::from_fn(|| pool.take()).collect();
            all.sort_by_key(|buffer| buffer.as_ptr());
            let offset = |buffer: &Buffer| (buffer.as_ptr().addr() % 256, buffer.len());
            let places: Vec<_> = all.iter().map(offset).collect();
            assert_eq!(places, [(0, 10), (64, 10), (128, 10), (192, 10)]);
            all[0].set_len(3).unwrap();
            assert!(all[0].len() == 3 && all[0].set_len(11).is_err());
        }
    }

    #[test]
    fn the_memory_goes_with_the_last_handle() {
        for held in 0..4 {
            let (mut pool, alive) = pool();
            let mut buffers: Vec<_> = (0..=held).flat_map(|_| pool.take()).collect();
            buffers.pop();
            drop(pool);
            while let Some(mut buffer) = buffers.pop() {
                assert_eq!(Arc::strong_count(&alive), 2);
                buffer.fill(1);
            }
            assert_eq!(Arc::strong_count(&alive), 1);
        }
    }

    #[test]
    fn other_threads_return_buffers_while_the_pool_is_used_and_dropped() {
        for round in 0..200 {
            let (mut pool, alive) = pool();
            let (give, given) = mpsc::channel::<(Buffer, u8)>();
            let returner = thread::spawn(move || {
                (given.iter()).for_each(|(buffer, mark)| assert_eq!(*buffer, [mark; 10]));
            });
            for mark in 0..round {
                if let Some(mut buffer) = pool.take() {
                    buffer.fill(mark);
                    give.send((buffer, mark)).unwrap();
                }
                thread::yield_now();
            }
            drop((pool, give));
            returner.join().unwrap();
            assert_eq!(Arc::strong_count(&alive), 1);
        }
    }
}
