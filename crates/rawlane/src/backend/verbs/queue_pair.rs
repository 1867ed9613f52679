//! A Raw Packet queue pair that is used in one direction.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{io, mem};

use super::{
    CompletionQueue, Device, Registration, UdpFlow, created, device_error, privilege_error,
    succeeded, sys,
};
use crate::Result;
use crate::memory::Region;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::backend) enum Direction {
    Receive,
    Send,
}

/// The memory of the queue in use, valid while the queue pair lives.
pub(in crate::backend) struct QueueMemory {
    pub entries: *mut u8,
    /// A power of two.
    pub count: u32,
    pub entry_size: u32,
    /// The receive count, then the send count.
    pub record: *mut u32,
    pub register: *mut u64,
    pub number: u32,
}

pub(in crate::backend) struct QueuePair {
    handle: NonNull<sys::ibv_qp>,
    direction: Direction,
    flow: Option<NonNull<sys::ibv_flow>>,
    completions: Arc<CompletionQueue>,
    /// All that its descriptors may point to.
    memory: Vec<Arc<Registration>>,
    device: Arc<Device>,
}

// SAFETY: a queue pair is tied to no thread.
unsafe impl Send for QueuePair {}

impl QueuePair {
    /// A ready queue pair with room for `depth` requests of `pieces` pieces, and a completion each.
    pub(in crate::backend) fn new(
        device: &Arc<Device>,
        direction: Direction,
        depth: u32,
        pieces: u32,
    ) -> Result<Self> {
        let completions = Arc::new(CompletionQueue::new(device, depth)?);
        let mut request = sys::ibv_qp_init_attr_ex {
            send_cq: completions.handle.as_ptr(),
            recv_cq: completions.handle.as_ptr(),
            qp_type: sys::IBV_QPT_RAW_PACKET,
            comp_mask: sys::IBV_QP_INIT_ATTR_PD,
            pd: device.domain.as_ptr(),
            ..Default::default()
        };
        if direction == Direction::Receive {
            (request.cap.max_recv_wr, request.cap.max_recv_sge) = (depth, pieces);
        } else {
            (request.cap.max_send_wr, request.cap.max_send_sge) = (depth, pieces);
            request.comp_mask |= sys::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
            request.send_ops_flags = sys::IBV_QP_EX_WITH_SEND;
        }
        let (verbs, context) = (device.verbs, device.context.as_ptr());
        // SAFETY: the request is complete, and the objects that it names outlive the queue pair.
        let handle = unsafe { (verbs.mlx5dv_create_qp)(context, &mut request, ptr::null_mut()) };
        let pair = Self {
            handle: created(handle)
                .map_err(|cause| privilege_error("create a raw packet queue pair", &cause))?,
            direction,
            flow: None,
            completions,
            memory: Vec::new(),
            device: Arc::clone(device),
        };
        // Moving to RTR overwrites the doorbell record, so nobody gets the rings before this.
        pair.move_to(sys::IBV_QPS_INIT)?;
        pair.move_to(sys::IBV_QPS_RTR)?;
        if direction == Direction::Send {
            pair.move_to(sys::IBV_QPS_RTS)?;
        }
        Ok(pair)
    }

    fn move_to(&self, state: u32) -> Result<()> {
        let mut attributes = sys::ibv_qp_attr {
            qp_state: state,
            port_num: self.device.port,
            ..Default::default()
        };
        let port = if state == sys::IBV_QPS_INIT {
            sys::IBV_QP_PORT
        } else {
            0
        };
        let modify = self.device.verbs.ibv_modify_qp;
        // SAFETY: the mask names just the attributes that are filled in.
        succeeded(unsafe {
            modify(
                self.handle.as_ptr(),
                &mut attributes,
                sys::IBV_QP_STATE | port,
            )
        })
        .map_err(|cause| device_error("change a queue pair's state", &cause))
    }

    pub(in crate::backend) fn completions(&self) -> &Arc<CompletionQueue> {
        &self.completions
    }

    pub(in crate::backend) fn device(&self) -> &Device {
        &self.device
    }

    /// Registers the region until the queue pair is gone.
    pub(in crate::backend) fn register(
        &mut self,
        region: &Arc<Region>,
    ) -> Result<Arc<Registration>> {
        let writable = self.direction == Direction::Receive;
        let registration = self.device.register(region, writable)?;
        self.memory.push(Arc::clone(&registration));
        Ok(registration)
    }

    /// Takes the ring over from libmlx5.
    pub(in crate::backend) fn memory(&self) -> Result<QueueMemory> {
        let mut rings = sys::mlx5dv_qp::default();
        let mut object = sys::mlx5dv_obj {
            qp_in: self.handle.as_ptr(),
            qp_out: &mut rings,
            ..Default::default()
        };
        // SAFETY: the mask names just the members that are filled in.
        succeeded(unsafe { (self.device.verbs.mlx5dv_init_obj)(&mut object, sys::MLX5DV_OBJ_QP) })
            .map_err(|cause| device_error("hand over a queue pair", &cause))?;
        let ring = match self.direction {
            Direction::Receive => rings.rq,
            Direction::Send => rings.sq,
        };
        Ok(QueueMemory {
            entries: ring.buf,
            count: ring.wqe_cnt,
            entry_size: ring.stride,
            record: rings.dbrec,
            register: rings.bf_reg,
            // SAFETY: the queue pair is alive, and its number does not change.
            number: unsafe { (*self.handle.as_ptr()).qp_num },
        })
    }

    /// Has libmlx5 write a send of `frame` to the start of the ring, and takes it back unsent.
    pub(in crate::backend) fn rehearse_send(&mut self, frame: &[u8]) -> Result<()> {
        // SAFETY: the queue pair is alive.
        let pair = unsafe { (self.device.verbs.ibv_qp_to_qp_ex)(self.handle.as_ptr()) };
        let pair = NonNull::new(pair)
            .ok_or_else(|| device_error("build a send", &io::ErrorKind::Unsupported.into()))?
            .as_ptr();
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

    pub(in crate::backend) fn steer(&mut self, flow: &UdpFlow) -> Result<()> {
        let mut rule = flow.rule(self.device.port);
        let flow = match self.device.extended_calls().ibv_create_flow {
            Some(create) => {
                // SAFETY: the rule starts with its attributes, and holds the specs that they count.
                created(unsafe { create(self.handle.as_ptr(), (&raw mut rule).cast()) })
            }
            None => Err(io::ErrorKind::Unsupported.into()),
        };
        self.flow = Some(flow.map_err(|cause| privilege_error("create a flow rule", &cause))?);
        Ok(())
    }

    /// Takes no more packets, and has the card complete every request that it still holds.
    pub(in crate::backend) fn flush(&mut self) -> Result<()> {
        self.remove_flow();
        self.move_to(sys::IBV_QPS_ERR)
    }

    fn remove_flow(&mut self) {
        let destroy = self.device.extended_calls().ibv_destroy_flow;
        if let (Some(flow), Some(destroy)) = (self.flow.take(), destroy) {
            // SAFETY: the rule is ours. If this fails, destroying the queue pair fails and leaks.
            unsafe { destroy(flow.as_ptr()) };
        }
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        self.remove_flow();
        // SAFETY: the queue pair is ours, and whoever has its rings holds it.
        if unsafe { (self.device.verbs.ibv_destroy_qp)(self.handle.as_ptr()) } != 0 {
            mem::forget((mem::take(&mut self.memory), Arc::clone(&self.completions)));
        }
    }
}
