//! rawlane for C and C++. cbindgen makes `include/rawlane.h` from this, comments included.
//!
//! Pointers to handles and results are taken as optional references, so that null is an error and
//! not a crash. All else that C must promise is in the header's opening comment.

#![allow(unsafe_code)]
#![allow(clippy::missing_safety_doc, reason = "the header gives the contract")]

mod arguments;
mod block;
mod receiver;
mod release;
mod report;
mod sender;
mod status;

mod datagram_receiver;
mod datagram_sender;

use std::ffi::c_char;

/// The library's version, as in "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
