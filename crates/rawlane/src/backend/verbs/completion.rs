//! A completion queue and the channel that its events come on.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use super::{Device, created, device_error, pinning_error, succeeded, sys};
use crate::Result;

/// Asked for by name, because the environment can change libmlx5's default.
const ENTRY_SIZE: u16 = 64;

/// A completion queue's memory, valid while the queue lives.
pub(in crate::backend) struct CompletionRingMemory {
    /// 64 bytes each.
    pub entries: *mut u8,
    /// A power of two.
    pub count: u32,
    pub record: *mut u32,
    pub registers: *mut u8,
    pub number: u32,
}

struct Channel {
    handle: NonNull<sys::ibv_comp_channel>,
    device: Arc<Device>,
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: the channel is ours. The library refuses while a queue still uses it.
        if unsafe { (self.device.verbs.ibv_destroy_comp_channel)(self.handle.as_ptr()) } != 0 {
            mem::forget(Arc::clone(&self.device));
        }
    }
}

pub(in crate::backend) struct CompletionQueue {
    pub(super) handle: NonNull<sys::ibv_cq>,
    channel: Channel,
}

// SAFETY: libibverbs's calls on a completion queue are thread-safe.
unsafe impl Send for CompletionQueue {}
// SAFETY: as above.
unsafe impl Sync for CompletionQueue {}

impl CompletionQueue {
    pub(super) fn new(device: &Arc<Device>, entries: u32) -> Result<Self> {
        let (verbs, context) = (device.verbs, device.context.as_ptr());
        // SAFETY: the context is open.
        let channel = created(unsafe { (verbs.ibv_create_comp_channel)(context) })
            .map_err(|cause| device_error("create a completion channel", &cause))?;
        let channel = Channel {
            handle: channel,
            device: Arc::clone(device),
        };
        let mut request = sys::ibv_cq_init_attr_ex {
            cqe: entries,
            channel: channel.handle.as_ptr(),
            ..Default::default()
        };
        let mut mlx5_request = sys::mlx5dv_cq_init_attr {
            comp_mask: sys::MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
            cqe_size: ENTRY_SIZE,
            ..Default::default()
        };
        // SAFETY: both requests are complete, and the channel outlives the queue.
        let handle = unsafe { (verbs.mlx5dv_create_cq)(context, &mut request, &mut mlx5_request) };
        let handle =
            created(handle).map_err(|cause| pinning_error("create a completion queue", &cause))?;
        Ok(Self { handle, channel })
    }

    /// Takes the ring over from libmlx5.
    pub(in crate::backend) fn memory(&self) -> Result<CompletionRingMemory> {
        let mut ring = sys::mlx5dv_cq::default();
        let mut object = sys::mlx5dv_obj {
            cq_in: self.handle.as_ptr(),
            cq_out: &mut ring,
            ..Default::default()
        };
        let verbs = self.channel.device.verbs;
        // SAFETY: the mask names just the members that are filled in.
        succeeded(unsafe { (verbs.mlx5dv_init_obj)(&mut object, sys::MLX5DV_OBJ_CQ) })
            .and_then(|()| match ring.cqe_size == u32::from(ENTRY_SIZE) {
                true => Ok(()),
                false => Err(io::Error::other("its entries are not 64 bytes")),
            })
            .map_err(|cause| device_error("hand over a completion queue", &cause))?;
        Ok(CompletionRingMemory {
            entries: ring.buf,
            count: ring.cqe_cnt,
            record: ring.dbrec,
            registers: ring.cq_uar,
            number: ring.cqn,
        })
    }

    /// Sleeps until an event, a signal or the time-out, and tells whether it was an event.
    pub(in crate::backend) fn wait_for_event(&self, timeout: Duration) -> Result<bool> {
        let (verbs, channel) = (self.channel.device.verbs, self.channel.handle);
        let mut watched = libc::pollfd {
            // SAFETY: the channel is alive, and its descriptor does not change.
            fd: unsafe { (*channel.as_ptr()).fd },
            events: libc::POLLIN,
            revents: 0,
        };
        let timeout = libc::timespec {
            tv_sec: timeout.as_secs().min(3600) as _,
            tv_nsec: timeout.subsec_nanos().into(),
        };
        // SAFETY: the arguments are one valid `pollfd`, a valid time and no signal mask.
        if unsafe { libc::ppoll(&mut watched, 1, &timeout, ptr::null()) } < 1 {
            return Ok(false);
        }
        let (mut queue, mut user_data) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: both results have a valid place. The descriptor is readable, so it cannot block.
        succeeded(unsafe {
            (verbs.ibv_get_cq_event)(channel.as_ptr(), &mut queue, &mut user_data)
        })
        .map_err(|cause| device_error("give a completion event", &cause))?;
        // SAFETY: the event is this queue's, as no other uses the channel.
        unsafe { (verbs.ibv_ack_cq_events)(self.handle.as_ptr(), 1) };
        Ok(true)
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pair held it until it was destroyed, and every event is acknowledged.
        // If this fails, so does destroying the channel, which then leaks the device.
        unsafe { (self.channel.device.verbs.ibv_destroy_cq)(self.handle.as_ptr()) };
    }
}
