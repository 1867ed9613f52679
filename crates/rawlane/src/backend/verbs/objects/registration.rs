//! Memory that a card may reach.

use std::ffi::{c_int, c_void};
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::{Arc, PoisonError};
use std::{io, mem};

use super::{Context, created, pinning_error};
use crate::backend::verbs::sys;
use crate::error::{Error, Result};
use crate::memory::Region;

/// A region with the lkey that descriptors name it by.
pub(crate) struct Registration {
    pub lkey: u32,
    pub(super) rkey: u32,
    pub region: Arc<Region>,
    handle: NonNull<sys::ibv_mr>,
    context: Arc<Context>,
}

// SAFETY: the handle is used only to deregister, which any thread may do.
unsafe impl Send for Registration {}
// SAFETY: as above.
unsafe impl Sync for Registration {}

impl Registration {
    /// Lets the card read the region, and write it if `writable`.
    pub(crate) fn new(
        context: &Arc<Context>,
        region: &Arc<Region>,
        writable: bool,
    ) -> Result<Self> {
        let access = if writable {
            sys::IBV_ACCESS_LOCAL_WRITE
        } else {
            0
        };
        Self::with(
            context,
            region,
            access,
            context.abilities.tunings.relaxed_ordering,
        )
    }

    /// Lets it write the region, with no write passing another.
    pub(super) fn ordered(context: &Arc<Context>, region: &Arc<Region>) -> Result<Self> {
        Self::with(context, region, sys::IBV_ACCESS_LOCAL_WRITE, false)
    }

    /// Lets it write the region. Device memory is registered once, as a GPU can show only so much
    /// of it, and also for the card's own copies.
    pub(super) fn shared(context: &Arc<Context>, region: &Arc<Region>) -> Result<Arc<Self>> {
        if region.on_device().is_none() {
            return Self::new(context, region, true).map(Arc::new);
        }
        let mut latest = (context.device_memory.lock()).unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = latest
            .upgrade()
            .filter(|known| Arc::ptr_eq(&known.region, region))
        {
            return Ok(known);
        }
        let access = sys::IBV_ACCESS_LOCAL_WRITE
            | sys::IBV_ACCESS_REMOTE_WRITE
            | sys::IBV_ACCESS_REMOTE_READ;
        let new = Arc::new(Self::with(context, region, access, false)?);
        *latest = Arc::downgrade(&new);
        Ok(new)
    }

    fn with(
        context: &Arc<Context>,
        region: &Arc<Region>,
        access: c_int,
        is_relaxed: bool,
    ) -> Result<Self> {
        // Pinned pages cannot move.
        region.prefer_node(context.numa_node);
        let (start, len) = (region.at(0, region.len()).cast::<c_void>(), region.len());
        let (verbs, domain) = (context.verbs, context.domain);
        let dmabuf = region.on_device().and_then(|part| part.dmabuf.as_ref());
        // SAFETY: the region stays mapped for as long as the registration lives.
        let handle = created(unsafe {
            match (dmabuf, verbs.ibv_reg_mr_iova2.filter(|_| is_relaxed)) {
                (Some((fd, offset)), _) => {
                    let register = verbs.ibv_reg_dmabuf_mr.ok_or_else(|| {
                        Error::unavailable(
                            "this libibverbs has no ibv_reg_dmabuf_mr; install rdma-core 34 or \
                             later, or give a pointer that nvidia-peermem knows",
                        )
                    })?;
                    register(
                        domain,
                        *offset,
                        len,
                        start.addr() as u64,
                        fd.as_raw_fd(),
                        access,
                    )
                }
                (None, Some(register)) => {
                    let access = access | sys::IBV_ACCESS_RELAXED_ORDERING;
                    register(domain, start, len, start.addr() as u64, access as _)
                }
                (None, None) => (verbs.ibv_reg_mr)(domain, start, len, access),
            }
        })
        .map_err(|cause| refusal(region, &cause))?;
        Ok(Self {
            // SAFETY: the library has just filled in the structure.
            lkey: unsafe { handle.as_ref().lkey },
            // SAFETY: as above.
            rkey: unsafe { handle.as_ref().rkey },
            handle,
            region: Arc::clone(region),
            context: Arc::clone(context),
        })
    }
}

fn refusal(region: &Region, cause: &io::Error) -> Error {
    let action = format!("register {} KiB", region.len() >> 10);
    let fix = match (
        region.on_device().map(|part| &part.dmabuf),
        cause.raw_os_error(),
    ) {
        (Some(Some(_)), Some(libc::EOPNOTSUPP | libc::EPROTONOSUPPORT)) => {
            "a dma-buf needs Linux 5.12 or later, with on-demand paging for InfiniBand"
        }
        (Some(Some(_)), _) => {
            "check that the descriptor is a dma-buf, and that it fits the GPU's BAR1 window"
        }
        (Some(None), Some(libc::EFAULT)) => {
            "check the pointer, and load nvidia-peermem with `sudo modprobe nvidia-peermem`, or \
             give a dma-buf"
        }
        _ => return pinning_error(&action, cause),
    };
    Error::unavailable(format!("cannot {action} of device memory: {cause}; {fix}"))
        .with_errno_of(cause)
}

/// The regions of one table. Clones share them.
#[derive(Clone)]
pub(crate) struct Registrations(Arc<[Arc<Registration>]>);

impl Registrations {
    /// Lets the card write them.
    pub(crate) fn new<'a>(
        context: &Arc<Context>,
        regions: impl IntoIterator<Item = &'a Arc<Region>>,
    ) -> Result<Self> {
        let register = |region| Registration::shared(context, region);
        regions
            .into_iter()
            .map(register)
            .collect::<Result<_>>()
            .map(Self)
    }

    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// The region must be one of them.
    pub(crate) fn of(&self, region: &Arc<Region>) -> &Registration {
        let found = self.0.iter().find(|one| Arc::ptr_eq(&one.region, region));
        found.expect("slots in a registered region")
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: each queue that used the lkey kept this registration until the card was done.
        if unsafe { (self.context.verbs.ibv_dereg_mr)(self.handle.as_ptr()) } != 0 {
            mem::forget((Arc::clone(&self.region), Arc::clone(&self.context)));
        }
    }
}
