//! A reliable queue pair that is connected to itself. Its requests never leave the card.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{hint, io, thread};

use super::{CompletionQueue, QueuePair, succeeded};
use crate::backend::verbs::sys;

/// A request takes microseconds. One that has taken this long is waited for asleep.
const SPIN: Duration = Duration::from_micros(100);

pub(super) struct Loopback {
    pub pair: QueuePair,
    completions: Arc<CompletionQueue>,
}

impl Loopback {
    /// `access` is what its requests may do to remote memory. It needs RoCE.
    pub(super) fn connect(
        pair: QueuePair,
        completions: Arc<CompletionQueue>,
        access: u32,
    ) -> io::Result<Self> {
        let context = &pair.context;
        let mut gid = [0; 2];
        // SAFETY: the context is open, and `gid` is a place for the answer.
        succeeded(unsafe {
            (context.verbs.ibv_query_gid)(context.handle.as_ptr(), context.port, 0, &mut gid)
        })?;
        if gid == [0; 2] {
            return Err(io::Error::other("the port has no GID"));
        }
        let state = |qp_state| sys::ibv_qp_attr {
            qp_state,
            port_num: context.port,
            // The largest that an Ethernet MTU of 1,500 allows.
            path_mtu: sys::IBV_MTU_1024,
            dest_qp_num: pair.number(),
            qp_access_flags: access,
            max_rd_atomic: 1,
            max_dest_rd_atomic: 1,
            // 67 ms, seven times, as perftest has it.
            timeout: 14,
            retry_cnt: 7,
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
        pair.modify(state(sys::IBV_QPS_RTS), send)?;
        Ok(Self { pair, completions })
    }

    /// Whether the card has stopped it while it waited.
    pub(super) fn is_dead(&self) -> bool {
        self.pair.context.read_events();
        self.completions.state.has_overrun.load(Relaxed) || self.pair.context.is_removed()
    }

    /// Waits for one completion. After a failure the queue is of no use.
    pub(super) fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        let (poll, queue) = (
            self.pair.context.calls().poll_cq,
            self.completions.handle.as_ptr(),
        );
        let (mut done, start) = (sys::ibv_wc::default(), Instant::now());
        // SAFETY: there is a place for one completion.
        while unsafe { poll(queue, 1, &mut done) } < 1 {
            match start.elapsed() {
                waited if waited < SPIN => hint::spin_loop(),
                _ if self.is_dead() => return Err(io::Error::other("its queue was stopped")),
                waited if waited > timeout => return Err(io::ErrorKind::TimedOut.into()),
                _ => thread::sleep(SPIN),
            }
        }
        match done.status {
            sys::IBV_WC_SUCCESS => Ok(()),
            status => Err(io::Error::other(format!("completion status {status}"))),
        }
    }
}
