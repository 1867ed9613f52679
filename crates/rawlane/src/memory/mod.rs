//! Memory that a device may read or write, and who holds each part of it.
//!
//! Memory is moved to the device and to the user, never borrowed. Each holder keeps the region
//! mapped, so forgetting one leaks but cannot corrupt.

#![allow(unsafe_code)]

mod backing;
pub(crate) mod barrier;
mod chunks;
mod columns;
mod copy;
mod device;
mod fork_copy;
mod heap;
mod limit;
mod locked;
mod mover;
mod moves;
mod output_ring;
mod pattern;
mod pool;
mod region;
mod registered;
mod shape;
mod slices;
mod slots;
mod system_v;
mod table;

pub(crate) use backing::{Backing, Exclusive};
pub(crate) use chunks::{Chunk, Filled, Kept, Record, Spares, Summary};
pub(crate) use columns::{Columns, Strided};
pub use device::{DeviceMemory, DeviceSlice};
pub use fork_copy::ForkCopy;
pub(crate) use heap::{reserved, zeroed};
pub use limit::{check_room, share_heap_if_limited};
pub(crate) use locked::locked_memory_limit;
pub use mover::Mover;
pub(crate) use moves::Moves;
pub(crate) use output_ring::{Aim, OutputRing};
pub use pattern::Pattern;
pub(crate) use pattern::{MAX_PIECES, Repetition};
pub use pool::{Buffer, Pool};
pub(crate) use region::Region;
pub use registered::Memory;
pub(crate) use shape::Shape;
pub(crate) use slices::{SliceList, Slices};
pub(crate) use slots::foreign::{BlockOffsets, ForeignSlots, Geometry};
pub(crate) use slots::{Hints, Lease, Rows, Slots, Split, View};
pub(crate) use system_v::{Semaphores, SharedNumbers, SharedSegment};
pub(crate) use table::{Extra, Table};

pub(crate) const CACHE_LINE: usize = 64;
