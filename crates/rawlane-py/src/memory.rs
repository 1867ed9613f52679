//! The user's own memory, on the host or on a device.

#![allow(unsafe_code)]

use std::os::fd::{BorrowedFd, RawFd};
use std::{io, ptr, slice};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rawlane::{DeviceMemory, Mover, ReceiverBuilder};

use crate::errors::{Raised, exception};

/// What `rawlane._memory.Claim` says. Its array has vouched for the address.
#[derive(FromPyObject)]
pub struct Claim {
    /// It keeps the array.
    owner: Py<PyAny>,
    address: usize,
    size: usize,
    is_on_device: bool,
    dmabuf: Option<(RawFd, u64)>,
    mover: Option<Py<PyAny>>,
}

pub enum Memory {
    Host(HostMemory),
    Device(DeviceMemory),
}

impl Claim {
    pub fn memory(self) -> PyResult<Memory> {
        match self.is_on_device {
            true => self.on_device().map(Memory::Device),
            false => Ok(Memory::Host(HostMemory(self))),
        }
    }

    pub fn on_device(self) -> PyResult<DeviceMemory> {
        let (address, len) = (self.address as u64, self.size);
        // SAFETY: the owner keeps the array. A descriptor that is not open only fails to be duplicated.
        let memory = unsafe {
            match self.dmabuf {
                Some((fd @ 0.., offset)) => {
                    DeviceMemory::dmabuf(BorrowedFd::borrow_raw(fd), offset, len, address)
                }
                Some(_) => return Err(PyValueError::new_err("dmabuf= is no descriptor")),
                None => DeviceMemory::pointer(address, len),
            }
        };
        let memory = memory.map_err(exception)?.owned_by(self.owner);
        Ok(match self.mover {
            Some(mover) => memory.moved_by(Methods(mover)),
            None => memory,
        })
    }
}

impl Memory {
    pub fn give_to(self, builder: ReceiverBuilder) -> ReceiverBuilder {
        match self {
            Self::Host(memory) => builder.memory_in(memory),
            Self::Device(memory) => builder.device_memory(memory),
        }
    }
}

pub struct HostMemory(Claim);

impl AsMut<[u8]> for HostMemory {
    fn as_mut(&mut self) -> &mut [u8] {
        let start = ptr::with_exposed_provenance_mut(self.0.address);
        // SAFETY: the array is writable, not empty and kept, and its user has handed it over.
        unsafe { slice::from_raw_parts_mut(start, self.0.size) }
    }
}

/// An object with the methods of a mover.
struct Methods(Py<PyAny>);

impl Methods {
    fn call(&self, call: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<()>) -> io::Result<()> {
        let outcome = Python::try_attach(|py| call(self.0.bind(py)).map_err(Raised::carry));
        outcome.unwrap_or_else(|| Err(io::Error::other("Python is shutting down")))
    }
}

impl Mover for Methods {
    unsafe fn write(&mut self, to: u64, bytes: &[u8]) -> io::Result<()> {
        self.call(|mover| {
            mover
                .call_method1("write", (to, PyBytes::new(mover.py(), bytes)))
                .map(drop)
        })
    }

    unsafe fn copy(&mut self, to: u64, from: u64, len: usize) -> io::Result<()> {
        self.call(|mover| mover.call_method1("copy", (to, from, len)).map(drop))
    }

    unsafe fn fill(&mut self, to: u64, len: usize, byte: u8) -> io::Result<()> {
        self.call(|mover| mover.call_method1("fill", (to, byte, len)).map(drop))
    }

    unsafe fn read(&mut self, from: u64, into: &mut [u8]) -> io::Result<()> {
        self.call(|mover| {
            let bytes: Vec<u8> = mover.call_method1("read", (from, into.len()))?.extract()?;
            if bytes.len() != into.len() {
                let (given, wanted) = (bytes.len(), into.len());
                return Err(PyValueError::new_err(format!(
                    "read gave {given} bytes of {wanted}"
                )));
            }
            into.copy_from_slice(&bytes);
            Ok(())
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.call(|mover| mover.call_method0("flush").map(drop))
    }
}
