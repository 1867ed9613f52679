//! Packets that are far from the count: they are held until the next ones show what they were.

mod decide;
mod pending;
mod source_counts;

pub(super) use decide::{Decision, StreamShape, decide};
pub(super) use pending::{Pending, Suspect};
pub(super) use source_counts::SourceCounts;
