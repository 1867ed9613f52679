//! Unpacks `RDMA_VERBS_IOCTL` (`<rdma/rdma_user_ioctl_cmds.h>`).
//!
//! Only the method that wraps a classic command is answered. libibverbs falls back to it for all
//! the others, and it spares us a hook on `write`.
#![allow(unsafe_code)]

use std::{ptr, slice};

use crate::device::Device;
use crate::sys::{EIO, ENOSPC, EPROTONOSUPPORT, Errno};
use crate::uverbs::fields::{Reader, Writer};
use crate::uverbs::{self, Call};

pub const RDMA_VERBS_IOCTL: u32 = 0xc018_1b01;

const OBJECT_DEVICE: u16 = 0;
const METHOD_INVOKE_WRITE: u16 = 0;
const CORE_IN: u16 = 0;
const CORE_OUT: u16 = 1;
const WRITE_CMD: u16 = 2;
const DRIVER_IN: u16 = 0x1000;
const DRIVER_OUT: u16 = 0x1001;
const VALID_OUTPUT: u16 = 2;

#[repr(C)]
pub struct Header {
    _len: u16,
    object: u16,
    method: u16,
    attribute_count: u16,
    _reserved: [u64; 2],
}

#[repr(C)]
struct Attribute {
    id: u16,
    len: u16,
    flags: u16,
    _reserved: u16,
    /// An input of up to eight bytes, or else the address of the buffer.
    data: u64,
}

/// # Safety
/// `header` must be what libibverbs passes: followed by its attributes, whose buffers are valid.
pub unsafe fn execute(device: &mut Device, fd: i32, header: *mut Header) -> Result<(), Errno> {
    device.notice_port();
    if device.is_removed() {
        return Err(EIO);
    }
    // SAFETY: the caller's.
    let attributes = unsafe {
        if ((*header).object, (*header).method) != (OBJECT_DEVICE, METHOD_INVOKE_WRITE) {
            return Err(EPROTONOSUPPORT);
        }
        let first = header.add(1).cast::<Attribute>();
        slice::from_raw_parts_mut(first, (*header).attribute_count.into())
    };
    let find = |id| attributes.iter().find(|attribute| attribute.id == id);
    let input = |id| match find(id).map(|attribute| (attribute.data, attribute.len.into())) {
        None => Vec::new(),
        Some((data, len @ ..=8)) => data.to_ne_bytes()[..len].to_vec(),
        // SAFETY: the caller's.
        Some((data, len)) => unsafe { slice::from_raw_parts(data as *const u8, len) }.to_vec(),
    };
    let room = |id| find(id).map_or(0, |attribute| attribute.len.into());

    let (core, driver) = (input(CORE_IN), input(DRIVER_IN));
    if core.is_empty() {
        // This is how libibverbs asks whether the method exists.
        return Err(ENOSPC);
    }
    let mut call = Call {
        command: Reader(&input(WRITE_CMD)).u64() as u32,
        core: Reader(&core),
        driver: Reader(&driver),
        core_out: Writer::default(),
        driver_out: Writer::default(),
        core_room: room(CORE_OUT),
        driver_room: room(DRIVER_OUT),
    };
    let (context, port) = device.context(fd)?;
    uverbs::execute(context, port, &mut call)?;

    for attribute in attributes {
        let response = match attribute.id {
            CORE_OUT => &mut call.core_out.0,
            DRIVER_OUT => &mut call.driver_out.0,
            _ => continue,
        };
        response.resize(attribute.len.into(), 0);
        // SAFETY: the caller's; the response has just been given the buffer's length.
        unsafe { ptr::copy(response.as_ptr(), attribute.data as *mut u8, response.len()) };
        attribute.flags |= VALID_OUTPUT;
    }
    Ok(())
}
