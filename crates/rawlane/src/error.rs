//! The library's one error type.

use std::fmt::{self, Display};
use std::io;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use crate::spelling::spelled;

/// The result of a rawlane call.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure. Its message names the cause and, where there is one, the fix, with each option as
/// the method that sets it.
///
/// Where a system call failed, the message includes the system's own, which is also the
/// [`source`](std::error::Error::source).
#[derive(Debug, Clone)]
pub struct Error(Arc<Details>);

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    source: Option<io::Error>,
    is_refused_pinning: bool,
}

// Nothing in it changes once it is made.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}

/// What sort of failure an [`Error`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An address, a layout or an option is wrong, on any host.
    InvalidInput,
    /// This host lacks something: a library, a device, a route, a privilege or memory.
    Unavailable,
    /// A file or a system call failed.
    Io,
    /// The card is gone, or refused a command, or stopped answering.
    Device,
    /// The card stopped a queue, and packets may have been lost. The queue has been reset, and
    /// works again.
    Reset,
    /// Nothing can be sent until the link is up again.
    LinkDown,
}

impl Error {
    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The system's error number, where a system call or a card's command failed.
    pub fn errno(&self) -> Option<i32> {
        self.0.source.as_ref()?.raw_os_error()
    }

    /// An error of the kind [`InvalidInput`](ErrorKind::InvalidInput).
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub(crate) fn device(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Device, message)
    }

    /// `queue` is "send" or "receive".
    pub(crate) fn reset(queue: &str, cause: &str) -> Self {
        let message = format!(
            "the card stopped a {queue} queue because {cause}; it has been reset, and packets may \
             have been lost"
        );
        Self::new(ErrorKind::Reset, message)
    }

    /// `happened` completes the sentence "the link …".
    #[cold]
    pub(crate) fn link_down(interface: &str, happened: &str) -> Self {
        let message = format!(
            "the link of {interface} {happened}; check the cable and the switch, and send again \
             when `ip link show {interface}` says LOWER_UP"
        );
        Self::new(ErrorKind::LinkDown, message)
    }

    /// An error of the kind [`Io`](ErrorKind::Io). `action` completes the sentence "cannot …".
    pub fn io(action: impl Display, cause: io::Error) -> Self {
        Self::caused(ErrorKind::Io, format!("cannot {action}: {cause}"), cause)
    }

    /// Likewise with a whole message, which includes the cause's.
    #[doc(hidden)]
    pub fn io_with_message(message: String, cause: &io::Error) -> Self {
        Self::new(ErrorKind::Io, message).with_errno_of(cause)
    }

    pub(crate) fn caused(kind: ErrorKind, message: String, cause: io::Error) -> Self {
        Self::of(kind, message, Some(cause), false)
    }

    /// The same error, as one of a call that pins memory and has failed with `cause`.
    pub(crate) fn of_pinning(self, cause: &io::Error) -> Self {
        let is_refused = cause.raw_os_error() == Some(libc::ENOMEM);
        let source = Some(copy_of(cause));
        Self::of(self.kind(), self.to_string(), source, is_refused)
    }

    /// Whether less memory might be pinned. The kernel says ENOMEM for much else too.
    pub(crate) fn is_refused_pinning(&self) -> bool {
        self.0.is_refused_pinning
    }

    /// The same error, with a copy of `cause` as its source.
    pub(crate) fn with_errno_of(self, cause: &io::Error) -> Self {
        Self::caused(self.kind(), self.to_string(), copy_of(cause))
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::of(kind, message.into(), None, false)
    }

    fn of(
        kind: ErrorKind,
        message: String,
        source: Option<io::Error>,
        is_refused_pinning: bool,
    ) -> Self {
        Self(Arc::new(Details {
            kind,
            message: spelled(message),
            source,
            is_refused_pinning,
        }))
    }
}

fn copy_of(cause: &io::Error) -> io::Error {
    match cause.raw_os_error() {
        Some(errno) => io::Error::from_raw_os_error(errno),
        None => io::Error::new(cause.kind(), cause.to_string()),
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_ref().map(|cause| cause as _)
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    #[test]
    fn a_failed_system_call_leaves_its_number_and_is_the_source() {
        let missing = || io::Error::from_raw_os_error(libc::ENOENT);
        let card = Error::device("it refused").with_errno_of(&missing());
        assert_eq!(
            (card.kind(), &*card.to_string()),
            (ErrorKind::Device, "it refused")
        );
        for error in [Error::io("open it", missing()).clone(), card] {
            let source = error.source().unwrap().downcast_ref::<io::Error>();
            assert_eq!(source.unwrap().kind(), io::ErrorKind::NotFound);
            assert_eq!(error.errno(), Some(libc::ENOENT));
        }
        let wrong = Error::invalid("it is wrong");
        assert!(wrong.errno().is_none() && wrong.source().is_none());
    }
}
