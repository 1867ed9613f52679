//! Memory that a card can reach and the CPU cannot, such as a GPU's.

use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, OnceLock, Weak};

use super::mover::{Mover, address};
use super::moves::Moves;
use super::region::Region;
use crate::error::{Error, Result};

/// Part of a GPU's memory, or of any other that the CPU is never to touch.
///
/// A receiver takes it with [`device_memory`](crate::ReceiverBuilder::device_memory), and senders
/// with [`Device::register_device_memory`](crate::Device::register_device_memory). It needs a verbs
/// card. `docs/gpu.md` is the manual; no GPU or card has confirmed any of it.
pub struct DeviceMemory {
    address: u64,
    len: usize,
    dmabuf: Option<(OwnedFd, u64)>,
    owner: Box<dyn Send>,
    mover: Option<Box<dyn Mover>>,
}

/// What a region has besides, if it is device memory.
#[derive(Debug)]
pub(crate) struct OnDevice {
    /// With the region's offset in it. Without one, the address alone names the memory.
    pub dmabuf: Option<(OwnedFd, u64)>,
    pub(super) moves: OnceLock<Weak<Moves>>,
}

impl DeviceMemory {
    /// `len` bytes of a dma-buf from `offset` on. `address` is what the device calls the first of
    /// them, and must be equal to `offset` modulo the page size. The descriptor is duplicated.
    pub fn dmabuf(dmabuf: impl AsFd, offset: u64, len: usize, address: u64) -> Result<Self> {
        let failed = |cause| Error::io("use the dma-buf's descriptor", cause);
        let dmabuf = dmabuf.as_fd().try_clone_to_owned().map_err(failed)?;
        let size =
            (rustix::fs::fstat(&dmabuf).map_err(|cause| failed(cause.into()))?).st_size as u64;
        // SAFETY: it takes no address.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
        if offset > size || len as u64 > size - offset {
            return Err(Error::invalid(format!(
                "the dma-buf has {size} bytes, which is too small for {len} from offset {offset} \
                 on; export all of the memory, or give a part that lies within it"
            )));
        } else if offset % page != address % page {
            return Err(Error::invalid(format!(
                "offset {offset:#x} and address {address:#x} are misaligned: they must be equal \
                 modulo {page}; export the dma-buf from the start of a page, and count the offset \
                 from there"
            )));
        }
        Self::new(address, len, Some((dmabuf, offset)))
    }

    /// `len` bytes at a pointer that `ibv_reg_mr` takes: with the `nvidia-peermem` module, one from
    /// `cudaMalloc`.
    ///
    /// # Safety
    /// The card will read and write there. The bytes must stay allocated until the
    /// [owner](Self::owned_by) is dropped, and no Rust reference may cover them.
    pub unsafe fn pointer(address: u64, len: usize) -> Result<Self> {
        Self::new(address, len, None)
    }

    fn new(address: u64, len: usize, dmabuf: Option<(OwnedFd, u64)>) -> Result<Self> {
        if len == 0 || len > isize::MAX as usize || address.checked_add(len as u64).is_none() {
            return Err(Error::invalid(format!(
                "there is no device memory of {len} bytes at {address:#x}; give its true length"
            )));
        }
        Ok(Self {
            address,
            len,
            dmabuf,
            owner: Box::new(()),
            mover: None,
        })
    }

    /// Keeps `owner` until the card and all blocks are done with the memory. If a card has failed
    /// and may still use it, that is for ever.
    #[must_use]
    pub fn owned_by(mut self, owner: impl Send + 'static) -> Self {
        self.owner = Box::new(owner);
        self
    }

    /// Has a receiver copy, fill and flush with your functions, and not with the card.
    #[must_use]
    pub fn moved_by(mut self, mover: impl Mover + 'static) -> Self {
        self.mover = Some(Box::new(mover));
        self
    }

    pub(crate) fn into_parts(self) -> (Region, Option<Box<dyn Mover>>) {
        let part = OnDevice {
            dmabuf: self.dmabuf,
            moves: OnceLock::new(),
        };
        let region = Region::of_device(self.address, self.len, part, self.owner);
        (region, self.mover)
    }
}

impl fmt::Debug for DeviceMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceMemory")
            .field("address", &format_args!("{:#x}", self.address))
            .field("len", &self.len)
            .finish_non_exhaustive()
    }
}

/// [`DeviceMemory`] that is registered for sending, or a part of it. Clones and slices share it.
///
/// It is a packet, or [part of one](crate::Gather). Finish the work that writes its bytes before you
/// send it, and leave them alone until the sender has given it back.
#[derive(Clone)]
pub struct DeviceSlice {
    address: u64,
    len: usize,
    /// Before the region, so that it is deregistered first.
    _registered: Arc<dyn Send + Sync>,
    pub(crate) region: Arc<Region>,
}

impl DeviceSlice {
    /// All of the memory. What `register` gives is kept for as long.
    pub(crate) fn new<R: Send + Sync + 'static>(
        memory: DeviceMemory,
        register: impl FnOnce(&Arc<Region>) -> Result<R>,
    ) -> Result<Self> {
        let region = Arc::new(memory.into_parts().0);
        Ok(Self {
            address: address(region.at(0, 0)),
            len: region.len(),
            _registered: Arc::new(register(&region)?),
            region,
        })
    }

    /// What the device calls its first byte.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// In bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A handle to some of the bytes, or `None` if the range is not within them.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Option<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.checked_add(1)?,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.checked_add(1)?,
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        (start <= end && end <= self.len).then(|| Self {
            address: self.address + start as u64,
            len: end - start,
            ..self.clone()
        })
    }
}

impl fmt::Debug for DeviceSlice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceSlice")
            .field("address", &format_args!("{:#x}", self.address))
            .field("len", &self.len)
            .finish_non_exhaustive()
    }
}
