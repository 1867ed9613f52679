//! A received block.

use std::ffi::{c_char, c_int};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::FromRawFd;
use std::ptr;

use crate::arguments::{Bytes, array, no_array, result, text};
use crate::held::{self, Entries};
use crate::status::{Failure, OK, Result, Status, guard, lookup};

/// The payloads of consecutive keys, back to back, with a slot for each key.
#[repr(C)]
#[derive(Default)]
pub struct Block {
    /// `slots` times `payload_len` bytes. Lost packets and the ends of short ones hold the fill.
    /// A longer payload is whole only in rawlane_block_packet and rawlane_block_write.
    /// With a --pattern it is the first array.
    /// In device memory it is the device's address, and not for the CPU to read.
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
    /// Its index for rawlane_receiver_segment. All blocks of a segment have one shape.
    pub segment: u64,
    /// How many arrays the --pattern has, and otherwise 1.
    pub arrays: usize,
    /// For "shm://NAME": this consumer fell behind, and missed the blocks just before this one.
    pub follows_miss: bool,
}

pub(crate) type Blocks = Entries<Block, rawlane::Block>;

pub(crate) fn hand_out(blocks: &Blocks, block: rawlane::Block) -> *const Block {
    let shown = Block {
        payload: ptr::with_exposed_provenance(block.address() as usize),
        slots: block.len(),
        payload_len: block.payload_len(),
        present: block.present().as_ptr(),
        first_key: block.first_key(),
        segment: block.segment(),
        sources: block.sources(),
        packets_per_frame: block.packets_per_frame(),
        timestamps: block.timestamps().map_or(ptr::null(), <[u64]>::as_ptr),
        arrays: block.arrays(),
        follows_miss: block.follows_miss(),
    };
    blocks.hand_out(shown, block)
}

/// # Safety
/// `block` is null or from [`hand_out`], and is not released for as long as the result is used.
unsafe fn inner<'a>(block: *const Block) -> Result<&'a rawlane::Block> {
    // SAFETY: the caller's.
    unsafe { held::keeper(block, "block") }
}

/// # Safety
/// As for [`inner`].
unsafe fn part_of_slot(
    block: *const Block,
    slot: usize,
    place: Option<&mut MaybeUninit<Bytes>>,
    part: fn(&rawlane::Block, usize) -> Bytes,
) -> Status {
    guard(|| {
        // SAFETY: the caller's.
        let (place, block) = (result(place, "bytes")?, unsafe { inner(block) }?);
        if slot >= block.len() {
            let slots = block.len();
            return Err(Failure::invalid(format!(
                "a block of {slots} slots has no slot {slot}"
            )));
        }
        *place = part(block, slot);
        OK
    })
}

fn packet(block: &rawlane::Block, slot: usize) -> Bytes {
    match (block.packet(slot), block.packet_len(slot)) {
        (None, Some(len)) => {
            let address = block.address() as usize + slot * block.payload_len();
            let data = ptr::without_provenance(address);
            Bytes { data, len }
        }
        (on_host, _) => on_host.into(),
    }
}

/// A slot's payload at its true length. Its data is null if the packet was lost. In device memory
/// it is the device's address, unless the payload is longer than `payload_len`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_block_packet(
    block: *const Block,
    slot: usize,
    bytes: Option<&mut MaybeUninit<Bytes>>,
) -> Status {
    // SAFETY: the caller's.
    unsafe { part_of_slot(block, slot, bytes, packet) }
}

/// A slot's stream header, likewise.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_block_header(
    block: *const Block,
    slot: usize,
    bytes: Option<&mut MaybeUninit<Bytes>>,
) -> Status {
    // SAFETY: the caller's.
    unsafe { part_of_slot(block, slot, bytes, |block, slot| block.header(slot).into()) }
}

/// One of the --pattern's arrays, with a row for each slot, back to back. In device memory its data
/// is the device's address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_block_array(
    block: *const Block,
    array: usize,
    rows: Option<&mut MaybeUninit<Bytes>>,
) -> Status {
    guard(|| {
        // SAFETY: the caller's.
        let (rows, block) = (result(rows, "rows")?, unsafe { inner(block) }?);
        let found = block.array_address(array).zip(block.row_len(array));
        let (address, row_len) = found.ok_or_else(|| no_array(array))?;
        *rows = Bytes {
            data: ptr::with_exposed_provenance(address as usize),
            len: block.len() * row_len,
        };
        OK
    })
}

/// Writes the block's part of the stream to a blocking descriptor. Called on every block in turn, it
/// gives the file that `rawlane recv` writes, in which payloads have their true lengths.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_block_write(block: *const Block, fd: c_int) -> Status {
    guard(|| {
        // SAFETY: the caller's.
        let block = unsafe { inner(block) }?;
        write_to(fd, |writer| block.write_to(writer))
    })
}

