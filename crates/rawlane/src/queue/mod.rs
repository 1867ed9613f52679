//! The types and traits that the back ends share. Nothing here knows of a particular back end.

mod completion;
mod drops;
mod frame_check;
mod lane;
mod lanes;
mod link;
mod loss;
mod monitor;
mod options;
mod peeked;
mod posted_slots;
mod rule;
mod sge;
mod source;
mod spans;
mod splitter;
mod steering;
mod tx;
mod xdp_mode;

pub(crate) use completion::{Completion, Status};
pub(crate) use drops::{Drops, Gauge, Metered};
pub(crate) use frame_check::{FrameCheck, UsualFrame};
pub(crate) use lane::LaneTable;
pub use lane::{Counts, Lane};
pub(crate) use lanes::Lanes;
pub(crate) use link::Link;
pub(crate) use loss::Loss;
pub use loss::SendFailure;
pub(crate) use monitor::{KernelMonitor, Monitor};
pub use options::{Backend, KeySetup, Queue};
pub(crate) use options::{
    DEFAULT_BUFFER, LaneOptions, Level, MAX_BATCH, MAX_BUFFER, MAX_DEPTH, MIN_FRAME_LEN,
    SocketOptions, ring_depth,
};
pub(crate) use peeked::{Framed, Peeked};
pub(crate) use posted_slots::Posted;
pub(crate) use rule::Rule;
pub(crate) use sge::Sge;
pub(crate) use source::{
    Arrival, Defect, LegOrder, Lent, MOST_LEGS, MOST_LENT, Origin, Origins, QueueGeometry,
    SlotQueue, Source, default_depth,
};
pub(crate) use spans::{Span, Spans};
pub(crate) use splitter::{Lengths, Record, Split, Splitter};
pub(crate) use steering::{
    Addresses, Planner, QueueMaker, Refill, SourceQueue, SourceRing, Standing, Steer,
};
pub(crate) use tx::{Datagrams, Rows, Run, SendSpec, TxAccount, TxQueue};
pub use xdp_mode::XdpMode;
