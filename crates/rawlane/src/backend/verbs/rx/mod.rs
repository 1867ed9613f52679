//! A card's receive queues.

mod lanes;
mod missed;
mod monitor;
mod overlap;
mod receive_queue;
mod scatter_source;
mod subscription;

pub(crate) use lanes::CardLanes;
pub(crate) use monitor::CardMonitor;
pub(crate) use scatter_source::ScatterSource;
