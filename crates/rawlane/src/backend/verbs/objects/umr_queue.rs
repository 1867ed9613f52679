//! The hidden queue pair that configures mkeys, by user-mode memory registration (UMR).
//!
//! libmlx5 builds UMR requests only on a reliable connection, and a card runs requests only once
//! that is ready to send. So this one is connected to itself, though no packet ever crosses it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::interleaved_mkey::{MAX_ENTRIES, Repeat, UmrMkey};
use super::loopback::Loopback;
use super::{
    CompletionQueue, CompletionSpec, Context, Events, QueuePair, created, device_error, devx,
    succeeded,
};
use crate::backend::verbs::sys;
use crate::error::{Error, Result};

/// A request takes microseconds.
const TIMEOUT: Duration = Duration::from_secs(2);
const ENTRY_SIZE: usize = 16;

pub(super) struct UmrQueue(Loopback);

impl UmrQueue {
    pub(super) fn new(context: &Arc<Context>) -> Result<Self> {
        let mlx5 = context.mlx5_for("interleaved keys")?;
        let completions = CompletionQueue::new(&Events::new(context)?, CompletionSpec::plain(4))?;
        let limits = sys::ibv_qp_cap {
            max_send_wr: 2,
            max_send_sge: 1,
            // The repeat block travels inline, behind its header.
            max_inline_data: ((MAX_ENTRIES + 1) * ENTRY_SIZE) as u32,
            ..Default::default()
        };
        let mut request = QueuePair::request(&completions, sys::IBV_QPT_RC, limits);
        request.comp_mask |= sys::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        request.send_ops_flags = sys::IBV_QP_EX_WITH_LOCAL_INV;
        let mut mlx5_request = sys::mlx5dv_qp_init_attr {
            comp_mask: sys::MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
            send_ops_flags: sys::MLX5DV_QP_EX_WITH_MR_INTERLEAVED,
            ..Default::default()
        };
        let card = context.handle.as_ptr();
        // SAFETY: the requests are complete, and the objects that they name outlive the queue pair.
        let handle =
            created(unsafe { (mlx5.mlx5dv_create_qp)(card, &mut request, &mut mlx5_request) })
                .map_err(|cause| devx::no_interleaved_keys(context, &cause))?;
        let pair = QueuePair::adopt(context, handle, request.cap, Arc::clone(&completions) as _);
        Loopback::connect(pair, completions, 0).map(Self).map_err(|cause| {
            Error::unavailable(format!(
                "cannot connect the queue pair that sets up interleaved keys ({cause}), which needs \
                 RoCE on {}; enable RoCE, or use --key-setup devx",
                context.name
            )).with_errno_of(&cause)
        })
    }

    /// Whether the card has stopped it while it waited.
    pub(super) fn is_dead(&self) -> bool {
        self.0.is_dead()
    }

    /// Returns the lkey that descriptors then use.
    pub(super) fn configure(&mut self, mkey: &UmrMkey, repeat: &Repeat) -> Result<u32> {
        // libmlx5 copies the list into a descriptor that has room for so many.
        assert!(repeat.entries.len() <= MAX_ENTRIES);
        let mkey = mkey.handle;
        let mlx5 = self.0.pair.context.mlx5_for("interleaved keys")?;
        let entries = repeat
            .entries
            .iter()
            .map(|entry| sys::mlx5dv_mr_interleaved {
                addr: entry.address,
                bytes_count: entry.len.into(),
                bytes_skip: (entry.stride - entry.len).into(),
                lkey: entry.lkey,
            });
        let mut entries: Vec<_> = entries.collect();
        let (access, count) = (sys::IBV_ACCESS_LOCAL_WRITE as u32, entries.len() as u16);
        // SAFETY: the queue pair was made with this builder, and the mkey and entries are alive.
        self.run(|builders| unsafe {
            let builders = (mlx5.mlx5dv_qp_ex_from_ibv_qp_ex)(builders);
            let build = (*builders).wr_mr_interleaved;
            build(
                builders,
                mkey.as_ptr(),
                access,
                repeat.cycles,
                count,
                entries.as_mut_ptr(),
            );
        })?;
        // SAFETY: the mkey is alive.
        Ok(unsafe { mkey.as_ref().lkey })
    }

    pub(super) fn invalidate(&mut self, mkey: &UmrMkey) -> Result<()> {
        let mkey = mkey.handle;
        // SAFETY: the queue pair was made with this builder, and the mkey is alive.
        self.run(|builders| unsafe { ((*builders).wr_local_inv)(builders, mkey.as_ref().lkey) })
    }

    /// Posts one request, and waits for its completion. After a failure the queue is of no use.
    fn run(&mut self, build: impl FnOnce(*mut sys::ibv_qp_ex)) -> Result<()> {
        let failed = |cause| device_error("set up an interleaved key", &cause);
        let builders = self.0.pair.builders()?;
        // SAFETY: the builders are this queue pair's, and it has room for one request.
        succeeded(unsafe {
            ((*builders).wr_start)(builders);
            (*builders).wr_flags = sys::IBV_SEND_SIGNALED | sys::IBV_SEND_INLINE;
            build(builders);
            ((*builders).wr_complete)(builders)
        })
        .map_err(failed)?;
        self.0.wait(TIMEOUT).map_err(|cause| match cause.kind() {
            io::ErrorKind::TimedOut => Error::device(format!(
                "the card did not set up an interleaved key within {} s; try --key-setup devx, or \
                 --rq plain",
                TIMEOUT.as_secs()
            )),
            _ => failed(cause),
        })
    }
}
