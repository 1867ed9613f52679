//! Memory that a card may reach.

use std::ffi::c_void;
use std::mem;
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Context, created, pinning_error};
use crate::backend::verbs::sys;
use crate::error::Result;
use crate::memory::Region;

/// A region with the lkey that descriptors name it by.
pub(crate) struct Registration {
    pub lkey: u32,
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
        // Pinned pages cannot move.
        region.prefer_node(context.numa_node);
        let (start, len) = (region.at(0, region.len()).cast::<c_void>(), region.len());
        let (verbs, domain) = (context.verbs, context.domain);
        let is_relaxed = context.abilities.tunings.relaxed_ordering;
        // SAFETY: the region stays mapped for as long as the registration lives.
        let handle = created(unsafe {
            match verbs.ibv_reg_mr_iova2.filter(|_| is_relaxed) {
                Some(register) => {
                    let access = access | sys::IBV_ACCESS_RELAXED_ORDERING;
                    register(domain, start, len, start.addr() as u64, access as _)
                }
                None => (verbs.ibv_reg_mr)(domain, start, len, access),
            }
        })
        .map_err(|cause| pinning_error(&format!("register {} KiB", len >> 10), &cause))?;
        Ok(Self {
            // SAFETY: the library has just filled in the structure.
            lkey: unsafe { handle.as_ref().lkey },
            handle,
            region: Arc::clone(region),
            context: Arc::clone(context),
        })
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
