//! A card's receive queues.

mod clock;
mod lanes;
mod lent_source;
mod overlap;
mod receive_queue;
mod scatter_source;
mod subscription;

pub(crate) use lanes::Lanes;
pub(crate) use lent_source::LentSource;
pub(crate) use scatter_source::ScatterSource;
