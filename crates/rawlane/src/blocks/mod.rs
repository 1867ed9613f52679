//! The block level: a sequenced stream as large buffers in key order.

mod block;
mod faults;
mod listen;
mod local_backpressure;
mod pace;
mod pump;
mod receiver;
mod ring_size;
mod sender;
mod sender_builder;
mod share;
#[cfg(test)]
mod tests;
mod watched;
mod writing;

pub use block::Block;
pub use faults::Faults;
pub use pace::Rate;
pub use receiver::{Receiver, ReceiverBuilder};
pub use sender::{SendBuffer, SendReport, Sender};
pub use sender_builder::SenderBuilder;
