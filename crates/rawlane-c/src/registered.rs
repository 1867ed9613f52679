//! The memory that C has registered with a sender.

use std::ffi::c_void;

use rawlane::{DeviceMemory, DeviceSlice, Memory};

use crate::arguments::{Lent, required};
use crate::device_memory::Part;
use crate::release::{Owner, Release, Users};
use crate::status::{Failure, Result};

/// Each registration has users of its own, besides the sender's.
#[derive(Default)]
pub(crate) struct Registered {
    on_host: Vec<(Memory, Users)>,
    on_device: Vec<(DeviceSlice, Users)>,
    users: Users,
}

impl Registered {
    /// # Safety
    /// C keeps the memory until it is released.
    pub(crate) unsafe fn add(
        &mut self,
        (start, len): (*const c_void, usize),
        register: impl FnOnce(Owner) -> rawlane::Result<Memory>,
    ) -> Result<()> {
        // SAFETY: the caller's. Only its addresses are kept, so C may write it between sends.
        let memory = unsafe { Lent::new(start.cast(), len, "memory") }?;
        let users = self.users_at(start.addr() as u64);
        self.on_host.push((register(users.own(memory))?, users));
        Ok(())
    }

    /// # Safety
    /// As for [`add`](Self::add).
    pub(crate) unsafe fn add_device(
        &mut self,
        part: Part,
        register: impl FnOnce(DeviceMemory) -> rawlane::Result<DeviceSlice>,
    ) -> Result<()> {
        let users = self.users_at(part.address);
        // SAFETY: the caller's.
        let memory = unsafe { part.memory(&users, None) }?;
        self.on_device.push((register(memory)?, users));
        Ok(())
    }

    /// Registrations that start at one address are unregistered together, so they share theirs.
    fn find_users(&self, address: u64) -> Option<&Users> {
        let on_host = (self.on_host.iter()).map(|(memory, users)| (start_of(memory), users));
        let on_device = (self.on_device.iter()).map(|(memory, users)| (memory.address(), users));
        let (_, users) = on_host.chain(on_device).find(|one| one.0 == address)?;
        Some(users)
    }

    fn users_at(&self, address: u64) -> Users {
        (self.find_users(address).cloned()).unwrap_or_else(|| self.users.for_part())
    }

    /// # Safety
    /// `release` is null, or may be called with `context` on any thread.
    pub(crate) unsafe fn remove(
        &mut self,
        start: *const c_void,
        release: Release,
        context: *mut c_void,
    ) -> Result<()> {
        let address = start.addr() as u64;
        let users = self.find_users(address).ok_or_else(|| {
            Failure::invalid(format!(
                "no memory of this sender starts at {start:p}; give the address that it was registered with"
            ))
        })?;
        // SAFETY: the caller's.
        unsafe { users.on_release(release, context) }?;
        (self.on_host).retain(|(memory, _)| start_of(memory) != address);
        (self.on_device).retain(|(memory, _)| memory.address() != address);
        Ok(())
    }

    /// # Safety
    /// `release` may be called with `context` on any thread.
    pub(crate) unsafe fn on_release(&self, release: Release, context: *mut c_void) -> Result<()> {
        required(release, "release")?;
        // SAFETY: the caller's.
        unsafe { self.users.on_release(release, context) }
    }

    /// These bytes, if they are within one registration. It is the innermost, whose release then waits
    /// for them, as does that of any around it.
    pub(crate) fn find_on_host(&self, address: usize, len: usize) -> Option<Memory> {
        let holders = self.on_host.iter().filter_map(|(memory, _)| {
            let start = address.checked_sub(memory.as_ptr().addr())?;
            Some((memory.len(), memory.slice(start..start.checked_add(len)?)?))
        });
        Some(holders.min_by_key(|holder| holder.0)?.1)
    }

    /// The bytes at this address, if that is in device memory. They must end there too.
    #[inline]
    pub(crate) fn find_on_device(&self, address: usize, len: usize) -> Result<Option<DeviceSlice>> {
        let offset = |memory: &DeviceSlice| address.wrapping_sub(memory.address() as usize);
        let mut all = self.on_device.iter().map(|(memory, _)| memory);
        let Some(memory) = all.find(|memory| offset(memory) < memory.len()) else {
            return Ok(None);
        };
        let slice = (memory.slice(offset(memory)..)).and_then(|rest| rest.slice(..len));
        slice.map(Some).ok_or_else(|| {
            Failure::invalid(format!(
                "{len} bytes at {address:#x} pass the end of their device memory"
            ))
        })
    }
}

fn start_of(memory: &Memory) -> u64 {
    memory.as_ptr().addr() as u64
}
