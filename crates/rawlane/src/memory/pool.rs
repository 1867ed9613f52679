//! Equal buffers in one region, each with one owner at a time.

use std::slice;
use std::sync::Arc;

use crossbeam_queue::ArrayQueue;

use super::Region;
use crate::Result;

const PAGE: usize = 4096;

#[derive(Debug)]
struct Shared {
    region: Arc<Region>,
    buffer_len: usize,
    /// Offsets of the buffers that nobody holds.
    free: ArrayQueue<usize>,
}

#[derive(Debug)]
pub(crate) struct Pool(Arc<Shared>);

impl Pool {
    pub(crate) fn new(buffers: usize, buffer_len: usize) -> Result<Self> {
        let stride = buffer_len.next_multiple_of(PAGE);
        let free = ArrayQueue::new(buffers);
        for buffer in 0..buffers {
            free.force_push(buffer * stride);
        }
        let region = Arc::new(Region::new(buffers * stride)?);
        Ok(Self(Arc::new(Shared {
            region,
            buffer_len,
            free,
        })))
    }

    pub(crate) fn region(&self) -> &Arc<Region> {
        &self.0.region
    }

    pub(crate) fn take(&self) -> Option<Buffer> {
        self.0.free.pop().map(|offset| Buffer {
            pool: Arc::clone(&self.0),
            offset,
        })
    }
}

/// The only handle to its bytes. Dropping it returns them to the pool.
#[derive(Debug)]
pub(crate) struct Buffer {
    pool: Arc<Shared>,
    offset: usize,
}

impl Buffer {
    fn start(&self) -> *mut u8 {
        self.pool.region.at(self.offset, self.pool.buffer_len)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the offset left the free list for this handle alone, and devices only read it.
        unsafe { slice::from_raw_parts(self.start(), self.pool.buffer_len) }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`. A send queue owns the handle while its device reads.
        unsafe { slice::from_raw_parts_mut(self.start(), self.pool.buffer_len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.pool.free.force_push(self.offset);
    }
}
