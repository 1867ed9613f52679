//! The user's memory, registered to be read.

use std::ops::{Bound, Deref, RangeBounds};
use std::sync::Arc;
use std::{fmt, ptr};

use super::Region;
use crate::error::Result;

/// Bytes of yours that [`Device::register`](crate::Device::register) has registered, or a part of
/// them. Clones and slices share them.
///
/// While any of these handles lives, the device's senders take every slice of the same bytes,
/// whatever type holds it. After the last is dropped, and the sends that were in flight then have
/// been reaped, the memory is deregistered and its owner is dropped.
///
/// It cannot be written, because a card may be reading it:
///
/// ```compile_fail,E0594
/// # fn f(device: &rawlane::Device) -> rawlane::Result<()> {
/// let mut memory = device.register(vec![0; 4096])?;
/// memory[0] = 1;
/// # Ok(()) }
/// ```
///
/// It cannot be borrowed, because forgetting a handle would end the loan and not the reading:
///
/// ```compile_fail,E0597
/// # fn f(device: &rawlane::Device) -> rawlane::Result<()> {
/// let bytes = vec![0; 4096];
/// std::mem::forget(device.register(&bytes)?);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Memory {
    bytes: *const [u8],
    _kept: Arc<dyn Send + Sync>,
}

// SAFETY: the bytes are only read, and what keeps them is `Send` and `Sync`.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    /// All of a region, which it takes so that no handle can write the bytes. What `register` gives
    /// is kept for as long.
    pub(crate) fn new<R: Send + Sync + 'static>(
        region: Region,
        register: impl FnOnce(&Arc<Region>) -> Result<R>,
    ) -> Result<Self> {
        assert!(region.file().is_none(), "another process may write it");
        let region = Arc::new(region);
        Ok(Self {
            bytes: ptr::slice_from_raw_parts(region.at(0, region.len()), region.len()),
            _kept: Arc::new((register(&region)?, region)),
        })
    }

    /// A handle to some of the bytes, or `None` if the range is not within them.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Option<Self> {
        let range: (Bound<_>, Bound<_>) =
            (range.start_bound().cloned(), range.end_bound().cloned());
        Some(Self {
            bytes: self.get(range)?,
            ..self.clone()
        })
    }
}

impl Deref for Memory {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are in the region that is kept, which nothing writes.
        unsafe { &*self.bytes }
    }
}

impl AsRef<[u8]> for Memory {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "another process may write it"]
    fn a_mapping_that_its_producer_writes_cannot_be_read_as_fixed_bytes() {
        let producers = Region::shareable(4096).unwrap();
        let file = producers.file().unwrap().try_clone_to_owned().unwrap();
        let _ = Memory::new(Region::of_file(file).unwrap(), |_| Ok(()));
    }
}
