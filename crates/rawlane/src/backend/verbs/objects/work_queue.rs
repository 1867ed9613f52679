//! Receive queues that stand alone, and the queue pair that spreads packets over them. A striding
//! queue can only be of this kind.

use std::any::Any;
use std::mem;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{
    CompletionQueue, Context, Kept, QueueMemory, QueuePair, created, device_error, raw_queue_error,
    succeeded,
};
use crate::backend::verbs::sys;
use crate::error::Result;

/// Any RSS key spreads. This one is irregular, so that similar addresses and ports do not cancel out.
const HASH_KEY: [u8; 40] = {
    let (mut key, mut state, mut index) = ([0; 40], 0x9e37_79b9_u32, 0);
    while index < key.len() {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        key[index] = (state >> 24) as u8;
        index += 1;
    }
    key
};

/// Both are powers of two.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Strides {
    pub len: u32,
    pub per_descriptor: u32,
}

pub(crate) struct WorkQueue {
    pub handle: NonNull<sys::ibv_wq>,
    is_reset: AtomicBool,
    kept: Kept,
    completions: Arc<CompletionQueue>,
}

// SAFETY: libibverbs's calls on a work queue are thread-safe.
unsafe impl Send for WorkQueue {}
// SAFETY: as above.
unsafe impl Sync for WorkQueue {}

impl WorkQueue {
    /// A ready queue of `depth` descriptors with `entries` scatter entries each.
    pub(crate) fn new(
        completions: &Arc<CompletionQueue>,
        depth: u32,
        entries: u32,
        strides: Option<Strides>,
    ) -> Result<Self> {
        let context = completions.context();
        let mut request = sys::ibv_wq_init_attr {
            max_wr: depth,
            max_sge: entries,
            pd: context.domain,
            cq: completions.handle.as_ptr(),
            ..Default::default()
        };
        let handle = if let Some(strides) = strides {
            let create = context.mlx5_for("striding receive queue")?.mlx5dv_create_wq;
            let mut striding = sys::mlx5dv_wq_init_attr {
                comp_mask: sys::MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ,
                single_stride_log_num_of_bytes: strides.len.ilog2(),
                single_wqe_log_num_of_strides: strides.per_descriptor.ilog2(),
                ..Default::default()
            };
            // SAFETY: the requests are complete, and the objects that they name outlive the queue.
            unsafe { create(context.handle.as_ptr(), &mut request, &mut striding) }
        } else {
            // SAFETY: as above.
            unsafe { (context.extended_calls().create_wq)(context.handle.as_ptr(), &mut request) }
        };
        let queue = Self {
            handle: created(handle)
                .map_err(|cause| raw_queue_error("create a receive queue", &cause))?,
            is_reset: AtomicBool::new(true),
            kept: Kept::default(),
            completions: Arc::clone(completions),
        };
        queue.start()?;
        Ok(queue)
    }

    pub(super) fn context(&self) -> &Arc<Context> {
        self.completions.context()
    }

    pub(super) fn number(&self) -> u32 {
        // SAFETY: the queue is alive, and its number does not change.
        unsafe { (*self.handle.as_ptr()).wq_num }
    }

    /// As [`QueuePair::keep`], like the next three.
    pub(crate) fn keep(&self, memory: impl Any + Send) {
        self.kept.add(memory);
    }

    pub(crate) fn start(&self) -> Result<()> {
        self.move_to(sys::IBV_WQS_RDY)
    }

    pub(crate) fn flush(&self) -> Result<()> {
        self.move_to(sys::IBV_WQS_ERR)
    }

    pub(crate) fn reset(&self) -> Result<()> {
        if self.is_reset.load(Relaxed) {
            return Ok(());
        }
        // A queue that the card has stopped is in ERR already, and may refuse.
        let _ = self.flush();
        self.move_to(sys::IBV_WQS_RESET)
    }

    fn move_to(&self, wq_state: u32) -> Result<()> {
        // The firmware is told the state that a queue leaves, and the kernel's note of it is stale
        // if the card has stopped the queue. Every reset starts from ERR, so that one says so.
        let from_error = u32::from(wq_state == sys::IBV_WQS_RESET) * sys::IBV_WQ_ATTR_CURR_STATE;
        let mut attributes = sys::ibv_wq_attr {
            attr_mask: sys::IBV_WQ_ATTR_STATE | from_error,
            wq_state,
            curr_wq_state: sys::IBV_WQS_ERR,
            ..Default::default()
        };
        let modify = self.context().extended_calls().modify_wq;
        // SAFETY: the attributes are plain numbers, which the kernel checks.
        succeeded(unsafe { modify(self.handle.as_ptr(), &mut attributes) })
            .map_err(|cause| device_error("change a receive queue's state", &cause))?;
        self.is_reset.store(wq_state == sys::IBV_WQS_RESET, Relaxed);
        Ok(())
    }

