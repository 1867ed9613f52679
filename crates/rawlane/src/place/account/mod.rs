//! What became of every packet and every key.

mod gaps;
mod ledger;
mod legs;
mod report;
mod segments;
mod tap;
mod warning;

pub use gaps::Gap;
pub(crate) use gaps::GapHook;
pub(super) use ledger::{Ledger, Placed, Refusal};
pub(super) use legs::Legs;
pub use report::{LegReport, Outcomes, Report, SourceReport};
pub(crate) use segments::SegmentStart;
pub(super) use segments::Sizes;
pub use segments::{Segment, SegmentCause};
pub(crate) use tap::TapHook;
pub use tap::Tapped;
pub(super) use tap::{Aside, Tap};
pub(super) use warning::Warning;
