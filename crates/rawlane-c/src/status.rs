//! How a call ends: a status, and for a failure a message.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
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
    errno: c_int,
    pub message: String,
}

impl Failure {
    pub(crate) fn invalid(message: impl ToString) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn internal(cause: &str) -> Self {
        let mut failure = Self::invalid(format!("a bug in rawlane: {cause}"));
        (failure.status, failure.errno) = (Status::RAWLANE_ERROR_INTERNAL, libc::EIO);
        failure
    }

    pub(crate) fn given_twice(name: &str) -> Self {
        Self::invalid(format!("`{name}` has been given already; give only one"))
    }

    /// Worded as the library's own refusals of a packet are.
    #[cold]
    pub(crate) fn in_packet(mut self, index: usize) -> Self {
        let start = format!("packet {index} of the burst cannot be sent, so none was: ");
        self.message.insert_str(0, &start);
        self
    }

    fn new(kind: ErrorKind, message: impl ToString) -> Self {
        let (status, errno) = match kind {
            ErrorKind::InvalidInput => (Status::RAWLANE_ERROR_INVALID, libc::EINVAL),
            ErrorKind::Unavailable => (Status::RAWLANE_ERROR_UNAVAILABLE, libc::ENOTSUP),
            ErrorKind::Device => (Status::RAWLANE_ERROR_DEVICE, libc::EIO),
            ErrorKind::Reset => (Status::RAWLANE_ERROR_RESET, libc::ECONNRESET),
            ErrorKind::LinkDown => (Status::RAWLANE_ERROR_LINK_DOWN, libc::ENETDOWN),
            _ => (Status::RAWLANE_ERROR_IO, libc::EIO),
        };
        let message = message.to_string();
        Self {
            status,
            errno,
            message,
        }
    }

    fn of_panic(panic: Box<dyn Any + Send>) -> Self {
        let owned = panic.downcast_ref::<String>().map(String::as_str);
        let cause = owned.or(panic.downcast_ref::<&str>().copied());
        Self::internal(cause.unwrap_or("it panicked"))
    }
}

impl From<rawlane::Error> for Failure {
    fn from(error: rawlane::Error) -> Self {
        let failure = Self::new(error.kind(), &error);
        let errno = error.errno().unwrap_or(failure.errno);
        Self { errno, ..failure }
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
        let Failure {
            status,
            errno,
            message,
        } = failure;
        // Freeing may change it.
        drop(message);
        // SAFETY: every thread has an `errno` of its own.
        unsafe { *libc::__errno_location() = errno };
        status
    })
}

/// Likewise for a function that has no status, and gives `None` for any failure.
pub(crate) fn lookup<T>(body: impl FnOnce() -> Option<T>) -> Option<T> {
    let mut found = None;
    guard(|| {
        found = body();
        OK
    });
    found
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

        let slot = std::hint::black_box(7);
        guard(|| panic!("slot\0{slot}"));
        assert_eq!(last(), "a bug in rawlane: slot 7");

        assert_eq!(lookup::<u8>(|| panic!("a field")), None);
        assert_eq!(last(), "a bug in rawlane: a field");
    }
}
