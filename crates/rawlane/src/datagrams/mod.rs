//! The datagram level: UDP payloads, with no copy. rawlane builds and strips the headers.

mod batch;
mod receiver;
mod sender;

pub use batch::{Batch, Datagram, HeldDatagram};
pub use receiver::{Receiver, ReceiverBuilder};
pub use sender::{Destination, Sender, SenderBuilder};
