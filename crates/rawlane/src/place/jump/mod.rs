//! Packets that are far from the count: they are held until the next ones show what they were.

mod decide;
mod pace;
mod pending;
mod source_counts;

pub(super) use decide::{Decision, StreamShape, decide};
pub(super) use pace::{After, Pace, Turns};
pub(super) use pending::{Pending, Stranger, Suspect};
pub(super) use source_counts::{LONGEST_SILENCE, SourceCounts};
