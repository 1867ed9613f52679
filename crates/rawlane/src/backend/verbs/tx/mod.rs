//! A card's send queues.

mod send_queue;

pub(crate) use send_queue::{PACKETS_PER_COMPLETION, SendQueue};