    /// Takes the ring over from libmlx5.
    pub(crate) fn memory(&self) -> Result<QueueMemory> {
        let (kind, queue) = (sys::MLX5DV_OBJ_RWQ, self.handle.as_ptr());
        // SAFETY: the kind, the object and the answer belong together.
        let ring = unsafe {
            self.context()
                .inspect(kind, queue, sys::mlx5dv_rwq::default())
        }?;
        Ok(QueueMemory {
            entries: ring.buf,
            count: ring.wqe_cnt,
            entry_size: ring.stride,
            record: ring.dbrec,
            register: ptr::null_mut(),
            number: self.number(),
        })
    }

    /// A queue pair for flow rules, which gives each sender's UDP packets to one of `queues`.
    pub(crate) fn spread(queues: Vec<Arc<Self>>, is_ipv6: bool) -> Result<QueuePair> {
        let context = Arc::clone(queues[0].context());
        let addresses = match is_ipv6 {
            false => sys::IBV_RX_HASH_SRC_IPV4 | sys::IBV_RX_HASH_DST_IPV4,
            true => sys::IBV_RX_HASH_SRC_IPV6 | sys::IBV_RX_HASH_DST_IPV6,
        };
        let fields = addresses | sys::IBV_RX_HASH_SRC_PORT_UDP | sys::IBV_RX_HASH_DST_PORT_UDP;
        let rx_hash_fields_mask = if queues.len() == 1 { 0 } else { fields };
        let table = Table::new(queues)?;
        let mut request = sys::ibv_qp_init_attr_ex {
            qp_type: sys::IBV_QPT_RAW_PACKET,
            comp_mask: sys::IBV_QP_INIT_ATTR_PD
                | sys::IBV_QP_INIT_ATTR_IND_TABLE
                | sys::IBV_QP_INIT_ATTR_RX_HASH,
            pd: context.domain,
            rwq_ind_tbl: table.handle.as_ptr(),
            rx_hash_conf: sys::ibv_rx_hash_conf {
                rx_hash_function: sys::IBV_RX_HASH_FUNC_TOEPLITZ,
                rx_hash_key_len: HASH_KEY.len() as u8,
                rx_hash_key: HASH_KEY.as_ptr(),
                rx_hash_fields_mask,
            },
            ..Default::default()
        };
        let create = context.extended_calls().create_qp_ex;
        // SAFETY: the request is complete, and the table outlives the queue pair.
        let handle = created(unsafe { create(context.handle.as_ptr(), &mut request) })
            .map_err(|cause| raw_queue_error("create a raw packet queue pair", &cause))?;
        Ok(QueuePair::adopt(
            &context,
            handle,
            request.cap,
            Arc::new(table),
        ))
    }
}

impl Drop for WorkQueue {
    fn drop(&mut self) {
        // SAFETY: the queue is ours, and its tables and whoever has its ring hold it.
        if unsafe { (self.context().extended_calls().destroy_wq)(self.handle.as_ptr()) } != 0 {
            self.kept.leak();
            mem::forget(Arc::clone(&self.completions));
        }
    }
}

/// The indirection table, from a hash's low bits to a queue.
struct Table {
    handle: NonNull<sys::ibv_rwq_ind_table>,
    queues: Vec<Arc<WorkQueue>>,
}

// SAFETY: the handle is used only to destroy the table, which any thread may do.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

impl Table {
    fn new(queues: Vec<Arc<WorkQueue>>) -> Result<Self> {
        // Its size is a power of two, so other numbers of queues need more entries to be even.
        let size = match queues.len() {
            count if count.is_power_of_two() => count,
            count => 8 * count.next_power_of_two(),
        };
        let handles = queues.iter().map(|queue| queue.handle.as_ptr());
        let mut entries: Vec<_> = handles.cycle().take(size).collect();
        let mut request = sys::ibv_rwq_ind_table_init_attr {
            log_ind_tbl_size: size.ilog2(),
            ind_tbl: entries.as_mut_ptr(),
            ..Default::default()
        };
        let context = queues[0].context();
        let create = context.extended_calls().create_rwq_ind_table;
        // SAFETY: there are as many entries as the request says, and they outlive the table.
        let handle = created(unsafe { create(context.handle.as_ptr(), &mut request) })
            .map_err(|cause| device_error("spread packets over receive queues", &cause))?;
        Ok(Self { handle, queues })
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        let destroy = self.queues[0]
            .context()
            .extended_calls()
            .destroy_rwq_ind_table;
        // SAFETY: its queue pair held it. If this fails, destroying the queues fails and leaks.
        unsafe { destroy(self.handle.as_ptr()) };
    }
}
