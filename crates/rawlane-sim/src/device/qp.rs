//! A queue pair: two independent queues under one state. It is raw, or else an RC one for UMRs and RDMA.

use super::events::{Event, Reporter};
use super::receive::{ReceiveQueue, ReceiveState};
use super::send::{SendQueue, SendState};
use crate::wire::hash::Hasher;
use crate::wire::rule::Loopback;

/// Numbered as in `enum ibv_qp_state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpState {
    Reset,
    Init,
    Rtr,
    Rts,
    Sqd,
    Sqe,
    Err,
}

impl QpState {
    pub fn from_number(number: u8) -> Option<Self> {
        use QpState::*;
        [Reset, Init, Rtr, Rts, Sqd, Sqe, Err]
            .get(usize::from(number))
            .copied()
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_uppercase()
    }

    pub fn may_become(self, next: Self) -> bool {
        use QpState::*;
        matches!(
            (self, next),
            (_, Reset) | (Reset | Init, Init) | (Init, Rtr) | (Rtr | Rts, Rts)
        ) || next == Err && self != Reset
    }
}

#[derive(Clone, Copy, Default)]
pub struct QpRequest {
    pub user_handle: u64,
    pub is_rc: bool,
    pub pd: u32,
    pub send_cq: u32,
    pub receive_cq: u32,
    pub user_index: u32,
    pub record: u64,
    pub send_ring: u64,
    pub send_blocks: u32,
    pub receive_ring: u64,
    pub receive_wqes: u32,
    pub receive_wqe_shift: u32,
    pub signal_all: bool,
    pub pads: bool,
    pub strips_vlan: bool,
    /// The doorbell register of its thread domain.
    pub shared_register: Option<usize>,
    pub loopback: Loopback,
    /// A hash QP has no queue of its own. It spreads frames over the WQs of this table.
    pub spread: Option<(u32, Hasher)>,
}

pub struct Qp {
    pub request: QpRequest,
    /// The number of a raw QP's receive queue, for DevX. The QP's own is its send queue's.
    pub rq_number: Option<u32>,
    /// What the program last asked for. A queue may have failed since.
    pub(super) commanded: QpState,
    pub(super) send: Option<SendQueue>,
    pub(super) receive: Option<ReceiveQueue>,
    pub(super) events: Reporter,
}

impl Qp {
    pub fn state(&self) -> QpState {
        if (self.receive.as_ref()).is_some_and(|queue| queue.state == ReceiveState::Failed) {
            QpState::Err
        } else if (self.send.as_ref()).is_some_and(|queue| queue.state == SendState::Failed) {
            // A connection fails as a whole.
            if self.request.is_rc {
                QpState::Err
            } else {
                QpState::Sqe
            }
        } else {
            self.commanded
        }
    }

    /// The doorbell register. Register 0 is nobody's, and is given to QPs that cannot send.
    pub fn register(&self) -> usize {
        self.send.as_ref().map_or(0, |queue| queue.register)
    }

    pub(super) fn completes_on(&self, cq: u32) -> bool {
        self.send.is_some() && self.request.send_cq == cq
            || self.receive.is_some() && self.request.receive_cq == cq
    }

    /// Stops both queues, because one of them has nowhere to complete.
    pub(super) fn lose_cq(&mut self) {
        if !matches!(self.commanded, QpState::Reset | QpState::Err) {
            self.enter(QpState::Err);
            self.events.report(Event::QpFatal);
        }
    }

    pub(super) fn enter(&mut self, state: QpState) {
        self.commanded = state;
        if let Some(queue) = &mut self.send {
            match state {
                QpState::Reset => queue.reset(),
                QpState::Rts => queue.state = SendState::Ready,
                QpState::Err => queue.flush(),
                _ => {}
            }
        }
        if let Some(queue) = &mut self.receive {
            match state {
                QpState::Reset => queue.reset(),
                QpState::Init | QpState::Rtr if self.request.is_rc => {
                    queue.state = ReceiveState::Ready
                }
                QpState::Init => queue.state = ReceiveState::Init,
                QpState::Rtr => queue.make_ready(),
                QpState::Err => queue.state = ReceiveState::Flushing,
                _ => {}
            }
        }
    }
}
