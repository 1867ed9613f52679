//! From a datagram to which packet of the stream it is.

mod clock;
mod counter;
mod heap_shape;
mod keyer;
mod rate;
mod reader;

pub(super) use clock::Clock;
pub(super) use counter::{Counter, Jump, Step};
pub(super) use heap_shape::HeapShape;
pub(super) use keyer::{Keyer, Learned};
pub(super) use rate::Rate;
pub(super) use reader::{Reader, Sources};
