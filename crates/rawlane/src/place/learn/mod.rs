//! What has to be learned from a stream's first packets, before any of them can be placed.

mod start;
mod survey;

pub(super) use start::{First, Start};
pub(super) use survey::Survey;
