//! The frame level: whole Ethernet frames, in batches and with no copy.

mod batch;
mod filter;
mod receiver;
mod sender;

pub use batch::{Batch, Frame, HeldFrame};
pub use filter::Filter;
pub use receiver::{Receiver, ReceiverBuilder};
pub use sender::{Sender, SenderBuilder};
