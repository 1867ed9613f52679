//! The library's one error type.

use std::fmt::Display;
use std::io;

/// The result of a rawlane call.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure. Its message names the cause and, where there is one, the fix.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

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
        self.kind
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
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

    /// `action` completes the sentence "cannot …".
    pub(crate) fn io(action: impl Display, cause: io::Error) -> Self {
        Self::new(ErrorKind::Io, format!("cannot {action}: {cause}"))
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }
}