/// Likewise for the file of one of the --pattern's arrays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_block_write_array(
    block: *const Block,
    array: usize,
    fd: c_int,
) -> Status {
    guard(|| {
        // SAFETY: the caller's.
        let block = unsafe { inner(block) }?;
        block.row_len(array).ok_or_else(|| no_array(array))?;
        write_to(fd, |writer| {
            block.write_array(array, 0..block.len(), writer)
        })
    })
}

fn write_to(
    fd: c_int,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result<Status> {
    if fd < 0 {
        return Err(Failure::invalid(format!("{fd} is no descriptor")));
    }
    // SAFETY: it is never closed here, and one that is not open only fails to be written.
    let file = ManuallyDrop::new(unsafe { File::from_raw_fd(fd) });
    let mut writer = BufWriter::new(&*file);
    let written = write(&mut writer).and_then(|()| writer.flush());
    written.map_err(|cause| rawlane::Error::io("write the block", cause))?;
    OK
}

/// An immediate item of the SPEAD heap that a slot is part of, or `UINT64_MAX` if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_block_item(block: *const Block, slot: usize, id: u64) -> u64 {
    // SAFETY: the caller's.
    let block = unsafe { inner(block) }.ok();
    let item = lookup(|| block?.items(slot).find(|item| item.0 == id));
    item.map_or(u64::MAX, |(_, value)| value)
}

/// Sets `value` to the field with this name in a slot's header, as docs/formats.md lists them.
/// It is false if the packet was lost or has no such field.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_block_field(
    block: *const Block,
    slot: usize,
    name: *const c_char,
    value: Option<&mut MaybeUninit<u64>>,
) -> bool {
    // SAFETY: the caller's.
    let (block, name) = unsafe { (inner(block).ok(), text(name, "name").ok()) };
    lookup(|| Some(value?.write(block?.field(slot, name?)?))).is_some()
}

/// Likewise for a whole UDP payload of a format such as "difi": a control packet, or a datagram.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_format_field(
    format: *const c_char,
    payload: *const u8,
    len: usize,
    name: *const c_char,
    value: Option<&mut MaybeUninit<u64>>,
) -> bool {
    let found = || {
        // SAFETY: the caller's.
        let (format, payload, name) = unsafe {
            (
                text(format, "format").ok()?,
                &*array(payload, len, "payload").ok()?,
                text(name, "name").ok()?,
            )
        };
        let fields = format.parse::<rawlane::Format>().ok()?.fields(payload);
        Some(value?.write(fields.iter().find(|field| field.0 == name)?.1))
    };
    lookup(found).is_some()
}

/// A slot's time by the stream's own clock, in nanoseconds since 1970, or 0 if it has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_block_stream_time(block: *const Block, slot: usize) -> u64 {
    // SAFETY: the caller's.
    let block = unsafe { inner(block) }.ok();
    lookup(|| block?.stream_time(slot)).unwrap_or(0)
}

/// What a DIFI or VITA 49 source says of its samples. Frequencies are in hertz, and a number that
/// it has not stated is NaN. This struct will never grow.
#[repr(C)]
pub struct Context {
    pub stream_id: u32,
    pub sample_rate: f64,
    pub frequency: f64,
    pub if_frequency: f64,
    pub band_offset: f64,
    pub bandwidth: f64,
    /// As in "ci16_be", or empty.
    pub sample_format: [c_char; 32],
}

/// Sets `context` to the block's with this index, in the order of their stream ids. It is false if
/// the block has no more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_block_context(
    block: *const Block,
    index: usize,
    context: Option<&mut MaybeUninit<Context>>,
) -> bool {
    // SAFETY: the caller's.
    let block = unsafe { inner(block) }.ok();
    let Some((own, place)) = block
        .and_then(|block| block.context().get(index))
        .zip(context)
    else {
        return false;
    };
    let (mut sample_format, name) = ([0; 32], own.sample_format.as_deref().unwrap_or_default());
    for (character, byte) in sample_format[..31].iter_mut().zip(name.bytes()) {
        *character = byte as c_char;
    }
    place.write(Context {
        stream_id: own.stream_id,
        sample_rate: own.sample_rate.unwrap_or(f64::NAN),
        frequency: own.frequency.unwrap_or(f64::NAN),
        if_frequency: own.if_frequency.unwrap_or(f64::NAN),
        band_offset: own.band_offset.unwrap_or(f64::NAN),
        bandwidth: own.bandwidth.unwrap_or(f64::NAN),
        sample_format,
    });
    true
}

/// Gives the block's memory back. A block may outlive its receiver. A GPU's work on it must be done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rawlane_block_release(block: *const Block) {
    // SAFETY: the caller's.
    unsafe { held::release::<_, rawlane::Block>(block, "block") };
}
