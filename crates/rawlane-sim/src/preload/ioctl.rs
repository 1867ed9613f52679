//! Unpacks `RDMA_VERBS_IOCTL` (`<rdma/rdma_user_ioctl_cmds.h>`).
//!
//! Apart from DevX, dma-bufs and flow counters, only the method that wraps a classic command is answered. libibverbs falls back
//! to it for the others that have a classic form.
#![allow(unsafe_code)]

use std::{ptr, slice};

use super::methods;
use crate::device::{Context, Device, Port};
use crate::sys::{EFAULT, EINVAL, EIO, ENOSPC, EPROTONOSUPPORT, Errno};
use crate::uverbs::devx::Command;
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

const OBJECT_MR: u16 = 7;
const METHOD_REG_DMABUF: u16 = 4;

const OBJECT_COUNTERS: u16 = 15;
const COUNTERS_CREATE: u16 = 0;
const COUNTERS_DESTROY: u16 = 1;
const COUNTERS_HANDLE: u16 = 0;
const COUNTERS_VALUES: u16 = 1;

// From `<rdma/mlx5_user_ioctl_cmds.h>`. The three methods number their attributes alike.
const OBJECT_DEVX: u16 = 0x1001;
const METHOD_CREATE: u16 = 0x1000;
const METHOD_DESTROY: u16 = 0x1001;
const METHOD_QUERY: u16 = 0x1003;
const DEVX_HANDLE: u16 = 0x1000;
const DEVX_IN: u16 = 0x1001;
const DEVX_OUT: u16 = 0x1002;

const OBJECT_DEVX_GENERAL: u16 = 0x1000;
const METHOD_GENERAL: u16 = 0x1000;
const METHOD_QUERY_UAR: u16 = 0x1001;
/// Both methods number their attributes alike.
const GENERAL_IN: u16 = 0x1000;
const GENERAL_OUT: u16 = 0x1001;

#[repr(C)]
pub struct Header {
    len: u16,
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
    /// A handle, an input of up to eight bytes, or else the address of the buffer.
    data: u64,
}

/// One call's attributes, whose buffers are valid.
struct Attributes<'a>(&'a mut [Attribute]);

impl Attributes<'_> {
    fn find(&self, id: u16) -> Option<&Attribute> {
        self.0.iter().find(|attribute| attribute.id == id)
    }

    fn input(&self, id: u16) -> Vec<u8> {
        match self
            .find(id)
            .map(|attribute| (attribute.data, attribute.len.into()))
        {
            None => Vec::new(),
            Some((data, len @ ..=8)) => data.to_ne_bytes()[..len].to_vec(),
            // SAFETY: the buffer is valid.
            Some((data, len)) => unsafe { slice::from_raw_parts(data as *const u8, len) }.to_vec(),
        }
    }

    fn handle(&mut self, id: u16) -> Result<&mut u64, Errno> {
        let attribute = self.0.iter_mut().find(|attribute| attribute.id == id);
        Ok(&mut attribute.ok_or(EINVAL)?.data)
    }

    fn room(&self, id: u16) -> usize {
        self.find(id).map_or(0, |attribute| attribute.len.into())
    }

    fn output(&mut self, id: u16, mut response: Vec<u8>) {
        let is_meant = |attribute: &&mut Attribute| attribute.id == id && attribute.data != 0;
        if let Some(attribute) = self.0.iter_mut().find(is_meant) {
            response.resize(attribute.len.into(), 0);
            // SAFETY: the buffer is valid, and the response has just been given its length.
            unsafe { ptr::copy(response.as_ptr(), attribute.data as *mut u8, response.len()) };
            attribute.flags |= VALID_OUTPUT;
        }
    }
}

/// # Safety
/// `header` must be null, or point to as many bytes as it says. Its attributes' buffers must be null
/// or valid.
pub unsafe fn execute(device: &mut Device, fd: i32, header: *mut Header) -> Result<(), Errno> {
    device.notice_port();
    if device.is_removed() {
        return Err(EIO);
    }
    // SAFETY: the caller's.
    let &Header {
        len,
        attribute_count,
        ..
    } = unsafe { header.as_ref() }.ok_or(EFAULT)?;
    if usize::from(len)
        != size_of::<Header>() + usize::from(attribute_count) * size_of::<Attribute>()
    {
        return Err(EINVAL);
    }
    // SAFETY: the caller's, as the header's length covers its attributes.
    let (object, method, attributes) = unsafe {
        let first = header.add(1).cast::<Attribute>();
        let attributes = slice::from_raw_parts_mut(first, (*header).attribute_count.into());
        ((*header).object, (*header).method, Attributes(attributes))
    };
    if (attributes.0.iter()).any(|attribute| attribute.len > 8 && attribute.data == 0) {
        return Err(EFAULT);
    }
    let (context, port) = device.context(fd)?;
    match (object, method) {
        (OBJECT_DEVICE, METHOD_INVOKE_WRITE) => classic(context, port, attributes),
        (OBJECT_DEVX, METHOD_CREATE | METHOD_DESTROY | METHOD_QUERY) => {
            devx(context, port, method, attributes)
        }
        (OBJECT_MR, METHOD_REG_DMABUF) => register_dmabuf(context, port, attributes),
        (OBJECT_COUNTERS, _) => counters(context, port, method, attributes),
        (OBJECT_DEVX_GENERAL, METHOD_GENERAL | METHOD_QUERY_UAR) => {
            general(context, port, method, attributes)
        }
        _ => {
            if let Some(name) = methods::name(object, method) {
                port.log
                    .note(format_args!("{name} is not supported (EPROTONOSUPPORT)"));
            }
            Err(EPROTONOSUPPORT)
        }
    }
}

