//! `ethtool -S sim0`: the port's counters, in place of the veth's (`<linux/ethtool.h>`).
#![allow(unsafe_code)]

use std::ptr;

use crate::config::HOST_INTERFACE;
use crate::sys::Errno;
use crate::uverbs::fields::Writer;
use crate::wire::Wire;

pub const SIOCETHTOOL: u32 = 0x8946;
const GET_STRINGS: u32 = 0x1b;
const GET_STATISTICS: u32 = 0x1d;
const GET_SET_INFO: u32 = 0x37;
const STATISTICS_SET: u32 = 1;
const STRING_LEN: usize = 32;

/// The start of `struct ifreq`.
#[repr(C)]
pub struct Request {
    name: [u8; 16],
    data: *mut u32,
}

/// `None` if the request is not about the counters of `sim0`.
///
/// # Safety
/// `request` must be null, or what the kernel expects with this ioctl.
pub unsafe fn answer(request: *const Request) -> Option<Result<(), Errno>> {
    // SAFETY: the caller's.
    let Request { name, data } = *unsafe { request.as_ref() }?;
    if name.split(|&byte| byte == 0).next() != Some(HOST_INTERFACE.as_bytes()) || data.is_null() {
        return None;
    }
    // SAFETY: each command starts with its number, and these go on with the sets that they ask for.
    let command = unsafe {
        match data.read_unaligned() {
            GET_STRINGS if data.add(1).read_unaligned() == STATISTICS_SET => GET_STRINGS,
            GET_SET_INFO if data.add(2).cast::<u64>().read_unaligned() == 1 << STATISTICS_SET => {
                GET_SET_INFO
            }
            GET_STATISTICS => GET_STATISTICS,
            _ => return None,
        }
    };
    let counters = match Wire::join_simulation() {
        Ok(wire) => wire.port_counters(),
        Err(error) => return Some(Err(error.into())),
    };
    let (mut out, count) = (Writer::default(), counters.len() as u32);
    match command {
        GET_SET_INFO => out.u32(command).u32(0).u64(1 << STATISTICS_SET).u32(count),
        GET_STRINGS => (counters.iter()).fold(
            out.u32(command).u32(STATISTICS_SET).u32(count),
            |out, (name, _)| out.bytes(name.as_bytes()).zeros(STRING_LEN - name.len()),
        ),
        _ => (counters.iter()).fold(out.u32(command).u32(count), |out, &(_, value)| {
            out.u64(value)
        }),
    };
    // SAFETY: the caller has room for as many as it was told of, or as the veth has, which is more.
    unsafe { ptr::copy(out.0.as_ptr(), data.cast(), out.0.len()) };
    Some(Ok(()))
}
