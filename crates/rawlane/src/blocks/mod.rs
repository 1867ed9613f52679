//! The block level: a sequenced stream as large buffers in key order.

mod block;
mod dada;
mod described;
mod descriptor;
mod faults;
mod flushed;
mod listen;
mod listen_threads;
mod local_backpressure;
mod messages;
mod pace;
mod pump;
mod receiver;
mod receiver_builder;
mod retransmissions;
mod ring_size;
mod sender;
mod sender_builder;
mod share;
mod stop;
#[cfg(test)]
mod tests;
mod timer;
mod timing;
mod watched;
mod writing;

pub use block::Block;
pub use dada::Dada;
pub use faults::Faults;
pub use messages::Messages;
pub use pace::Rate;
pub use receiver::{Received, Receiver};
pub use receiver_builder::ReceiverBuilder;
pub use retransmissions::Retransmissions;
pub use sender::{SendBuffer, SendReport, Sender};
pub use sender_builder::SenderBuilder;
pub use stop::StopHandle;