fn classic(
    context: &mut Context,
    port: &mut Port,
    mut attributes: Attributes,
) -> Result<(), Errno> {
    let (core, driver) = (attributes.input(CORE_IN), attributes.input(DRIVER_IN));
    if core.is_empty() {
        // This is how libibverbs asks whether the method exists.
        return Err(ENOSPC);
    }
    let mut call = Call {
        command: Reader(&attributes.input(WRITE_CMD)).u64() as u32,
        core: Reader(&core),
        driver: Reader(&driver),
        core_out: Writer::default(),
        driver_out: Writer::default(),
        core_room: attributes.room(CORE_OUT),
        driver_room: attributes.room(DRIVER_OUT),
    };
    uverbs::execute(context, port, &mut call)?;
    attributes.output(CORE_OUT, call.core_out.0);
    attributes.output(DRIVER_OUT, call.driver_out.0);
    Ok(())
}

fn register_dmabuf(
    context: &mut Context,
    port: &mut Port,
    mut attributes: Attributes,
) -> Result<(), Errno> {
    let [handle, pd, offset, len, iova, fd, access, lkey, rkey] =
        std::array::from_fn(|id| id as u16);
    let pd = *attributes.handle(pd)? as u32;
    let [fd, access] = [fd, access].map(|id| Reader(&attributes.input(id)).u32());
    let place = [offset, len, iova].map(|id| Reader(&attributes.input(id)).u64());
    let key = uverbs::register_dmabuf(context, port, [pd, fd, access], place)?;
    *attributes.handle(handle)? = key.into();
    for id in [lkey, rkey] {
        attributes.output(id, key.to_ne_bytes().into());
    }
    Ok(())
}

fn general(
    context: &Context,
    port: &Port,
    method: u16,
    mut attributes: Attributes,
) -> Result<(), Errno> {
    let input = attributes.input(GENERAL_IN);
    if method == METHOD_QUERY_UAR {
        // A doorbell page's number on the card, which only queues that DevX makes would use.
        attributes.output(GENERAL_OUT, input);
        return context.has_devx.then_some(()).ok_or(EINVAL);
    }
    let mut output = vec![0; attributes.room(GENERAL_OUT)];
    let mut command = Command {
        input: &input,
        output: &mut output,
    };
    let result = command.general(context, port);
    attributes.output(GENERAL_OUT, output);
    result
}

fn counters(
    context: &mut Context,
    port: &Port,
    method: u16,
    mut attributes: Attributes,
) -> Result<(), Errno> {
    let handle = attributes.handle(COUNTERS_HANDLE)?;
    match method {
        COUNTERS_CREATE => *handle = context.create_counters(port).into(),
        COUNTERS_DESTROY => context.destroy_counters(port, *handle as u32)?,
        _ => {
            let handle = *handle as u32;
            let room = attributes.room(COUNTERS_VALUES) / size_of::<u64>();
            let values = context.read_counters(port, handle, room)?;
            let bytes = values.into_iter().flat_map(u64::to_ne_bytes);
            attributes.output(COUNTERS_VALUES, bytes.collect());
        }
    }
    Ok(())
}

fn devx(
    context: &mut Context,
    port: &mut Port,
    method: u16,
    mut attributes: Attributes,
) -> Result<(), Errno> {
    let (input, mut output) = (
        attributes.input(DEVX_IN),
        vec![0; attributes.room(DEVX_OUT)],
    );
    let mut command = Command {
        input: &input,
        output: &mut output,
    };
    let handle = attributes.handle(DEVX_HANDLE)?;
    let result = match method {
        METHOD_CREATE => command
            .create(context, port)
            .map(|new| *handle = new.into()),
        METHOD_DESTROY => context.destroy_devx_object(port, *handle as u32),
        _ => command.query(context, port, *handle as u32),
    };
    attributes.output(DEVX_OUT, output);
    result
}
