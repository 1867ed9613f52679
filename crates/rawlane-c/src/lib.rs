//! rawlane for C and C++. cbindgen makes `include/rawlane.h` from this, comments included.
//!
//! Pointers to handles and results are taken as optional references, so that null is an error and
//! not a crash. All else that C must promise is in the header's opening comment.

#![allow(unsafe_code)]
#![allow(clippy::missing_safety_doc, reason = "the header gives the contract")]

mod arguments;
mod bursts;
mod device_memory;
mod handle;
mod held;
mod hooks;
mod lanes;
mod registered;
mod release;
mod report;
mod status;

// The header has their functions in this order.
mod receiver;

mod block;
mod sender;

mod datagram_receiver;
mod datagram_sender;
mod frame_receiver;
mod frame_sender;

use std::ffi::c_char;

/// The library's version, as in "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
