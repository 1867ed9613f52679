//! What became of every packet and every key.

mod contexts;
mod gaps;
mod ledger;
mod legs;
mod lost_time;
mod open_gaps;
mod report;
mod scan;
mod segments;
mod tap;
mod warning;

pub use contexts::Context;
pub(crate) use contexts::SharedContext;
pub(super) use contexts::{Change, Next};
pub use gaps::Gap;
pub(crate) use gaps::GapHook;
pub(super) use ledger::{Ledger, Placed, Refusal};
pub(super) use legs::Legs;
pub(crate) use open_gaps::GapEventHook;
pub(super) use open_gaps::OpenGaps;
pub use open_gaps::{GapEvent, GapState};
pub use report::{LegReport, Outcomes, Report, SourceReport};
pub(crate) use scan::{Mark, Scan};
pub(crate) use segments::SegmentStart;
pub(super) use segments::Sizes;
pub use segments::{Segment, SegmentArray, SegmentCause};
pub(crate) use tap::ControlHook;
pub use tap::ControlPacket;
pub(crate) use tap::TapHook;
pub use tap::Tapped;
pub(super) use tap::{Aside, Tap};
pub(super) use warning::Warning;
