//! Finds the definitions that our hooks hide.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::sys::Errno;

const RTLD_NEXT: *mut c_void = ptr::without_provenance_mut(usize::MAX);

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn __errno_location() -> *mut c_int;
}

pub struct Original {
    /// Ends in a zero byte.
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Original {
    pub fn address(&self) -> *mut c_void {
        if self.address.load(Relaxed).is_null() {
            // SAFETY: the name is a C string.
            let address = unsafe { dlsym(RTLD_NEXT, self.name.as_ptr().cast()) };
            self.address.store(address, Relaxed);
        }
        self.address.load(Relaxed)
    }
}

macro_rules! originals {
    ($($name:ident)*) => {
        $(
            #[allow(non_upper_case_globals)]
            pub static $name: Original = Original {
                name: concat!(stringify!($name), "\0"),
                address: AtomicPtr::new(ptr::null_mut()),
            };
        )*
    };
}
originals!(open open64 __open_2 __open64_2 stat stat64 __xstat __xstat64 close ioctl write);
originals!(socket send sendto sendmsg sendmmsg);

/// Signal handlers call these, and must not be the first to: `dlsym` takes a lock.
extern "C" fn find_early() {
    for original in [
        &open, &open64, &close, &ioctl, &write, &send, &sendto, &sendmsg,
    ] {
        original.address();
    }
}

#[cfg_attr(preload, used, unsafe(link_section = ".init_array"))]
static AT_LOAD: extern "C" fn() = find_early;

/// Sets `errno`, and gives what a failed call returns.
pub fn fail(errno: Errno) -> c_int {
    // SAFETY: libc gives each thread a valid place for errno.
    unsafe { *__errno_location() = errno.0 };
    -1
}

/// Calls the hidden definition of `$name`, which must have this signature.
macro_rules! next {
    ($name:ident($($argument:ident),*) as $signature:ty) => {{
        let address = $crate::preload::next::$name.address();
        match std::mem::transmute::<*mut std::ffi::c_void, Option<$signature>>(address) {
            Some(function) => function($($argument),*),
            None => $crate::preload::next::fail($crate::sys::ENOSYS) as _,
        }
    }};
}
pub(super) use next;
