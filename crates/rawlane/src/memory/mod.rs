//! Memory that a device may read or write, and who holds each part of it.
//!
//! Memory is moved to the device and to the user, never borrowed. Each holder keeps the region
//! mapped, so forgetting one leaks but cannot corrupt.

#![allow(unsafe_code)]

mod backing;
pub(crate) mod barrier;
mod chunks;
mod copy;
mod fork_copy;
mod limit;
mod locked;
mod pattern;
mod pool;
mod region;
mod registered;
mod shape;
mod slices;
mod slots;
mod table;

pub(crate) use backing::Backing;
pub(crate) use chunks::{Chunk, Filled, Kept, Record, Spares, Summary};
pub use fork_copy::ForkCopy;
pub use limit::{check_room, share_heap_if_limited};
pub(crate) use locked::{lockable_bytes, locked_memory_limit};
pub(crate) use pattern::MAX_PIECES;
pub use pattern::Pattern;
pub use pool::{Buffer, Pool};
pub(crate) use region::Region;
pub use registered::Memory;
pub(crate) use shape::{Run, Shape, Slot};
pub(crate) use slices::{SliceList, Slices};
pub(crate) use slots::foreign::{ForeignSlots, Geometry, Whereabouts};
pub(crate) use slots::{Filler, Lease, Slots, View, count_leading};
pub(crate) use table::{Extra, Table};

pub(crate) const CACHE_LINE: usize = 64;
