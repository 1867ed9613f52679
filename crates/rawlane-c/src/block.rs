//! A received block.

use std::mem::MaybeUninit;
use std::ptr;

use crate::arguments::{Bytes, required};
use crate::status::{Failure, OK, Status, dispose, guard};

/// The payloads of consecutive keys, back to back, with a slot for each key.
#[repr(C)]
pub struct Block {
    /// `slots` times `payload_len` bytes. Lost packets and the ends of short ones hold the fill.
    pub payload: *const u8,
    pub slots: usize,
    pub payload_len: usize,
    /// For each slot, whether its packet came.
    pub present: *const bool,
    /// It keeps rising where the stream's counter wraps.
    pub first_key: u64,
    /// A block is whole rows: for each of `sources` in turn, `packets_per_frame` slots.
    /// Both are 1 for a plain stream.
    pub sources: usize,
    pub packets_per_frame: usize,
    /// For each slot, nanoseconds since 1970, or 0 if it was lost. Null without --timestamps.
    pub timestamps: *const u64,
}

/// C has a pointer to the first field.
#[repr(C)]
struct Held {
    shown: Block,
    block: rawlane::Block,
}

pub(crate) fn hand_out(block: rawlane::Block) -> *const Block {
    let shown = Block {
        payload: block.payload().as_ptr(),
        slots: block.len(),
        payload_len: block.payload_len(),
        present: block.present().as_ptr(),
        first_key: block.first_key(),
        sources: block.sources(),
        packets_per_frame: block.packets_per_frame(),
        timestamps: block.timestamps().map_or(ptr::null(), <[u64]>::as_ptr),
    };
    Box::into_raw(Box::new(Held { shown, block })).cast()
}

/// # Safety
/// `block` is null, or from [`hand_out`] and not released.
unsafe fn part_of_slot(
    block: *const Block,
    slot: usize,
    place: Option<&mut MaybeUninit<Bytes>>,
    part: fn(&rawlane::Block, usize) -> Option<&[u8]>,
) -> Status {
    guard(|| {
        let place = required(place, "bytes")?.write(None.into());
        // SAFETY: the caller's.
        let block = &required(unsafe { block.cast::<Held>().as_ref() }, "block")?.block;
        if slot >= block.len() {
            let slots = block.len();
            return Err(Failure::invalid(format!(
                "a block of {slots} slots has no slot {slot}"
            )));
        }
        *place = part(block, slot).into();
        OK
    })
}

/// A slot's payload at its true length. Its data is null if the packet was lost.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_block_packet(
    block: *const Block,
    slot: usize,
    bytes: Option<&mut MaybeUninit<Bytes>>,
) -> Status {
    // SAFETY: the caller's.
    unsafe { part_of_slot(block, slot, bytes, rawlane::Block::packet) }
}

/// A slot's stream header, likewise.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_block_header(
    block: *const Block,
    slot: usize,
    bytes: Option<&mut MaybeUninit<Bytes>>,
) -> Status {
    // SAFETY: the caller's.
    unsafe { part_of_slot(block, slot, bytes, rawlane::Block::header) }
}

/// An immediate item of the SPEAD heap that a slot is part of, or `UINT64_MAX` if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_block_item(block: *const Block, slot: usize, id: u64) -> u64 {
    // SAFETY: the caller's.
    let held = unsafe { block.cast::<Held>().as_ref() };
    let item = held.and_then(|held| held.block.items(slot).find(|item| item.0 == id));
    item.map_or(u64::MAX, |(_, value)| value)
}

/// Gives the block's memory back. A block may outlive its receiver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_block_release(block: *const Block) {
    if !block.is_null() {
        // SAFETY: it is from `hand_out`, and the caller uses it no more.
        dispose(unsafe { Box::from_raw(block.cast::<Held>().cast_mut()) });
    }
}
