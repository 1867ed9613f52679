//! A work queue: a receive queue by itself, which frames reach through a hash QP.

use super::events::{Event, Reporter};
use super::receive::{ReceiveQueue, ReceiveState};
use super::scatter::Strides;

/// Numbered as in `enum ibv_wq_state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WqState {
    Reset,
    Rdy,
    Err,
}

impl WqState {
    pub fn from_number(number: u32) -> Option<Self> {
        [Self::Reset, Self::Rdy, Self::Err]
            .get(number as usize)
            .copied()
    }

    pub(super) fn name(self) -> String {
        format!("{self:?}").to_uppercase()
    }

    pub(super) fn may_become(self, next: Self) -> bool {
        !matches!(
            (self, next),
            (Self::Reset, Self::Err) | (Self::Err, Self::Rdy)
        )
    }
}

impl From<ReceiveState> for WqState {
    fn from(state: ReceiveState) -> Self {
        match state {
            ReceiveState::Reset => Self::Reset,
            ReceiveState::Init | ReceiveState::Ready => Self::Rdy,
            ReceiveState::Failed | ReceiveState::Flushing => Self::Err,
        }
    }
}

#[derive(Clone, Copy)]
pub struct WqRequest {
    pub user_handle: u64,
    pub pd: u32,
    pub cq: u32,
    pub user_index: u32,
    pub record: u64,
    pub ring: u64,
    pub wqes: u32,
    pub wqe_shift: u32,
    pub strides: Option<Strides>,
    pub pads: bool,
    pub strips_vlan: bool,
}

pub struct Wq {
    pub request: WqRequest,
    pub queue: ReceiveQueue,
    pub events: Reporter,
}

impl Wq {
    pub fn state(&self) -> WqState {
        self.queue.state.into()
    }

    pub fn enter(&mut self, state: WqState) {
        match state {
            WqState::Reset => self.queue.reset(),
            WqState::Rdy => self.queue.state = ReceiveState::Ready,
            WqState::Err => self.queue.state = ReceiveState::Flushing,
        }
    }

    pub fn lose_cq(&mut self) {
        if !matches!(
            self.queue.state,
            ReceiveState::Reset | ReceiveState::Flushing
        ) {
            self.enter(WqState::Err);
            self.events.report(Event::WqFatal);
        }
    }
}
