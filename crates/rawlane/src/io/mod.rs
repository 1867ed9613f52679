//! What is written once over the traits of `queue`, and the choice of a back end.

mod adapter;
pub(crate) mod auto;
mod iter_source;
pub(crate) mod kernel;
mod lanes;
mod legs;
mod lent_source;
pub(crate) mod send;
mod shared_queue;
mod source_queues;
#[cfg(test)]
pub(crate) mod test_queue;

pub(crate) use adapter::Adapter;
pub(crate) use iter_source::Supplied;
pub(crate) use kernel::KernelLanes;
pub(crate) use legs::Legs;
pub(crate) use lent_source::LentSource;
pub(crate) use shared_queue::SharedQueue;
pub(crate) use source_queues::SourceQueues;
