//! Queue pairs. A Raw Packet one is used in one direction.

use std::any::Any;
use std::ffi::c_int;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{io, mem};

use super::{CompletionQueue, Context, Kept, created, device_error, raw_queue_error, succeeded};
use crate::backend::verbs::sys;
use crate::error::{Error, Result};

/// A ring of descriptors, valid while its queue lives.
pub(crate) struct QueueMemory {
    pub entries: *mut u8,
    /// A power of two.
    pub count: u32,
    pub entry_size: u32,
    /// The receive count, then the send count.
    pub record: *mut u32,
    pub register: *mut u64,
    pub number: u32,
}

pub(crate) struct QueuePair {
    pub handle: NonNull<sys::ibv_qp>,
    /// What was granted, which may be more than was asked for.
    pub limits: sys::ibv_qp_cap,
    kept: Kept,
    /// What it was made from.
    parts: Arc<dyn Any + Send + Sync>,
    pub context: Arc<Context>,
}

// SAFETY: libibverbs's calls on a queue pair are thread-safe.
unsafe impl Send for QueuePair {}
// SAFETY: as above.
unsafe impl Sync for QueuePair {}

impl QueuePair {
    /// A ready Raw Packet queue pair, which sends or receives as `limits` say.
    pub(crate) fn raw(completions: &Arc<CompletionQueue>, limits: sys::ibv_qp_cap) -> Result<Self> {
        let context = completions.context();
        let mut request = Self::request(completions, sys::IBV_QPT_RAW_PACKET, limits);
        // SAFETY: the request is complete, and begins with the one that the plain call takes.
        let handle = created(unsafe {
            match context.mlx5 {
                Some(mlx5) if limits.max_send_wr > 0 => {
                    // For `rehearse_send`.
                    request.comp_mask |= sys::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
                    request.send_ops_flags = sys::IBV_QP_EX_WITH_SEND;
                    (mlx5.mlx5dv_create_qp)(context.handle.as_ptr(), &mut request, ptr::null_mut())
                }
                _ => (context.verbs.ibv_create_qp)(context.domain, &mut request),
            }
        });
        let handle =
            handle.map_err(|cause| raw_queue_error("create a raw packet queue pair", &cause))?;
        let limits = sys::ibv_qp_cap {
            // libmlx5 may grant a queue in the direction that was not asked for.
            max_send_wr: if limits.max_send_wr > 0 {
                request.cap.max_send_wr
            } else {
                0
            },
            ..request.cap
        };
        let pair = Self::adopt(context, handle, limits, Arc::clone(completions) as _);
        pair.start()?;
        Ok(pair)
    }

    pub(super) fn request(
        completions: &CompletionQueue,
        qp_type: u32,
        cap: sys::ibv_qp_cap,
    ) -> sys::ibv_qp_init_attr_ex {
        sys::ibv_qp_init_attr_ex {
            send_cq: completions.handle.as_ptr(),
            recv_cq: completions.handle.as_ptr(),
            cap,
            qp_type,
            comp_mask: sys::IBV_QP_INIT_ATTR_PD,
            pd: completions.context().domain,
            ..Default::default()
        }
    }

    pub(super) fn adopt(
        context: &Arc<Context>,
        handle: NonNull<sys::ibv_qp>,
        limits: sys::ibv_qp_cap,
        parts: Arc<dyn Any + Send + Sync>,
    ) -> Self {
        Self {
            handle,
            limits,
            kept: Kept::default(),
            parts,
            context: Arc::clone(context),
        }
    }

    pub(crate) fn number(&self) -> u32 {
        // SAFETY: the queue pair is alive, and its number does not change.
        unsafe { (*self.handle.as_ptr()).qp_num }
    }

    /// Keeps `memory` until the queue pair is destroyed, or for ever if that fails. What was kept
    /// before stays too, as a request may still point to it.
    pub(crate) fn keep(&self, memory: impl Any + Send) {
        self.kept.add(memory);
    }

    /// From RESET to ready. This overwrites the doorbell record, so post only afterwards.
    pub(crate) fn start(&self) -> Result<()> {
        self.move_to(sys::IBV_QPS_INIT, sys::IBV_QP_PORT)?;
        self.move_to(sys::IBV_QPS_RTR, 0)?;
        if self.limits.max_send_wr > 0 {
            self.move_to(sys::IBV_QPS_RTS, 0)?;
        }
        Ok(())
    }

    /// Has the card complete every request that it still holds, as flushed.
    pub(crate) fn flush(&self) -> Result<()> {
        self.move_to(sys::IBV_QPS_ERR, 0)
    }

