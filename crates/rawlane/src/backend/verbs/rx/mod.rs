//! A card's receive queues.

mod block_memory;
mod lanes;
mod missed;
mod monitor;
mod overlap;
mod receive_queue;
mod scatter_source;
mod source_rules;
mod stream_mkey;
mod subscription;

pub(crate) use block_memory::BlockMemory;
pub(crate) use lanes::CardLanes;
pub(crate) use monitor::CardMonitor;
pub(crate) use scatter_source::{ScatterSource, ScatterSpec};
pub(crate) use source_rules::SourceRules;
pub(crate) use stream_mkey::StreamMkey;
