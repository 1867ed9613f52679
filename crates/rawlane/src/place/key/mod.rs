//! From a datagram to which packet of the stream it is.

mod clock;
mod counter;
mod frame_sizes;
mod frame_step;
mod heap_items;
mod heap_shape;
mod keyer;
mod kinds;
mod rate;
mod reader;
mod ticks;

pub(super) use clock::Clock;
pub(super) use counter::{Counter, Jump, Step};
pub(super) use frame_sizes::FrameSizes;
pub(super) use frame_step::{LEAST_RISES, greatest_common_divisor, rises_for_a_step};
pub(super) use heap_shape::HeapShape;
pub(super) use keyer::{Keyer, Learned};
pub(super) use kinds::{Kinds, SHARED_WITHIN};
pub(super) use rate::{Rate, is_far_short, may_be_own_rate};
pub(super) use reader::{Reader, Sources};
pub(super) use ticks::Ticks;
