//! Memory that the CPU never touches, and C's functions for it.

use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::BorrowedFd;

use rawlane::DeviceMemory;

use crate::arguments::required;
use crate::release::Users;
use crate::status::Result;

/// Your own copies and fill in device memory. Each function gives 0, or any other number to end the
/// stream. Calls take effect in order, and only `read` and `flush` have to wait for them. They come
/// from a thread that receives. This struct will never grow.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Mover {
    pub context: *mut c_void,
    /// From the host. The bytes stay as they are until the next flush.
    pub write: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            to: u64,
            from: *const c_void,
            len: usize,
        ) -> c_int,
    >,
    /// The two ranges do not overlap.
    pub copy:
        Option<unsafe extern "C" fn(context: *mut c_void, to: u64, from: u64, len: usize) -> c_int>,
    pub fill:
        Option<unsafe extern "C" fn(context: *mut c_void, to: u64, byte: u8, len: usize) -> c_int>,
    /// To the host.
    pub read: Option<
        unsafe extern "C" fn(context: *mut c_void, to: *mut c_void, from: u64, len: usize) -> c_int,
    >,
    /// It also makes what the card has written visible on the device.
    pub flush: Option<unsafe extern "C" fn(context: *mut c_void) -> c_int>,
}

// SAFETY: C has agreed to calls from any thread.
unsafe impl Send for Mover {}

fn outcome(name: &str, status: Option<c_int>) -> io::Result<()> {
    match status.unwrap_or(-1) {
        0 => Ok(()),
        status => Err(io::Error::other(format!("your `{name}` gave {status}"))),
    }
}

impl rawlane::Mover for Mover {
    unsafe fn write(&mut self, to: u64, bytes: &[u8]) -> io::Result<()> {
        let (from, len) = (bytes.as_ptr().cast(), bytes.len());
        // SAFETY: C has vouched for its function, and the caller for the addresses.
        outcome(
            "write",
            self.write
                .map(|write| unsafe { write(self.context, to, from, len) }),
        )
    }

    unsafe fn copy(&mut self, to: u64, from: u64, len: usize) -> io::Result<()> {
        // SAFETY: as above.
        outcome(
            "copy",
            self.copy
                .map(|copy| unsafe { copy(self.context, to, from, len) }),
        )
    }

    unsafe fn fill(&mut self, to: u64, len: usize, byte: u8) -> io::Result<()> {
        // SAFETY: as above.
        outcome(
            "fill",
            self.fill
                .map(|fill| unsafe { fill(self.context, to, byte, len) }),
        )
    }

    unsafe fn read(&mut self, from: u64, into: &mut [u8]) -> io::Result<()> {
        let (to, len) = (into.as_mut_ptr().cast(), into.len());
        // SAFETY: as above.
        outcome(
            "read",
            self.read
                .map(|read| unsafe { read(self.context, to, from, len) }),
        )
    }

    fn flush(&mut self) -> io::Result<()> {
        // SAFETY: as above.
        outcome(
            "flush",
            self.flush.map(|flush| unsafe { flush(self.context) }),
        )
    }
}

/// Device memory as C names it.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    /// Negative for a pointer alone.
    pub fd: c_int,
    pub offset: u64,
    pub len: usize,
    pub address: u64,
}

impl Part {
    pub(crate) fn new(fd: c_int, offset: u64, len: usize, address: u64) -> Self {
        Self {
            fd,
            offset,
            len,
            address,
        }
    }

    /// # Safety
    /// C keeps the memory for as long as it has `users`, and the mover's functions are sound.
    pub(crate) unsafe fn memory(
        self,
        users: &Users,
        mover: Option<&Mover>,
    ) -> Result<DeviceMemory> {
        let Self {
            fd,
            offset,
            len,
            address,
        } = self;
        // SAFETY: the caller's. A descriptor that is not open only fails to be duplicated.
        let memory = unsafe {
            match fd {
                0.. => DeviceMemory::dmabuf(BorrowedFd::borrow_raw(fd), offset, len, address),
                _ => DeviceMemory::pointer(address, len),
            }
        };
        let memory = memory?.owned_by(users.clone());
        let Some(&mover) = mover else {
            return Ok(memory);
        };
        required(mover.write, "write")?;
        required(mover.copy, "copy")?;
        required(mover.fill, "fill")?;
        required(mover.read, "read")?;
        required(mover.flush, "flush")?;
        Ok(memory.moved_by(mover))
    }
}
