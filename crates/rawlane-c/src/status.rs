//! How a call ends: a status, and for a failure a message.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{self, AssertUnwindSafe};

use rawlane::ErrorKind;

/// Failures are negative. Later versions may add more of them.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(non_camel_case_types, reason = "these are C's names")]
pub enum Status {
    RAWLANE_OK = 0,
    /// The stream has ended, and every block has been delivered.
    RAWLANE_END = 1,
    /// Nothing came in time.
    RAWLANE_TIMEOUT = 2,
    /// An argument, an address or an option is wrong.
    RAWLANE_ERROR_INVALID = -1,
    /// This host lacks a library, a device, a route, a privilege or memory.
    RAWLANE_ERROR_UNAVAILABLE = -2,
    /// A file or a system call failed.
    RAWLANE_ERROR_IO = -3,
    /// The card is gone, refused a command or stopped answering.
    RAWLANE_ERROR_DEVICE = -4,
    /// The card stopped a queue, and packets may have been lost. It works again.
    RAWLANE_ERROR_RESET = -5,
    /// Nothing can be sent until the link is up again.
    RAWLANE_ERROR_LINK_DOWN = -6,
    /// A bug in rawlane. Close the handle.
    RAWLANE_ERROR_INTERNAL = -7,
}

pub(crate) const OK: Result<Status> = Ok(Status::RAWLANE_OK);

pub(crate) type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub(crate) struct Failure {
    status: Status,
    pub message: String,
}

impl Failure {
    pub(crate) fn invalid(message: impl ToString) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    fn new(kind: ErrorKind, message: impl ToString) -> Self {
        let status = match kind {
            ErrorKind::InvalidInput => Status::RAWLANE_ERROR_INVALID,
            ErrorKind::Unavailable => Status::RAWLANE_ERROR_UNAVAILABLE,
            ErrorKind::Device => Status::RAWLANE_ERROR_DEVICE,
            ErrorKind::Reset => Status::RAWLANE_ERROR_RESET,
            ErrorKind::LinkDown => Status::RAWLANE_ERROR_LINK_DOWN,
            _ => Status::RAWLANE_ERROR_IO,
        };
        let message = message.to_string();
        Self { status, message }
    }

    fn of_panic(panic: Box<dyn Any + Send>) -> Self {
        let owned = panic.downcast_ref::<String>().map(String::as_str);
        let cause = owned.or(panic.downcast_ref::<&str>().copied());
        Self {
            status: Status::RAWLANE_ERROR_INTERNAL,
            message: format!("a bug in rawlane: {}", cause.unwrap_or("it panicked")),
        }
    }
}

impl From<rawlane::Error> for Failure {
    fn from(error: rawlane::Error) -> Self {
        Self::new(error.kind(), error)
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// Runs the body of an exported function. No panic gets past it.
#[inline]
pub(crate) fn guard(body: impl FnOnce() -> Result<Status>) -> Status {
    let outcome = panic::catch_unwind(AssertUnwindSafe(body));
    let outcome = outcome.unwrap_or_else(|panic| Err(Failure::of_panic(panic)));
    outcome.unwrap_or_else(|failure| {
        // The thread may be ending, with its locals gone.
        let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&failure.message)));
        failure.status
    })
}

/// Drops what C gives back, likewise.
pub(crate) fn dispose<T>(handle: T) {
    guard(|| {
        drop(handle);
        OK
    });
}

/// The cause and the fix of this thread's last failure. It is never null, and lasts until the next.
#[unsafe(no_mangle)]
pub extern "C" fn rawlane_error() -> *const c_char {
    (LAST_ERROR.try_with(|last| last.borrow().as_ptr())).unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_with_its_message() {
        let last = || LAST_ERROR.with_borrow(|last| last.to_string_lossy().into_owned());
        assert_eq!(guard(|| panic!("plain")), Status::RAWLANE_ERROR_INTERNAL);
        assert_eq!(last(), "a bug in rawlane: plain");

        struct Spiteful(u8);
        impl Drop for Spiteful {
            fn drop(&mut self) {
                panic!("slot\0{}", self.0);
            }
        }
        dispose(Spiteful(7));
        assert_eq!(last(), "a bug in rawlane: slot 7");
    }
}
