//! Placement: from packets in any order to blocks in key order, with every packet accounted for.
//!
//! Safe code, with no clock and no I/O, that names no format. `docs/architecture.md` follows one
//! packet through it.

mod account;
mod backlog;
mod context;
mod grid;
mod jump;
mod key;
mod learn;
mod order;
mod packet;
mod placer;
mod settings;
mod state;
mod store;
mod stream;

pub use account::{Gap, LegReport, Outcomes, Report, Segment, SegmentCause, SourceReport, Tapped};
pub(crate) use account::{GapHook, SegmentStart, TapHook};
pub(crate) use grid::Grid;
pub(crate) use packet::Flow;
pub(crate) use placer::{Placer, WhenFull};
pub use settings::Fill;
pub(crate) use settings::Settings;
pub(crate) use store::{BlockData, BlockFormat, Fills, Len, MAX_HEADER_LEN, Overlong};
