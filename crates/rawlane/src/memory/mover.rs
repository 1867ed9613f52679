//! The one way in which payloads are copied and filled, wherever they lie.

use std::{io, ptr, slice};

/// Copies and fills payloads. The CPU does so in host memory, and the card in
/// [`DeviceMemory`](crate::DeviceMemory), unless you [give](crate::DeviceMemory::moved_by) one of
/// your own: on a port without RoCE, say.
///
/// Calls take effect in order, and need not have finished until [`flush`](Self::flush) returns. So
/// each can be one asynchronous call on a stream of the GPU. They come in batches, from a thread
/// that receives. An error ends the stream.
///
/// # Safety
/// For each method, the caller sees to it that the addresses are within the memory, and that nothing
/// else uses their bytes.
#[allow(clippy::missing_safety_doc, reason = "the trait says it for all")]
pub trait Mover: Send {
    /// From the host. The bytes stay as they are until the next flush.
    unsafe fn write(&mut self, to: u64, bytes: &[u8]) -> io::Result<()>;

    /// Within the memory. The two ranges do not overlap.
    unsafe fn copy(&mut self, to: u64, from: u64, len: usize) -> io::Result<()>;

    /// Sets so many bytes to one value.
    unsafe fn fill(&mut self, to: u64, len: usize, byte: u8) -> io::Result<()>;

    /// To the host. Unlike the others, it has finished when it returns.
    unsafe fn read(&mut self, from: u64, into: &mut [u8]) -> io::Result<()>;

    /// Waits for all earlier calls, and makes what the card has written visible on the device, as
    /// `cuFlushGPUDirectRDMAWrites` does.
    fn flush(&mut self) -> io::Result<()>;
}

/// How a [`Mover`] names the bytes at a pointer.
#[inline(always)]
pub(super) fn address<T: ?Sized>(pointer: *mut T) -> u64 {
    pointer.cast::<u8>().expose_provenance() as u64
}

#[inline(always)]
fn pointer(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// For host memory. Runs of packets have a faster form of its `write`, in `slots::write`.
pub(super) struct Cpu;

impl Mover for Cpu {
    #[inline(always)]
    unsafe fn write(&mut self, to: u64, bytes: &[u8]) -> io::Result<()> {
        // SAFETY: the caller's.
        unsafe { pointer(to).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    #[inline(always)]
    unsafe fn copy(&mut self, to: u64, from: u64, len: usize) -> io::Result<()> {
        // SAFETY: the caller's.
        unsafe { self.write(to, slice::from_raw_parts(pointer(from), len)) }
    }

    #[inline(always)]
    unsafe fn fill(&mut self, to: u64, len: usize, byte: u8) -> io::Result<()> {
        // SAFETY: the caller's.
        unsafe { pointer(to).write_bytes(byte, len) };
        Ok(())
    }

    #[inline(always)]
    unsafe fn read(&mut self, from: u64, into: &mut [u8]) -> io::Result<()> {
        // SAFETY: the caller's.
        into.copy_from_slice(unsafe { slice::from_raw_parts(pointer(from), into.len()) });
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
