//! Placement: from packets in any order to blocks in key order, with every packet accounted for.
//!
//! Safe code, with no clock and no I/O, that names no format. `docs/architecture.md` follows one
//! packet through it.

mod account;
mod astray;
mod backlog;
mod context;
mod early;
mod floor;
mod grid;
mod host_drops;
mod jump;
mod key;
mod learn;
mod order;
mod packet;
mod placer;
mod queues;
mod roster;
mod settings;
mod state;
mod steering;
mod store;
mod stream;
mod trial;
mod waiting;

pub use account::{
    Context, ControlPacket, Gap, GapEvent, GapState, LegReport, Outcomes, Report, Segment,
    SegmentArray, SegmentCause, SourceReport, Tapped,
};
pub(crate) use account::{ControlHook, GapEventHook, GapHook, Mark, SegmentStart, TapHook};
pub(crate) use grid::Grid;
pub(crate) use order::Frontier;
pub(crate) use packet::Flow;
pub(crate) use placer::{Placer, Progress, WhenFull};
pub use settings::Fill;
pub(crate) use settings::Settings;
pub(crate) use store::{
    BlockData, BlockFormat, Fills, Len, MAX_HEADER_LEN, MissingHeaders, Overlong,
};
pub(crate) use stream::{Claims, Due};
