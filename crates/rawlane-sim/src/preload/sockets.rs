//! The hooks on socket calls.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint, c_void};
use std::sync::OnceLock;

use super::next::{fail, next};
use crate::brake::Brake;
use crate::sys::EPROTONOSUPPORT;

const AF_INET: c_int = 2;
const AF_INET6: c_int = 10;
const AF_NETLINK: c_int = 16;
const NETLINK_RDMA: c_int = 20;
const SOL_SOCKET: c_int = 1;
const SO_PROTOCOL: c_int = 38;

unsafe extern "C" {
    fn getsockopt(fd: c_int, level: c_int, name: c_int, value: *mut c_int, len: *mut u32) -> c_int;
}

/// Mapped with the process's first IP socket, so that a send call has only a byte to look at.
static BRAKE: OnceLock<Option<Brake>> = OnceLock::new();

#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    match (domain, protocol) {
        // Without RDMA netlink, libibverbs looks for devices in sysfs.
        (AF_NETLINK, NETLINK_RDMA) => return fail(EPROTONOSUPPORT),
        (AF_INET | AF_INET6, _) => _ = BRAKE.get_or_init(|| Brake::open().ok()),
        _ => {}
    }
    type Socket = unsafe extern "C" fn(c_int, c_int, c_int) -> c_int;
    // SAFETY: the arguments are the caller's own, under the same contract.
    unsafe { next!(socket(domain, kind, protocol) as Socket) }
}

fn is_udp(fd: c_int) -> bool {
    let (mut protocol, mut len) = (0, size_of::<c_int>() as u32);
    // SAFETY: the pointer and length are those of `protocol`, which stays zero on failure.
    unsafe { getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &mut protocol, &mut len) };
    protocol == crate::packet::UDP.into()
}

macro_rules! hook_send {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[cfg_attr(preload, unsafe(no_mangle))]
        unsafe extern "C" fn $name(fd: c_int, $($argument: $type),*) -> $result {
            if let Some(Some(brake)) = BRAKE.get() && brake.is_on() && is_udp(fd) {
                brake.wait();
            }
            type Send = unsafe extern "C" fn(c_int, $($type),*) -> $result;
            // SAFETY: the arguments are the caller's own, under the same contract.
            unsafe { next!($name(fd, $($argument),*) as Send) }
        }
    )*};
}
hook_send! {
    send(bytes: *const c_void, len: usize, flags: c_int) -> isize;
    sendto(bytes: *const c_void, len: usize, flags: c_int, to: *const c_void, to_len: u32) -> isize;
    sendmsg(message: *const c_void, flags: c_int) -> isize;
    sendmmsg(messages: *mut c_void, count: c_uint, flags: c_int) -> c_int;
}
