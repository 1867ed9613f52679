//! Finding an interface's card, opening it, and registering memory with it.

use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fs, io, mem, slice};

use super::library::Verbs;
use super::{created, device_error, pinning_error, sys};
use crate::memory::Region;
use crate::{Error, Result};

/// This host's ConnectX cards. There is at least one.
pub(in crate::backend) struct Devices {
    verbs: &'static Verbs,
    list: NonNull<*mut sys::ibv_device>,
    /// Each with its folder in sysfs.
    cards: Vec<(*mut sys::ibv_device, PathBuf)>,
}

impl Devices {
    pub(in crate::backend) fn list() -> Result<Self> {
        let verbs = Verbs::get()?;
        let no_device = || {
            Error::unavailable(
                "this host has no mlx5 verbs device; if it has a ConnectX card, load its driver \
                 with `sudo modprobe mlx5_ib`; without one, use the software NIC: `rawlane sim -- \
                 COMMAND`",
            )
        };
        let mut count = 0;
        // SAFETY: `count` is a valid place for the list's length.
        let list = unsafe { (verbs.ibv_get_device_list)(&mut count) };
        let list = NonNull::new(list).ok_or_else(no_device)?;
        // SAFETY: the list has `count` devices, which live until it is freed, and both calls
        // return C strings.
        let cards = unsafe {
            let class = Path::new(&text((verbs.ibv_get_sysfs_path)())).join("class/infiniband");
            slice::from_raw_parts(list.as_ptr(), count as usize)
                .iter()
                .filter(|&&device| (verbs.mlx5dv_is_supported)(device))
                .map(|&device| {
                    (
                        device,
                        class.join(text((verbs.ibv_get_device_name)(device))),
                    )
                })
                .collect()
        };
        let devices = Self { verbs, list, cards };
        if devices.cards.is_empty() {
            return Err(no_device());
        }
        Ok(devices)
    }

    /// Opens the card and port behind a network interface.
    pub(in crate::backend) fn open(&self, interface: &str) -> Result<Arc<Device>> {
        let found = self.cards.iter().find_map(|(device, folder)| {
            let dev_port = folder.join("device/net").join(interface).join("dev_port");
            let port = u8::try_from(read_number(&dev_port)?).ok()?.checked_add(1)?;
            Some((*device, folder, port))
        });
        let (device, folder, port) = found.ok_or_else(|| self.not_a_card(interface))?;
        let verbs = self.verbs;
        // SAFETY: the device comes from our list, which is still alive.
        let context = created(unsafe { (verbs.ibv_open_device)(device) }).map_err(|cause| {
            Error::unavailable(format!(
                "cannot open the verbs device of {interface}: {cause}; check that \
                 /dev/infiniband/uverbs* exists and that you may write to it"
            ))
        })?;
        // SAFETY: the context is open.
        let domain =
            created(unsafe { (verbs.ibv_alloc_pd)(context.as_ptr()) }).map_err(|cause| {
                // SAFETY: nothing else knows of the context.
                unsafe { (verbs.ibv_close_device)(context.as_ptr()) };
                device_error("allocate a protection domain", &cause)
            })?;
        Ok(Arc::new(Device {
            verbs,
            context,
            domain,
            port,
            drop_counter: folder.join(format!("ports/{port}/hw_counters/out_of_buffer")),
        }))
    }

    fn not_a_card(&self, interface: &str) -> Error {
        let folders = self
            .cards
            .iter()
            .map(|(_, folder)| folder.join("device/net"));
        let names: Vec<_> = folders
            .flat_map(fs::read_dir)
            .flatten()
            .flatten()
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .collect();
        Error::unavailable(format!(
            "{interface} is not a ConnectX port; use an address on one, or name one with \
             --interface: {}",
            names.join(", ")
        ))
    }
}

impl Drop for Devices {
    fn drop(&mut self) {
        // SAFETY: the list is ours, and open devices do not need it.
        unsafe { (self.verbs.ibv_free_device_list)(self.list.as_ptr()) };
    }
}

/// # Safety
/// `string` is a C string.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller vouches for it.
    let string = unsafe { CStr::from_ptr(string) };
    string.to_string_lossy().into_owned()
}

fn read_number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// An open card, with a protection domain. Each has doorbell registers of its own, so a queue
/// with its own `Device` shares none.
pub(in crate::backend) struct Device {
    pub(super) verbs: &'static Verbs,
    pub(super) context: NonNull<sys::ibv_context>,
    pub(super) domain: NonNull<sys::ibv_pd>,
    pub(super) port: u8,
    drop_counter: PathBuf,
}

// SAFETY: libibverbs's control calls are thread-safe.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

impl Device {
    /// Packets that found a receive queue empty, for all verbs programs on the port. It wraps.
    pub(in crate::backend) fn drops(&self) -> Option<u32> {
        read_number(&self.drop_counter).map(|count| count as u32)
    }

    /// The calls that C programs reach through inline functions.
    pub(super) fn extended_calls(&self) -> &sys::verbs_context_end {
        // SAFETY: libmlx5 allocates its context directly behind this table, which does not change
        // while the device is open.
        unsafe {
            self.context
                .cast::<sys::verbs_context_end>()
                .sub(1)
                .as_ref()
        }
    }

    /// Lets the card read the region, and write it if `writable`.
    pub(super) fn register(
        self: &Arc<Self>,
        region: &Arc<Region>,
        writable: bool,
    ) -> Result<Arc<Registration>> {
        let access = if writable {
            sys::IBV_ACCESS_LOCAL_WRITE
        } else {
            0
        };
        let (start, len) = (region.at(0, region.len()).cast(), region.len());
        // SAFETY: the region stays mapped for as long as the registration lives.
        let handle = unsafe { (self.verbs.ibv_reg_mr)(self.domain.as_ptr(), start, len, access) };
        let handle = created(handle).map_err(|cause: io::Error| {
            pinning_error(&format!("register {} KiB", len >> 10), &cause)
        })?;
        Ok(Arc::new(Registration {
            // SAFETY: the library has just filled in the structure.
            key: unsafe { handle.as_ref().lkey },
            handle,
            region: Arc::clone(region),
            device: Arc::clone(self),
        }))
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: every object made on the device holds it, so none is left.
        unsafe {
            (self.verbs.ibv_dealloc_pd)(self.domain.as_ptr());
            (self.verbs.ibv_close_device)(self.context.as_ptr());
        }
    }
}

/// A region with the key that descriptors name it by.
pub(in crate::backend) struct Registration {
    pub key: u32,
    pub region: Arc<Region>,
    handle: NonNull<sys::ibv_mr>,
    device: Arc<Device>,
}

// SAFETY: the handle is used only to deregister, which any thread may do.
unsafe impl Send for Registration {}
// SAFETY: as above.
unsafe impl Sync for Registration {}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: each queue pair that used the key held this registration until it was destroyed.
        if unsafe { (self.device.verbs.ibv_dereg_mr)(self.handle.as_ptr()) } != 0 {
            mem::forget((Arc::clone(&self.region), Arc::clone(&self.device)));
        }
    }
}
