//! What has to be learned from a stream's first packets, before any of them can be placed.

mod lesson;
mod start;
mod survey;

pub(super) use lesson::Lesson;
pub(super) use start::{First, Start};
pub(super) use survey::Survey;
