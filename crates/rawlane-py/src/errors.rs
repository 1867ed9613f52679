//! Failures as Python's own exceptions.

use std::error::Error as _;
use std::ffi::OsString;
use std::sync::Arc;
use std::time::SystemTime;
use std::{fmt, io};

use pyo3::exceptions::{
    PyConnectionResetError, PyOSError, PyTimeoutError, PyTypeError, PyValueError,
};
use pyo3::prelude::*;
use rawlane::{Error, ErrorKind};
use rawlane_options::{Keywords, values};

pyo3::create_exception!(
    rawlane._native,
    Timeout,
    PyTimeoutError,
    "The time given to `recv` has run out. Any other `TimeoutError` is a failure."
);

pub fn exception(error: Error) -> PyErr {
    let cause = error.source().and_then(|cause| cause.downcast_ref());
    exception_of(error.kind(), error.to_string(), cause)
}

pub fn exception_of(kind: ErrorKind, message: String, cause: Option<&io::Error>) -> PyErr {
    let exception = match (kind, cause.and_then(io::Error::raw_os_error)) {
        (ErrorKind::InvalidInput, _) => PyValueError::new_err(message),
        (ErrorKind::Reset, _) => PyConnectionResetError::new_err(message),
        // Python picks the subclass, such as FileNotFoundError.
        (_, Some(errno)) => PyOSError::new_err((errno, message)),
        (_, None) => PyOSError::new_err(message),
    };
    if let Some(cause) = cause {
        Python::attach(|py| exception.set_cause(py, Some(cause_of(py, cause))));
    }
    exception
}

/// What a mover of the user's has raised, or else the system's own error.
fn cause_of(py: Python<'_>, cause: &io::Error) -> PyErr {
    let inner = cause.get_ref();
    if let Some(shared) = inner.and_then(|inner| inner.downcast_ref::<Arc<io::Error>>()) {
        return cause_of(py, shared);
    }
    let raised = inner.and_then(|inner| inner.downcast_ref::<Raised>());
    match (raised, cause.raw_os_error()) {
        (Some(raised), _) => raised.exception.clone_ref(py),
        (None, Some(errno)) => PyOSError::new_err((errno, cause.to_string())),
        (None, None) => PyOSError::new_err(cause.to_string()),
    }
}

/// An exception on its way through the library, which can be shown without the GIL.
#[derive(Debug)]
pub struct Raised {
    exception: PyErr,
    text: String,
}

impl Raised {
    pub fn carry(exception: PyErr) -> io::Error {
        // The quotes keep it from being respelled.
        let text = format!("{:?}", exception.to_string());
        io::Error::other(Self { exception, text })
    }
}

impl fmt::Display for Raised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Raised {}

/// A wrong name is a `TypeError`, as for any function.
pub fn check_names<A: Keywords>(keywords: &[(String, OsString)]) -> PyResult<()> {
    let check = |(name, _): &(String, _)| A::check_keyword(name);
    (keywords.iter().try_for_each(check)).map_err(|error| PyTypeError::new_err(error.to_string()))
}

pub fn parse<A: Keywords>(keywords: Vec<(String, OsString)>) -> PyResult<A> {
    check_names::<A>(&keywords)?;
    A::from_keywords(keywords).map_err(exception)
}

/// The value of `at=`.
pub fn moment(time: &str) -> PyResult<SystemTime> {
    let refusal = |fix| PyValueError::new_err(format!("cannot send at {time:?}: {fix}"));
    values::time(time).map_err(refusal)
}
