//! The library's errors and this crate's own, as one type.

use std::fmt::Display;
use std::io;

use rawlane::ErrorKind;

pub type Result<T> = std::result::Result<T, Error>;

/// A failure. Its message names the cause and, where there is one, the fix.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    errno: Option<i32>,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The system's code, if an input could not be opened.
    pub fn errno(&self) -> Option<i32> {
        self.errno
    }

    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self {
            kind: ErrorKind::InvalidInput,
            message: message.into(),
            errno: None,
        }
    }

    /// `action` completes the sentence "cannot …".
    pub(crate) fn io(action: impl Display, cause: io::Error) -> Self {
        Self {
            kind: ErrorKind::Io,
            message: format!("cannot {action}: {cause}"),
            errno: cause.raw_os_error(),
        }
    }
}

impl From<rawlane::Error> for Error {
    fn from(error: rawlane::Error) -> Self {
        Self {
            kind: error.kind(),
            message: error.to_string(),
            errno: None,
        }
    }
}