    /// Has the card forget every request. Once this succeeds it touches none of their memory.
    pub(crate) fn reset(&self) -> Result<()> {
        let (mut now, mut original) = Default::default();
        // The query refreshes the kernel's idea of a queue that the card has stopped; no card has
        // confirmed that the reset needs it.
        // SAFETY: both answers have a place that is large enough.
        unsafe {
            (self.context.verbs.ibv_query_qp)(
                self.handle.as_ptr(),
                &mut now,
                sys::IBV_QP_STATE,
                &mut original,
            )
        };
        self.move_to(sys::IBV_QPS_RESET, 0)
    }

    /// Has the card pace a queue pair that is ready to send, until the next reset.
    pub(crate) fn limit_rate(&self, bits_per_second: u64) -> Result<()> {
        let name = &self.context.name;
        let rates = self.context.pacing_rates().ok_or_else(|| {
            Error::unavailable(format!(
                "{name}'s card cannot pace packets; do without its pacing"
            ))
        })?;
        let kilobits = u32::try_from(bits_per_second / 1000).ok();
        let rate_limit = kilobits.filter(|rate| rates.contains(rate)).ok_or_else(|| {
            Error::invalid(format!(
                "{name}'s card cannot pace {bits_per_second} bits a second; choose from {} to {} \
                 kbit/s, headers included",
                rates.start(),
                rates.end()
            ))
        })?;
        let mut request = sys::ibv_qp_rate_limit_attr {
            rate_limit,
            ..Default::default()
        };
        let modify = self.context.extended_calls().modify_qp_rate_limit;
        // SAFETY: the request is plain numbers, which the kernel checks.
        succeeded(unsafe { modify(self.handle.as_ptr(), &mut request) })
            .map_err(|cause| device_error("limit a queue's rate", &cause))
    }

    fn move_to(&self, qp_state: u32, mask: c_int) -> Result<()> {
        let attributes = sys::ibv_qp_attr {
            qp_state,
            port_num: self.context.port,
            ..Default::default()
        };
        self.modify(attributes, mask)
            .map_err(|cause| device_error("change a queue pair's state", &cause))
    }

    pub(super) fn modify(&self, mut attributes: sys::ibv_qp_attr, mask: c_int) -> io::Result<()> {
        let (modify, mask) = (self.context.verbs.ibv_modify_qp, sys::IBV_QP_STATE | mask);
        // SAFETY: the attributes are plain numbers, which the kernel checks.
        succeeded(unsafe { modify(self.handle.as_ptr(), &mut attributes, mask) })
    }

    pub(super) fn inspect(&self, comp_mask: u64) -> Result<sys::mlx5dv_qp> {
        let answer = sys::mlx5dv_qp {
            comp_mask,
            ..Default::default()
        };
        // SAFETY: the kind, the object and the answer belong together.
        unsafe {
            self.context
                .inspect(sys::MLX5DV_OBJ_QP, self.handle.as_ptr(), answer)
        }
    }

    /// Takes the ring in use over from libmlx5.
    pub(crate) fn memory(&self) -> Result<QueueMemory> {
        let rings = self.inspect(0)?;
        let ring = if self.limits.max_send_wr > 0 {
            rings.sq
        } else {
            rings.rq
        };
        Ok(QueueMemory {
            entries: ring.buf,
            count: ring.wqe_cnt,
            entry_size: ring.stride,
            record: rings.dbrec,
            register: rings.bf_reg,
            number: self.number(),
        })
    }

    /// The request builders of a queue pair that was made with them.
    pub(super) fn builders(&self) -> Result<*mut sys::ibv_qp_ex> {
        // SAFETY: the queue pair is alive.
        let builders = unsafe { (self.context.verbs.ibv_qp_to_qp_ex)(self.handle.as_ptr()) };
        NonNull::new(builders)
            .map(NonNull::as_ptr)
            .ok_or_else(|| device_error("build a request", &io::ErrorKind::Unsupported.into()))
    }

    /// Has libmlx5 write a send of `frame` to the start of the ring, and takes it back unsent.
    pub(crate) fn rehearse_send(&mut self, frame: &[u8]) -> Result<()> {
        let pair = self.builders()?;
        // SAFETY: a queue pair made with IBV_QP_EX_WITH_SEND has these calls. They read only
        // `frame`, and the abort rings no doorbell, so the card never sees its address.
        unsafe {
            ((*pair).wr_start)(pair);
            (*pair).wr_flags = 0;
            ((*pair).wr_send)(pair);
            let address = frame.as_ptr().expose_provenance() as u64;
            ((*pair).wr_set_sge)(pair, 0, address, frame.len() as u32);
            ((*pair).wr_abort)(pair);
        }
        Ok(())
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: the queue pair is ours, and its flow rules and whoever has its rings hold it.
        if unsafe { (self.context.verbs.ibv_destroy_qp)(self.handle.as_ptr()) } != 0 {
            self.kept.leak();
            mem::forget(Arc::clone(&self.parts));
        }
    }
}
