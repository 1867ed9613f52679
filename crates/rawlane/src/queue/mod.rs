//! The types and traits that the back ends share. Nothing here knows of a particular back end.

mod completion;
mod drops;
mod lane;
mod lanes;
mod link;
mod loss;
mod monitor;
mod options;
mod posted_slots;
mod rule;
mod sge;
mod source;
mod spans;
mod splitter;
mod tx;
mod udp_check;
mod xdp_mode;

pub(crate) use completion::{Completion, Status};
pub(crate) use drops::{Drops, Gauge, Metered};
pub(crate) use lane::LaneTable;
pub use lane::{Counts, Lane};
pub(crate) use lanes::Lanes;
pub(crate) use link::Link;
pub(crate) use loss::Loss;
pub use loss::SendFailure;
pub(crate) use monitor::{KernelMonitor, Monitor};
pub use options::{Backend, KeySetup, Queue};
pub(crate) use options::{
    DEFAULT_BUFFER, LaneOptions, Level, MAX_BATCH, MAX_BUFFER, MAX_DEPTH, SocketOptions, ring_depth,
};
pub(crate) use posted_slots::Posted;
pub(crate) use rule::Rule;
pub(crate) use sge::Sge;
pub(crate) use source::{
    Arrival, Defect, Lent, MOST_LENT, Origin, Origins, QueueGeometry, SlotQueue, Source,
    default_depth,
};
pub(crate) use spans::{Span, Spans};
pub(crate) use splitter::{Record, Split, Splitter};
pub(crate) use tx::{Datagrams, Rows, Run, SendSpec, TxAccount, TxQueue};
pub(crate) use udp_check::{SoundUdp, UdpCheck};
pub use xdp_mode::XdpMode;
