//! Failures as Python's own exceptions.

use std::ffi::OsString;

use pyo3::exceptions::{PyConnectionResetError, PyOSError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use rawlane::{Error, ErrorKind};
use rawlane_options::Keywords;

pub fn exception(error: Error) -> PyErr {
    let message = with_keyword_hint(error.to_string());
    match (error.kind(), error.errno()) {
        (ErrorKind::InvalidInput, _) => PyValueError::new_err(message),
        (ErrorKind::Reset, _) => PyConnectionResetError::new_err(message),
        // Python picks the subclass, such as FileNotFoundError.
        (_, Some(errno)) => PyOSError::new_err((errno, message)),
        (_, None) => PyOSError::new_err(message),
    }
}

/// A wrong name is a `TypeError`, as for any function.
pub fn parse<A: Keywords>(keywords: Vec<(String, OsString)>) -> PyResult<A> {
    for (name, _) in &keywords {
        A::check_keyword(name).map_err(|error| PyTypeError::new_err(error.to_string()))?;
    }
    A::from_keywords(keywords).map_err(exception)
}

/// Messages speak of flags, so the first one that is also a keyword is shown as such.
fn with_keyword_hint(message: String) -> String {
    let known = [crate::receiver_keywords(), crate::sender_keywords()].concat();
    let words = message.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
    let found = (words.filter_map(|word| word.strip_prefix("--")))
        .map(|flag| (flag, flag.replace('-', "_")))
        .find(|(_, keyword)| known.contains(keyword));
    match found {
        Some((flag, keyword)) => format!("{message}\n(In Python, --{flag} is {keyword}=.)"),
        None => message,
    }
}
