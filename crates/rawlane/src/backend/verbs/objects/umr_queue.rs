//! The hidden queue pair that configures mkeys, by user-mode memory registration (UMR).
//!
//! libmlx5 builds UMR requests only on a reliable connection, and a card runs requests only once
//! that is ready to send. So this one is connected to itself, though no packet ever crosses it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, thread};

use super::interleaved_mkey::{MAX_ENTRIES, Repeat, UmrMkey};
use super::{
    CompletionQueue, CompletionSpec, Context, Events, QueuePair, created, device_error, devx,
    succeeded,
};
use crate::backend::verbs::sys;
use crate::error::{Error, Result};

/// A request takes microseconds.
const TIMEOUT: Duration = Duration::from_secs(2);
const ENTRY_SIZE: usize = 16;

pub(super) struct UmrQueue {
    pair: QueuePair,
    completions: Arc<CompletionQueue>,
}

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
        connect_to_itself(&pair).map_err(|cause| {
            Error::unavailable(format!(
                "cannot connect the queue pair that sets up interleaved keys ({cause}), which needs \
                 RoCE on {}; enable RoCE, or use --key-setup devx",
                context.name
            ))
        })?;
        Ok(Self { pair, completions })
    }

    /// Whether the card has stopped it while it waited.
    pub(super) fn is_dead(&self) -> bool {
        self.pair.context.read_events();
        self.completions.state.has_overrun.load(Relaxed)
    }

    /// Returns the lkey that descriptors then use.
    pub(super) fn configure(&mut self, mkey: &UmrMkey, repeat: &Repeat) -> Result<u32> {
        // libmlx5 copies the list into a descriptor that has room for so many.
        assert!(repeat.entries.len() <= MAX_ENTRIES);
        let mkey = mkey.handle;
        let mlx5 = self.pair.context.mlx5_for("interleaved keys")?;
        let entries = repeat
            .entries
            .iter()
            .map(|entry| sys::mlx5dv_mr_interleaved {
                addr: entry.address,
                bytes_count: entry.len.into(),
                bytes_skip: (entry.stride - entry.len).into(),
                lkey: repeat.lkey,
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
        let (builders, start) = (self.pair.builders()?, Instant::now());
        // SAFETY: the builders are this queue pair's, and it has room for one request.
        succeeded(unsafe {
            ((*builders).wr_start)(builders);
            (*builders).wr_flags = sys::IBV_SEND_SIGNALED | sys::IBV_SEND_INLINE;
            build(builders);
            ((*builders).wr_complete)(builders)
        })
        .map_err(failed)?;
        let (poll, queue) = (
            self.pair.context.calls().poll_cq,
            self.completions.handle.as_ptr(),
        );
        let mut done = sys::ibv_wc::default();
        // SAFETY: there is a place for one completion.
        while unsafe { poll(queue, 1, &mut done) } < 1 {
            if start.elapsed() > TIMEOUT {
                return Err(Error::device(format!(
                    "the card did not set up an interleaved key within {} s; try --key-setup devx, \
                     or --rq plain",
                    TIMEOUT.as_secs()
                )));
            }
            thread::yield_now();
        }
        match done.status {
            sys::IBV_WC_SUCCESS => Ok(()),
            status => Err(failed(io::Error::other(format!(
                "completion status {status}"
            )))),
        }
    }
}

fn connect_to_itself(pair: &QueuePair) -> io::Result<()> {
    let context = &pair.context;
    let mut gid = [0; 2];
    // SAFETY: the context is open, and `gid` is a place for the answer.
    succeeded(unsafe {
        (context.verbs.ibv_query_gid)(context.handle.as_ptr(), context.port, 0, &mut gid)
    })?;
    if gid == [0; 2] {
        return Err(io::Error::other("the port has no GID"));
    }
    // No packet is sent, so timers, sequence numbers and limits can all stay 0.
    let state = |qp_state| sys::ibv_qp_attr {
        qp_state,
        port_num: context.port,
        path_mtu: sys::IBV_MTU_512,
        dest_qp_num: pair.number(),
        ah_attr: sys::ibv_ah_attr {
            dgid: zerocopy::transmute!(gid),
            hop_limit: 1,
            is_global: 1,
            port_num: context.port,
            ..Default::default()
        },
        ..Default::default()
    };
    let init = sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_ACCESS_FLAGS;
    let receive = sys::IBV_QP_AV
        | sys::IBV_QP_PATH_MTU
        | sys::IBV_QP_DEST_QPN
        | sys::IBV_QP_RQ_PSN
        | sys::IBV_QP_MAX_DEST_RD_ATOMIC
        | sys::IBV_QP_MIN_RNR_TIMER;
    let send = sys::IBV_QP_TIMEOUT
        | sys::IBV_QP_RETRY_CNT
        | sys::IBV_QP_RNR_RETRY
        | sys::IBV_QP_SQ_PSN
        | sys::IBV_QP_MAX_QP_RD_ATOMIC;
    pair.modify(state(sys::IBV_QPS_INIT), init)?;
    pair.modify(state(sys::IBV_QPS_RTR), receive)?;
    pair.modify(state(sys::IBV_QPS_RTS), send)
}
